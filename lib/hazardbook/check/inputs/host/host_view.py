"""Whether the host compiler can see other launches than a preprocessing for the device shows.

The host's preprocessor has no `__CUDA_ARCH__`. Most files test that macro only inside device
functions, or for their launch bounds, and then need not be preprocessed once more.
"""

import re
from collections.abc import Iterator
from functools import lru_cache

from hazardbook.check.inputs.architecture_tests import NAMES_AN_ARCHITECTURE
from hazardbook.check.inputs.definitions import without_comments

LAUNCHES = re.compile(r"<<\s*<|cudaLaunch|cudaGraphAddKernelNode")
DIRECTIVE = re.compile(r"(?m)^[ \t]*#[ \t]*(\w*)[ \t]*(\w*).*")
DEVICE_FUNCTION = re.compile(r"\b__(?:global|device)__\b[^;{}=]*\([^;{}]*\{")
BRACE = re.compile(r"[{}]")
RUNS_ON_THE_HOST = re.compile(r"\b(__host__|constexpr)\b")


@lru_cache(maxsize=4)  # a file is preprocessed for several architectures
def host_may_differ(texts: tuple[str, ...]) -> bool:
    """`texts` are the user's files, as they are written."""
    if not (any(map(LAUNCHES.search, texts)) and any(map(NAMES_AN_ARCHITECTURE.search, texts))):
        return False
    files = [[*_pieces(without_comments(re.sub(r"\\\r?\n", "", text)))] for text in texts]
    macros, count = set[str](), -1  # those whose meaning depends on the architecture
    while count < (count := len(macros)):
        words = "".join(rf"|\b{name}\b" for name in macros)
        depends = re.compile(NAMES_AN_ARCHITECTURE.pattern + words).search
        for pieces in files:
            conditions: list[bool] = []  # for each open #if, whether it depends on it
            for directive, name, text in pieces:
                if directive.startswith("if"):
                    conditions.append(bool(depends(text)))
                elif directive.startswith("el") and conditions:
                    conditions[-1] |= bool(depends(text))
                elif directive == "endif":
                    del conditions[-1:]
                elif directive in ("error", "warning", "pragma") or not text.strip():
                    continue
                elif any(conditions) or depends(text):
                    if directive not in ("define", "undef"):
                        return True
                    macros.add(name)
    return False


def _pieces(text: str) -> Iterator[tuple[str, str, str]]:
    """Each directive with its first word and its text, and the host code between directives."""
    code = _without_device_functions(DIRECTIVE.sub(lambda found: ";".ljust(len(found[0])), text))
    done = 0
    for found in DIRECTIVE.finditer(text):
        yield "", "", code[done : found.start()]
        yield found[1], found[2], found[0]
        done = found.end()
    yield "", "", code[done:]


def _without_device_functions(code: str) -> str:
    """They are overwritten with spaces, except for those that launch kernels."""
    pieces, done = [], 0
    for found in DEVICE_FUNCTION.finditer(code):
        if found.start() < done:
            continue
        start = max(done, *(code.rfind(mark, done, found.start()) + 1 for mark in ";{}"))
        depth, end = 1, start
        for brace in BRACE.finditer(code, found.end()):
            if not (depth := depth + (1 if brace[0] == "{" else -1)):
                end = brace.end()
                break
        if not (
            RUNS_ON_THE_HOST.search(code, start, found.end()) or LAUNCHES.search(code, start, end)
        ):
            pieces += [code[done:start], " " * (end - start)]
            done = end
    return "".join([*pieces, code[done:]])

"""Finding a kernel's text in the Python that holds it, so that findings can name `script.py:LINE`.

The text may have been dedented, formatted or joined from several strings. So it is compared with
the program's string literals word by word.
"""

import ast
import os
import re
import sys
import sysconfig
import tokenize
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from difflib import SequenceMatcher
from functools import lru_cache
from pathlib import Path
from traceback import walk_stack
from typing import NamedTuple

from hazardbook.check import paths
from hazardbook.check.inputs.source import Source, text_of
from hazardbook.ir.instructions import Place

# The first group is a word. What only quotes, escapes or formats a Python string is left out.
_WORD = re.compile(r"""\\+[nt]|\b(?i:[rfbu]{1,2})["']|(\w+|[^\w\s"'\\{}%$])""")
_DEVICE_CODE = r"__global__|__device__|threadIdx"
_PACKAGE = str(Path(__file__).parents[3]) + os.sep
_LIBRARIES = tuple(sysconfig.get_path(name) + os.sep for name in ("stdlib", "purelib", "platlib"))
_PLACEHOLDER = re.compile(r"(?<!\{)\{[^\s{};][^{};]*\}|%(\(\w+\))?[sdf]\b|\$\w+")
# A literal is taken for a part of the text if this much of it is there, and one run this long.
LEAST_SHARE, LEAST_WORDS = 0.8, 6
_texts_of_label: dict[str, list[str]] = {}


class _Words(NamedTuple):
    words: list[str]
    lines: list[int]  # of each word


def callers() -> list[Place]:
    """The lines of the user's program that led here, innermost first."""
    stack = walk_stack(sys._getframe())
    places = [Place(frame.f_code.co_filename, line) for frame, line in stack]
    outside = [place for place in places if not place.file.startswith((_PACKAGE, "<frozen"))]
    own = [*outside[:1], *(place for place in outside[1:] if not _is_a_library(place.file))]
    return [Place(os.path.abspath(file) if file[0] != "<" else file, line) for file, line in own]


def _is_a_library(file: str) -> bool:
    return file.startswith((_PACKAGE, *_LIBRARIES))


class KernelText:
    """Source text from a Python program, and where each of its lines is written.

    `near` are the lines of Python that passed it on. A line that is in no literal is shown as a
    line of `<label>`, unless the text holds the whole of one of `files`.
    """

    def __init__(
        self, text: str, label: str, near: Sequence[Place], files: Iterable[str] = ()
    ) -> None:
        namesakes = _texts_of_label.setdefault(label, [])
        namesakes += [text] * (text not in namesakes)
        number = namesakes.index(text) + 1
        self.text, self.name = text, f"<{label}{f' {number}' * (number > 1)}>"
        self.places = _places_of_lines(text, [*near, *_modules()])
        for file in files:
            if (own := text_of(file)).strip() and own in text:
                before, lines = text.count("\n", 0, text.index(own)), own.rstrip().count("\n") + 1
                self.places |= {before + n: Place(file, n) for n in range(1, lines + 1)}

    @property
    def source(self) -> Source:
        return Source(self.name, [], texts={self.name: self.text})

    def relocated(self, ptx: str) -> str:
        """The PTX of this text, with line information that names the Python files."""
        files = re.findall(r'(?m)^\s*\.file\s+(\d+)\s+"([^"\n]*)"', ptx)
        own = [number for number, file in files if file.endswith(self.name)]
        first_free = max((int(number) for number, _ in files), default=0) + 1
        names = [self.name, *dict.fromkeys(place.file for place in self.places.values())]

        def moved(found: re.Match[str]) -> str:
            if found[2] not in own:
                return found[0]
            file, line = self.places.get(int(found[3]), (self.name, found[3]))
            return f"{found[1]}{first_free + names.index(file)} {line}"

        octal = ("".join(f"\\{byte:03o}" for byte in os.fsencode(name)) for name in names)
        directives = (f'\n.file {n} "{name}"' for n, name in enumerate(octal, first_free))
        return re.sub(r"(\.loc\s+|inlined_at\s+)(\d+)\s+(\d+)", moved, ptx) + "".join(directives)

    def relocated_errors(self, said: str) -> str:
        def moved(found: re.Match[str]) -> str:
            place = self.places.get(int(found[1]))
            return f"{paths.shown(Path(place.file))}({place.line})" if place else found[0]

        return re.sub(rf"{re.escape(self.name)}\((\d+)\)", moved, said)


def _modules() -> Iterator[Place]:
    """The user's modules that have been imported. Any of them may hold the text."""
    for module in list(sys.modules.values()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if isinstance(file, str) and file.endswith(".py") and not _is_a_library(file):
            yield Place(os.path.abspath(file), sys.maxsize)


def _places_of_lines(text: str, near: Sequence[Place]) -> dict[int, Place]:
    own, matches = _words(text.split("\n"), 1), []
    counts, lengths = Counter(own.words), Counter(own.lines)
    for file, caller in dict(reversed(near)).items():
        for literal in _literals(file, os.stat(file).st_mtime_ns) if os.path.isfile(file) else ():
            size = len(literal.words)
            if (Counter(literal.words) & counts).total() < max(LEAST_SHARE * size, LEAST_WORDS):
                continue
            runs = SequenceMatcher(None, own.words, literal.words, False).get_matching_blocks()
            pairs = [(own.lines[a + n], literal.lines[b + n]) for a, b, k in runs for n in range(k)]
            if len(pairs) < LEAST_SHARE * size or max(run.size for run in runs) < LEAST_WORDS:
                continue
            # Of two versions of a kernel, the better has more in common and less besides. Of two
            # copies, the better is the last one before the call.
            distance = (literal.lines[0] > caller, abs(literal.lines[0] - caller))
            matches.append((size - 2 * len(pairs), distance, file, pairs))
    places: dict[int, Place] = {}
    for _, _, file, pairs in sorted(matches):
        found = Counter(line for line, _ in pairs)
        for (line, written_at), _ in Counter(pairs).most_common():
            if 2 * found[line] >= lengths[line]:
                places.setdefault(line, Place(file, written_at))
    # A line of braces has no words, and instructions are still put there.
    for line in range(2, text.count("\n") + 2):
        if not lengths[line] and (above := places.get(line - 1)):
            places[line] = above._replace(line=above.line + 1)
    return places


@lru_cache(maxsize=1024)
def _literals(file: str, modified: int) -> list[_Words]:
    try:
        with tokenize.open(file) as opened:
            text = opened.read()
        waiting: list[ast.AST] = [ast.parse(text)] if re.search(_DEVICE_CODE, text) else []
    except (SyntaxError, ValueError, OSError):
        return []
    literals, lines = [], text.split("\n")
    for node in waiting:  # which grows
        if isinstance(node, ast.JoinedStr) or (
            isinstance(node, ast.Constant) and isinstance(node.value, str)
        ):
            span = [line.encode() for line in lines[node.lineno - 1 : node.end_lineno]]
            span[-1] = span[-1][: node.end_col_offset]
            span[0] = span[0][node.col_offset :]
            written = [_PLACEHOLDER.sub(" ", line.decode()) for line in span]
            literals.append(_words(written, node.lineno))
        else:
            waiting += ast.iter_child_nodes(node)
    return literals


def _words(lines: Sequence[str], first: int) -> _Words:
    found = [(w, n) for n, line in enumerate(lines, first) for w in _WORD.findall(line) if w]
    return _Words([word for word, _ in found], [line for _, line in found])

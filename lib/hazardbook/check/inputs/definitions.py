"""Finding the kernels that source code defines, to tell which of them the compiler left out.

A kernel template that nothing instantiates has no PTX, so the source is the only sign of it.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cache, reduce
from typing import NamedTuple

from hazardbook.check import paths
from hazardbook.check.inputs import macros
from hazardbook.ir.instructions import Place, unescaped
from hazardbook.symbols import list_items

COMMENT_OR_LITERAL = re.compile(
    r'//[^\n]*|/\*.*?\*/|R"([^\s()\\]{0,16})\(.*?\)\1"|"(?:[^"\\\n]|\\.)*"'
    r"|(?<![0-9a-fA-F])'(?:[^'\\\n]|\\.){1,4}'",
    re.DOTALL,
)
DIRECTIVE = re.compile(
    r"(?ms)^[ \t]*#[ \t]*if[ \t]+0\b.*?^[ \t]*#[ \t]*(?:if|el|endif)[^\n]*"
    r"|^[ \t]*#(?:\\\r?\n|[^\n])*"
)
GLOBAL = r"\b__global__\b|\b__attribute__\(\(global\)\)"  # before and after preprocessing
LANDMARK = re.compile(rf"(?P<kernel>{GLOBAL})|\bnamespace\b(?P<name>[^;{{}}=]*)\{{|[{{}}]")
TOKEN = re.compile(r"\w+|->|\S")
NOT_A_NAME = re.compile(r"__\w+__|noexcept|decltype|sizeof|alignas|throw")
# A parameter's type and its name, which may be followed by the sizes of an array and by a default.
NAMED_PARAMETER = re.compile(
    r"(?s)(?P<type>[^=]*?[^:=\s])\s*(?:(?P<pointer>\(\s*[*&]\s*)|\b)(?P<name>[^\W\d]\w*)"
    r"\s*(?(pointer)\).*|(?P<sizes>\[[^=]*\])?\s*(?:=.*)?)"
)
WORD_OF_A_TYPE = re.compile(
    r"const|volatile|__restrict(__)?|struct|class|enum|typename|(un)?signed|bool|char|short|int"
    r"|long|float|double"
)
ONLY_QUALIFIERS = re.compile(r"(\s|const|volatile|struct|class|enum|typename)*")
ATTRIBUTE = re.compile(r"\b__attribute__\s*\(\((?:[^()]|\([^()]*\))*\)\)|\b__grid_constant__\b")
ENTRY = re.compile(rb"(?s)\.entry\s+([\w$%]+)(?:(?!\.entry\b).)*?\.loc\s+(\d+)\s+(\d+)")
FILE = re.compile(rb'\.file\s+(\d+)\s+"([^\n]*)"')


class KernelDefinition(NamedTuple):
    """A `__global__` function with a body, in the source."""

    name: str  # with its namespaces
    file: str
    lines: range  # from `__global__` to the start of the body
    is_template: bool
    parameters: str = ""  # the text between its parentheses


def find_kernels(text: str, file: str) -> list[KernelDefinition]:
    """The kernels that C++ text defines. The text has no preprocessor directives."""
    if not re.search(GLOBAL, text):
        return []
    text = without_comments(text)
    kernels, scopes = [], list[str]()
    for found in LANDMARK.finditer(text):
        if found["kernel"]:
            name, parameters, body = signature_at(text, found.end())
            if name:
                lines = range(text.count("\n", 0, found.start()) + 1, text.count("\n", 0, body) + 2)
                start = max(text.rfind(mark, 0, found.start()) for mark in ";}") + 1
                is_template = bool(re.search(r"\b(template|auto)\b", text[start:body]))
                name = "::".join([*filter(None, scopes), name])
                kernels.append(KernelDefinition(name, file, lines, is_template, parameters))
        elif found[0] == "}":
            del scopes[-1:]
        elif found["name"] is None:
            scopes.append("")
        else:
            scopes.append("".join(found["name"].split()) or "(anonymous namespace)")
    return kernels


def kernels_as_written(
    files: Iterable[str], texts: Mapping[str, str]
) -> Iterator[KernelDefinition]:
    """The kernels in files that have not been preprocessed. Any of `texts` may define their macros.

    Both sides of every #if count, except for #if 0.
    """
    hiding = macros.kernel_macros(without_comments(t) for t in texts.values() if "define" in t)
    for file in files:
        if "__global__" in (text := texts[file]) or any(macro.name in text for macro in hiding):
            code = DIRECTIVE.sub(_blank, without_comments(text))
            yield from find_kernels(reduce(macros.expanded, hiding, code), file)


def without_comments(text: str) -> str:
    """Literals are left out too, and every line keeps its number."""
    return COMMENT_OR_LITERAL.sub(_blank, text)


def compiled_kernels(ptx: bytes) -> dict[str, Place]:
    """Where each kernel of a module with line information is defined, by its symbol."""
    files = {number: unescaped(name.decode(errors="replace")) for number, name in FILE.findall(ptx)}
    return {
        symbol.decode(): Place(files[number], int(line))
        for symbol, number, line in ENTRY.findall(ptx)
        if number in files
    }


def never_compiled(
    defined: Iterable[KernelDefinition], compiled: Iterable[Mapping[str, set[Place]]]
) -> Iterator[KernelDefinition]:
    """The definitions from which no file of the run made a kernel."""
    symbols: dict[tuple[str, int], set[str]] = defaultdict(set)
    comparable = cache(_comparable)
    for kernels in compiled:
        for symbol, places in kernels.items():
            for place in places:
                symbols[comparable(place.file), place.line].add(symbol)
    for kernel in dict.fromkeys(each._replace(parameters="") for each in defined):
        files = comparable(kernel.file), os.path.basename(comparable(kernel.file))
        nearby = (s for file in files for line in kernel.lines for s in symbols[file, line])
        name = kernel.name.rpartition("::")[2]
        if not any(symbol.endswith(name) or f"{len(name)}{name}" in symbol for symbol in nearby):
            yield kernel


def definition_at(
    place: Place, name: str, defined: Iterable[KernelDefinition]
) -> KernelDefinition | None:
    """The definition of the compiled kernel that has this unqualified name, and is at `place`."""
    for kernel in defined:
        is_alike = place.line in kernel.lines and kernel.name.rpartition("::")[2] == name
        if is_alike and _comparable(kernel.file) == _comparable(place.file):
            return kernel
    return None


def signature_at(text: str, start: int) -> tuple[str, str, int]:
    """For the function whose declaration goes on at `start`: its name, its parameters' text, and
    where its body begins.

    The name is empty if there is no body, or if this is an explicit specialisation.
    """
    name, previous, depth, has_ended, first, last = "", "", 0, False, 0, 0
    for found in TOKEN.finditer(text, start):
        token = found[0]
        if not depth:
            if token in ("{", ";"):
                return name if token == "{" else "", text[first:last], found.start()
            has_ended |= token in ("requires", "->")
            if token == "(" and not has_ended and not NOT_A_NAME.fullmatch(previous):
                name, first = previous if previous.isidentifier() else "", found.end()
        depth += (token == "(") - (token == ")")
        if not depth and last < first:
            last = found.start()
        previous = token
    return "", "", start


def named_parameters(text: str, count: int) -> list[tuple[str, str]]:
    """The type and the name of each of a kernel's `count` parameters, from the text of their list.

    Both are empty for a parameter that has no name or is part of a pack, and for all of them if
    the text has another number.
    """
    named, items = [], list_items(ATTRIBUTE.sub(" ", text))
    for item in items:
        if "..." in item:
            break
        found = NAMED_PARAMETER.fullmatch(item)
        if (
            not found
            or WORD_OF_A_TYPE.fullmatch(found["name"])
            or ONLY_QUALIFIERS.fullmatch(found["type"])
        ):
            named.append(("", ""))
        else:
            named.append(
                (found["type"] + "*" * bool(found["pointer"] or found["sizes"]), found["name"])
            )
    fits = len(named) == count if len(named) == len(items) else len(named) <= count
    return [*(named if fits and "#" not in text else []), *[("", "")] * count][:count]


def _comparable(file: str) -> str:
    """Without the characters that the compilers spell in different ways.

    Of a file that does not exist, such as one that #line names, only the base name is left.
    """
    path = paths.resolved(file)
    return re.sub(r'[^ -~]|[?"\\]', "", str(path) if os.path.exists(path) else path.name)


def _blank(found: re.Match[str]) -> str:
    return " " + "\n" * found[0].count("\n")

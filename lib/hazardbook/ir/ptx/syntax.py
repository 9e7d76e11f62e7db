"""Parsing PTX: a module's text into functions, and a function's text into statements."""

import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import NamedTuple

from hazardbook.errors import BadInput
from hazardbook.ir.effects import Variable
from hazardbook.ir.instructions import NotUnderstood, Place, Shape, Type, unescaped
from hazardbook.ir.ptx.declarations import (
    FormalParameter,
    InitialValue,
    formal_parameters,
    initial_value_in,
    variables_in,
)
from hazardbook.ir.ptx.literals import type_named
from hazardbook.ir.ptx.opcodes import FAILED_ASSERTION

NAME = re.compile(r"(?<![\w$.%])[%$A-Za-z_][\w$]*(?:\.[xyzw]\b)?")
_COMMENT = re.compile(r"/(?:/[^\n]*|\*.*?(?:\*/|\Z))", re.DOTALL)
_STRING_OR_COMMENT = re.compile(rf'"(?:[^"\\\n]|\\.)*"|{_COMMENT.pattern}', re.DOTALL)
_HEADER = re.compile(r"\.(entry|func)\b([^{;]*)([{;]|\Z)")
_SIGNATURE = re.compile(
    r"\s*(?:\.attribute\s*\(.*?\)\s*\)\s*)?(?:\(([^)]*)\))?\s*([\w$%]+)\s*(?:\(([^)]*)\))?(.*)",
    re.DOTALL,
)
_FILE = re.compile(r'\.file\s+(\d+)\s+"([^"\n]*)"')
# What comes before a statement is space, and before a trap also the addresses of its message.
_STATEMENT = re.compile(
    r"(\s*+(?:(?:(?:mov|cvta)\.[^;]*+;\s*+){1,8}+(?=trap\b)|))"
    r"(?:([\w$%]++\s*+:(?!:)|[{}]|\.loc\b[^\n]*+)"
    r"|(?:@\s*+(!?\s*+[\w$%]++)\s++|)([a-z.][\w.:]*+)[ \t]*+([^;]*+);|(\S[^;]*+))",
    re.ASCII,
)
_GENERATED = re.compile(r"(_Z[\w$]+|\$str[\w$]*|__unnamed_\d+)", re.ASCII)
# The call for a failed assertion. In code that checks its indices, these are half of the text.
_ASSERTION = re.compile(
    r"\{\s*+(?:(?:\.reg|\.param|st\.param)[^;{}]*+;\s*+)*+call(?:\.uni)?\s+__assertfail\b[^;]*+;\s*\}"
)
_NUMBERED = (re.compile(r"\$L__BB\d+_"), re.compile(r"__local_depot\d+"))
_LINE_INFORMATION = re.compile(
    r"(?:\.loc\s+|inlined_at )(\d{1,9})|\$L__(?:info_string|tmp|func_\w+?)\d+"
)
_TAKES_AN_ADDRESS = re.compile(r"(?:\bmov\.[bu]64\s|=)[^;]*")
_DECLARED = re.compile(r"(?<![\w$.%])[%$A-Za-z_][\w$]*<?")
_REGISTER_NUMBER = re.compile(r"\d+(?=(?:\$\d+)?$)")
MOST_PLACES = 64


# The opcode, operands and guard as text, and then its places and line. A label's opcode is "label".
Statement = tuple[str, str, str, tuple[Place, ...], int]


@dataclass(eq=False)
class Function:
    """A kernel or a device function. Its parts are kept as text until they are needed."""

    name: str
    is_kernel: bool
    parameter_list: str = field(repr=False)
    result_list: str = field(repr=False)
    attributes: str  # such as ".maxntid 128, 1, 1"
    text: str = field(repr=False)
    first_line: int
    files: dict[int, str] = field(repr=False)

    def bound(self, directive: str) -> Shape | None:
        """The three numbers of `.reqntid` or `.maxntid`."""
        found = re.search(rf"\.{directive}\s+(\d{{1,9}}(?:\s*,\s*\d{{1,9}})*)", self.attributes)
        return (*map(int, found[1].split(",")), 1, 1)[:3] if found else None

    @cached_property
    def signature(self) -> list[FormalParameter]:
        """Its parameters, in order."""
        return formal_parameters(self.parameter_list)

    @cached_property
    def results(self) -> list[FormalParameter]:
        return formal_parameters(self.result_list)

    @cached_property
    def variables(self) -> dict[str, Variable]:
        """Those that are declared in its body."""
        return variables_in(self.text)

    def unnumbered(self) -> str:
        """Its text, with # for its own name and for the numbers that the module gave it."""
        text = self.text.replace(f"{self.name}_param_", "#param.")
        for pattern in _NUMBERED:
            text = text.replace(found[0], "#") if (found := pattern.search(text)) else text
        if self.files:
            text = _LINE_INFORMATION.sub(lambda m: self.files.get(int(m[1] or -1), ""), text)
        return text


@dataclass(eq=False)
class Module:
    """A PTX file."""

    functions: dict[str, Function]
    variables: dict[str, Variable]  # those that are declared outside its functions
    outer_text: str = field(repr=False)  # all that is outside its functions

    @property
    def kernels(self) -> list[Function]:
        return [function for function in self.functions.values() if function.is_kernel]

    @cached_property
    def pointed_to(self) -> list[Function]:
        """The device functions whose address is taken, in an instruction or an initial value."""
        texts = (self.outer_text, *(function.text for function in self.functions.values()))
        uses = (use for text in texts for use in _TAKES_AN_ADDRESS.findall(text))
        names = {name for use in uses for name in NAME.findall(use)}
        return [f for name, f in self.functions.items() if name in names and not f.is_kernel]

    def address_of(self, function: str) -> int:
        """A number that stands for a function in a pointer."""
        return 16 * (list(self.functions).index(function) + 1)

    def initial_value(self, name: str) -> InitialValue:
        """That of a variable of the module, or of one of its functions."""
        owners = (f.text for f in self.functions.values() if name in f.variables)
        text = self.outer_text if name in self.variables else next(owners, "")
        if not (value := initial_value_in(text, name)):
            raise KeyError(name)
        return value

    def fingerprint(self, kernel: Function) -> bytes:
        """Equal for kernels that differ only in their names, or in their place in a module."""
        digest, functions, symbols = hashlib.sha256(), [kernel], dict[str, str]()
        for function in functions:  # which grows
            pieces = _GENERATED.split(function.unnumbered())
            for symbol in dict.fromkeys(pieces[1::2]):
                symbols.setdefault(symbol, f"@{len(symbols)}")
            pieces[1::2] = map(symbols.__getitem__, pieces[1::2])
            text = "".join(pieces)
            named = [*symbols, *(name for name in self._plain_names if name in text)]
            callees = (self.functions[name] for name in named if name in self.functions)
            functions += [callee for callee in callees if callee not in functions]
            declared = (function.variables.get(name) or self.variables.get(name) for name in named)
            shared = [(v.short_name, v.size) for v in declared if v and v.space == "shared"]
            kinds = [(name in self.functions, name in self.variables) for name in named]
            digest.update(ascii((function.attributes, shared, kinds)).encode())
            digest.update(text.encode(errors="replace"))
        return digest.digest()

    @cached_property
    def _plain_names(self) -> list[str]:
        names = [*self.variables, *(name for name, f in self.functions.items() if not f.is_kernel)]
        return [name for name in names if not _GENERATED.fullmatch(name)]


def parse(text: str) -> Module:
    """Finds a module's functions and variables. A function's body is parsed when it is lowered."""
    text = without_comments(text)
    if not re.search(r"(?m)^\s*\.version\s+\d", text):
        raise BadInput("it is not PTX: there is no .version line")
    text = _ASSERTION.sub(lambda found: f"{FAILED_ASSERTION};" + "\n" * found[0].count("\n"), text)
    files = {int(number): unescaped(name) for number, name in _FILE.findall(text)}
    functions, between, position, line = {}, [], 0, 1
    while header := _HEADER.search(text, position):
        between.append(text[position : header.start()])
        line += text.count("\n", position, header.end())
        position = header.end()
        signature = _SIGNATURE.fullmatch(header[2])
        if not (header[3] and signature):
            raise BadInput(f"it is cut short or damaged at line {line}")
        if header[3] == "{":
            results, name, parameters, attributes = signature.groups("")
            body = text[position : _closing_brace(text, position, name)]
            functions[name] = Function(
                name, header[1] == "entry", parameters, results, attributes, body, line, files
            )
            position, line = position + len(body), line + body.count("\n")
    outer_text = "".join([*between, text[position:]])
    return Module(functions, variables_in(outer_text), outer_text)


def without_comments(text: str) -> str:
    # Looking out for strings takes four times as long, and few strings hold a comment's opening.
    pattern = _STRING_OR_COMMENT if re.search(r'"[^"\n]*/[/*]', text) else _COMMENT
    has_long_comments = "*" in text and "/*" in text  # one character is far quicker to look for
    if pattern is _COMMENT and not has_long_comments:  # as compilers write it
        return re.sub(r"//[^\n]*", " ", text)
    return pattern.sub(lambda m: m[0] if m[0][0] == '"' else " " + "\n" * m[0].count("\n"), text)


def _closing_brace(text: str, start: int, name: str) -> int:
    depth = 1
    while (end := text.find("}", start)) >= 0:
        depth += text.count("{", start, end) - 1
        if not depth:
            return end
        start = end + 1
    raise BadInput(f"it is cut short, inside {name}")


class _Scope(NamedTuple):
    """A pair of braces, with the registers, parameters and labels that are declared in it."""

    number: int
    parent: "_Scope | None"
    names: set[str]

    def rename(self, found: re.Match[str]) -> str:
        """Inline assembly and calls reuse their names, each time inside braces of their own."""
        scope, name = self, found[0]
        while scope.parent:
            if name in scope.names or name.rstrip("0123456789") + "<" in scope.names:
                return f"{name}${scope.number}"
            scope = scope.parent
        return name


class Body:
    """A function's statements. A name from an inner scope ends in that scope's number.

    A declaration is known once the statements before it have been read.
    """

    def __init__(self, function: Function) -> None:
        self._function = function
        self._inlined_at: dict[tuple[int, ...], tuple[Place, ...]] = {}
        self._declarations: dict[str, str] = {}  # "%r<" stands for %r1, %r2 and so on

    @cached_property
    def statements(self) -> list[Statement]:
        return [*self.read()]

    def declaration(self, name: str) -> tuple[str, Type] | None:
        """The space (reg or param) and the type with which the body declares a name."""
        declared = self._declarations
        if not (text := declared.get(name) or declared.get(_REGISTER_NUMBER.sub("<", name, 1))):
            return None
        return _space_and_type(text)

    def read(self) -> Iterator[Statement]:
        """One at a time, since the lists for a long kernel do not fit in the processor's cache."""
        held: list[tuple[Statement, _Scope]] = []  # as a label can be used before it is declared
        outermost = scope = _Scope(0, None, set())
        line = self._function.first_line
        places: tuple[Place, ...] = ()
        for number, found in enumerate(_STATEMENT.finditer(self._function.text.rstrip())):
            before, mark, guard, opcode, operands, stray = found.groups("")
            line += 1 if before == "\n" else before.count("\n")
            if opcode and (opcode[0] != "." or opcode == ".branchtargets"):
                if scope is outermost:
                    yield opcode, operands, guard, places, line
                else:
                    held.append(((opcode, operands, guard, places, line), scope))
            elif stray:
                raise NotUnderstood(f"line {line} of its PTX is not an instruction")
            elif opcode:
                for name in _declared_names(opcode, operands):
                    scope.names.add(name)
                    unique = f"{name}${scope.number}" if scope.parent else name
                    self._declarations[unique] = f"{opcode} {operands}"
            elif mark == "{":
                scope = _Scope(number, scope, set())
            elif mark == "}":
                if (scope := scope.parent or scope) is outermost:
                    yield from _renamed(held)
                    held.clear()
            elif mark.startswith(".loc"):
                places = self._places(mark)
            elif scope is outermost:
                yield "label", mark[:-1].strip(), "", places, line
            else:
                scope.names.add(label := mark[:-1].strip())
                held.append((("label", label, "", places, line), scope))
            if "\n" in operands:
                line += operands.count("\n")
        yield from _renamed(held)  # if a closing brace was taken for part of an operand

    def _places(self, loc: str) -> tuple[Place, ...]:
        """The source line of a `.loc` directive, and those that it was inlined at."""
        key, outer = _positions(loc)
        if len(key) < 2 or key[0] not in self._function.files:
            return ()
        own = (Place(self._function.files[key[0]], key[1]),) if key[1] else ()
        places = self._inlined_at[key] = (*own, *self._inlined_at.get(outer, ()))[:MOST_PLACES]
        return places


def _renamed(statements: list[tuple[Statement, _Scope]]) -> Iterator[Statement]:
    for (opcode, operands, guard, places, line), scope in statements:
        guard = guard and NAME.sub(scope.rename, guard)
        yield opcode, NAME.sub(scope.rename, operands), guard, places, line


@lru_cache(maxsize=4096)
def _declared_names(directive: str, rest: str) -> list[str]:
    """The registers or parameters that a directive declares."""
    return _DECLARED.findall(rest) if directive.startswith((".reg", ".param")) else []


@lru_cache(maxsize=4096)
def _space_and_type(declaration: str) -> tuple[str, Type]:
    space, *words = re.findall(r"\.(\w+)", declaration)
    return space, next(filter(None, map(type_named, words)), Type("b", 64))


@lru_cache(maxsize=4096)
def _positions(loc: str) -> tuple[tuple[int, ...], ...]:
    """The file's number, the line and the column: of a `.loc`, and of where it was inlined."""
    parts = loc.partition("inlined_at")[::2]
    return tuple(tuple(map(int, re.findall(r"\b\d{1,9}\b", part)[:3])) for part in parts)

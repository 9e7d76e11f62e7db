"""PTX's declarations: variables, their initial values, and the parameters of functions."""

import math
import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import NamedTuple

from hazardbook.ir.effects import Variable
from hazardbook.ir.instructions import NotUnderstood, Type
from hazardbook.ir.ptx.literals import constant, type_named

_DECLARATOR = (
    r"\s*+((?:\.attribute\([^)\n]*\)\s*|\.\w++\s*|\d+\s+)+)([\w$%]+)\s*((?:\[\d{0,18}\])*)"
)
_VARIABLE = re.compile(rf"\.(shared|const|global|local)\s{_DECLARATOR}(\s*=)?", re.ASCII)
_PARAMETER = re.compile(rf"\.(param|reg)\b{_DECLARATOR}", re.ASCII)
# Such as x, generic(x)+8, or 0xFF00(generic(x)+8) for the second byte of that address.
_ADDRESS = re.compile(
    r"(?:0[xX][fF]{2}((?:00)*)\()?(generic\()?([A-Za-z_$%][\w$]*)\)?(?:\+?(-?\d{1,18}))?\)?"
)


class FormalParameter(NamedTuple):
    """A parameter of a kernel or a device function, or a device function's result."""

    name: str
    type: Type  # of its elements: a structure is an array of b8
    size: int  # in bytes
    align: int
    space: str  # param, or reg for one that a device function takes in a register


class Relocation(NamedTuple):
    """Bytes of a variable's initial value that hold the address of a variable or a function."""

    offset: int  # of those bytes
    size: int
    name: str  # whose address they hold
    addend: int
    generic: bool  # whether it is the generic address, or the one in the variable's own space
    skipped: int  # low bytes of the address. In a packed structure, each byte has its own entry


class InitialValue(NamedTuple):
    """What a variable holds before any kernel has run."""

    data: bytes  # all of the variable, with zeros where the addresses go
    relocations: list[Relocation]

    def relocated(self, address_of: Callable[[str, bool], int]) -> bytes:
        """The data with its addresses filled in, each from `address_of(name, generic)`."""
        if not self.relocations:
            return self.data
        data = bytearray(self.data)
        for offset, size, name, addend, generic, skipped in self.relocations:
            address = int(address_of(name, generic)) + addend
            data[offset : offset + size] = _little_endian(address >> 8 * skipped, size)
        return bytes(data)


class _Layout(NamedTuple):
    """How a declaration arranges its elements in memory."""

    element: Type
    lengths: list[int]  # outermost first, and a vector's last; 0 for one that is left open
    align: int

    @property
    def width(self) -> int:
        return max(self.element.bits // 8, 1)

    @property
    def size(self) -> int:
        return math.prod(self.lengths) * self.width


@lru_cache(maxsize=1024)
def _layout(attributes: str, brackets: str) -> _Layout:
    own = attributes.partition(".ptr")[0]  # what follows describes the memory that is pointed to
    element = next(filter(None, map(type_named, re.findall(r"\.(\w+)", own))), Type("b", 8))
    vector = [int(length) for length in re.findall(r"\.v([248])\b", own)]
    lengths = [int(length or 0) for length in re.findall(r"\[(\d*)\]", brackets)]
    stated = re.search(r"\.align\s+(\d{1,9})", own)
    align = int(stated[1]) if stated else element.bits // 8 * math.prod(vector)
    return _Layout(element, lengths + vector, max(align, 1))


def formal_parameters(text: str) -> list[FormalParameter]:
    """Those in the text between a function's parentheses."""
    parameters = []
    for space, attributes, name, brackets in _PARAMETER.findall(text):
        layout = _layout(attributes, brackets)
        parameters.append(FormalParameter(name, layout.element, layout.size, layout.align, space))
    return parameters


def variables_in(text: str) -> dict[str, Variable]:
    variables = {}
    for found in _VARIABLE.finditer(text):
        space, attributes, name, brackets, is_initialised = found.groups()
        layout = _layout(attributes, brackets)
        if is_initialised and not layout.size:
            layout = _closed(layout, _initialiser(found))
        variables[name] = Variable(name, space, layout.size, align=layout.align)
    return variables


def initial_value_in(text: str, name: str) -> InitialValue | None:
    """None if the text does not declare such a variable."""
    found = next((each for each in _VARIABLE.finditer(text) if each[3] == name), None)
    if not found:
        return None
    layout = _layout(found[2], found[4])
    if not found[5]:
        return InitialValue(bytes(layout.size), [])
    initialiser = _initialiser(found)
    layout = layout if layout.size else _closed(layout, initialiser)
    data, relocations, width = bytearray(layout.size), [], layout.width
    for index, entry in _entries(initialiser, layout.lengths):
        number = constant(entry, layout.element.bits * (layout.element.kind == "f"))
        if (offset := index * width) >= len(data):
            raise NotUnderstood(f"the initial value of {name} is longer than the variable")
        if isinstance(number, int):
            data[offset : offset + width] = _little_endian(number, width)
        elif address := _ADDRESS.fullmatch(entry):
            zeros, generic, target, addend = address.groups("")
            relocations.append(
                Relocation(offset, width, target, int(addend or 0), bool(generic), len(zeros) // 2)
            )
        else:
            raise NotUnderstood(f"the initial value of {name} has the expression {entry}")
    return InitialValue(bytes(data), relocations)


def _initialiser(declaration: re.Match[str]) -> str:
    text, start = declaration.string, declaration.end()
    return "".join(text[start : text.find(";", start)].split())


def _closed(layout: _Layout, initialiser: str) -> _Layout:
    """An array that is declared as `x[]` is as long as its initialiser."""
    inner = layout.lengths[1:]
    last = max((index for index, _ in _entries(initialiser, layout.lengths)), default=-1)
    return layout._replace(lengths=[last // (math.prod(inner) or 1) + 1, *inner])


def _entries(initialiser: str, lengths: list[int]) -> Iterator[tuple[int, str]]:
    """Each entry with the index of its element. An inner list may be shorter than its row."""
    index, starts = 0, []
    for token in re.findall(r"[{}]|[^{},]+", initialiser):
        if token == "{":
            starts.append(index)
        elif token != "}":
            yield index, token
            index += 1
        elif starts:
            index = starts.pop() + math.prod(lengths[len(starts) :])


def _little_endian(number: int, size: int) -> bytes:
    return (number % (1 << 8 * size)).to_bytes(size, "little")

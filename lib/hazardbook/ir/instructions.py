"""What a front end writes: a flat list of instructions, each with at most one result.

An instruction's `Form.op` says which kind it is. Plain arithmetic has PTX's names, such as `add`,
`setp` and `cvt`. The other kinds are:

    pack              a wide value from its elements, which are the operands, lowest first
    part              the element of operand 0 that operand 1 numbers
    carry             the carry out of a sum of 32-bit operands, in machine code
    in_range          whether a shuffle's source lane exists, from the lane and its last operands
    opaque            some other function of the operands, such as `sad` or `%smid`
    own               a value that can differ in each thread, whatever the operands, such as `mma`
    timing            a value that depends on when the thread gets there, such as `%clock`
    undefined         a register that nothing wrote
    unknown           a value that the front end lost track of
    tid.x, laneid...  special registers
    activemask        the lanes that run this instruction together
    address           the address of the variable that is its effect
    parameter         a kernel's argument, read at its operand (a `param` address) plus its offset
    label, jump, branch, switch, exit, trap
                      control flow
    load, store, atomic, copy, matrix, descriptor, barrier, warp, phase, other
                      instructions that `Form.effect` describes: see `effects.py`

`opaque`, `own`, `timing` and `other` tell a static analysis all that it needs. The emulator needs
the instruction itself, and finds it in `Form.opcode`.

A PTX instruction with several results is written in one of two ways:

- If it fills a list of registers (`mma`, `ldmatrix`, `tex`), one instruction gives all the results.
  Each register is then set by an instruction with the opcode `PICK`, whose operands are that value
  and the result's number.
- If it has a second result of another kind (the carry of `add.cc`, or the predicate after the bar
  in `setp p|q`), it is written twice with the same operands, once with `SECOND` in its mode. An
  instruction that reads the carry has it as its last operand.

A 128-bit register is written as two registers of 64 bits.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

from hazardbook.ir.effects import Effect

_TOOLKIT = re.compile(r"site-packages|/cuda[^/]*/(targets/|include/|bin/\.\./)")
Shape = tuple[int, ...]
MOST_INSTRUCTIONS, DEEPEST_CALL = 500_000, 100
PICK, SECOND = "pick", "second"
CLOCKS = "%clock", "%globaltimer"  # how the names of the special registers that tell the time start


class NotUnderstood(Exception):
    """A kernel uses something that a front end cannot translate. The message says what."""


class Place(NamedTuple):
    """A line of a source file."""

    file: str
    line: int


def unescaped(name: str) -> str:
    """A file's name as text. NVIDIA's tools write its bytes beyond ASCII as octal escapes."""
    data = re.sub(rb"\\([0-3][0-7]{2})", lambda m: bytes([int(m[1], 8)]), name.encode())
    return data.decode(errors="replace")


class Offset(int):
    """A machine instruction's offset in its kernel, in bytes. It is used in place of a line."""


def position(line: int) -> str:
    """Words for an `Instruction.line`, such as "PTX line 412" or "offset 0x1a0"."""
    return f"offset {line:#x}" if isinstance(line, Offset) else f"PTX line {line}"


def own_place(places: tuple[Place, ...]) -> Place | None:
    """The innermost source line that is in the user's code, and not in an installed header."""
    own = (place for place in places if not _TOOLKIT.search(place.file))
    return next(own, places[-1] if places else None)


class Type(NamedTuple):
    """The type of an operand or a result, such as ("s", 32) for PTX's `.s32`."""

    # b, u, s, f or pred, as in PTX. Half precision and packed types are all x, and `Form.opcode`
    # tells them apart.
    kind: str
    bits: int


class Form(NamedTuple):
    """All of an instruction but its operands. Instructions that are alike share one."""

    op: str  # its kind, from the list at the top of this file
    type: Type = Type("b", 64)  # of the result
    source: Type = Type("b", 64)  # of the operands; it differs in a conversion or a comparison
    mode: frozenset[str] = frozenset()  # the words of the opcode, such as wide, hi or lt
    effect: Effect | None = None
    # As the PTX has it, such as "mad.wide.s32". For a special register or an external call it is
    # the name, such as "%smid" or "vprintf". It is empty for machine code.
    opcode: str = ""


Operand = str | int  # a register's name, or a constant's bits


class Instruction(NamedTuple):
    """One step of a kernel, which reads its operands and writes at most one register.

    A `branch` has the operands (condition, label if true, label if false), where "" stands for the
    next instruction. A `switch` has an index and then its labels.
    """

    form: Form
    target: str  # the register that it writes, or ""
    operands: list[Operand]
    places: tuple[Place, ...]  # the source line, and then those that it was inlined at
    line: int  # in the front end's input
    offset: int = 0  # in bytes, added to the address
    guard: str = ""  # an access happens only where this register is true


# An instruction's fields in a plain tuple, which is several times quicker to make and to unpack.
Fields = tuple[Form, str, list[Operand], tuple[Place, ...], int, int, str]


class ParameterPlace(NamedTuple):
    """Where a kernel's parameter lies, for the `parameter` instructions that read it."""

    variable: str  # the name of the variable whose address they take
    start: int  # in bytes
    size: int


class Program(NamedTuple):
    """A whole kernel as a front end gives it, with every call inlined."""

    instructions: list[Fields]
    preset: Callable[[str], Form]  # what a register holds that no instruction writes
    shape: Shape | None  # of the block, where the kernel demands one
    most_threads: int | None  # in a block, where the kernel has launch bounds
    name: str
    parameters: tuple[ParameterPlace, ...]

    @property
    def entry_places(self) -> tuple[Place, ...]:
        """The source line of the kernel's signature, if there is line information."""
        return Instruction(*self.instructions[0]).places if self.instructions else ()

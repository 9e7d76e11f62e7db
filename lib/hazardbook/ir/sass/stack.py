"""Which accesses to a function's stack frame only move a register's value, and move it back.

These are followed as if the frame's words were registers:

- spills, which the assembler makes when it is short of registers;
- the registers that a function saves on entry, and restores for its caller;
- the arguments that do not fit in registers, which a caller leaves at the bottom of its own frame.

Any other word may be part of a variable whose address is taken, so it is ordinary local memory.
"""

import re
from collections import defaultdict
from typing import NamedTuple

from hazardbook.ir.sass.cubin import CubinFunction
from hazardbook.ir.sass.syntax import INSTRUCTION_BYTES, SassOperand, SassStatement, parse_operands

_STACK_POINTER = re.compile(r"\bR1\b")
_REGISTER = re.compile(r"\bR\d+")
_ALLOCATION = re.compile(r"R1,(?:PT,PT,)?R1,(-?0x[0-9a-f]+)")
_CALLEE_SAVED = re.compile(r"R(2|1[6-9]|[2-9]\d|\d{3})")


class _FrameAccess(NamedTuple):
    stores: bool
    slot: int | None  # its offset from the stack pointer, if it moves whole words at a fixed one
    register: str


class StackFrame:
    """The frame of one function."""

    def __init__(self, function: CubinFunction, statements: list[SassStatement]) -> None:
        accesses = {
            n: _frame_access(statement)
            for n, statement in enumerate(statements)
            if statement[1].name in ("LDL", "STL")
        }
        moves = _saved_registers(accesses, statements)
        if not function.spills:
            moves |= _unlisted_spills(accesses, statements)
        # The offsets of the instructions that spill, save or restore registers.
        self.spills = function.spills | {n * INSTRUCTION_BYTES for n in moves}
        allocations = (_ALLOCATION.match(text) for _, _, text in statements if accesses)
        self.size = next((-int(found[1], 16) % 2**32 for found in allocations if found), 0)
        stored = (access.slot or 0 for access in accesses.values() if access.stores)
        self.changes_its_arguments = max(stored, default=-1) >= self.size


def slot_of(address: SassOperand) -> int | None:
    """The offset of an address such as `[R1+0x10]` in the frame. None for any other address."""
    return address.number if [each.name for each in address.registers] == ["R1"] else None


def _frame_access(statement: SassStatement) -> _FrameAccess:
    _, opcode, text = statement
    stores, operands = opcode.name == "STL", parse_operands(text)
    is_narrow = opcode.modifier("U8 S8 U16 S16")
    return _FrameAccess(
        stores, None if is_narrow else slot_of(operands[not stores]), operands[stores].name
    )


def _saved_registers(
    accesses: dict[int, _FrameAccess], statements: list[SassStatement]
) -> set[int]:
    """The stores of a register that the function has not yet touched, and the loads back to it."""
    by_slot = defaultdict(list)
    for n, access in accesses.items():
        by_slot[access.slot].append(n)
    found, touched = set[int](), set[str]()
    for n, (_, opcode, text) in enumerate(statements[: max(accesses, default=0)]):
        if (save := accesses.get(n)) and save.stores and save.slot is not None:
            first, *restores = by_slot[save.slot]
            is_restored = {
                (accesses[r], statements[r][1].modifier("64 128")) for r in restores
            } == {(save._replace(stores=False), opcode.modifier("64 128"))}
            is_callers = _CALLEE_SAVED.fullmatch(save.register) and save.register not in touched
            if first == n and is_restored and is_callers:
                found.update(by_slot[save.slot])
        touched.update(_REGISTER.findall(text))
    return found


def _unlisted_spills(
    accesses: dict[int, _FrameAccess], statements: list[SassStatement]
) -> set[int]:
    """An old cubin lists no spills. A frame whose address is never taken then holds only those."""
    others = (text for n, (_, _, text) in enumerate(statements) if accesses and n not in accesses)
    if any(_STACK_POINTER.search(text) and not text.startswith("R1,") for text in others):
        return set()
    slots = {n: access.slot for n, access in accesses.items() if access.slot is not None}
    if len(slots) < len(accesses):
        return set()
    last = max((slot for n, slot in slots.items() if accesses[n].stores), default=-16)
    return {n for n, slot in slots.items() if slot < last + 16}  # arguments lie above

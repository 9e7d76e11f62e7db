"""How far a race in a trial launch rests on what was made up, in shared or in global memory."""

from collections import Counter
from collections.abc import Callable, Hashable
from typing import NamedTuple

from hazardbook.check.search.arguments import ingredients, placed_apart
from hazardbook.check.search.taint import (
    ARGUMENTS,
    DATA,
    EXACT,
    GRID,
    UNKNOWN,
    AccessTaint,
    Symptom,
)
from hazardbook.emulator.violations import Violation
from hazardbook.ir.addresses import addends
from hazardbook.ir.ssa import Node, Value


class RaceEnd(NamedTuple):
    """The taints of one of a race's two accesses."""

    address: int
    guard: int  # of its guard, and of the branches that led to it

    @classmethod
    def of(cls, taint: AccessTaint, reaching: int) -> "RaceEnd":
        return cls(taint.address, taint.guard | reaching)


def race_symptom(violation: Violation, a: RaceEnd, b: RaceEnd, offsets_cancel: bool) -> Symptom:
    """`offsets_cancel` says that the arguments move both addresses by the same amount."""
    node, other, address = violation.node, violation.other, a.address | b.address
    assert other and violation.buffer
    if address == ARGUMENTS and offsets_cancel:
        address = EXACT
    elif node.op == other.op == "store" and (
        address >= DATA or (address > GRID and _is_looked_up(node))
    ):
        address = UNKNOWN  # a scatter by indices that the caller keeps distinct
    elif address == ARGUMENTS and violation.buffer.space == "shared" and placed_apart(node, other):
        address = UNKNOWN  # made up, the two offsets agree
    on_data = [end for end in (a, b) if end.address | end.guard >= DATA]
    one_sided = ""
    if len(on_data) == 1 and node is not other and ARGUMENTS not in (a.address, b.address):
        one_sided = "address" if on_data[0].address >= DATA else "guard"
    taint = address | a.guard | b.guard
    return Symptom(violation, taint, address == ARGUMENTS, one_sided * (taint == DATA))


def _is_looked_up(store: Node) -> bool:
    """Is its index one that the block has worked out together, as a compaction's scan does?"""
    loads = (node for node in ingredients(store.operands[:1]) if node.op == "load")
    return any(node.access.space == "shared" for node in loads)


def offsets_cancel(
    one: Node, other: Node, taint: Callable[[Value], int], is_uniform: Callable[[Node], bool]
) -> bool:
    """Do the made-up parts of two addresses drop out of their difference, as in `p[n + t]`?"""
    terms = Counter[Hashable]()
    for sign, access in ((1, one), (-1, other)):
        pending: list[tuple[Value, int]] = [(access.operands[0], sign)]
        while pending:
            value, factor = pending.pop()
            if isinstance(value, int) or taint(value) < ARGUMENTS:
                continue
            if parts := addends(value):
                pending += [(part, factor * times) for part, times in parts]
                continue
            factors = [value]
            if value.op == "mad" and "hi" not in value.form.mode:
                factors = [each for each in value.operands[:2] if isinstance(each, Node)]
                pending.append((value.operands[2], factor))
            if any(each.block.loops or not is_uniform(each) for each in factors):
                return False
            terms[*factors] += factor
    return not any(terms.values())

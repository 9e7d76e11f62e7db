"""Optimistic value numbering, to find phis and selects whose alternatives are all the same value.

When the assembler is short of registers it rematerialises a value: it computes the value again
where it is needed, perhaps on only one side of a divergent branch. The compiler may likewise reload
a word on one side, in case a store there has changed it, and a function that is called on one side
restores the registers that it has saved. All leave a phi or a select that seems to give different
threads different values, and that must not count as divergent.
"""

from collections.abc import Hashable, Mapping, Set

from hazardbook.ir.addresses import summed
from hazardbook.ir.ssa import Node, Value

SELECTIONS = ("phi", "selp")
NOT_NUMBERED = frozenset(("phi", "own", "timing", "unknown", "opaque", "activemask"))


def redundant_selections(nodes: Set[Node]) -> set[Node]:
    """The phis and selects among `nodes` whose alternatives all have the same value number.

    Each round takes a loop's phis to keep the values that they start with, unless an earlier round
    has shown that they do not.
    """
    in_order = sorted((n for n in nodes if n.op != "undefined"), key=lambda node: node.rank)
    selections = {node for node in in_order if node.op in SELECTIONS}
    locations = {node: where for node in in_order if selections and (where := _location(node))}
    while selections:
        numbers = _value_numbers(in_order, selections, locations)
        refuted = {node for node in selections if len(_numbers_of_alternatives(node, numbers)) > 1}
        selections -= refuted
        if all(numbers[node] is node for node in refuted):  # so no number rested on them
            break
    return selections


def _value_numbers(
    in_order: list[Node], selections: set[Node], locations: Mapping[Node, Hashable]
) -> dict[Value, Value]:
    """For each node, the first that has the same value. Back edges are not looked at."""
    numbers, table = dict[Value, Value](), dict[Hashable, Node]()
    for node in in_order:
        if node in selections and len(same := _numbers_of_alternatives(node, numbers)) == 1:
            numbers[node] = same.pop()
        elif node in locations:
            numbers[node] = table.setdefault(locations[node], node)
        elif node.op in NOT_NUMBERED or (node.effect and node.op != "address"):
            numbers[node] = node
        else:
            key = node.form, node.offset, *[numbers.get(value, value) for value in node.operands]
            numbers[node] = table.setdefault(key, node)
    return numbers


def _numbers_of_alternatives(selection: Node, numbers: Mapping[Value, Value]) -> set[Value]:
    """Those that are undefined, or have no number yet, are left out."""
    known = (v for v in alternatives_of(selection) if isinstance(v, int) or v in numbers)
    return {numbers.get(value, value) for value in known}


def alternatives_of(selection: Node) -> list[Value]:
    """The values that a phi or a select chooses from."""
    return selection.operands[:2] if selection.op == "selp" else selection.operands


def _location(node: Node) -> Hashable:
    """The location that an ordinary load, or one part of a wider load, reads. Otherwise None."""
    load, displacement = node, 0
    match node.op, node.operands:
        case "part", [Node() as vector, int(n)]:
            load, displacement = vector, n * node.form.type.bits // 8
    if load.op != "load" or load.access.strong or load.access.space in ("local", "generic"):
        return None
    where = summed((load.operands[0], 1), (load.offset + displacement, 1))
    return frozenset(where.items()), load.access.space, node.form.type.bits

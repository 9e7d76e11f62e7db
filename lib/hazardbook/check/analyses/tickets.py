"""Telling a ticket by which the last block knows itself from one that only hands out numbers.

Both are `atomicAdd(counter, 1)`. The first kind is compared with the number of blocks, and its last
taker reads what the others wrote. The second picks a job or an output slot, and needs no fence.
"""

from hazardbook.check.analyses.kernel import Kernel
from hazardbook.ir.addresses import address_slice, distance
from hazardbook.ir.flow import reachable
from hazardbook.ir.ssa import Node, slice_of

KEEPS_THE_NUMBER = ("phi", "cvt", "add", "sub", "and", "rem", "warp", "selp")
MAKES_AN_ADDRESS = (*KEEPS_THE_NUMBER, "mul", "mad", "shl", "or", "div", "shr", "pack", "part")


def tests_for_the_last(kernel: Kernel, ticket: Node) -> list[Node]:
    """The comparisons of a ticket with a total, directly or by way of shared memory."""
    holders = [ticket]
    for store in _uses(holders, KEEPS_THE_NUMBER):
        if store.op == "store" and kernel.addresses.space(store) == "shared":
            loads = (
                n
                for base in kernel.addresses.bases([store])
                for n in kernel.loads_from.get(base, ())
            )
            holders += [load for load in loads if _reads_back(load, store)]
    tests = [use for use in _uses(holders, KEEPS_THE_NUMBER) if use.op == "setp"]
    by_grid, by_equality = set(filter(counts_blocks, tests)), set(filter(_is_an_equality, tests))
    if (by_grid or by_equality) and _picks_an_element(kernel, holders):
        return [*by_grid & by_equality]  # any other test is for running out of slots or of jobs
    return [*by_grid | {test for test in by_equality if test.operands[1] != 0}]


def counts_blocks(test: Node, register: str = "nctaid") -> bool:
    """Is the total computed from `gridDim`, or from another special register with this name?"""
    made_of = slice_of([test], lambda node: node.op not in ("phi", "atomic", "load"))
    return any(node.op.startswith(register) for node in made_of)


def _is_an_equality(test: Node) -> bool:
    return bool(test.form.mode & {"eq", "ne"})


def _uses(values: list[Node], through: tuple[str, ...]) -> set[Node]:
    return reachable(
        values, lambda node: node.users if node in values or node.op in through else ()
    )


def _picks_an_element(kernel: Kernel, holders: list[Node]) -> bool:
    uses = _uses(holders, MAKES_AN_ADDRESS)
    accesses = (node for node in uses if node.op in ("load", "store", "atomic", "copy"))
    return any(
        node.operands[0] in uses and kernel.addresses.space(node) != "shared" for node in accesses
    )


def _reads_back(load: Node, store: Node) -> bool:
    """Other words of the same array may hold other things, such as a flag for `if (found)`."""
    apart = distance(load, store)
    if apart.keys() <= {1}:
        return -load.access.width < apart.get(1, 0) < store.access.width
    return not any(node.op in ("tid.x", "laneid") for node in address_slice(load))

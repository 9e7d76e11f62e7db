"""Races between two blocks of one trial launch, each of which has been run by itself."""

import math

from hazardbook.check.search.arguments import BLOCK_INDICES, ingredients, operations_in
from hazardbook.check.search.global_memory import GlobalAccess, clashes_between
from hazardbook.check.search.races import RaceEnd, race_symptom
from hazardbook.check.search.taint import DATA, RunAgain, Symptom
from hazardbook.check.search.trial_result import TrialResult
from hazardbook.emulator.threads import BLOCK_BITS
from hazardbook.ir.addresses import distance
from hazardbook.ir.ssa import Node


def races_between(first: TrialResult, second: TrialResult) -> dict[object, Symptom] | None:
    """None if both must be run again, now that the values which they store are computed."""
    launch, found = second.launch, dict[object, Symptom]()
    number = sum(n * math.prod(launch.grid[:axis]) for axis, n in enumerate(launch.position))
    footprints, ids = (first.footprint, second.footprint), number << BLOCK_BITS
    try:
        clashes = [*clashes_between(second.kernel, *footprints, ids, bool(launch.apart))]
    except RunAgain:
        return None
    for violation, a, b in clashes:
        symptom = race_symptom(violation, _end(first, a), _end(second, b), offsets_cancel=False)
        if not (launch.known.grid or _is_meant_for_many_blocks(second, a.node, b.node)):
            symptom = symptom._replace(taint=symptom.taint | DATA, one_sided="")
        found[*violation.key, "between blocks"] = symptom
    return found


def _end(run: TrialResult, access: GlobalAccess) -> RaceEnd:
    """What a block reads for itself is a size to that block, and data to the grid."""
    reads = (n for n in ingredients(_conditions(run, access.node)) if n.op in ("load", "atomic"))
    on_data = any(map(run.kernel.sharing.differs_by_block, reads))
    return RaceEnd.of(access.taint, run.taint_of_racing(access.node) | DATA * on_data)


def _conditions(run: TrialResult, node: Node) -> list[Node]:
    return [branch for branch, _ in run.kernel.dominators.conditions(node.block)] + [
        each for each in [node.guard] if isinstance(each, Node)
    ]


def _is_meant_for_many_blocks(run: TrialResult, one: Node, other: Node) -> bool:
    """Where the grid is not known, these two accesses may be right in a grid of one block."""
    kernel, (first, last) = run.kernel, sorted((one.rank, other.rank))
    if run.launch.known.origin == "read":
        return True  # the source computes its grid
    if any(n.op == "barrier" and first < n.rank < last for n in kernel.synchronisation):
        return False
    ops = operations_in([one.operands[0], other.operands[0]])
    apart, width = distance(one, other), max(one.access.width, other.access.width)
    is_far_apart = apart.keys() == {1} and abs(apart[1]) >= run.launch.threads * width
    if is_far_apart and not operations_in(_conditions(run, one)) & BLOCK_INDICES:
        return False  # they may be in two parts of an array, which the grid's size keeps apart
    only_stores = one.op == other.op == "store"
    axes = {f"ctaid.{axis}" for axis, n in zip("xyz", run.launch.position, strict=True) if n}
    if only_stores and not ops & axes:
        return False  # as when a loop strides by gridDim.y, in a grid that is one block high
    is_an_update = not only_stores and (
        "tid.x" not in ops or "nctaid.x" in kernel.special_registers
    )
    return is_an_update or bool(ops & BLOCK_INDICES)

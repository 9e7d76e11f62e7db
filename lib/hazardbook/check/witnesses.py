"""Turning what the launch search saw into what a rule reports."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from hazardbook.check.analyses.kernel import Kernel
from hazardbook.check.messages import explain
from hazardbook.check.rule import Finding, Severity, Unjudged, finding_at
from hazardbook.check.search import Witness
from hazardbook.check.search.arguments import ingredients, operations_in
from hazardbook.check.search.description import element, sentence, shown_launch
from hazardbook.check.search.leads import lead_of
from hazardbook.emulator.threads import BLOCK_BITS, WARP
from hazardbook.emulator.violations import Violation, ViolationKind
from hazardbook.ir.effects import TensorRead
from hazardbook.ir.instructions import own_place
from hazardbook.ir.ssa import Node

RACES = (
    ViolationKind.RACE,
    ViolationKind.COPY_IN_FLIGHT,
    ViolationKind.RACE_IN_WARP,
    ViolationKind.RACE_ACROSS_SHUFFLE,
)
IN_ONE_WARP = RACES[2:]


def witnesses(kernel: Kernel, *kinds: ViolationKind) -> list[Witness]:
    """The violations of these kinds: the certain ones first, and then in the order of the code."""
    found = (witness for witness in kernel.search.witnesses if witness.violation.kind in kinds)
    return sorted(found, key=lambda witness: (not witness.certain, witness.violation.node.rank))


def finding_of(witness: Witness, *, can_be_an_error: bool = True) -> Finding:
    violation, launch = witness.violation, witness.launch.one_block
    if (violation.thread | violation.other_thread) >> BLOCK_BITS:
        launch = launch._replace(grid=witness.launch.grid)
    if violation.kind is ViolationKind.RACE_IN_WARP and _may_cross_warps(witness):
        violation = violation._replace(kind=ViolationKind.RACE)
    what, advice = explain(violation, launch, element(witness))
    if _may_cross_blocks(witness) and "barrier" in advice:
        advice += " If threads of two blocks can meet here too, write to a second array instead."
    severity: Severity = "error" if can_be_an_error and witness.certain else "warning"
    shown = shown_launch(witness)
    message = " ".join(filter(None, [what, sentence(witness, shown), advice]))
    found = finding_at(severity, violation.node, message, violation.other)
    return replace(found, launch=shown, lead=lead_of(witness.run) if severity == "error" else None)


def _may_cross_warps(race: Witness) -> bool:
    """Could the passes that were left out of a loop pair a thread with one of another warp?"""
    violation, run = race.violation, race.run
    if race.launch.threads <= WARP or not (loops := {cut.loop for cut in run.cuts}):
        return False
    changing = {node for cut in run.cuts for node, _, is_counter in cut.changing if is_counter}
    is_inside = any(loops.intersection(end.block.loops) for end in violation.ends)
    return is_inside and not changing.isdisjoint(
        ingredients(end.operands[0] for end in violation.ends)
    )


def _may_cross_blocks(race: Witness) -> bool:
    """Is it a race within a block, between threads that go by their places in the whole grid?"""
    violation = race.violation
    if len(violation.times) < 2 or _reach(violation) == 2 or race.launch.known.grid == (1, 1, 1):
        return False
    is_global = violation.buffer is not None and violation.buffer.space == "global"
    ops = (operations_in(end.operands[:1]) for end in violation.ends)
    return is_global and all(each >= {"ctaid.x", "ntid.x"} for each in ops)


def races(kernel: Kernel, space: str) -> Iterator[Finding]:
    """The races in shared or in global memory.

    One missing barrier makes races of all the accesses on its two sides, so races that share an
    access have one cause. The one between the farthest threads is shown first, since `__syncwarp`
    would not cure a race across warps, nor a barrier one across blocks.
    """
    found = [
        w
        for w in witnesses(kernel, *RACES)
        if w.violation.buffer and w.violation.buffer.space == space
    ]
    found.sort(key=lambda each: (not each.certain, -_reach(each.violation)))
    causes: dict[object, int] = {}
    for index, witness in enumerate(found):
        violation = witness.violation
        ends = {
            (node.places or frozenset(kernel.addresses.bases([node])), node.access.writes)
            for node in violation.ends
        }
        cause = min((causes[end] for end in ends if end in causes), default=index)
        causes = dict.fromkeys(ends, cause) | causes
        across_shuffle = violation.kind is ViolationKind.RACE_ACROSS_SHUFFLE
        finding = finding_of(witness, can_be_an_error=not across_shuffle)
        yield replace(finding, cause=cause, needs_volta=violation.kind in IN_ONE_WARP)


def _reach(race: Violation) -> int:
    """0 within a warp, 1 within a block, and 2 between blocks."""
    return (race.kind not in IN_ONE_WARP) + bool((race.thread ^ race.other_thread) >> BLOCK_BITS)


def unseen_reads(kernel: Kernel) -> Iterator[Unjudged]:
    if kernel.code.having(TensorRead):
        yield Unjudged("what its tensor cores read from shared memory is not followed")


def unreached(kernel: Kernel, nodes: Iterable[Node]) -> Iterator[Unjudged]:
    """Says that no launch has run these instructions, and why, unless there are none."""
    if places := {own_place(node.shown) for node in nodes}:
        search = kernel.search
        yield Unjudged(
            search.why, search.out_of_budget, unreached=tuple(sorted(filter(None, places)))
        )


def unsearched(kernel: Kernel, matters: Callable[[Node], bool]) -> Iterator[Unjudged]:
    """Why the search has not seen all that the instructions that matter to a rule can do."""
    search = kernel.search
    if missed := [*filter(matters, search.unreached)]:
        yield from unreached(kernel, missed)
    elif any(map(matters, search.targets)) and any(map(matters, search.cut_short())):
        yield Unjudged(
            "a long loop was left early, and its later passes differ from its first ones"
        )

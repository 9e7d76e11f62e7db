"""The rule `barrier-count`: a barrier whose count or id does not fit the threads that reach it.

It can be a named barrier, a cluster's barrier or an mbarrier. With too high a count the threads
wait for ever, and with too low a count some go on too early.
"""

from collections.abc import Iterator

from hazardbook.check.analyses.kernel import Kernel
from hazardbook.check.rule import Finding, Rule, Unjudged, finding_at
from hazardbook.check.search.arguments import arguments_in
from hazardbook.check.witnesses import finding_of, unsearched, witnesses
from hazardbook.emulator.barriers import IDS, is_named
from hazardbook.emulator.threads import WARP
from hazardbook.emulator.violations import ViolationKind
from hazardbook.ir.effects import Barrier
from hazardbook.ir.ssa import Node

# These two only may hang, and so are warnings.
MILD = ViolationKind.ARRIVED_EARLY, ViolationKind.ARRIVALS_EXITED
KINDS = (
    ViolationKind.NO_SUCH_BARRIER,
    ViolationKind.TOO_MANY_ARRIVALS,
    ViolationKind.COUNTS_DIFFER,
    ViolationKind.ARRIVED_TWICE,
    ViolationKind.WAIT_WITHOUT_ARRIVAL,
    ViolationKind.TOO_FEW_ARRIVALS,
    *MILD,
)


def check(kernel: Kernel) -> Iterator[Finding | Unjudged]:
    impossible = [hit for node in kernel.code.having(Barrier) for hit in _impossible(kernel, node)]
    yield from impossible
    divergent = {
        divergence.barrier
        for divergence in kernel.barrier_divergences
        if divergence.kind == "loop" and divergence.certain
    }
    for witness in witnesses(kernel, *KINDS) if not impossible else ():
        violation = witness.violation
        if any(arguments_in(end.operands[:2]) for end in violation.ends if end.op == "barrier"):
            yield Unjudged("a barrier's id or count comes from an argument")
        elif violation.node not in divergent:
            yield finding_of(witness, can_be_an_error=violation.kind not in MILD)
    hangs = witnesses(kernel, ViolationKind.ENDLESS_WAIT, ViolationKind.MBARRIER_OVERRUN)
    if not witnesses(
        kernel, ViolationKind.MBARRIER_LAPPED
    ):  # which `shared-race` gives as the cause
        yield from map(finding_of, hangs[:1])
    yield from unsearched(kernel, is_named)


def _impossible(kernel: Kernel, node: Node) -> Iterator[Finding]:
    name, count = node.operands[:2]
    most = -(-(kernel.max_threads or 1024) // WARP) * WARP
    if isinstance(name, int) and not 0 <= name < IDS:
        yield finding_at(
            "error", node, f"this is barrier {name}, and a block has only the ids 0 to {IDS - 1}."
        )
    elif isinstance(count, int) and count % WARP:
        yield finding_at(
            "error", node, f"this barrier's count, {count}, is not a multiple of {WARP}."
        )
    elif isinstance(count, int) and count > most:
        yield finding_at(
            "error",
            node,
            f"this barrier waits for {count} threads, and the block has at most {most}.",
        )


RULE = Rule("barrier-count", "A barrier whose count or id does not fit its threads.", "", check)

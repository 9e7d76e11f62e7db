"""The rule `warp-mask`: a shuffle, vote or `__syncwarp` whose mask does not fit its lanes.

Each lane that runs the operation must be in its mask, and each lane in the mask that has not exited
must run it.
"""

from collections.abc import Iterator

from hazardbook.check.analyses.kernel import Kernel
from hazardbook.check.rule import Finding, Rule, Unjudged
from hazardbook.check.search.arguments import arguments_in
from hazardbook.check.witnesses import finding_of, unsearched, witnesses
from hazardbook.emulator.violations import ViolationKind
from hazardbook.ir.effects import WarpOperation

PASSED_ON = ("cvt", "part", "phi")  # a mask that is computed from a size is still judged
KINDS = (
    ViolationKind.LANE_NOT_IN_MASK,
    ViolationKind.LANE_ABSENT,
    ViolationKind.MASKS_DIFFER,
    ViolationKind.NO_SOURCE_LANE,
)


def check(kernel: Kernel) -> Iterator[Finding | Unjudged]:
    kinds = set()
    for witness in witnesses(kernel, *KINDS):
        violation = witness.violation
        barriers_fault = any(
            divergence.next_operation is violation.node for divergence in kernel.barrier_divergences
        )
        if arguments_in(violation.node.operands[:1], through=lambda node: node.op in PASSED_ON):
            yield Unjudged("a mask is an argument")
        # The steps of one reduction are one mistake, and with no lines they cannot be told apart.
        elif not barriers_fault and (violation.node.places or violation.kind not in kinds):
            kinds.add(violation.kind)
            yield finding_of(witness)
    yield from unsearched(kernel, lambda node: node.op == "warp")
    if any(
        isinstance(n.effect, WarpOperation) and not n.effect.keeps_its_mask
        for n in kernel.code.effects
    ):
        yield Unjudged("its machine code has lost a mask")


RULE = Rule("warp-mask", "A warp operation whose mask does not fit its lanes.", "", check)

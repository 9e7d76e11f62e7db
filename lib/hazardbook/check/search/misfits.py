"""Signs that a guessed shape of block is not one that the kernel is meant for."""

from hazardbook.check.search.arguments import THREAD_INDICES, ingredients, operations_in
from hazardbook.check.search.certainty import (
    UNINITIALISED,
    Witness,
    stores_before,
)
from hazardbook.check.search.slicing import KernelSlice
from hazardbook.check.search.symptoms import HANGS
from hazardbook.check.search.taint import ARGUMENTS
from hazardbook.check.search.trial_result import TrialResult
from hazardbook.emulator.threads import BLOCK_BITS, WARP
from hazardbook.emulator.violations import Violation, ViolationKind
from hazardbook.ir.ssa import Node

BARRIER_FAULTS = (
    ViolationKind.TOO_FEW_ARRIVALS,
    ViolationKind.ARRIVALS_EXITED,
    ViolationKind.TOO_MANY_ARRIVALS,
    ViolationKind.COUNTS_DIFFER,
    *HANGS,
)


def count_misfits(
    kernel: KernelSlice,
    witnesses: list[Witness],
    runs: list[TrialResult],
    ruled_out: list[TrialResult],
) -> int:
    """How many kinds of sign there are, in the plausible runs of one shape and in the others."""
    usual = [w.violation for w in witnesses if w.launch.is_round and w.taint <= ARGUMENTS]
    width, height, _ = (runs + ruled_out)[0].launch.shape
    rows_share_warps = width % WARP != 0 and height > 1
    reached = {node for run in runs for node in run.reached}
    return sum(
        [
            any(run.reached.keys() - reached for run in ruled_out),
            any(run.reads_outside for run in runs if run.launch.is_round),
            any(any(stores_before(kernel, each)) for each in usual if each.kind is UNINITIALISED),
            any(each.kind in BARRIER_FAULTS for each in usual),
            rows_share_warps and any(each.kind is ViolationKind.LANE_ABSENT for each in usual),
            bool(runs) and any(most == 1 for _, most in runs[0].launch.limits),
            any(_is_an_overlap(kernel, each) for each in usual),
        ]
    )


def _is_an_overlap(kernel: KernelSlice, violation: Violation) -> bool:
    """Is it what too many threads would cause, each with a part of an array for its own?"""
    ends = violation.ends
    if (violation.thread ^ violation.other_thread) >> BLOCK_BITS:
        return all(map(_has_a_fixed_share, ends))
    return all(end.op == "store" and _follows_the_thread(kernel, end) for end in ends)


def _has_a_fixed_share(access: Node) -> bool:
    """Does it use a thread's index, other than as in `blockIdx.x * blockDim.x + threadIdx.x`?"""
    made_of = ingredients(access.operands[:1])
    products = [{each.op for each in n.inputs} for n in made_of if n.op in ("mul", "mad")]
    axes = (node.op[-1] for node in made_of if node.op in THREAD_INDICES)
    return not all(any(ops >= {f"ctaid.{a}", f"ntid.{a}"} for ops in products) for a in axes)


def _follows_the_thread(kernel: KernelSlice, access: Node) -> bool:
    """Does the block's shape decide where it goes, or which threads make it?"""
    conditions = (branch for branch, _ in kernel.dominators.conditions(access.block))
    tests = (operations_in([each]) for each in (*conditions, access.guard))
    own = [ops for ops in tests if "parameter" not in ops]
    return any(ops & THREAD_INDICES for ops in (*own, operations_in(access.operands[:1])))

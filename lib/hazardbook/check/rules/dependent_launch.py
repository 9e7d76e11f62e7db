"""The rule `dependent-launch`: a read that can miss what the previous kernel wrote.

With programmatic dependent launch, a kernel starts before the previous one has finished, and waits
for it at `griddepcontrol.wait`. A kernel with no such wait looks like any ordinary kernel, so the
rule can judge only those that have one.
"""

from collections.abc import Iterator

import numpy as np

from hazardbook.check.analyses.kernel import Kernel
from hazardbook.check.analyses.paths import following, from_block, preceding
from hazardbook.check.rule import Finding, Rule, Unjudged, finding_at
from hazardbook.emulator.threads import ballot
from hazardbook.ir.effects import AwaitPredecessor, LaunchDependents
from hazardbook.ir.ssa import Node, slice_of

CONDITION = "That is safe only if the previous kernel does not write this memory."


def check(kernel: Kernel) -> Iterator[Finding | Unjudged]:
    if not (waits := kernel.code.having(AwaitPredecessor)):
        if kernel.code.having(LaunchDependents) and kernel.in_global_memory(reads=True):
            yield Unjudged(
                "it lets the next kernel start early but does not wait for the previous one, which "
                "is right only if it is not itself launched as a dependent"
            )
        return
    descriptor_reads = (
        n for n in kernel.code.accesses if n.op == "descriptor" and len(n.operands) > 1
    )
    reads = {*kernel.in_global_memory(reads=True), *descriptor_reads}
    entry, is_wait = kernel.code.blocks[0], set(waits).__contains__

    def is_ordering(node: Node) -> bool:
        """A barrier counts too, since one thread may wait while it holds the others there."""
        return is_wait(node) or node.op in ("barrier", "phase")

    before = set(preceding(waits, this_pass=True)).intersection(from_block(entry, is_wait))
    unordered, after = reads.intersection(from_block(entry, is_ordering)), set(following(waits))
    without_waiting = unordered - after | _in_warps_that_skip_the_wait(
        kernel, waits, unordered & after
    )
    early = sorted(reads & before | without_waiting, key=lambda node: node.rank)
    for read in _one_for_each_base(kernel, early):
        what = f"this read of global memory can run before the wait at {waits[0].where}."
        cure = "move the read below the wait"
        if read not in before:
            cure = "let this thread run the wait too, before the read"
        if read.access.cache == "non-coherent":  # which the compiler may have moved here
            cure += ", and remove __ldg or const __restrict__"
        yield finding_at("warning", read, f"{what} {CONDITION} Otherwise {cure}.")
    late = (node for node in kernel.code.accesses if node in reads and node not in early)
    for read in [node for node in late if node.access.cache == "non-coherent"][:1]:
        what = f"the compiler may move this non-coherent load above the wait at {waits[0].where}."
        yield finding_at(
            "warning", read, f"{what} {CONDITION} Otherwise remove __ldg or const __restrict__."
        )


def _in_warps_that_skip_the_wait(kernel: Kernel, waits: list[Node], reads: set[Node]) -> set[Node]:
    """The first of `reads`, if a warp runs it although none of that warp's lanes has waited.

    A wait that the whole block skips is taken for an option that the caller has turned off.
    """
    branches = [branch for wait in waits for branch, _ in kernel.dominators.conditions(wait.block)]
    if not (reads and any(node.op.startswith("tid") for node in slice_of(branches))):
        return set()
    first = min(reads, key=lambda node: node.rank)
    for _, threads in kernel.participants({*waits, first}):
        waiting = np.any([threads[wait] for wait in waits], axis=0)
        if threads[first][ballot(waiting) == 0].any():
            return {first}
    return set()


def _one_for_each_base(kernel: Kernel, reads: list[Node]) -> list[Node]:
    first = {frozenset(kernel.addresses.bases([read])): read for read in reversed(reads)}
    return sorted(first.values(), key=lambda node: node.rank)


RULE = Rule(
    "dependent-launch", "A read that can run before the previous kernel has finished.", "", check
)

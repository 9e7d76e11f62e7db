"""A block-wide barrier that the threads of a block do not all reach together."""

from collections import Counter
from collections.abc import Iterator

from hazardbook.check.analyses.kernel import Kernel
from hazardbook.check.analyses.splits import identity
from hazardbook.check.rule import Hit, Rule

WHAT = {
    "loop": "this barrier is in a loop whose passes differ by thread",
    "arms": "only some threads reach this barrier, while the others go on to another",
    "stranded": "only some threads reach this barrier, while the others wait for them at {}",
}
FIX = {
    "loop": "Loop over a range that the whole block shares, and guard the loads and stores.",
    "arms": "Move the barrier out of the branch.",
    "stranded": "Move the barrier out of the branch.",
}


def check(kernel: Kernel) -> Iterator[Hit]:
    copies = Counter(map(identity, kernel.block_barriers))
    for split in (split for split in kernel.splits if split.kind in WHAT):
        what = WHAT[split.kind].format(split.next_step.where if split.next_step else "")
        depends = "depends" if split.sure else "may depend"
        on = "thread" if split.within_a_warp else "warp"
        message = f"{what}: the branch at {split.branch.where} {depends} on the {on}."
        if (count := copies[identity(split.barrier)]) > 1 and split.within_a_warp:
            message += (
                f" The compiler has also duplicated it ({count} copies), so one warp's threads can "
                "wait at different copies, which can hang."
            )
        yield Hit(
            "error" if split.sure else "warning", split.barrier, f"{message} {FIX[split.kind]}"
        )


RULE = Rule("divergent-barrier", "A barrier that only some threads reach.", "01_barrier", check)

"""The rule `grid-wait`: a loop that polls global memory, and so needs another block to run."""

from collections.abc import Iterator

from hazardbook.check.analyses.kernel import Kernel
from hazardbook.check.analyses.scopes import reach_of_wait
from hazardbook.check.rule import Finding, Rule, finding_at
from hazardbook.ir.waits import takes_a_ticket

POLLED = "this read polls global memory until another block or the host writes to it"
RESET = "Set the flag to zero before each launch."


def check(kernel: Kernel) -> Iterator[Finding]:
    if not kernel.waits:
        return
    writes = kernel.in_global_memory(reads=False)
    tickets = [node for node in writes if takes_a_ticket(node) and node.users]
    for wait in kernel.waits:
        if reach_of_wait(kernel, wait, writes).scope != "gpu":
            continue  # the threads of a block, or of a cluster, are sure to run together
        if ticket := next((node for node in tickets if node.rank < wait.polls[0].rank), None):
            advice = (
                f"That is safe if the atomic at {ticket.where} is a ticket and each block waits "
                "only for blocks with earlier tickets, or if the launch is cooperative."
            )
        else:
            advice = (
                "CUDA does not promise that another block will start while this one waits. Wait "
                "only for blocks that are known to have started, by a ticket from an atomic "
                "counter or by a cooperative launch."
            )
        yield finding_at("note", wait.polls[0], f"{POLLED}. {advice} {RESET}")


RULE = Rule("grid-wait", "A loop that only polls global memory.", "02_splitk", check)

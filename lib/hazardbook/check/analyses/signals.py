"""Finding the writes by which one block tells others that data is ready.

A signal is a write to global memory that other blocks act on. It is a flag that they poll, an
unlock, or a ticket: an atomic increment by which the last block finds out that it is the last. A
signal's payload is the data that was written before it, and that its receivers read.
"""

from collections.abc import Sequence
from typing import NamedTuple

from hazardbook.check.analyses.kernel import Kernel
from hazardbook.check.analyses.paths import following, preceding
from hazardbook.ir.addresses import Base, fixed_bytes, location
from hazardbook.ir.effects import Access, Fence
from hazardbook.ir.flow import reachable
from hazardbook.ir.ssa import Node, slice_of
from hazardbook.ir.waits import takes_a_ticket

LOCK_UPDATES = ("cas", "exch")
ReadRanges = dict[Base, set[range | None]]  # for each array, the bytes read. None stands for any


class Signal(NamedTuple):
    """A write that other blocks wait for or act on."""

    node: Node
    name: str  # flag, unlock or ticket
    read_after: ReadRanges | None  # what its receivers read. None if they are not in this kernel
    locks: Sequence[Node] = ()  # for an unlock, where the lock is taken. The payload starts there


def find_signals(kernel: Kernel) -> list[Signal]:
    if not any(node.access.writes and node.access.strong for node in kernel.code.accesses):
        return []
    writes = kernel.in_global_memory(reads=False)
    locks = {
        location(p) for wait in kernel.waits for p in wait.polls if p.access.update in LOCK_UPDATES
    }
    candidates = (n for n in writes if n.access.strong or (locks and location(n) in locks))
    return [signal for node in candidates if (signal := _as_signal(kernel, node))]


def is_release(node: Node) -> bool:
    """Whether the node is a release, or a fence, whose scope is wider than the block."""
    effect = node.effect
    if not isinstance(effect, Access | Fence):
        return False
    return effect.releases and effect.proxy == "generic" and effect.scope in ("gpu", "sys")


def _as_signal(kernel: Kernel, node: Node) -> Signal | None:
    bases = kernel.addresses.bases
    polls = [poll for wait in kernel.waits for poll in wait.polls]
    if node in polls:
        return None
    if receivers := [poll for poll in polls if bases([poll]) & bases([node])]:
        locks = [poll for poll in receivers if poll.access.update in LOCK_UPDATES]
        if locks and node.users:
            return None  # it updates something that the lock guards
        return Signal(node, "unlock" if locks else "flag", _read_after(kernel, receivers), locks)
    if takes_a_ticket(node) and _identifies_the_last_block(kernel, node):
        return Signal(node, "ticket", _read_after(kernel, [node]))
    sets = node.op == "store" or (node.access.update == "exch" and not node.users)
    near = preceding(
        [node], until=lambda n: isinstance(n.effect, Access) and n.access.writes, this_pass=True
    )
    fenced = is_release(node) or any(map(is_release, near))
    return Signal(node, "flag", None) if fenced or (sets and _writes_a_flag_value(node)) else None


def _writes_a_flag_value(flag: Node) -> bool:
    """Whether it writes a nonzero constant or an argument, and not a result computed from data."""
    made_of = slice_of(value for value in flag.operands[1:] if isinstance(value, Node))
    return flag.operands[-1] != 0 and not any(
        n.op in ("load", "atomic", "warp") or n.op.startswith("tid") for n in made_of
    )


def _identifies_the_last_block(kernel: Kernel, ticket: Node) -> bool:
    """Whether the ticket is compared with a total, directly or by way of shared memory."""
    carried = ("phi", "cvt", "add", "sub", "and", "rem", "warp", "selp")
    uses = reachable(
        [ticket], lambda node: node.users if node is ticket or node.op in carried else ()
    )
    stored = [
        node for node in uses if node.op == "store" and kernel.addresses.space(node) == "shared"
    ]
    for slot in kernel.addresses.bases(stored):
        uses |= {user for load in kernel.loads_from.get(slot, ()) for user in load.users}
    return any(_compares_with_a_total(node) for node in uses if node.op == "setp")


def _compares_with_a_total(test: Node) -> bool:
    made_of = slice_of([test], lambda node: node.op not in ("phi", "atomic"))
    by_grid = any(node.op.startswith("nctaid") for node in made_of)
    return by_grid or (bool(test.form.mode & {"eq", "ne"}) and test.operands[1] != 0)


def _read_after(kernel: Kernel, starts: list[Node]) -> ReadRanges:
    reads = set(kernel.in_global_memory(reads=True)) - set(starts)
    found: ReadRanges = {}
    for node in following(starts, this_pass=True):
        if node in reads and (node.op != "atomic" or node.users):
            for base in kernel.addresses.bases([node]):
                found.setdefault(base, set()).add(fixed_bytes(node))
    return found


def payload_of(kernel: Kernel, signal: Signal, writes: list[Node]) -> list[Node]:
    """Those of `writes` that the signal's receivers may read, the latest first."""
    others = [node for node in reversed(writes) if location(node) != location(signal.node)]
    if signal.read_after is None:
        return others
    return [node for node in others if _is_read(kernel, node, signal.read_after)]


def _is_read(kernel: Kernel, write: Node, reads: ReadRanges) -> bool:
    """Whether `reads` may cover the write. Only accesses at constant offsets are told apart."""
    spans = [span for base in kernel.addresses.bases([write]) for span in reads.get(base, ())]
    own = fixed_bytes(write) if spans else None
    return any(not (own and span) or set(own) & set(span) for span in spans)

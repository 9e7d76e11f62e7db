"""Data that is handed to another block before it is sure to be there.

A signal is a write to global memory that others act on: a flag, a ticket or an unlock. Its payload
is what was written before it.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from hazardbook.check.analyses.addresses import Base, formula, location
from hazardbook.check.analyses.kernel import Kernel
from hazardbook.check.analyses.paths import following, preceding
from hazardbook.check.analyses.waits import takes_a_ticket
from hazardbook.check.ir.effects import Access, Fence
from hazardbook.check.ir.flow import reachable
from hazardbook.check.ir.ssa import Node, Value, slice_of
from hazardbook.check.rule import Hit, Rule


class Signal(NamedTuple):
    node: Node
    name: str
    read_after: set[Base] | None  # by those who receive it, if they are in this kernel
    locks: Sequence[Node] = ()  # what was written before these is not its payload


def check(kernel: Kernel) -> Iterator[Hit]:
    if not any(node.access.writes and node.access.strong for node in kernel.code.accesses):
        return
    writes = kernel.in_global_memory(reads=False)
    signals = {s.node: s for node in writes if node.access.strong and (s := _signal(kernel, node))}
    payloads, reported = set(writes) - signals.keys(), set()
    for signal in signals.values():
        if (flag := frozenset(kernel.addresses.bases([signal.node]))) not in reported:
            if hit := _unreleased(kernel, signal, payloads) or _premature(kernel, signal, payloads):
                reported.add(flag)
                yield hit


def _releases(node: Node) -> bool:
    effect = node.effect
    if not isinstance(effect, Access | Fence):
        return False
    return effect.releases and effect.proxy == "generic" and effect.scope != "cta"


def _signal(kernel: Kernel, node: Node) -> Signal | None:
    bases = kernel.addresses.bases
    polls = [poll for wait in kernel.waits for poll in wait.polls]
    if node in polls:
        return None
    if receivers := [poll for poll in polls if bases([poll]) & bases([node])]:
        locks = [poll for poll in receivers if poll.access.update in ("cas", "exch")]
        return Signal(node, "unlock" if locks else "flag", _read_after(kernel, receivers), locks)
    if takes_a_ticket(node) and _finds_the_last(kernel, node):
        return Signal(node, "ticket", _read_after(kernel, [node]))
    sets = node.op == "store" or (node.access.update == "exch" and not node.users)
    near = preceding([node], until=lambda n: isinstance(n.effect, Access) and n.access.writes, this_pass=True)
    fenced = _releases(node) or any(map(_releases, near))
    return Signal(node, "flag", None) if fenced or (sets and _is_a_token(node)) else None


def _is_a_token(flag: Node) -> bool:
    """A flag's value is a constant or an argument, and a result's is computed from data."""
    made_of = slice_of(value for value in flag.operands[1:] if isinstance(value, Node))
    return flag.operands[-1] != 0 and not any(n.op in ("load", "atomic", "warp") or n.op.startswith("tid") for n in made_of)


def _finds_the_last(kernel: Kernel, ticket: Node) -> bool:
    """Is it tested for equality with a number that is not the first ticket's?"""
    carried = ("phi", "cvt", "add", "sub", "and", "rem", "warp", "selp")
    uses = reachable([ticket], lambda node: node.users if node is ticket or node.op in carried else ())
    stored = [node for node in uses if node.op == "store" and kernel.addresses.space(node) == "shared"]
    slots = kernel.addresses.bases(stored)
    reloads = [n for n in kernel.code.accesses if n.op == "load" and slots & kernel.addresses.bases([n])]
    uses |= {user for load in reloads for user in load.users}
    return any(node.op == "setp" and node.form.mode & {"eq", "ne"} and node.operands[1] != 0 for node in uses)


def _read_after(kernel: Kernel, starts: list[Node]) -> set[Base]:
    reads = set(kernel.in_global_memory(reads=True)) - set(starts)
    later = (node for node in following(starts, this_pass=True) if node in reads)
    return kernel.addresses.bases(node for node in later if node.op != "atomic" or node.users)


def _payload(kernel: Kernel, signal: Signal, writes: list[Node]) -> list[Node]:
    """Those of `writes` that its receivers can be after, the nearest first."""
    bases = kernel.addresses.bases
    others = [node for node in reversed(writes) if location(node) != location(signal.node)]
    if signal.read_after is None:
        return others
    return [node for node in others if bases([node]) & signal.read_after]


def _unreleased(kernel: Kernel, signal: Signal, payloads: set[Node]) -> Hit | None:
    node = signal.node
    if _releases(node):
        return None
    before = preceding([node], lambda each: _releases(each) or each in signal.locks, this_pass=True)
    # A fence that only some threads run is taken to be run by those that wrote.
    fenced = set(preceding(filter(_releases, before), this_pass=True))
    loose = _payload(kernel, signal, [n for n in before if n in payloads and n not in fenced])
    if not loose:
        return None
    sure = signal.read_after is not None
    return Hit(
        "error" if sure else "warning",
        node,
        f"this {signal.name if sure else 'write, if it is a flag,'} can be seen before the data written at {loose[0].where}, "
        "as no release lies between. Put __threadfence() before it, or make it a release.",
    )


def _premature(kernel: Kernel, signal: Signal, payloads: set[Node]) -> Hit | None:
    node, reach = signal.node, kernel.reach
    chosen = [(b, side) for b, side in reach.conditions(node.block) if _picks_threads(kernel, b)]
    if not chosen:
        return None
    by_warp = any(n.op == "warp" for n in kernel.code.effects) and _is_for_each_warp(chosen)

    def gathers(each: Node) -> bool:
        return each.op in ("barrier", "phase") or (each.op == "warp" and (by_warp or (kernel.bound or 64) <= 32))

    before = preceding([node], lambda each: gathers(each) or each in signal.locks, this_pass=True)
    gathered = set(preceding(filter(gathers, before), this_pass=True))
    writes = [
        write
        for write in before
        if write in payloads and write not in gathered and _is_by_others(kernel, write, chosen)
    ]
    if not (loose := _payload(kernel, signal, writes)):
        return None
    return Hit(
        "error" if signal.read_after is not None or _releases(node) else "warning",
        node,
        f"only the threads that the branch at {chosen[0][0].where} picks send this {signal.name}, while the "
        f"others may still be writing at {loose[0].where}. Put a barrier between them.",
    )


def _picks_threads(kernel: Kernel, branch: Node) -> bool:
    """By their index, as `threadIdx.x == 0` does. What data picks is no leader."""
    made_of = {node.op for node in slice_of([branch])}
    return not made_of & {"load", "atomic", "phi"} and kernel.divergence.varies(branch)


def _is_for_each_warp(chosen: list[tuple[Node, object]]) -> bool:
    return any(n.op in ("laneid", "and", "rem", "warp") for n in slice_of(branch for branch, _ in chosen))


def _is_by_others(kernel: Kernel, write: Node, chosen: list[tuple[Node, object]]) -> bool:
    """Is there a choice of threads that the signal is under, and the write is not?"""
    own = {_test(branch.operands[0]) for branch, _ in kernel.reach.conditions(write.block)}
    own |= {_test(write.guard)} if write.guard is not None else set()
    by_thread = any(n.op.startswith(("tid", "laneid")) for n in slice_of(write.inputs[:1]))
    return by_thread and any(_test(branch.operands[0]) not in own for branch, _ in chosen)


def _test(condition: Value) -> object:
    """The same for `t == 0` and `t != 0`, since the compiler turns branches round."""
    is_test = isinstance(condition, Node) and condition.op == "setp"
    parts = condition.operands if isinstance(condition, Node) and is_test else [condition]
    return tuple(map(formula, parts))


RULE = Rule("missing-fence", "Data handed to another block with no release.", "", check)

"""Threads meeting at a block's barriers, at named ones, and at those of a cluster or a grid."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from hazardbook.emulator.arithmetic import Bits
from hazardbook.emulator.events import BarrierOpening, Waiting
from hazardbook.emulator.ordering import NO_KNOWLEDGE, Knowledge
from hazardbook.emulator.threads import WARP, Indices, Mask
from hazardbook.emulator.violations import KernelFailed, Violation, ViolationKind
from hazardbook.ir.effects import Barrier, is_relaxed
from hazardbook.ir.ssa import Node

if TYPE_CHECKING:
    from hazardbook.emulator.machine import Machine

IDS = 16  # a block has the barriers 0 to 15
CLUSTER, GRID = -1, -2  # these stand for an id


def is_named(node: Node) -> bool:
    """Is it a barrier other than __syncthreads?"""
    effect = node.effect
    return isinstance(effect, Barrier) and (effect.cluster or node.operands[:2] != [0, 0])


@dataclass
class _Round:
    """The arrivals at one barrier id since it last opened, in all resident blocks."""

    arrived: Mask
    counts: Indices  # for each slot. 0 stands for the whole block
    arrivals: dict[Node, Mask] = field(default_factory=dict)
    waiting: dict[Node, Mask] = field(default_factory=dict)
    left_behind: dict[int, Knowledge] = field(default_factory=dict)  # by those who did not wait


class Barriers:
    """The barriers of all resident blocks."""

    def __init__(self, machine: "Machine") -> None:
        self._machine, self._threads = machine, machine.threads
        self._rounds: dict[int, _Round] = {}
        self._from_cluster: dict[int, Knowledge] = {}  # for each slot, from its last round
        self._owes_a_wait = np.zeros(self._threads.count, bool)  # at the cluster's barrier
        self._every_thread = np.ones(self._threads.count, bool)
        self._no_counts = np.zeros(self._threads.slots, np.int64)

    def start_blocks(self, started: Mask) -> None:
        self._owes_a_wait &= ~started
        for id in list(self._rounds):
            self._take(id, started[:: self._threads.per_slot])

    def waiting(self) -> dict[Node, Mask]:
        found: dict[Node, Mask] = {}
        for current in self._rounds.values():
            for node, active in current.waiting.items():
                found[node] = found.get(node, False) | active
        return found

    def arrive(self, node: Node, active: Mask) -> None:
        if not isinstance(effect := node.effect, Barrier):
            return self._join(node, True, GRID, 0, active)
        if effect.cluster and not effect.arrives:
            return self._wait_for_cluster(node, active)
        if effect.cluster:
            self._owes_a_wait |= active
            return self._join(node, effect.waits, CLUSTER, 0, active)
        ids, counts = (self._machine.registers[value] & 0xFFFF for value in node.operands[:2])
        keys = counts << 16 | ids
        for key in np.unique(keys[active]).tolist() if keys.ndim else [int(keys)]:
            id, these = key & 0xFFFF, active & (keys == key) if keys.ndim else active
            if id >= IDS:
                thread = self._threads.first(these)
                self._machine.report(
                    Violation(ViolationKind.NO_SUCH_BARRIER, node, thread, detail=str(id))
                )
            self._join(node, effect.waits, id, key >> 16, these)

    def _wait_for_cluster(self, node: Node, active: Mask) -> None:
        machine, current = self._machine, self._rounds.get(CLUSTER)
        if (unarrived := active & ~self._owes_a_wait).any():
            thread = self._threads.first(unarrived)
            machine.report(Violation(ViolationKind.WAIT_WITHOUT_ARRIVAL, node, thread))
        self._owes_a_wait &= ~active
        early = active & (current.arrived if current else False)
        if current and early.any():
            current.waiting[node] = current.waiting.get(node, False) | early
        if (late := active & ~early).any():
            for slot in self._threads.slots_with(late):
                knowledge = self._from_cluster.get(slot, NO_KNOWLEDGE)
                machine.ordering.teach(self._threads.in_slot(late, slot), knowledge)
            machine.resume(node, late)

    def _join(self, node: Node, waits: bool, id: int, count: int, active: Mask) -> None:
        machine, threads = self._machine, self._threads
        is_plain = waits and id >= 0 and not count and id not in self._rounds
        if is_plain and machine.is_everyone(active):
            return self._open_at_once(node, id, active)
        if current := self._rounds.get(id):
            self._refuse_misuse(node, current, count, active)
            current.counts[threads.by_slot(active).any(axis=1)] = count
            current.arrived = current.arrived | active
        else:
            current = self._rounds[id] = _Round(active, np.full(threads.slots, count))
        current.arrivals[node] = current.arrivals.get(node, False) | active
        if waits:
            current.waiting[node] = current.waiting.get(node, False) | active
        else:
            for slot in threads.slots_with(active):
                own = machine.ordering.arrival(
                    threads.in_slot(active, slot), is_relaxed(node.effect)
                )
                earlier = current.left_behind.get(slot, NO_KNOWLEDGE)
                current.left_behind[slot] = machine.ordering.merge(earlier, own)
            machine.resume(node, active)
        machine.observers.barrier_reached(node, id, count, active)
        if count and (counted := self._counted(current) * (current.counts == count)).max() > count:
            detail = f"{counted.max()} threads, and its count is {count}"
            crowd = active & threads.spread(counted == counted.max())
            raise self._misuse(ViolationKind.TOO_MANY_ARRIVALS, node, crowd, current, detail)
        self._open_where_full(id)

    def _open_at_once(self, node: Node, id: int, active: Mask) -> None:
        """The usual case: every live thread has come to one `__syncthreads` together."""
        machine, waiting = self._machine, {node: active}
        machine.observers.barrier_reached(node, id, 0, active)
        machine.ordering.tick()
        machine.ordering.meet_as_blocks(self._every_thread)
        machine.observers.barrier_opened(BarrierOpening(id, waiting, waiting, self._no_counts))
        machine.resume(node, active, self._reduction(waiting))

    def _refuse_misuse(self, node: Node, current: _Round, count: int, active: Mask) -> None:
        threads, whole = self._threads, self._threads.per_slot
        counts = np.where(current.counts, current.counts, whole)
        clash = threads.by_slot(current.arrived).any(axis=1) & (counts != (count or whole))
        if clash.any() and (unequal := active & threads.spread(clash)).any():
            detail = f"{count or whole} against {counts[threads.slot[unequal.argmax()]]}"
            raise self._misuse(ViolationKind.COUNTS_DIFFER, node, unequal, current, detail)
        if (twice := active & current.arrived).any():
            raise self._misuse(ViolationKind.ARRIVED_TWICE, node, twice, current, "")

    def _misuse(
        self, kind: ViolationKind, node: Node, culprits: Mask, current: _Round, detail: str
    ) -> KernelFailed:
        threads = self._threads
        block = threads.slot == threads.slot[culprits.argmax()]
        first, at = next((n, m) for n, at in current.arrivals.items() if (m := at & block).any())
        last = int(threads.ids[culprits & block][-1])
        violation = Violation(kind, node, last, first, threads.first(at), detail)
        return self._machine.fail(violation, "it misuses a barrier")

    def _counted(self, current: _Round) -> Indices:
        """For each slot. A warp counts in full once all of its live threads have arrived."""
        arrived, live = current.arrived.reshape(-1, WARP), self._threads.live.reshape(-1, WARP)
        complete = (arrived | ~live).all(axis=1) & arrived.any(axis=1)
        return WARP * complete.reshape(self._threads.slots, -1).sum(axis=1)

    def open_after_exits(self) -> None:
        """A barrier does not wait for threads that have exited since its last arrival."""
        for id in list(self._rounds):
            self._open_where_full(id)

    def _open_where_full(self, id: int) -> None:
        machine, threads, current = self._machine, self._threads, self._rounds[id]
        full = ~threads.by_slot(threads.live & ~current.arrived).any(axis=1)
        if id == GRID:
            full &= full.all() and machine.blocks_started == machine.launch.blocks
        elif current.counts.any():
            full = np.where(current.counts, self._counted(current) >= current.counts, full)
        if not (full := full & threads.by_slot(current.arrived).any(axis=1)).any():
            return
        opened = self._take(id, full)
        machine.ordering.tick()
        self._synchronise(id, opened, full)
        machine.observers.barrier_opened(
            BarrierOpening(id, opened.arrivals, opened.waiting, opened.counts)
        )
        result = self._reduction(opened.waiting)
        for node, active in opened.waiting.items():
            machine.resume(node, active, result)

    def _take(self, id: int, slots: Mask) -> _Round:
        """Remove the part of a round that is in these slots."""
        current, blocks = self._rounds[id], self._threads.spread(slots)
        if not (rest := current.arrived & ~blocks).any():
            return self._rounds.pop(id)
        taken = _Round(current.arrived & blocks, current.counts.copy())
        for whole, part in ((current.arrivals, taken.arrivals), (current.waiting, taken.waiting)):
            part.update(_within(whole, blocks))
            others = _within(whole, ~blocks)
            whole.clear()
            whole.update(others)
        for slot in [slot for slot in current.left_behind if slots[slot]]:
            taken.left_behind[slot] = current.left_behind.pop(slot)
        current.arrived = rest
        return taken

    def _synchronise(self, id: int, opened: _Round, slots: Mask) -> None:
        threads, ordering = self._threads, self._machine.ordering
        if id == GRID:
            return ordering.meet_as_grid()
        if id == CLUSTER:
            self._from_cluster |= opened.left_behind
        stayed = np.logical_or.reduce([np.zeros(threads.count, bool), *opened.waiting.values()])
        whole = slots & ~threads.by_slot(threads.live & ~stayed).any(axis=1)
        whole[list(opened.left_behind)] = False
        if whole.any():
            ordering.meet_as_blocks(threads.spread(whole))
        for slot in (slots & ~whole).nonzero()[0].tolist():
            if len(members := threads.in_slot(stayed, slot)):
                knowledge = opened.left_behind.get(slot, NO_KNOWLEDGE)
                if id != CLUSTER:
                    knowledge = ordering.merge(knowledge, ordering.gather(members))
                ordering.teach(members, knowledge)

    def _reduction(self, waiting: Waiting) -> Bits | None:
        """The result of __syncthreads_count, _and or _or."""
        threads, how, yes, voters = self._threads, "", 0, 0
        for node, active in waiting.items():
            if isinstance(node.effect, Barrier) and node.effect.reduction:
                how, vote = node.effect.reduction, self._machine.registers[node.operands[2]] != 0
                yes += threads.by_slot(active & vote).sum(axis=1)
                voters += threads.by_slot(active).sum(axis=1)
        if not how:
            return None
        result: Indices = yes if how == "popc" else yes == voters if how == "and" else yes != 0
        return result[0] if threads.slots == 1 else threads.spread(result)

    def shortfalls(self) -> Iterator[Violation]:
        """Why the named and cluster barriers at which threads wait will never open."""
        threads = self._threads
        for id, current in self._rounds.items():
            for node, active in list(current.waiting.items())[: id != GRID]:
                block = threads.slot == (slot := threads.slot[active.argmax()])
                if not ((count := current.counts[slot]) or id):
                    continue
                elsewhere = _within(self.waiting(), block & ~current.arrived)
                other = next(iter(elsewhere), None)
                too_few = other or count > threads.per_slot
                needed, come = (
                    count or (threads.live & block).sum(),
                    (current.arrived & block).sum(),
                )
                yield Violation(
                    ViolationKind.TOO_FEW_ARRIVALS if too_few else ViolationKind.ARRIVALS_EXITED,
                    node,
                    threads.first(active),
                    other,
                    threads.first(elsewhere[other]) if other else 0,
                    f"{needed} threads, and only {come} arrive",
                )


def _within(waiting: Waiting, mask: Mask) -> dict[Node, Mask]:
    return {node: part for node, active in waiting.items() if (part := active & mask).any()}

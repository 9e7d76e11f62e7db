"""Named barriers whose rounds can mix, though they did not in this run."""

from typing import NamedTuple

import numpy as np

from hazardbook.emulator.events import BarrierOpening, Observer
from hazardbook.emulator.ordering import ACQUIRED
from hazardbook.emulator.threads import Indices, Mask
from hazardbook.emulator.violations import KernelFailed, Violation, ViolationKind
from hazardbook.ir.ssa import Node


class _LastRound(NamedTuple):
    needed: int  # its count of threads
    first: Node
    first_thread: int
    arrived: Indices
    waited: Indices
    opened: int  # the time


class BarrierRounds(Observer):
    """Reports threads that nothing kept from arriving before the barrier's last round was over."""

    def launch_started(self) -> None:
        self._last: dict[tuple[int, int], _LastRound] = {}  # by id and slot

    def blocks_starting(self, slots: Indices) -> None:
        reused = set(slots.tolist())
        self._last = {key: last for key, last in self._last.items() if key[1] not in reused}

    def barrier_opened(self, opening: BarrierOpening) -> None:
        if not (self._last or np.count_nonzero(opening.counts)):
            return
        threads = self.machine.threads
        arrived = np.logical_or.reduce(list(opening.arrivals.values()))
        waited = np.logical_or.reduce([arrived & False, *opening.waiting.values()])
        for slot in threads.slots_with(arrived):
            self._last.pop((opening.id, slot), None)
            if count := int(opening.counts[slot]):
                at = (
                    (node, threads.in_slot(active, slot))
                    for node, active in opening.arrivals.items()
                )
                first, its = next((node, its) for node, its in at if len(its))
                parties = threads.in_slot(arrived, slot), threads.in_slot(waited, slot)
                now = self.machine.ordering.now
                self._last[opening.id, slot] = _LastRound(
                    count, first, int(threads.ids[its[0]]), *parties, now
                )

    def barrier_reached(self, node: Node, id: int, count: int, active: Mask) -> None:
        threads = self.machine.threads
        for slot in threads.slots_with(active) if self._last else ():
            if last := self._last.get((id, slot)):
                self._check(node, count or threads.per_slot, threads.in_slot(active, slot), last)

    def _check(self, node: Node, count: int, arriving: Indices, last: _LastRound) -> None:
        ordering, ids = self.machine.ordering, self.machine.threads.ids
        if not len(free := np.setdiff1d(arriving, last.waited, assume_unique=True)):
            return
        knowing = ids[last.waited if len(last.waited) else last.arrived]
        summary = ordering.clocks.summary(ordering.gather(free)[ACQUIRED])
        if summary.times(knowing, last.opened - 1).max() >= last.opened:
            return

        def report(kind: ViolationKind, culprits: Indices, detail: str = "") -> None:
            self.machine.report(
                Violation(kind, node, int(ids[culprits[-1]]), last.first, last.first_thread, detail)
            )

        if len(again := np.intersect1d(free, last.arrived)):
            return report(ViolationKind.ARRIVED_EARLY, again)
        if count != last.needed:
            report(ViolationKind.COUNTS_DIFFER, free, f"{count} against {last.needed}")
        elif not np.isin(arriving, last.arrived).any():
            detail = f"{count + len(arriving)} threads, and its count is {count}"
            report(ViolationKind.TOO_MANY_ARRIVALS, arriving, detail)
        else:
            return
        raise KernelFailed("it misuses a barrier")

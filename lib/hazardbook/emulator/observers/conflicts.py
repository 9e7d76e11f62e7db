"""Deciding whether two unordered accesses to one cell are a fault, and reporting it once."""

from functools import cached_property

import numpy as np

from hazardbook.emulator.events import MemoryAccess, Observer, WarpMeeting
from hazardbook.emulator.observers.idioms import Idioms
from hazardbook.emulator.observers.shadows import Cells
from hazardbook.emulator.ordering import BLOCK_SCOPES, LATEST_TIME, TIME_BITS
from hazardbook.emulator.threads import BLOCK_BITS, MOST_THREADS, WARP, Indices, Mask, has_any
from hazardbook.emulator.violations import Violation, ViolationKind
from hazardbook.emulator.warps import is_a_syncwarp
from hazardbook.ir.ssa import Node


class Conflicts(Observer):
    """The observers that keep shadow memory bring their unordered pairs of accesses here.

    It must come before them in the list of observers.
    """

    def launch_started(self) -> None:
        self._ranks = np.zeros(256, np.int64)  # of the instruction that ran at each time
        self._reported: set[tuple[ViolationKind, Node, Node]] = set()
        self._converged = np.zeros(self.machine.threads.count, np.int64)
        # One group most often meets many times in a row, and only its last time is noted there.
        self._last_to_meet: tuple[Mask, int] = self.machine.threads.exists, 0

    @cached_property
    def idioms(self) -> Idioms:
        return Idioms(self.machine)

    def accessed(self, access: MemoryAccess) -> None:
        self.note(access)
        if access.node.access.strong and access.node.access.reads:
            self.idioms.note(access)

    def note(self, access: MemoryAccess) -> None:
        if access.time >= len(self._ranks):
            self._ranks = np.resize(self._ranks, 2 * access.time)
        self._ranks[access.time] = access.node.rank

    def warp_met(self, meeting: WarpMeeting) -> None:
        for node, active in meeting.waiting.items():
            if not is_a_syncwarp(node):
                if active is not self._last_to_meet[0]:
                    self._note_last_meeting()
                self._last_to_meet = active, self.machine.ordering.now

    def _note_last_meeting(self) -> None:
        active, time = self._last_to_meet
        self._converged[active] = time

    def launch_ended(self) -> None:
        """A volatile word is a flag if any thread has tested it, before the race or after."""
        for key, violation in list(self.machine.violations.items()):
            if violation.other and violation.buffer and len(violation.times) == 2:
                accesses = violation.node.access, violation.other.access
                is_volatile = all(each.strong for each in accesses) and self._reaches_all(
                    *violation.ends
                )
                if is_volatile and self.idioms.is_flag(violation.buffer, violation.offset):
                    del self.machine.violations[key]

    def found(
        self,
        kind: ViolationKind,
        cells: Cells,
        stamps: Indices,
        unordered: Mask,
        differs: Mask | None = None,
    ) -> None:
        """`differs` is given where the earlier stamps are those of this same store."""
        if not has_any(unordered):
            return
        ranks, later = self._ranks[stamps & LATEST_TIME], cells.access.node
        for rank in dict.fromkeys(
            ranks[unordered][np.argsort(stamps[unordered] & LATEST_TIME)].tolist()
        ):
            earlier = self.machine.executable.code.nodes[rank]
            if (kind, earlier, later) not in self._reported:
                self._judge(kind, earlier, cells, stamps, unordered & (ranks == rank), differs)

    def _judge(
        self,
        kind: ViolationKind,
        earlier: Node,
        cells: Cells,
        stamps: Indices,
        bad: Mask,
        differs: Mask | None,
    ) -> None:
        access, later = cells.access, cells.access.node
        if kind in (ViolationKind.RACE, ViolationKind.COPY_IN_FLIGHT):
            bad = self._unexcused(earlier, cells, stamps, bad)
            if _is_plain_store(earlier) and _is_plain_store(later) and bad.any():
                if differs is None:
                    differs = cells.each(self.machine.memory.read(access) != access.stored)
                if not (bad & differs).any():
                    return self._report(ViolationKind.SAME_VALUE_RACE, earlier, cells, stamps, bad)
                bad &= differs
        if bad.any():
            self._report(kind, earlier, cells, stamps, bad)

    def _unexcused(self, earlier: Node, cells: Cells, stamps: Indices, bad: Mask) -> Mask:
        later, idioms = cells.access.node, self.idioms
        apart = stamps >> TIME_BITS ^ self.machine.threads.ids[cells.threads]
        if earlier.op == later.op == "matrix":
            return bad & (apart >= WARP)  # the warp moves a matrix as one
        if earlier.access.strong and later.access.strong:
            if idioms.is_volatile_data(earlier, later):
                return bad
            return bad & (not self._reaches_all(earlier, later)) & (apart >> BLOCK_BITS != 0)
        if idioms.seeds_a_swap(earlier, later):
            return bad & False
        if earlier.access.strong and earlier.access.writes:
            return idioms.unseen(cells, stamps, bad)
        return bad

    @staticmethod
    def _reaches_all(*accesses: Node) -> bool:
        return all(node.access.scope not in BLOCK_SCOPES for node in accesses)

    def _report(
        self, kind: ViolationKind, earlier: Node, cells: Cells, stamps: Indices, bad: Mask
    ) -> None:
        if (kind, earlier, later := cells.access.node) in self._reported:
            return
        self._reported.add((kind, earlier, later))
        access, ids = cells.access, self.machine.threads.ids[cells.threads]
        times, others = stamps & LATEST_TIME, stamps >> TIME_BITS
        bad = bad & (times == (time := int(times[bad].min())))
        is_race = kind is ViolationKind.RACE
        farthest = int(((others ^ ids) * bad).max())  # that pair decides what will cure the race
        if is_race and farthest >= WARP:
            bad &= others ^ ids >= (MOST_THREADS if farthest >= MOST_THREADS else WARP)
        elif is_race and time != access.time:
            # A later pass may show the same two instructions racing across warps: another cure.
            self._reported.remove((kind, earlier, later))
            self._note_last_meeting()
            partners = (cells.threads + others - ids) * bad
            unmet = bad & (
                np.minimum(self._converged[partners], self._converged[cells.threads]) <= time
            )
            kind = ViolationKind.RACE_IN_WARP if unmet.any() else ViolationKind.RACE_ACROSS_SHUFFLE
            bad = unmet if unmet.any() else bad
        entry = int(bad.argmax())
        ends = [(later, int(ids[entry])), (earlier, int(others[entry]))]
        if is_race and not set(earlier.block.loops) & set(later.block.loops):
            ends.sort(key=lambda end: -end[0].rank)  # the same whichever this run came to first
        offset = int(cells.each(access.offsets)[entry]) % access.buffer.pitch
        ordering, buffer = self.machine.ordering, access.buffer
        in_global = is_race and buffer.space == "global"
        if in_global and ordering.awaits_a_fence(int(stamps[entry]), cells.threads[entry]):
            kind = ViolationKind.RACE_WITHOUT_ACQUIRE
        self.machine.report(
            Violation(kind, *ends[0], *ends[1], "", buffer, offset, (time, access.time))
        )


def _is_plain_store(node: Node) -> bool:
    return node.access.writes and node.op != "atomic"

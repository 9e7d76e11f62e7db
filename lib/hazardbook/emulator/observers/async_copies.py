"""Accesses that an asynchronous copy can overtake, or be overtaken by."""

from collections import deque

import numpy as np

from hazardbook.emulator.clocks import Summary
from hazardbook.emulator.events import MemoryAccess, Observer
from hazardbook.emulator.observers.conflicts import Conflicts
from hazardbook.emulator.observers.shadows import Cells, Shadows
from hazardbook.emulator.ordering import ACQUIRED, LATEST_TIME, TIME_BITS
from hazardbook.emulator.threads import MOST_THREADS, Indices, Mask
from hazardbook.emulator.violations import ViolationKind
from hazardbook.ir.effects import Fence

READING, WRITING = "reading", "writing"
REMEMBERED_READS = 200


class CopiesInFlight(Observer):
    """Reports an access to a cell that a copy may still be writing, or a write under its read."""

    def __init__(self, conflicts: Conflicts) -> None:
        self._conflicts, self._shadows = conflicts, Shadows()

    def blocks_starting(self, slots: Indices) -> None:
        for buffer, shadow in self._shadows.items():
            for name in (READING, WRITING) if buffer.space == "shared" else ():
                shadow.clear(name, slots)

    def accessed(self, access: MemoryAccess) -> None:
        writes, in_shared = access.node.access.writes, access.buffer.space == "shared"
        # A copy's read of global memory counts as done at once.
        is_copy = access.node.op == "copy" and (in_shared or writes)
        if not (is_copy or access.buffer in self._shadows):
            return
        shadow = self._shadows[access.buffer]
        cells = shadow.cells(access)
        for name in (READING, WRITING) if writes and in_shared else (WRITING,):
            stamps = shadow.layer(name)[cells.numbers]
            self._conflicts.found(ViolationKind.COPY_IN_FLIGHT, cells, stamps, stamps != 0)
        if is_copy:
            stamps = self.machine.ordering.stamps(cells.threads, access.time)
            shadow.layer(WRITING if writes else READING)[cells.numbers] = stamps

    def copy_finished(self, access: MemoryAccess, awaited_by_issuer: bool) -> None:
        """It must come before the race detector, which gives the access a new time."""
        shadow = self._shadows[access.buffer]
        cells = shadow.cells(access)
        layer = shadow.layer(WRITING if access.node.access.writes else READING)
        own = layer[cells.numbers] == self.machine.ordering.stamps(cells.threads, access.time)
        layer[cells.numbers[own]] = 0


class ProxyFences(Observer):
    """Reports a bulk copy that follows ordinary accesses with no `fence.proxy.async` between.

    In global memory it looks only for a copy that reads what its own block has written.
    """

    def __init__(self, conflicts: Conflicts) -> None:
        self._conflicts, self._shadows = conflicts, Shadows()
        self._reads: deque[MemoryAccess] = deque(maxlen=REMEMBERED_READS)

    def launch_started(self) -> None:
        code = self.machine.executable.code
        loads = any(n.access.completion == "phase" for n in code.accesses if n.op == "copy")
        # For each space and thread, the time before which some fence has covered its accesses.
        self._fenced = {
            space: np.ones(self.machine.threads.count, np.int64)
            for space in ("shared", "global")[: 1 + loads]
        }
        self._covered: dict[tuple[str, int], Summary] = {}  # by the fences of each slot so far

    def blocks_starting(self, slots: Indices) -> None:
        ordering = self.machine.ordering
        for space, fenced in self._fenced.items():
            self.machine.threads.by_slot(fenced)[slots] = ordering.now
            self._covered |= {(space, slot): Summary(ordering.clocks) for slot in slots.tolist()}

    def proxy_fenced(self, fence: Fence, active: Mask) -> None:
        threads, ordering = self.machine.threads, self.machine.ordering
        for slot in threads.slots_with(active):
            clock = ordering.gather(threads.in_slot(active, slot))[ACQUIRED]
            for space in filter(fence.covers, self._fenced):
                covered, fenced = self._covered[space, slot], threads.by_slot(self._fenced[space])
                covered.include(clock)
                times = covered.times(threads.by_slot(threads.ids)[slot], fenced[slot].min())
                np.maximum(fenced[slot], times, out=fenced[slot])

    def accessed(self, access: MemoryAccess) -> None:
        effect, space = access.node.access, access.buffer.space
        if space not in self._fenced:
            return
        if space == "global" and not (effect.writes or access.buffer in self._shadows):
            return
        shadow = self._shadows[access.buffer]
        if effect.proxy != "async" and effect.reads and space == "shared":
            self._reads.append(access)
            shadow.fit(access.width)
        if effect.proxy != "async" and not effect.writes:
            return
        cells = shadow.cells(access)
        if effect.proxy == "async" and (space == "shared" or effect.reads):
            if effect.writes:
                self._after_reads(cells)
            self._compare(
                ViolationKind.NO_PROXY_FENCE_AFTER_WRITE,
                cells,
                shadow.layer("writes")[cells.numbers],
            )
        if effect.writes:
            stamps = self.machine.ordering.stamps(cells.threads, access.time)
            shadow.layer("writes")[cells.numbers] = stamps * (effect.proxy != "async")

    def _after_reads(self, copy: Cells) -> None:
        shadow = self._shadows[copy.access.buffer]
        for access in reversed(self._reads):
            if access.buffer is copy.access.buffer:
                read = shadow.cells(access)
                if (common := np.isin(read.numbers, copy.numbers)).any():
                    entry = common.argmax()
                    stamp = self.machine.ordering.stamps(read.threads[entry], access.time)
                    stamps = stamp * (copy.numbers == read.numbers[entry])
                    return self._compare(ViolationKind.NO_PROXY_FENCE_AFTER_READ, copy, stamps)

    def _compare(self, kind: ViolationKind, cells: Cells, stamps: Indices) -> None:
        threads, ids = self.machine.threads, stamps >> TIME_BITS
        earlier = threads.slot[cells.threads] * threads.per_slot + ids % MOST_THREADS
        unfenced = stamps & LATEST_TIME >= self._fenced[cells.access.buffer.space][earlier]
        self._conflicts.found(kind, cells, stamps, unfenced & (threads.ids[earlier] == ids))

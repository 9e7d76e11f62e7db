"""A record of every thread that has accessed each cell, for when two of them are not enough.

`Accessors` keeps the lowest and the highest thread at each cell. A barrier that orders those two
orders all that lie between. A flag, a named barrier or an mbarrier may order just those two, and
the others are then looked up here.
"""

from typing import TYPE_CHECKING

import numpy as np

from hazardbook.emulator.clocks import NOTHING
from hazardbook.emulator.ordering import LATEST_TIME, TIME_BITS, Ordering
from hazardbook.emulator.threads import Indices, Mask

if TYPE_CHECKING:
    from hazardbook.emulator.observers.shadows import Cells, Shadow

MOST_UNSORTED, MOST_ENTRIES = 2**21, 2**24
CLOCK_BITS = 32


class AccessLog:
    """The cell and the stamp of each access of one kind to one buffer.

    Adding an access costs nothing until the log is searched. The log is then sorted into runs,
    each less than half as long as the one before, so that no entry is sorted more than a few times.
    """

    def __init__(self, shadow: "Shadow", ordering: Ordering, in_grid: bool) -> None:
        self._shadow, self._ordering, self._in_grid = shadow, ordering, in_grid
        # A run has a column for each entry: the number of its cell, and its stamp.
        self._runs: list[Indices] = []
        self._unsorted: list[tuple[Indices, Indices]] = []
        self._unsorted_entries, self._shift = 0, shadow.shift
        self._is_complete = True  # until it has grown too long, and has been emptied
        self.has_missed = False  # whether it was searched after that

    def add(self, numbers: Indices, stamps: Indices) -> None:
        self._follow_the_shadow()
        self._unsorted.append((numbers, stamps))
        self._unsorted_entries += len(numbers)
        if self._unsorted_entries > MOST_UNSORTED:
            self._sort()

    def forget(self, cells: "Cells") -> None:
        """A store to these cells has been compared with all of their entries."""
        self._shadow.layer(self, np.int32)[cells.numbers] = cells.access.time

    def unordered(self, cells: "Cells", asking: Mask) -> Indices:
        """For each entry of `cells` that is asking, a stamp that is not ordered before it, or 0."""
        self.has_missed |= not self._is_complete
        self._follow_the_shadow()
        self._sort()
        ordering, strong = self._ordering, cells.access.node.access.strong
        found, entries = np.zeros(len(asking), np.int64), asking.nonzero()[0]
        clocks = ordering.newest_clocks(cells.threads[entries], strong)
        # Many clocks have one source, which usually knows of all the cell's accesses.
        sources = ordering.clocks.sources(clocks)
        rounds = [np.where(sources == NOTHING, clocks, sources)] * bool(sources.any()) + [clocks]
        for asked in rounds:
            keys = cells.numbers[entries] << CLOCK_BITS | asked
            groups, group_of = np.unique(keys, return_inverse=True)
            in_doubt, stamps = self._unknown_to(groups)
            if not len(stamps):
                return found
        # Threads that have one clock differ only by barriers, so the outer two stand for all.
        for step in (1, -1):
            outer = np.empty(len(groups), np.int64)
            outer[group_of[::step]] = entries[::step]
            these = outer[in_doubt]
            loose = ordering.unordered(stamps, cells.threads[these], self._in_grid, strong)
            found[these[loose]] = stamps[loose]
        return found

    def _unknown_to(self, groups: Indices) -> tuple[Indices, Indices]:
        """Pairs of a group, which is a cell and a clock, and a stamp that its clock lacks."""
        numbers, clocks = groups >> CLOCK_BITS, groups & (1 << CLOCK_BITS) - 1
        pairs = [np.zeros((2, 0), np.int64)]
        for cells, stamps in self._runs:
            starts, ends = (cells.searchsorted(numbers, side) for side in ("left", "right"))
            owners = np.arange(len(groups)).repeat(ends - starts)
            places = np.arange(len(owners)) + (ends - (ends - starts).cumsum())[owners]
            pairs.append(np.array([owners, stamps[places]]))
        owners, stamps = np.concatenate(pairs, axis=1)
        current = self._are_current(numbers[owners], stamps)
        owners, stamps = owners[current], stamps[current]
        known = self._ordering.clocks.know(
            clocks[owners], stamps >> TIME_BITS, stamps & LATEST_TIME
        )
        return owners[~known], stamps[~known]

    def _are_current(self, numbers: Indices, stamps: Indices) -> Mask:
        stored = self._shadow.layer(self, np.int32)[numbers]
        return stamps & LATEST_TIME >= np.maximum(stored, self._ordering.horizon(self._in_grid))

    def _sort(self) -> None:
        if not self._unsorted:
            return
        parts, length = [np.array(part) for part in self._unsorted], self._unsorted_entries
        self._unsorted, self._unsorted_entries = [], 0
        while self._runs and self._runs[-1].shape[1] <= 2 * length:
            parts.append(self._runs.pop())
            length += parts[-1].shape[1]
        run = np.concatenate(parts, axis=1)
        run = run[:, self._are_current(*run)]
        numbers, stamps = run = run[:, np.lexsort(run[::-1])]
        # Of one thread's accesses to a cell, whatever orders the last orders all.
        is_last = np.ones(len(numbers), bool)
        is_last[:-1] = (np.diff(numbers) != 0) | (np.diff(stamps >> TIME_BITS) != 0)
        self._runs.append(run[:, is_last])
        if sum(run.shape[1] for run in self._runs) > MOST_ENTRIES:
            self._runs, self._is_complete = [], False

    def _follow_the_shadow(self) -> None:
        """Split each entry, if a narrower access has made the shadow's cells smaller."""
        if finer := self._shift - self._shadow.shift:
            coarse, parts = [*self._runs, *self._unsorted], np.arange(1 << finer)
            self._runs, self._shift = [], self._shadow.shift
            self._unsorted = [
                (((numbers << finer)[:, None] + parts).ravel(), stamps.repeat(len(parts)))
                for numbers, stamps in coarse
            ]
            self._unsorted_entries = sum(len(numbers) for numbers, _ in self._unsorted)

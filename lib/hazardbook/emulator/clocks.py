"""Vector clocks, kept as a graph so that making one costs nothing like the number of threads.

A clock says, for each thread, the time before which that thread's accesses are known to have
happened. Here a clock is a number that names a node. The node speaks of one warp and its block, and
also knows all that its parents know. Clocks are made at every synchronisation, but are read only
when two accesses conflict and no barrier lies between them, so they are worked out only then.
"""

import heapq
from array import array
from typing import Any

import numpy as np

from hazardbook.emulator.threads import (
    ALL_LANES,
    BLOCK_BITS,
    WARP,
    WARP_BITS,
    Indices,
    Mask,
    grouped,
)

NOTHING = 0  # the clock that knows nothing
MOST_SUMMARIES = 256
FEW = 8  # clocks to read at first, and threads to look up without NumPy
EXTENTS = 0, WARP_BITS, BLOCK_BITS  # a summary speaks of threads, of warps and of blocks


class Clocks:
    """All the clocks of a launch. Each attribute has an element for each clock."""

    def __init__(self) -> None:
        # A clock knows some lanes of a warp up to its time, and the rest up to earlier times.
        self.time, self.warp, self.lanes, self.warp_time, self.block_time = (
            array("I", [0]) for _ in range(5)
        )
        # The ancestor that it last learned from a flag. It is asked first, since it usually has the
        # answer, and since many clocks share one, as after a grid's sync.
        self._source = array("I", [NOTHING])
        self._parents, self._end_of_parents = array("I"), array("I", [0])
        self.summaries: dict[int, Summary] = {}

    def __len__(self) -> int:
        return len(self.time)

    def parents(self, clock: int) -> "array[int]":
        return self._parents[self._end_of_parents[clock - 1] : self._end_of_parents[clock]]

    def make(
        self, now: int, ids: Indices, lanes: Any, warp_time: Any, block_time: Any, parents: Any
    ) -> Indices:
        """A clock for the warp of each of these threads. `parents` has a column for each clock."""
        numbers = np.arange(len(ids))
        columns = (
            (self.warp, ids >> WARP_BITS),
            (self.lanes, lanes),
            (self.warp_time, warp_time),
            (self.block_time, block_time),
            (self._source, self.sources(parents).max(axis=0)),
            (self._end_of_parents, len(self._parents) + (numbers + 1) * len(parents)),
            (self._parents, parents.T),
            (self.time, np.full(len(ids), now)),
        )
        for column, values in columns:
            column.frombytes(values.astype(np.uint32).tobytes())
        return numbers + len(self) - len(ids)

    def join(self, *clocks: int, news: int = NOTHING) -> int:
        """A clock that knows what any of these does, and then learns `news`."""
        newest = max(distinct := {*clocks, news})
        distinct.discard(NOTHING)
        if len(distinct) > 1:
            distinct.difference_update(self.parents(newest))
        if len(distinct) < 2:
            return newest
        self.time.append(max(map(self.time.__getitem__, distinct)))
        self._source.append(self._source[news] or max(map(self._source.__getitem__, distinct)))
        for column in (self.warp, self.lanes, self.warp_time, self.block_time):
            column.append(0)
        self._parents.extend(distinct)
        self._end_of_parents.append(len(self._parents))
        return len(self) - 1

    def join_each(self, these: Indices, news: Any) -> Any:
        pairs = these << 32 | news
        if not np.count_nonzero(pairs != (first := int(pairs[0]))):
            return self.join(first >> 32, news=first & 0xFFFFFFFF)
        distinct, which = np.unique(pairs, return_inverse=True)
        joined = [self.join(pair >> 32, news=pair & 0xFFFFFFFF) for pair in distinct.tolist()]
        return np.array(joined)[which]

    def publish(self, clock: int) -> int:
        """Note that a flag holds this clock for any block to see."""
        self._source[clock] = clock
        return clock

    def sources(self, clocks: Indices) -> Indices:
        """For each clock, the ancestor that it last learned from a flag, or NOTHING."""
        return _at(self._source, clocks)

    def know(self, clocks: Indices, ids: Indices, times: Indices) -> Mask:
        """For each clock: does it know of what the thread beside it did at the time beside it?"""
        sources = self.sources(clocks)
        known = self._say_so_themselves(sources, ids, times)
        for asked in (sources, clocks):
            if len(entries := (~known & (asked != NOTHING)).nonzero()[0]):
                for clock, group in grouped(asked[entries]):
                    these = entries[group]
                    known[these] = self.summary(clock).knows(ids[these], times[these])
        return known

    def summary(self, clock: int) -> "Summary":
        if clock not in self.summaries:
            if len(self.summaries) == MOST_SUMMARIES:
                self.summaries.clear()
            self.summaries[clock] = Summary(self, clock)
        return self.summaries[clock]

    def _say_so_themselves(self, clocks: Indices, ids: Indices, times: Indices) -> Mask:
        """The quick part of `know`, which asks no parent and no block's time."""
        has_lane = _at(self.lanes, clocks) >> (ids & WARP - 1) & 1 == 1
        in_warp = _at(self.warp, clocks) == ids >> WARP_BITS
        return in_warp & has_lane & (times < _at(self.time, clocks))


def _at(column: "array[int]", clocks: Indices) -> Indices:
    return np.frombuffer(column, np.uint32)[clocks]


class Summary:
    """What a clock says of each thread, read from its ancestors, newest first, as far as needed."""

    def __init__(self, clocks: Clocks, clock: int = NOTHING) -> None:
        self._clocks, self._clock, self._seen = clocks, clock, {NOTHING}
        self._unread: list[tuple[int, int]] = []  # a heap of negated times and clocks
        self._times = {-1: 0}  # by `_key`
        self._table: Any = None  # the same as a sorted array
        self.include(clock)

    def include(self, clock: int) -> None:
        """Also know what this clock does."""
        if clock not in self._seen:
            self._seen.add(clock)
            heapq.heappush(self._unread, (-self._clocks.time[clock], -clock))

    def knows(self, ids: Indices, times: Indices) -> Mask:
        """Does it know of what each thread did at the time beside it?"""
        steps = FEW
        if len(self._times) == 1:
            self._read(int(times.min()), steps)
        while True:
            known = self._look_up(ids) > times
            if known.all() or not self._read(int(times[~known].min()), steps := 2 * steps):
                return known

    def times(self, ids: Indices, since: int) -> Indices:
        """The time of each thread. One up to `since` may be given as less."""
        self._read(since, len(self._clocks))
        return self._look_up(ids)

    def _look_up(self, ids: Indices) -> Indices:
        if len(ids) <= FEW:
            get = self._times.get
            return np.array([max(get(_key(id, e), 0) for e in EXTENTS) for id in ids.tolist()])
        if self._table is None:
            table = np.array([list(self._times), list(self._times.values())])
            self._table = table.take(table[0].argsort(), axis=1)
        (keys, times), wanted = self._table, np.array([_key(ids, extent) for extent in EXTENTS])
        places = keys.searchsorted(wanted, "right") - 1
        return np.where(keys[places] == wanted, times[places], 0).max(axis=0)

    def _read(self, since: int, most: int) -> int:
        """Read up to `most` more clocks that know of times after `since`. Returns how many."""
        clocks, count = self._clocks, 0
        while count < most and self._unread and -self._unread[0][0] > since:
            clock, count, self._table = -heapq.heappop(self._unread)[1], count + 1, None
            if self._takes_over(clock):
                continue
            for parent in clocks.parents(clock):
                self.include(parent)
            if lanes := clocks.lanes[clock]:
                first, time = clocks.warp[clock] << WARP_BITS, clocks.time[clock]
                self._note(first, BLOCK_BITS, clocks.block_time[clock])
                self._note(
                    first, WARP_BITS, time if lanes == ALL_LANES else clocks.warp_time[clock]
                )
                while 0 < lanes < ALL_LANES:
                    self._note(first + (lanes & -lanes).bit_length() - 1, 0, time)
                    lanes &= lanes - 1
        return count

    def _takes_over(self, ancestor: int) -> bool:
        """Go on from an ancestor's far larger summary, as each holder of a lock can."""
        other = self._clocks.summaries.get(ancestor)
        if not (other and self._clock) or len(other._seen) < 4 * len(self._seen):
            return False
        del self._clocks.summaries[ancestor]
        self._seen, self._unread, self._times = other._seen, other._unread, other._times
        self.include(self._clock)
        return True

    def _note(self, thread_id: int, extent: int, time: int) -> None:
        if time > self._times.get(key := _key(thread_id, extent), 0):
            self._times[key] = time


def _key(thread_ids: Any, extent: int) -> Any:
    return thread_ids >> extent << 4 | extent

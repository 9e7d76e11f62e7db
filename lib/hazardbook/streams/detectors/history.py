"""The accesses that one stream has made to one allocation, kept in bounded memory."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, takewhile

from hazardbook.streams.events import BufferAccess, Work
from hazardbook.streams.order import StreamPosition

ACCESSES_KEPT = 512


@dataclass(slots=True)
class RecordedAccess:
    """An access, with the work that made it and that work's position on its stream."""

    access: BufferAccess
    work: Work
    position: StreamPosition
    time: int  # as StreamOrder counts it


class StreamHistory:
    """One stream's accesses to one allocation of the driver's.

    The newest ACCESSES_KEPT distinct accesses are kept exactly. Older ones are not dropped, since
    a race could hide behind them. Those of each kernel and line are merged into one range, which
    is enough to say that a later access may race with them.
    """

    def __init__(self) -> None:
        # Both are ordered oldest first. A repeated access replaces the earlier one.
        self._exact: dict[tuple[BufferAccess, Work], RecordedAccess] = {}
        self._merged: dict[tuple[bool | None, Work], RecordedAccess] = {}
        # A busy stream asks an idle one the same questions again and again. So the answers are
        # kept until the next access is added, and so are the ranges that they are picked from.
        self._answers: dict[tuple[int, int, int], list[RecordedAccess]] = {}
        self._ranges_after: dict[int, list[tuple[int, int, RecordedAccess]]] = {}
        self.newest = 0  # the number of the newest work

    def add(self, recorded: RecordedAccess) -> None:
        if self._answers:
            self._forget_answers()
        self._exact.pop(key := (recorded.access, recorded.work), None)
        self._exact[key] = recorded
        self.newest = recorded.position.number
        if len(self._exact) > ACCESSES_KEPT:
            self._merge(self._exact.pop(next(iter(self._exact))))

    def newest_first(self) -> Iterator[RecordedAccess]:
        return chain(reversed(self._exact.values()), reversed(self._merged.values()))

    def within(self, start: int, end: int, after: int) -> list[RecordedAccess]:
        """The accesses to a range of addresses by work numbered above `after`, newest first."""
        if (found := self._answers.get(question := (start, end, after))) is None:
            if len(self._answers) == ACCESSES_KEPT:
                self._forget_answers()
            if (ranges := self._ranges_after.get(after)) is None:
                newer = takewhile(lambda each: each.position.number > after, self.newest_first())
                ranges = [(each.access.start, each.access.end, each) for each in newer]
                self._ranges_after = {after: ranges}
            found = [each for first, last, each in ranges if first < end and start < last]
            self._answers[question] = found
        return found

    def _forget_answers(self) -> None:
        self._answers.clear()
        self._ranges_after.clear()

    def _merge(self, recorded: RecordedAccess) -> None:
        new, key = recorded.access, (recorded.access.writes, recorded.work)
        old = self._merged.pop(key, recorded).access
        start, end = min(old.start, new.start), max(old.end, new.end)
        sampled = old.sampled or new.sampled
        how = new.writes, 0, False, new.on_the_host, new.indexed, sampled  # no step, and no pointer
        both = BufferAccess(new.pointer, new.segment, start, end, *how)
        self._merged[key] = RecordedAccess(both, recorded.work, recorded.position, recorded.time)

"""What one stream has done to one of the driver's allocations."""

from dataclasses import dataclass

from hazardbook.streams.events import Access, Work
from hazardbook.streams.order import Place

ACCESSES_KEPT = 512


@dataclass(slots=True)
class Seen:
    access: Access
    work: Work
    place: Place
    time: int


class History:
    def __init__(self) -> None:
        self.seen: dict[tuple[Access, Work], Seen] = {}  # the newest of each kind, oldest first
        self._found: dict[tuple[int, int, int], list[Seen]] = {}

    def add(self, seen: Seen) -> Seen | None:
        """Returns one that there is no longer room for."""
        self._found.clear()
        self.seen.pop(key := (seen.access, seen.work), None)
        self.seen[key] = seen
        return self.seen.pop(next(iter(self.seen))) if len(self.seen) > ACCESSES_KEPT else None

    def within(self, start: int, end: int, after: int) -> list[Seen]:
        """Newest first. A busy stream asks the same of an idle one again and again."""
        if (found := self._found.get(question := (start, end, after))) is None:
            if len(self._found) == ACCESSES_KEPT:
                self._found.clear()
            found = self._found[question] = []
            for seen in reversed(self.seen.values()):
                if seen.place.number <= after:
                    break
                if seen.access.start < end and start < seen.access.end:
                    found.append(seen)
        return found

"""Things that lie side by side in memory, by the address at which each starts."""

from bisect import bisect_left, bisect_right, insort
from typing import Generic, TypeVar

T = TypeVar("T")


class Spans(Generic[T]):
    def __init__(self) -> None:
        self._starts: list[int] = []
        self.by_start: dict[int, T] = {}

    def put(self, start: int, size: int, value: T) -> None:
        self.clear(start, size)  # whatever was there has been freed unseen
        insort(self._starts, start)
        self.by_start[start] = value

    def clear(self, start: int, size: int) -> None:
        """Of all that start within it. A size of 0 is unknown, and stands for its first byte."""
        end = start + max(size, 1)
        within = slice(bisect_left(self._starts, start), bisect_left(self._starts, end))
        for each in self._starts[within]:
            del self.by_start[each]
        del self._starts[within]

    def around(self, address: int) -> tuple[int | None, int | None]:
        """The last start up to the address, and the first beyond it."""
        starts, n = self._starts, bisect_right(self._starts, address)
        return starts[n - 1] if n else None, starts[n] if n < len(starts) else None

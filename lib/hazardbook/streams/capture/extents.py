"""How far a kernel can reach through a bare pointer: to the end of the pool's block."""

import threading
from bisect import bisect_left, bisect_right, insort

FREED = -1


class Extents:
    def __init__(self) -> None:
        # Any thread may write here the size of the block at an address: 0 if unknown, or FREED.
        self.news: dict[int, int] = {}
        self._sizes: dict[int, int] = {}
        self._starts: list[int] = []
        self._lock = threading.RLock()

    def end(self, address: int, segment: int, segment_end: int) -> int:
        """Where its block is not known, that is the start of the next."""
        with self._lock:
            self._read_the_news()
            n = bisect_right(self._starts, address)
            start = self._starts[n - 1] if n else 0
            if start >= segment and address < (end := start + self._sizes[start]):
                return min(end, segment_end)
            return min([*self._starts[n : n + 1], segment_end])

    def forget(self, start: int, end: int) -> None:
        with self._lock:
            self._read_the_news()
            self._clear(start, end)

    def _read_the_news(self) -> None:
        for address in list(self.news):
            if (size := self.news.pop(address, FREED)) != FREED:
                self._clear(address, address + max(size, 1))  # what was there was freed unseen
                insort(self._starts, address)
                self._sizes[address] = size
            elif address in self._sizes:
                self._clear(address, address + 1)

    def _clear(self, start: int, end: int) -> None:
        within = slice(bisect_left(self._starts, start), bisect_left(self._starts, end))
        for address in self._starts[within]:
            del self._sizes[address]
        del self._starts[within]

"""How far a kernel can reach through a bare pointer: to the end of the pool's block."""

import threading

from hazardbook.streams.spans import Spans

FREED = -1


class Extents:
    def __init__(self) -> None:
        # Any thread may write here the size of the block at an address: 0 if unknown, or FREED.
        self.news: dict[int, int] = {}
        self._sizes = Spans[int]()
        self._lock = threading.RLock()

    def end(self, address: int, segment: int, segment_end: int) -> int:
        """Where its block is not known, that is the start of the next."""
        with self._lock:
            self._read_the_news()
            start, following = self._sizes.around(address)
            if (
                start
                and start >= segment
                and address < (end := start + self._sizes.by_start[start])
            ):
                return min(end, segment_end)
            return min(following or segment_end, segment_end)

    def forget(self, start: int, size: int) -> None:
        with self._lock:
            self._read_the_news()
            self._sizes.clear(start, size)

    def _read_the_news(self) -> None:
        for address in list(self.news):
            if (size := self.news.pop(address, FREED)) != FREED:
                self._sizes.put(address, size, size)
            elif address in self._sizes.by_start:
                self._sizes.clear(address, 1)

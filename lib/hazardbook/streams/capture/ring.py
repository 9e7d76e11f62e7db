"""Reading the ring buffer in which a process's recorder writes. See `recorder/log.c`."""

import mmap
from collections.abc import Iterator
from pathlib import Path

from hazardbook.streams.capture.records import HEAD, RawRecord

COUNTERS, RING_BYTES = 16, 2**22  # the counters are the bytes written so far, and the bytes read
FILE_BYTES = COUNTERS + RING_BYTES


class RingReader:
    """Takes records out of a ring, which makes room for the recorder to write more."""

    def __init__(self, path: Path) -> None:
        with path.open("r+b") as file:
            self._memory = mmap.mmap(file.fileno(), FILE_BYTES)
        # A view of words reads and writes each counter whole.
        self._counters = memoryview(self._memory)[:COUNTERS].cast("Q")
        self._unfinished = b""  # the start of a record whose end has not been written yet

    @property
    def has_news(self) -> bool:
        return self._counters[0] != self._counters[1]

    def records(self) -> Iterator[RawRecord]:
        """Those that have been written by now."""
        written, read = self._counters
        start, size = COUNTERS + read % RING_BYTES, written - read
        wrapped = self._memory[COUNTERS : COUNTERS + max(0, start + size - FILE_BYTES)]
        data = b"".join([self._unfinished, self._memory[start : start + size], wrapped])
        self._counters[1] = written
        at, head, unpack = 0, HEAD.size, HEAD.unpack_from
        while at + head <= len(data):
            kind, size, thread, stream, site, first, second = unpack(data, at)
            if at + size > len(data):
                break
            yield kind, thread, stream, site, first, second, data[at + head : at + size]
            at += size
        self._unfinished = data[at:]

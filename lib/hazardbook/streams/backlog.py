"""Events that come from any thread, and are followed in order, a batch at a time."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from hazardbook.streams.events import Call

BATCH = 256


class Backlog:
    def __init__(self, follow: Callable[[Call], None]) -> None:
        self._follow, self._waiting, self._lock = follow, deque[Call](), threading.Lock()

    def add(self, call: Call) -> None:
        """It never waits: the garbage collector can free an array in the middle of a batch."""
        self._waiting.append(call)
        if len(self._waiting) >= BATCH and self._lock.acquire(blocking=False):
            try:
                self._clear()
            finally:
                self._lock.release()

    @contextmanager
    def cleared(self) -> Iterator[None]:
        """In this block every event so far has been followed, and no other is."""
        with self._lock:
            self._clear()
            yield

    def _clear(self) -> None:
        for _ in range(len(self._waiting)):
            self._follow(self._waiting.popleft())

"""Letting one stream run at a time. Every wait has a deadline, so that none can deadlock."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from hazardbook.streams.capture import driver
from hazardbook.streams.capture.decode import PER_THREAD

# In seconds: for work that is ahead, for the work itself, and for either while some is overdue.
FOR_ITS_TURN, FOR_ITS_END, WHILE_OVERDUE = 1.0, 0.25, 0.02


class Turns:
    def __init__(self) -> None:
        self._lock = threading.RLock()  # the garbage collector can make a call within a call
        self.take = partial(self._lock.acquire, True, FOR_ITS_END)
        self._overdue: set[int] = set()  # streams whose work has outlasted our patience
        self._running: tuple[int, int] | None = None  # the context and stream of unawaited work

    def end(self) -> None:
        try:
            self._lock.release()
        except RuntimeError:  # the trace ended in the middle of another thread's call
            return

    @contextmanager
    def taken(self) -> Iterator[None]:
        has_turn = self.take()
        try:
            yield
        finally:
            if has_turn:
                self.end()

    def patience(self, usual: float) -> float:
        return WHILE_OVERDUE if self._overdue else usual

    def let_run(self, context: int, stream: int) -> bool:
        """Whether work may go on this stream, and be awaited only when another's turn comes."""
        if stream == PER_THREAD:  # other threads cannot name it
            return False
        if self._running != (context, stream):
            self.finish(context)
            self._running = context, stream
        return True

    def finish(self, context: int) -> None:
        running, self._running = self._running, None
        if running and running[0] == context:
            with driver.unnoticed():
                self.settles(running[1], FOR_ITS_TURN)

    def is_alone(self, context: int, stream: int) -> bool:
        """Whether the stream is idle, once the others are idle or overdue."""
        if self._running == (context, stream):
            self._running = None
        self.finish(context)
        return self.settles(stream, FOR_ITS_TURN)

    def settles(self, stream: int, patience: float) -> bool:
        if self._overdue:
            self._overdue = {each for each in self._overdue if not driver.is_idle(each, 0)}
        if stream in self._overdue:
            return False
        if not driver.is_idle(stream, self.patience(patience)):
            self._overdue.add(stream)
        return stream not in self._overdue

    def forget(self, context: int, *streams: int) -> None:
        """They must not be asked about again."""
        self.finish(context)
        self._overdue.difference_update(streams)

"""Showing on standard error how far a long check has come."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Self

from hazardbook.check.names import some
from hazardbook.check.output.text import printable

# In seconds: the wait before anything is shown, and the time from one update to the next.
ON_A_TERMINAL, IN_A_LOG = (1.0, 0.25), (10.0, 30.0)


class StageProgress:
    """One stage of a check, such as compiling. A terminal gets a bar, and a log gets lines.

    A thread of its own shows it, because a single file or kernel can take minutes.
    """

    def __init__(self, stage: str, total: int, unit: str) -> None:
        self._stage, self._total, self._unit = stage, total, unit
        self._done, self._current = 0, list[str]()
        self._ended, self._thread = threading.Event(), threading.Thread(target=self._show)

    def __enter__(self) -> Self:
        self._started = time.monotonic()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        self._thread.join()

    def advance(self) -> None:
        self._done += 1

    @contextmanager
    def working_on(self, name: str) -> Iterator[None]:
        self._current.append(name)
        try:
            yield
        finally:
            self._current.remove(name)

    def _show(self) -> None:
        with suppress(OSError, ValueError):  # the check goes on, even if its log is closed
            if sys.stderr and self._total:
                (self._draw_bar if sys.stderr.isatty() else self._write_lines)()

    def _draw_bar(self) -> None:
        if self._ended.wait(ON_A_TERMINAL[0]):
            return
        from tqdm import tqdm  # only now, since importing it would slow a short check

        with tqdm(
            None, self._stage, self._total, False, unit=self._unit, initial=self._done
        ) as bar:
            while not self._ended.wait(ON_A_TERMINAL[1]):
                bar.n = self._done
                bar.set_postfix_str(self._now())

    def _write_lines(self) -> None:
        wait, between = IN_A_LOG
        while not self._ended.wait(wait):
            done = f"{self._done:,} of {self._total:,} {self._unit}{'s' * (self._total != 1)} done"
            line = f"{self._stage}: {done} after {time.monotonic() - self._started:,.0f} s"
            print(", now ".join(filter(None, [line, self._now()])), file=sys.stderr, flush=True)
            wait = between

    def _now(self) -> str:
        return printable(some(self._current[:]))

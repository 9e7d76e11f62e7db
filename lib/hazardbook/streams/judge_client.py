"""Starting the judge's process, and asking it for a trace's results."""

import atexit
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hazardbook.errors import CouldNotCheck
from hazardbook.streams.analysis import TraceResults
from hazardbook.streams.capture import libraries, native
from hazardbook.streams.capture.children import capturing_children
from hazardbook.streams.capture.session import CaptureOptions, capturing
from hazardbook.streams.channel import Channel

MAIN = (
    "import sys; sys.path[:] = sys.argv[2:]; "
    "from hazardbook.streams.judge import serve; serve(int(sys.argv[1]))"
)


class _JudgeProcess:
    """It is in a session of its own, so that Ctrl-C in a notebook or a terminal leaves it alone."""

    def __init__(self) -> None:
        ours, its = socket.socketpair()
        path = [str(Path(__file__).parents[2]), *filter(None, map(str, sys.path))]
        with its:
            self._process = subprocess.Popen(
                [sys.executable, "-I", "-S", "-c", MAIN, str(its.fileno()), *path],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[its.fileno()],
                start_new_session=True,
            )
        self.channel, self._lock = Channel(ours), threading.Lock()

    def ask(self, message: object) -> Any:
        with self._lock:
            try:
                self.channel.send(message)
                answer = self.channel.receive()
            except (EOFError, OSError):
                self.end()
                raise CouldNotCheck("the process that judges the trace has ended") from None
            except BaseException:  # its answer would be taken for that to the next question
                self.end()
                raise
        if isinstance(answer, Exception):
            raise answer
        return answer

    def end(self) -> None:
        self.channel.close()
        self._process.wait()


_idle: list[_JudgeProcess] = []  # a judge is kept for the next trace, since it takes time to start
_busy: list[_JudgeProcess] = []


@atexit.register
def _end_idle_judges() -> None:
    while _idle:
        _idle.pop().end()


def _in_a_forked_child() -> None:
    for judge in _idle + _busy:
        judge.channel.close()
    _busy.extend(_idle)  # they are the parent's, and a Popen that is dropped would complain
    _idle.clear()


os.register_at_fork(after_in_child=_in_a_forked_child)


@contextmanager
def judged(
    data: bool, launches: bool = False, keeps_log: bool = False
) -> Iterator[Callable[[], TraceResults]]:
    """Trace this process and its children during the block.

    It gives a function for the results so far, which after the block gives the final ones.
    """
    libraries.libcuda(), libraries.cupti(), native.recorder()  # each may raise CouldNotCheck
    judge, parent = _idle.pop() if _idle else _JudgeProcess(), os.getpid()
    # Both we and the judge remove the folder, since either may be killed.
    options = CaptureOptions(tempfile.mkdtemp(prefix="hazardbook-trace-"), data, launches)
    final: list[TraceResults] = []
    judge.ask((options, keeps_log))
    _busy.append(judge)
    try:
        with capturing(options), capturing_children(options):
            yield lambda: final[0] if final else judge.ask(False)
    finally:
        if os.getpid() == parent:
            _busy.remove(judge)
            try:
                final.append(judge.ask(True))
            finally:
                shutil.rmtree(options.folder, ignore_errors=True)
                _idle.extend([] if judge.channel.is_closed else [judge])

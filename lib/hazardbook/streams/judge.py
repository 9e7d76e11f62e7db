"""The judge: a process of our own that reads the traced processes' logs and runs the detectors.

In the program's process that would take the GIL, and so the program's time. And a recorder whose
log is full could then not wait for room, since its caller may be holding the GIL. One judge serves
all the traces of a program, one after another. `judge_client.py` starts it and talks to it.
"""

import fcntl
import gc
import os
import shutil
import socket
import traceback
from contextlib import closing, suppress
from pathlib import Path

from hazardbook.errors import CouldNotCheck
from hazardbook.streams.analysis import ProcessAnalysis, TraceAnalysis, TraceResults
from hazardbook.streams.capture import ring
from hazardbook.streams.capture.decode import RecordDecoder
from hazardbook.streams.capture.decode_launches import LaunchCollector
from hazardbook.streams.capture.session import CaptureOptions
from hazardbook.streams.channel import Channel
from hazardbook.streams.events import NO_LINE, NO_STREAM, Call, Work

SHORTEST_PAUSE, LONGEST_PAUSE = 0.001, 0.02  # seconds, between two looks at the logs


def serve(descriptor: int) -> None:
    """A trace begins with its options, and each later message asks for its results so far.

    A message of True asks for the last time. Each is answered, with an exception if we failed.
    """
    gc.set_threshold(100_000)  # the detectors make many tuples, and hardly any cycles
    client = Channel(socket.socket(fileno=descriptor))
    with closing(client), suppress(EOFError, ConnectionError):
        while True:
            options, keeps_log = client.receive()
            folder = os.open(options.folder, os.O_RDONLY)
            try:
                fcntl.flock(folder, fcntl.LOCK_EX)  # this tells the recorders that we are reading
                client.send(None)
                failure = _judge(client, _Logs(options, keeps_log))
            finally:
                shutil.rmtree(options.folder, ignore_errors=True)
                os.close(folder)
            while failure:
                is_last = client.receive()
                client.send(failure)
                failure = None if is_last else failure


def _judge(client: Channel, logs: "_Logs") -> CouldNotCheck | None:
    """Serve one trace until its last message, or until we fail."""
    pause = SHORTEST_PAUSE
    while True:
        is_asked = client.has_a_message(within_seconds=pause)
        try:
            pause = SHORTEST_PAUSE if logs.read() else min(1.2 * pause, LONGEST_PAUSE)
        except CouldNotCheck as failure:
            return failure
        except Exception:
            return CouldNotCheck(f"the tracer itself failed:\n{traceback.format_exc()}")
        if is_asked:
            is_last = client.receive()
            client.send(logs.results())
            if is_last:
                return None


class _Logs:
    """The logs in a trace's folder. Each process that uses a GPU adds one, named by its id."""

    def __init__(self, options: CaptureOptions, keeps_log: bool) -> None:
        self._options, self._analysis = options, TraceAnalysis(options.data)
        self._launches, self._keeps_log = LaunchCollector(), keeps_log
        self._log: list[Call] = []
        self._open: dict[str, tuple[ring.RingReader, RecordDecoder]] = {}

    def read(self) -> bool:
        """Follow all that has been written. Returns whether there was anything."""
        for name in set(os.listdir(self._options.folder)) - self._open.keys():
            self._add(Path(self._options.folder, name))
        has_news = False
        for name, (reader, decoder) in list(self._open.items()):
            if reader.has_news:
                has_news = True
                decoder.decode(reader.records())
            elif not _is_running(int(name.split("-")[1])) and not reader.has_news:
                del self._open[name]
                Path(self._options.folder, name).unlink()
        return has_news

    def results(self) -> TraceResults:
        found = self._analysis.results()
        found.launches, found.launches_left_out = self._launches.launches, self._launches.left_out
        found.log = self._log
        return found

    def _add(self, path: Path) -> None:
        status = path.stat()
        if path.name.startswith("untraced") and status.st_size:
            work = Work(os.fsdecode(path.read_bytes()), NO_LINE, 0)
            self._analysis.unchecked.add(Call("untraced process", NO_STREAM, work), work)
            path.unlink()
        elif not status.st_mode & 0o777:
            raise CouldNotCheck(f"there is no room for a log in {path.parent.parent}")
        elif status.st_size == ring.FILE_BYTES:
            follow = ProcessAnalysis(self._analysis).follow

            def keep_and_follow(call: Call) -> None:
                self._log.append(call := call._replace(accesses=tuple(call.accesses)))
                follow(call)

            log = keep_and_follow if self._keeps_log else follow
            decoder = RecordDecoder(log, self._options.data, self._launches)
            self._open[path.name] = ring.RingReader(path), decoder


def _is_running(process: int) -> bool:
    with suppress(PermissionError):
        try:
            os.kill(process, 0)
        except ProcessLookupError:
            return False
    return True

"""The worker process's main loop. It receives a trial and points, and sends back each result."""

import importlib
import inspect
import io
import os
import pickle
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout
from multiprocessing.connection import Connection
from pathlib import Path

from hazardbook.gpu.includes import compiled_files
from hazardbook.gpu.observing import Row, observe
from hazardbook.lab import dependencies
from hazardbook.lab.concurrency import cores


class FilesUsed:
    """Keeps track of the user's files that this process imports or compiles."""

    def __init__(self, root: Path) -> None:
        self._root, self._counts = root, (0, 0)
        self._seen = set(dependencies.own_modules(root).values())  # such as a sitecustomize.py

    def new_files(self, since: float) -> dict[Path, str]:
        """The files first used since the last call, with hashes. The trial started at `since`."""
        if self._counts == (counts := (len(sys.modules), len(compiled_files))):
            return {}
        new = {*dependencies.own_modules(self._root).values(), *compiled_files} - self._seen
        self._counts, self._seen = counts, self._seen | new
        return {
            path: digest
            for path in new
            if dependencies.is_own(path, self._root) and (digest := dependencies.digest(path))
            # PyTorch, for one, writes a temporary module and then imports it.
            if not (path.is_relative_to(tempfile.gettempdir()) and path.stat().st_mtime > since)
        }


def prepare(
    warm_up: Callable[[], object] | None, uses_trials: bool, name: str, points: Sequence[Row]
) -> Row:
    """Warm up, import trials.py, and call its function `name` for each combination of its axes."""
    if warm_up:
        warm_up()
    if uses_trials:
        importlib.import_module("trials")
    if name:
        function = getattr(sys.modules["trials"], name)
        wanted = inspect.signature(function).parameters
        takes_all = any(each.kind is each.VAR_KEYWORD for each in wanted.values())
        axes = [axis for axis in points[0] if takes_all or axis in wanted]
        calls = dict.fromkeys(tuple((axis, point[axis]) for axis in axes) for point in points)
        with ThreadPoolExecutor(cores()) as pool:
            # A lone call stays on this thread, as libraries keep their handles by thread.
            apply = pool.map if len(calls) > 1 else map
            list(apply(lambda call: function(**dict(call)), calls))
    return {}


def die_with_parent(lifeline: int) -> None:
    """The parent never writes to this pipe, so the read returns only when the parent is gone."""
    os.read(lifeline, 1)
    os.killpg(0, signal.SIGKILL)


def main(kernels: str, channel: str, lifeline: str) -> None:
    threading.Thread(target=die_with_parent, args=(int(lifeline),), daemon=True).start()
    sys.path.insert(0, kernels)
    sys.dont_write_bytecode = True  # a cached file can hide an edit made within the same second
    parent, used = Connection(int(channel)), FilesUsed(Path(kernels).absolute().parents[1])
    while True:
        pickled, points = parent.recv()
        asked = time.time()
        if pickled:
            function = pickle.loads(pickled)
        for point in points:
            with redirect_stdout(io.StringIO()) as printed:
                reply = observe(function, point)
            reply.printed = printed.getvalue()
            parent.send((vars(reply), used.new_files(since=asked)))
            if reply.context_lost or reply.unable or reply.traceback:
                break


if __name__ == "__main__":
    main(*sys.argv[1:])

"""The worker process: it takes a trial, then runs it at each point that it is sent."""

import importlib
import inspect
import io
import os
import pickle
import signal
import sys
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout
from multiprocessing.connection import Connection

from hazardbook.gpu.observing import Row, observe
from hazardbook.lab.sharing import cores


def prepare(name: str, points: Sequence[Row]) -> Row:
    """Call this function of trials.py once for each combination of the axes that it names."""
    trials = importlib.import_module("trials")
    if name:
        function = getattr(trials, name)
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
    parent = Connection(int(channel))
    while True:
        pickled, points = parent.recv()
        if pickled:
            function = pickle.loads(pickled)
        for point in points:
            with redirect_stdout(io.StringIO()) as printed:
                reply = observe(function, point)
            reply.printed = printed.getvalue()
            parent.send(vars(reply))
            if reply.context_lost or reply.unable or reply.traceback:
                break


if __name__ == "__main__":
    main(*sys.argv[1:])

"""The worker process: it takes a trial, then runs it at each point that it is sent."""

import io
import os
import pickle
import signal
import sys
import threading
from contextlib import redirect_stdout
from multiprocessing.connection import Connection

from hazardbook.gpu.observing import observe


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
        pickled, point = parent.recv()
        if pickled:
            function = pickle.loads(pickled)
        with redirect_stdout(io.StringIO()) as printed:
            reply = observe(function, point)
        reply.printed = printed.getvalue()
        parent.send(vars(reply))


if __name__ == "__main__":
    main(*sys.argv[1:])

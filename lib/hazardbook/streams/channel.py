"""The socket between the judge and its client, which take turns to send one object.

multiprocessing has such a class. But importing it makes `__mp_main__` a name for our own main
module, and the results of a traced script's child processes could then not be unpickled.
"""

import pickle
import select
import socket
from typing import Any


class Channel:
    """One end of it. Once the other end has gone, its methods raise EOFError or OSError."""

    def __init__(self, end: socket.socket) -> None:
        end.setblocking(True)  # whatever default the program has set
        self._socket, self._incoming = end, end.makefile("rb")
        self._arrivals = select.poll()
        self._arrivals.register(end, select.POLLIN)

    @property
    def is_closed(self) -> bool:
        return self._incoming.closed

    def send(self, message: object) -> None:
        self._socket.sendall(pickle.dumps(message), socket.MSG_NOSIGNAL)

    def receive(self) -> Any:
        return pickle.load(self._incoming)

    def has_a_message(self, within_seconds: float) -> bool:
        return bool(self._arrivals.poll(1000 * within_seconds))

    def close(self) -> None:
        self._incoming.close()
        self._socket.close()

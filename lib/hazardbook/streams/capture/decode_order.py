"""Flags in memory and green contexts. Their order is logged with made-up events and streams."""

import itertools
import struct
from collections import defaultdict, deque
from collections.abc import Callable

from hazardbook.streams.events import BufferAccess, Call, Stream

FLAG = struct.Struct("3Q")  # its width in bytes, the flags of the call, and its segment
FLAGS_KEPT, WRITES_KEPT = 4096, 64
FIRST_MADE_UP = -(2**32)  # the events of host threads' waits lie between this and 0
_made_up = itertools.count(FIRST_MADE_UP, -1)


class FlagDecoder:
    """cuStreamWriteValue records an event, and cuStreamWaitValue waits for the right one."""

    def __init__(self, log: Callable[[Call], None], data: bool) -> None:
        self._log, self._follows_data = log, data
        self._writes: dict[int, deque[tuple[int, int]]] = {}  # each flag's values and their events

    def write(self, call: Call, address: int, value: int, payload: bytes) -> None:
        width, _, segment = FLAG.unpack(payload)
        if self._follows_data:  # it is not called a write, since a kernel may rightly poll the flag
            flag = BufferAccess(address, segment, address, address + width, None, 1)
            self._log(call._replace(accesses=(flag,)))
        writes = self._writes[address] = self._writes.pop(address, deque())
        writes.append((value, event := next(_made_up)))
        self._log(Call("record", call.stream, None, event, call.thread))
        dropped = [writes.popleft()] if len(writes) > WRITES_KEPT else []
        if len(self._writes) > FLAGS_KEPT:
            dropped += self._writes.pop(next(iter(self._writes)))
        for _, event in dropped:
            self._log(Call("forget", call.stream, None, event))

    def wait(self, call: Call, address: int, awaited: int, payload: bytes) -> None:
        """A counter ends the wait with its first value that is high enough.

        A value that is not above the one before it means that the flag was reset between the two.
        """
        width, flags, _ = FLAG.unpack(payload)
        event, later = 0, float("inf")
        for value, its_event in reversed(self._writes.get(address, ())):
            if value >= later or not _ends_the_wait(value, awaited, flags, 8 * width):
                break
            event, later = its_event, value
        self._log(Call("wait" if event else "wait for flag", call.stream, None, event, call.thread))


def _ends_the_wait(value: int, awaited: int, flags: int, bits: int) -> bool:
    """The lowest two bits of `flags` choose among GEQ, EQ, AND and NOR."""
    is_at_least = (value - awaited) % 2**bits < 2 ** (bits - 1)
    tests = is_at_least, value == awaited, value & awaited, ~(value | awaited) % 2**bits
    return bool(tests[flags & 3])


class GreenContexts:
    """A green context is a part of a GPU with streams of its own, which it can order all at once.

    Each has two made-up streams. One gathers the work of all its streams, and the other gathers
    the events that all its streams must wait for.
    """

    def __init__(self, log: Callable[[Call], None]) -> None:
        self._log = log
        self._streams: defaultdict[int, set[Stream]] = defaultdict(set)
        self._made_up = defaultdict[tuple[int, str], int](lambda: next(_made_up))

    def add(self, stream: Stream, green: int) -> None:
        if green:
            self._streams[green].add(stream)
            self._fence(self._gathering(green, "awaited", stream), stream)

    def remove(self, stream: Stream) -> None:
        for green, streams in self._streams.items():
            if stream in streams:
                streams.remove(stream)
                self._fence(stream, self._gathering(green, "work", stream))

    def record(self, green: int, event: int, call: Call) -> None:
        gathering = self._gathering(green, "work", call.stream)
        for stream in self._streams[green]:
            self._fence(stream, gathering)
        self._log(Call("record", gathering, None, event, call.thread))

    def wait(self, green: int, event: int, call: Call) -> None:
        for stream in (self._gathering(green, "awaited", call.stream), *self._streams[green]):
            self._log(Call("wait", stream, None, event, call.thread))

    def _gathering(self, green: int, what: str, beside: Stream) -> Stream:
        return Stream(beside.context, self._made_up[green, what], "non-blocking")

    def _fence(self, first: Stream, then: Stream) -> None:
        event = self._made_up[0, "event"]
        self._log(Call("mark", first, None, event))
        self._log(Call("wait", then, None, event))

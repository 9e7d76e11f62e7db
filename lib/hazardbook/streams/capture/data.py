"""Adding to the events what memory each piece of work touches, and who owns that memory."""

import ctypes
import threading
from collections import defaultdict
from collections.abc import Callable
from typing import Literal

from hazardbook.streams.allocations import Allocations
from hazardbook.streams.capture import driver, pools
from hazardbook.streams.capture.api import LAUNCH_EX, Function
from hazardbook.streams.capture.cupti import CallbackData
from hazardbook.streams.capture.decode import Decoder, stream_handle
from hazardbook.streams.capture.lines import python_line
from hazardbook.streams.capture.pointers import LAUNCHES, Pointer, Pointers
from hazardbook.streams.capture.watching import Watch, Watcher
from hazardbook.streams.events import NO_STREAM, Access, Block, Call, Stream, Work

FIRST_WITH_A_WAIT = 90


class _AtHand(threading.local):
    """What a thread carries from a call's entry to its return."""

    is_ours = False  # the probe's own calls are heard too
    watch: Watch | None = None
    accesses: tuple[Access, ...] = ()
    graph = 0
    freeing: Block | None = None
    has_the_turn = False


class DataDecoder(Decoder):
    def __init__(self, log: Callable[[Call], None]) -> None:
        super().__init__(log)
        self._allocations, self._own = Allocations(), _AtHand()
        self._watcher, self._pointers = Watcher(self._allocations), Pointers()
        self._graphs: dict[int, int] = {}  # a capture's number, by the handles made from it
        self._captured: defaultdict[int, list[Pointer]] = defaultdict(list)

    def handle(self, function: Function, data: CallbackData) -> None:
        own = self._own
        if own.is_ours:
            return
        own.is_ours = True
        try:
            if not data.returning:
                pools.attach()
                self._before(function, data)
            elif own.watch:
                watch, own.watch = own.watch, None
                own.accesses = self._watcher.after(data.context, watch)
            super().handle(function, data)
            if data.returning:
                self._after(function, data)
        finally:
            own.is_ours = False

    def hear_of(self, action: Literal["allocate", "free"], block: Block, name: str = "") -> None:
        call = Call(action, NO_STREAM, Work(name, *python_line()), block=block)
        self._allocations.follow(call)
        self._log(call)

    def _is_a_pools(self, function: Function) -> bool:
        """Running work one piece at a time makes every query succeed, and would hide races."""
        return function.name == "cuEventQuery" and pools.is_asking()

    def _call(self, function: Function, data: CallbackData, stream: Stream) -> Call:
        given, own = data.arguments, self._own
        is_early = function.name == LAUNCH_EX and driver.allows_overlap(given[0])
        overtakes = is_early and 0 < driver.built_for(given[1]) < FIRST_WITH_A_WAIT
        call = super()._call(function, data, stream)
        return call._replace(event=own.graph, accesses=own.accesses, overtakes=overtakes)

    def _before(self, function: Function, data: CallbackData) -> None:
        own, effect = self._own, function.effect
        own.accesses, own.graph, own.freeing = (), 0, None
        if effect == "work" and self.stream(function, data):
            pointers = self._pointers_of(function, data)
            kernel = data.symbol if function.name in LAUNCHES else b""
            handle = stream_handle(function, data)
            own.watch = self._watcher.before(data.context, handle, kernel, pointers)
        elif effect == "end capture":
            own.graph = driver.capture_of(stream_handle(function, data))
        elif effect == "destroy stream":
            self._watcher.forget(stream_handle(function, data))
        elif effect == "free" and (segment := driver.segment(address := data.arguments[0])):
            own.freeing = Block(address, segment.end - address, pooled=False)
            own.has_the_turn = self._watcher.take_the_turn()  # not while the probe reads it

    def _pointers_of(self, function: Function, data: CallbackData) -> list[Pointer]:
        if function.name == "cuGraphLaunch":
            graph = self._own.graph = self._graphs.get(data.arguments[0], 0)
            pointers = self._captured[graph] if graph else None
        else:
            pointers = self._pointers.of(function.name, data)
        if pointers is None:
            self._log(Call("not followed", NO_STREAM, Work(function.name, *python_line())))
        return pointers or []

    def _after(self, function: Function, data: CallbackData) -> None:
        own, effect, given = self._own, function.effect, data.arguments
        if own.has_the_turn:
            own.has_the_turn = False
            self._watcher.end_the_turn()
        if effect == "end capture":
            self._log(Call(effect, NO_STREAM, event=own.graph))
        if data.result[0]:
            return
        if effect == "work" and self._captures:
            self._capture(function, data)
        elif effect == "begin capture":
            self._log(
                Call(effect, NO_STREAM, event=driver.capture_of(stream_handle(function, data)))
            )
        elif effect == "end capture" and given[1]:
            self._graphs[_pointed_at(given[1])] = own.graph
        elif effect == "instantiate":
            self._graphs[_pointed_at(given[0])] = self._graphs.get(given[1], 0)
        elif effect == "forget graph":
            self._graphs.pop(given[0], None)
        elif effect == "allocate" and (address := _pointed_at(given[0])):
            self._of_the_driver(function, data, Block(address, given[1], pooled=False))
        elif own.freeing:
            self._of_the_driver(function, data, own.freeing)

    def _capture(self, function: Function, data: CallbackData) -> None:
        if graph := driver.capture_of(stream_handle(function, data)):
            pointers = self._pointers_of(function, data)
            self._captured[graph] += pointers
            work, accesses = self._work(function, data, None), self._watcher.accesses(pointers)
            self._log(Call("capture", NO_STREAM, work, graph, accesses=tuple(accesses)))

    def _of_the_driver(self, function: Function, data: CallbackData, block: Block) -> None:
        """One that is ordered on a stream also counts as a write to all of it."""
        if not (stream := self.stream(function, data)):
            return  # a graph's own memory
        if function.effect == "allocate":
            self.hear_of("allocate", block, function.name)
        if function.stream is not None:
            start, work = block.address, Work(function.name, *python_line())
            whole = Access(start, start, start, start + block.size, writes=True, step=1)
            self._log(Call("touch", stream, work, 0, self._thread.number, (whole,)))
        if function.effect == "free":
            self.hear_of("free", block, function.name)


def _pointed_at(address: int) -> int:
    return ctypes.c_uint64.from_address(address).value

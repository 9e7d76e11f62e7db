"""Which work is ordered with which, by vector clocks.

A clock says, for each stream, how many of its pieces of work come first. Each stream has one for
its tail, and each event a copy of one. What the host has waited for is kept once, and is dropped
from the clocks, so that they stay small however many streams there have been.

A clock also says when each host thread last added to it. That shows whether one thread's wait came
before another's launch. Threads that order themselves in other ways, by a lock or a queue, are
not seen to. Nor is a thread that waits to hear from a host function, as JAX's do.
"""

from collections import defaultdict, deque
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from hazardbook.streams.events import NO_STREAM, Call, Stream

Clock = dict[Stream | int, int]  # an int is a host thread
Relation = Literal["by another thread", "by a pool", "unordered"]
_Wait = tuple[int, int, int]  # how far it reached, its thread and its time
WAITS_KEPT = 64  # for each stream. Work from before them counts as ordered


class Place(NamedTuple):
    stream: Stream
    number: int


@dataclass
class _Context:
    legacy: Stream
    everything: Clock = field(default_factory=dict)
    # The tails of the blocking streams that have moved since the legacy stream last did.
    blocking: dict[Stream, Clock] = field(default_factory=dict)
    awaited: Clock = field(default_factory=dict)  # by every stream


class Order:
    """Follows a program's calls. It grows with streams, never with launches."""

    def __init__(self) -> None:
        self.time = 0
        self._counts: defaultdict[Stream, int] = defaultdict(int)
        self._over: Clock = {}  # what any thread has waited for
        self._polled: Clock = {}  # and what a pool has seen to be over
        self._told: Clock = {}  # and what a host function may have told the host of
        self._waits: defaultdict[Stream, deque[_Wait]] = defaultdict(
            lambda: deque(maxlen=WAITS_KEPT)
        )
        self._tails: defaultdict[Stream, Clock] = defaultdict(dict)
        self._events: dict[int, Clock] = {}
        self._contexts: dict[int, _Context] = {}

    def follow(self, call: Call) -> None:
        self.time += 1
        action, stream, event = call.action, call.stream, call.event
        if not (context := self._contexts.get(stream.context)):
            context = self._contexts[stream.context] = _Context(Stream(stream.context, 0, "legacy"))
        if action in ("work", "touch", "record", "wait"):
            self._queue(call, context)
        elif action == "mark":
            self._events[event] = self._behind(stream, context, self._tails[stream].copy())
        elif action == "sync event":
            self._wait(self._events.get(event, {}), call.thread)
        elif action == "mark device":
            self._events[event] = {}
            self._join(self._events[event], context.everything)
        elif action == "wait device":
            self._join(context.awaited, self._events.get(event, {}))
            self._join(context.everything, context.awaited)
        elif action == "pool's query":
            self._join(self._polled, self._events.get(event, {}))
        elif action == "call back":
            self._join(self._told, self._behind(stream, context, self._tails[stream].copy()))
        elif action == "forget":
            self._events.pop(event, None)
        elif action == "destroy stream":
            self._tails.pop(stream, None)
            self._join(context.blocking.setdefault(NO_STREAM, {}), context.blocking.pop(stream, {}))

    def count(self, stream: Stream) -> int:
        return self._counts[stream]

    def awaited(self, stream: Stream, other: Stream) -> int:
        """How much of `other` is over before the newest work of `stream`, if any wait counts."""
        tail = self._tails[stream]
        return max(tail.get(other, 0), self._over.get(other, 0), self._polled.get(other, 0))

    def is_over(self, stream: Stream, number: int) -> bool:
        return number <= self._over.get(stream, 0)

    def may_be_told(self, place: Place) -> bool:
        return place.number <= self._told.get(place.stream, 0)

    def ordered(self, stream: Stream, other: Stream) -> int:
        """How much of `other` is surely over before the newest work of `stream`."""
        tail, waits = self._tails[stream], self._waits[other]
        count, over = tail.get(other, 0), self._over.get(other, 0)
        for reached, thread, time in reversed(waits) if count < over else ():
            if time < tail.get(thread, 0) and (count := max(count, reached)) == over:
                break
        return max(count, waits[0][0]) if len(waits) == WAITS_KEPT else count

    def relation(self, earlier: Place) -> Relation:
        """Of work that is not surely ordered with some later work."""
        if self.is_over(*earlier):
            return "by another thread"
        return "by a pool" if earlier.number <= self._polled.get(earlier.stream, 0) else "unordered"

    def _behind(self, stream: Stream, context: _Context, clock: Clock) -> Clock:
        """With what the default stream's rules put first."""
        if stream.kind == "legacy":
            for tail in context.blocking.values():
                self._join(clock, tail)
        elif stream.kind == "blocking" and stream not in context.blocking:
            self._join(clock, self._tails[context.legacy])
        if context.awaited:
            self._join(clock, context.awaited)
        return clock

    def _queue(self, call: Call, context: _Context) -> None:
        stream = call.stream
        tail = self._behind(stream, context, self._tails[stream])
        tail[call.thread] = self.time
        if call.action == "record":
            self._events[call.event] = tail.copy()
        elif call.action == "wait":
            self._join(tail, self._events.get(call.event, {}))
            self._join(context.everything, tail)
        else:
            count = self._counts[stream] + 1
            self._counts[stream] = tail[stream] = context.everything[stream] = count
        if stream.kind == "legacy":
            context.blocking.clear()
        elif stream.kind == "blocking":
            context.blocking[stream] = tail

    def _wait(self, clock: Clock, thread: int) -> None:
        for stream, count in clock.items():
            if isinstance(stream, Stream):
                waits = self._waits[stream]
                if not waits or waits[-1][:2] != (count, thread):
                    waits.append((count, thread, self.time))
                    self._over[stream] = max(count, self._over.get(stream, 0))

    def _join(self, clock: Clock, other: Clock) -> None:
        for key, count in list(other.items()):
            if count <= self._over.get(key, 0):
                del other[key]
            elif count > clock.get(key, 0):
                clock[key] = count

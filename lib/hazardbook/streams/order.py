"""The happens-before relation between work on streams, computed with vector clocks.

A clock says how many pieces of work of each stream are sure to have finished. There is one for
the newest work of each stream (its tail), one for each CUDA event, and one for each host thread,
which holds what that thread has waited for. A thread passes its clock on to the work that it
queues. Locks and queues between host threads are not visible here, so they order nothing.

Clocks would grow without end in a program that keeps creating streams. So a stream that has been
destroyed and waited for is "retired": it is removed from the clocks, and the host's wait stands
for all its work. For that purpose a clock also counts the waits of each host thread.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from hazardbook.streams.events import NO_STREAM, Call, Stream

Timeline = Stream | int  # a stream, or the number of a host thread
StreamClock = dict[Timeline, int]
# Under this key a clock has the time of the newest "wait for flag" that it comes after.
FLAG_WAITS: Timeline = -1


class StreamPosition(NamedTuple):
    """The n-th piece of work on a stream, or the n-th wait of a host thread, counted from 1."""

    timeline: Timeline
    number: int


@dataclass
class _ContextClocks:
    """The clocks that the streams of one CUDA context share."""

    legacy: Stream
    all_work: StreamClock = field(default_factory=dict)  # what a device-wide wait covers
    # The tails of the blocking streams that were given work since the legacy stream last was.
    blocking: dict[Stream, StreamClock] = field(default_factory=dict)
    awaited_by_all: StreamClock = field(default_factory=dict)  # through cuCtxWaitEvent


class StreamOrder:
    """Reads a program's calls in order, and answers which work is ordered before which.

    Its memory grows with the number of streams, and not with the number of launches.
    """

    def __init__(self) -> None:
        self.time = 0  # the number of calls so far
        self._counts: defaultdict[Stream, int] = defaultdict(int)
        self._tails: defaultdict[Timeline, StreamClock] = defaultdict(dict)
        self._threads: defaultdict[int, StreamClock] = defaultdict(dict)
        self._events: dict[int, StreamClock] = {}
        self._contexts: dict[int, _ContextClocks] = {}
        self._finished: StreamClock = {}  # what any host thread has waited for
        self._seen_by_pool: StreamClock = {}  # what a memory pool's query found finished
        self._seen_by_pinned_pool: StreamClock = {}
        self._before_host_function: StreamClock = {}
        self._last_wait: dict[Timeline, StreamPosition] = {}
        self._destroyed: set[Timeline] = set()  # those that are not yet retired
        self.retired: dict[Timeline, StreamPosition] = {}  # with the wait that stands for each

    def follow(self, call: Call) -> None:
        self.time += 1
        action, stream, event = call.action, call.stream, call.event
        if not (context := self._contexts.get(stream.context)):
            legacy = Stream(stream.context, 0, "legacy")
            context = self._contexts[stream.context] = _ContextClocks(legacy)
        if action in ("work", "touch", "record", "wait", "wait for flag"):
            self._enqueue(call, context)
        elif action == "mark":
            self._events[event] = self._add_implicit(stream, context, self._tails[stream].copy())
        elif action == "sync event":
            self._host_wait(self._events.get(event, {}), call.thread)
        elif action == "mark device":
            self._events[event] = context.all_work.copy()
        elif action == "wait device":
            self._join(context.awaited_by_all, self._events.get(event, {}))
            self._join(context.all_work, context.awaited_by_all)
        elif action in ("pool's query", "pinned pool's query"):
            self._join(self._seen_by_pool, self._events.get(event, {}))
            if action == "pinned pool's query":
                self._join(self._seen_by_pinned_pool, self._events.get(event, {}))
        elif action == "call back":
            tail = self._add_implicit(stream, context, self._tails[stream].copy())
            self._join(self._before_host_function, tail)
        elif action == "forget":
            self._events.pop(event, None)
        elif action == "destroy stream":
            self._tails.pop(stream, None)
            self._join(context.blocking.setdefault(NO_STREAM, {}), context.blocking.pop(stream, {}))
            self._destroyed.add(stream)
            self._retire_if_finished(stream)

    def count(self, stream: Stream) -> int:
        """How many pieces of work the stream has been given."""
        return self._counts[stream]

    def ordered(self, stream: Stream, other: Timeline) -> int:
        """How many pieces of work of `other` are ordered before the newest work of `stream`."""
        tail = self._tails[stream]
        if (wait := self.retired.get(other)) and tail.get(wait.timeline, 0) >= wait.number:
            return self._finished[other]
        return tail.get(other, 0)

    def awaited(self, stream: Stream, other: Stream) -> int:
        """Like `ordered`, but a wait by any host thread or by a memory pool counts too."""
        by_the_host = max(self._finished.get(other, 0), self._seen_by_pool.get(other, 0))
        return max(self._tails[stream].get(other, 0), by_the_host)

    def finished(self, timeline: Timeline) -> int:
        """How many of its pieces of work some host thread has waited for."""
        return self._finished.get(timeline, 0)

    def is_finished(self, work: StreamPosition) -> bool:
        """Whether some host thread has waited for the work."""
        return work.number <= self._finished.get(work.timeline, 0)

    def is_seen_by_pool(self, work: StreamPosition) -> bool:
        """Whether a memory pool has queried an event and found the work finished."""
        return work.number <= self._seen_by_pool.get(work.timeline, 0)

    def is_seen_by_pinned_pool(self, work: StreamPosition) -> bool:
        """The same, for a pool that may then have handed out pinned memory without our hearing."""
        return work.number <= self._seen_by_pinned_pool.get(work.timeline, 0)

    def may_flag_order(self, earlier: Timeline, time: int, later: Stream) -> bool:
        """Whether a wait for a flag may order some earlier work with a stream's newest.

        The later work may be behind a wait that came since. Or the earlier work may be behind one
        that is not over, in which case it is really the later of the two.
        """
        held_since = self._tails.get(earlier, {}).get(FLAG_WAITS, 0)
        is_held = held_since > self._finished.get(FLAG_WAITS, 0)
        return is_held or self._tails[later].get(FLAG_WAITS, 0) > time

    def is_before_host_function(self, work: StreamPosition) -> bool:
        """Whether a host function, which may wake a thread, was queued behind the work."""
        return work.number <= self._before_host_function.get(work.timeline, 0)

    def _add_implicit(
        self, stream: Stream, context: _ContextClocks, clock: StreamClock
    ) -> StreamClock:
        """Add to the clock what the stream waits for unasked, by the legacy stream's rules."""
        if stream.kind == "legacy":
            for tail in context.blocking.values():
                self._join(clock, tail)
        elif stream.kind == "blocking" and stream not in context.blocking:
            self._join(clock, self._tails[context.legacy])
        if context.awaited_by_all:
            self._join(clock, context.awaited_by_all)
        return clock

    def _enqueue(self, call: Call, context: _ContextClocks) -> None:
        stream, thread = call.stream, call.thread
        tail = self._add_implicit(stream, context, self._tails[stream])
        if tail.get(thread, 0) < self._finished.get(thread, 0):  # the thread has waited since
            self._join(tail, self._threads[thread])
        if call.action == "record":
            self._events[call.event] = tail.copy()
        elif call.action == "wait":
            self._join(tail, self._events.get(call.event, {}))
            self._join(context.all_work, tail)
        elif call.action == "wait for flag":
            tail[FLAG_WAITS] = context.all_work[FLAG_WAITS] = self.time
        else:
            count = self._counts[stream] + 1
            self._counts[stream] = tail[stream] = context.all_work[stream] = count
        if stream.kind == "legacy":
            context.blocking.clear()
        elif stream.kind == "blocking":
            context.blocking[stream] = tail

    def _host_wait(self, awaited: StreamClock, thread: int) -> None:
        own = self._threads[thread]
        self._join(own, awaited)
        own[thread] = self._finished[thread] = own.get(thread, 0) + 1
        for stream, count in awaited.items():
            if count > self._finished.get(stream, 0):
                self._finished[stream] = count
                self._last_wait[stream] = StreamPosition(thread, own[thread])
                if stream in self._destroyed:
                    self._retire_if_finished(stream)

    def _retire_if_finished(self, stream: Timeline) -> None:
        assert isinstance(stream, Stream)
        if self._finished.get(stream, 0) < self._counts[stream]:
            return
        self._destroyed.remove(stream)
        if wait := self._last_wait.pop(stream, None):
            assert isinstance(wait.timeline, int)
            self.retired[stream] = wait
            # A device-wide wait must still cover this stream's work.
            self._join(self._contexts[stream.context].all_work, self._threads[wait.timeline])

    def _join(self, clock: StreamClock, other: StreamClock) -> None:
        for key, count in other.items():
            if count > clock.get(key, 0):
                clock[key] = count
        if self.retired:
            for key in [key for key in clock if key in self.retired]:
                del clock[key]

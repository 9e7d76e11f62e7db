"""Finds unordered work on the same memory: the hazards `race`, `reuse` and `overlap`."""

from collections import defaultdict, deque
from dataclasses import replace
from typing import Literal

from hazardbook.streams.allocations import AllocationTable
from hazardbook.streams.detectors.hazards import Hazard, HazardSet, PairDoubt
from hazardbook.streams.detectors.history import RecordedAccess, StreamHistory
from hazardbook.streams.events import BufferAccess, Call, MemoryBlock, Stream
from hazardbook.streams.order import StreamOrder, StreamPosition, Timeline

DEFERRED_KEPT = 4096
NEARLY_ALL = 0.99  # checksums do not give the ends of a write exactly
SegmentHistories = dict[Timeline, StreamHistory]


class StreamRaceDetector:
    """Compares each access with the earlier accesses of other streams to the same allocation."""

    def __init__(
        self,
        order: StreamOrder,
        allocations: AllocationTable,
        hazards: HazardSet,
        legacy_lines: dict[tuple[str, int], bool | None],
    ) -> None:
        self._order, self._allocations, self._hazards = order, allocations, hazards
        self._segments: defaultdict[int, SegmentHistories] = defaultdict(dict)
        # Most work is ordered after all earlier work, and so needs no comparing. Recording it is
        # put off until some later work needs it. Each call has its number and its time.
        self._deferred = deque[tuple[Call, int, int]]()
        self._renewed_at: dict[int, int] = {}  # when each segment was last allocated or freed
        # For each stream, its newest work, unless later work is known to be ordered after that.
        self._frontier: dict[Stream, int] = {}
        # Whether each line's unordered work on the legacy stream shares data. None if it may.
        self._legacy_lines = legacy_lines

    def forget(self, block: MemoryBlock) -> None:
        """Drop a segment's history. The driver never hands out memory that is still in use."""
        self._segments.pop(block.address, None)
        if self._deferred:
            self._renewed_at[block.address] = self._order.time

    def add(self, call: Call) -> None:
        order, stream, frontier, deferred = self._order, call.stream, self._frontier, self._deferred
        frontier.pop(stream, None)
        while frontier:
            other = next(reversed(frontier))
            if frontier[other] > order.ordered(stream, other):
                break
            del frontier[other]
        may_race = bool(frontier) or call.starts_early
        frontier[stream] = number = order.count(stream)
        if may_race:
            self._record_deferred()
            self._record(call, number, order.time, compare=True)
        else:
            deferred.append((call, number, order.time))
            if len(deferred) > DEFERRED_KEPT:
                self._record(*deferred.popleft())

    def add_host_access(self, call: Call) -> None:
        """Compare a read or a write by the host with the copies that no thread has waited for."""
        assert call.work
        self._record_deferred()
        order, (host,) = self._order, call.accesses
        owner = self._allocations.owner(host.pointer, host.segment)
        for timeline, history in self._segments.get(host.segment, {}).items():
            for earlier in history.within(host.start, host.end, order.finished(timeline)):
                copy, position = earlier.access, earlier.position
                is_reused = bool(owner and owner.time >= earlier.time)
                if (
                    copy.writes is None  # a kernel's, which may be a flag that the host polls
                    or only_read(copy, host)
                    or (is_reused and order.is_seen_by_pool(position))
                    or order.is_seen_by_pinned_pool(position)
                    or order.is_before_host_function(position)
                ):
                    continue
                hazard = Hazard("race", earlier.work, call.work, owner.site if owner else None)
                hazard.writers = copy.writes, bool(host.writes)
                hazard.doubt = "" if overlap(copy, host) == "yes" else PairDoubt.EXTENT
                self._hazards.add(hazard)

    def _record_deferred(self) -> None:
        while self._deferred:
            self._record(*self._deferred.popleft())
        self._renewed_at.clear()

    def _record(self, call: Call, number: int, time: int, compare: bool = False) -> None:
        assert call.work
        stream, work, position = call.stream, call.work, StreamPosition(call.stream, number)
        for access in call.accesses:
            if time <= self._renewed_at.get(access.segment, 0):
                continue
            histories = self._segments[access.segment]
            recorded = RecordedAccess(access, work, position, time)
            if not (history := histories.get(stream)):
                self._fold_retired_streams(histories)
                history = histories[stream] = StreamHistory()
            if compare and len(histories) > 1:
                self._compare(histories, stream, recorded)
            if call.starts_early:
                self._compare_with_previous_kernel(history, recorded)
            history.add(recorded)

    def _fold_retired_streams(self, histories: SegmentHistories) -> None:
        """Move their accesses to one history for each host thread that waited for them."""
        for stream in histories.keys() & self._order.retired.keys():
            thread, number = self._order.retired[stream]
            folded = histories.setdefault(thread, StreamHistory())
            position = StreamPosition(thread, max(number, folded.newest))
            for recorded in reversed(list(histories.pop(stream).newest_first())):
                folded.add(replace(recorded, position=position))

    def _compare(self, histories: SegmentHistories, stream: Stream, later: RecordedAccess) -> None:
        for other, history in histories.items():
            if other != stream and history.newest > (ordered := self._order.ordered(stream, other)):
                for earlier in history.within(later.access.start, later.access.end, ordered):
                    self._judge(earlier, later, stream)

    def _compare_with_previous_kernel(self, history: StreamHistory, later: RecordedAccess) -> None:
        """For a kernel that may start before the previous one on its stream ends."""
        for earlier in history.newest_first():
            if (apart := later.position.number - earlier.position.number) > 1:
                return
            one, other = earlier.access, later.access
            is_a_kernel = not earlier.work.name.startswith("cuMem")
            meeting = overlap(one, other)
            if not apart or not is_a_kernel or meeting == "no" or only_read(one, other):
                continue
            writers = bool(one.writes), bool(other.writes)
            hazard = Hazard("overlap", earlier.work, later.work, None, writers=writers)
            if meeting == "maybe":
                hazard.doubt = PairDoubt.EXTENT
            elif not any(writers):
                hazard.doubt = doubt_of_writes(one, other)
            self._hazards.add(hazard)

    def _judge(self, earlier: RecordedAccess, later: RecordedAccess, stream: Stream) -> None:
        """For two accesses whose ranges meet, and that the program's own calls do not order."""
        order, one, other = self._order, earlier.access, later.access
        owner = self._allocations.owner(other.pointer, other.segment)
        is_newer = bool(owner and owner.time >= earlier.time)
        is_reused = bool(owner and is_newer and owner.surely_holds(other.pointer))
        is_reused &= not other.on_the_host  # the host fills such a block, and is judged for that
        is_finished = order.is_finished(earlier.position)
        pool_waited = not is_finished and order.is_seen_by_pool(earlier.position)
        if pool_waited and (is_newer or other.on_the_host):
            return  # the pool made sure that the earlier work was over before it reused the block
        if not is_reused and only_read(one, other):
            return
        doubt: PairDoubt | Literal[""]
        if is_finished:
            doubt = PairDoubt.OTHER_THREAD
        elif order.is_before_host_function(earlier.position):
            doubt = PairDoubt.HOST_FUNCTION
        elif order.may_flag_order(earlier.position.timeline, earlier.time, stream):
            doubt = PairDoubt.FLAG
        elif overlap(one, other) != "yes":
            doubt = PairDoubt.EXTENT
        else:
            doubt = "" if is_reused else doubt_of_writes(one, other)
        for each in earlier, later:
            if isinstance(its := each.position.timeline, Stream) and its.kind == "legacy":
                line, shares = (each.work.file, each.work.line), doubt in ("", PairDoubt.WRITES)
                self._legacy_lines[line] = shares or self._legacy_lines.get(line)
        self._hazards.add(
            Hazard(
                "reuse" if is_reused else "race",
                earlier.work,
                later.work,
                owner.site if owner else None,
                writers=(bool(one.writes), bool(other.writes)),
                doubt=doubt,
            )
        )


def only_read(a: BufferAccess, b: BufferAccess) -> bool:
    return a.writes is False and b.writes is False and not (a.sampled or b.sampled)


def doubt_of_writes(a: BufferAccess, b: BufferAccess) -> PairDoubt | Literal[""]:
    if a.writes is None or b.writes is None:
        return PairDoubt.WRITES
    return "" if a.writes or b.writes else PairDoubt.SAMPLED


def overlap(a: BufferAccess, b: BufferAccess) -> Literal["yes", "maybe", "no"]:
    """Whether two accesses touch a common byte.

    Ranges that meet prove nothing: two columns of a matrix lie within each other's range.
    """
    if a.end <= b.start or b.end <= a.start:
        return "no"
    apart, common = a.pointer - b.pointer, min(a.end, b.end) - max(a.start, b.start)
    for one, other in ((a, b), (b, a)):
        if one.indexed and (other.indexed or common < NEARLY_ALL * (one.end - one.start)):
            return "maybe"
    if a.step and b.step:
        finer, coarser = sorted((a.step, b.step))
        if coarser % finer == apart % finer == 0 and common >= coarser:
            return "yes"
    for one, other in ((a, b), (b, a)):
        inside = other.step and other.start <= one.pointer < other.end and apart % other.step == 0
        is_at_both = other.touches_pointer and not apart
        if one.touches_pointer and (inside or is_at_both) and not other.indexed and not one.indexed:
            return "yes"
    return "maybe"

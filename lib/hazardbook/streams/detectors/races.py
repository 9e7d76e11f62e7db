"""Unordered work on the same memory: a race, or a block that was handed out again too soon."""

from collections import defaultdict, deque
from typing import Literal

from hazardbook.streams.allocations import Allocations
from hazardbook.streams.detectors.hazards import Hazard, Hazards
from hazardbook.streams.detectors.history import History, Seen
from hazardbook.streams.events import Access, Block, Call, Stream
from hazardbook.streams.order import Order, Place

UNFILED_KEPT = 128
NEARLY_ALL = 0.99  # the ends of a watched write are not known exactly
UNKNOWN_EXTENT = "they use one allocation, and it is not known whether the same part of it"
UNKNOWN_WRITES = "it was not seen whether one of them writes"
OTHER_THREAD = "only another host thread's wait orders them"
HOST_FUNCTION = "nothing orders them, unless the host waited to hear from a host function"


class Races:
    def __init__(self, order: Order, allocations: Allocations, hazards: Hazards) -> None:
        self._order, self._allocations, self._hazards = order, allocations, hazards
        self._segments: defaultdict[int, dict[Stream, History]] = defaultdict(dict)
        # Most work comes after all before it, and is over before anything is compared with it.
        self._unfiled = deque[tuple[Call, int, int]]()  # with its number and its time
        self._forgotten_at: dict[int, int] = {}  # when, by segment
        self._loose_ends: dict[Stream, int] = {}  # the newest work that no later work comes after
        self.legacy_lines: dict[tuple[str, int], bool | None] = {}  # whether each shares data
        self.forgotten = 0  # accesses that were dropped before the host had waited for them

    def forget(self, block: Block) -> None:
        """The driver sees to it that a new allocation of its own is not in use."""
        self._segments.pop(block.address, None)
        if self._unfiled:
            self._forgotten_at[block.address] = self._order.time

    def add(self, call: Call) -> None:
        order, stream, ends, unfiled = self._order, call.stream, self._loose_ends, self._unfiled
        ends.pop(stream, None)
        while ends and ends[other := next(reversed(ends))] <= order.ordered(stream, other):
            del ends[other]
        may_race = bool(ends) or call.overtakes
        ends[stream] = number = order.count(stream)
        if may_race:
            while unfiled:
                self._file(*unfiled.popleft())
            self._forgotten_at.clear()
            return self._file(call, number, order.time, compared=True)
        unfiled.append((call, number, order.time))
        if len(unfiled) > UNFILED_KEPT:
            oldest, number, time = unfiled.popleft()
            if not order.is_over(oldest.stream, number):
                self._file(oldest, number, time)

    def _file(self, call: Call, number: int, time: int, compared: bool = False) -> None:
        assert call.work
        stream, work, place = call.stream, call.work, Place(call.stream, number)
        for access in call.accesses:
            if time <= self._forgotten_at.get(access.segment, 0):
                continue
            histories, seen = self._segments[access.segment], Seen(access, work, place, time)
            if not (history := histories.get(stream)):
                history = histories[stream] = History()
            if compared and len(histories) > 1:
                for other in [other for other in histories if other != stream]:
                    self._compare(histories, other, seen)
            if call.overtakes:
                self._overtake(history, seen)
            if dropped := history.add(seen):
                self.forgotten += not self._order.is_over(*dropped.place)

    def _overtake(self, history: History, later: Seen) -> None:
        for earlier in reversed(history.seen.values()):
            if (apart := later.place.number - earlier.place.number) > 1:
                return
            writes = bool(earlier.access.writes), bool(later.access.writes)
            is_a_kernel = not earlier.work.name.startswith("cuMem")
            if (
                apart
                and is_a_kernel
                and any(writes)
                and overlap(earlier.access, later.access) == "yes"
            ):
                self._hazards.add(Hazard("overlap", earlier.work, later.work, None, writers=writes))

    def _compare(self, histories: dict[Stream, History], other: Stream, later: Seen) -> None:
        order, stream, access = self._order, later.place.stream, later.access
        history, ordered = histories[other], order.ordered(stream, other)
        if (newest := next(reversed(history.seen.values())).place).number <= ordered:
            if order.is_over(*newest):
                del histories[other]
            return
        for earlier in history.within(access.start, access.end, ordered):
            self._judge(earlier, later)

    def _judge(self, earlier: Seen, later: Seen) -> None:
        relation = self._order.relation(earlier.place)
        pointer, writes = later.access.pointer, (earlier.access.writes, later.access.writes)
        owner = self._allocations.owner(pointer, later.access.segment)
        is_newer = bool(owner and owner.time >= earlier.time)
        is_reused = bool(owner and is_newer and owner.surely_holds(pointer))
        if relation == "by a pool" and (is_newer or later.access.on_the_host):
            return
        if writes == (False, False) and not is_reused:
            return
        if relation == "by another thread":
            doubt = OTHER_THREAD
        elif self._order.may_be_told(earlier.place):
            doubt = HOST_FUNCTION
        elif overlap(earlier.access, later.access) != "yes":
            doubt = UNKNOWN_EXTENT
        else:
            doubt = UNKNOWN_WRITES * (None in writes and not is_reused)
        for seen in earlier, later:
            if seen.place.stream.kind == "legacy":
                line, shares = (seen.work.file, seen.work.line), doubt in ("", UNKNOWN_WRITES)
                self.legacy_lines[line] = shares or self.legacy_lines.get(line)
        self._hazards.add(
            Hazard(
                "reuse" if is_reused else "race",
                earlier.work,
                later.work,
                owner.site if owner else None,
                writers=(bool(writes[0]), bool(writes[1])),
                doubt=doubt,
            )
        )


def overlap(a: Access, b: Access) -> Literal["yes", "maybe", "no"]:
    """Bounds alone prove nothing: two columns of a matrix lie within each other's."""
    if a.end <= b.start or b.end <= a.start:
        return "no"
    apart, common = a.pointer - b.pointer, min(a.end, b.end) - max(a.start, b.start)
    for one, other in ((a, b), (b, a)):
        if one.picked and (other.picked or common < NEARLY_ALL * (one.end - one.start)):
            return "maybe"
    if a.step and b.step:
        finer, coarser = sorted((a.step, b.step))
        if coarser % finer == apart % finer == 0 and common >= coarser:
            return "yes"
    for one, other in ((a, b), (b, a)):
        inside = other.step and other.start <= one.pointer < other.end and apart % other.step == 0
        is_at_both = other.anchored and not apart
        if one.anchored and (inside or is_at_both) and not other.picked and not one.picked:
            return "yes"
    return "maybe"

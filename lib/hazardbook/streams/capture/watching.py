"""Which of its pointers a kernel writes through. Work runs one piece at a time, to tell whose."""

import ctypes
import threading
from collections import Counter
from dataclasses import dataclass, field
from itertools import pairwise

from hazardbook.streams.allocations import Allocations
from hazardbook.streams.capture import driver
from hazardbook.streams.capture.cupti import driver as library
from hazardbook.streams.capture.pointers import Pointer
from hazardbook.streams.capture.probe import REGIONS, WORD, Change, Probe, Region, is_idle
from hazardbook.streams.events import Access

# In seconds: for work that is ahead, for the work itself, and for either while some is overdue.
FOR_ITS_TURN, FOR_ITS_END, WHILE_OVERDUE = 1.0, 0.25, 0.02
RELAXED = 2  # the capture mode in which our calls do not spoil another stream's capture
CHUNK_CELLS = 8  # a run of changes that is at least this long may be one chunk of many
_probes: dict[int, Probe] = {}  # by context


@dataclass
class Watch:
    """One piece of work, from its call to its return."""

    stream: int
    kernel: bytes
    accesses: list[Access]
    slots: dict[int, int]  # for each access that alone can change its block: its parameter
    regions: dict[int, Region] = field(default_factory=dict)  # likewise, by index
    has_the_turn: bool = False


class Watcher:
    def __init__(self, allocations: Allocations) -> None:
        self._allocations = allocations
        self._turn = threading.Lock()
        self._overdue: set[int] = set()  # streams whose work has outlasted our patience
        self._outputs: set[tuple[bytes, int]] = set()  # parameters that were seen to be written

    def accesses(self, pointers: list[Pointer]) -> list[Access]:
        """Of work that is not watched."""
        return [access for access, _, _ in self._located(pointers)]

    def _located(self, pointers: list[Pointer]) -> list[tuple[Access, driver.Segment, Pointer]]:
        found = []
        surest_last = sorted(pointers, key=lambda pointer: pointer.is_sure)
        for pointer in {each[:4]: each for each in surest_last}.values():
            if pointer.address and (segment := driver.segment(pointer.address)):
                address = pointer.address
                start, end = pointer.bounds or (
                    address,
                    self._allocations.end(address, segment.start, segment.end),
                )
                known = pointer.writes, pointer.step, pointer.is_sure, segment.on_the_host
                access = Access(address, segment.start, start, end, *known)
                found.append((access, segment, pointer))
        return found

    def take_the_turn(self) -> bool:
        return self._turn.acquire(timeout=FOR_ITS_END)

    def end_the_turn(self) -> None:
        self._turn.release()

    def forget(self, stream: int) -> None:
        self._overdue.discard(stream)

    def before(self, context: int, stream: int, kernel: bytes, pointers: list[Pointer]) -> Watch:
        watch = Watch(stream, kernel, [], {}, has_the_turn=bool(pointers) and self.take_the_turn())
        mode = _capture_mode(RELAXED)
        try:
            if context not in _probes:  # as early as can be: loading it waits for running kernels
                _probes[context] = Probe()
            is_ready = watch.has_the_turn and self._settles(stream, FOR_ITS_TURN)
            located = self._located(pointers)
            watch.accesses = [access for access, _, _ in located]
            if is_ready:
                self._choose_regions(watch, located, pointers, _probes[context].device)
                if not self._look(_probes[context], watch):
                    watch.regions = {}
        except BaseException:
            if watch.has_the_turn:
                self.end_the_turn()
            raise
        finally:
            _capture_mode(mode)
        return watch

    def after(self, context: int, watch: Watch) -> tuple[Access, ...]:
        if not watch.has_the_turn:
            return tuple(watch.accesses)
        mode, probe = _capture_mode(RELAXED), _probes[context]
        try:
            is_over = bool(watch.accesses) and self._settles(watch.stream, FOR_ITS_END)
            if is_over and self._look(probe, watch):
                self._learn(watch, probe.changes(list(watch.regions.values())))
        finally:
            _capture_mode(mode)
            self.end_the_turn()
        return tuple(watch.accesses)

    def _look(self, probe: Probe, watch: Watch) -> bool:
        patience = WHILE_OVERDUE if self._overdue else FOR_ITS_END
        return bool(watch.regions) and probe.look(list(watch.regions.values()), patience)

    def _settles(self, stream: int, patience: float) -> bool:
        if self._overdue:
            self._overdue = {each for each in self._overdue if not is_idle(each, 0)}
        if stream in self._overdue:
            return False
        if not is_idle(stream, WHILE_OVERDUE if self._overdue else patience):
            self._overdue.add(stream)
        return stream not in self._overdue

    def _choose_regions(
        self,
        watch: Watch,
        located: list[tuple[Access, driver.Segment, Pointer]],
        pointers: list[Pointer],
        device: int,
    ) -> None:
        """Where only its start is known, a region ends at the launch's next pointer."""
        times, starts = Counter(p.address for p in pointers), sorted({p.address for p in pointers})
        following = dict(pairwise(starts))
        for n, (access, segment, pointer) in enumerate(located):
            if access.writes is None and segment.device == device and len(watch.regions) < REGIONS:
                end = min(access.end, segment.end)
                if not pointer.bounds:
                    end = min(end, following.get(access.pointer, end))
                if access.start < access.pointer and driver.segment(access.start) != segment:
                    continue
                watch.regions[n] = Region.covering(access.start, end)
                others = (each for each, _, _ in located if each is not access)
                meets = any(each.start < access.end and access.start < each.end for each in others)
                if watch.kernel and times[access.pointer] == 1 and access.anchored and not meets:
                    watch.slots[n] = pointer.slot

    def _learn(self, watch: Watch, changes: list[Change | None]) -> None:
        # A kernel that writes only a later chunk was given an offset, which it may also read at.
        displaced = [_is_displaced(change) for change in changes]
        for n, change, is_displaced in zip(watch.regions, changes, displaced, strict=True):
            access, output = watch.accesses[n], (watch.kernel, watch.slots.get(n, -1))
            if change and n in watch.slots:
                self._outputs.add(output)
            if not change:  # though it may have written what was there already
                anchored = access.anchored and (bool(access.step) or not any(displaced))
                access = access._replace(writes=output in self._outputs, anchored=anchored)
            elif access.step and not is_displaced:
                access = access._replace(writes=True)
            else:
                start = change.start if is_displaced else access.start
                is_solid = change.is_solid and (is_displaced or not change.cells_before)
                access = access._replace(
                    start=start,
                    end=min(change.end, access.end),
                    writes=True,
                    step=max(access.step, WORD) * is_solid,
                    anchored=access.anchored and not is_displaced,
                )
            watch.accesses[n] = access


def _is_displaced(change: Change | None) -> bool:
    return bool(
        change and change.is_solid and min(change.cells_before, change.cells) >= CHUNK_CELLS
    )


def _capture_mode(mode: int) -> int:
    """Sets this thread's, and returns what it was."""
    exchanged = ctypes.c_int(mode)
    library().cuThreadExchangeStreamCaptureMode(ctypes.byref(exchanged))
    return exchanged.value

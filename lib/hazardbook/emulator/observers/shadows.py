"""Shadow memory: what an observer remembers about each cell of a buffer."""

from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby
from typing import Any

import numpy as np

from hazardbook.emulator.arithmetic import SMALL
from hazardbook.emulator.clocks import NOTHING
from hazardbook.emulator.events import MemoryAccess
from hazardbook.emulator.memory import Buffer, zeros
from hazardbook.emulator.observers.access_log import AccessLog
from hazardbook.emulator.ordering import LATEST_TIME, Ordering
from hazardbook.emulator.threads import Indices, Mask, has_any

WIDEST_CELL = 16  # bytes
HUGE, PIECE = 2**28, 64  # bytes
MOST_PENDING = 2**21  # entries that wait to be folded into a shadow
ACCESS_OVERHEAD = 64  # keeping an access takes as much memory as this many of its entries
REVERSED_IDS = (1 << 63) - 1 ^ LATEST_TIME


@dataclass(slots=True)
class Cells:
    """An access as the cells that it touches. A wide access has several entries for a thread."""

    access: MemoryAccess
    numbers: Indices
    threads: Indices

    def each(self, per_element: Any) -> Any:
        """Give each entry the value of the access's element that it is part of."""
        span = len(self.numbers) // len(self.access.threads)
        return per_element if span == 1 else per_element.repeat(span)


class Shadow:
    """Layers of values for one buffer. A cell is as wide as the narrowest access so far."""

    def __init__(self, buffer: Buffer) -> None:
        self._pitch, self._size = buffer.pitch, len(buffer.data)
        self.shift = WIDEST_CELL.bit_length() - 1
        self._layers: dict[object, Any] = {}
        # Only the pieces of a huge buffer that are touched get a shadow, in the order of that.
        self._pieces: dict[int, int] | None = None
        if buffer.space == "global" and self._size > HUGE:
            self._pieces, self._size = {}, 2**20

    def layer(self, name: object, dtype: Any = np.int64) -> Any:
        """Ask for it after `cells`, which can replace it with a finer or a longer one."""
        if name not in self._layers:
            self._layers[name] = zeros((self._size >> self.shift) + 1, dtype)
        return self._layers[name]

    def numbers(self, offsets: Indices) -> Indices:
        """The cell that holds each of these bytes."""
        if self._pieces is None:
            return offsets >> SMALL[self.shift]
        pieces, which = np.unique(offsets // PIECE, return_inverse=True)
        places = np.array([self._pieces.setdefault(p, len(self._pieces)) for p in pieces.tolist()])
        if len(self._pieces) * PIECE > self._size:
            short, self._layers, self._size = self._layers, {}, 2 * len(self._pieces) * PIECE
            for name, old in short.items():
                self.layer(name, old.dtype)[: len(old)] = old
        return places[which] * PIECE + offsets % PIECE >> self.shift

    def clear(self, name: object, copies: Indices) -> None:
        """Zero a layer for some of a shared or local variable's copies."""
        if name in self._layers and self._pitch:
            self._layers[name][:-1].reshape(-1, self._pitch >> self.shift)[copies] = 0

    def cells(self, access: MemoryAccess) -> Cells:
        numbers, threads = self._entries(access)
        return Cells(access, numbers, threads)

    def touched(self, access: MemoryAccess) -> Indices:
        """The numbers of its cells."""
        return self._entries(access)[0]

    def _entries(self, access: MemoryAccess) -> tuple[Indices, Indices]:
        if access.width != 1 << self.shift:
            self.fit(access.width)
        if self._pieces is not None or self.shift not in access.cells:
            numbers, threads = self.numbers(access.offsets), access.threads
            if (span := access.width >> self.shift) > 1:
                numbers = numbers.repeat(span) + _parts(span, len(threads))
                threads = threads.repeat(span)
            access.cells[self.shift] = numbers, threads
        return access.cells[self.shift]

    def fit(self, width: int) -> None:
        if (finer := self.shift - (width & -width).bit_length() + 1) > 0:
            coarse, self._layers, self.shift = self._layers, {}, self.shift - finer
            for name, old in coarse.items():
                used, new = (old != 0).nonzero()[0], self.layer(name, old.dtype)
                for part in range(1 << finer):
                    new.put((used << finer) + part, old[used], mode="clip")


@lru_cache(maxsize=16)
def _parts(span: int, elements: int) -> Indices:
    """Each cell's place in its element. NumPy is slow to broadcast over such short rows."""
    return np.tile(np.arange(span), elements)


class Shadows(dict[Buffer, Shadow]):
    """The shadow of each buffer, made when it is first needed."""

    def __missing__(self, buffer: Buffer) -> Shadow:
        return self.setdefault(buffer, Shadow(buffer))


class Accessors:
    """Those who have made one kind of access to a buffer's cells, such as reading them.

    Two stamps are kept for each cell: those of the lowest and of the highest thread that barriers
    do not order before a later one. Whichever thread comes next, one of the two is as far from it
    as any. Most reads are followed by a barrier before any write, so accesses are folded into the
    shadow only when someone asks.

    Two are enough only where all order comes from barriers. So a kernel that can pass clocks
    between threads also gets a `log` of all the accesses.
    """

    def __init__(self, shadow: Shadow, ordering: Ordering, in_grid: bool, logs: bool) -> None:
        self.log = AccessLog(shadow, ordering, in_grid) if logs else None
        self._shadow, self._ordering, self._in_grid = shadow, ordering, in_grid
        self._pending: list[tuple[int, MemoryAccess]] = []  # each with its epoch
        self._entries = self._latest_folded = 0
        self.latest = 0  # the time of the last access
        self._names = object(), object()

    def add(self, access: MemoryAccess) -> None:
        if self.latest < self._ordering.horizon(self._in_grid):
            self._pending, self._entries = [], 0
        self._pending.append((self._ordering.epoch, access))
        self._shadow.fit(access.width)
        self.latest = access.time
        self._entries += len(access.threads) + ACCESS_OVERHEAD
        if self._entries > MOST_PENDING:
            self.fold()

    def at(self, cells: Cells) -> list[Indices]:
        self.fold()
        if self._latest_folded < self._ordering.horizon(self._in_grid):
            return []
        if not np.count_nonzero(highest := self._shadow.layer(self._names[0])[cells.numbers]):
            return []
        lowest = self._shadow.layer(self._names[1])[cells.numbers] ^ REVERSED_IDS
        outer = [highest, lowest] if has_any(highest != lowest) else [highest]
        if self.log and (asking := self._ordered_by_clocks(cells, outer)).any():
            return [*outer, self.log.unordered(cells, asking)]
        return outer

    def _ordered_by_clocks(self, cells: Cells, outer: list[Indices]) -> Mask:
        """Where are both outer accesses ordered before this one, and not by barriers alone?"""
        ordering, threads, strong = self._ordering, cells.threads, cells.access.node.access.strong
        asking = (ordering.newest_clocks(threads, strong) != NOTHING) & (outer[0] != 0)
        if asking.any():
            asking &= np.any([self._unordered(stamps, threads) for stamps in outer], axis=0)
        for stamps in outer if asking.any() else ():
            asking &= ~ordering.unordered(stamps, threads, self._in_grid, strong)
        return asking

    def forget(self, cells: Cells) -> None:
        if self.log:
            self.log.forget(cells)
        for name in self._names:
            self._shadow.layer(name)[cells.numbers] = 0

    def fold(self) -> None:
        ordering, horizon = self._ordering, self._ordering.horizon(self._in_grid)
        current = (pair for pair in self._pending if pair[1].time >= horizon)
        for _, group in groupby(current, lambda pair: pair[0]):
            found = [self._shadow.cells(access) for _, access in group]
            numbers = np.concatenate([cells.numbers for cells in found])
            threads = np.concatenate([cells.threads for cells in found])
            times = np.repeat([c.access.time for c in found], [len(c.numbers) for c in found])
            self.keep(numbers, threads, ordering.stamps(threads, times))
        self._pending, self._entries = [], 0

    def keep(self, numbers: Indices, threads: Indices, stamps: Indices) -> None:
        """Put stamps into the shadow at once. They replace any that precede `threads`."""
        if self.log:
            self.log.add(numbers, stamps)
        highest, lowest = map(self._shadow.layer, self._names)
        for layer, flip in ((highest, 0), (lowest, REVERSED_IDS)):
            if self._latest_folded and np.count_nonzero(held := layer[numbers]):
                layer[numbers[~self._unordered(held ^ flip, threads)]] = 0
            np.maximum.at(layer, numbers, stamps ^ flip)
        self._latest_folded = self.latest = max(self.latest, int((stamps & LATEST_TIME).max()))

    def _unordered(self, stamps: Indices, threads: Indices) -> Mask:
        return self._ordering.unordered_by_barriers(stamps, threads, self._in_grid)

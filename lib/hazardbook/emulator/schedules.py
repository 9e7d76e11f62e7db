"""Schedules: which of the threads that can run go next."""

from collections.abc import Callable
from operator import attrgetter
from typing import Protocol

import numpy as np

from hazardbook.emulator.events import Observer
from hazardbook.emulator.executable import Segment
from hazardbook.emulator.threads import BLOCK_BITS, WARP, WARP_BITS, Indices, Mask, Threads
from hazardbook.ir.ssa import Node

Ready = dict[Segment, Mask]  # the threads that can run, by the segment that they are at
_position = attrgetter("position")


class Schedule(Protocol):
    """The order in which warps run. Every order is one that a GPU may choose."""

    def take(self, ready: Ready, threads: Threads) -> tuple[Segment, Mask]:
        """Remove from `ready` the threads that run next, and return them with their segment."""


class Lockstep:
    """All warps of all resident blocks run each instruction together. This is the fastest."""

    def take(self, ready: Ready, threads: Threads) -> tuple[Segment, Mask]:
        if len(ready) == 1:
            return ready.popitem()
        segment = min(ready, key=_position)
        return segment, ready.pop(segment)


class Shuffled:
    """Warps overtake each other at random, in the same way whenever the seed is the same."""

    GROUPS, MEAN_SEGMENTS_BETWEEN_SHUFFLES = 4, 16

    def __init__(self, seed: int) -> None:
        self._random = np.random.default_rng(seed)
        self._ranks: Indices = None

    def take(self, ready: Ready, threads: Threads) -> tuple[Segment, Mask]:
        if self._ranks is None or not self._random.integers(self.MEAN_SEGMENTS_BETWEEN_SHUFFLES):
            self._ranks = self._random.integers(self.GROUPS, size=threads.count // WARP).repeat(
                WARP
            )
        return take_by_rank(ready, self._ranks)


class Alternate:
    """Every other warp runs ahead: those whose block and warp numbers add up to this parity."""

    def __init__(self, parity: int) -> None:
        self._parity = parity

    def take(self, ready: Ready, threads: Threads) -> tuple[Segment, Mask]:
        ids = threads.ids
        return take_by_rank(ready, (ids >> BLOCK_BITS ^ ids >> WARP_BITS ^ self._parity) & 1)


class Delaying(Observer):
    """Some threads stop before one instruction, and go on only when no other thread can run.

    `is_late` picks those threads by their ids. The others keep in lockstep. Pass it to a launch as
    an observer too, so that it can wake the threads that wait for a flag or an mbarrier.
    """

    def __init__(self, node: Node, is_late: Callable[[Indices], Mask]) -> None:
        self._node, self._is_late, self._progress = node, is_late, 0

    def take(self, ready: Ready, threads: Threads) -> tuple[Segment, Mask]:
        segment = min(ready, key=lambda each: each.position)
        if segment.block is self._node.block and self._node in segment.nodes:
            if len(ready) == 1 and self._progress != self.machine.progress:
                self._progress = self.machine.progress
                self.machine.wake_waiters()
            late = ready[segment] & self._is_late(threads.ids)
            if late.any() and (early := ready[segment] ^ late).any():
                ready[segment] = late
                return segment, early
            if late.any() and len(ready) > 1:
                segment = min(ready.keys() - {segment}, key=lambda each: each.position)
        return segment, ready.pop(segment)


def take_by_rank(ready: Ready, ranks: Indices) -> tuple[Segment, Mask]:
    """The threads of the lowest rank run until they have to wait."""
    lowest = {segment: int(ranks[mask].min()) for segment, mask in ready.items()}
    segment = min(ready, key=lambda each: (lowest[each], each.position))
    chosen = ready[segment] & (ranks == lowest[segment])
    if (rest := ready.pop(segment) ^ chosen).any():
        ready[segment] = rest
    return segment, chosen

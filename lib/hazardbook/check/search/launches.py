"""The launches that the search tries: what is known of each, with the rest made up."""

import math
from collections.abc import Hashable, Iterator
from typing import Literal, NamedTuple

from hazardbook.emulator.memory import MOST_SHARED
from hazardbook.emulator.threads import WARP, Launch
from hazardbook.ir.flow import Block, Loop
from hazardbook.ir.instructions import Shape
from hazardbook.launches import KnownLaunch

FEW = 3  # the least size that is tried
NOTHING_KNOWN = KnownLaunch("stated")
ORIGIN: Shape = (0, 0, 0)


class Change(NamedTuple):
    """One input that has a value of its own, chosen so that a branch goes the other way."""

    input: Hashable  # see `KernelSlice.input_of`
    bits: int
    is_a_size: bool  # whether it is an integer of more than one byte


class TrialLaunch(NamedTuple):
    """A launch that the search tries, of which one block is run."""

    known: KnownLaunch
    shape: Shape  # of the block
    size: int  # the value of every integer argument that is not known
    grid: Shape
    position: Shape = ORIGIN  # of the block that is run
    switches: int = 1  # the value of every argument of one byte
    changed: tuple[Change, ...] = ()
    limits: frozenset[tuple[Hashable, int]] = frozenset()  # the most that some inputs may be
    apart: Literal[-1, 0, 1] = 0  # unless it is 0, the integers all differ, and fall or rise
    data: Literal["small", "zero", "wide"] = "small"  # the numbers in global memory
    finishes: frozenset[Loop] = frozenset()  # the long loops that are given the time to end
    # The blocks that threads are sent to, once each, where only other data would lead there.
    detours: frozenset[Block] = frozenset()

    @property
    def threads(self) -> int:
        return math.prod(self.shape)

    @property
    def one_block(self) -> Launch:
        return Launch((1, 1, 1), self.shape, MOST_SHARED)

    def thread(self, number: int) -> str:
        return self.one_block.thread_name(number)

    @property
    def is_round(self) -> bool:
        """Are its sizes whole multiples of the block? Hardly any kernel rules those out."""
        sizes = self.size, *(each.bits for each in self.changed if each.is_a_size)
        return not self.apart and all(size > 0 and size % self.threads == 0 for size in sizes)

    @property
    def is_ragged(self) -> bool:
        """Do its sizes end in the middle of the block, and allow a loop more than a few passes?"""
        return self.size > FEW and self.size % self.threads != 0

    @property
    def is_usual(self) -> bool:
        """Do all of its made-up arguments have one value?"""
        return not (self.changed or self.apart or self.detours)

    @property
    def is_empty(self) -> bool:
        """Has it a size of zero, or less?"""
        return any(each.is_a_size and each.bits <= 0 for each in self.changed)

    @property
    def special_inputs(self) -> set[Hashable]:
        """Those that have a value or a limit of their own."""
        return {each.input for each in self.changed} | {input for input, _ in self.limits}

    def with_least_sizes(self) -> "TrialLaunch":
        """The same launch, in which each size that has a limit is 1."""
        return self._replace(limits=frozenset((input, 1) for input, _ in self.limits))

    def at(self, axis: int, index: int) -> "TrialLaunch":
        """The same launch, in which another block is run. A made-up grid grows to hold it."""
        position, grid = list(self.position), list(self.grid)
        position[axis], grid[axis] = index, max(grid[axis], index + 1)
        return self._replace(position=tuple(position), grid=tuple(grid))


def round_launch(known: KnownLaunch, shape: Shape) -> TrialLaunch:
    return TrialLaunch(known, shape, 2 * math.prod(shape), known.grid or (1, 1, 1))


def usual_launches(launch: TrialLaunch, first_grid: Shape) -> Iterator[TrialLaunch]:
    """A round launch, then sizes that end in the middle of a warp, and few passes of any loop."""
    known, threads = launch.known, launch.threads
    yield launch._replace(grid=known.grid or first_grid)
    yield launch._replace(size=threads // 4 + 5, switches=0)
    yield launch._replace(size=FEW)
    second = launch if known.grid and known.grid[0] == 1 else launch.at(0, 1)
    yield second._replace(size=4 * threads, switches=0)
    yield launch._replace(size=threads + WARP + 5)

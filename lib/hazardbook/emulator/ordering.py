"""Happens-before: which earlier accesses are ordered before what a thread does now.

Time counts memory instructions, and a *stamp* is an access's thread and time in one number. Two
kinds of synchronisation are so common that each is kept as a plain time: a barrier that the whole
block meets at, and a `__syncwarp` of a whole warp. Everything else passes clocks between threads.

Between blocks, order comes from a release and an acquire, as in PTX's memory model. Three things
that working code relies on are allowed beyond that model:

- The fence may be run by another thread of the block, on the other side of a barrier. A shuffle or
  a vote does as well for that, although it orders none of the lanes' own accesses.
- A thread that has seen a flag needs no fence before a *volatile or atomic* access, which does not
  go through L1. Taking a lock is stricter: what a compare-and-swap has seen counts only after one.
- Such an access passes on what the flag had released to the grid, as when the last block to come
  to a hand-written barrier lets the others go.

A `.relaxed` arrival at a cluster's barrier or at an mbarrier passes on only what a fence before it
has released, and what a `.relaxed` wait has seen counts only after a fence.

An atomic whose result is unused has seen nothing, and one that leaves its word as it was cannot be
seen. So neither orders anything, whichever came first in this run.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from hazardbook.emulator.arithmetic import SMALL, for_arrays
from hazardbook.emulator.clocks import NOTHING, Clocks
from hazardbook.emulator.events import MemoryAccess
from hazardbook.emulator.memory import Buffer
from hazardbook.emulator.threads import (
    BLOCK_BITS,
    WARP,
    WARP_BITS,
    Indices,
    Mask,
    Threads,
    for_each,
    grouped,
    has_any,
)
from hazardbook.emulator.violations import Unsupported
from hazardbook.ir.effects import Fence

TIME_BITS = 28
LATEST_TIME = (1 << TIME_BITS) - 1
_TIME_BITS, _LATEST_TIME = for_arrays(TIME_BITS), for_arrays(LATEST_TIME)
BLOCK_SCOPES = ("cta", "cluster")  # each block is a cluster of its own

# The clocks that each thread has.
ACQUIRED = 0  # orders all of its accesses
OBSERVED = 1  # orders its strong accesses
AWAITS_BLOCK_FENCE, AWAITS_GRID_FENCE = 2, 3  # seen, and acquired by the next such fence
RELEASED_TO_BLOCK, RELEASED_TO_GRID = 4, 5  # what its next strong write passes on
INITIALISED = 6  # from `fence.mbarrier_init`. It orders only the initialisation of mbarriers
Knowledge = tuple[int, ...]  # one of each
NO_KNOWLEDGE: Knowledge = (NOTHING,) * 7


@dataclass(slots=True)
class _Flag:
    """What has been released through one word: to the whole grid, and to each block's own."""

    to_grid: int = NOTHING
    to_block: dict[int, int] = field(default_factory=dict)


class Ordering:
    """The happens-before relation of one launch."""

    def __init__(self, threads: Threads) -> None:
        self._threads, self.clocks = threads, Clocks()
        self.now = 1
        self.epoch = 0  # goes up with each barrier and __syncwarp
        # For each thread, when its whole block last met, and when its whole warp did.
        self.block_met = np.ones(threads.count, np.int64)
        self.warp_met = np.zeros(threads.count, np.int64)
        # Its last `__syncwarp` of some neighbouring lanes: when, and with which. Its clock says
        # the same, but is far slower to ask.
        self._part_met: Any = None
        self.all_blocks_met = self.grid_met = 1  # the least of `block_met`, and a grid's barrier
        self._in_step = True  # whether `block_met` is the same for all
        self._known: Any = None  # a row for each of a thread's clocks, once there are any
        self._has_fenced = False
        self._global_flags: dict[Buffer, dict[int, _Flag]] = {}  # by offset
        self._shared_flags: dict[Buffer, dict[int, _Flag]] = {}

    def tick(self) -> int:
        if self.now == LATEST_TIME:
            raise Unsupported(f"it runs over {LATEST_TIME:,} memory instructions")
        self.now += 1
        return self.now - 1

    def horizon(self, in_grid: bool) -> int:
        """Barriers order every access before this time before all that any thread does now."""
        return self.grid_met if in_grid else self.all_blocks_met

    def stamps(self, threads: Indices, time: Any) -> Indices:
        return self._threads.ids[threads] << _TIME_BITS | time

    def unordered_by_barriers(self, stamps: Indices, threads: Indices, in_grid: bool) -> Mask:
        """`in_grid` says that the memory is one that other blocks can reach."""
        times = stamps & _LATEST_TIME
        loose = times >= (self.all_blocks_met if self._in_step else self.block_met[threads])
        if not (in_grid or has_any(loose)):
            return loose
        apart = stamps >> _TIME_BITS ^ self._threads.ids[threads]
        if in_grid:
            loose |= (apart >= 1 << BLOCK_BITS) & (times >= self.grid_met)
        loose &= apart.astype(bool)
        if has_any(loose):
            loose &= (apart >= SMALL[WARP]) | (times >= self.warp_met[threads])
            if self._part_met is not None:
                met, lanes = self._part_met[:, threads]
                lane = stamps >> TIME_BITS & WARP - 1
                loose &= (apart >= WARP) | (times >= met) | (lanes >> lane & 1 == 0)
        return loose

    def unordered(
        self, stamps: Indices, threads: Indices, in_grid: bool, strong: bool = False
    ) -> Mask:
        """For each stamp: does nothing order it before what the thread beside it does now?"""
        return self._unordered(stamps, threads, in_grid, (ACQUIRED, OBSERVED)[: 1 + strong])

    def unordered_initialisations(self, stamps: Indices, threads: Indices) -> Mask:
        """As `unordered`, for the stamps of `mbarrier.init`."""
        return self._unordered(stamps, threads, False, (ACQUIRED, INITIALISED))

    def _unordered(
        self, stamps: Indices, threads: Indices, in_grid: bool, rows: tuple[int, ...]
    ) -> Mask:
        loose = self.unordered_by_barriers(stamps, threads, in_grid)
        for row in rows if self._known is not None else ():
            if len(entries := loose.nonzero()[0]):
                clocks, own = self._known[row, threads[entries]], stamps[entries]
                loose[entries] = ~self.clocks.know(clocks, own >> TIME_BITS, own & LATEST_TIME)
        return loose

    def newest_clocks(self, threads: Indices, strong: bool) -> Indices:
        """For each thread, the newest of the clocks that order its access."""
        if self._known is None:
            return np.zeros(len(threads), np.int64)
        return self._known[: 1 + strong, threads].max(axis=0)

    def start_blocks(self, started: Mask) -> None:
        self._set_block_met(started)
        if self._known is not None:
            self._known[:, started] = NOTHING
        per_slot = self._threads.per_slot
        for buffer, flags in self._shared_flags.items():
            for word in [word for word in flags if started[word // buffer.pitch * per_slot]]:
                del flags[word]

    def meet_as_blocks(self, blocks: Mask) -> None:
        """`blocks` has every thread of each block whose live threads have all met."""
        self._set_block_met(blocks)
        if self._has_fenced:
            members = blocks.nonzero()[0]
            self._pool(members, members - self._threads.in_block[members])
        elif self._known is not None:
            self._known[:, blocks] = NOTHING  # the barrier orders all that these clocks did

    def meet_as_warps(self, warps: Mask) -> None:
        self.epoch += 1
        self.warp_met[warps] = self.now
        if self._known is not None:
            members = warps.nonzero()[0]
            self._pool(members, members & -WARP)

    def meet_as_lanes(self, members: Indices, lanes: Indices) -> None:
        """Parts of warps meet. `lanes` has, for each of the threads, the mask of its part."""
        self.epoch += 1
        if self._part_met is None:
            self._part_met = np.zeros((2, self._threads.count), np.int64)
        has_no_gap = (lanes + (lanes & -lanes)) & lanes == 0  # `Accessors` relies on that
        self._part_met[0, members], self._part_met[1, members] = self.now, lanes * has_no_gap
        self._pool(members, leaders := _first_lanes(members, lanes))
        leads, acquired = members == leaders, self._known[ACQUIRED]
        acquired[members[leads]] = self._clocks_of(members[leads], lanes[leads], ACQUIRED)
        acquired[members] = acquired[leaders]

    def exchange(self, going: Mask, lanes: Any) -> None:
        """Lanes meet at a shuffle or a vote, and pass on what they have released or acquired."""
        if self._has_fenced:
            members = going.nonzero()[0]
            self._pool(members, _first_lanes(members, for_each(lanes, members)))

    def meet_as_grid(self) -> None:
        self.grid_met = self.now
        self.meet_as_blocks(np.ones(self._threads.count, bool))

    def _set_block_met(self, blocks: Mask) -> None:
        self.epoch += 1
        self.block_met[blocks] = self.now
        others = self._threads.live & ~blocks
        self.all_blocks_met = int(self.block_met[others].min()) if has_any(others) else self.now
        self._in_step = self.all_blocks_met == self.now

    def _pool(self, members: Indices, leaders: Indices) -> None:
        """Let all the members that have the same leader know what any of them does."""
        for known in filter(np.count_nonzero, self._rows()[: None if self._has_fenced else 1]):
            own = known[members]
            if len(uneven := (own != known[leaders]).nonzero()[0]):
                for leader, group in grouped(leaders[uneven]):
                    known[leader] = self.clocks.join(
                        int(known[leader]), *own[uneven[group]].tolist()
                    )
                known[members] = known[leaders]

    def gather(self, threads: Indices) -> Knowledge:
        """All that these threads of one block have done, and all that they know of."""
        warps = threads >> WARP_BITS
        firsts = np.append(True, warps[1:] != warps[:-1]).nonzero()[0]
        lanes = np.add.reduceat(1 << self._threads.lane[threads], firsts)
        own = self._clocks_of(threads[firsts], lanes, ACQUIRED).tolist()
        acquired, *others = self._known[: None if self._has_fenced else 1, threads].tolist()
        rest = [self.clocks.join(*row) for row in others] or NO_KNOWLEDGE[1:]
        return self.clocks.join(*own, *acquired), *rest

    def arrival(self, threads: Indices, relaxed: bool) -> Knowledge:
        """What these threads of one block pass on by arriving at a barrier or an mbarrier."""
        if not relaxed:
            return self.gather(threads)
        fenced = self._rows()[RELEASED_TO_BLOCK:, threads].tolist()
        to_block, to_grid, initialised = (self.clocks.join(*row) for row in fenced)
        return to_block, NOTHING, NOTHING, NOTHING, to_block, to_grid, initialised

    def _clocks_of(self, threads: Indices, lanes: Indices, last_row: int) -> Indices:
        """For each thread, a clock of what these lanes of its warp have done, and of its rows."""
        times = self.warp_met[threads], self.block_met[threads]
        parents = self._rows()[: last_row + 1, threads]
        return self.clocks.make(self.now, self._threads.ids[threads], lanes, *times, parents)

    def merge(self, one: Knowledge, other: Knowledge) -> Knowledge:
        return tuple(map(self.clocks.join, one, other))

    def teach(self, threads: Indices, knowledge: Knowledge, relaxed: bool = False) -> None:
        """These threads have waited for arrivals that passed this on."""
        if relaxed:
            self._has_fenced = True
            return self._learn(AWAITS_BLOCK_FENCE, threads, knowledge[ACQUIRED])
        for row, clock in enumerate(knowledge):
            self._learn(row, threads, clock)

    def _learn(self, row: int, threads: Indices, clocks: Any) -> None:
        if np.count_nonzero(clocks):
            known = self._rows()[row]
            known[threads] = self.clocks.join_each(known[threads], clocks)

    def _rows(self) -> Any:
        if self._known is None:
            self._known = np.zeros((len(NO_KNOWLEDGE), self._threads.count), np.int64)
        return self._known

    def fence(self, fence: Fence, threads: Indices) -> None:
        to_grid, known = fence.scope not in BLOCK_SCOPES, self._rows()
        if fence.limited_to == "init":
            known[INITIALISED, threads] = self._own_clocks(threads)
            return
        self._has_fenced = True
        for row in (AWAITS_BLOCK_FENCE, AWAITS_GRID_FENCE)[: fence.acquires * (1 + to_grid)]:
            self._learn(ACQUIRED, threads, known[row, threads])
            known[row, threads] = NOTHING
        if fence.releases:
            clocks = self._own_clocks(threads)
            for row in (RELEASED_TO_BLOCK, RELEASED_TO_GRID)[: 1 + to_grid]:
                known[row, threads] = clocks

    def _own_clocks(self, threads: Indices) -> Indices:
        """For each thread, a clock of all that it has done and seen."""
        return self._clocks_of(threads, 1 << self._threads.lane[threads], OBSERVED)

    def communicate(self, access: MemoryAccess, wrote: Mask | None = None) -> None:
        """Pass clocks through the words of a strong access. `wrote` says who changed its word."""
        effect, threads, is_global = (
            access.node.access,
            access.threads,
            access.buffer.space == "global",
        )
        flags = (self._global_flags if is_global else self._shared_flags).setdefault(
            access.buffer, {}
        )
        if not (flags or effect.releases or (effect.writes and self._has_fenced)):
            return
        self._has_fenced = True
        released = np.zeros((2, len(threads)), np.int64)
        writers = slice(None) if wrote is None else wrote
        if effect.releases:
            released[:, writers] = self._own_clocks(threads[writers])
        elif effect.writes:
            released[:, writers] = self._known[RELEASED_TO_BLOCK:INITIALISED, threads[writers]]
        reaches_grid = is_global and effect.scope not in BLOCK_SCOPES
        released[1] *= reaches_grid
        words, blocks = access.offsets.tolist(), self._threads.ids[threads] >> BLOCK_BITS
        if not effect.reads:  # a store ends the release sequence, and an atomic continues it
            for word in flags.keys() & words:
                del flags[word]
        if flags.keys().isdisjoint(words) and not np.count_nonzero(released):
            return
        seen = self._pass_through(flags, words, blocks.tolist(), released)
        if effect.reads and (access.node.users or access.node.op == "load"):
            self._observe(access, seen[0], seen[1] * reaches_grid)

    def _pass_through(
        self, flags: dict[int, _Flag], words: list[int], blocks: list[int], released: Any
    ) -> Any:
        """Each thread in turn sees what is in its word's flag, and adds what it has released."""
        clocks, empty, in_block, in_grid = self.clocks, _Flag(), [], []
        for word, block, to_block, to_grid in zip(words, blocks, *released.tolist(), strict=True):
            flag = flags.get(word, empty)
            in_block.append(flag.to_block.get(block, NOTHING))
            in_grid.append(flag.to_grid)
            if to_block or to_grid:
                if flag is empty:
                    flag = flags[word] = _Flag()
                flag.to_block[block] = clocks.join(in_block[-1], to_block)
                flag.to_grid = clocks.publish(clocks.join(flag.to_grid, to_grid))
        return np.array([in_block, in_grid])

    def _observe(self, access: MemoryAccess, in_block: Indices, in_grid: Indices) -> None:
        effect, threads = access.node.access, access.threads
        for clocks, row in ((in_block, AWAITS_BLOCK_FENCE), (in_grid, AWAITS_GRID_FENCE)):
            if effect.acquires or access.buffer.space == "shared":  # which has no cache to be stale
                self._learn(ACQUIRED, threads, clocks)
            else:
                self._learn(row, threads, clocks)
                if effect.update != "cas":
                    self._learn(OBSERVED, threads, clocks)
        if effect.update != "cas":
            self._learn(RELEASED_TO_GRID, threads, in_grid)

    def awaits_a_fence(self, stamp: int, thread: int) -> bool:
        """Would a fence in this thread, before its access, have ordered it after the stamp?"""
        if not self._has_fenced:
            return False
        seen = self._rows()[AWAITS_BLOCK_FENCE : AWAITS_GRID_FENCE + 1, thread].tolist()
        stamps, summary = np.array([stamp]), self.clocks.summary(self.clocks.join(*seen))
        return bool(summary.knows(stamps >> TIME_BITS, stamps & LATEST_TIME)[0])


def _first_lanes(threads: Indices, lanes: Indices) -> Indices:
    """For each thread, the first of these lanes of its warp."""
    return (threads & -WARP) + np.bitwise_count((lanes & -lanes) - 1)

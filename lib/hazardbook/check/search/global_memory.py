"""Global memory in a trial launch: which thread touches which byte, and the races among them.

It holds no data, since all that is loaded from it is made up. A block's accesses are kept as plain
lists of addresses. They are compared with each other whenever the block is about to synchronise,
and with those of a neighbouring block once both have been run.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from hazardbook.check.search.inputs import KNOWN_BUFFERS, REGION_BITS
from hazardbook.check.search.slicing import KernelSlice
from hazardbook.check.search.taint import (
    ARGUMENTS,
    DATA,
    NOT_COMPUTED,
    UNKNOWN,
    AccessTaint,
    RunAgain,
)
from hazardbook.emulator.arithmetic import Bits
from hazardbook.emulator.memory import Buffer
from hazardbook.emulator.threads import WARP, Indices, Mask, for_each, grouped, has_any
from hazardbook.emulator.violations import Violation, ViolationKind
from hazardbook.ir.ssa import Node

if TYPE_CHECKING:
    from hazardbook.check.search.trial_run import TrialRun

HALF_A_REGION = 1 << REGION_BITS - 1


class GlobalAccess(NamedTuple):
    """One run of an instruction that touches global memory, with an entry for each thread."""

    node: Node
    time: int
    threads: Indices  # their ids
    addresses: Indices
    stored: Bits  # zeros, unless it is a store whose value is computed
    taint: AccessTaint
    shuffled: int  # the time of the last shuffle or vote before it


Footprint = dict[Hashable, list[GlobalAccess]]  # by the array that they reach, in order of time


class Clash(NamedTuple):
    """Two threads at one byte, of which at least one writes."""

    violation: Violation
    earlier: GlobalAccess
    later: GlobalAccess


class Collisions:
    """The pairs of entries, in the accesses to one array, that are at one byte with a write.

    Each entry is paired with the last write before it, and each read also with the next write.
    """

    def __init__(self, accesses: list[GlobalAccess]) -> None:
        self._accesses, unit = accesses, min(each.node.access.width for each in accesses)
        counts = [len(each.threads) for each in accesses]
        starts = np.concatenate([each.addresses for each in accesses])
        self.threads = np.concatenate([each.threads for each in accesses])
        which = np.arange(len(accesses)).repeat(counts)
        entries, cells = np.arange(len(starts)), starts // unit
        if max(spans := [each.node.access.width // unit for each in accesses]) > 1:
            entries = entries.repeat(np.array(spans)[which])
            cells = cells[entries] + np.arange(len(entries)) - entries.searchsorted(entries)
        order = cells.argsort(kind="stable")
        cells, entries = cells[order], entries[order]
        threads, self.first, self.second = self.threads[entries], order[:0], order[:0]
        if not has_any((cells[1:] == cells[:-1]) & (threads[1:] != threads[:-1])):
            return
        self._starts, self._which, every = starts, which, np.arange(len(cells))
        self.times = np.array([each.time for each in accesses])[which]
        for op in {each.node.op for each in accesses} - {"load"}:
            writes = np.array([each.node.op == op for each in accesses])[which[entries]]
            last = np.maximum.accumulate(np.where(writes, every, 0))
            coming = np.minimum.accumulate(np.where(writes, every, every[-1])[::-1])[::-1]
            a, b = np.append(last[:-1], every[~writes]), np.append(every[1:], coming[~writes])
            kept = (cells[a] == cells[b]) & (threads[a] != threads[b]) & (writes[a] | writes[b])
            self.first = np.append(self.first, entries[a[kept]])
            self.second = np.append(self.second, entries[b[kept]])

    def clashes(self, kernel: KernelSlice, unordered: Mask, apart: bool) -> Iterator[Clash]:
        """One for each two instructions that race. `apart` is that of the launch."""
        first, second = self.first[unordered], self.second[unordered]
        if not len(first):
            return
        ranks = np.array([each.node.rank for each in self._accesses])[self._which]
        stored = np.concatenate([each.stored for each in self._accesses])
        for _, group in grouped(ranks[first] << 32 | ranks[second]):
            a, b = first[group], second[group]
            distance = self.threads[a] ^ self.threads[b]
            earlier, later = (self._accesses[self._which[each[0]]] for each in (a, b))
            if not kernel.sharing.can_race(earlier.node, later.node, int(distance.max())):
                continue
            # With equal arguments, strides meet by chance, and the values are not worth computing.
            is_by_chance = earlier.taint.address | later.taint.address == ARGUMENTS and not apart
            if earlier.node.op == later.node.op == "store" and not is_by_chance:
                if earlier.taint.value | later.taint.value == NOT_COMPUTED:
                    kernel.need([each.node for each in self._accesses if each.node.op == "store"])
                    raise RunAgain
                distance *= (stored[a] != stored[b]) & (earlier.taint.value < UNKNOWN)
            if distance.any():
                farthest = np.frexp(distance)[1].argmax()  # that pair decides what will cure it
                yield from self._clash(int(a[farthest]), int(b[farthest]))

    def _clash(self, a: int, b: int) -> Iterator[Clash]:
        earlier, later = self._accesses[self._which[a]], self._accesses[self._which[b]]
        one, other, kind = int(self.threads[a]), int(self.threads[b]), ViolationKind.RACE
        if one ^ other < WARP and earlier is not later:
            kind = ViolationKind.RACE_IN_WARP
            if earlier.time < later.shuffled:
                if not earlier.node.access.writes:
                    return  # as when a warp reduces a row in place: the store needs the loads
                kind = ViolationKind.RACE_ACROSS_SHUFFLE
        buffer, offset = region_of(int(max(self._starts[a], self._starts[b])))
        ends, times = (later.node, other, earlier.node, one), (earlier.time, later.time)
        yield Clash(Violation(kind, *ends, "", buffer, offset, times), earlier, later)


def region_of(address: int) -> tuple[Buffer, int]:
    """The buffer whose start is nearest to an address, and the address's offset from that."""
    start = address + HALF_A_REGION >> REGION_BITS << REGION_BITS
    return Buffer("global", start, 0, None), address - start


class GlobalMemory:
    """Keeps a block's accesses to the arrays that may have a race, and checks their bounds."""

    def __init__(self, run: "TrialRun") -> None:
        self._run, self._kernel, self._sizes = run, run.kernel, run.made_up.known.buffers
        self.footprint: Footprint = defaultdict(list)
        self._unsettled: dict[Hashable, None] = {}  # the arrays that were touched since `settle`
        self.shuffled = 0

    def access(self, node: Node, active: Mask, addresses: Bits) -> None:
        run, kernel = self._run, self._kernel
        taint = AccessTaint(run.taint(node.operands[0]), run.taint(node.guard or 0))
        if taint.address == UNKNOWN or (
            taint.address == DATA and not kernel.sharing.is_an_indexed_update(node)
        ):
            return
        threads = run.threads_in(active)
        addresses, arrays = for_each(addresses, threads), kernel.sharing.arrays[node]
        if self._sizes:
            arrays = [*self._check_bounds(node, threads, addresses, taint)] or arrays
        stored = np.zeros(len(threads), np.int64)
        if node.op == "store" and node in kernel.needed:
            value = node.operands[-1]
            stored = for_each(run.registers[value], threads) << 64 - 8 * min(node.access.width, 8)
            taint = taint._replace(value=run.taint(value))
        time = run.ordering.tick()
        access = GlobalAccess(node, time, threads, addresses, stored, taint, self.shuffled)
        for array in arrays:
            self.footprint[array].append(access)
            self._unsettled[array] = None

    def _check_bounds(
        self, node: Node, threads: Indices, addresses: Indices, taint: AccessTaint
    ) -> Iterator[int]:
        """Gives the numbers of the known buffers that the threads reach, which may be several."""
        for region, group in grouped(addresses + HALF_A_REGION >> REGION_BITS):
            if 0 <= (number := int(region) - KNOWN_BUFFERS) < len(self._sizes):
                buffer = Buffer("global", int(region) << REGION_BITS, self._sizes[number], None)
                offsets = addresses[group] - buffer.start
                self._run.overruns.check(node, buffer, threads[group], offsets, taint)
                yield number

    def settle(self) -> None:
        """Reports the races of the latest accesses. Call it before what orders threads changes."""
        run = self._run
        while self._unsettled:
            history, horizon = (
                self.footprint[self._unsettled.popitem()[0]],
                run.ordering.horizon(False),
            )
            recent = [each for each in history if each.time >= horizon]
            if not any(each.node.access.writes for each in recent):
                continue
            if len((pairs := Collisions(recent)).first):
                stamps = run.ordering.stamps(pairs.threads[pairs.first], pairs.times[pairs.first])
                unordered = run.ordering.unordered(stamps, pairs.threads[pairs.second], False)
                for clash in pairs.clashes(self._kernel, unordered, bool(run.made_up.apart)):
                    run.symptoms.add_race(
                        clash.violation, ((end.node, end.taint) for end in clash[1:])
                    )


def clashes_between(
    kernel: KernelSlice, one: Footprint, other: Footprint, other_ids: int, apart: bool
) -> Iterator[Clash]:
    """The races between two blocks. The threads of the second have ids from `other_ids` on."""
    for array in (array for array in one if array in other):
        renamed = [each._replace(threads=each.threads + other_ids) for each in other[array]]
        accesses = [
            a for a in (*one[array], *renamed) if kernel.sharing.has_a_plain_address(a.node)
        ]
        if any(each.node.access.writes for each in accesses):
            pairs = Collisions(accesses)
            crosses = (pairs.threads[pairs.first] < other_ids) & (
                pairs.threads[pairs.second] >= other_ids
            )
            yield from pairs.clashes(kernel, crosses, apart)

"""Data races: two threads at one cell, one of them writing, with nothing to order them.

The detector goes by happens-before, so it reports a race even if this run gave the right answer.
"""

from collections.abc import Set
from typing import NamedTuple

import numpy as np

from hazardbook.emulator.barriers import is_named
from hazardbook.emulator.events import MemoryAccess, Observer
from hazardbook.emulator.memory import Buffer
from hazardbook.emulator.observers.conflicts import Conflicts
from hazardbook.emulator.observers.shadows import Accessors, Cells, Shadow
from hazardbook.emulator.ordering import BLOCK_SCOPES
from hazardbook.emulator.threads import ALL_LANES, Indices, has_any
from hazardbook.emulator.violations import ViolationKind
from hazardbook.ir.effects import Access, Barrier, Fence, WarpOperation
from hazardbook.ir.ssa import Node


class _Manner(NamedTuple):
    """Accesses that are alike in this conflict with the same others."""

    writes: bool
    strong: bool = False
    stays_in_block: bool = False  # whether its scope leaves other blocks out


READ = _Manner(False)
OVERWRITTEN = _Manner(True)  # stores that lost a race, and that a later access may race with too


class _History:
    """The accesses to one buffer: each cell's last plain store, and its other accessors."""

    def __init__(self, buffer: Buffer, in_grid: bool) -> None:
        self.shadow, self.in_grid = Shadow(buffer), in_grid
        self.last_store = 0  # a time
        self.others: dict[_Manner, Accessors] = {}


class RaceDetector(Observer):
    """`read_only` are buffers that the kernel is known not to write, whose reads are not kept."""

    def __init__(self, conflicts: Conflicts, read_only: Set[Buffer] = frozenset()) -> None:
        self._conflicts, self._read_only = conflicts, set(read_only)
        self._histories: dict[Buffer, _History] = {}
        self._unfolded: set[Accessors] = set()  # those that outlast a block
        self._wrote_read_only = False

    @property
    def gap(self) -> str:
        """Why a race may have been missed, if one may."""
        if self._wrote_read_only:
            return "it writes an array that it seemed only to read"
        logs = (
            each.log for history in self._histories.values() for each in history.others.values()
        )
        if any(log and log.has_missed for log in logs):
            return "it makes too many accesses to one array for all of them to be remembered"
        return ""

    def blocks_starting(self, slots: Indices) -> None:
        while self._unfolded:
            self._unfolded.pop().fold()  # while its threads still have their ids

    def accessed(self, access: MemoryAccess) -> None:
        buffer, effect = access.buffer, access.node.access
        if buffer in self._read_only and effect.writes:
            self._read_only.remove(buffer)
            self._wrote_read_only = True
        if buffer.space not in ("shared", "global") or buffer in self._read_only:
            return
        if not (history := self._histories.get(buffer)):
            in_grid = buffer.space == "global" and self.machine.launch.blocks > 1
            history = self._histories[buffer] = _History(buffer, in_grid)
        horizon = self.machine.ordering.horizon(history.in_grid)
        manner = self._manner(access, history.in_grid)
        # Atomics that are not atomic for each other's blocks race even within one instruction.
        if conflicts_with_itself := manner.writes and manner.stays_in_block:
            self._add(history, manner, access)
        rivals = []
        for other, accessors in history.others.items():
            if accessors.latest >= horizon and _may_conflict(other, manner):
                rivals.append(accessors)
        is_store = manner == OVERWRITTEN
        if rivals or is_store or history.last_store >= horizon:
            cells = history.shadow.cells(access)
            if history.last_store >= horizon:
                self._compare(
                    history, cells, history.shadow.layer("stores")[cells.numbers], is_store
                )
            for accessors in rivals:
                for stamps in (found := accessors.at(cells)):
                    self._compare(history, cells, stamps)
                if found and is_store and accessors is not history.others.get(OVERWRITTEN):
                    accessors.forget(cells)  # what follows this store follows them
            if is_store:
                return self._record_store(history, cells)
        if not conflicts_with_itself:
            self._add(history, manner, access)

    def _manner(self, access: MemoryAccess, in_grid: bool) -> _Manner:
        """A volatile store often holds data, so it counts as plain unless it is to a flag."""
        effect = access.node.access
        is_volatile_store = effect.order == "volatile" and effect.writes
        if not effect.strong or (
            is_volatile_store and not self._conflicts.idioms.are_flags(access)
        ):
            return OVERWRITTEN if effect.writes else READ
        return _Manner(effect.writes, True, in_grid and effect.scope in BLOCK_SCOPES)

    def _add(self, history: _History, manner: _Manner, access: MemoryAccess) -> None:
        accessors = self._accessors(history, manner)
        accessors.add(access)
        if history.in_grid:
            self._unfolded.add(accessors)

    def copy_finished(self, access: MemoryAccess, awaited_by_issuer: bool) -> None:
        """Its access lasted until now, and only its own threads know that it is over."""
        if awaited_by_issuer:
            access.time, history = self.machine.ordering.tick(), self._histories[access.buffer]
            self._conflicts.note(access)
            if access.node.access.writes:
                self._stamp(history, history.shadow.cells(access))
            else:
                self._add(history, READ, access)

    def _compare(
        self, history: _History, cells: Cells, stamps: Indices, overwrites: bool = False
    ) -> None:
        if np.count_nonzero(stamps):
            strong = cells.access.node.access.strong
            unordered = self.machine.ordering.unordered(
                stamps, cells.threads, history.in_grid, strong
            )
            self._conflicts.found(ViolationKind.RACE, cells, stamps, unordered)
            if overwrites:
                self._keep_overwritten(history, cells, stamps, unordered)

    def _record_store(self, history: _History, cells: Cells) -> None:
        stamps = self._stamp(history, cells)
        winners = history.shadow.layer("stores")[cells.numbers]
        lost = winners != stamps  # where threads of this one instruction share a cell
        if has_any(lost):
            stored = cells.access.stored
            differs = (
                lost if stored is None else _differs_from_last(cells.numbers, cells.each(stored))
            )
            self._conflicts.found(ViolationKind.RACE, cells, winners, lost, differs)
            self._keep_overwritten(history, cells, stamps, lost)

    def _stamp(self, history: _History, cells: Cells) -> Indices:
        history.last_store = time = cells.access.time
        stamps = self.machine.ordering.stamps(cells.threads, time)
        history.shadow.layer("stores")[cells.numbers] = stamps
        return stamps

    def _keep_overwritten(
        self, history: _History, cells: Cells, stamps: Indices, lost: Indices
    ) -> None:
        if has_any(lost):
            self._accessors(history, OVERWRITTEN).keep(
                cells.numbers[lost], cells.threads[lost], stamps[lost]
            )

    def _accessors(self, history: _History, manner: _Manner) -> Accessors:
        if manner not in history.others:
            history.others[manner] = Accessors(
                history.shadow, self.machine.ordering, history.in_grid, self._passes_clocks()
            )
        return history.others[manner]

    def _passes_clocks(self) -> bool:
        executable = self.machine.executable
        if executable.passes_clocks is None:
            executable.passes_clocks = any(map(_may_pass_clocks, executable.code.effects))
        return executable.passes_clocks


def _may_pass_clocks(node: Node) -> bool:
    """Can it order some threads of a warp or a block before a thread, and leave others out?"""
    match node.effect:
        case Access() as access:
            return access.releases
        case Fence() as fence:
            return fence.proxy == "generic"
        case Barrier():
            return is_named(node)
        case WarpOperation(kind="sync"):
            return node.operands[0] not in (-1, ALL_LANES)
    return node.op == "phase"


def _may_conflict(one: _Manner, other: _Manner) -> bool:
    both_atomic = one.strong and other.strong and not (one.stays_in_block or other.stays_in_block)
    return (one.writes or other.writes) and not both_atomic


def _differs_from_last(numbers: Indices, values: Indices) -> Indices:
    """For each entry: is its value another than that of the last entry at its cell?"""
    distinct, which = np.unique(numbers, return_inverse=True)
    last = np.empty(len(distinct), values.dtype)
    last[which] = values
    return last[which] != values

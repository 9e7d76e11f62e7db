"""Asynchronous copies: `cp.async`, and the bulk copies that need no tensor map.

The bytes are moved at once, unless a copy is made late. Observers are told when the copy may be
relied on.
"""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from hazardbook.emulator.events import MemoryAccess
from hazardbook.emulator.memory import MOST_SHARED
from hazardbook.emulator.threads import Indices, Mask, for_each, grouped
from hazardbook.emulator.violations import Unsupported
from hazardbook.ir.effects import CopyGroup
from hazardbook.ir.ssa import Node

if TYPE_CHECKING:
    from hazardbook.emulator.machine import Machine

WORD = 4  # bytes that are moved at a time
# The parts of copies that are waited for separately: `cp.async`, a bulk store's read of shared
# memory, and its write to global memory, which a `.read` wait leaves unfinished.
GROUP, BULK, BULK_WRITE = "group", "bulk", "bulk write"


class _Copy(NamedTuple):
    access: MemoryAccess  # its side in shared memory, or its write to global memory
    groups: Indices  # for each entry, how many groups its thread had committed before it


class AsyncCopies:
    """The copies that threads have started, and not yet waited for."""

    def __init__(self, machine: "Machine") -> None:
        self._machine = machine
        self._commits: dict[str, Indices] = {}
        self._pending: dict[str, list[_Copy]] = {GROUP: [], BULK: [], BULK_WRITE: []}
        # For each thread, the time of its last `cp.async` that an mbarrier has seen complete.
        self._landed: Indices = None
        self.late: Node | None = None  # the write of a copy that is put off until it is awaited
        self._read: dict[int, Any] = {}  # by size: what the copy that is being started has read

    def start_blocks(self, started: Mask) -> None:
        for part, copies in self._pending.items():
            self._pending[part] = _parts(copies, [~started[c.access.threads] for c in copies])

    def start(self, node: Node, active: Mask) -> None:
        """A copy is two instructions: its read, and then its write."""
        registers, threads = self._machine.registers, active.nonzero()[0]
        if not len(threads):
            return
        if node.operands[1] == 0 or node.access.update or "cp_mask" in node.form.mode:
            raise Unsupported(f"it uses the instruction {node.form.opcode}")
        for size, group in grouped(for_each(registers[node.operands[1]], threads) & 0xFFFFFFFF):
            these = threads[group]
            addresses = for_each(registers[node.operands[0]] + node.offset, these)
            alignment = 16 if node.access.proxy == "async" else size
            self._machine.memory.check_alignment(node, these, addresses | size, alignment)
            move = self._write if node.access.writes else self._load
            moved = min(size, MOST_SHARED + WORD) // WORD * WORD  # enough to be out of bounds
            accesses = move(node, these, addresses, moved) if moved else []
            if not node.access.writes:  # a read of global memory counts as done at once
                accesses = [each for each in accesses if each.buffer.space == "shared"]
            self.track(node, these, size, accesses)

    def _load(
        self, node: Node, threads: Indices, addresses: Indices, size: int
    ) -> list[MemoryAccess]:
        """Bytes beyond the source's size, which is a fourth operand, are zeros."""
        memory, sizes = self._machine.memory, np.full(len(threads), size)
        if node.access.completion == GROUP:
            sizes = for_each(self._machine.registers[node.operands[3]], threads) & 0xFFFFFFFF
        width = 1 if (sizes % WORD).any() else WORD
        steps = np.arange(0, size, width)
        rows, columns = (steps < sizes[:, None]).nonzero()
        data = np.zeros((len(threads), len(steps)), f"i{width}")
        pieces = (
            memory.locate(node, threads[rows], addresses[rows] + steps[columns], width)
            if len(rows)
            else []
        )
        for access, entries in pieces:
            data[rows[entries], columns[entries]] = memory.load(access)
        self._read[size] = data.view(np.int32).ravel()
        return [access for access, _ in pieces]

    def _write(
        self, node: Node, threads: Indices, addresses: Indices, size: int
    ) -> list[MemoryAccess]:
        memory, data = self._machine.memory, self._read.pop(size)
        words = (addresses[:, None] + np.arange(0, size, WORD)).ravel()
        pieces = memory.locate(node, threads.repeat(size // WORD), words, WORD)
        for access, entries in pieces:
            if node is self.late:
                access.stored, access.time = data[entries], self._machine.ordering.tick()
            else:
                memory.store(access, data[entries])
        return [access for access, _ in pieces]

    def track(self, node: Node, threads: Indices, size: int, accesses: list[MemoryAccess]) -> None:
        """Keep a copy's accesses until what completes it is waited for."""
        completion = node.access.completion
        if completion != "phase":
            commits = self._commits_of(completion)
            part = BULK_WRITE if completion == BULK and node.access.writes else completion
            self._pending[part] += [_Copy(each, commits[each.threads]) for each in accesses]
        elif node.access.writes:
            self._machine.mbarriers.carry(node, threads, size, accesses)

    def commit_or_wait(self, node: Node, group: CopyGroup, active: Mask) -> None:
        commits = self._commits_of(group.completion)
        if not group.waits:
            commits += active
            return
        left = node.operands[0] if node.operands and isinstance(node.operands[0], int) else 0
        self._finish(group.completion, active, commits - left)
        if group.completion == BULK and not group.sources_only:
            self._finish(BULK_WRITE, active, commits - left)

    def _finish(self, part: str, active: Mask, groups: Indices) -> None:
        """Each active thread has waited for this many of its groups."""
        copies = self._unfinished(part)
        done = [active[c.access.threads] & (c.groups < groups[c.access.threads]) for c in copies]
        for copy in _parts(copies, done):
            self._end(copy.access, awaited_by_issuer=True)
        self._pending[part] = _parts(copies, [~each for each in done])

    def _end(self, access: MemoryAccess, *, awaited_by_issuer: bool) -> None:
        if access.node is self.late:
            self._machine.memory.store(replace(access), access.stored)
        self._machine.observers.copy_finished(access, awaited_by_issuer)

    def in_flight(self) -> list[MemoryAccess]:
        """The `cp.async` copies that an mbarrier can be made to wait for."""
        return [copy.access for copy in self._unfinished(GROUP)]

    def land(self, access: MemoryAccess) -> None:
        """A thread has waited for the mbarrier that this copy completes on."""
        self._end(access, awaited_by_issuer=False)
        if access.node.access.completion == GROUP:
            if self._landed is None:
                self._landed = np.zeros(self._machine.threads.count, np.int64)
            self._landed[access.threads] = np.maximum(self._landed[access.threads], access.time)

    def _unfinished(self, part: str) -> list[_Copy]:
        if part == GROUP and self._landed is not None:
            copies = self._pending[part]
            later = [c.access.time > self._landed[c.access.threads] for c in copies]
            self._pending[part] = _parts(copies, later)
        return self._pending[part]

    def _commits_of(self, completion: str) -> Indices:
        if completion not in self._commits:
            self._commits[completion] = np.zeros(self._machine.threads.count, np.int64)
        return self._commits[completion]


def _parts(copies: list[_Copy], entries: list[Mask]) -> list[_Copy]:
    return [
        _Copy(copy.access.part(chosen), copy.groups[chosen])
        for copy, chosen in zip(copies, entries, strict=True)
        if chosen.any()
    ]

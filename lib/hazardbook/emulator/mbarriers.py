"""mbarriers: counters in shared memory, whose phase completes once arrivals and bytes are in."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from hazardbook.emulator.arithmetic import Bits
from hazardbook.emulator.events import MemoryAccess
from hazardbook.emulator.ordering import NO_KNOWLEDGE, Knowledge
from hazardbook.emulator.threads import Indices, Mask, for_each, grouped
from hazardbook.emulator.violations import Violation, ViolationKind
from hazardbook.ir.effects import Phase
from hazardbook.ir.ssa import Node, Value

if TYPE_CHECKING:
    from hazardbook.emulator.machine import Machine


@dataclass
class _Mbarrier:
    initialised_at: Node
    initialised_by: Indices  # the threads
    initialised: int  # the time
    expected: int
    pending: int
    owed_bytes: int = 0
    by_descriptor: bool = False  # whether a copy of unknown size counts towards the bytes
    phase: int = 0
    unseen: bool = False  # whether no thread has waited for the last phase
    gathered: Knowledge = NO_KNOWLEDGE  # from all arrivals so far
    completed: Knowledge = NO_KNOWLEDGE  # from those of the phases that are complete
    copies: list[MemoryAccess] = field(default_factory=list)  # that this phase waits for
    landed: list[MemoryAccess] = field(default_factory=list)  # though no thread knows it yet

    def await_copies(self, copies: list[MemoryAccess], threads: Indices) -> None:
        self.copies += [part for copy in copies if len((part := copy.by(threads)).threads)]

    def complete(self) -> None:
        self.phase, self.unseen, self.completed = self.phase + 1, True, self.gathered
        self.landed += self.copies
        self.pending, self.owed_bytes = self.expected, 0
        self.by_descriptor, self.copies = False, []

    def complete_if_due(self) -> None:
        if not (self.pending or self.owed_bytes or self.by_descriptor):
            self.complete()


class Mbarriers:
    """The mbarriers of all resident blocks, and the threads that wait for them."""

    def __init__(self, machine: "Machine") -> None:
        self._machine, self._threads = machine, machine.threads
        self._mbarriers: dict[int, _Mbarrier] = {}  # by slot and address
        self.waiting: dict[Node, Mask] = {}

    def start_blocks(self, started: Mask) -> None:
        slots = started[:: self._threads.per_slot]
        self._mbarriers = {key: m for key, m in self._mbarriers.items() if not slots[key >> 32]}

    def execute(self, node: Node, active: Mask) -> Bits:
        """Anything but a wait. Returns each thread's token, which is the phase that it is in."""
        assert isinstance(node.effect, Phase)
        machine, action, ids = self._machine, node.effect.action, self._threads.ids
        tokens = np.zeros(len(active), np.int64)
        counts, sizes = (machine.registers[value] & 0xFFFFFFFF for value in node.operands[1:3])
        awaited = machine.copies.in_flight() if action in ("attach", "count") else []
        for key, threads in self._by_mbarrier(node.operands[0], active.nonzero()[0]):
            count = int(for_each(counts, threads).sum())
            if action == "init":
                count //= len(threads)
                self._mbarriers[key] = _Mbarrier(
                    node, threads, machine.ordering.tick(), count, count
                )
                continue
            mbarrier, first = self._find(key, node, threads), int(ids[threads[0]])
            mbarrier.await_copies(awaited, threads)
            if not mbarrier.pending and mbarrier.by_descriptor and action != "expect":
                mbarrier.complete()
            if mbarrier.unseen and action == "arrive":
                machine.report(Violation(ViolationKind.MBARRIER_LAPPED, node, first))
            tokens[threads] = mbarrier.phase
            mbarrier.owed_bytes += int(for_each(sizes, threads).sum())
            mbarrier.expected -= count * (action == "drop")
            mbarrier.pending -= count * (action not in ("expect", "attach"))
            if mbarrier.pending < 0:
                come = mbarrier.expected - mbarrier.pending
                detail = f"{come} threads, and its count is {mbarrier.expected}"
                kind, by = ViolationKind.MBARRIER_OVERRUN, int(ids[mbarrier.initialised_by[0]])
                overrun = Violation(kind, node, first, mbarrier.initialised_at, by, detail)
                raise machine.fail(overrun, "more threads arrive at an mbarrier than it expects")
            if action != "expect":
                self._release(mbarrier, threads, node.effect.relaxed)
            mbarrier.complete_if_due()
        machine.progress += 1
        return tokens

    def carry(self, node: Node, threads: Indices, size: int, copies: list[MemoryAccess]) -> None:
        """A bulk copy of `size` bytes from each thread completes on its mbarrier. 0 is unknown."""
        for key, these in self._by_mbarrier(node.operands[2], threads):
            mbarrier = self._find(key, node, these)
            mbarrier.owed_bytes -= size * len(these)
            mbarrier.by_descriptor |= not size
            mbarrier.await_copies(copies, these)
            self._release(mbarrier, these)
            mbarrier.complete_if_due()

    def _release(self, mbarrier: _Mbarrier, threads: Indices, relaxed: bool = False) -> None:
        ordering = self._machine.ordering
        mbarrier.gathered = ordering.merge(mbarrier.gathered, ordering.arrival(threads, relaxed))

    def arrive(self, node: Node, active: Mask) -> None:
        """Threads come to a wait. It is answered only once no other thread can run."""
        self.waiting[node] = self.waiting[node] | active if node in self.waiting else active

    def pass_completed(self) -> None:
        machine = self._machine
        for node, active in list(self.waiting.items()):
            passed, awaited = np.zeros(len(active), bool), machine.registers[node.operands[1]]
            for key, threads in self._by_mbarrier(node.operands[0], active.nonzero()[0]):
                if key in self._mbarriers:
                    mbarrier = self._find(key, node, threads)
                    passed[self._passing(mbarrier, node, awaited, threads)] = True
            if passed.any():
                if (rest := self.waiting.pop(node) & ~passed).any():
                    self.waiting[node] = rest
                machine.resume(node, passed, np.True_)

    def _passing(self, mbarrier: _Mbarrier, node: Node, awaited: Bits, threads: Indices) -> Indices:
        assert isinstance(node.effect, Phase)
        if not mbarrier.pending and mbarrier.by_descriptor:
            mbarrier.complete()  # every copy of this phase has been started by now
        awaited, phase = for_each(awaited, threads), mbarrier.phase
        by_parity = node.effect.action == "parity"
        threads = threads[awaited & 1 != phase & 1 if by_parity else awaited < phase]
        if len(threads) and phase:
            self._machine.ordering.teach(threads, mbarrier.completed, node.effect.relaxed)
            mbarrier.unseen = False
            while mbarrier.landed:
                self._machine.copies.land(mbarrier.landed.pop())
        return threads

    def shortfall(self, wait: Node, active: Mask) -> str:
        """What the mbarrier still needs that the first of these threads waits for in vain."""
        key, _ = next(self._by_mbarrier(wait.operands[0], active.nonzero()[0][:1]))
        if not (mbarrier := self._mbarriers.get(key)):
            return "has not been initialised"
        if mbarrier.pending == mbarrier.expected:
            return f"is in its phase {mbarrier.phase}, counted from 0, at which no thread arrives"
        if mbarrier.pending:
            come = mbarrier.expected - mbarrier.pending
            return f"has had {come} of its {mbarrier.expected} arrivals"
        owed = mbarrier.owed_bytes
        return f"expects {abs(owed)} bytes {'more' if owed > 0 else 'fewer'} than are copied"

    def time_out(self) -> None:
        """The last resort, since a test of an mbarrier may be only a peek."""
        for node in list(self.waiting):
            self._machine.resume(node, self.waiting.pop(node), np.False_)

    def _by_mbarrier(self, address: Value, threads: Indices) -> Iterator[tuple[int, Indices]]:
        addresses = for_each(self._machine.registers[address], threads) & 0xFFFFFFFF
        for key, group in grouped(self._threads.slot[threads] << 32 | addresses):
            yield key, threads[group]

    def _find(self, key: int, node: Node, threads: Indices) -> _Mbarrier:
        machine, ids = self._machine, self._threads.ids
        if not (mbarrier := self._mbarriers.get(key)):
            unset = Violation(ViolationKind.MBARRIER_UNINITIALISED, node, int(ids[threads[0]]))
            raise machine.fail(unset, "it uses an mbarrier before it is seen to be initialised")
        if mbarrier.initialised >= machine.ordering.block_met[threads[0]] and node.op == "phase":
            others, by = np.setdiff1d(threads, mbarrier.initialised_by), mbarrier.initialised_by[0]
            stamps = machine.ordering.stamps(np.full_like(others, by), mbarrier.initialised)
            if len(early := others[machine.ordering.unordered_initialisations(stamps, others)]):
                kind, at = ViolationKind.MBARRIER_NOT_READY, mbarrier.initialised_at
                machine.report(Violation(kind, node, int(ids[early[-1]]), at, int(ids[by])))
        return mbarrier

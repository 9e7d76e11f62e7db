"""An undo log of a launch's writes to global memory, so that it can be run again."""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from hazardbook.emulator.events import MemoryAccess, Observer
from hazardbook.emulator.executable import Segment
from hazardbook.emulator.memory import PAGE, Buffer
from hazardbook.emulator.observers.shadows import ACCESS_OVERHEAD
from hazardbook.emulator.threads import Indices, Mask
from hazardbook.emulator.violations import LaunchEnded, OverLimit, Unsupported
from hazardbook.ir.effects import ExternalCall
from hazardbook.ir.ssa import Code

MOST_WRITES = 2**24  # elements
IDLE_ROUNDS = 8  # after which threads that poll are taken to wait for a block that has not started


def uses_the_heap(code: Code) -> bool:
    """A journal cannot undo that."""
    calls = ExternalCall("malloc"), ExternalCall("free")
    return any(node.effect in calls for node in code.effects)


class _Entry(NamedTuple):
    buffer: Buffer
    places: Indices  # counted in elements that are as wide as those of `old`
    old: Any


class Journal(Observer):
    """Keeps what each write replaced."""

    def __init__(self) -> None:
        self._entries: list[_Entry] = []
        self._writes = 0
        self.obstacle = ""  # what keeps the launch from being undone

    def launch_started(self) -> None:
        if uses_the_heap(self.machine.executable.code):
            self.obstacle = "uses the heap"

    def accessed(self, access: MemoryAccess) -> None:
        if access.buffer.space == "global" and access.node.access.writes and not self.obstacle:
            held, places = access.buffer.elements(access.width), access.offsets // access.width
            self._entries.append(_Entry(access.buffer, places, held[places]))
            self._writes += len(places) + ACCESS_OVERHEAD
            if self._writes > MOST_WRITES:
                self._overflow()

    def _overflow(self) -> None:
        self.obstacle, self._entries = "writes too much", []

    def pages_written(self, other: "Journal") -> dict[Buffer, list[int]]:
        """By this launch or by the other."""
        pages = defaultdict(list)
        for buffer, places, old in (*self._entries, *other._entries):
            pages[buffer].append(places // (PAGE // old.itemsize))
        return {buffer: np.unique(np.concatenate(own)).tolist() for buffer, own in pages.items()}

    def undo(self) -> "Journal":
        """Put back what was there. Undoing the journal that is returned redoes the writes."""
        redo = Journal()
        for buffer, places, old in reversed(self._entries):
            held = buffer.elements(old.itemsize)
            redo._entries.append(_Entry(buffer, places, held[places]))
            held[places] = old
        return redo


class RerunJournal(Journal):
    """For a run that must be undone, and that is therefore ended if it writes too much."""

    def _overflow(self) -> None:
        if self._writes > 4 * MOST_WRITES:  # another schedule makes more, and smaller, entries
            raise OverLimit("it writes too much to be undone")


class NeedsMoreBlocks(LaunchEnded):
    """The launch should be undone, and be run with all the blocks that fit on the card."""


class FewBlocksJournal(Journal):
    """For a launch that is tried with fewer resident blocks than it may turn out to need.

    If it `is_likely` to need more, it gets them sooner, and before it writes too much to be undone.
    """

    def __init__(self, is_likely: bool) -> None:
        super().__init__()
        self._is_likely = is_likely

    def executed(self, segment: Segment, active: Mask) -> None:
        machine = self.machine
        patience = IDLE_ROUNDS if self._is_likely else machine.MOST_IDLE_ROUNDS
        if machine.idle_rounds >= patience and machine.blocks_started < machine.launch.blocks:
            if self.obstacle:
                raise Unsupported(f"it may be waiting for a later block, and {self.obstacle}")
            raise NeedsMoreBlocks

    def _overflow(self) -> None:
        if self._is_likely:
            raise NeedsMoreBlocks
        super()._overflow()

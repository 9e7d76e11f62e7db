"""Undefined values: those read from unwritten shared memory, or shuffled from a missing lane.

Such a value is harmless as long as it is thrown away, as the upper lanes of a reduction do. So it
gets a *mark*, which follows it through registers and memory, and it is reported only if it reaches
global memory, an address or a branch. A mark is a number with three parts: its origin, the thread
of the block that it began in, and the offset or the lane that this thread read.
"""

import numpy as np

from hazardbook.emulator.arithmetic import Bits
from hazardbook.emulator.events import MemoryAccess, Observer, WarpMeeting
from hazardbook.emulator.executable import Segment
from hazardbook.emulator.observers.shadows import Shadows
from hazardbook.emulator.threads import BLOCK_BITS, MOST_THREADS, WARP, Indices, Mask, has_any
from hazardbook.emulator.violations import Violation, ViolationKind
from hazardbook.ir.effects import WarpOperation
from hazardbook.ir.flow import Block
from hazardbook.ir.ssa import Node, Value

PLACE_BITS = 18  # enough for an offset in shared memory
ORIGIN_SHIFT = BLOCK_BITS + PLACE_BITS
# These can take a part of their operand and leave the rest, so a mark is not followed past them.
SELECTIVE = frozenset(("bfi", "lop3", "matrix", "own", "pack", "prmt", "shf", "barrier", "warp"))
USES = ("store", "atomic", "load", "copy", "branch", "switch")


class UndefinedValues(Observer):
    """Follows undefined values, and reports those that are used."""

    marked_spaces: tuple[str, ...] = ("shared", "local")

    def launch_started(self) -> None:
        self._shadows = Shadows()
        self._origins: list[Violation | None] = [None]  # `_violation` fills the threads in
        self._marks: dict[Value, Indices] = {}
        self._born: dict[Node, Indices] = {}  # in the segment that is being run
        self._accesses: dict[Node, list[MemoryAccess]] = {}  # likewise
        self._is_in_memory = False
        # Reads of unwritten memory whose value went where a mark cannot follow it.
        self.untraced: dict[Node, Violation] = {}

    def blocks_starting(self, slots: Indices) -> None:
        threads = self.machine.threads
        for buffer, shadow in self._shadows.items():
            copies = (
                slots if buffer.space == "shared" else threads.by_slot(threads.all)[slots].ravel()
            )
            for name in ("written", "marks"):
                shadow.clear(name, copies)
        if not self.machine.live_threads:
            self._origins, self._marks, self._is_in_memory = [None], {}, False

    def accessed(self, access: MemoryAccess) -> None:
        node, space = access.node, access.buffer.space
        if space in self.marked_spaces:
            self._accesses.setdefault(node, []).append(access)
        if space == "shared":
            shadow = self._shadows[access.buffer]
            numbers = shadow.touched(access)
            written = shadow.layer("written", bool)
            found = None if node.access.overwrites else written[numbers]
            if found is not None and np.count_nonzero(found) < len(numbers):
                # A structure's padding is never written, so all of an element must be unwritten.
                unwritten = ~found.reshape(len(access.threads), -1).any(axis=1)
                if has_any(unwritten):
                    self._read_unwritten(access.part(unwritten))
            if node.access.writes:
                written[numbers] = True

    def _read_unwritten(self, access: MemoryAccess) -> None:
        node, buffer, threads = access.node, access.buffer, access.threads
        origin = Violation(
            ViolationKind.UNINITIALISED, node, 0, buffer=buffer, times=(access.time,)
        )
        marks = self._new(origin, threads, access.offsets % buffer.pitch)
        if node.op in ("matrix", "copy"):
            self.untraced.setdefault(node, self._violation(origin, int(marks[0]), threads[0]))
        else:
            born = self._born.setdefault(node, np.zeros(self.machine.threads.count, np.int64))
            born[threads] = marks

    def _new(self, origin: Violation, threads: Indices, places: Indices) -> Indices:
        self._origins.append(origin)
        self.machine.keeps_registers = True
        in_block = self.machine.threads.in_block[threads]
        return len(self._origins) - 1 << ORIGIN_SHIFT | in_block << PLACE_BITS | places

    def _violation(self, origin: Violation, mark: int, holder: int) -> Violation:
        """`holder` is a thread that has the mark, which never leaves its block."""
        in_block, place = divmod(mark % (1 << ORIGIN_SHIFT), 1 << PLACE_BITS)
        thread = int(self.machine.threads.ids[holder]) & -MOST_THREADS | in_block
        if origin.buffer:
            return origin._replace(thread=thread, offset=place)
        return origin._replace(thread=thread, other_thread=thread & -WARP | place)

    def warp_met(self, meeting: WarpMeeting) -> None:
        if not self._marks and meeting.missing is None:
            return
        marks = None
        for node, active in meeting.waiting.items():
            assert isinstance(node.effect, WarpOperation)
            given = self._marks.get(node.operands[1]) if node.operands[1:] else None
            if given is not None and node.effect.kind in ("shuffle", "reduce"):
                marks = np.maximum(given * active, 0 if marks is None else marks)
            elif given is not None:
                self._stop_at(node, given, active)
        if marks is not None and meeting.sources is None:
            marks = marks.reshape(-1, WARP).max(axis=1).repeat(WARP)
        elif marks is not None:
            marks = marks[meeting.sources]
        for node, active in meeting.waiting.items():
            if meeting.missing is not None and len(lost := (meeting.missing & active).nonzero()[0]):
                origin = Violation(ViolationKind.NO_SOURCE_LANE, node, 0)
                marks = np.zeros(len(active), np.int64) if marks is None else marks
                marks[lost] = self._new(origin, lost, meeting.sources[lost] % WARP)
            self._assign(node, marks, active)

    def jumped(self, source: Block, target: Block, active: Mask) -> None:
        if self._marks:
            phis = self.machine.executable.phis(source, target)
            for phi, marks in [(phi, self._marks.get(value)) for phi, value in phis]:
                self._assign(phi, marks, active)

    def executed(self, segment: Segment, active: Mask) -> None:
        marks = self._marks
        for node in segment.nodes if marks or self._born or self._is_in_memory else ():
            if node in self._accesses:
                self._through_memory(node, active)
            elif node.op not in ("phi", "warp") and (
                node in marks or not marks.keys().isdisjoint(node.operands)
            ):
                self._assign(node, self._through(node, active), active)
        if self._accesses:
            self._born, self._accesses = {}, {}

    def _assign(self, node: Node, marks: Indices | None, active: Mask) -> None:
        if marks is not None or node in self._marks:
            merged = np.where(active, 0 if marks is None else marks, self._marks.pop(node, 0))
            if np.count_nonzero(merged):
                self._marks[node] = merged

    def _through(self, node: Node, active: Mask) -> Indices | None:
        given = [self._marks.get(value) for value in node.operands]
        if not (present := [each for each in given if each is not None]):
            return None
        worst = np.maximum.reduce(present)
        if node.op in SELECTIVE or node.op in USES:
            self._stop_at(node, worst, active)
            return None
        if node.op == "selp":
            a, b, choice = (0 if each is None else each for each in given)
            if (first := self._value(node.operands[2], decides=True)) is None:
                return given[2]
            return np.maximum(np.where(first, a, b), choice)
        is_logic = node.op in ("and", "or") and len(given) == 2
        if len(present) == 1 and (is_logic or (node.op == "mul" and node.form.type.kind != "f")):
            if (other := self._value(node.operands[given[0] is not None])) is None:
                return None
            return worst * (other == 0 if node.op == "or" else other != 0)
        return worst

    def _value(self, value: Value, decides: bool = False) -> Bits | None:
        """None if it has not been computed. `decides` says that it picks between two values."""
        return self.machine.registers[value]

    def _through_memory(self, node: Node, active: Mask) -> None:
        found, address = self._born.get(node), self._marks.get(node.operands[0])
        stored = self._marks.get(node.operands[-1]) if node.op in ("store", "atomic") else None
        if address is not None and node.op == "load":
            found = _worse(found, address.copy())
        elif address is not None:
            self._stop_at(node, address, active)
        for access in self._accesses[node]:
            shadow = self._shadows[access.buffer]
            cells = shadow.cells(access)
            if node.op in ("load", "atomic") and not node.access.overwrites:
                if self._is_in_memory and (held := shadow.layer("marks")[cells.numbers]).any():
                    found = np.zeros(len(active), np.int64) if found is None else found
                    np.maximum.at(found, cells.threads, held)
                if node.op == "atomic" and (stored := _worse(stored, found)) is not None:
                    np.maximum.at(shadow.layer("marks"), cells.numbers, stored[cells.threads])
                    self._is_in_memory = True
            elif node.access.writes and (stored is not None or self._is_in_memory):
                shadow.layer("marks")[cells.numbers] = (
                    0 if stored is None else stored[cells.threads]
                )
                self._is_in_memory = True
        self._assign(node, found, active)

    def _stop_at(self, node: Node, marks: Indices, active: Mask) -> None:
        if node.guard is not None:
            active = np.logical_and(active, self.machine.registers[node.guard])
        holders = (active & (marks != 0)).nonzero()[0]
        numbers, firsts = np.unique(marks[holders] >> ORIGIN_SHIFT, return_index=True)
        for number, holder in zip(numbers.tolist(), holders[firsts].tolist(), strict=True):
            if not (origin := self._origins[number]):
                continue
            violation = self._violation(origin, int(marks[holder]), holder)._replace(other=node)
            is_unwritten = violation.kind is ViolationKind.UNINITIALISED
            if node.op in SELECTIVE and is_unwritten:
                self.untraced.setdefault(violation.node, violation._replace(other=None))
            # A branch on a shuffled value may only pick between values that are discarded.
            elif node.op in USES and (node.op != "branch" or is_unwritten) and self._is_a_use(node):
                self.machine.report(violation)
                self._origins[number] = None

    def _is_a_use(self, node: Node) -> bool:
        return True


def _worse(one: Indices | None, other: Indices | None) -> Indices | None:
    return other if one is None else one if other is None else np.maximum(one, other)

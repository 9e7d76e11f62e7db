"""The emulator's observers, made lenient where made-up values could make a false report."""

from collections.abc import Hashable
from typing import TYPE_CHECKING

import numpy as np

from hazardbook.check.search.arguments import (
    BLOCK_INDICES,
    arguments_in,
    ingredients,
    is_carried,
    operations_in,
)
from hazardbook.check.search.sharing import PEEKED_BEFORE
from hazardbook.check.search.taint import DATA, EXACT, NOT_COMPUTED, UNKNOWN, AccessTaint
from hazardbook.emulator.arithmetic import Bits
from hazardbook.emulator.events import MemoryAccess
from hazardbook.emulator.observers.conflicts import Conflicts
from hazardbook.emulator.observers.races import RaceDetector
from hazardbook.emulator.observers.shadows import Cells
from hazardbook.emulator.observers.undefined import UndefinedValues
from hazardbook.emulator.ordering import TIME_BITS
from hazardbook.emulator.threads import BLOCK_BITS, WARP, Indices, Mask
from hazardbook.emulator.violations import ViolationKind
from hazardbook.ir.addresses import location
from hazardbook.ir.ssa import Node, Value

if TYPE_CHECKING:
    from hazardbook.check.search.trial_run import TrialRun


class LenientConflicts(Conflicts):
    """Passes over races that do no harm, and keeps the taints of the accesses."""

    machine: "TrialRun"

    def launch_started(self) -> None:
        super().launch_started()
        self.accesses: dict[int, MemoryAccess] = {}  # by time
        self.taints: dict[int, AccessTaint] = {}
        self.value_taint = 0  # of the pair that is being judged

    def launch_ended(self) -> None: ...

    def accessed(self, access: MemoryAccess) -> None:
        self.note(access)

    def note(self, access: MemoryAccess) -> None:
        super().note(access)
        self.accesses[access.time] = access
        self.taints[access.time] = self.machine.memory.latest[access.node]

    def _judge(
        self,
        kind: ViolationKind,
        earlier: Node,
        cells: Cells,
        stamps: Indices,
        bad: Mask,
        differs: Mask | None,
    ) -> None:
        later, self.value_taint = cells.access.node, 0
        if kind is ViolationKind.RACE:
            if later.op == "store":
                bad = bad & self._changes(earlier, cells, differs)
            elif later.op == "matrix" and differs is not None:
                self.value_taint = DATA  # two warps may have worked out the same product
            elif differs is not None:
                return
            elif earlier.op == "store" and not later.access.writes:
                bad = bad & ~self._also_wrote(earlier, cells)
            # The warp moves a matrix as one, and an `ldmatrix` is known only by its rows.
            if earlier.op == later.op == "matrix" or earlier.access.rows or later.access.rows:
                bad = bad & (stamps >> TIME_BITS ^ cells.threads >= WARP)
        is_race = kind in (ViolationKind.RACE, ViolationKind.COPY_IN_FLIGHT)
        if bad.any() and not (is_race and self._is_excused(earlier, later)):
            self._report(kind, earlier, cells, stamps, bad)

    def _changes(self, earlier: Node, cells: Cells, differs: Mask | None) -> Mask:
        """Where does this store give its cell another value?"""
        run, access = self.machine, cells.access
        taint = run.memory.latest[access.node].value
        if taint == NOT_COMPUTED:
            run.need_stored_values()
            self.value_taint = UNKNOWN * earlier.access.writes
            return differs is None
        if differs is not None:
            return differs & (taint < UNKNOWN)
        held = run.memory.taints(access).reshape(len(access.threads), -1).max(axis=1)
        changed = cells.each((run.memory.read(access) != access.stored) | (held == NOT_COMPUTED))
        if (held == NOT_COMPUTED).any():
            run.need_stored_values()
        if earlier.access.writes:
            self.value_taint = UNKNOWN * (taint == UNKNOWN)
            return changed
        # What is made up may be the same as before by chance.
        is_made_up = max(taint, held.max()) > EXACT
        return changed | (taint >= DATA or (is_made_up and not self._stores_it_again(access)))

    def _stores_it_again(self, store: MemoryAccess) -> bool:
        """Is its value computed from the same inputs as that of the last write to its cells?"""
        writes = (a for a in reversed(self.accesses.values()) if a.node.access.writes)
        earlier = (a for a in writes if a.time < store.time and a.buffer is store.buffer)
        last = next((a for a in earlier if np.isin(store.offsets, a.offsets).any()), None)
        if not last:
            return True
        if last.node.op != "store" or _inputs_of(last.node) != _inputs_of(store.node):
            return False
        made_of = ingredients(store.node.operands[1:], through=lambda n: n.op != "parameter")
        is_a_later_pass = np.isin(store.threads, last.threads).any()
        return not (is_a_later_pass and any(map(is_carried, made_of)))

    def _also_wrote(self, store: Node, read: Cells) -> Mask:
        """A thread that has stored the common value itself reads that value, whoever came last."""
        ordering, buffer = self.machine.ordering, read.access.buffer
        recent = map(self.accesses.get, range(ordering.all_blocks_met, ordering.now))
        own = [a for a in recent if a and a.node is store and a.buffer is buffer]
        width = store.access.width or 1
        keys = [each.offsets // width << BLOCK_BITS | each.threads for each in own]
        wanted = read.each(read.access.offsets) // width << BLOCK_BITS | read.threads
        return np.isin(wanted, np.concatenate(keys)) if keys else np.False_

    def _is_excused(self, a: Node, b: Node) -> bool:
        kernel = self.machine.kernel
        if a.op == b.op == "copy" and a.access.writes and b.access.writes:
            return True  # threads at a tile's edge often fetch the same element
        if a in kernel.plain_polls or b in kernel.plain_polls:
            return True
        if a.access.strong and b.access.strong:
            both_volatile = a.access.order == b.access.order == "volatile"
            return not both_volatile or bool(kernel.flags & kernel.addresses.bases([a]))
        load, update = sorted((a, b), key=lambda node: node.rank)
        peeks = load.op == "load" and update.access.update in PEEKED_BEFORE
        return peeks and location(load) == location(update)


def _inputs_of(store: Node) -> set[Hashable]:
    values = store.operands[1:]
    return arguments_in(values) | operations_in(values) & BLOCK_INDICES


class LenientRaceDetector(RaceDetector):
    """Takes stores of one value for one store."""

    def _keep_overwritten(self, *_: object) -> None: ...


class SlicedUndefinedValues(UndefinedValues):
    """Follows undefined values through a slice, in which some operands are not computed."""

    machine: "TrialRun"
    marked_spaces = ("shared",)

    def _value(self, value: Value, decides: bool = False) -> Bits | None:
        if isinstance(value, int) or value in self.machine.kernel.needed:
            return self.machine.registers[value]
        if decides:
            self.machine.need_stored_values()
        return None

    def _is_a_use(self, node: Node) -> bool:
        kernel = self.machine.kernel
        return not (
            node.effect and (node in kernel.shared or kernel.addresses.space(node) == "local")
        )

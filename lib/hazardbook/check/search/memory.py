"""Shared memory in a made-up launch, where an address or a stored value may be unknown."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from hazardbook.check.search.taint import (
    DATA,
    EXACT,
    NOT_COMPUTED,
    UNKNOWN,
    AccessTaint,
    ImplausibleLaunch,
    RunAgain,
    Tainted,
)
from hazardbook.emulator.arithmetic import WINDOWS, Bits, atomic_operation
from hazardbook.emulator.events import MemoryAccess
from hazardbook.emulator.loads import WINDOW_BITS, LoadStoreUnit
from hazardbook.emulator.matrices import matrix_transfer
from hazardbook.emulator.memory import INTEGERS, MOST_SHARED, Buffer
from hazardbook.emulator.observers.shadows import Shadows
from hazardbook.emulator.threads import WARP, Indices, Mask, for_each, grouped
from hazardbook.emulator.violations import Unsupported
from hazardbook.ir.effects import Variable
from hazardbook.ir.ssa import Node, Value

if TYPE_CHECKING:
    from hazardbook.check.search.trial_run import TrialRun

SMALLEST_BOX = 16  # bytes that a tensor copy is sure to move


@dataclass(slots=True)
class _BaseAddresses:
    """What an address register holds in some threads. Many accesses differ only in an offset."""

    register: Bits
    active: Mask
    threads: Indices  # the active ones whose address is in shared memory
    addresses: Indices
    least: int
    most: int


class TaintedMemory(LoadStoreUnit):
    """Runs the accesses to shared memory, and keeps the taint of what each cell holds."""

    def __init__(self, machine: "TrialRun") -> None:
        super().__init__(machine)
        self._run, self._kernel = machine, machine.kernel
        self._taints = Shadows()
        # Machine code does not say where its static variables end and the dynamic ones begin.
        self._dynamic_bytes = None if self._kernel.is_machine_code else machine.made_up.known.shared
        self._bases: dict[tuple[Value, str], _BaseAddresses] = {}
        self.latest: dict[Node, AccessTaint] = {}  # of each instruction's latest access
        # The variables of which it is not known which words have been written.
        self.partly_written: set[Variable | None] = set()
        self.lost_an_address = self.reads_outside = False
        for variable in self._kernel.variables:
            self.variable(variable)

    def run(self, node: Node, active: Mask, guard_taint: int) -> Tainted | None:
        """Returns what a load or an atomic has found, unless that is unknown or is not needed."""
        run, effect, is_needed = self._run, node.access, node in self._kernel.needed
        if node.op == "copy":
            self._copy(node, active, guard_taint)
            return None
        address, *data = node.operands
        is_known = is_needed or (node.op == "store" and all(isinstance(each, int) for each in data))
        is_supported = node.op in ("load", "store") or atomic_operation(node.form)
        is_computed = is_known and is_supported and effect.width in INTEGERS
        value_taint = run.taint_of_all(data) if is_computed else NOT_COMPUTED
        self.latest[node] = taint = AccessTaint(run.taint(address), guard_taint, value_taint)
        if effect.rows:
            active = active & (self._threads.lane < effect.rows)
        if node.op == "matrix" and not effect.width:
            accesses = self._of_a_fragment(node, active)
        else:
            accesses = self._accesses(node, active, effect.width)
        if taint.value == NOT_COMPUTED:
            for access in accesses:
                self._touch(access, UNKNOWN if is_needed and node.op == "atomic" else NOT_COMPUTED)
            return None
        found, result_taint = [], taint.address
        by_way = min(run.taint_of_running(node) | guard_taint, DATA) if effect.writes else EXACT
        for access in accesses:
            given = [for_each(run.registers[value], access.threads) for value in data]
            if node.op == "store":
                self.store(access, *given)
                self._set_taint(access, taint.value | taint.address | by_way)
                run.progress += 1
                continue
            result_taint |= min(self._greatest_taint(access), UNKNOWN)
            found.append((access, self.update(access, given) if given else self.load(access)))
            if given:
                result_taint |= guard_taint | by_way | taint.value
                self._set_taint(access, result_taint)
        return (
            (self._assembled(node.form.type, found), result_taint) if found and node.users else None
        )

    def _touch(self, access: MemoryAccess, taint: int) -> None:
        """An access whose value is not computed."""
        self._announce(access)
        if self._kernel.can_signal(access.node):
            self._run.ordering.communicate(access)
        if access.node.access.writes:
            self._set_taint(access, taint)
            self._run.progress += 1

    def _copy(self, node: Node, active: Mask, guard_taint: int) -> None:
        run, threads, size = self._run, active.nonzero()[0], node.operands[1]
        if self._kernel.is_machine_code and node.access.proxy == "async":
            threads = threads[
                np.unique(threads // WARP, return_index=True)[1]
            ]  # a warp runs it once
        if run.taint(size) == UNKNOWN:
            raise Unsupported("a copy's size is not known")
        self.latest[node] = AccessTaint(run.taint(node.operands[0]) | run.taint(size), guard_taint)
        if node.access.completion == "phase":
            run.need_mbarrier(node.operands[2])
        for length, group in grouped(for_each(run.registers[size], threads) & 0xFFFFFFFF):
            if length * (len(threads) if length > 256 else 1) > MOST_SHARED:
                raise ImplausibleLaunch("it copies more than shared memory holds")
            (these := np.zeros_like(active))[threads[group]] = True
            accesses = self._accesses(node, these, length or SMALLEST_BOX * (size == 0))
            for access in accesses:
                self._touch(access, UNKNOWN)
            if size == 0:  # only its descriptor knows
                self.forget_extent(node)
            run.copies.track(node, threads[group], length, accesses)

    def _of_a_fragment(self, node: Node, active: Mask) -> list[MemoryAccess]:
        """The elements that `wmma.load` or `wmma.store` moves."""
        run, (address, *operands) = self._run, node.operands
        taint = self.latest[node].address | run.taint(operands[-1] if operands else 0)
        self.latest[node] = self.latest[node]._replace(address=taint)
        if taint >= DATA or not (transfer := matrix_transfer(node.form)):
            self.lost_an_address = True
            self.forget_extent(node)
            return []
        threads = self._base_addresses(node, active).threads
        starts = for_each(run.registers[address] + node.offset & 0xFFFFFFFF, self._threads.all)
        addresses = transfer.addresses(starts, [run.registers[each] for each in operands])
        owners = threads.repeat(len(addresses))
        return self._scattered(node, owners, addresses[:, threads].T.ravel(), transfer.width)

    def _accesses(self, node: Node, active: Mask, width: int) -> list[MemoryAccess]:
        taint, base = self.latest[node].address, self._base_addresses(node, active)
        if not len(threads := base.threads):
            return []
        self._run.overruns.has_data_as_index |= taint == DATA
        if taint >= DATA or not width:
            self.forget_extent(node)
        if taint == UNKNOWN or not width:
            self.lost_an_address |= taint == UNKNOWN
            return []
        start, end = base.least + node.offset, base.most + node.offset + width
        buffer = self.spaces["shared"].nearest(start)
        if buffer and buffer.start <= start and end <= self._end_of(buffer, start):
            offsets = base.addresses + (node.offset - buffer.start)
            return [MemoryAccess(node, buffer, threads, offsets, width, 0)]
        return self._scattered(node, threads, base.addresses + node.offset & 0xFFFFFFFF, width)

    def _scattered(
        self, node: Node, threads: Indices, addresses: Indices, width: int
    ) -> list[MemoryAccess]:
        """The accesses to each variable, where the threads do not all reach the same one."""
        accesses = []
        for buffer in self.spaces["shared"].buffers.values():
            offsets = addresses - buffer.start
            if len(near := ((offsets >= 0) & (offsets < buffer.size)).nonzero()[0]):
                end = self._end_of(buffer, addresses[near].min())
                if len(own := near[addresses[near] + width <= end]):
                    accesses.append(
                        MemoryAccess(node, buffer, threads[own], offsets[own], width, 0)
                    )
        if sum(len(access.threads) for access in accesses) < len(threads):
            self._went_outside(node, threads, addresses, width)
        return accesses

    def _end_of(self, buffer: Buffer, address: int) -> int:
        """In machine code, no array lies on both sides of the end of the static variables."""
        static_end = self._kernel.static_bytes or 0
        return static_end if address < static_end else buffer.start + buffer.size

    def _base_addresses(self, node: Node, active: Mask) -> _BaseAddresses:
        key = node.operands[0], node.access.space
        register, known = self._run.registers[key[0]], self._bases.get(key)
        if known and known.register is register and known.active is active:
            return known
        threads = self._run.threads_in(active)
        addresses = for_each(register, threads)
        if node.access.space == "generic":
            in_shared = addresses >> WINDOW_BITS == WINDOWS["shared"] >> WINDOW_BITS
            threads, addresses = threads[in_shared], addresses[in_shared] & 0xFFFFFFFF
        least = most = 0
        if len(threads):
            least, most = int(addresses[addresses.argmin()]), int(addresses[addresses.argmax()])
        known = self._bases[key] = _BaseAddresses(register, active, threads, addresses, least, most)
        return known

    def _went_outside(self, node: Node, threads: Indices, addresses: Indices, width: int) -> None:
        kernel, taint = self._kernel, self.latest[node]
        can_grow = self._dynamic_bytes is None and kernel.dynamic_bytes < MOST_SHARED
        if None in self._variables and can_grow:
            kernel.dynamic_bytes = MOST_SHARED
            raise RunAgain
        match [*kernel.addresses.bases([node])]:
            case [Variable(space="shared") as variable] if not kernel.is_machine_code:
                buffer = self.variable(variable)
                offsets = (addresses - buffer.start).astype(np.int32)
                self._run.overruns.check(node, buffer, threads, offsets, taint, width)
        if node.access.writes and max(taint.address, taint.guard) < DATA:
            raise ImplausibleLaunch("it writes past the end of a shared array")
        self.reads_outside |= taint.address < DATA

    def forget_extent(self, node: Node) -> None:
        """From now on it is not known which words this instruction has written."""
        if node.access.overwrites:
            bases, known = self._kernel.addresses.bases([node]), self._kernel.variables
            reached = bases if bases and all(base in known for base in bases) else known
            self.partly_written |= {storage(v) for v in reached if isinstance(v, Variable)}

    def taints(self, access: MemoryAccess) -> Indices:
        """The taint of what each of its cells holds."""
        return self._flipped_taints(access) ^ NOT_COMPUTED

    def _greatest_taint(self, access: MemoryAccess) -> int:
        flipped = self._flipped_taints(access)
        return int(flipped[flipped.argmin()]) ^ NOT_COMPUTED  # `min` takes five times as long

    def _flipped_taints(self, access: MemoryAccess) -> Indices:
        """They are kept with their bits flipped, so that new cells are `NOT_COMPUTED`."""
        shadow = self._taints[access.buffer]
        numbers = shadow.touched(access)
        return shadow.layer("taint", np.uint8)[numbers]

    def _set_taint(self, access: MemoryAccess, taint: int) -> None:
        if taint == NOT_COMPUTED and access.buffer not in self._taints:
            return  # as all of its cells still are
        shadow = self._taints[access.buffer]
        numbers = shadow.touched(access)
        shadow.layer("taint", np.uint8)[numbers] = taint ^ NOT_COMPUTED

    def _size_of(self, variable: Variable) -> int:
        dynamic = self._kernel.dynamic_bytes if self._dynamic_bytes is None else self._dynamic_bytes
        return min(variable.size or dynamic, MOST_SHARED)


def storage(variable: Variable) -> Variable | None:
    """None stands for all the arrays that are sized at launch, since they are the same memory."""
    return variable if variable.size else None

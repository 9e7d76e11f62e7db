"""Loads, stores and atomics: from each thread's address to a buffer, and then to its bytes."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from hazardbook.emulator import atomics
from hazardbook.emulator.arithmetic import SMALL, WINDOWS, Bits, reader
from hazardbook.emulator.events import BadAccess, MemoryAccess
from hazardbook.emulator.matrices import matrix_transfer
from hazardbook.emulator.memory import INTEGERS, AddressSpace, Buffer
from hazardbook.emulator.runtime import RESERVED_SHARED
from hazardbook.emulator.threads import Indices, Mask, for_each, grouped, has_any
from hazardbook.emulator.violations import Unsupported
from hazardbook.ir.effects import Variable
from hazardbook.ir.instructions import Type
from hazardbook.ir.ssa import Node

if TYPE_CHECKING:
    from hazardbook.emulator.machine import Machine

WINDOW_BITS = 56
SPACE_OF_WINDOW = {base >> WINDOW_BITS: space for space, base in WINDOWS.items()}
CONST_WINDOW = WINDOWS["const"] >> WINDOW_BITS
EVERY = slice(None)
# An access, and which of the instruction's entries it stands for.
Piece = tuple[MemoryAccess, Any]


class LoadStoreUnit:
    """Carries out a launch's memory instructions, and holds its shared and local memory."""

    def __init__(self, machine: "Machine") -> None:
        self._machine, self._threads = machine, machine.threads
        self.spaces = {name: AddressSpace(name) for name in ("shared", "local")}
        self.spaces |= machine.runtime.spaces
        self._variables: dict[Variable | None, Buffer] = {}

    def variable(self, variable: Variable) -> Buffer:
        if variable.space not in ("shared", "local"):
            return self._machine.runtime.variable(variable)
        # All the shared arrays that are sized at launch start at the same byte.
        key = variable if variable.size or variable.space == "local" else None
        if key not in self._variables:
            size = self._size_of(variable)
            copies = self._threads.slots if variable.space == "shared" else self._threads.count
            self._variables[key] = self.spaces[variable.space].allocate(size, variable, copies)
            self._reset(self._variables[key], EVERY)
        return self._variables[key]

    def _size_of(self, variable: Variable) -> int:
        is_dynamic = variable.space == "shared" and not variable.size
        return self._machine.launch.shared_bytes if is_dynamic else variable.size

    def start_blocks(self, started: Mask) -> None:
        for buffer in self.spaces["shared"].buffers.values():
            self._reset(buffer, started[:: self._threads.per_slot])

    def _reset(self, buffer: Buffer, slots: Any) -> None:
        fill, is_new = self._machine.runtime.shared_fill, slots is EVERY
        if buffer.space == "shared" and (fill or not is_new):
            buffer.data.view(np.uint32).reshape(self._threads.slots, -1)[slots] = fill

    def execute(self, node: Node, active: Mask) -> Bits | None:
        threads, registers = active.nonzero()[0], self._machine.registers
        if not len(threads):
            return None
        if node.op == "matrix":
            return self._move_matrix(node, threads)
        if node.op == "descriptor" or node.access.width not in INTEGERS:
            raise Unsupported(f"it uses the instruction {node.form.opcode}")
        address, *operands = (registers[value] for value in node.operands)
        pieces = self.locate(node, threads, for_each(address + node.offset, threads))
        if node.op == "load":
            return self._assembled(node.form.type, [(a, self.load(a)) for a, _ in pieces])
        given = [for_each(operand, threads) for operand in operands]
        if node.op == "store":
            for access, entries in pieces:
                self.store(access, given[0][entries])
            return None
        found = [(a, self.update(a, [each[entries] for each in given])) for a, entries in pieces]
        return self._assembled(node.form.type, found) if node.users else None

    def load_parameter(self, node: Node, active: Mask) -> Bits:
        address, threads = self._machine.registers[node.operands[0]], active.nonzero()[0]
        threads = threads if address.ndim else threads[:1]
        width = max(node.form.type.bits // 8, 1)
        pieces = self._in_space(
            node, "param", threads, for_each(address + node.offset, threads), width
        )
        return self._assembled(node.form.type, [(a, self.read(a)) for a, _ in pieces])

    def peek(self, thread: int, address: int, size: int) -> bytes:
        """Up to `size` bytes at a generic address, as a thread sees them. No observer is told."""
        space = SPACE_OF_WINDOW.get(address >> WINDOW_BITS, "global")
        buffer = self.spaces[space].nearest(address := address - WINDOWS.get(space, 0))
        if not buffer or (offset := address - buffer.start) < 0:
            return b""
        copy = {"local": thread, "shared": int(self._threads.slot[thread])}.get(space, 0)
        buffer.prepare(np.array([min(offset, buffer.size - 1)]))
        return bytes(buffer.data[copy * buffer.pitch :][offset : min(offset + size, buffer.size)])

    def check_alignment(self, node: Node, threads: Indices, addresses: Indices, size: int) -> None:
        """For a copy, which must be aligned as a whole and is moved in words."""
        if size and (bad := addresses % size != 0).any():
            refused = BadAccess(node, None, threads[bad], addresses[bad], size, True)
            self._machine.observers.access_refused(refused)

    def read(self, access: MemoryAccess) -> Any:
        """What memory holds at an access's offsets. No observer is told."""
        access.buffer.prepare(access.offsets)
        return access.buffer.elements(access.width)[_places(access)]

    def load(self, access: MemoryAccess) -> Any:
        self._announce(access)
        if self._machine.executable.can_signal(access.node):
            self._machine.ordering.communicate(access)
        return self.read(access)

    def store(self, access: MemoryAccess, values: Bits) -> None:
        machine, held = self._machine, access.buffer.elements(access.width)
        access.buffer.prepare(access.offsets)
        access.stored, places = values.astype(held.dtype), _places(access)
        self._announce(access)
        if machine.has_polled and (held[places] != access.stored).any():
            machine.progress += 1
        held[places] = access.stored
        if machine.executable.can_signal(access.node):
            machine.ordering.communicate(access)

    def update(self, access: MemoryAccess, operands: list[Bits]) -> Any:
        """An atomic. Returns what each thread found, if the instruction's result is used."""
        machine, held = self._machine, access.buffer.elements(access.width)
        before = self.read(access)
        self._announce(access)
        places = _places(access)
        found, wrote = atomics.apply(access.node, access.buffer.space, held, places, operands)
        machine.progress += bool((held[places] != before).any())
        machine.ordering.communicate(access, wrote)
        return found

    def _announce(self, access: MemoryAccess) -> None:
        access.time = self._machine.ordering.tick()
        if access.buffer.variable is not RESERVED_SHARED:  # the toolkit's own, and not judged
            self._machine.observers.accessed(access)

    def _assembled(self, type: Type, found: list[tuple[MemoryAccess, Any]]) -> Bits:
        """One register from what the pieces have read. A refused access reads zero."""
        bits: Bits
        if (
            len(found) == 1
            and (values := found[0][1])[0] == values[-1]
            and _is_uniform(found[0][0])
        ):
            bits = np.int64(values[0])
        elif len(found) == 1 and len(found[0][1]) == self._threads.count:
            bits = found[0][1].astype(np.int64)
        else:
            bits = np.zeros(self._threads.count, np.int64)
            for access, values in found:
                bits[access.threads] = values
        # A register may be wider than the type that is loaded into it.
        return reader(type)(bits) if type.kind in "bu" else bits

    def _move_matrix(self, node: Node, threads: Indices) -> Bits | None:
        if not (transfer := matrix_transfer(node.form)):
            raise Unsupported(f"it uses the instruction {node.form.opcode}")
        address, *operands = (self._machine.registers[value] for value in node.operands)
        everyone = for_each(address + node.offset, self._threads.all)
        addresses = transfer.addresses(everyone, operands)
        owners = threads.repeat(len(addresses))
        pieces = self.locate(node, owners, addresses[:, threads].T.ravel(), transfer.width)
        if node.access.writes:
            stored = np.broadcast_to(transfer.stored(operands), addresses.shape)[
                :, threads
            ].T.ravel()
            for access, entries in pieces:
                self.store(access, stored[entries])
            return None
        found = np.zeros(len(owners), np.int64)
        for access, entries in pieces:
            found[entries] = self.load(access)
        elements = np.zeros(addresses.shape, np.int64)
        elements[:, threads] = found.reshape(len(threads), -1).T
        return transfer.loaded(elements)

    def locate(
        self, node: Node, threads: Indices, addresses: Indices, width: int = 0
    ) -> list[Piece]:
        """Split an instruction's access by buffer. Observers hear of addresses that are bad."""
        space, width = node.access.space, width or node.access.width
        if space != "generic":
            return list(self._in_space(node, space, threads, addresses, width))
        pieces = []
        for window, entries in _by_key(addresses >> WINDOW_BITS):
            space = SPACE_OF_WINDOW.get(window, "global")
            within = addresses[entries] - WINDOWS.get(space, 0)
            for access, inner in self._in_space(node, space, threads[entries], within, width):
                pieces.append((access, _among(entries, inner)))
        return pieces

    def _in_space(
        self, node: Node, name: str, threads: Indices, addresses: Indices, width: int
    ) -> Iterator[Piece]:
        space = self.spaces[name]
        least, most = int(addresses.min()), int(addresses.max())
        if name != "global" and not 0 <= least <= most < 2**31:  # their addresses have 32 bits
            addresses = addresses.astype(np.int32).astype(np.int64)
            least, most = int(addresses.min()), int(addresses.max())
        misaligned = self._misaligned(node, addresses, width)
        buffer = space.nearest(least)
        if buffer and misaligned is None and self._holds(buffer, least, most + width):
            yield self._access(node, buffer, threads, addresses - buffer.start, width), EVERY
            return
        # Constant memory lies in global memory, and compilers rely on that.
        if name == "global" and (is_const := addresses >> WINDOW_BITS == CONST_WINDOW).any():
            for part, these in (("global", ~is_const), ("const", is_const)):
                if len(entries := these.nonzero()[0]):
                    within = addresses[entries] - WINDOWS.get(part, 0)
                    for access, inner in self._in_space(
                        node, part, threads[entries], within, width
                    ):
                        yield access, entries[inner]
            return
        for region, entries in grouped(space.region(addresses)):
            buffer = space.buffers.get(region)
            offsets = addresses[entries] - (buffer.start if buffer else 0)
            outside = self._outside(buffer, offsets, width) if buffer else entries >= 0
            askew = ~outside & (False if misaligned is None else misaligned[entries])
            for bad in (outside, askew):
                if bad.any():
                    refused = node, buffer, threads[entries[bad]], offsets[bad], width, bad is askew
                    self._machine.observers.access_refused(BadAccess(*refused))
            if buffer and (good := ~(outside | askew)).any():
                yield (
                    self._access(node, buffer, threads[entries[good]], offsets[good], width),
                    entries[good],
                )

    def _holds(self, buffer: Buffer, start: int, end: int) -> bool:
        return buffer.start <= start and end <= buffer.start + buffer.size

    def _outside(self, buffer: Buffer, offsets: Indices, width: int) -> Mask:
        return (offsets < 0) | (offsets + width > buffer.size)

    def _misaligned(self, node: Node, addresses: Indices, width: int) -> Mask | None:
        """A vector must be aligned as a whole, and the instruction is one element of it."""
        index, length = node.access.vector if node.effect and node.op != "matrix" else (0, 1)
        starts = addresses - index * width if index else addresses
        if not np.bitwise_or.reduce(starts) & (length * width - 1):
            return None
        return starts & (length * width - 1) != 0

    def _access(
        self, node: Node, buffer: Buffer, threads: Indices, offsets: Indices, width: int
    ) -> MemoryAccess:
        if buffer.space == "local":
            offsets += threads * buffer.pitch
        elif buffer.space == "shared" and self._threads.slots > 1:
            slot, repeats = self._threads.slot, node.op in ("matrix", "copy")
            offsets += (slot[threads] if repeats else for_each(slot, threads)) * buffer.pitch
        return MemoryAccess(node, buffer, threads, offsets, width, 0)


def _places(access: MemoryAccess) -> Indices:
    return access.offsets >> SMALL[access.width.bit_length() - 1]


def _is_uniform(access: MemoryAccess) -> bool:
    offsets = access.offsets
    same = offsets[0] == offsets[-1] and not has_any(offsets != offsets[0])
    return bool(same and (access.node.op != "atomic" or len(offsets) == 1))


def _by_key(keys: Indices) -> list[tuple[int, Any]]:
    return [(int(keys[0]), EVERY)] if keys.min() == keys.max() else grouped(keys)


def _among(outer: Any, inner: Any) -> Any:
    return inner if outer is EVERY else outer[inner]

"""What the CUDA driver and runtime give a kernel: memory, arguments, printf and the like."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

import numpy as np

from hazardbook.emulator.arithmetic import WINDOWS, Bits
from hazardbook.emulator.memory import AddressSpace, Buffer
from hazardbook.emulator.printf import format_printf
from hazardbook.emulator.threads import Mask, for_each
from hazardbook.emulator.violations import Unsupported, Violation, ViolationKind
from hazardbook.ir.effects import AwaitPredecessor, ExternalCall, Fence, Variable
from hazardbook.ir.instructions import CLOCKS
from hazardbook.ir.ptx import Module
from hazardbook.ir.ptx.calls import OTHER_POINTER
from hazardbook.ir.ssa import Node

if TYPE_CHECKING:
    from hazardbook.emulator.machine import Machine

# The emulated card is an H100.
SMS, WARPS_PER_SM, BLOCKS_PER_SM = 132, 64, 32
DEVICE_MEMORY = 80 * 2**30  # bytes
DEFAULT_SHARED = 48 * 1024  # the bytes that a block may have, unless its kernel has asked for more
HEAP, SMALLEST_ALLOCATION = 8 * 2**20, 64  # for malloc in a kernel, in bytes
LONGEST_STRING = 2**16
RESERVED_SHARED = Variable("the reserved shared memory", "shared", 1024)  # of each block
# These change only how fast a kernel runs.
HINTS: tuple[str, ...] = ("applypriority", "brkpt", "createpolicy", "discard", "fence")
HINTS += ("cp.async.bulk.prefetch",)
HINTS += ("griddepcontrol", "mbarrier.inval", "nanosleep", "pmevent", "prefetch", "setmaxnreg")


class Device:
    """The memory that lasts from one launch to the next: allocations, and modules' variables."""

    def __init__(self) -> None:
        self.spaces = {name: AddressSpace(name) for name in ("global", "const")}
        self._heap: dict[int, Buffer] = {}  # what malloc has given, by address
        self.heap_in_use = 0
        self._addresses: dict[tuple[Module, str], int] = {}

    @property
    def memory(self) -> AddressSpace:
        return self.spaces["global"]

    def variable(self, module: Module, variable: Variable) -> Buffer:
        """A `__device__` or `__constant__` variable, which is initialised at its first use."""

        def address_of(name: str, generic: bool) -> int:
            if not (target := module.variables.get(name)):
                return module.address_of(name) if name in module.functions else 0
            return self.variable(module, target).start + WINDOWS.get(target.space, 0) * generic

        space = self.spaces[variable.space]
        if (module, variable.name) not in self._addresses:
            buffer = space.allocate(variable.size, variable)
            self._addresses[module, variable.name] = buffer.start
            data = module.initial_value(variable.name).relocated(address_of)
            buffer.data[: len(data)] = np.frombuffer(data, np.uint8)
        return space.buffers[space.region(self._addresses[module, variable.name])]

    def malloc(self, size: int) -> int:
        taken = max(size, SMALLEST_ALLOCATION)
        if size < 0 or self.heap_in_use + taken > HEAP:
            return 0
        self.heap_in_use += taken
        buffer = self.memory.allocate(size)
        buffer.name, self._heap[buffer.start] = "a block from malloc", buffer
        return buffer.start

    def free(self, address: int) -> bool:
        """Returns whether the address is one that may be freed."""
        if buffer := self._heap.pop(address, None):
            self.heap_in_use -= max(buffer.size, SMALLEST_ALLOCATION)
            self.memory.free(buffer)
        return bool(buffer) or address == 0


class Runtime:
    """The surroundings of one launch.

    `arguments` has the bytes of each parameter, by its name in the PTX. Shared memory starts out
    holding the 32-bit word `shared_fill`, and what the kernel prints is given to `output`.
    """

    def __init__(
        self,
        device: Device,
        module: Module,
        arguments: Mapping[str, bytes],
        shared_fill: int = 0,
        output: Callable[[bytes], object] = lambda text: None,
    ) -> None:
        self.device, self.shared_fill = device, shared_fill
        self._module, self._arguments, self._output = module, arguments, output
        self.spaces = device.spaces | {"param": AddressSpace("param")}
        self._parameters: dict[str, Buffer] = {}
        self._grid_workspace: Buffer | None = None

    def variable(self, variable: Variable) -> Buffer:
        if variable.space != "param":
            return self.device.variable(self._module, variable)
        if variable.name not in self._parameters:
            data = np.frombuffer(self._arguments[variable.name], np.uint8).copy()
            self._parameters[variable.name] = self.spaces["param"].add(data, variable)
        return self._parameters[variable.name]

    def perform(self, node: Node, active: Mask, machine: "Machine") -> Bits | None:
        """Run an instruction that only the driver or the hardware could answer."""
        name = node.form.opcode.partition(".")[0]
        if isinstance(node.effect, ExternalCall):
            return self._call(node, node.effect.name, active, machine)
        if name.startswith("%") and node.op != "undefined":
            return self._special_register(name, machine)
        if name in self._module.functions:
            return np.int64(self._module.address_of(name))
        is_hint = node.form.opcode.startswith(HINTS)
        if is_hint or node.op == "undefined" or isinstance(node.effect, Fence | AwaitPredecessor):
            return np.int64(0)
        if node.op == "unknown" or not name:
            raise Unsupported(f"it uses a value at {node.where} that cannot be worked out")
        raise Unsupported(f"it uses the instruction {node.form.opcode}")

    def _special_register(self, name: str, machine: "Machine") -> Bits:
        threads = machine.threads
        if name.startswith(CLOCKS):
            return np.int64(machine.instructions + machine.slept >> 32 * name.endswith("_hi"))
        if name in ("%envreg1", "%envreg2"):  # where cooperative groups keep the grid's barrier
            self._grid_workspace = self._grid_workspace or self.device.memory.allocate(64)
            return np.int64(self._grid_workspace.start >> 32 * (name == "%envreg1"))
        if name == "%reserved_smem_offset_1":  # where they keep a tile of several warps
            return np.int64(machine.memory.variable(RESERVED_SHARED).start)
        if name == "%smid":
            return threads.slot % SMS
        constants = {
            "%nsmid": SMS,
            "%nwarpid": WARPS_PER_SM,
            "%gridid": 1,
            "%is_explicit_cluster": 0,
        }
        constants["%dynamic_smem_size"] = machine.launch.shared_bytes
        if name not in constants:
            raise Unsupported(f"it reads the special register {name}")
        return np.int64(constants[name])

    def _call(self, node: Node, name: str, active: Mask, machine: "Machine") -> Bits:
        if name == "cudaCGGetIntrinsicHandle":
            return np.int64(1)
        if name == OTHER_POINTER:
            raise Unsupported(f"at {node.where} it calls {name}")
        if name not in ("vprintf", "malloc", "free"):
            raise Unsupported(f"it calls {name}, whose code is not here")
        threads, results = active.nonzero()[0], np.zeros(len(active), np.int64)
        columns = [for_each(machine.registers[value], threads).tolist() for value in node.operands]
        for thread, *arguments in zip(threads.tolist(), *columns, strict=True):
            if name == "vprintf":
                self._print(machine, thread, *arguments)
            elif name == "malloc":
                results[thread] = self.device.malloc(*arguments)
            elif not self.device.free(*arguments):
                id = int(machine.threads.ids[thread])
                machine.report(Violation(ViolationKind.BAD_FREE, node, id))
        return results

    def _print(self, machine: "Machine", thread: int, format: int, arguments: int) -> None:
        def string(address: int) -> bytes:
            return machine.memory.peek(thread, address, LONGEST_STRING).partition(b"\0")[0]

        def argument(offset: int, size: int) -> bytes:
            return machine.memory.peek(thread, arguments + offset, size).ljust(size, b"\0")

        self._output(format_printf(string(format), argument, string))

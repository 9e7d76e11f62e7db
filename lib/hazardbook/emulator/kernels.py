"""A PTX kernel that is ready to be launched, with every observer that looks for faults."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from hazardbook.emulator import predictions
from hazardbook.emulator.events import Observer
from hazardbook.emulator.executable import GRID_SYNC, Executable
from hazardbook.emulator.machine import Machine
from hazardbook.emulator.memory import MOST_SHARED
from hazardbook.emulator.observers.async_copies import CopiesInFlight, ProxyFences
from hazardbook.emulator.observers.barrier_rounds import BarrierRounds
from hazardbook.emulator.observers.bounds import BoundsChecker
from hazardbook.emulator.observers.conflicts import Conflicts
from hazardbook.emulator.observers.divergence import DivergenceDetector
from hazardbook.emulator.observers.journal import FewBlocksJournal, NeedsMoreBlocks, uses_the_heap
from hazardbook.emulator.observers.races import RaceDetector
from hazardbook.emulator.observers.undefined import UndefinedValues
from hazardbook.emulator.observers.watchdog import MOST_INSTRUCTIONS, Watchdog
from hazardbook.emulator.runtime import BLOCKS_PER_SM, SMS, WARPS_PER_SM, Device, Runtime
from hazardbook.emulator.schedules import Schedule
from hazardbook.emulator.threads import WARP, Launch, as_shape, shape_text
from hazardbook.emulator.violations import (
    Interrupted,
    LaunchEnded,
    Unsupported,
    Violation,
)
from hazardbook.errors import BadInput
from hazardbook.ir import ptx, ssa
from hazardbook.ir.addresses import Addresses
from hazardbook.ir.effects import Variable
from hazardbook.ir.ssa import Node
from hazardbook.symbols import demangle

LARGEST_SHARED, LARGEST_LOCAL = MOST_SHARED - 1024, 512 * 1024  # for a block, and for a thread
# Threads that run together. Enough to hide the cost of a NumPy call, and few enough for the cache.
BATCH, CONTENDED_BATCH = 2**14, 2**10


@dataclass(frozen=True)
class LaunchOptions:
    """How a launch is run, besides its shape and its arguments."""

    schedule: Callable[[], Schedule] | None = None  # by default all warps run in lockstep
    resident_blocks: int | None = None  # by default as many as fit on an H100
    shared_fill: int = 0  # the 32-bit word that shared memory starts out holding
    most_instructions: int = MOST_INSTRUCTIONS
    output: Callable[[bytes], object] = lambda text: None  # is given what the kernel prints
    late_copy: Node | None = None  # a copy into shared memory that lands only when it is awaited
    finds_races: bool = True  # if not, it looks only for bad addresses and hangs, which is faster


@dataclass
class LaunchReport:
    """What the observers saw in one launch."""

    violations: list[Violation]
    ended: LaunchEnded | None  # why it did not run to its end
    untraced: list[Violation] = field(default_factory=list)  # see `UndefinedValues.untraced`
    race_gap: str = ""  # see `RaceDetector.gap`


class LoadedKernel:
    """One kernel of a PTX module. Raises NotUnderstood if its code cannot be lowered."""

    def __init__(self, module: ptx.Module, function: ptx.Function, name: str = "") -> None:
        self.module, self.function, self.name = module, function, name or demangle(function.name)
        self.program = ptx.lower(module, function, follow_pointers=True)
        self.code = ssa.build(self.program)
        self.addresses = Addresses(self.code)
        self.executable = Executable(self.code, self.addresses)

    def launch(
        self,
        launch: Launch,
        arguments: Sequence[bytes],
        device: Device,
        options: LaunchOptions = LaunchOptions(),
        observers: Sequence[Observer] = (),
    ) -> LaunchReport:
        """Run it on `device`, with all checks on and with any further observers."""
        self.validate(launch)
        # Once glibc has freed a block this large, it keeps freed arrays for reuse. Otherwise it
        # gives them back to the system, and most instructions pay for fresh pages.
        np.empty(2**24, np.uint8)
        run = partial(self._run, launch, arguments, device)
        resident = min(options.resident_blocks or self.resident_blocks(launch), launch.blocks)
        batch = min(self._batch(launch), resident)
        if self._has_a_grid_sync or (self._may_wait_for_later_blocks and uses_the_heap(self.code)):
            return run(options, observers, resident)
        if batch == resident or not self._polls:
            return run(options, observers, batch)
        # Each instruction costs time for all resident threads, and most waits are for a block that
        # is running already, as in a lock or a scan. So a batch is tried first.
        journal, printed = FewBlocksJournal(self._may_wait_for_later_blocks), list[bytes]()
        report = run(replace(options, output=printed.append), [*observers, journal], batch)
        if isinstance(report.ended, NeedsMoreBlocks):
            journal.undo()
            return run(options, observers, resident)
        if printed:
            options.output(b"".join(printed))
        return report

    def _run(
        self,
        launch: Launch,
        arguments: Sequence[bytes],
        device: Device,
        options: LaunchOptions,
        observers: Sequence[Observer],
        slots: int,
    ) -> LaunchReport:
        named = {p.name: data for p, data in zip(self.function.signature, arguments, strict=True)}
        runtime = Runtime(device, self.module, named, options.shared_fill, options.output)
        conflicts, undefined = Conflicts(), UndefinedValues()
        read_only = predictions.read_only(self.code, self.addresses, named, device.memory)
        races = RaceDetector(conflicts, read_only)
        checks = [conflicts, *copy_observers(self.code, conflicts), races, undefined]
        checks += [BoundsChecker(), DivergenceDetector(), BarrierRounds()]
        checks = checks if options.finds_races else [BoundsChecker()]
        schedule = options.schedule() if options.schedule else None
        machine = Machine(self.executable, launch, runtime, schedule, slots)
        machine.copies.late = options.late_copy
        machine.observe(*checks, *observers, Watchdog(options.most_instructions))
        ended: LaunchEnded | None = None
        try:
            machine.run()
        except LaunchEnded as reason:
            ended = reason.with_traceback(None)
        except KeyboardInterrupt:
            ended = Interrupted()
        violations = [*machine.violations.values()]
        untraced = [*undefined.untraced.values()] if options.finds_races else []
        machine.close()
        return LaunchReport(violations, ended, untraced, races.gap)

    def validate(self, launch: Launch) -> None:
        """Refuse a launch that the driver would refuse, or that is too large to emulate."""
        launch.validate()
        name, threads, program = self.name, launch.threads_per_block, self.program
        if program.shape and launch.block != program.shape:
            required, given = map(shape_text, (program.shape, launch.block))
            raise BadInput(f"{name} requires a block of {required}, not {given}")
        if (most := program.most_threads) and threads > most:
            raise BadInput(f"the launch bounds of {name} allow {most} threads, not {threads}")
        for space, more, limit in (
            ("shared", launch.shared_bytes, LARGEST_SHARED),
            ("local", 0, LARGEST_LOCAL),
        ):
            if (size := self.size_of(space) + more) > limit:
                needs = f"{name} would need {size:,} bytes of {space} memory"
                raise BadInput(f"{needs}, and the limit is {limit:,}")
        cluster = self.function.bound("reqnctapercluster")
        if math.prod(cluster) > 1 if cluster else ".explicitcluster" in self.function.attributes:
            raise Unsupported("it is launched in clusters of several blocks")

    def resident_blocks(self, launch: Launch) -> int:
        """How many of its blocks fit on the card at once, if registers are not what limits them."""
        shared = self.size_of("shared") + launch.shared_bytes + 1024
        warps = -(-launch.threads_per_block // WARP)
        return SMS * min(BLOCKS_PER_SM, WARPS_PER_SM // warps, MOST_SHARED // shared)

    def _batch(self, launch: Launch) -> int:
        """Threads that retry a swap all run again each time that one succeeds."""
        threads = CONTENDED_BATCH if any(map(predictions.is_a_swap, self._polls)) else BATCH
        threads = min(threads, 2**27 // (len(self.code.nodes) + self.size_of("local") // 8 + 1))
        return max(threads // (-(-launch.threads_per_block // WARP) * WARP), 2)

    def size_of(self, space: str) -> int:
        """The bytes of the variables that it uses in a space."""
        variables = {node.effect for node in self.code.having(Variable)}
        return sum(v.size for v in variables if isinstance(v, Variable) and v.space == space)

    @cached_property
    def reads_shared_memory(self) -> bool:
        return self.size_of("shared") > 0 or any(
            map(self.addresses.may_be_shared, self.code.accesses)
        )

    @cached_property
    def locks(self) -> list[Node]:
        """The atomics by which it takes a lock: swaps of a fixed value, in a loop that waits."""
        return [*filter(predictions.takes_a_lock, self._polls)]

    @cached_property
    def _polls(self) -> list[Node]:
        return predictions.polls(self.code)

    @cached_property
    def _has_a_grid_sync(self) -> bool:
        return any(node.effect == GRID_SYNC for node in self.code.effects)

    @cached_property
    def _may_wait_for_later_blocks(self) -> bool:
        return any(predictions.may_wait_for_a_later_block(n, self.addresses) for n in self._polls)


def copy_observers(code: ssa.Code, conflicts: Conflicts) -> list[Observer]:
    """Those that only a kernel with asynchronous copies needs."""
    proxies = {node.access.proxy for node in code.accesses if node.op == "copy"}
    observers: list[Observer] = [CopiesInFlight(conflicts)] if proxies else []
    return [*observers, ProxyFences(conflicts)] if "async" in proxies else observers


def execute(text: str, kernel: str, grid: Any, block: Any, *arguments: Any) -> LaunchReport:
    """Launch a kernel of some PTX on contiguous NumPy arrays, in place, and on NumPy scalars."""
    module, device = ptx.parse(text), Device()

    def encoded(argument: Any) -> bytes:
        if isinstance(argument, np.ndarray):
            argument = np.int64(device.memory.add(argument.reshape(-1).view(np.uint8)).start)
        return bytes(argument.tobytes())

    launch = Launch(as_shape(grid), as_shape(block))
    report = LoadedKernel(module, module.functions[kernel]).launch(
        launch, [*map(encoded, arguments)], device
    )
    if report.ended:
        raise report.ended
    return report

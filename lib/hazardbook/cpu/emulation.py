"""An emulated GPU: its memory, the launches that are made on it, and their findings."""

import os
import sys
import threading
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from hazardbook.check.findings import FailedFile, FileRead, Finding, SkippedKernel, Unjudged
from hazardbook.check.inputs.source import Source
from hazardbook.check.merging import ResultBuilder
from hazardbook.check.names import readable
from hazardbook.check.settings import CheckSettings
from hazardbook.cpu import reruns
from hazardbook.cpu.both_orders import RACES, BothOrders, FirstRun
from hazardbook.cpu.elements import Namer
from hazardbook.cpu.placement import ArrayPlacement
from hazardbook.cpu.progress import Progress
from hazardbook.cpu.reporting import LaunchFindings
from hazardbook.cpu.results import EmulationResult, cannot_be_run
from hazardbook.emulator.events import Observer
from hazardbook.emulator.kernels import LaunchOptions, LaunchReport, LoadedKernel
from hazardbook.emulator.observers.journal import Journal
from hazardbook.emulator.observers.watchdog import MOST_INSTRUCTIONS
from hazardbook.emulator.runtime import Device
from hazardbook.emulator.schedules import Shuffled
from hazardbook.emulator.threads import Launch
from hazardbook.emulator.violations import (
    Interrupted,
    KernelFailed,
    OverLimit,
    Unsupported,
    Violation,
    ViolationKind,
)
from hazardbook.errors import BadInput, CouldNotCheck
from hazardbook.ir import ptx
from hazardbook.ir.instructions import NotUnderstood


class LaunchFailed(RuntimeError):
    """The kernel deadlocked or trapped, so the launch has no result. A finding says where."""


@dataclass(eq=False)
class CompiledKernel:
    """A kernel's PTX, and the source that it came from. It can be launched on any emulation."""

    module: ptx.Module
    function: ptx.Function
    source: Source
    name: str = ""  # as findings show it. By default it is the symbol, demangled
    text: str = field(default="", repr=False)  # of the whole module
    _loaded: LoadedKernel | None = field(default=None, init=False, repr=False)

    def __post_init__(self) -> None:
        self.name = self.name or readable(self.function.name)

    def loaded(self) -> LoadedKernel:
        """Raises NotUnderstood if the emulator cannot follow its code."""
        self._loaded = self._loaded or LoadedKernel(self.module, self.function, self.name)
        return self._loaded


@dataclass
class _Seen:
    """What the launches of one kernel have shown."""

    findings: dict[object, Finding] = field(default_factory=dict)
    gaps: dict[str, Unjudged] = field(default_factory=dict)
    refusal: str = ""


class Emulation:
    """A GPU that is emulated on the CPU.

    With a `seed`, warps overtake each other at random, and without one they run in lockstep.
    `resident_blocks` is how many blocks may run at once. Shared memory starts out holding the
    32-bit word `shared_fill`. `max_instructions` ends a launch that is in an endless loop.
    With `both_orders`, a launch that has a race is run again to see whether the race matters.
    A `quiet` one shows neither its progress nor what kernels print.
    """

    def __init__(
        self,
        *,
        seed: int | None = None,
        resident_blocks: int | None = None,
        shared_fill: int = 0,
        max_instructions: int = MOST_INSTRUCTIONS,
        observers: Sequence[Observer] = (),
        both_orders: bool = True,
        quiet: bool = False,
    ) -> None:
        least = {
            "seed": (seed, 0),
            "resident_blocks": (resident_blocks, 1),
            "max_instructions": (max_instructions, 1),
        }
        for name, (value, low) in least.items():
            if value is not None and value < low:
                raise BadInput(f"{name} must be {low} or more, not {value}")
        schedule = None if seed is None else partial(Shuffled, seed)
        fill = shared_fill & 0xFFFFFFFF
        self._options = LaunchOptions(schedule, resident_blocks, fill, max_instructions)
        self._options = self._options if quiet else replace(self._options, output=_print)
        self._both_orders, self._is_quiet = both_orders, quiet
        self.seed, self._observers, self._one_at_a_time = seed, observers, threading.RLock()
        self.device, self.process = Device(), os.getpid()  # a forked child's findings would be lost
        self.arrays = ArrayPlacement(self.device.memory)
        self.clear()

    def clear(self) -> None:
        """Forget the launches so far, and their findings. Memory stays as it is."""
        self._seen: dict[CompiledKernel, _Seen] = {}
        self._refused: list[FailedFile] = []
        self._notices: dict[str, None] = {}
        self.launches = self._threads = 0

    def launch(
        self,
        kernel: CompiledKernel,
        launch: Launch,
        arguments: Sequence[bytes],
        namer: Namer = lambda buffer: (),
    ) -> None:
        """Run a launch to its end. `arguments` has the bytes of each of the PTX's parameters.

        Raises BadInput for a launch that a GPU would refuse, CouldNotCheck for one that the
        emulator cannot finish, and LaunchFailed for one that the kernel itself does not finish.
        """
        with self._one_at_a_time:
            self._launch(kernel, launch, arguments, namer)

    def loaded(self, kernel: CompiledKernel) -> LoadedKernel:
        """The kernel, ready to run. Raises CouldNotCheck if its code cannot be followed."""
        try:
            return kernel.loaded()
        except (NotUnderstood, Unsupported) as reason:
            raise self._refusal(kernel, str(reason)) from None

    def _launch(
        self, kernel: CompiledKernel, launch: Launch, arguments: Sequence[bytes], namer: Namer
    ) -> None:
        loaded = self.loaded(kernel)
        try:
            loaded.validate(launch)
        except Unsupported as reason:
            raise self._refusal(kernel, str(reason)) from None
        self.launches += 1
        self._threads += launch.blocks * launch.threads_per_block

        def run(options: LaunchOptions, *observers: Observer) -> LaunchReport:
            every = observers if self._is_quiet else (*observers, Progress(kernel.name))
            with self.arrays.kept_alive():
                return loaded.launch(launch, arguments, self.device, options, every)

        journal, findings = Journal(), LaunchFindings(loaded, launch, namer)
        started = time.process_time()
        report = run(self._options, *self._observers, journal)
        seen = self._seen.setdefault(kernel, _Seen())
        new = [
            pair for pair in findings.of(report.violations) if _key(pair[0]) not in seen.findings
        ]
        self._add(seen, (found for found, _ in new))
        if self._both_orders and not report.ended:
            first = FirstRun(report, journal, time.process_time() - started)
            self._add_effects(seen, BothOrders(loaded, run, self._options, first, namer), new)
        if report.race_gap:
            _add_gap(seen, "global-race", report.race_gap)
        has_errors = any(each.severity == "error" for each in seen.findings.values())
        if not (report.ended or has_errors):
            self._look_again(seen, loaded, run, report, journal, findings)
        match report.ended:
            case Interrupted():
                seen.refusal = "the launch was interrupted"
                raise KeyboardInterrupt
            case KernelFailed() if has_errors:
                self.notice(why := f"{kernel.name} did not finish: {report.ended}")
                raise LaunchFailed(why)
            case OverLimit():
                raise self._refusal(
                    kernel,
                    f"{report.ended}, so it may be in an endless loop (--max-instructions raises "
                    "this limit)",
                )
            case Unsupported() | KernelFailed():
                raise self._refusal(kernel, str(report.ended))

    def _look_again(
        self,
        seen: _Seen,
        kernel: LoadedKernel,
        run: reruns.RunLaunch,
        report: LaunchReport,
        journal: Journal,
        findings: LaunchFindings,
    ) -> None:
        obstacle = f"the launch {journal.obstacle}, so it cannot be run a second time"
        if kernel.locks and journal.obstacle:
            _add_gap(seen, "global-race", f"{obstacle} with its locks taken in another order")
        elif kernel.locks:
            violations = reruns.in_other_orders(run, self._options, journal)
            self._add(seen, (found for found, _ in findings.of(violations)))
        in_branches = (v for v in report.violations if v.kind is ViolationKind.UNINITIALISED)
        if not (doubtful := [*in_branches, *report.untraced]):
            return
        if journal.obstacle:
            _add_gap(seen, "uninitialised-shared", f"{obstacle} with other shared memory")
        elif reruns.depends_on_stale_memory(run, self._options, journal):
            self._add(seen, [findings.finding(doubtful[0], "error")])

    @staticmethod
    def _add(seen: _Seen, findings: Iterable[Finding]) -> None:
        for found in findings:
            seen.findings.setdefault(_key(found), found)

    @staticmethod
    def _add_effects(
        seen: _Seen, orders: BothOrders, findings: Sequence[tuple[Finding, Violation]]
    ) -> None:
        """An unrolled loop has several races for one finding."""
        races: dict[object, list[Violation]] = {}
        for found, violation in findings:
            if violation.kind in RACES:
                races.setdefault(_key(found), []).append(violation)
        for key, its in races.items():
            seen.findings[key] = replace(seen.findings[key], **orders.effect_of(its)._asdict())

    def refuse(self, reason: str, file: str) -> CouldNotCheck:
        """An error to raise, for something in `file` that cannot be run on the CPU.

        `reason` is a whole sentence. It stays in the result, even if the program catches the error.
        """
        failed = FailedFile.of(file, error := CouldNotCheck(reason))
        self._refused += [failed] * (failed not in self._refused)
        return error

    def notice(self, text: str) -> None:
        """Add a line to the report, about something that is neither a finding nor a failure."""
        self._notices[text] = None

    def _refusal(self, kernel: CompiledKernel, reason: str) -> CouldNotCheck:
        self._seen.setdefault(kernel, _Seen()).refusal = reason
        return CouldNotCheck(cannot_be_run(kernel.name, reason))

    @property
    def result(self) -> EmulationResult:
        """The findings of all launches so far. Its `errors` has any launch that was not run too."""
        builder, kernels = ResultBuilder(CheckSettings()), dict[str, set[str]]()
        for kernel, seen in self._seen.items():
            builder.add_findings(kernel.source, kernel.name, seen.findings.values())
            kernels.setdefault(kernel.source.name, set()).add(kernel.name)
        result = EmulationResult(**vars(builder.build()))
        result.launches, result.threads = self.launches, self._threads
        result.notices += self._notices
        result.failed = list(self._refused)
        result.files = [FileRead(file, len(names), []) for file, names in kernels.items()]
        result.kernels = sum(each.kernels for each in result.files)
        pairs = [(kernel.name, kernel.source.name, seen) for kernel, seen in self._seen.items()]
        refused = {(name, file): seen.refusal for name, file, seen in pairs if seen.refusal}
        result.skipped = [SkippedKernel(*which, why) for which, why in refused.items()]
        result.unjudged = [
            replace(gap, kernel=name, file=file)
            for name, file, seen in pairs
            for gap in seen.gaps.values()
        ]
        return result


def _key(found: Finding) -> object:
    return found.rule, found.severity, tuple(site.places or site.position for site in found.sites)


def _add_gap(seen: _Seen, rule: str, reason: str) -> None:
    seen.gaps[rule] = Unjudged(reason, rule=rule)


def _print(text: bytes) -> None:
    sys.stdout.write(text.decode(errors="replace"))

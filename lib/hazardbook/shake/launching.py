"""One launch: first in the emulator, and then on the GPU if that has shown it to be safe."""

import re
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePath
from tempfile import TemporaryDirectory
from typing import Any

from hazardbook.check.findings import Finding, gravest_first, grouped
from hazardbook.check.names import short
from hazardbook.cpu import variation
from hazardbook.cpu.emulation import CompiledKernel, Emulation, LaunchFailed
from hazardbook.cpu.parameters import KernelCall
from hazardbook.cpu.results import EmulationResult
from hazardbook.cpu.variation import Leeway
from hazardbook.cpu.vetting import SPOILED_SPACE, LaunchVetter
from hazardbook.emulator.events import Observer
from hazardbook.emulator.executable import Segment
from hazardbook.emulator.memory import Buffer
from hazardbook.emulator.threads import Launch, Mask
from hazardbook.emulator.violations import Unsupported
from hazardbook.errors import BadInput, CouldNotCheck
from hazardbook.gpu import machine
from hazardbook.gpu.driver import Gpu
from hazardbook.ir.instructions import NotUnderstood, own_place
from hazardbook.shake import worker
from hazardbook.shake.jobs import job_for
from hazardbook.shake.results import GpuRound, ShakeResult
from hazardbook.shake.rounds import Aim, Tally

# Puts a launch's buffers in an emulation's memory, and gives the bytes of its arguments.
Prepare = Callable[[Emulation], tuple[KernelCall, list[bytes]]]
USUAL_LAUNCHES, MOST_LAUNCHES, MOST_AIMS = 100, 100_000, 8
PATIENCE_S = 30  # for the emulator, where the launch is to be made whatever it says
HELD_BACK = (
    "{} was not launched on the GPU, because {}. To launch it anyway on a card of your own, pass "
    "--faults, or faults=True in Python. A hang or a fault then destroys a CUDA context, and "
    "leaves a line in the driver's log"
)


def require_a_gpu() -> Gpu:
    if lack := machine.lack("gpu"):
        raise CouldNotCheck(f"the launch cannot be made on a GPU, because {lack}")
    gpu = machine.find_gpu()
    assert gpu
    return gpu


def shake(
    prepare: Prepare,
    launch: Launch,
    repeat: int = USUAL_LAUNCHES,
    faults: bool = False,
    **options: Any,
) -> ShakeResult:
    """`options` are those of `Emulation`."""
    if type(repeat) is not int or not 1 <= repeat <= MOST_LAUNCHES:
        raise BadInput(f"repeat must be from 1 to {MOST_LAUNCHES:,}, not {repeat}")
    gpu, vetter = require_a_gpu(), LaunchVetter()
    emulation = Emulation(observers=[vetter, *[_Deadline()] * faults], **options)
    call, arguments = prepare(emulation)
    if launch.is_too_large_to_emulate:
        emulation.refuse("the launch is too large for the emulator", call.kernel.source.name)
    else:
        with suppress(LaunchFailed, CouldNotCheck):  # the result has both
            call.launch(launch, arguments)
    emulated = emulation.result
    if (danger := danger_of(emulated, vetter)) and not faults:
        emulation.refuse(HELD_BACK.format(short(call.kernel.name), danger), call.kernel.source.name)
        return ShakeResult(**vars(emulation.result))
    result = ShakeResult(**vars(emulated), gpu=gpu.name)
    result.notices += emulated.not_run  # the GPU has run what the emulator could not
    result.skipped, result.failed = [], []
    races = [g[0] for g in grouped(emulated.findings) if g[0].rule in SPOILED_SPACE][:MOST_AIMS]
    aims = [Aim(tuple(site.position for site in race.sites), race.needs_volta) for race in races]
    call, arguments = prepare(Emulation(**options))  # with its buffers as they were at first
    leeway, waits = _leeway(call.kernel), any(vetter.launches().values()) and not faults
    with TemporaryDirectory(prefix="hazardbook-") as folder:
        job, buffers = job_for(call, launch, arguments, waits, Path(folder))
        tallies, fault = worker.on_the_card(job, aims, leeway, repeat)
    result.rounds = [_round(each, tallies[0], races, call, buffers) for each in tallies]
    changed = {id(races[t.aim]) for t in tallies if t.example and t.aim is not None}
    result.findings = [
        replace(found, changes_result=True) if id(found) in changed else found
        for found in result.findings
    ]
    unexplained = _unexplained(result, fault, leeway, call.kernel, is_vouched_for=not danger)
    result.findings = gravest_first([*result.findings, *filter(None, [unexplained])])
    if unexplained and unexplained.severity == "warning" and emulated.not_run:
        # Neither the emulator nor the GPU could tell whether there is a race, so it is no pass.
        result.skipped, result.failed = emulated.skipped, emulated.failed
    return result


def danger_of(emulated: EmulationResult, vetter: LaunchVetter) -> str:
    """Why the launch could hang or fault a GPU, or "" if the emulator vouches for it."""
    if danger := vetter.danger([*emulated.findings, *emulated.suppressed]):
        return danger
    if emulated.not_run:
        return "the emulator could not run all of it"
    gaps = (f"the emulator could not finish its checks ({u.reason})" for u in emulated.unjudged)
    return next(gaps, "")


class _Deadline(Observer):
    def launch_started(self) -> None:
        self._end = time.process_time() + PATIENCE_S

    def executed(self, segment: Segment, active: Mask) -> None:
        if time.process_time() > self._end:
            raise Unsupported(f"it takes more than {PATIENCE_S} s")


def _leeway(kernel: CompiledKernel) -> Leeway:
    try:
        return Leeway.of(kernel.loaded().code)
    except (NotUnderstood, Unsupported):
        has_atomics = bool(re.search(r"\b(atom|red)\.", kernel.text))
        return Leeway(24 * has_atomics, has_atomics)


def _round(
    tally: Tally, plain: Tally, races: Sequence[Finding], call: KernelCall, buffers: list[Buffer]
) -> GpuRound:
    example, sites = "", () if tally.aim is None else races[tally.aim].sites
    if tally.example:
        buffer, (_, offset, values) = buffers[tally.example[0]], tally.example[1]
        element, usual, own = variation.described(
            call.arrays_in(buffer), buffer.name, offset, values
        )
        example = f"{element} was {own}, and is usually {usual}"
    places = (own_place(site.places) or ("PTX", site.position) for site in sites)
    return GpuRound(
        "" if not tally.delays else "lanes" if tally.delays.by_lane else "warps",
        tuple(f"{PurePath(file).name}:{line}" for file, line in sorted(set(places))),
        tally.launches,
        tally.kinds["change"],
        tally.kinds["rounding"],
        tally.kinds["order"],
        round(tally.ms / plain.ms, 2),
        example,
    )


def _unexplained(
    result: ShakeResult, fault: str, leeway: Leeway, kernel: CompiledKernel, *, is_vouched_for: bool
) -> Finding | None:
    """A finding for what only the GPU has shown."""
    where = kernel.name, kernel.source.name, None
    if fault:
        with_delays = " That was with delays." * bool(result.rounds)
        return Finding("gpu-fault", "error", *where, f"{fault}.{with_delays}", changes_result=True)
    if result.errors or not result.went_wrong:
        return None
    said = "its output changed from one launch to the next, with the same inputs."
    if leeway.reorders or (leeway.rounds and is_vouched_for):
        doubt = "It has atomics whose order matters, or it reads the clock, so that may be meant."
        return Finding("changed-output", "warning", *where, f"{said} {doubt}")
    cause = "So it has a race, or it reads memory that it has not written."
    return Finding("changed-output", "error", *where, f"{said} {cause}", changes_result=True)

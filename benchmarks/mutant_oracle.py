"""Decides whether a kernel has a fault, by running its real launch in the emulator."""

import re
from contextlib import suppress
from typing import Literal, NamedTuple

from hazardbook.check.launches.argument_syntax import BufferRequest, parse_arguments
from hazardbook.cpu.buffers import RequestedBuffer
from hazardbook.cpu.declarations import Declarations
from hazardbook.cpu.emulation import CompiledKernel, Emulation, LaunchFailed
from hazardbook.cpu.parameters import KernelCall
from hazardbook.emulator.events import BadAccess, Observer
from hazardbook.emulator.threads import Launch, as_shape
from hazardbook.errors import CouldNotCheck

# A seed's launch, in the options of `hazardbook run`.
LAUNCH = re.compile(r"// Launch: --grid (\S+) --block (\S+) (?:--shared (\d+) )?--args (\S+)")
SCHEDULES = None, 1  # warps in lockstep, and then overtaking each other
MOST_INSTRUCTIONS = 100_000  # far more than any seed needs


class Answer(NamedTuple):
    """What the emulator saw. `faults` has a line for each of its errors and warnings."""

    kind: Literal["real", "harmless", "unclear"]
    faults: list[str]


class BadSpaces(Observer):
    """Notes the memory spaces in which an access has left its buffer."""

    def __init__(self) -> None:
        self.spaces = set[str]()

    def access_refused(self, access: BadAccess) -> None:
        self.spaces.add(access.buffer.space if access.buffer else "global")


def answer(kernel: CompiledKernel, source: str) -> Answer:
    """A fault is real if the emulator reports an error.

    It is unclear if there are only warnings, if the launch cannot be finished, or if the only error
    is to leave a global buffer, whose size the source does not give.
    """
    ((grid, block, shared, arguments),) = LAUNCH.findall(source)
    shapes = (as_shape([int(size) for size in shape.split("x")]) for shape in (grid, block))
    launch, faults = Launch(next(shapes), next(shapes), int(shared or 0)), list[str]()
    for seed in SCHEDULES:
        bad = BadSpaces()
        emulation = Emulation(seed=seed, max_instructions=MOST_INSTRUCTIONS, observers=[bad])
        values = [
            RequestedBuffer(each, emulation.device.memory, (seed or 0, n)).argument
            if isinstance(each, BufferRequest)
            else each
            for n, each in enumerate(parse_arguments(arguments))
        ]
        call = KernelCall(emulation, kernel, Declarations(""))
        with suppress(LaunchFailed, CouldNotCheck):  # the result has both
            call.launch(launch, call.encoded(values))
        result = emulation.result
        found = [each for each in result.findings if each.severity != "note"]
        faults += [f"{each.severity}: {each.rule}: {each.message}" for each in found]
        faults += result.not_run
        rules = {each.rule for each in found if each.severity == "error"}
        if rules - ({"out-of-bounds"} if bad.spaces == {"global"} else set()):
            return Answer("real", faults)
    return Answer("unclear" if faults else "harmless", list(dict.fromkeys(faults)))

"""`hazardbook run --gpu`: a launch that the command line describes."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

from hazardbook.check.settings import CheckSettings
from hazardbook.cpu.emulation import Emulation
from hazardbook.cpu.parameters import KernelCall
from hazardbook.cpu.programs import ARCH, ChosenProgram
from hazardbook.cpu.requested import LaunchRequest, RequestedLaunch
from hazardbook.shake import launching
from hazardbook.shake.results import ShakeResult


def for_this_gpu(settings: CheckSettings) -> CheckSettings:
    """Unless they name an architecture, the code is compiled for the card that will run it."""
    arch = f"sm_{launching.require_a_gpu().sm}"
    return settings if settings.stated_archs or arch == ARCH else replace(settings, arch=[arch])


def shake_request(
    request: LaunchRequest, compile: Callable[[], ChosenProgram], **options: Any
) -> ShakeResult:
    """`options` are `repeat`, `faults`, and those of `Emulation`."""
    compiled = cache(compile)

    def prepare(emulation: Emulation) -> tuple[KernelCall, list[bytes]]:
        requested = RequestedLaunch(emulation, request, compiled)
        return requested.call, requested.encoded

    return launching.shake(prepare, request.launch, **options)

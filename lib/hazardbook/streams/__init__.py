"""Instruments for programs that use more than one CUDA stream.

`trace` finds races between streams, `stress` makes them go wrong, and `timeline` shows when each
kernel ran. The guards and `separate_fft_plans` work around two known bugs. See docs/trace.md and
docs/streams.md.

A trace has three stages: `capture` writes the program's driver calls as a log of `events`, `order`
works out which work happens before which, and the `detectors` look for hazards. Only the first
half of capture runs in the program's process. The rest runs in another, the `judge`.
"""

from hazardbook.errors import CouldNotCheck
from hazardbook.streams.capture.timeline import timeline
from hazardbook.streams.fft import separate_fft_plans
from hazardbook.streams.guards import (
    NonBlockingStreamError,
    NonBlockingStreamWarning,
    default_stream,
    guard,
    guard_gpu4pyscf,
)
from hazardbook.streams.stressing import stress
from hazardbook.streams.tracer import trace

__all__ = [
    "CouldNotCheck",
    "NonBlockingStreamError",
    "NonBlockingStreamWarning",
    "default_stream",
    "guard",
    "guard_gpu4pyscf",
    "separate_fft_plans",
    "stress",
    "timeline",
    "trace",
]

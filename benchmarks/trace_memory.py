"""The tracer's memory and time over a million racing launches. Needs a GPU."""

import os
import re
import time
from contextlib import suppress
from pathlib import Path

import cupy
from recording import record

from hazardbook import streams
from hazardbook.gpu import rig
from hazardbook.streams.tracer import Trace

LAUNCHES, STEPS = 1_000_000, 5


def peak_mib(seen: Trace) -> float:
    """The peak memory of this process and of its children, once the judge has caught up."""
    assert seen.work
    kib = 0
    for path in Path("/proc").glob("[0-9]*/status"):
        with suppress(OSError):
            status = dict(re.findall(r"(\w+):\s*(\d+)", path.read_text()))
            kib += int(status.get("VmHWM", 0)) * (
                str(os.getpid()) in (status["Pid"], status["PPid"])
            )
    return round(kib / 1024, 1)


def launch(count: int) -> float:
    """Microseconds for each launch, alternating between the legacy and a non-blocking stream."""
    kernel = rig.load(rig.ptx('extern "C" __global__ void idle() {}', rig.arch()))["idle"]
    stream = cupy.cuda.Stream(non_blocking=True)
    started = time.perf_counter()
    for _ in range(count // 2):
        kernel((1,), (1,), ())
        kernel((1,), (1,), (), stream=stream)
    return 1e6 * (time.perf_counter() - started) / count


if __name__ == "__main__":
    untraced, traced, peaks = launch(LAUNCHES // STEPS), [], []
    with streams.trace(data=False) as seen:
        for _ in range(STEPS):
            traced.append(round(launch(LAUNCHES // STEPS), 1))
            peaks.append(peak_mib(seen))
    record("trace_memory", {"untraced_us": round(untraced, 1), "traced_us": traced, "mib": peaks})

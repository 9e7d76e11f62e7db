"""What it costs the tracer to follow data. Needs a GPU and GPU4PySCF."""

import argparse
import resource
import statistics
import sys
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from importlib import import_module
from pathlib import Path

import cupy
from recording import record

from hazardbook import streams
from hazardbook.gpu import rig

STEPS = 5
WAYS: dict[str, Callable[[], AbstractContextManager[object]]] = {
    "untraced": nullcontext,
    "order": streams.trace,
    "data": lambda: streams.trace(data=True),
}


def set_up_ms(way: str) -> float:
    """On a blocking stream: the race on a non-blocking one can end in a fault."""
    trials, times = import_module("trials"), []
    for _ in range(4):
        started = time.perf_counter()
        with WAYS[way]():
            trials.set_up_in("blocking", **trials.WATER)
        times.append(1000 * (time.perf_counter() - started))
    return round(statistics.median(times[1:]), 1)


def launch_us(count: int) -> float:
    """Two streams take turns to write one array."""
    code = 'extern "C" __global__ void bump(int* x) { ++*x; }'
    kernel, x = rig.load(rig.ptx(code, rig.arch()))["bump"], cupy.zeros(1, "int32")
    pair, started = [cupy.cuda.Stream(non_blocking=True) for _ in range(2)], time.perf_counter()
    for n in range(count):
        kernel((1,), (1,), (x,), stream=pair[n % 2])
    return round(1e6 * (time.perf_counter() - started) / count, 1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--launches", type=int, default=1_000_000)
    launches = parser.parse_args().launches
    sys.path.insert(0, str(Path(__file__).parents[1] / "kernels/streams"))
    set_up, traced, peaks = {way: set_up_ms(way) for way in WAYS}, [], []
    with streams.trace(data=True):
        for _ in range(STEPS):
            traced.append(launch_us(launches // STEPS))
            peaks.append(round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024, 1))
    figures = {"set_up_ms": set_up, "launches": launches, "traced_us": traced, "mib": peaks}
    record("trace_data", figures)

"""What it costs the tracer to follow data. Needs a GPU and GPU4PySCF."""

import argparse
import statistics
import sys
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from importlib import import_module
from pathlib import Path

import cupy
from recording import record
from trace_memory import peak_mib

from hazardbook import streams
from hazardbook.gpu import rig

STEPS, ROUNDS, CHECKSUMMED_ONE_IN = 5, 21, 20
WAYS: dict[str, Callable[[], AbstractContextManager[object]]] = {
    "untraced": nullcontext,
    "order": lambda: streams.trace(data=False),
    "data": streams.trace,
    "racing": streams.trace,
}


def set_up_ms() -> dict[str, float]:
    """Time each way. The racing one follows data, since the race can otherwise end in a fault."""
    trials = import_module("trials")

    def once(way: str) -> float:
        started = time.perf_counter()
        with WAYS[way]() as seen:
            trials.set_up_in("non-blocking" if way == "racing" else "blocking", **trials.WATER)
        str(seen)  # the report is part of the cost
        return 1000 * (time.perf_counter() - started)

    rounds = [{way: once(way) for way in WAYS} for _ in range(1 + ROUNDS)][1:]
    return {way: round(statistics.median(each[way] for each in rounds), 1) for way in WAYS}


def launch_us(pair: list[cupy.cuda.Stream], count: int, checksummed_one_in: int) -> float:
    """Two streams take turns to write one array: a kernel that needs checksums, then ufuncs."""
    code = 'extern "C" __global__ void bump(int* x) { ++*x; }'
    kernel, x = rig.load(rig.ptx(code, rig.arch()))["bump"], cupy.zeros(8, "int32")
    started = time.perf_counter()
    for n in range(count // checksummed_one_in):
        with pair[n % 2]:
            kernel((1,), (1,), (x,))
            for _ in range(checksummed_one_in - 1):
                x += 1
    return round(1e6 * (time.perf_counter() - started) / count, 1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--launches", type=int, default=1_000_000)
    launches = parser.parse_args().launches
    sys.path.insert(0, str(Path(__file__).parents[1] / "kernels/streams"))
    set_up, peaks = set_up_ms(), []
    pair = [cupy.cuda.Stream(non_blocking=True) for _ in range(2)]
    with streams.trace() as seen:
        checksummed = launch_us(pair, 5000, 1)
        for _ in range(STEPS):
            launch_us(pair, launches // STEPS, CHECKSUMMED_ONE_IN)
            peaks.append(peak_mib(seen))
    figures = {"set_up_ms": set_up, "watched_us": checksummed, "launches": launches, "mib": peaks}
    record("trace_data", figures)

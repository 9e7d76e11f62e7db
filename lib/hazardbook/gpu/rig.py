"""What a trial stands on: a compiler, a watcher and a stopwatch.

This file imports nothing else of hazardbook, so that an exported case can take a copy.
"""

import functools
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, ParamSpec, TypeVar

import cupy
import numpy as np

from hazardbook.gpu.compiler import assemble, ptx, sass

__all__ = [
    "Refused",
    "Row",
    "Stalled",
    "arch",
    "assemble",
    "delay",
    "load",
    "ptx",
    "sass",
    "time_ms",
    "trial",
    "watcher",
]

# numba-cuda 0.30 asks for this alias, which NumPy 2.5 removed.
vars(np).setdefault("row_stack", np.vstack)

Row = dict[str, Any]
P = ParamSpec("P")
R = TypeVar("R")

FAULTS_VARIABLE = "HAZARDBOOK_FAULTS"
DEADLINE_MS = 800
LONGEST_DELAY_MS = 2000

KERNELS = r"""
__device__ long long now() {
  long long ns;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(ns));
  return ns;
}

extern "C" __global__ void delay(long long ns) {
  for (const long long start = now(); now() - start < ns;) __nanosleep(200);
}

extern "C" __global__ void finish(volatile int* finished) { *finished += 1; }

extern "C" __global__ void watch(volatile int* finished, int awaited, long long ns,
                                 volatile int* expired, bool armed) {
  for (const long long start = now(); *finished < awaited; __nanosleep(500)) {
    if (now() - start > ns) {
      *expired = 1;  // in host memory, which outlives the trap
      __threadfence_system();
      if (armed) __trap();
      return;
    }
  }
}
"""


class Refused(Exception):
    """A trial cannot use its parameters. The reader gets the message, and no traceback."""


class Stalled(Exception):
    """The watcher ended work that did not finish. The CUDA context is gone."""


def trial(
    *, needs: Sequence[str] = ("gpu",), fresh: bool = False, timeout: float = 120, arm: str = ""
) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Say what a trial needs, whether it wants a process to itself, and its time-out in seconds.

    An `arm`, "broken" or "fixed", is a trial that an exported script runs. Write the arguments as
    literals: they are read without importing the file. A trial that needs "faults" refuses to run
    unless HAZARDBOOK_FAULTS is 1.
    """

    def declare(function: Callable[P, R]) -> Callable[P, R]:
        @functools.wraps(function)
        def guarded(*args: P.args, **kwargs: P.kwargs) -> R:
            if "faults" in needs and os.environ.get(FAULTS_VARIABLE) != "1":
                raise PermissionError(
                    f"{function.__name__} destroys its CUDA context; set {FAULTS_VARIABLE}=1 first"
                )
            return function(*args, **kwargs)

        vars(guarded)["declared"] = {"needs": needs, "fresh": fresh, "timeout": timeout, "arm": arm}
        return guarded

    return declare


def arch() -> str:
    """The current GPU's architecture, such as "sm_90"."""
    return f"sm_{cupy.cuda.Device().compute_capability}"


@functools.cache
def load(code: str) -> dict[str, Any]:
    """The PTX's kernels by name, loaded. Launch one with `kernel(grid, block, args)`."""
    module = cupy.cuda.Module()
    module.load(assemble(code, arch()))
    return {name: module.get_function(name) for name in re.findall(r"\.entry (\w+)", code)}


@functools.cache
def _kernels() -> dict[str, Any]:
    return load(ptx(KERNELS, arch()))


def delay_kernel() -> Any:
    return _kernels()["delay"]


def delay(ms: float) -> None:
    """Occupy the current stream for a bounded time, with one thread."""
    if not 0 <= ms <= LONGEST_DELAY_MS:
        raise ValueError(f"a delay must be from 0 to {LONGEST_DELAY_MS} ms, not {ms}")
    delay_kernel()((1,), (1,), (np.int64(ms * 1e6),))


class _Watcher:
    def __init__(self) -> None:
        self.stream = cupy.cuda.Stream(non_blocking=True)
        self.finished = cupy.zeros(1, np.int32)
        self.awaited = 0
        self.expired = np.frombuffer(cupy.cuda.alloc_pinned_memory(4), np.int32, 1)
        self.expired[0] = 0
        # A rehearsal that cannot trap. Where kernels run one at a time, every real watch would.
        self.start(armed=False)
        delay(0)
        self.finish()
        if self.expired[0]:
            raise RuntimeError(
                "kernels run one at a time here, so a watcher cannot work: "
                "is a profiler attached, or CUDA_LAUNCH_BLOCKING set?"
            )

    def start(self, armed: bool) -> None:
        watch = _kernels()["watch"]
        cupy.cuda.Device().synchronize()
        self.awaited += 1
        deadline, expired = np.int64(DEADLINE_MS * 1e6), np.uint64(self.expired.ctypes.data)
        arguments = (self.finished, np.int32(self.awaited), deadline, expired, np.bool_(armed))
        watch((1,), (1,), arguments, stream=self.stream)

    def finish(self) -> None:
        _kernels()["finish"]((1,), (1,), (self.finished,))
        cupy.cuda.Device().synchronize()


_watcher = functools.cache(_Watcher)


@contextmanager
def watcher() -> Iterator[None]:
    """Trap, and raise Stalled, unless the work launched inside ends within 0.8 s.

    Only launch inside, on the current stream: loading a module or freeing memory can wait for
    the watcher, which would then trap.
    """
    guard = _watcher()
    guard.start(armed=True)
    try:
        yield
    finally:
        try:
            guard.finish()
        finally:
            if guard.expired[0]:
                raise Stalled(f"the watcher trapped after {DEADLINE_MS} ms")


def time_ms(launch: Callable[[], object], repeats: int = 21) -> Row:
    """The median and quartiles of the device time of `launch`, run back to back when warm."""
    launch()
    events = [cupy.cuda.Event() for _ in range(repeats + 1)]
    delay(0.1 * repeats)  # the host queues everything meanwhile, so its pace is not measured
    events[0].record()
    for event in events[1:]:
        launch()
        event.record()
    events[-1].synchronize()
    times = [cupy.cuda.get_elapsed_time(*events[i : i + 2]) for i in range(repeats)]
    low, median, high = np.percentile(times, [25, 50, 75]).round(6)
    return {"ms": median, "ms_q1": low, "ms_q3": high}


def health_check() -> Row:
    """Can this process run a kernel and read its result?"""
    count = cupy.zeros(1, np.int32)
    _kernels()["finish"]((1,), (1,), (count,))
    return {"healthy": count.item() == 1}

"""The rig: what a trial uses to compile kernels, to time them and to stop them if they hang.

An export copies the definitions that its arms reach. So of hazardbook this file imports only what
`reports/export/script.py` provides: the compiler, `CouldNotCheck` and `Row`.
"""

import functools
import inspect
import json
import os
import re
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import cupy
import numpy as np

from hazardbook.errors import CouldNotCheck
from hazardbook.gpu.compiler import BuildFailed, assemble, ptx, sass
from hazardbook.gpu.observing import Row

__all__ = [
    "BuildFailed",
    "CouldNotCheck",
    "Refused",
    "Row",
    "Stalled",
    "arch",
    "assemble",
    "delay",
    "fill_shared",
    "load",
    "ptx",
    "same",
    "sanitize",
    "sass",
    "shared_holding",
    "time_ms",
    "trial",
    "watcher",
]

# numba-cuda 0.30 asks for this alias, which NumPy 2.5 removed.
vars(np).setdefault("row_stack", np.vstack)

P = ParamSpec("P")
R = TypeVar("R")

FAULTS_VARIABLE = "HAZARDBOOK_FAULTS"
DEADLINE_MS = 800
QUEUEING_MS = 2000
QUEUED, EXPIRED = 0, 1
LONGEST_DELAY_MS = 2000

KERNELS = r"""
#include <rig.cuh>

extern "C" __global__ void delay(long long ns) {
  for (const long long start = rig::now_ns(); rig::now_ns() - start < ns;) __nanosleep(200);
}

extern "C" __global__ void finish(volatile int* finished) { *finished += 1; }

struct Signals {  // in host memory, which outlives a trap
  int queued, expired;
};

extern "C" __global__ void watch(volatile int* finished, int awaited, volatile Signals* signals,
                                 long long queueing_ns, long long deadline_ns, bool armed) {
  // A host that is slow to queue the work is not a hang, so the deadline starts after that.
  for (rig::Stopwatch wait; signals->queued < awaited && wait.ns() < queueing_ns;) __nanosleep(500);
  for (rig::Stopwatch wait; *finished < awaited; __nanosleep(500)) {
    if (wait.ns() > deadline_ns) {
      signals->expired = 1;
      __threadfence_system();
      if (armed) __trap();
      return;
    }
  }
}
"""
UNDER_SANITIZER = """
import importlib, json, sys
folder, module, function, arguments = json.loads(sys.argv[1])
sys.path.insert(0, folder)
row = getattr(importlib.import_module(module), function)(*arguments)
print("\\nrow:", json.dumps(row, default=lambda number: number.item()), flush=True)
"""


class Refused(Exception):
    """A trial cannot use its parameters. The reader gets the message, and no traceback."""


class Stalled(Exception):
    """The watcher ended work that did not finish. The CUDA context is gone."""


def trial(
    *,
    needs: Sequence[str] = ("gpu",),
    fresh: bool = False,
    timeout: float = 120,
    arm: str = "",
    prepare: str = "",
    alone: bool = True,
) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Say what a trial needs, whether it wants a process to itself, and its time-out in seconds.

    An `arm`, "broken" or "fixed", is a trial that an exported script runs. `prepare` names a
    function that compiles or imports ahead of a sweep. A trial that launches nothing need not be
    `alone` on the card. Write literals, or constants that hold them: they are read without
    importing the file. A trial that needs "faults" refuses to run unless HAZARDBOOK_FAULTS is 1.
    """

    def declare(function: Callable[P, R]) -> Callable[P, R]:
        @functools.wraps(function)
        def guarded(*args: P.args, **kwargs: P.kwargs) -> R:
            if "faults" in needs and os.environ.get(FAULTS_VARIABLE) != "1":
                raise PermissionError(
                    f"{function.__name__} destroys its CUDA context; set {FAULTS_VARIABLE}=1 first"
                )
            return function(*args, **kwargs)

        options = {"fresh": fresh, "timeout": timeout, "prepare": prepare, "alone": alone}
        vars(guarded)["declared"] = {"needs": needs, "arm": arm} | options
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


def hold(streams: Sequence[Any], ms: float) -> None:
    """Keep the streams waiting while the host queues their work, and let them go together."""
    with cupy.cuda.Stream(non_blocking=True) as gate:
        delay(ms)
        for stream in streams:
            stream.wait_event(gate.record())


SHARED_KERNELS = r"""
extern __shared__ volatile unsigned shared[];

extern "C" __global__ void fill(unsigned word, int words) {
  for (int i = threadIdx.x; i < words; i += blockDim.x) shared[i] = word;
}

extern "C" __global__ void count(unsigned word, int words, int* found) {
  int own = 0;
  for (int i = threadIdx.x; i < words; i += blockDim.x) own += shared[i] == word;
  atomicAdd(found, own);
}
"""


class SharedMemory:
    """Kernels that write or read all the shared memory of every SM.

    They run one block on each SM: a block that takes all of an SM's shared memory is alone there.
    """

    THREADS = 1024

    def __init__(self) -> None:
        card, kernels = cupy.cuda.Device().attributes, load(ptx(SHARED_KERNELS, arch()))
        self.fill, self.count = kernels["fill"], kernels["count"]
        self.blocks, self.size = card["MultiProcessorCount"], card["MaxSharedMemoryPerBlockOptin"]
        largest_dynamic = 8  # an attribute of a function
        for kernel in kernels.values():
            cupy.cuda.driver.funcSetAttribute(kernel.ptr, largest_dynamic, self.size)

    def launch(self, kernel: Any, word: int, *more: Any) -> None:
        arguments = np.uint32(word), np.int32(self.size // 4), *more
        kernel((self.blocks,), (self.THREADS,), arguments, shared_mem=self.size)


shared_memory = functools.cache(SharedMemory)


def fill_shared(word: int) -> None:
    """Leave `word` in every word of every SM's shared memory, as an earlier kernel might."""
    shared_memory().launch(shared_memory().fill, word)


def shared_holding(word: int) -> float:
    """The fraction of all shared memory in which a new kernel finds `word`."""
    memory, found = shared_memory(), cupy.zeros(1, np.int32)
    memory.launch(memory.count, word, found)
    return float(4 * found.item() / (memory.blocks * memory.size))


class _Watcher:
    """Launches the kernel that traps when work is late, and the one that says the work is done."""

    def __init__(self) -> None:
        self.stream = cupy.cuda.Stream(non_blocking=True)
        self.finished = cupy.zeros(1, np.int32)
        self.awaited = 0
        self.signals = np.frombuffer(cupy.cuda.alloc_pinned_memory(8), np.int32, 2)
        self.signals[:] = 0
        # A test run that cannot trap. Where kernels run one at a time, every real run would trap.
        self.start(armed=False)
        delay(0)
        self.finish()
        if self.signals[EXPIRED]:
            raise CouldNotCheck(
                "kernels run one at a time here, so a watcher cannot work "
                "(is a profiler attached, or CUDA_LAUNCH_BLOCKING set?)"
            )

    def start(self, armed: bool) -> None:
        watch = _kernels()["watch"]
        cupy.cuda.Device().synchronize()
        self.awaited += 1
        awaited = self.finished, np.int32(self.awaited), np.uint64(self.signals.ctypes.data)
        limits = np.int64(QUEUEING_MS * 1e6), np.int64(DEADLINE_MS * 1e6)
        watch((1,), (1,), (*awaited, *limits, np.bool_(armed)), stream=self.stream)

    def finish(self) -> None:
        _kernels()["finish"]((1,), (1,), (self.finished,))
        self.signals[QUEUED] = self.awaited
        cupy.cuda.Device().synchronize()


_watcher = functools.cache(_Watcher)


@contextmanager
def watcher() -> Iterator[None]:
    """Trap, and raise Stalled, unless the work launched inside ends within 0.8 s.

    The time starts once the block has ended, or after 2 s if it does not.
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
            if guard.signals[EXPIRED]:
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


def same(one: Any, other: Any) -> bool:
    """Are two device arrays equal? CuPy's own `all` takes seconds to compile."""
    differ = cupy.zeros(1, np.int32)
    cupy.ElementwiseKernel("T a, T b", "raw int32 differ", "if (a != b) differ[0] = 1;")(
        one, other, differ
    )
    return not differ.item()


def sanitize(
    tool: str, function: Callable[..., Row], *arguments: Any, options: Sequence[str] = ()
) -> Row:
    """The function's row from a new process under compute-sanitizer, with the tool's `reports`.

    A sanitizer serialises kernels and so defeats a watcher: give it nothing that can hang.
    """
    folder = str(Path(inspect.getfile(inspect.unwrap(function))).parent)
    call = json.dumps([folder, function.__module__, function.__name__, arguments])
    command = ["compute-sanitizer", "--tool", tool, "--report-api-errors", "no", *options]
    command += [sys.executable, "-Bc", UNDER_SANITIZER, call]
    said = subprocess.run(command, capture_output=True, text=True)
    row, summary = (
        re.search(r"row: (.*)", said.stdout),
        re.search(r"SUMMARY: ((\d+) .*)", said.stdout),
    )
    unusable = re.search(
        r"Device not supported|Failed to initialize|Unable to find injection", said.stdout
    )
    if row and summary and not unusable:
        found = {"tool": tool, "reports": int(summary[2]), "summary": summary[1]}
        return found | dict(json.loads(row[1]))
    if "Traceback" in said.stderr and not unusable:
        raise RuntimeError(f"{function.__name__} failed under {tool}:\n{said.stdout}{said.stderr}")
    return {"tool": tool, "outcome": "skipped", "detail": "compute-sanitizer cannot use this GPU"}


def health_check() -> Row:
    """Can this process run a kernel and read its result?"""
    count = cupy.zeros(1, np.int32)
    _kernels()["finish"]((1,), (1,), (count,))
    return {"healthy": count.item() == 1}

"""`stress()`, which forces races by rerunning a function with each stream delayed in turn."""

import ctypes
import sys
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from hazardbook.comparing import copy_to_host, results_match
from hazardbook.errors import CouldNotCheck
from hazardbook.streams.capture import libraries, native, pytorch
from hazardbook.streams.capture.records import STREAM_KINDS

LONGEST_DELAY_MS = 100
RETRY_FACTOR = 5  # lengthens the delay for another try, if the host outlasted it
# For the check that streams can overtake each other. A pause of the host can spoil any one try.
OVERTAKING_DELAYS_MS = (2, 20, 100)
EVERY = "every stream"
DELAY_NO_STREAM, DELAY_EVERY_STREAM, MOST_STREAMS = -1, -2, 4096


@dataclass(frozen=True)
class StressRun:
    """One call of the function with one stream delayed, and what it returned."""

    stream: str  # such as "legacy" or "non-blocking 2", numbered in order of first use
    work: int  # launches, copies and memsets that the function put on it
    held: int  # how many of them were queued behind a delay that was still running
    same: bool  # whether the result matches that of a call with no delay
    result: Any
    late: int = 0  # work on other streams that the host queued only after the delay had run out


@dataclass(frozen=True)
class StressResult:
    """What `stress` found. `str()` of it has a line for each run."""

    expected: Any  # the result of a call with no delay
    runs: list[StressRun]
    together: StressRun | None = None  # the run in which all streams were released at once

    @property
    def _all(self) -> list[StressRun]:
        return [*self.runs, self.together] if self.together else self.runs

    @property
    def races(self) -> list[StressRun]:
        """The runs whose result differed from the expected one."""
        return [run for run in self._all if not run.same]

    def __str__(self) -> str:
        return "\n".join(
            f"{run.stream} delayed ({run.held} of {run.work} held): "
            + ("same result" if run.same else "DIFFERENT result")
            + ", but the host outlasted the delay" * bool(run.same and run.late)
            for run in self._all
        )


def stress(
    function: Callable[[], Any],
    *,
    delay_ms: float = 10,
    same: Callable[[Any, Any], bool] | None = None,
    together: bool | None = None,
) -> StressResult:
    """Call `function` twice as it is, then once for each stream it uses, with that one delayed.

    If those find no race, a last call holds all streams and releases them at once, so that they
    overlap. `together` set to True or False makes that call always or never.
    The function must return what it computes: arrays or numbers, alone or in lists, tuples and
    dicts. `same` compares two results.
    """
    if not 0 < delay_ms <= LONGEST_DELAY_MS:
        raise ValueError(f"delay_ms must be above 0 and at most {LONGEST_DELAY_MS}")
    libraries.require_gpu_and_cupy()
    same = same or results_match
    warm_up = _DelayedCall(None, delay_ms)(function)  # first use loads kernels, which hides races
    plain = _DelayedCall(None, delay_ms)
    expected = plain(function)
    if not plain.streams:
        raise CouldNotCheck("the function put no work on a GPU")
    runs = [] if same(expected, warm_up) else [StressRun("nothing", 0, 0, False, warm_up)]

    def delaying(name: str, ms: float = delay_ms) -> StressRun:
        rerun = _DelayedCall(name, ms)
        result = rerun(function)
        if not rerun.held:
            raise CouldNotCheck(
                f"no delay held {name if name == EVERY else f'the {name} stream'}. That happens "
                "if CUDA_LAUNCH_BLOCKING is set, or if the function uses other streams each time"
            )
        run = StressRun(
            name, rerun.work, rerun.held, bool(same(expected, result)), result, rerun.late
        )
        if run.same and run.late and ms < LONGEST_DELAY_MS:
            return delaying(name, min(RETRY_FACTOR * ms, LONGEST_DELAY_MS))
        return run

    runs += map(delaying, plain.streams)
    if together is None:
        together = len(plain.streams) > 1 and all(run.same for run in runs)
    stressed = StressResult(expected, runs, delaying(EVERY) if together else None)
    if stressed.races:
        return stressed
    if len(plain.streams) > 1 and not any(map(_can_overtake, OVERTAKING_DELAYS_MS)):
        raise CouldNotCheck(
            "no stream can overtake a delayed one here, so a race would stay hidden. "
            "That happens if CUDA_DEVICE_MAX_CONNECTIONS is set to 1"
        )
    if late := [run.stream for run in runs if run.late]:
        raise CouldNotCheck(
            f"the host outlasted a delay of {LONGEST_DELAY_MS} ms on the {late[0]} stream, so a "
            "race could have stayed hidden. Stress a shorter part of the program, or trace it"
        )
    return stressed


def _can_overtake(delay_ms: float) -> bool:
    """Whether one stream can overtake a delayed one. It cannot if they share a hardware queue."""
    import cupy

    from hazardbook.gpu import rig

    with (
        cupy.cuda.Stream(non_blocking=True) as delayed,
        cupy.cuda.Stream(non_blocking=True) as free,
    ):
        with delayed:
            rig.delay(delay_ms)
            rig.delay(0)
        rig.delay(0)
        free.synchronize()
        overtook = not delayed.done
        delayed.synchronize()
    return overtook


class _StressState(ctypes.Structure):
    """What the recorder needs for one call of the function, and what it counts. See stress.c."""

    _fields_ = (
        ("delay_kernel", ctypes.c_uint64),
        ("delay_ns", ctypes.c_uint64),
        ("delay_over", ctypes.c_uint64),  # an event
        ("gate", ctypes.c_uint64),  # the stream whose delay every stream waits for, or 0
        ("fill_stream", ctypes.c_uint64),
        ("delayed_kind", ctypes.c_int),
        ("delayed_number", ctypes.c_int),
        ("work", ctypes.c_int),  # this and the next two are as in StressRun
        ("held", ctypes.c_int),
        ("late", ctypes.c_int),
        ("has_failed", ctypes.c_int),
        ("streams", ctypes.c_int),
        ("kinds", ctypes.c_uint8 * MOST_STREAMS),  # of those streams, in order of first use
    )


class _DelayedCall:
    """One call of the function, with a delay ahead of all work on one stream, or on EVERY one."""

    def __init__(self, delayed: str | None, delay_ms: float) -> None:
        self.streams: list[str] = []
        self.work = self.held = self.late = 0
        self._delayed, self._delay_ms = delayed, delay_ms

    def __call__(self, function: Callable[[], Any]) -> Any:
        import cupy

        from hazardbook.gpu import rig

        over = cupy.cuda.Event(disable_timing=True)
        gate, filling = (cupy.cuda.Stream(non_blocking=True) for _ in range(2))
        given = _StressState(rig.delay_kernel().ptr, int(self._delay_ms * 1e6), over.ptr)
        given.gate, given.fill_stream = gate.ptr * (self._delayed == EVERY), filling.ptr
        given.delayed_kind, given.delayed_number = _kind_and_number(self._delayed)
        cupy.cuda.Device().synchronize()
        # Reused memory would still hold the right answer from the last run, and hide the race. The
        # recorder fills what the driver allocates, so CuPy gets a pool that has nothing yet.
        _fill_pytorchs_free_blocks()
        with (
            cupy.cuda.using_allocator(cupy.cuda.MemoryPool().malloc),
            native.recording(native.RecorderMode.STRESS, state=given),
        ):
            result = function()
        cupy.cuda.Device().synchronize()
        if given.has_failed:
            raise CouldNotCheck("the delay was not launched; only the current GPU can be stressed")
        self.work, self.held, self.late = given.work, given.held, given.late
        counts = Counter[str]()
        for kind in (STREAM_KINDS[each] for each in given.kinds[: given.streams]):
            counts[kind] += 1
            self.streams.append(kind + f" {counts[kind]}" * (kind != "legacy"))
        return copy_to_host(result)


def _kind_and_number(stream: str | None) -> tuple[int, int]:
    if stream in (None, EVERY):
        return DELAY_EVERY_STREAM if stream else DELAY_NO_STREAM, 0
    kind, _, number = str(stream).partition(" ")
    return STREAM_KINDS.index(kind), int(number or 1)


def _fill_pytorchs_free_blocks() -> None:
    """With NaN. A graph's private pool is left alone, since the graph keeps its data there."""
    import cupy

    if not (torch := sys.modules.get("torch")):
        return
    for segment, block in pytorch.blocks_of_the_pool(torch):
        is_ours = segment["device"] == cupy.cuda.Device().id and not any(segment["segment_pool_id"])
        if is_ours and block["state"] == "inactive":
            cupy.cuda.runtime.memset(block["address"], 0xFF, block["size"])
    cupy.cuda.Device().synchronize()

"""`stress()`: rerun a function with each of its streams held back in turn."""

import ctypes
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from hazardbook.comparing import close, on_host
from hazardbook.errors import CouldNotCheck
from hazardbook.streams.capture import api, cupti
from hazardbook.streams.capture.decode import Decoder, stream_handle
from hazardbook.streams.capture.driver import unnoticed
from hazardbook.streams.events import Stream

LONGEST_DELAY_MS = 100
LONGER = 5  # times the delay, for a second try after a pause of the host's
TRIAL_MS = (2, 20, 100)  # delays to be overtaken. A pause of the host's can spoil any one
EVERY = "every stream"


@dataclass(frozen=True)
class Run:
    stream: str  # such as "legacy" or "non-blocking 2", numbered in order of first use
    work: int  # launches, copies and memsets that the function put on it
    held: int  # how many of them were queued behind a delay that was still running
    same: bool
    result: Any
    late: int = 0  # work on other streams that the host queued only after the delay had run out


@dataclass(frozen=True)
class Stressed:
    expected: Any
    runs: list[Run]
    together: Run | None = None  # with every stream let go at once

    @property
    def _all(self) -> list[Run]:
        return [*self.runs, self.together] if self.together else self.runs

    @property
    def races(self) -> list[Run]:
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
    together: bool = False,
) -> Stressed:
    """Call `function` twice as it is, then once for each stream it uses, with that one delayed.

    With `together`, a last call holds them all and lets them go at once, so that they overlap.
    It should return what it computes: arrays or numbers, alone or in lists, tuples and dicts.
    """
    if not 0 < delay_ms <= LONGEST_DELAY_MS:
        raise ValueError(f"delay_ms must be above 0 and at most {LONGEST_DELAY_MS}")
    cupti.driver()
    same = same or close
    warm_up = _Rerun(None, delay_ms)(function)  # first use loads kernels, which hides races
    plain = _Rerun(None, delay_ms)
    expected = plain(function)
    if not plain.streams:
        raise CouldNotCheck("the function put no work on a GPU")
    runs = [] if same(expected, warm_up) else [Run("nothing", 0, 0, False, warm_up)]

    def delaying(name: str, ms: float = delay_ms) -> Run:
        rerun = _Rerun(name, ms)
        result = rerun(function)
        if not rerun.held:
            raise CouldNotCheck(
                f"no delay held {name if name == EVERY else f'the {name} stream'}: "
                "is CUDA_LAUNCH_BLOCKING set, "
                "or does the function use other streams each time?"
            )
        run = Run(name, rerun.work, rerun.held, bool(same(expected, result)), result, rerun.late)
        if run.same and run.late and ms == delay_ms < LONGEST_DELAY_MS:
            return delaying(name, min(LONGER * ms, LONGEST_DELAY_MS))
        return run

    runs += map(delaying, plain.streams.values())
    stressed = Stressed(expected, runs, delaying(EVERY) if together else None)
    if not stressed.races and len(plain.streams) > 1 and not any(map(_can_overtake, TRIAL_MS)):
        raise CouldNotCheck(
            "no stream can overtake a delayed one here: is CUDA_DEVICE_MAX_CONNECTIONS set to 1?"
        )
    return stressed


def _can_overtake(delay_ms: float) -> bool:
    """Streams that share a hardware queue cannot: work that waits holds up all behind it."""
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


class _Rerun:
    """One call of the function, with a delay kept ahead of all work on one stream, or on EVERY."""

    def __init__(self, delayed: str | None, delay_ms: float) -> None:
        import cupy

        from hazardbook.gpu import rig

        self.streams: dict[Stream, str] = {}
        self.work = self.held = self.late = 0
        self._is_holding = False  # whether work was held, and the host has not since waited for it
        self._delayed, self._delay_ms = delayed, delay_ms
        self._kernel = rig.delay_kernel()
        self._delay_over = cupy.cuda.Event(disable_timing=True)
        self._delay_started = -float("inf")
        self._poisoner = cupy.cuda.Stream(non_blocking=True)
        self._gate = cupy.cuda.Stream(non_blocking=True) if delayed == EVERY else None
        self._decoder = Decoder(lambda _: None)

    def __call__(self, function: Callable[[], Any]) -> Any:
        import cupy

        # Reused memory would still hold the right answer from the last run, and hide the race.
        pool = cupy.cuda.MemoryPool(self._poisoned_memory)
        cupy.cuda.Device().synchronize()
        with cupy.cuda.using_allocator(pool.malloc), cupti.subscribed(self._select):
            result = function()
        cupy.cuda.Device().synchronize()
        return on_host(result)

    def _poisoned_memory(self, size: int) -> Any:
        import cupy

        memory = cupy.cuda.MemoryPointer(cupy.cuda.Memory(size), 0)
        with cupti.unheard():
            memory.memset_async(0xFF, size, self._poisoner)  # NaN as a float, -1 as an integer
            self._poisoner.synchronize()
        return memory

    def _select(self, name: str) -> cupti.Handler | None:
        if (function := api.describe(name)) and (function.effect == "work" or _may_wait(function)):
            return partial(self._handle, function)
        return self._decoder.select(name)  # so that it knows of captures and dead streams

    def _handle(self, function: api.Function, data: cupti.CallbackData) -> cupti.Around:
        handle = stream_handle(function, data)
        if function.effect == "work" and (stream := self._decoder.stream(handle, data.context)):
            if stream not in self.streams:
                number = 1 + sum(other.kind == stream.kind for other in self.streams)
                self.streams[stream] = stream.kind + f" {number}" * (stream.kind != "legacy")
            if self._delayed in (self.streams[stream], EVERY):
                with cupti.unheard():
                    self._hold(ctypes.c_void_p(handle))
            elif self._is_holding:
                self.late += self._has_run_out()
        yield
        if self._is_holding and _may_wait(function):
            self._is_holding = not self._has_run_out()

    def _has_run_out(self) -> bool:
        with unnoticed():
            return bool(self._delay_over.done)

    def _hold(self, stream: ctypes.c_void_p) -> None:
        """A delay at the start would be used up by the first wait, so it is renewed as it runs."""
        driver, over = cupti.driver(), ctypes.c_void_p(self._delay_over.ptr)
        delayed = ctypes.c_void_p(self._gate.ptr) if self._gate else stream
        if time.monotonic() - self._delay_started > self._delay_ms / 2000:
            nanoseconds = ctypes.c_longlong(int(self._delay_ms * 1e6))
            arguments = (ctypes.c_void_p * 1)(ctypes.addressof(nanoseconds))
            kernel, one_thread = ctypes.c_void_p(self._kernel.ptr), [1] * 6
            if driver.cuLaunchKernel(kernel, *one_thread, 0, delayed, arguments, None):
                raise RuntimeError("the delay was not launched; only one GPU can be stressed")
            driver.cuEventRecord(over, delayed)
            self._delay_started = time.monotonic()
        if self._gate:
            driver.cuStreamWaitEvent(stream, over, 0)
        self.work += 1
        self._is_holding = not self._delay_over.done
        self.held += self._is_holding


def _may_wait(function: api.Function) -> bool:
    return function.effect.startswith(("sync", "free")) or function.name.startswith("cuMemcpy")

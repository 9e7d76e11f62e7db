"""Trials for CuPy's cache of FFT plans."""

import time
from functools import cache
from pathlib import Path
from typing import Any

import cupy
import numpy as np
from cupyx.scipy.fft import get_fft_plan

from fixes import FIXES, Transform
from hazardbook.gpu import rig
from hazardbook.gpu.rig import Row

HERE = Path(__file__).parent
CUFFT = ["gpu", "library:cufft"]
HOLD_MS = 20
finish = cupy.cuda.runtime.deviceSynchronize


def make_streams(kind: str, count: int) -> list[Any]:
    return [cupy.cuda.Stream(non_blocking=kind == "non-blocking") for _ in range(count)]


def start_afresh() -> None:
    finish()
    cupy.fft.config.get_plan_cache().clear()
    cupy.get_default_memory_pool().free_all_blocks()


@cache
def _noise(size: int) -> Any:
    return np.random.default_rng(size).random(2 * size, np.float32).view(np.complex64) - (
        0.5 + 0.5j
    )


def signals(size: int, count: int) -> tuple[list[Any], list[Any]]:
    """A different input for each stream, and its transform with nothing else running."""
    base = cupy.asarray(_noise(size))
    inputs = [base * np.complex64(1j**n * (1 + n // 4)) for n in range(count)]
    alone = [cupy.fft.fft(x) for x in inputs]
    start_afresh()
    return inputs, alone


def in_turn(fft: Transform, inputs: list[Any], streams: list[Any], count: int) -> list[Any]:
    results = []
    for n in range(count):
        with streams[n % len(streams)]:
            results.append(fft(inputs[n % len(streams)]))
    return results


def cached_plans() -> list[Any]:
    return [node.plan for _, node in cupy.fft.config.get_plan_cache()]


def judged(results: list[Any], alone: list[Any]) -> Row:
    pairs = [(result, alone[n % len(alone)]) for n, result in enumerate(results)]
    wrong = [pair for pair in pairs if not rig.same(*pair)]
    got, right = (each.get() for each in wrong[0]) if wrong else (1, 1)
    error = np.linalg.norm(got - right) / np.linalg.norm(right)
    outcome = "wrong" if wrong else "ok"
    return {"outcome": outcome, "wrong": len(wrong), "error": float(f"{error:.3g}")}


@rig.trial(needs=CUFFT)
def transforms(size: int, stream: str, streams: int, held: bool, fix: str, count: int) -> Row:
    inputs, alone = signals(size, streams)
    fft, used = FIXES[fix](), make_streams(stream, streams)
    in_turn(fft, inputs, used, count)  # making a plan, or growing the pool, would hide the race
    finish()
    if held:
        rig.hold(used, HOLD_MS)
    results = in_turn(fft, inputs, used, count)
    finish()
    return judged(results, alone) | {"cached_plans": len(cached_plans()), "cupy": cupy.__version__}


@rig.trial(needs=CUFFT)
def one_transform(size: int) -> Row:
    """How long the device takes over it, how long the host takes to ask, and what it needs."""
    (x,), (alone,) = signals(size, 1)
    on_the_device = rig.time_ms(lambda: cupy.fft.fft(x))
    streams, asks = make_streams("non-blocking", 2), []
    for _ in range(7):
        started = time.perf_counter()
        in_turn(cupy.fft.fft, [x, x], streams, 10)
        asks.append(100 * (time.perf_counter() - started))
        finish()
    work_bytes = get_fft_plan(x).work_area.mem.size
    row = on_the_device | {"host_ms": round(float(np.median(asks)), 6), "work_bytes": work_bytes}
    right = np.fft.fft(x.get())
    is_right = np.linalg.norm(alone.get() - right) < 1e-4 * np.linalg.norm(right)
    return row | {"outcome": "ok" if is_right else "wrong"}


@rig.trial(needs=CUFFT)
def scribbles(size: int) -> list[Row]:
    """Zero the first plan's work area, run one transform, and see how much of it has changed."""
    inputs, _ = signals(size, 2)
    streams, rows = make_streams("non-blocking", 2), []
    in_turn(cupy.fft.fft, inputs, streams, 1)
    area = cached_plans()[0].work_area or cupy.cuda.alloc(0)  # from 14.3 a cached plan keeps none
    words = cupy.ndarray(area.mem.size // 8, np.int64, area)
    for name, x, stream in zip(("first", "second"), inputs, streams, strict=True):
        finish()
        words.fill(0)
        finish()
        in_turn(cupy.fft.fft, [x], [stream], 1)
        finish()
        written = 8 * np.count_nonzero(words.get())
        seen = {"on": name, "cached_plans": len(cached_plans()), "work_bytes": words.nbytes}
        rows.append(seen | {"written_bytes": written})
    return rows


@rig.trial(needs=CUFFT)
def price(size: int, streams: int, fix: str, count: int) -> Row:
    """The time for a transform, with the host's part, and the memory that the work areas hold."""
    inputs = signals(size, streams)[0]
    fft, used, times = FIXES[fix](), make_streams("non-blocking", streams), []
    before = cupy.get_default_memory_pool().used_bytes()
    for _ in range(8):
        started = time.perf_counter()
        in_turn(fft, inputs, used, count)
        finish()
        times.append(1000 * (time.perf_counter() - started) / count)
    low, median, high = np.percentile(times[1:], [25, 50, 75]).round(6)
    held = cupy.get_default_memory_pool().used_bytes() - before
    return {"ms": median, "ms_q1": low, "ms_q3": high, "held_bytes": held}


@rig.trial(needs=["gpu", "library:cufft", "program:compute-sanitizer"])
def sanitize(size: int) -> Row:
    racing = transforms, size, "non-blocking", 2, True, "none", 8
    return rig.sanitize("memcheck", *racing, options=["--track-stream-ordered-races", "all"])


@rig.trial(arm="broken", needs=CUFFT)
def broken_arm() -> Row:
    """cupy.fft.fft of 4,194,304 points, on two streams in turn."""
    return transforms(2**22, "non-blocking", 2, False, "none", 40)


@rig.trial(arm="fixed", needs=CUFFT)
def fixed_arm() -> Row:
    """The same, with a plan for each stream."""
    return transforms(2**22, "non-blocking", 2, False, "plan per stream", 40)

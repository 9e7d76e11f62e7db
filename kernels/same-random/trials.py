"""Trials for cupy.random on several streams."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import cupy
import numpy as np

from hazardbook.gpu import rig
from hazardbook.gpu.rig import Row

HERE = Path(__file__).parent
CURAND = ["gpu", "library:curand"]
HOLD_MS, SHAPE = 0.5, ((256,), (256,))
TRUE_VALUE = 1 / np.sqrt(2 * np.pi)  # the mean of max(z, 0), for a standard normal z
BY_CHANCE = 4  # numbers that two independent arrays may have in common, with a wide margin
Draw = Callable[[int], Any]
finish = cupy.cuda.runtime.deviceSynchronize


def build() -> str:
    return rig.ptx(HERE / "tally.cu", rig.arch())


def make_streams(kind: str, count: int) -> list[Any]:
    if kind == "one stream":
        return [cupy.cuda.Stream(non_blocking=True)] * count
    return [cupy.cuda.Stream(non_blocking=kind == "non-blocking") for _ in range(count)]


def generators(function: str, fix: str, streams: list[Any]) -> list[Draw]:
    """For each stream, the function that it calls to draw an array of float64."""
    cupy.random.seed(0)
    if fix == "generator per stream":
        seeds = np.random.SeedSequence(0).generate_state(len(streams), np.uint64)
        draws = [new_generator(function, int(seed)) for seed in seeds]
    elif function == "default_rng":
        draws = [new_generator(function, 0)] * len(streams)
    else:
        draws = [getattr(cupy.random, function)] * len(streams)
    finish()  # a generator is set up on the current stream
    if fix == "take turns":
        last_use = cupy.cuda.Event(disable_timing=True)
        return [partial(in_turn, draw, last_use) for draw in draws]
    return draws


def new_generator(function: str, seed: int) -> Draw:
    if function == "default_rng":
        return cupy.random.default_rng(seed).standard_normal  # type: ignore[no-any-return]
    return getattr(cupy.random.RandomState(seed), function)  # type: ignore[no-any-return]


def in_turn(draw: Draw, last_use: Any, size: int) -> Any:
    cupy.cuda.get_current_stream().wait_event(last_use)
    numbers = draw(size)
    last_use.record()
    return numbers


def draw_on_each(draws: list[Draw], streams: list[Any], size: int) -> list[Any]:
    arrays = []
    for draw, stream in zip(draws, streams, strict=True):
        with stream:
            arrays.append(draw(size))
    return arrays


def warmed_up(function: str, fix: str, streams: list[Any], size: int) -> list[Draw]:
    """A first call sets up the generator and grows the memory pool, which would hide the race."""
    cupy.get_default_memory_pool().free_all_blocks()
    draws = generators(function, fix, streams)
    for draw, stream in zip(draws, streams, strict=True):
        draw_on_each([draw] * 2, [stream] * 2, size)
        finish()
    return draws


def in_common(one: Any, other: Any) -> int:
    """How many numbers are in both arrays, at any position. It sorts the arrays."""
    count = cupy.zeros(1, np.int32)
    one.sort()
    other.sort()
    rig.load(build())["count_common"](*SHAPE, (one, other, np.int32(one.size), count))
    return int(count.item())


@rig.trial(needs=CURAND, prepare="build")
def pairs(function: str, size: int, stream: str, held: bool, fix: str, tries: int) -> Row:
    """Two streams each draw an array. How many numbers are in both arrays?"""
    streams, common = make_streams(stream, 2), []
    draws = warmed_up(function, fix, streams, size)
    for _ in range(tries):
        if held:
            rig.hold(streams, HOLD_MS)
        arrays = draw_on_each(draws, streams, size)
        finish()
        common.append(in_common(*arrays))
        del arrays
    wrong = sum(count > BY_CHANCE for count in common)
    found = {"wrong": wrong, "most_in_common": max(common)}
    return {"outcome": "wrong" if wrong else "ok", "cupy": cupy.__version__} | found


@rig.trial(needs=CURAND, prepare="build")
def estimates(streams: int, size: int, fix: str, repeats: int) -> Row:
    """Estimate the mean of max(z, 0) many times, each time from one array for each stream."""
    used, add_payoffs = make_streams("non-blocking", streams), rig.load(build())["add_payoffs"]
    draws, sums = warmed_up("randn", fix, used, size), cupy.zeros((repeats, 2))
    for row in sums:
        finish()
        arrays = draw_on_each(draws, used, size)
        finish()
        for numbers in arrays:
            add_payoffs(*SHAPE, (numbers, np.int32(size), row))
        del arrays, numbers
    mean, mean_square = sums.get().T / (streams * size)
    stated = np.sqrt((mean_square - mean**2) / (streams * size))
    errors = (mean - TRUE_VALUE) / stated
    missed, spread = (np.abs(errors) > 1.96).sum(), np.sqrt((errors**2).mean())
    found = {"missed": missed, "spread": spread.round(3)}
    return found | {"first_errors": " ".join(f"{error:.2f}" for error in errors[:40])}


@rig.trial(needs=CURAND)
def price(size: int, streams: int, fix: str) -> Row:
    """The time for each stream to draw one array, and the time to set the generators up."""
    used, times = make_streams("non-blocking", streams), []
    for _ in range(2):  # the first time grows the memory pool
        started = time.perf_counter()
        draws = generators("randn", fix, used)
        for draw, stream in zip(draws, used, strict=True):
            draw_on_each([draw], [stream], 2)
            finish()
        set_up = round(1000 * (time.perf_counter() - started), 3)
    for _ in range(16):
        started = time.perf_counter()
        for _ in range(5):
            draw_on_each(draws, used, size)
        finish()
        times.append(1000 * (time.perf_counter() - started) / 5)
    low, median, high = np.percentile(times[1:], [25, 50, 75]).round(6)
    return {"ms": median, "ms_q1": low, "ms_q3": high, "set_up_ms": set_up}


@rig.trial(arm="broken", needs=CURAND)
def broken_arm() -> Row:
    """cupy.random.randn of 4,194,304 numbers, on each of two streams."""
    return pairs("randn", 2**22, "non-blocking", False, "none", 20)


@rig.trial(arm="fixed", needs=CURAND)
def fixed_arm() -> Row:
    """The same, with a RandomState for each stream."""
    return pairs("randn", 2**22, "non-blocking", False, "generator per stream", 20)

"""Trials for a dependent launch whose wait is missing, or comes too late."""

import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any

import cupy
import numpy as np

from hazardbook.gpu import rig
from hazardbook.gpu.rig import Row
from launching import built_for, compiled_by_the_driver, launch, may_overlap

HERE = Path(__file__).parent
HOPPER = ["sm_90"]
LINKS = 100


@cache
def native() -> dict[str, Any]:
    return rig.load(rig.ptx(HERE / "pair.cu", rig.arch()))


@cache
def consumer(build: str) -> Any:
    return compiled_by_the_driver(rig.ptx(HERE / "pair.cu", build), "consume")


def restricted(restrict: bool, arch: str) -> str:
    return rig.ptx(HERE / "restrict.cu", arch, "-DRESTRICT=" + "__restrict__" * restrict)


def make_stream(kind: str) -> Any:
    defaults = {"legacy": cupy.cuda.Stream.null, "per-thread": cupy.cuda.Stream.ptds}
    return defaults.get(kind) or cupy.cuda.Stream(non_blocking=kind == "non-blocking")


def hand_over(consume: Any, overlap: bool, triggers: bool, delay_us: int, count: int) -> Row:
    """The producer writes a new number each time, and the consumer says if it saw another."""
    produce = native()["produce"]
    data, wrong = cupy.zeros(32, np.int32), cupy.zeros(count, np.int32)
    for n in range(count):
        rig.delay(0.3)  # so that both are queued before either starts
        launch(produce, False, data, n + 1, int(triggers), 1000 * delay_us)
        launch(consume, overlap, data, n + 1, wrong[n:], 1)
    stale = int(wrong.get().sum())
    return {"outcome": "wrong" if stale else "ok", "wrong": stale, "overlap": overlap}


@rig.trial(needs=HOPPER)
def pair(build: str, policy: str, triggers: bool, delay_us: int, stream: str, count: int) -> Row:
    consume = consumer(build)
    with make_stream(stream):
        row = hand_over(consume, may_overlap(consume, policy), triggers, delay_us, count)
    return row | {"built_for": built_for(consume)}


@rig.trial(needs=["nvrtc", "disassembler"], alone=False)
def machine_code(build: str) -> Row:
    """The consumer for a Hopper card, from PTX for `build`."""
    code = rig.sass(rig.ptx(HERE / "pair.cu", build), "sm_90")["consume"]
    code = code[: max(n for n, line in enumerate(code) if "EXIT" in line) + 1]
    return {"waits": "ACQBULK" in code, "sass": "\n".join(code)}


@rig.trial(needs=["sm_90", "disassembler"])
def with_restrict(shape: str, restrict: bool, count: int) -> Row:
    ptx = restricted(restrict, rig.arch())
    steps = [
        line for line in rig.sass(ptx, rig.arch())[shape] if "LDG" in line or "ACQBULK" in line
    ]
    row = hand_over(rig.load(ptx)[shape], True, True, 300, count)
    return row | {"reads_first": "LDG" in steps[0], "steps": "; ".join(steps)}


@rig.trial(needs=HOPPER)
def chain(policy: str, prologue_us: int) -> Row:
    """The device's time for each kernel of a chain that is already queued."""
    link, data, times = native()["link"], cupy.zeros(32, np.int32), []
    overlap, start, end = may_overlap(link, policy), cupy.cuda.Event(), cupy.cuda.Event()
    for _ in range(7):
        rig.delay(10)
        start.record()
        for _ in range(LINKS):
            launch(link, overlap, data, 1000 * prologue_us)
        end.record()
        end.synchronize()
        times.append(cupy.cuda.get_elapsed_time(start, end) / LINKS)
    low, median, high = np.percentile(times, [25, 50, 75]).round(6)
    outcome = "ok" if (data.get() == 7 * LINKS).all() else "wrong"
    return {"outcome": outcome, "ms": median, "ms_q1": low, "ms_q3": high}


@rig.trial(needs=HOPPER)
def asking() -> Row:
    """The host's time to ask a kernel what it was built for."""
    kernel, started = native()["link"], time.perf_counter()
    for _ in range(1000):
        built_for(kernel)
    return {"us": round(1000 * (time.perf_counter() - started), 3)}


@rig.trial(needs=["sm_90", "program:compute-sanitizer"])
def sanitize() -> list[Row]:
    broken = pair, "sm_80", "ask the card", True, 300, "non-blocking", 10
    with ThreadPoolExecutor() as pool:
        return list(pool.map(lambda tool: rig.sanitize(tool, *broken), ["memcheck", "racecheck"]))


@rig.trial(arm="broken", needs=HOPPER)
def broken_arm() -> Row:
    """A consumer built for compute_80, allowed to overlap because the card is new."""
    return pair("sm_80", "ask the card", True, 300, "non-blocking", 50)


@rig.trial(arm="fixed", needs=HOPPER)
def fixed_arm() -> Row:
    """The same, allowed to overlap only if the kernel was built for sm_90 or later."""
    return pair("sm_80", "ask the kernel", True, 300, "non-blocking", 50)

"""Trials for a tile whose tail is masked, and never written."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any

import cupy
import numpy as np

from hazardbook.gpu import rig
from hazardbook.gpu.rig import Row

HERE = Path(__file__).parent
LEFT = {"zero": 0, "one": 0x3F800000, "infinity": 0x7F800000, "the integer -1": 0xFFFFFFFF}
TILED = {"a kernel with 128 B": 128, "a kernel with 16 KiB": 16384}


@cache
def kernels() -> dict[str, Any]:
    sources = (rig.ptx(HERE / name, rig.arch()) for name in ("tile.cu", "between.cu"))
    return {name: kernel for source in sources for name, kernel in rig.load(source).items()}


def weighing(
    variant: str, length: int, block_size: int, rows: int
) -> tuple[Callable[[], Any], Any]:
    """A launch that returns its output, and the right answer. Small integers keep it exact."""
    random = np.random.default_rng(length)
    values, weights = (
        random.integers(1, 5, n).astype(np.float32) for n in ((rows, length), length)
    )
    given, out = (cupy.asarray(values), cupy.asarray(weights)), cupy.zeros(rows, np.float32)
    kernel, arguments = kernels()[variant], (out, *given, np.int32(length))

    def launch() -> Any:
        kernel((rows,), (block_size,), arguments, shared_mem=8 * block_size)
        return out

    return launch, values @ weights


def in_between(what: str) -> Callable[[], object]:
    blocks = 64 * cupy.cuda.Device().attributes["MultiProcessorCount"]
    x, shape = cupy.zeros(256 * blocks, np.float32), ((blocks,), (256,))

    def pause() -> None:
        cupy.cuda.runtime.deviceSynchronize()
        time.sleep(0.2 * (what == "a sleep"))

    if size := TILED.get(what):
        return lambda: kernels()["tiled"](*shape, (x, np.int32(size // 4)), shared_mem=size)
    if what == "an elementwise kernel":
        return lambda: kernels()["elementwise"](*shape, (x,))
    return (lambda: None) if what == "nothing" else pause


def after(left: str, between: str, variant: str, length: int, block_size: int, rows: int) -> Row:
    (launch, right), meanwhile = weighing(variant, length, block_size, rows), in_between(between)
    launch()
    rig.fill_shared(LEFT[left])  # the earlier, unrelated kernel
    meanwhile()
    got = launch().get()
    bad = int((got != right).sum())
    return {
        "outcome": "wrong" if bad else "ok",
        "bad": bad,
        "not_a_number": int(np.isnan(got).sum()),
    }


def survival(between: str) -> Row:
    meanwhile, word = in_between(between), LEFT["the integer -1"]
    rig.shared_holding(word)
    meanwhile()
    rig.fill_shared(word)
    meanwhile()
    return {"surviving": round(rig.shared_holding(word), 4)}


def speed(variant: str, length: int, block_size: int, rows: int) -> Row:
    return rig.time_ms(weighing(variant, length, block_size, rows)[0])


def fill_speed() -> Row:
    return rig.time_ms(lambda: rig.fill_shared(0))


@rig.trial(needs=["gpu", "program:compute-sanitizer"])
def sanitize() -> list[Row]:
    broken = after, "the integer -1", "nothing", "broken", 100, 128, 200
    with ThreadPoolExecutor() as pool:
        return list(
            pool.map(lambda t: rig.sanitize(t, *broken), ["memcheck", "initcheck", "racecheck"])
        )


@rig.trial(arm="broken")
def broken_arm() -> Row:
    """Rows of 100 in tiles of 128, after a kernel that left the integer -1 in shared memory."""
    return after("the integer -1", "nothing", "broken", 100, 128, 2000)


@rig.trial(arm="fixed")
def fixed_arm() -> Row:
    """The same, with zeros stored in the tile's tail."""
    return after("the integer -1", "nothing", "fixed", 100, 128, 2000)

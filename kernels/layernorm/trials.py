"""Trials for llm.c's layer norm. Whole warps part at these barriers, so none waits for ever."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import cupy
import numpy as np

import real
from hazardbook.gpu import rig
from hazardbook.gpu.rig import Row

HERE = Path(__file__).parent
LEFT = {"zero": 0, "one": 0x3F800000, "not a number": 0xFFFFFFFF}
LLMC = ["sm_80", "program:nvcc"]
COLUMNS = real.COLUMNS


@cache
def kernels() -> dict[str, Any]:
    return rig.load(rig.ptx(HERE / "bias.cu", rig.arch()))


def blocks() -> int:
    return int(real.BLOCKS_PER_SM * cupy.cuda.Device().attributes["MultiProcessorCount"])


def launcher(variant: str, rows: int, block_size: int) -> tuple[Callable[[], None], Any]:
    dbias, dout = (
        cupy.zeros(COLUMNS, np.float32),
        cupy.asarray(np.ones((rows, COLUMNS), np.float32)),
    )
    kernel, arguments = kernels()[variant], (dbias, dout, np.int32(rows), np.int32(COLUMNS))
    shape, shared_bytes = ((blocks(),), (block_size,)), 4 * (COLUMNS + block_size)
    return lambda: kernel(*shape, arguments, shared_mem=shared_bytes), dbias


def judged(dbias: Any, rows: int) -> Row:
    """Every row's gradient is 1, so every column should come to `rows`."""
    numbers = dbias[~np.isnan(dbias)]
    return {
        "outcome": "ok" if (dbias == rows).all() else "wrong",
        "lowest": float(numbers.min(initial=rows)),
        "highest": float(numbers.max(initial=rows)),
        "too_low": int((dbias < rows).sum()),
        "not_a_number": int(np.isnan(dbias).sum()),
        "blocks": blocks(),
    }


@contextmanager
def after(left: str) -> Iterator[None]:
    rig.fill_shared(LEFT[left])  # an earlier, unrelated kernel
    with rig.watcher():
        yield


def ours(variant: str, rows: int, block_size: int, left: str) -> Row:
    launch, dbias = launcher(variant, rows, block_size)
    with after(left):
        launch()
    return judged(dbias.get(), rows)


@rig.trial(needs=LLMC)
def theirs(rows: int, left: str) -> Row:
    dbias = real.backward(np.ones((rows, COLUMNS)), lambda: after(left))
    return judged(dbias, rows) | {"file": real.digest()}


def speed(variant: str, rows: int, block_size: int) -> Row:
    return rig.time_ms(launcher(variant, rows, block_size)[0])


def _unwatched(rows: int) -> Row:
    launch, dbias = launcher("broken", rows, 512)
    launch()
    with suppress(cupy.cuda.runtime.CUDARuntimeError):  # synccheck ends a kernel that it reports
        dbias.get()
    return {"rows": rows}


@rig.trial(needs=["gpu", "program:compute-sanitizer"])
def sanitize() -> list[Row]:
    def under(tool: str, rows: int) -> Row:
        return rig.sanitize(tool, _unwatched, rows, options=["--destroy-on-device-error", "kernel"])

    with ThreadPoolExecutor() as pool:
        return list(pool.map(under, ["synccheck", "synccheck", "racecheck"], [32, 20, 20]))


@rig.trial(arm="broken")
def broken_arm() -> Row:
    """20 rows in blocks of 16 warps, over shared memory that holds zeros."""
    return ours("broken", 20, 512, "zero")


@rig.trial(arm="broken")
def inherited_arm() -> Row:
    """24 rows, over shared memory in which an earlier kernel left ones."""
    return ours("broken", 24, 512, "one")


@rig.trial(arm="fixed")
def fixed_arm() -> Row:
    """20 rows over ones, with the whole block looping together."""
    return ours("fixed", 20, 512, "one")

"""Trials for CUTLASS's serial split-K semaphore."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import cupy
import numpy as np
from cuda.bindings import driver

import gemm
from hazardbook.gpu import rig
from hazardbook.gpu.rig import Row

HERE = Path(__file__).parent
DEADLINE_NS = 20_000_000
TOLERANCE = 1e-2  # of a typical element. Rounding stays far below it, and a lost slice far above
TILE = 128
REPEATS = 51


def sm_count() -> int:
    return int(cupy.cuda.Device().attributes["MultiProcessorCount"])


def capacity(kernel: Any, block_size: int, shared_bytes: int = 0) -> int:
    occupancy = cupy.cuda.driver.occupancyMaxActiveBlocksPerMultiprocessor
    return int(occupancy(kernel.ptr, block_size, shared_bytes)) * sm_count()


def import_numba() -> None:
    import asker  # noqa: F401


def asker_launch(waiters_per_sm: int) -> tuple[Any, tuple[Any, ...]]:
    from asker import wait_for_any  # only these trials pay for importing Numba

    taken, flags = cupy.zeros(4096, np.int32), cupy.zeros(2, np.int32)
    return wait_for_any, (taken, flags, waiters_per_sm, DEADLINE_NS)


def asker(block_size: int, waiters_per_sm: int) -> Row:
    """One block more than there are waiters, so someone completes if only it can start."""
    kernel, arguments = asker_launch(waiters_per_sm)
    grid = waiters_per_sm * sm_count() + 1
    kernel[grid, block_size](*arguments)
    _, stalled = arguments[1].get()
    return {"grid": grid, "outcome": "stalled" if stalled else "ok"}


def chain_kernels() -> dict[str, Any]:
    return rig.load(rig.ptx(HERE / "chain.cu", rig.arch()))


def start_order(block_size: int) -> list[Row]:
    """A three-dimensional grid of four times as many blocks as fit."""
    kernel = chain_kernels()["roll_call"]
    room = capacity(kernel, block_size)
    grid = (sm_count(), room // sm_count(), 4)
    started, sm = cupy.zeros(4 * room, np.int64), cupy.zeros(4 * room, np.int32)
    for _ in range(2):  # the first launch is a warm-up
        kernel(grid, (block_size,), (started, sm, np.int64(20_000)))
    us = (started.get() - started.get().min()) / 1000
    places = enumerate(zip(us, sm.get(), strict=True))
    return [{"block": n, "us": at, "sm": on, "capacity": room} for n, (at, on) in places]


def chain(jobs: list[int], tiles: int, block_size: int, by_ticket: bool, stream: Any = None) -> Row:
    """Block n takes jobs[n], or else its tile from there and its slice from a ticket."""
    semaphores, tickets, stalled = (cupy.zeros(size, np.int32) for size in (tiles, tiles, 1))
    arguments = [cupy.array(jobs, np.int32), np.int32(tiles), semaphores]
    arguments += [tickets if by_ticket else np.uint64(0), stalled, np.int64(DEADLINE_NS)]
    stream = stream or cupy.cuda.Stream.null
    cupy.cuda.Device().synchronize()
    chain_kernels()["chain"]((len(jobs),), (block_size,), tuple(arguments), stream=stream)
    stream.synchronize()
    complete = (semaphores.get() == len(jobs) // tiles).all()
    return {"outcome": "stalled" if stalled.item() else "ok" if complete else "wrong"}


@cache
def small_gpu(sms: int) -> tuple[Any, int] | None:
    """A stream in a green context of at least this many SMs, and how many it really has."""
    device = driver.cuDeviceGet(cupy.cuda.Device().id)[1]
    whole = driver.cuDeviceGetDevResource(device, driver.CUdevResourceType.CU_DEV_RESOURCE_TYPE_SM)
    error, parts, count, _ = driver.cuDevSmResourceSplitByCount(1, whole[1], 0, sms)
    if error or not count:
        return None
    description = driver.cuDevResourceGenerateDesc(parts[:1], 1)[1]
    default_stream = driver.CUgreenCtxCreate_flags.CU_GREEN_CTX_DEFAULT_STREAM
    context = driver.cuGreenCtxCreate(description, device, default_stream)[1]
    error, stream = driver.cuGreenCtxStreamCreate(context, 1, 0)
    if error:
        return None
    handle = SimpleNamespace(__cuda_stream__=lambda: (0, int(stream)))
    return cupy.cuda.Stream.from_external(handle), parts[0].sm.smCount


def product_outcome(stalled: bool, *problems: gemm.Problem) -> Row:
    error = max(np.nan_to_num(problem.error(), nan=np.inf) for problem in problems)
    outcome = "stalled" if stalled else "ok" if error < TOLERANCE else "wrong"
    return {"outcome": outcome, "error": None if stalled else float(f"{error:.3g}")}


def build_gemm(tile: int = TILE) -> None:
    rig.assemble(gemm.code(tile, rig.arch()), rig.arch())


@rig.trial(needs=["sm_80", "module:cutlass_library"], prepare="build_gemm")
def cutlass(version: str, fill_percent: int, workspace: int) -> Row:
    """Two slices. The tiles are this share of the capacity; the semaphores start at `workspace`."""
    room = capacity(gemm.kernels(TILE)[version], gemm.THREADS, gemm.shared_bytes(TILE))
    tiles = room * fill_percent // 100
    problem, semaphores = gemm.problem(tiles * TILE, TILE, 128), cupy.full(tiles, workspace, "i")
    launch = gemm.launcher(version, problem, TILE, 2, semaphores)
    problem.d.fill(0)
    with gemm.rescuer(semaphores, 2, [cupy.cuda.Stream.null]) as seen:
        launch()
    return product_outcome(seen["stalled"], problem) | {"tiles": tiles, "capacity": room}


@rig.trial(needs=["sm_80", "module:cutlass_library"])
def two_streams(shared: bool, longer_k: int, repeat: int) -> Row:
    """Two stock GEMMs of 16 tiles and 4 slices at once, with one workspace or one each."""
    problems = [gemm.problem(512, 512, 2048), gemm.problem(512, 512, 2048 + longer_k)]
    semaphores = cupy.zeros((2, 16), np.int32)
    streams = [cupy.cuda.Stream(non_blocking=True) for _ in problems]
    launches = [
        gemm.launcher("stock", problem, TILE, 4, semaphores[0 if shared else n])
        for n, problem in enumerate(problems)
    ]
    for problem in problems:
        problem.d.fill(0)
    with gemm.rescuer(semaphores, 4, streams) as seen:
        rig.delay(1)
        gate = cupy.cuda.Stream.null.record()  # so that both start together
        for stream, launch in zip(streams, launches, strict=True):
            with stream:
                stream.wait_event(gate)
                launch()
    return product_outcome(seen["stalled"], *problems)


@rig.trial(needs=["sm_80", "module:cutlass_library"], prepare="build_gemm")
def remedy(version: str, tile: int, slices: int, m: int, n: int, k: int) -> Row:
    problem, semaphores = gemm.problem(m, n, k), cupy.zeros(m // tile * n // tile, np.int32)
    launch = gemm.launcher(version, problem, tile, slices, semaphores)
    # Only these two can wait for a block that has not started.
    watch = partial(gemm.rescuer, semaphores, slices, [cupy.cuda.Stream.null])
    try:
        return measure(launch, problem, watch if version in ("stock", "ticket") else None)
    except gemm.DoesNotFit:
        return {"outcome": "ok", "refused": True}


@rig.trial(needs=["gpu", "library:cublas"])
def cublas(m: int, n: int, k: int) -> Row:
    problem = gemm.problem(m, n, k)
    return measure(gemm.cublas_launcher(problem), problem)


def measure(launch: Callable[[], None], problem: gemm.Problem, watch: Any = None) -> Row:
    """Is it right, does it repeat bit for bit, and how long does it take?"""
    watch = watch or (lambda _: nullcontext({"stalled": False}))
    slowest_ns = problem.m * problem.n * problem.k // 1000  # at 2 TFLOP/s
    results = set()
    for _ in range(10):
        problem.d.fill(np.nan)
        with watch(slowest_ns) as seen:
            launch()
        if seen["stalled"]:
            return {"outcome": "stalled", "refused": False}
        results.add(hash(problem.d.get().tobytes()))
    with watch(2 * REPEATS * slowest_ns) as seen:
        times = rig.time_ms(launch, REPEATS)
    row = product_outcome(seen["stalled"], problem) | times
    return row | {"refused": False, "distinct_results": len(results)}


def relay(fault: str, log_for: Callable[[int], Any], include: Path) -> tuple[Any, bool]:
    """diagnosed.cu on twice the blocks that fit: its wait log, and whether its sum is right."""
    kernel = rig.load(rig.ptx(HERE / "diagnosed.cu", rig.arch(), f"-I{include}"))["relay"]
    grid = 2 * capacity(kernel, 1024)
    counter, total = cupy.full(1, 9999 if fault == "dirty counter" else 0, "i"), cupy.zeros(1, "i")
    planted = np.int32(fault == "backwards"), np.int32(5 if fault == "early return" else -1)
    log = log_for(grid)
    kernel((grid,), (1024,), (counter, total, log.array, *planted))
    return log, total.item() == sum(range(grid))


@rig.trial(arm="broken", needs=["sm_80", "module:cutlass_library"])
def reversed_arm() -> Row:
    """CUTLASS with its slices reversed, so that waiters fill the GPU. A stall ends after 0.1 s."""
    return cutlass("reversed", fill_percent=100, workspace=0)


@rig.trial(arm="broken", needs=["sm_80", "module:cutlass_library"])
def dirty_arm() -> list[Row]:
    """Stock CUTLASS on a small grid, with its semaphores left at 1 and at 7."""
    return [{"workspace": left} | cutlass("stock", 10, left) for left in (1, 7)]


@rig.trial(arm="fixed", needs=["sm_80", "module:cutlass_library"])
def fixed_arm() -> list[Row]:
    """The full grid with slices dealt out by ticket, and the small one with zeroed semaphores."""
    runs = {"ticket": 100, "stock": 10}
    return [{"version": version} | cutlass(version, fill, 0) for version, fill in runs.items()]

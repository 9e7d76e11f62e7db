"""Building and launching gemm.cu, and cuBLAS on the same problem."""

import ctypes
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import cupy
import numpy as np
from cuda import pathfinder
from cuda.bindings import driver

from hazardbook.gpu import rig

HERE = Path(__file__).parent
THREADS = 128
RESCUE_AFTER_NS = 100_000_000
RELEASING = 2


def headers() -> Path:
    """The package is found and not imported: only its headers are wanted."""
    package = find_spec("cutlass_library")
    assert package and package.origin
    return Path(package.origin).parent / "source/include"


def options() -> list[str]:
    compiler_headers = pathfinder.find_nvidia_header_directory("nvcc")
    return ["-default-device", f"-I{headers()}", f"-I{compiler_headers}"]


def shared_bytes(tile: int) -> int:
    return 3 * 2 * tile * 32 * 2 + 16  # three stages of A and B in halves, and a note


def code(tile: int, arch: str) -> str:
    return rig.ptx(HERE / "gemm.cu", arch, f"-DTILE={tile}", *options())


@cache
def kernels(tile: int) -> dict[str, Any]:
    loaded = rig.load(code(tile, rig.arch()))
    attribute = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
    for kernel in loaded.values():
        driver.cuFuncSetAttribute(driver.CUfunction(kernel.ptr), attribute, shared_bytes(tile))
    return loaded


class Problem:
    """Random operands on the GPU, and NumPy's product."""

    def __init__(self, m: int, n: int, k: int) -> None:
        random = np.random.default_rng(k)
        a, b = (random.standard_normal((rows, k), np.float32).astype(np.float16) for rows in (m, n))
        self.m, self.n, self.k = m, n, k
        self.expected = a.astype(np.float32) @ b.astype(np.float32).T
        self.a, self.b, self.d = cupy.asarray(a), cupy.asarray(b), cupy.empty((m, n), np.float32)

    def error(self) -> float:
        """The largest error in D, relative to a typical element."""
        return float(np.abs(self.d.get() - self.expected).max() / np.sqrt(self.k))


problem = lru_cache(maxsize=2)(Problem)


def launcher(
    version: str, of: Problem, tile: int, slices: int, semaphores: Any
) -> Callable[[], None]:
    grid, tickets = (of.m // tile, of.n // tile, slices), cupy.zeros_like(semaphores)
    target = cupy.empty((slices, of.m, of.n), np.float32) if version == "separate" else of.d
    arguments = (of.a, of.b, target, np.int32(of.k), semaphores, tickets)
    built = kernels(tile)

    def launch() -> None:
        if version == "cooperative":
            return _launch_cooperative(built["stock"], grid, shared_bytes(tile), arguments)
        if version == "atomic":
            of.d.data.memset_async(0, of.d.nbytes)
        built[version](grid, (THREADS,), arguments, shared_mem=shared_bytes(tile))
        if version == "separate":
            blocks = of.d.size // 4 // THREADS
            built["reduce"]((blocks,), (THREADS,), (target, of.d, np.int32(slices)))

    return launch


class DoesNotFit(Exception):
    pass


def _launch_cooperative(kernel: Any, grid: Any, shared: int, arguments: Any) -> None:
    """Through the driver, because CuPy would shrink a grid that is too large."""
    values = [np.uint64(x.data.ptr) if isinstance(x, cupy.ndarray) else x for x in arguments]
    cells = [np.array(value) for value in values]
    addresses = np.array([cell.ctypes.data for cell in cells], np.uint64)
    stream = driver.CUstream(cupy.cuda.get_current_stream().ptr)
    (error,) = driver.cuLaunchCooperativeKernel(
        driver.CUfunction(kernel.ptr), *grid, THREADS, 1, 1, shared, stream, addresses.ctypes.data
    )
    if error == driver.CUresult.CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE:
        raise DoesNotFit
    if error:
        raise RuntimeError(error.name)


@contextmanager
def rescuer(
    semaphores: Any, slices: int, streams: list[Any], work_ns: int = 0
) -> Iterator[dict[str, bool]]:
    """Release any stall in what is launched inside, on these streams, and say if there was one.

    Only launch inside: a kernel that is loaded on first use would wait for the rescuer.
    """
    with rig.watcher():  # it refuses where kernels run one at a time, which would defeat us too
        pass
    built = rig.load(rig.ptx(HERE / "rescue.cu", rig.arch()))
    finished, state = (
        cupy.zeros(1, np.int32),
        np.frombuffer(cupy.cuda.alloc_pinned_memory(4), "i", 1),
    )
    state[0], seen = 0, {"stalled": False}
    sizes = np.int32(semaphores.size), np.int32(slices)
    ending = finished, np.int32(len(streams)), np.uint64(state.ctypes.data)
    own_stream = cupy.cuda.Stream(non_blocking=True)
    cupy.cuda.Device().synchronize()
    arguments = semaphores, *sizes, *ending, np.int64(RESCUE_AFTER_NS + work_ns)
    built["rescue"]((1,), (32,), arguments, stream=own_stream)
    try:
        # It must have its place before a GEMM can fill the GPU. Under Windows and WSL a launch can
        # sit in a batch until its stream is queried.
        while not state[0] and not own_stream.done:
            time.sleep(1e-4)
        yield seen
    finally:
        for stream in streams:
            built["finish"]((1,), (1,), (finished,), stream=stream)
        cupy.cuda.Device().synchronize()
    seen["stalled"] = bool(state[0] == RELEASING)


def cublas_launcher(of: Problem) -> Callable[[], None]:
    """cublasGemmEx, which unlike CuPy's matmul can take halves and give floats."""
    cublas = ctypes.CDLL(pathfinder.load_nvidia_dynamic_lib("cublas").abs_path)
    handle, one, zero = ctypes.c_void_p(), ctypes.c_float(1), ctypes.c_float(0)
    plain, transposed, half, single, compute_single, any_algorithm = 0, 1, 2, 0, 68, -1
    a, b, d = (ctypes.c_void_p(array.data.ptr) for array in (of.a, of.b, of.d))
    # cuBLAS thinks in columns, so it is asked for the transpose.
    arguments = [transposed, plain, of.n, of.m, of.k, ctypes.byref(one), b, half, of.k, a, half]
    arguments += [of.k, ctypes.byref(zero), d, single, of.n, compute_single, any_algorithm]
    cublas.cublasCreate_v2(ctypes.byref(handle))

    def launch() -> None:
        if status := cublas.cublasGemmEx(handle, *arguments):
            raise RuntimeError(f"cublasGemmEx returned {status}")

    return launch

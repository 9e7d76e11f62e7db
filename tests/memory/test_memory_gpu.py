"""`memory.poison` on a real GPU."""

import itertools
from functools import cache

import cupy
import numpy as np
import pytest

from hazardbook import memory
from hazardbook.gpu import rig

pytestmark = pytest.mark.gpu
SOURCE = """
extern "C" __global__ void reads(float* x, int written) {
  extern __shared__ float s[];
  if (threadIdx.x < written) s[threadIdx.x] = 1;
  __syncthreads();
  x[threadIdx.x] += 0 * s[31 - threadIdx.x];
}
extern "C" __global__ void adds(float* x) { x[threadIdx.x] += 1; }
"""
kernels = cache(lambda: rig.load(rig.ptx(SOURCE, rig.arch())))


def program(written=32, make=cupy.zeros):
    x = make(32, np.float32)
    kernels()["adds"]((1,), (32,), (x,))
    kernels()["reads"]((1,), (32,), (x, np.int32(written)), shared_mem=128)
    kernels()["adds"]((1,), (32,), (x,))
    return x


@pytest.mark.parametrize("non_blocking", [False, True])
def test_it_names_the_first_kernel_whose_input_mattered(non_blocking):
    def on_a_stream(written):
        with cupy.cuda.Stream(non_blocking=non_blocking):
            return program(written)

    found = memory.poison(lambda: on_a_stream(31))
    assert (found.verdict, found.memory, found.kernel) == ("affected", "shared", "reads")
    assert (found.file, found.launches) == (__file__, 3)
    assert memory.poison(lambda: on_a_stream(32)).verdict == "unaffected"


def test_an_unset_array_is_named_by_its_allocation():
    found = memory.poison(lambda: program(make=cupy.empty))
    assert (found.memory, found.kernel) == ("fresh", "adds")
    assert found.line == program.__code__.co_firstlineno + 1


def test_pytorchs_pool_is_filled_too():
    torch = pytest.importorskip("torch")
    assert memory.poison(lambda: torch.empty(64, device="cuda") + 1).memory == "fresh"
    ones = torch.ones(64, 64, device="cuda", dtype=torch.bfloat16)
    assert memory.poison(lambda: (ones @ ones).softmax(0)).verdict == "unaffected"


def from_cuda_malloc(count, dtype):
    return cupy.ndarray(count, dtype, cupy.cuda.MemoryPointer(cupy.cuda.Memory(4 * count), 0))


def from_numba(count, dtype):
    return cupy.asarray(pytest.importorskip("numba.cuda").device_array(count, dtype))


def stream_ordered(count, dtype):
    return cupy.ndarray(count, dtype, cupy.cuda.malloc_async(4 * count))


@pytest.mark.parametrize("make", [from_cuda_malloc, from_numba, stream_ordered])
def test_the_drivers_own_memory_is_filled_too(make):
    found = memory.poison(lambda: program(make=make))
    assert (found.verdict, found.memory, found.kernel) == ("affected", "fresh", "adds")
    assert (found.file, found.line) == (__file__, make.__code__.co_firstlineno + 1)


def test_what_was_not_filled_is_not_called_unaffected():
    def captured():
        with cupy.cuda.Stream(non_blocking=True) as stream:
            x = program()
            stream.begin_capture()
            kernels()["adds"]((1,), (32,), (x,))
            stream.end_capture().launch()
            return x.get()

    found = memory.poison(captured)
    assert (found.verdict, found.unfilled) == ("partly checked", 1)


def test_a_changing_result_is_not_blamed_on_memory():
    calls = itertools.count()
    assert memory.poison(lambda: program() + next(calls)).verdict == "not repeatable"


def test_its_own_nan_is_no_finding():
    assert memory.poison(lambda: program() * np.nan).verdict == "unaffected"


def test_it_says_when_it_cannot_check(monkeypatch):
    with pytest.raises(memory.CouldNotCheck, match="no kernel"):
        memory.poison(lambda: 1)
    monkeypatch.setattr(rig, "shared_holding", lambda _: 0.5)
    with pytest.raises(memory.CouldNotCheck, match="arrived in shared memory"):
        memory.poison(program)

"""`cpu.run`, on NumPy arrays."""

import linecache

import numpy as np
import pytest

from hazardbook import cpu
from hazardbook.cpu import programs
from hazardbook.errors import BadInput, CompileError

SHIFT = r"""
extern "C" __global__ void shift(const float* from, float* to, int n, float step) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) to[i] = from[i] + step;
}"""


def shift(*args, **options):
    return cpu.run(SHIFT, grid=2, block=(32,), args=args, nvrtc=True, **options)


def test_arrays_are_changed_in_place():
    x, y = np.arange(40, dtype=np.float32), np.zeros((5, 8), np.float32)
    x.flags.writeable = False
    result = shift(x, y, np.int64(40), 2)
    assert not result.errors, result
    assert (y.ravel() == x + 2).all() and (result.launches, result.threads) == (1, 64)


def test_arrays_alias_as_on_a_gpu_and_a_finding_names_this_file():
    x = np.zeros(41, np.float32)
    assert not shift(x, x, 41, 1).errors and (x == 1).all()
    (race,) = shift(x[1:], x[:-1], 40, 1).errors
    assert race.rule == "global-race" and "(which is also to[" in race.message
    assert "from[i] + step" in linecache.getline(__file__, race.line) and "test_run" in race.file


def test_lanes_may_exit_when_a_queue_of_work_runs_out_but_not_from_a_strided_loop():
    queue = """__shared__ int first;
      for (;;) {
        __syncthreads(); if (threadIdx.x == 0) first = atomicAdd(next, 32);
        __syncthreads(); if (first + threadIdx.x >= n) return;
        x[first + threadIdx.x] = 1;
      }"""
    strided = "for (int i = threadIdx.x; i < n; i += 32) { x[i] = 1; __syncthreads(); }"
    for body, expected in (queue, "note"), (strided, "error"):
        code = f'extern "C" __global__ void k(int* x, int* next, int n) {{ {body} }}'
        args = np.zeros(40, np.int32), np.zeros(1, np.int32), 40
        result = cpu.run(code, grid=1, block=32, args=args, nvrtc=True)
        assert {found.severity for found in result.findings} == {expected}


def test_a_slice_is_as_long_as_it_looks():
    x, y = np.zeros((2, 64), np.float32)
    assert "to[10] of 10 elements" in shift(x, y[:10], 11, 1).errors[0].message
    assert not y[10]


@pytest.mark.parametrize(
    ("to", "complaint"),
    [
        (np.zeros(8, np.float32)[::2], "not contiguous"),
        (np.zeros(4), "float64 was given for float"),
        (np.zeros(4, np.int32), "int32 was given for float"),
        (np.zeros(4, ">f4"), "cannot read an array of >f4"),
        (np.frombuffer(bytes(16), np.float32), "writes to to, which is read-only"),
        ([0.0] * 4, "a list of values was given for float"),
        ("text", "a str cannot be given"),
    ],
)
def test_what_a_kernel_cannot_use_is_refused(to, complaint):
    with pytest.raises(BadInput, match=complaint):
        shift(np.zeros(4, np.float32), to, 4, 1)


def test_a_recorder_gets_the_steps():
    recorder = cpu.Recorder()
    shift(*np.zeros((2, 2), np.float32), 2, 1, observers=[recorder])
    moves = [(s.action, s.buffer, s.threads, s.offsets) for s in recorder.steps if s.buffer]
    assert moves == [("load", "from", [0, 1], [0, 4]), ("store", "to", [0, 1], [0, 4])]


def test_a_file_is_compiled_again_only_when_it_or_a_header_has_changed(tmp_path, monkeypatch):
    reads, read_ptx, out = [], programs.read_ptx, np.zeros(1, np.int32)
    monkeypatch.setattr(programs, "read_ptx", lambda *args: reads.append(1) or read_ptx(*args))
    (tmp_path / "k.cu").write_text('#include "n.h"\n__global__ void k(int* p) { *p = N; }')
    seen = []
    for n in (1, None, 22):
        if n:
            (tmp_path / "n.h").write_text(f"#define N {n}")
        reads.clear()
        cpu.run(tmp_path / "k.cu", grid=1, block=1, args=[out], nvrtc=True)
        seen.append((out[0], bool(reads)))
    assert seen == [(1, True), (1, False), (22, True)]


def test_what_cannot_be_run_is_among_the_errors():
    code = '__global__ void k(int* p) { asm volatile("mov.u32 %0, %%pm0;" : "=r"(*p)); }'
    result = cpu.run(code, grid=1, block=1, args=[np.zeros(1, np.int32)], nvrtc=True)
    assert [each.rule for each in result.errors] == ["not-checked"] and "%pm0" in str(result)


@pytest.mark.slow
def test_nvcc_compiles_a_text_with_host_headers_and_a_template():
    code = """#include <cstdint>
    struct Pair { int32_t a, b; };
    template <int N> __global__ void k(const __grid_constant__ Pair p, int32_t* out) {
      out[N] = 1, out[0] = p.b;
    }"""
    out, pair = np.zeros(2, np.int32), (np.int32(1), np.int32(5))
    result = cpu.run(code, kernel="k<2>", grid=1, block=1, args=[pair, out])
    assert out[0] == 5 and "test_run_from_python.py" in result.errors[0].file, result
    with pytest.raises(CompileError, match=r"test_run_from_python.py\(\d+\)"):
        cpu.run("__global__ void k() { undeclared(1, 2); }", grid=1, block=1)

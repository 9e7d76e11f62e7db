"""`hazardbook check module.py`. Each file holds many kernels, since an import takes seconds."""

import re
from contextlib import chdir
from importlib.util import find_spec

import pytest
from check_samples import write

from hazardbook.check import check

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("python-files")]
RULES = ["shared-race", "divergent-barrier", "missing-fence"]

NUMBA = """
import numpy as np
import a_package_that_is_missing, math
from numba import cuda, float32
from numba.cuda.random import xoroshiro128p_uniform_float32

from ..sizes import N, FROM_THE_GPU

@cuda.jit(device=True)
def flip(s, t):
    return s[N - 1 - t]  # error: with_types

@cuda.jit(["void(float32[::1])", "void(int64[::1])"])
def with_types(x):
    s = cuda.shared.array(N, float32)
    s[cuda.threadIdx.x] = x[cuda.threadIdx.x]
    x[cuda.threadIdx.x] = flip(s, cuda.threadIdx.x)

on_the_gpu = cuda.to_device(np.zeros(4))
open("ran_on", "w").close()
STEP = int(math.sqrt(64 * 64))

@cuda.jit
def helper(table, i):
    table[i, 0] = 1

@cuda.jit
def no_types(table, index, scale, n, states):
    for i in range(cuda.threadIdx.x, n, STEP):
        helper(table, index[i])
        table[i, 1] = scale * xoroshiro128p_uniform_float32(states, i)
        cuda.syncthreads()  # error: no_types

@cuda.jit
def one_thread(x):
    s = cuda.shared.array(1, float32)
    s[0] = x[cuda.threadIdx.x]
    x[cuda.threadIdx.x] = x[cuda.threadIdx.x] + cuda.atomic.add(s, 0, 1)

@cuda.jit
def stated(x, h):
    x[cuda.grid(1)] = h + h

@cuda.jit
def of_records(points):
    points[0].weight = 1

@cuda.jit
def needs_the_gpu(x):
    x[0] = FROM_THE_GPU

def factory(size):
    @cuda.jit
    def made_later(x):
        x[0] = cuda.shared.array(size, float32)[0]
    return made_later

def main():
    stride = 2 * N

    @cuda.jit
    def nested(x):
        for i in range(cuda.threadIdx.x, x.size, stride):
            cuda.syncthreads()  # error: nested

    one_thread[1, 1](np.zeros(1))

if __name__ == "__main__":
    open("ran_main", "w").close()
"""
SIZES = """
from numba import cuda
FROM_THE_GPU = cuda.get_current_device().WARP_SIZE
N = 64
"""

CUPY = '''
import cupy as cp
from pathlib import Path

BODY = """
  __shared__ T s[64];
  s[threadIdx.x] = x[threadIdx.x];
#if !SAFE
  x[threadIdx.x] = s[63 - threadIdx.x];  // error: flip<float>
#endif
"""
TEMPLATES = "template <class T> __global__ void flip(T* x) {" + BODY + """}
template <class T> __global__ void unused(T* x) { x[0] = 1; }"""
module = cp.RawModule(code=TEMPLATES, options=("-DSAFE=0",), name_expressions=["flip<float>"])
from_a_file = cp.RawKernel(Path(__file__).with_name("tail.cu").read_text(), "tail")
double = cp.ElementwiseKernel("T x", "T y", "y = 2 * x", "double")
x = cp.zeros(4, cp.float32)

fits = cp.RawKernel(r"""
extern "C" __global__ void fits(int* x) {
  if (threadIdx.x < 64) __syncthreads(); x[threadIdx.x] = 1; __syncthreads();
}""", "fits")
fits((1,), (64,), (x,))

def later():
    step = 128
    return cp.RawKernel(f"""
    extern "C" __global__ void later(int* x, int n) {{
      for (int i = threadIdx.x; i < n; i += {step}) {{
        __syncthreads();  // error: later
      }}
    }}""", "later")

BY_ITSELF = """extern "C" __global__ void by_itself(int* x, int n) {
  for (int i = threadIdx.x; i < n; i += 32)
    __syncthreads();  // hazardbook: ignore[divergent-barrier]
}"""
UNFINISHED = """extern "C" __global__ void unfinished(int* x) { x[SIZE(x)] = 1; }"""
"""extern "C" __global__ void commented_out(int* x) { oops }"""

def given(code):
    return cp.RawKernel(code, "from_elsewhere")
'''
TAIL = """extern "C" __global__ void tail(int* x, int n) {
  for (int i = threadIdx.x; i < n; i += 256) __syncthreads();
}
"""

TRITON = """
import triton
import triton.language as tl

assert triton.runtime.driver.active.get_current_target().arch == 90
DEVICE = triton.runtime.driver.active.get_active_torch_device()
configs = []
for size in (128, 256, 512):
    configs.append(triton.Config({"BLOCK": size}))

@triton.jit
def gathered(table, rows, offsets):
    return tl.load(table + tl.load(rows + offsets))

@triton.autotune(configs, key=["n"])
@triton.jit
def tuned(Table, Rows, Out, n, eps, BLOCK: tl.constexpr, SHIFT: tl.constexpr):
    tl.static_assert(BLOCK < 512)
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    value = gathered(Table, Rows, offsets)
    if SHIFT:
        value += eps
    tl.store(Out + offsets, value, mask=offsets < n)

ASM = tl.constexpr("{.reg .pred p; setp.lt.u32 p,$1,32; @p bar.sync 0; bar.sync 0; mov.u32 $0,0;}")

@triton.jit
def launched(x_ptr, bias_ptr, BLOCK: tl.constexpr):
    tl.store(x_ptr + tl.arange(0, BLOCK), 1)
    numbers = tl.arange(0, BLOCK)
    tl.inline_asm_elementwise(ASM, "=r,r", [numbers], tl.int32, False, 1)  # error: launched

@triton.jit
def described(descriptor):
    descriptor.store([0], descriptor.load([0]))

def launch(x):
    launched[(1,)](x, None, BLOCK=64, num_warps=2)
"""


def checked(folder, files, name, **settings):
    write(folder, files)
    with chdir(folder):
        return check(name, select=RULES, **settings)


def errors(result, file):
    found = (each for each in result.findings if each.severity == "error" and each.file == file)
    return {(each.kernel, each.line) for each in found}


def marked(text):
    found = (re.search(r"(?:#|//) error: (\S+)", line) for line in text.split("\n"))
    return {(each[1], number) for number, each in enumerate(found, 1) if each}


def skipped(result):
    return {each.kernel: each.reason for each in result.skipped}


@pytest.fixture(scope="module")
def numba(tmp_path_factory):
    folder = tmp_path_factory.mktemp("numba")
    files = {"pkg/__init__.py": "", "pkg/sizes.py": SIZES, "pkg/ops/kernels.py": NUMBA}
    stated = "stated(x=float16[::1], h=float16)", "misspelt(int32)"
    return folder, checked(folder, files, "pkg/ops/kernels.py", signature=stated)


def test_numba_kernels_are_found_with_and_without_signatures(numba):
    _, result = numba
    assert errors(result, "pkg/ops/kernels.py") == marked(NUMBA)
    assert (result.kernels, len(result.skipped)) == (8, 3)
    assert "reads s[63] at" in str(result) and "__syncthreads" not in str(result)


def test_the_report_says_what_was_imported_and_guessed(numba):
    said = "\n".join(numba[1].notices)
    assert "kernels.py was imported" in said and "missing: a_package_that_is_missing" in said
    assert "kernels.py:19 needs a GPU, so after that line only definitions were run" in said
    assert (
        "no_types(table=float32[:, ::1], index=int32[::1], scale=float64, n=int64, "
        "states=xoroshiro128p_type[::1])"
    ) in said
    assert "the signature pattern 'misspelt' matches no kernel" in said
    assert "with_types" not in said and "stated" not in said


def test_a_kernel_that_cannot_be_compiled_is_skipped_with_the_way_out(numba):
    reasons = skipped(numba[1])
    assert "--signature 'of_records(points=float32[::1])'" in reasons["of_records"]
    assert reasons["needs_the_gpu"] == "pkg/sizes.py:3 needs a GPU"
    assert reasons["made_later"].startswith("size is known only when the program runs")


def test_the_rest_of_a_program_that_has_failed_is_not_run_and_nothing_is_written(numba):
    files = {path.name for path in numba[0].rglob("*") if path.is_file()}
    assert files == {"__init__.py", "sizes.py", "kernels.py"}


def test_cupy_kernels_are_reported_at_the_lines_of_their_strings(tmp_path):
    result = checked(tmp_path, {"raw.py": CUPY, "tail.cu": TAIL}, "raw.py", arch="sm_90")
    assert errors(result, "raw.py") == marked(CUPY) and errors(result, "tail.cu") == {("tail", 2)}
    assert [each.kernel for each in result.suppressed] == ["by_itself"]
    reasons = skipped(result)
    assert reasons.keys() == {"unused<...>", "unfinished", "from_elsewhere"} and result.kernels == 8
    assert 'raw.py(38): error: identifier "SIZE" is undefined' in reasons["unfinished"]
    said = "\n".join(result.notices)
    assert "raw.py:16: the kernel that cupy.ElementwiseKernel writes is not checked" in said
    assert said.count("compiled as it is written") == 1


@pytest.mark.skipif(not find_spec("triton"), reason="Triton is not installed")
def test_triton_kernels_take_their_constexprs_from_launches_and_configurations(tmp_path):
    result = checked(tmp_path, {"ops.py": TRITON}, "ops.py", cache=False)
    assert errors(result, "ops.py") == marked(TRITON)
    assert "--signature 'described(descriptor=" in skipped(result)["described"]
    assert (result.kernels, len(result.skipped)) == (3, 1)
    said = "\n".join(result.notices)
    guess = "tuned(Table=*fp32, Rows=*i32, Out=*fp32, n=i32, eps=fp32, SHIFT=True)"
    assert f"'{guess}'; also with SHIFT=False" in said and "'launched(x_ptr=*fp32)'" in said


def test_what_a_file_prints_or_ends_does_not_reach_the_report(cli):
    hidden = "import sys\nprint('noise')\nsys.modules['triton'] = None\nsys.exit(3)\n"
    kernel = "import triton\n@triton.jit\ndef add(x): pass\n"
    files = {"random_py": hidden + kernel, "dies_py": "import os\nos._exit(7)", "bad_py": "def"}
    ran = cli("random.py", "dies.py", "bad.py", "setup.py", "--json", **files, setup_py="oops")
    assert ran.status == 2 and "noise" not in ran.out + ran.err
    assert [each["reason"] for each in ran.json["skipped"]] == [
        "triton is not installed. Install it beside hazardbook"
    ]
    for said in ("dies.py ended with status 7", "bad.py is not valid Python", "setup.py builds"):
        assert said in ran.err

"""CuPy programs on the emulator."""

import linecache
import sys
import textwrap
from importlib import import_module

import numpy as np
import pytest

from hazardbook import cpu
from hazardbook.check.inputs.python import recipes
from hazardbook.errors import CouldNotCheck
from hazardbook.gpu.compiler import compile_afresh

SCALE = r"""
extern "C" __global__ void scale(float* x, int n, float by) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) x[i] *= by;
}"""
TRANSPOSE = """
    extern "C" __global__ void transpose(float* x) {{
      __shared__ float tile[{side}][{side} + 1];
      tile[threadIdx.y][threadIdx.x] = x[threadIdx.y * {side} + threadIdx.x];
      {barrier}
      x[threadIdx.y * {side} + threadIdx.x] = tile[threadIdx.x][threadIdx.y];
    }}"""


@pytest.fixture
def gpu():
    with cpu.emulate() as emulation:
        yield emulation


@pytest.fixture
def cp(gpu):
    return import_module("cupy")


def test_arrays_behave_as_cupys_do(cp):
    host = np.arange(6, dtype=np.float32)
    x = cp.asarray(host)
    host[:] = 0
    assert cp.asarray(x) is x and cp.add(x, 1, out=x) is x and x.get().tolist() == [*range(1, 7)]
    results = x[2], x.sum(), x.argmax(), x @ x, cp.linalg.norm(x[2:4]), np.max(x), cp.allclose(x, x)
    assert [each.get().item() for each in results] == [3, 21, 5, 91, 5, 6, True]
    assert type(cp.asnumpy(x)) is np.ndarray and not np.shares_memory(cp.asnumpy(x), x)
    assert x[2:].data.ptr - x.data.ptr == 8 and repr(x[:1]) == "array([1.], dtype=float32)"
    assert (cp.get_array_module(x), cp.get_array_module(host)) == (cp, np)
    x.set(host)
    cp.testing.assert_array_equal(x, cp.zeros(6))
    with pytest.raises(AssertionError):
        cp.testing.assert_allclose(x, cp.ones(6))
    assert cp.isnan(cp.empty(3, cp.float32)).all()


def test_random_numbers_take_a_dtype_and_a_seed(cp):
    cp.random.seed(1)
    first = cp.random.rand(2, 3, dtype=cp.float32)
    cp.random.seed(1)
    assert (first == cp.random.random((2, 3), cp.float32)).all() and first.dtype == np.float32
    assert cp.random.randint(0, 9, 4, dtype=cp.uint8).get().dtype == np.uint8
    assert cp.random.default_rng(0).standard_normal(4, dtype=cp.float32).get().shape == (4,)


def test_a_kernel_runs_among_streams_and_events(gpu, cp):
    x, start, stop = cp.ones(40, cp.float32), cp.cuda.Event(), cp.cuda.Event()
    with cp.cuda.Device(0), cp.cuda.Stream(non_blocking=True) as stream:
        assert cp.cuda.get_current_stream() is stream
        start.record()
        cp.RawKernel(SCALE, "scale")((2,), (32,), (x[8:], 32, cp.float32(3)))
        stop.record(stream)
    cp.cuda.Stream.null.synchronize()
    cp.cuda.Device().synchronize()
    assert x.sum() == 8 + 3 * 32 and cp.cuda.get_elapsed_time(start, stop) > 0
    assert (gpu.result.errors, gpu.result.notices) == ([], [])


def test_a_finding_names_the_line_of_a_formatted_literal(gpu, cp):
    for barrier in ("__syncthreads();", ""):
        assert not gpu.result.errors
        code = "// A header\n" + textwrap.dedent(TRANSPOSE.format(side=8, barrier=barrier))
        cp.RawKernel(code, "transpose")((1,), (8, 8), (cp.random.rand(64, dtype="f"),))
    (race,) = gpu.result.errors
    assert "= tile[threadIdx.x]" in linecache.getline(__file__, race.line)
    assert f"test_cupy_adapter.py:{race.line - 2}" in race.message and "][" in race.message


def test_of_two_versions_of_a_kernel_the_one_that_ran_is_named(gpu, cp):
    versions = (
        'extern "C" __global__ void k(int* p) {\n'
        "  if (threadIdx.x < 4)\n"
        "    p[threadIdx.x] = 1;  // the first\n"
        "}",
        'extern "C" __global__ void k(int* p) {\n'
        "    p[threadIdx.x] = 1;  // the second\n"
        "}",
    )  # fmt: skip
    for code in versions:
        cp.RawKernel(code, "k")((1,), (4,), (cp.zeros(2, "i"),))
    assert [found.code.split()[-1] for found in gpu.result.errors] == ['first\\n"', 'second\\n"']


def test_text_that_is_in_no_literal_has_lines_of_its_own(gpu, cp):
    code = '\n}\n;1 = ]9[p\n{ )p *tni(odd diov __labolg__ "C" nretxe'[::-1]
    cp.RawKernel(code, "ddo")((1,), (1,), (cp.zeros(2, "i"),))
    assert str(gpu.result).startswith("<ddo>:2: error: out-of-bounds in ddo\n    | p[9] = 1;")


@pytest.mark.parametrize(
    ("n", "by", "complaint"),
    [
        (4, 2.0, r"the Python float 2.0 as float64, so the kernel would read 0.0: pass np.float32"),
        (4, 2, "the Python int 2 as int64"),
        (2**32 + 4, np.float32(2), "would read 4"),
        (np.float32(4), np.float32(2), "would read 1082130432"),
    ],
)
def test_a_scalar_that_would_arrive_as_garbage_is_refused(gpu, cp, n, by, complaint):
    with pytest.raises(CouldNotCheck, match=complaint):
        cp.RawKernel(SCALE, "scale")((1,), (4,), (cp.ones(4, "f"), n, by))
    assert "scale(float* x, int n, float by)" in gpu.result.not_run[0] and not gpu.launches


def test_what_happens_to_work_on_a_gpu_works(gpu, cp):
    x = cp.ones(4)
    cp.RawKernel(SCALE, "scale")((1,), (8,), (x, np.int64(8), 0.0))
    assert not x.any() and not gpu.result.errors
    assert gpu.result.notices == ["scale: x is float*, and was given an array of float64"]


def test_a_module_has_templates_variables_and_structures(gpu, cp):
    code = """
    __constant__ float weights[2];
    __device__ int calls;
    struct Range { int from, to; };
    template <class T> __global__ void weigh(T* x, Range range) {
      for (int i = range.from; i < range.to; ++i) x[i] *= weights[i] + OFFSET;
      ++calls;
    }"""
    module = cp.RawModule(code=code, options=("-DOFFSET=1",), name_expressions=["weigh<double>"])
    cp.ndarray((2,), cp.float32, module.get_global("weights"))[...] = cp.array([2, 3])
    x, whole = cp.ones(2), np.array([(0, 2)], "i4,i4")
    for _ in range(2):
        module.get_function("weigh<double>")((1,), (1,), (x, whole))
    assert x.tolist() == [9, 16] and cp.ndarray((), "i", module.get_global("calls")) == 2
    with pytest.raises(cp.cuda.driver.CUDADriverError, match="no kernel weigh"):
        module.get_function("weigh")


def test_a_module_is_loaded_from_ptx(cp, tmp_path):
    (tmp_path / "scale.ptx").write_text(compile_afresh(SCALE, "sm_90"))
    x, kernel = cp.ones(2, "f"), cp.RawModule(path=tmp_path / "scale.ptx").get_function("scale")
    kernel((1,), (2,), (x, 2, np.float32(5)))
    assert x.tolist() == [5, 5]
    with pytest.raises(CouldNotCheck, match="would read"):
        kernel((1,), (2,), (x, 2, 5.0))


def test_much_shared_memory_must_be_asked_for(gpu, cp):
    code = """extern "C" __global__ void k(int** rows) {
      extern __shared__ int s[]; s[rows[1][0]] = 7; rows[0][0] = s[rows[1][1]]; }"""
    kernel, table = cp.RawKernel(code, "k"), [cp.full(2, 16000, "i") for _ in range(2)]
    launch = (1,), (1,), (cp.array([row.data.ptr for row in table], cp.uint64),)
    with pytest.raises(cp.cuda.driver.CUDADriverError):
        kernel(*launch, shared_mem=2**16)
    kernel.max_dynamic_shared_size_bytes = 2**16
    kernel(*launch, shared_mem=2**16)
    assert table[0][0] == 7 and not gpu.result.errors


@pytest.mark.slow
@pytest.mark.parametrize("is_installed", [True, False])
def test_complex_and_half_numbers(cp, monkeypatch, is_installed):
    if not is_installed:
        monkeypatch.setattr(recipes, "_headers", lambda: recipes.OWN_HEADERS)
    code = f"""#include <cupy/complex.cuh>  // {is_installed}
    #include <cuda_fp16.h>
    extern "C" __global__ void k(complex<float>* z, complex<float> w, __half h) {{
      z[0] = conj(z[0]) * w + __half2float(h);
    }}"""
    z, kernel = cp.array([1 + 2j], cp.complex64), cp.RawKernel(code, "k")
    kernel((1,), (1,), (z, np.complex64(1j), np.float16(0.5)))
    assert z.get()[0] == 2.5 + 1j
    with pytest.raises(CouldNotCheck, match="the Python complex 1j as complex128"):
        kernel((1,), (1,), (z, 1j, np.float16(0.5)))


@pytest.mark.slow
def test_cucomplex_is_translated(cp):
    code = """#include <cuComplex.h>
    extern "C" __global__ void k(cuComplex* z) { z[0] = cuCmulf(z[0], z[0]); }"""
    z = cp.array([1j], cp.complex64)
    cp.RawKernel(code, "k", translate_cucomplex=True)((1,), (1,), (z,))
    assert z[0] == -1


def test_a_compile_error_names_the_line_in_the_program(cp):
    with pytest.raises(cp.cuda.compiler.CompileException, match=r"test_cupy_adapter.py\(\d+\)"):
        cp.RawKernel('extern "C" __global__ void k() { undeclared(); }', "k").compile()


@pytest.mark.parametrize(
    ("use", "name"),
    [
        (lambda cp: cp.ElementwiseKernel("T x", "T y", "y = x")(cp.ones(1)), "ElementwiseKernel"),
        (lambda cp: import_module("cupyx.scipy.ndimage").sobel(1), "cupyx.scipy.ndimage.sobel"),
        (lambda cp: cp.cuda.Stream().begin_capture(), "cupy.cuda.Stream.begin_capture"),
        (lambda cp: cp.RawModule(path="k.cubin").compile(), "k.cubin"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(gpu, cp, use, name):
    with pytest.raises(CouldNotCheck):
        use(cp)
    (reason,) = gpu.result.not_run
    assert f"{name} cannot be run on the CPU" in reason and "test_cupy_adapter.py:" in reason


@pytest.mark.slow
def test_numba_and_cupy_take_each_others_arrays(gpu, cp):
    from numba import cuda

    @cuda.jit
    def add_one(x):
        x[cuda.grid(1)] += 1

    x, theirs = cp.ones(4, "f"), cuda.to_device(np.ones(4, "f"))
    add_one[1, 4](x)
    cp.RawKernel(SCALE, "scale")((1,), (4,), (cp.asarray(theirs), 4, np.float32(3)))
    assert (x.sum(), theirs.copy_to_host().sum(), gpu.result.errors) == (8, 12, [])


@pytest.mark.slow
def test_a_real_cupy_that_was_imported_first_is_replaced_and_put_back(monkeypatch):
    real = import_module("cupy")
    before = {"kernel": real.RawKernel(SCALE, "scale"), "ones": real.ones}
    for name, value in before.items():
        monkeypatch.setitem(globals(), name, value)
    with cpu.emulate():
        x = globals()["ones"](2, "f")
        globals()["kernel"]((1,), (2,), (x, 2, np.float32(4)))
        assert real.asnumpy(x).tolist() == [4, 4]
    assert sys.modules["cupy"] is real and real.ones is before["ones"]
    assert {name: globals()[name] for name in before} == before

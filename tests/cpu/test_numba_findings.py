"""A fault in a Numba kernel is reported at the user's line, and in the user's names."""

import runpy
from pathlib import Path

import numpy as np
import pytest

from hazardbook import cpu

cuda = pytest.importorskip("numba.cuda")
pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore:Grid size", "ignore:.*Host array used"),
]
TABLE = np.arange(6, dtype=np.int32).reshape(2, 3)


def only_error(launch, *arguments):
    """It must be on a line of this file that ends in `# here`."""
    with cpu.emulate() as emulation:
        launch()(*arguments)
    (found,) = (each for each in emulation.result.findings if each.severity == "error")
    assert Path(found.file).resolve() == Path(__file__).resolve()
    assert found.code.endswith("# here")
    return found


def test_a_missing_barrier_is_a_race_on_a_named_element():
    @cuda.jit
    def mirror(out):
        tile = cuda.shared.array((4, 8), np.float32)
        x, y = cuda.grid(2)
        if x == 7 and y == 3:
            tile[y, x] = 1
        if x == 0 and y == 0:
            out[0] = tile[3, 7]  # here

    found = only_error(lambda: mirror[1, (32, 4)], np.zeros(1))
    assert (found.rule, found.kernel) == ("shared-race", "mirror")
    assert "tile[3, 7]" in found.message
    assert f"test_numba_findings.py:{found.line - 2}" in found.message


def test_an_overrun_names_the_argument_and_its_length():
    @cuda.jit
    def fill(scale, pair, out):
        out[cuda.grid(1)] = scale.real + pair[1][0]  # here

    found = only_error(lambda: fill[5, 205], 1j, (1, np.ones(1)), np.zeros(1024, np.float32))
    assert found.rule == "out-of-bounds"
    assert "out[1024] of 1,024 elements" in found.message


def test_an_element_is_counted_in_the_view_that_the_kernel_was_given():
    @cuda.jit
    def collide(views):
        views[1][1, 2] = cuda.grid(1)  # here

    with cpu.emulate():
        whole = cuda.to_device(np.zeros((8, 8), order="F"))
        views = whole[::2, 2:], whole[1::2, 2:]
    found = only_error(lambda: collide[2, 1], views)
    assert found.rule == "global-race" and "views[1][1, 2]" in found.message


def test_a_dynamic_shared_array_is_as_long_as_the_launch_makes_it():
    @cuda.jit
    def stage(out):
        wide, counts = cuda.shared.array(0, np.float64), cuda.shared.array(0, np.int32)
        counts[cuda.threadIdx.x] = 1  # here
        cuda.syncthreads()
        out[cuda.threadIdx.x] = wide[0]

    found = only_error(lambda: stage[1, 17, 0, 64], np.zeros(17))
    assert "counts[16] of 16 elements" in found.message


def test_a_local_array_is_named_only_if_it_is_alone():
    @cuda.jit
    def one(a):
        stack = cuda.local.array(20, np.int64)
        stack[a[0]] = 1  # here
        a[1] = stack[a[2]]

    @cuda.jit
    def two(a):
        stack, queue = cuda.local.array(20, np.int64), cuda.local.array(20, np.int64)
        stack[a[0]] = 1  # here
        queue[a[1]] = 2
        a[1] = stack[a[2]] + queue[a[2]]

    found = only_error(lambda: one[1, 1], np.array([20, 0, 0]))
    assert "stack[20] of 20 elements" in found.message
    found = only_error(lambda: two[1, 1], np.array([50, 0, 0]))
    assert "of its local arrays, which have 320 bytes" in found.message


def test_a_constant_array_has_the_name_of_its_global():
    @cuda.jit
    def look_up(a):
        a[0] = TABLE[a[0], 0]  # here

    assert (
        "TABLE[2, 0] of 2 x 3 elements" in only_error(lambda: look_up[1, 1], np.array([2])).message
    )


@pytest.mark.parametrize(
    "options", [{}, {"inline": "always"}, {"lineinfo": True}, {"debug": True, "opt": False}]
)
def test_a_fault_in_a_device_function_is_on_its_line(options):
    @cuda.jit(**options)
    def put(a, i):
        a[i] = 1  # here

    @cuda.jit(**{name: value for name, value in options.items() if name != "inline"})
    def caller(out):
        put(out, cuda.grid(1))

    assert "out[4] of 4" in only_error(lambda: caller[1, 5], np.zeros(4)).message


def test_a_fault_in_code_that_numba_implements_is_on_the_line_that_calls_it():
    @cuda.jit
    def total(a):
        a[cuda.grid(1)] = a.sum()  # here

    assert only_error(lambda: total[2, 1], np.ones(4)).rule == "global-race"


def test_a_fault_in_a_gufunc_is_in_the_users_function():
    def shifted(row, out):
        out[0] = row[row.size]  # here

    def gufunc():
        return cuda.guvectorize(["void(int64[:], int64[:])"], "(n)->()", target="cuda")(shifted)

    assert only_error(gufunc, np.zeros((1, 3), np.int64)).kernel == "shifted"


def test_unwritten_shared_memory_and_a_divergent_barrier_are_found():
    @cuda.jit
    def unwritten(out):
        sums = cuda.shared.array(8, np.float32)
        if cuda.threadIdx.x < 7:
            sums[cuda.threadIdx.x] = 0
        cuda.syncthreads()
        out[cuda.threadIdx.x] = sums[cuda.threadIdx.x]  # here

    @cuda.jit
    def ragged(a):
        for i in range(cuda.threadIdx.x, a.size, 32):
            a[i] = 1
            cuda.syncthreads()  # here

    found = only_error(lambda: unwritten[1, 8], np.zeros(8))
    assert found.rule == "uninitialised-shared" and "sums[7]" in found.message
    assert only_error(lambda: ragged[1, 32], np.zeros(40)).rule == "divergent-barrier"


def test_a_kernel_that_is_in_no_file_has_its_lines():
    source = "def fill(out):\n    pass\n    out[cuda.grid(1)] = 1\n"
    exec(compile(source, "<cell>", "exec"), scope := {"cuda": cuda})
    with cpu.emulate() as emulation:
        cuda.jit(scope["fill"])[1, 2](np.zeros(1))
    (found,) = emulation.result.findings
    assert (found.file, found.line) == ("<cell>", 3)


def test_a_function_that_numba_inlines_from_another_file_keeps_its_file(tmp_path):
    (file := tmp_path / "é helper.py").write_text("def put(a, i):\n    a[i] = 1\n")
    put = cuda.jit(inline="always")(runpy.run_path(str(file))["put"])
    with cpu.emulate() as emulation:
        cuda.jit(lambda a: put(a, 1))[1, 1](np.zeros(1))
    (found,) = emulation.result.findings
    assert (Path(found.file).name, found.line, found.code) == (file.name, 2, "a[i] = 1")


def test_the_advice_names_numbas_function():
    @cuda.jit
    def shift(a):
        a[cuda.laneid] = a[cuda.laneid + 1]  # here

    assert "put cuda.syncwarp() after" in only_error(lambda: shift[1, 32], np.ones(33)).message


def test_a_slice_ends_where_it_ends_unless_a_pointer_leads_past_it():
    @cuda.jit
    def fill(part):
        part[cuda.grid(1)] = 1  # here

    with cpu.emulate() as emulation:
        whole = cuda.to_device(np.zeros(10))

        @cuda.jit((cuda.float64[::1], cuda.types.CPointer(cuda.float64)))
        def copy_last(part, pointer):
            part[0] = pointer[9]

        copy_last[1, 1](whole[:2], whole.__cuda_array_interface__["data"][0])
        part = whole[1:6]
    assert not emulation.result.findings
    assert "part[5] of 5 elements" in only_error(lambda: fill[1, 6], part).message
    with cpu.emulate():
        assert whole.copy_to_host().tolist() == [0, 1, 1, 1, 1, 1, 0, 0, 0, 0]

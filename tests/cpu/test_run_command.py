"""`hazardbook run` on a kernel file."""

import json
import signal
import subprocess
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from conftest import ROOT, command
from running import Outcome, launch

from hazardbook.cli import main
from hazardbook.gpu.compiler import compile_afresh

ONE_WARP = "--grid 1 --block 32"
# A rule, the launch, and a kernel's body that breaks the rule unless FIXED is defined as 1.
PAIRS = [
    (
        "shared-race",
        "--grid 2 --block 64",
        """__shared__ float s[64]; s[t] = x[t]; if (FIXED) __syncthreads();
        out[64 * blockIdx.x + t] = s[63 - t];""",
    ),
    ("global-race", "--grid 2 --block 1", "if (FIXED) atomicAdd(out, 1); else out[0] += 1;"),
    ("out-of-bounds", "--grid 1 --block 256", "if (t < n + !FIXED) out[t] = 1;"),
    (
        "out-of-bounds",  # an index that overflows
        "--grid 1 --block 2",
        "out[FIXED ? t : int(t * n * 0x1000000u)] = 1;",
    ),
    ("out-of-bounds", ONE_WARP, "out[t] = *(const float*)((const char*)x + (FIXED ? 4 : n / 64));"),
    (
        "uninitialised-shared",
        ONE_WARP,
        """__shared__ float s[32]; if (FIXED || t < 8) s[t] = x[t];
        __syncthreads(); out[t] = s[31 - t];""",
    ),
    (
        "divergent-barrier",
        "--grid 1 --block 64",
        "for (int i = FIXED ? 0 : t; i < n - 20; i += 64) { out[t] += x[t]; __syncthreads(); }",
    ),
    (
        "warp-mask",
        ONE_WARP,
        "out[t] = __shfl_sync(FIXED ? ~0u : 0xffff, x[t], 0);",
    ),
    ("deadlock", ONE_WARP, "while (((volatile float*)out)[0] < (FIXED ? 0 : 2)) {}"),
    ("trap", ONE_WARP, "if (n > (FIXED ? 128 : 100)) __trap();"),
]
ARGS = "--args 'float[128],float[128],128'"
TYPED = """
struct Span { const int* data; short n; };
struct Base { double scale; };
struct Job : Base { Span span; unsigned char flags[2]; };
extern "C" __global__ void k(float* out, int n, unsigned u, float f, bool b, long long w, Job job) {
  out[0] = n, out[1] = u, out[2] = f, out[3] = b, out[4] = w, out[5] = job.scale;
  out[6] = job.span.data ? job.span.data[job.span.n] : -1, out[7] = job.flags[1];
}"""
FITTING = ["float[8]", "-3", "0x10", "2", "true", "-5000000000", "{0.25,{int[4]=iota,3},{0,9}}"]
SEVERAL = """
namespace a { template <class T, int N> __global__ void fill(T* p) { p[0] = N; } }
template __global__ void a::fill<int, 1>(int*);
template __global__ void a::fill<int, 2>(int*);
namespace b { __global__ void put(int* p) { p[0] = 3; } }
__global__ void twice(int* p) { p[0] = 4; }
__global__ void twice(unsigned* p) { p[0] = 5; }
"""


def kernel(body):
    head = "__global__ void k(const float* x, float* out, int n) { const int t = threadIdx.x;"
    return f"{head}\n{body}\n}}"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    return partial(launch, capsys)


@pytest.mark.parametrize(("rule", "shape", "body"), PAIRS, ids=[pair[0] for pair in PAIRS])
def test_a_broken_kernel_gets_its_rule_and_a_fixed_one_passes(run, rule, shape, body):
    broken, fixed = (run(kernel(body), f"{shape} {ARGS} -DFIXED={n} --json") for n in (0, 1))
    assert (broken.status, broken.errors) == (1, {rule}), broken
    assert (fixed.status, fixed.errors) == (0, set()), fixed


@pytest.mark.parametrize("rule", ["global-race", "out-of-bounds", "deadlock", "trap"])
def test_a_comment_ignores_the_rules_that_only_run_has(run, rule):
    _, shape, body = next(pair for pair in PAIRS if pair[0] == rule)
    ran = run(kernel(f"{body} // hazardbook: ignore[{rule}]"), f"{shape} {ARGS} -DFIXED=0")
    assert ran.status == 0 and "1 suppressed" in ran.out and "no rule" not in ran.out


def test_check_knows_those_rules_too(cli):
    race = "__shared__ float s; s = x[t]; __syncthreads(); out[t] = s;"
    comment = "// hazardbook: ignore[global-race, deadlock, shared-race]"
    status, out, _ = cli("k.cu", "--nvrtc=*", "--arch=sm_90", k_cu=kernel(f"{race} {comment}"))
    assert status == 0 and "1 suppressed" in out and "no rule" not in out


@pytest.mark.slow
@pytest.mark.parametrize(("nall", "errors"), [(324, {"divergent-barrier"}), (512, set())])
def test_the_kernel_of_chapter_1(capsys, nall, errors):
    args = f"int[{nall}],int[{nall}],int[1],{nall}"
    options = "--kernel", "broken", "--grid", "1", "--block", "256", "--args", args, "--json"
    status = main(["run", str(ROOT / "kernels/barrier/scan.cu"), *options])
    ran = Outcome(status, *capsys.readouterr())
    assert ran.status == bool(errors) and ran.errors == errors


@pytest.mark.parametrize(
    ("declarations", "body", "element"),
    [
        (
            "#define W 8\ntypedef float Row[W + 1];",
            "static __shared__ Row tile[4]; tile[3][7] = x[t]; out[t] = tile[n % 4][t % 8];",
            "to tile[3][7] at",
        ),
        ("", "out[n] = 1;", "out[128] of 128 elements"),
        ("__constant__ float c[2][3];", "out[t] = c[n / 64][0];", "c[2][0] of 2 x 3 elements"),
        ("struct P { int a; float v[2]; }; __device__ P ps[3];", "ps[2].v[1] = t;", "ps[2].v[1]"),
        ("", "extern __shared__ short d[]; d[n / 4] = t;", "d[32] of 32 elements"),
        (
            "",
            "float own[4][2] = {}; own[t % 4][0] = x[t]; out[t] = own[n / 32][0];",
            "own[4][0] of 4 x 2 elements",
        ),
        (
            "",
            "float a[4] = {}, b[4] = {}; a[t % 4] = b[n % 4] = x[t]; out[t] = a[n] + b[t % 4];",
            "of its local arrays",
        ),
    ],
)
def test_an_element_is_named_as_the_source_names_it(run, declarations, body, element):
    ran = run(f"{declarations}\n{kernel(body)}", f"{ONE_WARP} --shared 64 {ARGS}")
    assert ran.status == 1 and element in ran.said, ran


@pytest.mark.slow
def test_nvcc_gives_the_dimensions_of_an_array_in_a_template(tmp_path, capsys):
    (tmp_path / "k.cu").write_text("""namespace { template <int N> __global__ void k(int* p) {
      __shared__ int tile[N][2 * N]; tile[3][7] = threadIdx.x; __syncthreads();
      *p = tile[3][7 + *p];
    } }""")
    main(["run", str(tmp_path / "k.cu"), "--kernel=k<4>", *ONE_WARP.split(), "--args=int[1]"])
    assert "tile[3][7] at" in Outcome(0, *capsys.readouterr()).said


def test_ptx_has_only_positions_and_flat_indices(run):
    code = compile_afresh(kernel("out[n] = 1;"), "sm_90")
    ran = run(code, f"{ONE_WARP} {ARGS}", "k.ptx")
    assert "element 128 of argument 2, which has 128 elements" in ran.said
    ran = run(code, f"{ONE_WARP} --args 'float[1],7,1'", "k.ptx")
    assert ran.status == 2 and "given for a pointer" in ran.err


def test_numbers_and_structures_are_converted_by_the_parameters_types(run):
    ran = run(TYPED, f"--grid 1 --block 1 --args '{','.join(FITTING)}' --save out=out.npy")
    assert ran.status == 0, ran
    assert np.load("out.npy").tolist() == [-3, 16, 2, 1, -5e9, 0.25, 3, 9]


def test_a_signature_has_pointers_to_pointers_and_to_lists(run):
    ran = run("struct Node { Node* next; }; __global__ void k(int** rows, Node* list) {}", ONE_WARP)
    assert ran.err.endswith("k(int** rows, Node* list)\n")


def test_a_structure_in_ptx_takes_typed_values(run):
    args = ",".join([*FITTING[:-1], "{double=0.5,null,short=0,int=0,uchar=0,uchar=7}"])
    ran = run(compile_afresh(TYPED, "sm_90"), f"{ONE_WARP} --args '{args}' --save 1=o.npy", "k.ptx")
    assert np.load("o.npy")[5:].tolist() == [0.5, -1, 7], ran


@pytest.mark.parametrize(
    ("index", "given", "complaint"),
    [
        (0, "5", "argument 1 (out): the number 5 was given for a pointer"),
        (0, "double[8]", "a buffer of double was given for float*"),
        (1, "int[1]", "argument 2 (n): a buffer was given for the number int"),
        (1, "1.5", "1.5 is not an integer"),
        (1, "2147483648", "out of the range of int"),
        (2, "-1", "out of the range of unsigned int"),
        (3, "1e39", "too large for float"),
        (4, "2", "out of the range of bool"),
        (6, "{1,2}", "Job takes 5 values, not 2"),
        (6, "{0,null,0,0,0},1", "8 arguments were given, for 7 parameters"),
    ],
)
def test_an_argument_that_does_not_fit_gets_one_line(run, index, given, complaint):
    args = ",".join([*FITTING[:index], given, *FITTING[index + 1 :]])
    ran = run(TYPED, f"{ONE_WARP} --args '{args}'")
    assert (ran.status, ran.out, ran.err.count("\n")) == (2, "", 1)
    assert complaint in ran.err and "k(float* out, int n, unsigned int u," in ran.err


@pytest.mark.parametrize(
    ("name", "stored"),
    [("put", 3), ("b::put", 3), ("fill<int,2>", 2), ("_Z5twicePj", 5), ("a::fill<int, 3 + 4>", 7)],
)
def test_a_kernel_is_chosen_by_any_of_its_names(run, name, stored):
    ran = run(SEVERAL, f"--kernel '{name}' --grid 1 --block 1 --args 'int[1]' --save p=p.npy")
    assert ran.status == 0 and np.load("p.npy") == stored


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ("", "5 kernels. Name one: _Z5twicePi, _Z5twicePj, a::fill<int, 1>, a::fill<int, 2>, b::"),
        ("--kernel fill", "2 kernels called fill"),
        ("--kernel ut", "there is no kernel ut in k.cu. It has"),
        ("--kernel 'fill<7>'", "cannot be instantiated"),
        ("--block 2048", "no block can have the shape 2048"),
        ("--grid 2000000000", "the emulator's limits"),
        ("--grid 1.5", "expected a shape"),
        ("--args 'float[100000000000]'", "more than the emulated GPU's 80 GiB"),
        ("--args missing.npy", "there is no file missing.npy"),
        ("--kernel put --save q=q.npy", "name or position of a buffer, not q"),
        ("--save p=k.cu", "expected out=FILE.npy"),
        ("--seed -1", "seed must be 0 or more"),
        ("--grid", "expected one argument"),
        ("stray", "unexpected argument 'stray'"),
    ],
)
def test_bad_input_gets_one_line(run, options, complaint):
    ran = run(SEVERAL, f"{ONE_WARP} --args 'int[1]' {options}")
    assert (ran.status, ran.out, ran.err.count("\n")) == (2, "", 1) and complaint in ran.err, ran


def test_a_file_is_read_and_replaced_only_when_that_is_asked(run):
    np.save("x.npy", np.asfortranarray(np.arange(6, dtype=">f4").reshape(2, 3)))
    code, before = "__global__ void k(float* x) { x[1] += 10; }", Path("x.npy").read_bytes()
    options = "--grid 1 --block 1 --args x.npy --save x=x.npy"
    assert "--overwrite" in run(code, options).err and Path("x.npy").read_bytes() == before
    assert run(code, f"{options} --overwrite").status == 0
    before = Path("x.npy").read_bytes()
    assert run(code, "--grid 1 --block 1 --args x.npy --save x=y.npy").status == 0
    assert np.load("y.npy").tolist() == [[0, 21, 2], [3, 4, 5]]
    assert Path("x.npy").read_bytes() == before


def test_with_json_a_kernel_prints_on_stderr(run):
    code = '__global__ void k(int n) { printf("n is %d\\n", n); }'
    ran = run(code, "--grid 1 --block 1 --args -1 --json")
    assert (json.loads(ran.out)["launches"], ran.err) == (1, "n is -1\n")
    assert run(code, "--grid 1 --block 1 --args -1").out.startswith("n is -1\n1 launch of 1 thread")


def test_a_launch_that_cannot_be_finished_keeps_its_findings(run):
    code = kernel("out[n] = 1; for (unsigned i = 0; n; ++i) ((volatile float*)out)[t] = i;")
    ran = run(code, f"{ONE_WARP} {ARGS} --max-instructions 500")
    assert ran.status == 2 and "out-of-bounds" in ran.out and "endless loop" in ran.err


def test_the_projects_settings_are_used(run):
    Path("pyproject.toml").write_text('[tool.hazardbook.check]\ndefine = ["AT=128"]')
    assert "out[128] of" in run(kernel("out[AT] = 1;"), f"{ONE_WARP} {ARGS}").said


@pytest.mark.slow
def test_ctrl_c_prints_the_findings_so_far(tmp_path):
    body = (
        'out[n] = 1; printf("go\\n"); for (unsigned i = 0; n; ++i) ((volatile float*)out)[0] = i;'
    )
    (tmp_path / "k.cu").write_text(kernel(body))
    options = "--nvrtc=* --grid 1 --block 1 --args float[1],float[1],1 --max-instructions 999999999"
    with subprocess.Popen(
        command("run", tmp_path / "k.cu", *options.split(), "--json"),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        # A test run that a script put in the background would pass on that it ignores Ctrl-C.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as child:
        assert child.stderr.readline() == "go\n"
        child.send_signal(signal.SIGINT)
        output = child.communicate()
    ran = Outcome(child.returncode, *output)
    assert (ran.status, ran.errors) == (130, {"out-of-bounds"}) and "Traceback" not in ran.err

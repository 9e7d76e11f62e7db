"""The command that `check` prints under each error."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from check_examples import EXAMPLES, module

from hazardbook.cli import main
from hazardbook.gpu import compiler

RACE = """extern "C" __global__ void k(float* x, int n) {
  __shared__ float s[SIZE];
  s[threadIdx.x] = x[threadIdx.x];
  if (n >= 32) __syncthreads();
  x[threadIdx.x] = s[SIZE - 1 - threadIdx.x];
}
"""
PLAIN = RACE.replace("SIZE", "128")
needs_nvcc = pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc is not on PATH")


@pytest.fixture(autouse=True)
def in_a_project(tmp_path, monkeypatch):
    (project := tmp_path / "a project").mkdir()
    monkeypatch.chdir(project)


def errors_of(capsys, *arguments):
    assert main(["check", *arguments, "--json"]) == 1
    findings = json.loads(capsys.readouterr().out)["findings"]
    return [each for each in findings if each["severity"] == "error"]


def pasted(capsys, error):
    """The errors of the command, as it is run from another folder."""
    program, *words = shlex.split(error["reproduction"])
    os.chdir("/")
    assert (program, main([words[0], "--json", *words[1:]])) == ("hazardbook", 1)
    findings = json.loads(capsys.readouterr().out)["findings"]
    return [(each["rule"], each["line"]) for each in findings if each["severity"] == "error"]


def test_the_command_has_the_argument_that_the_race_needs_and_buffers_that_just_fit(capsys):
    Path("k.cu").write_text(PLAIN)
    [error] = errors_of(capsys, "k.cu", "--nvrtc", "*")
    assert "--grid 1 --block 128 --args 'float[128],31'" in error["reproduction"]
    assert error["changes_result"] and "in one order" in error["effect"]
    assert pasted(capsys, error) == [("shared-race", 5)]


def test_every_format_carries_it(capsys):
    Path("k.cu").write_text(PLAIN)
    [error] = errors_of(capsys, "k.cu", "--nvrtc", "*")
    said = {}
    for format in ("text", "sarif", "github"):
        main(["check", "k.cu", "--nvrtc", "*", "--format", format])
        said[format] = capsys.readouterr().out
    assert f"\n    {error['reproduction']}\n" in said["text"]
    assert error["reproduction"] in said["github"]
    [result] = json.loads(said["sarif"])["runs"][0]["results"]
    assert result["properties"]["reproduction"] == error["reproduction"]
    assert "hazardbook run" in result["message"]["text"]


def test_it_can_be_left_out(capsys):
    Path("k.cu").write_text(PLAIN)
    [error] = errors_of(capsys, "k.cu", "--nvrtc", "*", "--no-reproduce")
    assert error["reproduction"] == error["not_reproduced"] == ""


@pytest.mark.slow
@pytest.mark.parametrize("name", ["it's $HOME; echo `x`.cu", "tab\there.cu", "-k.cu"])
def test_a_shell_reads_it_as_it_is_printed(capsys, name):
    Path(name).write_text(PLAIN)
    main(["check", f"./{name}", "--nvrtc", "*"])
    [line] = [each for each in capsys.readouterr().out.splitlines() if "hazardbook run" in each]
    script = f'hazardbook() {{ "{sys.executable}" -m hazardbook "$@"; }}\n{line}'
    done = subprocess.run(["bash", "-c", script], cwd="/", capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (1, "") and "shared-race" in done.stdout


@pytest.mark.parametrize(
    "how",
    [
        "-I include",
        "--flags='-I include -DUNUSED'",
        "--flags=-Iinclude",
        "--flags='-include include/size.h -I.' -I include",
        "pyproject",
        pytest.param("database", marks=needs_nvcc),
    ],
)
def test_relative_paths_in_the_compilers_options_work_from_another_folder(capsys, how):
    Path("include").mkdir()
    Path("include/size.h").write_text("#define SIZE 128\n")
    Path("k.cu").write_text(f'#include "size.h"\n{RACE}')
    arguments = ["k.cu", "--nvrtc", "*", *shlex.split(how)]
    if how == "pyproject":
        Path("pyproject.toml").write_text('[tool.hazardbook.check]\nflags = "-Iinclude"\n')
        arguments.pop()
    elif how == "database":
        entry = {"directory": os.getcwd(), "file": "k.cu", "command": "nvcc -Iinclude -c k.cu"}
        Path("../commands.json").write_text(json.dumps([entry]))
        arguments = ["../commands.json"]
    [error] = errors_of(capsys, *arguments)
    assert pasted(capsys, error) == [("shared-race", 6)]


KERNELS = {
    "a structure, a variable and dynamic shared memory": """
        struct Tile { bool wide; const float* in; short rows; float* out; };
        __constant__ int passes;
        __global__ void k(Tile tile) {
          extern __shared__ float s[];
          for (int i = 0; i < passes && tile.wide; i++) {
            s[threadIdx.x] = tile.in[i * blockDim.x + threadIdx.x];
            __syncthreads();
            tile.out[threadIdx.x] += s[blockDim.x - 1 - threadIdx.x];
          }
        }""",
    "a template in a namespace, beside another kernel": """
        namespace lib { template <class T, int N> __global__ void k(T* x) {
          __shared__ T s[N]; s[threadIdx.x] = x[threadIdx.x];
          x[threadIdx.x] = s[N - 1 - threadIdx.x];
        } }
        template __global__ void lib::k<double, 64>(double*);
        __global__ void other(int* x) { x[blockIdx.x * blockDim.x + threadIdx.x] = 0; }""",
    "rows whose starts are in a table": """
        __global__ void k(const int* starts, const float* values, float* out) {
          __shared__ float s[128];
          for (int i = starts[blockIdx.x]; i < starts[blockIdx.x + 1]; i += 128) {
            s[threadIdx.x] = values[i + threadIdx.x];
            __syncthreads();
            out[blockIdx.x * 128 + threadIdx.x] += s[127 - threadIdx.x];
          }
        }""",
    "a barrier in a ragged loop, which no launch of the search shows": """
        __global__ void k(float* x, int n) {
          for (int i = threadIdx.x; i < n; i += 256) { x[i] *= 2; __syncthreads(); }
        }""",
}


@pytest.mark.parametrize("code", KERNELS.values(), ids=KERNELS)
def test_the_command_shows_that_error_and_no_other(capsys, code):
    Path("k.cu").write_text(code)
    [error] = errors_of(capsys, "k.cu", "--nvrtc", "*")
    assert pasted(capsys, error) == [(error["rule"], error["line"])]


def test_a_stated_launch_is_kept_with_its_buffers_size(capsys):
    Path("k.cu").write_text(
        "__global__ void k(int* x, int n) { if (threadIdx.x <= n) x[threadIdx.x] = 1; }"
    )
    stated = "--grid 1 --block 64 --arg x=int[40] --arg n=40 --nvrtc '*'"
    [error] = errors_of(capsys, "k.cu", *shlex.split(stated))
    assert "--grid 1 --block 64 --args 'int[40],40'" in error["reproduction"]


def test_a_recorded_launch_that_works_in_place_still_does(capsys):
    Path("k.cu").write_text("""extern "C" __global__ void k(const float* in, float* out) {
      out[threadIdx.x] = in[threadIdx.x] + 1;
    }""")
    pointers = [{"buffer": 0, "offset": 0}, {"buffer": 0, "offset": 128}]
    launch = {"grid": [1], "block": [64], "arguments": pointers, "buffers": [384]}
    Path("launches.json").write_text(json.dumps({"format": 1, "kernels": {"k": [launch]}}))
    [error] = errors_of(capsys, "k.cu", "--nvrtc", "*", "--launches", "launches.json")
    assert "'float[96],@1+32'" in error["reproduction"]
    assert pasted(capsys, error) == [("global-race", 2)]


def test_a_launch_that_is_too_long_to_emulate_is_cut_down(capsys):
    Path("k.cu").write_text("""__global__ void k(float* x, int n) {
      __shared__ float s[128];
      for (int i = 0; i < n; i++) { s[threadIdx.x] = i; __syncthreads(); x[threadIdx.x] += s[0]; }
    }""")
    [error] = errors_of(capsys, "k.cu", *shlex.split("--block 128 --arg n=9000000 --nvrtc '*'"))
    assert pasted(capsys, error) == [("shared-race", 3)]


def test_ptx_with_no_names_or_types(capsys):
    code = KERNELS["a structure, a variable and dynamic shared memory"]
    Path("k.ptx").write_text(compiler.ptx(code, "sm_90"))
    [error] = errors_of(capsys, "k.ptx")
    assert [rule for rule, _ in pasted(capsys, error)] == ["shared-race"]


@pytest.mark.slow
@needs_nvcc
def test_a_library_has_a_command_for_its_ptx_and_a_reason_for_its_machine_code(capsys):
    Path("k.cu").write_text(PLAIN)
    for name, code in (("ptx", "compute_90"), ("sass", "sm_90")):
        target = f"-gencode=arch=compute_90,code={code}"
        subprocess.run(["nvcc", "-fatbin", target, "k.cu", "-o", f"{name}.fatbin"], check=True)
    [error] = errors_of(capsys, "sass.fatbin", "--block", "128")
    assert not error["reproduction"] and "machine code" in error["not_reproduced"]
    [error], [again] = (errors_of(capsys, "ptx.fatbin", "--block", "128") for _ in range(2))
    assert error == again and pasted(capsys, error) == [("shared-race", None)]


@pytest.mark.slow
def test_a_numba_kernel_in_a_python_file(capsys):
    Path("flip.py").write_text("""
from numba import cuda, float32

@cuda.jit("void(float32[:])")
def flip(x):
    tile = cuda.shared.array(128, float32)
    tile[cuda.threadIdx.x] = x[cuda.threadIdx.x]
    x[cuda.threadIdx.x] = tile[127 - cuda.threadIdx.x]
""")
    [error] = errors_of(capsys, "flip.py")
    assert error["changes_result"] and pasted(capsys, error) == [("shared-race", 8)]


def test_an_error_that_no_launch_shows_says_so_and_comes_after_one_that_changes_a_result(capsys):
    flag = """__global__ void send(int* data, int* flag) {
      data[blockIdx.x * blockDim.x + threadIdx.x] = 1;
      if (threadIdx.x == 0) asm volatile("st.release.gpu.u32 [%0], 1;" :: "l"(flag + blockIdx.x));
    }\n"""
    Path("k.cu").write_text(flag + PLAIN)
    race, fence = errors_of(capsys, "k.cu", "--nvrtc", "*")
    assert (race["rule"], fence["rule"], fence["reproduction"]) == (
        "shared-race",
        "missing-fence",
        "",
    )
    assert fence["not_reproduced"].startswith("This error comes from reading the code alone.")


@pytest.mark.slow
def test_nearly_all_the_examples_of_races_have_a_command_and_none_is_called_harmless(capsys):
    races = [each for each in EXAMPLES if (each.rule, each.answer) == ("shared-race", "error")]
    Path("k.cu").write_text(module({f"k{n}": (each, False) for n, each in enumerate(races)}))
    errors = errors_of(
        capsys, "k.cu", "--nvrtc", "*", "--arch", "sm_90a", "--select", "shared-race"
    )
    assert all(each["reproduction"] or each["not_reproduced"] for each in errors)
    assert sum(bool(each["reproduction"]) for each in errors) >= 0.95 * len(errors)
    assert sum(each["changes_result"] is True for each in errors) >= 0.8 * len(errors)
    assert not any(each["changes_result"] is False for each in errors)


def test_code_for_an_old_architecture_gets_a_command_that_names_it(capsys):
    Path("k.cu").write_text(PLAIN.replace("n >= 32", "__CUDA_ARCH__ >= 800"))
    [error] = errors_of(capsys, "k.cu", "--nvrtc", "*")
    assert "--arch sm_7" in error["reproduction"] and pasted(capsys, error) == [("shared-race", 5)]

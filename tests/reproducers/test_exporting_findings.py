"""`hazardbook export` of a finding."""

import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from pretend_gpu import PretendGpu

from hazardbook import cpu
from hazardbook.cli import main
from hazardbook.gpu import compiler, machine

HEADER = """
__device__ float flipped(float* s, float v) {
  s[threadIdx.x] = v; FIX
  return s[127 - threadIdx.x];
}
"""
SOURCE = """#include "flip.cuh"
struct Job { short scale; const float* in; bool on; int* out; };
__constant__ float bias[2];
__global__ void flip(Job job, double more, float* unused) {
  __shared__ float s[128];
  if (job.on) job.out[threadIdx.x] += job.scale * flipped(s, job.in[threadIdx.x]) + bias[1] + more;
}
"""
LAUNCH = (
    "--args '{300,float[128]=random(-2,2),true,int[128]=random(-5,9)},0.25,null'"
    " --grid 1 --block 128 --symbol 'bias=float[]={1,2}'"
)


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    for name, fix in (("fixed", "__syncthreads();"), ("project", "")):
        for folder in ("src", "include", ".git"):
            (tmp_path / name / folder).mkdir(parents=True)
        (tmp_path / name / "include/flip.cuh").write_text(HEADER.replace(" FIX", fix))
        (tmp_path / name / "src/k.cu").write_text(SOURCE.replace('"flip', '"../include/flip'))
    monkeypatch.chdir(tmp_path / "project")
    lack = machine.lack
    monkeypatch.setattr(machine, "lack", lambda n: "there is none" if n == "gpu" else lack(n))


def exported(words):
    assert main(["export", *shlex.split(words), "--nvrtc", "*"]) == 0
    return Path("../issue/ISSUE.md").read_text(), Path("../issue/reproduce.py").read_text()


def definitions(script):
    """All that the script defines before it needs a GPU."""
    Path("../issue/top.py").write_text(script.partition("ptx = compiled()")[0])
    return runpy.run_path("../issue/top.py")


def test_one_command_goes_from_checks_line_to_a_short_script_and_a_draft(capsys):
    draft, script = exported("src/k.cu:4 ../issue")
    assert sorted(path.name for path in Path("../issue").iterdir()) == ["ISSUE.md", "reproduce.py"]
    assert len(script.splitlines()) < 125 and "hazardbook" not in script
    assert str(Path.cwd()) not in draft + script
    for said in ("include/flip.cuh:3", "include/flip.cuh:4", "blocks of 128", "in one order"):
        assert said in draft
    assert "It has not been run on a GPU." in draft and "This cure has not been tried." in draft
    assert "not run on a GPU, because there is none" in capsys.readouterr().out
    lint = [sys.executable, "-m", "ruff", "check", "--isolated", "--select=F", "../issue"]
    assert subprocess.run(lint, capture_output=True, text=True).stdout == "All checks passed!\n"


@pytest.mark.slow
@pytest.mark.parametrize("needs", ["CuPy 14", "CuPy and nvcc"])
def test_the_script_compiles_the_projects_own_file_and_delays_its_two_lines(monkeypatch, needs):
    import cupy

    if "nvcc" in needs:
        if not shutil.which("nvcc"):
            pytest.skip("nvcc is not on PATH")
        source = Path("src/k.cu")
        source.write_text(
            f"#include <vector>\nnamespace {{ {source.read_text()} }}".replace("{ #", "{\n#")
        )
        source.write_text(source.read_text() + "\nvoid use() { flip<<<1, 128>>>({}, 0, 0); }")
    assert main(["export", "src/k.cu", "../issue", *shlex.split(LAUNCH)]) == 0
    script = Path("../issue/reproduce.py").read_text()
    monkeypatch.setattr(cupy.cuda, "Device", lambda: type("Card", (), {"compute_capability": "90"}))
    own = definitions(script)
    plain = own["compiled"]()
    assert needs in script and own["with_sleeps"](plain).count("nanosleep") == 2
    assert "nvcc" in needs or compiler.assemble(own["with_sleeps"](plain), "sm_90")
    assert own["re"].search(own["re"].search(r'search\(r"(.*)", ptx', script)[1], plain)


@pytest.mark.slow
def test_the_script_makes_the_very_launch_that_was_emulated():
    _, script = exported(f"src/k.cu ../issue {LAUNCH}")
    run = ["run", "src/k.cu", "--nvrtc", "*", *shlex.split(LAUNCH), "--save", "job.out=out.npy"]
    assert main(run) == 1
    text = compiler.ptx(Path("src/k.cu"), "sm_90")
    with cpu.emulate() as gpu:
        own = definitions(script.replace("from cuda import pathfinder", "").replace("= 100", "= 1"))
        [[_, out, bias]] = own["outputs"](text, "plain.ptx")
    assert (out, bias) == (np.load("out.npy").tobytes(), np.float32([1, 2]).tobytes())
    assert [found.rule for found in gpu.result.errors] == ["shared-race"]


def test_a_cure_is_offered_only_if_it_was_run_and_worked(capsys):
    draft, _ = exported(f"src/k.cu ../issue {LAUNCH} --fixed ../fixed/src/k.cu")
    assert "+  s[threadIdx.x] = v;__syncthreads();" in draft and "finds no error" in draft
    shutil.rmtree("../issue")
    draft, _ = exported(f"src/k.cu ../issue {LAUNCH} --fixed src/k.cu")
    assert "has not been tried" in draft and "did not work" in capsys.readouterr().out


def test_with_a_gpu_the_draft_has_the_counts_and_the_card(monkeypatch):
    PretendGpu(monkeypatch)
    draft, _ = exported(f"src/k.cu ../issue {LAUNCH} --fixed ../fixed/src/k.cu --repeat 12")
    before, after = draft.split("## The cure")
    assert "launched on a pretend GPU" in before and "of 12 launches" in before
    assert after.count("changed in 0 of 12 launches") == 3


def test_a_script_that_could_hang_a_gpu_asks_for_faults():
    Path("k.cu").write_text(
        "__global__ void k(int* x) { if (threadIdx.x == 0) while (!atomicAdd(x, 0)); }"
    )
    draft, _ = exported("k.cu ../issue --grid 1 --block 32 --args 'int[1]'")
    done = subprocess.run([sys.executable, "../issue/reproduce.py"], capture_output=True, text=True)
    assert done.returncode == 2 and "--faults" in done.stdout and "--faults" in draft


@pytest.mark.slow
def test_the_whole_script_runs_with_a_pointer_into_a_buffer_and_with_atomics(capsys):
    Path("k.cu").write_text("""__global__ void k(const float* in, float* out, float* sum) {
      out[threadIdx.x] = in[threadIdx.x] + 1;
      atomicAdd(sum, 0.1f);
    }""")
    _, script = exported("k.cu ../issue --grid 1 --block 64 --args 'float[96],@1+32,float[1]'")
    assert "[in_, in_[32:], sum]" in script and "def differs" in script
    text = compiler.ptx(Path("k.cu"), "sm_90", "-lineinfo")
    script = script.replace("ptx = compiled()", f"ptx = {text!r}").replace("= 100", "= 2")
    Path("whole.py").write_text(script)
    with cpu.emulate() as gpu, pytest.raises(SystemExit):
        runpy.run_path("whole.py")
    assert "With sleeps, the output changed in " in capsys.readouterr().out
    assert {found.rule for found in gpu.result.errors} == {"global-race"}


def test_ptx_goes_with_its_script():
    Path("k.ptx").write_text(compiler.ptx(Path("src/k.cu"), "sm_90"))
    own = definitions(exported("k.ptx ../issue")[1])
    delayed = own["with_sleeps"](own["compiled"]())
    assert delayed.count("nanosleep") == 2 and compiler.assemble(delayed, "sm_90")


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("src/k.cu:99 ../issue", "no error at line 99. It has include/flip.cuh:4 (shared-race)"),
        ("../fixed/src/k.cu ../issue", "has no error"),
        ("nothing.cu:4 ../issue", "there is no file nothing.cu"),
        ("include/flip.cuh:4 ../issue", "a file that includes it, with the header's line"),
        ("src/k.cu src", "not an empty folder"),
        ("barrier ../issue --grid 1", "--grid is for a finding"),
    ],
)
def test_what_cannot_be_exported_gets_a_reason_and_nothing_is_written(capsys, words, complaint):
    assert main(["export", *shlex.split(words)]) == 2
    assert complaint in capsys.readouterr().err and not Path("../issue").exists()


@pytest.mark.gpu
def test_on_a_gpu_the_script_fails_until_the_cure_is_made():
    exported(f"src/k.cu ../issue {LAUNCH}")
    script = [sys.executable, Path("../issue/reproduce.py").absolute()]
    statuses = [subprocess.run(script, cwd=folder).returncode for folder in (".", "../fixed")]
    assert statuses == [1, 0]

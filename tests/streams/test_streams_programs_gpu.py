"""The tracer on whole programs, whose titles say what it must report."""

import importlib
import json
import shutil
import subprocess
import sys

import pytest
from conftest import ROOT, run
from test_streams_data import kinds

from hazardbook import streams
from hazardbook.gpu import rig
from hazardbook.launches import KnownPointer, read_launches
from hazardbook.streams.detectors.unchecked import UncheckedReason

pytestmark = pytest.mark.gpu
WHOLE = ROOT / "tests/traces/whole_programs.py"


@pytest.mark.parametrize("library", ["cupy", "torch", "jax"])
def test_each_program_gets_its_answer(library):
    pytest.importorskip(library)
    found = {}
    for title, program in importlib.import_module(f"traces.{library}_programs").PROGRAMS.items():
        try:
            with streams.trace() as seen:
                program()
        except rig.CouldNotCheck:  # not on this card
            continue
        found[title] = kinds(seen)
        assert all(each.reason != UncheckedReason.PARAMETERS for each in seen.unchecked), title
    assert found and found == {title: title.partition(":")[0] for title in found}


@pytest.mark.parametrize("program", ["growing", "training"])
def test_a_correct_program_with_a_logging_thread_passes(program):
    pytest.importorskip("torch")
    done = run("trace", WHOLE, program, timeout=120)
    assert done.returncode == 0, done.stdout + done.stderr


def test_stress_and_poison_finish_beside_a_logging_thread():
    pytest.importorskip("torch")
    subprocess.run([sys.executable, WHOLE, "under_the_other_tools"], check=True, timeout=120)


@pytest.mark.parametrize("method", ["spawn", "fork", "torchrun"])
def test_the_race_of_two_children_is_one_hazard(tmp_path, method):
    pytest.importorskip("torch")
    program = [WHOLE, "children", method]
    if method == "torchrun":
        torchrun = shutil.which("torchrun") or pytest.skip("torchrun is not on PATH")
        options = "--nproc-per-node=2", "--master-addr=127.0.0.1"
        program = [torchrun, *options, WHOLE, "racing"]
    done = run("trace", "--json", tmp_path / "out.json", *program, timeout=120)
    assert done.returncode == 1, done.stdout + done.stderr
    (hazard,) = json.loads((tmp_path / "out.json").read_text())["hazards"]
    assert (hazard["kind"], hazard["count"], hazard["later"]["file"]) == ("race", 2, str(WHOLE))


def test_launches_are_recorded_with_the_sizes_of_pytorchs_and_cupys_blocks(tmp_path):
    pytest.importorskip("torch")
    (tmp_path / "a.py").write_text("""if True:
        import cupy, numpy, torch
        code = 'extern "C" __global__ void copy(float* to, float* of, int n) { *to = of[n]; }'
        to, of = torch.empty(1000, device="cuda"), cupy.zeros(512, "f")
        for _ in range(3):
            given = numpy.uint64(to.data_ptr()), of[4:], numpy.int32(7)
            cupy.RawKernel(code, "copy")((2, 3), (4,), given, shared_mem=16)
    """)
    done = run("trace", "--launches", tmp_path / "out.json", tmp_path / "a.py")
    assert done.returncode == 0, done.stdout + done.stderr
    (launch,) = read_launches(tmp_path / "out.json")["copy"]
    assert launch[2:5] == ((2, 3, 1), (4, 1, 1), 16) and launch.buffers == (4096, 2048)
    _, of, n = launch.arguments
    assert (of.pointers, n.value) == ((KnownPointer(0, 1, 16),), b"\7\0\0\0")

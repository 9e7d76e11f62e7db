"""Every kernel compiles, with no GPU."""

import importlib
import sys

import pytest
from conftest import ROOT

from hazardbook import blocks
from hazardbook.gpu import rig
from hazardbook.lab.trials import Trial
from hazardbook.lab.worker import Worker

BARRIER = ROOT / "kernels/barrier"
TILES = {"sm_90": 128, "sm_120": 64}


def in_case(name, function, **point):
    return Worker(ROOT / "kernels" / name).run(Trial(function), point).rows


@pytest.mark.parametrize("target", ["sm_90", "sm_120"])
@pytest.mark.parametrize("path", sorted(ROOT.glob("kernels/*/*.cu")), ids=lambda path: path.name)
def test_cuda_files_compile(path, target, monkeypatch):
    options = [f"-I{blocks.INCLUDE}"]
    if path.name == "gemm.cu":
        monkeypatch.syspath_prepend(path.parent)
        options = [*importlib.import_module("gemm").options(), f"-DTILE={TILES[target]}"]
    assert rig.assemble(rig.ptx(path, target, *options), target).startswith(b"\x7fELF")


def test_the_rigs_kernels_compile_and_only_the_watcher_traps():
    entries = rig.ptx(rig.KERNELS, "sm_80").split(".entry ")[1:]
    assert [entry.partition("(")[0] for entry in entries if "trap;" in entry] == ["watch"]


@pytest.mark.parametrize(
    ("case", "module", "kernel", "signature"),
    [
        ("barrier", "census", "census", "void(int64, int32[::1])"),
        ("splitk", "asker", "wait_for_any", "void(int32[::1], int32[::1], int64, int64)"),
        ("streams", "numba_kernels", "fill", "void(float64[::1])"),
        ("streams", "numba_kernels", "double", "void(float64[::1], float64[::1])"),
    ],
)
def test_numba_kernels_compile(monkeypatch, case, module, kernel, signature):
    from numba import cuda

    monkeypatch.syspath_prepend(ROOT / "kernels" / case)
    monkeypatch.delitem(sys.modules, module, raising=False)
    function = getattr(importlib.import_module(module), kernel).py_func
    assert ".entry" in cuda.compile_ptx(function, signature, cc=(9, 0))[0]


@pytest.mark.parametrize(("arch", "barriers"), [("sm_90", 3), ("sm_120", 9)])
def test_only_blackwells_broken_loop_is_unrolled(arch, barriers):
    broken, _ = in_case("barrier", "barrier_sites", arch=arch)
    assert (broken["variant"], broken["barriers"]) == ("broken", barriers)
    assert broken["outline"].count("bar.sync") == barriers


def test_the_swept_build_is_never_unrolled():
    entries = rig.ptx(BARRIER / "scan.cu", "sm_120", "-DWHOLE_LOOP").split(".entry ")
    (broken,) = (entry for entry in entries if entry.startswith("_Z6broken"))
    assert broken.count("bar.sync") == 3 and '.pragma "nounroll"' in broken


def test_blackwells_code_assembles_for_older_gpus():
    for target in ("sm_80", "sm_90"):
        assert rig.assemble(rig.ptx(BARRIER / "scan.cu", "sm_120"), target).startswith(b"\x7fELF")


def test_only_strong_loads_and_atomics_survive_in_a_polling_loop():
    worker = Worker(ROOT / "kernels/stale-load")
    expected = {"aggressive": False, "plain": False, "cg": False, "relaxed": True, "volatile": True}
    for load, reloads in (expected | {"Numba plain": False, "Numba atomic": True}).items():
        (row,) = worker.run(Trial("polling_loop"), {"load": load, "arch": "sm_90"}).rows
        assert row["reloads"] == reloads, load


def test_a_compile_error_shows_the_compilers_message():
    with pytest.raises(RuntimeError, match='identifier "oops" is undefined'):
        rig.ptx("__global__ void k() { oops; }", "sm_90")


def test_a_trial_that_faults_refuses_without_the_opt_in(monkeypatch):
    trial = rig.trial(needs=["faults"])(lambda: "ran")
    monkeypatch.delenv("HAZARDBOOK_FAULTS", raising=False)
    with pytest.raises(PermissionError, match="HAZARDBOOK_FAULTS=1"):
        trial()
    monkeypatch.setenv("HAZARDBOOK_FAULTS", "1")
    assert trial() == "ran"

import os
import shutil
import subprocess
import sys

import pytest
from conftest import ROOT, snapshot, write_case

from hazardbook import open_case
from hazardbook.cli import main
from hazardbook.errors import BadInput
from hazardbook.lab.cases import cases_in, find_case
from hazardbook.reports.export import sources

CASES = pytest.mark.parametrize("case", cases_in(ROOT), ids=lambda case: case.name)
# Enough of CuPy for the script to start, so that its own logic can be tested with no GPU.
PRETEND_CARD = """
import cupy, rig
cupy.cuda.runtime.getDeviceProperties = lambda _: {"name": b"Pretend", "major": 8, "minor": 0}
cupy.cuda.runtime.driverGetVersion = lambda: 12090
rig.health_check = lambda: {"healthy": True}
"""
# The script starts a process for each arm, and the real CuPy takes a second to import in each.
QUICK_CUPY = """
from types import SimpleNamespace
cuda = SimpleNamespace(runtime=SimpleNamespace(), nvrtc=SimpleNamespace(getVersion=lambda: (12, 9)))
"""


def code(case):
    return sources.code(case, sources.outside_files(case, case.root / "results"))


def written(files, folder):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder


def without_the_book(folder, *arguments):
    """Run Python where importing hazardbook fails."""
    blocker = written({"hazardbook.py": "raise ImportError('not here')"}, folder.parent / "block")
    paths = os.pathsep.join([str(blocker), os.environ.get("PYTHONPATH", "")])
    options = {"cwd": folder, "env": os.environ | {"PYTHONPATH": paths}, "text": True}
    return subprocess.run([sys.executable, *arguments], capture_output=True, **options)


@CASES
@pytest.mark.slow
def test_an_export_is_the_books_own_code_and_stands_alone(case, tmp_path):
    files = code(case)
    for name, path in case.files().items():
        assert files[name] == path.read_bytes() or name.endswith(".py")
    assert not any(b"from hazardbook" in text for text in files.values())
    folder = written(files, tmp_path / "out")
    assert without_the_book(folder, "-c", "import run, trials").stderr == ""


@CASES
@pytest.mark.slow
def test_an_export_has_no_undefined_name_and_no_unused_import(case, tmp_path):
    folder = written(code(case), tmp_path / "out")
    subprocess.run([sys.executable, "-m", "ruff", "check", "--select=F", folder], check=True)


@pytest.mark.slow
def test_the_summary_has_the_stored_evidence(tmp_path):
    assert main(["export", "barrier", str(tmp_path / "a b/out")]) == 0
    summary = (tmp_path / "a b/out/README.md").read_text()
    assert summary.startswith("# The barrier that") and "python run.py --faults" in summary
    assert summary.count("**confirmed**. Given the PTX that is built for Blackwell, the") >= 2
    assert "NVIDIA H200 (driver " in summary and "deepmd-kit/issues/5117" in summary


def test_nothing_is_overwritten(tmp_path, capsys):
    before = snapshot(written({"notes.txt": "mine"}, tmp_path))
    for target in (tmp_path, tmp_path / "notes.txt"):
        assert main(["export", "barrier", str(target)]) == 2
        assert "not an empty folder" in capsys.readouterr().err
    assert snapshot(tmp_path) == before


def with_arms(kernels, broken, fixed="return {}", needs=("gpu",)):
    (kernels / "trials.py").write_text(
        "from hazardbook.gpu import rig\n"
        f"@rig.trial(arm='broken', needs={list(needs)}, timeout=20)\ndef b():\n    {broken}\n"
        f"@rig.trial(arm='fixed')\ndef f():\n    {fixed}\n"
    )


@pytest.mark.parametrize(
    ("broken", "cause"),
    [
        (None, 'arm="broken"'),
        ("from hazardbook import blocks", "can use only hazardbook.gpu.rig"),
        ("return (", "trials.py:4"),
    ],
)
def test_a_case_that_cannot_leave_is_refused(toy, tmp_path, capsys, broken, cause):
    if broken:
        with_arms(toy, broken)
    assert main(["export", "toy", "out"]) == 2
    assert cause in capsys.readouterr().err and not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("broken", "needs", "flags", "status", "said"),
    [
        ("return {'outcome': 'wrong', 'n': 3}", [], [], 1, "wrong  n=3"),
        ("print('chatter', end=''); return {}", [], [], 0, "broken: b\n  ok"),
        ("raise rig.Stalled('trapped')", ["faults"], [], 2, "pass --faults"),
        ("raise rig.Stalled('trapped')", ["faults"], ["--faults"], 1, "GPU healthy"),
        ("raise rig.Stalled('trapped')", [], [], 1, "nothing more is run"),
        ("return {}", ["sm_90"], [], 2, "needs sm_90"),
        ("return 1 / 0", [], [], 2, "raised the exception"),
    ],
)
@pytest.mark.slow
def test_the_script_reports_each_arm(
    toy, tmp_path, monkeypatch, broken, needs, flags, status, said
):
    monkeypatch.setenv("HAZARDBOOK_FAULTS", "1")  # only the flag allows faults
    with_arms(toy, broken, needs=needs)
    files = code(find_case("toy"))
    files["trials.py"] += PRETEND_CARD.encode()
    files["cupy.py"] = QUICK_CUPY
    done = without_the_book(written(files, tmp_path / "out"), "run.py", *flags)
    assert "fixed: f\n  ok" in done.stdout and said in done.stdout, done.stderr
    assert done.returncode == status


@pytest.mark.slow
def test_with_no_gpu_the_script_says_so(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    done = without_the_book(written(code(find_case("tma")), tmp_path / "out"), "run.py")
    assert done.returncode == 2 and done.stderr.startswith("This needs a GPU")


@pytest.mark.parametrize(
    "line",
    [
        "from hazardbook.gpu import rig  # the rig",
        "from hazardbook.gpu import (\n    rig,\n)",
        "from hazardbook.gpu import rig as rig\r",
        "import hazardbook.gpu.rig as rig",
    ],
)
@pytest.mark.slow
def test_the_rig_can_be_imported_in_any_spelling(toy, tmp_path, line):
    with_arms(toy, "return {}")
    path = toy / "trials.py"
    path.write_text(path.read_text().replace("from hazardbook.gpu import rig", line))
    folder = written(code(find_case("toy")), tmp_path / "out")
    assert without_the_book(folder, "-c", "import trials; trials.rig.ptx").stderr == ""


def test_only_what_an_arm_reaches_must_stand_alone(toy):
    with_arms(toy, "import helper; return helper.used()")
    (toy / "helper.py").write_text("def used(): pass\ndef idle():\n    import hazardbook.tma")
    assert b"def idle" in code(find_case("toy"))["helper.py"]
    (toy / "helper.py").write_text("def used(): idle()\ndef idle():\n    import hazardbook.tma")
    with pytest.raises(BadInput, match=r"helper.py imports hazardbook.tma"):
        code(find_case("toy"))


BUILDS = """
import os, sys
from pathlib import Path
from hazardbook.gpu import rig

HERE = Path(__file__).parent
sys.path.append(str(HERE.parent / "shared"))

def build(*options):
    import near, on_the_path
    code = rig.ptx(HERE / "k.cu", "sm_90", f"-I{os.environ.get('LIBRARY')}", *options)
    return {"sum": code.split("mov.u32")[1].split()[1], "names": near.NAME + on_the_path.NAME}

@rig.trial(arm="broken", needs=["nvrtc"])
def b():
    return build(f"-I{HERE.parents[1] / 'old'}")

@rig.trial(arm="fixed", needs=["nvrtc"])
def f():
    return build(f"-I{HERE.parents[1] / 'new'}")
"""
OUTSIDE = {
    "work/kernels/toy/trials.py": BUILDS,
    "work/kernels/toy/k.cu": '#include "../shared/near.h"\n#include <version.h>\n'
    "#include <lib/outer.h>\n__global__ void k(int* out) { *out = NEAR + VERSION + FAR; }",
    "work/kernels/shared/near.h": "#define NEAR 4000",
    "work/kernels/shared/near.py": "NAME = 'near'",
    "work/kernels/shared/unused.h": "",
    "work/old/version.h": "#define VERSION 1",
    "work/new/version.h": "#define VERSION 2",
    "ann/library/lib/outer.h": '#include "inner.h"',
    "ann/library/lib/inner.h": "#define FAR 700",
    "ann/python/on_the_path.py": "NAME = 'far'",
}


@pytest.mark.slow
def test_what_a_case_uses_outside_its_folder_goes_with_it(tmp_path, shown):
    write_case(tmp_path / "work", "90_toy")
    written(OUTSIDE, tmp_path)
    with pytest.MonkeyPatch.context() as here:
        here.chdir(tmp_path / "work")
        here.setenv("HOME", str(tmp_path / "ann"))
        here.setenv("LIBRARY", str(tmp_path / "ann/library"))
        here.setenv("PYTHONPATH", str(tmp_path / "ann/python"), prepend=os.pathsep)
        lab = open_case("toy")
        lab.sweep("unstored", lab.trials.b)
        files = code(find_case("toy"))
    assert not any("unused" in name or "ann" in name for name in files)
    for original in ("work", "ann"):
        shutil.rmtree(tmp_path / original)
    files["kernels/toy/trials.py"] += PRETEND_CARD.encode()
    done = without_the_book(written(files, tmp_path / "out"), "run.py")
    assert "broken: b\n  ok  sum=4701;, names=nearfar" in done.stdout, done.stderr
    assert "fixed: f\n  ok  sum=4702;, names=nearfar" in done.stdout and done.returncode == 0


@pytest.mark.gpu
@CASES
def test_on_a_gpu_the_fixed_arms_are_right_and_a_broken_one_is_not(case, tmp_path):
    faults = ["--faults"] * (os.environ.get("HAZARDBOOK_FAULTS") == "1")
    done = without_the_book(written(code(case), tmp_path / "out"), "run.py", *faults)
    print(done.stdout, done.stderr)
    outcomes = {"broken": set(), "fixed": set()}
    for title, *lines in (arm.splitlines() for arm in done.stdout.split("\n\n")[1:]):
        outcomes[title.partition(":")[0]] |= {line.split()[0] for line in lines} - {"skipped"}
    assert "Traceback" not in done.stderr and outcomes["fixed"] <= {"ok"}
    if not outcomes["broken"]:
        pytest.skip("its broken arm needs FAULTS=1, or another GPU")
    assert outcomes["fixed"] and outcomes["broken"] & {"wrong", "stalled", "fault"}
    assert done.returncode == 1

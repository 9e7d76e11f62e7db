"""The stream instruments, as far as they can be tested with no GPU."""

import ctypes
import json
import os
import re
import subprocess
import sys
import types
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
from conftest import CARD, ROOT, run
from test_streams_data import X, Y, reads, writes
from test_streams_order import FREE, LEGACY, follow, work
from test_streams_unknown import UNKNOWN

from hazardbook import memory, streams
from hazardbook.cli import main
from hazardbook.comparing import results_match
from hazardbook.gpu import machine
from hazardbook.gpu.driver import Driver
from hazardbook.streams import script
from hazardbook.streams.capture import api, cupti, libraries
from hazardbook.streams.events import NO_STREAM, Call, Work
from hazardbook.symbols import demangle

no_gpu = pytest.mark.skipif(machine.find_gpu() is not None, reason="there is a GPU")
PLUGINS = [f"-phazardbook.{each}.pytest_plugin" for each in ("streams", "memory")]
BOTH_FIXTURES = """
def test_data(stream_data_trace): pass
def test_memory(poisoned): poisoned(int)
"""


def test_argument_slots_agree_with_cuptis_own_header():
    header = Path(libraries.cupti()._name).parents[1] / "include/generated_cuda_meta.h"
    structs = re.findall(r"(?s)typedef struct \w+ \{(.*?)\} (\w+)_params;", header.read_text())
    narrow = {"unsigned char": ctypes.c_char, "unsigned short": ctypes.c_short}
    narrow |= {"unsigned int": ctypes.c_int, "int": ctypes.c_int}
    checked = 0
    for body, name in structs:
        function = api.describe(name)
        is_followed = function and function.effect != api.DriverEffect.NOT_FOLLOWED
        if is_followed and function.form != api.ArgumentForm.CONFIGURED:
            fields = [field.strip().rsplit(" ", 1) for field in body.split(";")[:-1]]
            layout = [(n, narrow.get(kind, ctypes.c_void_p)) for kind, n in fields]
            struct = type("Arguments", (ctypes.Structure,), {"_fields_": layout})
            slots = {kind: getattr(struct, n).offset / 8 for kind, n in fields}
            assert (function.stream, function.event) == (
                slots.get("CUstream", api.NO_SLOT),
                slots.get("CUevent", api.NO_SLOT),
            )
            checked += 1
    assert checked > 100


def test_every_copy_and_memset_that_cupti_knows_is_followed():
    names = {re.sub(r"_pt..$", "", name) for name in cupti.function_names().values()}
    current = {name for name in names if f"{name}_v2" not in names}
    work = {name for name in current if re.match(r"cuMem(cpy|set)|cuLaunchKernel", name)}
    assert len(work) > 30 and work <= api.FUNCTIONS.keys()


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        ("cupy_add__float64", "cupy_add__float64"),
        ("_Z6brokenILi256EEvPKiPiS2_i", "broken<256>"),
        (
            "__nv_static_37__846ae457_15_fill_int3c2e_cu_328c129d__Z14int3c2e_kernelPd",
            "int3c2e_kernel",
        ),
        ("_ZN1a4fillB2v1EPFviE", "a::fill"),
        ("_Znonsense", "_Znonsense"),
    ],
)
def test_kernel_names_are_readable(symbol, name):
    assert demangle(symbol) == name


@pytest.fixture
def fake_trace(monkeypatch, tmp_path):
    """Makes `hazardbook trace` see the given calls, and returns a script's path."""

    def prepare(calls, source):
        monkeypatch.setattr(
            script, "trace", lambda data, launches: nullcontext(follow(calls, data))
        )
        monkeypatch.setattr(sys, "path", sys.path[:])
        monkeypatch.setattr(sys, "argv", sys.argv[:])
        (path := tmp_path / "my script.py").write_bytes(source.encode("utf-8-sig"))
        return str(path)

    return prepare


def test_findings_are_printed_and_written(fake_trace, tmp_path, capsys):
    source = "import sys\r\nif __name__ == '__main__': print(sys.argv[1:])\r\n"
    path, report = fake_trace([work(LEGACY, 1), work(FREE, 2)], source), tmp_path / "out.json"
    assert main(["trace", "--order-only", "--json", str(report), path, "--json", "-x"]) == 1
    assert capsys.readouterr().out.splitlines()[:3] == [
        "['--json', '-x']",
        "a.py:1: kernel1 on the legacy stream",
        "    it is not awaited by kernel2 at a.py:2",
    ]
    (found,) = json.loads(report.read_text())["findings"]
    assert found["may_be_overtaken_by"] == {"name": "kernel2", "file": "a.py", "line": 2}


@pytest.mark.parametrize(
    ("calls", "source", "status", "said"),
    [
        ([work(LEGACY, 1)], "raise SystemExit(0)", 0, "none on the legacy stream is unordered"),
        ([], "", 2, "could not check: the script put no work on a GPU"),
        ([work(LEGACY, 1)], "1 / 0", 2, "could not check: the script raised ZeroDivisionError"),
        ([work(LEGACY, 1)], "raise SystemExit(3)", 2, "the script exited with 3"),
        ([work(LEGACY, 1), work(FREE, 2)], "1 / 0", 1, "The trace is incomplete"),
        ([], "def (", 2, "is not a Python script"),
        ([], "\0", 2, "is not a Python script"),
    ],
)
def test_an_unfinished_run_never_passes(fake_trace, capsys, calls, source, status, said):
    assert main(["trace", "--order-only", fake_trace(calls, source)]) == status
    assert said in "".join(capsys.readouterr())


@pytest.mark.parametrize(("address", "status"), [(X, 1), (Y, 0)])
def test_the_command_fails_only_where_data_is_shared(fake_trace, tmp_path, capsys, address, status):
    calls = [writes(LEGACY, 1), reads(FREE, 2, address)]
    assert main(["trace", "--json", str(tmp_path / "o"), fake_trace(calls, "pass")]) == status
    written = json.loads((tmp_path / "o").read_text())
    assert [found["shares_data"] for found in written["findings"]] == [bool(status)]
    assert [hazard["kind"] for hazard in written["hazards"]] == ["race"] * status
    assert "pointers in device memory is not seen" in capsys.readouterr().out


@pytest.mark.parametrize("unknown", UNKNOWN.values(), ids=UNKNOWN)
def test_what_was_not_checked_gives_status_2_until_it_is_accepted(
    fake_trace, tmp_path, capsys, unknown
):
    path, report = fake_trace(unknown, "pass"), tmp_path / "out.json"
    assert main(["trace", "--json", str(report), path]) == 2
    printed, complaint = capsys.readouterr()
    assert (
        complaint
        == f"hazardbook: could not check: {json.loads(report.read_text())['incomplete']}\n"
    )
    (pasted,) = re.findall(r"(?m)^    (--accept .*)", printed)
    assert main(["trace", *pasted.split(), "--json", str(report), path]) == 0
    assert json.loads(report.read_text())["incomplete"] is None
    racing = fake_trace([*unknown, writes(FREE, 8, Y), reads(LEGACY, 9, Y)], "pass")
    assert main(["trace", racing]) == main(["trace", *pasted.split(), racing]) == 1


def test_a_mistyped_id_is_refused_before_the_script_runs(fake_trace, capsys):
    assert main(["trace", "--accept", "a.py:3", fake_trace([], "print('ran')")]) == 2
    printed, complaint = capsys.readouterr()
    assert not printed and "cannot accept 'a.py:3'" in complaint


def test_a_script_that_changes_folder_keeps_its_ids(fake_trace, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    unread = Call("unread parameters", NO_STREAM, Work("kernel", "./my script.py", 2))
    for first_line in ("pass", "import os; os.chdir('..')"):
        main(["trace", fake_trace([work(FREE, 1), unread], f"{first_line}\npass  # a launch")])
    first, second = re.findall(r"--accept (\w+)", capsys.readouterr().out)
    assert first == second


@pytest.mark.parametrize("option", ["--json", "--launches"])
def test_the_report_cannot_replace_the_script(fake_trace, option):
    path = fake_trace([], "pass")
    assert main(["trace", option, path, path]) == 2
    assert Path(path).read_text("utf-8-sig") == "pass"


@pytest.mark.parametrize("more", [["--order-only"], ["--json", "out.json"]])
def test_launches_are_refused_before_the_script_runs(
    fake_trace, tmp_path, monkeypatch, capsys, more
):
    monkeypatch.chdir(tmp_path)
    assert main(["trace", "--launches", "out.json", *more, fake_trace([], "print('ran')")]) == 2
    printed, complaint = capsys.readouterr()
    assert not printed and "--launches" in complaint


def test_a_run_with_no_launch_leaves_the_file_of_launches_alone(fake_trace, tmp_path, capsys):
    (file := tmp_path / "out.json").write_text("earlier")
    assert main(["trace", "--launches", str(file), fake_trace([], "1 / 0")]) == 2
    assert file.read_text() == "earlier" and "was not written" in capsys.readouterr().out


def test_a_trace_that_saw_no_work_has_failed():
    seen = follow([], data=True)
    assert seen.failed and not seen.found and seen.incomplete == "no work on a GPU was seen"


def test_with_a_gpu_a_fixture_that_cannot_check_fails(pytester, monkeypatch):
    def refuse(*_):
        raise streams.CouldNotCheck("CUPTI is taken")

    monkeypatch.setattr("hazardbook.gpu.driver.ask", lambda: Driver(gpu=CARD))
    monkeypatch.setattr("hazardbook.streams.pytest_plugin.trace", refuse)
    monkeypatch.setattr("hazardbook.memory.pytest_plugin.poison", refuse)
    pytester.makepyfile(BOTH_FIXTURES)
    pytester.runpytest(*PLUGINS).assert_outcomes(errors=1, failed=1)


@no_gpu
def test_with_no_gpu_nothing_passes(tmp_path, pytester):
    (tmp_path / "a.py").write_text("print('ran')")
    done = run("trace", tmp_path / "a.py")
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr == "hazardbook: could not check: there is no GPU here\n"
    with pytest.raises(streams.CouldNotCheck):
        streams.stress(lambda: 1)
    with pytest.raises(memory.CouldNotCheck):
        memory.poison(lambda: 1)
    pytester.makepyfile(BOTH_FIXTURES)
    pytester.runpytest(*PLUGINS).assert_outcomes(skipped=2)


@pytest.mark.slow
def test_the_instruments_import_none_of_the_books_packages(tmp_path):
    """They are installed beside the user's own packages, and must import with no CUDA package."""
    (tmp_path / "a.py").touch()
    code = """if True:
        import importlib, pkgutil, sys
        before = set(sys.modules)
        from hazardbook import cli, memory, streams
        for package in (memory, streams):
            for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
                if not module.name.endswith("pytest_plugin"):
                    importlib.import_module(module.name)
        cli.main(["trace", "--json", "no/such/folder", "a.py"])
        new = {name.partition(".")[0] for name in sys.modules.keys() - before}
        print(sorted(new - sys.stdlib_module_names))
    """
    env = os.environ | {"PYTHONPATH": str(ROOT / "lib")}
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, env=env)
    assert printed == b"['hazardbook']\n"


@pytest.mark.parametrize(
    ("expected", "result", "same"),
    [
        ({"a": [1.0, np.ones(3)]}, {"a": [1 + 1e-12, np.ones(3)]}, True),
        ({"a": 1, "b": 2}, {"b": 2, "a": 1}, True),
        (np.float32(1), np.float32(1.00001), True),
        (np.array([1.0, 1e-17]), np.array([1.0, -1e-17]), True),
        (-76.4666, -76.4663, False),
        (np.array([1e-20]), np.array([0.0]), False),
        (np.nan, np.nan, False),
        (2**53, 2**53 + 1, False),
        (np.ones(3), np.ones(1), False),
    ],
)
def test_what_stress_calls_the_same(expected, result, same):
    assert results_match(expected, result) is same


@pytest.mark.slow
def test_a_trial_and_an_instrument_raise_the_same_could_not_check():
    rig = pytest.importorskip("hazardbook.gpu.rig")
    assert streams.CouldNotCheck is memory.CouldNotCheck is rig.CouldNotCheck


def test_the_guard_covers_set_up_and_comes_off_again(monkeypatch):
    stream = types.SimpleNamespace(is_non_blocking=True)
    monkeypatch.setattr("cupy.cuda.get_current_stream", lambda: stream)

    def holder(method):
        return type("Holder", (), {method: lambda self: "ran"})

    contents = {
        "gpu4pyscf.scf.hf": {"_kernel": lambda: "ran", "SCF": holder("eig")},
        "gpu4pyscf.df.df": {"DF": holder("build")},
        "gpu4pyscf.dft.gen_grid": {"Grids": holder("build")},
    }
    for name, values in contents.items():
        monkeypatch.setitem(sys.modules, name, types.ModuleType(name))
        vars(sys.modules[name]).update(values)
    fitting = contents["gpu4pyscf.df.df"]["DF"]()
    with streams.guard_gpu4pyscf(), pytest.raises(streams.NonBlockingStreamError, match="fitting"):
        fitting.build()
    with streams.guard_gpu4pyscf(warn=True):
        with pytest.warns(streams.NonBlockingStreamWarning) as caught:
            assert fitting.build() == "ran"
        assert caught[0].filename == __file__
    assert fitting.build() == "ran"

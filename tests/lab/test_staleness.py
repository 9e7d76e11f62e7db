"""Rows, cached verdicts and pictures follow all that was used to make them, and nothing else."""

import json
import os
import shutil
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
from built_book import GROUP
from conftest import CARD, ROOT, run_cells, write_case

from hazardbook import open_case, streams
from hazardbook.cli import main
from hazardbook.gpu import includes
from hazardbook.lab import dependencies, references, versions
from hazardbook.lab.cases import cases_in, find_case
from hazardbook.lab.claims import MIME_TYPE
from hazardbook.lab.staleness import TrialCode
from hazardbook.lab.trials import Trial
from hazardbook.records import store
from hazardbook.reports.stored_verdicts import stored_verdicts
from hazardbook.verdicts import always

TRIALS = """
import importlib, os, sys
from pathlib import Path

trial = lambda **_: lambda function: function

@trial(needs=[])
def imports(n):
    sys.path.append(os.environ["HELPERS"])
    return {"value": importlib.import_module("helper").VALUE}

@trial(needs=["nvrtc"])
def compiles(n):
    from hazardbook.gpu import compiler
    code = compiler.ptx(Path(__file__).with_name("k.cu"), "sm_90", "-I", os.environ["HELPERS"])
    return {"value": 4711 if "4711" in code else 4712}
"""
KERNEL = '#include <outer.h>\nextern "C" __global__ void k(int* out) { *out = VALUE; }'


def write(folder, **files):
    """Writes files, where a_h is a.h."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (folder / ".".join(name.rsplit("_", 1))).write_text(text)


@pytest.fixture
def helpers(toy, tmp_path, monkeypatch):
    """A folder outside the case, which only running the trials leads to."""
    write(toy, trials_py=TRIALS, k_cu=KERNEL)
    write(folder := tmp_path / "common", outer_h='#include "deep/inner.h"', unused_h="")
    write(folder, helper_py="from deep.inner import VALUE", unused_py="")
    write(folder / "deep", inner_h="#define VALUE 4711", inner_py="VALUE = 4711")
    monkeypatch.setenv("HELPERS", str(folder))
    return folder


def replayed(shown, trial):
    lab = open_case("toy", replay=True)
    lab.sweep("runs", getattr(lab.trials, trial) if isinstance(trial, str) else trial, n=1)
    return shown[-1]["text/plain"]


@pytest.mark.parametrize(
    ("trial", "suffix"), [("imports", "py"), pytest.param("compiles", "h", marks=pytest.mark.slow)]
)
def test_an_edit_outside_the_case_makes_rows_stale_and_takes_effect(helpers, shown, trial, suffix):
    lab, inner = open_case("toy", store=True), helpers / f"deep/inner.{suffix}"
    assert lab.sweep("runs", getattr(lab.trials, trial), n=1).value.tolist() == [4711]
    (helpers / f"unused.{suffix}").write_text("// edited")
    inner.write_text(inner.read_text().replace("\n", "\r\n"))
    assert "Stale" not in replayed(shown, trial)
    inner.write_text(inner.read_text().replace("4711", "4712"))
    assert f"Stale: common/deep/inner.{suffix} has changed" in replayed(shown, trial)
    assert lab.sweep("runs", getattr(lab.trials, trial), n=1).value.tolist() == [4712]
    assert "Stale" not in replayed(shown, trial)
    inner.unlink()
    assert "gone missing" in replayed(shown, trial)


def test_a_moved_folder_keeps_its_records_fresh(helpers, shown, tmp_path_factory, monkeypatch):
    lab = open_case("toy", store=True)
    lab.sweep("runs", lab.trials.imports, n=1)
    monkeypatch.chdir(shutil.move(helpers.parent, tmp_path_factory.mktemp("moved")))
    assert "Replayed" in (said := replayed(shown, "imports")) and "Stale" not in said


def test_a_record_does_not_say_where_a_distant_file_lies(
    helpers, shown, tmp_path, tmp_path_factory, monkeypatch
):
    monkeypatch.setenv("HOME", str(home := tmp_path_factory.mktemp("ann")))
    monkeypatch.setenv("HELPERS", str(distant := shutil.move(helpers, home)))
    lab = open_case("toy", store=True)
    lab.sweep("runs", lab.trials.imports, n=1)
    (run,) = tmp_path.glob("results/*/toy/run.json")
    assert "inner.py" in run.read_text() and home.name not in run.read_text()
    assert "Stale" not in replayed(shown, "imports")
    Path(distant, "deep/inner.py").write_text("VALUE = 1")
    assert "Stale: inner.py has changed" in replayed(shown, "imports")


def test_installed_and_generated_modules_are_no_dependencies(helpers, shown, tmp_path):
    (helpers / "helper-1.0.dist-info").mkdir()

    def generates(n):
        import importlib
        import sys

        import trials

        (tmp_path / "generated.py").touch()
        os.utime(tmp_path / "generated.py", (2**32, 2**32))
        sys.path.append(str(tmp_path))
        return trials.imports(n) | {"name": importlib.import_module("generated").__name__}

    open_case("toy", store=True).sweep("runs", Trial(generates, needs=()), n=1)
    (record,) = store.load(tmp_path / "results", "toy").values()
    assert record["runs"].inputs.files == {}


@pytest.mark.parametrize(
    "code",
    [
        """SOURCE = '#include "../../common/outer.h"'""",
        "HERE = Path(__file__).parent\nOPTIONS = [f\"-I{HERE.parents[1] / 'common'}\"]",
        'OPTIONS = ["-I" + os.path.join(os.path.dirname(__file__), "../../common")]',
        'ROOT: Path = Path(__file__).resolve().parents[2]\nOPTIONS = "-I", str(ROOT / "common")',
        'OPTIONS = ["--include-path=common"]',
    ],
)
def test_headers_for_another_compiler_are_found_by_reading(toy, helpers, code):
    write(toy, trials_py=code)
    found = references.outside_files(find_case("toy")).files
    assert found == {helpers / "outer.h", helpers / "deep/inner.h"}


def test_the_books_own_cases_use_nothing_outside_their_folders():
    assert not any(references.outside_files(case).files for case in cases_in(ROOT))
    # A file of the host that measured would make the record stale everywhere else.
    assert not [run for run in ROOT.glob("results/*/*/run.json") if '"files"' in run.read_text()]


def test_a_link_that_is_pointed_elsewhere_is_a_change(toy, tmp_path):
    write(tmp_path / "one", a_h="1")
    write(tmp_path / "two", a_h="2")
    (toy / "include").symlink_to(tmp_path / "one")
    (header,) = includes.headers([(toy, b'#include "include/a.h"')], [])
    then = {dependencies.name_of(header.path, tmp_path): dependencies.digest(header.path)}
    assert not dependencies.changed(then, tmp_path)
    (toy / "include").unlink()
    (toy / "include").symlink_to(tmp_path / "two")
    assert dependencies.changed(then, tmp_path) == ["kernels/toy/include/a.h"]


def test_a_function_that_a_cells_trial_calls_counts(toy, shown):
    def helper(n):
        return {"twice": 2 * n}

    trial = Trial(lambda n: helper(n), needs=())
    open_case("toy", store=True).sweep("runs", trial, n=1)
    assert "Stale" not in replayed(shown, trial)

    def helper(n):  # noqa: F811
        return {"twice": n + n}

    assert "Stale: the function helper has changed" in replayed(shown, trial)


NOTEBOOK = """
import hazardbook, wording
lab = hazardbook.open_case("toy")
lab.sweep("runs", lab.trials.imports, n=1)
lab.claim("It ran.", evidence="model")(lambda runs: ("confirmed", wording.DETAIL))
lab.draw(lab.figures.plot)
"""


@pytest.mark.slow
def test_cached_verdicts_and_pictures_follow_their_helpers(helpers, tmp_path, card, shown):
    write_case(tmp_path, "90_toy", NOTEBOOK)
    write(tmp_path / "kernels/toy", trials_py=TRIALS)
    plot = "def plot(figure, runs):\n    import titles\n    return titles.TITLE"
    write(tmp_path / "notebooks/figures", toy_py=plot)
    card(CARD)
    lab = open_case("toy", store=True)
    lab.sweep("runs", lab.trials.imports, n=1)

    def verdict():
        ((claim,),) = stored_verdicts([find_case("toy")], tmp_path / "results").values()
        return claim.on("test-card").detail, claim.on("test-card").stale

    for title in ("First", "The second"):
        write(tmp_path, wording_py="DETAIL = 'Yes.'", titles_py=f"TITLE = {title!r}")
        assert main(["reproduce", "toy", "--replay"]) == 0
        assert f'alt="{title}' in (tmp_path / "results/html/90_toy.html").read_text()
    assert verdict() == ("Yes.", False)
    write(tmp_path, wording_py="DETAIL = 'Indeed.'")
    assert verdict() == ("Indeed.", False)
    write(helpers / "deep", inner_py="VALUE = 1")
    assert verdict() == ("Indeed.", True)


def test_in_jupyter_a_figure_follows_an_edit_to_its_helper(toy, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    write(tmp_path / "notebooks/figures", toy_py="from figure_titles import TITLE")
    lab = open_case("toy")
    for title in ("First", "The second"):
        write(tmp_path, figure_titles_py=f"TITLE = {title!r}")
        assert title == lab.figures.TITLE


def stale_in_the_book(*cases):
    stale = set()
    for case in map(find_case, cases):
        record = store.read(ROOT / "results/h200" / case.name)
        for name, trial in run_cells(case).trials:
            if name in record and TrialCode(case, trial).why_stale(record[name]):
                stale.add(f"{case.name}/{name}")
    return stale


@pytest.mark.slow
@pytest.mark.parametrize(
    ("part", "expected"),
    [
        ("trace", {"fft-plan/traced"}),
        ("fft_plans", {"fft-plan/helped"}),
        ("poison", {"stale-shared/poisoned"}),
    ],
)
@GROUP
def test_a_raised_version_makes_stale_just_what_used_that_part(monkeypatch, part, expected):
    before = stale_in_the_book("fft-plan", "stale-shared")
    monkeypatch.setitem(versions.VERSIONS, part, versions.VERSIONS[part] + 1)
    assert stale_in_the_book("fft-plan", "stale-shared") == before | expected


@pytest.mark.slow
@GROUP
def test_a_librarys_function_is_not_taken_for_the_instrument_of_its_name(monkeypatch):
    before = stale_in_the_book("streams")
    monkeypatch.setitem(versions.VERSIONS, "guards", versions.VERSIONS["guards"] + 1)
    guarded = {"streams/wrapped", "streams/price", "streams/guarded"}
    assert stale_in_the_book("streams") == before | guarded


def test_records_carry_versions_and_older_ones_count_as_the_first(
    toy, card, shown, tmp_path, monkeypatch
):
    monkeypatch.setattr(versions, "VERSIONS", dict.fromkeys(versions.VERSIONS, 1))
    card(CARD)
    trial = Trial(lambda n: {"name": streams.stress.__name__})
    open_case("toy", store=True).sweep("runs", trial, n=1)
    run = json.loads((path := tmp_path / "results/test-card/toy/run.json").read_text())
    assert run["experiments"]["runs"].pop("versions") == {"compiler": 1, "rig": 1, "stress": 1}
    for text in (path.read_text(), json.dumps(run)):
        path.write_text(text)
        for part, stale in [("poison", False), ("trace", False), ("stress", True), ("rig", True)]:
            versions.VERSIONS[part] = 2
            assert (f"hazardbook's {part} measures" in replayed(shown, trial)) == stale
            versions.VERSIONS[part] = 1
        assert "Stale" not in replayed(shown, trial)


@pytest.fixture
def stale_lab(toy, card, shown):
    """A lab that replays rows with a column `square`, whose trial now returns `cube` instead."""
    card(CARD)
    lab = open_case("toy", store=True)
    lab.sweep("squares", lab.trials.square, n=[1, 2])
    write(toy, trials_py=(toy / "trials.py").read_text().replace('"square":', '"cube":'))
    lab = open_case("toy", replay=True)
    lab.sweep("squares", lab.trials.square, n=[1, 2])
    return lab


READINGS = [
    lambda rows, column: getattr(rows, column),
    lambda rows, column: rows[["n", column]],
    lambda rows, column: rows.query(f"{column} > 0"),
    lambda rows, column: rows.groupby("n")[column].sum(),
]


def test_a_mistyped_column_is_an_error_also_with_stale_rows(stale_lab):
    for read in READINGS:
        for use in (stale_lab.table, stale_lab.claim("Typed.", evidence="model")):
            with pytest.raises((AttributeError, KeyError, NameError), match="sqare"):
                use(lambda squares: read(squares, "sqare"))  # noqa: B023
    with pytest.raises(AttributeError, match="DataFram"):
        stale_lab.table(lambda squares: pd.DataFram)


def test_a_column_that_only_newer_rows_have_is_named(stale_lab, shown):
    for read in READINGS:
        stale_lab.table(lambda squares: read(squares, "cube"))  # noqa: B023
        assert "The stale rows of squares do not have the column cube." in shown[-1]["text/plain"]


def test_another_machines_older_rows_leave_a_claim_untested_there(stale_lab, card, shown):
    card(replace(CARD, name="Newer"))
    lab = open_case("toy", store=True)
    lab.sweep("squares", lab.trials.square, n=[1, 2])
    lab.claim("Cubes.", evidence="kernel")(lambda squares: (always(squares.cube > 0), ""))
    verdicts = {name: each["verdict"] for name, each in shown[-1][MIME_TYPE]["machines"].items()}
    assert verdicts == {"test-card": "untested", "newer": "confirmed"}

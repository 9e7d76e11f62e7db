"""Programs, records and baselines from the releases still work.

Each release wrote its own files in `released/`, and they are never made again. In its archives,
`book` is from its `hazardbook copy`, `own` is from its `hazardbook new mine`, and `records` has
what it measured on an H200 and with no GPU. At a release, add an archive to `RELEASES`.
"""

import io
import json
import re
import shutil
import tarfile

import pytest
from conftest import ROOT, run

from hazardbook import tma
from hazardbook.check import check
from hazardbook.cli import main
from hazardbook.lab.cases import cases_in, find_case
from hazardbook.records import store
from hazardbook.reports.stored_verdicts import stored_verdicts
from hazardbook.runs.notebooks import read
from hazardbook.runs.parameters import defaults

RELEASED = ROOT / "tests/released"
RELEASES = {"2b8ba71": ["made.tar.xz", "made_no_gpu.tar.xz"], "f8745db": ["f8745db.tar.xz"]}
RECORD = {
    "dtype": 6,
    "address": 4096,
    "shape": [64, 0],
    "strides": [128],
    "box": [64, 16],
    "element_strides": [1, 1],
    "interleave": 0,
    "swizzle": 3,
    "l2_promotion": 2,
    "oob_fill": 0,
}


def unpacked(release, folder):
    """The folder, with what a release wrote."""
    if release == "2b8ba71":  # it kept these two outside its archive
        shutil.copytree(RELEASED / "format_1", folder / "own/results")
        shutil.copy(RELEASED / "baseline.json", folder)
    for name in RELEASES[release]:
        with tarfile.open(RELEASED / name) as archive:
            archive.extraction_filter = getattr(tarfile, "data_filter", None)  # new in 3.11.4
            archive.extractall(folder)
    return folder


@pytest.fixture(params=RELEASES)
def made(request, tmp_path):
    return unpacked(request.param, tmp_path)


def test_notebooks_keep_their_parameters_and_defaults(made):
    for case in cases_in(made / "book"):
        released = defaults(read(case.notebook))
        assert (
            released and released.items() <= defaults(read(find_case(case.name).notebook)).items()
        )


@pytest.mark.slow
def test_checks_keep_their_fields_and_a_baseline_still_matches(made, monkeypatch, capsys):
    monkeypatch.chdir(made / "book")
    command = ["check", "kernels/barrier/scan.cu", "kernels/stale-load/ring.cu"]
    assert main([*command, "--json"]) == 1
    then, now = json.loads((made / "baseline.json").read_text()), capsys.readouterr().out
    assert then.keys() <= json.loads(now).keys()
    assert then["findings"][0].keys() <= json.loads(now)["findings"][0].keys()
    assert main([*command, "--baseline", str(made / "baseline.json")]) == 0
    result = check("kernels/barrier/scan.cu")
    assert (result.kernels, result.skipped, result.errors) == (2, [], result.findings)
    assert result.as_row().keys() >= {"report", "errors", "warnings", "notes"}


def test_tma_keeps_its_fields(tmp_path, capsys):
    (tmp_path / "log").write_text(json.dumps(RECORD))
    assert main(["tma", str(tmp_path / "log"), "--json"]) == 1
    (printed,) = json.loads(capsys.readouterr().out)
    assert printed.items() >= (RECORD | {"accepted": False, "causes": ["zero-extent"]}).items()
    reading = tma.read(io.StringIO(json.dumps(RECORD)))
    (seen,) = reading.sightings
    assert not (reading.damaged or reading.why or seen.errors) and seen.count == 1
    assert all(cause.id and cause.what and cause.advice for cause in seen.causes)


@pytest.mark.slow
def test_a_copied_book_replays_its_releases_records_and_judges_every_claim(made):
    (made / "records").rename(made / "book/shipped-records")
    done = run(
        "reproduce", "--replay", *(c.name for c in cases_in(made / "book")), cwd=made / "book"
    )
    assert done.returncode == 0, done.stdout + done.stderr
    for case in cases_in(made / "book"):
        (tally,) = re.findall(rf"(?m)^{case.name}: (.*), in", done.stdout)
        # The releases' rows of these cases come from earlier versions of `trace` or `poison`.
        is_traced = case.name in ("streams", "fft-plan", "graph-replay", "dependent-launch")
        is_poisoned = case.name in ("layernorm", "stale-shared")
        assert "untested" not in tally and ("stale" in tally) == (is_traced or is_poisoned)
        claims = case.notebook.read_text().count("@lab.claim(")
        assert sum(map(int, re.findall(r"\d+", tally))) == claims
    for page in made.glob("book/results/html/*.html"):
        assert "explored" not in page.name and "no rows to show" not in page.read_text()


@pytest.mark.slow
def test_a_started_case_still_replays_and_exports(made, monkeypatch, capsys):
    monkeypatch.chdir(made / "own")
    assert main(["reproduce", "mine", "--replay"]) == main(["export", "mine", "out"]) == 0
    (page,) = made.glob("own/results/html/*_mine.html")
    assert "Barriers: 0 in broken" in page.read_text() and "stale" not in capsys.readouterr().out
    assert "stand-in" not in (made / "own/out/README.md").read_text()


def test_released_records_open_whole(made):
    paths = [*made.glob("records/*/*/*.csv"), *made.glob("own/results/*/*/*.csv")]
    records = {folder: store.read(folder) for folder in {path.parent for path in paths}}
    assert len(paths) > 60
    for path in paths:
        experiment = records[path.parent][path.stem]
        assert experiment.csv == path.read_text() and len(experiment.rows())


@pytest.mark.slow
def test_released_records_are_judged_by_todays_notebooks(tmp_path, capsys):
    (results := tmp_path / "results").mkdir()
    for release in RELEASES:
        (folder,) = unpacked(release, tmp_path / release).glob("records/h200*")
        folder.rename(results / release)
    stored_verdicts(cases_in(ROOT), results)  # one replay judges them all, and is cached
    for release in RELEASES:
        assert main(["compare", "h200", str(results / release)]) in (0, 1)
        (compared,) = re.findall(r"Verdicts: \d+ of (\d+)", capsys.readouterr().out)
        assert int(compared) >= 50

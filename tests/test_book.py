"""The book as it is shipped: its notebooks, records, README and reports."""

import re
import shutil
import subprocess
import sys

import pytest
from conftest import ROOT, snapshot

from hazardbook.lab.cases import all_cases, cases_in
from hazardbook.reports.chapter import Chapter
from hazardbook.runs.execute import judge, read


@pytest.fixture(scope="module")
def reported(tmp_path_factory):
    """A folder where `make report` has run on nothing but the shipped records."""
    folder = tmp_path_factory.mktemp("report")
    (folder / "docs").mkdir()
    shutil.copy(ROOT / "README.md", folder)
    subprocess.run([sys.executable, "-m", "hazardbook.reports.readme"], cwd=folder, check=True)
    return folder


def test_the_readmes_matrix_is_what_the_records_say(reported):
    assert (reported / "README.md").read_text() == (ROOT / "README.md").read_text()


def test_no_record_is_stale_or_missing(reported):
    for page in reported.glob("results/html/*.html"):
        text = re.sub(r"(?s)<details.*?</details>", "", page.read_text())  # the folded code
        assert not re.search(r" \(stale\)|Stale: the kernels|never recorded|no rows to show", text)


def test_reports_load_nothing_and_describe_their_figures(reported):
    pages = {page.name: page.read_text() for page in reported.glob("results/html/*.html")}
    assert len(pages) == len(all_cases()) + 1
    for name, page in pages.items():
        assert not re.search(r'<script|@import|url\(|(src=|<link[^>]*href=)"(?!data:)', page)
        images = re.findall(r'<img [^>]*alt="([^"]*)"', page)
        assert name == "index.html" or (images and all(len(alt) > 30 for alt in images))


@pytest.mark.parametrize("case", all_cases(), ids=lambda case: case.name)
def test_the_notebook_is_clean_and_its_executed_copy_is_of_the_same_text(case):
    source, executed = read(case.notebook), read(ROOT / "results/notebooks" / case.notebook.name)
    assert not any(cell.get("outputs") for cell in source.cells)
    assert [cell.source for cell in executed.cells] == [cell.source for cell in source.cells]


@pytest.mark.parametrize("case", all_cases(), ids=lambda case: case.name)
def test_the_notebooks_have_one_shape(case):
    chapter = Chapter(case.name, read(case.notebook))
    *questions, rule, limits, sources = re.findall(r"(?m)^##+ (.*)", "\n".join(chapter.prose))
    assert [rule, limits, sources] == ["The rule to remember", "Limits", "Sources"]
    assert all(re.fullmatch(rf"{n}\. .*\?", text) for n, text in enumerate(questions, 1))
    assert [text[3:] for text in (questions[0], *questions[-2:])] == [
        "What was reported?",
        "Is the fix right, and what does it cost?",
        "Would a check have caught it?",
    ]


def test_every_shipped_gpu_has_tested_every_claim():
    chapters = judge(cases_in(ROOT), ROOT / "results")
    for claim in (claim for chapter in chapters for claim in chapter.claims()):
        for machine in ("h100-80gb-hbm3", "h200"):
            assert claim.on(machine).verdict != "untested", (machine, claim.text)
            assert not claim.on(machine).stale, (machine, claim.text)


def test_results_name_no_paths():
    for path, content in snapshot(ROOT / "results").items():
        if path.parent.name == "jobs":  # Slurm's logs, which are not tracked
            continue
        text = re.sub(r"[A-Za-z0-9+/]{200,}", "", content.decode())  # images
        assert not re.search(r"/(home|root|tmp|usr|opt|work)/", text), path

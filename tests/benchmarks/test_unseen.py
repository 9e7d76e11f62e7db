"""The figures for unseen repositories: how they are stored, labelled and shown."""

import sys
import tomllib

import pytest
import unseen
from conftest import ROOT
from recording import stored

RACY = """\
__global__ void k(float* x) {
  __shared__ float s[1024];
  s[threadIdx.x] = x[threadIdx.x];
  x[threadIdx.x] = s[0];
}
"""
LISTED = '[toy]\ngithub = "a/toy"\ncommit = "abc"\nabout = "a toy"\n'


def test_the_table_is_computed_from_the_labels():
    run = {"commit": "abc", "kernels": 3, "fully checked": 2, "files not fully read": 1}
    run |= {"errors": ["a", "b", "c", "d"], "warnings": 5, "seconds": 1.2}
    labels = {"a": {"real": True}, "b": {"real": True}, "c": {"real": False}, "e": {"real": True}}
    listed = {"toy": {"github": "a/toy", "about": "a toy", "labels": labels}}
    text = unseen.by_repository({"toy": run}, listed)
    assert "(a toy) | 1 | abc | 3 | 2 (66%) | 4 | 2 (50%) | 1 | 5 | 1 s |" in text
    assert "Errors that have no label: 1." in text
    assert "Files that were not fully read: 1." in text
    both = unseen.by_draw("First try", {"toy": run, "bare": run}, listed | {"bare": {"draw": 2}})
    assert "| Draw 2 | 3 | 2 (66%) | 4 | 0 (0%) | 0 | 5 | 1 s |" in both
    assert "| **All** | 6 | 4 (66%) | 8 | 2 (25%) | 1 | 10 | 2 s |" in both


def test_every_stored_error_has_a_label_with_a_reason(monkeypatch):
    monkeypatch.chdir(ROOT)
    listed = tomllib.loads(unseen.LISTED.read_text())
    for stage in unseen.STAGES:
        assert [*unseen.unlabelled(stored(stage), listed)] == []
    for repository in listed.values():
        for label in repository.get("labels", {}).values():
            assert type(label["real"]) is bool and label["reason"]


@pytest.mark.slow
def test_a_first_try_is_kept_apart_and_never_replaced(tmp_path, monkeypatch, capsys):
    for name, text in {
        "toy/src/k.cu": RACY,
        "unseen.toml": LISTED,
        "docs/evidence.md": "<!-- make report: unseen -->\n<!-- end -->",
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(unseen, "LISTED", tmp_path / "unseen.toml")

    def run(option):
        monkeypatch.setattr(sys, "argv", ["unseen.py", option, "toy", "toy", "src --block 64"])
        unseen.main()

    with pytest.raises(SystemExit):
        run("--after-tuning")
    run("--first-try")
    assert '[toy.labels] has no "k.cu:4 shared-race"' in capsys.readouterr().out
    first = stored(unseen.FIRST_TRY)
    with pytest.raises(SystemExit):
        run("--first-try")
    monkeypatch.setattr(unseen, "measured", lambda *_: first["toy"] | {"errors": []})
    run("--after-tuning")
    assert stored(unseen.FIRST_TRY) == first
    before, after = unseen.PAGE.read_text().split("| After tuning |")
    assert "| Draw 1 | 1 | 1 (100%) | 1 |" in before and "| Draw 1 | 1 | 1 (100%) | 0 |" in after

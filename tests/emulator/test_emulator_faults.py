"""The examples in kernels/faults.cu and kernels/memory_model.cu.

Each has the violations of its heading, and its fixed form has none.
"""

import re
from functools import cache

import check_examples
import numpy as np
import pytest
from emulated import FOLDER, SCHEDULES, compiled, launch

from hazardbook.emulator.observers import access_log
from hazardbook.emulator.violations import ViolationKind
from hazardbook.gpu import rig

pytestmark = pytest.mark.slow
BLOCKS, THREADS, WORDS, N = 7, 128, 2048, 256
NAMES = f"const int b = blockIdx.x, g = {THREADS} * b + t, WORDS = {WORDS}; int* word = (int*)flag;"
TEXT = "".join((FOLDER / name).read_text() for name in ("faults.cu", "memory_model.cu"))
PARTS = re.split(r"(?m)^// ([A-Z_]+|clean): (.*)\n", TEXT)[1:]
EXAMPLES = {
    title: check_examples.Example("", kind, title, f"{NAMES}\n{body}")
    for kind, title, body in zip(PARTS[::3], PARTS[1::3], PARTS[2::3], strict=True)
}


@cache
def kernels():
    builds = check_examples.builds_of(EXAMPLES.values())
    by_name = compiled(check_examples.module(builds))
    return {(example.title, fixed): by_name[name] for name, (example, fixed) in builds.items()}


def outcome(title, fixed=False, **options):
    x = np.random.default_rng(0).integers(1000, size=WORDS, dtype=np.int32)
    y, flag = np.zeros((2, WORDS), np.int32)
    arguments = x, y, flag, np.int32(N), *[np.void(128)] * 2
    return launch(kernels()[title, fixed], BLOCKS, THREADS, *arguments, shared=1024, **options)


@pytest.mark.parametrize("title", [t for t, e in EXAMPLES.items() if e.answer != "clean"])
def test_a_fault_is_found_under_every_schedule(title):
    in_lockstep, *others = (outcome(title, **options) for options in SCHEDULES)
    assert in_lockstep.kinds == {EXAMPLES[title].answer}
    for other in (in_lockstep, *others):
        assert in_lockstep.findings[0].rule in {finding.rule for finding in other.findings}


@pytest.mark.parametrize(
    "title", [t for t, e in EXAMPLES.items() if e.answer == "clean" or e.has_a_fix]
)
def test_correct_code_has_no_finding_under_any_schedule(title):
    for options in SCHEDULES:
        assert outcome(title, EXAMPLES[title].has_a_fix, **options).is_clean, options


def test_check_agrees_on_the_order_within_a_block(tmp_path):
    builds = check_examples.builds_of(e for t, e in EXAMPLES.items() if t.endswith("in one block"))
    (path := tmp_path / "a.ptx").write_text(rig.ptx(check_examples.module(builds), "sm_90"))
    found = check_examples.findings_by_kernel(path, builds, select=["shared-race"])
    assert {(e.title, fixed): found[name] for name, (e, fixed) in builds.items()} == {
        (e.title, fixed): set() if fixed or e.answer == "clean" else {("error", "shared-race")}
        for e, fixed in builds.values()
    }


def test_readers_that_were_too_many_to_remember_are_no_silent_pass(monkeypatch):
    monkeypatch.setattr(access_log, "MOST_UNSORTED", 0)
    monkeypatch.setattr(access_log, "MOST_ENTRIES", 1)
    (gap,) = outcome("flags order the first and the last of three readers").gaps
    assert "too many accesses" in gap.reason


def test_every_kind_of_violation_has_an_example():
    elsewhere = {"DEADLOCK"}  # in test_emulator_launches.py, since it needs a launch of its own
    kinds = {example.answer for example in EXAMPLES.values()} - {"clean"}
    assert kinds | elsewhere == {kind.name for kind in ViolationKind}

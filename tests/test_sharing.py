"""Processes start together and measure in turn. What runs on which machine."""

import time
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pytest
from conftest import ROOT, run_cells
from machines import MACHINES, believe  # noqa: F401

from hazardbook.lab import measuring, sharing, sweeps
from hazardbook.lab.cases import cases_in
from hazardbook.lab.trials import Trials
from hazardbook.lab.worker import Worker
from hazardbook.runs.settings import Settings

TRIALS = """
import os, time
from pathlib import Path

trial = lambda **_: lambda function: function
prepared = []

def meet(n):
    '''Ends only once another process is preparing too.'''
    prepared.append(n)
    Path(__file__).with_name(f"here{n}").touch()
    while len([*Path(__file__).parent.glob("here*")]) < 2:
        time.sleep(0.01)

@trial(fresh=True, prepare="meet")
def alone(n):
    return spans(n, 0) | {"prepared": str(prepared)}

@trial(prepare="meet")
def spans(n, repeat):
    started = time.time()
    time.sleep(0.02)
    return {"from": started, "to": time.time(), "pid": os.getpid(), "prepared": str(prepared)}
"""
LIBRARY = (
    "installed cases safe racing traced fences moments cold stressed wrapped price guarded cost"
)
NEEDS_SM_80 = "real dirty both timing matrix rings attacks copies speeds"
NEEDS_SM_90 = "layout again answers limit alignment places loads from_stack checks "
NEEDS_SM_90 += "by_place yardsticks by_swizzle"
REPLAYED = {
    "H100": "clang",
    "H100 with CPU-only PyTorch": "clang pytorch",
    "GH200": f"clang pytorch sanitizer {LIBRARY}",
    "RTX 5090 with CUDA 13": "clang pytorch sanitizer",
    "RTX 5090 with CUDA 12": f"clang pytorch sanitizer {LIBRARY}",
    "B200 with CUDA 13": f"clang pytorch sanitizer {LIBRARY}",
    "RTX 4090": f"clang sanitizer {NEEDS_SM_90}",
    "A100 on driver 535": f"clang pytorch sanitizer small {NEEDS_SM_90}",
    "T4 in Colab": f"clang sanitizer small {NEEDS_SM_80} {NEEDS_SM_90}",
}
WITHOUT_A_GPU = "sites checked nvrtc issued opcodes versions polls"


def sweep(kernels, name, turns, **axes):
    worker, trial = Worker(kernels), getattr(Trials(kernels / "trials.py"), name)
    card = sharing.Card(str(turns), worker.stop)
    return measuring.run(worker, trial, measuring.grid(axes), card)


def overlap(rows):
    return any(a["to"] > b["from"] for a, b in pairwise(sorted(rows, key=lambda row: row["from"])))


def test_sweeps_prepare_together_and_measure_in_turn(toy, tmp_path):
    (toy / "trials.py").write_text(TRIALS)
    with ThreadPoolExecutor() as pool:
        one, other = pool.map(
            lambda n: sweep(toy, "spans", tmp_path, n=[n], repeat=range(9)), [1, 2]
        )
    assert not overlap(one + other)
    assert {row["prepared"] for row in one} == {"[1]"}


def test_fresh_processes_prepare_together_and_measure_in_turn(toy, tmp_path, monkeypatch):
    (toy / "trials.py").write_text(TRIALS)
    monkeypatch.setattr(measuring, "side_by_side", lambda: 2)
    rows = sweep(toy, "alone", tmp_path, n=[1, 2, 3])
    assert [row["prepared"] for row in rows] == ["[1]", "[2]", "[3]"]
    assert len({row["pid"] for row in rows}) == 3 and not overlap(rows)


def test_nothing_runs_after_an_unexpected_stall(toy):
    def stalls_once(n):
        (toy / f"ran{n}").touch()
        if n == 2:
            raise type("Stalled", (Exception,), {})
        return {}

    measuring.run(Worker(toy), measuring.Trial(stalls_once, ()), measuring.grid({"n": [1, 2, 3]}))
    time.sleep(0.1)
    assert sorted(path.name for path in toy.glob("ran*")) == ["ran1", "ran2"]


@pytest.mark.parametrize(
    ("name", "cores", "together"),
    [
        ("H100", 16, 8),
        ("H100", 2, 1),
        ("H100 in exclusive mode", 16, 1),
        ("T4 in Colab", 16, 1),
        ("RTX 4090", 16, 2),
        ("no GPU", 4, 4),
    ],
)
def test_how_many_processes_share_a_card(believe, monkeypatch, name, cores, together):  # noqa: F811
    believe(MACHINES[name])
    monkeypatch.setattr(sharing, "cores", lambda: cores)
    assert sharing.side_by_side() == together


@pytest.fixture(scope="module")
def swept():
    """Each sweep of the book, by name, with its trial."""
    return [pair for case in cases_in(ROOT) for pair in run_cells(case).trials]


def replayed(swept):
    reasons = (
        (name, sweeps.reason_to_replay(trial, Settings(faults=True))) for name, trial in swept
    )
    return {name: reason for name, reason in reasons if reason}


@pytest.mark.parametrize("name", REPLAYED)
def test_each_machine_replays_just_what_it_cannot_run(swept, believe, name):  # noqa: F811
    believe(MACHINES[name])
    assert set(replayed(swept)) == set(REPLAYED[name].split())


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("no GPU", "there is no GPU"),
        ("A100 on driver 470", "the driver supports only CUDA 11.4"),
        ("A100 on driver 535 with CUDA 13", "the driver supports only CUDA 12.2"),
        ("a card newer than CUDA", "cannot compile for"),
    ],
)
def test_a_machine_whose_gpu_is_of_no_use_still_compiles(swept, believe, name, reason):  # noqa: F811
    believe(MACHINES[name])
    reasons = replayed(swept)
    live = {name for name, _ in swept} - reasons.keys() - {"on_cpu", "issued", "opcodes", "polls"}
    assert live <= set(WITHOUT_A_GPU.split()) and "sites" in live and reason in reasons["hangs"]

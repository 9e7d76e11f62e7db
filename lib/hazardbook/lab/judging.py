"""Applying a claim's function to the rows on show, and to each machine's stored rows."""

from collections.abc import Callable

import pandas as pd

from hazardbook.errors import RunFailed
from hazardbook.lab.claims import Judgement
from hazardbook.lab.sweeps import Sweep, observed, older_columns_allowed
from hazardbook.records.store import NO_GPU, Record, without_label
from hazardbook.verdicts import UNTESTED, VERDICTS

Judge = Callable[..., tuple[str, str]]


def judge_shown(judge: Judge, sweeps: dict[str, Sweep]) -> Judgement:
    sources = dict.fromkeys(map(_source, sweeps.values())) or ["calculated"]
    rows = {name: sweep.rows for name, sweep in sweeps.items()}
    stale = any(sweep.stale for sweep in sweeps.values())
    return Judgement(*_apply(judge, rows, stale), "; ".join(sources), stale)


def judge_each_machine(
    judge: Judge, sweeps: dict[str, Sweep], machines: dict[str, Record]
) -> dict[str, Judgement]:
    judgements = {}
    for machine, own in machines.items():
        record = machines.get(NO_GPU, {}) | own  # what needs no GPU holds for every one
        if without_label(machine) == NO_GPU or not sweeps or not sweeps.keys() <= record.keys():
            continue
        stale = any(record[name].source_hash != now.source_hash for name, now in sweeps.items())
        verdict = _apply(judge, {name: record[name].rows() for name in sweeps}, stale)
        latest = max((record[name] for name in sweeps), key=lambda experiment: experiment.date)
        judgements[machine] = Judgement(*verdict, latest.stamp, stale)
    return judgements


def _apply(judge: Judge, rows: dict[str, pd.DataFrame], stale: bool) -> tuple[str, str]:
    seen = {name: observed(frame) for name, frame in rows.items()}
    if empty := [name for name, frame in seen.items() if frame.empty]:
        return UNTESTED, f"There are no observed rows of {empty[0]}."
    verdict, detail = UNTESTED, "An older trial recorded other columns than this claim reads."
    with older_columns_allowed(stale):
        verdict, detail = judge(**seen)
    if verdict not in VERDICTS:
        raise RunFailed(f"a verdict must be one of {VERDICTS}, not {verdict!r}")
    return verdict, detail


def _source(sweep: Sweep) -> str:
    if sweep.experiment is None:
        return "that nobody has recorded"
    if sweep.experiment.gpu is None and not sweep.replayed_because:
        return "computed live, with no GPU"
    how = "replayed from" if sweep.replayed_because else "measured on"
    return f"{how} {sweep.experiment.card}"

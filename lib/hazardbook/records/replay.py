"""Answering a sweep from stored rows."""

from typing import Any

import pandas as pd

from hazardbook.records.store import Experiment, Record, without_label

MISSING = "missing"


def choose(
    machines: dict[str, Record], name: str, here: str, source_hash: str
) -> Experiment | None:
    """This machine's record if it has the experiment, or else the same card's, or the latest.

    Stale rows come last. Machines are ranked as wholes, so that a notebook's figures come from
    one card where they can.
    """

    def rank(machine: str) -> tuple[bool | str, ...]:
        gpu, fresh = machines[machine][name].gpu, machines[machine][name].source_hash == source_hash
        latest = max(entry.date for entry in machines[machine].values())
        same_card = gpu is not None and gpu.folder == without_label(here)
        return fresh, gpu is not None, machine == here, same_card, latest, machine

    having = [machine for machine, record in machines.items() if name in record]
    return machines[max(having, key=rank)][name] if having else None


def select(stored: Experiment | None, points: list[dict[str, Any]]) -> pd.DataFrame:
    """The stored rows at these points. A point that nobody recorded gets the outcome "missing"."""
    axes = list(points[0])
    if stored is None or set(axes) != set(stored.parameters):
        return pd.DataFrame([point | {"outcome": MISSING} for point in points])
    rows = stored.rows()
    at: dict[tuple[Any, ...], list[int]] = {}
    for index, *values in rows[axes].itertuples(name=None):
        at.setdefault(tuple(values), []).append(index)
    found = [index for point in points for index in at.get(tuple(point.values()), ())]
    absent = [point | {"outcome": MISSING} for point in points if tuple(point.values()) not in at]
    parts = [rows.iloc[found], *([pd.DataFrame(absent)] if absent else [])]
    return pd.concat(parts, ignore_index=True).fillna(dict.fromkeys(stored.text_columns, ""))

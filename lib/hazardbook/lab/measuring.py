"""Running a trial at every point of a grid, under the rules that keep the GPU safe."""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

from tqdm import tqdm

from hazardbook.errors import BadInput, RunFailed
from hazardbook.gpu.observing import Row, plain
from hazardbook.lab.trials import Trial
from hazardbook.lab.worker import Worker, describe

OUTCOMES = ("ok", "wrong", "stalled", "fault", "skipped")
MAX_POINTS = 500_000
MAX_FAULTS = 2


def axis_values(axes: dict[str, Any]) -> dict[str, list[Any]]:
    """Each axis as a list of distinct plain values. A single value is an axis of length one."""
    lists = {}
    for axis, given in axes.items():
        several = isinstance(given, Iterable) and not isinstance(given, str)
        values = itertools.islice(given, MAX_POINTS + 1) if several else [given]
        values = [plain(value) for value in values]
        if not values or not all(isinstance(value, int | float | str) for value in values):
            raise BadInput(f"the axis {axis} must hold numbers or text, and at least one value")
        lists[axis] = list(dict.fromkeys(values))
    if math.prod(map(len, lists.values())) > MAX_POINTS:
        raise BadInput(f"a sweep can have at most {MAX_POINTS:,} points")
    return lists


def grid(axes: dict[str, list[Any]]) -> list[Row]:
    """Every combination, the last axis changing fastest."""
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def run(worker: Worker, trial: Trial, points: Sequence[Row], label: str) -> list[Row]:
    expects_faults = "faults" in trial.needs
    if expects_faults and len(points) > MAX_FAULTS:
        raise BadInput(f"a trial that faults can run at {MAX_FAULTS} points at most")
    rows: list[Row] = []
    with tqdm(points, desc=label, unit="trial", leave=False, delay=0.5, ncols=80) as progress:
        for done, point in enumerate(progress, start=1):
            reply = worker.run(trial, point)
            health = _check_health(worker) if reply.context_lost and _uses_gpu(trial) else {}
            rows += [_checked(point | {"outcome": "ok"} | row | health) for row in reply.rows]
            if reply.context_lost and not expects_faults:
                skipped = {"outcome": "skipped", "detail": f"stopped after {describe(point)}"}
                return rows + [later | skipped for later in points[done:]]
    return rows


def _checked(row: Row) -> Row:
    if row["outcome"] not in OUTCOMES:
        raise RunFailed(f"a trial's outcome must be one of {OUTCOMES}, not {row['outcome']!r}")
    return row


def _uses_gpu(trial: Trial) -> bool:
    return any(need == "gpu" or need.startswith("sm_") for need in trial.needs)


def _check_health(worker: Worker) -> Row:
    def health_check() -> Row:
        from hazardbook.gpu import rig

        return rig.health_check()

    (row,) = worker.run(Trial(health_check, timeout=30), {}).rows
    if not row.get("healthy"):
        raise RunFailed(f"the GPU failed its health check after a lost context: {row}")
    return row

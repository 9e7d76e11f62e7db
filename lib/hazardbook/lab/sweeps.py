"""A sweep's rows together with where they came from, and the choice to measure or replay."""

import re
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any, Self

import pandas as pd

from hazardbook.errors import BadInput
from hazardbook.gpu import machine
from hazardbook.lab import measuring
from hazardbook.lab.cases import Case, usual_results
from hazardbook.lab.sharing import Card
from hazardbook.lab.trials import Trial
from hazardbook.lab.worker import Worker, describe
from hazardbook.records import format as form
from hazardbook.records import replay, store
from hazardbook.runs.settings import Settings


@dataclass(frozen=True)
class Sweep:
    rows: pd.DataFrame
    axes: dict[str, list[Any]]
    source_hash: Callable[[], str]  # of the files as they are at that moment
    experiment: store.Experiment | None
    replayed_because: str | None = None

    def whole(self, other: store.Experiment) -> Self:
        """The same sweep as another machine recorded it."""
        return replace(self, rows=other.rows(), experiment=other)

    def at_these_points(self, other: store.Experiment) -> Self:
        rows = replay.select(other, measuring.grid(self.axes))
        return replace(self, rows=rows, experiment=other, replayed_because="")

    @property
    def stale(self) -> bool:
        return self.experiment is not None and self.experiment.source_hash != self.source_hash()

    @property
    def origin(self) -> str:
        """A sentence on who measured the rows, and when."""
        source = self.experiment
        if source is None:
            return f"Not run, because {self.replayed_because}, and no machine has recorded it."
        if self.replayed_because is None:
            return f"Measured on {source.stamp}." if source.gpu else "Computed live, with no GPU."
        because = f", because {self.replayed_because}" * bool(self.replayed_because)
        return f"Replayed from {source.stamp}{because}."

    @property
    def warnings(self) -> list[str]:
        notes = []
        if self.stale:
            notes.append("Stale: the kernels or trials have changed since these rows were made.")
        if self.experiment and (self.rows.outcome == replay.MISSING).any():
            notes += replay.gaps(self.experiment, self.axes)
        skipped = self.rows[self.rows.outcome == "skipped"]
        for why, same in skipped.groupby(skipped.get("detail", skipped.outcome), sort=False):
            more = f", and {len(same) - 1:,} more" * (len(same) > 1)
            notes.append(f"Skipped: {describe(dict(same.iloc[0][[*self.axes]]))}{more} ({why}).")
        return notes


class Sweeper:
    def __init__(self, case: Case, settings: Settings) -> None:
        self._case, self._settings = case, settings
        self._results = Path(settings.results or usual_results()).resolve()
        self._worker = Worker(case.kernels, faults=settings.faults)
        self._card = Card(settings.turns, self._worker.stop)
        self._loaded_hash = ""
        self.machines = store.load(self._results, case.name)

    def run(
        self, name: str, trial: Trial, given: dict[str, Any], progress: Callable[[int, int], None]
    ) -> Sweep:
        if not re.fullmatch(form.EXPERIMENT_NAME, name):
            raise BadInput(f"an experiment's name must be like a variable's, not {name!r}")
        axes = measuring.axis_values(given)
        points = measuring.grid(axes)
        hash_now = partial(self._case.source_hash, trial.cell_source)
        source_hash = hash_now()
        gpu = None if self._settings.replay or machine.lack("gpu") else machine.find_gpu()
        here = store.machine_name(gpu, self._settings.label)
        stored = replay.choose(self.machines, name, here, source_hash)
        if reason := reason_to_replay(trial, self._settings):
            return Sweep(replay.select(stored, points), axes, hash_now, stored, reason)

        if self._loaded_hash != (files := self._case.source_hash()):
            self._worker.stop()  # it has imported and compiled the files as they were
            self._loaded_hash = files
        started = time.monotonic() - self._card.waited
        rows = measuring.run(
            self._worker, trial, points, self._card, lambda done: progress(done, len(points))
        )
        if stored and all(row["outcome"] == "skipped" for row in rows):
            reason = rows[0].get("detail") or "every point was skipped"
            return Sweep(replay.select(stored, points), axes, hash_now, stored, reason)
        seconds = round(time.monotonic() - self._card.waited - started, 1)
        today = datetime.now(UTC).date().isoformat()
        keep = self._settings.store or (self._settings.routine and gpu)
        software = machine.software() if gpu or keep else {}
        parameters = {axis: replay.brief(values) for axis, values in axes.items()}
        live = store.Experiment(
            *form.encode(rows), parameters, today, source_hash, gpu, software, seconds
        )
        if keep:
            self._store(here, name, live)
        # Read back from the CSV, so that live and replayed rows have the same types.
        return Sweep(live.rows(), axes, hash_now, live)

    def _store(self, here: str, name: str, live: store.Experiment) -> None:
        folder = self._results / here / self._case.name
        try:
            store.save(folder, name, live)
        except OSError as error:
            raise BadInput(f"could not store {name} in {folder}: {error.strerror}") from None
        self.machines.setdefault(here, {})[name] = live


def reason_to_replay(trial: Trial, settings: Settings) -> str | None:
    if settings.replay:
        return "a replay was asked for"
    lacks = (machine.lack(need) for need in trial.needs if need != "faults")
    if reason := next(filter(None, lacks), None):
        return reason
    if "faults" in trial.needs and not settings.faults:
        return "it destroys its CUDA context and faults were not allowed"
    return None


def observed(rows: pd.DataFrame) -> pd.DataFrame:
    """The rows that ran. The gaps of the others no longer turn whole numbers into fractions."""
    ran = ~rows.outcome.isin(["skipped", replay.MISSING])
    if ran.all() or not ran.any():
        return rows[ran]
    rows = rows[ran].infer_objects()
    floats = rows.select_dtypes(float)
    whole = [
        name for name in floats if ((floats[name] % 1 == 0) & (floats[name].abs() < 2**53)).all()
    ]
    return rows.astype(dict.fromkeys(whole, int))


def older_columns_allowed(stale: bool) -> AbstractContextManager[None]:
    """Stale rows may lack a column that today's notebook reads. That must not end the run."""
    return suppress(AttributeError, KeyError) if stale else nullcontext()

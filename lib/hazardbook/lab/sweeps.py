"""A sweep's rows together with where they came from, and the choice to measure or replay."""

import re
import time
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import pandas as pd

from hazardbook.errors import BadInput
from hazardbook.gpu import machine
from hazardbook.lab import measuring
from hazardbook.lab.cases import Case, usual_results
from hazardbook.lab.trials import Trial
from hazardbook.lab.worker import Worker, describe
from hazardbook.records import format as form
from hazardbook.records import replay, store
from hazardbook.runs.settings import Settings


@dataclass(frozen=True)
class Sweep:
    rows: pd.DataFrame
    axes: list[str]
    source_hash: str  # of the files as they are now
    experiment: store.Experiment | None
    replayed_because: str | None = None

    @property
    def stale(self) -> bool:
        return self.experiment is not None and self.experiment.source_hash != self.source_hash

    @property
    def origin(self) -> str:
        """A sentence on who measured the rows, and when."""
        source = self.experiment
        if source is None:
            return f"Not run, because {self.replayed_because}, and no machine has recorded it."
        if source.gpu is None and not self.replayed_because:
            return "Computed live, with no GPU."
        if self.replayed_because:
            return f"Replayed from {source.stamp}, because {self.replayed_because}."
        return f"Measured on {source.stamp}."

    @property
    def warnings(self) -> list[str]:
        notes = []
        if self.stale:
            notes.append("Stale: the kernels or trials have changed since these rows were made.")
        for outcome, label in ((replay.MISSING, "Missing, never recorded"), ("skipped", "Skipped")):
            gaps = self.rows[self.rows.outcome == outcome]
            if len(gaps) and self.experiment:
                first: Any = gaps.iloc[0]
                why = f" ({first.detail})" if outcome == "skipped" and "detail" in gaps else ""
                more = f", and {len(gaps) - 1:,} more points" if len(gaps) > 1 else ""
                notes.append(f"{label}: {describe(dict(first[self.axes]))}{more}{why}.")
        return notes


class Sweeper:
    def __init__(self, case: Case, settings: Settings) -> None:
        self._case, self._settings = case, settings
        self._results = Path(settings.results or usual_results()).resolve()
        self._worker = Worker(case.kernels, faults=settings.faults)
        self._loaded_hash = ""
        self.machines = store.load(self._results, case.name)

    def run(self, name: str, trial: Trial, given: dict[str, Any]) -> Sweep:
        if not re.fullmatch(form.EXPERIMENT_NAME, name):
            raise BadInput(f"an experiment's name must be like a variable's, not {name!r}")
        axes = measuring.axis_values(given)
        points = measuring.grid(axes)
        source_hash = self._case.source_hash(trial.cell_source)
        gpu = None if self._settings.replay else machine.find_gpu()
        here = store.machine_name(gpu, self._settings.label)
        if reason := self._reason_to_replay(trial):
            stored = replay.choose(self.machines, name, here, source_hash)
            return Sweep(replay.select(stored, points), list(axes), source_hash, stored, reason)

        if self._loaded_hash != (files := self._case.source_hash()):
            self._worker.stop()  # it has imported and compiled the files as they were
            self._loaded_hash = files
        started = time.monotonic()
        csv, text_columns = form.encode(measuring.run(self._worker, trial, points, name))
        seconds = round(time.monotonic() - started, 1)
        today = datetime.now(UTC).date().isoformat()
        keep = self._settings.store or (self._settings.routine and gpu)
        software = machine.software() if gpu or keep else {}
        parameters = {axis: _brief(values) for axis, values in axes.items()}
        live = store.Experiment(
            csv, text_columns, parameters, today, source_hash, gpu, software, seconds
        )
        if keep:
            self._store(here, name, live)
        # Read back from the CSV, so that live and replayed rows have the same types.
        return Sweep(live.rows(), list(axes), source_hash, live)

    def _store(self, here: str, name: str, live: store.Experiment) -> None:
        folder = self._results / here / self._case.name
        try:
            store.save(folder, name, live)
        except OSError as error:
            raise BadInput(f"could not store {name} in {folder}: {error.strerror}") from None
        self.machines.setdefault(here, {})[name] = live

    def _reason_to_replay(self, trial: Trial) -> str | None:
        if self._settings.replay:
            return "a replay was asked for"
        lacks = (machine.lack(need) for need in trial.needs if need != "faults")
        if reason := next(filter(None, lacks), None):
            return reason
        if "faults" in trial.needs and not self._settings.faults:
            return "it destroys its CUDA context and faults were not allowed"
        return None


def _brief(values: list[Any]) -> list[Any] | dict[str, int]:
    """A long run of consecutive integers is recorded by its ends."""
    first = values[0]
    if (
        len(values) > 8
        and isinstance(first, int)
        and values == [*range(first, first + len(values))]
    ):
        return {"from": first, "to": values[-1]}
    return values


def observed(rows: pd.DataFrame) -> pd.DataFrame:
    return rows[~rows.outcome.isin(["skipped", replay.MISSING])]


def older_columns_allowed(stale: bool) -> AbstractContextManager[None]:
    """Stale rows may lack a column that today's notebook reads. That must not end the run."""
    return suppress(AttributeError, KeyError) if stale else nullcontext()

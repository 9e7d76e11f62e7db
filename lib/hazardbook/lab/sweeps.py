"""Sweeps: running a trial at many points or replaying its stored rows, and saying which it was."""

import re
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any, Self, TypeVar

import pandas as pd

from hazardbook.errors import BadInput, CouldNotCheck
from hazardbook.gpu import machine
from hazardbook.gpu.observing import Row
from hazardbook.lab import dependencies, measuring, versions
from hazardbook.lab.cases import Case, default_results
from hazardbook.lab.concurrency import GpuLock
from hazardbook.lab.references import remember_used
from hazardbook.lab.renamed import recorded_name
from hazardbook.lab.settings import RunSettings
from hazardbook.lab.staleness import TrialCode
from hazardbook.lab.trials import Trial
from hazardbook.lab.worker import Worker, describe
from hazardbook.records import format as form
from hazardbook.records import machines, replay, store
from hazardbook.streams.capture import native

T = TypeVar("T")


@dataclass(frozen=True)
class Sweep:
    """The rows of one trial at many points, with the experiment that they came from."""

    rows: pd.DataFrame
    axes: dict[str, list[Any]]
    code: TrialCode
    recorded_columns: frozenset[str]  # that any machine's rows of this sweep have
    experiment: store.Experiment | None  # None if it cannot run here and nobody has recorded it
    replayed_because: str | None = None

    def as_recorded_in(self, other: store.Experiment) -> Self:
        """The same sweep with all the rows that another machine recorded."""
        return replace(self, rows=other.rows(), experiment=other)

    def at_these_points(self, other: store.Experiment) -> Self:
        """The same sweep with another machine's rows, at the points that this one asked for."""
        rows = replay.select(other, measuring.grid(self.axes))
        return replace(self, rows=rows, experiment=other, replayed_because="")

    @property
    def why_stale(self) -> str:
        return self.code.why_stale(self.experiment) if self.experiment else ""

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
        if why := self.why_stale:
            notes.append(f"Stale: {why} since these rows were made.")
        if self.experiment and (self.rows.outcome == replay.MISSING).any():
            notes += replay.gaps(self.experiment, self.axes)
        skipped = self.rows[self.rows.outcome == "skipped"]
        for why, same in skipped.groupby(skipped.get("detail", skipped.outcome), sort=False):
            more = f", and {len(same) - 1:,} more" * (len(same) > 1)
            notes.append(f"Skipped: {describe(dict(same.iloc[0][[*self.axes]]))}{more} ({why}).")
        return notes


class ColumnNotRecorded(Exception):
    """A function read a column that the trial returns today, but that its stale rows lack."""


def call_on_rows(function: Callable[[], T], sweeps: Mapping[str, Sweep]) -> T:
    """Call a claim's or an exhibit's function, and tell an older record from a mistyped column.

    A column counts as mistyped unless another record has it, or the trial's code names it.
    """
    try:
        return function()
    except (AttributeError, KeyError, ValueError, pd.errors.UndefinedVariableError) as error:
        for name, sweep in sweeps.items():
            if sweep.why_stale:
                lacking = (sweep.recorded_columns | sweep.code.columns()) - {*sweep.rows}
                for column in sorted(c for c in lacking if _is_about(error, c)):
                    why = f"The stale rows of {name} do not have the column {column}."
                    raise ColumnNotRecorded(why) from error
        raise


def _is_about(error: Exception, column: str) -> bool:
    """pandas quotes the name of a column that it lacks, except when it groups."""
    return f"'{column}'" in str(error) or str(error) == f"'Column not found: {column}'"


class SweepRunner:
    """Runs a case's sweeps. Each is measured in a worker and perhaps stored, or is replayed."""

    def __init__(self, case: Case, settings: RunSettings) -> None:
        self._case, self._settings = case, settings
        self._results = Path(settings.results or default_results()).resolve()
        self._worker = Worker(case.kernels, faults=settings.faults)
        self._lock = GpuLock(settings.lock_folder, self._worker.stop)
        self._loaded_hash = ""
        self.machines = store.load(self._results, case.name, case.shipped_records)

    def run(
        self, name: str, trial: Trial, given: dict[str, Any], progress: Callable[[int, int], None]
    ) -> Sweep:
        if not re.fullmatch(form.EXPERIMENT_NAME, name):
            raise BadInput(
                f"a sweep's name must be a letter and then letters, digits or _, not {name!r}"
            )
        axes = measuring.axis_values(given)
        points = measuring.grid(axes)
        code = TrialCode(self._case, trial)
        gpu = None if self._settings.replay or machine.lack("gpu") else machine.find_gpu()
        recorded_as = recorded_name(self._case, self.machines, name, trial, code, points)
        stored = replay.choose(self.machines, recorded_as, self._own_machine(gpu), code.why_stale)
        sweep = partial(Sweep, axes=axes, code=code, recorded_columns=self._columns(name))
        if reason := reason_to_replay(trial, self._settings):
            return sweep(replay.select(stored, points), experiment=stored, replayed_because=reason)

        self._restart_worker_after_an_edit()
        source_hash, started = code.source_hash(), time.monotonic() - self._lock.waited
        if code.parts & versions.WITH_THE_RECORDER:
            with suppress(CouldNotCheck):  # the trial meets the same error, and reports it
                native.compiled()  # or else the worker would compile it with the card locked
        rows = measuring.run(
            self._worker, trial, points, self._lock, lambda done: progress(done, len(points))
        )
        if stored and all(row["outcome"] == "skipped" for row in rows):
            reason = rows[0].get("detail") or "every point was skipped"
            return sweep(replay.select(stored, points), experiment=stored, replayed_because=reason)
        seconds = round(time.monotonic() - self._lock.waited - started, 1)
        today = datetime.now(UTC).date().isoformat()
        keep = self._settings.store or (self._settings.usual_parameters and gpu)
        software = machine.software() if gpu or keep else {}
        parameters = {axis: replay.abbreviated(values) for axis, values in axes.items()}
        inputs = code.inputs(self._worker.files_used)
        remember_used(self._case, inputs.files)
        made = parameters, today, source_hash, gpu, software, seconds, inputs, trial.name
        csv, text_columns = form.encode(rows)
        live = store.Experiment(csv, text_columns, *made)
        if keep:
            self._store(name, live)
        # Read back from the CSV, so that live and replayed rows have the same types.
        return sweep(live.rows(), experiment=live, recorded_columns=self._columns(name, live))

    def measure(self, trial: Trial, points: list[Row]) -> list[Row]:
        """Run a trial as a sweep would, but store nothing."""
        return measuring.run(self._worker, trial, points, self._lock)

    def _restart_worker_after_an_edit(self) -> None:
        """The worker has imported and compiled the files as they were."""
        used, source_hash = self._worker.files_used, self._case.source_hash()
        edited = any(dependencies.digest(path) != then for path, then in used.items())
        if edited or source_hash != self._loaded_hash:
            self._worker.stop()
            used.clear()
            self._loaded_hash = source_hash

    def _columns(self, name: str, *more: store.Experiment) -> frozenset[str]:
        stored = [record[name] for record in self.machines.values() if name in record]
        return frozenset(column for each in (*stored, *more) for column in each.columns)

    def _own_machine(self, gpu: machine.Gpu | None) -> str:
        """The folder with this machine's earlier records, which a replay prefers."""
        usual = machines.machine_name(gpu, self._settings.label)
        if self._settings.machine or not gpu:
            return self._settings.machine or usual
        return machines.owned(self._results, usual, machine.software()) or usual

    def _store(self, name: str, live: store.Experiment) -> None:
        usual = machines.machine_name(live.gpu, self._settings.label)
        try:
            here = self._settings.machine or machines.claim(self._results, usual, live.software)
            store.save(self._results / here / self._case.name, name, live)
        except OSError as error:
            raise BadInput(f"could not store {name} in {self._results}: {error.strerror}") from None
        self.machines.setdefault(here, {})[name] = live


def reason_to_replay(trial: Trial, settings: RunSettings) -> str | None:
    """Why the trial cannot be measured in this run, or None if it can."""
    if settings.replay:
        return "this run uses only stored measurements"
    lacks = (machine.lack(need) for need in trial.needs if need != "faults")
    if reason := next(filter(None, lacks), None):
        return reason
    if "faults" in trial.needs and not settings.faults:
        return "it destroys its CUDA context and faults were not allowed"
    return None


def observed(rows: pd.DataFrame) -> pd.DataFrame:
    """The rows that really ran. Integer columns that the other rows made floats are restored."""
    ran = ~rows.outcome.isin(["skipped", replay.MISSING])
    if ran.all() or not ran.any():
        return rows[ran]
    rows = rows[ran].infer_objects()
    floats = rows.select_dtypes(float)
    whole = [
        name for name in floats if ((floats[name] % 1 == 0) & (floats[name].abs() < 2**53)).all()
    ]
    return rows.astype(dict.fromkeys(whole, int))

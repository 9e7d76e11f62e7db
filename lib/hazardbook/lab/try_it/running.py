"""Choosing where a "Try it" cell runs: in the emulator, on the GPU, or from a record."""

import inspect
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from hazardbook.errors import BadInput, RunFailed
from hazardbook.gpu import cache, machine
from hazardbook.gpu.observing import Row
from hazardbook.lab import dependencies, measuring
from hazardbook.lab.cases import SHIPPED, Case, package_hash
from hazardbook.lab.provenance import Provenance
from hazardbook.lab.settings import RunSettings
from hazardbook.lab.sweeps import SweepRunner, reason_to_replay
from hazardbook.lab.trials import Trial
from hazardbook.lab.try_it import showing
from hazardbook.lab.try_it.cell import EMULATOR_OPTIONS, CellFunction
from hazardbook.lab.try_it.results import EmulatedRun
from hazardbook.lab.try_it.showing import ShownPoint
from hazardbook.lab.worker import Worker, describe
from hazardbook.records.replay import MISSING

MAX_POINTS = 8
EDITED = (
    "The cell or a file of its case was edited, and was never recorded as it is now. An edit needs "
    "a GPU to take effect."
)
OVERRIDE = (
    "To launch it anyway on a card of your own, pass faults=True to open_case, or --faults to a "
    "run with changed parameters. A hang or a fault then destroys the CUDA context, and leaves a "
    "line in the driver's log."
)


@dataclass(frozen=True)
class TryItCell:
    """One run of a function under `@lab.try_it`, at each combination of the axes."""

    case: Case
    settings: RunSettings
    runner: SweepRunner
    provenance: Provenance
    function: Callable[..., Any]
    axes: dict[str, Any]
    needs_gpu_for: str  # what the bug needs that the emulator does not model, or ""
    needs: Sequence[str]
    timeout: float

    def run(self) -> None:
        code, points = CellFunction.of(self.function), self._points()
        trial = Trial(self.function, self.needs, fresh=True, timeout=self.timeout)
        trial = replace(trial, needs=[*dict.fromkeys(["gpu", *trial.needs])])
        if self.needs_gpu_for:
            self._measure_or_replay(trial, code, points)
        elif lack := machine.lack("nvrtc"):
            showing.show_points([], warnings=[f"This cell was not run, because {lack}."])
        else:
            self._emulate_and_launch(trial, code, points)

    @property
    def _is_overridden(self) -> bool:
        """Whether to launch what is unsafe too. The book's full run has only its listed faults."""
        is_the_book = self.settings.usual_parameters and self.case.root == SHIPPED
        return self.settings.faults and ("faults" in self.needs or not is_the_book)

    def _points(self) -> list[Row]:
        points = measuring.grid(measuring.axis_values(self.axes))
        signature, first = inspect.signature(self.function), points[0]
        passed = {
            n: first[n] for n in first if n in signature.parameters or n not in EMULATOR_OPTIONS
        }
        try:
            signature.bind(**passed)
        except TypeError as error:
            name = self.function.__name__
            raise BadInput(
                f"lab.try_it(...) does not fit the arguments of {name}: {error}"
            ) from None
        if len(points) > MAX_POINTS:
            raise BadInput(f"lab.try_it runs at most {MAX_POINTS} points, not {len(points):,}")
        for name, value in (item for point in points for item in point.items()):
            if name in EMULATOR_OPTIONS and not isinstance(value, int):
                raise BadInput(f"{name} must be a whole number, not {value!r}")
        return points

    def _emulate_and_launch(self, trial: Trial, code: CellFunction, points: list[Row]) -> None:
        runs = self._emulated(code, points)
        shown = [ShownPoint(point, run) for point, run in zip(points, runs, strict=True)]
        for point, run in zip(points, runs, strict=True):
            if run.error:
                showing.show_points(shown)
                raise RunFailed(
                    f"the cell failed in the emulator at {describe(point)}\n{run.error}"
                )
        for each, run in zip(shown, runs, strict=True):
            each.held_back = "" if self._is_overridden else run.danger or run.doubt
        if reason := reason_to_replay(trial, self.settings):
            showing.show_points(shown, [f"It ran only in the emulator, because {reason}."])
            return
        origins = []
        if safe := [each for each in shown if not each.held_back]:
            trial = self._launching(trial, code, points, runs)
            rows = self.runner.measure(trial, [each.point for each in safe])
            for each, row in zip(safe, rows, strict=True):
                each.take(row, "on the GPU")
            if any(each.measured for each in safe) and (gpu := machine.find_gpu()):
                origins.append(f"The GPU is {gpu.name}.")
        showing.show_points(shown, origins + [OVERRIDE] * any(each.held_back for each in shown))

    def _measure_or_replay(self, trial: Trial, code: CellFunction, points: list[Row]) -> None:
        """For a bug that the emulator cannot show. It only vets the kernels, as far as it can."""
        why = f"This bug needs {self.needs_gpu_for}, which the emulator does not model."
        shown = [ShownPoint(point, is_only_vetted=True) for point in points]
        if not reason_to_replay(trial, self.settings):
            runs = self._emulated(code, points)
            for each, run in zip(shown, runs, strict=True):
                each.emulated, each.held_back = run, "" if self._is_overridden else run.danger
            if any(each.held_back for each in shown):
                for each in shown:
                    each.held_back = each.held_back or "another of the cell's points is unsafe"
                showing.show_points(shown, [why, OVERRIDE])
                return
            trial = self._launching(trial, code, points, runs)
        sweep = self.runner.run(self.function.__name__, trial, self.axes, lambda *_: None)
        rows = sweep.rows[sweep.rows.outcome != MISSING].fillna("").to_dict("records")
        if rows and not sweep.why_stale:
            for each in shown:
                for row in rows:
                    if all(row[axis] == value for axis, value in each.point.items()):
                        where = "replayed" if sweep.replayed_because else "on the GPU"
                        each.take({str(name): value for name, value in row.items()}, where)
            override = [OVERRIDE] * any(each.held_back for each in shown)
            absent = [warning for warning in sweep.warnings if warning.startswith("Missing")]
            origins, _ = self.provenance.of([sweep])
            showing.show_points(shown, [why, *origins, *override], absent)
            return
        if not machine.lack("nvrtc"):
            for each, run in zip(shown, self._emulated(code, points), strict=True):
                each.emulated, each.held_back = run, run.danger
        absence = EDITED if sweep.why_stale else "The cell was never recorded with these values."
        not_run = f"It was not run, because {sweep.replayed_because}."
        showing.show_points(shown, [why], [f"{absence} {not_run}"])

    def _launching(
        self, trial: Trial, code: CellFunction, points: list[Row], runs: list[EmulatedRun]
    ) -> Trial:
        """The trial that runs the function on the GPU, held to the launches that were emulated."""
        overlapping = bool(self.needs_gpu_for)
        launches = [None if self._is_overridden else run.launches for run in runs]

        def on_the_gpu(**point: Any) -> Row:
            from hazardbook.lab.try_it.launching import LaunchGuard, row_from_gpu

            guard = LaunchGuard(
                launches[points.index(point)], overlapping, point.get("shared_fill")
            )
            return row_from_gpu(code, point, guard)

        def warm_up() -> None:
            from hazardbook.lab.try_it.launching import start_the_compilers

            start_the_compilers(with_numba="from numba import" in code.text)

        return replace(trial, job=on_the_gpu, warm_up=warm_up)

    def _emulated(self, code: CellFunction, points: list[Row]) -> list[EmulatedRun]:
        """Each point's run, from the cache or else from a new worker that serves only this cell."""

        scratch = TemporaryDirectory()
        folder = Path(scratch.name)

        def in_the_emulator(**point: Any) -> Row:
            from hazardbook.lab.try_it.emulating import emulated_run

            return {"run": emulated_run(code, point, folder).as_json()}

        worker, trial = Worker(self.case.kernels), Trial(in_the_emulator, (), timeout=self.timeout)
        software = package_hash(), self.case.source_hash(), machine.software()

        def at(point: Row) -> EmulatedRun:
            key = "emulated", code, point, software
            stored = json.loads(cache.recall(key) or "null")
            if stored and not dependencies.changed(stored["helpers"], self.case.root):
                return EmulatedRun.from_json(stored["run"])
            if (reply := worker.run(trial, point)).context_lost:
                late = f"the emulator did not finish within {self.timeout:g} s"
                return EmulatedRun("skipped", f"It was stopped, because {late}.", danger=late)
            run, used = EmulatedRun.from_json(reply.rows[0]["run"]), worker.files_used.items()
            if not run.error:  # which may be about a file that is missing
                helpers = {dependencies.name_of(path, self.case.root): then for path, then in used}
                cache.keep(key, json.dumps({"run": run.as_json(), "helpers": helpers}).encode())
            return run

        with scratch:
            try:
                return [*map(at, points)]
            finally:
                worker.stop()

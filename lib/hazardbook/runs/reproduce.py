"""`hazardbook reproduce`: check everything, run each notebook, write the reports."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from nbformat import NotebookNode

from hazardbook.errors import BadInput, RunFailed
from hazardbook.gpu import machine
from hazardbook.lab import trials
from hazardbook.lab.cases import Case, all_cases, cases_in, find_case, usual_results
from hazardbook.records import store
from hazardbook.reports import pages
from hazardbook.reports.chapter import Chapter
from hazardbook.runs import execute, parameters
from hazardbook.runs.settings import Settings

Say = Callable[[str], None]


@dataclass(frozen=True)
class Plan:
    changes: dict[Case, dict[str, Any]]  # each case to run, with its changed parameters
    results: Path
    settings: Settings

    def keeps(self, case: Case) -> bool:
        return self.settings.store or not self.changes[case]


def checked_plan(names: Sequence[str], given: dict[str, Any], settings: Settings) -> Plan:
    """Bad input is refused here, before anything changes."""
    results = Path(settings.results or usual_results())
    cases = [find_case(name) for name in names or (case.name for case in all_cases())]
    notebooks = {case: _checked_notebook(case) for case in cases}
    parameters.refuse_unknown(given, list(notebooks.values()))
    changes = {case: parameters.changes(notebook, given) for case, notebook in notebooks.items()}
    if not next(folder for folder in (results, *results.parents) if folder.exists()).is_dir():
        raise BadInput(f"{results} cannot be a folder: a file is in the way")
    if cases_in(results):
        raise BadInput(f"results in {results} would overwrite the cases' own notebooks")
    for case in cases:
        store.load(results, case.name)
    _stored_chapters(results, but=cases)
    return Plan(changes, results, replace(settings, results=str(results.resolve())))


def _checked_notebook(case: Case) -> NotebookNode:
    trials.functions(case.trials)  # refuses a syntax error
    notebook = execute.read(case.notebook)
    if any("injected-parameters" in cell.metadata.get("tags", []) for cell in notebook.cells):
        raise BadInput(
            f"{case.notebook} has a cell tagged injected-parameters, left by an earlier run; "
            "move its values into the parameters cell, and delete it"
        )
    return notebook


def reproduce(plan: Plan, say: Say, problems: Sequence[str] = ()) -> list[str]:
    """Run the plan and write its reports. Return what went wrong, with the earlier `problems`."""
    problems = list(problems)
    for folder in store.misplaced(plan.results):
        say(f"Not read: {folder}. Records belong in {plan.results}/MACHINE/CASE/, with a run.json.")
    for case, chapter in run(plan, say):
        if chapter is None:
            problems.append(f"The {case.name} notebook failed in the latest run.")
        elif plan.keeps(case):
            pages.write_chapter(chapter, plan.results)
        else:
            explored = replace(chapter, stem=chapter.stem + pages.EXPLORED)
            page = pages.write_chapter(explored, plan.results)
            say(f"  The parameters were changed, so no records were stored (see --store): {page}")
    say(f"Reports: {pages.write_index(_stored_chapters(plan.results), problems, plan.results)}")
    return problems


def run(plan: Plan, say: Say) -> Iterator[tuple[Case, Chapter | None]]:
    """Execute each notebook, which stores its records. One that fails gives None."""
    say(_what_will_happen(plan.settings))
    for case, changes in plan.changes.items():
        started = time.monotonic()
        try:
            chapter = execute.execute(case, changes, replace(plan.settings, routine=not changes))
        except RunFailed as failure:
            say(f"{case.name}: failed: {failure}")
            yield case, None
        else:
            say(f"{case.name}: {_tally(chapter)}, in {time.monotonic() - started:.0f} s")
            yield case, chapter


def _what_will_happen(settings: Settings) -> str:
    if settings.replay:
        return "Replaying stored rows; nothing is measured."
    if not machine.has_cuda_packages():
        return f"Replaying stored rows, because {machine.NO_CUDA}."
    if not (gpu := machine.find_gpu()):
        return "There is no GPU here: the compiler runs live, and GPU measurements are replayed."
    faults = "included" if settings.faults else "replayed (--faults runs them)"
    return (
        f"Measuring on {gpu.name}, as {store.machine_name(gpu, settings.label)}. "
        f"Trials that destroy their CUDA context are {faults}."
    )


def _stored_chapters(results: Path, but: Sequence[Case] = ()) -> list[Chapter]:
    paths = (results / "notebooks" / case.notebook.name for case in all_cases() if case not in but)
    return [Chapter(path.stem, execute.read(path)) for path in paths if path.exists()]


def _tally(chapter: Chapter) -> str:
    verdicts = [claim.shown.verdict for claim in chapter.claims()]
    counts = [f"{verdicts.count(verdict)} {verdict}" for verdict in sorted(set(verdicts))]
    stale = any(claim.shown.stale for claim in chapter.claims())
    return (", ".join(counts) or "no claims") + (" (some from stale rows)" if stale else "")

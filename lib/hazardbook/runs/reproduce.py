"""`hazardbook reproduce`: check everything, run each notebook, write the reports."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from nbformat import NotebookNode

from hazardbook.errors import BadInput, RunFailed
from hazardbook.gpu import machine
from hazardbook.lab import trials
from hazardbook.lab.cases import Case, all_cases, cases_in, find_case, usual_results
from hazardbook.records import store
from hazardbook.reports import judged, pages
from hazardbook.reports.chapter import Chapter
from hazardbook.runs import notebooks, parameters
from hazardbook.runs.execute import execute
from hazardbook.runs.settings import Settings

Say = Callable[[str], None]


@dataclass(frozen=True)
class Plan:
    changes: dict[Case, dict[str, Any]]  # each case to run, with its changed parameters
    unusual: dict[Case, list[str]]  # those, given or saved, that make it an exploration
    results: Path
    settings: Settings

    def keeps(self, case: Case) -> bool:
        return self.settings.store or not self.unusual[case]


def checked_plan(names: Sequence[str], given: dict[str, Any], settings: Settings) -> Plan:
    """Bad input is refused here, before anything changes."""
    results = Path(settings.results or usual_results())
    cases = [find_case(name) for name in names or (case.name for case in all_cases())]
    sources = {case: _checked_notebook(case) for case in cases}
    parameters.refuse_unknown(given, list(sources.values()))
    changes = {case: parameters.changes(notebook, given) for case, notebook in sources.items()}
    unusual = {case: parameters.unusual(case, sources[case], changes[case]) for case in cases}
    written = [results, results / "html", results / "notebooks"]
    gpu = None if settings.replay or machine.lack("gpu") else machine.find_gpu()
    if gpu or settings.store:
        written += [results / store.machine_name(gpu, settings.label) / case.name for case in cases]
    for folder in written:
        _require_writable(folder)
    if cases_in(results):
        raise BadInput(f"results in {results} would overwrite the cases' own notebooks")
    for case in cases:
        store.load(results, case.name)
    _stored_chapters(results, but=cases)
    return Plan(changes, unusual, results, replace(settings, results=str(results.resolve())))


def _require_writable(folder: Path) -> None:
    nearest = next(each for each in (folder, *folder.parents) if each.exists())
    if not nearest.is_dir():
        raise BadInput(f"{folder} cannot be a folder: a file is in the way")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise BadInput(f"{nearest} is read-only; name another folder with --results")


def _checked_notebook(case: Case) -> NotebookNode:
    trials.declared(case.trials)  # refuses a syntax error
    notebook = notebooks.read(case.notebook)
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
            pages.write_notebook(chapter, plan.results / "notebooks")
        else:
            explored = replace(chapter, stem=chapter.stem + pages.EXPLORED)
            pages.write_notebook(explored, plan.results / "notebooks")
            page, names = (
                pages.write_page(explored, [], plan.results),
                ", ".join(plan.unusual[case]),
            )
            say(f"  With unusual values of {names}, no records were stored (see --store): {page}")
    say(f"Reports: {pages.write_book(_stored_chapters(plan.results), problems, plan.results)}")
    return problems


def run(plan: Plan, say: Say) -> Iterator[tuple[Case, Chapter | None]]:
    """Execute each notebook, which stores its records. One that fails gives None."""
    say(_what_will_happen(plan.settings))
    jobs = {
        case: (changes, replace(plan.settings, routine=not plan.unusual[case]))
        for case, changes in plan.changes.items()
    }
    before = {case: judged.keys(case, plan.results) for case in jobs if not plan.changes[case]}
    with closing(execute(jobs)) as notebooks_ending:
        for case, result, seconds in notebooks_ending:
            if isinstance(result, RunFailed):
                say(f"{case.name}: failed: {result}")
                yield case, None
                continue
            say(f"{case.name}: {_tally(result)}, in {seconds:.0f} s")
            if case in before:
                judged.remember(result, before[case], judged.keys(case, plan.results))
            yield case, result


def _what_will_happen(settings: Settings) -> str:
    if settings.replay:
        return "Replaying stored rows; nothing is measured."
    if not machine.has_cuda_packages():
        return f"Replaying stored rows, because {machine.NO_CUDA}."
    if (reason := machine.lack("gpu")) or not (gpu := machine.find_gpu()):
        return f"The compiler runs live, and GPU measurements are replayed, because {reason}."
    faults = "included" if settings.faults else "replayed (--faults runs them)"
    return (
        f"Measuring on {gpu.name}, as {store.machine_name(gpu, settings.label)}. "
        f"Trials that destroy their CUDA context are {faults}."
    )


def _stored_chapters(results: Path, but: Sequence[Case] = ()) -> list[Chapter]:
    """Each chapter as it last ran here, or else as it was published."""
    chapters = []
    for case in (case for case in all_cases() if case not in but):
        paths = (results / folder / case.notebook.name for folder in ("notebooks", pages.PUBLISHED))
        if path := next(filter(Path.exists, paths), None):
            chapters.append(Chapter(path.stem, notebooks.read(path)))
    return chapters


def _tally(chapter: Chapter) -> str:
    verdicts = [claim.shown.verdict for claim in chapter.claims()]
    counts = [f"{verdicts.count(verdict)} {verdict}" for verdict in sorted(set(verdicts))]
    stale = any(claim.shown.stale for claim in chapter.claims())
    return (", ".join(counts) or "no claims") + (" (some from stale rows)" if stale else "")

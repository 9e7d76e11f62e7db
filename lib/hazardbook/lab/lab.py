"""The object that `open_case` returns."""

import base64
import inspect
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from typing import Any

import pandas as pd
from IPython.display import DisplayHandle, display

from hazardbook.errors import BadInput
from hazardbook.lab import claims, figures, listings
from hazardbook.lab.cases import Case
from hazardbook.lab.claims import Claim, Judgement
from hazardbook.lab.judging import Judge, judge_each_machine, judge_shown
from hazardbook.lab.markup import fragment
from hazardbook.lab.sweeps import Sweep, Sweeper, observed, older_columns_allowed
from hazardbook.lab.trials import Trial, Trials
from hazardbook.runs.settings import Settings


class Lab:
    """Runs a case's sweeps, and shows what they mean.

    `claim`, `figure` and `table` decorate a function whose arguments are named after sweeps.
    It receives their observed rows, and what it makes is captioned with where they came from.
    """

    def __init__(self, case: Case, settings: Settings) -> None:
        self.trials: Any = Trials(case.trials)
        self._case, self._draw = case, settings.draw
        self._sweeper = Sweeper(case, settings)
        self._sweeps: dict[str, Sweep] = {}
        self._claims: dict[str, Claim] = {}
        self._summary: DisplayHandle | None = None

    def sweep(self, name: str, trial: Trial | Callable[..., Any], /, **axes: Any) -> pd.DataFrame:
        """Run `trial` at every combination of the axes, or replay the stored rows."""
        sweep = self._sweeps[name] = self._sweeper.run(name, Trial.of(trial), axes)
        count = f"{name}: {len(sweep.rows):,} row{'s' * (len(sweep.rows) != 1)}."
        note = fragment("caption", [count, sweep.origin], sweep.warnings)
        _show(note, " ".join([count, sweep.origin, *sweep.warnings]), metadata={"sweep": name})
        return sweep.rows.copy()

    def trial(self, **options: Any) -> Callable[[Callable[..., Any]], Trial]:
        """`rig.trial` for a trial written in a cell, without importing a GPU library here."""
        return lambda function: Trial(function, **options)

    def summary(self) -> None:
        """Show the notebook's claims and verdicts here. It fills as later cells judge them."""
        self._summary = display(self._summary_bundle(), raw=True, display_id=True)

    def claim(self, text: str, *, evidence: str, reported: str = "") -> Callable[[Judge], None]:
        """Judge `text` with a function that returns a verdict and a supporting sentence."""
        if evidence not in claims.EVIDENCE:
            raise BadInput(f"evidence must be one of {', '.join(claims.EVIDENCE)}")

        def decorate(judge: Judge) -> None:
            sweeps = self._sweeps_for(judge)
            shown: Judgement = judge_shown(judge, sweeps)
            machines = judge_each_machine(judge, sweeps, self._sweeper.machines)
            claim = self._claims[text] = Claim(text, reported, evidence, shown, machines)
            html = fragment("claim", claim, *_provenance(sweeps))
            _show(html, _plain(claim), {claims.MIME_TYPE: asdict(claim)})
            if self._summary:
                self._summary.update(self._summary_bundle(), raw=True)

        return decorate

    def figure(
        self, alt: str, *, panels: int = 1, height: float = 3.6
    ) -> Callable[[Callable[..., str]], None]:
        """Draw with a function that takes the axes first, and returns the finding as a title."""

        def show(plot: Callable[..., str], /, **rows: pd.DataFrame) -> None:
            png, title = figures.draw(lambda axes: plot(axes, **rows), panels, height)
            display(
                {"image/png": base64.b64encode(png).decode(), "text/plain": title},
                metadata={"image/png": {"alt": alt, "width": figures.WIDTH_PIXELS}},
                raw=True,
            )

        def decorate(plot: Callable[..., str]) -> None:
            if self._draw:
                _captioned(partial(show, plot), self._sweeps_for(plot, skip=1))

        return decorate

    def table(self, tabulate: Callable[..., pd.DataFrame]) -> None:
        """Show the DataFrame that a function makes, without its index."""

        def show(**rows: pd.DataFrame) -> None:
            frame = tabulate(**rows)
            cells = frame.astype(object).fillna("").map(_cell).to_numpy()
            _show(fragment("table", frame.columns, cells), frame.to_string(index=False))

        _captioned(show, self._sweeps_for(tabulate))

    def show(self, file: str, name: str, *, against: str | None = None) -> None:
        """List a function from the case's folder, marking lines that `against` does not have."""
        path = self._case.kernels / file
        code = listings.definition(path, name)
        other = against and listings.definition(path, against).replace(against, name)
        language = "python" if path.suffix == ".py" else "cuda"
        title = f"kernels/{self._case.name}/{file}"
        _show(listings.html(title, code, language, against=other), code)

    def listing(self, excerpt: Callable[..., tuple[str, str]]) -> None:
        """Show recorded text, such as compiler output, from a function: (title, text)."""

        def show(**rows: pd.DataFrame) -> None:
            title, text = excerpt(**rows)
            _show(listings.html(title, text, "text"), text)

        _captioned(show, self._sweeps_for(excerpt))

    def _sweeps_for(self, function: Callable[..., Any], skip: int = 0) -> dict[str, Sweep]:
        names = list(inspect.signature(function).parameters)[skip:]
        if unknown := [name for name in names if name not in self._sweeps]:
            raise BadInput(f"no sweep is named {unknown[0]!r}; run the cell that makes it first")
        return {name: self._sweeps[name] for name in names}

    def _summary_bundle(self) -> dict[str, str]:
        judged = list(self._claims.values())
        plain = "\n".join(map(_plain, judged))
        html = fragment("summary", judged, claims.machines(judged))
        return {"text/html": html, "text/plain": plain}


def _provenance(sweeps: dict[str, Sweep]) -> tuple[list[str], list[str]]:
    """The distinct origins and warnings. Origins are named when they differ."""
    origins: dict[str, list[str]] = {}
    for name, sweep in sweeps.items():
        origins.setdefault(sweep.origin, []).append(name)
    named = [f"{', '.join(names)}: {origin}" for origin, names in origins.items()]
    warnings = dict.fromkeys(note for sweep in sweeps.values() for note in sweep.warnings)
    return named if len(origins) > 1 else list(origins), list(warnings)


def _captioned(show: Callable[..., None], sweeps: dict[str, Sweep]) -> None:
    """Show something that is made from the sweeps' observed rows, and say where they are from."""
    rows = {name: observed(sweep.rows) for name, sweep in sweeps.items()}
    origins, warnings = _provenance(sweeps)
    absence = ["There are no rows to show here."]
    if not any(frame.empty for frame in rows.values()):
        with older_columns_allowed(any(sweep.stale for sweep in sweeps.values())):
            show(**rows)
            absence = []
    origins, warnings = origins or ["Calculated, not measured."], warnings + absence
    _show(fragment("caption", origins, warnings), " ".join(origins + warnings))


def _cell(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def _plain(claim: Claim) -> str:
    return f"{claim.shown.verdict}: {claim.text} {claim.shown.detail}"


def _show(html: str, plain: str, more: dict[str, Any] | None = None, **options: Any) -> None:
    display({"text/html": html, "text/plain": plain, **(more or {})}, raw=True, **options)

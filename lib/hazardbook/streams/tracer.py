"""`trace()`, which gives a program's driver calls to the detectors, and its result `Trace`."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import fields, replace
from typing import Any, TypeVar

from hazardbook.launches import KnownLaunch
from hazardbook.streams import acceptance
from hazardbook.streams.analysis import TraceResults
from hazardbook.streams.detectors.hazards import Hazard
from hazardbook.streams.detectors.legacy import LegacyStreamUse
from hazardbook.streams.detectors.unchecked import UncheckedWork
from hazardbook.streams.events import Work
from hazardbook.streams.judge_client import judged
from hazardbook.streams.report import TraceInterface, TraceSummary, as_text, what_is_unknown
from hazardbook.symbols import demangle

Reported = TypeVar("Reported", LegacyStreamUse, Hazard, UncheckedWork)


class Trace:
    """What a trace has found so far. `str()` of it is the report, and docs/trace.md its manual."""

    def __init__(self, data: bool, results: Callable[[], TraceResults]) -> None:
        self.follows_data, self._results = data, results
        self._accepted_ids: set[str] = set()
        self._last: tuple[TraceResults, TraceResults] | None = None  # as given, and as presented

    def accept(self, *ids: str) -> None:
        """Let unjudged pairs and unchecked work pass, by the ids that the report gives them.

        It may be called during the trace or after it. A hazard has no id, and cannot be accepted.
        """
        self._accepted_ids.update(map(acceptance.validated, ids))

    @property
    def work(self) -> int:
        """How many launches, copies and memsets were seen."""
        return self._results().work

    @property
    def findings(self) -> list[LegacyStreamUse]:
        """The lines whose work on the legacy stream is unordered with a non-blocking stream."""
        return list(self._presented().findings)

    @property
    def hazards(self) -> list[Hazard]:
        """The races, reuses, graphs with freed memory and overlaps that are certain."""
        return list(self._presented().hazards)

    @property
    def unjudged(self) -> list[Hazard]:
        """The pairs of work that may be hazards, apart from those that are accepted."""
        return [pair for pair in self._presented().unjudged if pair.id not in self._accepted_ids]

    @property
    def unchecked(self) -> list[UncheckedWork]:
        """The work whose use of memory is not known, apart from what is accepted."""
        return [each for each in self._presented().unchecked if each.id not in self._accepted_ids]

    @property
    def accepted(self) -> dict[str, bool]:
        """Each id that was given to `accept`, and whether it matches anything in this trace."""
        results = self._presented()
        present = {pair.id for pair in results.unjudged} | {each.id for each in results.unchecked}
        return {id: id in present for id in sorted(self._accepted_ids)}

    @property
    def not_followed(self) -> Counter[str]:
        """How often each call that the tracer does not understand was made, harmless or not."""
        return self._results().not_followed.copy()

    @property
    def launches(self) -> dict[str, list[KnownLaunch]]:
        """Each kernel's distinct launches, by its symbol, if the trace was asked to record them."""
        return self._results().launches

    @property
    def launches_left_out(self) -> Counter[str]:
        """For each kernel that had too many distinct launches, how many were not kept."""
        return self._results().launches_left_out

    @property
    def found(self) -> bool:
        """Whether a mistake was found for certain. The command then exits with status 1."""
        counted = (use.shares_data or not self.follows_data for use in self.findings)
        return bool(self.hazards) or any(counted)

    @property
    def incomplete(self) -> str | None:
        """Why a hazard may have been missed, or None. It gives the command status 2."""
        return what_is_unknown(self.work, self.unjudged, self.unchecked) or None

    @property
    def failed(self) -> bool:
        """Whether a mistake was found, no work was seen, or something could not be checked."""
        return self.found or bool(self.incomplete)

    def as_dict(self) -> dict[str, Any]:
        """What `hazardbook trace --json` writes."""
        return {
            "work": self.work,
            "findings": list(map(_as_json, self.findings)),
            "hazards": list(map(_as_json, self.hazards)),
            "unjudged": list(map(_as_json, self.unjudged)),
            "unchecked": list(map(_as_json, self.unchecked)),
            "accepted": self.accepted,
            "not_followed": dict(self.not_followed),
            "incomplete": self.incomplete,
        }

    def report(self, interface: TraceInterface) -> str:
        """The report, which says how to accept an id in the interface that the reader is using."""
        results = (getattr(self, field.name) for field in fields(TraceSummary))
        return as_text(TraceSummary(*results), interface)

    def __str__(self) -> str:
        return self.report("python")

    def _presented(self) -> TraceResults:
        """The results with the kernels' names in place of their symbols, and with ids."""
        given = self._results()
        if self._last and self._last[0] is given:
            return self._last[1]
        shown = replace(
            given,
            findings=list(map(_demangled, given.findings)),
            hazards=list(map(_demangled, given.hazards)),
            unjudged=list(map(_demangled, given.unjudged)),
            unchecked=list(map(_demangled, given.unchecked)),
        )
        for pair in shown.unjudged:
            assert pair.doubt
            pair.id = acceptance.id_of(f"{pair.kind} {pair.doubt.name}", pair.earlier, pair.later)
        for each in shown.unchecked:
            each.id = acceptance.id_of(each.reason.name, each.work)
        self._last = given, shown
        return shown


@contextmanager
def trace(*, data: bool = True, launches: bool = False) -> Iterator[Trace]:
    """Look for hazards in the GPU work of this process and its children, during the block.

    The tracer learns which memory each piece of work touches, and to do so it lets one stream run
    at a time. With `data=False` it follows only the order of the work, which is faster but finds
    only unordered work on the legacy stream. With `launches`, it also records each distinct launch.
    Raises CouldNotCheck if it cannot trace here.
    """
    if launches and not data:
        raise ValueError("launches are recorded only with data=True")
    with judged(data, launches) as results:
        yield Trace(data, results)


def _demangled(found: Reported) -> Reported:
    """A copy that has the kernels' names in place of their symbols."""
    works = {key: value for key, value in vars(found).items() if isinstance(value, Work)}
    changed: dict[str, Any] = {k: w._replace(name=demangle(w.name)) for k, w in works.items()}
    if isinstance(found, LegacyStreamUse):
        changed["names"] = list(dict.fromkeys(map(demangle, found.names)))
    return replace(found, **changed)


def _as_json(found: LegacyStreamUse | Hazard | UncheckedWork) -> dict[str, Any]:
    return {
        key: {"name": v.name, "file": v.file, "line": v.line} if isinstance(v, Work) else v
        for key, v in vars(found).items()
    }

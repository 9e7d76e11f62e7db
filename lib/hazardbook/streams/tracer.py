"""`trace()`: follow a program's driver calls, and give each to the detectors."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, TypeVar

from hazardbook.streams import report
from hazardbook.streams.allocations import Allocations
from hazardbook.streams.backlog import Backlog
from hazardbook.streams.capture.listening import listening
from hazardbook.streams.detectors.graphs import Graphs
from hazardbook.streams.detectors.hazards import Hazard, Hazards
from hazardbook.streams.detectors.legacy import Finding, Legacy
from hazardbook.streams.detectors.races import Races
from hazardbook.streams.events import Call, Work
from hazardbook.streams.order import Order
from hazardbook.symbols import demangle

Found = TypeVar("Found", Finding, Hazard)


class Trace:
    """What a trace has seen so far. `str()` of it is the report."""

    def __init__(self, data: bool = False) -> None:
        self._work, self._follows_data = 0, data
        self._order, self._allocations, self._hazards = Order(), Allocations(), Hazards()
        self._legacy = Legacy(self._order)
        self._races = Races(self._order, self._allocations, self._hazards)
        self._graphs = Graphs(self._allocations, self._hazards)
        self._not_followed: Counter[str] = Counter()
        self._backlog = Backlog(self._follow)

    @property
    def work(self) -> int:
        """How many launches, copies and memsets were seen."""
        with self._backlog.cleared():
            return self._work

    @property
    def findings(self) -> list[Finding]:
        with self._backlog.cleared():
            shared = self._races.legacy_lines
            otherwise = False if self._follows_data else None
            return [
                replace(
                    _readable(found), shares_data=shared.get((found.file, found.line), otherwise)
                )
                for found in self._legacy.findings
            ]

    @property
    def hazards(self) -> list[Hazard]:
        with self._backlog.cleared():
            return list(map(_readable, self._hazards.sure))

    @property
    def unjudged(self) -> list[Hazard]:
        with self._backlog.cleared():
            return list(map(_readable, self._hazards.unsure))

    @property
    def not_followed(self) -> Counter[str]:
        with self._backlog.cleared():
            return self._not_followed + Counter({"old accesses": self._races.forgotten})

    @property
    def failed(self) -> bool:
        counted = (found.shares_data or not self._follows_data for found in self.findings)
        return bool(self.hazards) or any(counted)

    def as_dict(self) -> dict[str, Any]:
        return {
            "work": self.work,
            "findings": list(map(_plain, self.findings)),
            "hazards": list(map(_plain, self.hazards)),
            "unjudged": list(map(_plain, self.unjudged)),
            "not_followed": dict(self.not_followed),
        }

    def __str__(self) -> str:
        if not self._follows_data:
            return report.of_order(self.work, self.findings, self.not_followed)
        found = self.findings, self.hazards, self.unjudged
        return report.of_data(self.work, *found, self.not_followed)

    def _follow(self, call: Call) -> None:
        if block := call.block:
            if self._graphs.pointers:
                self._graphs.hear_of(call, block)
            self._allocations.follow(call, block, self._order.time)
            if not block.pooled:
                self._races.forget(block)
            return
        self._order.follow(call)
        action, work = call.action, call.work
        if work and action == "work":
            self._work += 1
            self._legacy.add(call.stream, work)
            if call.event:
                self._graphs.launch(call.event, work)
        elif work and action == "not followed":
            self._not_followed[work.name] += 1
        elif action in ("begin capture", "capture", "end capture"):
            self._graphs.follow(call, self._order.time)
        if call.accesses and action != "capture":
            self._races.add(call)


@contextmanager
def trace(*, data: bool = False) -> Iterator[Trace]:
    """Trace every thread and library of this process. Raises CouldNotCheck where it cannot.

    With `data` it also learns what memory the work touches, and lets one stream run at a time.
    """
    seen = Trace(data)
    with listening(seen._backlog.add, data):
        yield seen


def _readable(found: Found) -> Found:
    """With kernels' names in place of their symbols."""
    works = {key: value for key, value in vars(found).items() if isinstance(value, Work)}
    changed: dict[str, Any] = {k: w._replace(name=demangle(w.name)) for k, w in works.items()}
    if isinstance(found, Finding):
        changed["names"] = list(dict.fromkeys(map(demangle, found.names)))
    return replace(found, **changed)


def _plain(found: Finding | Hazard) -> dict[str, Any]:
    return {
        key: {"name": v.name, "file": v.file, "line": v.line} if isinstance(v, Work) else v
        for key, v in vars(found).items()
    }

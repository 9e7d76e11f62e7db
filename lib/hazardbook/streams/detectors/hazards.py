"""Hazards, and pairs of work that may be hazards, as the detectors report them."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Literal

from hazardbook.streams.events import NO_LINE, Work

HazardKind = Literal["race", "reuse", "graph", "overlap"]
THE_HOST = "the host"  # the name of the "work" that is a read or a write by the program itself


class PairDoubt(StrEnum):
    """Why a pair could not be judged. A member's name goes into ids, so it must not change."""

    EXTENT = "they use one allocation, and it is not known whether they use the same part of it"
    WRITES = "the tracer could not see whether one of them writes"
    SAMPLED = "neither was seen to write, but the array is too large to check every byte of it"
    OTHER_THREAD = "only a wait by another host thread orders them"
    HOST_FUNCTION = "nothing orders them, unless the host waited for a host function to run"
    FLAG = "nothing orders them, unless a wait for a flag in memory does"


@dataclass
class Hazard:
    """The first example of one mistake, and how often the mistake was seen.

    With a `doubt`, it is a pair of work that could not be judged, and may be correct.
    """

    kind: HazardKind
    earlier: Work  # for a graph, the work that was captured
    later: Work  # for a graph, its launch
    allocated: Work | None  # for a reuse or a graph, the allocation that owns the memory now
    freed: Work | None = None  # only for a graph
    writers: tuple[bool, bool] = (False, False)  # whether the earlier and the later work write
    changed: Work | None = None  # for a graph: how the host changed the memory that it copies from
    launch: Work | None = None  # for a race between two nodes of a graph, the launch of that graph
    count: int = 0
    doubt: PairDoubt | Literal[""] = ""
    id: str = ""  # what a user gives to accept a pair with a doubt

    @property
    def lines(self) -> frozenset[tuple[str, int]]:
        """The lines to blame. A reuse leaves out the later one: any line can get a freed block."""
        one, other = self.earlier, self.later
        if self.kind == "reuse":
            other = one
        elif self.kind == "overlap":
            one = other
        elif self.kind == "graph":
            one = self.freed or self.changed or one
        return frozenset(((one.file, one.line), (other.file, other.line)))


class HazardSet:
    """Collects what the detectors report, and counts the repeats of each mistake."""

    def __init__(self) -> None:
        self._found: dict[object, Hazard] = {}

    def add(self, hazard: Hazard) -> None:
        # Doubtful pairs are accepted one by one, so they are told apart by their kernels too.
        which = frozenset((hazard.earlier, hazard.later)) if hazard.doubt else hazard.lines
        self._found.setdefault((hazard.kind, hazard.doubt, which), hazard).count += 1

    @property
    def certain(self) -> list[Hazard]:
        found = [hazard for hazard in self._found.values() if not hazard.doubt]
        # Where OpenMP's threads share a loop with Python's, only Python's has a line to name.
        with_a_line = {h.earlier for h in found if _by_the_host(h) and _by_the_host(h) != NO_LINE}
        found = [h for h in found if _by_the_host(h) != NO_LINE or h.earlier not in with_a_line]
        return sorted(found, key=lambda hazard: hazard.kind)

    @property
    def doubtful(self) -> list[Hazard]:
        """The pairs that could not be judged, apart from those on the lines of a certain hazard."""
        reported = {hazard.lines for hazard in self.certain}
        return [h for h in self._found.values() if h.doubt and h.lines not in reported]


def _by_the_host(hazard: Hazard) -> str:
    """The file from which the host used the memory, or nothing for another kind of hazard."""
    host = hazard.changed or hazard.later
    return host.file if host.name == THE_HOST else ""

"""What the detectors that follow data report."""

from dataclasses import dataclass
from typing import Literal

from hazardbook.streams.events import Work

HazardKind = Literal["race", "reuse", "graph", "overlap"]


@dataclass
class Hazard:
    """The first example of a mistake, and how often it was seen."""

    kind: HazardKind
    earlier: Work  # for a graph, the work that was captured
    later: Work  # and the graph's launch
    allocated: Work | None  # for a reuse or a graph, the memory's new owner
    freed: Work | None = None  # for a graph
    writers: tuple[bool, bool] = (False, False)  # of the earlier and the later
    count: int = 0
    doubt: str = ""  # why it could not be judged

    @property
    def lines(self) -> frozenset[tuple[str, int]]:
        """Those to blame. Any line can be the next to get a block that was freed too soon."""
        blamed = {
            "race": (self.earlier, self.later),
            "overlap": (self.later,),
            "reuse": (self.earlier,),
            "graph": (self.freed or self.earlier, self.later),
        }
        return frozenset((work.file, work.line) for work in blamed[self.kind])


class Hazards:
    def __init__(self) -> None:
        self._found: dict[object, Hazard] = {}

    def add(self, hazard: Hazard) -> None:
        self._found.setdefault((hazard.kind, hazard.doubt, hazard.lines), hazard).count += 1

    @property
    def sure(self) -> list[Hazard]:
        found = (hazard for hazard in self._found.values() if not hazard.doubt)
        return sorted(found, key=lambda hazard: hazard.kind)

    @property
    def unsure(self) -> list[Hazard]:
        """Without the pairs of lines that are reported anyway."""
        reported = {hazard.lines for hazard in self.sure}
        return [hazard for hazard in self._found.values() if hazard.lines not in reported]

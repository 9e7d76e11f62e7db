"""A result as text for people, and in the formats that other programs read."""

from typing import NamedTuple

from hazardbook.check.findings import Problem, problems
from hazardbook.check.results import Result


class Listing(NamedTuple):
    """What is listed, and would otherwise only be counted."""

    notes: bool = False
    unjudged: bool = False

    def problems(self, result: Result) -> list[Problem]:
        found = problems(result.findings)
        return [each for each in found if self.notes or each.finding.severity != "note"]

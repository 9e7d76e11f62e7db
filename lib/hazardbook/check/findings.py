"""What a check can say, and which findings are one problem."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from hazardbook.check.names import template

SEVERITIES = ("error", "warning", "note")


@dataclass(frozen=True)
class Finding:
    rule: str
    severity: str
    kernel: str
    file: str
    line: int | None
    message: str
    code: str = ""  # the line itself, if the file is at hand

    def __str__(self) -> str:
        from hazardbook.check.output import text

        return text.describe(Problem(self, [self.kernel]))


@dataclass(frozen=True)
class Skipped:
    kernel: str
    file: str
    reason: str


@dataclass(frozen=True)
class Unjudged:
    """One rule could not judge all of a kernel."""

    kernel: str
    file: str
    rule: str
    reason: str


@dataclass(frozen=True)
class Read:
    file: str
    kernels: int
    archs: list[str]


@dataclass(frozen=True)
class Failed:
    file: str
    reason: str


class Problem(NamedTuple):
    """The gravest finding of a rule on a line, and the kernels that have it."""

    finding: Finding
    kernels: list[str]


def gravest_first(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: SEVERITIES.index(finding.severity))


def problems(findings: Iterable[Finding]) -> list[Problem]:
    """With no source line, the instantiations of a template share their first, their second..."""
    groups: dict[object, Problem] = {}
    so_far = Counter[object]()
    for found in gravest_first(findings):
        place: object = found.line
        if found.line is None or found.file.lower().endswith(".ptx"):
            so_far[key := (found.file, found.rule, found.kernel)] += 1
            place = template(found.kernel), so_far[key]
        problem = groups.setdefault((found.file, found.rule, place), Problem(found, []))
        if found.severity == problem.finding.severity:
            problem.kernels.append(found.kernel)
    return list(groups.values())

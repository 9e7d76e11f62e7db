"""What a check found, as text and as JSON, and which of it is new."""

import json
import textwrap
from collections import Counter
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path, PurePath
from typing import Any

from hazardbook.errors import BadInput
from hazardbook.symbols import shorten

SEVERITIES = ("error", "warning", "note")
SKIPPED_NAMED = 3
NAME_WIDTH = 100


@dataclass(frozen=True)
class Finding:
    rule: str
    severity: str
    kernel: str
    file: str
    line: int | None
    message: str

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}" if self.line else self.file
        body = textwrap.fill(
            self.message,
            96,
            initial_indent="    ",
            subsequent_indent="    ",
            break_on_hyphens=False,
        )
        kernel = shorten(self.kernel, NAME_WIDTH)
        return f"{place}: {self.severity}: {self.rule} in {kernel}\n{body}"


@dataclass(frozen=True)
class Skipped:
    kernel: str
    file: str
    reason: str


@dataclass
class Result:
    kernels: int = 0  # all that were seen, the skipped among them
    skipped: list[Skipped] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)

    @property
    def errors(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity == "error"]

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)

    def as_row(self) -> dict[str, str]:
        """For a trial to return: the report without folders, and each finding as rule:kernel."""
        brief = [replace(found, file=PurePath(found.file).name) for found in self.findings]
        skipped = [replace(each, file=PurePath(each.file).name) for each in self.skipped]
        row = {"report": str(Result(self.kernels, skipped, brief))}
        for severity in SEVERITIES:
            found = {f"{each.rule}:{each.kernel}" for each in brief if each.severity == severity}
            row[f"{severity}s"] = " ".join(sorted(found))
        return row

    def __str__(self) -> str:
        lines, groups = list(map(str, self.findings)), dict[tuple[str, str], list[str]]()
        for skipped in self.skipped:
            groups.setdefault((skipped.file, skipped.reason), []).append(skipped.kernel)
        for (file, reason), kernels in groups.items():
            more = f" and {len(kernels) - SKIPPED_NAMED:,} more" * (len(kernels) > SKIPPED_NAMED)
            named = ", ".join(shorten(kernel, NAME_WIDTH) for kernel in kernels[:SKIPPED_NAMED])
            lines.append(f"{file}: skipped, because {reason}: {named}{more}")
        counts = Counter(finding.severity for finding in self.findings)
        tally = ", ".join(_count(counts[severity], severity) for severity in SEVERITIES)
        return "\n".join(
            [*lines, f"{_count(self.kernels, 'kernel')}, {len(self.skipped):,} skipped: {tally}"]
        )


Baseline = Counter[tuple[str, ...]]


def read_baseline(path: Path) -> Baseline:
    """The output of an earlier `--json`."""
    try:
        known = json.loads(path.read_bytes())["findings"]
        return Counter(_key(Finding(**finding)) for finding in known)
    except (ValueError, KeyError, TypeError, RecursionError):
        raise BadInput(f"{path} is not the output of `hazardbook check --json`") from None


def new_since(baseline: Baseline, result: Result) -> Result:
    allowed, new = baseline.copy(), []
    for finding in result.findings:
        allowed[_key(finding)] -= 1
        if allowed[_key(finding)] < 0:
            new.append(finding)
    return replace(result, findings=new)


def _key(finding: Finding) -> tuple[str, ...]:
    """No line and no folder, so that a known finding survives edits, moves and new releases."""
    return finding.rule, finding.severity, finding.kernel, PurePath(finding.file).name


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"

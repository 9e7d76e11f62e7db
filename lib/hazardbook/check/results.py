"""The result of a check: what was found, what was not checked, and whether that is a pass."""

from dataclasses import dataclass, field, fields, is_dataclass, replace
from pathlib import PurePath
from typing import Any

from hazardbook.check.findings import (
    SEVERITIES,
    FailedFile,
    FileRead,
    Finding,
    SkippedKernel,
    Unjudged,
    line_ranges,
)
from hazardbook.ir.instructions import Place

NOT_CHECKED = "not-checked"  # stands for the rule, in an error about code that was not checked


@dataclass
class Result:
    """What `check` returns. Its fields are those of the JSON output."""

    kernels: int = 0  # all that were seen and not excluded, the skipped among them
    skipped: list[SkippedKernel] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    unjudged: list[Unjudged] = field(default_factory=list)
    suppressed: list[Finding] = field(default_factory=list)  # by a comment, or in an excluded file
    baselined: list[Finding] = field(default_factory=list)
    files: list[FileRead] = field(default_factory=list)
    failed: list[FailedFile] = field(default_factory=list)
    excluded_files: int = 0
    excluded_kernels: int = 0
    notices: list[str] = field(default_factory=list)  # of settings and comments that do nothing
    strict: bool = False

    @property
    def errors(self) -> list[Finding]:
        """Everything that makes the check fail, so that an empty list means a pass."""
        failing = SEVERITIES[: 2 if self.strict else 1]
        return [found for found in self.findings if found.severity in failing] + self.unchecked

    @property
    def unchecked(self) -> list[Finding]:
        """An error for each file or kernel that was not checked, unless the user accepts that."""
        gaps = [(each.file, "", each.reason) for each in self.failed if not each.accepted]
        gaps += [
            (each.file, each.kernel, f"this kernel was skipped, because {each.reason}.")
            for each in self.skipped
            if not each.accepted
        ]
        gaps += {
            (each.file, each.kernel): (each.file, each.kernel, f"{each.rule}: {each.reason}.")
            for each in self.unjudged
            if (each.out_of_budget or self.strict) and not each.accepted
        }.values()
        return [Finding(NOT_CHECKED, "error", name, file, None, why) for file, name, why in gaps]

    @property
    def fully_checked(self) -> int:
        """The number of kernels that every rule checked from start to end."""
        partly = {(each.file, each.kernel) for each in self.unjudged}
        partly -= {(each.file, each.kernel) for each in self.skipped}
        return self.kernels - len(self.skipped) - len(partly)

    def as_dict(self) -> dict[str, Any]:
        plain = {each.name: _plain(getattr(self, each.name)) for each in fields(self)}
        return plain | {"fully_checked": self.fully_checked}

    def as_row(self) -> dict[str, str]:
        """For a trial to return: the report without folders, and each finding as rule:kernel.

        `unjudged` has a line of rule:kernel for each rule that did not judge all of a kernel. The
        rule is * for a kernel that was skipped.
        """
        findings, skipped, unjudged = (
            list[Any](replace(each, file=PurePath(each.file).name) for each in listed)
            for listed in (self.findings, self.skipped, self.unjudged)
        )
        row = {"report": str(Result(self.kernels, skipped, findings, unjudged))}
        for severity in SEVERITIES:
            found = {f"{each.rule}:{each.kernel}" for each in findings if each.severity == severity}
            row[f"{severity}s"] = " ".join(sorted(found))
        gaps = [f"{each.rule}:{each.kernel}" for each in self.unjudged]
        gaps += [f"*:{each.kernel}" for each in self.skipped]
        return row | {"unjudged": "\n".join(gaps)}

    def __add__(self, other: "Result") -> "Result":
        """One report for two checks."""
        sums = {f.name: getattr(self, f.name) + getattr(other, f.name) for f in fields(self)}
        return replace(Result(**sums), strict=self.strict and other.strict)

    def __str__(self) -> str:
        from hazardbook.check.output import ReportOptions, text

        failures = [text.printable(f.reason, keep="\n") for f in self.failed if not f.accepted]
        return "\n".join([*failures, text.render(self, ReportOptions(notes=True))])


def _plain(value: Any) -> Any:
    """The value in JSON's types, without the fields that are only for the checker."""
    if isinstance(value, tuple) and value and isinstance(value[0], Place):
        return line_ranges(value)
    if is_dataclass(value):
        public = (each.name for each in fields(value) if "internal" not in each.metadata)
        return {name: _plain(getattr(value, name)) for name in public}
    return list(map(_plain, value)) if isinstance(value, list | tuple) else value

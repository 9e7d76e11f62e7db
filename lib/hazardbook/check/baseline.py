"""A baseline: the output of an earlier `--json`, whose findings and gaps the user has accepted."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePath
from typing import Any

from hazardbook.check.findings import (
    SEVERITIES,
    FailedFile,
    Finding,
    SkippedKernel,
    Unjudged,
    gravest_first,
)
from hazardbook.check.names import PRIVATE
from hazardbook.check.results import Result
from hazardbook.check.source_lines import bare_code
from hazardbook.errors import BadInput

# The occurrences that a report shows as one finding. Each has a single fingerprint.
Occurrences = list[Finding]


@dataclass
class Baseline:
    """The entries of a baseline file. An empty one accepts nothing."""

    findings: list[Finding] = field(default_factory=list)
    skipped: list[SkippedKernel] = field(default_factory=list)
    unjudged: list[Unjudged] = field(default_factory=list)
    failed: list[FailedFile] = field(default_factory=list)
    # An entry for one of these files is about that file. Any other entry's file may have moved.
    files_of_the_run: set[str] = field(default_factory=set)

    @classmethod
    def read(cls, path: Path) -> "Baseline":
        # To write a baseline again, a shell empties the file before the check has read it.
        if not (content := path.read_bytes()):
            return cls()
        try:
            stored = json.loads(content)
            return cls(
                list(map(_finding, [*stored["findings"], *stored.get("baselined", [])])),
                [SkippedKernel(*_kernel_and_file(e), "") for e in stored.get("skipped", [])],
                list(map(_unjudged, stored.get("unjudged", []))),
                [
                    FailedFile(_text(e["file"]), "", e.get("part", ""))
                    for e in stored.get("failed", [])
                ],
            )
        except (ValueError, KeyError, TypeError, RecursionError):
            raise BadInput(f"{path} is not the output of `hazardbook check --json`") from None

    def split(self, findings: list[Occurrences]) -> tuple[list[Occurrences], list[Occurrences]]:
        """The new and the known. An entry hides one finding, of the same or a lower severity."""
        unused = defaultdict(list)
        for entry in gravest_first(self.findings):
            for fingerprint in entry.fingerprints:
                unused[entry.rule, entry.kernel, fingerprint].append(entry)
        new, known = [], []
        lines = {(entry.kernel, entry.line) for entry in self.findings}

        def turn(occurrences: Occurrences) -> tuple[int, bool]:
            """Of two findings with one fingerprint, the one that has not moved is the known one."""
            found = gravest_first(occurrences)[0]
            return _rank(found), (found.kernel, found.line) not in lines

        for occurrences in sorted(findings, key=turn):
            hidden = set()
            for found in gravest_first(occurrences):
                entries = unused[found.rule, found.kernel, found.fingerprints[0]]
                grave_enough = (entry for entry in entries if _rank(entry) <= _rank(found))
                fitting = [entry for entry in grave_enough if self._covers(entry, found)]
                if fitting and found.fingerprints not in hidden:
                    entries.remove(min(fitting, key=lambda entry: entry.file != found.file))
                    hidden.add(found.fingerprints)
            new.append([found for found in occurrences if found.fingerprints not in hidden])
            known.append([found for found in occurrences if found.fingerprints in hidden])
        return list(filter(None, new)), list(filter(None, known))

    def accept_gaps(self, result: Result) -> None:
        """Marks what was not checked, and was no better checked when the baseline was made."""
        too_long = [*self.skipped, *(each for each in self.unjudged if each.out_of_budget)]
        was_skipped = _still_listed(self.skipped, result.skipped)
        was_too_long = _still_listed(
            too_long, [*result.skipped, *(u for u in result.unjudged if u.out_of_budget)]
        )
        was_partly_checked = _still_listed(
            [*self.skipped, *self.unjudged], [*result.skipped, *result.unjudged]
        )
        for index, kernel in enumerate(result.skipped):
            if (kernel.kernel, kernel.file) in was_skipped:
                result.skipped[index] = replace(kernel, accepted=True)
        for index, gap in enumerate(result.unjudged):
            if (gap.kernel, gap.file) in (
                was_too_long if gap.out_of_budget else was_partly_checked
            ):
                result.unjudged[index] = replace(gap, accepted=True)
        for index, failed in enumerate(result.failed):
            files = (entry.file for entry in self.failed if entry.part == failed.part)
            if any(self._is_same_file(file, failed.file) for file in files):
                result.failed[index] = replace(failed, accepted=True)

    def migrated(self, findings: list[Occurrences]) -> "Baseline":
        """With fingerprints for the entries that an earlier release wrote without any.

        Such an entry takes the fingerprints of the finding that it describes, if there still is
        one. It names a rule, a kernel and a file, and usually quotes a line of code.
        """
        entries = gravest_first(self.findings)
        unclaimed = defaultdict(list)
        for occurrences in findings:
            unclaimed[occurrences[0].rule, occurrences[0].kernel].append(occurrences)
        # Where several findings fit an entry, it prefers its own severity and line.
        preferences: list[Callable[[Finding], object]] = [
            lambda found: (found.severity, found.line),
            lambda found: found.severity,
            lambda found: None,
        ]
        for alike in preferences:
            for index, entry in enumerate(entries):
                candidates = [] if entry.fingerprints else unclaimed[entry.rule, entry.kernel]
                for occurrences in candidates:
                    covered = (found for found in occurrences if self._covers(entry, found))
                    described = (found for found in covered if _describes(entry, found))
                    if any(alike(found) == alike(entry) for found in described):
                        entries[index] = replace(entry, fingerprints=fingerprints(occurrences))
                        candidates.remove(occurrences)
                        break
        return replace(self, findings=entries)

    def _covers(self, entry: Finding, found: Finding) -> bool:
        return entry.file == found.file or entry.file not in self.files_of_the_run

    def _is_same_file(self, then: str, now: str) -> bool:
        """The baseline may be from another folder, so one path may end with the other."""
        old, new = ([p for p in PurePath(file).parts if p != ".."] for file in (then, now))
        if then in self.files_of_the_run or not (shared := min(len(old), len(new))):
            return then == now
        return old[-shared:] == new[-shared:]


def fingerprints(occurrences: Occurrences) -> tuple[str, ...]:
    return tuple(sorted({each for found in occurrences for each in found.fingerprints}))


def _describes(entry: Finding, found: Finding) -> bool:
    same_file = PurePath(found.file).name == PurePath(entry.file).name
    return same_file and bare_code(entry.code, entry.file) in (
        "",
        bare_code(found.code, found.file),
    )


def _rank(found: Finding) -> int:
    return SEVERITIES.index(found.severity)


def _still_listed(then: Iterable[Any], now: Iterable[Any]) -> set[tuple[str, str]]:
    """The kernels, each with its file, that are in both lists of gaps.

    An entry whose file is gone stands for one file of the same name in another folder, so that it
    survives a move, and a new version of a wheel.
    """
    listed, found = ({(gap.kernel, gap.file) for gap in gaps} for gaps in (then, now))
    spare = Counter((kernel, PurePath(file).name) for kernel, file in listed - found)
    both = listed & found
    for kernel, file in sorted(found - listed):
        spare[key := (kernel, PurePath(file).name)] -= 1
        if spare[key] >= 0:
            both.add((kernel, file))
    return both


def _finding(entry: Any) -> Finding:
    if entry["severity"] not in SEVERITIES:
        raise ValueError
    line = entry["line"] if isinstance(entry.get("line"), int) else None
    code, hashes = _text(entry.get("code", "")), tuple(map(_text, entry.get("fingerprints", ())))
    where = *_kernel_and_file(entry), line
    return Finding(_text(entry["rule"]), entry["severity"], *where, "", code, fingerprints=hashes)


def _unjudged(entry: Any) -> Unjudged:
    kernel, file = _kernel_and_file(entry)
    # Earlier releases said this only in the reason.
    return Unjudged("", entry.get("out_of_budget", "too long" in entry["reason"]), kernel, file)


def _kernel_and_file(entry: Any) -> tuple[str, str]:
    return PRIVATE.sub("", entry["kernel"]), _text(entry["file"])


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise TypeError
    return value

"""Findings that are known already: the output of an earlier `--json`."""

import json
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path, PurePath
from typing import Any

from hazardbook.check.findings import SEVERITIES, Finding, gravest_first
from hazardbook.check.names import PRIVATE
from hazardbook.errors import BadInput

# Where a kernel has more findings than entries, these tell which of them are the old ones.
LIKENESSES: tuple[Callable[[Finding], object], ...] = (
    lambda found: (found.code, found.line, found.message),
    lambda found: found.code or found.line,
    lambda found: found.line,
    lambda found: None,
)


def read_baseline(path: Path) -> list[Finding]:
    try:
        return [_entry(entry) for entry in json.loads(path.read_bytes())["findings"]]
    except (ValueError, KeyError, TypeError, RecursionError):
        raise BadInput(f"{path} is not the output of `hazardbook check --json`") from None


def _entry(entry: Any) -> Finding:
    match entry:
        case {"rule": str(rule), "severity": level, "kernel": str(kernel), "file": str(file)}:
            line = entry["line"] if isinstance(entry.get("line"), int) else None
            message, code = str(entry.get("message")), str(entry.get("code", ""))
            if level in SEVERITIES:
                return Finding(rule, level, PRIVATE.sub("", kernel), file, line, message, code)
    raise ValueError


def split(findings: list[Finding], baseline: list[Finding]) -> tuple[list[Finding], list[Finding]]:
    """The new and the known. An entry answers for one finding that is as grave or milder."""
    unused, known = dict(enumerate(gravest_first(baseline))), set()
    for rank, severity in enumerate(SEVERITIES):
        for likeness in LIKENESSES:
            entries = defaultdict(list)
            for number, entry in unused.items():
                if SEVERITIES.index(entry.severity) <= rank:
                    entries[_key(entry), likeness(entry)].append(number)
            for index, found in enumerate(findings):
                alike = entries.get((_key(found), likeness(found)))
                if alike and found.severity == severity and index not in known:
                    del unused[alike.pop()]
                    known.add(index)
    new = [found for index, found in enumerate(findings) if index not in known]
    return new, [findings[index] for index in sorted(known)]


def _key(finding: Finding) -> tuple[str, ...]:
    """No line and no folder, so that a known finding survives edits, moves and new releases."""
    return finding.rule, finding.kernel, PurePath(finding.file).name

"""The report as SARIF 2.1.0, for code scanning."""

import inspect
import json
import os
import textwrap
from pathlib import Path
from typing import Any
from urllib.parse import quote

from hazardbook import __version__
from hazardbook.check import paths
from hazardbook.check.findings import Finding
from hazardbook.check.judging import RULES
from hazardbook.check.output import ReportOptions, text
from hazardbook.check.results import Result
from hazardbook.check.rule import Rule

SCHEMA = (
    "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
)
# In a message, braces are placeholders and square brackets are links.
PLAIN = str.maketrans({"{": "{{", "}": "}}", "[": r"\[", "]": r"\]"})
PROPERTIES = "reproduction", "not_reproduced", "effect"
LONGEST_DESCRIPTION = 1024  # characters, for GitHub


def render(result: Result, options: ReportOptions) -> str:
    rules = [
        {
            "id": rule.id,
            "shortDescription": {"text": rule.summary},
            "fullDescription": {"text": _description(rule)},
            "help": {"text": f"{rule.summary} See hazardbook's docs/rules.md#{rule.id}."},
        }
        for rule in RULES.values()
    ]
    said = [
        *(("error", why) for _, why in text.failures(result)),
        *(("warning", notice) for notice in result.notices),
        *(("note", gap) for gap in (*text.gaps(result, options), text.summary(result, options))),
    ]
    invocation = {
        "executionSuccessful": not result.unchecked,
        "toolExecutionNotifications": [{"level": a, "message": _message(b)} for a, b in said],
    }
    run = {
        "tool": {"driver": {"name": "hazardbook", "version": __version__, "rules": rules}},
        "invocations": [invocation],
        "results": list(map(_result, options.groups(result))),
    }
    return json.dumps({"$schema": SCHEMA, "version": "2.1.0", "runs": [run]}, indent=1)


def _description(rule: Rule) -> str:
    """The docstring of the rule's file, on one line."""
    said = (inspect.getmodule(rule.check).__doc__ or rule.summary).removeprefix(
        f"The rule `{rule.id}`: "
    )
    return textwrap.shorten(said[0].upper() + said[1:], LONGEST_DESCRIPTION, placeholder=" ...")


def _result(group: list[Finding]) -> dict[str, Any]:
    found = group[0]
    file = paths.in_repository(found.file)
    uri = Path(file).as_uri() if os.path.isabs(file) else quote(os.fsencode(file))
    place: dict[str, Any] = {"artifactLocation": {"uri": uri}}
    if found.line:
        snippet = {"snippet": {"text": text.printable(found.code, keep="\t")}} if found.code else {}
        place["region"] = {"startLine": found.line, **snippet}
    return {
        "ruleId": found.rule,
        "level": found.severity,
        "message": _message(text.whole_message(group)),
        "locations": [{"physicalLocation": place}],
        "occurrenceCount": len(group),
        "properties": {name: value for name in PROPERTIES if (value := getattr(found, name))},
    }


def _message(words: str) -> dict[str, str]:
    return {"text": text.printable(words, keep="\n").translate(PLAIN)}

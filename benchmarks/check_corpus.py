"""What `hazardbook check` says of other people's code, and its CPU time. Needs no GPU.

    python benchmarks/check_corpus.py 'a wheel' 'a.whl' 'a tree' 'src -I include --arch sm_90'

New figures replace those stored under the same name. With no names, it only fills docs/evidence.md.
"""

import argparse
import json
import os
import shlex
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

from recording import cpu_seconds, record, recorded, stored, table

from hazardbook.check.findings import SEVERITIES, Finding, grouped
from hazardbook.reports.publish import fill

BENCHMARK, PAGE = "check_corpus", Path("docs/evidence.md")


def timed(arguments: str, cache: str, folder: Path = Path()) -> tuple[dict[str, Any], float]:
    command = [sys.executable, "-m", "hazardbook", "check", *shlex.split(arguments), "--json"]
    before = cpu_seconds()
    done = subprocess.run(
        command, cwd=folder, env=os.environ | {"XDG_CACHE_HOME": cache}, stdout=subprocess.PIPE
    )
    if not done.stdout:
        sys.exit(f"nothing was checked in: {arguments}")
    return json.loads(done.stdout), round(cpu_seconds() - before, 1)


def shown(result: dict[str, Any]) -> list[Finding]:
    """The findings as the text report counts them: one for each source line or template."""
    return [group[0] for group in grouped(Finding(**f) for f in result["findings"])]


def counted(result: dict[str, Any]) -> dict[str, Any]:
    found = shown(result)
    failed = {each["file"] for each in result["failed"]}
    partly = {(each["file"], each["kernel"]) for each in result["unjudged"]}
    too_long = {(u["file"], u["kernel"]) for u in result["unjudged"] if u["out_of_budget"]}
    return {
        "files": len({each["file"] for each in result["files"]} - failed),
        "failed": len(failed),
        "kernels": result["kernels"],
        "skipped": len(result["skipped"]),
        "too long": len(too_long),
        "partly checked": len(partly - too_long),
        "unjudged by rule": dict(Counter(each["rule"] for each in result["unjudged"])),
        **{s: dict(Counter(f.rule for f in found if f.severity == s)) for s in SEVERITIES},
    }


def measured(arguments: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as cache:
        (result, cold), (_, again) = timed(arguments, cache), timed(arguments, cache)
    return counted(result) | {"cold": cold, "again": again}


def row(name: str, figures: dict[str, Any]) -> list[str]:
    files = f"{figures['files']:,} of {figures['files'] + figures['failed']:,}"
    counts = [f"{figures[what]:,}" for what in ("kernels", "skipped", "too long", "partly checked")]
    by_rule = [
        ", ".join(f"{count:,} `{rule}`" for rule, count in sorted(figures[severity].items())) or "0"
        for severity in SEVERITIES[:2]
    ]
    times = [f"{figures[t]:g} s" for t in ("cold", "again")]
    return [name, files, *counts, *by_rule, f"{sum(figures['note'].values()):,}", *times]


def beside_racecheck() -> str:
    (pairs,) = recorded("racecheck").values()
    run = {title: pair for title, pair in pairs.items() if pair}
    judges = ("check", "racecheck")
    rows = [
        [
            kind.title(),
            len(run),
            *(sum(bool(p[kind][judge]) for p in run.values()) for judge in judges),
        ]
        for kind in ("broken", "fixed")
    ]
    apart = [
        t
        for t, p in run.items()
        if any(bool(k["check"]) != bool(k["racecheck"]) for k in p.values())
    ]
    return (
        table(["Kernels", "Run", "`check` reports", "racecheck reports"], rows)
        + f"\nThey differ on: {'; '.join(apart)}.\n"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pairs", nargs="*", metavar="NAME ARGUMENTS")
    args = parser.parse_args()
    if len(args.pairs) % 2:
        parser.error("each name needs its arguments, in quotes")
    for name, arguments in zip(args.pairs[::2], args.pairs[1::2], strict=True):
        record(BENCHMARK, stored(BENCHMARK) | {name: measured(arguments)})
    head = "Code|Files fully read|Kernels|Skipped|Too long|Partly checked|"
    head += "Errors|Warnings|Notes|Cold|Again"
    rows = [row(name, figures) for name, figures in stored(BENCHMARK).items()]
    filled = table(head.split("|"), rows)
    fill(PAGE, "make report: corpus", filled)
    fill(PAGE, "make report: racecheck", beside_racecheck())

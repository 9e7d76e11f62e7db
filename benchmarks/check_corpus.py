"""What `hazardbook check` says of other people's code, and its CPU time. Needs no GPU.

    python benchmarks/check_corpus.py 'a wheel' 'a.whl' 'a tree' 'src -I include --arch sm_90'
    python benchmarks/check_corpus.py --beside-release f8745db 'a.whl -j1'

New figures replace those stored under the same name. With no names, it only fills docs/evidence.md.
--beside-release times an earlier commit and today's code in turn, with the same arguments.
"""

import argparse
import json
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

from recording import NOT_MEASURED, cpu_seconds, record, recorded, stored, table

from hazardbook.check.findings import SEVERITIES, Finding, grouped
from hazardbook.reports.publish import fill

BENCHMARK, PAGE = "check_corpus", Path("docs/evidence.md")
BESIDE_RELEASE, TURNS = "check_beside_release", 9  # since runs differ by more than the codes do


def timed(
    arguments: str, cache: str, folder: Path = Path(), **variables: str
) -> tuple[dict[str, Any], float]:
    command = [sys.executable, "-m", "hazardbook", "check", *shlex.split(arguments), "--json"]
    before = cpu_seconds()
    environment = os.environ | variables | {"XDG_CACHE_HOME": cache}
    done = subprocess.run(command, cwd=folder, env=environment, stdout=subprocess.PIPE)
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


def measured_beside(release: str, arguments: str) -> dict[str, Any]:
    """The two take turns, so that other work on the machine slows both alike."""
    seconds: dict[str, list[float]] = {"then": [], "now": []}
    with tempfile.TemporaryDirectory() as old:
        archive = subprocess.check_output(["git", "archive", f"{release}:lib"])
        subprocess.run(["tar", "-xC", old], input=archive, check=True)
        for when, package in [("then", old), ("now", os.path.abspath("lib"))] * TURNS:
            with tempfile.TemporaryDirectory() as cache:
                seconds[when].append(timed(arguments, cache, PYTHONPATH=package)[1])
    return {"release": release, **seconds}


def beside_release(figures: dict[str, Any]) -> str:
    if not figures:
        return NOT_MEASURED
    names = {"then": f"Release {figures['release']}", "now": "Today's"}
    medians = {when: statistics.median(figures[when]) for when in names}
    rows = [
        [name, ", ".join(f"{each:g} s" for each in figures[when]), f"{medians[when]:g} s"]
        for when, name in names.items()
    ]
    ratio = f"Today's code takes **{medians['now'] / medians['then']:.2f} times** as long.\n"
    return f"{table(['Code', 'CPU time of each run', 'Median'], rows)}\n{ratio}"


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
    parser.add_argument("--beside-release", nargs=2, metavar=("COMMIT", "ARGUMENTS"))
    args = parser.parse_args()
    if len(args.pairs) % 2:
        parser.error("each name needs its arguments, in quotes")
    for name, arguments in zip(args.pairs[::2], args.pairs[1::2], strict=True):
        record(BENCHMARK, stored(BENCHMARK) | {name: measured(arguments)})
    if args.beside_release:
        record(BESIDE_RELEASE, measured_beside(*args.beside_release))
    head = "Code|Files fully read|Kernels|Skipped|Too long|Partly checked|"
    head += "Errors|Warnings|Notes|Cold|Again"
    rows = [row(name, figures) for name, figures in stored(BENCHMARK).items()]
    filled = table(head.split("|"), rows)
    fill(PAGE, "make report: corpus", filled)
    fill(PAGE, "make report: beside release", beside_release(stored(BESIDE_RELEASE)))
    fill(PAGE, "make report: racecheck", beside_racecheck())

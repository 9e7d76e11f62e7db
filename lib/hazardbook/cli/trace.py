"""The `hazardbook trace` command: its options, its report and its exit status."""

import argparse
import json
from pathlib import Path

from hazardbook.cli.parsing import DONE, FINDINGS, Command, say
from hazardbook.errors import BadInput, CouldNotCheck


def _trace(args: argparse.Namespace) -> int:
    from hazardbook.launches import write_launches
    from hazardbook.streams.report import launches_written
    from hazardbook.streams.script import trace_script

    report = _output("--json", args.json, args.script)
    launches = _output("--launches", args.launches, args.script)
    if launches and args.order_only:
        raise BadInput("--launches reads each kernel's arguments, which --order-only does not")
    if launches and launches == report:
        raise BadInput("--json and --launches name the same file")
    accept = [id for listed in args.accept for id in listed.split(",")]
    seen, problem = trace_script(
        args.script, args.arguments, not args.order_only, bool(launches), accept
    )
    incomplete = problem or seen.incomplete
    if report:
        report.write_text(json.dumps(seen.as_dict() | {"incomplete": incomplete}, indent=1) + "\n")
    if launches and seen.launches:  # a run that launched nothing leaves an earlier file as it is
        write_launches(launches, seen.launches)
    if launches:
        say(launches_written(args.launches, seen.launches, seen.launches_left_out))
    if not problem or seen.found or seen.unjudged or seen.unchecked:
        say(seen.report("command"))
    if seen.found:
        if problem:
            say(f"The trace is incomplete: {problem}.")
        return FINDINGS
    if incomplete:
        raise CouldNotCheck(incomplete)
    return DONE


def _output(option: str, file: str | None, script: str) -> Path | None:
    """It is resolved and checked now: the script may change folder, and may run for hours."""
    path = Path(file).resolve() if file else None
    if path and (path.is_dir() or not path.parent.is_dir()):
        raise BadInput(f"{option} needs a file in a folder that exists, not {file}")
    if path and path == Path(script).resolve():
        raise BadInput(f"{option} names the script itself")
    return path


def declare(command: Command) -> None:
    add = command("trace", _trace, "run a Python script, and report its races on the GPU")
    add("--json", metavar="FILE", help="also write the report to FILE, as JSON")
    add(
        "--launches",
        metavar="FILE",
        help="write each distinct launch of each kernel to FILE, for check and run to read",
    )
    add(
        "--order-only",
        action="store_true",
        help="do not follow which memory the work uses. This is faster, but finds only work on "
        "the legacy default stream that is unordered with a non-blocking stream",
    )
    add(
        "--accept",
        action="append",
        default=[],
        metavar="ID[,ID...]",
        help="let something pass that the tracer could not check, by the id that the report gives "
        "it. A hazard cannot be accepted. The option may be repeated",
    )
    add("script", metavar="SCRIPT", help="the Python script to run, or a command such as torchrun")
    add("arguments", nargs=argparse.REMAINDER, metavar="ARG", help="the script's own arguments")

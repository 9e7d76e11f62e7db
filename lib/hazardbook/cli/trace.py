"""`hazardbook trace`."""

import argparse
import json
from pathlib import Path

from hazardbook.cli.parsing import DONE, FINDINGS, Command, say
from hazardbook.errors import BadInput, CouldNotCheck


def _trace(args: argparse.Namespace) -> int:
    from hazardbook.streams.script import trace_script

    # Resolved and checked now: the script may change folder, and may run for hours.
    report = Path(args.json).resolve() if args.json else None
    if report and (report.is_dir() or not report.parent.is_dir()):
        raise BadInput(f"--json needs a file in a folder that exists, not {args.json}")
    if report and report == Path(args.script).resolve():
        raise BadInput("--json names the script itself")
    seen, problem = trace_script(args.script, args.arguments, data=not args.order_only)
    if report:
        report.write_text(json.dumps(seen.as_dict() | {"incomplete": problem}, indent=1) + "\n")
    if problem and not seen.failed:
        raise CouldNotCheck(problem)
    say(seen, *([f"The trace is incomplete: {problem}."] * bool(problem)))
    return FINDINGS if seen.failed else DONE


def declare(command: Command) -> None:
    add = command("trace", _trace, "run a Python script, and report races between streams")
    add("--json", metavar="FILE", help="also write the findings here")
    add("--order-only", action="store_true", help="follow no data: faster, and finds less")
    add("script", metavar="SCRIPT")
    add("arguments", nargs=argparse.REMAINDER, metavar="ARG")

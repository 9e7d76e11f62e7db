"""The commands that look at the user's own code: check and trace."""

import argparse
import json
import re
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
    seen, problem = trace_script(args.script, args.arguments)
    if report:
        report.write_text(json.dumps(seen.as_dict() | {"incomplete": problem}, indent=1) + "\n")
    if problem and not seen.findings:
        raise CouldNotCheck(problem)
    say(seen, *([f"The trace is incomplete: {problem}."] * bool(problem)))
    return FINDINGS if seen.findings else DONE


def _check(args: argparse.Namespace) -> int:
    from hazardbook.check import check, results

    baseline = results.read_baseline(Path(args.baseline)) if args.baseline else None
    options = {"arch": args.arch, "include": args.include, "define": args.define}
    result = check(*args.files, **options, block=dict(args.blocks))
    if baseline is not None:
        result = results.new_since(baseline, result)
    say(json.dumps(result.as_dict(), indent=1) if args.json else result)
    if len(result.skipped) == result.kernels:
        raise CouldNotCheck("every kernel was skipped")
    return FINDINGS if result.errors else DONE


def _block(text: str) -> tuple[str, list[int]]:
    pattern, _, shape = text.rpartition("=")
    if not re.fullmatch(r"\d{1,9}([x,]\d{1,9}){0,2}", shape):
        raise argparse.ArgumentTypeError(f"expected 256, 32x8 or 'scan*=256', not {text!r}")
    return pattern or "*", [int(size) for size in re.split("[x,]", shape)]


def declare(command: Command) -> None:
    add = command("check", _check, "find the book's bugs in CUDA source, PTX, libraries or wheels")
    add("files", nargs="+", metavar="FILE")
    add("--arch", default="sm_120", help="what .cu files are compiled for (default: sm_120)")
    add("-I", action="append", default=[], dest="include", metavar="DIR", help="as for nvcc")
    add("-D", action="append", default=[], dest="define", metavar="NAME", help="as for nvcc")
    add(
        "--block",
        action="append",
        default=[],
        dest="blocks",
        type=_block,
        metavar="[KERNEL=]SHAPE",
        help="the shape that blocks are launched with: 256, 32x8, or 'scan*=256' for some kernels",
    )
    add("--baseline", metavar="FILE", help="leave out the findings of this earlier --json output")
    add("--json", action="store_true", help="print JSON")

    add = command("trace", _trace, "run a Python script, and report races with the legacy stream")
    add("--json", metavar="FILE", help="also write the findings here")
    add("script", metavar="SCRIPT")
    add("arguments", nargs=argparse.REMAINDER, metavar="ARG")

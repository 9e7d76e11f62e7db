"""The commands that work on the book: `reproduce`, `compare`, `export`, `new` and `copy`."""

import argparse
import re
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from hazardbook.cli.parsing import DONE, FINDINGS, Command, say
from hazardbook.errors import BadInput

# Options of reproduce that cannot go together, and why.
CONFLICTS = {
    ("replay", "faults"): "a replay measures nothing",
    ("replay", "store"): "a replay measures nothing",
    ("replay", "gpu"): "a replay measures nothing",
    ("replay", "slurm"): "a replay measures nothing",
    ("replay", "replace"): "a replay measures nothing",
    ("slurm", "replace"): "two jobs could then write one folder",
    ("slurm", "gpu"): "Slurm picks the card",
}


def _skip_uri_grammar() -> None:
    """Keep jsonschema from spending seconds on importing a URI parser that nbformat never needs."""
    sys.modules.setdefault("rfc3987_syntax", None)  # type: ignore[arg-type]


def _reproduce(args: argparse.Namespace) -> int:
    _skip_uri_grammar()
    from hazardbook.gpu import machine
    from hazardbook.lab.settings import RunSettings
    from hazardbook.reports.reproduce import reproduce
    from hazardbook.runs import parameters, slurm
    from hazardbook.runs.plan import checked_plan

    given = {name: parameters.parse(name, text) for name, text in args.parameters}
    if len(given) < len(args.parameters):
        raise BadInput("a parameter is given twice; several values go in one list: '[324, 900]'")
    for (one, other), why in CONFLICTS.items():
        if getattr(args, one) and getattr(args, other):
            raise BadInput(f"--{one} cannot go with --{other}: {why}")
    if args.sbatch and not args.slurm:
        raise BadInput("--sbatch needs --slurm")
    if args.gpu:
        machine.choose_gpu(int(args.gpu))
    chosen = ("results", "store", "faults", "replay", "label", "replace")
    plan = checked_plan(
        args.cases, given, RunSettings(**{name: vars(args)[name] for name in chosen})
    )
    problems = []
    if args.slurm:
        gpu_types = [each for listed in args.slurm for each in listed.split(",")]
        problems = slurm.measure_in_jobs(plan, gpu_types, args.sbatch, say)
        plan = replace(plan, settings=replace(plan.settings, replay=True))
    return FINDINGS if reproduce(plan, say, problems) else DONE


def _compare(args: argparse.Namespace) -> int:
    from hazardbook.lab.cases import default_results
    from hazardbook.reports.compare import printing
    from hazardbook.reports.compare.comparison import compare

    comparison = compare(args.one, args.other, args.results or default_results())
    say(printing.as_text(comparison, every_timing=args.all))
    return FINDINGS if comparison.changed else DONE


def export_case(args: argparse.Namespace) -> int:
    _skip_uri_grammar()
    from hazardbook.lab.cases import default_results, find_case
    from hazardbook.reports.export.folder import export

    case = find_case(args.case)
    names, is_described = export(case, Path(args.folder), args.results or default_results())
    say(f"Wrote {', '.join(names)} in {args.folder}.")
    if is_described:
        say("Its README.md is the text for an issue.")
    else:
        say(
            f"Its README.md is not ready to send: {case.notebook.name} still has text from the "
            "stand-in bug, which was left out. Describe your bug in the notebook's first cell "
            "and under Limits and Sources, and export it again."
        )
    return DONE


def _new(args: argparse.Namespace) -> int:
    from hazardbook.starter import new_case

    case = new_case(args.name)
    say(f"Wrote {case.notebook} and {case.kernels}/. Next: hazardbook reproduce {case.name}")
    return DONE


def _copy(args: argparse.Namespace) -> int:
    from hazardbook.starter import copy_book

    copy_book(Path(args.folder))
    say(f"Wrote notebooks/, kernels/ and shipped-records/ in {args.folder}.")
    say("Run jupyter lab there to explore.")
    return DONE


def _folder(text: str) -> Path:
    if not Path(text).is_dir():
        raise argparse.ArgumentTypeError(f"there is no folder {text}")
    return Path(text)


def _matching(pattern: str, like: str) -> Callable[[str], str]:
    def checked(text: str) -> str:
        if not re.fullmatch(pattern, text, re.ASCII):
            raise argparse.ArgumentTypeError(f"expected {like}, not {text[:60]!r}")
        return text

    return checked


RESULTS = {
    "metavar": "DIR",
    "type": _folder,
    "help": "the folder with your records (default: ./results)",
}


def declare(command: Command) -> None:
    word = r"\w[\w.-]{0,39}"

    add = command("reproduce", _reproduce, "run the notebooks, and replay what cannot be measured")
    add("cases", nargs="*", metavar="CASE", help="a case to run, such as barrier (default: all)")
    add(
        "-p",
        nargs=2,
        action="append",
        default=[],
        dest="parameters",
        metavar=("NAME", "VALUE"),
        help="change a parameter: -p nall 324, or -p nall '[324, 900]'",
    )
    add("--results", metavar="DIR", help="the folder for records and reports (default: ./results)")
    add("--replay", action="store_true", help="measure nothing, and show the stored rows")
    add("--faults", action="store_true", help="also run trials that destroy their CUDA context")
    add(
        "--store",
        action="store_true",
        help="store the rows even if parameters were changed or there is no GPU",
    )
    add(
        "--replace",
        action="store_true",
        help="write over this card's records even if another host or driver made them",
    )
    add(
        "--label",
        default="",
        type=_matching(f"({word})?", "up to 40 letters, digits, dots and dashes"),
        help="store the records in the folder CARD@LABEL, apart from others of the same card",
    )
    add(
        "--gpu",
        metavar="N",
        type=_matching(r"\d{1,3}", "a card's number, such as 0"),
        help="the number of the GPU to use, as nvidia-smi gives it",
    )
    add(
        "--slurm",
        action="append",
        metavar="TYPE[,TYPE...]",
        type=_matching(f"{word}(,{word})*", "GPU types such as h100,h200"),
        help="measure in a Slurm job for each GPU type, then write one report",
    )
    add(
        "--sbatch",
        action="append",
        default=[],
        metavar="OPTION[=VALUE]",
        type=_matching(r"[a-z][a-z-]*(=[ -~]*)?", "an option such as partition=gpu"),
        help="a long option for sbatch. {gpu} in it stands for the job's GPU type",
    )

    add = command("compare", _compare, "list what changed between two machines' records")
    for side in ("one", "other"):
        add(side, metavar="MACHINE", help="a machine's name, such as h200, or its folder's path")
    add("--results", **RESULTS)
    add("--all", action="store_true", help="list every changed timing, not only the largest")

    add = command("new", _new, "start a case of your own in this folder")
    add("name", metavar="NAME", help="a name for the case, such as lost-update")

    add = command("copy", _copy, "copy the book's notebooks, kernels and records to a folder")
    add(
        "folder",
        metavar="DIR",
        nargs="?",
        default=".",
        help="where to put them (default: this folder)",
    )

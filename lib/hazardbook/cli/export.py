"""The command `hazardbook export`, for a case of the book or for a finding."""

import argparse
import re
from pathlib import Path

from hazardbook.cli import launch_options as options
from hazardbook.cli.book import RESULTS, export_case
from hazardbook.cli.launch_options import OF_THE_COMPILER, OF_THE_GPU, OF_THE_LAUNCH
from hazardbook.cli.parsing import DONE, Command, say
from hazardbook.extras import needs_extra

OF_A_FINDING = "kernel", "fixed", *OF_THE_LAUNCH, *OF_THE_COMPILER, *OF_THE_GPU


def _export(args: argparse.Namespace) -> int:
    place = re.fullmatch(r"(.*\.(?!ipynb)\w+)(?::([0-9]{1,9}))?", args.case, re.DOTALL)
    if place:
        options.refuse(args, ("results",), "is for a case of the book, and not for a finding")
        with needs_extra("the export of a finding", "check"):
            return _export_finding(place[1], int(place[2] or 0), args)
    options.refuse(args, OF_A_FINDING, f"is for a finding, and {args.case} is not a file's name")
    with needs_extra("the export command", "book"):
        return export_case(args)


def _export_finding(file: str, line: int, args: argparse.Namespace) -> int:
    from hazardbook.check.output.text import printable
    from hazardbook.reproducers.export import ExportRequest, export

    is_stated = bool(options.given(args, *OF_THE_LAUNCH))
    launch = options.launch_request(args, "") if is_stated else None
    fixed = args.fixed and (args.fixed, options.settings_for(str(args.fixed), args))
    asked = ExportRequest(
        Path(file), options.settings_for(file, args), line, args.kernel, launch, fixed
    )
    names, remarks = export(asked, Path(args.folder), **options.given(args, *OF_THE_GPU))
    say(*map(printable, [f"Wrote {', '.join(names)} in {args.folder}.", *remarks]))
    return DONE


def declare(command: Command) -> None:
    about = "write a case or a finding as a standalone script, for an upstream issue"
    add = command("export", _export, about)
    add(
        "case",
        metavar="CASE",
        help="a case, such as barrier, or the file and the line of an error, such as scan.cu:9",
    )
    add("folder", metavar="DIR", help="the folder to write, which must be new or empty")
    add("--results", **RESULTS)
    add("--fixed", type=Path, metavar="FILE", help="the file with your cure, which is run as well")
    options.declare_launch(add)
    options.declare_gpu(add)
    options.declare_compiler(add)

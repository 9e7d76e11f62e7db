"""`hazardbook check`."""

import argparse
import sys
from importlib import import_module
from typing import Any

from hazardbook.cli.parsing import BAD_INPUT, DONE, FINDINGS, Command, complaint, say
from hazardbook.errors import BadInput, CouldNotCheck

FORMATS = "text", "json", "sarif", "github"
NOT_SETTINGS = "run", "paths", "format", "notes", "unjudged"


def _check(args: argparse.Namespace) -> int:
    from hazardbook.check.workers import Fault

    try:
        return _report(args)
    except (BadInput, CouldNotCheck, OSError):
        raise
    except Exception as error:  # Python's own status would be 1, which says that there is a finding
        raise Fault.of(error).error(", ".join(args.paths)) from None


def _report(args: argparse.Namespace) -> int:
    from hazardbook.check import project
    from hazardbook.check.output import Listing, text
    from hazardbook.check.run import run
    from hazardbook.check.settings import shapes

    given = {k: v for k, v in vars(args).items() if v is not None and k not in NOT_SETTINGS}
    if args.block:
        given["block"] = shapes(dict(args.block))
    settings = project.settings_with(given)
    result, failures = run(args.paths, settings)
    if result.kernels or result.excluded_kernels or not failures:
        output = import_module(f"hazardbook.check.output.{args.format}")
        say(output.render(result, Listing(args.notes, args.unjudged)))
    for said in dict.fromkeys(map(complaint, failures)):
        print(text.printable(said, keep="\n\t"), file=sys.stderr)
    if failures:
        return BAD_INPUT
    if result.kernels and len(result.skipped) == result.kernels:
        raise CouldNotCheck("every kernel was skipped")
    settings.limit_skipping(len(result.skipped), result.kernels)
    return FINDINGS if result.errors else DONE


def _block(text: str) -> tuple[str, str]:
    pattern, _, shape = text.rpartition("=")
    return pattern or "*", shape


def _commas(text: str) -> list[str]:
    return [word.strip() for word in text.split(",")]


def declare(command: Command) -> None:
    add = command("check", _check, "find bugs in CUDA source, builds, PTX, libraries or wheels")

    def several(flag: str, metavar: str, help: str, **more: Any) -> None:
        add(flag, metavar=metavar, help=help, **({"action": "append"} | more))

    def listed(flag: str, metavar: str, help: str) -> None:
        several(flag, f"{metavar},...", help, action="extend", type=_commas)

    add("paths", nargs="+", metavar="PATH", help="a file, a folder or a compile_commands.json")
    add("-p", "--build", metavar="DIR", help="take each file's flags from this build's database")
    listed("--arch", "ARCH", "what to compile for, or which builds of a binary to read")
    even = "check the machine code, even where there is PTX"
    add("--machine-code", action="store_const", const=True, help=even)
    several("-I", "DIR", "as for nvcc", dest="include")
    several("-D", "NAME", "as for nvcc", dest="define")
    add("--flags", help="more of nvcc's options, as in --flags='-std=c++20 -rdc=true'")
    shape = "the shape that blocks are launched with: 256, 32x8, or 'scan*=256' for some kernels"
    several("--block", "[KERNEL=]SHAPE", shape, type=_block)
    listed("--select", "RULE", "apply only these rules")
    listed("--ignore", "RULE", "do not apply these rules")
    several("--exclude", "PATTERN", "leave out these files or folders")
    several("--exclude-kernels", "PATTERN", "leave out the kernels with these names")
    add("--baseline", metavar="FILE", help="leave out the findings of this earlier --json output")
    add("--max-skipped", metavar="N", help="fail if more kernels are skipped: 3, or 10%%")
    add("--format", choices=FORMATS, default="text")
    add("--json", action="store_const", const="json", dest="format", help="--format json")
    add("--notes", action="store_true", help="list the notes, which are otherwise counted")
    add("--unjudged", action="store_true", help="list the kernels that a rule could not judge")
    add("-j", "--jobs", type=int, metavar="N", help="how many cores to use (default: all)")
    add("--no-cache", action="store_const", const=False, dest="cache", help="start afresh")

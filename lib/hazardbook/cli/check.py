"""The command `hazardbook check`: its options, its output and its exit status."""

import argparse
import os
import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from hazardbook.cli.parsing import BAD_INPUT, DONE, FINDINGS, Command, complaint, say
from hazardbook.errors import BadInput, CouldNotCheck

if TYPE_CHECKING:
    from hazardbook.check.results import Result
    from hazardbook.check.settings import CheckSettings

FORMATS = "text", "json", "sarif", "github"
NOT_SETTINGS = "run", "paths", "format", "notes", "unjudged", "reproduce"


def _check(args: argparse.Namespace) -> int:
    _import_numpy_without_threads()
    from hazardbook.check.workers import InternalFailure

    try:
        return _report(args)
    except (BadInput, CouldNotCheck, OSError, ModuleNotFoundError):
        raise
    except Exception as error:  # Python's own status would be 1, which says that there is a finding
        raise InternalFailure.of(error).error(", ".join(args.paths)) from None


def _import_numpy_without_threads() -> None:
    """A check multiplies no matrices, and OpenBLAS's threads would spin on every core."""
    if "OPENBLAS_NUM_THREADS" not in os.environ:
        os.environ["OPENBLAS_NUM_THREADS"] = "1"
        try:
            import_module("numpy")
        finally:
            del os.environ["OPENBLAS_NUM_THREADS"]  # a checked Python file may well multiply some


def _report(args: argparse.Namespace) -> int:
    from hazardbook.check import pyproject
    from hazardbook.check.output import ReportOptions, text
    from hazardbook.check.settings import with_launch_parsed

    given = {k: v for k, v in vars(args).items() if v is not None and k not in NOT_SETTINGS}
    for name in given.keys() & {"grid", "block", "shared"}:
        given[name] = dict(given[name])
    given = with_launch_parsed(given)
    results = [_result(*project, args) for project in pyproject.by_project(args.paths, given)]
    result = sum(results[1:], results[0])
    causes = text.by_cause(failed for failed in result.failed if not failed.accepted)
    errors = [complaint(failed.error) + others for failed, others in causes if failed.error]
    if result.kernels or result.excluded_kernels or not errors or args.format != "text":
        output = import_module(f"hazardbook.check.output.{args.format}")
        say(output.render(result, ReportOptions(args.notes, args.unjudged)))
    errors += [complaint(CouldNotCheck(why)) for why in map(text.unchecked_kernels, results) if why]
    for said in errors:
        print(text.printable(said, keep="\n\t"), file=sys.stderr)
    if errors:
        return BAD_INPUT
    return FINDINGS if any(each.errors for each in results) else DONE


def _result(paths: list[str], settings: "CheckSettings", args: argparse.Namespace) -> "Result":
    from hazardbook.check.run import checked

    with checked(paths, settings) as (result, sources):
        if args.reproduce and any(found.severity == "error" for found in result.findings):
            from hazardbook.reproducers.errors import reproduce

            reproduce(result, sources, settings)
    return result


def _by_kernel(text: str) -> tuple[str, str]:
    pattern, _, value = text.rpartition("=")
    return pattern or "*", value


def _commas(text: str) -> list[str]:
    return [word.strip() for word in text.split(",")]


def declare(command: Command) -> None:
    add = command(
        "check", _check, "find bugs in CUDA source, builds, Python, PTX, libraries or wheels"
    )

    def several(flag: str, metavar: str, help: str, **more: Any) -> None:
        add(flag, metavar=metavar, help=help, **({"action": "append"} | more))

    def listed(flag: str, metavar: str, help: str) -> None:
        several(flag, f"{metavar},...", help, action="extend", type=_commas)

    def switch(flag: str, help: str, value: object = True, **more: Any) -> None:
        add(flag, action="store_const", const=value, help=help, **more)

    kinds = "a .cu or .ptx file, a library, a wheel, a folder, a compile_commands.json, or a .py "
    kinds += "file. A .py file is imported, which runs its code, but only if you name it"
    add("paths", nargs="+", metavar="PATH", help=kinds)
    add(
        "-p", "--build", metavar="DIR", help="take each file's flags from DIR/compile_commands.json"
    )
    listed(
        "--arch",
        "ARCH",
        "check only these architectures, such as sm_90; all reads every build of a library",
    )
    switch("--machine-code", "check the machine code, even where there is PTX")
    several("-I", "DIR", "look for headers in this folder", dest="include")
    several("-D", "NAME", "define this macro", dest="define")
    add("--flags", help="pass more options to nvcc, as in --flags='-std=c++20 -rdc=true'")
    several(
        "--ignore-flags", "PATTERN", "accept that unknown compiler options like this are left out"
    )
    several("--nvrtc", "PATTERN", "compile these files or folders with NVRTC, and not with nvcc")
    shape = "the shape that blocks are launched with: 256, 32x8, or 'scan*=256' for some kernels"
    several("--block", "[KERNEL=]SHAPE", shape, type=_by_kernel)
    several("--grid", "[KERNEL=]SHAPE", "the shape of the grid, in the same way", type=_by_kernel)
    several("--shared", "[KERNEL=]BYTES", "the dynamic shared memory of a block", type=_by_kernel)
    several(
        "--arg",
        "[KERNEL:]NAME=VALUE",
        "an argument, by its parameter's name or position: n=20, 3=0.5, bias=null, "
        "'x=float[256]', or 'scan*:n=20' for some kernels",
    )
    add("--launches", metavar="FILE", help="use the launches that trace --launches recorded")
    add(
        "--effort",
        type=int,
        metavar="N",
        help="try N times as many launches, and follow each N times as far (default: 1)",
    )
    types = "the types for a Numba or Triton kernel: 'scan(float32[::1])' or 'add(x=*fp16, N=64)'"
    several("--signature", "'KERNEL(TYPES)'", types)
    listed("--select", "RULE", "apply only these rules")
    listed("--ignore", "RULE", "do not apply these rules")
    several("--exclude", "PATTERN", "leave out these files or folders")
    several("--exclude-kernels", "PATTERN", "leave out the kernels with these names")
    add(
        "--baseline",
        metavar="FILE",
        help="accept the findings and the unchecked code in this earlier --json output",
    )
    add(
        "--max-skipped",
        metavar="N",
        help="accept up to N skipped or too long kernels, such as 3 or 10%% (default: 0)",
    )
    switch("--strict", "also fail on warnings, and on kernels that were only partly checked")
    add("--format", choices=FORMATS, default="text", help="how to print the report (default: text)")
    switch("--json", "the same as --format json", "json", dest="format")
    add("--notes", action="store_true", help="list the notes, which are otherwise only counted")
    add("--unjudged", action="store_true", help="list the partly checked kernels, with the reasons")
    add(
        "--no-reproduce",
        action="store_false",
        dest="reproduce",
        help="do not look for a `hazardbook run` command that shows each error",
    )
    add("-j", "--jobs", type=int, metavar="N", help="how many cores to use (default: all)")
    switch("--no-cache", "neither read nor write the cache", False, dest="cache")

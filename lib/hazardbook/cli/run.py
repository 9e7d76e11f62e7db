"""The command `hazardbook run`: its options, its output and its exit status."""

import argparse
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hazardbook.cli.parsing import BAD_INPUT, DONE, FINDINGS, INTERRUPTED, Command, say
from hazardbook.errors import BadInput, CouldNotCheck

if TYPE_CHECKING:
    from hazardbook.cpu import Emulation

OF_THE_EMULATION = "seed", "resident_blocks", "shared_fill", "max_instructions"
OF_THE_COMPILER = (
    "arch",
    "build",
    "include",
    "define",
    "flags",
    "ignore_flags",
    "nvrtc",
    "signature",
)
OF_THE_RECORDING = "launches", "effort"
OF_THE_LAUNCH = "grid", "block", "shared", "args", "symbol", "save", "overwrite"


def _run(args: argparse.Namespace) -> int:
    from hazardbook.check.output import ReportOptions, json, text
    from hazardbook.check.workers import InternalFailure
    from hazardbook.cpu import Emulation

    emulation, problem, status = Emulation(**_given(args, OF_THE_EMULATION)), None, None
    is_a_script = _is_python(args.file) and not args.kernel
    try:
        with _output_on_stderr() if args.json else nullcontext():
            problem = (_run_script if is_a_script else _run_file)(emulation, args)
    except KeyboardInterrupt:
        problem, status = "interrupted", INTERRUPTED
    except (BadInput, CouldNotCheck, OSError) as error:
        emulation.refuse(str(error), args.file)
    except ModuleNotFoundError:
        raise
    except Exception as error:  # Python's own status would be 1, which says that there is a finding
        emulation.refuse(str(InternalFailure.of(error).error(args.file)), args.file)
    # A script that fails after an error was found has probably noticed that error.
    found = emulation.result
    status = status or (BAD_INPUT if found.not_run else FINDINGS if found.errors else None)
    if problem:
        emulation.refuse(problem, args.file)
    result = emulation.result
    if args.json:
        say(json.render(result, ReportOptions()))
    elif result.launches:
        say(result.report(args.notes))
    for reason in result.not_run:
        print("hazardbook:", text.printable(reason, keep="\n\t"), file=sys.stderr)
    return status or (BAD_INPUT if problem else DONE)


def _run_file(emulation: "Emulation", args: argparse.Namespace) -> str | None:
    from hazardbook.check import pyproject
    from hazardbook.cpu.commands import files_to_save, run_and_save
    from hazardbook.cpu.programs import program_in_file
    from hazardbook.cpu.recorded import run_recorded
    from hazardbook.cpu.requested import LaunchRequest, RequestedLaunch
    from hazardbook.emulator.threads import Launch, as_shape

    if not os.path.exists(args.file):
        raise BadInput(f"there is no file {args.file}")
    if args.arguments:
        raise BadInput(f"with --kernel, {args.file} is not run as a script, and takes no arguments")
    settings = pyproject.by_project([args.file], _given(args, OF_THE_COMPILER + OF_THE_RECORDING))[
        0
    ][1]
    stated = _given(args, OF_THE_LAUNCH)
    if args.launches and stated:
        raise BadInput(f"--{next(iter(stated))} is for one launch, and not for --launches")
    if settings.launches and not stated:
        chosen = program_in_file(Path(args.file), settings, args.kernel)
        run_recorded(emulation, *chosen, settings.launches, settings.effort)
        return None
    if not (args.grid and args.block):
        how = "as in --grid 4 --block 16x16, or else --launches"
        raise BadInput(f"a kernel file needs --grid and --block, {how}")
    launch = Launch(as_shape(args.grid), as_shape(args.block), args.shared or 0)
    request = LaunchRequest(launch, args.args or "", args.symbol or ())
    saves = files_to_save(args.save or (), bool(args.overwrite))
    compile = partial(program_in_file, Path(args.file), settings, args.kernel)
    run_and_save(RequestedLaunch(emulation, request, compile), saves)
    return None


def _run_script(emulation: "Emulation", args: argparse.Namespace) -> str | None:
    from hazardbook.cpu.commands import run_script

    if unused := _given(args, (*OF_THE_COMPILER, *OF_THE_LAUNCH, *OF_THE_RECORDING)):
        name = next(iter(unused))
        option = {"include": "-I", "define": "-D"}.get(name, f"--{name.replace('_', '-')}")
        raise BadInput(f"{option} is for a kernel file. A script makes its own launches")
    return run_script(emulation, args.file, args.arguments)


def _is_python(file: str) -> bool:
    return file.lower().endswith(".py")


def _given(args: argparse.Namespace, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(args, name)) is not None}


@contextmanager
def _output_on_stderr() -> Iterator[None]:
    """Keeps stdout for the JSON, even if a script's libraries or child processes write there."""
    stdout = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(stdout, 1)
        os.close(stdout)


class _AfterTheFile(argparse.Action):
    """What follows a script is the script's own. What follows a kernel file is more options."""

    def __call__(
        self, parser: argparse.ArgumentParser, args: argparse.Namespace, words: Any, _: Any = None
    ) -> None:
        if _is_python(args.file):
            args.arguments = words
        elif args.arguments is not None and words:
            parser.error(f"unexpected argument {args.file!r}")
        elif words:
            # argparse would take a value such as "-1,5" for an option.
            joined = re.sub(r"(\0--(?:args|flags))\0", r"\1=", "\0".join(["", *words]))
            args.arguments = []
            parser.parse_args([*joined.split("\0")[1:], "--", args.file], args)


def _shape(text: str) -> list[int]:
    if not re.fullmatch(r"[0-9]{1,18}([x,][0-9]{1,18}){0,2}", text):
        raise argparse.ArgumentTypeError(f"expected a shape such as 256 or 32x8, not {text!r}")
    return [int(size) for size in re.split("[x,]", text)]


def _word(text: str) -> int:
    if not re.fullmatch(r"-?(0[xX][0-9a-fA-F]+|0|[1-9][0-9]*)", text):
        raise argparse.ArgumentTypeError(f"expected an integer such as 0xFFFFFFFF, not {text!r}")
    return int(text, 0)


def declare(command: Command) -> None:
    add = command("run", _run, "run a kernel or a Python script on the CPU, and report its races")

    def several(flag: str, metavar: str, help: str, **more: Any) -> None:
        add(flag, metavar=metavar, help=help, action="append", **more)

    add(
        "file",
        metavar="FILE",
        help="a .cu or .ptx file, a library, a wheel, or a script that uses Numba CUDA or CuPy",
    )
    add(
        "arguments",
        nargs=argparse.REMAINDER,
        action=_AfterTheFile,
        metavar="ARG",
        help="a script's own arguments. For a script, put the options below before its name",
    )
    add("--kernel", metavar="NAME", help="the kernel to launch, if the file has several")
    add("--grid", type=_shape, metavar="SHAPE", help="the number of blocks, such as 4 or 2x2")
    add("--block", type=_shape, metavar="SHAPE", help="the threads of a block: 256 or 16x16")
    add("--shared", type=int, metavar="BYTES", help="the dynamic shared memory of a block")
    add(
        "--args",
        metavar="LIST",
        help="the kernel's arguments, as in 'float[64],int[8]=7,uint[8]=random,data.npy,32,0.5'. "
        "Floats start random in [0, 1), and integers at zero",
    )
    several(
        "--symbol",
        "NAME=VALUE",
        "set a __constant__ or __device__ variable first: scale=0.5, or 'weights=float[9]'",
    )
    add("--launches", metavar="FILE", help="make the launches that trace --launches recorded")
    add("--effort", type=int, metavar="N", help="run N times as many of those (default: 1)")
    several("--save", "ARG=FILE", "save a buffer afterwards, by name or position: out=out.npy")
    add("--overwrite", action="store_true", default=None, help="let --save replace a file")
    add(
        "--seed",
        type=int,
        metavar="N",
        help="shuffle the order of the warps, and choose the random data (default: warps run in "
        "lockstep, on the data of seed 0)",
    )
    add("--resident-blocks", type=int, metavar="N", help="how many blocks may run at once")
    add("--shared-fill", type=_word, metavar="WORD", help="what shared memory starts out holding")
    add(
        "--max-instructions",
        type=int,
        metavar="N",
        help="take the launch to be in an endless loop after this many instructions in which no "
        "thread starts or exits (default: 2000000). A larger number also allows more time",
    )
    add("--json", action="store_true", help="print the report as JSON, and all else on stderr")
    add("--notes", action="store_true", help="list the notes, which are otherwise only counted")
    add("--arch", type=lambda arch: [arch], help="compile for this architecture (default: sm_90)")
    add("-p", "--build", metavar="DIR", help="take the flags from DIR/compile_commands.json")
    several("-I", "DIR", "look for headers in this folder", dest="include")
    several("-D", "NAME", "define this macro", dest="define")
    add("--flags", help="pass more options to nvcc, as in --flags='-std=c++20 --use_fast_math'")
    several("--ignore-flags", "PATTERN", "leave out the unknown compiler options that match")
    several("--nvrtc", "PATTERN", "compile the file with NVRTC if it matches, and not with nvcc")
    several("--signature", "'KERNEL(TYPES)'", "the types for a Numba or Triton kernel of --kernel")

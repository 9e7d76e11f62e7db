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

from hazardbook.cli import launch_options as options
from hazardbook.cli.launch_options import OF_THE_COMPILER, OF_THE_GPU, OF_THE_LAUNCH
from hazardbook.cli.parsing import BAD_INPUT, DONE, FINDINGS, INTERRUPTED, Command, say
from hazardbook.errors import BadInput, CouldNotCheck

if TYPE_CHECKING:
    from hazardbook.check.settings import CheckSettings
    from hazardbook.cpu import Emulation
    from hazardbook.cpu.results import EmulationResult

OF_THE_EMULATION = "seed", "resident_blocks", "shared_fill", "max_instructions"
OF_THE_RECORDING = "launches", "effort"
OF_THE_RESULTS = "save", "overwrite"


def _run(args: argparse.Namespace) -> int:
    from hazardbook.check.workers import InternalFailure
    from hazardbook.cpu import Emulation

    if args.gpu:
        return _run_on_the_gpu(args)
    options.refuse(args, OF_THE_GPU, "is for a launch on a GPU, and needs --gpu")
    emulation, problem, status = Emulation(**options.given(args, *OF_THE_EMULATION)), None, None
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
    _print(emulation.result, args)
    return status or (BAD_INPUT if problem else DONE)


def _print(result: "EmulationResult", args: argparse.Namespace) -> None:
    from hazardbook.check.output import ReportOptions, json, text

    if args.json:
        say(json.render(result, ReportOptions()))
    elif result.launches or args.gpu:
        say(result.report(args.notes))
    for reason in result.not_run:
        print("hazardbook:", text.printable(reason, keep="\n\t"), file=sys.stderr)


def _run_file(emulation: "Emulation", args: argparse.Namespace) -> str | None:
    from hazardbook.cpu.commands import files_to_save, run_and_save
    from hazardbook.cpu.programs import program_in_file
    from hazardbook.cpu.recorded import run_recorded
    from hazardbook.cpu.requested import RequestedLaunch

    settings = _settings(args)
    if args.launches:
        of_one = *OF_THE_LAUNCH, *OF_THE_RESULTS
        options.refuse(args, of_one, "is for one launch, and not for --launches")
    compile = partial(program_in_file, Path(args.file), settings, args.kernel)
    if settings.launches and not options.given(args, *OF_THE_LAUNCH, *OF_THE_RESULTS):
        run_recorded(emulation, *compile(), settings.launches, settings.effort)
        return None
    request = options.launch_request(args, ", or else --launches")
    saves = files_to_save(args.save or (), bool(args.overwrite))
    run_and_save(RequestedLaunch(emulation, request, compile), saves)
    return None


def _run_on_the_gpu(args: argparse.Namespace) -> int:
    from hazardbook.check.workers import InternalFailure
    from hazardbook.cpu.programs import program_in_file
    from hazardbook.shake.from_file import for_this_gpu, shake_request

    if _is_python(args.file) and not args.kernel:
        raise BadInput("--gpu is for one launch. In a script, call hazardbook.shake.run for it")
    options.refuse(args, (*OF_THE_RECORDING, *OF_THE_RESULTS), "cannot be used with --gpu")
    request, settings = options.launch_request(args, ""), for_this_gpu(_settings(args))
    compile = partial(program_in_file, Path(args.file), settings, args.kernel)
    try:
        with _output_on_stderr() if args.json else nullcontext():
            how = options.given(args, *OF_THE_GPU, *OF_THE_EMULATION)
            result = shake_request(request, compile, **how)
    except (BadInput, CouldNotCheck, OSError, ModuleNotFoundError):
        raise
    except Exception as error:  # Python's own status would be 1, which says that there is a finding
        raise InternalFailure.of(error).error(args.file) from None
    _print(result, args)
    return BAD_INPUT if result.not_run else FINDINGS if result.errors else DONE


def _settings(args: argparse.Namespace) -> "CheckSettings":
    if not os.path.exists(args.file):
        raise BadInput(f"there is no file {args.file}")
    if args.arguments:
        raise BadInput(f"with --kernel, {args.file} is not run as a script, and takes no arguments")
    return options.settings_for(args.file, args, *OF_THE_RECORDING)


def _run_script(emulation: "Emulation", args: argparse.Namespace) -> str | None:
    from hazardbook.cpu.commands import run_script

    of_a_file = *OF_THE_COMPILER, *OF_THE_LAUNCH, *OF_THE_RESULTS, *OF_THE_RECORDING
    options.refuse(args, of_a_file, "is for a kernel file. A script makes its own launches")
    return run_script(emulation, args.file, args.arguments)


def _is_python(file: str) -> bool:
    return file.lower().endswith(".py")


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


def _word(text: str) -> int:
    if not re.fullmatch(r"-?(0[xX][0-9a-fA-F]+|0|[1-9][0-9]*)", text):
        raise argparse.ArgumentTypeError(f"expected an integer such as 0xFFFFFFFF, not {text!r}")
    return int(text, 0)


def declare(command: Command) -> None:
    add = command("run", _run, "run a kernel or a Python script on the CPU, and report its races")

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
    options.declare_launch(add)
    add("--gpu", action="store_true", help="then launch it on the GPU, as it is and with delays")
    options.declare_gpu(add)
    add("--launches", metavar="FILE", help="make the launches that trace --launches recorded")
    add("--effort", type=int, metavar="N", help="run N times as many of those (default: 1)")
    add(
        "--save",
        metavar="ARG=FILE",
        action="append",
        help="save a buffer afterwards, by name or position: out=out.npy",
    )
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
    options.declare_compiler(add)

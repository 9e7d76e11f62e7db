"""The options that name a kernel, its launch and its compiler, which `run` and `export` share."""

import argparse
import re
from typing import TYPE_CHECKING, Any

from hazardbook.cli.parsing import AddArgument
from hazardbook.errors import BadInput

if TYPE_CHECKING:
    from hazardbook.check.settings import CheckSettings
    from hazardbook.cpu.requested import LaunchRequest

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
OF_THE_LAUNCH = "grid", "block", "shared", "args", "symbol"
OF_THE_GPU = "repeat", "faults"


def given(args: argparse.Namespace, *names: str) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(args, name)) is not None}


def refuse(args: argparse.Namespace, names: tuple[str, ...], reason: str) -> None:
    """Raises BadInput if any of these options was given. `reason` follows the option's name."""
    for name in given(args, *names):
        option = {"include": "-I", "define": "-D"}.get(name, f"--{name.replace('_', '-')}")
        raise BadInput(f"{option} {reason}")


def settings_for(file: str, args: argparse.Namespace, *more: str) -> "CheckSettings":
    from hazardbook.check import pyproject

    return pyproject.by_project([file], given(args, *OF_THE_COMPILER, *more))[0][1]


def launch_request(args: argparse.Namespace, otherwise: str) -> "LaunchRequest":
    from hazardbook.cpu.requested import LaunchRequest
    from hazardbook.emulator.threads import Launch, as_shape

    if not (args.grid and args.block):
        how = f"as in --grid 4 --block 16x16{otherwise}"
        raise BadInput(f"a kernel file needs --grid and --block, {how}")
    launch = Launch(as_shape(args.grid), as_shape(args.block), args.shared or 0)
    return LaunchRequest(launch, args.args or "", tuple(args.symbol or ()))


def _shape(text: str) -> list[int]:
    if not re.fullmatch(r"[0-9]{1,18}([x,][0-9]{1,18}){0,2}", text):
        raise argparse.ArgumentTypeError(f"expected a shape such as 256 or 32x8, not {text!r}")
    return [int(size) for size in re.split("[x,]", text)]


def declare_launch(add: AddArgument) -> None:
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
    add(
        "--symbol",
        metavar="NAME=VALUE",
        action="append",
        help="set a __constant__ or __device__ variable first: scale=0.5, or 'weights=float[9]'",
    )


def declare_gpu(add: AddArgument) -> None:
    add("--repeat", type=int, metavar="N", help="launches on the GPU in each round (default: 100)")
    add(
        "--faults",
        action="store_true",
        default=None,
        help="launch on the GPU even if that may hang or fault it. Use it only on your own card",
    )


def declare_compiler(add: AddArgument) -> None:
    def several(flag: str, metavar: str, help: str, **more: Any) -> None:
        add(flag, metavar=metavar, help=help, action="append", **more)

    add("--arch", type=lambda arch: [arch], help="compile for this architecture (default: sm_90)")
    add("-p", "--build", metavar="DIR", help="take the flags from DIR/compile_commands.json")
    several("-I", "DIR", "look for headers in this folder", dest="include")
    several("-D", "NAME", "define this macro", dest="define")
    add("--flags", help="pass more options to nvcc, as in --flags='-std=c++20 --use_fast_math'")
    several("--ignore-flags", "PATTERN", "leave out the unknown compiler options that match")
    several("--nvrtc", "PATTERN", "compile the file with NVRTC if it matches, and not with nvcc")
    several("--signature", "'KERNEL(TYPES)'", "the types for a Numba or Triton kernel of --kernel")

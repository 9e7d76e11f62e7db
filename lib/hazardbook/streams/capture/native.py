"""Building, loading and starting the recorder, whose C source is in the folder `recorder`.

It is compiled on first use and then cached. The compiler is Zig's, which the trace extras install
as a wheel, so the machine needs none of its own.
"""

import ctypes
import os
import platform
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from ctypes import c_char_p, c_int, c_uint64
from enum import IntEnum
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from hazardbook.errors import CouldNotCheck
from hazardbook.gpu import installed
from hazardbook.gpu.cache import remembered
from hazardbook.streams.capture import cupti, libraries
from hazardbook.streams.capture.kernels import KNOWN_OUTPUTS, SCATTERS
from hazardbook.streams.capture.python_layout import PythonLayout, python_layout

SOURCE = Path(__file__).with_name("recorder")
OPTIONS = ["-std=gnu11", "-O2", "-shared", "-fPIC", "-fvisibility=hidden", "-pthread", "-ldl"]
CHILD_VARIABLE = "HAZARDBOOK_TRACE"  # while it is set, each new Python process joins a trace
# A line inside one of these tells the reader nothing, so the line that called it is reported.
SKIPPED_PACKAGES = (
    *("cuda", "cupy", "cupy_backends", "cupyx", "hazardbook", "jax"),
    *("numba", "numba_cuda", "numpy", "torch"),
)


class RecorderMode(IntEnum):
    """Which instrument the recorder serves. ORDER and DATA are the two ways to trace."""

    ORDER = 0
    DATA = 1
    STRESS = 2
    POISON = 3


class _Function(ctypes.Structure):
    """An `api.DriverFunction`."""

    _fields_ = (
        ("name", c_char_p),
        *((name, c_int) for name in ("effect", "form", "stream", "event", "width", "per_thread")),
    )


class _Settings(ctypes.Structure):
    _fields_ = (
        ("mode", c_int),
        ("records_launches", c_int),
        ("functions", ctypes.POINTER(_Function)),
        ("folder", c_char_p),
        ("state", ctypes.c_void_p),
        ("checksum_kernel", c_char_p),
        ("known_outputs", c_char_p),
        ("scatters", c_char_p),
        ("skipped_folders", ctypes.c_wchar_p),
        ("python", PythonLayout),
    )


@contextmanager
def recording(
    mode: RecorderMode,
    folder: str = "",
    launches: bool = False,
    state: ctypes.Structure | None = None,
) -> Iterator[None]:
    """For the length of the block, the recorder runs around the driver calls of every thread.

    A trace writes its log in `folder`. `stress` and `poison` have a `state`, which is updated.
    """
    libraries.libcuda()
    settings = _Settings(mode, launches, _functions(), os.fsencode(folder) or None)
    settings.state = None if state is None else ctypes.addressof(state)
    settings.checksum_kernel = (SOURCE / "checksums.ptx").read_bytes()
    settings.known_outputs = KNOWN_OUTPUTS.pattern.encode()
    settings.scatters = SCATTERS.pattern.encode()
    settings.skipped_folders, settings.python = _skipped_folders(), python_layout()
    with cupti.subscribed(recorder().callback):
        recorder().start(ctypes.byref(settings))
        try:
            yield
        finally:
            recorder().stop()


@cache
def recorder() -> ctypes.CDLL:
    """The recorder's library. Raises CouldNotCheck if it cannot be built or loaded."""
    with tempfile.NamedTemporaryFile(prefix="hazardbook-recorder-", suffix=".so") as file:
        Path(file.name).write_bytes(compiled())
        try:
            library = ctypes.CDLL(file.name)
        except OSError as error:  # TMPDIR may be on a file system that allows no programs
            raise CouldNotCheck(f"the recorder could not be loaded: {error}") from None
    library.pool_block.argtypes = c_int, c_uint64, c_uint64, c_uint64
    return library


@cache
def compiled() -> bytes:
    """The contents of the recorder's library. It needs no GPU."""
    sources = [path.read_bytes() for path in sorted(SOURCE.glob("*.[ch]"))]
    return remembered((sources, _compiler(), OPTIONS, platform.machine(), _libc()), _build)


def untraced_environment() -> dict[str, str]:
    """The environment for a process of our own."""
    return {name: value for name, value in os.environ.items() if name != CHILD_VARIABLE}


def _libc() -> str | None:
    return os.confstr("CS_GNU_LIBC_VERSION")


def _compiler() -> list[str]:
    if not installed.has_module("ziglang"):  # as in a clone that has not been installed
        return ["cc"]
    # With a named target, Zig uses its own headers, and needs none of the system's.
    return [
        sys.executable,
        "-m",
        "ziglang",
        "cc",
        "-s",
        "-target",
        f"{platform.machine()}-linux-gnu.2.17",
    ]


def _build() -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        built = Path(folder, "recorder.so")
        command = [*_compiler(), str(SOURCE / "recorder.c"), *OPTIONS, "-o", str(built)]
        # Zig's own cache is of no use after this, and the home folder may be read-only.
        caches = dict.fromkeys(("ZIG_GLOBAL_CACHE_DIR", "ZIG_LOCAL_CACHE_DIR"), folder)
        environment = untraced_environment() | caches
        try:
            subprocess.run(command, env=environment, check=True, capture_output=True, text=True)
        except FileNotFoundError:
            raise CouldNotCheck(f"ziglang is not installed ({libraries.HOW_TO_INSTALL})") from None
        except subprocess.CalledProcessError as error:
            raise CouldNotCheck(f"the recorder could not be built: {error.stderr}") from None
        return built.read_bytes()


@cache
def _functions() -> ctypes.Array[_Function]:
    table = (_Function * cupti.LARGEST_ID)()
    for number, (*fields, name) in cupti.followed_functions().items():
        table[number] = _Function(str(name).encode(), *fields)
    return table


@cache
def _skipped_folders() -> str:
    """Each after its length, as one character. The packages are found, and not imported."""
    folders: list[str] = []
    for package in SKIPPED_PACKAGES:
        with suppress(ValueError):  # for a module that a program has made by hand
            spec = find_spec(package)
            folders += (spec and spec.submodule_search_locations) or ()
    return "".join(f"{chr(len(folder) + 1)}{folder}/" for folder in folders)

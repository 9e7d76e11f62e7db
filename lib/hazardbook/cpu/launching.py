"""`run`: one launch from Python, on NumPy arrays."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from hazardbook.check.inputs.python.literals import KernelText, callers
from hazardbook.check.launches.encoding import ArrayArgument
from hazardbook.check.launches.source_types import type_of_dtype
from hazardbook.check.settings import CheckSettings
from hazardbook.cpu import programs
from hazardbook.cpu.emulation import Emulation, LaunchFailed
from hazardbook.cpu.parameters import KernelCall, from_python
from hazardbook.cpu.programs import ChosenProgram
from hazardbook.cpu.recorded import run_recorded
from hazardbook.cpu.results import EmulationResult
from hazardbook.emulator.threads import Launch, as_shape
from hazardbook.errors import BadInput, CouldNotCheck

MOST_KEPT = 64
# Programs with the versions of their files. The one that was used longest ago comes first.
_compiled: dict[object, tuple[dict[str, object], ChosenProgram]] = {}


def run(
    source: str | os.PathLike[str],
    *,
    grid: int | Sequence[int] | None = None,
    block: int | Sequence[int] | None = None,
    args: Sequence[Any] = (),
    kernel: str | None = None,
    shared: int = 0,
    launches: str | Path | None = None,
    effort: int = 1,
    arch: str = programs.ARCH,
    include: Sequence[str | Path] = (),
    define: Sequence[str] = (),
    flags: str = "",
    nvrtc: bool = False,
    **options: Any,
) -> EmulationResult:
    """Launch a kernel of a .cu or .ptx file, or of such a text, and return the findings.

    The kernel works on the NumPy arrays in `args` in place. Numbers are converted to the types of
    the parameters, None is a null pointer, and a tuple is a structure. The launch has passed if
    the result's `errors` is empty. `options` are those of `Emulation`, such as `seed`.

    In place of `grid`, `block`, `shared` and `args`, `launches` can name a file of recorded
    launches. `effort` multiplies the number of them that are run for each kernel.

    Code that does not compile, and a launch or arguments that do not fit it, raise BadInput.
    """
    emulation, folders = Emulation(**options), tuple(map(os.path.abspath, _several(include)))
    how = arch, folders, _several(define), flags, nvrtc
    if launches is not None:
        if grid is not None or block is not None or shared or len(args):
            raise BadInput("give either launches, or a grid, a block and args")
        effort = CheckSettings(effort=effort).effort
        run_recorded(emulation, *_current(os.fspath(source), kernel, how), launches, effort)
        return emulation.result
    if grid is None or block is None:
        raise BadInput("give a grid and a block, or else a file of launches")
    launch = Launch(as_shape(grid), as_shape(block), shared)
    launch.validate()
    if not isinstance(args, list | tuple):
        raise BadInput(f"args must be a list or a tuple, not {type(args).__name__}")
    program, name = _current(os.fspath(source), kernel, how)
    call, arrays = (
        KernelCall(emulation, program.kernel(name), program.declarations),
        [*_arrays(args)],
    )
    with emulation.arrays.lent(arrays) as addresses:
        places = dict(zip(map(id, arrays), addresses, strict=True))
        values = []
        for index, value in enumerate(args):
            try:
                values.append(_argument(value, places))
            except BadInput as reason:
                raise BadInput(call.misfit(f"argument {index + 1}: {reason}")) from None
        encoded = call.encoded(values)
        with suppress(LaunchFailed, CouldNotCheck):  # the result has both
            call.launch(launch, encoded)
    return emulation.result


def _several(values: Any) -> tuple[Any, ...]:
    return (values,) if isinstance(values, str | os.PathLike) else tuple(values)


def _arrays(value: Any) -> Iterator[Any]:
    if isinstance(value, np.ndarray):
        yield value
    for each in value if isinstance(value, list | tuple) else ():
        yield from _arrays(each)


def _argument(value: Any, addresses: dict[int, int]) -> Any:
    if isinstance(value, list | tuple):
        return tuple(_argument(each, addresses) for each in value)
    if not isinstance(value, np.ndarray):
        return from_python(value)
    if value.dtype.kind not in "biufcV" or value.dtype.hasobject or not value.dtype.isnative:
        raise BadInput(f"a GPU cannot read an array of {value.dtype}")
    if not (value.flags.c_contiguous or value.flags.f_contiguous):
        raise BadInput("the array is not contiguous: pass a copy, from np.ascontiguousarray")
    return ArrayArgument(addresses[id(value)], value.nbytes, type_of_dtype(value.dtype))


def _current(source: str, name: str | None, options: tuple[Any, ...]) -> ChosenProgram:
    """Compiles only for the first such call, and after a file has changed."""
    key = source, name, options, os.getcwd()
    versions, chosen = _compiled.pop(key, ({}, None))
    if not chosen or versions != _versions(versions):
        arch, include, define, flags, nvrtc = options
        settings = CheckSettings([arch], False, include, define, flags, nvrtc=["*"] * nvrtc)
        if re.search(r"\n|__global__", source):
            text = KernelText(source, "source", callers())
            chosen, files = programs.program_in_text(text, settings, name), set()
        else:
            chosen, files = programs.program_in_file(Path(source), settings, name), {source}
        versions = _versions(files | chosen[0].source.included)
    _compiled[key] = versions, chosen
    if len(_compiled) > MOST_KEPT:
        del _compiled[next(iter(_compiled))]
    return chosen


def _versions(files: Iterable[str]) -> dict[str, object]:
    found = {file: os.stat(file) if os.path.exists(file) else None for file in files}
    return {file: status and (status.st_mtime_ns, status.st_size) for file, status in found.items()}

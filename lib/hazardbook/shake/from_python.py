"""`shake.run`: one launch of a CuPy or a Numba kernel, on copies of the user's own arrays."""

import ctypes
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from hazardbook.check.inputs.python import numba
from hazardbook.check.inputs.python.literals import callers
from hazardbook.check.inputs.python.recipes import ModuleRecipe
from hazardbook.check.inputs.source import Source
from hazardbook.check.launches.encoding import ArrayArgument
from hazardbook.check.launches.source_types import type_of_dtype
from hazardbook.check.names import readable
from hazardbook.cpu.emulation import Emulation
from hazardbook.cpu.parameters import KernelCall, from_python
from hazardbook.cpu.placement import Bounds, described_array, overlapping
from hazardbook.cpu.programs import ChosenProgram, CompiledProgram
from hazardbook.emulator.threads import Launch, as_shape
from hazardbook.errors import BadInput
from hazardbook.shake import launching
from hazardbook.shake.results import ShakeResult

ALIGNMENT = 256  # bytes, of a GPU's allocations


@dataclass(frozen=True, eq=False)
class _Array:
    """An argument that is an array."""

    layout: Any  # a NumPy array with its address, shape and strides, which must not be read
    is_on_device: bool


def run(
    kernel: Any,
    *,
    grid: int | Sequence[int],
    block: int | Sequence[int],
    args: Sequence[Any] = (),
    shared: int = 0,
    repeat: int = launching.USUAL_LAUNCHES,
    faults: bool = False,
) -> ShakeResult:
    """Launch a `cupy.RawKernel` or a Numba kernel many times, as it is and with delays.

    The arrays in `args` can be on the GPU or be NumPy's. They are copied, and are not changed.
    The launch is emulated first. One that could hang or fault a GPU, or that the emulator cannot
    run, is made only with `faults`. The launch has passed if the result's `errors` is empty.
    """
    launch, gpu = Launch(as_shape(grid), as_shape(block), shared), launching.require_a_gpu()
    if not isinstance(args, list | tuple):
        raise BadInput(f"args must be a list or a tuple, not {type(args).__name__}")
    given = _described(tuple(args))
    if hasattr(kernel, "py_func"):
        (program, name), given = (
            _numba_program(kernel, given, f"sm_{gpu.sm}"),
            (*_flattened(given),),
        )
    else:
        program, name = _cupy_program(kernel)
    arrays = [*_arrays(given)]
    groups = overlapping([byte_bounds(each.layout) for each in arrays])
    copies = [_copied(bounds, arrays[members[0]].is_on_device) for bounds, members in groups]

    def prepare(emulation: Emulation) -> tuple[KernelCall, list[bytes]]:
        placed: dict[_Array, ArrayArgument] = {}
        for ((_, high), members), data in zip(groups, copies, strict=True):
            shift = emulation.device.memory.add(data.copy()).start + len(data) - high
            placed |= {arrays[n]: _placed(arrays[n].layout, shift) for n in members}
        call = KernelCall(emulation, program.kernel(name), program.declarations)
        return call, call.encoded(_arguments(given, placed))

    return launching.shake(prepare, launch, repeat, faults)


def _described(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return tuple(map(_described, value))
    if isinstance(value, np.ndarray):
        return _Array(value, False) if value.ndim else value[()]
    if interface := getattr(value, "__cuda_array_interface__", None):
        layout = {key: interface.get(key) for key in ("shape", "typestr", "strides", "data")}
        return _Array(described_array(layout, value), True)
    return value


def _arrays(value: Any) -> Iterator[_Array]:
    if isinstance(value, _Array):
        yield value
    elif isinstance(value, tuple):
        for each in value:
            yield from _arrays(each)


def _arguments(value: Any, placed: dict[_Array, ArrayArgument]) -> Any:
    if isinstance(value, _Array):
        return placed[value]
    if isinstance(value, tuple):
        return tuple(_arguments(each, placed) for each in value)
    return from_python(value)


def _copied(bounds: Bounds, is_on_device: bool) -> Any:
    """Those bytes, after as many others as keep their alignment."""
    low, high = bounds
    data = np.zeros(low % ALIGNMENT * is_on_device + high - low, np.uint8)
    target = data.ctypes.data + len(data) - (high - low)
    if is_on_device:
        runtime = import_module("cupy").cuda.runtime
        runtime.deviceSynchronize()
        runtime.memcpy(target, low, high - low, runtime.memcpyDeviceToHost)
    else:
        ctypes.memmove(target, low, high - low)
    return data


def _placed(layout: Any, shift: int) -> ArrayArgument:
    first = layout.__array_interface__["data"][0]
    return ArrayArgument(first + shift, byte_bounds(layout)[1] - first, type_of_dtype(layout.dtype))


def _cupy_program(kernel: Any) -> ChosenProgram:
    from hazardbook.cpu.cupy.kernels import compiled_recipe

    if not all(hasattr(kernel, name) for name in ("name", "code", "file_path")):
        raise BadInput(f"expected a cupy.RawKernel or a Numba kernel, not {type(kernel).__name__}")
    if kernel.code is None and not kernel.file_path.lower().endswith(".ptx"):
        raise BadInput(f"delays can be written only into PTX, and {kernel.file_path} is not PTX")
    # A kernel from `RawModule.get_function` has its symbol, but not the expression that named it.
    templates = (readable(kernel.name),) * ("<" in readable(kernel.name))
    how = tuple(kernel.options), kernel.backend, False, templates
    recipe = ModuleRecipe(kernel.code, kernel.file_path, *how, kernel.name, callers())
    return compiled_recipe(recipe), kernel.name


def _numba_program(kernel: Any, given: tuple[Any, ...], arch: str) -> ChosenProgram:
    from numba.cuda.typing.typeof import typeof

    def as_numba_sees(value: Any) -> Any:
        if isinstance(value, _Array):
            return value.layout
        return tuple(map(as_numba_sees, value)) if isinstance(value, tuple) else value

    is_fixed = len(kernel.signatures) == 1 and not kernel._can_compile
    types = kernel.signatures[0] if is_fixed else tuple(map(typeof, as_numba_sees(given)))
    build = numba.build(kernel, types, arch)
    source = Source(kernel.py_func.__name__, [], parameters={build.symbol: [build.parameters]})
    program = CompiledProgram(source, build.ptx)
    program.kernel(build.symbol).name = kernel.py_func.__name__
    source.spellings[kernel.py_func.__name__] = numba.SPELLINGS
    return program, build.symbol


def _flattened(value: Any) -> Iterator[Any]:
    """The parameters into which Numba takes an argument apart."""
    if isinstance(value, _Array):
        layout = value.layout
        yield from (0, 0, layout.size, layout.itemsize, value, *layout.shape, *layout.strides)
    elif isinstance(value, tuple):
        for each in value:
            yield from _flattened(each)
    elif isinstance(value, complex | np.complexfloating):
        yield from (value.real, value.imag)
    else:
        yield value

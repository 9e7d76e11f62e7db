"""What an emulation needs from Numba's compiler: source lines, and the names of arrays.

The code that it generates is not changed. The cache on disk is neither read nor written, since a
kernel from there has no source lines, and one from here has no machine code.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any, NamedTuple
from unittest.mock import patch
from weakref import WeakKeyDictionary

from numba.cuda import cudaimpl, dispatcher, lowering
from numba.cuda.cudadrv.nvvm import ADDRSPACE_LOCAL
from numba.cuda.target import CUDATargetContext

from hazardbook.check.inputs.python.numba_arrays import assigned_name, noting_assignments
from hazardbook.cpu.emulation import Emulation
from hazardbook.cpu.numba.lines import LineMarker


class DeclaredArray(NamedTuple):
    """An array in shared, local or constant memory, as a kernel's Python declares it."""

    name: str
    space: str
    shape: tuple[int, ...]  # (0,) for shared memory that is sized at launch
    itemsize: int
    symbol: str = ""  # a shared array's name in the PTX
    strides: tuple[int, ...] = ()


_start_lowering = lowering.BaseLower.__init__
_generic_array, _constant_array = cudaimpl._generic_array, CUDATargetContext.make_constant_array
_declared = WeakKeyDictionary[Any, list[DeclaredArray]]()  # by the function's LLVM module


def replacements(emulation: Emulation) -> list[AbstractContextManager[Any]]:
    cache = dispatcher.CUDACache
    return [
        patch.object(lowering.BaseLower, "__init__", _start_lowering_with_lines),
        noting_assignments(),
        patch.object(cudaimpl, "_generic_array", _declare_array),
        patch.object(CUDATargetContext, "make_constant_array", _declare_constant_array),
        patch.multiple(cache, _load_overload=_no_cache, _save_overload=_no_cache),
        patch.multiple(cache, flush=_no_cache, mark_launch_config_sensitive=lambda cache: True),
    ]


def declared_arrays(library: Any) -> Iterator[DeclaredArray]:
    """Those of a kernel's code library, and of the device functions that it calls."""
    for module in dict.fromkeys(library.modules):
        yield from _declared.get(module, ())


def _no_cache(*_: object) -> None:
    return None


def _start_lowering_with_lines(lower: Any, *arguments: Any, **options: Any) -> None:
    _start_lowering(lower, *arguments, **options)
    if not lower.context.enable_debuginfo:
        lower.debuginfo = LineMarker(lower)


def _declare_array(context: Any, builder: Any, **array: Any) -> Any:
    value = _generic_array(context, builder, **array)
    space = "local" if array["addrspace"] == ADDRSPACE_LOCAL else "shared"
    name, shape = assigned_name(f"a {space} array"), tuple(array["shape"])
    itemsize = context.get_abi_sizeof(context.get_data_type(array["dtype"]))
    declared = DeclaredArray(name, space, shape, itemsize, array["symbol_name"])
    _declared.setdefault(builder.module, []).append(declared)
    return value


def _declare_constant_array(context: Any, builder: Any, type: Any, array: Any) -> Any:
    name, strides = assigned_name("a constant array"), array.strides * array.flags.f_contiguous
    declared = DeclaredArray(name, "const", array.shape, array.itemsize, strides=strides)
    _declared.setdefault(builder.module, []).append(declared)
    return _constant_array(context, builder, type, array)

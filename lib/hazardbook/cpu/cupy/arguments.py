"""Passing arguments as CuPy does, and seeing whether the kernel then gets what was meant.

CuPy knows nothing of a kernel's parameters. It passes a Python int as 64 bits and a Python float as
a double, and the driver takes from each argument as many bytes as its parameter has.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from hazardbook.check.launches.encoding import ArrayArgument
from hazardbook.check.launches.source_types import FLOATS, INTEGERS, SourceType, type_of_dtype
from hazardbook.cpu.cupy import current
from hazardbook.cpu.cupy.arrays import CupyArray, MemoryPointer
from hazardbook.cpu.parameters import KernelCall, other_elements
from hazardbook.errors import BadInput

BYTE = type_of_dtype(np.dtype(np.uint8))
PYTHON_TYPES = {bool: np.bool_, int: np.int64, float: np.float64, complex: np.complex128}


def encoded(call: KernelCall, args: Sequence[Any]) -> list[bytes]:
    """The bytes of each parameter. An argument that would arrive as garbage is refused."""
    if len(args) < len(call.parameters):
        raise current.refusal(call.wrong_count(len(args)))
    if len(args) > len(call.parameters):
        call.note(f"the last arguments are not used, since {call.wrong_count(len(args))}")
    parameters = []
    for index, (value, (_, type)) in enumerate(zip(args, call.parameters, strict=False)):
        try:
            if isinstance(value, CupyArray | MemoryPointer):
                parameters.append(_pointer(call, value, type, call.name_of(index)))
            else:
                parameters.append(_by_value(value, type))
        except BadInput as reason:
            raise current.refusal(call.misfit(reason, index)) from None
    return parameters


def _pointer(call: KernelCall, value: Any, type: SourceType, name: str) -> bytes:
    if type.size != 8 or type.kind in FLOATS:
        raise BadInput(f"CuPy passes an array as its address, and the kernel wants {type.name}")
    if isinstance(value, MemoryPointer):
        size = max(value.mem.ptr + value.mem.size - value.ptr, 0)
        return call.pointer(ArrayArgument(value.ptr, size, BYTE), type, name)
    memory, address = (pointer := value.data).mem, pointer.ptr
    is_contiguous = value.flags.c_contiguous or value.flags.f_contiguous
    size = value.nbytes if is_contiguous else memory.ptr + memory.size - address
    array = ArrayArgument(address, size, type_of_dtype(value.dtype))
    if other_elements(array, type):  # which may be meant, as it is for scratch memory
        call.note(f"{name} is {type.name}, and was given an array of {value.dtype}")
    return call.pointer(array, type, name)


def _by_value(value: Any, type: SourceType) -> bytes:
    scalar, described = _as_cupy_passes(value)
    data = scalar.tobytes()[: type.size].ljust(type.size, b"\0")
    given, wanted = type_of_dtype(scalar.dtype), type.only_number()
    if type.kind in (*FLOATS, *INTEGERS, "integer") and given.kind in FLOATS + INTEGERS:
        read = type.values(np.frombuffer(data, type.dtype))[0].item()
        if not _is_the_same(read, scalar.item(), given, type):
            cure = f"np.{type.dtype.name}(...)" if type.kind != "bfloat" else "its bits"
            fix = f": pass {cure}" * (given.kind in FLOATS or type.kind in FLOATS)
            raise BadInput(f"CuPy passes {described}, so the kernel would read {read!r}{fix}")
    elif type.kind == "pointer":
        if given.kind not in INTEGERS or (given.size != 8 and scalar):
            raise BadInput(f"CuPy passes {described}, and the kernel wants a pointer")
    elif type.kind != "bits" or given.kind in FLOATS:
        is_other_complex = scalar.dtype.kind == "c" and wanted and wanted.size * 2 != given.size
        is_cut = any(scalar.tobytes()[type.size :])
        if given.size < type.size or is_cut or (is_other_complex and scalar):
            sizes = f"{given.size} bytes, and {type.name} has {type.size}"
            raise BadInput(f"CuPy passes {described}, which has {sizes}")
    return bytes(data)


def _is_the_same(read: Any, meant: Any, given: SourceType, type: SourceType) -> bool:
    """A negative integer may stand for an unsigned one, and the reverse, as they do in C."""
    if given.kind in FLOATS or type.kind in FLOATS:
        is_raw_bits = type.kind == "bfloat" and (given.kind, given.size) == ("unsigned", 2)
        return bool(read == meant or (read != read and meant != meant) or is_raw_bits)
    bits = 8 * type.size
    return bool(-(1 << bits - 1) <= meant < 1 << bits and (read - meant) % (1 << bits) == 0)


def _as_cupy_passes(value: Any) -> tuple[Any, str]:
    if value is None:
        return np.int64(0), "None as a null pointer"
    if isinstance(value, np.ndarray) and value.size == 1:
        return value.reshape(())[()], f"a NumPy array of one {value.dtype.name} by value"
    if isinstance(value, np.generic):
        return value, repr(value)
    for python, numpy in PYTHON_TYPES.items():
        if isinstance(value, python):
            scalar = (np.uint64 if numpy is np.int64 and value >= 2**63 else numpy)(value)  # type: ignore[operator]
            return scalar, f"the Python {python.__name__} {value!r} as {scalar.dtype.name}"
    raise TypeError(f"a kernel takes CuPy's arrays and scalars, and not {type(value)}")

"""The arrays of a Numba kernel, under the names and with the shapes that its Python gives them."""

import math
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from numba.cuda import types
from numba.cuda.descriptor import cuda_target

from hazardbook.check.launches.source_types import TYPES
from hazardbook.cpu.elements import NamedArray
from hazardbook.cpu.numba.compiling import DeclaredArray
from hazardbook.emulator.memory import Buffer


def argument_arrays(name: str, type: Any, words: Iterator[int]) -> Iterator[NamedArray]:
    """The arrays and records in an argument, whose PTX parameters are taken from `words`.

    The `start` of each is its address.
    """
    if isinstance(type, types.Array):
        _, _, _, itemsize, address, *rest = islice(words, 5 + 2 * type.ndim)
        shape, strides = tuple(rest[: type.ndim]), tuple(rest[type.ndim :])
        number = TYPES.get(str(type.dtype))
        yield NamedArray(name, shape, itemsize, address, strides, is_python=True, type=number)
    elif isinstance(type, types.Record):
        yield NamedArray(name, (), type.size, next(words))
    elif isinstance(type, types.BaseTuple):
        fields = getattr(type, "fields", None)
        for n, member in enumerate(type):
            inner = f"{name}.{fields[n]}" if fields else f"{name}[{n}]"
            yield from argument_arrays(inner, member, words)
    else:
        for _ in cuda_target.target_context.get_arg_packer([type]).argument_types:
            next(words)


def arrays_in(
    buffer: Buffer, arguments: Sequence[NamedArray], declared: Sequence[DeclaredArray]
) -> list[NamedArray]:
    """The arrays that are known to lie in a buffer."""
    if buffer.space == "global":
        shifted = (array._replace(start=array.start - buffer.start) for array in arguments)
        return [array for array in shifted if 0 <= array.start <= buffer.size]
    alike = [array for array in declared if array.space == buffer.space]
    if buffer.space == "shared" and buffer.variable and not buffer.variable.size:
        dynamic = (array for array in alike if array.shape == (0,))  # all start at the same byte
        found = [array._replace(shape=(buffer.size // array.itemsize,)) for array in dynamic]
    elif buffer.space == "shared":
        found = [array for array in alike if array.symbol == buffer.name]
    else:
        # The PTX has no names for these, and it packs a function's local arrays into one variable
        # in an order of its own. So an array is named only where its size leaves no doubt.
        same = {a for a in alike if a.itemsize * math.prod(a.shape) == buffer.size}
        smaller = [a for a in alike if a.itemsize * math.prod(a.shape) < buffer.size]
        could_be_others = buffer.space == "local" and len(smaller) > 1
        found = list(same) if len(same) == 1 and not could_be_others else []
    return [NamedArray(a.name, a.shape, a.itemsize, 0, a.strides, is_python=True) for a in found]

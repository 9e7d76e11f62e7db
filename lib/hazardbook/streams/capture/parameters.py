"""The pointers among the words of one parameter of a kernel."""

import math
import re
import struct
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

Words = tuple[int, ...]
ADDRESSES = range(2**32, 2**57)  # nothing else is worth asking the driver about
CUPYS_OWN = b"cupy_"
# These touch only the elements that an index or a mask picks: of their first array, and of any.
GATHERS, SCATTERS = b"cupy_take", re.compile(rb"cupy_(scatter_|put|\w+_where_)")

# These write their last array and no other: the ufuncs, and a few more. Or else their last two.
TWO_OUTPUTS = re.compile(rb"cupy_(divmod|frexp|modf)__")
ONE_OUTPUT = re.compile(
    rb"cupy_\w+?__|cupy_(fill|take|getitem_mask|nonzero_kernel|scan_naive"
    rb"|scan_btree|concatenate|searchsorted_kernel|prepare_array_indexing)$"
)


class Parameter(NamedTuple):
    """One that can hold a pointer."""

    number: int
    offset: int
    words: struct.Struct
    writes: bool | None = None
    picked: bool = False  # as for an Access


class Pointer(NamedTuple):
    address: int
    writes: bool | None = None  # None where the kernel has to be watched
    bounds: tuple[int, int] | None = None
    step: int = 0
    slot: int = 0  # its offset among a kernel's parameters
    is_sure: bool = True  # that it is an argument, and not something left in a structure's padding
    picked: bool = False  # as for an Access


def wide_ones(layout: list[tuple[int, int]], kernel: bytes) -> list[Parameter]:
    """`layout` has the offset and size of each of a kernel's parameters."""
    scatters, gathers = bool(SCATTERS.match(kernel)), kernel.startswith(GATHERS)
    found = [
        Parameter(n, offset, struct.Struct(f"{size // 8}q"), None, scatters or (gathers and not n))
        for n, (offset, size) in enumerate(layout)
        if size >= 8 and offset % 8 == 0
    ]
    if not ONE_OUTPUT.match(kernel) or scatters:
        return found
    arrays = [each for each in found if each.words.size % 16 == 0]
    outputs = arrays[-2:] if TWO_OUTPUTS.match(kernel) else arrays[-1:]
    return [each._replace(writes=each in outputs) for each in arrays]


@lru_cache(1024)  # a pool hands out the same few blocks again and again
def in_a_parameter(
    words: Words,
    offset: int,
    kernel: bytes,
    writes: bool | None = None,
    picked: bool = False,
) -> Sequence[Pointer]:
    if words[0] in ADDRESSES and (array := _cupy_array(words, offset, kernel, writes)):
        return [array._replace(picked=True) if picked else array] if words[1] else []
    if not (found := [n for n, word in enumerate(words) if word in ADDRESSES]):
        return ()
    unset = _may_be_unset(kernel, len(words))
    return [Pointer(words[n], None, None, 0, offset + 8 * n, n not in unset) for n in found]


def _may_be_unset(kernel: bytes, words: int) -> range:
    """PyTorch's structures have room for 25 axes. What is unused holds earlier launches' pointers.

    Its own come first or last.
    """
    if words < 32 or not kernel.startswith(b"_ZN2at"):
        return range(0)
    return range(1, words - (10 if b"reduce_kernel" in kernel else 5))


def _cupy_array(
    words: Sequence[int], offset: int, kernel: bytes, writes: bool | None
) -> Pointer | None:
    """CuPy passes an array as its pointer, its size, its shape and its strides."""
    if len(words) == 4 and words[1] == words[2] > 1 and words[3] > 0:  # the usual case, quickly
        address, count, _, step = words
        return Pointer(address, writes, (address, address + step * (count - 1) + 1), step, offset)
    axes, odd = divmod(len(words) - 2, 2)
    if odd or math.prod(shape := words[2 : 2 + axes]) != words[1]:
        return None
    address, strides = words[0], words[2 + axes :]
    moving = sorted([(s, n) for n, s in zip(shape, strides, strict=True) if n > 1 and s])
    if words[1] and not moving:  # one element, or another library's pointer and a count
        one = Pointer(address, writes, (address, address + 1), 1, offset)
        return one if kernel.startswith(CUPYS_OWN) else None
    start, last = address, address
    step = reach = moving[0][0] if moving else 0
    for stride, count in moving:
        reach = reach * count if stride == reach > 0 else 0
        if stride < 0:
            start += stride * (count - 1)
        else:
            last += stride * (count - 1)
    return Pointer(address, writes, (start, last + 1), step * bool(reach), offset)

"""The pointers in a piece of work's arguments, with as much of their extent as those give."""

import ctypes
import math
import re
import struct
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from hazardbook.streams.capture import driver
from hazardbook.streams.capture.api import LAUNCH_EX
from hazardbook.streams.capture.cupti import CallbackData

ADDRESSES = range(2**32, 2**57)  # nothing else is worth asking the driver about
END, BUFFER = 0, 1  # keys in a launch's `extra`
# The slots of the kernel, of its arguments and of its `extra`.
LAUNCHES = {
    "cuLaunchKernel": (0, 6, 7),
    "cuLaunchCooperativeKernel": (0, 6, 0),
    LAUNCH_EX: (1, 2, 3),
}
LINEAR = re.compile(r"cuMemcpy(HtoD|DtoH|DtoD|WithAttributes)?(Async)?")
MEMSET = re.compile(r"cuMemsetD(2D)?(\d+)(Async)?")
BOXED = re.compile(r"cuMemcpy([23])D(Unaligned|Async)?")
HOST, ARRAY = 1, 3  # kinds of memory in a 2D or 3D copy
HOST_FUNCTIONS = ("cuLaunchHostFunc", "cuStreamAddCallback")


class Pointer(NamedTuple):
    address: int
    writes: bool | None = None  # None for a kernel's, which has to be watched
    bounds: tuple[int, int] | None = None
    step: int = 0
    slot: int = 0  # its offset among a kernel's parameters
    is_sure: bool = True  # that it is an argument, and not something left in a structure's padding


class Pointers:
    def __init__(self) -> None:
        self._layouts: dict[tuple[int, bytes], list[tuple[int, int]] | None] = {}

    def of(self, name: str, data: CallbackData) -> list[Pointer] | None:
        """None for work whose arguments are not understood."""
        given = data.arguments
        if name in LAUNCHES:
            return self._of_a_launch(LAUNCHES[name], data)
        if LINEAR.fullmatch(name):
            return [_box(given[0], True, given[2]), _box(given[1], False, given[2])]
        if name in ("cuMemcpyPeer", "cuMemcpyPeerAsync"):
            return [_box(given[0], True, given[4]), _box(given[2], False, given[4])]
        if found := MEMSET.fullmatch(name):
            size = int(found[2]) // 8
            if found[1]:
                return [_box(given[0], True, given[3] * size, (given[4], given[1]))]
            return [_box(given[0], True, given[2] * size)]
        if found := BOXED.fullmatch(name):
            return list(_of_a_boxed_copy(int(found[1]), given[0]))
        return [] if name in HOST_FUNCTIONS else None

    def _of_a_launch(self, slots: tuple[int, int, int], data: CallbackData) -> list[Pointer] | None:
        kernel, listed, extra = (data.arguments[slot] for slot in slots)
        if (key := (kernel, data.symbol)) not in self._layouts:  # a handle can be used again
            self._layouts[key] = driver.parameters(kernel)
        if not (layout := self._layouts[key]):
            return None if layout is None else []
        if listed:
            places: Sequence[int] = _words(listed, len(layout))
        elif slots[2] and (buffer := _packed(extra)):
            places = [buffer + offset for offset, _ in layout]
        else:
            return None
        return [
            pointer
            for place, (offset, size) in zip(places, layout, strict=True)
            if size >= 8 and offset % 8 == 0
            for pointer in in_a_parameter(_words(place, size // 8), offset, data.symbol)
        ]


def in_a_parameter(words: Sequence[int], offset: int, kernel: bytes) -> list[Pointer]:
    if words[0] in ADDRESSES and (array := _cupy_array(words, offset)):
        return [array] if words[1] else []
    unset = _may_be_unset(kernel, len(words))
    found = ((n, word) for n, word in enumerate(words) if word in ADDRESSES)
    return [Pointer(word, slot=offset + 8 * n, is_sure=n not in unset) for n, word in found]


def _may_be_unset(kernel: bytes, words: int) -> range:
    """PyTorch's structures have room for 25 axes. What is unused holds earlier launches' pointers.

    Its own come first or last.
    """
    if words < 32 or not kernel.startswith(b"_ZN2at"):
        return range(0)
    return range(1, words - (10 if b"reduce_kernel" in kernel else 5))


def _cupy_array(words: Sequence[int], offset: int) -> Pointer | None:
    """CuPy passes an array as its pointer, its size, its shape and its strides."""
    axes, odd = divmod(len(words) - 2, 2)
    if axes < 1 or odd or math.prod(words[2 : 2 + axes]) != words[1]:
        return None
    shape, strides = words[2 : 2 + axes], words[2 + axes :]
    moving = sorted((s, n) for n, s in zip(shape, strides, strict=True) if n > 1 and s)
    if words[1] and not moving:
        return None
    below = sum(stride * (count - 1) for stride, count in moving if stride < 0)
    above = sum(stride * (count - 1) for stride, count in moving if stride > 0)
    step = reach = moving[0][0] if moving else 0
    for stride, count in moving:
        reach = reach * count if stride == reach > 0 else 0
    return Pointer(
        words[0], None, (words[0] + below, words[0] + above + 1), step * bool(reach), offset
    )


def _box(address: int, writes: bool, width: int, *rows: tuple[int, int]) -> Pointer:
    """Each of `rows` is a count and the bytes from one to the next."""
    size = width + sum((count - 1) * pitch for count, pitch in rows)
    moved = width * math.prod(count for count, _ in rows)
    return Pointer(address * bool(moved), writes, (address, address + size), int(size == moved))


def _of_a_boxed_copy(axes: int, description: int) -> Iterator[Pointer]:
    """From a CUDA_MEMCPY2D or a CUDA_MEMCPY3D."""
    length = 7 if axes == 2 else 11  # in slots, of each side
    words = _words(description, 2 * length + axes)
    width, height, depth = [*words[2 * length :], 1][:3]
    for writes in (True, False):
        side = words[length * writes :]
        if axes == 2:
            (x, y, kind, host, device, _, pitch), z, rows = side[:7], 0, 0
        else:
            x, y, z, _, kind, host, device, _, _, pitch, rows = side[:11]
        kind &= 0xFFFFFFFF
        base = 0 if kind == ARRAY else host if kind == HOST else device
        start = base and base + (z * rows + y) * pitch + x
        yield _box(start, writes, width, (height, pitch), (depth, rows * pitch))


def _packed(extra: int) -> int:
    """The buffer of a launch that passes all its arguments in one."""
    while extra and (key := _words(extra, 1)[0]) != END:
        if key == BUFFER:
            return int(_words(extra + 8, 1)[0])
        extra += 16
    return 0


def _words(address: int, count: int) -> tuple[Any, ...]:
    return struct.unpack(f"{count}q", ctypes.string_at(address, 8 * count))

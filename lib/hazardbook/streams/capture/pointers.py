"""The pointers in a piece of work's arguments, with as much of their extent as those give."""

import ctypes
import re
import struct
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from hazardbook.streams.capture import driver
from hazardbook.streams.capture.api import HOST_FUNCTIONS, LAUNCH_EX
from hazardbook.streams.capture.cupti import CallbackData
from hazardbook.streams.capture.parameters import (
    Parameter,
    Pointer,
    Words,
    in_a_parameter,
    wide_ones,
)

Kernel = tuple[int, bytes]  # its handle and its symbol: either alone is shared by others
END, BUFFER = 0, 1  # keys in a launch's `extra`
# The slots of the kernel, of its arguments and of its `extra`.
LAUNCHES = {
    "cuLaunchKernel": (0, 6, 7),
    "cuLaunchCooperativeKernel": (0, 6, 0),
    LAUNCH_EX: (1, 2, 3),
}
LINEAR = {
    f"cuMemcpy{way}{when}"
    for way in ("", "HtoD", "DtoH", "DtoD", "WithAttributes")
    for when in ("", "Async")
}
MEMSET = re.compile(r"cuMemsetD(2D)?(\d+)(Async)?")
BOXED = re.compile(r"cuMemcpy([23])D(Unaligned|Async)?")
HOST, ARRAY = 1, 3  # kinds of memory in a 2D or 3D copy
MEMORY = (ctypes.c_char * sys.maxsize).from_address(0)  # so that an address is an offset


class Layout(NamedTuple):
    """Of a kernel's parameters."""

    symbol: bytes
    places: struct.Struct  # the list of where each is
    wide: list[Parameter]
    is_known: bool  # whether they are CuPy's arrays, and it is known which it writes

    def pointers(self, held: Iterable[Words]) -> list[Pointer]:
        """`held` has the words of each wide parameter."""
        found: list[Pointer] = []
        for (_, offset, _, writes, picked), words in zip(self.wide, held, strict=True):
            found += in_a_parameter(words, offset, self.symbol, writes, picked)
        if found and (output := found[-1]).writes:  # an input that is also the output adds nothing
            return [each for each in found if each.writes or each[2:4] != output[2:4]]
        return found


class _Layouts(dict[Kernel, Layout | None]):
    def __missing__(self, kernel: Kernel) -> Layout | None:
        self[kernel] = layout = _layout(*kernel)
        return layout


class Pointers:
    def __init__(self) -> None:
        self.layouts = _Layouts()

    def of(self, name: str, data: CallbackData) -> list[Pointer] | None:
        """None for work whose arguments are not understood."""
        given = data.arguments
        if name in LAUNCHES:
            return self._of_a_launch(LAUNCHES[name], data)
        if name in LINEAR:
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
        given, symbol = data.arguments, data.symbol
        if not (layout := self.layouts[given[slots[0]], symbol]) or not layout.wide:
            return layout and []
        if listed := given[slots[1]]:
            places: Any = layout.places.unpack_from(MEMORY, listed)
        elif slots[2] and (buffer := _packed(given[slots[2]])):
            places = {each.number: buffer + each.offset for each in layout.wide}
        else:
            return None
        return layout.pointers(p.words.unpack_from(MEMORY, places[p.number]) for p in layout.wide)


def sides_of_a_copy(name: str, data: CallbackData) -> Sequence[int]:
    """Its target and its source, if they are addresses."""
    if name in LINEAR:
        return data.arguments[0], data.arguments[1]
    if found := BOXED.fullmatch(name):
        return [side.address for side in _of_a_boxed_copy(int(found[1]), data.arguments[0])]
    return ()


def _layout(handle: int, symbol: bytes) -> Layout | None:
    if (parameters := driver.parameters(handle)) is None:
        return None
    wide = wide_ones(parameters, symbol)
    is_known = any(each.writes for each in wide)
    return Layout(symbol, struct.Struct(f"{len(parameters)}q"), wide, is_known)


def _box(address: int, writes: bool, width: int, *rows: tuple[int, int]) -> Pointer:
    """Each of `rows` is a count and the bytes from one to the next."""
    size = moved = width
    for count, pitch in rows:
        size, moved = size + (count - 1) * pitch, moved * count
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
    return struct.unpack_from(f"{count}q", MEMORY, address)

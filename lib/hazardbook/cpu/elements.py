"""Saying where in memory a fault is, in the user's own terms: `tile[3][7]`, and not byte 220."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from hazardbook.check.launches.source_types import SourceType
from hazardbook.emulator.memory import Buffer
from hazardbook.emulator.violations import Violation, ViolationKind


class NamedArray(NamedTuple):
    """An array as the user's code sees it. Several can lie in one buffer."""

    name: str
    shape: tuple[int, ...]  # empty for a single value
    itemsize: int
    start: int = 0  # the offset of its first element in the buffer
    strides: tuple[int, ...] = ()  # in bytes. By default the elements are in C's order
    is_python: bool = False  # whether it is indexed as a[1, 2] and not as a[1][2]
    type: SourceType | None = None  # of its elements

    def indices(self, offset: int) -> list[int]:
        """The index of the element at an offset. The outermost takes what is out of bounds."""
        return self._located(offset)[0]

    def distance(self, offset: int) -> int:
        """How far an offset is from its elements: out of bounds, or in a gap between two."""
        array = self if self.shape else self._replace(shape=(1,))
        index, rest = array._located(offset)
        pairs = zip(index, array.shape, strict=True)
        return sum(max(-i, i - size + 1, 0) for i, size in pairs) + (rest >= self.itemsize)

    def _located(self, offset: int) -> tuple[list[int], int]:
        """The index at an offset, and the bytes from that element's start to the offset."""
        natural = [self.itemsize * math.prod(self.shape[n + 1 :]) for n in range(len(self.shape))]
        strides, index, rest = self.strides or natural, [0] * len(self.shape), offset - self.start
        axes = [n for n, size in enumerate(self.shape) if size > 1 and strides[n]] or [0]
        rest -= sum(min(strides[n], 0) * (self.shape[n] - 1) for n in axes)  # from its lowest byte
        for axis in sorted(axes, key=lambda n: -abs(strides[n])):
            steps, rest = divmod(rest, abs(strides[axis]) or self.itemsize)
            index[axis] = self.shape[axis] - 1 - steps if strides[axis] < 0 else steps
        return index, rest

    def member(self, offset: int) -> str:
        """Such as ".x", if the elements are structures."""
        return self.type.member_at((offset - self.start) % self.itemsize) if self.type else ""

    def element(self, offset: int) -> str:
        if not self.shape:
            inside = 0 <= offset - self.start < self.itemsize
            return self.name if inside else f"byte {offset - self.start} of {self.name}"
        if " " in self.name and len(self.shape) == 1:  # a description, such as "argument 2"
            return f"element {self.indices(offset)[0]} of {self.name}"
        between = ", " if self.is_python else "]["
        return f"{self.name}[{between.join(map(str, self.indices(offset)))}]"


# The arrays that lie in a buffer, if their names are known. It is asked only about faults.
Namer = Callable[[Buffer], Sequence[NamedArray]]


def element_of(violation: Violation, namer: Namer) -> str:
    """Such as "tile[3][7]", or for an overrun "out[1024] of 1,024 elements"."""
    buffer, offset, kind = violation.buffer, violation.offset, violation.kind
    is_outside = kind is ViolationKind.OUT_OF_BOUNDS
    if not buffer and is_outside:
        is_null = abs(offset) < 2**32
        return (
            "through a null pointer"
            if is_null
            else f"the address {offset % 2**64:#x}, which is in no array"
        )
    if not buffer:
        return "its source or its destination" * (kind is ViolationKind.MISALIGNED)
    width = int(violation.detail or 0) or violation.node.access.width or 1
    if not (arrays := namer(buffer)) and buffer.space == "local":
        return f"byte {offset:,} of its local arrays, which have {buffer.size:,} bytes"
    array = min(
        arrays,
        key=lambda each: (each.distance(offset), each.itemsize != width),
        default=_unnamed(buffer, width),
    )
    if is_outside and 0 <= offset < buffer.size:  # the access starts inside, and ends outside
        offset = buffer.size
    if kind is ViolationKind.MISALIGNED:
        return f"byte {offset - array.start:,} of {array.name}"
    if not is_outside:
        return _with_its_aliases(array, arrays, offset)
    if not array.shape:
        return array.element(offset)
    sizes = " x ".join(f"{size:,}" for size in array.shape)
    of = ", which has" if array.element(offset).startswith("element ") else " of"
    return f"{array.element(offset)}{of} {sizes} element{'s' * (sizes != '1')}"


def _with_its_aliases(array: NamedArray, arrays: Sequence[NamedArray], offset: int) -> str:
    """One array may have been passed for two parameters, and the code may use either name."""
    alike = (
        each for each in arrays if each.itemsize == array.itemsize and not each.distance(offset)
    )
    first, *others = dict.fromkeys(a.element(offset) + a.member(offset) for a in (array, *alike))
    return f"{first} (which is also {' and '.join(others)})" if others else first


def _unnamed(buffer: Buffer, width: int) -> NamedArray:
    """Without a declaration to go by, the elements are taken to be as wide as the access."""
    is_single = buffer.variable is not None and buffer.size == width
    return NamedArray(
        buffer.name or "a buffer", () if is_single else (buffer.size // width,), width
    )

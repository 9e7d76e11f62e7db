"""A tiled tensor map's arguments, and where they lie in its 128 bytes.

NVIDIA documents the bytes as opaque. Notebook 03_tma worked this layout out on driver 580.
"""

import math
from typing import Any, NamedTuple

SIZE = 128
MAX_RANK = 5
ADDRESS_BITS = 57  # undocumented
AXES = ("shape", "strides", "box", "element_strides")


class DataType(NamedTuple):
    """A type of element that a tensor map can describe."""

    name: str
    bits: int
    code: tuple[int, int] | None  # its code and its TF32 bit in the bytes, where we know them


# In the order of CUtensorMapDataType.
DATA_TYPES = (
    DataType("uint8", 8, (0, 0)),
    DataType("uint16", 16, (1, 0)),
    DataType("uint32", 32, (2, 0)),
    DataType("int32", 32, (3, 0)),
    DataType("uint64", 64, (4, 0)),
    DataType("int64", 64, (5, 0)),
    DataType("float16", 16, (6, 0)),
    DataType("float32", 32, (7, 0)),
    DataType("float64", 64, (9, 0)),
    DataType("bfloat16", 16, (10, 0)),
    DataType("float32_ftz", 32, (8, 0)),
    DataType("tfloat32", 32, (7, 1)),
    DataType("tfloat32_ftz", 32, (8, 1)),
    DataType("16u4_align8b", 4, None),
    DataType("16u4_align16b", 4, None),
    DataType("16u6_align16b", 6, None),
)
TYPE_OF_SIZE = {1: 0, 2: 1, 4: 2, 8: 4}  # the unsigned integer of each size in bytes
NAMES = {
    "dtype": tuple(kind.name for kind in DATA_TYPES),
    "interleave": ("none", "16B", "32B"),
    "swizzle": (
        "none",
        "32B",
        "64B",
        "128B",
        "128B_atom_32B",
        "128B_atom_32B_flip",
        "128B_atom_64B",
    ),
    "l2_promotion": ("none", "64B", "128B", "256B"),
    "oob_fill": ("zero", "NaN"),
}


class Descriptor(NamedTuple):
    """The arguments of one call of `cuTensorMapEncodeTiled`.

    Axes go from the innermost out. Strides are in bytes, and omit the innermost axis.
    A field is None if the log that it came from left it out.
    """

    dtype: int | None
    address: int | None
    shape: tuple[int, ...] | None
    strides: tuple[int, ...] | None
    box: tuple[int, ...] | None
    element_strides: tuple[int, ...] | None
    interleave: int | None = 0
    swizzle: int | None = 0
    l2_promotion: int | None = 0
    oob_fill: int | None = 0


NO_FIELDS = Descriptor._make(None for _ in Descriptor._fields)


def missing_fields(descriptor: Descriptor) -> tuple[str, ...]:
    return tuple(name for name, value in descriptor._asdict().items() if value is None)


def with_element_size(d: Descriptor, size: int | None) -> Descriptor:
    """For the rules to judge: a type of `size` bytes stands in for one that is missing."""
    if d.dtype is not None or size is None:
        return d
    # Whether NaN is allowed as the fill depends on more than the type's size.
    return d._replace(dtype=TYPE_OF_SIZE[size], oob_fill=None if d.oob_fill else d.oob_fill)


def unknown_enumerations(descriptor: Descriptor) -> list[str]:
    """The names of the fields whose integer is not a value of the driver's enumeration."""
    return [x for x in NAMES if not 0 <= (getattr(descriptor, x) or 0) < len(NAMES[x])]


def box_bytes(d: Descriptor) -> int:
    """The box's size as the driver counts it, rounding each axis down. It is 0 if unknown."""
    if d.dtype is None or not d.box or not d.element_strides or min(d.element_strides) < 1:
        return 0
    steps = zip(d.box, d.element_strides, strict=True)
    return math.prod(size // step for size, step in steps) * DATA_TYPES[d.dtype].bits // 8


def starts_like_descriptor(data: bytes) -> bool:
    """Whether the bytes start with an aligned pointer and a possible rank.

    About one random hash in 50,000 does too.
    """
    address, flags = int.from_bytes(data[:8], "little"), int.from_bytes(data[8:12], "little")
    pointer = 2**20 <= address < 2**ADDRESS_BITS and address % 16 == 0
    return len(data) >= 16 and pointer and flags & 15 == 0 and flags >> 4 & 7 < MAX_RANK


def decode(data: bytes) -> Descriptor:
    """Read the arguments back from a descriptor's 128 bytes.

    Raises ValueError for bytes that are not a tiled descriptor of the known layout.
    """
    if len(data) != SIZE:
        raise ValueError(f"a descriptor has {SIZE} bytes, not {len(data)}")
    whole = int.from_bytes(data, "little")

    def bits(offset: int, width: int) -> int:
        return whole >> offset & (1 << width) - 1

    codes, code, rank = (
        [kind.code for kind in DATA_TYPES],
        (bits(71, 4), bits(80, 1)),
        bits(68, 3) + 1,
    )
    if not whole or bits(64, 4) or any(data[80:]) or code not in codes or rank > MAX_RANK:
        raise ValueError("these bytes are not a tiled descriptor of the known layout")
    descriptor = Descriptor(
        dtype=codes.index(code),
        address=bits(0, 64),
        shape=tuple(bits(256 + 32 * i, 32) + 1 for i in range(rank)),
        strides=tuple(
            16 * (bits(96 + 32 * i, 32) | bits(224 + 4 * i, 4) << 32) for i in range(rank - 1)
        ),
        box=tuple(bits(440 + 8 * i, 8) + 1 for i in range(rank)),
        element_strides=tuple(bits(416 + 3 * i, 3) + 1 for i in range(rank)),
        interleave=bits(75, 2),
        swizzle=bits(77, 2),
        l2_promotion=bits(81, 2),
        oob_fill=bits(79, 1),
    )
    # The driver also stores the box's size in bytes, which we use as a checksum.
    if unknown_enumerations(descriptor) or bits(512, 32) != box_bytes(descriptor):
        raise ValueError("the fields in these bytes contradict each other, so they are damaged")
    return descriptor


def compare(first: Descriptor, second: Descriptor) -> dict[str, tuple[Any, Any]]:
    """The fields that differ, each with its two values."""
    pairs = zip(Descriptor._fields, first, second, strict=True)
    return {name: (one, other) for name, one, other in pairs if one != other}

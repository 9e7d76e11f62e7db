"""A tiled tensor map's arguments, and where they lie in its 128 bytes.

NVIDIA documents the bytes as opaque. This layout is observed, on driver 580, by notebook 03_tma.
"""

import math
from typing import Any, NamedTuple

SIZE = 128
MAX_RANK = 5
ADDRESS_BITS = 57  # undocumented
AXES = ("shape", "strides", "box", "element_strides")


class Type(NamedTuple):
    name: str
    bits: int
    code: tuple[int, int] | None  # the hardware's own code, and the TF32 bit


# In the order of CUtensorMapDataType.
TYPES = (
    Type("uint8", 8, (0, 0)),
    Type("uint16", 16, (1, 0)),
    Type("uint32", 32, (2, 0)),
    Type("int32", 32, (3, 0)),
    Type("uint64", 64, (4, 0)),
    Type("int64", 64, (5, 0)),
    Type("float16", 16, (6, 0)),
    Type("float32", 32, (7, 0)),
    Type("float64", 64, (9, 0)),
    Type("bfloat16", 16, (10, 0)),
    Type("float32_ftz", 32, (8, 0)),
    Type("tfloat32", 32, (7, 1)),
    Type("tfloat32_ftz", 32, (8, 1)),
    Type("16u4_align8b", 4, None),
    Type("16u4_align16b", 4, None),
    Type("16u6_align16b", 6, None),
)
NAMES = {
    "dtype": tuple(kind.name for kind in TYPES),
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
    """Axes go from the innermost out. Strides are in bytes, and omit the innermost axis.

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


NOTHING = Descriptor._make(None for _ in Descriptor._fields)


def absent(descriptor: Descriptor) -> tuple[str, ...]:
    return tuple(name for name, value in descriptor._asdict().items() if value is None)


def unknown_enumerations(descriptor: Descriptor) -> list[str]:
    return [x for x in NAMES if not 0 <= (getattr(descriptor, x) or 0) < len(NAMES[x])]


def box_bytes(d: Descriptor) -> int:
    """The size of the box as the driver reckons it, which rounds each axis down. 0 if unknown."""
    if d.dtype is None or not d.box or not d.element_strides or min(d.element_strides) < 1:
        return 0
    steps = zip(d.box, d.element_strides, strict=True)
    return math.prod(size // step for size, step in steps) * TYPES[d.dtype].bits // 8


def begins_like_one(data: bytes) -> bool:
    """With an aligned pointer and a possible rank, as one hash in 50,000 does."""
    address, flags = int.from_bytes(data[:8], "little"), int.from_bytes(data[8:12], "little")
    pointer = 2**20 <= address < 2**ADDRESS_BITS and address % 16 == 0
    return len(data) >= 16 and pointer and flags & 15 == 0 and flags >> 4 & 7 < MAX_RANK


def decode(data: bytes) -> Descriptor:
    """Raises ValueError for bytes that are not a tiled descriptor of the known layout."""
    if len(data) != SIZE:
        raise ValueError(f"a descriptor has {SIZE} bytes, not {len(data)}")
    whole = int.from_bytes(data, "little")

    def bits(offset: int, width: int) -> int:
        return whole >> offset & (1 << width) - 1

    codes, code, rank = [kind.code for kind in TYPES], (bits(71, 4), bits(80, 1)), bits(68, 3) + 1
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
    # The driver also writes down the box's size, which makes a serviceable checksum.
    if unknown_enumerations(descriptor) or bits(512, 32) != box_bytes(descriptor):
        raise ValueError("these bytes contradict themselves, so they are not a whole descriptor")
    return descriptor


def compare(first: Descriptor, second: Descriptor) -> dict[str, tuple[Any, Any]]:
    """The fields that differ, each with its two values."""
    pairs = zip(Descriptor._fields, first, second, strict=True)
    return {name: (one, other) for name, one, other in pairs if one != other}

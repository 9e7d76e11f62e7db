"""The types of CUDA C++, as far as arguments and findings need them, and numbers of those types."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from hazardbook.errors import BadInput

FLOATS = "float", "bfloat"
INTEGERS = "signed", "unsigned", "bool"
MANTISSA_BITS = {("bfloat", 2): 8, ("float", 2): 11, ("float", 4): 24, ("float", 8): 53}


class StructMember(NamedTuple):
    """A member of a structure. A base class is a member with no name."""

    name: str
    offset: int
    type: "SourceType"


class SourceType(NamedTuple):
    """The type of a parameter, a variable or a buffer's elements.

    `kind` is one of `FLOATS` or `INTEGERS`, or pointer, array, struct or union. It is opaque if
    only the size is known. PTX says less than C++ does, and adds two kinds: an integer may have
    either sign or be an address, and bits may be a float as well.
    """

    name: str
    kind: str
    size: int
    element: "SourceType | None" = None  # of an array, or what a pointer points to
    members: tuple[StructMember, ...] = ()

    @property
    def dtype(self) -> np.dtype[Any]:
        """NumPy's type for a number. NumPy has no bfloat16, so that one is held as its bits."""
        letter = {"float": "f", "signed": "i", "bool": "b"}.get(self.kind, "u")
        return np.dtype(f"{letter}{self.size}")

    def dimensions(self) -> tuple[tuple[int, ...], "SourceType"]:
        """Such as (16, 17) and float, for float[16][17]. What is no array has no dimensions."""
        if self.kind != "array" or not self.element:
            return (), self
        inner, element = self.element.dimensions()
        return (self.size // (self.element.size or 1), *inner), element

    def scalars(self, path: str = "", offset: int = 0) -> Iterator[StructMember]:
        """The numbers and pointers that it is made of, in the order of a C initialiser."""
        if self.kind == "array" and self.element:
            for n in range(self.dimensions()[0][0]):
                yield from self.element.scalars(f"{path}[{n}]", offset + n * self.element.size)
        elif self.kind in ("struct", "union"):
            for name, start, type in self.members[: 1 if self.kind == "union" else None]:
                yield from type.scalars(f"{path}.{name}" if name else path, offset + start)
        else:
            yield StructMember(path, offset, self)

    def member_at(self, offset: int) -> str:
        """Such as ".position[2]". It ends at a union, any of whose members may be the one meant."""
        if self.kind == "array" and self.element and self.element.size:
            index, rest = divmod(offset, self.element.size)
            return f"[{index}]{self.element.member_at(rest)}"
        for name, start, type in self.members if self.kind == "struct" else ():
            if start <= offset < start + type.size:
                return f".{name}" * bool(name) + type.member_at(offset - start)
        return ""

    def only_number(self) -> "SourceType | None":
        """The type of all its numbers if they have just one, as those of a float4 do."""
        if self.kind in FLOATS + INTEGERS:
            return self
        parts = [self.element] if self.kind == "array" else [each.type for each in self.members]
        numbers = [part and part.only_number() for part in parts]
        is_one = len({each and (each.kind, each.size) for each in numbers}) == 1
        return numbers[0] if is_one else None

    def limits(self) -> tuple[int, int]:
        """The least and the greatest value of an integer."""
        half = 1 << 8 * self.size - 1
        known = {"signed": (-half, half - 1), "unsigned": (0, 2 * half - 1), "bool": (0, 1)}
        return known.get(self.kind, (-half, 2 * half - 1))

    def encode(self, number: float) -> bytes:
        """The bytes of a number. Raises BadInput if it is not one of this type."""
        if self.kind in FLOATS:
            try:
                stored = self.stored(np.array([float(number)]))
            except OverflowError:
                stored = None
            if stored is None or np.isinf(self.values(stored)[0]) != np.isinf(float(number)):
                raise BadInput(f"{number} is too large for {self.name}")
            return bytes(stored.tobytes())
        if isinstance(number, float):
            raise BadInput(f"{number} is not an integer")
        least, most = self.limits()
        if not least <= number <= most:
            raise BadInput(f"{number} is out of the range of {self.name}, {least:,} to {most:,}")
        return (number % (1 << 8 * self.size)).to_bytes(self.size, "little")

    def stored(self, values: Any) -> Any:
        """An array of numbers as memory holds them. Floats are rounded, and integers wrap."""
        with np.errstate(all="ignore"):
            if self.kind != "bfloat":
                return values.astype(self.dtype)
            bits = values.astype(np.float32).view(np.uint32)
        nearest_even = bits + 0x7FFF + (bits >> 16 & 1) >> 16
        return np.where(np.isnan(values), 0x7FFF, nearest_even).astype(np.uint16)

    def values(self, stored: Any) -> Any:
        """The numbers that such an array holds."""
        return (stored.astype(np.uint32) << 16).view("f4") if self.kind == "bfloat" else stored


class Declaration(NamedTuple):
    """A parameter or a variable, as the source declares it."""

    name: str
    type: SourceType


VOID = SourceType("void", "opaque", 0)
# Each kind and size, its usual name, and its other spellings.
_SPELLINGS = {
    ("float", 2): "half __half float16 f16",
    ("float", 4): "float float32 f32",
    ("float", 8): "double float64 f64",
    ("bfloat", 2): "bfloat16 __nv_bfloat16 nv_bfloat16 bf16",
    ("signed", 1): "char signedchar int8 int8_t",
    ("signed", 2): "short int16 int16_t",
    ("signed", 4): "int int32 int32_t",
    ("signed", 8): "long longlong int64 int64_t",
    ("unsigned", 1): "uchar unsignedchar uint8 uint8_t byte",
    ("unsigned", 2): "ushort unsignedshort uint16 uint16_t",
    ("unsigned", 4): "uint unsigned unsignedint uint32 uint32_t",
    ("unsigned", 8): "ulong ulonglong unsignedlong unsignedlonglong uint64 uint64_t size_t",
    ("bool", 1): "bool",
}
TYPES = {
    name: SourceType(names.split()[0], *what)
    for what, names in _SPELLINGS.items()
    for name in names.split()
}


def type_of_dtype(dtype: np.dtype[Any]) -> SourceType:
    """The type of a NumPy array's elements. A complex number is an array of two floats."""
    if dtype.kind == "c":
        part = type_of_dtype(np.dtype(f"f{dtype.itemsize // 2}"))
        return SourceType(dtype.name, "array", dtype.itemsize, part)
    kinds = {"f": "float", "i": "signed", "u": "unsigned", "b": "bool"}
    kind = "bfloat" if dtype.name == "bfloat16" else kinds.get(dtype.kind, "opaque")
    return SourceType(dtype.name, kind, dtype.itemsize)

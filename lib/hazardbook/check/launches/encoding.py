"""The bytes that a kernel receives for an argument, given the type of its parameter."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from hazardbook.check.launches.source_types import SourceType
from hazardbook.errors import BadInput

ADDRESS = SourceType("a pointer", "unsigned", 8)


@dataclass(frozen=True)
class ArrayArgument:
    """An array in the emulated GPU's memory, as an argument for a pointer."""

    address: int
    size: int  # in bytes
    element: SourceType
    # Made-up data is as good in another type: zeros in any, and other numbers in one of their size.
    is_zeros: bool = False
    is_made_up: bool = False


@dataclass(frozen=True)
class TypedNumber:
    """A number whose type is stated, for a structure whose members PTX does not give."""

    number: float
    type: SourceType


class ArrayPointer(NamedTuple):
    """A pointer in an argument, with the array that was given for it."""

    at: int  # where its bytes start in the argument
    array: ArrayArgument
    type: SourceType
    name: str  # such as "out", or "params.out" in a structure


class EncodedArgument(NamedTuple):
    """An argument's bytes. Those of its pointers to arrays are zero, for the caller to fill in."""

    data: bytes
    pointers: tuple[ArrayPointer, ...] = ()

    def with_member(self, at: int, member: "EncodedArgument") -> "EncodedArgument":
        data = self.data[:at].ljust(at, b"\0") + member.data + self.data[at + len(member.data) :]
        moved = (pointer._replace(at=at + pointer.at) for pointer in member.pointers)
        return EncodedArgument(data, (*self.pointers, *moved))


def encode(value: Any, type: SourceType, name: str) -> EncodedArgument:
    """Converts an argument to a parameter's type, or raises BadInput.

    An argument is a number, None for a null pointer, an `ArrayArgument`, a `TypedNumber`, or for a
    structure a tuple of those, or its bytes.
    """
    if isinstance(value, bytes):
        return EncodedArgument(_of_size(value, type))
    if value == () and type.kind in ("opaque", "struct", "union"):
        return EncodedArgument(bytes(type.size))  # as `{}` is in C++
    if type.kind == "opaque":
        return _laid_out(value, type, name)
    if type.kind not in ("struct", "union"):
        return _scalar(value, type, name)
    values, members = [*_flattened(value)], [*type.scalars()]
    if len(values) != len(members):
        listed = ", ".join(f"{m.type.name} {m.name.lstrip('.')}" for m in members[:16])
        listed += ", ..." * (len(members) > 16)
        raise BadInput(f"{type.name} takes {len(members)} values, not {len(values)}: {{{listed}}}")
    whole = EncodedArgument(bytes(type.size))
    for each, (path, offset, member) in zip(values, members, strict=True):
        whole = whole.with_member(offset, encode(each, member, name + path))
    return whole


def _scalar(value: Any, type: SourceType, name: str) -> EncodedArgument:
    may_point = type.kind in ("pointer", "integer", "bits") and type.size == 8
    if isinstance(value, tuple):
        raise BadInput(f"a list of values was given for {type.name}")
    if isinstance(value, ArrayArgument | None) and not may_point:
        raise BadInput(f"{'a buffer' if value else 'null'} was given for the number {type.name}")
    if isinstance(value, ArrayArgument):
        return EncodedArgument(bytes(8), (ArrayPointer(0, value, type, name),))
    if isinstance(value, TypedNumber):
        is_its_bits = type.kind == "bits" and value.type.size == type.size
        value, type = value.number, value.type if is_its_bits else type
    if value is None or (type.kind == "pointer" and value == 0 and isinstance(value, int)):
        return EncodedArgument(bytes(8))
    if type.kind == "pointer":
        raise BadInput(f"the number {value} was given for a pointer, which takes a buffer")
    is_float_bits = type.kind == "bits" and isinstance(value, float) and type.size > 1
    return EncodedArgument((type._replace(kind="float") if is_float_bits else type).encode(value))


def _laid_out(value: Any, type: SourceType, name: str) -> EncodedArgument:
    """A structure of which only the size is known: each value is aligned, as C aligns it."""
    whole = EncodedArgument(b"")
    for n, each in enumerate(_flattened(value), 1):
        if isinstance(each, int | float):
            how = "{int=3, float=0.5}, or in Python (np.int32(3), np.float32(0.5))"
            raise BadInput(f"its members are not known, so give each its type, as in {how}")
        member = each.type if isinstance(each, TypedNumber) else ADDRESS._replace(kind="pointer")
        at = len(whole.data) + -len(whole.data) % member.size
        whole = whole.with_member(at, encode(each, member, f"value {n} of {name}"))
    data, size = whole.data, type.size
    padded = data.ljust(size, b"\0") if size - len(data) < min(size, 8) else data
    return whole._replace(data=_of_size(padded, type))


def _flattened(value: Any) -> Iterator[Any]:
    if isinstance(value, tuple):
        for each in value:
            yield from _flattened(each)
    else:
        yield value


def _of_size(data: bytes, type: SourceType) -> bytes:
    if len(data) != type.size:
        raise BadInput(f"{len(data)} bytes were given for {type.name}, which has {type.size}")
    return data

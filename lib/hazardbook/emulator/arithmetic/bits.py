"""How the emulator holds a register, and the tools that all its arithmetic shares."""

import operator
import re
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from hazardbook.ir.instructions import Form, Type

# A register: an np.int64 if all threads hold the same, or else an array with one for each thread.
# Bits above its type's width are undefined, so that the commonest operations take one step.
# A float is held as its bits. A predicate is a bool, or an integer if it came from a constant.
Bits = Any
# An instruction's arithmetic, from its operands to its result. It takes any mix of scalars and
# arrays, changes none of them, and expects to run under np.errstate(all="ignore").
Compute = Callable[..., Bits]
WORD = 0xFFFFFFFF
ZERO, ALL_ONES = np.int64(0), np.int64(-1)
_INT64, _FLOAT32, _FLOAT64 = np.dtype(np.int64), np.dtype(np.float32), np.dtype(np.float64)
TYPE_NAME = re.compile(r"(?:[bsuf]|bf|tf)\d+(?:x2)?|u?e\dm\d(?:x[24])?|pred")


def type_names(form: Form) -> list[str]:
    """The types that an instruction names, in order, such as ["f16x2", "f32"] for a `cvt`."""
    if form.opcode:
        return [word for word in form.opcode.split(".") if TYPE_NAME.fullmatch(word)]
    return [kind if kind == "pred" else f"{kind}{bits}" for kind, bits in (form.type, form.source)]


def integer_type(name: str) -> Type | None:
    """The type with a name such as "s8" or "b32". None if it is not that of a single integer."""
    found = re.fullmatch(r"([bsu])(2|4|8|16|32|64)", name)
    return Type(found[1], int(found[2])) if found else None


def for_arrays(number: int) -> Any:
    """A constant that NumPy need not convert, which takes as long as an operation on a block."""
    return np.array(number, np.int64)


SMALL = [*map(for_arrays, range(65))]  # such as the amounts of shifts


def with_constant(operation: Compute, number: int) -> Compute:
    """The operation with this second operand, in the form that is quickest for its first."""
    array = for_arrays(number)
    return lambda a: operation(a, array if a.ndim else number)


@cache
def reader(type: Type) -> Compute:
    """A function from a register to its value as this type: an extended integer, or a float."""
    spare = 64 - type.bits
    if type.kind == "f":
        return as_single if type.bits == 32 else as_double
    if spare <= 0:
        return lambda a: a
    if type.kind != "s":
        return with_constant(operator.and_, (1 << type.bits) - 1)
    shift = for_arrays(spare)
    return lambda a: a << shift >> shift if a.ndim else a << spare >> spare


def as_single(a: Bits) -> Any:
    return a.astype(np.int32).view(np.float32)


def as_double(a: Bits) -> Any:
    return _as_integer(a).view(np.float64)


def as_unsigned(a: Bits) -> Any:
    return _as_integer(a).view(np.uint64)


def _as_integer(a: Bits) -> Bits:
    return a if a.dtype is _INT64 else a.astype(np.int64)  # far quicker than `copy=False`


def ordered_reader(type: Type) -> Compute:
    """Like `reader`, but it also gives a 64-bit unsigned integer its true value."""
    return as_unsigned if type in (("u", 64), ("b", 64)) else reader(type)


def float_bits(real: Any, bits: int) -> Bits:
    """A NumPy float as the register of a float of 32 or 64 bits."""
    if bits == 32:
        single = real if real.dtype is _FLOAT32 else real.astype(np.float32)
        return single.view(np.uint32).astype(np.int64)
    return (real if real.dtype is _FLOAT64 else real.astype(np.float64)).view(np.int64)


def choose(a: Bits, b: Bits, first: Bits) -> Bits:
    """`a` where `first` is true, and `b` elsewhere. Unlike `np.where`, it keeps scalars scalar."""
    return np.where(first, a, b) if first.ndim else a if first else b


def recomputed(result: Bits, rare: Bits, slowly: Compute, *operands: Bits) -> Bits:
    """Corrects a new result, by calling `slowly` for just the threads where `rare` is true."""
    if not rare.ndim:
        return slowly(*operands) if rare else result
    if np.count_nonzero(rare):
        result[rare] = slowly(*(np.broadcast_to(each, rare.shape)[rare] for each in operands))
    return result


def on_both_halves(compute: Compute, width: int, result_width: int = 0) -> Compute:
    """The form of an instruction for registers that hold two elements of `width` bits each."""
    shift = result_width or width
    mask = (1 << shift) - 1

    def on_both(*pairs: Bits) -> Bits:
        upper = compute(*(pair >> width for pair in pairs))
        return compute(*pairs) & mask | (upper & mask) << shift

    return on_both

"""The abstract domain of the uniformity analysis: integers as affine functions of `threadIdx`.

A value is described as

    constant + step × (any uniform integer) + coefficients · threadIdx + (0 to excess, by thread)

That is enough to see that `i < 1024` is uniform for `i = threadIdx.x + 256 × iteration` in a block
of 256. A value that has no such form, such as a loaded one, is opaque. Overflow is ignored.

Every value also has a mask of its dependences: the bits of `threadIdx` that can change it, and
whether timing can. The mask tells a value that differs by lane from one that differs only by warp.
It also says whether the value comes from one that was lost track of, which may well be uniform.
"""

from math import gcd
from typing import NamedTuple

from hazardbook.ir.instructions import Shape

# The bits of a dependence mask. The low ten stand for the bits of threadIdx.x.
LANE_BITS, TID_X, TID_YZ, TIMING, LOST = 0x1F, 0x3FF, 0x400, 0x800, 0x1000
WARP_RANK = 0x2000  # which warp the thread is in, in a block of several rows
ANY_TID = TID_X | TID_YZ | WARP_RANK
NO_COEFFICIENTS = (0, 0, 0)


class AffineValue(NamedTuple):
    """What is known of one integer across the threads of a block, in the form given above."""

    constant: int = 0
    step: int = 0
    coefficients: tuple[int, ...] = NO_COEFFICIENTS
    excess: int = 0
    opaque: bool = False  # if so, only `dependences` says anything
    dependences: int = 0  # 0 for a uniform value

    @property
    def as_constant(self) -> int | None:
        return None if self.step or self.dependences else self.constant

    def bounds(self, shape: Shape) -> tuple[int, int]:
        """The least and greatest value in a block, leaving out the uniform multiple of `step`."""
        ends = [factor * (size - 1) for factor, size in zip(self.coefficients, shape, strict=True)]
        low = self.constant + sum(end for end in ends if end < 0)
        return low, self.constant + sum(end for end in ends if end > 0) + self.excess


UNIFORM = AffineValue(step=1)


def depending_on(dependences: int) -> AffineValue:
    """A value of which only the dependences are known."""
    return AffineValue(0, 1, NO_COEFFICIENTS, 0, True, dependences) if dependences else UNIFORM


def function_of(*inputs: AffineValue) -> AffineValue:
    """The result of an arbitrary operation, which depends on all that its inputs depend on."""
    dependences = 0
    for value in inputs:
        dependences |= value.dependences
    return depending_on(dependences)


def add(a: AffineValue, b: AffineValue) -> AffineValue:
    if a.opaque or b.opaque:
        return depending_on(a.dependences | b.dependences)
    (ax, ay, az), (bx, by, bz) = a.coefficients, b.coefficients
    coefficients, excess = (ax + bx, ay + by, az + bz), a.excess + b.excess
    dependences = a.dependences | b.dependences if excess or coefficients != NO_COEFFICIENTS else 0
    constant, step = a.constant + b.constant, gcd(a.step, b.step)
    return AffineValue(constant, step, coefficients, excess, False, dependences)


def subtract(a: AffineValue, b: AffineValue) -> AffineValue:
    return add(a, scale(b, -1))


def scale(a: AffineValue, factor: int) -> AffineValue:
    if not factor:
        return AffineValue()
    size = abs(a.constant) + a.step + a.excess + sum(map(abs, a.coefficients))
    if a.opaque or abs(factor) > 2**32 or size > 2**64:
        return function_of(a)
    constant = (a.constant + a.excess * (factor < 0)) * factor
    coefficients = tuple(coefficient * factor for coefficient in a.coefficients)
    step, excess = a.step * abs(factor), a.excess * abs(factor)
    return AffineValue(constant, step, coefficients, excess, False, a.dependences)


def multiply(a: AffineValue, b: AffineValue) -> AffineValue:
    if b.as_constant is not None:
        return scale(a, b.as_constant)
    if a.as_constant is not None:
        return scale(b, a.as_constant)
    if a.dependences or b.dependences:
        return function_of(a, b)
    return scale(AffineValue(step=gcd(a.constant, a.step)), gcd(b.constant, b.step))


def divide(a: AffineValue, divisor: int, shape: Shape) -> AffineValue:
    if a.opaque:
        return a
    low, high = (end // divisor for end in a.bounds(shape))
    dependences = _dependences_of_quotient(a, divisor & -divisor, shape)
    if a.step % divisor:
        # No index is so large that it comes near a multiple of a huge divisor, other than 0.
        unit = a.step if divisor >= 2**31 else gcd(a.step, divisor)
        return UNIFORM if _within_one_step(a, unit, shape) else depending_on(dependences)
    step, excess = a.step // divisor, high - low
    return AffineValue(low, step, NO_COEFFICIENTS, excess, False, dependences * (high > low))


def quotient(a: AffineValue, b: AffineValue, shape: Shape) -> AffineValue:
    """`a / b`. If `b` is some multiple of a number, that is a function of `a` over the number."""
    if b.dependences or not (unit := gcd(b.constant, b.step)):
        return function_of(a, b)
    by_unit = divide(a, unit, shape)
    return by_unit if b.as_constant == unit else function_of(by_unit)


def round_down(a: AffineValue, unit: int, shape: Shape) -> AffineValue:
    """The greatest multiple of `unit` that is not above `a`."""
    return scale(divide(a, unit, shape), unit)


def bitwise_and(a: AffineValue, mask: int, shape: Shape) -> AffineValue:
    """`a & mask`. Clearing low bits rounds down, and clearing high bits takes a remainder."""
    if a.as_constant is not None:
        return AffineValue(a.as_constant & mask)
    unit = mask & -mask
    dependences = divide(a, unit, shape).dependences
    if mask > 0 and not (a.opaque or a.excess):
        period = 1 << mask.bit_length()
        x, *others = (period // gcd(coefficient, period) - 1 for coefficient in a.coefficients)
        dependences &= x & TID_X | TID_YZ * any(others)
    if not dependences:
        return AffineValue(step=unit)
    if mask < 0 and not ~mask & -mask:
        return round_down(a, -mask, shape)
    if 0 < mask < 2**16 and not mask & (mask + 1):
        return AffineValue(excess=mask, dependences=dependences)
    return depending_on(dependences)


def bitwise_or(a: AffineValue, b: AffineValue, shape: Shape) -> AffineValue | None:
    """`a | b`, where `b` sets all the low bits, or where the two share no bits and so are added."""
    if (mask := b.as_constant or 0) > 0 and not mask & (mask + 1) and not a.dependences:
        return add(round_down(a, mask + 1, shape), b)
    for low, high in (a, b), (b, a):
        least, most = low.bounds(shape)
        x, y, z = high.coefficients
        used = high.constant | high.step | x | y | z
        fits_below = not (low.step or high.excess) and least >= 0 and most < used & -used
        if fits_below or high.as_constant == 0:
            return add(low, high)
    return None


def bitwise_xor(a: AffineValue, mask: int, shape: Shape) -> AffineValue:
    """`a ^ mask`, which leaves the bits above the mask's highest as they are."""
    unit = 1 << mask.bit_length()
    low, high = a.bounds(shape)
    if unit == mask + 1 and not a.step and 0 <= low <= high <= mask:
        return subtract(AffineValue(mask), a)
    low_bits = AffineValue(excess=unit - 1, dependences=a.dependences)
    return add(round_down(a, unit, shape), low_bits) if a.dependences else function_of(a)


def extreme(a: AffineValue, b: AffineValue, least: bool, shape: Shape) -> AffineValue:
    """The lesser of two values, or the greater. A negative one may be meant as a huge one."""
    for low, high in (a, b), (b, a):
        first, last = low.bounds(shape)
        if not (low.step or high.step) and 0 <= first <= last <= high.bounds(shape)[0]:
            return low if least else high
    return function_of(a, b) if a.dependences or b.dependences else join(a, b)


def is_negative(a: AffineValue, shape: Shape) -> AffineValue:
    """The result of `a < 0`, as 0 or 1."""
    if a.opaque:
        return a
    low, high = a.bounds(shape)
    if a.step and _within_one_step(a, a.step, shape):
        return UNIFORM
    if not a.step and (low < 0) == (high < 0):
        return AffineValue(int(high < 0))
    return depending_on(_dependences_of_quotient(a, 2**64, shape))


def is_zero(a: AffineValue, shape: Shape) -> AffineValue:
    """The result of `a == 0`, as 0 or 1."""
    low, high = a.bounds(shape)
    never = (low - 1) // a.step == high // a.step if a.step else not low <= 0 <= high
    if never and not a.opaque:
        return AffineValue(0)
    return AffineValue(1) if a.as_constant == 0 else function_of(a)


def join(a: AffineValue, b: AffineValue) -> AffineValue:
    """A value that is either `a` or `b`, where all threads of the block make the same choice."""
    if a == b:
        return a
    if (a.coefficients, a.excess) != (b.coefficients, b.excess) or a.opaque or b.opaque:
        return function_of(a, b)
    step = gcd(a.step, b.step, a.constant - b.constant)
    constant = a.constant % step if step else a.constant
    dependences = a.dependences | b.dependences
    return AffineValue(constant, step, a.coefficients, a.excess, False, dependences)


def _dependences_of_quotient(a: AffineValue, unit: int, shape: Shape) -> int:
    """The dependences of `a // unit`, where `unit` is a power of two."""
    x, *others = a.coefficients
    if a.excess or not x or abs(x) & (abs(x) - 1):
        return a.dependences
    # The low bits of threadIdx.x cannot carry into the quotient where the other terms have zeros
    # (or ones, if its coefficient is negative).
    alignment = gcd(a.constant + (x < 0) * -x, a.step, unit)
    by_rank = (x, x * shape[0] * (shape[1] > 1), x * shape[0] * shape[1] * (shape[2] > 1))
    if any(others) and a.coefficients == by_rank and alignment // abs(x) > LANE_BITS:
        return WARP_RANK
    return a.dependences & ~(max(gcd(alignment, *others) // abs(x) - 1, 0) & TID_X)


def _within_one_step(a: AffineValue, step: int, shape: Shape) -> bool:
    """Whether all the block's values lie between the same two multiples of a factor of `a.step`."""
    low, high = a.bounds(shape)
    return low // step == high // step

"""Comparisons, and the instructions that test a value or choose by one."""

import operator

import numpy as np

from hazardbook.emulator.arithmetic.bits import (
    ALL_ONES,
    Bits,
    Compute,
    as_double,
    as_single,
    choose,
    integer_type,
    reader,
    type_names,
    with_constant,
)
from hazardbook.emulator.arithmetic.bitwise import joining
from hazardbook.emulator.arithmetic.formats import FORMATS
from hazardbook.ir.instructions import SECOND, Form

SIGN = -(2**63)
ORDERINGS: dict[str, Compute] = {
    name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")
}
UNSIGNED: dict[str, Compute] = {
    "lo": operator.lt,
    "ls": operator.le,
    "hi": operator.gt,
    "hs": operator.ge,
}
# With a NaN, the plain comparisons are all false, and the unordered ones (ending in u) all true.
ON_FLOATS: dict[str, Compute] = ORDERINGS | {
    "ne": lambda a, b: (a < b) | (a > b),
    "equ": lambda a, b: ~((a < b) | (a > b)),
    "neu": operator.ne,
    "ltu": lambda a, b: ~(a >= b),
    "leu": lambda a, b: ~(a > b),
    "gtu": lambda a, b: ~(a <= b),
    "geu": lambda a, b: ~(a < b),
    "num": lambda a, b: (a == a) & (b == b),
    "nan": lambda a, b: (a != a) | (b != b),
}
PROPERTIES: dict[str, Compute] = {
    "finite": np.isfinite,
    "infinite": np.isinf,
    "number": lambda a: a == a,
    "notanumber": np.isnan,
    "normal": lambda a: np.isfinite(a) & ~_is_subnormal(a),  # PTX counts zero as normal
    "subnormal": lambda a: _is_subnormal(a),
}


def _is_subnormal(a: Bits) -> Bits:
    return (a != 0) & (abs(a) < np.finfo(a.dtype).smallest_normal)


def comparison(name: str, form: Form) -> Compute | None:
    """For `setp`, `set`, `slct` and `testp`."""
    names = type_names(form)
    source, is_pair = names[-1].removesuffix("x2"), names[-1].endswith("x2")
    if not (value := _value_of(source, "ftz" in form.mode)):
        return None
    if name == "slct":
        return lambda a, b, c: choose(a, b, value(c) >= 0)
    if name == "testp":
        has = next((PROPERTIES[word] for word in form.mode & PROPERTIES.keys()), None)
        return has and (lambda a: has(value(a)))
    tests = ORDERINGS | UNSIGNED if integer_type(source) else ON_FLOATS
    if not (holds := next((tests[word] for word in form.mode & tests.keys()), None)):
        return None
    join = joining(form)

    def test(a: Bits, b: Bits) -> Bits:
        return holds(value(a), value(b))

    if source in ("b64", "s64", "u64") and (source == "s64" or form.mode & {"eq", "ne"}):
        test = holds  # whole registers need no reading

    def joined(test: Compute) -> Compute:
        return (lambda a, b, c: join(test(a, b), c)) if join else test

    first = joined(test)
    second = joined((lambda a, b: test(a >> 16, b >> 16)) if is_pair else lambda a, b: ~test(a, b))
    if name == "setp":
        return second if SECOND in form.mode else first
    format = FORMATS.get(names[0].removesuffix("x2"))
    true = format.encoded(np.float64(1)) if format else ALL_ONES
    if is_pair:
        return lambda *operands: (
            (first(*operands) + (second(*operands) << np.int64(16))) * (true & 0xFFFF)
        )
    return lambda *operands: first(*operands) * true


def _value_of(type: str, flush: bool) -> Compute | None:
    """A function from a register to something that NumPy compares as PTX does."""
    if integer := integer_type(type):
        spare = 64 - integer.bits  # at the top of a register, a signed value keeps its order
        if integer.kind != "s" and not spare:
            return with_constant(operator.xor, SIGN)  # which is quicker than an unsigned view
        is_shifted = integer.kind == "s" and spare
        return with_constant(operator.lshift, spare) if is_shifted else reader(integer)
    if type == "f64":
        return as_double
    if not (format := FORMATS.get(type)):
        return None
    decoded = as_single if type == "f32" else format.decoded
    return (lambda a: decoded(format.flushed(a))) if flush else decoded

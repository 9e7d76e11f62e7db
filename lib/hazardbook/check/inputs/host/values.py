"""The numbers of C++ with their arithmetic, and terms that stand for numbers that are not known."""

import math
import operator
import re
import struct
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from hazardbook.check.launches.source_types import INTEGERS, TYPES, SourceType

BOOL, INT, UNSIGNED, SIZE = (TYPES[name] for name in ("bool", "int", "uint", "size_t"))
POINTER = SourceType("pointer", "pointer", 8)  # whose only known value is null
DIM3 = SourceType("dim3", "struct", 12)
BUILT_IN = {"signed", "unsigned", "short", "long", "int", "char", "bool", "float", "double"}
FROM_A_HEADER = re.compile(r"\w+_t|u(char|short|int|long)|(__)?half|(__)?nv_bfloat16")
VECTOR = re.compile(r"(u?(?:char|short|int|long|longlong)|float|double)([1-4])|(?:__)?(half)(2)")
# The input of a term that the compiler knows and we do not, such as a trait of a template.
COMPILE_TIME = "<compile time>"
DEEPEST = 40  # operations in a term
COMPARISONS = "<", "<=", ">", ">=", "==", "!="
OPERATIONS: dict[str, Callable[..., Any]] = {
    **{"+": operator.add, "-": operator.sub, "*": operator.mul, "min": min, "max": max},
    **{"&": operator.and_, "|": operator.or_, "^": operator.xor},
    **{"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge},
    **{"==": operator.eq, "!=": operator.ne},
    **{"<<": operator.lshift, ">>": operator.rshift, "&&": operator.and_, "||": operator.or_},
    "~": operator.invert,
    "!": operator.not_,
    "negative": operator.neg,
    "/": lambda a, b: a / b if isinstance(a, float) else (a - _remainder(a, b)) // b,
    "%": lambda a, b: _remainder(a, b),
}


class Constant(NamedTuple):
    """A number that is known."""

    number: Any  # an int or a float
    type: SourceType


@dataclass(frozen=True, eq=False)
class Term:
    """A value that is not known, or an operation on such values. It never changes."""

    type: SourceType | None
    inputs: frozenset[str]  # the variables that it depends on
    op: str = ""
    operands: tuple["HostValue", ...] = ()
    depth: int = 0


HostValue = Constant | Term
# The same operation on the same operands gives the same object, so a condition is known again.
_terms = WeakValueDictionary[object, Term]()


def unknown(inputs: Iterable[str] = (COMPILE_TIME,), type: SourceType | None = None) -> Term:
    return Term(type, frozenset(inputs))


def inputs_of(values: Iterable[HostValue]) -> frozenset[str]:
    return frozenset[str]().union(*(each.inputs for each in values if isinstance(each, Term)))


def plain_type(spelled: str) -> SourceType | None:
    """A type of the language, of the standard headers or of CUDA's, such as `unsigned long`."""
    words = re.sub(r"^(std)?::|\b(const|volatile)\b", "", spelled).split()
    if words and set(words) <= BUILT_IN:
        rest = [word for word in words if word not in ("signed", "unsigned", "int")]
        return TYPES.get("unsigned" * ("unsigned" in words) + ("".join(rest) or "int"))
    if vector := VECTOR.fullmatch(name := " ".join(words)):
        element, count = filter(None, vector.groups())
        return SourceType(name.lstrip("_"), "opaque", TYPES[element].size * int(count))
    return DIM3 if name == "dim3" else TYPES.get(name) if FROM_A_HEADER.fullmatch(name) else None


def is_arithmetic(type: SourceType | None) -> bool:
    return bool(type and (type.kind in INTEGERS or (type.kind == "float" and type.size >= 4)))


def literal(spelled: str) -> HostValue:
    """Such as 32u, 0xff or 1.5f. The parser takes a sign for a part of it."""
    if spelled[0] in "+-":
        return (
            operation("negative", literal(spelled[1:]))
            if spelled[0] == "-"
            else literal(spelled[1:])
        )
    spelled = spelled.lower().replace("'", "").strip()
    if found := re.fullmatch(
        r"(0x[0-9a-f]{1,32}|0b[01]{1,99}|0[0-7]{0,32}|[1-9][0-9]{0,32})([ul]*)", spelled
    ):
        digits, suffix = found.groups()
        number = int(digits, 8 if digits.isdecimal() and digits[0] == "0" else 0)
        kinds = ["u"] if "u" in suffix else ["", "u"] if digits[0] == "0" else [""]
        types = [TYPES[k + name] for name in ("int", "long")["l" in suffix :] for k in kinds]
        return next((Constant(number, t) for t in types if number <= t.limits()[1]), unknown())
    if found := re.fullmatch(r"((?:[0-9]*\.[0-9]*|[0-9]+(?=e))(?:e[-+]?[0-9]+)?)(f?)", spelled):
        return _constant(float(found[1]), TYPES["float" if found[2] else "double"])
    return unknown()


def converted(value: HostValue, type: SourceType) -> HostValue:
    if value.type == type:
        return value
    if isinstance(value, Term):
        return _term("convert", type, (value,))
    if type == POINTER:
        return Constant(0, POINTER) if value.number == 0 else unknown(type=POINTER)
    if not is_arithmetic(type):
        return unknown()
    if type.kind in ("signed", "unsigned") and isinstance(value.number, int):
        least, most = type.limits()
        return Constant((value.number - least) % (most - least + 1) + least, type)
    return _constant(value.number, type)


def common_type(*values: HostValue) -> SourceType | None:
    """The type that the usual arithmetic conversions give."""
    types = [value.type for value in values if value.type and is_arithmetic(value.type)]
    if len(types) < len(values):
        return None
    widest = max(INT, *types, key=lambda t: (t.kind == "float", t.size, t.kind == "unsigned"))
    return next(t for t in TYPES.values() if (t.kind, t.size) == (widest.kind, widest.size))


def operation(op: str, *operands: HostValue) -> HostValue:
    """`op` is one of `OPERATIONS`. What C++ leaves undefined is unknown."""
    if op in ("!", "&&", "||"):
        operands = tuple(converted(each, BOOL) for each in operands)
        for one, other in (operands, operands[::-1]) if op != "!" else ():
            if isinstance(one, Constant):
                return one if one.number == (op == "||") else other
        type: SourceType | None = BOOL
    else:
        type = common_type(*operands[: 1 if op in ("<<", ">>") else 2])
    result = BOOL if op in COMPARISONS else type
    if not all(isinstance(each, Constant) for each in operands):
        return _term(op, result, operands)
    known = [converted(each, type or SIZE) for each in operands]
    numbers = [each.number for each in known if isinstance(each, Constant)]
    if result and not (op in ("<<", ">>") and not 0 <= numbers[-1] < 8 * result.size):
        with suppress(ArithmeticError, TypeError):
            number = OPERATIONS[op](*numbers)
            wraps = result.kind == "unsigned"
            return _constant(number % (result.limits()[1] + 1) if wraps else number, result)
    return unknown(type=result)


def _term(op: str, type: SourceType | None, operands: tuple[HostValue, ...]) -> Term:
    depth = 1 + max(each.depth for each in operands if isinstance(each, Term))
    # An operator of a class can give another answer each time.
    if depth > DEEPEST or any(each.type is None for each in operands):
        return unknown(inputs_of(operands), type)
    term = Term(type, inputs_of(operands), op, operands, depth)
    return _terms.setdefault((op, type, operands), term)


def _constant(number: Any, type: SourceType) -> HostValue:
    """Unknown if the type cannot hold the number."""
    with suppress(OverflowError, ValueError):
        if type.kind == "float":
            letter = "f" if type.size == 4 else "d"
            if math.isfinite(rounded := struct.unpack(letter, struct.pack(letter, number))[0]):
                return Constant(rounded, type)
        else:
            whole = int(bool(number) if type.kind == "bool" else number)
            if type.limits()[0] <= whole <= type.limits()[1]:
                return Constant(whole, type)
    return unknown(type=type)


def _remainder(a: int, b: int) -> int:
    """It has the sign of `a`, since C++ rounds a quotient towards zero."""
    return abs(a) % abs(b) * (1 if a >= 0 else -1)

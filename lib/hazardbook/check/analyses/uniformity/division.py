"""Recognising a division in the instructions that compilers write in its place.

A GPU has no instruction that divides integers. A division by a constant becomes a multiplication
by the constant's reciprocal, scaled up to a large integer, and a shift. In machine code, a division
by a variable starts from the divisor's reciprocal in floating point.
"""

from collections import Counter
from collections.abc import Iterator
from fractions import Fraction
from itertools import permutations

from hazardbook.ir.flow import reachable
from hazardbook.ir.ssa import Node, Value, slice_of

LEAST_RECIPROCAL = 2**12  # a smaller factor is not taken for a scaled reciprocal
LONGEST_SEQUENCE = 6  # instructions from the multiplication to the quotient
# The instructions that make an integer of a floating-point reciprocal, and refine it.
REFINING = ("cvt", "add", "sub", "neg", "mul", "part", "pack")


def as_division(node: Node) -> tuple[Value, Value] | None:
    """The dividend and the divisor, if the node is a quotient, in whichever way it is computed."""
    match node.op, node.operands:
        case "div", [dividend, divisor]:
            return dividend, divisor
        case "shr", [dividend, int(shift)] if 0 < shift < 64:
            return _by_reciprocal(node) or (dividend, 1 << shift)
    return _by_reciprocal(node)


def remainders_of(value: Node) -> Iterator[tuple[Node, Value, bool]]:
    """The nodes that are `value % n`, each with its `n`, and True if that is a mask, `n - 1`."""
    for user in (user for user in value.users if len(user.operands) == 2):
        if user.op == "rem" and user.operands[0] is value:
            yield user, user.operands[1], False
        elif user.op == "and":
            yield user, user.operands[user.operands[0] is value], True
        elif user.op == "mul" and (division := as_division(user)) and division[0] is value:
            # The assembler takes its estimate times the divisor away, and then corrects the rest.
            products = reachable([user], lambda node: _users(node, "neg", "mul"))
            rests = (rest for rest in _users(value, "add", "sub") if products & {*rest.inputs})
            for rest in reachable(rests, lambda node: _users(node, "selp")):
                yield rest, division[1], False


def without_bias(total: Node) -> Value | None:
    """The `a` of a sum that adds something only to a negative `a`, so that a shift rounds to 0."""
    for a, bias in permutations(total.operands, 2):
        match a, _sign_of(bias):
            case Node(op="part", operands=[whole, 0]), Node(op="part", operands=[same, 1]):
                return a if whole is same else None
            case _, signed if signed is a:
                return a
    return None


def is_out_of_sight(nodes: set[Node]) -> bool:
    """Whether these nodes of machine code hold a division whose sequence is too long to follow.

    Such are a signed or a 64-bit division by the block's size, and a 64-bit one by a constant.
    """
    nodes = {node for node in nodes if not node.form.opcode}
    for divisor in (n.operands[0] for n in nodes if n.op == "rcp"):
        if isinstance(divisor, Node) and divisor.op == "cvt":
            sources = {each.op for each in slice_of([divisor], lambda each: not each.effect)}
            is_long = divisor.form.source.bits == 64 or "abs" in sources
            if is_long and any(op.startswith("ntid") for op in sources):
                return True
    products = (node for node in nodes if node.op == "mul" and "wide" in node.form.mode)
    factors = Counter(node.operands[0] for node in products if _is_large(node.operands[1]))
    return sum(count > 1 for count in factors.values()) > 1  # both halves, by both of a constant's


def _users(node: Node, *ops: str) -> list[Node]:
    return [user for user in node.users if user.op in ops]


def _by_reciprocal(node: Node) -> tuple[Value, Value] | None:
    if not (product := _high_product(node, LONGEST_SEQUENCE)):
        return None
    dividend, factor = product.operands[:2]
    if isinstance(factor, Node):
        return _by_variable(product) if product is node else None
    ratio = _ratio(node, dividend, LONGEST_SEQUENCE)
    if not ratio or not 0 < ratio < 1:
        return None
    divisor = round(1 / ratio)
    return (dividend, divisor) if 0 <= (ratio * divisor - 1) * LEAST_RECIPROCAL < 1 else None


def _sign_of(value: Value) -> Value | None:
    """The value whose sign bit alone gives this one."""
    match value:
        case Node(op="shr", operands=[a, int(shift)]):
            return a if shift == value.form.type.bits - 1 else _sign_of(a)
    return None


def _high_product(value: Value, depth: int) -> Node | None:
    """The multiplication whose upper bits the value is made of."""
    if not (isinstance(value, Node) and depth):
        return None
    if value.op in ("mul", "mad") and len(value.operands) > 1:
        return value if "hi" in value.form.mode or _is_large(value.operands[1]) else None
    if value.op not in ("shr", "add", "sub", "cvt", "part"):
        return None
    return next(filter(None, (_high_product(each, depth - 1) for each in value.operands)), None)


def _is_large(factor: Value) -> bool:
    return isinstance(factor, int) and abs(factor) >= LEAST_RECIPROCAL


def _ratio(value: Value, dividend: Value, depth: int) -> Fraction | None:
    """The value over the dividend, if nothing were rounded. None if it is no such multiple."""
    if value is dividend or _sign_of(value) is not None:
        return Fraction(value is dividend)
    if not (isinstance(value, Node) and depth):
        return None
    form, parts = value.form, list[tuple[Value, Fraction]]()
    match value.op, value.operands:
        case "shr", [a, int(shift)] if 0 <= shift < 64:
            parts = [(a, Fraction(1, 1 << shift))]
        case "part", [a, int(n)]:
            parts = [(a, Fraction(1, 1 << n * form.type.bits))]
        case "pack", [0, a]:
            parts = [(a, Fraction(1 << form.source.bits))]
        case "cvt", [a]:
            parts = [(a, Fraction(1))]
        case "add" | "sub", [a, b]:
            parts = [(a, Fraction(1)), (b, Fraction(1 if value.op == "add" else -1))]
        case "mul" | "mad", [a, int(factor), *rest]:
            period = 1 << form.source.bits
            factor = factor % period if form.source.kind == "u" else factor
            scale = Fraction(factor, period if "hi" in form.mode else 1)
            parts = [(a, scale), *((c, Fraction(1)) for c in rest)]
        case _:
            return None
    total = Fraction(0)
    for part, scale in parts:
        if (ratio := _ratio(part, dividend, depth - 1)) is None:
            return None
        total += ratio * scale
    return total


def _by_variable(product: Node) -> tuple[Value, Value] | None:
    """The assembler's first estimate of a quotient. What follows it corrects it by at most 2."""
    for inverse, dividend in product.operands[:2], product.operands[1::-1]:
        steps = reachable([inverse], _refined_from) if isinstance(inverse, Node) else ()
        match [step.operands[0] for step in steps if step.op == "rcp"]:
            case [Node(op="cvt", operands=[divisor]) as converted]:
                if converted.form.source.kind in "su" and converted.form.source.bits == 32:
                    return dividend, divisor
    return None


def _refined_from(node: Node) -> list[Node]:
    return node.inputs if node.op in REFINING else []

"""Predicates that are stored as the bits of one register.

The assembler packs predicates in this way when it runs out of predicate registers. A register that
holds one divergent predicate is divergent as a whole, but its other bits may still be uniform.
"""

from hazardbook.check.analyses.uniformity.value_numbering import alternatives_of
from hazardbook.ir.flow import reachable
from hazardbook.ir.ssa import Node, Value


def selection_of_bit(register: Value, bit: int) -> Node | None:
    """The select or phi that decides a bit of the register, if just one does. `bit` is a mask."""

    def decides_the_bit(value: Value) -> bool:
        if not (isinstance(value, Node) and value.op in ("selp", "phi")):
            return False
        return all(_constant_bit(each, bit) is not None for each in alternatives_of(value))

    def sources(value: Value) -> list[Value]:
        """The values that the bit comes from, if this instruction only passes it on."""
        match value:
            case Node(op="and" | "or" as op, operands=[rest, int(mask)]):
                return [rest] if bool(mask & bit) == (op == "and") else []
            case Node(op="or", operands=[a, b]) if 0 in (
                _constant_bit(a, bit),
                _constant_bit(b, bit),
            ):
                return [a if _constant_bit(b, bit) == 0 else b]
            case Node(op="selp" | "phi") if not decides_the_bit(value):
                return alternatives_of(value)
        return []

    origins = (value for value in reachable([register], sources) if not sources(value))
    match [
        origin for origin in origins if not (isinstance(origin, Node) and origin.op == "undefined")
    ]:
        case [Node() as origin] if decides_the_bit(origin):
            return origin
    return None


def _constant_bit(value: Value, bit: int) -> int | None:
    """`value & bit`, if that is a constant."""
    while True:
        match value:
            case int(number):
                return number & bit
            case Node(op="and" | "or" as op, operands=[rest, int(mask)]):
                if bool(mask & bit) == (op == "or"):
                    return mask & bit
                value = rest
            case Node(op="selp", operands=[int(a), int(b), _]) if not (a | b) & bit:
                return 0
            case _:
                return None

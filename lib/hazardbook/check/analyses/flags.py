"""Short of predicates, the assembler keeps several as the bits of one register."""

from hazardbook.check.ir.flow import reachable
from hazardbook.check.ir.ssa import Node, Value


def kept_in(register: Value, bit: int) -> Node | None:
    """The one condition that this bit was set from, if there is one. `bit` is its mask."""

    def sources(value: Value) -> list[Value]:
        """Where the bit comes from, if the instruction only passes it on."""
        match value:
            case Node(op="and" | "or" as op, operands=[rest, int(mask)]):
                return [rest] if bool(mask & bit) == (op == "and") else []
            case Node(op="or", operands=[a, b]) if 0 in (_fixed(a, bit), _fixed(b, bit)):
                return [a if _fixed(b, bit) == 0 else b]
            case Node(op="selp", operands=[a, b, _]) if None in (_fixed(a, bit), _fixed(b, bit)):
                return [a, b]
            case Node(op="phi", operands=sides):
                return sides
        return []

    ends = (value for value in reachable([register], sources) if not sources(value))
    match [end for end in ends if not (isinstance(end, Node) and end.op == "undefined")]:
        case [Node(op="selp", operands=[_, _, Node() as condition])]:
            return condition
    return None


def _fixed(value: Value, bit: int) -> int | None:
    match value:
        case int(number):
            return number & bit
        case Node(op="and", operands=[_, int(mask)]) if not mask & bit:
            return 0
        case Node(op="or", operands=[_, int(mask)]) if mask & bit:
            return bit
        case Node(op="selp", operands=[int(a), int(b), _]) if not (a | b) & bit:
            return 0
    return None

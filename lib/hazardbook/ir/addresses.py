"""What an address points into (its base), and how it is computed (as a linear sum of terms)."""

from collections.abc import Callable, Hashable, Iterable
from typing import NamedTuple

from hazardbook.ir.effects import Variable
from hazardbook.ir.ssa import Code, Node, Value, slice_of

MOST_ORIGINS = 16
DEEPEST_SUM = 6
POINTER_TYPES = ("u", 64), ("b", 64), ("s", 64)
EVERY = slice(None)
# The operands through which each operation carries a pointer.
CARRIES = dict.fromkeys(("phi", "cvt", "cvta", "add", "and", "or", "xor", "mapa"), EVERY)
CARRIES |= {"sub": slice(1), "mad": slice(2, 3), "selp": slice(2)}
CARRIES |= {"part": slice(1), "pack": slice(1, 2)}  # a split pointer is traced by its upper half
INTRODUCE = frozenset(("address", "parameter", "load", "cvta"))  # those that can give a new one
# The operations that give every thread and iteration the same address.
FIXED = ("address", "parameter", "cvta", "add", "part", "pack")
LINEAR = frozenset(("cvta", "cvt", "part", "pack", "neg", "add", "sub", "mul", "mad", "shl"))
# What a pointer points into: a variable, a kernel parameter (with the pointer's offset in it), or
# the load or conversion that gave a pointer of which nothing more is known.
Base = Variable | tuple[Value, int] | Node
LinearSum = dict[Hashable, int]  # each term with its factor. The constant has the key 1


class Origin(NamedTuple):
    """One place that a pointer may have come from."""

    space: str  # "unknown" for a pointer that was loaded
    base: Base
    certain: bool  # False if the value may be a 64-bit offset and no pointer at all


Origins = frozenset[Origin]
NOWHERE: Origins = frozenset()


class Addresses:
    """Pointer provenance: for each value, the variables and parameters that it may point into."""

    def __init__(self, code: Code) -> None:
        self._origins: dict[Value, Origins] = {}
        self._bases: dict[Value, set[Base]] = {}
        self._spaces: dict[Value, list[str]] = {}
        pending = []
        for node in code.nodes:
            if node.op in INTRODUCE and (origin := _origin_of(node)):
                self._origins[node] = frozenset([origin])
                pending += node.users
        pending.reverse()
        while pending:
            if (node := pending.pop()).op in CARRIES:
                old = self._origins.get(node, NOWHERE)
                if len(old) < MOST_ORIGINS and not (new := self._carried(node)) <= old:
                    self._origins[node] = old | new if old else new
                    pending += node.users

    def origins(self, value: Value) -> Origins:
        """Where the value may come from. Uncertain origins count only if there are no others."""
        origins = self._origins.get(value, NOWHERE)
        if len(origins) < 2:
            return origins
        named = frozenset(o for o in origins if not _is_placeholder(o)) or origins
        return frozenset(origin for origin in named if origin.certain) or named

    def bases(self, accesses: Iterable[Node]) -> set[Base]:
        """All that the addresses of these accesses may point into."""
        found: set[Base] = set()
        for node in accesses:
            if (bases := self._bases.get(address := node.operands[0])) is None:
                bases = self._bases[address] = {origin.base for origin in self.origins(address)}
            found |= bases
        return found

    def space(self, access: Node) -> str:
        """The state space that the access is to, such as "shared", or else "unknown"."""
        if access.access.space != "generic":
            return access.access.space
        spaces = self._spaces_of(access.operands[0])
        return spaces[0] if len(spaces) == 1 else "unknown"

    def may_be_shared(self, access: Node) -> bool:
        if access.access.space != "generic":
            return access.access.space == "shared"
        return "shared" in self._spaces_of(access.operands[0])

    def _spaces_of(self, address: Value) -> list[str]:
        if (spaces := self._spaces.get(address)) is None:
            spaces = self._spaces[address] = [*{origin.space for origin in self.origins(address)}]
        return spaces

    def _carried(self, node: Node) -> Origins:
        if node.op == "cvta":
            space = _space_of(node)
            return frozenset(Origin(space, o.base, True) for o in self.origins(node.operands[0]))
        if node.form.type.kind == "f" or (node.op == "part" and node.operands[1] == 0):
            return NOWHERE
        found = NOWHERE
        for value in node.operands[CARRIES[node.op]]:
            if origins := self._origins.get(value):
                found = found | origins if found else origins
        return found


def _space_of(conversion: Node) -> str:
    named = conversion.form.mode & {"shared", "local", "const", "param"}
    return min(named, default="global")


def _origin_of(node: Node) -> Origin | None:
    """The origin that starts at this node, if the node can introduce a pointer."""
    if isinstance(node.effect, Variable):
        return Origin(node.effect.space, node.effect, True)
    if node.op == "cvta":  # says the space, even of a pointer whose origin was lost
        return Origin(space, node, True) if (space := _space_of(node)) != "global" else None
    if node.form.type not in POINTER_TYPES:
        return None
    if node.op == "parameter":
        return Origin("global", (node.operands[0], node.offset), False)
    return Origin("unknown", node, False)


def _is_placeholder(origin: Origin) -> bool:
    return isinstance(origin.base, Node) and origin.base.op == "cvta"


def location(access: Node) -> Hashable:
    """A key that is equal for two accesses whose addresses are the same sum."""
    return frozenset(summed((access.offset, 1), (access.operands[0], 1)).items())


def distance(one: Node, other: Node) -> LinearSum:
    """The first access's address less the second's."""
    return summed(
        (one.operands[0], 1), (one.offset, 1), (other.operands[0], -1), (other.offset, -1)
    )


def address_slice(access: Node, within: Callable[[Node], bool] | None = None) -> set[Node]:
    """All that the access's address is computed from, as far as `within` allows."""
    return slice_of((value for value in access.operands[:1] if isinstance(value, Node)), within)


def fixed_bytes(access: Node) -> range | None:
    """The bytes accessed, counted from the base, if they are the same in all threads and passes."""
    address, width = access.operands[0], access.access.width
    if not (width and isinstance(address, Node) and _is_fixed(address)):
        return None
    terms = summed((access.offset, 1), (address, 1))
    start = terms.pop(1, 0)
    return range(start, start + width) if list(terms.values()) == [1] else None


def _is_fixed(address: Node) -> bool:
    pending, seen = [address], set()
    while pending:
        if (node := pending.pop()).op not in FIXED:
            return False
        if node not in seen:
            seen.add(node)
            pending += node.inputs
    return True


def summed(*parts: tuple[Value, int]) -> LinearSum:
    """The sum of these values, each times its factor, expanded into its terms."""
    terms: LinearSum = {}
    for value, factor in parts:
        _expand(value, factor, terms, DEEPEST_SUM)
    return {term: factor for term, factor in terms.items() if factor}


def _expand(value: Value, times: int, terms: LinearSum, depth: int) -> None:
    if isinstance(value, int):
        terms[1] = terms.get(1, 0) + value * times
        return
    parts = addends(value) if depth else []
    for part, factor in parts:
        _expand(part, times * factor, terms, depth - 1)
    if not parts:
        term = formula(value)
        terms[term] = terms.get(term, 0) + times


def addends(value: Node) -> list[tuple[Value, int]]:
    """The terms of the node with their factors, if it is a linear operation. Otherwise none."""
    if value.op not in LINEAR or "hi" in value.form.mode:
        return []
    match value.op, value.operands:
        case ("cvta" | "cvt", [a]) | ("part", [a, 0]) | ("pack", [Node() as a, _]):
            return [(a, 1)]
        case "neg", [a]:
            return [(a, -1)]
        case "add" | "sub", [a, b]:
            return [(a, 1), (b, 1 if value.op == "add" else -1)]
        case "mul" | "mad", [a, int(factor), *rest]:
            return [(a, factor), *((c, 1) for c in rest)]
        case "shl", [a, int(shift)] if 0 <= shift < 64:
            return [(a, 1 << shift)]
    return []


def formula(value: Value, depth: int = 3) -> Hashable:
    """A key that is equal for two values that are computed in the same way."""
    if isinstance(value, int) or not depth or value.effect or value.op in ("phi", "own", "timing"):
        return value
    if not value.operands:
        return value
    return value.form, value.offset, tuple([formula(each, depth - 1) for each in value.operands])

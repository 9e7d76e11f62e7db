"""What a value is made of: the caller's arguments, the thread's index, and the block's."""

from collections.abc import Callable, Hashable, Iterable

from hazardbook.ir.addresses import formula, location
from hazardbook.ir.ssa import Node, Value

THREAD_INDICES = frozenset(("tid.x", "tid.y", "tid.z", "laneid", "warpid"))
BLOCK_INDICES = frozenset(("ctaid.x", "ctaid.y", "ctaid.z"))


def ingredients(
    values: Iterable[Value | None], through: Callable[[Node], bool] = lambda node: not node.effect
) -> set[Node]:
    """The values and all that they are computed from, as far back as the loads."""
    found: set[Node] = set()
    pending = [*values]
    for value in pending:  # which grows. This is `reachable`, written out since it is run so often
        if type(value) is Node and value not in found:
            found.add(value)
            if through(value):
                pending += value.operands
                if value.guard:
                    pending.append(value.guard)
    return found


def operations_in(values: Iterable[Value | None]) -> set[str]:
    return {node.op for node in ingredients(values)}


def arguments_in(
    values: Iterable[Value], through: Callable[[Node], bool] = lambda node: not node.effect
) -> set[Hashable]:
    """The arguments that they are computed from. What is loaded from outside the block counts."""
    made_of = ingredients(values, through)
    loads = (n for n in made_of if n.op == "load" and n.access.space in ("const", "global"))
    return {*(formula(node) for node in made_of if node.op == "parameter"), *map(location, loads)}


def unmasked(access: Node) -> set[Node]:
    """What its address is computed from, other than through a small mask or a remainder."""

    def passes(node: Node) -> bool:
        limit = node.operands[-1] if node.op in ("and", "rem") else None
        return not (node.effect or (isinstance(limit, int) and 0 < limit < 2**16))

    return ingredients(access.operands[:1], passes)


def is_carried(node: Node) -> bool:
    """Is it a value that one pass of a loop hands to the next?"""
    # A loop's header is the only kind of block that a back edge leads to.
    return node.op == "phi" and node.block.predecessors[-1].order >= node.block.order


def placed_apart(one: Node, other: Node) -> bool:
    """Does the address of each access have an argument of its own, such as an offset?"""
    a, b = arguments_in(one.operands[:1]), arguments_in(other.operands[:1])
    return bool(a - b and b - a)

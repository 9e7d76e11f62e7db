"""Finding spin loops: loops that only poll one location in memory until its value changes."""

from typing import NamedTuple

from hazardbook.ir.addresses import Addresses, location
from hazardbook.ir.flow import Loop, reachable
from hazardbook.ir.ssa import Code, Node, slice_of

MEMORY = ("load", "store", "atomic")
COPIES = ("phi", "selp", "cvt")
GLOBAL, SHARED = ("global", "unknown"), ("shared",)


class Wait(NamedTuple):
    """A spin loop, and the loads or atomics whose results decide when it ends."""

    loop: Loop
    polls: list[Node]


def find_waits(
    code: Code, addresses: Addresses, spaces: tuple[str, ...], *, any_scope: bool = False
) -> list[Wait]:
    """The spin loops on memory in `spaces`, which is `GLOBAL` or `SHARED`.

    A poll of global memory that has a block's scope is not meant to wait for another block. It is
    included only with `any_scope`.
    """
    any_scope |= spaces == SHARED
    within: dict[Loop, list[Node]] = {}
    for node in code.accesses:
        if node.block.loops and node.op in MEMORY and addresses.space(node) in spaces:
            for loop in node.block.loops if any_scope or node.access.scope != "cta" else ():
                within.setdefault(loop, []).append(node)
    waits, seen = [], set[Node]()
    # Inner loops come first, so each poll belongs to the innermost loop that it ends.
    for loop in filter(within.__contains__, code.loops):
        if polls := _polls(loop, within[loop]) - seen:
            waits.append(Wait(loop, sorted(polls, key=lambda poll: poll.rank)))
            seen |= polls
    return waits


def _polls(loop: Loop, accesses: list[Node]) -> set[Node]:
    if any(_address_changes(node, loop) for node in accesses):
        return set()  # the loop walks over data
    tests = {test for block in loop.exits for test in _tests(block.nodes[-1], loop)}
    polls = {poll for test in tests for poll in _polled(test, loop, accesses)}
    if polls and any(node.op in ("store", "barrier", "phase") for node in loop.nodes):
        # The compiler cannot hoist an ordinary load out of such a loop, so it need not be a poll.
        return {poll for poll in polls if poll.access.cache == "l2"}
    return polls


def _address_changes(access: Node, loop: Loop) -> bool:
    """Whether the access's address can differ from one iteration to the next."""
    pending, seen = [access.operands[0]], set()
    while pending:
        node = pending.pop()
        if isinstance(node, Node) and node.block in loop.blocks and node not in seen:
            if node.op == "atomic" or (node.op == "phi" and len({*node.operands} - {node}) > 1):
                return True
            seen.add(node)
            pending += node.operands
    return False


def _tests(branch: Node, loop: Loop) -> set[Node]:
    """The separate comparisons in a condition, so that a deadline does not hide the poll."""

    def joins(node: Node) -> bool:
        logical = node.op in ("and", "or", "not") and node.form.type.kind == "pred"
        return node is branch or logical

    parts = reachable([branch], lambda node: node.inputs if joins(node) else ())
    return {node for node in parts if not joins(node) and node.block in loop.blocks}


def _polled(test: Node, loop: Loop, accesses: list[Node]) -> list[Node]:
    """The reads that a test depends on, unless it also depends on a counter or an accumulator."""
    deciding = slice_of([test], lambda node: node.block in loop.blocks)
    reads = [node for node in accesses if node in deciding and not takes_a_ticket(node)]
    carried = (node for node in deciding if node.op == "phi" and node.block is loop.header)
    if not reads or any(_feeds_itself(phi, deciding) for phi in carried):
        return []
    own = {location(node) for node in accesses if node.op == "store"}
    return [node for node in reads if location(node) not in own]


def _feeds_itself(phi: Node, within: set[Node]) -> bool:
    """Whether each iteration computes the phi's next value from its last one."""
    before = slice_of([phi], within.__contains__)
    around = reachable([phi], lambda node: (user for user in node.users if user in before))
    return any(node.op not in COPIES for node in around)


def takes_a_ticket(node: Node) -> bool:
    """Whether the access is an atomic that counts, so that each caller gets a different number."""
    update = node.access.update
    return update in ("inc", "dec") or (update == "add" and node.operands[1] != 0)

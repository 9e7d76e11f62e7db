"""What the passes that a run leaves out of a loop could do differently from those that it ran.

A loop's variables are followed forward, through the values and the branches that they decide, to
the accesses, warp operations and barriers that they can change. A variable may repeat in its low
bits only, as a counter does. That is enough for `i & 1` to repeat, as in a double buffer.
"""

import math
from collections.abc import Iterable
from itertools import takewhile
from typing import NamedTuple

from hazardbook.check.search.arguments import ingredients
from hazardbook.check.search.slicing import KernelSlice
from hazardbook.emulator.warps import is_a_syncwarp
from hazardbook.ir.effects import FULL_MASKS, WarpOperation
from hazardbook.ir.flow import Block, Loop, reachable
from hazardbook.ir.ssa import Node

ALL_BITS = 64
INTEGER_KINDS = "b", "s", "u"
# The low bits of these operations' results depend only on the low bits of their operands.
KEEP_LOW_BITS = frozenset(
    (
        "add",
        "and",
        "cvt",
        "cvta",
        "lop3",
        "mad",
        "mul",
        "neg",
        "not",
        "or",
        "phi",
        "selp",
        "sub",
        "xor",
    )
)


class Cut(NamedTuple):
    """A loop that a run left early, and how its variables behaved until then."""

    loop: Loop
    test: Node  # the branch at which it was left
    taint: int  # of that branch's condition
    is_per_thread: bool  # whether threads may leave it in different passes
    moving: frozenset[Node]  # the variables that differed in its last two passes
    # Those that never came round again, each with the number of its low bits that did, and whether
    # it is a counter. The others hold made-up data, of which one pass is as good as another.
    changing: frozenset[tuple[Node, int, bool]]


def changed_by_later_passes(
    kernel: KernelSlice, cuts: frozenset[Cut], *, in_any_launch: bool = False
) -> set[Node]:
    """The targets that may act differently in, or after, the passes that were left out.

    `in_any_launch` leaves out those that a launch which gets to the end of each loop has shown in
    full, since they differ only by made-up data or as a made-up size runs out.
    """
    if not cuts:
        return set()
    if (key := (cuts, in_any_launch)) not in kernel.later_passes:
        ignored = kernel.bounds_checks() if in_any_launch else set()
        changes = _Changes(kernel, ignored | {cut.test for cut in cuts})
        for cut in cuts:
            for node, bits, is_counter in cut.changing:
                if is_counter or not in_any_launch:
                    changes.add(node, bits)
            if not in_any_launch:
                changes.add_ending(cut)
        kernel.later_passes[key] = changes.targets()
    return kernel.later_passes[key]


def last_special_pass(kernel: KernelSlice, cut: Cut) -> float:
    """The largest count that the loop's code treats differently from those before it."""
    counters = (node for node, _, is_counter in cut.changing if is_counter)
    limits: list[float] = [0]
    for node in computed_from(counters, cut.loop) & kernel.needed:
        constants = [value for value in node.operands if isinstance(value, int)]
        if node.form.source.kind == "f" or "hi" in node.form.mode:  # as a division is compiled
            return math.inf
        if node.op in ("setp", "div", "rem", "min", "max"):
            limits += constants
        elif node.op == "shr":
            limits += [2 ** min(n, ALL_BITS) for n in constants]
    return max(limits)


def computed_from(variables: Iterable[Node], loop: Loop) -> set[Node]:
    """The values that a loop computes from these, and not through memory."""

    def users(node: Node) -> list[Node]:
        return [user for user in node.users if user.block in loop.blocks and not user.effect]

    return reachable(variables, users)


class _Changes:
    """Follows values that change to the targets that they decide, but not through `ignored`."""

    def __init__(self, kernel: KernelSlice, ignored: set[Node]) -> None:
        self._kernel, self._ignored = kernel, ignored
        self._repeating: dict[Node, int] = {}  # how many low bits, of each value that changes
        self._pending: list[Node] = []
        self._controlled: set[Block] = set()
        self._loads = kernel.by_variable(n for n in kernel.shared & kernel.needed if n.access.reads)
        self._targets: set[Node] = set()

    def add(self, node: Node, repeating_bits: int) -> None:
        if repeating_bits < self._repeating.get(node, ALL_BITS):
            self._repeating[node] = repeating_bits
            self._pending.append(node)

    def add_ending(self, cut: Cut) -> None:
        """Even a value that repeats is left at the wrong point, and a last pass may be ragged."""
        for value in computed_from(cut.moving, cut.loop):
            for user in value.users:
                if user.block not in cut.loop.blocks:
                    self._follow(value, 0, user)
        if cut.is_per_thread:
            parted = ("barrier",) if _is_left_by_whole_warps(cut.loop) else ("warp", "barrier")
            self._targets |= {node for node in cut.loop.nodes if node.op in parted}

    def targets(self) -> set[Node]:
        while self._pending:
            for user in (value := self._pending.pop()).users:
                self._follow(value, self._repeating[value], user)
        # If a barrier or a __syncwarp may be missed, any two shared accesses may race.
        if any(n.op == "barrier" or is_a_syncwarp(n) for n in self._targets):
            return self._targets | self._kernel.shared
        return self._targets

    def _follow(self, value: Node, bits: int, user: Node) -> None:
        kernel = self._kernel
        if user in kernel.targets and (value is user.guard or value in _placing_operands(user)):
            self._targets.add(user)
        if user not in kernel.needed or user in self._ignored or self._repeating.get(user) == 0:
            return
        if user.op in ("branch", "switch"):
            self._follow_control(user.block)
        elif user in kernel.shared and user.access.writes:
            for load in kernel.take_overlapping(self._loads, user):
                self.add(load, 0)
        elif user.op not in ("load", "atomic") or user in kernel.shared:  # the others are made up
            self.add(user, _repeating_bits(user, value, bits))

    def _follow_control(self, start: Block) -> None:
        if start in self._controlled:
            return
        blocks, join = _until_reconvergence(start)
        for block in blocks - self._controlled:
            self._targets |= self._kernel.targets.intersection(block.nodes)
        for block in (blocks - self._controlled).union([join] if join and blocks else []):
            for phi in takewhile(lambda node: node.op == "phi", block.nodes):
                self.add(phi, 0)
        self._controlled |= blocks


def _is_left_by_whole_warps(loop: Loop) -> bool:
    """As `while (__any_sync(0xffffffff, more))` is."""

    def is_a_full_vote(node: Node) -> bool:
        is_a_vote = isinstance(node.effect, WarpOperation) and node.effect.kind == "vote"
        return is_a_vote and node.operands[0] in FULL_MASKS

    made_of = ingredients(block.branch for block in loop.exits)
    return all(
        map(is_a_full_vote, (n for n in made_of if n.effect or not n.inputs or n.op == "phi"))
    )


def _placing_operands(node: Node) -> list[Node | int]:
    """An access's address, a barrier's id and count, or a warp operation's mask and source lane."""
    if isinstance(node.effect, WarpOperation):
        return node.operands[:1] + node.operands[2:]
    return node.operands[: 2 if node.op in ("barrier", "copy") else 1]


def _repeating_bits(node: Node, operand: Node, bits: int) -> int:
    """How many low bits of a result repeat, if that many of one of its operands do."""
    form, last = node.form, node.operands[-1]
    is_integer = form.type.kind in INTEGER_KINDS and form.source.kind in INTEGER_KINDS
    if not is_integer or "hi" in form.mode or "sat" in form.mode:
        return 0
    if node.op == "and" and any(isinstance(n, int) and 0 <= n < 1 << bits for n in node.operands):
        return ALL_BITS
    if node.op in ("shl", "shr") and isinstance(last, int):
        bits = max(bits + last if node.op == "shl" else bits - last, 0)
    elif node.op not in KEEP_LOW_BITS or (node.op == "selp" and operand is last):
        return 0
    return bits if bits < form.type.bits else ALL_BITS


def _until_reconvergence(start: Block) -> tuple[set[Block], Block | None]:
    """The blocks whose running a branch decides, and the block where all its paths rejoin."""
    blocks, pending, has_exit = set[Block](), _onward(start), False
    while len(pending) > 1 or (pending and has_exit):
        pending.remove(block := min(pending, key=lambda each: each.position))
        blocks.add(block)
        has_exit |= not block.successors
        pending |= _onward(block) - blocks
    return blocks, next(iter(pending), None)


def _onward(block: Block) -> set[Block]:
    """Its successors but for a failed assertion, which real launches do not come to."""
    return {successor for successor in block.successors if not successor.traps}

"""A kernel's control-flow graph: its basic blocks, their immediate dominators, and its loops."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar

from hazardbook.ir.instructions import Fields, NotUnderstood, Operand, Place

if TYPE_CHECKING:
    from hazardbook.ir.ssa import Node

ENDS_A_BLOCK = frozenset(("jump", "branch", "switch", "exit", "trap"))
_CUTS = ENDS_A_BLOCK | {"label"}
_ONWARD = ("",)  # the one way out of a block that runs on into the next
DEEPEST_LOOP = 200
T = TypeVar("T")


class Block:
    """A basic block: instructions that are entered only at the first and left only at the last."""

    __slots__ = (
        *("_places", "branch", "dominator", "effects", "instructions", "loops", "nodes"),
        *("order", "predecessors", "successors", "targets", "traps"),
    )
    targets: list["Block"]  # as its last instruction lists them
    successors: list["Block"]  # the targets without repeats

    def __init__(self, instructions: list[Fields], traps: bool = False) -> None:
        self.instructions = instructions
        self.nodes: list[Node] = []  # those instructions in SSA form, phis first
        self.effects: Sequence[Node] = ()  # those of the nodes that have an effect
        self.branch: Node | None = None  # the conditional branch or switch that ends it
        self.predecessors: list[Block] = []
        self.order = -1  # in reverse postorder, so an edge that does not increase it is a back edge
        self.dominator: Block | None = None  # the immediate one
        self.loops: list[Loop] = []  # those that hold it, innermost first
        self.traps = traps
        self._places: tuple[Place, ...] | None = None

    @property
    def places(self) -> tuple[Place, ...]:
        """The source lines of its first node that has any."""
        if self._places is None:
            self._places = next((node.places for node in self.nodes if node.places), ())
        return self._places

    @property
    def position(self) -> tuple[int, ...]:
        """A key that sorts as `order` does, but puts all of a loop before the code after it."""
        headers = [loop.header.order for loop in self.loops[::-1]] if self.loops else ()
        return *headers, self.order


@dataclass(eq=False)
class Loop:
    """A natural loop: the blocks that can run between `header` and one back edge to it."""

    header: Block
    blocks: set[Block]

    @cached_property
    def exits(self) -> list[Block]:
        """The blocks of the loop that have a successor outside it, in program order."""
        leaving = (b for b in self.blocks if not self.blocks.issuperset(b.successors))
        return sorted(leaving, key=lambda block: block.order)

    @cached_property
    def nodes(self) -> list["Node"]:
        blocks = sorted(self.blocks, key=lambda block: block.order)
        return [node for block in blocks for node in block.nodes]


def build(instructions: list[Fields]) -> tuple[list[Block], list[Loop]]:
    """The reachable blocks in reverse postorder, and the loops with the smallest first."""
    blocks = _reverse_postorder(_split_into_blocks(instructions))
    _find_dominators(blocks)
    loops, depth = [], dict.fromkeys(blocks, 0)
    for header in (block for block in blocks[1:] if block.predecessors[-1].order >= block.order):
        for loop in _loops_at(header):
            loops.append(loop)
            for block in loop.blocks:
                depth[block] += 1
        if depth[header] > DEEPEST_LOOP:
            raise NotUnderstood(f"its loops are nested over {DEEPEST_LOOP} deep")
    loops.sort(key=lambda loop: len(loop.blocks))
    for loop in loops:
        for block in loop.blocks:
            block.loops.append(loop)
    return blocks, loops


def reachable(starts: Iterable[T], onward: Callable[[T], Iterable[T]]) -> set[T]:
    """`starts`, and all that can be reached from them in the graph whose edges `onward` gives."""
    seen = set(starts)
    stack = list(seen)
    while stack:
        for item in onward(stack.pop()):
            if item not in seen:
                seen.add(item)
                stack.append(item)
    return seen


def _split_into_blocks(instructions: list[Fields]) -> Block:
    """Makes the blocks and the edges between them, and returns the entry block."""
    blocks, start = [Block([])], 0  # the first stays empty, so that no loop starts there
    labels: dict[Operand, int] = {}
    ways_out: list[Sequence[Operand]] = [_ONWARD]  # of each block
    for n in [n for n, step in enumerate(instructions) if step[0].op in _CUTS]:
        form, _, operands, _, _, _, _ = instructions[n]
        if (op := form.op) != "label":
            blocks.append(Block(instructions[start : n + 1], op == "trap"))
            kept = op != "jump"  # a condition or an index comes before the labels
            ways_out.append(operands[kept:])
            del operands[kept:]
        else:
            if start < n:
                blocks.append(Block(instructions[start:n]))
                ways_out.append(_ONWARD)
            labels[operands[0]] = len(blocks)
        start = n + 1
    blocks.append(Block(instructions[start:]))
    ways_out.append(())
    for following, block in enumerate(blocks, 1):
        block.targets = targets = []
        for name in ways_out[following - 1]:
            if name and name not in labels:
                raise NotUnderstood(f"it branches to a label that it does not have: {name!r}")
            targets.append(blocks[labels[name] if name else following])
        are_distinct = len(targets) < 2 or (len(targets) == 2 and targets[0] is not targets[1])
        block.successors = targets if are_distinct else list(dict.fromkeys(targets))
    return blocks[0]


def _reverse_postorder(entry: Block) -> list[Block]:
    finished, seen, stack = [], {entry}, [(entry, iter(entry.successors))]
    while stack:
        block, rest = stack[-1]
        for successor in rest:
            if successor not in seen:
                seen.add(successor)
                stack.append((successor, iter(successor.successors)))
                break
        else:
            finished.append(stack.pop()[0])
    finished.reverse()
    for number, block in enumerate(finished):
        block.order = number
        for successor in block.successors:
            successor.predecessors.append(block)
    return finished


def _find_dominators(blocks: list[Block]) -> None:
    """Cooper, Harvey and Kennedy's method. One pass is enough, as every loop has a single entry."""
    for block in blocks[1:]:
        if len(block.predecessors) == 1:
            block.dominator = block.predecessors[0]
            continue
        # With the latest predecessor first, a long run of early returns takes one step each.
        common, *others = [p for p in reversed(block.predecessors) if p.order < block.order]
        for other in others:
            while common is not other:
                if other.order < common.order:
                    common, other = other, common
                other = other.dominator or other
        block.dominator = common


def _loops_at(header: Block) -> Iterable[Loop]:
    """A loop for each back edge, since the compiler may give nested loops one header."""
    latches = [latch for latch in header.predecessors if latch.order >= header.order]
    for latch in latches[: DEEPEST_LOOP + 1]:
        body = reachable([latch], lambda b: b.predecessors if b.order > header.order else ())
        if any(block.order < header.order for block in body):
            raise NotUnderstood("it has a loop with more than one way in")
        yield Loop(header, body | {header})

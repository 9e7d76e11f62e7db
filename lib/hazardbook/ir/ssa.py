"""A kernel in static single assignment (SSA) form, where each node points at its operands."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter
from pathlib import PurePath

from hazardbook.ir import flow
from hazardbook.ir.effects import Access
from hazardbook.ir.flow import Block, Loop
from hazardbook.ir.instructions import Form, Operand, Place, Program, own_place, position

PHI = Form("phi")
_order = attrgetter("order")


class Node:
    """An instruction in SSA form, which also stands for the value that it produces.

    Its `operands` are nodes or integer constants, and its `users` are the nodes that read it. A phi
    has one operand for each predecessor of its block, in the same order. The other attributes are
    those of the `Instruction` that it was made from.
    """

    __slots__ = (
        *("access", "block", "effect", "form", "guard", "line"),
        *("offset", "op", "operands", "places", "rank", "users"),
    )
    access: Access  # its effect. Only the nodes in `Code.accesses` have this
    users: list["Node"]

    def __init__(
        self,
        form: Form,
        block: Block,
        operands: list["Value"],
        places: tuple[Place, ...] = (),
        line: int = 0,
        offset: int = 0,
    ) -> None:
        self.form, self.op, self.effect = form, form.op, form.effect
        self.block, self.operands, self.offset = block, operands, offset
        self.places, self.line = places, line
        self.guard: Value | None = None
        self.rank = -1  # its index in `Code.nodes`

    def __repr__(self) -> str:
        return f"<{self.op} at {self.where}>"

    @property
    def inputs(self) -> list["Node"]:
        """The operands and the guard, without the constants."""
        values = self.operands if self.guard is None else [*self.operands, self.guard]
        return [value for value in values if type(value) is Node]

    @property
    def shown(self) -> tuple[Place, ...]:
        """The source lines to report. A node that has none takes those of a node near it."""
        for node in (self, *self.users):
            if node.places:
                return node.places
        return self._merged_from() or self.block.places

    def _merged_from(self) -> tuple[Place, ...]:
        """nvcc makes one store, with no line, of those that end the arms of a branch.

        The lines after it are other statements. The last line that computes its value is most
        often that of one of the stores. If the arms compute nothing, the branch stands for both.
        """
        if self.op != "store":
            return ()
        block = self.block
        before = [n for each in self.inputs for n in ([each] if each.places else each.inputs)]
        if len(block.predecessors) > 1 and block.dominator and block.dominator.branch:
            before.append(block.dominator.branch)
        earlier = (node for node in before if node.places and node.rank < self.rank)
        last = max(earlier, key=attrgetter("rank"), default=None)
        # The value may come from an inlined call, and the store is then on the line of that call.
        return last.places[-len(block.places) :] if last else ()

    @property
    def where(self) -> str:
        """For a message: "a.cu:31", "a.cu:31 (in b.cuh:90)", "PTX line 412" or "offset 0x1a0"."""
        if not (own := own_place(places := self.shown)):
            return position(self.line)
        outer, inner = (f"{PurePath(p.file).name}:{p.line}" for p in (own, places[0]))
        return outer if own == places[0] else f"{outer} (in {inner})"


Value = Node | int


@dataclass
class Code:
    """A whole kernel in SSA form. Its blocks and nodes are in reverse postorder."""

    blocks: list[Block]
    loops: list[Loop]  # smallest first
    nodes: list[Node]  # those whose result is used, or that have an effect

    def __post_init__(self) -> None:
        self.effects = [node for node in self.nodes if node.effect]
        self.accesses: list[Node] = []
        for node in self.effects:
            if isinstance(node.effect, Access):
                node.access = node.effect
                self.accesses.append(node)
        for block, effects in groupby(self.effects, attrgetter("block")):
            block.effects = [*effects]
        for block in self.blocks:
            if len(block.successors) > 1:
                block.branch = block.nodes[-1]

    def having(self, effect: type) -> list[Node]:
        """The nodes whose effect is of this class."""
        return [node for node in self.effects if type(node.effect) is effect]

    def close(self) -> None:
        """Breaks the reference cycles, which the garbage collector is far slower to free."""
        for kept in (self.nodes, self.effects, self.accesses):
            kept.clear()
        while self.blocks:  # each is then freed at once, while it is still in the cache
            for node in (block := self.blocks.pop()).nodes:
                del node.operands, node.users
            del block.nodes, block.effects, block.branch
            del block.targets, block.successors, block.predecessors, block.loops


def slice_of(starts: Iterable[Node], within: Callable[[Node], bool] | None = None) -> set[Node]:
    """`starts` and everything that they are computed from, as far as `within` allows."""
    return flow.reachable(starts, lambda node: filter(within, node.inputs))


def build(program: Program) -> Code:
    """Puts a kernel in SSA form, and removes its dead code. This uses its instructions up."""
    blocks, loops = flow.build(program.instructions)
    # Each is then freed as its node is made, which is far quicker than once it has left the cache.
    program.instructions.clear()
    roots = _Renaming(blocks, program.preset).rename()
    return Code(blocks, loops, _remove_dead_code(blocks, roots))


class _Definitions(dict[Operand, Value]):
    """The value that each register holds at one point. A constant stands for itself."""

    def __init__(self, unwritten: Callable[[str], Node]) -> None:
        self.unwritten = unwritten

    def __missing__(self, name: Operand) -> Value:
        value = self[name] = name if isinstance(name, int) else self.unwritten(name)
        return value


class _Renaming:
    """The usual construction (Cytron et al.): phis at dominance frontiers, and then renaming."""

    def __init__(self, blocks: list[Block], preset: Callable[[str], Form]) -> None:
        self._blocks, self._preset = blocks, preset
        writers: dict[str, Block] = {}  # the first block that writes each register
        # A register with one write needs no phi. Compilers write most registers only once.
        merged: dict[str, list[Block]] = {}
        for block in blocks:
            for _, name, _, _, _, _, _ in block.instructions:
                if name in writers:
                    merged.setdefault(name, [writers[name]]).append(block)
                elif name:
                    writers[name] = block
        self._writers, self._merged = writers, merged
        self._phis = _place_phis(blocks, self._merged)
        self._current = _Definitions(self._unwritten)
        self._read_early: dict[Value, str] = {}
        self._roots: list[Node] = []

    def rename(self) -> list[Node]:
        """Fills in each block's nodes, and returns those that matter even if nothing uses them."""
        children = defaultdict(list)
        for block in reversed(self._blocks[1:]):
            children[block.dominator].append(block)
        # A walk of the dominator tree. Between a block and its sibling, its writes are undone.
        stack: list[Block | list[tuple[str, Value]]] = [self._blocks[0]]
        while stack:
            if isinstance(top := stack.pop(), list):
                self._current.update(reversed(top))
                continue
            if undo := self._visit(top):
                stack.append(undo)
            stack += children.get(top, ())
        if self._read_early:
            self._feed_early_reads()
        del self._current  # it refers back to this object, and would keep every node alive
        return self._roots

    def _feed_early_reads(self) -> None:
        """Connects a register's only write to the reads that it does not dominate."""
        written = {early: self._current[name] for early, name in self._read_early.items()}
        for block in self._blocks:
            for node in block.nodes:
                node.operands = [written.get(value, value) for value in node.operands]
                if node.guard is not None:
                    node.guard = written.get(node.guard, node.guard)

    def _unwritten(self, name: str) -> Node:
        """The node for a register that is read before anything has written it."""
        entry = self._blocks[0]
        form = Form("undefined") if name in self._writers else self._preset(name)
        entry.nodes.append(node := Node(form, entry, []))
        if name in self._writers and name not in self._merged:
            self._read_early[node] = name
        return node

    def _visit(self, block: Block) -> list[tuple[str, Value]]:
        current, merged, nodes = self._current, self._merged, block.nodes
        undo = []
        if block in self._phis:
            for name, phi in self._phis[block].items():
                undo.append((name, current[name]))
                current[name] = phi
                nodes.append(phi)
        for form, target, names, places, line, offset, guard in block.instructions:
            # This loop runs for every instruction, and the general form is the slowest.
            if len(names) == 2:
                operands = [current[names[0]], current[names[1]]]
            elif len(names) == 1:
                operands = [current[names[0]]]
            else:
                operands = [*map(current.__getitem__, names)]
            value: Value
            if form.op == "mov" and len(operands) == 1:
                value = operands[0]  # no new value, so that a phi's equal operands are one node
            else:
                nodes.append(value := Node(form, block, operands, places, line, offset))
                if guard:
                    value.guard = current[guard]
                if not target or (value.effect and _is_always_kept(value)):
                    self._roots.append(value)
            if target in merged:
                undo.append((target, current[target]))
            current[target] = value
        block.instructions = []
        for successor in block.successors:
            if successor in self._phis:
                edge = bisect_left(successor.predecessors, block.order, key=_order)
                for name, phi in self._phis[successor].items():
                    phi.operands[edge] = current[name]
        return undo


def _is_always_kept(node: Node) -> bool:
    """Whether an effect is kept even if unused. Compilers load whole vectors to use a part."""
    return node.op != "load" or (isinstance(node.effect, Access) and node.effect.strong)


def _place_phis(
    blocks: list[Block], writers: dict[str, list[Block]]
) -> dict[Block, dict[str, Node]]:
    frontier: defaultdict[Block, set[Block]] = defaultdict(set)
    for block in blocks:
        for predecessor in block.predecessors if len(block.predecessors) > 1 else ():
            runner: Block | None = predecessor
            while runner and runner is not block.dominator and block not in frontier[runner]:
                frontier[runner].add(block)
                runner = runner.dominator
    phis: defaultdict[Block, dict[str, Node]] = defaultdict(dict)
    for name, written in writers.items():
        pending = list(written)
        while pending:
            for join in frontier[pending.pop()]:
                is_end = not join.successors and len(join.instructions) < 2  # it reads nothing
                if not is_end and name not in phis[join]:
                    phis[join][name] = Node(PHI, join, [0] * len(join.predecessors))
                    pending.append(join)
    return dict(phis)


def _remove_dead_code(blocks: list[Block], roots: list[Node]) -> list[Node]:
    """Drops the nodes that nothing needs, and gives the rest their users and ranks."""
    pending = list(roots)
    for node in roots:
        node.rank, node.users = 0, []
    while pending:
        user = pending.pop()
        for value in user.operands if user.guard is None else (*user.operands, user.guard):
            if type(value) is Node:
                if value.rank:
                    value.rank, value.users = 0, [user]
                    pending.append(value)
                else:
                    value.users.append(user)
    nodes: list[Node] = []
    for block in blocks:
        first = len(nodes)
        for node in block.nodes:
            if not node.rank:
                node.rank = len(nodes)
                nodes.append(node)
        if len(nodes) - first < len(block.nodes):
            block.nodes = nodes[first:]
    return nodes

"""What the runs so far have left untried, and which code no launch can reach."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from hazardbook.check.search.arguments import ingredients
from hazardbook.check.search.slicing import FEW_ACCESSES, KernelSlice
from hazardbook.check.search.taint import ARGUMENTS, EXACT
from hazardbook.check.search.trial_result import TrialResult
from hazardbook.ir.addresses import distance
from hazardbook.ir.effects import Variable
from hazardbook.ir.flow import Block, reachable
from hazardbook.ir.ssa import Node, Value


class Turn(NamedTuple):
    """One way that a choice can go: a side of a branch, or a value of a predicate."""

    node: Node  # the branch, or the predicate of a `selp` or of a guarded access
    way: Block | bool


class Coverage:
    """The blocks and branches that some runs with one shape of block have come to."""

    def __init__(self, kernel: KernelSlice, runs: list[TrialResult]) -> None:
        self._kernel, self._runs = kernel, runs
        self._visited = set[Block]().union(*(run.blocks for run in runs))
        self._edges = set[tuple[Node, Block]]().union(*(run.edges for run in runs))

    def _behind(self, targets: Iterable[Node]) -> set[Block]:
        """The blocks that no run came to, and that lead to these instructions."""
        found, visited = set[Block](), self._visited
        pending = [node.block for node in targets]
        for block in pending:  # which grows
            if block not in found and block not in visited:
                found.add(block)
                pending += block.predecessors
        return found

    def towards(self, targets: Iterable[Node]) -> list[Turn]:
        """The turns by which a run could leave the code that has been run, for these targets."""
        edges = ((p, block) for block in self._behind(targets) for p in block.predecessors)
        turns = (Turn(p.branch, block) for p, block in edges if p in self._visited and p.branch)
        return sorted(turns, key=_program_order)

    def detours(self, targets: Iterable[Node]) -> frozenset[Block]:
        return frozenset(self._behind(targets))

    def around_synchronisation(self) -> list[Turn]:
        """The turns by which a run could skip a barrier or a wait that all runs have come to."""
        turns = set()
        for block in {node.block for node in self._kernel.synchronisation} & self._visited:
            for branch, side in self._kernel.dominators.conditions(block):
                turns |= {turn for turn in self._untaken(branch) if turn.way is not side}
        return sorted(turns, key=_program_order)

    def others(self) -> Iterator[Turn]:
        """Every other turn that no run has taken, but for those that only end the thread."""
        for predicate in self._kernel.predicates:
            seen = {way for run in self._runs for way in _values(run, predicate)}
            if len(seen) == 1:
                yield Turn(predicate, not seen.pop())
        for block in self._kernel.code.blocks:
            if block.branch and block in self._visited:
                yield from self._untaken(block.branch)

    def _untaken(self, branch: Node) -> Iterator[Turn]:
        for side in branch.block.successors:
            only_ends = side.traps or (not side.successors and len(side.nodes) < 2)
            if (branch, side) not in self._edges and not only_ends:
                yield Turn(branch, side)

    def dead(self, targets: set[Node]) -> set[Node]:
        """Those that no launch with this shape, and with the known arguments, can reach."""
        behind = self._behind(targets)
        entered = (
            block
            for block in behind
            for source in self._visited.intersection(block.predecessors)
            if not any(_never_varies(run, source) for run in self._runs)
        )
        live = reachable(entered, lambda block: behind.intersection(block.successors))
        return {node for node in targets if node.block in behind and node.block not in live}

    def past_an_array(self, targets: set[Node]) -> set[Node]:
        """Those in a part of an unrolled loop that only a size too large for its array leads to.

        `for (i = t; i < n; i += 128) s[i] = 0` is compiled to a part that makes four passes at
        once. If `s` has 256 elements, no caller that keeps `n` within it gets to that part.
        """
        kernel, copies = self._kernel, defaultdict[object, list[Node]](list)
        for node in kernel.shared:
            if node.places and node.guard is None:
                copies[node.op, node.places].append(node)
        dominates, beyond = kernel.dominators.dominates, set[Block]()
        for those in copies.values():
            if len(those) <= FEW_ACCESSES and any(n.block in self._visited for n in those):
                beyond |= {
                    node.block
                    for node in targets.intersection(those)
                    for other in those
                    if dominates(other.block, node.block) and _cannot_both_fit(kernel, node, other)
                }
        return {node for node in targets if any(dominates(b, node.block) for b in beyond)}


def _cannot_both_fit(kernel: KernelSlice, one: Node, other: Node) -> bool:
    """Are the two accesses to one array, and farther apart than its ends?"""
    match [*kernel.addresses.bases([one, other])], [*distance(one, other).items()]:
        case [Variable(size=size)], [(1, apart)] if size:
            return abs(apart) >= size
    return False


def has_taken(run: TrialResult, turn: Turn) -> bool:
    return turn in run.edges or turn.way in _values(run, turn.node)


def can_be_steered(run: TrialResult, turn: Turn) -> bool:
    """Did the run come to this choice, and make it by the launch alone?"""
    taint = run.decided.get(turn.node) if turn.node.block.branch is turn.node else None
    return EXACT < (taint or run.taints.get(turn.node, EXACT)) <= ARGUMENTS


def _values(run: TrialResult, predicate: Value) -> set[bool]:
    """Those that it had in the threads, when it was last computed."""
    if (bits := run.registers.get(predicate)) is None:
        return set()
    return {bool(bits.any()), bool(bits.all())}


def _program_order(turn: Turn) -> tuple[int, int]:
    return turn.node.rank, turn.way.order if isinstance(turn.way, Block) else turn.way


def _never_varies(run: TrialResult, block: Block) -> bool:
    """Does the block's branch go only the ways that it went in this run, whatever is made up?"""
    if not (branch := block.branch) or run.decided.get(branch) != EXACT or run.unfinished:
        return False
    condition, cut = branch.operands[0], {each.loop.header for each in run.cuts}
    for node in ingredients([condition]):
        if node.op == "phi":  # whose value is as exact as the branches that chose it
            own = [loop for loop in node.block.loops if loop.header is node.block]
            choosers = [b for loop in own for b in loop.exits] or _forks_before(node.block)
            if node.block in cut or any(run.decided.get(each.nodes[-1]) for each in choosers):
                return False
        elif node.op in ("load", "atomic", "activemask", "phase", "warp", "barrier"):
            return False
    is_uniform = not run.registers[condition].ndim
    return is_uniform or block in run.seen_by_all or run.taint_of_reaching(branch) == EXACT


def _forks_before(join: Block) -> list[Block]:
    between = reachable(join.predecessors, lambda b: () if b is join.dominator else b.predecessors)
    return [block for block in between if block.branch]

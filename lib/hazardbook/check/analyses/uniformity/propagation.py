"""The worklist that spreads divergence through data and control flow, until nothing changes."""

import heapq
from collections import defaultdict

from hazardbook.check.analyses.uniformity import affine
from hazardbook.check.analyses.uniformity.affine import UNIFORM, AffineValue, depending_on
from hazardbook.check.analyses.uniformity.sync_dependence import Reconvergence
from hazardbook.check.analyses.uniformity.thread_layout import ThreadLayout
from hazardbook.check.analyses.uniformity.transfer import TransferFunctions
from hazardbook.check.analyses.uniformity.value_numbering import alternatives_of
from hazardbook.ir.addresses import Addresses
from hazardbook.ir.dominators import DominatorTree
from hazardbook.ir.flow import Block, Loop, reachable
from hazardbook.ir.ssa import Code, Node


class Propagation:
    """The abstract values of `nodes`, which must include all the nodes that they depend on.

    `redundant` holds the phis and selects whose alternatives are all the same value.
    """

    def __init__(
        self,
        code: Code,
        addresses: Addresses,
        dominators: DominatorTree,
        layout: ThreadLayout,
        nodes: set[Node],
        redundant: set[Node],
    ) -> None:
        self._dominators, self._slice, self._redundant = dominators, nodes, redundant
        self._transfer = transfer = TransferFunctions(addresses, dominators, layout, redundant)
        self._values, self._sync_dependences = transfer.values, transfer.sync_dependences
        self._exit_dependences: defaultdict[Loop, int] = defaultdict(int)
        self._pending = sorted(node.rank for node in self._slice)
        self._queued = set(self._slice)
        while self._pending:
            self._visit(code.nodes[heapq.heappop(self._pending)])
            # These can change although their operands have not, so nothing else would queue them.
            for node in () if self._pending else transfer.non_local.copy():
                old = self._values[node]
                if affine.join(old, self._evaluate(node) or old) != old:
                    self._queue(node)

    def dependences(self, node: Node) -> int:
        """The node's dependence mask, which is 0 if it is uniform."""
        return self._values.get(node, UNIFORM).dependences

    def can_reach(self, block: Block) -> bool:
        """False if a branch on the way to the block has a constant condition that leads away."""
        for branch, arm in self._dominators.conditions(block):
            truth = self._values.get(branch, UNIFORM).as_constant
            if branch.op == "branch" and truth in (0, 1) and branch.block.targets[not truth] != arm:
                return False
        return True

    def _evaluate(self, node: Node) -> AffineValue | None:
        value, by_control = self._transfer.evaluate(node), self._sync_dependences.get(node)
        return depending_on(value.dependences | by_control) if value and by_control else value

    def _queue(self, node: Node) -> None:
        if node in self._slice and node not in self._queued:
            self._queued.add(node)
            heapq.heappush(self._pending, node.rank)

    def _visit(self, node: Node) -> None:
        self._queued.remove(node)
        if (new := self._evaluate(node)) is None:
            return
        old = self._values.get(node)
        if (new := affine.join(old, new) if old else new) != old:
            self._values[node] = new
            for user in node.users:
                self._queue(user)
            if node is node.block.branch and new.dependences != (old.dependences if old else 0):
                self._propagate_branch(node.block, new.dependences)

    def _propagate_branch(self, start: Block, dependences: int) -> None:
        """Marks the values that are sync dependent on the divergent branch that ends `start`."""
        paths = Reconvergence(start)
        for block, labels in paths.labels.items():
            self._propagate_join(block, labels, dependences)
        for loop in paths.continued_loops:  # some threads stayed in it, and others may have left
            if any(block not in loop.blocks for block in paths.labels):
                self._propagate_loop_exit(loop, dependences)

    def _propagate_join(self, block: Block, labels: dict[Block, Block], dependences: int) -> None:
        if len(set(labels.values())) < 2 or not block.nodes or block.nodes[0].op != "phi":
            return
        edges = [n for n, predecessor in enumerate(block.predecessors) if predecessor in labels]
        for phi in block.nodes:
            if phi.op != "phi":
                break
            if phi not in self._redundant and len({phi.operands[n] for n in edges}) > 1:
                self._add_sync_dependences(phi, dependences)

    def _propagate_loop_exit(self, loop: Loop, dependences: int) -> None:
        """Marks the uses after a loop of the values that change from one iteration to the next.

        Such a value can be uniform inside the loop, but threads that leave at different iterations
        take different values with them. Compilers call this temporal divergence.
        """
        if not dependences & ~self._exit_dependences[loop]:
            return
        self._exit_dependences[loop] |= dependences
        starts = (n for n in loop.nodes if n.op == "phi" or (n.op == "load" and n.access.strong))

        def changed_by(node: Node) -> list[Node]:
            users = node.users if node.block in loop.blocks else ()
            return [n for n in users if n not in self._redundant or node in alternatives_of(n)]

        for node in reachable((n for n in starts if n not in self._redundant), changed_by):
            if node.block not in loop.blocks:
                self._add_sync_dependences(node, dependences)

    def _add_sync_dependences(self, node: Node, dependences: int) -> None:
        is_new = dependences & ~self._sync_dependences[node]
        if is_new and node.op != "barrier":
            self._sync_dependences[node] |= dependences
            self._queue(node)

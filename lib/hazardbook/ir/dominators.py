"""Queries on the dominator tree.

One block dominates another if every path from the kernel's entry to the second passes through the
first. `flow.build` finds each block's immediate dominator.
"""

from collections.abc import Iterator

from hazardbook.ir.flow import Block
from hazardbook.ir.ssa import Code, Node


class DominatorTree:
    """Says whether one block dominates another, and which branch conditions hold in a block."""

    def __init__(self, code: Code) -> None:
        # Each list has an entry for each block, at the block's `order`.
        count = len(code.blocks)
        edges = [(block, block.dominator.order) for block in code.blocks if block.dominator]
        self._subtree_size = sizes = [1] * count
        for block, parent in reversed(edges):
            sizes[parent] += sizes[block.order]
        # In preorder, the blocks that a block dominates have the numbers that follow its own.
        self._preorder, next_number = [0] * count, [1] * count
        self._nearest_arm: list[Block | None] = [None] * count
        for block, parent in edges:
            self._preorder[own := block.order] = next_number[parent]
            next_number[own] = next_number[parent] + 1
            next_number[parent] += sizes[own]
            self._nearest_arm[own] = block if is_branch_arm(block) else self._nearest_arm[parent]

    def dominates(self, upper: Block, lower: Block) -> bool:
        distance = self._preorder[lower.order] - self._preorder[upper.order]
        return 0 <= distance < self._subtree_size[upper.order]

    def conditions(self, block: Block) -> Iterator[tuple[Node, Block]]:
        """The branches that must go a certain way for a thread to reach `block`, nearest first.

        Each comes with the successor that it must take.
        """
        while (arm := self._nearest_arm[block.order]) and arm.dominator:
            block = arm.dominator
            yield block.nodes[-1], arm


def is_branch_arm(block: Block) -> bool:
    """Whether one edge of a branch is the only way into the block, apart from back edges."""
    ways_in = block.predecessors
    return len(ways_in[0].successors) > 1 and (len(ways_in) < 2 or ways_in[1].order >= block.order)

"""Which branches are divergent, for the block's shape or for each shape that it may have."""

from hazardbook.check.analyses.uniformity.affine import ANY_TID, LANE_BITS, LOST, TIMING, WARP_RANK
from hazardbook.check.analyses.uniformity.division import is_out_of_sight
from hazardbook.check.analyses.uniformity.propagation import Propagation
from hazardbook.check.analyses.uniformity.sync_dependence import backward_slice
from hazardbook.check.analyses.uniformity.thread_layout import ThreadLayout
from hazardbook.check.analyses.uniformity.value_numbering import redundant_selections
from hazardbook.ir.addresses import Addresses
from hazardbook.ir.dominators import DominatorTree
from hazardbook.ir.ssa import Code, Node, slice_of


class Uniformity:
    """Says which of `branches` can send the threads of one block different ways.

    If the block's shape is not stated, `blockDim` is at first an unknown. That cannot show that
    `threadIdx.x / blockDim.x` is uniform, so the branches which then seem divergent are analysed
    again for a few shapes, one at a time. A branch is uniform if it is so in all of them.
    """

    def __init__(
        self,
        code: Code,
        addresses: Addresses,
        dominators: DominatorTree,
        layout: ThreadLayout,
        branches: list[Node],
    ) -> None:
        self.layout, self._parts = layout, (code, addresses, dominators)
        self._redundant = redundant_selections(nodes := backward_slice(branches))
        self._any_shape = any_shape = Propagation(*self._parts, layout, nodes, self._redundant)
        self._dependences = {
            branch: any_shape.dependences(branch)
            for branch in branches
            if any_shape.dependences(branch) and any_shape.can_reach(branch.block)
        }
        self._by_odd_width: set[Node] = set()
        divergent = [branch for branch, mask in self._dependences.items() if mask & ANY_TID]
        if divergent and not layout.shape:
            self._try_shapes(divergent)

    def is_divergent(self, branch: Node) -> bool:
        """Whether the branch is known to depend on `threadIdx`, in a block of a usual shape."""
        dependences = self._dependences.get(branch, 0)
        is_known = not (dependences & LOST or branch in self._by_odd_width)
        if not (dependences & ANY_TID and is_known):
            return False
        return not is_out_of_sight(slice_of([branch], lambda node: not node.effect))

    def may_be_divergent(self, branch: Node) -> bool:
        """Whether the branch depends on `threadIdx`, on timing, or on a value from the stack."""
        return bool(self._dependences.get(branch))

    def is_uniform(self, value: Node) -> bool:
        """Whether a value that one of the branches depends on is uniform in every block."""
        return not self._any_shape.dependences(value)

    def splits_warps(self, branch: Node) -> bool:
        """Whether the branch can send two lanes of one warp different ways."""
        dependences = self._dependences[branch]
        return bool(dependences & (TIMING | LOST)) or self.layout.differs_within_warp(dependences)

    def depends_on_row_width(self, branch: Node) -> bool:
        """Whether the branch splits warps only if `blockDim.x` is not a multiple of 32."""
        return self.layout.depends_on_row_width(self._dependences[branch])

    def depends_on_odd_width(self, branch: Node) -> bool:
        """Whether the branch is divergent only if `blockDim.x` is not a power of two."""
        return branch in self._by_odd_width

    def _try_shapes(self, branches: list[Node]) -> None:
        nodes, found = backward_slice(branches + self.layout.branches_on_width), dict[Node, int]()
        for layout in self.layout.examples(nodes):
            values = Propagation(*self._parts, layout, nodes, self._redundant)
            for branch in (each for each in branches if values.can_reach(each.block)):
                # What holds for any shape holds for this one.
                new = values.dependences(branch) & (self._dependences[branch] | WARP_RANK)
                if new and not found.get(branch) and layout.is_odd_example:
                    self._by_odd_width.add(branch)
                found[branch] = found.get(branch, 0) | new
            # No further shape can say anything worse of a branch that splits warps.
            if not (branches := [b for b in branches if not found.get(b, 0) & LANE_BITS]):
                break
        self._dependences |= found

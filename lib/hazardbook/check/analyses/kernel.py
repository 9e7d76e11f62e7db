"""A kernel with its analyses, each made when a rule first asks for it."""

import math
from functools import cached_property

from hazardbook.check.analyses.addresses import Addresses
from hazardbook.check.analyses.divergence import Divergence
from hazardbook.check.analyses.partings import block_barriers, find_partings
from hazardbook.check.analyses.reach import Reach
from hazardbook.check.analyses.rehearsal import Rehearsal, rehearse
from hazardbook.check.analyses.rehearsal.plan import Plan
from hazardbook.check.analyses.splits import Split, find_splits
from hazardbook.check.analyses.waits import GLOBAL, SHARED, Wait, find_waits
from hazardbook.check.ir import ssa
from hazardbook.check.ir.instructions import Program, Shape

MOST_THREADS = 1024


class Kernel:
    def __init__(self, program: Program, block: Shape | None) -> None:
        self.opening = program.instructions[0].places if program.instructions else ()
        self.code = ssa.build(program)
        self.shape = program.shape or block
        # The most threads that a block can have, if anything says so.
        self.bound = math.prod(self.shape) if self.shape else program.most_threads

    @cached_property
    def addresses(self) -> Addresses:
        return Addresses(self.code)

    @cached_property
    def reach(self) -> Reach:
        return Reach(self.code)

    @cached_property
    def divergence(self) -> Divergence:
        threads = self.bound or MOST_THREADS
        return Divergence(self.code, self.addresses, self.reach, self.shape, threads)

    @cached_property
    def block_barriers(self) -> list[ssa.Node]:
        return block_barriers(self.code, self.bound or MOST_THREADS)

    @cached_property
    def splits(self) -> list[Split]:
        found = find_partings(self.code, self.block_barriers, lambda b: self.divergence.may_vary(b))
        return find_splits(found, self.divergence, self.reach) if found else []

    @cached_property
    def waits(self) -> list[Wait]:
        """Those on global memory."""
        return find_waits(self.code, self.addresses, GLOBAL)

    @cached_property
    def rehearsal(self) -> Rehearsal:
        on_shared = find_waits(self.code, self.addresses, SHARED)
        plan = Plan(self.code, self.addresses, self.reach, self.waits, on_shared)
        return rehearse(plan, self.shape, self.bound)

    def in_global_memory(self, *, reads: bool) -> list[ssa.Node]:
        """The accesses that read it, or else those that write it."""
        return [
            node
            for node in self.code.accesses
            if (node.access.reads if reads else node.access.writes)
            and node.op != "descriptor"
            and self.addresses.space(node) in GLOBAL
        ]

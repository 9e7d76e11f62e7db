"""What a rule is given: a kernel, and the results of the analyses of it."""

import math
import re
from functools import cached_property

from hazardbook.check.analyses.barrier_branches import block_barriers
from hazardbook.check.analyses.barrier_divergence import BarrierDivergence, find_barrier_divergences
from hazardbook.check.analyses.uniformity import ThreadLayout
from hazardbook.check.search import Participants, SearchResult, find_participants, search
from hazardbook.check.search.shapes import likely_shapes
from hazardbook.check.search.slicing import KernelSlice
from hazardbook.check.usage import Usage
from hazardbook.emulator.barriers import is_named
from hazardbook.emulator.threads import MOST_THREADS
from hazardbook.ir import ssa
from hazardbook.ir.addresses import Addresses, Base
from hazardbook.ir.dominators import DominatorTree
from hazardbook.ir.effects import Access
from hazardbook.ir.instructions import Program, Shape
from hazardbook.ir.waits import GLOBAL, Wait, find_waits


class Kernel:
    """One kernel in SSA form, with the analyses that rules share. Each is run when first needed.

    `effort` multiplies the budgets of the launch search.
    """

    def __init__(self, program: Program, usage: Usage, effort: int) -> None:
        # The source line of the kernel's signature, if there is line information.
        self.entry_places = program.instructions[0].places if program.instructions else ()
        self.code = ssa.build(program)
        self._name = program.name
        self.usage, self.effort = usage, effort
        blocks = {launch.block for launch in usage.launches}
        # The block's shape, if the kernel requires one or all of its launches have the same.
        self.shape = program.shape or (blocks.pop() if len(blocks) == 1 else None)
        # The most threads that a block can have, if anything says so.
        self.max_threads = math.prod(self.shape) if self.shape else program.most_threads

    @cached_property
    def addresses(self) -> Addresses:
        return Addresses(self.code)

    @cached_property
    def dominators(self) -> DominatorTree:
        return DominatorTree(self.code)

    @cached_property
    def block_barriers(self) -> list[ssa.Node]:
        return block_barriers(self.code, self.max_threads or MOST_THREADS)

    @cached_property
    def barrier_divergences(self) -> list[BarrierDivergence]:
        if not (barriers := self.block_barriers):
            return []
        code, addresses = self.code, self.addresses
        layout = ThreadLayout(code, addresses, self.shape, self.max_threads or MOST_THREADS)
        return find_barrier_divergences(code, addresses, self.dominators, layout, barriers)

    @cached_property
    def waits(self) -> list[Wait]:
        """The loops that only poll global memory."""
        return find_waits(self.code, self.addresses, GLOBAL)

    @cached_property
    def loads_from(self) -> dict[Base, list[ssa.Node]]:
        """The loads from each variable or pointer."""
        found: dict[Base, list[ssa.Node]] = {}
        for load in (node for node in self.code.accesses if node.op == "load"):
            for base in self.addresses.bases([load]):
                found.setdefault(base, []).append(load)
        return found

    @cached_property
    def search(self) -> SearchResult:
        """What went wrong when the kernel was run in the emulator, with made-up launches."""
        if not any(map(self._needs_a_search, self.code.effects)):
            return SearchResult()
        return search(kernel := self._slice(), self._shapes(kernel))

    def participants(self, nodes: set[ssa.Node]) -> list[Participants]:
        """Which threads run these instructions, in each launch that reaches them all."""
        return find_participants(kernel := self._slice(), self._shapes(kernel), nodes)

    def _needs_a_search(self, node: ssa.Node) -> bool:
        shared = isinstance(node.effect, Access) and self.addresses.may_be_shared(node)
        return shared or node.op == "warp" or is_named(node)

    def _shapes(self, kernel: KernelSlice) -> list[list[Shape]]:
        hints = [int(number) for number in re.findall(r"[<,] ?(\d{1,4})u?l*(?=[,>])", self._name)]
        return [[self.shape], []] if self.shape else likely_shapes(kernel, self.max_threads, hints)

    def _slice(self) -> KernelSlice:
        return KernelSlice(self.code, self.addresses, self.dominators, self.waits)

    def in_global_memory(self, *, reads: bool) -> list[ssa.Node]:
        """The accesses that may read global memory, or with `reads=False` may write it."""
        return [
            node
            for node in self.code.accesses
            if (node.access.reads if reads else node.access.writes)
            and node.op != "descriptor"
            and self.addresses.space(node) in GLOBAL
        ]

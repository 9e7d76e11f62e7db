"""What a rule is given: a kernel, and the results of the analyses of it."""

import math
from collections.abc import Callable
from functools import cached_property

from hazardbook.check.analyses.barrier_branches import block_barriers
from hazardbook.check.analyses.barrier_divergence import BarrierDivergence, find_barrier_divergences
from hazardbook.check.analyses.uniformity import ThreadLayout
from hazardbook.check.search import Participants, SearchResult, find_participants, search
from hazardbook.check.search.arguments import ingredients
from hazardbook.check.search.arrivals import always_arrive_together
from hazardbook.check.search.launches import NOTHING_KNOWN
from hazardbook.check.search.one_shape import ShapeSearch
from hazardbook.check.search.shapes import likely_shapes
from hazardbook.check.search.slicing import Field, KernelSlice, field_of
from hazardbook.check.search.trial_result import TrialResult
from hazardbook.check.usage import Usage
from hazardbook.emulator.barriers import is_named
from hazardbook.emulator.threads import MOST_THREADS
from hazardbook.ir import ssa
from hazardbook.ir.addresses import Addresses, Base
from hazardbook.ir.dominators import DominatorTree
from hazardbook.ir.effects import Access
from hazardbook.ir.flow import Loop
from hazardbook.ir.instructions import Program
from hazardbook.ir.waits import GLOBAL, Wait, find_waits

# A bound that suits the usual shapes of block can divide the threads of one of these.
ODD_SHAPES = (96, 1, 1), (24, 3, 2), (MOST_THREADS, 1, 1)


class Kernel:
    """One kernel in SSA form, with the analyses that rules share. Each is run when first needed.

    `effort` multiplies the budgets of the launch search.
    """

    def __init__(self, program: Program, usage: Usage, effort: int) -> None:
        self.entry_places = program.entry_places
        self.code = ssa.build(program)
        self._program, self.parameters = program, program.parameters
        self.usage, self.effort = usage, effort
        self.launches = usage.launches or (NOTHING_KNOWN,)
        # The shapes that its blocks have. None stands for any that is not known.
        self._shapes = [*dict.fromkeys(program.shape or each.block for each in self.launches)]
        self.shape = None if self._shapes[1:] else self._shapes[0]
        # The most threads that a block can have, if anything says so.
        known = [math.prod(shape) for shape in self._shapes if shape]
        self.max_threads = program.most_threads if None in self._shapes else max(known)
        # Whether a poll that finds a value leaves its loop. It is kept by `can_end`.
        self.ends_a_wait: dict[tuple[Loop, ssa.Node, int], bool] = {}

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
        code, addresses, found = self.code, self.addresses, []
        for shape in [None] if None in self._shapes else self._shapes:
            most = math.prod(shape) if shape else self.max_threads or MOST_THREADS
            layout = ThreadLayout(code, addresses, shape, most)
            found += find_barrier_divergences(code, addresses, self.dominators, layout, barriers)
        return found

    def splits_no_trial_launch(self, branch: ssa.Node) -> bool:
        """Do all threads meet at every barrier, with each size of a range that decides `branch`?"""
        kernel = self._slice()
        for known in self.launches:
            given = self._program.shape or known.block
            bounded, *others = [[given]] if given else likely_shapes(kernel)
            shapes = bounded or [*others[0][:1], *ODD_SHAPES]
            if not all(always_arrive_together(kernel, known, each, branch) for each in shapes):
                return False
        return True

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
        kernel = self._slice()
        kernel.aim_at_faults(knows_buffers=any(each.buffers for each in self.launches))
        only_plain_barriers = all(n.op == "barrier" and not is_named(n) for n in kernel.targets)
        return SearchResult() if only_plain_barriers else search(kernel, self.launches)

    def participants(self, nodes: set[ssa.Node]) -> list[Participants]:
        """Which threads run these instructions, in each launch that reaches them all."""
        kernel = self._slice()
        shapes = [[self.shape], []] if self.shape else likely_shapes(kernel)
        return find_participants(kernel, shapes, nodes)

    def runs_towards(self, is_wanted: Callable[[ssa.Node], bool]) -> list[TrialResult]:
        """Trial launches that reach some instructions, with a few likely shapes of block."""
        kernel, known = self._slice(), self.launches[0]
        given = self._program.shape or known.block
        bounded, *others = [[given]] if given else likely_shapes(kernel)
        shapes = bounded or [shape for those in others for shape in those]
        kernel.aim_at(nodes := {*filter(is_wanted, self.code.effects)})
        runs = (run for shape in shapes[:2] for run in ShapeSearch(kernel, known, shape).runs)
        natural = (run for run in runs if not run.launch.detours)
        return sorted(natural, key=lambda run: len(nodes - run.reached.keys()))

    def _slice(self) -> KernelSlice:
        analyses = self.addresses, self.dominators, self.waits
        return KernelSlice(self._program, self.code, *analyses, self.usage.parameters, self.effort)

    def made_up_arguments(self, value: ssa.Value) -> set[Field]:
        """Those that a value is computed from, and that some launch leaves to the search."""
        reads = (node for node in ingredients([value]) if node.op == "parameter")
        fields = filter(None, (field_of(node, self.parameters) for node in reads))
        return {
            field
            for field in fields
            if not all(any(each.arguments[field.number :][:1]) for each in self.launches)
        }

    def may_be_shared(self, node: ssa.Node) -> bool:
        """Is it an access that can reach shared memory?"""
        return isinstance(node.effect, Access) and self.addresses.may_be_shared(node)

    def in_global_memory(self, *, reads: bool) -> list[ssa.Node]:
        """The accesses that may read global memory, or with `reads=False` may write it."""
        return [n for n in self._global_accesses if (n.access.reads if reads else n.access.writes)]

    @cached_property
    def _global_accesses(self) -> list[ssa.Node]:
        accesses = (node for node in self.code.accesses if node.op != "descriptor")
        return [node for node in accesses if self.addresses.space(node) in GLOBAL]

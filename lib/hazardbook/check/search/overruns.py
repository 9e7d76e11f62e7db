"""Accesses outside their arrays in a trial launch, and whether a caller could have avoided them."""

from typing import TYPE_CHECKING

from hazardbook.check.search.arguments import (
    BLOCK_INDICES,
    THREAD_INDICES,
    ingredients,
    is_carried,
    operations_in,
    unmasked,
)
from hazardbook.check.search.taint import ARGUMENTS, DATA, GRID, AccessTaint, Symptom
from hazardbook.emulator.memory import Buffer
from hazardbook.emulator.threads import Indices, has_any
from hazardbook.emulator.violations import Violation, ViolationKind
from hazardbook.ir.flow import reachable
from hazardbook.ir.ssa import Node, Value

if TYPE_CHECKING:
    from hazardbook.check.search.trial_run import TrialRun

NEAR = 4  # times an array's size. An index that any data keep within this is bounded by the code
DIVISIONS = ("div", "rem", "shr")
GROWTH = ("add", "sub", "mad", "mul", "shl", "cvt", "phi")


class Overruns:
    """The first overrun of each instruction, unless made-up values may be all that is wrong.

    A symptom's `by_address` says that a made-up bound may have let its index grow too far.
    """

    def __init__(self, run: "TrialRun") -> None:
        self._run = run
        self.found: dict[Node, Symptom] = {}
        self.has_data_as_index = False
        self.strays: set[Node] = set()  # the accesses that were outside, for whatever reason

    def check(
        self,
        node: Node,
        buffer: Buffer,
        threads: Indices,
        offsets: Indices,
        taint: AccessTaint,
        width: int = 0,
    ) -> None:
        width, launch = width or node.access.width, self._run.made_up
        outside = (offsets < 0) | (offsets + width > buffer.size)
        if not has_any(outside):
            return
        self.strays.add(node)
        if node in self.found:
            return
        entry, overshoot = int(outside.argmax()), -((buffer.size - int(offsets.max())) // width) + 1
        thread, offset = int(threads[entry]), int(offsets[entry])
        violation = Violation(
            ViolationKind.OUT_OF_BOUNDS, node, thread, None, 0, str(width), buffer, offset
        )
        needs_more_blocks = taint.address == GRID and any(launch.position) and not launch.known.grid
        if taint.address <= GRID and not (needs_more_blocks and buffer.space == "global"):
            doubt, is_bounded = self._doubts(violation)
            doubt |= DATA * needs_more_blocks
            self.found[node] = Symptom(violation, doubt, is_bounded, overshoot=overshoot)
        elif (
            taint.address == DATA
            and launch.data == "wide"
            and abs(offsets).max() < NEAR * buffer.size
        ):
            self.found |= {node: Symptom(violation, DATA)} if self._is_masked(node) else {}

    def _is_masked(self, node: Node) -> bool:
        """Does only the address's own arithmetic bound it, with no argument and no test?"""
        run, made_of = self._run, unmasked(node)
        has_a_limit = any(
            n in run.kernel.shared
            or n.op in ("atomic", "warp")
            or (n.op == "parameter" and run.taint(n))
            for n in made_of
        )
        is_tested = any(run.taint(each) >= DATA for each in self._conditions(node))
        return not (has_a_limit or is_tested or self._limits_of(node))

    def _is_capped(self, condition: Value) -> bool:
        """Does the kernel itself limit each made-up size in it, as `min(n, 64)` does?"""

        def is_a_cap(node: Node) -> bool:
            sizes = node.op == "min" and not operations_in([node]) & THREAD_INDICES
            return sizes and any(isinstance(each, int) for each in node.operands)

        made_of = ingredients([condition], lambda node: not (node.effect or is_a_cap(node)))
        reads = (node for node in made_of if node.effect or node.op == "parameter")
        return any(map(is_a_cap, made_of)) and all(self._run.taint(n) <= GRID for n in reads)

    def _conditions(self, node: Node) -> list[Value]:
        branches = (branch for branch, _ in self._run.kernel.dominators.conditions(node.block))
        return [*(branch.operands[0] for branch in branches), node.guard or 0]

    def _limits_of(self, access: Node) -> list[Node]:
        """The tests by which made-up values end the loops in which its address grows."""
        run, made_of = self._run, unmasked(access)
        divided = ingredients(node for node in made_of if node.op in DIVISIONS)
        goes_round = any(map(is_carried, divided))  # as `stage = i % 3` does

        def is_made_up(test: Node) -> bool:
            if test in run.decided or goes_round:
                return bool(run.decided.get(test))
            # The first pass of an unrolled loop can overrun an array before its test is ever run.
            return any(run.taint(node) > GRID for node in ingredients([test]))

        loops = (phi.block.loops[0] for phi in made_of if is_carried(phi) and _grows(phi))
        return [*filter(is_made_up, (block.nodes[-1] for loop in loops for block in loop.exits))]

    def _doubts(self, violation: Violation) -> tuple[int, bool]:
        """The taint of an overrun, and whether a made-up bound may have caused it.

        Under `if (t < n) s[t] = ...`, it is for the caller to keep n within the array.
        """
        run, node, buffer = self._run, violation.node, violation.buffer
        assert buffer
        made_of = ingredients(node.operands[:1])
        indices = {n for n in made_of if n.op in THREAD_INDICES or n.op in BLOCK_INDICES}
        limits = self._limits_of(node)
        is_bounded = not all(map(self._is_capped, limits))
        taint = run.taint_from_now_on | DATA * bool(limits and not is_bounded)
        for condition in (each for each in self._conditions(node) if run.taint(each) > GRID):
            tested = ingredients([condition])
            if self._is_capped(condition):
                taint |= DATA  # the caller may still keep it lower
                continue
            # Every thread passes a test of its place in the grid, in all blocks but the last.
            is_in_grid = any(n.op in BLOCK_INDICES for n in tested - indices)
            is_bounded |= bool(tested & indices) and (buffer.space == "global" or not is_in_grid)
            # Without dynamic shared memory, a launch may also take a path that needs none.
            taint |= run.taint(condition) if buffer.size else DATA
        is_bounded &= violation.offset >= 0
        return min(taint, DATA) | ARGUMENTS * is_bounded, is_bounded


def _grows(phi: Node) -> bool:
    """Does each pass add to it?"""
    return phi in reachable(
        phi.inputs, lambda n: n.inputs[: 1 if n.op == "sub" else None] if n.op in GROWTH else ()
    )

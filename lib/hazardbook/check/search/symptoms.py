"""The violations of one trial run, each with the taint of all that led to it."""

from collections.abc import Iterable, Set
from typing import TYPE_CHECKING

from hazardbook.check.search.races import RaceEnd, offsets_cancel, race_symptom
from hazardbook.check.search.slicing import KernelSlice
from hazardbook.check.search.taint import (
    ARGUMENTS,
    DATA,
    EXACT,
    GRID,
    UNKNOWN,
    AccessTaint,
    Symptom,
)
from hazardbook.emulator.violations import Violation, ViolationKind
from hazardbook.ir.dominators import is_branch_arm
from hazardbook.ir.effects import Barrier, Phase
from hazardbook.ir.ssa import Node

if TYPE_CHECKING:
    from hazardbook.check.search.trial_run import TrialRun

# The ways in which an mbarrier can end a run.
HANGS = (
    ViolationKind.ENDLESS_WAIT,
    ViolationKind.MBARRIER_OVERRUN,
    ViolationKind.MBARRIER_UNINITIALISED,
)
# These end a run, and may say no more than that one block with made-up inputs could not go on.
ENDINGS = frozenset((ViolationKind.TRAP, ViolationKind.DEADLOCK, *HANGS))


class SymptomLog:
    """Keeps the least tainted symptom of each fault, and the ways in which the run has ended."""

    def __init__(self, run: "TrialRun") -> None:
        self._run = run
        self.found: dict[object, Symptom] = {}
        self.endings: set[ViolationKind] = set()

    def add(self, violation: Violation) -> None:
        if violation.kind in ENDINGS:
            self.endings.add(violation.kind)
            if (
                violation.kind in HANGS
                and violation.node.op in ("phase", "copy")
                and self._run.kernel.code.having(Phase)
            ):
                self._keep(Symptom(violation, self._taint_of_mbarriers()))
        elif len(violation.times) == 2:
            taints = (self._run.conflicts.taints[time] for time in violation.times)
            nodes = (self._run.conflicts.accesses[time].node for time in violation.times)
            self.add_race(
                violation, zip(nodes, taints, strict=True), self._run.conflicts.value_taint
            )
        else:
            symptom = self._symptom(violation)
            reaching = (
                taint_of_reaching(self._run.kernel, self._run.decided, n) for n in violation.ends
            )
            self._keep(symptom._replace(taint=max(symptom.taint, *reaching)))

    def add_race(
        self, violation: Violation, ends: Iterable[tuple[Node, AccessTaint]], of_values: int = EXACT
    ) -> None:
        a, b = (
            RaceEnd.of(
                taint,
                taint_of_reaching(self._run.kernel, self._run.decided, node, self._run.per_thread),
            )
            for node, taint in ends
        )
        assert violation.other
        cancel = a.address | b.address == ARGUMENTS and offsets_cancel(
            violation.node,
            violation.other,
            self._run.taint,
            lambda node: not self._run.registers[node].ndim,
        )
        symptom = race_symptom(violation, a, b, cancel)
        self._keep(symptom._replace(taint=symptom.taint | of_values))

    def _keep(self, symptom: Symptom) -> None:
        key = symptom.violation.key
        if doubt := self._run.taint_from_now_on | DATA * self._run.loops.has_gone_astray():
            symptom = symptom._replace(taint=symptom.taint | doubt, one_sided="")
        if len(self._run.detours) < len(self._run.made_up.detours):
            # No data may lead here. If some does, two different accesses race all the same.
            is_a_pair = len(symptom.violation.times) == len(symptom.violation.ends) == 2
            taint = symptom.taint | (DATA if is_a_pair else UNKNOWN)
            symptom = symptom._replace(taint=taint, one_sided="")
        if key not in self.found or symptom.taint < self.found[key].taint:
            self.found[key] = symptom

    def _taint_of_mbarriers(self) -> int:
        """That of all that decides who arrives at an mbarrier, how often, and who waits."""
        taint = EXACT
        for node in self._run.kernel.code.effects:
            if isinstance(node.effect, Barrier) and node.effect.cluster:
                return UNKNOWN  # other blocks may arrive too
            if node.op == "phase" or (node.op == "copy" and node.access.completion == "phase"):
                taint |= taint_of_reaching(self._run.kernel, self._run.decided, node)
                given = node.operands[:3] if node.op == "phase" else node.operands[1:3]
                taint |= UNKNOWN * any(self._run.taint(each) > GRID for each in given[1:])
                for block in (block for loop in node.block.loops for block in loop.exits):
                    taint |= self._run.decided.get(block.nodes[-1], EXACT)
        return UNKNOWN if taint >= DATA or self._run.kernel.has_hidden_writes else taint

    def _symptom(self, violation: Violation) -> Symptom:
        node, other = violation.node, violation.other
        if violation.times:
            read = self._run.conflicts.taints[violation.times[0]]
            # A branch on an unwritten word may only pick between values that are discarded.
            is_idle = other is not None and other.op == "branch" and not self._guards_a_store(other)
            return Symptom(
                violation, read.address | read.guard | DATA * is_idle, read.address > EXACT
            )
        operands = node.operands[: 2 if node.op == "barrier" else 1]
        if violation.kind is ViolationKind.NO_SOURCE_LANE:
            operands.append(node.operands[2])
        elif (
            other
            and other.op == node.op != "warp"
            and violation.kind is not ViolationKind.TOO_FEW_ARRIVALS
        ):
            operands += other.operands[: len(operands)]
        return Symptom(violation, max(map(self._run.taint, operands)))

    def _guards_a_store(self, branch: Node) -> bool:
        arms = (side for side in branch.block.successors if is_branch_arm(side))
        return any(node.op in ("store", "atomic") for side in arms for node in side.nodes)


def taint_of_reaching(
    kernel: KernelSlice, decided: dict[Node, int], node: Node, per_thread: Set[Node] | None = None
) -> int:
    """The taint of the branches that led to an instruction.

    With `per_thread`, the other branches count for little. They only choose among pieces of code
    that are all meant to be run, and none of those may have a race.
    """
    taint = EXACT
    for branch, side in kernel.dominators.conditions(node.block):
        # Every thread leaves a loop in the end, whatever decides when.
        loops = branch.block.loops
        if not (loops and side not in loops[0].blocks and len(loops[0].exits) == 1):
            own = decided.get(branch, EXACT)
            is_a_choice = per_thread is not None and branch not in per_thread and own == ARGUMENTS
            taint |= GRID if is_a_choice else own
    return taint

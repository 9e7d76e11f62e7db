"""One block of one trial launch, run in the emulator with the taint of every value tracked."""

from collections import defaultdict

import numpy as np

from hazardbook.check.search.arguments import is_carried
from hazardbook.check.search.filters import (
    LenientConflicts,
    LenientRaceDetector,
    SlicedUndefinedValues,
)
from hazardbook.check.search.global_memory import GlobalMemory
from hazardbook.check.search.inputs import TrialInputs, made_up_float, noise
from hazardbook.check.search.launches import TrialLaunch
from hazardbook.check.search.loops import LoopCutter
from hazardbook.check.search.memory import TaintedMemory
from hazardbook.check.search.overruns import Overruns
from hazardbook.check.search.slicing import KernelSlice
from hazardbook.check.search.symptoms import SymptomLog
from hazardbook.check.search.taint import (
    ARGUMENTS,
    DATA,
    EXACT,
    UNKNOWN,
    AccessTaint,
    RunAgain,
    Tainted,
)
from hazardbook.emulator.arithmetic import WINDOWS, Bits
from hazardbook.emulator.barriers import is_named
from hazardbook.emulator.executable import Phis, Segment
from hazardbook.emulator.kernels import copy_observers
from hazardbook.emulator.loads import WINDOW_BITS
from hazardbook.emulator.machine import Machine
from hazardbook.emulator.memory import Buffer
from hazardbook.emulator.observers.barrier_rounds import BarrierRounds
from hazardbook.emulator.runtime import Device, Runtime
from hazardbook.emulator.threads import Mask, ballot, for_each, has_any
from hazardbook.emulator.violations import (
    OverLimit,
    Unsupported,
    Violation,
)
from hazardbook.emulator.warps import is_a_syncwarp
from hazardbook.ir import ptx
from hazardbook.ir.effects import (
    Access,
    Barrier,
    CopyGroup,
    Fence,
    Foreign,
    Phase,
    Variable,
)
from hazardbook.ir.flow import Block
from hazardbook.ir.ssa import Node, Value

ACCESS_COST = 8  # in steps, each of which takes about as long as one arithmetic instruction
NO_RUNTIME = Runtime(Device(), ptx.Module({}, {}, ""), {})  # all that it would give is made up


class TrialRun(Machine):
    """The emulator, with inputs that are made up, loops that are cut short, and taints."""

    MOST_IDLE_ROUNDS = 4
    memory: TaintedMemory

    def __init__(self, kernel: KernelSlice, launch: TrialLaunch, budget: int) -> None:
        self.kernel, self.made_up, self.conflicts = kernel, launch, LenientConflicts()
        super().__init__(kernel, launch.one_block, NO_RUNTIME)
        self.memory, self.global_memory = TaintedMemory(self), GlobalMemory(self)
        self.overruns = Overruns(self)
        self.observe(
            self.conflicts,
            *(copy_observers(kernel.code, self.conflicts) if kernel.has_copies else ()),
            LenientRaceDetector(self.conflicts),
            SlicedUndefinedValues(),
            BarrierRounds(),
        )
        self._budget = budget
        self.detours = set(launch.detours)  # those that have not been taken yet
        self.inputs, self.loops = TrialInputs(kernel, launch, self.threads), LoopCutter(self)
        self.taints: dict[Value, int] = {}
        self.taint_from_now_on = EXACT
        self.symptoms = SymptomLog(self)
        self.decided: defaultdict[Node, int] = defaultdict(int)
        self.edges: set[tuple[Node, Block]] = set()
        self.on_data: set[Node] = set()
        self.per_thread: set[Node] = set()
        self.visited: dict[Segment, Mask] = {}
        self.steps, self.has_split_a_barrier = 0, False

    def taint(self, value: Value) -> int:
        return self.taints.get(value, EXACT)

    def taint_of_all(self, values: list[Value]) -> int:
        taint = EXACT
        for value in values:
            taint |= self.taints.get(value, EXACT)
        return taint

    def taint_of_running(self, node: Node) -> int:
        """That of the branches which have let only some threads come to an instruction."""
        taint = EXACT
        for branch in self.kernel.branches_before(node.block):
            if branch in self.per_thread:
                taint |= self.decided[branch]
        return taint

    def need_stored_values(self) -> None:
        if not self.kernel.computes_stored_values:
            self.kernel.need_stored_values()
            raise RunAgain

    def report(self, violation: Violation) -> None:
        self.symptoms.add(violation)

    def _execute(self, segment: Segment, active: Mask, everyone: bool) -> None:
        if self.steps > self._budget:
            raise OverLimit("it is too long to follow to its end")
        registers, read = self.registers, self.registers.__getitem__
        taints, taint_of = self.taints, self.taints.get
        before = self.visited.pop(segment, None)  # so that it is left out if the run ends in it
        for node, compute, live_out in segment.steps:
            operands = node.operands
            if compute and len(operands) == 2:
                a, b = operands
                bits, taint = compute(registers[a], registers[b]), taint_of(a, 0) | taint_of(b, 0)
            elif compute and len(operands) == 1:
                bits, taint = compute(registers[a := operands[0]]), taint_of(a, 0)
            elif compute:
                bits, taint = compute(*map(read, operands)), EXACT
                for operand in operands:
                    taint |= taint_of(operand, 0)
            elif result := self._perform_tainted(node, active):
                bits, taint = result
            else:
                continue
            if live_out and not everyone:
                registers.merge(node, bits, active)
                taints[node] = taint | taint_of(node, 0)
            else:
                registers[node], taints[node] = bits, taint
        self.steps += len(segment.steps) + 2
        self.visited[segment] = active if before is None or before is active else before | active

    def _perform_tainted(self, node: Node, active: Mask) -> Tainted | None:
        self.steps += ACCESS_COST
        if isinstance(node.effect, Access):
            return self._access(node, active)
        if node.op == "parameter":
            return self.inputs.parameter(node)
        match node.effect:
            case Variable(space="shared"):
                return self._perform(node, active), EXACT
            case Phase():
                self.need_mbarrier(node.operands[0])
                return self._perform(node, active), EXACT
            case Fence(proxy="generic") if not self.kernel.has_signals:
                return None
            case CopyGroup() | Fence(proxy="generic" | "async") | Foreign():
                return self._perform(node, active)
        if node.op == "activemask":
            return ballot(active), EXACT
        if node.op == "mapa" and not (active & (self.registers[node.operands[-1]] != 0)).any():
            return self.registers[node.operands[0]], self.taint(node.operands[0])
        return None if node.op == "other" else self.inputs.given(node) or self._unknown(node)

    def need_mbarrier(self, address: Value) -> None:
        if self.taint(address) == UNKNOWN:
            raise Unsupported("it uses an mbarrier of another block, or one that is not known")

    def _unknown(self, node: Node) -> Tainted:
        if node.op == "own":
            random = noise(self.threads.all, self.steps)
        elif node.op == "timing":
            random = noise(self.steps)
        else:
            values = (self.registers[each] for each in node.operands)
            random = noise(len(node.op), *(bits[0] if bits.ndim > 1 else bits for bits in values))
        if node.form.type.kind == "f":
            return made_up_float(random, node.form.type.bits), UNKNOWN
        return random & (1 if node.form.type.kind == "pred" else 63), UNKNOWN

    def _access(self, node: Node, active: Mask) -> Tainted | None:
        address, taint = self.registers[node.operands[0]], self.taint(node.operands[0])
        if node.guard is not None:
            active = np.logical_and(active, self.registers[node.guard])
            if not has_any(active):
                return None
        is_needed = node in self.kernel.needed and node.op not in ("store", "copy")
        if node in self.kernel.shared and (
            node.access.space == "shared"
            or taint == UNKNOWN
            or has_any(active & (address >> WINDOW_BITS == WINDOWS["shared"] >> WINDOW_BITS))
        ):
            found = self.memory.run(node, active, self.taint(node.guard or 0))
            return found or (self._unknown(node) if is_needed else None)
        if node.offset:
            address = address + node.offset
        if node in self.kernel.watched:
            self.global_memory.access(node, active, address)
        elif variable := self.kernel.local.get(node):
            self._check_local(node, variable, active, address)
        if not is_needed:
            return None
        if node.op == "load":
            bits, own = self.inputs.load(node, address, self.threads_in(active))
        elif node.op == "atomic":
            amount = self.registers[node.operands[1]]
            bits, own = self.inputs.atomic(node, address, amount, active)
        else:
            return self._unknown(node)
        return bits, own | taint

    def _check_local(self, node: Node, variable: Variable, active: Mask, address: Bits) -> None:
        taint = AccessTaint(self.taint(node.operands[0]), self.taint(node.guard or 0))
        self.overruns.has_data_as_index |= taint.address == DATA
        threads, buffer = self.threads_in(active), Buffer("local", 0, variable.size, None, variable)
        self.overruns.check(
            node, buffer, threads, for_each(address, threads).astype(np.int32), taint
        )

    def _wait_at(self, node: Node, active: Mask) -> None:
        self.steps += ACCESS_COST
        if node.op == "warp" and not is_a_syncwarp(node):
            self.global_memory.shuffled = self.ordering.now
        else:
            self.global_memory.settle()
        if node.op == "barrier":
            if UNKNOWN in map(self.taint, node.operands[:2]):
                raise Unsupported("a barrier's id or count is not known")
            if self._count(active) < self.made_up.threads:
                self._note_a_split(node)
        if node.op == "phase":
            if self.taint(node.operands[1]) == UNKNOWN:
                raise Unsupported("the phase that it waits for is not known")
            self.need_mbarrier(node.operands[0])
        if node.op == "warp" and self.taint(node.operands[0]) == UNKNOWN:
            # Take the mask to name those who come.
            assert isinstance(node.operands[0], Node)
            self.registers.merge(node.operands[0], ballot(active), active)
        super()._wait_at(node, active)

    def _note_a_split(self, barrier: Node) -> None:
        """Threads that meet at different `__syncthreads()` are out of step from then on.

        So a later fault may be no more than a result of the made-up size that divided them.
        """
        self.has_split_a_barrier = True
        met = self.barriers.waiting().keys() | {barrier}
        aligned = [n for n in met if isinstance(n.effect, Barrier) and n.effect.aligned]
        if not self.made_up.is_round and sum(not is_named(node) for node in aligned) > 1:
            self.taint_from_now_on |= ARGUMENTS * (ARGUMENTS in self.decided.values())

    def resume(self, node: Node, active: Mask, result: Bits | None = None) -> None:
        if result is not None and node.op != "phase":
            given = node.operands[2:] if isinstance(node.effect, Barrier) else node.operands[:3]
            taint = EXACT if self.is_everyone(active) else self.taint(node)
            self.taints[node] = taint | self.taint_of_all(given)
        super().resume(node, active, result)

    def _branch(self, branch: Node, active: Mask) -> list[tuple[Block, Mask]]:
        ways = self._ways(branch, active)
        if self.detours and branch in self.on_data:
            ways = self._with_a_detour(branch, active, ways)
        for side, _ in ways:
            self.edges.add((branch, side))
        return ways

    def _with_a_detour(
        self, branch: Node, active: Mask, ways: list[tuple[Block, Mask]]
    ) -> list[tuple[Block, Mask]]:
        taken = {side for side, _ in ways}
        for side in branch.block.successors:
            if side in self.detours and side not in taken:
                self.detours.remove(side)
                return [(side, active)]
        return ways

    def _ways(self, branch: Node, active: Mask) -> list[tuple[Block, Mask]]:
        block, ways = branch.block, super()._branch(branch, active)
        condition = branch.operands[0]
        taint, is_uniform = self.taints.get(condition, EXACT), not self.registers[condition].ndim
        if not is_uniform:
            self.per_thread.add(branch)
        if taint >= DATA or ((taint or self.on_data) and self.kernel.is_decided_in_block(branch)):
            self.on_data.add(branch)
        # What the whole block decides alike, it could have been launched to decide.
        if is_uniform and taint > ARGUMENTS:
            self.decided[branch] |= DATA if taint == UNKNOWN else ARGUMENTS
        else:
            self.decided[branch] |= taint
        if branch.op == "switch":
            return ways
        if taint and (ways[0][0].traps or ways[-1][0].traps):
            # Real data and indices pass an assertion. One on the arguments rules the launch out.
            if taint <= ARGUMENTS and is_uniform:
                if not self.made_up.is_round:
                    return ways
                self.taint_from_now_on = DATA
            return [(block.targets[block.targets[0].traps], active)]
        if last_exit := self.kernel.last_exits.get(block):
            loop, beyond = last_exit
            all_leave = len(ways) == 1 and ways[0][0] is beyond
            if all_leave or self.loops.leaves(branch, loop, taint, active):
                self.loops.left(branch)
                return [(beyond, active)]
        return ways

    def _assign(self, phis: Phis, active: Mask, everyone: bool) -> None:
        # Where threads have gone different ways, the way decides the value.
        dominator, by_way = (first := phis[0][0]).block.dominator, EXACT
        if dominator and (fork := dominator.branch) in self.per_thread and not is_carried(first):
            by_way = self.decided[fork]
        taint_of = self.taints.get  # the phis take their values all at once
        self.taints |= {
            phi: taint_of(value, EXACT) | by_way | (EXACT if everyone else taint_of(phi, EXACT))
            for phi, value in phis
        }
        super()._assign(phis, active, everyone)

    def _should_yield(self, header: Block, phis: Phis, active: Mask) -> bool:
        return header in self.kernel.spin_headers

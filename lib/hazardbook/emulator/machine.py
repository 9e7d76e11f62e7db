"""The emulator's core: it runs a launch, one instruction for many threads at a time.

Threads that are at the same instruction move as one group, whichever warps and blocks they belong
to, and each register is a NumPy array over all resident threads. The core knows no rule. It tells
its observers what happens, and reports only what keeps it from going on.
"""

from collections.abc import Iterator

import numpy as np

from hazardbook.emulator.arithmetic import Bits
from hazardbook.emulator.barriers import Barriers
from hazardbook.emulator.copies import AsyncCopies
from hazardbook.emulator.events import Observer, Observers
from hazardbook.emulator.executable import Executable, Phis, Segment
from hazardbook.emulator.loads import LoadStoreUnit
from hazardbook.emulator.mbarriers import Mbarriers
from hazardbook.emulator.ordering import Ordering
from hazardbook.emulator.runtime import Runtime
from hazardbook.emulator.schedules import Lockstep, Ready, Schedule
from hazardbook.emulator.threads import Indices, Launch, Mask, Threads, ballot
from hazardbook.emulator.violations import (
    KernelFailed,
    Unsupported,
    Violation,
    ViolationKind,
)
from hazardbook.emulator.warps import Warps
from hazardbook.ir.effects import Access, CopyGroup, Fence, Foreign, Phase, Variable
from hazardbook.ir.flow import Block
from hazardbook.ir.ssa import Node, Value

ROUNDS_BEFORE_REFILLING = 512
LONGEST_SLEEP = 40  # the time that is skipped doubles with each idle round, up to this many
PASSES_BEFORE_YIELDING = 64  # of a loop that polls, so that the threads that it waits for run


class Registers(dict[Value, Bits]):
    """The value of each instruction, for all threads. One that they share is a scalar."""

    def __missing__(self, value: Value) -> Bits:
        if isinstance(value, Node):
            return np.int64(0)  # no thread that is here has written it
        self[value] = bits = np.int64(value)
        return bits

    def merge(self, node: Node, new: Bits, active: Mask) -> None:
        """Write it for the active threads only."""
        old: Bits = self.get(node, new)
        if old is not new and (new.ndim or old.ndim or new != old):
            new = np.where(active, new, old)
        self[node] = new


class Machine:
    """One launch of one kernel."""

    MOST_IDLE_ROUNDS = 2 * PASSES_BEFORE_YIELDING  # before a wait is taken to be endless

    def __init__(
        self,
        executable: Executable,
        launch: Launch,
        runtime: Runtime,
        schedule: Schedule | None = None,
        slots: int = 1,
    ) -> None:
        self.executable, self.launch, self.runtime = executable, launch, runtime
        self.threads, self.registers = Threads(launch, slots), Registers()
        self.ordering = Ordering(self.threads)
        self.observers = Observer()
        self.memory = LoadStoreUnit(self)
        self.copies, self.mbarriers = AsyncCopies(self), Mbarriers(self)
        self.barriers, self.warps = Barriers(self), Warps(self)
        self.violations: dict[object, Violation] = {}
        self.instructions = self.blocks_started = self.live_threads = 0
        self.progress = 0  # goes up with whatever may end another thread's wait
        self.has_polled = False
        self.idle_rounds = 0  # in a row, in which the threads that poll have changed nothing
        self.slept = 0  # the time that has been skipped while all threads were waiting
        self.keeps_registers = False  # set by an observer that reads them after each segment
        self._schedule = schedule or Lockstep()
        self._ready: Ready = {}
        self._polling: Ready = {}  # threads that go on only once no others can
        self._after: dict[Node, Segment] = {}
        self._passes: dict[Block, int] = {}
        self._counted: tuple[Mask, int] = None, 0
        self._listed: tuple[Mask, Indices] = None, None
        self._progress_at_last_round = self._rounds = self._hopeless_rounds = 0
        self._is_counting = False  # whether a loop that yielded in this round may end by itself

    def observe(self, *observers: Observer) -> None:
        """They hear of each event in this order."""
        self.observers = Observers(self, observers)

    def run(self) -> None:
        """Raises a LaunchEnded if the launch cannot be run to its end."""
        self.observers.launch_started()
        try:
            with np.errstate(all="ignore"):
                while self.live_threads or self._start_blocks():
                    while self._ready:
                        self._step(*self._schedule.take(self._ready, self.threads))
                    if self.live_threads and not self._unblock():
                        self._deadlock()
        finally:
            self.observers.launch_ended()

    def close(self) -> None:
        """Free its arrays now. Its parts refer to each other, so they would be collected late."""
        vars(self).clear()

    def report(self, violation: Violation) -> None:
        self.violations.setdefault(violation.key, violation)

    def fail(self, violation: Violation, reason: str) -> KernelFailed:
        self.report(violation)
        return KernelFailed(reason)

    def is_everyone(self, active: Mask) -> bool:
        return self._count(active) == self.live_threads

    def _count(self, active: Mask) -> int:
        """No mask is ever changed, and a group keeps its own for as long as it stays together."""
        if active is not self._counted[0]:
            self._counted = active, int(np.count_nonzero(active))
        return self._counted[1]

    def threads_in(self, active: Mask) -> Indices:
        """The same array for as long as the group stays together, so it must not be changed."""
        if active is not self._listed[0]:
            self._listed = active, active.nonzero()[0]
        return self._listed[1]

    def resume(self, node: Node, active: Mask, result: Bits | None = None) -> None:
        """Let threads go on from an instruction that they have waited at."""
        if result is not None and self.is_everyone(active):
            self.registers[node] = result
        elif result is not None:
            self.registers.merge(node, result, active)
        _add(self._ready, self._after[node], active)

    def wake_waiters(self) -> None:
        """Let those who wait look again now. They usually do so only when no thread is ready."""
        self.mbarriers.pass_completed()
        while self._polling:
            _add(self._ready, *self._polling.popitem())

    def _start_blocks(self) -> bool:
        threads, unstarted = self.threads, self.launch.blocks - self.blocks_started
        if not unstarted:
            return False
        free = (~threads.by_slot(threads.live).any(axis=1)).nonzero()[0][:unstarted]
        if not len(free):
            return False
        self.observers.blocks_starting(free)
        started = threads.admit(free, self.blocks_started)
        self.blocks_started += len(free)
        self.idle_rounds = 0
        self.live_threads += len(free) * self.launch.threads_per_block
        self.ordering.start_blocks(started)
        if self.blocks_started > len(free):  # the first blocks find nothing that others have left
            for unit in (self.memory, self.copies, self.mbarriers, self.barriers):
                unit.start_blocks(started)
        _add(self._ready, self.executable.segment(self.executable.code.blocks[0]), started)
        return True

    def _step(self, segment: Segment, active: Mask) -> None:
        if segment.matrix and not (active := self.warps.whole_warps(segment, active)).any():
            return
        count = self._count(active)
        everyone = count == self.live_threads
        self._execute(segment, active, everyone)
        self.instructions += len(segment.steps) + 2
        self.observers.executed(segment, active)
        last, block = segment.last, segment.block
        if last and segment.following:
            self._after[last] = segment.following
            self._wait_at(last, active)
        elif targets := block.successors:
            ways = (
                self._branch(last, active) if last and len(targets) > 1 else [(targets[0], active)]
            )
            for target, these in ways:
                if len(target.predecessors) > 1:
                    self._jump(block, target, these, everyone and these is active)
                else:  # as most blocks, it has no phis and starts no loop
                    _add(self._ready, self.executable.segment(target), these)
        elif last and block.traps:
            trap = Violation(ViolationKind.TRAP, last, self.threads.first(active))
            raise self.fail(trap, "it traps")
        else:
            self.threads.live &= ~active
            self.live_threads -= count
            self.progress += 1

    def _execute(self, segment: Segment, active: Mask, everyone: bool) -> None:
        registers, last_uses = self.registers, self.executable.last_uses(segment)
        for node, compute, live_out in segment.steps:
            if compute:
                result = compute(*[registers[operand] for operand in node.operands])
            else:
                result = self._perform(node, active)
            if node in last_uses and not self.keeps_registers:
                for dead in last_uses[node]:  # its memory is in the cache, and serves the next
                    registers.pop(dead, None)
            if result is None:
                continue
            if live_out and not everyone:
                registers.merge(node, result, active)
            else:
                registers[node] = result

    def _perform(self, node: Node, active: Mask) -> Bits | None:
        """Run an instruction that is not plain arithmetic, and at which no thread waits."""
        match node.effect:
            case Access():
                if node.guard is not None:
                    active = np.logical_and(active, self.registers[node.guard])
                if node.op != "copy":
                    return self.memory.execute(node, active)
                self.copies.start(node, active)
            case Variable() as variable:
                return np.int64(self.memory.variable(variable).start)
            case Phase():
                return self.mbarriers.execute(node, active)
            case CopyGroup() as group:
                self.copies.commit_or_wait(node, group, active)
            case Fence(proxy="generic") as fence:
                self.ordering.fence(fence, active.nonzero()[0])
            case Fence(proxy="async") as fence:
                self.observers.proxy_fenced(fence, active)
            case Foreign(what=what):
                raise Unsupported(what)
            case _ if node.op == "activemask":
                return ballot(active)
            case _ if (
                node.op == "mapa" and not (active & (self.registers[node.operands[-1]] != 0)).any()
            ):
                return self.registers[node.operands[0]]  # each block has the rank 0
            case _:
                return self._from_outside(node, active)
        return None

    def _from_outside(self, node: Node, active: Mask) -> Bits | None:
        """An argument, a special register, or something that the CUDA runtime provides."""
        if node.op == "parameter":
            return self.memory.load_parameter(node, active)
        value = self.threads.special_register(node.op)
        return self.runtime.perform(node, active, self) if value is None else value

    def _wait_at(self, node: Node, active: Mask) -> None:
        if node.op == "warp":
            self.warps.arrive(node, active)
        elif node.op == "phase":
            self.mbarriers.arrive(node, active)
        else:
            self.barriers.arrive(node, active)

    def _branch(self, branch: Node, active: Mask) -> list[tuple[Block, Mask]]:
        """Where the threads go. A group that stays together keeps its mask."""
        choice, targets = self.registers[branch.operands[0]], branch.block.targets
        if branch.op == "switch":
            index = np.broadcast_to(np.minimum(choice & 0xFFFFFFFF, len(targets) - 1), len(active))
            return [(targets[n], active & (index == n)) for n in np.unique(index[active]).tolist()]
        if not choice.ndim:
            return [(targets[not choice], active)]
        taking = np.logical_and(active, choice)
        if 1 not in (as_bytes := taking.tobytes()):  # which are far quicker to search and compare
            return [(targets[1], active)]
        if as_bytes == active.tobytes():
            return [(targets[0], active)]
        return [(targets[0], taking), (targets[1], active ^ taking)]

    def _jump(self, source: Block, target: Block, active: Mask, everyone: bool) -> None:
        phis, groups = self.executable.computed_phis(source, target), self._ready
        if target.order > source.order:
            self._passes.pop(target, None)
        elif self._should_yield(target, phis, active):
            self.has_polled, groups = True, self._polling
        if phis:
            self._assign(phis, active, everyone)
        self.observers.jumped(source, target, active)
        _add(groups, self.executable.segment(target), active)

    def _assign(self, phis: Phis, active: Mask, everyone: bool) -> None:
        registers = self.registers
        values = [(phi, registers[value]) for phi, value in phis]  # they take them all at once
        if everyone:
            registers.update(values)
        else:
            for phi, bits in values:
                registers.merge(phi, bits, active)

    def _should_yield(self, header: Block, phis: Phis, active: Mask) -> bool:
        """Should threads that are about to go round a loop again let the others run first?"""
        loop = self.executable.loop_state(header)
        passes = self._passes[header] = self._passes.get(header, 0) + 1
        if not any(self._changes(loop.variables, dict(phis), active)):
            # The next pass repeats this one, unless memory changes or time passes. A wait for the
            # clock that has only just begun is given all the rounds.
            self._is_counting |= loop.reads_the_time and passes == 1
            return True
        is_due = loop.sleeps or passes % PASSES_BEFORE_YIELDING == 0
        yields = is_due and (loop.polls or loop.reads_the_time)
        self._is_counting |= yields
        return yields

    def _changes(self, phis: list[Node], values: dict[Node, Value], active: Mask) -> Iterator[bool]:
        for phi in phis:
            differs = self.registers[values[phi]] != self.registers[phi]
            yield bool((differs & active).any() if differs.ndim else differs)

    def _unblock(self) -> bool:
        """No thread is ready. Returns whether any can be made so."""
        self.warps.meet_again()
        self.barriers.open_after_exits()
        if not self._ready:
            self.mbarriers.pass_completed()
        if self._ready:
            return True
        self._rounds += 1
        idle = self.progress == self._progress_at_last_round
        # While the polling threads get on, free slots are left to be filled many at a time.
        is_due = idle or not self._polling or self._rounds % ROUNDS_BEFORE_REFILLING == 0
        return (is_due and self._start_blocks()) or self._poll_again(idle)

    def _poll_again(self, idle: bool) -> bool:
        """Start a round, in which each thread that has yielded goes round its loop again."""
        self._progress_at_last_round = self.progress
        self.idle_rounds = self.idle_rounds + 1 if idle else 0
        # A third of a power of two also moves a clock that has only 32 bits.
        self.slept += 2 ** min(self.idle_rounds, LONGEST_SLEEP) // 3
        self._hopeless_rounds = self._hopeless_rounds + 1 if idle and not self._is_counting else 0
        self._is_counting = False
        if self._hopeless_rounds > self.MOST_IDLE_ROUNDS:
            return False
        self._ready, self._polling = self._polling, {}
        self.mbarriers.time_out()
        return bool(self._ready)

    def _deadlock(self) -> None:
        waiting = self.barriers.waiting() | self.warps.waiting
        polls = {_poll_in(segment.block): active for segment, active in self._polling.items()}
        stuck = polls | self.mbarriers.waiting
        causes = [] if stuck else [*self.warps.absentees(waiting)] or [*self.barriers.shortfalls()]
        if not causes:
            kind = ViolationKind.ENDLESS_WAIT if stuck else ViolationKind.DEADLOCK
            parties = [(node, self.threads.first(at)) for node, at in (stuck | waiting).items()]
            causes = [Violation(kind, *parties[0], *(parties[1] if parties[1:] else (None, 0)))]
            if stuck and (wait := causes[0].node).op == "phase":
                causes = [causes[0]._replace(detail=self.mbarriers.shortfall(wait, stuck[wait]))]
        for violation in causes:
            self.report(violation)
        raise KernelFailed("its threads wait for each other for ever")


def _add(groups: Ready, segment: Segment, active: Mask) -> None:
    groups[segment] = groups[segment] | active if segment in groups else active


def _poll_in(header: Block) -> Node:
    """The instruction that best stands for a loop that waits."""
    nodes = header.loops[0].nodes
    reads = (node for node in nodes if node.op in ("load", "atomic", "phase"))
    return next(reads, nodes[-1] if nodes else header.predecessors[0].nodes[-1])

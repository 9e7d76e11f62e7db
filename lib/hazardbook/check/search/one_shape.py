"""The search with one shape of block: choosing its launches, and running them."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from copy import copy
from functools import cached_property
from typing import NamedTuple

from hazardbook.check.search.certainty import (
    Evidence,
    Witness,
    overruns_in,
    races_of_unequal_offsets,
)
from hazardbook.check.search.coverage import Coverage, Turn, can_be_steered, has_taken
from hazardbook.check.search.dead_code import blocks_for_no_thread
from hazardbook.check.search.input_generation import TurnSolver
from hazardbook.check.search.later_passes import Cut, changed_by_later_passes, last_special_pass
from hazardbook.check.search.launches import (
    FEW,
    NOTHING_KNOWN,
    TrialLaunch,
    round_launch,
    usual_launches,
)
from hazardbook.check.search.limits import within_arrays
from hazardbook.check.search.misfits import count_misfits
from hazardbook.check.search.neighbours import races_between
from hazardbook.check.search.offsets import SmallOffsets
from hazardbook.check.search.resizing import (
    EVERY_TAIL,
    MANY_PASSES,
    LoopFinisher,
    launches_towards,
    matters,
)
from hazardbook.check.search.slicing import KernelSlice
from hazardbook.check.search.taint import DATA, GRID
from hazardbook.check.search.trial_result import TrialResult, run_trial
from hazardbook.emulator.threads import WARP, Mask
from hazardbook.emulator.violations import Violation, ViolationKind
from hazardbook.ir.flow import Block, Loop
from hazardbook.ir.instructions import Shape
from hazardbook.ir.ssa import Node
from hazardbook.launches import KnownLaunch

# Budgets, in steps of about one instruction. The effort multiplies the first.
FOR_MORE_RUNS, TO_START_A_RUN = 5_000, 150
MOST_CHANGES = 3  # of inputs, on the way to one turn
MOST_PASSES = 1000  # the largest size of a launch that is to run all its loops to their ends
LONGEST_PASS = 300  # steps, of a loop that is run for so many passes


class _OutOfSteps(Exception):
    """The kernel's spare steps are used up."""


class ShapeSearch:
    """Runs the usual launches with one shape of block, and others that take other turns."""

    def __init__(
        self, kernel: KernelSlice, known: KnownLaunch, shape: Shape, *, limits_sizes: bool = False
    ) -> None:
        self._kernel, self.shape, self.steps = kernel, shape, 0
        self._budget = FOR_MORE_RUNS * kernel.extra_effort
        self.runs: list[TrialResult] = []  # of the launches that the kernel can be meant for
        self._implausible: list[TrialResult] = []
        self._wide: TrialResult | None = None  # with data that the kernel may not be meant for
        self.reached: set[Node] = set()
        self._results: dict[tuple[TrialLaunch, object], TrialResult] = {}
        self._tried: set[object] = set()
        self._finished: set[Loop] = set()  # the long loops that one launch ran to their ends
        first_grid = tuple(1 + (axis in kernel.neighbours) for axis in range(3))
        launch = round_launch(known, shape)
        if limits_sizes:
            launch, self.steps = within_arrays(launch, self._run), 0
        first = self._try(next(usual := usual_launches(launch, first_grid)))
        if launch.limits:
            self._try(first.launch.with_least_sizes())
        if first.out_of_budget:  # the least sizes have the best chance to get to the end
            self._try(first.launch._replace(size=FEW))
        elif first.depends_on_guesses:
            if first.implausible and first.has_made_up_a_size:  # its arrays may hold one block
                first = self._try(first.launch._replace(size=first.launch.threads))
            self._explore(first, usual)
        self._beyond_the_first_block(first)
        self._confirm()
        evidence = Evidence(kernel, self.runs, self._wide)
        self.witnesses = [*evidence.witnesses, *races_of_unequal_offsets(self.runs)]
        self.witnesses += self._with_small_offsets(first)
        self.unsure_what_is_written = evidence.unsure_what_is_written
        self.overruns = self._overruns(first)

    @property
    def implausible(self) -> str:
        """Why the last launch that was ruled out was so."""
        return self._implausible[-1].implausible if self._implausible else ""

    @property
    def has_strayed(self) -> bool:
        """Was a launch with a made-up size ruled out for leaving an array?"""
        return any(run.strays and run.has_made_up_a_size for run in self._implausible)

    def _try(self, launch: TrialLaunch) -> TrialResult:
        run = self._run(launch)
        if run.implausible:
            self._implausible.append(run)
        else:
            self.runs.append(run)
            self.reached.update(run.reached)
        return run

    def _run(self, launch: TrialLaunch) -> TrialResult:
        """A launch can be wanted twice, as a block's neighbour is if it also takes a new turn."""
        kernel = self._kernel
        if not (run := self._results.get((launch, kernel.extent))):
            run = self._results[launch, kernel.extent] = run_trial(kernel, launch)
        self.steps += run.steps + TO_START_A_RUN
        run = copy(run)
        run.symptoms = dict(run.symptoms)  # to which its neighbours' races are added
        return run

    @property
    def _unreached(self) -> set[Node]:
        return self._kernel.targets - self.reached

    def _coverage(self) -> Coverage:
        return Coverage(self._kernel, self.runs)

    def _dead(self, coverage: Coverage) -> set[Node]:
        unreached = self._unreached
        return coverage.dead(unreached) | {n for n in unreached if n.block in self._for_no_thread}

    @cached_property
    def _for_no_thread(self) -> set[Block]:
        return blocks_for_no_thread(self.runs[0]) if self.runs else set()

    def _explore(self, first: TrialResult, usual: Iterable[TrialLaunch]) -> None:
        """The cheapest and likeliest launches come first, since a long kernel gets only a few."""
        # Where every size is known, the usual launches differ only in their block and their data.
        ragged, *others = usual
        others = others if first.has_made_up_a_size else others[1:2]
        if first.has_made_up_a_size or not first.launch.known.arguments:
            self._try(ragged)
        works_as_a_block = self._kernel.works_as_a_block
        self._pursue(self._coverage().around_synchronisation(), self.steps + self._budget)
        self._reach_further()
        for launch in others:
            unsettled = any(
                not each.certain for each in Evidence(self._kernel, self.runs).witnesses
            )
            is_wanted = works_as_a_block or self._unreached or not self.runs
            if is_wanted and self.steps < self._budget * (1 + 3 * unsettled):
                self._try(launch)
        self._reach_further()
        if self._unreached and first.has_made_up_a_size and self.steps < self._budget:
            self._try(first.launch._replace(size=EVERY_TAIL * first.launch.threads))
        if works_as_a_block:
            self._pursue(self._coverage().others(), self._budget)
        self._take_detours()
        self._finish_loops()
        if self._kernel.spare_steps > 0 and self.runs:
            self._resize()

    def _reach_further(self) -> None:
        """Change arguments towards the code that no launch has reached, as long as that helps."""
        count = -1
        while count < len(self.runs) and self._unreached and self.steps < self._budget:
            count = len(self.runs)
            self._pursue(self._coverage().towards(self._unreached), self._budget)

    def _pursue(self, turns: Iterable[Turn], budget: int) -> None:
        for turn in turns:
            if self.steps > budget:
                return
            for run in [run for run in self.runs if can_be_steered(run, turn)][:MOST_CHANGES]:
                if not any(has_taken(each, turn) for each in self.runs):
                    self._steer(run, turn, budget)

    def _steer(self, run: TrialResult, goal: Turn, budget: int) -> None:
        """One change can undo another condition, as a later block needs a larger size."""
        turn: Turn | None = goal
        for _ in range(MOST_CHANGES):
            if not turn or self.steps > budget or (turn, run.launch) in self._tried:
                return
            self._tried.add((turn, run.launch))
            launch = (solver := TurnSolver(run, turn)).launch_that_meets_it()
            self.steps += solver.steps
            if not launch or launch in self._tried:
                return
            self._tried.add(launch)
            if (run := self._try(launch)).implausible or has_taken(run, goal):
                return
            turns = Coverage(self._kernel, [run]).towards([goal.node]) or [goal]
            turn = next((each for each in reversed(turns) if can_be_steered(run, each)), None)

    def _take_detours(self) -> None:
        """Where only other data would lead to some code, threads are simply sent there."""
        for run in [run for run in self.runs if not run.launch.detours]:
            while run.on_data and self._unreached and self.steps < 2 * self._budget:
                coverage = self._coverage()
                detours = coverage.detours(self._unreached - self._dead(coverage))
                if not any(detours.intersection(each.block.successors) for each in run.on_data):
                    break
                launch = run.launch._replace(detours=detours)
                if launch in self._tried:
                    break
                self._tried.add(launch)
                run = self._try(launch)

    def _finish_loops(self) -> None:
        """If later passes of a loop may differ, run one launch that leaves none of them out."""
        kernel = self._kernel
        runs = [run for run in self.runs if run.launch.is_usual and run.cuts]  # no size is huge
        is_affordable = all(run.longest_pass < LONGEST_PASS * kernel.extra_effort for run in runs)
        if not runs or (self._unreached and not is_affordable):
            return
        if not self.cut_short() - kernel.only_for_global_races:
            return
        if any(each.certain for each in Evidence(kernel, self.runs).witnesses):
            return
        launch = min((run.launch for run in runs), key=lambda each: (each.is_round, each.size))
        if not (cuts := self._cuts_that_matter(in_any_launch=True)):
            if not self._unreached:  # all that is left to see is the last pass
                cuts = self._cuts_that_matter(in_any_launch=False)
                self._try(launch._replace(finishes=frozenset(cut.loop for cut in cuts)))
        elif is_affordable:
            launch = launch._replace(finishes=frozenset(cut.loop for cut in cuts))
            special = {cut.loop: last_special_pass(kernel, cut) for cut in cuts if cut.taint > GRID}
            wanted = max(
                [MANY_PASSES, *(n for n in special.values() if n < MOST_PASSES * kernel.effort)]
            )
            size = max(int(wanted) + WARP & -WARP, launch.threads + WARP) + 5
            run = self._try(launch._replace(size=size, switches=1))
            if not (run.unfinished or run.implausible):
                entered = {cut.loop for cut in cuts if cut.loop.header in run.blocks}
                whole = entered - {cut.loop for cut in run.cuts}
                self._finished = {loop for loop in whole if special.get(loop, 0) < size}

    def _cuts_that_matter(self, *, in_any_launch: bool) -> list[Cut]:
        return [c for c in self._cuts() if matters(self._kernel, c, in_any_launch=in_any_launch)]

    def _resize(self) -> None:
        """These steps are counted apart, so that the launches which come later are still run."""
        if any(each.certain for each in Evidence(self._kernel, self.runs).witnesses):
            return
        steps = self.steps
        with suppress(_OutOfSteps):
            if self._resize_to_reach():
                self._resize_to_finish()
        self.steps = steps

    def _try_with_spare_steps(self, launch: TrialLaunch) -> TrialResult:
        if run := self._results.get((launch, self._kernel.extent)):
            return run
        if self._kernel.spare_steps <= 0:
            raise _OutOfSteps
        run = self._try(launch)
        self._kernel.spare_steps -= run.steps + TO_START_A_RUN
        return run

    def _missing(self) -> set[Node]:
        """The unreached targets that leave the kernel only partly checked."""
        unreached, coverage = self._unreached, self._coverage()
        lines = {node.places for node in self.reached}
        copies = {n for n in unreached & self._kernel.only_for_global_races if n.places in lines}
        return unreached - copies - self._dead(coverage) - coverage.past_an_array(unreached)

    def _resize_to_reach(self) -> bool:
        """Goes on for as long as launches take new turns. Says whether all has been reached."""
        while self._unreached and (missing := self._missing()):
            # A launch that was ruled out, as by an assertion, may lack only one more change.
            for runs in (self.runs, self.runs + self._implausible):
                edges = {edge for run in runs for edge in run.edges}
                turns = Coverage(self._kernel, runs).towards(missing)
                launches = (launch for turn in turns for launch in launches_towards(turn, runs))
                tried = map(self._try_with_spare_steps, launches)
                if any(r.edges - edges for r in tried if not (r.implausible and runs is self.runs)):
                    break
            else:
                return False
        return True

    def _resize_to_finish(self) -> None:
        kernel, tried = self._kernel, set[Loop]()
        while self.cut_short() - kernel.only_for_global_races:
            cuts = self._cuts_that_matter(in_any_launch=True)
            cuts = cuts or self._cuts_that_matter(in_any_launch=False)
            if not (loops := {cut.loop for cut in cuts} - tried):
                return
            tried.add(loop := min(loops, key=kernel.code.loops.index))
            if not LoopFinisher(loop, self.runs, self._try_with_spare_steps).finishes():
                return  # the kernel stays partly checked, whatever its other loops do
            self._finished.add(loop)

    def _beyond_the_first_block(self, first: TrialResult) -> None:
        """A block's neighbours show races between blocks, and the last block most overruns."""
        if first.implausible or first.out_of_budget:
            first = next((run for run in self.runs if not run.out_of_budget), first)
        if first not in self.runs:
            return
        self._compare_with_neighbours(first, self._try)
        known = first.launch.known
        if (
            known.grid
            and math.prod(known.grid) > 1
            and (known.buffers or self.steps < self._budget)
        ):
            last = tuple(blocks - 1 for blocks in known.grid)
            size = known.grid[0] * first.launch.threads
            self._try(first.launch._replace(position=last, size=min(size, 2**30)))

    def _compare_with_neighbours(
        self, run: TrialResult, start: Callable[[TrialLaunch], TrialResult]
    ) -> list[TrialResult]:
        """Gives their runs, whose symptoms include their races with this one."""
        launch, grid, neighbours = run.launch, run.launch.known.grid, []
        axes = [n for n in range(3) if grid[n] > 1] if grid else self._kernel.neighbours
        for axis in axes if run.footprint and not any(launch.position) else ():
            if launch.grid[axis] > 1:
                neighbour = latest = start(launch.at(axis, 1))
                while (found := races_between(run, latest)) is None:
                    run, latest = self._run(launch), self._run(neighbour.launch)
                neighbour.symptoms |= found
                neighbours.append(neighbour)
        return neighbours

    def _confirm(self) -> None:
        """Try other arguments or other data, where those that were made up may have decided."""
        kernel, usual = self._kernel, [run for run in self.runs if run.launch.is_usual]
        if not (
            round := [run for run in usual if run.launch.is_round and not any(run.launch.position)]
        ):
            return
        launch, wanted = round[0].launch, Evidence(kernel, self.runs).to_confirm
        is_affordable = self.steps < 2 * self._budget
        if "apart" in wanted or (is_affordable and kernel.has_unequal_offsets):
            for apart in (1, -1):
                run = self._try(launch._replace(apart=apart))
                self._compare_with_neighbours(run, self._try)
                if not wanted or round[0].reached.keys() <= run.reached.keys():
                    break
        if "zero" in wanted:
            self._try(launch._replace(data="zero"))
        if is_affordable and any(run.has_data_as_index for run in usual):
            # Such data may break promises that the kernel relies on, so it stands apart.
            self._wide = self._run(launch._replace(data="wide"))

    def _with_small_offsets(self, first: TrialResult) -> Iterator[Witness]:
        """Such a launch may be wrong in other ways, so only the races that it is for count."""
        if not first.has_made_up_a_size or self.steps > self._budget:
            return
        for launch in (offsets := SmallOffsets(first)).launches():
            run = self._run(launch)
            if races := [*offsets.races(run)]:
                for neighbour in self._compare_with_neighbours(run, self._run):
                    yield from offsets.races(neighbour)  # which a barrier would not cure
                yield from races

    def _overruns(self, first: TrialResult) -> list[Witness]:
        runs = self.runs + self._implausible + [*filter(None, [self._wide])]
        found = [*overruns_in(runs)]
        if any(each.run.overruns[each.violation.node].by_address for each in found):
            # The least size of all may keep within the array, as the radius of a window does.
            found = [*overruns_in([*runs, self._run(first.launch._replace(size=1))])]
        return found

    def _cuts(self) -> frozenset[Cut]:
        cuts = (cut for run in self.runs for cut in run.cuts)
        return frozenset(cut for cut in cuts if cut.loop not in self._finished)

    def cut_short(self) -> set[Node]:
        """The targets that may differ in the passes of loops that were left out."""
        kernel = self._kernel
        if not (unseen := set(changed_by_later_passes(kernel, self._cuts()))):
            return self._in_waits()
        # A loop's end need not be run in every launch, if it was in one that can show the most.
        for run in (run for run in self.runs if not run.unfinished):
            ended = run.passes.keys() - {cut.loop for cut in run.cuts}
            if run.launch.is_ragged or run.launch.finishes:
                unseen -= run.reached.keys() - changed_by_later_passes(kernel, run.cuts)
            elif run.launch.size == FEW:  # which ends a loop over a product of sizes
                others = frozenset(cut for cut in self._cuts() if cut.loop not in ended)
                unseen &= changed_by_later_passes(kernel, others)
        return unseen | self._cut_short_in_any_launch()

    def _cut_short_in_any_launch(self) -> set[Node]:
        changed = changed_by_later_passes(self._kernel, self._cuts(), in_any_launch=True)
        return changed | self._in_waits()

    def _in_waits(self) -> set[Node]:
        """A wait's own barrier or vote does the same on every pass, and an access may not."""
        waits = {loop for run in self.runs for loop in run.waits_ended}
        return self._kernel.shared.intersection(node for loop in waits for node in loop.nodes)

    @cached_property
    def dead(self) -> set[Node]:
        """The targets that no legal launch with this shape and the known arguments can reach."""
        if not (unreached := self._unreached):
            return set()
        coverage = self._coverage()
        return self._dead(coverage) | coverage.past_an_array(unreached)

    def has_come_to(self, node: Node) -> bool:
        """Also in a launch that was then ruled out."""
        return any(node in run.reached for run in self.runs + self._implausible)

    def shows(self, violation: Violation) -> bool:
        """Two accesses may race within a warp in one shape, and across warps in another."""
        own = self.overruns if violation.kind is ViolationKind.OUT_OF_BOUNDS else self.witnesses
        return any(each.violation.ends == violation.ends for each in own)

    def has(self, kind: ViolationKind) -> bool:
        return any(witness.violation.kind is kind for witness in self.witnesses)

    @property
    def takes_round_sizes(self) -> bool:
        return any(run.launch.is_round for run in self.runs)

    @property
    def is_far_fetched(self) -> bool:
        """Is it one row or column, for a kernel that uses both, and so fits only small sizes?"""
        ops = self._kernel.special_registers
        return ops >= {"tid.x", "tid.y"} and 1 in self.shape[:2] and not self.takes_round_sizes

    @property
    def fits(self) -> bool:
        return bool(self.runs) and not self.misfits and all(w.taint == DATA for w in self.overruns)

    @cached_property
    def misfits(self) -> int:
        return count_misfits(self._kernel, self.witnesses, self.runs, self._implausible)


class Participants(NamedTuple):
    """The threads that run each of some instructions, in one launch."""

    launch: TrialLaunch
    threads: dict[Node, Mask]


def find_participants(
    kernel: KernelSlice, shapes: list[list[Shape]], nodes: set[Node]
) -> list[Participants]:
    """For each launch that reaches all of `nodes`, with the likeliest shape of several warps."""
    stated, others, *_ = shapes
    kernel.aim_at(nodes)
    several_warps = (each for each in others if math.prod(each) > WARP)
    runs = ShapeSearch(kernel, NOTHING_KNOWN, [*stated, *several_warps, (WARP, 1, 1)][0]).runs
    natural = (run for run in runs if not run.launch.detours)
    return [Participants(run.launch, run.reached) for run in natural if nodes <= run.reached.keys()]

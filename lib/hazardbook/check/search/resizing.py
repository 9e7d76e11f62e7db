"""More launches for a kernel that would be only partly checked, in which the sizes differ.

The usual launches give all sizes one value. That makes nested loops too long to finish, and it
misses the code that needs one size to be small and another large.
"""

import math
from collections.abc import Callable, Hashable, Iterator
from itertools import islice

from hazardbook.check.search.arguments import ingredients
from hazardbook.check.search.coverage import Turn, can_be_steered
from hazardbook.check.search.input_generation import TurnSolver, is_an_input
from hazardbook.check.search.inputs import is_float
from hazardbook.check.search.later_passes import Cut, changed_by_later_passes, last_special_pass
from hazardbook.check.search.launches import FEW, Change, TrialLaunch
from hazardbook.check.search.slicing import KernelSlice
from hazardbook.check.search.taint import GRID
from hazardbook.check.search.trial_result import TrialResult
from hazardbook.ir.flow import Block, Loop
from hazardbook.ir.ssa import Value

EVERY_TAIL = 31  # passes, which go through each part of a loop that is unrolled by 16, 8 and 4
MANY_PASSES = 130  # the least size of a launch that is to show the later passes of a loop
ENOUGH_PASSES = 8  # of a loop that is unrolled, or that takes a tile in each pass
LARGEST_SIZE = 2**20
MOST_STARTS = 2  # how many runs are resized, for one branch or one loop


def sizes_behind(run: TrialResult, *values: Value | None) -> dict[Hashable, int]:
    """The made-up integers that branches or addresses depend on, with their values in the run."""
    kernel, reads = run.kernel, sorted(ingredients(values), key=lambda node: node.rank)
    return {
        kernel.input_of(node): int(run.registers[node])
        for node in reads
        if node.op in ("parameter", "load") and is_an_input(run, node)
        if node.form.type.bits > 8 and not (is_float(node) or kernel.is_pointer(node))
    }


def resized(launch: TrialLaunch, input: Hashable, size: int) -> TrialLaunch:
    others = (each for each in launch.changed if each.input != input)
    return launch._replace(changed=(*others, Change(input, size, is_a_size=True)))


def launches_towards(turn: Turn, runs: list[TrialResult]) -> Iterator[TrialLaunch]:
    """Launches that differ in one thing from those of the runs that came to the turn's branch."""
    near = [run for run in runs if turn.node in run.decided]
    for run in near[-MOST_STARTS:]:
        launch = run.launch._replace(finishes=frozenset())
        if turn.node in run.on_data and isinstance(turn.way, Block):
            yield launch._replace(detours=launch.detours | {turn.way})
        elif can_be_steered(run, turn):
            solver = TurnSolver(run, turn)
            for is_nearest in (False, True):
                if met := solver.launch_that_meets_it(is_nearest=is_nearest):
                    yield met._replace(finishes=frozenset())
    for run in sorted(near, key=lambda run: -len(run.reached))[:MOST_STARTS]:
        launch = run.launch._replace(detours=frozenset(), finishes=frozenset())
        for input, now in sizes_behind(run, turn.node).items():
            sizes = EVERY_TAIL, 7, now + 1, 2 * now + 1, 8 * now + 7, 1
            yield from (resized(launch, input, n) for n in sizes if now != n < LARGEST_SIZE)


def matters(kernel: KernelSlice, cut: Cut, *, in_any_launch: bool = False) -> bool:
    """Can the passes that were left out change more than a race in global memory?"""
    changed = changed_by_later_passes(kernel, frozenset([cut]), in_any_launch=in_any_launch)
    return not changed <= kernel.only_for_global_races


class LoopFinisher:
    """Runs one long loop for many passes, in a launch that keeps the other loops short.

    A run counts only if it leaves out no pass that matters, of any loop. It must also come to the
    same source lines of this loop as the run that it was made from, and to each pass that the
    loops around and inside this one treat specially, as `if (i == 100 && j == 5)` does.
    """

    def __init__(
        self, loop: Loop, runs: list[TrialResult], run: Callable[[TrialLaunch], TrialResult]
    ) -> None:
        self._loop, self._runs, self._run, self._kernel = loop, runs, run, runs[0].kernel
        cuts = {cut for each in runs for cut in each.cuts}
        mattering = {cut.loop: cut for cut in cuts if matters(self._kernel, cut)}
        idle = {cut.loop for cut in cuts} - mattering.keys()
        self._finishes = frozenset(self._kernel.code.loops) - idle
        self._special = {each: 0.0 for each in mattering if each is not loop}
        for cut in (c for c in cuts if c.loop in self._special and c.taint > GRID):
            is_nested = cut.loop.header in loop.blocks or loop.header in cut.loop.blocks
            if is_nested and (special := last_special_pass(self._kernel, cut)) < math.inf:
                self._special[cut.loop] = max(self._special[cut.loop], special)

    def finishes(self) -> bool:
        """Has it found a launch that shows the loop's later passes?"""
        starts = [run for run in self._runs if _cut_of(self._loop, run) and not run.launch.detours]
        starts = [run for run in starts if all(self._can_pass(each, run) for each in self._special)]
        starts.sort(key=lambda r: (-len(self._lines(r)), r.launch.is_empty, len(self._cuts(r))))
        fullest = (run for run in starts if len(self._lines(run)) == len(self._lines(starts[0])))
        return any(self._lengthen(self._shorten(run)) for run in islice(fullest, MOST_STARTS))

    def _can_pass(self, other: Loop, run: TrialResult) -> bool:
        """Is another loop long enough to get past its special passes, if the run comes to it?"""
        is_short = other.header in run.blocks and not _cut_of(other, run)
        return not is_short or run.passes.get(other, 1) > self._special[other]

    def _lines(self, run: TrialResult) -> set[object]:
        """Those of the loop's targets that the run came to, with the compiler's copies as one."""
        own = {node.places for node in self._kernel.targets if node.block in self._loop.blocks}
        return {node.places for node in run.reached if node.places in own}

    def _cuts(self, run: TrialResult) -> list[Cut]:
        return [cut for cut in run.cuts if matters(self._kernel, cut)]

    def _costly_cuts(self, run: TrialResult) -> list[Cut]:
        """A long loop inside this one takes time in each pass, even if it is left early."""
        return [*self._cuts(run), *(c for c in run.cuts if c.loop.header in self._loop.blocks)]

    def _shorten(self, run: TrialResult) -> TrialResult:
        """A run in which this loop is still long, and as few others as possible are."""
        seen = {self._loop}
        while cuts := [each for each in self._costly_cuts(run) if each.loop not in seen]:
            seen.add((cut := min(cuts, key=lambda each: each.test.rank)).loop)
            size = FEW + int(self._special.get(cut.loop, 0))
            for input, now in sizes_behind(run, cut.test).items():
                if now > size and _cut_of(cut.loop, run):
                    other = self._run(
                        resized(run.launch._replace(finishes=frozenset()), input, size)
                    )
                    is_alike = _cut_of(self._loop, other) and self._lines(other) >= self._lines(run)
                    run = other if is_alike and not other.implausible else run
        return run

    def _lengthen(self, start: TrialResult) -> bool:
        cut = _cut_of(self._loop, start)
        assert cut
        sizes = sizes_behind(start, cut.test) if cut.taint > GRID else {}
        special = last_special_pass(self._kernel, cut) if cut.taint > GRID else 0
        if sizes:
            return any(self._grow(cut, start, each, special, len(sizes) == 1) for each in sizes)
        run = self._to_the_end(start.launch)
        return self._is_whole(run) and self._passes(run, start) > special

    def _grow(
        self, cut: Cut, start: TrialResult, input: Hashable, special: float, is_alone: bool
    ) -> bool:
        """Raises a size until the loop is long enough, or is as long as an array allows."""
        good, bad, size, passes = 0, 0, ENOUGH_PASSES, 0
        while good < size < LARGEST_SIZE:
            run = self._to_the_end(resized(start.launch, input, size))
            if _outgrows_an_array(cut, run) or (is_alone and (run.implausible or run.overruns)):
                bad = size
            elif not self._is_whole(run):
                return False
            else:
                good, before, passes = size, passes, self._passes(run, start)
                if size > MANY_PASSES and passes > max(ENOUGH_PASSES, special):
                    return True
                if size > 2 * start.launch.threads and passes <= before and not bad:
                    return False  # the loop does not grow with this size
            size = (good + bad) // 2 if bad else 4 * size + 3
        return bool(bad and passes)

    def _to_the_end(self, launch: TrialLaunch) -> TrialResult:
        """A loop whose later passes have not mattered so far may do so in this launch."""
        run = self._run(launch._replace(finishes=self._finishes))
        if more := {cut.loop for cut in self._cuts(run)} - self._finishes:
            self._finishes |= more
            return self._to_the_end(launch)
        return run

    def _passes(self, run: TrialResult, start: TrialResult) -> int:
        is_full = all(self._can_pass(each, run) for each in self._special)
        is_full &= self._lines(run) >= self._lines(start)
        return run.passes.get(self._loop, 0) * is_full

    def _is_whole(self, run: TrialResult) -> bool:
        return not (run.implausible or run.unfinished or self._cuts(run))


def _cut_of(loop: Loop, run: TrialResult) -> Cut | None:
    return next((cut for cut in run.cuts if cut.loop is loop), None)


def _outgrows_an_array(cut: Cut, run: TrialResult) -> bool:
    """Has an index that follows the loop's counter left its array, there or in the loop's tail?"""
    variables = {node for node, _, _ in cut.changing}
    accesses = (node for node in cut.loop.nodes if node in run.kernel.targets and node.places)
    lines = {n.places for n in accesses if not variables.isdisjoint(ingredients(n.operands[:1]))}
    return any(node.places in lines for node in run.strays)

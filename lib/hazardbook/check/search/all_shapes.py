"""The search over a kernel's launches and shapes of block, and what they prove together."""

import math
from collections.abc import Callable, Sequence, Set
from functools import partial
from typing import NamedTuple

from hazardbook.check.search.certainty import UNINITIALISED, Witness
from hazardbook.check.search.one_shape import ShapeSearch
from hazardbook.check.search.shapes import fills_an_array, is_an_initialisation, likely_shapes
from hazardbook.check.search.slicing import KernelSlice
from hazardbook.check.search.symptoms import HANGS
from hazardbook.check.search.taint import DATA, UNKNOWN
from hazardbook.check.search.trial_result import TrialResult
from hazardbook.check.search.trial_run import ACCESS_COST
from hazardbook.emulator.threads import MOST_THREADS, WARP
from hazardbook.emulator.violations import Violation, ViolationKind
from hazardbook.ir.instructions import Shape
from hazardbook.ir.ssa import Node, slice_of
from hazardbook.launches import KnownLaunch

FOR_ALL_SHAPES, LONGEST_PASS = 150_000, 3_000  # in steps
# If only this many threads at the block's end overrun an array, the block's size is right.
NEAR_MISS = 2
Searcher = Callable[[Shape], ShapeSearch]


class SearchResult(NamedTuple):
    """What the launch search found in a kernel, and what it could not look at."""

    witnesses: Sequence[Witness] = ()
    unreached: Set[Node] = frozenset()  # accesses, warp operations and barriers that were not run
    why: str = ""  # they were not
    out_of_budget: bool = False  # whether that is because the kernel is too long
    targets: Set[Node] = frozenset()  # all that it tried to reach
    # Gives those of which passes that may differ were left out. That takes long to work out.
    cut_short: Callable[[], Set[Node]] = frozenset
    lost_track: bool = False  # of an address or a condition that could have made a race
    unsure_what_is_written: bool = False  # whether a word that seemed unwritten may not be
    stuck: bool = False  # whether a run ended in a wait that nothing would end
    contested: Set[Node] = frozenset()  # the targets that could race in global memory
    faulty_in_some_shapes: Set[Node] = frozenset()  # which are among the unreached too


def search(kernel: KernelSlice, launches: Sequence[KnownLaunch]) -> SearchResult:
    """What is not known of each launch is made up."""
    results = [_of_one_launch(kernel, known) for known in launches]
    witnesses: dict[object, Witness] = {}
    for witness in sorted((w for r in results for w in r.witnesses), key=lambda w: not w.certain):
        witnesses.setdefault(witness.violation.key, witness)
    worst = max(results, key=lambda each: (bool(each.unreached), each.out_of_budget))
    return SearchResult(
        [*witnesses.values()],
        set().union(*(each.unreached for each in results)),
        worst.why,
        worst.out_of_budget,
        kernel.targets,
        lambda: set().union(*(each.cut_short() for each in results)),
        any(each.lost_track for each in results),
        any(each.unsure_what_is_written for each in results),
        any(each.stuck for each in results),
        kernel.sharing.contested,
        set().union(*(each.faulty_in_some_shapes for each in results)),
    )


def _of_one_launch(
    kernel: KernelSlice, known: KnownLaunch, *, limits_sizes: bool = False
) -> SearchResult:
    start = partial(ShapeSearch, kernel, known, limits_sizes=limits_sizes)
    given = kernel.required_shape or known.block
    stated, *guesses = [[given]] if given else likely_shapes(kernel)
    one_pass = len(kernel.needed) + ACCESS_COST * len(kernel.shared)
    # With no arrays to overrun, machine code refutes few shapes, so a finding must try them all.
    left = math.inf
    if kernel.is_machine_code and not stated and kernel.works_as_a_block:
        left = FOR_ALL_SHAPES * kernel.effort if one_pass <= LONGEST_PASS * kernel.effort else -1
    tried: list[ShapeSearch] = []
    for candidates in (stated, *guesses):
        searches: list[ShapeSearch] = []
        for shape in candidates:
            if left < 0:
                why = "it is too long to try in every shape of block, and none is stated"
                return SearchResult((), kernel.targets, why, out_of_budget=True)
            tried.append(latest := start(shape))
            left -= latest.steps
            if not latest.runs:
                continue
            if latest.is_far_fetched and any(other.takes_round_sizes for other in searches):
                continue
            searches.append(latest)
            only_races = all(len(each.violation.times) == 2 for each in latest.witnesses)
            is_settled = not latest.witnesses or (
                only_races and not searches[1:] and fills_an_array(kernel, shape)
            )
            if latest.fits and is_settled and latest.reached >= searches[0].reached:
                break
        if searches:
            result = _agreed(kernel, searches, guessed=candidates is not stated or len(stated) > 1)
            if candidates is not stated and (dead := min(searches, key=_implausibility).dead):
                result = _in_other_shapes(start, candidates, result, dead)
            break
    else:
        why = f"in every launch that was tried, {tried[-1].implausible}"
        result = SearchResult((), kernel.targets, why)
    overruns = tried[0].overruns if given else _overruns(kernel, start, tried, stated)
    surely_overruns = any(each.certain for each in overruns)
    may_need_limits = not (searches or surely_overruns) and any(each.has_strayed for each in tried)
    if may_need_limits and not limits_sizes:
        return _of_one_launch(kernel, known, limits_sizes=True)
    # The doubts that a smaller block raises are most often the same mistake.
    is_explained = surely_overruns and not given
    others = (each for each in result.witnesses if each.certain or not is_explained)
    return result._replace(witnesses=[*others, *overruns])


def _in_other_shapes(
    start: Searcher, shapes: list[Shape], so_far: SearchResult, dead: set[Node]
) -> SearchResult:
    """Code that a guessed shape cannot reach may be meant for a larger or a smaller block."""
    unreached = set(so_far.unreached)
    for shape in (max(shapes, key=math.prod), min(shapes, key=math.prod)):
        if dead and (other := start(shape)).fits:
            unreached |= dead - other.dead if other.witnesses else dead - other.dead - other.reached
            dead = dead & other.dead
    return so_far._replace(unreached=unreached)


def _overruns(
    kernel: KernelSlice, start: Searcher, tried: list[ShapeSearch], bounded: list[Shape]
) -> list[Witness]:
    """Where the shape is not known, an overrun may only show that the guess was too large."""
    found: dict[object, Witness] = {}
    one_fits = any(each.fits for each in tried)
    for each, witness in [(one, witness) for one in tried for witness in one.overruns]:
        violation, threads = witness.violation, math.prod(each.shape)
        is_a_row, is_declared = each.shape[1:] == (1, 1), bounded == [each.shape]
        if is_a_row:
            is_near = threads % WARP == 0 and violation.thread >= threads - NEAR_MISS
        else:
            is_declared = fills_an_array(kernel, each.shape)
            is_near = is_declared and witness.run.overruns[violation.node].overshoot == 1
        able = (other for other in tried if other.fits or other.has_come_to(violation.node))
        is_everywhere = all(other.shows(violation) for other in able)
        if witness.taint == DATA and each.fits:
            certain = False
        elif is_declared and (is_near or (is_a_row and not one_fits)):
            certain = True
        elif is_near or is_declared or is_everywhere:
            # A block that ends before the first thread that overruns may be the one that is meant.
            certain = not one_fits and (
                not violation.thread or (is_a_row and not start((violation.thread, 1, 1)).fits)
            )
        else:
            continue
        if violation.key not in found or certain > found[violation.key].certain:
            found[violation.key] = witness._replace(certain=witness.certain and certain)
    return [*found.values()]


def _agreed(kernel: KernelSlice, searches: list[ShapeSearch], guessed: bool) -> SearchResult:
    """Where the shape is a guess, a kernel is at fault only if every likely shape shows a fault."""
    fewest = min(each.misfits for each in searches)
    likely = [each for each in searches if each.misfits == fewest]
    # A block of less than a warp is rare. That one would be right only makes an error a warning.
    whole = [each for each in likely if math.prod(each.shape) >= WARP] or likely
    best = min(whole, key=_implausibility)
    fits, witnesses = not (guessed and fewest), []
    for witness in best.witnesses:
        violation = witness.violation
        able = [each for each in searches if violation.ends & kernel.targets <= each.reached]
        rivals = [each for each in able if each in likely]
        is_everywhere = all(each.shows(violation) for each in able)
        if all(r.witnesses for r in rivals if r in whole) and (fits or is_everywhere):
            holds = fits or _holds_in_any_shape(kernel, violation, searches)
            # A likely shape that has not come to this code may be the one that it is right for.
            others = (each for each in whole if each is not best)
            is_open = any(violation.ends & kernel.targets - e.reached - e.dead for e in others)
            certain = witness.certain and holds and all(r.shows(violation) for r in rivals)
            certain &= not is_open
            witnesses.append(witness._replace(certain=certain))
    if not witnesses and all(any(map(each.has, HANGS)) for each in searches):
        hangs = (each for each in best.witnesses if each.violation.kind in HANGS)
        witnesses = [next(hangs)._replace(certain=False)]  # though not at one place in all shapes
    if not witnesses and (faulty := next((each for each in likely if each.witnesses), None)):
        for witness in faulty.witnesses:
            if (node := witness.violation.node).op == "warp" and _follows_the_block(kernel, node):
                witnesses.append(witness._replace(certain=False))
        if not witnesses:
            why = "whether it is right depends on the block's shape, which is not stated"
            ends = {end for each in faulty.witnesses for end in each.violation.ends}
            gaps = _with_gaps(kernel, best)
            return gaps._replace(
                unreached=gaps.unreached | ends, why=why, faulty_in_some_shapes=ends
            )
    return _with_gaps(kernel, best)._replace(witnesses=witnesses)


def _holds_in_any_shape(
    kernel: KernelSlice, violation: Violation, searches: list[ShapeSearch]
) -> bool:
    """For a fault that each shape which was tried shows: would an unusual shape show it too?"""
    if violation.kind is UNINITIALISED:  # a larger block writes more, and a smaller one reads less
        return violation.thread <= 1 and any(each.shape[0] == MOST_THREADS for each in searches)
    counts = (node.operands[1] for node in kernel.code.effects if is_an_initialisation(node))
    return violation.kind in HANGS and not any(isinstance(each, int) for each in counts)


def _with_gaps(kernel: KernelSlice, best: ShapeSearch) -> SearchResult:
    runs, unreached = best.runs, kernel.targets - best.reached - best.dead
    too_long = [run for run in runs if run.out_of_budget and not run.launch.detours]
    unexplained = [run for run in runs if run.unfinished and not (run.symptoms or run.stuck)]
    if all(run in too_long or run in unexplained for run in runs):
        unreached = kernel.targets  # a later pass, or a later use of a value, was never seen
    never_ended = [run for run in too_long if not _has_been_got_past(run, runs)]
    unfinished = (run.unfinished for run in runs if run.unfinished and run not in too_long)
    reasons = [*(run.unfinished for run in never_ended), *unfinished]
    symptoms = (symptom for run in runs for symptom in run.symptoms.values())
    doubtful = (each.violation for each in symptoms if each.taint == UNKNOWN)
    return SearchResult(
        (),
        unreached,
        next(iter(reasons), "no launch that was tried reaches all of it"),
        bool(never_ended),
        kernel.targets,
        kernel.targets.copy if too_long else best.cut_short,
        any(run.lost_an_address or run.arrives_by_data for run in runs)
        or any(
            each.kind is not UNINITIALISED and each.node not in kernel.watched for each in doubtful
        ),
        best.unsure_what_is_written,
        any(run.stuck for run in runs),
    )


def _has_been_got_past(too_long: TrialResult, runs: list[TrialResult]) -> bool:
    """Has a smaller launch gone through the loop in which this one was given up, and to the end?

    Then it is not for want of time that some code was not reached.
    """
    last = next(reversed(too_long.visited), None)
    header = last.block.loops[0].header if last and last.block.loops else None
    return any(header in run.blocks for run in runs if not run.unfinished)


def _implausibility(search: ShapeSearch) -> tuple[int, ...]:
    in_warp = search.has(ViolationKind.RACE_IN_WARP)
    is_one_warp = math.prod(search.shape) <= WARP
    return (
        search.has(UNINITIALISED),
        -len(search.reached),
        in_warp,
        is_one_warp,
        len(search.witnesses),
    )


def _follows_the_block(kernel: KernelSlice, node: Node) -> bool:
    """Code under `threadIdx.x < blockDim.x / 32` is meant for more than one size of block."""
    branches = (branch for branch, _ in kernel.dominators.conditions(node.block))
    made_of = ({n.op for n in slice_of([branch])} for branch in branches)
    return any("ntid.x" in ops and not ops & {"ctaid.x", "parameter", "phi"} for ops in made_of)

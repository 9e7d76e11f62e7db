"""Limits on made-up sizes, for a kernel whose shared arrays none of the usual launches fits.

`for (i = 0; i < n; ++i) s[i * 128 + t] = 0` is right for an array of 256 if the caller keeps `n` to
2. The usual sizes are all larger, so that no launch would get past this line.
"""

from collections.abc import Callable, Hashable

from hazardbook.check.search.launches import TrialLaunch
from hazardbook.check.search.resizing import LARGEST_SIZE, sizes_behind
from hazardbook.check.search.trial_result import TrialResult

MOST_LIMITS = 8
Limits = dict[Hashable, int]  # the largest value of each of some inputs


def within_arrays(launch: TrialLaunch, start: Callable[[TrialLaunch], TrialResult]) -> TrialLaunch:
    """The launch with the largest limits that keep it within its arrays, or as it is if none do."""

    def limited(limits: Limits) -> TrialLaunch:
        return launch._replace(limits=frozenset(limits.items()))

    limits, strays = Limits(), set[object]()
    while (least := start(limited(limits))).implausible:
        more = [input for input in _sizes_of_overruns(least) if input not in limits]
        if not more or len(limits) + len(more) > MOST_LIMITS:
            return launch
        limits |= dict.fromkeys(more, 1)
        strays |= _strays(least)
    if not strays <= _lines(least):  # those accesses were only skipped
        return launch

    def fits(limits: Limits) -> bool:
        run = start(limited(limits))
        return (
            not run.implausible and _strays(run) <= _strays(least) and _lines(run) >= _lines(least)
        )

    for input in [*limits]:
        if fits(others := {each: n for each, n in limits.items() if each != input}):
            limits = others
            continue
        good, bad = 1, 0
        while good < (size := (good + bad) // 2 if bad else 2 * good) < LARGEST_SIZE:
            good, bad = (size, bad) if fits(limits | {input: size}) else (good, size)
        limits[input] = good
    return limited(limits)


def _sizes_of_overruns(run: TrialResult) -> list[Hashable]:
    """The made-up integers that decide where its stray stores go, and whether they are made."""
    sizes: Limits = {}
    for store in sorted((n for n in run.strays if n.access.writes), key=lambda node: node.rank):
        exits = (block.nodes[-1] for loop in store.block.loops for block in loop.exits)
        branches = run.kernel.branches_before(store.block)
        sizes |= sizes_behind(run, *exits, *branches, store.guard, store.operands[0])
    return [*sizes]


def _lines(run: TrialResult) -> set[object]:
    return {node.places for node in run.reached}


def _strays(run: TrialResult) -> set[object]:
    return {node.places for node in run.strays}

"""Which of the faults that trial launches showed are to be reported, and which are certain."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from hazardbook.check.search.arguments import ingredients, is_carried, operations_in, unmasked
from hazardbook.check.search.inputs import is_a_count_of_bits
from hazardbook.check.search.launches import TrialLaunch
from hazardbook.check.search.memory import storage
from hazardbook.check.search.slicing import KernelSlice
from hazardbook.check.search.symptoms import HANGS
from hazardbook.check.search.taint import ARGUMENTS, DATA, EXACT, GRID, UNKNOWN, Symptom
from hazardbook.check.search.trial_result import TrialResult
from hazardbook.emulator.threads import WARP
from hazardbook.emulator.violations import Violation, ViolationKind
from hazardbook.ir.addresses import distance, location
from hazardbook.ir.effects import Variable
from hazardbook.ir.ssa import Node
from hazardbook.ir.waits import MEMORY

UNINITIALISED = ViolationKind.UNINITIALISED
Seen = list[tuple[Symptom, TrialResult]]  # one fault, in each run that showed it


class Witness(NamedTuple):
    """A violation, and a run that shows it."""

    violation: Violation
    taint: int
    run: TrialResult
    certain: bool  # whether real launches show it too, and not just this made-up one

    @property
    def launch(self) -> TrialLaunch:
        return self.run.launch


class Evidence:
    """Weighs the symptoms of the runs with one shape of block."""

    def __init__(
        self, kernel: KernelSlice, runs: list[TrialResult], wide: TrialResult | None = None
    ) -> None:
        """`wide` is a run whose data have the whole range of their types."""
        self._kernel, self._runs, self._wide = kernel, runs, wide
        self.unsure_what_is_written = False
        # What a launch of another kind could settle: "apart", "zero", or both.
        self.to_confirm: set[str] = set()
        seen: dict[object, Seen] = defaultdict(list)
        for run in runs:
            for key, symptom in run.symptoms.items():
                if symptom.violation.kind is UNINITIALISED:
                    symptom = symptom._replace(taint=self._taint_of_unwritten(symptom, run))
                # With a size of zero, little is written and little is asked of the result.
                is_a_race = len(symptom.violation.times) == 2
                is_idle = run.launch.is_empty and symptom.taint > GRID and not is_a_race
                if symptom.taint < UNKNOWN and not is_idle:
                    seen[key].append((symptom, run))
        self.witnesses = [*filter(None, map(self._witness, seen.values()))]

    def _witness(self, seen: Seen) -> Witness | None:
        symptom, run = min(seen, key=lambda pair: (pair[0].taint, not pair[1].launch.is_round))
        violation, taint, launch = symptom.violation, symptom.taint, run.launch
        if symptom.by_address and not self._holds_for_other_arguments(symptom, seen):
            return None
        if violation.kind is UNINITIALISED:
            # Callers often promise the sizes that fill an array, and none that avoid a race.
            return Witness(violation, taint, run, taint == EXACT)
        if taint == DATA:
            return Witness(violation, taint, run, self._holds_for_any_data(seen))
        is_usual = launch.is_round and not (symptom.by_address and len(seen) < 2)
        if violation.kind in HANGS:  # two sizes that the caller keeps equal can make a wait endless
            is_usual &= launch.is_usual
            if not any(each.launch.is_usual for _, each in seen) and taint > GRID:
                return None
        may_be_harmless = _is_clamped(violation) or (
            taint
            and (
                _needs_a_large_size(seen)
                or all(each.launch != each.launch.with_least_sizes() for _, each in seen)
                or _may_be_two_parts(violation, run)
                or _follows_a_made_up_shift(violation, run)
            )
        )
        return Witness(violation, taint, run, (taint <= GRID or is_usual) and not may_be_harmless)

    def _holds_for_other_arguments(self, symptom: Symptom, seen: Seen) -> bool:
        """Other sizes or strides may be the legal ones, and keep the two accesses apart."""
        violation, launches = symptom.violation, [run.launch for _, run in seen]
        if not any(each.is_round for each in launches):
            return False
        if violation.buffer and violation.buffer.space == "global":
            self.to_confirm.add("apart")
            return any(each.apart for each in launches)
        ends, shown = violation.ends & self._kernel.targets, {run for _, run in seen}
        able = (run for run in self._runs if run.launch.is_usual and ends <= run.reached.keys())
        return shown.issuperset(able)

    def _holds_for_any_data(self, seen: Seen) -> bool:
        """Is one access made whatever the data, and does the other meet it whenever it is made?

        Or are both at an index that the kernel itself keeps within the array, as in a histogram?
        Then data of any kind will give two threads the same index.
        """
        violation, wide = seen[0][0].violation, self._wide
        if wide and not wide.strays and (again := wide.symptoms.get(violation.key)):
            addresses = {wide.taints.get(end.operands[0]) for end in violation.ends}
            guards = max(map(wide.taint_of_racing, violation.ends))
            is_a_pair = (
                violation.buffer
                and violation.buffer.space == "shared"
                and len(violation.times) == 2
            )
            if (
                is_a_pair
                and addresses == {again.taint} == {DATA}
                and guards < DATA
                and _is_one_place(violation)
            ):
                return True
        sides = {(s.one_sided, run.launch.data) for s, run in seen if run.launch.is_round}
        if ("address", "small") in sides:
            self.to_confirm.add("zero")
            return ("address", "zero") in sides
        return ("guard", "small") in sides

    def _taint_of_unwritten(self, symptom: Symptom, run: TrialResult) -> int:
        """A word is as surely unwritten as the stores to its variable are surely skipped."""
        kernel, read, taint = self._kernel, symptom.violation, symptom.taint
        assert read.buffer and read.buffer.variable
        if run.launch.apart or run.launch.detours:
            return UNKNOWN
        stores = [*stores_before(kernel, read)]
        has_unknown_limits = (symptom.by_address and run.launch.changed) or (
            taint and not any(each.launch.is_round for each in self._runs)
        )
        is_partly_written = stores and storage(read.buffer.variable) in run.partly_written
        if is_partly_written or kernel.has_hidden_writes or has_unknown_limits:
            self.unsure_what_is_written = True
            return UNKNOWN
        others = (each.violation for each in run.symptoms.values())
        if any(read.node in other.ends for other in others if other.kind is not UNINITIALISED):
            return UNKNOWN  # it has lost a race with the store
        if not stores and run.launch.is_round:
            return EXACT  # no argument and no data can have it written
        for store in stores:
            taint |= run.taint_of_reaching(store) | run.taints.get(store.guard or 0, EXACT)
            taint |= min(run.taints.get(store.operands[0], EXACT), DATA)
        return taint


def _needs_a_large_size(seen: Seen) -> bool:
    """A loop over a made-up size may have run on from one part of an array into the next.

    Or it may have run on from one warp's part into another's, where `__syncwarp` is meant to do.
    """
    race, decided = seen[0][0].violation, seen[0][1].decided
    made_of = (node for end in race.ends if end.op in MEMORY for node in unmasked(end))
    exits = (block for node in made_of if is_carried(node) for block in node.block.loops[0].exits)
    if not any(decided.get(block.nodes[-1]) for block in exits):
        return False
    launches = (run.launch for _, run in seen)
    sizes = (
        max([e.size, *(c.bits for c in e.changed if c.is_a_size)]) / e.threads for e in launches
    )
    ranks, meetings = [end.rank for end in race.ends], seen[0][1].kernel.synchronisation
    between = {node.op for node in meetings if min(ranks) < node.rank < max(ranks)}
    is_for_a_warp = between == {"warp"} and not all(end.block.loops for end in race.ends)
    return min(sizes) > 2 or is_for_a_warp


def _may_be_two_parts(race: Violation, run: TrialResult) -> bool:
    """`if (i < n) x[i] += x[i + 100]` is right if the caller keeps `n` to 100 at most.

    No caller does so for a distance within a warp, or where it launches blocks to cover a size.
    """
    if len(race.times) != 2 or {end.op for end in race.ends} != {"load", "store"}:
        return False
    load, store = sorted(race.ends, key=lambda node: node.rank)
    known, apart = run.launch.known, distance(load, store)
    covers_a_size = math.prod(known.grid) > 1 if known.grid else known.origin == "read"
    if covers_a_size or load.op != "load" or load.block is not store.block or apart.keys() != {1}:
        return False
    branches = [branch for branch, _ in run.kernel.dominators.conditions(store.block)]
    is_bounded = any(b in run.per_thread and run.decided[b] == ARGUMENTS for b in branches)
    is_bounded |= run.taints.get(store.guard or 0) == ARGUMENTS
    return is_bounded and not store.block.loops and abs(apart[1]) >= WARP * store.access.width


def _follows_a_made_up_shift(fault: Violation, run: TrialResult) -> bool:
    """In `if (t >> bits == 0)`, the caller most likely gives `bits` one value, such as 5."""
    conditions = run.kernel.dominators.conditions
    branches = (branch for end in fault.ends for branch, _ in conditions(end.block))
    inputs = (node for node in ingredients(branches) if node.op in ("parameter", "load"))
    return any(run.taints.get(node) == ARGUMENTS and is_a_count_of_bits(node) for node in inputs)


def _is_clamped(race: Violation) -> bool:
    """A load at `min(i, n - 1)` often stands in for a test, and its value is then thrown away."""
    clamped = [end.op for end in race.ends if "min" in operations_in(end.operands[:1])]
    return race.buffer is not None and race.buffer.space == "global" and clamped == ["load"]


def _is_one_place(race: Violation) -> bool:
    return len({*map(location, race.ends)}) == 1


def stores_before(kernel: KernelSlice, read: Violation) -> Iterator[Node]:
    """The stores that could have given a value to the variable of which a word is unwritten."""
    assert read.buffer and read.buffer.variable
    variable, block = storage(read.buffer.variable), read.node.block
    for store in (node for node in kernel.stores if node.access.overwrites):
        is_later = store.rank > read.node.rank and kernel.dominators.dominates(block, store.block)
        if is_later and set(block.loops).isdisjoint(store.block.loops):
            continue
        if any(
            not isinstance(base, Variable) or (base.space == "shared" and storage(base) == variable)
            for base in kernel.addresses.bases([store]) or [None]
        ):
            yield store


def overruns_in(runs: list[TrialResult]) -> Iterator[Witness]:
    """Those that no choice of the made-up arguments seems to avoid. Pass the runs of one shape."""
    seen: dict[Node, Seen] = defaultdict(list)
    for run in (run for run in runs if not (run.launch.is_empty or run.launch.apart)):
        for node, symptom in run.overruns.items():
            seen[node].append((symptom, run))
    for node, pairs in seen.items():
        symptom, run = min(pairs, key=lambda pair: (pair[0].taint, not pair[1].launch.is_round))
        if symptom.by_address and (
            len(pairs) < 2 or any(_stays_inside(each, node) for each in runs)
        ):
            continue
        is_usual = run.launch.is_round and run.launch.is_usual and not symptom.by_address
        certain = symptom.taint <= (ARGUMENTS if is_usual else GRID)
        yield Witness(symptom.violation, symptom.taint, run, certain)


def _stays_inside(run: TrialResult, access: Node) -> bool:
    """Did the run make this access with no overrun? The compiler's other copies of it count too."""
    bases = run.kernel.addresses.bases
    alike = (
        n for n in (*run.reached, *run.overruns) if n.op == access.op and n.places == access.places
    )
    copies = {node for node in alike if bases([node]) == bases([access])}
    return bool(copies) and copies.isdisjoint(run.overruns)


def races_of_unequal_offsets(runs: list[TrialResult]) -> Iterator[Witness]:
    """Races such as that of `s[(t + a) % N]` with `s[(t + b) % N]`, which only `a == b` avoids."""
    when_equal = {key for run in runs if not run.launch.apart for key in run.symptoms}
    for run in (run for run in runs if run.launch.apart):
        for violation in (
            each.violation for key, each in run.symptoms.items() if key not in when_equal
        ):
            ends, kernel = violation.ends, run.kernel
            is_a_race = len(violation.times) == 2 and ends <= kernel.shared
            taints = {run.taints.get(end.operands[0]) for end in ends}
            if is_a_race and taints == {ARGUMENTS} and all(map(kernel.wraps_an_argument, ends)):
                yield Witness(violation, ARGUMENTS, run, False)

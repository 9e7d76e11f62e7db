"""Choosing launches to run, and deciding what their sightings prove."""

from collections.abc import Iterator
from typing import NamedTuple

from hazardbook.check.analyses.rehearsal.launch import Launch, launches
from hazardbook.check.analyses.rehearsal.plan import Plan, is_named
from hazardbook.check.analyses.rehearsal.run import Run
from hazardbook.check.analyses.rehearsal.shapes import likely_shapes
from hazardbook.check.analyses.rehearsal.sightings import DATA, EXACT, GUESS, INPUT, Sighting
from hazardbook.check.analyses.rehearsal.steering import obstacle, steered
from hazardbook.check.ir.effects import Variable
from hazardbook.check.ir.instructions import Shape
from hazardbook.check.ir.ssa import Node

# In steps, of about one instruction each.
STEPS_FOR_A_RUN, STEPS_FOR_MORE_RUNS = 20_000, 6_000
STEPS_TO_START = 150


class Witness(NamedTuple):
    seen: Sighting
    launch: Launch
    sure: bool
    shape_is_guessed: bool

    def thread(self, index: int) -> str:
        x, y, z = self.launch.shape
        position = (index % x, index // x % y, index // (x * y))[: 3 if z > 1 else 2]
        return f"thread {position if y * z > 1 else index}"

    @property
    def conditions(self) -> str:
        """What a reader must assume to see it too."""
        launch, doubt = self.launch, self.seen.doubt
        shape = " x ".join(map(str, launch.shape[: 3 if launch.shape[2] > 1 else 2 if launch.shape[1] > 1 else 1]))
        parts = [f"a block of {shape}"] if self.shape_is_guessed else []
        parts += [f"integer arguments of {launch.size}"] if doubt else []
        parts += ["made-up data"] if doubt == DATA else []
        return f"Seen with {' and '.join(parts)}." if parts else ""


class Rehearsal(NamedTuple):
    witnesses: list[Witness]
    unreached: set[Node]  # the accesses, warp operations and barriers that no run came to
    why: str  # they were not reached
    lost_track: bool  # of an address or a condition that could have made a race
    blurred: bool = False  # whether it is unknown which words some write reaches


class _Trial:
    """All the runs with one shape."""

    def __init__(self, plan: Plan, shape: Shape) -> None:
        self._plan, self.runs = plan, list[Run]()
        self.reached: set[Node] = set()
        self.refusal, self.blurred = "", False
        self.steps = 0
        usual = launches(shape)
        first = self._add(next(usual))
        if first.illegal or any(first.decided.values()) or first.sightings or plan.has_guards:
            self._steer()
            for launch in usual:
                if self.steps < STEPS_FOR_MORE_RUNS or any(run.sightings for run in self.runs):
                    self._add(launch)
            self._steer()
        self.found = {seen.key: (seen, run, sure) for seen, run, sure in self._weighed()}

    def _add(self, launch: Launch) -> Run:
        run = self._run(launch)
        self.steps += run.machine.steps + STEPS_TO_START
        if run.illegal:
            self.refusal = run.illegal
        else:
            self.runs.append(run)
            self.reached |= run.reached
        return run

    def _steer(self) -> None:
        """From each run, towards the first code that none has reached."""
        plan, tried = self._plan, set()
        for run in self.runs:  # which grows
            for target in sorted(plan.subjects - self.reached, key=lambda node: node.rank):
                if self.steps > STEPS_FOR_MORE_RUNS:
                    return
                if target not in self.reached and (turn := obstacle(plan, run, target)) and turn not in tried:
                    tried.add(turn)
                    self.steps += STEPS_TO_START
                    if launch := steered(plan, run, *turn):
                        self._add(launch)

    def _run(self, launch: Launch) -> Run:
        plan = self._plan
        budget = STEPS_FOR_A_RUN + 2 * len(plan.needed)
        run = Run(plan, launch, budget)
        lacking = run.machine.memory.lacks_values or run.machine.garbage.lacks_values
        if lacking and not run.illegal and plan.need_everything():
            return Run(plan, launch, budget + 2 * len(plan.needed))
        return run

    def _weighed(self) -> Iterator[tuple[Sighting, Run, bool]]:
        sighted: dict[object, list[tuple[Sighting, Run]]] = {}
        for run in self.runs:
            for seen in run.sightings.values():
                seen = self._with_unset_doubt(seen, run) if seen.kind == "unset" else seen
                if seen.doubt < GUESS:
                    sighted.setdefault(seen.key, []).append((seen, run))
        for pairs in sighted.values():
            seen, run = min(pairs, key=lambda pair: (pair[0].doubt, not pair[1].launch.is_round))
            if seen.by_address:  # other sizes may be the legal ones, and keep the two apart
                ends = {seen.node, seen.other or seen.node} & self._plan.subjects
                if len(pairs) < sum(ends <= each.reached for each in self.runs):
                    continue
            plain = run.launch.is_round and not (seen.by_address and len(pairs) < 2)
            yield seen, run, seen.doubt == EXACT or (seen.doubt == INPUT and plain)

    def _with_unset_doubt(self, seen: Sighting, run: Run) -> Sighting:
        """A word is as surely unset as its stores are surely skipped."""
        plan, start, doubt = self._plan, seen.other_thread, seen.doubt
        racing = any(seen.node in (s.node, s.other) for s in run.sightings.values() if s.kind != "unset")
        blurred = start in run.machine.memory.blurred or plan.is_written_unseen
        self.blurred |= blurred
        if racing or blurred:
            return seen._replace(doubt=GUESS)
        for store in plan.stores:
            bases = plan.addresses.bases([store])
            if any(not isinstance(b, Variable) or plan.layout.starts.get(b) == start for b in bases):
                values = run.machine.values
                doubt |= run.doubt_of_reaching(store) | values[store.guard or 0][1]
                doubt |= min(values[store.operands[0]][1], DATA)
        return seen._replace(doubt=doubt)

    @property
    def fits(self) -> bool:
        return bool(self.runs)

    @property
    def misfits(self) -> int:
        """Signs that the kernel is not meant for this shape."""
        outside = any(run.machine.memory.reads_outside for run in self.runs if run.launch.is_round)
        signs = [seen for seen, run, _ in self.found.values() if run.launch.is_round and seen.doubt <= INPUT and _is_a_misfit(seen)]
        return len(signs) + outside


def _is_a_misfit(seen: Sighting) -> bool:
    return seen.kind in ("unset", "short", "deserted", "surplus", "unequal") or (seen.kind in ("race", "lockstep") and seen.other is not None and seen.node.op == seen.other.op == "store")


def rehearse(plan: Plan, shape: Shape | None, most: int | None) -> Rehearsal:
    if not (plan.shared or any(n.op == "warp" or is_named(n) for n in plan.subjects)):
        return Rehearsal([], set(), "", False)
    plan.need_the_usual()
    stated, others = ([shape], []) if shape else likely_shapes(plan, most)
    refusal = "no shape of block that was tried fits it"
    for shapes in (stated, others):
        trials = []
        for each in shapes:
            if not (trial := _Trial(plan, each)).fits:
                refusal = f"in every launch that was tried, {trial.refusal}"
                continue
            trials.append(trial)
            if not (trial.found or trial.misfits) and trial.reached >= trials[0].reached:
                break
        if trials:
            return _agreed(plan, trials, guessed=shapes is others or len(stated) > 1)
    return Rehearsal([], plan.subjects, refusal, False)


def _agreed(plan: Plan, trials: list[_Trial], guessed: bool) -> Rehearsal:
    """With a shape that is guessed, only what goes wrong in every likely one counts."""
    fewest = min(trial.misfits for trial in trials)
    likely = sorted((t for t in trials if t.misfits == fewest), key=lambda t: (-len(t.reached), len(t.found)))
    best, witnesses = likely[0], []
    for seen, run, sure in best.found.values():
        ends = {seen.node, seen.other or seen.node} & plan.subjects
        rivals = [trial for trial in likely if ends <= trial.reached]
        if all(trial.found for trial in rivals):
            everywhere = all(seen.key in trial.found for trial in rivals)
            sure = sure and everywhere and not (guessed and fewest)
            witnesses.append(Witness(seen, run.launch, sure, guessed))
    hidden = not witnesses and any(trial.found for trial in likely)
    runs = best.runs
    why = next((run.unfinished for run in runs if run.unfinished), "no launch that was tried reaches all of it")
    lost = any(run.machine.memory.lost_an_address for run in runs)
    lost |= any(s.doubt == GUESS and s.kind != "unset" for run in runs for s in run.sightings.values())
    blurred = best.blurred
    if hidden:
        return Rehearsal(witnesses, plan.subjects, "it is right for only some shapes of block, and none is stated", lost, blurred)
    return Rehearsal(witnesses, plan.subjects - best.reached, why, lost, blurred)

"""Finding the value of one argument that makes a run take a turn that it has not taken."""

from collections.abc import Hashable, Iterator

import numpy as np

from hazardbook.check.search.coverage import Turn
from hazardbook.check.search.inputs import is_float
from hazardbook.check.search.launches import Change, TrialLaunch
from hazardbook.check.search.taint import ARGUMENTS, EXACT
from hazardbook.check.search.trial_result import TrialResult
from hazardbook.emulator.arithmetic import Bits, float_bits, reader
from hazardbook.emulator.threads import LARGEST_GRID, has_any
from hazardbook.ir.flow import Block, reachable
from hazardbook.ir.instructions import Type
from hazardbook.ir.ssa import Node, Value

LONGEST_CONDITION = 80  # instructions
PROBE = 1024  # the step by which an argument is moved, to see how a comparison follows it
INPUTS = ("parameter", "load", "ctaid", "nctaid", "cluster")
Recomputed = dict[Value, Bits]


class TurnSolver:
    """The instructions that decide one turn, which can be computed again with another input."""

    def __init__(self, run: TrialResult, turn: Turn) -> None:
        self._run, self._turn = run, turn
        found = reachable([turn.node], lambda n: (v for v in self._sources(n) if type(v) is Node))
        is_short = len(found) <= LONGEST_CONDITION
        self._nodes = sorted(found, key=lambda node: node.rank) if is_short else []
        self.steps = len(found)  # the work that has been done, in the units of a run's budget

    def launch_that_meets_it(self, *, is_nearest: bool = False) -> TrialLaunch | None:
        """The run's launch with one input changed, so that some thread takes the turn.

        The nearest value is the likeliest to leave the branches before this one as they were.
        """
        run, inputs = self._run, dict[Hashable, list[Node]]()
        for node in (each for each in self._nodes if is_an_input(run, each)):
            inputs.setdefault(run.kernel.input_of(node), []).append(node)
        changed = {change.input for change in run.launch.changed}
        with np.errstate(all="ignore"):
            for input in sorted(inputs, key=lambda i: ("ctaid" in inputs[i][0].op, i in changed)):
                reads = inputs[input]
                numbers = dict.fromkeys(self._candidates(reads))
                numbers.pop(now := int(run.registers[reads[0]]), None)
                for number in sorted(numbers, key=lambda n: is_nearest * abs(n - now)):
                    launch = self._launch_with(input, reads[0], number)
                    if launch and self._is_met(self._computed(reads, number)):
                        return launch
        return None

    def _sources(self, node: Node) -> list[Value]:
        if node.op == "phi":  # as on the first pass
            sides = zip(node.operands, node.block.predecessors, strict=True)
            return [value for value, block in sides if block in self._run.blocks][:1]
        return [] if node.effect or node.op == "parameter" else node.operands

    def _computed(self, reads: list[Node], number: int) -> Recomputed:
        """The values that change when these instructions give this number."""
        run = self._run
        now: Recomputed = dict.fromkeys(reads, np.int64(number))
        for node in self._nodes:
            if not now.keys().isdisjoint(given := self._sources(node)):
                numbers = [now[v] if v in now else run.registers[v] for v in given]
                compute = run.kernel.arithmetic(node)
                now[node] = compute(*numbers) if compute else numbers[0]
        self.steps += len(now)
        return now

    def _is_met(self, now: Recomputed) -> bool:
        node, way = self._turn
        if (bits := now.get(node)) is None:
            return False
        if not isinstance(way, Block):
            return has_any((bits != 0) == way)
        sides = bits if node.op == "switch" else np.logical_not(bits)
        return any(has_any(sides == n) for n, side in enumerate(node.block.targets) if side is way)

    def _launch_with(self, input: Hashable, read: Node, number: int) -> TrialLaunch | None:
        launch, bits = self._run.launch, read.form.type.bits
        if read.op.startswith(("ctaid", "nctaid")):
            axis = "xyz".index(read.op[-1])
            most = (launch.known.grid or LARGEST_GRID)[axis]
            if read.op[0] == "c":
                return launch.at(axis, number) if 0 <= number < most else None
            if launch.known.grid or not launch.position[axis] < number <= most:
                return None
            return launch._replace(grid=(*launch.grid[:axis], number, *launch.grid[axis + 1 :]))
        is_an_integer = not (is_float(read) or self._run.kernel.is_pointer(read))
        if is_an_integer and not -1 <= number < 2 ** (bits - 1):
            return None
        change = Change(input, number, is_an_integer and bits > 8)
        others = (each for each in launch.changed if each.input != input)
        return launch._replace(changed=(*others, change))

    def _candidates(self, reads: list[Node]) -> Iterator[int]:
        """Round sizes first, as they are the likeliest to be legal."""
        run, read = self._run, reads[0]
        now, size = int(run.registers[read]), run.launch.size
        tests = [node for node in self._nodes if node.op in ("setp", "and", "rem")]
        tested = [value for node in tests for value in node.operands if isinstance(value, int)]
        if run.kernel.is_pointer(read):
            yield from (0, now + 8, now + 4)  # null, or not aligned for vectors
        elif is_float(read):
            type = Type("f", read.form.type.bits)
            limits = [float(reader(type)(np.int64(each))) for each in tested]
            reals = [0, 1, -1, *(limit + step for step in (0, 1, -1) for limit in limits), 1e30]
            yield from (int(float_bits(np.float64(real), type.bits)) for real in reals)
        else:
            roots, threads = [*self._roots(reads, now)], run.launch.threads
            if "ctaid" not in read.op:
                yield from (n for root in roots if root > 0 for n in _multiples(root, threads))
                yield from (8 * max(size, now), size // 2)
            yield from (root + step for step in (0, 1, -1) for root in roots)
            yield from (
                *tested,
                *(n + 1 for n in tested),
                2,
                1,
                0,
                now + 1,
                8 * size**2,
                8 * size**3,
            )
            yield from range(len(self._turn.node.block.targets))  # the cases of a switch

    def _roots(self, reads: list[Node], now: int) -> Iterator[int]:
        """The values at which the two sides of each comparison would meet, if they are linear."""
        here, there = self._computed(reads, now), self._computed(reads, now + PROBE)
        for node in self._nodes:
            if node.op == "setp" and node in here and node.form.source.kind != "f":
                near, far = (self._difference(node, values) for values in (here, there))
                if near != far:
                    yield now - near * PROBE // (far - near)

    def _difference(self, comparison: Node, now: Recomputed) -> int:
        """That of its two sides, in the first thread."""
        read = reader(Type("s", comparison.form.source.bits))
        sides = (now[v] if v in now else self._run.registers[v] for v in comparison.operands[:2])
        a, b = (int(read(np.int64(side.item(0)))) for side in sides)
        return a - b


def is_an_input(run: TrialResult, node: Node) -> bool:
    """Is it a value that the search has made up for the whole block?"""
    is_made_up = EXACT < run.taints.get(node, EXACT) <= ARGUMENTS
    is_from_outside = node.op.startswith(INPUTS) and node not in run.kernel.shared
    return is_from_outside and is_made_up and not run.registers[node].ndim


def _multiples(number: int, of: int) -> list[int]:
    """The positive ones that are nearest to the number, on each side of it."""
    return [n for n in (number // of * of + of, (number - 1) // of * of) if n > 0]

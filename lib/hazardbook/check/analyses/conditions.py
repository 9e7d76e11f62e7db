"""Relating one branch's condition to others, so that no error rests on a path that no thread takes.

    if (t < 64) { ...; __syncthreads(); }
    if (t < 32) { ...; __syncthreads(); }

A thread that skips the first barrier knows that `t >= 64`, and so cannot go on to the second. What
a thread knows is a set of facts. A fact is the truth of a predicate, or says that a polynomial in
the kernel's values is not negative. A condition is decided if it follows from one fact, together
with the range of `threadIdx`. Overflow is ignored.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from itertools import islice
from typing import NamedTuple

from hazardbook.check.analyses.uniformity import ThreadLayout
from hazardbook.check.analyses.uniformity.rewriting import ORDERINGS, is_integer
from hazardbook.ir.addresses import DEEPEST_SUM, addends, formula, summed
from hazardbook.ir.dominators import DominatorTree
from hazardbook.ir.flow import Block, reachable
from hazardbook.ir.ssa import Node, Value

MOST_CONDITIONS = 64  # of those that lead to a block, the nearest ones
LOGIC = ("not", "and", "or")
# Each term is a product of values, as a sorted tuple of their numbers. The constant's is empty.
Polynomial = Counter[tuple[int, ...]]
# The first six numbers stand for threadIdx and blockDim.
SPECIAL = [f"{name}.{axis}" for name in ("tid", "ntid") for axis in "xyz"]


class Truth(NamedTuple):
    """The fact that a predicate is true, or is false."""

    predicate: Hashable
    holds: bool


class Inequality(NamedTuple):
    """The fact that a polynomial is not negative."""

    unbounded: frozenset[tuple[tuple[int, ...], int]]  # its terms, but for those in `bounded`
    bounded: tuple[int, ...]  # the factors of the special registers, and then the constant


Facts = frozenset[Truth | Inequality]


class Conditions:
    """Says what a thread knows at a place in a kernel, and which way it must then branch."""

    def __init__(self, dominators: DominatorTree, layout: ThreadLayout) -> None:
        self._dominators, self._layout = dominators, layout
        self._numbers: dict[Hashable, int] = {name: n for n, name in enumerate(SPECIAL)}

    def at(self, block: Block) -> Facts:
        """The facts from the branches that every thread in this block has taken."""
        taken = islice(self._dominators.conditions(block), MOST_CONDITIONS)
        return frozenset(f for branch, arm in taken for f in self._of_branch(branch.block, arm))

    def where_it_diverges(self, branch: Node, is_uniform: Callable[[Node], bool]) -> Facts:
        """The facts that hold for all the threads at a branch, if some of them go each way.

        With `if (mode && t < n)`, the threads that skip the body then know that `mode` is true.
        """
        taken = (branch.operands[0], True), (branch.operands[0], False)
        parts = (part for way in taken if branch.op == "branch" for part in implied(*way))
        uniform = (self.of_predicate(node, holds) for node, holds in parts if is_uniform(node))
        return self.at(branch.block).union(*uniform)

    def along(self, block: Block, successor: Block, facts: Facts) -> Facts | None:
        """The facts after an edge, given those before it. None if they rule the edge out."""
        if (branch := block.branch) and branch.op == "branch":
            truth = self.decide(branch.operands[0], facts)
            if truth is not None and block.targets[not truth] is not successor:
                return None
        if any(p.order >= successor.order for p in successor.predecessors):
            return facts.union(self._of_branch(block, successor))  # a loop's phis will change
        return facts.union(self._of_branch(block, successor), self._of_phis(block, successor))

    def decide(self, predicate: Value, facts: Facts) -> bool | None:
        """The predicate's value, if the facts give it."""
        if isinstance(predicate, int):
            return bool(predicate)
        for holds in (True, False):
            if self._truth(predicate, holds) in facts:
                return holds
        if predicate.op in LOGIC and predicate.operands:
            parts = [self.decide(operand, facts) for operand in predicate.operands]
            if predicate.op == "not":
                return None if parts[0] is None else not parts[0]
            absorbing = predicate.op == "or"
            return absorbing if absorbing in parts else None if None in parts else not absorbing
        return self._decide_comparison(predicate, facts, {})

    def open_parts(self, branch: Node) -> list[Node] | None:
        """The parts of a branch's condition that the way to it leaves open, if it settles any."""
        facts, settled = self.at(branch.block), set[Node]()

        def parts(node: Node) -> list[Node]:
            if self.decide(node, facts) is not None or self._is_decided_on_entry(node, branch):
                settled.add(node)
            return node.inputs if node.op in LOGIC and node not in settled else []

        found = reachable(branch.inputs if branch.op == "branch" else (), parts) - settled
        return [node for node in found if node.op not in LOGIC] if settled else None

    def _is_decided_on_entry(self, test: Node, branch: Node) -> bool:
        """Whether each way into an iteration decides a test of the loop's counter the same way."""
        if not (test.op == "setp" and branch.block.loops):
            return False
        loop = branch.block.loops[0]
        inner = reachable([test], lambda n: n.inputs if n is test or addends(n) else ())
        changing = (n for n in inner if n.block in loop.blocks and n is not test and not addends(n))
        if any(node.op != "phi" or node.block is not loop.header for node in changing):
            return False
        phis, answers = [node for node in loop.header.nodes if node.op == "phi"], set()
        for n, block in enumerate(loop.header.predecessors):
            facts = self.at(block).union(self._of_branch(block, loop.header))
            answers.add(self._decide_comparison(test, facts, {p: p.operands[n] for p in phis}))
        return answers in ({True}, {False})

    def _decide_comparison(
        self, test: Node, facts: Facts, replaced: Mapping[Node, Value]
    ) -> bool | None:
        for holds in (True, False):
            for way in self._meanings(test, holds, replaced):
                if all(self._follows(inequality, facts) for inequality in way):
                    return holds
        return None

    def _follows(self, wanted: Inequality, facts: Facts) -> bool:
        if not wanted.unbounded and self._least(wanted.bounded) >= 0:
            return True
        alike = (f for f in facts if isinstance(f, Inequality) and f.unbounded == wanted.unbounded)
        gaps = ([a - b for a, b in zip(wanted.bounded, f.bounded, strict=True)] for f in alike)
        return any(self._least(gap) >= 0 for gap in gaps)

    def _least(self, bounded: Iterable[int]) -> int:
        """The least that a sum of `threadIdx`, `blockDim` and a constant can be."""
        *factors, least = bounded
        for index, size, most in zip(factors[:3], factors[3:], self._layout.extents, strict=True):
            sizes = [most] if self._layout.shape else [1, most]
            least += min(size * n + min(index, 0) * (n - 1) for n in sizes)
        return least

    def _of_branch(self, block: Block, successor: Block) -> Iterator[Truth | Inequality]:
        if (branch := block.branch) and branch.op == "branch":
            yield from self.of_predicate(branch.operands[0], block.targets[0] is successor)

    def of_predicate(self, predicate: Value, holds: bool) -> Iterator[Truth | Inequality]:
        """The facts from a predicate's having this value."""
        for part, truth in implied(predicate, holds):
            yield self._truth(part, truth)
            if len(ways := self._meanings(part, truth, {})) == 1:
                yield from ways[0]

    def _truth(self, predicate: Node, holds: bool) -> Truth:
        """`a != b` is false just where `a == b` is true, so the two are one predicate."""
        if predicate.op == "setp" and is_integer(predicate) and predicate.form.mode & {"eq", "ne"}:
            sides = frozenset(map(formula, predicate.operands))
            if len(predicate.operands) == 2:
                return Truth(sides, holds == ("eq" in predicate.form.mode))
        return Truth(formula(predicate), holds)

    def _of_phis(self, block: Block, successor: Block) -> Iterator[Truth | Inequality]:
        """The facts from the phis that this edge gives a constant, such as a flag `active`."""
        edge = successor.predecessors.index(block)
        for phi in (node for node in successor.nodes if node.op == "phi"):
            if isinstance(number := phi.operands[edge], int):
                yield Truth(phi, bool(number))
                gap = self._polynomial([(phi, 1), (number, -1)], {})
                yield from (self._inequality(gap, sign, 0) for sign in (1, -1))

    def _meanings(
        self, test: Node, holds: bool, replaced: Mapping[Node, Value]
    ) -> list[list[Inequality]]:
        """The ways in which a comparison can have this value, each as some inequalities."""
        if test.op != "setp" or len(test.operands) != 2 or not is_integer(test):
            return []
        a, b = (self._polynomial([(operand, 1)], replaced) for operand in test.operands)
        gap, mode = a.copy(), test.form.mode
        gap.subtract(b)
        if mode & {"eq", "ne"}:
            if holds == ("eq" in mode):
                return [[self._inequality(gap, sign, 0) for sign in (1, -1)]]
            return [[self._inequality(gap, sign, -1)] for sign in (1, -1)]
        if test.form.source.kind == "u" and min([*a.values(), *b.values()], default=0) < 0:
            return []  # a side may wrap round to a huge number, as in a test of a range
        return [
            [self._inequality(gap, *((-sign, -bias - 1) if holds else (sign, bias)))]
            for sign, bias in (ORDERINGS[word] for word in mode & ORDERINGS.keys())
        ]

    @staticmethod
    def _inequality(polynomial: Polynomial, sign: int, bias: int) -> Inequality:
        """That `sign × polynomial + bias` is not negative."""
        terms = {term: sign * factor for term, factor in polynomial.items() if factor}
        bounded = [terms.pop((n,), 0) for n in range(len(SPECIAL))] + [terms.pop((), 0) + bias]
        return Inequality(frozenset(terms.items()), tuple(bounded))

    def _polynomial(
        self,
        parts: list[tuple[Value, int]],
        replaced: Mapping[Node, Value],
        depth: int = DEEPEST_SUM,
    ) -> Polynomial:
        """The sum of these values, each times its factor, with some phis replaced by operands."""
        total = Polynomial()
        for value, factor in parts:
            if isinstance(value, int):
                total[()] += value * factor
            elif value in replaced:
                total.update(self._polynomial([(replaced[value], factor)], {}))
            elif depth and is_integer(value) and (terms := addends(value)):
                scaled = [(term, n * factor) for term, n in terms]
                total.update(self._polynomial(scaled, replaced, depth - 1))
            elif depth and _is_product(value):
                a, b, *added = value.operands
                left = self._polynomial([(a, factor)], replaced, depth // 2)
                for y, n in self._polynomial([(b, 1)], replaced, depth // 2).items():
                    total.update({tuple(sorted(x + y)): m * n for x, m in left.items()})
                total.update(self._polynomial([(c, factor) for c in added], replaced, depth - 1))
            elif depth and (steps := _steps_of(value)):
                total.update(self._polynomial([(value.operands[0], factor)], {}, depth - 1))
                iteration = self._number(value.block)
                for x, n in self._polynomial(steps, {}, 0).items():
                    total[tuple(sorted((*x, iteration)))] += n * factor
            else:
                key = value.op if value.op in SPECIAL else formula(value)
                total[self._number(key),] += factor
        return total

    def _number(self, key: Hashable) -> int:
        return self._numbers.setdefault(key, len(self._numbers))


def _steps_of(phi: Node) -> list[tuple[Value, int]]:
    """What each iteration adds to a loop's counter. It is empty if the node is no such counter."""
    block = phi.block
    if phi.op != "phi" or [p.order < block.order for p in block.predecessors] != [True, False]:
        return []
    step = summed((phi.operands[1], 1), (phi, -1))
    fixed = [
        (term, n)
        for term, n in step.items()
        if isinstance(term, int) or (isinstance(term, Node) and term.block.order < block.order)
    ]
    return fixed if len(fixed) == len(step) else []


def implied(predicate: Value, holds: bool) -> Iterator[tuple[Node, bool]]:
    """The predicate with its value, and each of its parts whose value follows from that."""
    if isinstance(predicate, Node):
        yield predicate, holds
        if predicate.op in ("not", "and" if holds else "or"):
            for operand in predicate.operands:
                yield from implied(operand, holds != (predicate.op == "not"))


def _is_product(node: Node) -> bool:
    is_low = node.op in ("mul", "mad") and "hi" not in node.form.mode
    return is_low and is_integer(node) and len(node.operands) > 1

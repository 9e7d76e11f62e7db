"""What holds on a path through a function, and the values that depend on which path was taken.

After `threads = big ? 256 : 128`, the variable holds an `Alternative`. A launch that uses it is
read as two launches, unless the conditions on the way to that launch may rule one of them out.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from hazardbook.check.inputs.host.values import (
    BOOL,
    COMPILE_TIME,
    DEEPEST,
    Constant,
    HostValue,
    Term,
    converted,
    inputs_of,
    operation,
    unknown,
)
from hazardbook.check.launches.source_types import INTEGERS

MOST_CASES = 8  # into which one site is split
ANYTHING = "<anything>"  # the input of a fact that may be about any variable


class PathFact(NamedTuple):
    """A condition that is known to be true, or known to be false."""

    condition: Term
    holds: bool = True


PathFacts = frozenset[PathFact]


def fact_about(inputs: Iterable[str]) -> PathFact:
    """Says that something holds of these variables, and not what."""
    return PathFact(unknown(inputs, BOOL))


@dataclass(frozen=True, eq=False)
class PathJoin:
    """A place where two paths meet."""

    sides: tuple[PathFacts, PathFacts]  # what held on each of them only
    common: PathFacts
    # Stands for "one of the sides held", unless that is no news, as it is after an if and its else.
    summary: PathFacts

    @classmethod
    def of(cls, first: PathFacts, second: PathFacts) -> "PathJoin":
        sides, conditions = (first - second, second - first), {c for c, _ in first ^ second}
        if len(conditions) == 1 and all(sides):
            return cls(sides, first & second, frozenset())
        inputs = inputs_of(conditions)
        which = unknown((), BOOL)
        sides = sides[0] | {PathFact(which, True)}, sides[1] | {PathFact(which, False)}
        return cls(sides, first & second, frozenset([fact_about(inputs)]))

    def value(self, first: HostValue, second: HostValue) -> HostValue:
        """Of a variable that had these two values."""
        if first == second:
            return first
        terms = [first, second, *(fact.condition for side in self.sides for fact in side)]
        type = first.type if first.type == second.type else None
        depth = 1 + max(each.depth for each in terms if isinstance(each, Term))
        if depth > DEEPEST:
            return unknown(inputs_of(terms), type)
        return Alternative(type, inputs_of(terms), "", (first, second), depth, join=self)


@dataclass(frozen=True, eq=False, kw_only=True)
class Alternative(Term):
    """One of its two operands, by which side of a join was taken."""

    join: PathJoin


class PathKnowledge:
    """What follows from the facts of a path, and from the values of a template's parameters."""

    def __init__(self, facts: PathFacts, bound: Mapping[Term, Constant] | None = None) -> None:
        self._facts, self._bound = facts, bound or {}
        self._known: dict[Term, HostValue] = {}
        for condition, holds in facts:
            self._assume(condition, holds)
        self._conditions = list(self._known)
        self._known |= self._bound

    def simplified(self, value: HostValue) -> HostValue:
        if isinstance(value, Constant):
            return value
        if value not in self._known:
            self._known[value] = self._simplified(value)
        return self._known[value]

    def rules_out(self, facts: PathFacts) -> bool:
        return any(self.simplified(c) == Constant(not holds, BOOL) for c, holds in facts)

    def rests_on_the_compiler(self) -> bool:
        """Whether the path is taken only if something holds that the compiler knows, and not we."""
        bound = PathKnowledge(frozenset(), self._bound)
        return any(inputs_of([bound.simplified(c)]) == {COMPILE_TIME} for c in self._conditions)

    def cases(self, values: Sequence[HostValue]) -> list["PathKnowledge"]:
        """Splits the path into those on which more of the values are known."""
        waiting, cases = [self], list[PathKnowledge]()
        while waiting:
            case = waiting.pop(0)
            joins = filter(case._can_go_either_way, case._open_joins(values, set()))
            if len(cases) + len(waiting) + 1 < MOST_CASES and (join := next(joins, None)):
                facts = case._facts - join.summary
                waiting[:0] = [PathKnowledge(facts | side, self._bound) for side in join.sides]
            else:
                cases.append(case)
        return cases

    def _assume(self, condition: HostValue, holds: bool) -> None:
        if isinstance(condition, Constant):
            return
        self._known[condition] = Constant(int(holds), BOOL)
        match condition.op, holds, condition.operands:
            case "!", _, [operand]:
                self._assume(operand, not holds)
            case ("&&", True, operands) | ("||", False, operands):
                for operand in operands:
                    self._assume(operand, holds)
            case "convert", False, [Term() as term]:
                self._assume_equal(term, 0)
            case ("==", True, operands) | ("!=", False, operands):
                for one, other in (operands, operands[::-1]):
                    if isinstance(one, Term) and isinstance(other, Constant):
                        self._assume_equal(one, other.number)

    def _assume_equal(self, term: Term, number: float) -> None:
        is_whole = term.type and term.type.kind in INTEGERS and isinstance(number, int)
        if term.type and is_whole and 0 <= number <= term.type.limits()[1]:
            self._known[term] = Constant(number, term.type)

    def _simplified(self, term: Term) -> HostValue:
        if isinstance(term, Alternative):
            side = self._side_taken(term.join)
            return term if side is None else self.simplified(term.operands[side])
        if not term.op:
            return term
        operands = tuple(map(self.simplified, term.operands))
        if term.op == "convert" and term.type:
            return converted(operands[0], term.type)
        return operation(term.op, *operands)

    def _side_taken(self, join: PathJoin) -> int | None:
        possible = [n for n, side in enumerate(join.sides) if not self.rules_out(side)]
        return possible[0] if len(possible) == 1 else None

    def _open_joins(self, values: Iterable[HostValue], seen: set[Term]) -> Iterator[PathJoin]:
        """The joins that the values depend on, and whose side is not known."""
        for term in map(self.simplified, values):
            if isinstance(term, Term) and term not in seen:
                seen.add(term)
                if isinstance(term, Alternative):
                    yield from self._open_joins(_conditions(term.join), seen)
                    yield term.join
                else:
                    yield from self._open_joins(term.operands, seen)

    def _can_go_either_way(self, join: PathJoin) -> bool:
        """The author wrote both sides, so both happen, unless more has been learnt since."""
        conditions = _conditions(join)
        inputs = inputs_of(map(self.simplified, conditions))
        since = inputs_of(fact.condition for fact in self._facts - join.common - join.summary)
        if COMPILE_TIME in inputs or not inputs or since & {ANYTHING, *inputs}:
            return False
        return not any(self._open_joins(conditions, set()))


def _conditions(join: PathJoin) -> list[Term]:
    """In an order that is the same in every run."""
    conditions = {fact.condition for side in join.sides for fact in side}
    return sorted(conditions, key=lambda term: (term.depth, sorted(term.inputs)))

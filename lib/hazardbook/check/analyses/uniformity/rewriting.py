"""Rewriting a sum in terms of earlier values, so that the terms which cancel drop out.

The abstract values of two operands do not say how the two are related. These are uniform, or a
multiple of `b`, only because one value occurs twice:

    for (i = own; i - own < n; i += step)      whatever each thread's `own` is
    n + (b - n % b) % b                        as `n % b` is `n` less a multiple of `b`
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import reduce
from typing import NamedTuple

from hazardbook.check.analyses.uniformity import affine
from hazardbook.check.analyses.uniformity.affine import AffineValue
from hazardbook.check.analyses.uniformity.division import as_division
from hazardbook.ir.addresses import DEEPEST_SUM, addends, formula, summed
from hazardbook.ir.instructions import Shape
from hazardbook.ir.ssa import Node, Value

MOST_STEPS = 400
# Each comparison as (sign, bias), such that it means `sign × (a − b) + bias < 0`.
ORDERINGS = {"lt": (1, 0), "le": (1, -1), "gt": (-1, 0), "ge": (-1, -1)}
ORDERINGS |= dict(zip(["lo", "ls", "hi", "hs"], list(ORDERINGS.values()), strict=True))
Terms = list[tuple[Value, int]]  # the values of a sum, each with its factor
# A term that is not taken further apart: what identifies it, its abstract value and its factor.
Leaf = tuple[Hashable, AffineValue, int]
# The truth of some uniform conditions. The condition `a < b` has the key (a, b).
Choices = tuple[tuple[Hashable, bool], ...]


class _Definition(NamedTuple):
    """A sum that a node equals, when these choices have been made."""

    terms: Terms
    leaves: tuple[Leaf, ...] = ()
    choices: Choices = ()


class Rewriter:
    """Rewrites one sum. `value_of` gives what is known of a value where the sum is computed."""

    def __init__(
        self,
        value_of: Callable[[Value], AffineValue],
        evaluated: Mapping[Value, AffineValue],
        sync_dependences: Mapping[Node, int],
        shape: Shape,
    ) -> None:
        self._value, self._evaluated = value_of, evaluated
        self._sync_dependences, self._shape = sync_dependences, shape
        self._steps_left = MOST_STEPS

    def cases(self, terms: Terms) -> list[AffineValue]:
        """What the sum can be. All the threads of a block have the same one of these cases."""
        return [_total(leaves) for leaves in self._expand(_Definition(terms))]

    def _expand(self, start: _Definition, counter: Node | None = None) -> list[list[Leaf]]:
        """The leaves of each case. Given a loop's `counter`, it expands only the nodes after that.

        The latest node goes first. All its uses have then been met, and may have cancelled.
        """
        pending, terms, leaves = dict[Node, int](), start.terms, list(start.leaves)
        while True:
            for value, factor in terms:
                if isinstance(value, int):
                    leaves.append((1, AffineValue(1), value * factor))
                else:
                    pending[value] = pending.get(value, 0) + factor
            if not pending:
                return [leaves]
            node = max(pending, key=lambda each: each.rank)
            factor, terms = pending.pop(node), []
            if not factor:
                continue
            is_earlier = counter and node.rank <= counter.rank
            ways = [
                _scaled(way, factor)
                for way in ([] if is_earlier else self._definitions(node))
                if not any((key, not truth) in start.choices for key, truth in way.choices)
            ]
            if not ways:
                leaves.append((node, self._value(node), factor))
            elif len(ways) == 1:
                terms = ways[0].terms
                leaves += ways[0].leaves
            else:
                rest = _Definition([*pending.items()], tuple(leaves), start.choices)
                return [case for way in ways for case in self._expand(_both(rest, way), counter)]

    def _definitions(self, node: Node) -> list[_Definition]:
        """The sums that the node can be. There are none if it is to stay as it is."""
        self._steps_left -= 1
        known = self._value(node)
        is_guarded = known != self._evaluated.get(node)  # a guard has said more of it
        if self._steps_left < 0 or self._sync_dependences.get(node) or is_guarded:
            return []
        if node.op == "phi":
            return self._phi(node)
        if known.as_constant is not None or not is_integer(node):
            return []
        if known.excess and (division := as_division(node)):
            return self._quotient(*division)
        operands = [self._value(operand) for operand in node.operands]
        match node.op, node.operands:
            case "not", [a]:
                return [_Definition([(a, -1), (-1, 1)])]
            case "mul" | "mad", [a, b, *rest] if "hi" not in node.form.mode:
                added = [(c, 1) for c in rest]
                for value, other in (a, operands[1]), (b, operands[0]):
                    if other.as_constant is not None:
                        return [_Definition([(value, other.as_constant), *added])]
                product = ("product", formula(a), formula(b)), affine.multiply(*operands[:2]), 1
                return [_Definition(added, (product,))]
            case "rem", [a, _]:
                return self._remainder(node, a, operands[1])
            case "and", [a, b]:
                for value, other in (a, operands[1]), (b, operands[0]):
                    if (mask := other.as_constant or 0) > 0 and not mask & (mask + 1):
                        return self._remainder(node, value, AffineValue(mask + 1))
            case "selp", [a, b, condition] if not operands[2].dependences:
                ways, truth = _alternatives(a, b, condition), operands[2].as_constant
                return ways if truth is None else [ways[not truth]]
            case "min" | "max", [a, b] if self._is_order_uniform(a, b):
                return [
                    _Definition([(x if node.op == "min" else y, 1)], (), _less(x, y))
                    for x, y in ((a, b), (b, a))
                ]
        return [_Definition(parts)] if (parts := addends(node)) else []

    def _is_order_uniform(self, a: Value, b: Value) -> bool:
        """Whether all the threads agree on `a < b`, or all agree on `b < a`."""
        gaps = self.cases([(a, 1), (b, -1)])
        signs = (
            [affine.is_negative(affine.scale(gap, n), self._shape) for gap in gaps] for n in (1, -1)
        )
        return any(not affine.function_of(*each).dependences for each in signs)

    def _quotient(self, dividend: Value, divisor: Value) -> list[_Definition]:
        """`(base + t) / 4` is `base / 4 + t / 4`, if the uniform `base` is a multiple of 4."""
        a, by = self._value(dividend), self._value(divisor).as_constant
        if not by or by < 0 or a.opaque or a.excess or a.step % by:
            return []
        own = a._replace(constant=a.constant % by, step=0)
        base = ("base", formula(dividend), by), AffineValue(a.constant // by, a.step // by), 1
        return [_Definition([], (base, ((own, by), affine.divide(own, by, self._shape), 1)))]

    def _remainder(self, node: Node, a: Value, divisor: AffineValue) -> list[_Definition]:
        """`a % b` is `a - a / b * b`. That helps only if the quotient is uniform."""
        quotient = affine.quotient(self._value(a), divisor, self._shape)
        rounded = ("rounded", node), affine.multiply(quotient, divisor), -1
        return [] if quotient.dependences else [_Definition([(a, 1)], (rounded,))]

    def _phi(self, phi: Node) -> list[_Definition]:
        """A loop's counter is its start plus a multiple of its step, if that step is uniform."""
        starts, steps = dict[Value, None](), AffineValue()
        for value, predecessor in zip(phi.operands, phi.block.predecessors, strict=True):
            if isinstance(value, Node) and (
                value not in self._evaluated or value.op == "undefined"
            ):
                continue
            if predecessor.order < phi.block.order:
                starts[value] = None
                continue
            for leaves in self._expand(_Definition([(value, 1), (phi, -1)]), phi):
                step = _total(leaves)
                if step.dependences or any(key is phi for key, _, _ in leaves):
                    return []
                steps = affine.add(steps, affine.multiply(affine.UNIFORM, step))
        return [_Definition([(start, 1)], ((("steps", phi), steps, 1),)) for start in starts]


def is_integer(node: Node) -> bool:
    """Whether the instruction takes and gives whole numbers or predicates."""
    return node.form.source.kind not in "fx" and node.form.type.kind not in "fx"


def _alternatives(a: Value, b: Value, condition: Value) -> list[_Definition]:
    """The two values of a select. One that is chosen when `r == 0` may have any multiple of `r`.

    So `r ? b - r : 0` becomes a choice between `b - r` and `-r`, and `r` can cancel in both.
    """
    ways: list[Terms] = [[(a, 1)], [(b, 1)]]
    key: Hashable = condition
    holds = True  # whether the condition holds where the one that `key` names does
    match condition:
        case Node(op="setp", operands=[x, y], form=form) if is_integer(condition):
            for word in form.mode & ORDERINGS.keys():
                sign, bias = ORDERINGS[word]
                key, holds = (x, y) if (sign > 0) != bool(bias) else (y, x), not bias
            if y == 0 and form.mode & {"eq", "ne"}:
                factor = summed((a, 1), (b, -1)).get(formula(x), 0)
                ways["ne" in form.mode].append((x, factor if "ne" in form.mode else -factor))
    return [
        _Definition(ways[0], (), ((key, holds),)),
        _Definition(ways[1], (), ((key, not holds),)),
    ]


def _less(a: Value, b: Value) -> Choices:
    return ((a, b), True), ((b, a), False)


def _scaled(way: _Definition, factor: int) -> _Definition:
    leaves = tuple((key, value, n * factor) for key, value, n in way.leaves)
    return _Definition([(value, n * factor) for value, n in way.terms], leaves, way.choices)


def _both(a: _Definition, b: _Definition) -> _Definition:
    return _Definition(a.terms + b.terms, a.leaves + b.leaves, a.choices + b.choices)


def _total(leaves: Iterable[Leaf]) -> AffineValue:
    """Adds up the leaves. Nodes that are computed in the same way count as one."""
    factors, values = Counter[Hashable](), {}
    for key, value, factor in leaves:
        key = formula(key, DEEPEST_SUM) if isinstance(key, Node) else key
        factors[key] += factor
        values[key] = value
    scaled = (affine.scale(values[key], factor) for key, factor in factors.items())
    return reduce(affine.add, scaled, AffineValue())

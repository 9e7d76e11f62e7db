"""Whether two accesses to one array can touch the same bytes, in any two threads of a launch.

Kernels often keep several things in one allocation, such as an input in `x[0..n)` and an output in
`x[n..2n)`, or two members of each structure. Here an address is a sum of terms, each with a factor.
A *fixed* term, such as `n`, is the same throughout the launch, and the other terms *vary*.
"""

import math
from collections import Counter
from collections.abc import Hashable, Iterator
from enum import IntEnum
from typing import NamedTuple

from hazardbook.check.analyses.kernel import Kernel
from hazardbook.check.analyses.thread_facts import conditions_of, relation_of
from hazardbook.emulator.threads import MOST_THREADS, WARP
from hazardbook.ir.addresses import LinearSum, addends, formula
from hazardbook.ir.flow import Block
from hazardbook.ir.ssa import Node, Value, slice_of

DEEPEST = 40  # how many instructions back an address is followed
VARYING = ("tid", "ctaid", "cluster", "lane", "warp", "phi", "own", "atomic", "timing", "unknown")


class Overlap(IntEnum):
    """How sure it is that two accesses meet."""

    NEVER = 0
    POSSIBLE = 1  # it depends on the arguments, on the data, or on the size of the launch
    LIKELY = 2  # they meet even in a small launch


class _Steps(NamedTuple):
    """The term for what a phi adds to its first value, as a loop's later passes do."""

    block: Block  # of the phi
    term: Hashable


class _Index(NamedTuple):
    """A value as a sum, in parts."""

    constant: int
    fixed: LinearSum
    varying: LinearSum


class Overlaps:
    """Compares the accesses of one kernel. No index is taken to be negative, or to overflow."""

    def __init__(self, kernel: Kernel) -> None:
        self._kernel, self._bases = kernel, kernel.addresses.bases(kernel.code.accesses)
        self._sums: dict[Node, LinearSum] = {}
        self._first_values: dict[Node, LinearSum] = {}  # of each phi
        self._indices: dict[Value, _Index] = {}
        self._made_of: dict[Hashable, set[str]] = {}  # the kinds of instruction behind each term
        self._sources: dict[Hashable, list[Node]] = {}  # of each term: itself, or its two factors

    def between(self, one: Node, other: Node) -> Overlap:
        """Give it two accesses that have a base in common."""
        a, b = self._address(one), self._address(other)
        widths = _width(one), _width(other)
        if all(widths) and (self._ends_before(one, b) or self._ends_before(other, a)):
            return Overlap.NEVER
        if a.fixed == b.fixed and all(widths) and self._are_apart(a, b, *widths, small=False):
            return Overlap.NEVER
        unshared = (term for term, _ in a.varying.items() ^ b.varying.items())
        if any(self._is_data(term) or "selp" in self._made_of.get(term, ()) for term in unshared):
            return Overlap.POSSIBLE
        if min([*a.varying.values(), *b.varying.values(), 0]) < 0:
            return Overlap.LIKELY  # one counts down from the end, as in `x[n - 1 - i]`
        if a.fixed != b.fixed or self._are_apart(a, b, widths[0] or 1, widths[1] or 1, small=True):
            return Overlap.POSSIBLE
        return Overlap.LIKELY

    def element(self, access: Node) -> Hashable:
        """A key that is equal for two accesses if each thread makes both at one address."""
        constant, fixed, varying = self._address(access)
        return constant, frozenset(fixed.items()), frozenset(varying.items())

    def moves(self, access: Node) -> bool:
        """Does each loop that holds the access add something to its address in every pass?"""
        steps = {term.block for term in self._address(access).varying if isinstance(term, _Steps)}
        return all(loop.header in steps for loop in access.block.loops)

    def _ends_before(self, access: Node, other: _Index) -> bool:
        """Does a bounds check, such as `i < n`, keep the access below where the other starts?"""
        own = self._address(access)
        if any(factor < 0 or self._is_data(term) for term, factor in other.varying.items()):
            return False
        first_pass = {t: f for t, f in own.varying.items() if not isinstance(t, _Steps)}
        steps = {term.block for term in own.varying if isinstance(term, _Steps)}
        for check in self._bounds_checks(access) if first_pass else ():
            term = next(iter(first_pass))
            scale = first_pass[term] // check.varying[term] if term in check.varying else 0
            checked = {t: scale * f for t, f in check.varying.items() if not isinstance(t, _Steps)}
            if scale <= 0 or checked != first_pass:
                continue
            room = _added((other.fixed, 1), (own.fixed, -1), (check.fixed, scale))
            if steps:  # Unrolling hides the later checks. They are taken to be like the first.
                limits = [term for term in check.fixed if "parameter" in self._made_of[term]]
                room = {t: f for t, f in room.items() if "parameter" in self._made_of[t]}
                fits = bool(limits) and all(self._is_limited(block, limits) for block in steps)
            else:
                fits = other.constant - own.constant + scale * check.constant >= _width(access)
            if fits and min(room.values(), default=0) >= 0:
                return True
        return False

    def _bounds_checks(self, access: Node) -> Iterator[_Index]:
        """Sums that are at most zero where the access runs."""
        for test, holds in conditions_of(self._kernel, access):
            if (relation := relation_of(test, holds)) in ("lt", "le", "gt", "ge"):
                sign, bits = 1 if relation[0] == "l" else -1, test.form.source.bits
                a, b = (self._sum(_signed(value, bits), DEEPEST) for value in test.operands)
                yield self._parted(_added((a, sign), (b, -sign), ({1: relation[1] == "t"}, 1)))

    def _is_limited(self, block: Block, limits: list[Hashable]) -> bool:
        """Does each loop that starts at this block end by a test that involves the limits?"""
        wanted = {formula(node) for term in limits for node in self._sources[term]}
        tests = ([b.nodes[-1] for b in loop.exits] for loop in block.loops if loop.header is block)
        return all(wanted <= set(map(formula, slice_of(exits))) for exits in tests)

    def _are_apart(self, a: _Index, b: _Index, a_width: int, b_width: int, small: bool) -> bool:
        """Compares the ranges of two addresses, and then of their remainders by each factor."""
        terms = [*b.varying.items(), *((term, -factor) for term, factor in a.varying.items())]
        factors = {abs(factor) for _, factor in terms}
        for modulus in {0, math.gcd(*factors), *factors}:
            least = most = float(b.constant - a.constant)
            for term, factor in terms:
                if not modulus or factor % modulus:
                    ends = [factor * end for end in self._range(term, small)]
                    least, most = least + min(ends), most + max(ends)
            if modulus and math.isfinite(most - least):
                least, most = least % modulus, least % modulus + most - least
                if least >= a_width and most + b_width <= modulus:
                    return True
            elif not modulus and (least >= a_width or most + b_width <= 0):
                return True
        return False

    def _range(self, term: Hashable, small: bool) -> tuple[float, float]:
        """The least and the most that a term can be, in any launch or in a small one."""
        threads = self._kernel.max_threads or (WARP if small else MOST_THREADS)
        match self._sources.get(term):
            case [Node(op="tid.x" | "tid.y" | "tid.z")]:
                return 0, threads - 1
            case [Node(op="and", operands=[_, int(mask)])] if 0 <= mask < MOST_THREADS**2:
                return 0, mask
        if small:
            return 0, max(threads, WARP) - 1
        return -math.inf if self._is_data(term) else 0, math.inf

    def _is_data(self, term: Hashable) -> bool:
        return not {"load", "atomic"}.isdisjoint(self._made_of.get(term, ()))

    def _address(self, access: Node) -> _Index:
        if (value := access.operands[0]) not in self._indices:
            self._indices[value] = self._parted(self._sum(value, DEEPEST))
        index = self._indices[value]
        return index._replace(constant=index.constant + access.offset)

    def _parted(self, terms: LinearSum) -> _Index:
        terms = self._without_phis(terms, DEEPEST)
        constant = terms.pop(1, 0)
        fixed = {term: factor for term, factor in terms.items() if self._is_fixed(term)}
        return _Index(constant, fixed, {t: f for t, f in terms.items() if t not in fixed})

    def _is_fixed(self, term: Hashable) -> bool:
        return term in self._made_of and not any(
            op.startswith(VARYING) for op in self._made_of[term]
        )

    def _without_phis(self, terms: LinearSum, depth: int) -> LinearSum:
        parts = []
        for term, factor in terms.items():
            if depth and isinstance(term, Node) and term.op == "phi":
                parts.append((self._first_value(term, depth), factor))
            else:
                parts.append(({term: 1}, factor))
        return _added(*parts)

    def _first_value(self, phi: Node, depth: int) -> LinearSum:
        """A phi as its first value and its steps. One that does more than add stays as it is."""
        if phi in self._first_values:
            return self._first_values[phi]
        self._first_values[phi] = {phi: 1}
        sums = [self._sum(_signed(value, 32), DEEPEST) for value in phi.operands]
        first, steps = self._without_phis(sums[0], depth - 1), LinearSum()
        for terms, source in zip(sums[1:], phi.block.predecessors[1:], strict=True):
            if source.order >= phi.block.order:
                step = _added((terms, 1), ({phi: 1}, -1))
                is_a_step = phi not in step
            else:
                step = _added((self._without_phis(terms, depth - 1), 1), (first, -1))
                is_a_step = not any("parameter" in self._made_of.get(term, ()) for term in step)
            if not is_a_step or any(map(self._is_data, step)):
                return {phi: 1}
            for term, factor in step.items():
                key = term if isinstance(term, _Steps) else _Steps(phi.block, (term, factor))
                steps[key] = factor
        self._first_values[phi] = first | steps
        return self._first_values[phi]

    def _sum(self, value: Value, depth: int) -> LinearSum:
        if isinstance(value, int):
            return {1: value}
        if value not in self._sums:
            self._sums[value] = self._expanded(value, depth - 1) if depth else self._term(value)
        return self._sums[value]

    def _expanded(self, node: Node, depth: int) -> LinearSum:
        base = (node.operands[0], node.offset) if node.op == "parameter" else node
        if base in self._bases or node.op == "address":
            return {}
        bits = node.form.source.bits
        if node.form.type.kind == "f" or node.form.source.kind == "f":
            return self._term(node)
        if parts := addends(node):
            return _added(
                *((self._sum(_signed(p, bits), depth), _signed_number(f, bits)) for p, f in parts)
            )
        match node.op, node.operands:
            case "mul" | "mad", [Node() as a, Node() as b, *rest] if "hi" not in node.form.mode:
                added = (self._sum(_signed(value, bits), depth) for value in rest)
                return _added((self._term(a, b), 1), *((terms, 1) for terms in added))
            case "xor", [a, int(flipped)] if flipped > 0:  # its lowest bits stay zero
                common = math.gcd(flipped, *self._sum(a, depth).values())
                return _added((self._term(node), common & -common))
            case "or", [a, b]:  # as compilers write a sum with no carry
                one, other = self._sum(a, depth), self._sum(b, depth)
                if self._fits_below(one, other) or self._fits_below(other, one):
                    return _added((one, 1), (other, 1))
        return self._term(node)

    def _fits_below(self, low: LinearSum, high: LinearSum) -> bool:
        """Does `low` use only bits that are always zero in `high`?"""
        if min(low.values(), default=0) < 0:
            return False
        most = sum(f * (1 if term == 1 else self._range(term, False)[1]) for term, f in low.items())
        common = math.gcd(*high.values())
        return most < common & -common

    def _term(self, *factors: Node) -> LinearSum:
        term = formula(factors[0]) if len(factors) == 1 else frozenset(map(formula, factors))
        if term not in self._sources:
            self._sources[term] = list(factors)
            self._made_of[term] = {node.op for node in slice_of(factors)}
        return {term: 1}


def _added(*parts: tuple[LinearSum, int]) -> LinearSum:
    """The sum of these sums, each times its factor."""
    total = Counter[Hashable]()
    for terms, times in parts:
        total.update({term: times * factor for term, factor in terms.items()})
    return {term: factor for term, factor in total.items() if factor}


def _signed(value: Value, bits: int) -> Value:
    return _signed_number(value, bits) if isinstance(value, int) else value


def _signed_number(number: int, bits: int) -> int:
    return number - (1 << bits) if number >> bits - 1 == 1 else number


def _width(access: Node) -> int:
    """In bytes, or 0 if it is not known."""
    size = access.operands[1] if access.op == "copy" else access.access.width
    return size if isinstance(size, int) else 0

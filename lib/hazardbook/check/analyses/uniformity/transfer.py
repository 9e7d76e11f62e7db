"""The transfer functions of the uniformity analysis: an instruction's value from its operands'."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import reduce

from hazardbook.check.analyses.uniformity import affine
from hazardbook.check.analyses.uniformity.affine import (
    ANY_TID,
    LANE_BITS,
    LOST,
    TID_YZ,
    TIMING,
    UNIFORM,
    AffineValue,
    depending_on,
    function_of,
)
from hazardbook.check.analyses.uniformity.division import as_division, remainders_of, without_bias
from hazardbook.check.analyses.uniformity.packed_predicates import selection_of_bit
from hazardbook.check.analyses.uniformity.rewriting import ORDERINGS, Rewriter, Terms, is_integer
from hazardbook.check.analyses.uniformity.thread_layout import WARP, ThreadLayout
from hazardbook.ir.addresses import Addresses
from hazardbook.ir.dominators import DominatorTree, is_branch_arm
from hazardbook.ir.effects import Access, Barrier, WarpOperation
from hazardbook.ir.flow import Block
from hazardbook.ir.ssa import Node, Value

HIGH_BITS = -(2**16)  # no thread's index reaches these
COMMUTATIVE = ("add", "mul", "min", "max", "and", "or", "xor")


class TransferFunctions:
    """Evaluates one node at a time, from the abstract values that have been found so far.

    `redundant` holds the phis and selects whose alternatives are all the same value.
    """

    def __init__(
        self,
        addresses: Addresses,
        dominators: DominatorTree,
        layout: ThreadLayout,
        redundant: set[Node],
    ) -> None:
        self._addresses, self._dominators, self._layout = addresses, dominators, layout
        self._redundant, self._guards = redundant, dict[Node, list[tuple[Block, Value, bool]]]()
        # The caller fills in these two. The second has the dependences that come by control flow.
        self.values: dict[Value, AffineValue] = {}
        self.sync_dependences: defaultdict[Node, int] = defaultdict(int)
        # The nodes whose value was found by looking further back than their own operands.
        self.non_local: set[Node] = set()

    def evaluate(self, node: Node) -> AffineValue | None:
        """The node's abstract value, or None for a phi with no operand that is known yet."""
        if node.op == "phi":
            merged = None
            for value, predecessor in zip(node.operands, node.block.predecessors, strict=True):
                # The others have not been visited yet, or were never written on that path.
                if isinstance(value, int) or (value in self.values and value.op != "undefined"):
                    incoming = self._value(value, predecessor)
                    merged = affine.join(merged, incoming) if merged else incoming
            return merged
        if node in self._layout.arguments:
            return AffineValue(self._layout.arguments[node])
        inputs = [self._value(value, node.block) for value in node.operands]
        effect = node.effect
        if node.op in ("own", "atomic", "matrix"):
            return depending_on(self._layout.thread_bits)
        if node.op in ("timing", "unknown", "phase", "activemask"):
            return depending_on(LOST if node.op == "unknown" else TIMING)
        if isinstance(effect, Access):
            # A uniform address gives a uniform value, unless the load may race with a write or
            # reads local memory, of which each thread has its own.
            is_local = self._addresses.space(node) == "local"
            return depending_on(inputs[0].dependences | TIMING * effect.strong | LOST * is_local)
        if isinstance(effect, Barrier):
            return depending_on(TIMING if node.operands[1] else 0)
        if isinstance(effect, WarpOperation):
            return self._warp_operation(effect, *inputs)
        if not inputs:
            return self._special_register(node.op)
        if node.op in COMMUTATIVE and (lanes := _butterfly_mask(node)) is not None:
            return _butterfly_step(function_of(*inputs), self._value(lanes, node.block))
        if not is_integer(node):
            return function_of(*inputs)
        if division := as_division(node):
            return self._quotient(node, *division)
        return self._arithmetic(node, *inputs) or function_of(*inputs)

    def _value(self, value: Value, block: Block) -> AffineValue:
        """The abstract value as it is seen in `block`, where a guard may have said more of it."""
        if isinstance(value, int):
            return AffineValue(value)
        if (found := self.values.get(value, UNIFORM)) != UNIFORM:
            return found
        if value not in self._guards:
            self._guards[value] = list(_tests_of_remainders(value))
        step = 1
        for arm, operand, is_mask in self._guards[value]:
            divisor = AffineValue(operand) if isinstance(operand, int) else self.values.get(operand)
            if divisor and not divisor.dependences and self._dominators.dominates(arm, block):
                unit = math.gcd(divisor.constant + is_mask, divisor.step)
                # A mask takes a remainder only if it is 1 less than a power of two.
                step = math.lcm(step, (unit & -unit if is_mask else unit) or 1)
        return AffineValue(step=step)

    def _of_sum(
        self, node: Node, terms: Terms, operation: Callable[[AffineValue], AffineValue]
    ) -> AffineValue:
        """The result of an operation on a sum, which is rewritten if that makes it uniform."""
        values = [self._value(value, node.block) for value, _ in terms]
        scaled = (affine.scale(value, n) for value, (_, n) in zip(values, terms, strict=True))
        plain = operation(reduce(affine.add, scaled))
        if not (plain.dependences and _may_gain_by_rewriting(terms, values)):
            return plain
        rewriter = Rewriter(
            lambda value: self._value(value, node.block),
            self.values,
            self.sync_dependences,
            self._layout.extents,
        )
        results = [operation(case) for case in rewriter.cases(terms)]
        if any(result.dependences for result in results):
            return plain
        self.non_local.add(node)
        return reduce(affine.join, results)

    def _quotient(self, node: Node, dividend: Value, divisor: Value) -> AffineValue:
        if dividend not in node.operands:
            self.non_local.add(node)
        by, shape = self._value(divisor, node.block), self._layout.extents
        return self._of_sum(node, [(dividend, 1)], lambda a: affine.quotient(a, by, shape))

    def _special_register(self, name: str) -> AffineValue:
        layout = self._layout
        if name.startswith(("tid.", "ntid.")):
            size = layout.extents[axis := "xyz".index(name[-1])]
            if name.startswith("ntid"):
                return AffineValue(size) if layout.shape else AffineValue(step=1 if axis else WARP)
            if size == 1:
                return AffineValue(0)
            coefficients = tuple(int(n == axis) for n in range(3))
            dependences = TID_YZ if axis else layout.x_bits
            return AffineValue(coefficients=coefficients, dependences=dependences)
        if name.startswith("lane"):
            return depending_on(layout.thread_bits & LANE_BITS or layout.thread_bits)
        return depending_on(layout.thread_bits & ~LANE_BITS) if name == "warpid" else UNIFORM

    def _warp_operation(
        self, operation: WarpOperation, mask: AffineValue, *inputs: AffineValue
    ) -> AffineValue:
        mask = mask if operation.keeps_its_mask else UNIFORM
        if operation.kind == "elect":
            return function_of(mask)
        data, *lane = inputs or [UNIFORM]
        is_one_warp = self._layout.is_one_warp
        lanes = ANY_TID if is_one_warp else LANE_BITS
        if operation.kind in ("vote", "reduce"):
            return depending_on(data.dependences & ~lanes | mask.dependences * (not is_one_warp))
        if operation.how == "idx" and data.dependences:
            clamp = lane[1].as_constant
            segments = LANE_BITS if clamp is None else clamp >> 8 & LANE_BITS
            return depending_on(data.dependences & (~lanes | segments) | lane[0].dependences)
        if data.dependences & lanes and operation.how in ("up", "down"):
            own_lane = LANE_BITS & self._layout.thread_bits
            return depending_on(function_of(*inputs).dependences | own_lane)
        return function_of(*inputs) if data.dependences else UNIFORM

    def _arithmetic(
        self,
        node: Node,
        a: AffineValue,
        b: AffineValue | None = None,
        c: AffineValue | None = None,
        *_: AffineValue,
    ) -> AffineValue | None:
        """The value of an integer instruction, or None if it has no affine form."""
        op, form, shape = node.op, node.form, self._layout.extents
        if b is None:
            if op == "not" and form.type.kind == "pred" and a.as_constant is not None:
                return AffineValue(int(not a.as_constant))
            is_byte = min(form.type.bits, form.source.bits) <= 8
            if op in ("not", "neg") and not is_byte:
                return affine.subtract(AffineValue(-(op == "not")), a)
            if op == "abs" and a.bounds(shape)[0] >= 0 and not a.step:
                return a
            return a if op in ("cvt", "branch") and not is_byte else None
        first, second = node.operands[:2]
        if op in COMMUTATIVE and a.as_constant is not None:
            a, b, first, second = b, a, second, first
        constant = b.as_constant or 0
        match op:
            case "part" if b.as_constant == 0 and form.type.bits >= 32:
                return a
            case "pack" if form.source.bits >= 32 and (a.dependences or not b.dependences):
                return affine.add(a, AffineValue(step=0 if b.as_constant == 0 else 2**32))
            case "add" if a.step and (unbiased := without_bias(node)):
                return self._value(unbiased, node.block)  # an index is taken not to be negative
            case "sub" if remainder := self._signed_remainder(node, a):
                return remainder
            case "add" | "sub" if a.dependences and b.dependences:
                terms = [(first, 1), (second, 1 if op == "add" else -1)]
                return self._of_sum(node, terms, lambda total: total)
            case "add" | "sub":
                return affine.add(a, b) if op == "add" else affine.subtract(a, b)
            case "mul" | "mad" if "hi" not in form.mode:
                return affine.add(affine.multiply(a, b), c or AffineValue())
            case "shl" if 0 < constant < 32:
                return affine.scale(a, 1 << constant)
            case "shr" if 0 < constant < 64:
                return self._quotient(node, first, 1 << constant)
            case "and" | "or" if form.type.kind == "pred":
                if b.as_constant is None:
                    return None
                return b if bool(b.as_constant) == (op == "or") else a
            case "and" if constant:
                is_bit_test = a.opaque and constant.bit_count() == 1
                bit = self._packed_predicate(node, first, constant) if is_bit_test else None
                return bit or self._of_sum(
                    node, [(first, 1)], lambda value: affine.bitwise_and(value, constant, shape)
                )
            case "xor" if 0 < constant < 2**16 and form.type.kind != "pred":
                return affine.bitwise_xor(a, constant, shape)
            case "rem" if constant > 1 and not constant & (constant - 1):
                return affine.bitwise_and(a, constant - 1, shape)
            case "bfe" if c and c.as_constant and 0 <= constant < 32 and 0 < c.as_constant < 32:
                field = (1 << c.as_constant) - 1 << constant
                return function_of(affine.bitwise_and(a, field, shape))
            case "or" if not (a.opaque or b.opaque):
                return affine.bitwise_or(a, b, shape)
            case "selp" if c and c.as_constant is not None:
                return a if c.as_constant else b
            case "selp" if c and (not c.dependences or node in self._redundant):
                return affine.join(a, b)
            case "min" | "max":
                return affine.extreme(a, b, op == "min", shape)
            case "setp" if c is None:
                return self._comparison(node, a, b)
        return None

    def _packed_predicate(self, node: Node, register: Value, bit: int) -> AffineValue | None:
        if not (selection := selection_of_bit(register, bit)):
            return None
        self.non_local.add(node)
        if selection.op == "phi":
            return depending_on(self.sync_dependences.get(selection, 0))
        return function_of(self._value(selection.operands[2], node.block))

    def _signed_remainder(self, node: Node, a: AffineValue) -> AffineValue | None:
        """A signed `a % 32` is compiled as `a - (a & -32)`, where the mask may lack high bits."""
        match node.operands[1]:
            case Node(op="and", operands=[dividend, int(mask)]):
                mask |= HIGH_BITS
                is_remainder = not ~mask & -mask and self._value(dividend, node.block) == a
                if is_remainder and not (a.opaque or a.excess):
                    return affine.bitwise_and(a, ~mask, self._layout.extents)
        return None

    def _comparison(self, node: Node, a: AffineValue, b: AffineValue) -> AffineValue | None:
        mode, shape, (first, second) = node.form.mode, self._layout.extents, node.operands
        if "eq" in mode or "ne" in mode:
            terms = [(first, 1), (second, -1)]
            equal = self._of_sum(node, terms, lambda gap: affine.is_zero(gap, shape))
            return equal if "eq" in mode else affine.subtract(AffineValue(1), equal)
        if not (ordering := next((ORDERINGS[word] for word in mode & ORDERINGS.keys()), None)):
            return None

        def is_negative(*terms: tuple[Value, int]) -> AffineValue:
            return self._of_sum(node, list(terms), lambda total: affine.is_negative(total, shape))

        sign, bias = ordering
        result = is_negative((first, sign), (second, -sign), (bias, 1))
        if node.form.source.kind != "u":
            return result
        # In an unsigned comparison a negative number is a huge one. Compilers test a range so.
        # Where terms cancel, the two sides are more likely addresses in one array.
        cancels = not result.dependences and node in self.non_local
        sides = [(first, a), (second, b)]
        signs = [is_negative((v, 1)) for v, x in sides if not cancels or x.bounds(shape)[0] < 0]
        if any(sign.as_constant == 1 for sign in signs):
            return None
        return function_of(result, *signs) if any(s.dependences for s in signs) else result


def _may_gain_by_rewriting(terms: Terms, values: list[AffineValue]) -> bool:
    """Not if the terms are known exactly, or if the only divergent one is opaque and is no sum."""
    divergent = [(term, v) for (term, _), v in zip(terms, values, strict=True) if v.dependences]
    match divergent:
        case [(Node() as term, AffineValue(opaque=True))]:
            return term.op in ("add", "sub", "cvt", "part", "pack")
    return any(value.step or value.excess for value in values)


def _butterfly_step(combined: AffineValue, mask: AffineValue) -> AffineValue:
    """Two lanes that swap values and combine them get the same result."""
    if mask.as_constant is None:  # a loop of such steps, which most likely covers the whole warp
        return depending_on(combined.dependences & ~LANE_BITS | TIMING)
    if mask.as_constant in (1, 2, 4, 8, 16):
        return depending_on(combined.dependences & ~mask.as_constant)
    return combined


def _butterfly_mask(node: Node) -> Value | None:
    """The `mask`, if the node is a step of a reduction such as `v + shuffle_xor(v, mask)`."""
    if len(node.operands) != 2:
        return None
    for own, other in (node.operands, node.operands[::-1]):
        if shuffle := _shuffle_xor(other):
            source, mask = shuffle
            if source is own:
                return mask
    return None


def _shuffle_xor(value: Value) -> tuple[Value, Value] | None:
    """The source and the lane mask, if the value is the result of a `shuffle_xor`."""
    match value:
        case Node(effect=WarpOperation(how="bfly"), operands=[_, source, mask, _]):
            return source, mask
        case Node(op="pack", operands=[low, high]):  # a 64-bit value is shuffled in two halves
            match _shuffle_xor(low), _shuffle_xor(high):
                case (Node(op="part") as a, mask), (Node(op="part") as b, same) if mask == same:
                    return (a.operands[0], mask) if a.operands[0] is b.operands[0] else None
    return None


def _tests_of_remainders(value: Node) -> Iterator[tuple[Block, Value, bool]]:
    """For each branch on `value % n == 0`: the arm where that holds, and `n` or its mask."""
    for rest, divisor, is_mask in remainders_of(value):
        for test in rest.users:
            if test.op == "setp" and test.operands == [rest, 0] and test.form.mode & {"eq", "ne"}:
                for arm in _arms_where(test, "eq" in test.form.mode):
                    yield arm, divisor, is_mask


def _arms_where(predicate: Node, holds: bool) -> Iterator[Block]:
    """The blocks that a branch leads to only where the predicate has this value."""
    for user in predicate.users:
        if user.op == "branch" and is_branch_arm(arm := user.block.targets[not holds]):
            yield arm
        elif user.op in ("not", "and" if holds else "or"):
            yield from _arms_where(user, holds != (user.op == "not"))

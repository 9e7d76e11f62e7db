"""Offsets into global memory that are computed in 32 bits, and that a large launch wraps round.

Three forms are looked for. One is a product, such as `row * width`, of an index and a size that the
caller gives. Another is the step of a grid-stride loop, which can pass the largest `int` although
the loop's bound does not. The last is a thread's place in the grid, where it is compared with a
size of 64 bits.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

from hazardbook.check.analyses.kernel import Kernel
from hazardbook.check.search.arguments import BLOCK_INDICES, ingredients
from hazardbook.check.search.slicing import field_of
from hazardbook.emulator.threads import LARGEST_GRID, MOST_THREADS
from hazardbook.ir.flow import reachable
from hazardbook.ir.ssa import Node, Value
from hazardbook.ir.waits import GLOBAL
from hazardbook.launches import KnownLaunch

LIMIT = 2**31
LONG_ROW = 2**14  # elements. Rows of a fixed length that is shorter wrap only in a very large grid
# Compilers write `or` for a sum whose parts have no bit in common.
SUMS = frozenset(("add", "or", "sub", "mad", "mul", "shl", "phi", "cvt", "cvta"))
SPLITS = frozenset(("div", "rem", "shr"))  # which take an index of 32 bits apart
PRODUCT = (
    "this offset is a product in 32 bits, so it wraps round in an array of over 2^31 elements, or "
    "2^32 if it is unsigned. Convert a factor to size_t before multiplying, or have the caller "
    "refuse such an array."
)
STEP = (
    "this loop counts in 32 bits. If its bound is within one step of the largest such number, the "
    "last step wraps round, and the loop goes on outside the array. Count in 64 bits, or have the "
    "caller keep the size below that."
)
PLACE = (
    "this index is computed in 32 bits, but is compared with a size of 64 bits, so it wraps round "
    "before it reaches a large size. Convert blockIdx.x to size_t before multiplying, and keep the "
    "index in 64 bits."
)


class NarrowOffset(NamedTuple):
    """The instruction whose result can wrap, and a finding's message about it."""

    node: Node
    explanation: str


def find_narrow_offset(kernel: Kernel) -> NarrowOffset | None:
    """The first in the kernel, since a kernel that has one most often has many."""
    in_reach = (n for n in kernel.code.accesses if n.access.space in ("global", "generic"))
    by_address = {node.operands[0]: node for node in in_reach}
    accesses = (n for n in by_address.values() if kernel.addresses.space(n) in GLOBAL)
    sums = ingredients((node.operands[0] for node in accesses), lambda node: node.op in SUMS)
    narrow = {node for node in sums if node.form.type.bits == 32 and node.op in SUMS}
    narrow |= {node for node in sums if node.op == "phi" and narrow.intersection(node.inputs)}
    bounds = [_Bounds(kernel, launch) for launch in kernel.launches]
    for node in sorted(narrow, key=lambda node: node.rank):
        if node.op == "phi" and _is_a_grid_stride(node):
            sizes = [n for n in _limits(node) if isinstance(n, Node) and n.op == "parameter"]
            if any(each.most(size) >= LIMIT - 1 for size in sizes for each in bounds):
                return NarrowOffset(next(n for n in node.inputs if n.rank > node.rank), STEP)
        is_unguarded = _is_rows_times_length(node) and not _is_tested(node, narrow)
        if is_unguarded and any(each.most(node) >= LIMIT for each in bounds):
            return NarrowOffset(node, PRODUCT)
        for size in _long_sizes(kernel, node):
            if any(min(each.most(node), each.most(size)) >= LIMIT - 1 for each in bounds):
                return NarrowOffset(node, PLACE)
    return None


def _is_rows_times_length(node: Node) -> bool:
    if node.op not in ("mul", "mad", "shl") or "hi" in node.form.mode:
        return False
    a, b = node.operands[:2]
    length = 1 << b if node.op == "shl" and isinstance(b, int) and 0 <= b < 32 else b
    if isinstance(length, int) and length < LONG_ROW:
        return False
    ops = [{"div" if "hi" in n.form.mode else n.op for n in ingredients([v])} for v in (a, b)]
    if (ops[0] | ops[1]) & SPLITS:
        return False
    if isinstance(length, int):
        return bool(ops[0] & BLOCK_INDICES)
    return node.op != "shl" and any(
        index & {*BLOCK_INDICES, "load"}
        and "parameter" in size
        and not size & {*BLOCK_INDICES, "load"}
        for index, size in (ops, ops[::-1])
    )


def _is_tested(product: Node, narrow: set[Node]) -> bool:
    """An offset that is compared with a size of 32 bits is meant to be no larger than that."""
    offsets = reachable([product], lambda node: narrow.intersection(node.users))
    tests = (user for node in offsets for user in node.users if user.op in ("setp", "min"))
    return any(each.op == "parameter" for test in tests for each in test.inputs)


def _long_sizes(kernel: Kernel, node: Node) -> Iterator[Node]:
    """The arguments of 64 bits with which `blockIdx.x * blockDim.x + ...` is compared."""
    is_a_place = node.op in ("mul", "mad") and {n.op for n in node.inputs} >= {"ctaid.x", "ntid.x"}
    if is_a_place and "wide" not in node.form.mode:
        indices = reachable([node], lambda n: (u for u in n.users if u.op in ("add", "cvt")))
        for test in (user for index in indices for user in index.users if user.op == "setp"):
            yield from (n for n in test.inputs if n.form.type.bits == 64 and _is_given(kernel, n))


def _is_given(kernel: Kernel, node: Node) -> bool:
    """Is it an argument? A `__grid_constant__` one may be read with an ordinary load."""
    return node.op == "parameter" or (node.op == "load" and kernel.addresses.space(node) == "param")


def _is_a_grid_stride(phi: Node) -> bool:
    steps = [each for each in phi.inputs if each.op in ("add", "mad") and phi in each.inputs]
    strides = (each for step in steps for each in step.inputs if each is not phi)
    return any(node.op == "nctaid.x" for node in ingredients(strides))


def _limits(phi: Node) -> Iterator[Value]:
    """What a loop's counter is compared with."""
    for counter in (phi, *(each for each in phi.inputs if each.rank > phi.rank)):
        for test in (user for user in counter.users if user.op == "setp"):
            yield from (each for each in test.operands[:2] if each is not counter)


class _Bounds:
    """The largest values that integers can have in one launch, of which some parts are known."""

    def __init__(self, kernel: Kernel, launch: KnownLaunch) -> None:
        self._kernel, self._launch = kernel, launch
        self._known: dict[Node, float] = {}

    def most(self, value: Value) -> float:
        if isinstance(value, int):
            return abs(value)
        if value not in self._known:
            self._known[value] = LIMIT - 1  # while it is worked out, in case it is in a cycle
            self._known[value] = self._of(value) if len(self._known) < 100 else LIMIT - 1
        return self._known[value]

    def _of(self, node: Node) -> float:
        name, _, axis = node.op.partition(".")
        launch, n = self._launch, "xyz".find(axis)
        match name:
            case "tid" | "ntid":
                return launch.block[n] if launch.block else MOST_THREADS
            case "ctaid" | "nctaid":
                return (launch.grid or LARGEST_GRID)[n]
            case "parameter":
                field = field_of(node, self._kernel.parameters)
                known = launch.arguments[field.number :][:1] if field else ()
                if field and known and known[0]:
                    bits = known[0].value[field.offset :][: node.form.type.bits // 8]
                    return abs(int.from_bytes(bits, "little", signed=True))
            case "phi" if limits := [*_limits(node)]:
                return max(map(self.most, limits))
            case "add" | "sub" | "mul" | "mad" | "shl" | "cvt":
                a, b, c = (*map(self.most, node.operands), 0, 0)[:3]
                total = (
                    a * 2 ** min(b, 32) if name == "shl" else a * b + c if name[0] == "m" else a + b
                )
                return min(total, *self._tested_below(node))
        return LIMIT - 1

    def _tested_below(self, node: Node) -> list[float]:
        """An index that is compared with a size is taken to be used only where it is smaller."""
        tests = (user for user in node.users if user.op == "setp")
        sizes = (each for test in tests for each in test.inputs if each.op == "parameter")
        return [math.inf, *map(self.most, sizes)]

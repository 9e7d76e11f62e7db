"""What is known to hold when a thread runs an instruction, from the branches that lead to it.

The control-flow graph has paths that no thread takes. In

    if (threadIdx.x < 32) __threadfence();
    if (threadIdx.x == 0) *flag = 1;

one path reaches the flag without the fence, but the condition on the flag rules that path out.
"""

from collections.abc import Hashable, Iterator

import numpy as np

from hazardbook.check.analyses.kernel import Kernel
from hazardbook.emulator.arithmetic import Bits, operation
from hazardbook.emulator.threads import MOST_THREADS, WARP, Mask
from hazardbook.ir.addresses import formula
from hazardbook.ir.flow import Block
from hazardbook.ir.ssa import Node, Value

DEEPEST = 12  # how many instructions back a condition is followed
UNSIGNED = {"lo": "lt", "ls": "le", "hi": "gt", "hs": "ge"}
OPPOSITE = {"eq": "ne", "ne": "eq", "lt": "ge", "ge": "lt", "gt": "le", "le": "gt"}
Condition = tuple[Node, bool]  # a predicate, and the value that it has


def conditions_of(kernel: Kernel, node: Node) -> Iterator[Condition]:
    """The conditions under which an instruction runs. `a && b` counts as two."""
    pending = [
        (branch.operands[0], arm is branch.block.targets[0])
        for branch, arm in kernel.dominators.conditions(node.block)
        if branch.op == "branch"
    ]
    pending += [] if node.guard is None else [(node.guard, True)]
    seen = set()
    for test, holds in pending:  # which grows
        if isinstance(test, Node) and test not in seen:
            seen.add(test)
            if test.op == "not" or test.op == ("and" if holds else "or"):
                pending += [(part, holds != (test.op == "not")) for part in test.operands]
            else:
                yield test, holds


def relation_of(test: Node, holds: bool) -> str:
    """For a comparison of two integers: which of eq, ne, lt, le, gt and ge is true. Else ""."""
    if test.op != "setp" or len(test.operands) != 2 or test.form.source.kind not in "bsu":
        return ""
    words = (UNSIGNED.get(word, word) for word in test.form.mode)
    relation = next((word for word in words if word in OPPOSITE), "")
    return relation if holds else OPPOSITE.get(relation, "")


class PathFacts:
    """The conditions under which one instruction runs, and what follows from them.

    `threads` has the values of `threadIdx.x` that meet them. A block whose shape is not stated is
    taken to be as large as it can be.
    """

    def __init__(self, kernel: Kernel, node: Node) -> None:
        self._kernel = kernel
        width = kernel.shape[0] if kernel.shape else kernel.max_threads or MOST_THREADS
        self._registers = {"tid.x": np.arange(width), "ntid.x": np.int64(width)}
        if not has_rows(kernel):
            self._registers["laneid"] = np.arange(width) % WARP
        self.threads: Mask = np.ones(width, bool)
        self._truths: dict[Hashable, bool] = {}
        self._equals: dict[Hashable, Value] = {}
        self._values: dict[Node, Bits | None] = {}
        for test, holds in conditions_of(kernel, node):
            self._assume(test, holds)

    def equal_to(self, value: Node) -> Hashable | None:
        """The formula of what a condition has found the value to be, if one has."""
        other = self._equals.get(formula(value))
        return None if other is None else formula(other)

    def suppose(self, value: Value, other: Value) -> None:
        """Also take these two to be equal."""
        if not isinstance(value, Node):
            return
        if isinstance(other, int) and (bits := self._value(value)) is not None and bits.ndim:
            self._keep((bits ^ other) & 0xFFFFFFFF == 0)
        elif other == 0 and value.op == "or":  # as compilers write `a == 0 && b == 0`
            for part in value.operands:
                self.suppose(part, 0)
        else:
            self._equals[formula(value)] = other
            self._values.clear()

    def allows(self, source: Block, target: Block, *, any_thread: bool = False) -> bool:
        """Can the thread go from one block to the next? `any_thread` forgets its index."""
        if not (branch := source.branch) or branch.op != "branch":
            return True
        truth = self._truth(branch.operands[0], self.threads | any_thread, DEEPEST)
        return truth is None or target is source.targets[not truth]

    def excludes(self, node: Node) -> bool:
        """Is the thread sure not to run this other instruction?"""
        conditions = conditions_of(self._kernel, node)
        return any(
            self._truth(test, self.threads, DEEPEST) == (not holds) for test, holds in conditions
        )

    def _assume(self, test: Node, holds: bool) -> None:
        if (bits := self._value(test)) is not None and bits.ndim:
            return self._keep((bits != 0) == holds)
        key, is_negated = _key(test)
        self._truths[key] = holds != is_negated
        if relation_of(test, holds) == "eq":
            self.suppose(*test.operands)
            self.suppose(*test.operands[::-1])

    def _keep(self, threads: Mask) -> None:
        if (both := self.threads & threads).any():  # else the guess at the block's size is wrong
            self.threads = both

    def _truth(self, test: Value, threads: Mask, depth: int) -> bool | None:
        if isinstance(test, int):
            return bool(test)
        key, is_negated = _key(test)
        if key in self._truths:
            return self._truths[key] != is_negated
        if (bits := self._value(test)) is not None:
            held = np.broadcast_to(bits != 0, len(threads))[threads]
            return True if held.all() else None if held.any() else False
        if not depth or test.op not in ("not", "and", "or"):
            return None
        parts = {self._truth(part, threads, depth - 1) for part in test.operands}
        if test.op == "not":
            return None if None in parts else False in parts
        decisive = test.op == "or"
        return decisive if decisive in parts else None if None in parts else not decisive

    def _value(self, value: Value, depth: int = DEEPEST) -> Bits | None:
        """What it is for each `threadIdx.x`, if nothing else that is unknown has a part in it."""
        if isinstance(value, int):
            return np.int64(value)
        if value not in self._values:
            self._values[value] = self._computed(value, depth) if depth else None
        return self._values[value]

    def _computed(self, node: Node, depth: int) -> Bits | None:
        if self._equals and isinstance(number := self._equals.get(formula(node)), int):
            return np.int64(number)
        if node.effect or not node.operands or node.op in ("phi", "parameter"):
            return self._registers.get(node.op)
        operands = []
        for operand in node.operands:
            if (bits := self._value(operand, depth - 1)) is None:
                return None
            operands.append(bits)
        with np.errstate(all="ignore"):
            return compute(*operands) if (compute := operation(node.form, len(operands))) else None


def has_rows(kernel: Kernel) -> bool:
    """Does it use `threadIdx.y` or `threadIdx.z`?"""
    return any(node.op in ("tid.y", "tid.z") for node in kernel.code.blocks[0].nodes)


def _key(test: Node) -> tuple[Hashable, bool]:
    """A key that a comparison shares with its opposite, and which of the two it is."""
    if not (relation := relation_of(test, True)):
        return formula(test), False
    a, b = map(formula, test.operands)
    if relation in ("eq", "ne"):
        return frozenset((a, b)), relation == "ne"
    if relation in ("gt", "le"):
        a, b = (a, b + 1) if isinstance(b, int) else (b, a)
        is_less = (relation == "le") == isinstance(test.operands[1], int)
    else:
        is_less = relation == "lt"
    return (test.form.source.kind == "s", a, b), not is_less

"""Which values differ between the threads of a block, through data and through control."""

import heapq
import re
from collections import defaultdict

from hazardbook.check import opcodes, spread
from hazardbook.check.flow import Block, Loop, Parted, reachable
from hazardbook.check.inlining import PART
from hazardbook.check.pointers import Pointers
from hazardbook.check.spread import ANYTHING, Level, Shape, Spread, unknown
from hazardbook.check.ssa import Code, Input, Node

WARP = 32
BY_THREAD = re.compile(r"%(clock\w*|globaltimer\w*|pm\d\w*)")
FLOATS = {"f16", "f16x2", "bf16", "bf16x2", "f32", "f64"}
# Each comparison as `sign × (a − b) + bias < 0`.
ORDERINGS = {"lt": (1, 0), "le": (1, -1), "gt": (-1, 0), "ge": (-1, -1)}
ORDERINGS |= dict(zip(["lo", "ls", "hi", "hs"], list(ORDERINGS.values()), strict=True))


class Divergence:
    """`shape` bounds each of threadIdx's three parts. If `exact`, it is blockDim itself."""

    def __init__(
        self, code: Code, pointers: Pointers, shape: Shape, *, exact: bool, threads: int
    ) -> None:
        self._code, self._pointers = code, pointers
        self._shape, self._exact, self._one_warp = shape, exact, threads <= WARP
        self._values: dict[Node, Spread] = {}
        self._by_control: defaultdict[Node, Level] = defaultdict(lambda: Level.UNIFORM)
        self._left_unevenly: dict[Loop, Level] = {}
        self._pending, self._queued = list(range(len(code.all))), set(code.all)
        while self._pending:
            self._visit(code.all[heapq.heappop(self._pending)])

    def level(self, node: Node) -> Level:
        return self._values.get(node, Spread()).level

    def _queue(self, node: Node) -> None:
        if node not in self._queued:
            self._queued.add(node)
            heapq.heappush(self._pending, self._code.rank[node])

    def _visit(self, node: Node) -> None:
        self._queued.remove(node)
        if (new := self._evaluate(node)) is None:
            return
        if control := self._by_control.get(node):
            new = unknown(new, ANYTHING[control])
        old = self._values.get(node)
        if (new := spread.either(old, new) if old else new) != old:
            self._values[node] = new
            for user in node.users:
                self._queue(user)
            if node is self._code.branch(node.block) and new.level > (old.level if old else 0):
                self._split(node.block, new.level)

    def _value(self, value: Input | None) -> Spread:
        if isinstance(value, Node):
            return self._values.get(value, unknown())
        if isinstance(value, int):
            return Spread(value)
        if value and value.startswith(("%tid.", "%ntid.")):
            axis = "xyzw".index(value[-1])
            size = (*self._shape, 1)[axis]
            if value.startswith("%ntid"):
                return Spread(size) if self._exact else unknown()
            return Spread(slopes=tuple(int(n == axis and size > 1) for n in range(3)))
        if value and value.startswith("%lane"):
            return ANYTHING[Level.BY_LANE]
        if value and (BY_THREAD.fullmatch(value) or (value == "%warpid" and not self._one_warp)):
            return ANYTHING[Level.VARIES]
        # A part of a call's argument that was stored in pieces of another size.
        return ANYTHING[Level.UNSURE if value and PART in value else Level.UNIFORM]

    def _evaluate(self, node: Node) -> Spread | None:
        if node.op == "phi":
            merged = None
            for value in node.reads:
                # Not reached yet, or never written on that path.
                unset = isinstance(value, str) and re.fullmatch(r"%[a-z]+\d+[\w$]*", value)
                if not unset and (not isinstance(value, Node) or value in self._values):
                    this = self._value(value)
                    merged = spread.either(merged, this) if merged else this
            return merged
        inputs = [self._value(value) for value in node.reads]
        if node.guard is not None and node.op != "bra":
            return unknown(self._unguarded(node, inputs), *inputs[-1 - len(node.kept) :])
        return self._unguarded(node, inputs)

    def _unguarded(self, node: Node, inputs: list[Spread]) -> Spread:
        if node.op in opcodes.ARITHMETIC:
            simple = len(inputs) == len(node.inputs) and not node.modifiers & FLOATS
            return (self._arithmetic(node, *inputs) if simple and inputs else None) or unknown(
                *inputs
            )
        if node.op in opcodes.LOADS:
            # One address gives every thread one value, unless it is each thread's own, or racing.
            racing = node.modifiers & opcodes.STRONG or self._pointers.space(node) == "local"
            return unknown(*inputs, ANYTHING[Level.UNSURE if racing else Level.UNIFORM])
        if node.op in opcodes.ACROSS_A_WARP:
            return self._across_a_warp(node, inputs)
        if node.op in ("bar", "barrier") and opcodes.is_block_barrier(node.instruction):
            return unknown()
        if node.op in ("bar", "barrier") or node.op in opcodes.ASYNCHRONOUS:
            return ANYTHING[Level.UNSURE]
        return (
            ANYTHING[Level.VARIES] if node.op in opcodes.EACH_THREAD_ITS_OWN else unknown(*inputs)
        )

    def _across_a_warp(self, node: Node, inputs: list[Spread]) -> Spread:
        if node.op == "activemask":
            return ANYTHING[Level.UNIFORM if self._one_warp else Level.UNSURE]
        data, *others = inputs or [unknown()]
        same_in_every_warp = self._one_warp or unknown(*inputs).level <= Level.BY_LANE
        one_lane = "idx" in node.modifiers and not unknown(*others).level
        if same_in_every_warp and (node.op in ("vote", "redux") or one_lane):
            return unknown()
        return unknown(data, *others) if data.level else unknown()

    def _arithmetic(
        self, node: Node, a: Spread, b: Spread | None = None, c: Spread | None = None, *_: Spread
    ) -> Spread | None:
        op, modifiers, shape = node.op, node.modifiers, self._shape
        if b is None:
            narrow = modifiers & {"u8", "s8", "pred"} or "{" in node.instruction.operands[0]
            if op in ("not", "neg") and not narrow:
                return spread.add(spread.scale(a, -1), Spread(-(op == "not")))
            return a if op in ("cvt", "mov") and not narrow else None
        known = b.known or 0
        difference = spread.add(a, spread.scale(b, -1))
        match op:
            case "add":
                return spread.add(a, b)
            case "sub" if self._is_signed_remainder(node, a):
                return ANYTHING[Level.BY_LANE]
            case "sub":
                return difference
            case "mul" | "mad" if "hi" not in modifiers:
                return spread.add(spread.multiply(a, b), c or Spread())
            case "shl" if 0 < known < 32:
                return spread.scale(a, 1 << known)
            case "shr" if 0 < known < 64:
                return spread.divide(a, 1 << known, shape)
            case "div" if known > 0:
                return spread.divide(a, known, shape)
            case "and" | "or" if "pred" in modifiers:
                return Spread(int(op == "or")) if int(op == "or") in (a.known, b.known) else None
            case "and" | "rem" if self._by_lane(a, known, op):
                return ANYTHING[Level.BY_LANE]
            case "and" if known:
                return self._masked(a, known)
            case "or" if not (a.wild or b.wild):  # compilers write `+` so where no bits are shared
                for low, high in ((a, b), (b, a)):
                    least, most = low.span(shape)
                    zeros = (
                        high.constant | high.step | high.slopes[0] | high.slopes[1] | high.slopes[2]
                    )
                    if not (low.step or high.slack) and least >= 0 and most < zeros & -zeros:
                        return spread.add(a, b)
            case "selp" if c and not c.level:
                return spread.either(a, b)
            case "setp" if c is None and "|" not in node.instruction.operands[0]:
                return self._compared(modifiers, difference, a, b)
        return None

    def _by_lane(self, a: Spread, known: int, op: str) -> bool:
        """Is this `threadIdx.x % 32`, or part of it? A block's rows are taken to be whole warps."""
        only_x = (
            bool(a.slopes[0]) and not (any(a.slopes[1:]) or a.slack) and a.wild <= Level.BY_LANE
        )
        whole_warps = not self._exact or self._shape[0] % WARP == 0 or self._shape[1:] == (1, 1)
        return (
            only_x
            and whole_warps
            and known > 0
            and (known < WARP if op == "and" else WARP % known == 0)
        )

    def _is_signed_remainder(self, node: Node, a: Spread) -> bool:
        """`a % 32` for a signed `a` is compiled as `a - (a & -32)`."""
        rounded = node.operand(1)
        if not (isinstance(rounded, Node) and rounded.op == "and"):
            return False
        whole, mask = (self._value(rounded.operand(n)) for n in (0, 1))
        return whole == a and self._by_lane(a, -(mask.known or 0), "rem")

    def _masked(self, a: Spread, mask: int) -> Spread | None:
        """Clearing low bits rounds down, which can take the thread's part away."""
        unit = mask & -mask
        quotient = spread.divide(a, unit, self._shape)
        return None if quotient.level else Spread(step=unit)

    def _compared(
        self, modifiers: frozenset[str], difference: Spread, a: Spread, b: Spread
    ) -> Spread | None:
        if "eq" in modifiers or "ne" in modifiers:
            equal = spread.is_zero(difference, self._shape)
            return equal if "eq" in modifiers else spread.add(spread.scale(equal, -1), Spread(1))
        unsigned = any(modifier.startswith("u") for modifier in modifiers)
        # Unsigned, a negative number is a huge one: that is how compilers test a range.
        if unsigned and any(
            spread.is_negative(x, self._shape).level or (x.known or 0) < 0 for x in (a, b)
        ):
            return None
        for name, (sign, bias) in ORDERINGS.items():
            if name in modifiers:
                truth = spread.is_negative(
                    spread.add(spread.scale(difference, sign), Spread(bias)), self._shape
                )
                negative = unsigned and any(
                    not x.step and x.span(self._shape)[0] < 0 for x in (a, b)
                )
                return unknown(truth) if negative else truth
        return None

    def _split(self, start: Block, level: Level) -> None:
        """Threads part at the end of `start`. Mark what differs where they meet again."""
        parted = Parted(start)
        for block, ways in parted.arriving.items():
            self._meet(block, ways, level)
        for loop in parted.repeated:  # some threads went round again, while others left
            if any(block not in loop.blocks for block in parted.arriving):
                self._leave_unevenly(loop, level)

    def _meet(self, block: Block, ways: dict[Block, Block], level: Level) -> None:
        if len(set(ways.values())) < 2:
            return
        sides = [n for n, predecessor in enumerate(block.predecessors) if predecessor in ways]
        for phi in self._code.nodes[block]:
            if phi.op != "phi":
                break
            if len({phi.operand(n) for n in sides}) > 1:
                self._mark(phi, level)

    def _leave_unevenly(self, loop: Loop, level: Level) -> None:
        """What the loop changes is uniform inside it, but not once threads have left it apart."""
        if self._left_unevenly.get(loop, Level.UNIFORM) >= level:
            return
        self._left_unevenly[loop] = level
        inside = [node for block in loop.blocks for node in self._code.nodes[block]]
        starts = (node for node in inside if node.op == "phi" or node.modifiers & opcodes.STRONG)
        for node in reachable(starts, lambda n: n.users if n.block in loop.blocks else ()):
            if node.block not in loop.blocks:
                self._mark(node, level)

    def _mark(self, node: Node, level: Level) -> None:
        if level > self._by_control[node] and not opcodes.is_block_barrier(node.instruction):
            self._by_control[node] = level
            self._queue(node)

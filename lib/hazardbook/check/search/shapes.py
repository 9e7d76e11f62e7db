"""The shapes that a block may have, where nothing states one."""

import math
from collections.abc import Hashable

from hazardbook.check.search.arguments import operations_in
from hazardbook.check.search.slicing import KernelSlice
from hazardbook.emulator.threads import MOST_THREADS, WARP
from hazardbook.ir.addresses import LinearSum, summed
from hazardbook.ir.effects import Phase, Variable
from hazardbook.ir.instructions import Shape
from hazardbook.ir.ssa import Node

USUAL_SIZES = (256, 128, 64, 512, 1024)
USUAL_TILES = [(16, 16), (32, 8), (1, 256), (32, 32), (32, 4), (8, 8), (32, 16), (32, 2)]
USUAL_TILES += [(16, 8), (16, 4)]
USUAL_BRICKS = ((8, 8, 4), (32, 4, 2), (8, 8, 8), (4, 4, 4))
USUAL_WIDTHS = (WARP, 16, 64, 8, 128, 4, 256, 1)
SMALLEST = 8  # threads, in a block whose size only an array suggests
WIDEST_HALO = 9  # elements, on both sides of a row together


def likely_shapes(kernel: KernelSlice) -> list[list[Shape]]:
    """Three lists, each likeliest first: the shapes that fill the kernel's launch bounds, the usual
    ones, and the small ones that are tried only if the kernel can be meant for no other."""
    ops, most = kernel.special_registers, kernel.most_threads
    by_warps = "laneid" in ops or any(node.op in ("warp", "matrix") for node in kernel.code.effects)
    if not (by_warps or ops & {"tid.x", "tid.y", "tid.z"}):
        return [[], [(1, 1, 1)]]
    hints = _Hints(kernel)
    # Cooperative groups number threads by all three axes, whatever the block's shape. A kernel that
    # asserts its block's height reads those sides for another reason.
    may_number = ops >= {"ntid.x", "ntid.y"} and 1 not in hints.tested
    flat = not ops & {"tid.y", "tid.z"} or ("tid.z" in ops and may_number and not hints.tiles)
    if flat:
        usual: list[Shape] = [(size, 1, 1) for size in _sizes(kernel, hints)]
        usual += [(16, 16, 1), (32, 8, 1), (8, 8, 4)] if "tid.y" in ops else []
        small: list[Shape] = [(n, 1, 1) for n in (WARP, *hints.lengths) if SMALLEST <= n <= WARP]
    elif "tid.z" in ops and not may_number:
        usual, small = [*hints.from_the_grid("xyz"), *USUAL_BRICKS], []
    else:
        width = hints.row_width or (WARP if by_warps else 16)
        tiles = sorted(USUAL_TILES, key=lambda t: t[0] != (width if "tid.x" in ops else 1))
        usual = [*hints.from_the_grid("xy"), *((x, y, 1) for x, y in tiles)]
        if ops >= {"tid.x", "ntid.x"}:  # a helper may number threads by both axes
            usual.insert(1 if kernel.is_machine_code else len(usual), (USUAL_SIZES[0], 1, 1))
        usual += [shape for shape in hints.tiles if math.prod(shape) > WARP]
        small = [*(shape for shape in hints.tiles if math.prod(shape) <= WARP), (4, 4, 1)]
    # For such a kernel, a block of one row or one column can only hide a race.
    is_any_width = not flat and "tid.x" in ops and hints.ignores_its_block()
    usual = [shape for shape in usual if not (is_any_width and 1 in shape[:2])]
    usual = [hints.as_tested(shape) for shape in usual[:3]] * bool(hints.tested) + usual
    limit = most - 1 if most and most <= MOST_THREADS else MOST_THREADS
    guesses = [[s for s in dict.fromkeys(each) if math.prod(s) <= limit] for each in (usual, small)]
    if not most or most > MOST_THREADS:
        return [[], *guesses]
    narrower = [x for x in USUAL_WIDTHS if most % x == 0 and x < most]
    widths = [most, *narrower[: 2 * ("tid.y" in ops)]] if flat else [*narrower, most]
    if not flat:  # a tile's rows may have a halo, or padding
        near = (
            columns - extra for columns, _, _ in hints.tiles[:1] for extra in range(WIDEST_HALO)
        )
        widths += [x for x in near if x > 1 and most % x == 0 and x not in widths][:1]
    widths = [x for x in widths if not (is_any_width and x in (1, most))] or widths
    widths.sort(key=lambda x: not flat and x != hints.row_width)
    full: list[Shape] = [(x, most // x, 1) if "tid.y" in ops else (x, 1, most // x) for x in widths]
    return [full, *guesses]


def fills_an_array(kernel: KernelSlice, shape: Shape) -> bool:
    """Has a shared array exactly one element for each thread? Then it is meant for this shape."""
    hints = _Hints(kernel)
    is_a_row = shape[1:] == (1, 1) and shape[0] > WARP and shape[0] in hints.lengths
    return is_a_row or (shape in hints.tiles and shape in hints.from_the_grid("xy"))


def is_an_initialisation(node: Node) -> bool:
    """Of an mbarrier, whose count is then the second operand."""
    return isinstance(node.effect, Phase) and node.effect.action == "init"


class _Hints:
    """The sizes that a kernel's own arithmetic gives away."""

    def __init__(self, kernel: KernelSlice) -> None:
        self._registers = {node.op: node for node in kernel.code.blocks[0].nodes}
        self.lengths: list[int] = []  # of the arrays that have an element for each threadIdx.x
        self.tiles: list[Shape] = []  # of those that have a row for each threadIdx.y
        for node in sorted(kernel.shared, key=lambda node: node.rank)[:16]:
            terms = summed((node.operands[0], 1))
            for base in kernel.addresses.bases([node]):
                if isinstance(base, Variable) and base.size:
                    self._add(base.size, self._factor(terms, "tid.x"), self._factor(terms, "tid.y"))
        self.row_width = self._beside("tid.x", "tid.y")
        self.tested: dict[int, int] = {}  # the sides that it asserts, by their axes
        for axis, side in enumerate(map(self._registers.get, ("ntid.x", "ntid.y", "ntid.z"))):
            for test in (n for n in side.users if n.form.mode & {"eq", "ne"}) if side else ():
                branches = (user for user in test.users if user.op == "branch")
                if any(b.traps for branch in branches for b in branch.block.successors):
                    sides = (n for n in test.operands[:2] if isinstance(n, int) and n > 0)
                    self.tested |= dict(zip([axis], sides, strict=False))

    def ignores_its_block(self) -> bool:
        """Does it use a thread's index only as in `blockIdx.x * blockDim.x + threadIdx.x`?"""
        return all(
            operations_in([user]) - {"mad", "mul", "add"}
            == {f"{register}.{name[-1]}" for register in ("ctaid", "ntid", "tid")}
            for name, index in self._registers.items()
            if name.startswith("tid.")
            for user in index.users
        )

    def counts_warps(self) -> bool:
        """Does it work out `threadIdx.x / 32` or `blockDim.x / 32`?"""
        registers = filter(None, map(self._registers.get, ("tid.x", "ntid.x")))
        return any(n.op == "shr" and n.operands[1] == 5 for each in registers for n in each.users)

    def up_to_named_warps(self) -> set[int]:
        """The sizes of the blocks whose last warp is one that it picks out, as `warp == 4` does."""
        sizes, index = set(), self._registers.get("tid.x")
        for warp in (n for n in index.users if n.op in ("shr", "and")) if index else ():
            mask = warp.operands[1]
            is_rounded = warp.op == "and" and isinstance(mask, int) and -mask % MOST_THREADS == WARP
            unit = WARP if (warp.op, mask) == ("shr", 5) else int(is_rounded)
            for test in (n for n in warp.users if n.form.mode & {"eq", "ne"} and unit):
                sizes |= {n * unit + WARP for n in test.operands[1:2] if isinstance(n, int)}
        return sizes

    def as_tested(self, shape: Shape) -> Shape:
        return tuple(self.tested.get(axis, side) for axis, side in enumerate(shape))

    def _factor(self, terms: LinearSum, register: str) -> int:
        key: Hashable = self._registers.get(register)
        return terms.get(key, 0)

    def _add(self, size: int, across: int, down: int) -> None:
        if across > 0 and not down:
            self.lengths.append(size // across)
        elif 0 < across < down < size:
            columns, rows = down // across, size // down
            self.tiles += [(columns, rows, 1), (side := min(columns, rows), side, 1)]

    def _beside(self, index: str, outer: str) -> int:
        """The N in `outer * N + index`, or 0 if the kernel has no such sum."""
        register = self._registers.get(index)
        for user in register.users if isinstance(register, Node) else ():
            terms = summed((user, 1))
            if self._factor(terms, index) == 1 and (factor := self._factor(terms, outer)) > 0:
                return factor
        return 0

    def _per_block(self, axis: str) -> int:
        """The N in `(blockIdx.y * N + threadIdx.y) * 512`, which a compiler has multiplied out."""
        factors = []
        for register in map(self._registers.get, (f"ctaid.{axis}", f"tid.{axis}")):
            uses = register.users if register else ()
            sums = (summed((user, 1)) for user in uses if "wide" not in user.form.mode)
            factors.append(max((terms.get(register, 0) for terms in sums), default=0))
        block, thread = factors[0], factors[1] or 1  # `or` may stand for the sum that adds it
        return block // thread if 0 < thread < block and not block % thread else 0

    def from_the_grid(self, axes: str) -> list[Shape]:
        """The shape in `blockIdx.x * 96 + threadIdx.x`, if every axis has such a sum."""
        sizes = [self._beside(f"tid.{axis}", f"ctaid.{axis}") for axis in axes]
        if len(axes) > 1:
            sizes = [size or self._per_block(axis) for size, axis in zip(sizes, axes, strict=True)]
        return [(*sizes, 1, 1)[:3]] if all(sizes) and math.prod(sizes) <= MOST_THREADS else []


def _sizes(kernel: KernelSlice, hints: _Hints) -> list[int]:
    effects = kernel.code.effects
    counts = [node.operands[1] for node in effects if node.op == "barrier"]
    arrivals = [node.operands[1] for node in effects if is_an_initialisation(node)]
    # Where producers and consumers each have an mbarrier, the block has the threads of both.
    roles = {-(-n // WARP) * WARP for n in arrivals if isinstance(n, int)}
    producers = hints.up_to_named_warps() if arrivals else ()
    named = sorted(
        {n for n in (*counts, *roles, sum(roles), *producers) if isinstance(n, int) and n > WARP}
    )
    masks = {node.operands[0] for node in effects if node.op == "warp"}
    lanes = {mask.bit_length() for mask in masks if isinstance(mask, int) and mask > 0}
    hinted = [shape[0] for shape in hints.from_the_grid("x") if shape[0] >= SMALLEST]
    hinted += [n for n in hints.lengths if n > WARP and n % WARP == 0][:1]
    # With no barrier, a kernel may well be meant for one warp.
    one_warp = [WARP] * (not counts and not (kernel.shared and hints.counts_warps()))
    sizes = [*hinted, *named[::-1], *one_warp, *USUAL_SIZES, *[384] * bool(named)]
    if (
        not kernel.works_as_a_block
    ):  # it may have a few threads, as in `blockIdx.x * 3 + threadIdx.x`
        sizes += [shape[0] for shape in hints.from_the_grid("x") if shape[0] > 1]
    # An array with an element for each thread, or for each warp, gives away an unusual size.
    lengths = [v.size // max(kernel.widths(v), default=1) for v in kernel.variables]
    by_warps = [n if n >= WARP else n * WARP for n in lengths if n & (n - 1)][:2]
    sizes += [n for n in by_warps if n % WARP == 0] + [n for n in hints.lengths if n > WARP][:1]
    return [
        n for n in (*sizes, *(n for n in lanes if n < WARP and not counts)) if n <= MOST_THREADS
    ]

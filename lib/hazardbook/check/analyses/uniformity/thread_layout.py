"""What the uniformity analysis knows or assumes about the block's shape and its warps."""

import math
from collections.abc import Iterator, Mapping
from functools import cached_property

from hazardbook.check.analyses.uniformity.affine import LANE_BITS, TID_X, TID_YZ
from hazardbook.check.analyses.uniformity.row_width import is_indexed_by_whole_warps
from hazardbook.ir.addresses import Addresses
from hazardbook.ir.flow import reachable
from hazardbook.ir.instructions import Shape
from hazardbook.ir.ssa import Code, Node

WARP = 32
LARGEST_BLOCK = (1024, 1024, 64)
# The widths that stand for all those of a block whose shape is not stated.
WIDTHS, ODD_WIDTH = (1024, 256, 32), 96
WIDTHS_OF_ROWS = (32, 16, 256, 1024)  # for a block of several rows
OF_THE_SHAPE = ("ntid.x", "ntid.y", "ntid.z")
ARITHMETIC = ("add", "sub", "neg", "not", "mul", "mad", "shl", "shr", "cvt", "part", "pack")


class ThreadLayout:
    """The range of `threadIdx`, and which of its bits can differ between the lanes of a warp.

    `shape` is the block's shape if it is stated, and the block has at most `max_threads` threads.
    `arguments` has the values of any parameters that are to be taken as constants.
    """

    def __init__(
        self,
        code: Code,
        addresses: Addresses,
        shape: Shape | None,
        max_threads: int,
        arguments: Mapping[Node, int] | None = None,
    ) -> None:
        self._code, self._addresses, self._max_threads = code, addresses, max_threads
        self.shape, self.arguments = shape, arguments or {}
        self.is_odd_example = False  # whether it stands for the widths that are no power of two
        self.extents = shape or tuple(min(size, max_threads) for size in LARGEST_BLOCK)
        self.is_one_warp = math.prod(shape or self.extents[:1]) <= WARP
        # The dependence masks of threadIdx.x, and of the whole of threadIdx.
        self.x_bits = (1 << (self.extents[0] - 1).bit_length()) - 1
        self.thread_bits = self.x_bits | TID_YZ * (self.extents[1:] != (1, 1))

    @cached_property
    def width(self) -> int | None:
        """`blockDim.x`, if it is stated or if launch bounds give it away."""
        if self.shape:
            return self.shape[0]
        is_flat = all(node.op != "tid.y" for node in self._code.blocks[0].nodes)
        return self._max_threads if is_flat and self._max_threads < LARGEST_BLOCK[0] else None

    @property
    def branches_on_width(self) -> list[Node]:
        """Those like the one in `assert(blockDim.x <= 128)`, which can rule some shapes out."""
        tests = self._tests_of_width
        users = reachable(tests, lambda node: node.users if node.form.type.kind == "pred" else ())
        return [node for node in users if node.op == "branch"]

    @cached_property
    def _tests_of_width(self) -> list[Node]:
        """The comparisons of `blockDim.x` with a constant."""
        widths = (node for node in self._code.blocks[0].nodes if node.op == "ntid.x")
        return [n for width in widths for n in width.users if n.op == "setp" and len(n.inputs) == 1]

    def examples(self, nodes: set[Node]) -> Iterator["ThreadLayout"]:
        """Layouts with shapes that the block may have, as far as they matter to these nodes.

        A block fills its launch bounds. With none, the usual widths are powers of two.
        """
        if not any(node.op in OF_THE_SHAPE for node in nodes):
            return
        most, axes = min(self._max_threads, LARGEST_BLOCK[0]), self._further_axes()
        widths = [*WIDTHS_OF_ROWS, most] if axes else WIDTHS if most == LARGEST_BLOCK[0] else [most]
        limits = (n for test in self._tests_of_width for n in test.operands if isinstance(n, int))
        tested = sorted(n + by for n in limits for by in (-1, 0, 1) if (n + by) % WARP == 0)
        usual = dict.fromkeys([*widths, *tested])
        is_open = len(widths) > 1 and not any(map(_masks_with_the_shape, nodes))
        for width in [*usual, *[ODD_WIDTH] * is_open]:
            for shape in _shapes(width, most, axes):
                example = ThreadLayout(
                    self._code, self._addresses, shape, math.prod(shape), self.arguments
                )
                example.is_odd_example = width not in usual
                yield example

    def _further_axes(self) -> str:
        """Those of y and z that the kernel is written for.

        Cooperative groups number the threads by all three axes, whatever the block's shape. A
        kernel that uses y and z for nothing else is written for one row.
        """
        read = {node.op[-1]: node for node in self._code.blocks[0].nodes if node.op[:4] == "tid."}
        y, z = read.get("y"), read.get("z")
        if y and z and len(y.users) == len(z.users):
            factors = ({*n.operands[:2]} - {z} for n in z.users if n.op in ("mul", "mad"))
            if sum(all(map(_is_of_the_shape, each)) for each in factors) == len(z.users):
                return ""
        return "y" * bool(y) + "z" * bool(z)

    def differs_within_warp(self, dependences: int) -> bool:
        """Whether a value with this dependence mask can differ between two lanes of one warp."""
        if self._max_threads <= WARP or (self.shape and not _warps_stay_in_rows(self.shape)):
            return bool(dependences & (TID_X | TID_YZ))
        return bool(dependences & LANE_BITS) or self.depends_on_row_width(dependences)

    def depends_on_row_width(self, dependences: int) -> bool:
        """Whether the value differs within a warp only if `blockDim.x` is no multiple of 32.

        That is left open where no shape is stated and the kernel's code does not settle it.
        """
        by_row = dependences & (LANE_BITS | TID_YZ) == TID_YZ
        may_be_either = not self.shape and self._max_threads > WARP
        return by_row and may_be_either and not self._is_written_for_whole_warps

    @cached_property
    def _is_written_for_whole_warps(self) -> bool:
        uses_warps = any(node.op in ("warp", "matrix", "laneid") for node in self._code.nodes)
        return uses_warps or is_indexed_by_whole_warps(self._code, self._addresses)


def _shapes(width: int, most: int, axes: str) -> list[Shape]:
    """Blocks of this width, which are as large as they can be along the further axes."""
    if not 0 < width <= most:
        return []
    rows = most // width if axes else 1
    shapes: list[Shape] = [(width, rows, 1)] if axes != "z" else []
    shapes += [(width, 1, min(rows, LARGEST_BLOCK[2]))] if "z" in axes else []
    shapes += [(width, rows // 2, 2)] if axes == "yz" and rows > 2 else []
    return list(dict.fromkeys(shapes))


def _masks_with_the_shape(node: Node) -> bool:
    """Whether this is like `n & ~(blockDim.x - 1)`, which is written for powers of two."""
    is_bitwise = node.op in ("and", "or") and len(node.inputs) == 2
    return is_bitwise and any(map(_is_of_the_shape, node.operands))


def _is_of_the_shape(value: Node | int) -> bool:
    """Whether the value is computed from `blockDim` alone."""
    if isinstance(value, int):
        return False
    made_of = reachable([value], lambda node: node.inputs if node.op in ARITHMETIC else ())
    return all(node.op in ARITHMETIC or node.op in OF_THE_SHAPE for node in made_of)


def _warps_stay_in_rows(shape: Shape) -> bool:
    return shape[0] % WARP == 0 or math.prod(shape[1:]) == 1

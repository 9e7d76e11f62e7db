"""The shape of a launch, and the threads of it that are running at one time."""

import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from hazardbook.emulator.arithmetic import Bits
from hazardbook.errors import BadInput
from hazardbook.ir.instructions import Shape

WARP = 32
ALL_LANES = 2**WARP - 1  # as a mask
MOST_THREADS = 1024  # in a block
LARGEST_BLOCK, LARGEST_GRID = (1024, 1024, 64), (2**31 - 1, 65535, 65535)
MOST_BLOCKS, MOST_LAUNCHED = 2**24, 2**30  # the emulator's own limits, for blocks and threads
# A thread's id is its block's number in the grid, followed by its own number in the block.
WARP_BITS, BLOCK_BITS = 5, 10

Mask = Any  # a bool for each resident thread
Indices = Any  # an array of integers, such as some resident threads or some byte offsets


class Launch(NamedTuple):
    """What `<<<grid, block, shared_bytes>>>` says. Each shape has three numbers."""

    grid: Shape
    block: Shape
    shared_bytes: int = 0

    @property
    def blocks(self) -> int:
        return math.prod(self.grid)

    @property
    def threads_per_block(self) -> int:
        return math.prod(self.block)

    @property
    def is_too_large_to_emulate(self) -> bool:
        return self.blocks > MOST_BLOCKS or self.blocks * self.threads_per_block > MOST_LAUNCHED

    def validate(self) -> None:
        """Refuse a shape that the driver would refuse, or that is too large to emulate."""
        if not _fits(self.block, LARGEST_BLOCK) or self.threads_per_block > MOST_THREADS:
            limits = f"it has 1 to {MOST_THREADS:,} threads, and at most 64 along z"
            raise BadInput(f"no block can have the shape {shape_text(self.block)}: {limits}")
        if not _fits(self.grid, LARGEST_GRID):
            limits = "each side is at least 1, and y and z are at most 65,535"
            raise BadInput(f"no grid can have the shape {shape_text(self.grid)}: {limits}")
        if self.shared_bytes < 0:
            raise BadInput(f"a block cannot have {self.shared_bytes} bytes of shared memory")
        threads = self.blocks * self.threads_per_block
        if self.is_too_large_to_emulate:
            raise BadInput(
                f"the launch has {self.blocks:,} blocks and {threads:,} threads, and the "
                f"emulator's limits are {MOST_BLOCKS:,} blocks and {MOST_LAUNCHED:,} threads"
            )

    def thread_name(self, thread_id: int) -> str:
        """Such as "thread 7", or "thread (3, 1) of block 2" where there are several blocks."""
        block, thread = divmod(thread_id, MOST_THREADS)
        name = f"thread {_position(thread, self.block)}"
        return f"{name} of block {_position(block, self.grid)}" if self.blocks > 1 else name


def as_shape(sizes: Any) -> Shape:
    """Three numbers, from one integer or from up to three."""
    numbers = np.atleast_1d(sizes)
    if numbers.dtype.kind not in "iu" or numbers.ndim > 1 or not 1 <= len(numbers) <= 3:
        raise BadInput(f"a grid or a block is one to three integers, not {sizes!r}")
    return (*numbers.tolist(), 1, 1)[:3]


def shape_text(shape: Shape) -> str:
    """Such as "256" or "32x8"."""
    return "x".join(map(str, shape[: 3 if shape[2] != 1 else 2 if shape[1] != 1 else 1]))


def _fits(shape: Shape, largest: Shape) -> bool:
    return all(1 <= size <= most for size, most in zip(shape, largest, strict=True))


def axes_in_use(shape: Shape) -> int:
    return 3 if shape[2] > 1 else 2 if shape[1] > 1 else 1


def _position(number: int, shape: Shape) -> int | tuple[int, ...]:
    x, y, _ = shape
    axes = axes_in_use(shape)
    return (number % x, number // x % y, number // (x * y))[:axes] if axes > 1 else number


class Threads:
    """The resident threads: those of the blocks that have started and not yet finished.

    Each resident block has a slot, and is padded to whole warps. The emulator's arrays have one
    element for each thread of each slot, and "a thread" in its code is an index into them. When a
    block has finished, the next one takes its slot.
    """

    def __init__(self, launch: Launch, slots: int) -> None:
        self.launch, self.slots = launch, slots
        self.per_slot = -(-launch.threads_per_block // WARP) * WARP
        self.count = slots * self.per_slot
        self.all, self.slot, self.in_block, self.lane = _numbering(slots, self.per_slot)
        self.exists: Mask = self.in_block < launch.threads_per_block
        self.live: Mask = np.zeros(self.count, bool)
        self.blocks = np.zeros(slots, np.int64)  # the block that is in each slot
        self.ids: Indices = self.in_block

    def admit(self, slots: Indices, first_block: int) -> Mask:
        """Put the next blocks of the grid into these slots. Returns their threads."""
        self.blocks[slots] = np.arange(first_block, first_block + len(slots))
        self.ids = self.spread(self.blocks << BLOCK_BITS) | self.in_block
        started = np.zeros(self.count, bool)
        self.by_slot(started)[slots] = self.exists[: self.per_slot]
        self.live |= started
        return started

    def by_slot(self, values: Any) -> Any:
        """A view of an array with one row for each slot."""
        return values.reshape(self.slots, self.per_slot)

    def spread(self, per_slot: Any) -> Any:
        """Give each thread its slot's value."""
        return per_slot.repeat(self.per_slot)

    def whole_blocks(self, mask: Mask) -> Mask:
        """All the threads of the blocks that have one of these."""
        return self.spread(self.by_slot(mask).any(axis=1))

    def in_slot(self, mask: Mask, slot: int) -> Indices:
        return self.by_slot(mask)[slot].nonzero()[0] + slot * self.per_slot

    def slots_with(self, mask: Mask) -> list[int]:
        slots: list[int] = self.by_slot(mask).any(axis=1).nonzero()[0].tolist()
        return slots

    def first(self, mask: Mask) -> int:
        """The id of the first of these threads."""
        return int(self.ids[mask.argmax()])

    def special_register(self, name: str) -> Bits | None:
        """The value of a register such as `tid.x`, or None if the launch does not decide it."""
        name, _, axis = name.partition(".")
        grid, block, n = self.launch.grid, self.launch.block, "xyz".find(axis)
        match name:
            case "tid":
                return _coordinate(self.in_block, block, n)
            case "ctaid" | "clusterid":  # each block is a cluster of its own
                number = _coordinate(self.blocks, grid, n)
                if not number.ndim:
                    return number
                return number[0] if (number == number[0]).all() else self.spread(number)
            case "ntid":
                return np.int64(block[n])
            case "nctaid" | "nclusterid":
                return np.int64(grid[n])
            case "cluster_ctaid" | "cluster_ctarank":
                return np.int64(0)
            case "cluster_nctaid" | "cluster_nctarank":
                return np.int64(1)
            case "laneid":
                return self.lane
            case "warpid":
                return self.in_block >> WARP_BITS
        if name.startswith("lanemask_"):
            own = 1 << self.lane
            masks = {"eq": own, "lt": own - 1, "le": 2 * own - 1, "ge": -own, "gt": -2 * own}
            return masks[name.removeprefix("lanemask_")]
        return None


def _coordinate(numbers: Indices, shape: Shape, axis: int) -> Bits:
    if shape[axis] == 1:
        return np.int64(0)
    return (
        numbers
        if shape[axis] == math.prod(shape)
        else numbers // math.prod(shape[:axis]) % shape[axis]
    )


@cache
def _numbering(slots: int, per_slot: int) -> tuple[Indices, ...]:
    every = np.arange(slots * per_slot)
    return every, every // per_slot, every % per_slot, every % WARP


def has_any(mask: Mask) -> bool:
    """As `mask.any()`, which takes ten times as long for the threads of a block."""
    return 1 in mask.tobytes()


def ballot(mask: Mask) -> Bits:
    """For each thread, the lanes of its warp that are in `mask`, as 32 bits."""
    return np.packbits(mask, bitorder="little").view("<u4").astype(np.int64).repeat(WARP)


def grouped(keys: Indices) -> list[tuple[int, Indices]]:
    """Each distinct key, with the places that hold it, in order."""
    if (keys == keys[0]).all():
        return [(int(keys[0]), np.arange(len(keys)))]
    order = np.argsort(keys, kind="stable")
    distinct, starts = np.unique(keys[order], return_index=True)
    return list(zip(distinct.tolist(), np.split(order, starts[1:]), strict=True))


def for_each(bits: Bits, threads: Indices) -> Any:
    """The value that each of these threads has, whether or not all threads share one."""
    if not bits.ndim:
        return bits.repeat(len(threads))
    if bits.ndim == 1:
        return bits if len(threads) == len(bits) else bits[threads]
    return bits if len(threads) == bits.shape[-1] else bits[..., threads]

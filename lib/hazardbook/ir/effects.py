"""What an instruction does besides giving a value: touch memory, wait, or call out of the kernel.

Each class says which operands go with it. An instruction with an effect is kept even if nothing
uses its result. The exceptions are a weak load and a variable's address.
"""

from dataclasses import dataclass, field

from hazardbook.symbols import demangle


@dataclass(frozen=True, slots=True)
class Variable:
    """A named piece of memory. It is the effect of the instruction that gives its `address`."""

    name: str
    space: str  # global, shared, local, const or param
    size: int  # in bytes; 0 for shared memory that is sized at launch
    # Machine code keeps no shared variables. One stands for all, from address 0, and this many of
    # its bytes are not sized at launch.
    declared: int | None = None
    align: int = 1  # its address is a multiple of this

    @property
    def short_name(self) -> str:
        """Its name in the source, such as "tile"."""
        whole, split, _ = self.name.partition("_$_")  # the compiler may cut an array into pieces
        return "a piece of " * bool(split) + demangle(whole).rpartition("::")[2]


@dataclass(frozen=True, slots=True)
class Access:
    """A read or a write of memory, or both.

    The first operand is the address, and the instruction's offset is added to it. The operands
    after it depend on `Form.op`:

        load        none. The result is sign-extended if `Form.type` is signed, else zero-extended
        store       the value
        atomic      the value, or for `cas` the expected value and then the new one. A `cas` of 128
                    bits has each of them in two halves, and two results
        matrix      the registers that it stores, if it stores, and then any stride, in elements
        descriptor  the coordinates of a tensor copy
        copy        its size in bytes (0 if only a descriptor knows), its mbarrier (0 for none),
                    and in PTX the number of bytes that it really reads. The rest are written as
                    zeros

    A copy is two instructions with the same operands after the address: the read, and directly
    after it the write. In a tensor copy, a `descriptor` stands for the one in global memory.
    """

    reads: bool
    writes: bool
    space: str  # or "generic"
    width: int  # in bytes; 0 where the extent is not known from the instruction
    order: str = "weak"  # or volatile, relaxed, acquire, release, acq_rel
    scope: str = "gpu"  # or cta, cluster, sys
    cache: str = "l1"  # or l2, non-coherent
    proxy: str = "generic"  # or async, tensormap
    update: str = ""  # the operation of an atomic, or of a copy that reduces into its destination
    completion: str = ""  # what a copy is awaited by: group, bulk or phase
    rows: int = 0  # for a matrix that a warp moves together: the lanes that give an address
    # Each element of a vector is an access of its own. This is its index, and the vector's length.
    vector: tuple[int, int] = (0, 1)

    @property
    def strong(self) -> bool:
        """Is it volatile or atomic, so that other threads may use the same memory at once?"""
        return self.order != "weak"

    @property
    def overwrites(self) -> bool:
        """Does it write a value that does not depend on the value that was there?"""
        return self.writes and self.update in ("", "exch")

    @property
    def acquires(self) -> bool:
        return self.order in ("acquire", "acq_rel")

    @property
    def releases(self) -> bool:
        return self.order in ("release", "acq_rel")


@dataclass(frozen=True, slots=True)
class Fence:
    """A memory fence, which orders a thread's accesses before it and after it.

    Most fences order accesses to all of memory. One that is `limited_to` "shared" or "global"
    orders only accesses to that space, and one that is limited to "init" orders only the
    initialisation of mbarriers.
    """

    acquires: bool
    releases: bool
    scope: str  # cta, cluster, gpu or sys
    proxy: str = "generic"  # or async, tensormap, alias
    limited_to: str = ""

    def covers(self, space: str) -> bool:
        """Does it order the loads and stores in this state space?"""
        return self.limited_to in ("", space)


@dataclass(frozen=True, slots=True)
class Barrier:
    """A barrier for the threads of a block or a cluster, such as `__syncthreads`.

    Operands: its id, its count of threads (0 for all), and the predicate of a reduction.
    """

    arrives: bool
    waits: bool
    aligned: bool  # whether all the lanes of a warp must come to this same instruction
    cluster: bool = False
    reduction: str = ""  # and, or, popc
    relaxed: bool = False  # whether the arrival releases nothing, as a cluster's may


FULL_MASKS = (-1, 2**32 - 1)  # the two ways to write a mask of every lane


@dataclass(frozen=True, slots=True)
class WarpOperation:
    """An instruction at which the lanes of a warp meet, such as a shuffle or a vote.

    Operands: the mask, any data, and then a shuffle's source lane and clamp. The result of `elect`
    is the chosen lane.
    """

    kind: str  # sync, shuffle, vote, reduce, match or elect
    how: str = ""  # such as bfly, ballot or max
    keeps_its_mask: bool = field(default=True, compare=False)  # machine code can lose it


@dataclass(frozen=True, slots=True)
class Phase:
    """An operation on an mbarrier, the barrier in shared memory that counts arrivals and bytes.

    It always has three operands: the mbarrier's address, a number, and the bytes to expect (or 0).

        init     the number is how many arrivals complete a phase
        arrive   the number is how many arrivals this counts for. The result is a token
        drop     as `arrive`, and each later phase expects that many fewer
        expect   only adds the bytes
        test     the number is a token. The result is whether its phase is complete
        parity   as `test`, but the number is the phase's parity
        count    arrives when the thread's earlier `cp.async` copies are complete
        attach   as `count`, but it first adds one to the arrivals that the phase needs

    An arrival releases and a test acquires, unless it is `relaxed`.
    """

    action: str
    relaxed: bool = False


@dataclass(frozen=True, slots=True)
class CopyGroup:
    """Commits a thread's asynchronous copies as a group, or waits for its groups.

    The operand of a wait is how many of the latest groups may still be unfinished.
    """

    completion: str  # group or bulk
    waits: bool
    sources_only: bool = False  # `.read`: the copies have read, and may not yet have written


@dataclass(frozen=True, slots=True)
class AwaitPredecessor:
    """`griddepcontrol.wait`, which waits for the kernel that this one was allowed to overlap."""


@dataclass(frozen=True, slots=True)
class LaunchDependents:
    """`griddepcontrol.launch_dependents`, which lets the next kernel start before this one ends."""


@dataclass(frozen=True, slots=True)
class Foreign:
    """An instruction by which blocks change each other's shared memory or mbarriers.

    A block that runs one cannot be followed on its own.
    """

    what: str  # the reason, for a message


@dataclass(frozen=True, slots=True)
class TensorRead:
    """A read of shared memory by the tensor cores, at addresses that are not worked out."""


@dataclass(frozen=True, slots=True)
class ExternalCall:
    """A call of a function that is linked in later, such as `vprintf` or `malloc`.

    Its operands are the arguments, and its result is what the function returns. A failed assertion
    is not one: it is a `trap` with the opcode "__assertfail".
    """

    name: str


Effect = (
    Variable
    | Access
    | Fence
    | Barrier
    | WarpOperation
    | Phase
    | CopyGroup
    | AwaitPredecessor
    | LaunchDependents
    | Foreign
    | TensorRead
    | ExternalCall
)


def is_relaxed(effect: Effect | None) -> bool:
    """Is it a barrier or an mbarrier's operation that orders memory only together with a fence?"""
    return isinstance(effect, Barrier | Phase) and effect.relaxed

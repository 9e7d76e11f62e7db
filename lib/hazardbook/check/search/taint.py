"""How far a value, or a fault, depends on what the search has made up."""

from typing import NamedTuple

from hazardbook.emulator.arithmetic import Bits
from hazardbook.emulator.violations import Violation

# From least to most. They are bit masks, so `|` gives the greater of two.
EXACT = 0  # it follows from threadIdx, constants, and what is known of the launch
GRID = 1  # or from the block's place in the grid, and from where the buffers lie
ARGUMENTS = 3  # or from the arguments that were made up for the launch
DATA = 7  # or from data that was made up for each thread
UNKNOWN = 15  # or from something that is not worked out, such as a matrix product
NOT_COMPUTED = 31  # for a stored value only: it is outside the slice that is run

Tainted = tuple[Bits, int]


class AccessTaint(NamedTuple):
    """The taints of one access's operands."""

    address: int
    guard: int
    value: int = NOT_COMPUTED  # of what it stores


class Symptom(NamedTuple):
    """A violation in a made-up launch, with the taint of all that led to it."""

    violation: Violation
    taint: int
    by_address: bool = False  # whether it needs addresses that were computed from made-up arguments
    # For a race in which the data decide only one of the accesses: whether they decide that it is
    # run ("guard"), or where it goes ("address"). The other access is made whatever the data.
    one_sided: str = ""
    overshoot: int = 0  # for an overrun: how many of its widths the farthest access lies outside


class RunAgain(Exception):
    """The run must start again, now that more of the kernel is computed or it has more memory."""


class ImplausibleLaunch(Exception):
    """The kernel cannot be meant for this launch, so only its overruns count."""

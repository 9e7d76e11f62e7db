"""`poison()`: does a function's result depend on what memory held before?"""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from hazardbook.comparing import close
from hazardbook.errors import CouldNotCheck
from hazardbook.memory.filling import Fill, Filling
from hazardbook.streams.capture import cupti
from hazardbook.symbols import demangle, shorten

# Not a number as a float of any width, and -1 as an integer. Then the smallest that is not zero.
PATTERNS = (0xFFFFFFFF, 0x00000001)
CONTROL_WORD, MUST_ARRIVE = 0x600DF00D, 0.99
NAME_WIDTH = 70


@dataclass(frozen=True)
class Poisoned:
    verdict: Literal["unaffected", "affected", "not repeatable"]
    launches: int
    unfilled: int  # launches that were captured into a graph, and blocks of unknown size
    pattern: int | None = None  # this and the rest are for "affected"
    memory: Literal["shared", "fresh"] | None = None
    kernel: str = ""  # the first whose input mattered. Empty if no kernel got the fresh block
    file: str = ""  # of the launch, or for fresh memory of the allocation
    line: int = 0

    def __str__(self) -> str:
        if self.verdict == "not repeatable":
            return "not repeatable: its result changes though memory is filled in the same way"
        if self.verdict == "unaffected":
            said = f"unaffected: the same result under each pattern, in {self.launches:,} launches"
            return said + f"; {self.unfilled:,} launches or blocks not filled" * bool(self.unfilled)
        kernel = shorten(self.kernel, NAME_WIDTH)
        what = (
            f"{kernel} reads shared memory that it did not write"
            if self.memory == "shared"
            else "memory that is allocated here is read before it is written"
            + f". The first kernel to get it is {kernel}" * bool(kernel)
        )
        return f"{self.file}:{self.line}: affected: {what} (pattern {self.pattern:#010x})"


def poison(
    function: Callable[[], Any],
    *,
    patterns: Sequence[int] = PATTERNS,
    same: Callable[[Any, Any], bool] | None = None,
) -> Poisoned:
    """Call `function` with memory filled with zeros, and then with each 32-bit pattern.

    It should return what it computes: arrays or numbers, alone or in lists, tuples and dicts.
    """
    if not patterns or not all(isinstance(p, int) and 0 < p < 2**32 for p in patterns):
        raise ValueError("patterns must be one or more whole numbers from 1 to 0xFFFFFFFF")
    cupti.driver()
    agree = same or partial(close, equal_nan=True)
    _prove_that_fills_arrive()
    Filling(0, 0)(function)  # the first call compiles, and fills caches
    expected = (clean := Filling(0, 0))(function)
    if not (launches := sum(fill.memory == "shared" for fill in clean.fills)):
        raise CouldNotCheck("the function launched no kernel")
    result = partial(Poisoned, launches=launches, unfilled=clean.unfilled)

    def differs(pattern: int, poisoned: float) -> bool:
        return not agree(expected, Filling(pattern, poisoned)(function))

    if differs(0, 0):
        return result("not repeatable")
    for pattern in (pattern for pattern in patterns if differs(pattern, math.inf)):
        counts = range(1, len(clean.fills) + 1)
        first = bisect_left(counts, True, key=partial(differs, pattern))
        # A result that changes only now and then would have led the search anywhere.
        if first == len(counts) or differs(pattern, first) or not differs(pattern, first + 1):
            return result("not repeatable")
        return result("affected", pattern=pattern, **_blamed(clean.fills[first]))
    return result("unaffected")


def _blamed(fill: Fill) -> dict[str, Any]:
    user = fill.work if fill.memory == "shared" else fill.first_user
    where = {"file": fill.work.file, "line": fill.work.line}
    return {"memory": fill.memory, "kernel": demangle(user.name) if user else "", **where}


def _prove_that_fills_arrive() -> None:
    """A kernel of ours looks at shared memory, and a copy at a new block."""
    import cupy

    from hazardbook.gpu import rig

    def look() -> list[float]:
        block = cupy.empty(256, "uint32").get()
        return [rig.shared_holding(CONTROL_WORD), (block == CONTROL_WORD).mean()]

    with cupy.cuda.using_allocator(cupy.cuda.MemoryPool().malloc):
        found = Filling(CONTROL_WORD, math.inf)(look)
    for memory, share in zip(("shared memory", "a new block"), found, strict=True):
        if share < MUST_ARRIVE:
            raise CouldNotCheck(f"only {share:.0%} of a fill arrived in {memory}. Is the GPU busy?")

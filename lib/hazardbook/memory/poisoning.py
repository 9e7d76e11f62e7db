"""`poison()`, which tests whether a function's result depends on what memory held before."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from hazardbook.comparing import results_match
from hazardbook.errors import CouldNotCheck
from hazardbook.memory.filling import ALL_FILLS, FilledCall
from hazardbook.streams.capture import libraries
from hazardbook.symbols import demangle, shorten

# The first is NaN as a float of any width. 1 catches counters and flags, and is a harmless index.
PATTERNS = (0xFFFFFFFF, 1)
CONTROL_WORD, MUST_ARRIVE = 0x600DF00D, 0.99
NAME_WIDTH = 70


@dataclass(frozen=True)
class PoisonResult:
    """What `poison` found. `str()` of it says so in a sentence."""

    verdict: Literal["unaffected", "affected", "not repeatable", "partly checked"]
    launches: int
    unfilled: int  # what was captured into a graph, mapped by the program, or of unknown size
    pattern: int | None = None  # this field and the rest are set only if it is "affected"
    memory: Literal["shared", "fresh"] | None = None
    kernel: str = ""  # the first that was given that memory. Empty if no kernel was
    file: str = ""  # of the launch, or for fresh memory of the allocation
    line: int = 0

    def __str__(self) -> str:
        if self.verdict == "not repeatable":
            return "not repeatable: the result changes even when memory is filled in the same way"
        if self.verdict != "affected":
            said = f"the same result under each pattern, in {self.launches:,} launches"
            missed = f", but {self.unfilled:,} launches or blocks could not be filled"
            return f"{self.verdict}: {said}{missed * bool(self.unfilled)}"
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
) -> PoisonResult:
    """Call `function` with memory filled with zeros, and then with each 32-bit pattern.

    The function must return what it computes: arrays or numbers, alone or in lists, tuples and
    dicts. `same` compares two results.
    """
    if not patterns or not all(isinstance(p, int) and 0 < p < 2**32 for p in patterns):
        raise ValueError("patterns must be one or more whole numbers from 1 to 0xFFFFFFFF")
    libraries.require_gpu_and_cupy()
    agree = same or partial(results_match, equal_nan=True)
    _prove_that_fills_arrive()
    FilledCall(0, 0)(function)  # the first call compiles, and fills caches
    expected = (clean := FilledCall(0, 0))(function)
    if not clean.launches:
        raise CouldNotCheck("the function launched no kernel")
    result = partial(PoisonResult, launches=clean.launches, unfilled=clean.unfilled)

    def differs(pattern: int, poisoned: int) -> bool:
        return not agree(expected, FilledCall(pattern, poisoned)(function))

    if differs(0, 0):
        return result("not repeatable")
    for pattern in (pattern for pattern in patterns if differs(pattern, ALL_FILLS)):
        counts = range(1, clean.fills + 1)
        first = bisect_left(counts, True, key=partial(differs, pattern))
        # A result that changes only now and then would have led the search anywhere.
        blaming = FilledCall(pattern, first + 1)
        if first == len(counts) or differs(pattern, first) or agree(expected, blaming(function)):
            return result("not repeatable")
        memory, symbol, file, line = blaming.last_poisoned
        return result(
            "affected",
            pattern=pattern,
            memory=memory,
            kernel=demangle(symbol),
            file=file,
            line=line,
        )
    return result("partly checked" if clean.unfilled else "unaffected")


def _prove_that_fills_arrive() -> None:
    """Fill with a control word, and check that shared memory and a new block then hold it."""
    import cupy

    from hazardbook.gpu import rig

    def look() -> list[float]:
        block = cupy.empty(256, "uint32").get()
        return [rig.shared_holding(CONTROL_WORD), (block == CONTROL_WORD).mean()]

    with cupy.cuda.using_allocator(cupy.cuda.MemoryPool().malloc):
        found = FilledCall(CONTROL_WORD, ALL_FILLS)(look)
    for memory, share in zip(("shared memory", "a new block"), found, strict=True):
        if share < MUST_ARRIVE:
            raise CouldNotCheck(
                f"only {share:.0%} of a test pattern arrived in {memory}. "
                "Another process may be using the GPU"
            )

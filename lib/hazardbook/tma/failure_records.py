"""A failure record is the fields that a library prints when it fails to make a descriptor.

This module turns a record's tokens into a descriptor, and recognises records that may be a mixture
of several processes' output.
"""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import takewhile
from typing import Any

from hazardbook.tma.descriptor import (
    AXES,
    MAX_RANK,
    TYPE_OF_SIZE,
    Descriptor,
    missing_fields,
    unknown_enumerations,
)
from hazardbook.tma.error_codes import ErrorCode
from hazardbook.tma.rules import Cause
from hazardbook.tma.tokens import LISTS, START, LogToken

FIRST_SLOTS = (START, "dtype")
ORDER = (
    *FIRST_SLOTS,
    "rank",
    "address",
    *LISTS,
    "interleave",
    "swizzle",
    "l2_promotion",
    "oob_fill",
)
# The values that these libraries always pass to the driver, and do not print.
IMPLIED = {
    "FlashInfer": {"interleave": 0, "l2_promotion": 2, "oob_fill": 0},
    "Triton": {"interleave": 0, "l2_promotion": 2},
}


@dataclass
class FailureRecord:
    """The tokens that one failed call printed, and its error code."""

    line: int
    error: ErrorCode | None
    tokens: dict[str, LogToken] = field(default_factory=dict)  # by slot, in the log's order
    garbled: bool = False  # another process's digits may be in it
    stated: list[Cause] = field(default_factory=list)  # the rules that its library said it broke
    stale_code: bool = False  # another record came between its error line and itself

    @property
    def libraries(self) -> set[str]:
        return {token.library for token in self.tokens.values()}

    @property
    def lacks_code(self) -> bool:
        """Whether no error line was next to it. A library that states a rule has no code."""
        return (self.error is None or self.stale_code) and not self.stated

    @property
    def has_last_field(self) -> bool:
        swizzle = self.tokens.get("swizzle")
        return "oob_fill" in self.tokens or bool(swizzle and swizzle.library == "FlashInfer")

    @cached_property
    def descriptor(self) -> Descriptor | None:
        """The descriptor, or None if the numbers cannot all come from one call.

        The answer is cached, so ask only once the record has all its tokens.
        """
        if self.garbled:
            return None
        values: dict[str, Any] = {}
        for library in self.libraries:
            values |= IMPLIED.get(library, {})
        values |= {slot: t.value for slot, t in self.tokens.items() if t.value is not None}
        rank = values["rank"] if "rank" in values else self._rank_of_lists(values)
        if strides := values.get("all_strides"):
            values.setdefault("strides", strides if len(strides) == rank - 1 else strides[1:])
        for name in values.keys() & AXES:
            omitted = name == "strides"
            if len(values[name]) + omitted not in (rank, MAX_RANK):
                return None
            values[name] = values[name][: rank - omitted]
        descriptor = Descriptor._make(map(values.get, Descriptor._fields))
        # No library prints such a rank or enumeration, so it is two numbers run together.
        return (
            descriptor if 1 <= rank <= MAX_RANK and not unknown_enumerations(descriptor) else None
        )

    def _rank_of_lists(self, values: dict[str, Any]) -> int:
        lengths = [len(values[x]) + (x == "strides") for x in values.keys() & AXES]
        rank = min(lengths, default=len(values.get("all_strides", [0])))
        if rank == MAX_RANK and self.libraries & {"FlashInfer", "ThunderKittens"}:
            # They print junk past the rank, which is at least 3. Real element strides are 1.
            steps = values.get("element_strides", ())[:-1]
            return max(3, len(list(takewhile(lambda step: step == 1, steps))))
        return rank

    @property
    def element_size(self) -> int | None:
        """If the type is missing: the stride of axis 0, which is an element's size in bytes."""
        token, descriptor = self.tokens.get("all_strides"), self.descriptor
        if not (token and token.value and descriptor) or descriptor.dtype is not None:
            return None
        if len(token.value) == len(descriptor.strides or ()):  # the list omits axis 0 after all
            return None
        size: int = token.value[0]
        may_be_rounded_up = size == 1 and token.library == "TileLang"  # from a 4-bit type
        return size if size in TYPE_OF_SIZE and not may_be_rounded_up else None

    @property
    def has_rank(self) -> bool:
        """Whether the rank is known. Lists that are padded to five axes do not show it."""
        if "rank" in self.tokens or self.libraries & {"Triton", "TileLang"}:
            return True
        return all(len(self.tokens[x].value or ()) < MAX_RANK for x in self.tokens.keys() & LISTS)

    @cached_property
    def is_complete(self) -> bool:
        return bool(self.descriptor and not missing_fields(self.descriptor) and self.has_rank)

    @property
    def is_intact(self) -> bool:
        """Whether it is complete and its lists have equal lengths, as when it was printed."""
        lists = self.tokens.keys() & LISTS
        lengths = {len(self.tokens[x].value or ()) + (x == "strides") for x in lists}
        return self.is_complete and len(lengths) == 1

    @property
    def slots_to_come(self) -> set[str]:
        """The slots that its process would print next, if another process had interrupted it."""
        if not self.descriptor:
            return {*ORDER} - {*FIRST_SLOTS}
        if self.is_complete:  # even so, TileLang may have given only one of its lists of strides
            twice = any(token.label == "cudaGlobalStrides" for token in self.tokens.values())
            return {"all_strides"} - {*self.tokens} if twice else set()
        return {*ORDER[min(map(ORDER.index, self.tokens)) :]} - {*self.tokens, *FIRST_SLOTS}


def separate_mixed(records: list[FailureRecord]) -> tuple[list[FailureRecord], list[FailureRecord]]:
    """Split records with the same prefix into those to trust and those that may be mixed.

    If a record's missing lines never appear, whoever pasted the log left them out, and the rest is
    reliable. If they appear later, another process interrupted the record.
    """
    slots_to_come: set[str] = set()
    alone, resumes = [], []
    for record in records:
        alone.append(not slots_to_come)
        resumes.append(
            next((slot for slot in record.tokens if slot != START), START) in slots_to_come
        )
        slots_to_come |= record.slots_to_come
    if all(record.descriptor for record in records) and not any(resumes):
        return records, []
    trusted: list[FailureRecord] = []
    mixed: list[FailureRecord] = []
    for i, record in enumerate(records):
        # A record can look intact and still be two processes' halves, if either resumes later.
        sound = record.is_intact and (alone[i] or not any(resumes[i + 1 :]))
        (trusted if sound else mixed).append(record)
    return trusted, mixed

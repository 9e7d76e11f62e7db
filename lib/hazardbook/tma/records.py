"""A failure record: its tokens, the descriptor that they give, and whether records are mixed."""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import takewhile
from typing import Any

from hazardbook.tma.codes import Code
from hazardbook.tma.descriptor import AXES, MAX_RANK, Descriptor, absent, unknown_enumerations
from hazardbook.tma.tokens import LISTS, START, Token

HEADS = (START, "dtype")
ORDER = (*HEADS, "rank", "address", *LISTS, "interleave", "swizzle", "l2_promotion", "oob_fill")
# What these two always ask for, and do not print.
IMPLIED = {
    "FlashInfer": {"interleave": 0, "l2_promotion": 2, "oob_fill": 0},
    "Triton": {"interleave": 0, "l2_promotion": 2},
}


@dataclass
class Record:
    line: int
    error: Code | None
    tokens: dict[str, Token] = field(default_factory=dict)  # by slot, as they came
    torn: bool = False  # it has another process's digits, or follows a record that has

    @property
    def printers(self) -> set[str]:
        return {token.printer for token in self.tokens.values()}

    @property
    def has_last_field(self) -> bool:
        swizzle = self.tokens.get("swizzle")
        return "oob_fill" in self.tokens or bool(swizzle and swizzle.printer == "FlashInfer")

    @cached_property
    def descriptor(self) -> Descriptor | None:
        """None if its numbers cannot be one call's. Ask only once the record has ended."""
        if self.torn:
            return None
        values: dict[str, Any] = {}
        for printer in self.printers:
            values |= IMPLIED.get(printer, {})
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
        # No printer can produce these, so they are two numbers run together.
        return (
            descriptor if 1 <= rank <= MAX_RANK and not unknown_enumerations(descriptor) else None
        )

    def _rank_of_lists(self, values: dict[str, Any]) -> int:
        lengths = [len(values[x]) + (x == "strides") for x in values.keys() & AXES]
        rank = min(lengths, default=len(values.get("all_strides", [0])))
        if rank == MAX_RANK and self.printers & {"FlashInfer", "ThunderKittens"}:
            # They print junk past the rank, which is at least 3. Real element strides are 1.
            steps = values.get("element_strides", ())[:-1]
            return max(3, len(list(takewhile(lambda step: step == 1, steps))))
        return rank

    @property
    def has_rank(self) -> bool:
        """Most printers pad their lists to five, which then do not show it."""
        if "rank" in self.tokens or self.printers & {"Triton", "TileLang"}:
            return True
        return all(len(self.tokens[x].value or ()) < MAX_RANK for x in self.tokens.keys() & LISTS)

    @cached_property
    def is_whole(self) -> bool:
        return bool(self.descriptor and not absent(self.descriptor) and self.has_rank)

    @property
    def is_as_printed(self) -> bool:
        """Whole, and with lists of one length."""
        lists = self.tokens.keys() & LISTS
        lengths = {len(self.tokens[x].value or ()) + (x == "strides") for x in lists}
        return self.is_whole and len(lengths) == 1

    @property
    def awaited(self) -> set[str]:
        """The slots with which its process would go on, had another one cut in."""
        if not self.descriptor:
            return {*ORDER} - {*HEADS}
        if self.is_whole:  # even so, TileLang may have given only one of its two lists of strides
            twice = any(token.label == "cudaGlobalStrides" for token in self.tokens.values())
            return {"all_strides"} - {*self.tokens} if twice else set()
        return {*ORDER[min(map(ORDER.index, self.tokens)) :]} - {*self.tokens, *HEADS}


def part(records: list[Record]) -> tuple[list[Record], list[Record]]:
    """Of records that no prefix tells apart, those to trust and those that may be mixed.

    Lines that are merely missing were cut by a reporter. Lines that turn up later were not.
    """
    awaited: set[str] = set()
    alone, resumes = [], []
    for record in records:
        alone.append(not awaited)
        resumes.append(next((slot for slot in record.tokens if slot != START), START) in awaited)
        awaited |= record.awaited
    if all(record.descriptor for record in records) and not any(resumes):
        return records, []
    torn = any(record.torn for record in records)
    trusted: list[Record] = []
    mixed: list[Record] = []
    for i, record in enumerate(records):
        # Processes that cut in anywhere seldom trade places at the very same character, but those
        # that write whole lines often do so at the same line.
        later = resumes[i + 1 : i + 2] if torn else resumes[i + 1 :]
        sound = record.is_as_printed and (not any(later) or (alone[i] and not torn))
        (trusted if sound else mixed).append(record)
    return trusted, mixed

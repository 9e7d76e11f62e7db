"""Collects what the readers find: each distinct descriptor once, and a count of damaged ones."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from hazardbook.errors import BadInput
from hazardbook.tma.descriptor import (
    MAX_RANK,
    NO_FIELDS,
    Descriptor,
    missing_fields,
    with_element_size,
)
from hazardbook.tma.diagnosis import FAILED_WITHOUT_CODE, diagnose
from hazardbook.tma.error_codes import ErrorCode
from hazardbook.tma.rules import Cause

MAX_DISTINCT = 100_000
MAX_CODES, MAX_STATED = 8, 32  # for one descriptor
PADDING = {"shape": 1, "strides": 0, "box": 1, "element_strides": 1}  # CUTLASS's, past the rank


@dataclass
class SeenDescriptor:
    """One distinct descriptor in a text, with how often it appeared and with which error codes."""

    descriptor: Descriptor
    count: int = 0
    errors: list[ErrorCode] = field(default_factory=list)
    data: bytes | None = None  # its bytes, if they were given
    location: int | None = None  # where a debugger found them
    missing: tuple[str, ...] = ()  # the names of the fields that the text left out
    failed: bool = False  # it was in a failure record, with or without a code
    line: int = 0  # where it first appeared
    element_size: int | None = None  # in bytes, if the text shows that but not the type
    stated: list[Cause] = field(default_factory=list)  # the rules that its library said it broke

    @property
    def judged(self) -> Descriptor:
        """The descriptor as the rules should see it."""
        return with_element_size(self.descriptor, self.element_size)

    @property
    def causes(self) -> list[Cause]:
        found = diagnose(self.judged, self.errors, self.stated)
        return found or [FAILED_WITHOUT_CODE] * self.failed

    def note_failure(self, code: ErrorCode | None, stated: Iterable[Cause]) -> None:
        """Note that a call with these arguments failed, and what its library said of that."""
        self.failed = True
        if code is not None and code not in self.errors and len(self.errors) < MAX_CODES:
            self.errors.append(code)
        self.stated = [*dict.fromkeys([*self.stated, *stated])][:MAX_STATED]


class DescriptorCollector:
    """Receives descriptors from all the readers of one text, and merges the equal ones."""

    def __init__(self) -> None:
        self.damaged, self.why = 0, ""
        self._first_damaged = 0
        self._seen: dict[tuple[Descriptor, tuple[str, ...], int | None], SeenDescriptor] = {}

    def add(
        self,
        descriptor: Descriptor,
        line: int,
        *,
        has_rank: bool = True,
        element_size: int | None = None,
    ) -> SeenDescriptor:
        """Count one appearance of a descriptor."""
        missing = ("rank",) * (not has_rank) + missing_fields(descriptor)
        if not (seen := self._seen.get(key := (descriptor, missing, element_size))):
            if len(self._seen) == MAX_DISTINCT:
                raise BadInput(
                    f"there are more than {MAX_DISTINCT:,} distinct descriptors; split the file"
                )
            seen = self._seen[key] = SeenDescriptor(
                descriptor, missing=missing, line=line, element_size=element_size
            )
        seen.count += 1
        return seen

    def add_bare_failure(
        self, line: int, code: ErrorCode | None = None, stated: Iterable[Cause] = ()
    ) -> None:
        """Count one failure that came with none of the descriptor's fields."""
        self.add(NO_FIELDS, line).note_failure(code, stated)

    def add_stated_rules(self, line: int, stated: Iterable[Cause]) -> None:
        """Add rules that followed an error line, which has already been counted as a failure."""
        bare = self._seen.get((NO_FIELDS, Descriptor._fields, None)) or self.add(NO_FIELDS, line)
        bare.note_failure(None, stated)

    def add_damaged(self, line: int, why: object, count: int = 1) -> None:
        """Count descriptors that could not be read. Only the earliest reason is kept."""
        if not self.damaged or line < self._first_damaged:
            self._first_damaged, self.why = line, f"line {line}: {why}"
        self.damaged += count

    def distinct(self) -> list[SeenDescriptor]:
        """The descriptors in the text's order, less shortened records that repeat a fuller one."""
        everything = sorted(self._seen.values(), key=lambda seen: seen.line)
        failures = [seen for seen in everything if seen.failed]
        repeats = set()
        for missing in {seen.missing for seen in failures if seen.missing}:
            fuller: dict[Any, set[ErrorCode | Cause]] = defaultdict(set)
            for seen in failures:
                if set(seen.missing) < set(missing):
                    fuller[_without(missing, seen.descriptor)].update(seen.errors, seen.stated)
            if self.damaged:  # an error line with no code is then the damaged record's
                fuller.setdefault((), set())
            for seen in (each for each in failures if each.missing == missing):
                said = fuller.get(_without(missing, seen.descriptor))
                if said is not None and said.issuperset([*seen.errors, *seen.stated]):
                    repeats.add(id(seen))
        return [seen for seen in everything if id(seen) not in repeats]


def _without(missing: tuple[str, ...], descriptor: Descriptor) -> tuple[Any, ...]:
    """The other fields, with lists padded to five axes, so that records can be matched up."""
    return tuple(
        (*value, *[PADDING[name]] * MAX_RANK)[:MAX_RANK] if name in PADDING else value
        for name, value in descriptor._asdict().items()
        if name not in missing
    )

"""The distinct descriptors of a text, and the count of what was refused."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from hazardbook.errors import BadInput
from hazardbook.tma.codes import Code
from hazardbook.tma.descriptor import MAX_RANK, Descriptor, absent
from hazardbook.tma.diagnosis import WITHOUT_CODE, diagnose
from hazardbook.tma.rules import Cause

MAX_DISTINCT = 100_000
MAX_CODES = 8  # for one descriptor
PADDING = {"shape": 1, "strides": 0, "box": 1, "element_strides": 1}  # CUTLASS's, past the rank


@dataclass
class Sighting:
    """One distinct descriptor, and what stood beside it."""

    descriptor: Descriptor
    count: int = 0
    errors: list[Code] = field(default_factory=list)
    data: bytes | None = None  # its bytes, if they were given
    location: int | None = None  # where a debugger found them
    missing: tuple[str, ...] = ()
    failed: bool = False  # it was in a failure record, with or without a code
    line: int = 0  # where it first stood

    @property
    def causes(self) -> list[Cause]:
        return diagnose(self.descriptor, self.errors) or [WITHOUT_CODE] * self.failed


class Tally:
    def __init__(self) -> None:
        self.damaged, self.why = 0, ""
        self._first_damaged = 0
        self._seen: dict[tuple[Descriptor, tuple[str, ...]], Sighting] = {}

    def add(self, descriptor: Descriptor, line: int, *, has_rank: bool = True) -> Sighting:
        missing = ("rank",) * (not has_rank) + absent(descriptor)
        if not (seen := self._seen.get((descriptor, missing))):
            if len(self._seen) == MAX_DISTINCT:
                raise BadInput(
                    f"there are more than {MAX_DISTINCT:,} distinct descriptors; split the file"
                )
            seen = self._seen[descriptor, missing] = Sighting(
                descriptor, missing=missing, line=line
            )
        seen.count += 1
        return seen

    def fail(
        self, descriptor: Descriptor, line: int, code: Code | None, *, has_rank: bool = True
    ) -> None:
        seen = self.add(descriptor, line, has_rank=has_rank)
        seen.failed = True
        if code is not None and code not in seen.errors and len(seen.errors) < MAX_CODES:
            seen.errors.append(code)

    def refuse(self, line: int, why: object, count: int = 1) -> None:
        if not self.damaged or line < self._first_damaged:
            self._first_damaged, self.why = line, f"line {line}: {why}"
        self.damaged += count

    def sightings(self) -> list[Sighting]:
        """In the text's order, less the shortened failures that only repeat a fuller one."""
        everything = sorted(self._seen.values(), key=lambda seen: seen.line)
        failures = [seen for seen in everything if seen.failed]
        repeats = set()
        for missing in {seen.missing for seen in failures if seen.missing}:
            fuller: dict[Any, set[Code]] = defaultdict(set)
            for seen in failures:
                if set(seen.missing) < set(missing):
                    fuller[_without(missing, seen.descriptor)].update(seen.errors)
            if self.damaged:  # an error line with no code is then the damaged record's
                fuller.setdefault((), set())
            for seen in (each for each in failures if each.missing == missing):
                codes = fuller.get(_without(missing, seen.descriptor))
                if codes is not None and codes.issuperset(seen.errors):
                    repeats.add(id(seen))
        return [seen for seen in everything if id(seen) not in repeats]


def _without(missing: tuple[str, ...], descriptor: Descriptor) -> tuple[Any, ...]:
    return tuple(
        (*value, *[PADDING[name]] * MAX_RANK)[:MAX_RANK] if name in PADDING else value
        for name, value in descriptor._asdict().items()
        if name not in missing
    )

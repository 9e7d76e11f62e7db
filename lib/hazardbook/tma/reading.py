"""Finding descriptors in a text: logs, debugger dumps, hex and JSON Lines, in any mixture."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TextIO

from hazardbook.errors import BadInput
from hazardbook.tma.descriptor import SIZE, Descriptor, decode
from hazardbook.tma.diagnosis import diagnose
from hazardbook.tma.logs import LogReader
from hazardbook.tma.rules import Cause, require_equal_ranks

LONGEST_LINE = 1 << 16
MAX_DISTINCT = 100_000
COLOUR = re.compile(r"(?:\x1b|\\u001b|\^\[)\[[0-9;]*[A-Za-z]")
DUMP = re.compile(r"0x([0-9a-f]{1,16})(?:\s*<[^>]*>)?:((?:\s+0x[0-9a-f]+)+)[\s`]*$", re.IGNORECASE)
HEX = re.compile(r"""[\s>`"']*(?:0x)?((?:[0-9a-f][ ]?){65,})[\s`"',]*""", re.IGNORECASE)
AXES = ("shape", "strides", "box", "element_strides")


@dataclass
class Sighting:
    """One distinct descriptor, and what stood beside it."""

    descriptor: Descriptor
    count: int = 0
    errors: list[int | str] = field(default_factory=list)
    data: bytes | None = None  # its bytes, if they were given
    location: int | None = None  # where a debugger found them

    @property
    def causes(self) -> list[Cause]:
        return diagnose(self.descriptor, self.errors)


@dataclass
class Reading:
    sightings: list[Sighting]
    damaged: int  # records that were refused; where several ran together, a lower bound
    why: str = ""  # what was wrong with the first of them


def read(text: TextIO) -> Reading:
    """Read an open text file to its end, keeping only the distinct descriptors."""
    reader = _Reader()
    for line in _lines(text):
        reader.feed((COLOUR.sub("", line) if "[" in line else line).replace("\xa0", " "))
    return reader.finish()


def _lines(text: TextIO) -> Iterator[str]:
    return iter(partial(text.readline, LONGEST_LINE), "")


class _Reader:
    def __init__(self) -> None:
        self._sightings: dict[Descriptor, Sighting] = {}
        self._damaged, self._why, self._line = 0, "", 0
        self._logs = LogReader(self._add)
        self._dumped, self._dump_at = b"", 0

    def feed(self, line: str) -> None:
        self._line += 1
        if (
            '"strides"' in line
            or '"element_strides"' in line
            or ('"dtype"' in line and '"address"' in line)
        ):
            self._json(line)
        elif "0x" in line and (dump := DUMP.search(line)):
            self._dump(int(dump[1], 16), dump[2].split())
        elif digits := HEX.fullmatch(line):
            self._hex(digits[1])
        else:
            self._logs.feed(line)

    def finish(self) -> Reading:
        self._end_dump()
        damaged = self._logs.finish() + self._damaged
        why = self._why or "lines of a record are missing, or mixed with another's" * bool(damaged)
        return Reading(list(self._sightings.values()), damaged, why)

    def _refuse(self, why: object) -> None:
        self._damaged += 1
        self._why = self._why or f"line {self._line}: {why}"

    def _end_dump(self) -> None:
        if self._dumped:
            self._refuse(f"a dump ends after {len(self._dumped)} of {SIZE} bytes")

    def _add(self, descriptor: Descriptor, error: int | str | None = None) -> Sighting:
        if descriptor not in self._sightings and len(self._sightings) == MAX_DISTINCT:
            raise BadInput(
                f"there are more than {MAX_DISTINCT:,} distinct descriptors; split the file"
            )
        sighting = self._sightings.setdefault(descriptor, Sighting(descriptor))
        sighting.count += 1
        if error is not None and error not in sighting.errors and len(sighting.errors) < 8:
            sighting.errors.append(error)
        return sighting

    def _hex(self, digits: str, location: int | None = None) -> None:
        try:
            sighting = self._add(decode(data := bytes.fromhex(digits)))
            sighting.data, sighting.location = data, sighting.location or location
        except ValueError as error:
            self._refuse(error)

    def _dump(self, address: int, words: list[str]) -> None:
        """A line of `x/32x` or its like. Lines belong together when their addresses follow on."""
        if address != self._dump_at + len(self._dumped):
            self._end_dump()
            self._dumped, self._dump_at = b"", address
        if len({len(word) for word in words}) == 1 and len(words[0]) in (4, 6, 10, 18):
            self._dumped += b"".join(bytes.fromhex(word[2:])[::-1] for word in words)
        while len(self._dumped) >= SIZE:
            self._hex(self._dumped[:SIZE].hex(), self._dump_at)
            self._dumped, self._dump_at = self._dumped[SIZE:], self._dump_at + SIZE

    def _json(self, line: str) -> None:
        try:
            self._add(_from_json(json.JSONDecoder().raw_decode(line, max(0, line.find("{")))[0]))
        except (json.JSONDecodeError, RecursionError, TypeError):
            self._refuse("it is not a whole JSON object on one line")
        except KeyError as key:
            self._refuse(f"the key {key} is missing")
        except ValueError as error:
            self._refuse(error)


def _from_json(record: dict[str, Any]) -> Descriptor:
    values = {name: record[name] for name in Descriptor._fields}
    for name, value in values.items():
        numbers, kind = (value, "a list of integers") if name in AXES else ([value], "an integer")
        if not isinstance(numbers, list) or any(
            type(n) is not int or abs(n) >= 2**64 for n in numbers
        ):
            raise ValueError(f"{name} must be {kind}")
    descriptor = Descriptor._make(tuple(v) if name in AXES else v for name, v in values.items())
    require_equal_ranks(descriptor)
    return descriptor

"""The reader for descriptors as JSON objects: one to a line, in an array, indented or nested."""

import json
import re
from typing import Any

from hazardbook.tma.collecting import DescriptorCollector
from hazardbook.tma.descriptor import AXES, Descriptor
from hazardbook.tma.rules import require_equal_ranks

LONGEST_OBJECT = 1 << 16
MAX_BRACES = 8  # how far to look back for the object's own brace, past those of nested values
# Any tensor has a dtype, a shape and strides, so those keys alone are not a sign of a descriptor.
DESCRIPTOR_KEY = re.compile(
    r'"(?:element_strides"\s*:|l2_promotion"\s*:|oob_fill"\s*:|dtype":\s*\d+,\s*"address"'
    r'|strides":\s*\[[\d\s,]*\],\s*"box")'
)
ESCAPED_KEY = re.compile(r'\\"(\w+)\\"')


class JsonReader:
    """Finds a key that only a descriptor has, and then parses the JSON object around it."""

    def __init__(self, collector: DescriptorCollector) -> None:
        self._collector = collector
        self._text = ""
        self._at, self._line = 0, 1  # how far it has been searched, and the line there
        self._refused = -1  # where the last broken object began

    def feed(self, block: str, first_line: int) -> None:
        if '\\"element_strides\\"' in block:  # an object inside a JSON string
            block = ESCAPED_KEY.sub(r'"\1"', block)
        self._text += block
        self._search(len(self._text) - LONGEST_OBJECT)
        done = max(0, self._at - LONGEST_OBJECT)
        self._text, self._at = self._text[done:], self._at - done
        self._refused -= done

    def finish(self) -> None:
        self._search(len(self._text))

    def _search(self, limit: int) -> None:
        while (sign := DESCRIPTOR_KEY.search(self._text, self._at)) and sign.start() < limit:
            self._advance(sign.start())
            self._advance(self._object() or sign.end())
        self._advance(max(self._at, limit))

    def _advance(self, to: int) -> None:
        self._line += self._text.count("\n", self._at, to)
        self._at = to

    def _object(self) -> int | None:
        """Read the object around the current position. Returns its end, or None if broken."""
        start, earliest = self._at, max(0, self._at - LONGEST_OBJECT)
        nearest = self._text.rfind("{", earliest, start)
        for _ in range(MAX_BRACES):
            if (start := self._text.rfind("{", earliest, start)) < 0:
                break
            try:
                record, size = json.JSONDecoder().raw_decode(
                    self._text[start : self._at + LONGEST_OBJECT]
                )
            except ValueError:
                continue
            except RecursionError:
                self._collector.add_damaged(self._line, "the JSON is nested too deeply")
                return min(len(self._text), self._at + LONGEST_OBJECT)
            if start + size > self._at:
                try:
                    self._collector.add(_descriptor(record), self._line)
                except ValueError as error:
                    self._collector.add_damaged(self._line, error)
                return start + size
        if nearest < 0 or nearest != self._refused:
            self._collector.add_damaged(self._line, "the JSON object is incomplete or malformed")
        self._refused = nearest
        return None


def _descriptor(record: dict[str, Any]) -> Descriptor:
    values = {name: record.get(name) for name in Descriptor._fields}
    for name, value in values.items():
        numbers, kind = (value, "a list of integers") if name in AXES else ([value], "an integer")
        if value is not None and (
            not isinstance(numbers, list)
            or any(type(n) is not int or abs(n) >= 2**64 for n in numbers)
        ):
            raise ValueError(f"{name} must be {kind}")
    descriptor = Descriptor._make(tuple(v) if isinstance(v, list) else v for v in values.values())
    require_equal_ranks(descriptor)
    return descriptor

"""Readers for a descriptor's raw bytes, as a debugger dumps them or as plain hex digits."""

import re
from collections import deque
from collections.abc import Iterator

from hazardbook.tma.collecting import DescriptorCollector
from hazardbook.tma.descriptor import SIZE, decode, starts_like_descriptor

DUMP = re.compile(r"0x([0-9a-fA-F]{1,16})(?: *<.{0,4000}?>)?:((?:[ \t]+0x[0-9a-fA-F]+)+)")
HEX = re.compile(
    r"""\n[ \t>`"'\ufeff]*+(?:0[xX])?([0-9a-fA-F]++(?: [0-9a-fA-F]{2,}+)*+)[ \t`"',\\]*+(?![^\n])"""
)
DIGITS = 2 * SIZE
SHORTEST_ROW = 16  # hex digits; a shorter line is taken for a column of ordinary numbers


class DumpReader:
    """Finds descriptors in a debugger's memory dump, such as cuda-gdb's `x/32x`.

    Lines belong to the same dump as long as their addresses are consecutive.
    """

    def __init__(self, collector: DescriptorCollector) -> None:
        self._collector = collector
        self._data, self._address, self._line = b"", 0, 0

    def feed(self, block: str, first_line: int) -> None:
        for line, match in _numbered(DUMP, block, first_line):
            address, words = int(match[1], 16), match[2].split()
            if address != self._address + len(self._data):
                self.finish()
                self._data, self._address = b"", address
            if len({len(word) for word in words}) == 1 and len(words[0]) in (4, 6, 10, 18):
                self._data += b"".join(bytes.fromhex(word[2:])[::-1] for word in words)
            self._line = line
            while len(self._data) >= SIZE:
                try:
                    _add(self._collector, self._data[:SIZE], line, self._address)
                except ValueError as error:
                    self._collector.add_damaged(line, error)
                self._data, self._address = self._data[SIZE:], self._address + SIZE

    def finish(self) -> None:
        if starts_like_descriptor(self._data):
            self._collector.add_damaged(
                self._line, f"a dump ends after {len(self._data)} of {SIZE} bytes"
            )


class HexReader:
    """Finds descriptors written as 256 hex digits, on one line or on consecutive lines.

    Most hex in a log is something else, such as a hash. So digits that do not decode are reported
    as damaged only if they resemble a descriptor.
    """

    def __init__(self, collector: DescriptorCollector) -> None:
        self._collector = collector
        self._rows: deque[tuple[int, str]] = deque()  # consecutive lines, with their digits
        self._digits = ""

    def feed(self, block: str, first_line: int) -> None:
        for line, match in _numbered(HEX, "\n" + block, first_line):
            if self._rows and line != self._rows[-1][0] + 1:
                self.finish()
            digits = match[1].replace(" ", "")
            if self._rows or len(digits) >= SHORTEST_ROW:
                self._rows.append((line, digits))
                self._digits += digits
            while len(self._digits) >= DIGITS:
                self._take_first_rows()

    def finish(self) -> None:
        while self._rows:
            self._take_first_rows()

    def _take_first_rows(self) -> None:
        """Consume all the rows if together they are a descriptor. Otherwise drop the first."""
        (line, first), digits = self._rows[0], self._digits
        try:
            if len(digits) != DIGITS:
                raise ValueError(f"a descriptor has {DIGITS} hex digits, not {len(digits)}")
            _add(self._collector, bytes.fromhex(digits), line)
        except ValueError as error:
            if _resembles_a_descriptor(digits, first):
                self._collector.add_damaged(line, error)
            self._rows.popleft()
            self._digits = digits[len(first) :]
        else:
            self._rows.clear()
            self._digits = ""


def _resembles_a_descriptor(digits: str, first_row: str) -> bool:
    """A descriptor has long runs of zeros, in unused axes and at its end. A hash has none."""
    if len(first_row) == DIGITS and first_row.endswith("0" * 64):
        return True
    long_enough = len(first_row) >= SHORTEST_ROW and len(digits) > 64
    return long_enough and "0" * 16 in digits and starts_like_descriptor(bytes.fromhex(digits[:32]))


def _add(
    collector: DescriptorCollector, data: bytes, line: int, location: int | None = None
) -> None:
    seen = collector.add(decode(data), line)
    seen.data, seen.location = data, seen.location or location


def _numbered(
    pattern: re.Pattern[str], block: str, line: int
) -> Iterator[tuple[int, re.Match[str]]]:
    """Each match in a block of text that starts at `line`, with the number of its own line."""
    counted = 0
    for match in pattern.finditer(block):
        line, counted = line + block.count("\n", counted, match.start()), match.start()
        yield line, match

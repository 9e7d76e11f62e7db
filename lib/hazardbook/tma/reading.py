"""Finding descriptors in a text: logs, debugger dumps, hex and JSON, in any mixture."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TextIO

from hazardbook.tma.dumps import DumpReader, HexReader
from hazardbook.tma.logs import LogReader
from hazardbook.tma.objects import ObjectReader
from hazardbook.tma.printing import as_text
from hazardbook.tma.sightings import Sighting, Tally

BLOCK = 1 << 18
COLOUR = re.compile(r"(?:\x1b|\\u001b|\\x1b|\\033|\^\[)\[[0-9;]*[A-Za-z]")


@dataclass
class Reading:
    sightings: list[Sighting]
    damaged: int  # records that were refused; where several ran together, a lower bound
    why: str = ""  # what was wrong with the first of them

    def __str__(self) -> str:
        return as_text(self.sightings)


def read(text: TextIO) -> Reading:
    """Read an open text file to its end, keeping only the distinct descriptors."""
    tally = Tally()
    readers = LogReader(tally), DumpReader(tally), HexReader(tally), ObjectReader(tally)
    line = 1
    for block in map(_plain, _blocks(text)):
        for reader in readers:
            reader.feed(block, line)
        line += block.count("\n")
    for reader in readers:
        reader.finish()
    return Reading(tally.sightings(), tally.damaged, tally.why)


def _blocks(text: TextIO) -> Iterator[str]:
    """Whole lines. An overlong one is cut at a line end inside a JSON string, if it has any."""
    rest = ""
    while block := rest + text.read(BLOCK) + text.readline(BLOCK):
        too_long = len(block) >= 2 * BLOCK and not block.endswith("\n")
        cut = block.rfind("\\n", BLOCK) if too_long else -1
        block, rest = (block[:cut], block[cut:]) if cut > 0 else (block, "")
        yield block


def _plain(block: str) -> str:
    block = COLOUR.sub("", block).replace("\xa0", " ").replace("\r\n", "\n")
    return block.replace("\\t", " ")

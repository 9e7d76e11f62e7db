"""`tma.read`: gives a text to the readers for logs, dumps, hex and JSON, a block at a time."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TextIO

from hazardbook.tma.collecting import DescriptorCollector, SeenDescriptor
from hazardbook.tma.dumps import DumpReader, HexReader
from hazardbook.tma.json_objects import JsonReader
from hazardbook.tma.logs import LogReader
from hazardbook.tma.printing import as_text

BLOCK = 1 << 18
COLOUR = re.compile(r"(?:\x1b|\\u001b|\\x1b|\\033|\^\[)\[[0-9;]*[A-Za-z]")


@dataclass
class TmaReport:
    """What `read` found in a text. Printing it gives the output of `hazardbook tma`."""

    sightings: list[SeenDescriptor]  # one for each distinct descriptor
    damaged: int  # how many could not be read; a lower bound, where several ran together
    why: str = ""  # what was wrong with the first of them

    def __str__(self) -> str:
        return as_text(self.sightings)


def read(text: TextIO) -> TmaReport:
    """Read an open text file to its end, keeping only the distinct descriptors."""
    collector = DescriptorCollector()
    readers = (
        LogReader(collector),
        DumpReader(collector),
        HexReader(collector),
        JsonReader(collector),
    )
    line = 1
    for block in map(_plain, _blocks(text)):
        for reader in readers:
            reader.feed(block, line)
        line += block.count("\n")
    for reader in readers:
        reader.finish()
    return TmaReport(collector.distinct(), collector.damaged, collector.why)


def _blocks(text: TextIO) -> Iterator[str]:
    """The text in blocks of whole lines, so that memory stays flat on a large log.

    A line that is longer than a block is cut at an escaped line end, if it has one.
    """
    rest = ""
    while block := rest + text.read(BLOCK) + text.readline(BLOCK):
        too_long = len(block) >= 2 * BLOCK and not block.endswith("\n")
        cut = block.rfind("\\n", BLOCK) if too_long else -1
        block, rest = (block[:cut], block[cut:]) if cut > 0 else (block, "")
        yield block


def _plain(block: str) -> str:
    """The text without colour codes, and with ordinary spaces and line ends."""
    block = COLOUR.sub("", block).replace("\xa0", " ").replace("\r\n", "\n")
    return block.replace("\\t", " ")

"""The reader for logs, in which a library prints a descriptor's fields when a call fails.

We call what it prints a failure record. This module finds the lines that may belong to one, and
works out from their prefixes which process wrote each. `tokens` parses the lines, `interleaving`
says where their digits may be mixed, and `record_assembly` puts each process's tokens together.
"""

import re
from collections.abc import Iterator
from functools import lru_cache

from hazardbook.tma.collecting import DescriptorCollector
from hazardbook.tma.descriptor import NO_FIELDS, TYPE_OF_SIZE
from hazardbook.tma.interleaving import OverlapTracker, is_cut
from hazardbook.tma.record_assembly import MAX_AMBIGUOUS, RecordAssembler, TokenInLine
from hazardbook.tma.tokens import COMMON_WORDS, DISTINCTIVE, ERROR, HINTS, LABEL, LogToken, tokens

MAX_PROCESSES = 10_000
LONGEST_PREFIX = 500
NEXT_OBJECT = re.compile(r"\}, ?\{")
BREAK = re.compile(r"\\{1,8}[nr]|\r|#012|<br ?/?>")  # as JSON, syslog and HTML end a line
NOISE = re.compile(r"\[[0-9;]{1,12}m|&nbsp;")  # a colour code without its ESC, or an HTML space
RANK = re.compile(
    r"""(?i)(?:rank|worker|pid|gpu|default|task|node|(?<![a-z\d])[tpde]p)[\s=:_"'-]*\d+"""
    r"|\[\d+,\d+\]"
)
RANK_OR_COUNTER = re.compile(r"^\s*\d+: |\[\d+\]")
CHANGEABLE = re.compile(r"\d|^\W*[a-f]+\W*$")
VALUE_AHEAD = re.compile(r"""\w{0,12}[ \t\\"':=|`*]*(?:[\d()\[,&\r\n]|CU_|nullptr|$)""")
DEEPGEMM = re.compile(
    r"Making (?:3D )?TMA desc: global memory: (\d{1,20}(?: \d{1,20}){1,2}), "
    r"shared memory: (\d{1,9}(?: \d{1,9}){1,2}), outer stride: (-?\d{1,20}(?: -?\d{1,20})?),"
    r".{0,40} elem size: (\d)(?:, pointer: (\d{1,20}))?"
)

ProcessKey = tuple[str, ...]  # the words that identify a process in a log, such as ("rank2",)


class LogReader:
    """Finds failure records in a log, keeping apart the lines of different processes."""

    def __init__(self, collector: DescriptorCollector) -> None:
        self._collector = collector
        self._assemblers: dict[ProcessKey, RecordAssembler] = {}
        self._previous: ProcessKey = ()
        self._numbered: set[ProcessKey] = set()
        self._counting = False  # whether the previous prefix had a number not seen before
        self._overlap = OverlapTracker()

    def feed(self, block: str, first_line: int) -> None:
        for number, line in _candidate_lines(block, first_line):
            for entry in NEXT_OBJECT.split(NOISE.sub(" ", line)):
                self._entry(entry, number)

    def finish(self) -> None:
        for assembler in self._assemblers.values():
            assembler.finish()

    def _entry(self, entry: str, line: int) -> None:
        """Read one entry of a log. Its message may hold several lines, with escaped line ends."""
        after = _ranks_after_message(entry)
        process: ProcessKey = ()
        for piece in BREAK.split(entry):
            if made := DEEPGEMM.search(piece):
                self._deepgemm(made, line)
                continue
            for placed, named, numbers in _tokens_with_ranks(piece):
                own = self._identify_process(named, numbers, placed.token) if numbers else named
                process = own or process  # a piece with no prefix continues the one before it
                if self._overlap.overlaps(placed.token, line, is_cut(piece)):
                    placed = placed._replace(token=placed.token._replace(garbled=True))
                self._assembler(process + after).add_token(placed, line)

    def _identify_process(
        self, process: ProcessKey, numbers: ProcessKey, token: LogToken
    ) -> ProcessKey:
        """The process that wrote a line whose prefix has bare numbers, such as "3: " or "[3]".

        Such a number is a rank, unless each line of a record has a new one. Then it counts lines.
        """
        numbered = process + numbers
        new = numbered not in self._numbered
        previous = self._assemblers.get(self._previous)
        counted = new and self._counting and previous and previous.is_continued_by(token)
        if len(self._numbered) == MAX_PROCESSES:
            self._numbered.clear()
        self._numbered.add(numbered)
        self._counting = new
        return self._previous if counted and self._previous[: len(process)] == process else numbered

    def _assembler(self, process: ProcessKey) -> RecordAssembler:
        if process not in self._assemblers:
            if len(self._assemblers) == MAX_PROCESSES:
                self._assemblers.pop(next(iter(self._assemblers))).finish()
            self._assemblers[process] = RecordAssembler(self._collector)
        assembler = self._assemblers[process]
        if self._previous and not process:  # a logger prefixes only the first line of a message
            assembler.take_code_from(self._assemblers.get(self._previous, assembler))
        self._previous = process
        return assembler

    def _deepgemm(self, made: re.Match[str], line: int) -> None:
        """Read DeepGEMM's debugging line. It precedes every call, so it implies no failure."""
        shape, box, strides = (tuple(map(int, made[n].split())) for n in (1, 2, 3))
        size = int(made[4])
        if not len(shape) == len(box) == len(strides) + 1 or size not in TYPE_OF_SIZE:
            self._collector.add_damaged(line, "the numbers in DeepGEMM's line do not agree")
            return
        descriptor = NO_FIELDS._replace(
            address=int(made[5]) if made[5] else None,
            shape=shape,
            strides=tuple(stride * size for stride in strides),
            box=box,
        )
        self._collector.add(descriptor, line, element_size=size)


@lru_cache(64)  # a failure is often printed thousands of times
def _tokens_with_ranks(line: str) -> list[tuple[TokenInLine, ProcessKey, ProcessKey]]:
    """Each token of a line, with the ranks ("rank2") and bare numbers ("2: ") before it."""
    if not (found := tokens(line)):
        return []
    before = line[: found[0][0]][-LONGEST_PREFIX:]
    prefix = ["" if CHANGEABLE.search(word) else word for word in before.split()]
    beside_distinctive = any(token.distinctive and token.slot != ERROR for _, token in found)
    placed = []
    for _, token in found:
        named, numbers = tuple(RANK.findall(before)), tuple(RANK_OR_COUNTER.findall(before))
        placed.append((TokenInLine(token, prefix, beside_distinctive), named, numbers))
        before = token.rest * (token.label != "elemType")  # Triton's "rank=" is the tensor's
    return placed


def _candidate_lines(block: str, first_line: int) -> Iterator[tuple[int, str]]:
    """The lines of a block of text that may hold a token, with their numbers."""
    ends = set()
    for hint in HINTS:
        at = 0
        while (at := block.find(hint, at)) >= 0:
            at += len(hint)
            if hint not in COMMON_WORDS or VALUE_AHEAD.match(block, at):
                ends.add(at := block.find("\n", at) % (len(block) + 1))  # or the block's end
    wanted = sorted(ends)
    if len(wanted) > 2 * MAX_AMBIGUOUS and not any(word in block for word in DISTINCTIVE):
        # No record starts here. Only lines near the edges can belong to one in another block.
        del wanted[MAX_AMBIGUOUS:-MAX_AMBIGUOUS]
    number, counted = first_line, 0
    for end in wanted:
        number, counted = number + block.count("\n", counted, end), end
        yield number, block[block.rfind("\n", 0, end) + 1 : end]


def _ranks_after_message(entry: str) -> ProcessKey:
    """The ranks or pids that a structured log gives after the quoted message."""
    labels = list(LABEL.finditer(entry)) if '"' in entry else []
    if not labels or '"' not in entry[: labels[0].start()]:
        return ()
    return tuple(RANK.findall(entry[labels[-1].end() :].partition('"')[2][:LONGEST_PREFIX]))

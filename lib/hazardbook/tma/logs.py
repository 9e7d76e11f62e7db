"""Finding the lines of a log that hold a record, and which process wrote each."""

import re
from collections.abc import Iterator
from functools import lru_cache

from hazardbook.tma.descriptor import NOTHING
from hazardbook.tma.sightings import Tally
from hazardbook.tma.tokens import ERROR, EVERYDAY, HINTS, LABEL, TELLING, Token, tokens
from hazardbook.tma.writers import MAX_DOUBTFUL, Placed, Writer

MAX_WRITERS = 10_000
LONGEST_PREFIX = 500
NEXT_OBJECT = re.compile(r"\}, ?\{")
BREAK = re.compile(r"\\{1,8}[nr]|\r|#012|<br ?/?>")  # as JSON, syslog and HTML end a line
NOISE = re.compile(r"\[[0-9;]{1,12}m|&nbsp;")  # the first is a colour that lost its escape
RANK = re.compile(
    r"""(?i)(?:rank|worker|pid|gpu|default|task|node|(?<![a-z\d])[tpde]p)[\s=:_"'-]*\d+"""
    r"|\[\d+,\d+\]"
)
RANK_OR_COUNTER = re.compile(r"^\s*\d+: |\[\d+\]")
CHANGEABLE = re.compile(r"\d|^\W*[a-f]+\W*$")
VALUE_AHEAD = re.compile(r"""\w{0,12}[ \t\\"':=|`*]*(?:[\d()\[,&\r\n]|CU_|nullptr|$)""")
DEEPGEMM = re.compile(
    r"Making TMA desc: global memory: (\d{1,20}) (\d{1,20}), shared memory: (\d{1,9}) (\d{1,9}), "
    r"outer stride: (-?\d{1,20}),.{0,40} elem size: (\d)(?:, pointer: (\d{1,20}))?"
)

Who = tuple[str, ...]


class LogReader:
    def __init__(self, tally: Tally) -> None:
        self._tally = tally
        self._writers: dict[Who, Writer] = {}
        self._previous: Who = ()
        self._numbered: set[Who] = set()
        self._counting = False  # the previous prefix had a number that was new

    def feed(self, block: str, first_line: int) -> None:
        for number, line in _hinted_lines(block, first_line):
            for entry in NEXT_OBJECT.split(NOISE.sub(" ", line)):
                self._entry(entry, number)

    def finish(self) -> None:
        for writer in self._writers.values():
            writer.finish()

    def _entry(self, entry: str, line: int) -> None:
        """One entry of a log, whose message may have several lines."""
        after = _named_after_message(entry)
        who: Who = ()
        for piece in BREAK.split(entry):
            if made := DEEPGEMM.search(piece):
                self._deepgemm(made, line)
                continue
            for placed, named, numbers in _placed_tokens(piece):
                who = (self._by_number(named, numbers, placed.token) if numbers else named) or who
                self._writer(who + after).take(placed, line)

    def _by_number(self, who: Who, numbers: Who, token: Token) -> Who:
        """A bare number is a rank, unless each line of a record has a new one."""
        numbered = who + numbers
        new = numbered not in self._numbered
        previous = self._writers.get(self._previous)
        counted = new and self._counting and previous and previous.is_continued_by(token)
        if len(self._numbered) == MAX_WRITERS:
            self._numbered.clear()
        self._numbered.add(numbered)
        self._counting = new
        return self._previous if counted and self._previous[: len(who)] == who else numbered

    def _writer(self, who: Who) -> Writer:
        if who not in self._writers:
            if len(self._writers) == MAX_WRITERS:
                self._writers.pop(next(iter(self._writers))).finish()
            self._writers[who] = Writer(self._tally)
        writer = self._writers[who]
        if self._previous and not who:  # a logger prefixes only the first line of a message
            writer.take_code_of(self._writers.get(self._previous, writer))
        self._previous = who
        return writer

    def _deepgemm(self, made: re.Match[str], line: int) -> None:
        """Its debugging line, which comes before every call and so is no sign of a failure."""
        inner, outer, box_inner, box_outer, stride, size = map(int, made.groups()[:6])
        descriptor = NOTHING._replace(
            address=int(made[7]) if made[7] else None,
            shape=(inner, outer),
            strides=(stride * size,),
            box=(box_inner, box_outer),
        )
        self._tally.add(descriptor, line)


@lru_cache(64)  # a failure is often printed thousands of times
def _placed_tokens(line: str) -> list[tuple[Placed, Who, Who]]:
    """Each token, with the named ranks and the bare numbers that stand before it."""
    if not (found := list(tokens(line))):
        return []
    before = line[: found[0][0]][-LONGEST_PREFIX:]
    prefix = ["" if CHANGEABLE.search(word) else word for word in before.split()]
    accompanied = any(token.telling and token.slot != ERROR for _, token in found)
    placed = []
    for _, token in found:
        named, numbers = tuple(RANK.findall(before)), tuple(RANK_OR_COUNTER.findall(before))
        placed.append((Placed(token, prefix, accompanied), named, numbers))
        before = token.rest * (token.label != "elemType")  # Triton's "rank=" is the tensor's
    return placed


def _hinted_lines(block: str, first_line: int) -> Iterator[tuple[int, str]]:
    ends = set()
    for hint in HINTS:
        at = 0
        while (at := block.find(hint, at)) >= 0:
            at += len(hint)
            if hint not in EVERYDAY or VALUE_AHEAD.match(block, at):
                ends.add(at := block.find("\n", at) % (len(block) + 1))  # or the block's end
    wanted = sorted(ends)
    if len(wanted) > 2 * MAX_DOUBTFUL and not any(word in block for word in TELLING):
        del wanted[MAX_DOUBTFUL:-MAX_DOUBTFUL]  # only those at the edges can be a record's
    number, counted = first_line, 0
    for end in wanted:
        number, counted = number + block.count("\n", counted, end), end
        yield number, block[block.rfind("\n", 0, end) + 1 : end]


def _named_after_message(entry: str) -> Who:
    """A structured log may give the rank or the pid after the quoted message."""
    labels = list(LABEL.finditer(entry)) if '"' in entry else []
    if not labels or '"' not in entry[: labels[0].start()]:
        return ()
    return tuple(RANK.findall(entry[labels[-1].end() :].partition('"')[2][:LONGEST_PREFIX]))

"""Gathering the tokens of one process into records, each with its error code."""

from collections import Counter, deque
from typing import NamedTuple

from hazardbook.tma.codes import NOT_SUPPORTED, STICKY, UNKNOWN, Code
from hazardbook.tma.descriptor import NOTHING
from hazardbook.tma.diagnosis import cause_of
from hazardbook.tma.records import Record, part
from hazardbook.tma.sightings import Tally
from hazardbook.tma.tokens import ERROR, START, Token

MAX_HELD, MAX_DOUBTFUL = 256, 32


class Placed(NamedTuple):
    token: Token
    prefix: list[str]  # its words, with those that look like counters or hashes left empty
    accompanied: bool  # by a telling field, on the same line


class Writer:
    """One process, as far as the prefixes tell processes apart."""

    def __init__(self, tally: Tally) -> None:
        self._spare: deque[tuple[int, Code]] = deque()  # codes with no record yet, and their lines
        self._tally = tally
        self._record: Record | None = None
        self._ended = False  # by an error line
        self._line = 0  # of the record's last token
        self._held: list[Record] = []  # until it is clear that they were not mixed
        self._open = 0  # how many of those have begun and not ended
        self._doubtful: deque[tuple[Placed, int]] = deque(maxlen=MAX_DOUBTFUL)
        self._last: Placed | None = None  # of the tokens that were not doubtful
        self._failed_at = -1  # the line of that token, if it was an error

    def take(self, placed: Placed, line: int) -> None:
        token = placed.token
        if token.label == "Shape" and token.value and line == self._failed_at + 1:
            token = token._replace(telling=True)
        if token.telling or placed.accompanied:
            if self._doubtful:
                self._admit_doubtful(placed)
            self._add(token, line)
            self._last, self._failed_at = placed, line if token.slot == ERROR else -1
        else:
            self._doubtful.append((placed, line))

    def is_continued_by(self, token: Token) -> bool:
        filled = [ERROR] if self._ended or not self._record else [*self._record.tokens]
        return token.slot not in filled

    def take_code_of(self, other: "Writer") -> None:
        """If the last thing that it wrote was an error line with no record yet."""
        if other._spare and other._failed_at == other._spare[-1][0]:
            self._ended = True
            self._spare.append(other._spare.pop())

    def finish(self) -> None:
        self._admit_doubtful(None)
        self._close()
        self._settle()

    def _admit_doubtful(self, following: Placed | None) -> None:
        """A line that says "dim 3" is the record's if it looks like the lines around it."""
        prefixes = [each.prefix for each in (self._last, following) if each]
        changing = not self._ended and len(prefixes) == 2 and prefixes[0] != prefixes[1]
        while self._doubtful:
            (token, prefix, _), line = self._doubtful.popleft()
            as_long = changing and len(prefix) == len(prefixes[0]) == len(prefixes[1])
            if token.aligned or as_long or prefix in prefixes:
                self._add(token, line)

    def _add(self, token: Token, line: int) -> None:
        if token.slot == ERROR:
            self._fail(token.value, line)
            return
        if not self._record or self._begins_another(self._record, token, line):
            self._close()
            lead = self._spare.pop()[1] if self._spare else None
            torn = self._settle_when_clear()
            self._record, self._ended = Record(line, lead, torn=torn), False
        self._record.tokens[token.slot] = token
        self._record.torn |= token.garbled
        self._line = line

    def _begins_another(self, record: Record, token: Token, line: int) -> bool:
        if self._ended or token.slot == START or token.slot in record.tokens:
            return True
        late_head = token.slot == "dtype" and record.tokens.keys() != {START}
        return line != self._line and (late_head or record.has_last_field)

    def _fail(self, code: Code | None, line: int) -> None:
        """CUTLASS prints the code after its record, and the others before theirs."""
        record = None if self._ended else self._record
        self._ended = True
        if code is None:
            self._tally.fail(NOTHING, line, None)
            return
        if record and record.printers == {"CUTLASS"}:
            record.error, code = code, record.error
        if code is not None:
            self._spare.append((line, code))
        if len(self._spare) > MAX_HELD:
            self._tally.fail(NOTHING, *self._spare.popleft())

    def _close(self) -> None:
        record, self._record = self._record, None
        if record and any(token.telling for token in record.tokens.values()):
            self._held.append(record)
            self._open = max(0, self._open + ("dtype" in record.tokens) - record.has_last_field)
        elif record and record.error is not None:
            self._spare.append((record.line, record.error))

    def _settle_when_clear(self) -> bool:
        """Returns whether memory made it settle in the midst of mixed records."""
        held = self._held
        if held and held[-1].is_whole and not self._open and all(each.error for each in held):
            self._settle()
        elif len(held) >= MAX_HELD and (held[-1].is_whole or len(held) >= 2 * MAX_HELD):
            return self._settle() and not held[-1].is_whole
        return False

    def _settle(self) -> bool:
        trusted, mixed = part(self._held)
        self._held, self._open = [], 0
        if mixed:
            self._refuse(mixed, [*(x.error for x in mixed), *(code for _, code in self._spare)])
            self._spare.clear()
        for record in trusted:
            assert record.descriptor
            code = record.error or (self._spare.popleft()[1] if self._spare else None)
            self._tally.fail(record.descriptor, record.line, code, has_rank=record.has_rank)
        while self._spare:
            self._tally.fail(NOTHING, *self._spare.popleft())
        return bool(mixed)

    def _refuse(self, mixed: list[Record], codes: list[Code | None]) -> None:
        why = "the numbers of a record are mixed with another's, or do not agree"
        # Stray digits could make up a short code, but hardly one of these.
        if code := next((x for x in codes if x in (*STICKY, NOT_SUPPORTED, UNKNOWN)), None):
            why += f"; {cause_of(code).what}"
        slots = Counter(slot for record in mixed for slot in record.tokens)
        self._tally.refuse(mixed[0].line, why, count=max(slots.values()))

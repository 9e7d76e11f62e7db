"""Puts the tokens of one process together into failure records, each with its error code."""

from collections import Counter, deque
from typing import NamedTuple

from hazardbook.tma.collecting import MAX_STATED, DescriptorCollector
from hazardbook.tma.error_codes import NOT_SUPPORTED, STICKY, UNKNOWN, ErrorCode, describe_code
from hazardbook.tma.failure_records import FailureRecord, separate_mixed
from hazardbook.tma.interleaving import QUIET_LINES
from hazardbook.tma.rules import Cause
from hazardbook.tma.tokens import ERROR, START, STATED_RULE, LogToken

MAX_PENDING, MAX_AMBIGUOUS = 256, 32


class TokenInLine(NamedTuple):
    """A token, with what the rest of its line says about whether it belongs to a record."""

    token: LogToken
    prefix: list[str]  # the words before the line's first token, with counters and hashes blanked
    beside_distinctive: bool  # the line also has a field that only a failure record would contain


class RecordAssembler:
    """Builds the failure records of one process, and passes them to the collector.

    Processes whose lines have no prefix to tell them apart share an assembler. So finished records
    stay pending until it is clear that they are not a mixture. A token such as "dim 3", which any
    log might contain, stays ambiguous until the lines around it show whether it is a record's.
    """

    def __init__(self, collector: DescriptorCollector) -> None:
        self._unclaimed: deque[tuple[int, ErrorCode]] = deque()  # (line, code) with no record yet
        self._stated: list[Cause] = []  # TileLang's list of broken rules, which precedes its record
        self._stated_at = 0
        self._collector = collector
        self._record: FailureRecord | None = None
        self._ended = False  # whether an error line has ended the current record
        self._line = 0  # of the record's last token
        self._pending: list[FailureRecord] = []  # records that may yet turn out to be mixed
        self._open = 0  # how many of those have begun and not ended
        self._ambiguous: deque[tuple[TokenInLine, int]] = deque(maxlen=MAX_AMBIGUOUS)
        self._last: TokenInLine | None = None  # the last token that was not ambiguous
        self._failed_at = -1  # the line of that token, if it was an error

    def add_token(self, placed: TokenInLine, line: int) -> None:
        token = placed.token
        if token.label == "Shape" and token.value and line == self._failed_at + 1:
            token = token._replace(distinctive=True)
        if token.distinctive or placed.beside_distinctive:
            if self._ambiguous:
                self._resolve_ambiguous(placed)
            self._add(token, line)
            self._last, self._failed_at = placed, line if token.slot == ERROR else -1
        else:
            self._ambiguous.append((placed, line))

    def is_continued_by(self, token: LogToken) -> bool:
        """Whether the token could be the next of the current record."""
        filled = [ERROR] if self._ended or not self._record else [*self._record.tokens]
        return token.slot not in filled

    def take_code_from(self, other: "RecordAssembler") -> None:
        """Take over the other's error code, if its last line was an error with no record yet."""
        if other._unclaimed and other._failed_at == other._unclaimed[-1][0]:
            self._ended = True
            self._unclaimed.append(other._unclaimed.pop())

    def finish(self) -> None:
        self._resolve_ambiguous(None)
        self._close()
        self._flush()
        self._report_stated()

    def _resolve_ambiguous(self, following: TokenInLine | None) -> None:
        """Keep each ambiguous token only if its line looks like the record's lines around it."""
        prefixes = [each.prefix for each in (self._last, following) if each]
        changing = not self._ended and len(prefixes) == 2 and prefixes[0] != prefixes[1]
        while self._ambiguous:
            (token, prefix, _), line = self._ambiguous.popleft()
            as_long = changing and len(prefix) == len(prefixes[0]) == len(prefixes[1])
            if token.aligned or as_long or prefix in prefixes:
                self._add(token, line)

    def _add(self, token: LogToken, line: int) -> None:
        if token.slot == STATED_RULE:
            self._add_stated_rule(token, line)
            return
        if token.slot == ERROR and not token.garbled:  # a garbled one just joins its neighbours
            self._add_error_line(token.value, line)
            return
        if not self._record or self._begins_another(self._record, token, line):
            self._begin(token, line)
        assert self._record
        self._record.tokens[token.slot] = token
        self._record.garbled |= token.garbled
        self._line = line
        if self._stated and token.library == "TileLang":
            self._record.stated, self._stated = self._stated, []

    def _begin(self, token: LogToken, line: int) -> None:
        previous_line = self._record.line if self._record else 0
        self._close()
        code_line, lead = self._unclaimed.pop() if self._unclaimed else (line, None)
        stale = code_line < previous_line
        if line - self._line > QUIET_LINES and not self._open:
            self._flush()  # so that one mixed stretch casts no doubt on the rest of a long log
        garbled = self._flush_if_unmixed(token, codes_wait=stale or bool(self._unclaimed))
        self._record = FailureRecord(line, lead, garbled=garbled, stale_code=stale)
        self._ended = False

    def _begins_another(self, record: FailureRecord, token: LogToken, line: int) -> bool:
        if self._ended or token.slot == START or token.slot in record.tokens:
            return True
        late_head = token.slot == "dtype" and record.tokens.keys() != {START}
        return line != self._line and (late_head or record.has_last_field)

    def _add_error_line(self, code: ErrorCode | None, line: int) -> None:
        """CUTLASS prints the code after its record. The other libraries print it before theirs."""
        record = None if self._ended else self._record
        self._ended = True
        self._report_stated()
        if code is None:
            self._collector.add_bare_failure(line)
            return
        if record and record.libraries == {"CUTLASS"} and record.tokens.keys() != {START}:
            record.error, record.stale_code, code = code, False, record.error
        if code is not None:
            self._unclaimed.append((line, code))
        if len(self._unclaimed) > MAX_PENDING:
            self._collector.add_bare_failure(*self._unclaimed.popleft())

    def _add_stated_rule(self, token: LogToken, line: int) -> None:
        if token.library != "TileLang":  # the others stop there, and print no record
            self._collector.add_bare_failure(line, stated=[token.value])
        elif len(self._stated) < MAX_STATED:
            self._stated.append(token.value)
            self._stated_at = line

    def _report_stated(self) -> None:
        """Report the stated rules that no record followed."""
        if self._stated:
            self._collector.add_stated_rules(self._stated_at, self._stated)
            self._stated = []

    def _close(self) -> None:
        record, self._record = self._record, None
        if record and any(token.distinctive for token in record.tokens.values()):
            self._pending.append(record)
            self._open = max(0, self._open + ("dtype" in record.tokens) - record.has_last_field)
        elif record and record.error is not None:
            self._unclaimed.append((record.line, record.error))

    def _flush_if_unmixed(self, following: LogToken, *, codes_wait: bool) -> bool:
        """Flush the pending records if none is unfinished, or if there are too many to keep.

        Returns whether it had to flush in the middle of a stretch of mixed records.
        """
        pending = self._pending
        complete = bool(pending) and pending[-1].is_complete
        overlapped = bool(pending) and any(token.garbled for token in pending[-1].tokens.values())
        all_finished = complete and not (self._open or codes_wait)
        all_finished = all_finished and not any(each.lacks_code for each in pending)
        if all_finished or (overlapped and not following.garbled):
            self._flush()
        elif len(pending) >= (MAX_PENDING if complete else 2 * MAX_PENDING):
            return self._flush() and not complete
        return False

    def _flush(self) -> bool:
        """Pass the pending records to the collector. Returns whether any of them were mixed."""
        records, self._pending, self._open = self._pending, [], 0
        trusted, mixed = separate_mixed(records)
        codes = [*(each.error for each in records), *(code for _, code in self._unclaimed)]
        shared_code = None
        spare_codes = self._unclaimed or any(each.stale_code for each in records)
        if mixed or (spare_codes and any(each.lacks_code for each in records)):
            # Error lines may have strayed from their records. That is harmless only if they agree.
            distinct = {*codes} - {None}
            if len(distinct) > 1 or any(ERROR in each.tokens for each in mixed):
                trusted, mixed = [], records
            shared_code = next(iter(distinct), None)
        if mixed:
            self._report_mixed(mixed, codes)
            self._unclaimed.clear()
        for record in trusted:
            assert record.descriptor
            if record.lacks_code and self._unclaimed:
                self._unclaimed.popleft()
            code = shared_code if record.lacks_code else record.error
            self._collector.add(
                record.descriptor,
                record.line,
                has_rank=record.has_rank,
                element_size=record.element_size,
            ).note_failure(code, record.stated)
        while self._unclaimed:
            self._collector.add_bare_failure(*self._unclaimed.popleft())
        return bool(mixed)

    def _report_mixed(self, mixed: list[FailureRecord], codes: list[ErrorCode | None]) -> None:
        codes += [record.tokens[ERROR].value for record in mixed if ERROR in record.tokens]
        why = "a record's digits may come from another rank or thread, or its lists disagree, so "
        why += "no cause is named from it. Give each rank a log of its own"
        # Stray digits could easily make up a short code, but seldom one of these.
        if code := next((x for x in codes if x in (*STICKY, NOT_SUPPORTED, UNKNOWN)), None):
            why += f". One error line reads as {describe_code(code)}"
        for record in (record for record in mixed if record.stated):  # words do not get mixed
            self._collector.add_stated_rules(record.line, record.stated)
        slots = Counter(slot for record in mixed for slot in record.tokens)
        self._collector.add_damaged(mixed[0].line, why, count=max(slots.values()))

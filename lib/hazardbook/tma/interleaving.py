"""Finds the parts of a log in which processes interrupt each other in the middle of a line.

CUTLASS and FlashInfer write each label, number and comma separately. So a process that is
interrupted may add its next digits to another's record much later, and leave that well formed.
Nothing in such a record shows the damage. What shows is the line on which the first was cut off.
"""

import re
from collections import Counter
from functools import lru_cache
from itertools import pairwise

from hazardbook.tma.tokens import COMMON_WORDS, ERROR, LABEL, LIBRARY_LABELS, LogToken

LINES_PER_RECORD = 13  # in CUTLASS's, which is the longest that is written piece by piece
QUIET_LINES = 100  # after this many lines of other output, all processes are taken to have finished
HEAD, FAILED = "TMA Desc Addr", "Error: Failed to initialize the TMA descriptor"
LINE_STARTS = (FAILED, *LIBRARY_LABELS["CUTLASS"])
OWN_LINE = {*LIBRARY_LABELS["CUTLASS"]} - {HEAD, *COMMON_WORDS}
FLASHINFER = {*LIBRARY_LABELS["FlashInfer"]}
SPACED_VALUES = re.compile(r":[ \dxa-f]*")
UNFINISHED_VALUE = re.compile(r":?(?: due to)?(?: *|[ \d(),xa-f]*(?<! ))")
RANK_PREFIX = re.compile(r"(?i)[\[(][^\[\]()]{0,40}(?:rank|pid|worker)[^\[\]()]{0,20}[\])]")


@lru_cache(64)  # a failure is often printed thousands of times
def is_cut(line: str) -> bool:
    """Whether one process began to write on this line before another had finished it."""
    labels = list(LABEL.finditer(line))
    if not labels or _has_glued_prefixes(line):
        return bool(labels)
    if any(label[0] in OWN_LINE for label in labels[1:]):
        return False  # whoever pasted the log joined its lines
    half_a_label = line[: labels[0].start()]
    if half_a_label and any(start.startswith(half_a_label) for start in LINE_STARTS):
        return True
    return any(
        _interrupts(first[0], line[first.end() : second.start()], second[0])
        for first, second in pairwise(labels)
    )


def _interrupts(first: str, between: str, second: str) -> bool:
    """Whether the second label came before the first one's value, or its line end, was written."""
    if second == FAILED and first in FLASHINFER - {"swizzleType"}:  # which is its last field
        return bool(SPACED_VALUES.fullmatch(between))
    if second in FLASHINFER and first not in (FAILED, "Stride"):  # these two may have no value
        return bool(UNFINISHED_VALUE.fullmatch(between))
    return second in (HEAD, FAILED) and bool(UNFINISHED_VALUE.fullmatch(between))


def _has_glued_prefixes(line: str) -> bool:
    """As in "[rank0]: dim 1[rank1]: format 6". Lines that were joined have a space between them."""
    return any(
        first[0] != second[0]
        and re.sub(r"\d", "", first[0]) == re.sub(r"\d", "", second[0])
        and not re.fullmatch(r"[^\s:] ", line[second.start() - 2 : second.start()])
        for first, second in pairwise(RANK_PREFIX.finditer(line))
    )


class OverlapTracker:
    """Tells whether some process that was cut off may still have digits to write.

    From a cut line on, that is so until the log has enough lines for every record that was begun.
    """

    def __init__(self) -> None:
        self._labels: Counter[str] = Counter()  # by slot, since every record was last finished
        self._first_line = self._last_line = self._begun = 0
        self._was_cut = False

    def overlaps(self, token: LogToken, line: int, on_cut_line: bool) -> bool:
        """Note the log's next token, and say whether it may hold another process's digits."""
        if line != self._last_line and self._all_finished(line):
            self._labels.clear()
            self._first_line, self._begun, self._was_cut = line, 0, False
        if token.distinctive or token.aligned:
            self._labels[token.slot] += 1
            self._begun = max(self._begun, self._labels[token.slot])
            self._was_cut |= on_cut_line or token.garbled
            self._last_line = line
        return self._was_cut

    def _all_finished(self, line: int) -> bool:
        enough_lines = line - self._first_line >= LINES_PER_RECORD * self._begun
        all_ended = self._labels[ERROR] == self._begun
        return (enough_lines and all_ended) or line - self._last_line > QUIET_LINES

"""Finds work on the legacy default stream that is unordered with a non-blocking stream.

This detector needs only the order of the work, and not the memory that it uses.
"""

from collections import defaultdict
from dataclasses import dataclass, field

from hazardbook.streams.events import Stream, Work
from hazardbook.streams.order import StreamOrder

NAMES_KEPT = 8


@dataclass
class LegacyStreamUse:
    """A Python line that puts work on the legacy stream, unordered with a non-blocking one."""

    file: str
    line: int
    called: str = ""
    names: list[str] = field(default_factory=list)
    count: int = 0  # all the work that this line put on the legacy stream
    may_overtake: Work | None = None  # the first example of earlier work that it need not wait for
    may_be_overtaken_by: Work | None = None  # and of later work that need not wait for it
    shares_data: bool | None = None  # None where that is not known


@dataclass
class _LegacyStreamState:
    """What the detector remembers of one CUDA context."""

    legacy: Stream | None = None  # once it has been given work
    # Each non-blocking stream's newest work, until the legacy stream is known to come after it.
    newest: dict[Stream, tuple[Work, int]] = field(default_factory=dict)
    # The number of each line's newest work on the legacy stream, oldest first.
    numbers: dict[tuple[str, int], int] = field(default_factory=dict)
    # How much of the legacy stream's work each non-blocking stream has been compared with.
    compared_up_to: dict[Stream, int] = field(default_factory=dict)


class LegacyStreamDetector:
    """Notes in `lines` each line that puts work on the legacy stream, and what it may race with."""

    def __init__(self, order: StreamOrder, lines: dict[tuple[str, int], LegacyStreamUse]) -> None:
        self._order, self._lines = order, lines
        self._contexts: defaultdict[int, _LegacyStreamState] = defaultdict(_LegacyStreamState)

    def add(self, stream: Stream, work: Work) -> None:
        if stream.kind == "legacy":
            self._on_the_legacy_stream(stream, work)
        elif stream.kind == "non-blocking":
            self._on_a_non_blocking_stream(stream, work)

    def _on_a_non_blocking_stream(self, stream: Stream, work: Work) -> None:
        order, context = self._order, self._contexts[stream.context]
        context.newest[stream] = work, order.count(stream)
        legacy, compared = context.legacy, context.compared_up_to.get(stream, 0)
        if not legacy or compared == order.count(legacy):
            return
        awaited = max(order.awaited(stream, legacy), compared)
        for line, number in reversed(context.numbers.items()):
            if number <= awaited:
                break
            finding = self._lines[line]
            finding.may_be_overtaken_by = finding.may_be_overtaken_by or work
        context.compared_up_to[stream] = order.count(legacy)

    def _on_the_legacy_stream(self, legacy: Stream, work: Work) -> None:
        context, line = self._contexts[legacy.context], (work.file, work.line)
        context.legacy = legacy
        if line not in self._lines:
            self._lines[line] = LegacyStreamUse(*line, work.called)
        finding = self._lines[line]
        finding.count += 1
        if work.name not in finding.names and len(finding.names) < NAMES_KEPT:
            finding.names.append(work.name)
        context.numbers.pop(line, None)
        context.numbers[line] = self._order.count(legacy)
        if finding.may_overtake:
            return
        for other, (earlier, number) in list(context.newest.items()):
            if self._order.awaited(legacy, other) < number:
                finding.may_overtake = finding.may_overtake or earlier
            else:
                del context.newest[other]

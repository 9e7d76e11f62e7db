"""The text report of a trace."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sized
from dataclasses import dataclass
from typing import Literal

from hazardbook.streams.detectors.hazards import THE_HOST, Hazard
from hazardbook.streams.detectors.legacy import LegacyStreamUse
from hazardbook.streams.detectors.unchecked import UncheckedWork
from hazardbook.streams.events import Work
from hazardbook.symbols import demangle, shorten

TraceInterface = Literal["command", "python", "fixture"]  # each has its own way to accept an id
NAME_WIDTH = 70
LEGACY_ADVICE = (
    "Launch this work on the caller's stream, make that stream a blocking one, or wrap the call\n"
    "in `with hazardbook.streams.default_stream():`. Notebook 05_streams explains why."
)
ADVICE = {
    "race": "Order the two with an event, or give each stream memory of its own.",
    "reuse": "Keep the array until the other stream is done with it, or use record_stream.",
    "overlap": "Wait in the kernel, and allow the overlap only if its ptx_version is 90 or more.",
    "graph": "Keep what a graph uses alive, and capture with a private pool.",
}
HOST_ADVICE = "Wait for the stream or for an event first, or give each copy a buffer of its own."
BRANCH_ADVICE = "Make one branch wait for the other, or give each memory of its own."
SOURCE_ADVICE = "A graph reads that memory when it runs. Give each copy a buffer of its own."
NO_WORK = "no work on a GPU was seen"
UNSEEN = "Memory that a kernel reaches only through pointers in device memory is not seen."


@dataclass(frozen=True)
class TraceSummary:
    """The results of a trace at one moment. `Trace` describes each field."""

    follows_data: bool
    work: int
    findings: list[LegacyStreamUse]
    hazards: list[Hazard]
    unjudged: list[Hazard]
    unchecked: list[UncheckedWork]
    accepted: dict[str, bool]
    not_followed: Counter[str]


def as_text(seen: TraceSummary, interface: TraceInterface) -> str:
    work, findings, hazards = seen.work, seen.findings, seen.hazards
    counted = [use for use in findings if use.shares_data or not seen.follows_data]
    by_line: defaultdict[tuple[object, ...], list[Hazard]] = defaultdict(list)
    for hazard in hazards:
        how = hazard.later.name == THE_HOST, bool(hazard.launch), bool(hazard.changed)
        by_line[hazard.kind, _line(hazard.later), how].append(hazard)
    lines = [_hazard(*alike) for alike in by_line.values()]
    if counted:
        lines += [*map(_legacy_use, counted), LEGACY_ADVICE]
    unjudged, unchecked = seen.unjudged, seen.unchecked
    lines += _unknown(unjudged, unchecked, interface)
    lines += _accepted(seen.accepted)
    if others := len(findings) - len(counted):
        lines.append(f"{_legacy_lines(others)}, and that work was not seen to share data.")
    lines += _not_followed(seen.not_followed)
    if seen.follows_data:
        result = _count(len(hazards), "hazard")
    elif findings:
        result = _legacy_lines(len(findings))
    else:
        result = "none on the legacy stream is unordered with a non-blocking stream"
    lines.append(f"{work:,} launches, copies and memsets seen: {result}.")
    if unknown := what_is_unknown(work, unjudged, unchecked):
        lines.append(f"A hazard may have been missed, because {unknown}.")
    if seen.follows_data:
        lines.append(UNSEEN)
    return "\n".join(lines)


def what_is_unknown(work: int, unjudged: list[Hazard], unchecked: list[UncheckedWork]) -> str:
    """Such as "1 pair could not be judged". It is empty if everything was checked."""
    parts = [] if work else [NO_WORK]
    if unjudged:
        parts.append(f"{_count(len({pair.id for pair in unjudged}), 'pair')} could not be judged")
    if unchecked:
        calls = sum(each.count for each in unchecked)
        parts.append(f"{_count(calls, 'call')} could not be checked")
    return " and ".join(parts)


def launches_written(file: str, launches: Mapping[str, Sized], left_out: Counter[str]) -> str:
    """What `--launches` says."""
    if not launches:
        return f"No kernel was launched, so {file} was not written."
    count = sum(map(len, launches.values()))
    distinct = f"{count:,} distinct launch{'es' * (count != 1)}"
    lines = [f"Wrote {distinct} of {_count(len(launches), 'kernel')} to {file}."]
    for symbol, more in left_out.items():
        name = shorten(demangle(symbol), NAME_WIDTH)
        lines.append(f"    {name} has too many, so {more:,} more were left out.")
    return "\n".join(lines)


def _unknown(
    unjudged: list[Hazard], unchecked: list[UncheckedWork], interface: TraceInterface
) -> list[str]:
    """Everything that could not be checked, under its reason, and then how to accept it."""
    by_reason: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for pair in unjudged:
        heading = f"Could not judge these pairs, because {pair.doubt}:"
        by_reason[heading][pair.id] = f"{_at(pair.earlier)} and {_at(pair.later)}"
    for each in unchecked:
        by_reason[f"Could not check this work, because {each.reason}:"][each.id] = _at(each.work)
    if not by_reason:
        return []
    lines: list[str] = []
    for heading, listed in by_reason.items():
        lines += [heading, *(f"    {id}  {text}" for id, text in listed.items())]
    ids = [id for listed in by_reason.values() for id in listed]
    quoted = ", ".join(f'"{id}"' for id in ids)
    where, pasted = {
        "command": ("before the script's name", f"--accept {','.join(ids)}"),
        "python": ("before you test `seen.failed`", f"seen.accept({quoted})"),
        "fixture": ("in the test", f"stream_data_trace.accept({quoted})"),
    }[interface]
    advice = (
        f"Once you have made sure that this code is correct, accept it by putting this {where}:"
    )
    return [*lines, advice, f"    {pasted}"]


def _accepted(accepted: dict[str, bool]) -> list[str]:
    headings = {True: "Accepted without being checked", False: "Accepted, but not in this trace"}
    return [
        f"{heading}: {', '.join(ids)}."
        for is_present, heading in headings.items()
        if (ids := [id for id in accepted if accepted[id] == is_present])
    ]


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _legacy_lines(number: int) -> str:
    return f"{_count(number, 'line')} put{'s' * (number == 1)} unordered work on the legacy stream"


def _not_followed(calls: Counter[str]) -> list[str]:
    listed = ", ".join(f"{name} ({count:,})" for name, count in calls.most_common())
    return [f"Not followed: {listed}."] * bool(calls)


def _line(work: Work) -> str:
    return f"{work.file}:{work.line}" if work.line else work.file


def _at(work: Work) -> str:
    is_telling = work.called and "libcudart" not in work.called
    caller = f" (from {work.called})" if is_telling else ""
    return f"{shorten(work.name, NAME_WIDTH)}{caller} at {_line(work)}"


def _hazard(hazard: Hazard, *alike: Hazard) -> str:
    """One hazard in full, with others of its kind at the same later line listed under it."""
    earlier, later, owner = hazard.earlier, hazard.later, hazard.allocated
    first, second = ("writes" if writes else "reads" for writes in hazard.writers)
    allocation = f"it was allocated at {_line(owner)}" if owner else "its allocation was not seen"
    advice = ADVICE[hazard.kind]
    if later.name == THE_HOST:
        # A first touch of memory that a copy writes is not known to be a read.
        touches = "writes" if hazard.writers[1] else "uses"
        details = [
            f"{_at(earlier)} {first} it",
            f"the host {touches} it at {_line(later)}, and has not waited for that",
        ]
        what, advice = "the host uses pinned memory while a copy may still be using it", HOST_ADVICE
    elif hazard.launch:
        first, second = ("writes" if writes else "uses" for writes in hazard.writers)
        details = [
            f"{_at(earlier)} {first} it",
            f"{_at(later)} {second} it in another branch, and nothing orders the two",
            *["one of the two changed it"] * (not any(hazard.writers)),
            f"the graph is launched at {_line(hazard.launch)}",
        ]
        what, advice = "two branches of a graph use the same memory", BRANCH_ADVICE
    elif changed := hazard.changed:
        details = [
            f"{_at(earlier)} was captured, and copies from it",
            f"the host changed it at {_line(changed)}, before the capture had ended"
            if changed.name == THE_HOST
            else f"it now holds what the host put there for {_at(changed)}",
        ]
        what, advice = "a graph copies from host memory that has been changed", SOURCE_ADVICE
    elif hazard.kind == "race":
        details = [
            f"{_at(earlier)} {first} it",
            f"{_at(later)} {second} it on another stream, and nothing orders the two",
            allocation,
        ]
        what = "two streams use the same memory"
    elif hazard.kind == "overlap":
        details = [
            f"{_at(earlier)} {first} memory",
            f"{_at(later)} {second} it, and has no wait for the kernel before it",
        ]
        what = "a kernel may start before the one that it depends on has ended"
    elif hazard.kind == "reuse":
        assert owner
        details = [
            f"{_at(earlier)} may still be using it",
            f"it was freed, and handed out again at {_line(owner)}",
            f"{_at(later)} uses it on another stream",
        ]
        what = "a block is handed out while another stream may still use it"
    else:
        assert hazard.freed
        details = [f"{_at(earlier)} was captured with it", f"it was freed at {_line(hazard.freed)}"]
        details += [f"it now belongs to what was allocated at {_line(owner)}"] if owner else []
        what = "a graph is launched with a pointer into freed memory"
    details += [f"likewise with {_at(each.earlier)}" for each in alike]
    times = f" ({hazard.count:,} times)" * (hazard.count > 1)
    head = f"{_line(later)}: {hazard.kind}: {what}{times}"
    return "\n    ".join([head, *details, advice])


def _legacy_use(finding: LegacyStreamUse) -> str:
    names = ", ".join(shorten(name, NAME_WIDTH) for name in finding.names[:3])
    names += " and more" * (len(finding.names) > 3)
    caller = f"{finding.called} puts " if finding.called else ""
    lines = [f"{finding.file}:{finding.line}: {caller}{names} on the legacy stream"]
    lines[0] += f" ({finding.count:,} launches and copies)" * (finding.count > 1)
    for risk, work in [
        ("it does not wait for", finding.may_overtake),
        ("it is not awaited by", finding.may_be_overtaken_by),
    ]:
        if work:
            lines.append(f"    {risk} {_at(work)}")
    return "\n".join(lines)

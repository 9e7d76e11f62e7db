"""A trace in words."""

from collections import Counter

from hazardbook.streams.detectors.hazards import Hazard
from hazardbook.streams.detectors.legacy import Finding
from hazardbook.streams.events import Work
from hazardbook.symbols import shorten

NAME_WIDTH, UNSURE_SHOWN = 70, 5
LEGACY_ADVICE = (
    "Launch this work on the caller's stream, make that stream a blocking one, or wrap the call\n"
    "in `with hazardbook.streams.default_stream():`. Notebook 05_streams explains."
)
ADVICE = {
    "race": "Order the two with an event, or give each stream memory of its own.",
    "reuse": "Keep the array until the other stream is done with it, or use record_stream.",
    "overlap": "Wait in the kernel, and allow the overlap only if its ptx_version is 90 or more.",
    "graph": "Keep what a graph uses alive, and capture with a private pool.",
}
UNSEEN = "Memory that a kernel reaches only through pointers in device memory is not seen."


def of_order(work: int, findings: list[Finding], not_followed: Counter[str]) -> str:
    seen = f"{work:,} launches, copies and memsets seen"
    if not findings:
        lines = [f"{seen}; none on the legacy stream is unordered with a non-blocking stream."]
    else:
        total = f"{seen}; {_lines_put(findings)} unordered work on the legacy stream."
        lines = [*map(_finding, findings), total, LEGACY_ADVICE]
    return "\n".join([*lines, *_not_followed(not_followed)])


def of_data(
    work: int,
    findings: list[Finding],
    hazards: list[Hazard],
    unjudged: list[Hazard],
    not_followed: Counter[str],
) -> str:
    grave = [finding for finding in findings if finding.shares_data]
    by_line: dict[tuple[str, str], list[Hazard]] = {}
    for hazard in hazards:
        by_line.setdefault((hazard.kind, _line(hazard.later)), []).append(hazard)
    lines = [_hazard(*alike) for alike in by_line.values()]
    lines += [*map(_finding, grave), *[LEGACY_ADVICE] * bool(grave)]
    for hazard in unjudged[:UNSURE_SHOWN]:
        pair = f"{_at(hazard.earlier)} and {_at(hazard.later)}"
        lines.append(f"Could not judge {pair}: {hazard.doubt}.")
    if others := [finding for finding in findings if not finding.shares_data]:
        harmless = "unordered work on the legacy stream, which was not seen to share data"
        lines.append(f"{_lines_put(others)} {harmless}.")
    total = f"{work:,} launches, copies and memsets seen: {_count(len(hazards), 'hazard')}"
    total += f", and {_count(len(unjudged), 'pair')} of lines not judged" * bool(unjudged)
    return "\n".join([*lines, *_not_followed(not_followed), f"{total}.", UNSEEN])


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _lines_put(findings: list[Finding]) -> str:
    return f"{_count(len(findings), 'line')} put{'s' * (len(findings) == 1)}"


def _not_followed(calls: Counter[str]) -> list[str]:
    listed = ", ".join(f"{name} ({count:,})" for name, count in calls.most_common())
    return [f"Not followed: {listed}."] * bool(calls)


def _line(work: Work) -> str:
    return f"{work.file}:{work.line}"


def _at(work: Work) -> str:
    is_telling = work.called and "libcudart" not in work.called
    caller = f" (from {work.called})" if is_telling else ""
    return f"{shorten(work.name, NAME_WIDTH)}{caller} at {_line(work)}"


def _hazard(hazard: Hazard, *alike: Hazard) -> str:
    """Those that are `alike` have the same kind and the same later line."""
    earlier, later, owner = hazard.earlier, hazard.later, hazard.allocated
    first, second = ("writes" if writes else "reads" for writes in hazard.writers)
    if hazard.kind == "race":
        details = [
            f"{_at(earlier)} {first} it",
            f"{_at(later)} {second} it on another stream, and nothing orders the two",
            f"it was allocated at {_line(owner)}" if owner else "its allocation was not seen",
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
    return "\n    ".join([head, *details, ADVICE[hazard.kind]])


def _finding(finding: Finding) -> str:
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

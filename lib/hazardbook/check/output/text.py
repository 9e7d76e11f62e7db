"""The report as plain text, for people to read."""

import re
import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from hazardbook.check.findings import SEVERITIES, FailedFile, Finding, grouped, line_ranges
from hazardbook.check.names import as_pattern, short, some, template
from hazardbook.check.output import ReportOptions
from hazardbook.check.results import Result
from hazardbook.errors import CompileError

ACCEPTED = " (accepted)"
NOT_LAUNCHED = "No file that was checked launches the kernels of the following findings:"
LONGEST_PATTERN = 60
MOST_ROUTINE = 3  # warnings of the kind that much working code gets
COMPILERS_ERROR = re.compile(r"\berror\b[^:\n/]*: (.*)")
WIDTH, INDENT = 96, "    "


def render(result: Result, options: ReportOptions) -> str:
    rest = [*gaps(result, options), *result.notices, summary(result, options)]
    groups = options.groups(result)
    routine = [group for group in groups if group[0].is_routine]
    if folded := [] if options.notes or result.strict else routine[MOST_ROUTINE:]:
        hidden = {id(group) for group in folded}
        groups = [group for group in groups if id(group) not in hidden]
        rest.insert(
            0, f"{count(len(folded), 'more offset')} can wrap round in 32 bits; --notes lists them"
        )
    findings = list(map(describe, groups))
    if unlaunched := sum(group[0].launched is False for group in groups):
        findings.insert(len(findings) - unlaunched, NOT_LAUNCHED)
    return "\n".join([*findings, *map(printable, rest)])


def describe(group: list[Finding]) -> str:
    found = group[0]
    place = f"{found.file}:{found.line}" if found.line else found.file
    lines = [f"{place}: {found.severity}: {found.rule} in {kernels(group)}"]
    if found.code:
        lines.append(f"{INDENT}| {found.code.expandtabs(1)}")
    for paragraph in (found.message, found.effect, found.not_reproduced):
        wrapped = textwrap.wrap(paragraph, WIDTH - len(INDENT), break_on_hyphens=False)
        lines += [INDENT + line for line in wrapped]
    if found.reproduction:
        lines.append(INDENT + found.reproduction)  # on one line, so that it can be pasted
    return "\n".join(map(printable, lines))


def whole_message(group: list[Finding]) -> str:
    """For the formats that have a field each for the place, the rule and the message."""
    found = group[0]
    parts = found.message, found.effect, found.not_reproduced, found.reproduction
    return f"In {kernels(group)}: " + "\n".join(filter(None, parts))


def kernels(group: list[Finding]) -> str:
    first, *others = dict.fromkeys(found.kernel for found in group)
    if not others:
        return short(first)
    same = all(template(other) == template(first) for other in others)
    more = count(len(others), "more instantiation" if same else "more kernel")
    return f"{short(first)} and {more}"


def gaps(result: Result, options: ReportOptions) -> Iterator[str]:
    """A line for each reason that a kernel was not fully checked."""
    skipped, too_long, partly = (defaultdict[Any, dict[str, None]](dict) for _ in range(3))
    for kernel in result.skipped:
        skipped[kernel.file, kernel.reason, kernel.accepted][kernel.kernel] = None
    for (file, reason, accepted), names in skipped.items():
        yield f"{file}: skipped{ACCEPTED * accepted}, because {reason}: {some([*names])}"
    with_skipped = {kernel.file for kernel in result.skipped}
    empty = [each.file for each in result.files if not (each.kernels or each.file in with_skipped)]
    if empty and not result.excluded_kernels:
        yield f"no kernel in {some(empty)}"
    for gap in result.unjudged:
        if gap.out_of_budget:
            too_long[gap.file, gap.accepted][gap.kernel] = None
        partly[gap.rule][f"{gap.file}:{gap.kernel}"] = None
        if options.unjudged or (result.strict and not gap.accepted):
            yield f"{gap.file}: {gap.rule} only partly checked {short(gap.kernel)}: {gap.reason}"
            if gap.unreached:
                yield f"{INDENT}no launch reached {', '.join(line_ranges(gap.unreached))}"
    for (file, accepted), names in too_long.items():
        yield f"{file}: too long to follow to the end{ACCEPTED * accepted}: {some([*names])}"
    for rule, those in sorted(partly.items()):
        yield f"{_kernels_were(len(those))} only partly checked by {rule}"


def failures(result: Result) -> list[tuple[str, str]]:
    """The file, if there is one, and the reason, for all that makes the check incomplete."""
    files = [(failed.file, failed.reason) for failed in result.failed if not failed.accepted]
    return files + [("", why) for why in [unchecked_kernels(result)] if why]


def summary(result: Result, options: ReportOptions) -> str:
    counts = Counter(group[0].severity for group in grouped(result.findings))
    files = f" in {len(result.files):,} files" * (len(result.files) > 1)
    tally = ", ".join(count(counts[severity], severity) for severity in SEVERITIES)
    failed = {each.file for each in result.failed}
    all_accepted = all(each.accepted for each in result.failed)
    asides = [
        (result.skipped, f"{len(result.skipped):,} skipped"),
        (failed, f"{count(len(failed), 'file')} not fully read{ACCEPTED * all_accepted}"),
        (result.suppressed, f"{len(grouped(result.suppressed)):,} suppressed"),
        (result.baselined, f"{len(grouped(result.baselined)):,} in the baseline"),
        (result.excluded_files, f"{count(result.excluded_files, 'file')} excluded"),
        (result.excluded_kernels, f"{count(result.excluded_kernels, 'kernel')} excluded"),
        (counts["note"] and not options.notes, "--notes lists the notes"),
    ]
    head = f"{result.fully_checked:,} of {count(result.kernels, 'kernel')}{files} fully checked"
    return "; ".join([f"{head}: {tally}", *(aside for applies, aside in asides if applies)])


def unchecked_kernels(result: Result) -> str:
    """Why kernels that were not checked make the check fail. It is empty if none does."""
    skipped = {(each.file, each.kernel) for each in result.skipped if not each.accepted}
    partly = {(each.file, each.kernel) for each in result.unchecked if each.kernel} - skipped
    too_long = partly & {(each.file, each.kernel) for each in result.unjudged if each.out_of_budget}
    reasons = [
        (skipped, "skipped"),
        (too_long, "too long to follow"),
        (partly - too_long, "only partly checked, which --strict does not allow"),
    ]
    said = " and ".join(f"{_kernels_were(len(those))} {why}" for those, why in reasons if those)
    if not said:
        return ""
    name = min(skipped | partly)[1]
    pattern = (
        as_pattern(name) if short(name) == name else as_pattern(name[:LONGEST_PATTERN]) + "'*'"
    )
    return (
        f"{said}. To accept that, save the output of --json and pass it to --baseline, or leave "
        f"out each kernel, as in --exclude-kernels {pattern}."
    )


def by_cause(failures: Iterable[FailedFile]) -> Iterator[tuple[FailedFile, str]]:
    """The first failure of each cause, and a line that names the other files that have it.

    One missing header can stop every file of a project.
    """
    groups = defaultdict(list)
    for failed in failures:
        said = isinstance(failed.error, CompileError) and COMPILERS_ERROR.search(failed.reason)
        groups[said[1] if said else failed.reason.replace(failed.file, "")].append(failed)
    for first, *rest in groups.values():
        others = [*dict.fromkeys(each.file for each in rest if each.file != first.file)]
        yield first, f"\nThe same goes for {some(others)}." if others else ""


def printable(text: str, keep: str = "") -> str:
    """Escapes what a terminal would act on, and bytes that are not UTF-8. Names can hold both."""
    return "".join(
        each if each.isprintable() or each in keep else ascii(each)[1:-1].replace("udc", "x")
        for each in text
    )


def _kernels_were(number: int) -> str:
    return f"{count(number, 'kernel')} {'was' if number == 1 else 'were'}"


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"

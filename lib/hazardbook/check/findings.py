"""What a check can say about a kernel or a file, and how findings are grouped for a report."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from hazardbook.check.names import template
from hazardbook.check.usage import Usage
from hazardbook.ir.instructions import Place, Shape
from hazardbook.launches import KnownLaunch

ValueOrigin = Literal["read", "stated", "recorded", "required", "launch bounds", "made up"]
Severity = Literal["error", "warning", "note"]
SEVERITIES: tuple[Severity, ...] = ("error", "warning", "note")
# Marks a field that the checker needs while it works, and that is left out of the JSON.
INTERNAL = {"internal": True}


class CodeSite(NamedTuple):
    """Where an instruction is. Unlike the instruction itself, this can be cached."""

    places: tuple[Place, ...]  # the source line, and then the lines that it was inlined at
    position: int  # the line in the PTX, or the offset in the machine code
    outline: str = ""  # what the instruction does, which identifies it where there is no source


@dataclass(frozen=True)
class LaunchValue:
    """One part of a launch, such as its block or an argument, and where its value came from."""

    name: str  # "grid", "block", "shared", "blockIdx.x", or a parameter's name
    value: str  # as `hazardbook run` takes it
    origin: ValueOrigin


@dataclass(frozen=True)
class ShownLaunch:
    """The launch that showed a finding."""

    configuration: tuple[LaunchValue, ...]
    arguments: tuple[LaunchValue, ...]  # those that the search had to give a value
    place: str = ""  # where the program makes it, if it was read or recorded


class LaunchLead(NamedTuple):
    """A trial launch of the search, as a start for a whole launch that shows the same fault."""

    known: KnownLaunch
    block: Shape
    grid: Shape
    position: Shape  # of the block that was run
    size: int  # the value of the integers that nothing else says anything about
    # The bytes of the arguments that it used, each by its parameter's index and its offset in that.
    arguments: tuple[tuple[tuple[int, int], bytes], ...]
    # The bits that it loaded to turn a branch, by the place of the pointer or the variable's name.
    fills: tuple[tuple[tuple[int, int] | str, int], ...]


class KernelBuildId(NamedTuple):
    """The build of a kernel in which a finding was made."""

    source: str  # the name of the file that was read
    arch: str
    symbol: str
    usage: Usage


@dataclass(frozen=True)
class Finding:
    """One bug, or one suspicious piece of code, that a rule found in one kernel.

    A rule fills in the severity, the message and the sites, by calling `rule.finding_at`. The
    checker then adds the names of the rule and the kernel, and the file and line to show.
    """

    rule: str
    severity: Severity
    kernel: str
    file: str
    line: int | None
    message: str
    code: str = ""  # the text of the line, if the file could be read
    launch: ShownLaunch | None = field(default=None, compare=False)  # if a launch showed it
    launched: bool | None = field(default=None, compare=False)  # whether the program launches it
    # For a race that the emulator has seen: whether the output changed when the two accesses were
    # put in each order, which is None if that is not known, and a sentence that says so.
    changes_result: bool | None = field(default=None, compare=False)
    effect: str = field(default="", compare=False)
    # For an error of the command `check`: a command that shows it, or else why there is none.
    reproduction: str = field(default="", compare=False)
    not_reproduced: str = field(default="", compare=False)
    # What a baseline recognises it by: a hash for each occurrence that this finding stands for.
    fingerprints: tuple[str, ...] = field(default=(), repr=False)
    # The instruction that is reported, and then the second instruction if the bug is between two.
    sites: tuple[CodeSite, ...] = field(default=(), compare=False, repr=False, metadata=INTERNAL)
    # A rule gives one number to the findings in a kernel that one mistake probably explains.
    # Only the first of them that no comment or baseline hides is shown.
    cause: int | None = field(default=None, compare=False, repr=False, metadata=INTERNAL)
    # The sites of another finding whose fingerprint this one shares, if it shares one. An entry of
    # a baseline then accepts both.
    known_by: tuple[CodeSite, ...] = field(default=(), compare=False, repr=False, metadata=INTERNAL)
    advice: str = field(default="", compare=False, repr=False, metadata=INTERNAL)  # ends `message`
    # What the search for its reproduction starts from.
    lead: LaunchLead | None = field(default=None, compare=False, repr=False, metadata=INTERNAL)
    found_in: KernelBuildId | None = field(
        default=None, compare=False, repr=False, metadata=INTERNAL
    )
    # Before Volta the threads of a warp run in step, and so some races cannot happen.
    needs_volta: bool = field(default=False, compare=False, repr=False, metadata=INTERNAL)
    # Whether so much working code gets this warning that a report shows only the first few.
    is_routine: bool = field(default=False, compare=False, repr=False, metadata=INTERNAL)

    def __str__(self) -> str:
        from hazardbook.check.output import text

        return text.describe([self])


@dataclass(frozen=True)
class Unjudged:
    """One rule could not check all of one kernel.

    A rule gives the first two fields and the last, and the checker adds the rest.
    """

    reason: str
    out_of_budget: bool = False  # whether that is because the kernel is too long to follow
    kernel: str = ""
    file: str = ""
    rule: str = ""
    accepted: bool = False  # by a baseline, an exclude or max-skipped
    unreached: tuple[Place, ...] = ()  # the lines that matter to the rule, and that no launch ran


@dataclass(frozen=True)
class SkippedKernel:
    """A kernel that no rule could check."""

    kernel: str
    file: str
    reason: str
    accepted: bool = False  # by a baseline, an exclude or max-skipped


@dataclass(frozen=True)
class FailedFile:
    """A file of which some or all could not be read."""

    file: str
    reason: str
    part: str = ""  # what was not read, such as an architecture; empty for the whole file
    accepted: bool = False  # by a baseline
    error: Exception | None = field(default=None, compare=False, repr=False, metadata=INTERNAL)

    @classmethod
    def of(cls, file: str, error: Exception, part: str = "") -> "FailedFile":
        return cls(file, str(error), part, error=error)


@dataclass(frozen=True)
class FileRead:
    """A file that was read, with its number of kernels and the architectures that were checked."""

    file: str
    kernels: int
    archs: list[str]


def gravest_first(findings: Iterable[Finding]) -> list[Finding]:
    """By severity. Races that changed a result come first, and those that changed none last."""
    return sorted(
        findings,
        key=lambda f: (SEVERITIES.index(f.severity), (True, None, False).index(f.changes_result)),
    )


def any_launched(answers: Iterable[bool | None]) -> bool | None:
    """Whether a kernel is launched, from what each file says of that. None is "not known"."""
    said = set(answers)
    return True if True in said else None if None in said else False


def launched_first(findings: Iterable[Finding]) -> list[Finding]:
    """In the order of the report: by severity, but last those in kernels that nothing launches."""
    return sorted(gravest_first(findings), key=lambda finding: finding.launched is False)


def line_ranges(places: Iterable[Place]) -> list[str]:
    """Such as ["scan.cu:4-7", "scan.cu:12"]."""
    runs: list[list[Place]] = []
    for place in sorted(set(places)):
        if not runs or runs[-1][-1] != (place.file, place.line - 1):
            runs.append([])
        runs[-1].append(place)
    return [f"{r[0].file}:{r[0].line}" + f"-{r[-1].line}" * (len(r) > 1) for r in runs]


def grouped(findings: Iterable[Finding]) -> list[list[Finding]]:
    """The findings that a report shows as one: those of one rule on one line, in any kernel.

    The groups whose kernels nothing launches come last. A group holds only its most severe
    findings, except that such a kernel never hides the finding of another.

    Where there are no source lines, the first finding
    of each instantiation of a template makes one group, the second finding another, and so on.
    """
    groups: dict[object, list[Finding]] = {}
    so_far = Counter[object]()
    for found in launched_first(findings):
        place: object = found.line
        if found.line is None or found.file.lower().endswith(".ptx"):
            so_far[key := (found.file, found.rule, found.kernel)] += 1
            place = template(found.kernel), so_far[key]
        group = groups.setdefault((found.file, found.rule, place), [])
        if group and SEVERITIES.index(found.severity) < SEVERITIES.index(group[0].severity):
            group = groups.setdefault((found.file, found.rule, place, "not launched"), [])
        if not group or found.severity == group[0].severity:
            group.append(found)
    return list(groups.values())

"""The draft of an issue about one finding, in Markdown. It claims only what was run."""

import difflib
import os
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from hazardbook.check import names, paths
from hazardbook.check.findings import Finding
from hazardbook.check.inputs.source import text_of
from hazardbook.check.output.text import printable
from hazardbook.cpu.requested import RequestedLaunch
from hazardbook.cpu.results import EmulationResult
from hazardbook.emulator.threads import shape_text
from hazardbook.ir.instructions import own_place
from hazardbook.reproducers.script import SCRIPT
from hazardbook.reproducers.script_builds import ScriptBuild
from hazardbook.shake.results import ShakeResult

TITLES = {
    "shared-race": "A race in shared memory",
    "global-race": "A race in global memory",
    "out-of-bounds": "An access out of bounds",
    "uninitialised-shared": "A read of shared memory that was never written",
    "divergent-barrier": "A barrier that not all threads reach",
    "warp-mask": "A warp operation whose mask does not fit its lanes",
    "barrier-count": "A barrier with a wrong count",
    "proxy-fence": "A missing proxy fence",
    "deadlock": "A deadlock",
    "trap": "A trap",
}


class LaunchEvidence(NamedTuple):
    """What one version of the file did with the launch."""

    file: Path
    emulated: EmulationResult
    needs_faults: bool  # whether the script could hang or fault a GPU
    shaken: ShakeResult | None
    no_gpu: str  # why it was not launched on one

    @property
    def is_clean(self) -> bool:
        is_checked = not (
            self.emulated.errors or self.emulated.unjudged or self.emulated.suppressed
        )
        return is_checked and not (self.shaken and self.shaken.went_wrong)


def text(
    finding: Finding,
    requested: RequestedLaunch,
    build: ScriptBuild,
    broken: LaunchEvidence,
    fixed: LaunchEvidence | None,
) -> str:
    what = finding.message.removesuffix(finding.advice).strip()
    grid, block, shared = requested.launch
    launch = f"a grid of {shape_text(grid)} and blocks of {shape_text(block)}"
    launch += f", with {shared:,} bytes of dynamic shared memory" * bool(shared)
    pairs = zip(requested.call.parameters, requested.request.items(), strict=True)
    arguments = "\n".join(f"{name or '_'} = {item}" for (name, _), item in pairs)
    where = "in the project's top folder" if build.reads_the_project else "beside its PTX"
    paragraphs = [
        f"# {TITLES[finding.rule]} in {_plain(names.short(finding.kernel))}",
        f"{_plain(what[0].upper() + what[1:])}{_commit(broken.file)}",
        *_quoted_lines(finding),
        "## The launch",
        f"The kernel is launched with {launch}. These are its arguments. Where no contents "
        "are given, an array of floats is random in [0, 1), and one of integers is zero.",
        _fenced("\n".join([arguments, *requested.request.symbols])),
        "## What happened",
        f"hazardbook saw this when it ran the kernel in its emulator. {_plain(finding.effect)}",
        *_on_the_gpu(broken),
        f"To try it on a GPU, run the attached script {where}. It needs {build.needs}.",
        _fenced(f"python {SCRIPT}" + " --faults" * broken.needs_faults),
        "## The cure",
        *_cure(finding, broken, fixed),
    ]
    return "\n\n".join(each.strip() for each in paragraphs) + "\n"


def _quoted_lines(finding: Finding) -> Iterator[str]:
    for file, line in sorted({*filter(None, (own_place(site.places) for site in finding.sites))}):
        yield _plain(f"{paths.in_repository(file)}:{line}")
        if code := "".join(text_of(file).split("\n")[line - 1 : line]).strip():
            yield _fenced(code, "python" if file.endswith(".py") else "cuda")


def _on_the_gpu(evidence: LaunchEvidence) -> list[str]:
    if not (shaken := evidence.shaken):
        return ["It has not been run on a GPU."]
    faults = (
        f"{f.message[0].upper()}{f.message[1:]}" for f in shaken.findings if f.rule == "gpu-fault"
    )
    said = [*map(str, shaken.rounds), *faults]
    return [
        f"It was launched on {_plain(shaken.gpu)}. A delay is a random sleep of a few microseconds "
        "before an access, which no correct kernel can notice.",
        "\n".join(f"- {_plain(each)}" for each in said),
    ]


def _cure(finding: Finding, broken: LaunchEvidence, fixed: LaunchEvidence | None) -> list[str]:
    if not (fixed and fixed.is_clean):
        return [f"{_plain(finding.advice)} This cure has not been tried."]
    # The finding may be in a header, which the fixed file's own tree then has too.
    header = fixed.file.parent / os.path.relpath(finding.file, broken.file.parent)
    pairs = {Path(finding.file).resolve(): header, broken.file.resolve(): fixed.file}
    patch = ""
    for old, new in ((old, new) for old, new in pairs.items() if new.is_file()):
        name = paths.in_repository(str(old))
        name = old.name if os.path.isabs(name) else name
        before, after = (text_of(file).splitlines() for file in (old, new))
        lines = difflib.unified_diff(before, after, f"a/{name}", f"b/{name}", lineterm="")
        patch += "".join(f"{line}\n" for line in lines)
    tried = "With this change, the emulator finds no error in the same launch."
    return [*[_fenced(patch, "diff")] * bool(patch), tried, *_on_the_gpu(fixed)]


def _commit(file: Path) -> str:
    """Empty unless the file is in a git repository that has no changes."""

    def git(*words: str) -> subprocess.CompletedProcess[str]:
        command = ["git", "-c", "core.fsmonitor=", "-C", file.parent, *words]
        return subprocess.run(command, capture_output=True, text=True)  # type: ignore[arg-type]

    try:
        head, changes = git("rev-parse", "--short=10", "HEAD"), git("diff-index", "--quiet", "HEAD")
        is_tracked = not git("ls-files", "--error-unmatch", "--", file.name).returncode
    except FileNotFoundError:
        return ""
    is_clean = is_tracked and not (head.returncode or changes.returncode)
    return f" The lines are those of commit {head.stdout.strip()}." * is_clean


def _plain(words: str) -> str:
    """Text that Markdown leaves as it is."""
    return re.sub(
        r"([\\`*\[\]<>|~&@#]|(?<![A-Za-z0-9])_|_(?![A-Za-z0-9]))", r"\\\1", printable(words)
    )


def _fenced(code: str, language: str = "") -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", code))])
    return f"{fence}{language}\n{printable(code.strip(chr(10)), keep=chr(10) + chr(9))}\n{fence}"

"""`hazardbook export` of a finding: one script that shows it, and the draft of an issue."""

from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from hazardbook.check import names, paths
from hazardbook.check.findings import Finding, grouped
from hazardbook.check.run import checked
from hazardbook.check.settings import CheckSettings
from hazardbook.cpu.emulation import Emulation, LaunchFailed
from hazardbook.cpu.programs import program_in_file
from hazardbook.cpu.requested import LaunchRequest, RequestedLaunch
from hazardbook.cpu.vetting import LaunchVetter
from hazardbook.errors import BadInput, CouldNotCheck
from hazardbook.files import write_new
from hazardbook.gpu import machine
from hazardbook.ir.instructions import own_place
from hazardbook.reproducers import draft
from hazardbook.reproducers.draft import LaunchEvidence
from hazardbook.reproducers.errors import Reproducer, reproduce
from hazardbook.reproducers.script import SCRIPT, script_files
from hazardbook.reproducers.script_builds import build_for
from hazardbook.shake.from_file import shake_request
from hazardbook.shake.launching import danger_of

DRAFT = "ISSUE.md"
HEADERS = ".cuh", ".h", ".hh", ".hpp", ".inl"
FOR_A_HEADER = (
    "{} gives no kernel by itself. Name a file that includes it, with the header's line, as in "
    "kernels.cu:{}"
)


class ExportRequest(NamedTuple):
    """The finding that the user asked for."""

    file: Path
    settings: CheckSettings
    line: int  # of either of its two accesses, or 0 if the file has only one error
    kernel: str | None
    launch: LaunchRequest | None  # or else `check` looks for one
    fixed: tuple[Path, CheckSettings] | None  # the same file with a cure


def export(asked: ExportRequest, folder: Path, **on_the_gpu: Any) -> tuple[list[str], list[str]]:
    """Gives the names of the files that were written, and what the user should know of them."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise BadInput(f"{folder} is not an empty folder; nothing was written")
    for file in (asked.file, *(asked.fixed or ())[:1]):
        if not file.is_file():
            raise BadInput(f"there is no file {file}")
    line = asked.line
    if not asked.launch:
        found = _found_by_check(asked)
        asked = asked._replace(launch=found.request, kernel=found.kernel or None)
        asked = asked._replace(settings=found.settings(asked.settings))
        line = found.seen.line or 0
    assert asked.launch
    compile = cache(partial(program_in_file, asked.file, asked.settings, asked.kernel))
    broken = _evidence(asked.file, asked.launch, compile, on_the_gpu)
    if broken.emulated.not_run:
        raise CouldNotCheck(broken.emulated.not_run[0])
    finding = _chosen(broken.emulated.findings, line, f"this launch of {asked.file}")
    fixed = None
    if asked.fixed:
        compile_fixed = cache(partial(program_in_file, *asked.fixed, asked.kernel))
        fixed = _evidence(asked.fixed[0], asked.launch, compile_fixed, on_the_gpu)
    requested = RequestedLaunch(Emulation(), asked.launch, compile)
    build = build_for(asked.file, asked.settings, asked.kernel, requested.call.kernel, finding)
    files = script_files(requested, finding, build, needs_faults=broken.needs_faults)
    files[DRAFT] = draft.text(finding, requested, build, broken, fixed).encode()
    write_new({folder / name: content for name, content in files.items()})
    remarks = [f"{DRAFT} is a draft of the issue, and {SCRIPT} goes with it."]
    remarks += [f"It was not run on a GPU, because {broken.no_gpu}."] * bool(broken.no_gpu)
    if fixed and not fixed.is_clean:
        remarks.append(f"The cure in {fixed.file} did not work, and the draft does not offer it.")
    return sorted(files), remarks


def _found_by_check(asked: ExportRequest) -> Reproducer:
    with checked([asked.file], asked.settings) as (result, sources):
        for failed in result.failed if not result.findings else ():
            if asked.file.suffix.lower() in HEADERS:
                raise BadInput(FOR_A_HEADER.format(asked.file, asked.line or "LINE"))
            raise failed.error or BadInput(failed.reason)
        wanted = [
            found
            for found in result.findings
            if asked.kernel in (None, found.kernel, names.template(found.kernel))
        ]
        error = _chosen(wanted, asked.line, str(asked.file))
        others = [found for found in result.findings if found is not error]
        result.findings, result.suppressed = [error], [*result.suppressed, *others]
        if found := reproduce(result, sources, asked.settings):
            return found[0]
    hint = "To export it with a launch of your own, pass --grid, --block and --args."
    raise CouldNotCheck(f"{result.findings[0].not_reproduced} {hint}")


def _chosen(findings: list[Finding], line: int, what: str) -> Finding:
    errors = [group[0] for group in grouped(findings) if group[0].severity == "error"]
    on_it = [found for found in errors if line in (0, found.line)]
    on_it = on_it or [
        f for f in errors if line in [(own_place(s.places) or ("", 0))[1] for s in f.sites]
    ]
    if len(on_it) == 1 or (on_it and line):
        return on_it[0]
    listed = names.some([f"{paths.shown(Path(f.file))}:{f.line} ({f.rule})" for f in errors])
    if on_it:
        raise BadInput(
            f"{what} has several errors. Add the line of one to the file's name: {listed}"
        )
    raise BadInput(f"{what} has no error" + f" at line {line}. It has {listed}" * bool(errors))


def _evidence(
    file: Path, launch: LaunchRequest, compile: Any, on_the_gpu: dict[str, Any]
) -> LaunchEvidence:
    emulation = Emulation(observers=[vetter := LaunchVetter()], quiet=True)
    requested = RequestedLaunch(emulation, launch, compile)
    with suppress(LaunchFailed, CouldNotCheck):  # the result has both
        requested.run()
    danger = danger_of(emulated := emulation.result, vetter)
    no_gpu = machine.lack("gpu") or ("" if on_the_gpu.get("faults") else danger)
    shaken = None if no_gpu else shake_request(launch, compile, quiet=True, **on_the_gpu)
    # A script does not ask whether blocks that wait for each other all fit on the card.
    needs_faults = bool(danger) or any(vetter.launches().values())
    return LaunchEvidence(file, emulated, needs_faults, shaken, no_gpu)

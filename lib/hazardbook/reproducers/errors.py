"""Giving each error of a check the command that shows it, or the reason why there is none."""

import gc
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from hazardbook.check import names, pyproject
from hazardbook.check.cache import CheckCache, checker
from hazardbook.check.findings import Finding, launched_first
from hazardbook.check.inputs.source import DeviceCode, Source
from hazardbook.check.progress import StageProgress
from hazardbook.check.results import Result
from hazardbook.check.settings import CheckSettings
from hazardbook.check.workers import InternalFailure, WorkerPool
from hazardbook.cpu import programs
from hazardbook.cpu.programs import ARCH, ChosenProgram, CompiledProgram
from hazardbook.cpu.requested import LaunchRequest
from hazardbook.errors import BadInput, CouldNotCheck
from hazardbook.reproducers.commands import command_line, compiler_settings, options_for
from hazardbook.reproducers.search import FINDING_SECONDS, RULES_OF_RUN, LaunchFinder, NotShown

MOST_INSTANTIATIONS = 3  # of one template, that are tried for one line
STATIC = "This error comes from reading the code alone. No launch shows it, because {}."
IN_ONE_BLOCK = "The search saw this error in single blocks. No whole launch shows it, because {}."


class Reproducer(NamedTuple):
    """A launch that shows an error, and what `run` says of that error."""

    path: Path
    compiler: dict[str, Any]  # the settings that `run` must be given
    kernel: str  # as --kernel takes it, or "" if the file has no other
    request: LaunchRequest
    seen: Finding

    def settings(self, like: CheckSettings) -> CheckSettings:
        """Those that the command has."""
        return _settings_of_run(self.path, self.compiler, like)

    @property
    def command(self) -> str:
        options = [*["--kernel", self.kernel] * bool(self.kernel), *self.request.options()]
        return command_line("run", self.path, [*options, *options_for(self.compiler)])


class _Build(NamedTuple):
    """The errors in one file, as it was compiled for one architecture."""

    source: Source
    arch: str
    errors: list[list[Finding]]  # each list has one error, in a template's instantiations
    reported: list[Finding]  # with the warnings, and the errors that are hidden


def reproduce(
    result: Result, sources: Sequence[Source], settings: CheckSettings
) -> list[Reproducer]:
    """Fills in the reproduction of each error. The sources' code must still be on disk."""
    cache, outcomes = CheckCache(settings.cache), dict[int, Reproducer | str]()
    builds = [*_builds(result, sources)]
    keys = [_key(build, settings) for build in builds]
    found = [cache.recall(*key) for key in keys]
    calls = [[(n, builds[n], settings)] for n, its in enumerate(found) if its is None]
    with (
        WorkerPool(settings.cores) as pool,
        StageProgress("reproducing", len(calls), "file") as bar,
    ):
        pool.expect(sum(code.size for [(_, build, _)] in calls[1:] for code in _modules(build)))
        for (n, build, _), its in pool.run(_reproduce_all, calls):
            if isinstance(its, InternalFailure):
                its = [f"of an internal failure: {its.reason}"] * len(build.errors)
            else:
                cache.keep(its, *keys[n])
            found[n] = its
            bar.advance()
    for build, its in zip(builds, found, strict=True):
        for errors, outcome in zip(build.errors, its, strict=True):
            outcomes |= dict.fromkeys(map(id, errors), outcome)
    result.findings = launched_first(_with(f, outcomes.get(id(f))) for f in result.findings)
    return [outcome for its in found for outcome in its if isinstance(outcome, Reproducer)]


def _with(error: Finding, outcome: Reproducer | str | None) -> Finding:
    if isinstance(outcome, Reproducer):
        effect = {"changes_result": outcome.seen.changes_result, "effect": outcome.seen.effect}
        return replace(error, reproduction=outcome.command, **effect)  # type: ignore[arg-type]
    if outcome is None:
        return error
    return replace(error, not_reproduced=(IN_ONE_BLOCK if error.lead else STATIC).format(outcome))


def _builds(result: Result, sources: Sequence[Source]) -> Iterator[_Build]:
    by_name = {source.name: source for source in reversed(sources)}
    lines = defaultdict[tuple[str, str], dict[object, list[Finding]]](lambda: defaultdict(list))
    for error in result.findings:
        if error.severity == "error" and (build := error.found_in):
            where = error.line or error.sites[0].outline
            line = error.rule, error.file, where, names.template(error.kernel)
            lines[build.source, build.arch][line].append(error)
    every = [*result.findings, *result.suppressed, *result.baselined]
    for (name, arch), errors in lines.items():
        kernels = {error.kernel for its in errors.values() for error in its}
        reported = [found for found in every if found.kernel in kernels]
        yield _Build(by_name[name], arch, [*errors.values()], reported)


def _modules(build: _Build) -> list[DeviceCode]:
    return [code for code in build.source.modules if code.arch == build.arch]


def _key(build: _Build, settings: CheckSettings) -> tuple[object, ...]:
    source = build.source
    errors = [(e.rule, e.code, e.sites, e.lead, e.found_in) for its in build.errors for e in its]
    code = source.path.absolute(), [each.digest for each in _modules(build)]
    compiler = compiler_settings(source, build.arch, settings)
    return "reproducers", checker(), code, compiler, settings.effort, errors


def _reproduce_all(_: int, build: _Build, settings: CheckSettings) -> list[Reproducer | str]:
    """A command is shorter without --arch, so C++ is first compiled as `run` does by default."""
    gc.enable()  # a worker has it off, but each launch leaves large arrays in reference cycles
    own = _Compiler(build, build.arch, settings)
    if settings.stated_archs or build.arch == ARCH or not own.compiles:
        compilers = [own]
    else:
        compilers = [_Compiler(build, ARCH, settings), own]
    return [_reproduce(errors, build, compilers) for errors in build.errors]


def _reproduce(
    errors: list[Finding], build: _Build, compilers: list["_Compiler"]
) -> Reproducer | str:
    if errors[0].rule not in RULES_OF_RUN:
        return "the emulator does not model what this rule is about"
    differs_by_arch, deadline = len(build.source.modules) > 1, None
    for compiler in compilers:
        for error in errors[:MOST_INSTANTIATIONS]:
            try:
                finder, name = compiler.finder_for(error)
                deadline = deadline or time.process_time() + FINDING_SECONDS * compiler.effort
                request, seen, _ = finder.find(error, deadline)
            except (NotShown, BadInput, CouldNotCheck, OSError) as failure:
                if deadline and time.process_time() > deadline and isinstance(failure, NotShown):
                    return str(failure)
                differs_by_arch |= not isinstance(failure, NotShown)
                said = str(failure).partition("\n")[0].rstrip(".")
            else:
                path = build.source.path.absolute()
                return Reproducer(path, compiler.given, name, request, seen)
        if not differs_by_arch:
            break
    return said.partition("cannot be run on the CPU, because ")[2] or said


def _settings_of_run(path: Path, given: dict[str, Any], like: CheckSettings) -> CheckSettings:
    return replace(pyproject.by_project([str(path)], given)[0][1], cache=like.cache)


class _Compiler:
    """Gets a file's code as the command will, which for C++ means compiling it with its types."""

    def __init__(self, build: _Build, arch: str, settings: CheckSettings) -> None:
        self._source, self._code = build.source, _modules(build)
        self.given = compiler_settings(build.source, arch, settings)
        self._settings = _settings_of_run(build.source.path, self.given, settings)
        self.compiles = programs.is_cuda(build.source.path, self._settings)
        self._whole: CompiledProgram | None = None
        self._reported, self.effort = build.reported, settings.effort
        self._finders: dict[str, tuple[LaunchFinder, str]] = {}

    def finder_for(self, error: Finding) -> tuple[LaunchFinder, str]:
        """Also gives the kernel's name, as the command must have it."""
        assert error.found_in
        if (symbol := error.found_in.symbol) not in self._finders:
            chosen = self._program_of(error)
            reported = [found for found in self._reported if found.kernel == error.kernel]
            self._finders[symbol] = LaunchFinder(chosen, reported, self.effort), chosen[1] or ""
        return self._finders[symbol]

    def _program_of(self, error: Finding) -> ChosenProgram:
        assert error.found_in
        source, symbol = self._source, error.found_in.symbol
        if any(symbol in code.symbols for code in self._code):
            raise NotShown("it is in machine code, and `hazardbook run` needs PTX")
        if source.path.suffix.lower() == ".ptx" or self.compiles:
            self._whole = (
                self._whole
                or programs.program_in_file(source.path, self._settings, None, quiet=True)[0]
            )
            program = self._whole
            if len(program.kernels) == 1:
                return program, None
        elif all(code.path.exists() for code in source.modules):  # it was not judged before
            program = programs.program_with(symbol, [source], self._settings, source.name)
        else:
            program = programs.program_in_file(source.path, self._settings, symbol)[0]
        is_plain = (
            names.short(error.kernel) == error.kernel and len(program.matching(error.kernel)) == 1
        )
        return program, error.kernel if is_plain else symbol

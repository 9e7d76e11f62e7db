"""Reading all that the user named, on all cores: paths, texts and kernel objects."""

import os
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import replace
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from hazardbook.check import names, paths
from hazardbook.check.inputs import kinds, machine_code
from hazardbook.check.inputs.context import ReadContext
from hazardbook.check.inputs.discovery import FileFinder, InputFile
from hazardbook.check.inputs.flags import Flags
from hazardbook.check.inputs.python import files as python
from hazardbook.check.inputs.source import Source
from hazardbook.check.progress import StageProgress
from hazardbook.check.settings import CheckSettings
from hazardbook.check.workers import InternalFailure
from hazardbook.errors import BadInput, CouldNotCheck

ONLY_IN_CODE = re.compile(r"\n|__global__\s|\.version\s+\d")


def read_ptx(
    path: Path, settings: CheckSettings, arch: str, flags: Flags | None = None
) -> tuple[Source, str]:
    """The PTX of one .cu or .ptx file for one architecture. Raises if that cannot be had.

    `flags` come before those of the settings.
    """
    if path.suffix.lower() in (".json", ".py") or path.is_dir():
        raise BadInput(f"{path} is not a .cu or .ptx file")
    settings = replace(settings, arch=[arch])
    with TemporaryDirectory(prefix="hazardbook-") as scratch:
        context = ReadContext(settings, Path(scratch))
        context.flags, context.reads_launches = (flags or Flags()) + context.flags, False
        sources = kinds.read(FileFinder(settings).files(path)[0], context)
        for failed in (failed for source in sources for failed in source.failures):
            raise failed.error or BadInput(failed.reason)
        match [module for source in sources for module in source.modules]:
            case [module] if not module.symbols:
                return sources[0], module.path.read_bytes().decode(errors="replace")
    raise BadInput(f"{path} is not a .cu or .ptx file")


def read_targets(
    targets: Sequence[Any], context: ReadContext, signature: Any
) -> list[list[Source]]:
    """The sources of each target. A file that two targets share is read once."""
    finder = FileFinder(context.settings)
    files: dict[int, list[InputFile]] = {}
    sources: dict[int, list[Source]] = {}
    for index, target in enumerate(targets):
        if not _is_a_path(target):
            from hazardbook.check.inputs import live  # which the command never needs

            label = f" {index + 1}" * (len(targets) > 1)
            its = live.read(target, signature, label, context)
            sources[index] = machine_code.as_asked(its, context)
            continue
        try:
            files[index] = finder.files(Path(target))
        except (BadInput, OSError) as error:
            sources[index] = [Source.failed(str(target), error)]
    listed = [file for those in files.values() for file in those]
    read = _read_files(listed, context)
    seen = {paths.resolved(file.path) for file in listed} | _included(chain(*read.values()))
    folders = (index for index in files if os.path.isdir(targets[index]))
    strays = {index: finder.strays(Path(targets[index]), seen) for index in folders}
    read |= _read_files([file for those in strays.values() for file in those], context)
    compiled = _included(source for source in chain(*read.values()) if source.modules)

    def is_a_fragment(file: InputFile) -> bool:
        """It does not compile by itself, and has been read as a part of another file."""
        is_wanted = file.is_named or (file.command and not file.is_stray)
        fails = all(source.failures and not source.modules for source in read[_key(file)])
        return not is_wanted and fails and paths.resolved(file.path) in compiled

    for index, those in files.items():
        whole = (file for file in (*those, *strays.get(index, ())) if not is_a_fragment(file))
        sources[index] = [source for file in whole for source in read[_key(file)]]
    for index in strays:
        notices = list(_passed_over(finder.unread(Path(targets[index]), seen)))
        if notices and not sources[index]:
            nothing = BadInput(". ".join([f"no kernel was read in {targets[index]}", *notices]))
            sources[index] = [Source.failed(str(targets[index]), nothing)]
        else:
            context.notices += notices
    return [sources[index] for index in range(len(targets))]


def _is_a_path(target: Any) -> bool:
    if isinstance(target, str):
        return not ONLY_IN_CODE.search(target) or os.path.exists(target)
    return isinstance(target, os.PathLike)


def _passed_over(files: list[Path]) -> Iterator[str]:
    """What to say of a folder's Python and .ptx files that were not read."""
    if modules := [str(file) for file in files if file.suffix.lower() == ".ptx"]:
        why = "a build made them or they are not PTX"
        yield f"These .ptx files were not read, because {why}: {names.some(modules)}"
    if programs := [str(file) for file in python.with_kernels(files)]:
        yield (
            "These Python files have kernels and were not read, because reading one imports it. "
            f"Name those that you want checked: {shlex.join(programs)}"
        )


def _included(sources: Iterable[Source]) -> set[Path]:
    return set(map(Path, {file for source in sources for file in source.included}))


def _key(file: InputFile) -> object:
    return paths.resolved(file.path), file.command


def _read_files(files: list[InputFile], context: ReadContext) -> dict[object, list[Source]]:
    def attempt(file: InputFile) -> list[Source]:
        if context.settings.excludes_file(name := str(file.path)):
            return [Source(name, [])]
        try:
            with progress.working_on(name):
                return kinds.read(file, context)
        except (BadInput, CouldNotCheck, OSError) as error:
            return [Source.failed(name, error)]
        except Exception as error:
            return [Source.failed(name, InternalFailure.of(error).error(name))]

    distinct = {_key(file): file for file in files}
    progress = StageProgress("compiling and reading", len(distinct), "file")
    with progress, ThreadPoolExecutor(context.settings.cores) as pool:
        try:
            futures = {key: pool.submit(attempt, file) for key, file in distinct.items()}
            for _ in as_completed(futures.values()):
                progress.advance()
        except BaseException:
            context.stopped = True
            pool.shutdown(cancel_futures=True)
            raise
    return {key: future.result() for key, future in futures.items()}

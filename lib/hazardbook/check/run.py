"""A whole check: find the files, read them, judge their kernels, and build the result."""

import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hazardbook.check import paths
from hazardbook.check.cache import CheckCache
from hazardbook.check.findings import FailedFile, SkippedKernel
from hazardbook.check.inputs.context import ReadContext
from hazardbook.check.inputs.definitions import never_compiled
from hazardbook.check.inputs.source import Source
from hazardbook.check.inputs.targets import read_targets
from hazardbook.check.merging import ResultBuilder
from hazardbook.check.results import Result
from hazardbook.check.scheduling import VerdictStore
from hazardbook.check.settings import LISTS, BlockShape, CheckSettings, with_launch_parsed
from hazardbook.errors import BadInput, CouldNotCheck


def check(
    *targets: Any,
    arch: str | Sequence[str] = (),
    include: Sequence[str | Path] = (),
    define: Sequence[str] = (),
    block: BlockShape | Mapping[str, BlockShape] | None = None,
    signature: Any = None,
    keep_going: bool = False,
    strict: bool = False,
    **settings: Any,
) -> Result:
    """Check files, folders, builds, texts and kernel objects. No GPU is needed.

    The check has passed if the result's `errors` is empty. That list also has an entry for each
    file or kernel that was not checked, and with `strict` for warnings and partly checked kernels.

    `block` states the block's shape, for every kernel or by patterns of their names. So do `grid`
    and `shared` for theirs. `arg` states arguments, as in {"n": 20, "scan*:x": "float[256]"}, and
    `launches` names a file of recorded launches.
    `signature` states the types for a Numba or Triton kernel. A .py file is imported.
    A file that cannot be read raises an exception, unless `keep_going` is set.
    `settings` are those of pyproject.toml, which is not read: `select`, `exclude`, `jobs`...
    """
    if not targets:
        raise BadInput("there is nothing to check: give at least one path or kernel")
    given: dict[str, Any] = settings | {
        "arch": arch,
        "include": include,
        "define": define,
        "block": block,
    }
    if signature and any(str(target).endswith(".py") for target in targets):
        given["signature"] = signature
    for name in given.keys() & LISTS:
        given[name] = [given[name]] if isinstance(given[name], str | os.PathLike) else given[name]
    chosen = CheckSettings(strict=strict, **with_launch_parsed(given))
    result = run(targets, chosen, signature)
    for failed in result.failed:
        if failed.error and not (failed.accepted or keep_going):
            raise failed.error
    skipped = sum(not each.accepted for each in result.skipped)
    if chosen.max_skipped is not None and skipped > chosen.most_skipped(result.kernels):
        how_many = f"{skipped:,} of {result.kernels:,} kernels were skipped"
        raise CouldNotCheck(f"{how_many}, and max-skipped is {chosen.max_skipped}")
    return result


def run(targets: Sequence[Any], settings: CheckSettings, signature: Any = None) -> Result:
    """Like `check`, but a file that cannot be read is always listed in the result."""
    with checked(targets, settings, signature) as (result, _):
        return result


@contextmanager
def checked(
    targets: Sequence[Any], settings: CheckSettings, signature: Any = None
) -> Iterator[tuple[Result, list[Source]]]:
    """The result and the files that were read, whose code stays on disk until the block ends."""
    with tempfile.TemporaryDirectory(prefix="hazardbook-") as scratch:
        yield _check(targets, settings, signature, Path(scratch))


def _check(
    targets: Sequence[Any], settings: CheckSettings, signature: Any, scratch: Path
) -> tuple[Result, list[Source]]:
    builder, verdicts = ResultBuilder(settings), VerdictStore(settings, CheckCache(settings.cache))
    context = ReadContext(settings, scratch, verdicts.recall)
    by_target = read_targets(targets, context, signature)
    sources = list({id(source): source for those in by_target for source in those}.values())
    excluded = {source.name for source in sources if settings.excludes_file(source.name)}
    sources = [source for source in sources if source.name not in excluded]
    verdicts.judge(sources)
    with_kernels = {s.name for s in sources if builder.add_source(s, verdicts) or s.defined}
    _add_uninstantiated(builder, sources, settings)
    explained = with_kernels | excluded | builder.failed_files()
    for target, its_sources in zip(targets, by_target, strict=True):
        if any(folder.is_relative_to(Path(target).resolve()) for folder in settings.subprojects):
            continue  # its kernels may all be there
        if explained.isdisjoint(source.name for source in its_sources):
            hint = "" if its_sources else "; it has no CUDA file"
            error = BadInput(f"there is no kernel in {target}{hint}")
            builder.add_failure(FailedFile.of(str(target), error))
    result = builder.build()
    result.notices += context.notices + verdicts.usages.notices()
    result.excluded_files = len(excluded)
    return result, sources


def _add_uninstantiated(
    builder: ResultBuilder, sources: list[Source], settings: CheckSettings
) -> None:
    """A kernel that the source defines, and that no file compiled, counts as skipped."""
    names = {str(paths.resolved(source.name)): source.name for source in sources}
    defined = (kernel for source in sources for kernel in source.defined)
    for kernel in never_compiled(defined, (source.compiled for source in sources)):
        if not (settings.excludes_file(kernel.file) or settings.is_in_a_subproject(kernel.file)):
            file = names.get(kernel.file) or paths.shown(Path(kernel.file))
            name, reason = kernel.name, "the compiler left it out as unused"
            if kernel.is_template:
                name, reason = (
                    f"{name}<...>",
                    "it is a template, and no checked file instantiates it",
                )
            builder.add_skipped(SkippedKernel(name, file, reason))

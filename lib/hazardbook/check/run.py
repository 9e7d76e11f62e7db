"""From targets to their result: find the files, read them, judge their kernels, and merge."""

import os
import tempfile
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from tqdm import tqdm

from hazardbook.check import baseline, paths
from hazardbook.check.cache import Cache
from hazardbook.check.inputs import kinds, live, machine_code
from hazardbook.check.inputs.finding import Finder
from hazardbook.check.inputs.reading import Reading
from hazardbook.check.inputs.source import Source
from hazardbook.check.merging import Merger
from hazardbook.check.results import Result
from hazardbook.check.settings import BlockShape, Settings, shapes
from hazardbook.check.verdicts import Verdicts
from hazardbook.check.workers import Fault
from hazardbook.errors import BadInput, CouldNotCheck


class _Unstated(str):
    """A default that can be told from the same value, given."""


UNSTATED = _Unstated("sm_120")


def check(
    *targets: Any,
    arch: str | Sequence[str] = UNSTATED,
    include: Sequence[str | Path] = (),
    define: Sequence[str] = (),
    block: BlockShape | Mapping[str, BlockShape] | None = None,
    signature: Any = None,
    keep_going: bool = False,
    **settings: Any,
) -> Result:
    """Check files, folders, builds, and Numba and CuPy kernels. No GPU is needed.

    `block` states the block's shape, for every kernel or by patterns of their names.
    `signature` is for a Numba kernel that has not been compiled yet.
    A file that fails raises, unless `keep_going` has it listed in the result's `failed`.
    `settings` are those of pyproject.toml, which is not read: `select`, `exclude`, `jobs`...
    """
    given: dict[str, Any] = settings | {
        "arch": () if arch is UNSTATED else arch,
        "block": shapes(block),
    }
    for name in given.keys() & {"arch", "select", "ignore", "exclude", "exclude_kernels"}:
        given[name] = [given[name]] if isinstance(given[name], str) else given[name]
    chosen = Settings(include=include, define=define, **given)
    result, failures = run(targets, chosen, signature)
    if failures and not keep_going:
        raise failures[0]
    chosen.limit_skipping(len(result.skipped), result.kernels)
    return result


class _Input(NamedTuple):
    name: str
    read: Callable[[], list[Source]]


def run(
    targets: Sequence[Any], settings: Settings, signature: Any = None
) -> tuple[Result, list[Exception]]:
    """The result, and the exception behind each of its failures."""
    known = baseline.read_baseline(Path(settings.baseline)) if settings.baseline else []
    cache, finder = Cache(settings.cache), Finder(settings)
    verdicts = Verdicts(settings, cache)
    merger = Merger(settings, verdicts)
    with tempfile.TemporaryDirectory(prefix="hazardbook-") as scratch:
        reading = Reading(settings, cache, Path(scratch), verdicts.recall)
        found = [_inputs(target, finder, reading, signature) for target in targets]
        read = _read({key: each for inputs in found for key, each in inputs.items()}, reading)
        sources = [source for sources in read.values() for source in sources]
        excluded = {source.name for source in sources if settings.excludes_file(source.name)}
        sources = [source for source in sources if source.name not in excluded]
        verdicts.judge(sources)
    with_kernels = {source.name for source in sources if merger.add(source)}
    explained = with_kernels | excluded | merger.failed_files()
    for target, inputs in zip(targets, found, strict=True):
        if explained.isdisjoint(source.name for key in inputs for source in read[key]):
            hint = "a template must be instantiated" if inputs else "it has no CUDA file"
            merger.fail(str(target), BadInput(f"there is no kernel in {target}; {hint}"))
    result = merger.result()
    result.excluded_files = len(excluded)
    result.findings, result.baselined = baseline.split(result.findings, known)
    return result, merger.failures


def _inputs(target: Any, finder: Finder, reading: Reading, signature: Any) -> dict[object, _Input]:
    """Under keys that are equal if two targets lead to the same file."""
    if not isinstance(target, str | os.PathLike):
        sources = live.read(target, signature, reading)
        return {id(target): _Input(sources[0].name, lambda: sources)}
    try:
        files = finder.files(Path(target))
    except (BadInput, OSError) as error:
        unread = [Source(str(target), [], failure=error)]
        return {target: _Input(str(target), lambda: unread)}
    inputs: dict[object, _Input] = {}
    for file in files:
        read = partial(kinds.read, file, reading)
        inputs[paths.resolved(file.path), file.entry] = _Input(str(file.path), read)
    return inputs


def _read(inputs: dict[object, _Input], reading: Reading) -> dict[object, list[Source]]:
    def attempt(each: _Input) -> list[Source]:
        if reading.settings.excludes_file(each.name):
            return [Source(each.name, [])]
        try:
            sources = each.read()
            if reading.settings.machine_code:
                return [machine_code.assembled(source, reading) for source in sources]
            return sources
        except (BadInput, CouldNotCheck, OSError) as error:
            return [Source(each.name, [], failure=error)]
        except Exception as error:
            return [Source(each.name, [], failure=Fault.of(error).error(each.name))]

    with ThreadPoolExecutor(reading.settings.cores) as pool:
        try:
            futures = {key: pool.submit(attempt, each) for key, each in inputs.items()}
            done = as_completed(futures.values())
            for _ in tqdm(done, "reading", len(futures), False, unit="file", delay=1, disable=None):
                pass
        except BaseException:
            reading.stopped = True
            pool.shutdown(cancel_futures=True)
            raise
    return {key: future.result() for key, future in futures.items()}

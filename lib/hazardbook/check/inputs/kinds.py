"""Choosing the reader that a file needs."""

from collections.abc import Callable
from pathlib import Path

from hazardbook.check.cache import checker, digest
from hazardbook.check.inputs import binary, cuda, ptx, wheel
from hazardbook.check.inputs.context import ReadContext
from hazardbook.check.inputs.discovery import InputFile
from hazardbook.check.inputs.machine_code import as_asked
from hazardbook.check.inputs.python import files as python
from hazardbook.check.inputs.source import LARGEST_BINARY, Source, refuse_over
from hazardbook.errors import BadInput


def read(file: InputFile, context: ReadContext) -> list[Source]:
    sources = _read(file, context)
    for source in sources:
        source.path, source.database = file.path, file.command.database if file.command else None
    return sources


def _read(file: InputFile, context: ReadContext) -> list[Source]:
    path, name, scratch = file.path, str(file.path), context.scratch
    refuse_over(size := path.stat().st_size, LARGEST_BINARY, name)
    if not path.is_file():
        raise BadInput(f"{name} is not a regular file")
    if file.is_named and not size:
        raise BadInput(f"{name} is empty")
    if file.command or file.is_stray or path.suffix.lower() in (".cu", ".cuh"):
        return as_asked([cuda.read(file, context)], context)
    if path.suffix.lower() == ".ptx":
        return as_asked([ptx.read(path, name, scratch)], context)
    if path.suffix.lower() == ".py":
        return as_asked([python.read(path, context)], context)
    with path.open("rb") as opened:
        magic = opened.read(8)
    if magic.startswith(wheel.MAGIC):
        return _unless_judged(path, context, lambda: as_asked(wheel.read(path, context), context))
    if magic.startswith(binary.MAGIC):
        return _unless_judged(path, context, lambda: [binary.read(path, name, context)])
    if magic.startswith(binary.LTO_MAGIC):
        raise BadInput(binary.ONLY_LTO.format(name))
    raise BadInput(
        f"{name} is not a .cu, .ptx or .py file, a compile database, a library or a wheel"
    )


def _unless_judged(
    path: Path, context: ReadContext, unpack: Callable[[], list[Source]]
) -> list[Source]:
    """Unpacks a binary, unless the cache has the list of its modules and all of their verdicts."""
    if not context.cache.enabled:
        return unpack()
    settings = context.settings
    builds = list(settings.arch), settings.machine_code, list(settings.exclude_kernels)
    key = "binary", checker(), str(path), digest(path), builds
    sources: list[Source] | None = context.cache.recall(*key)
    if sources is None or not all(map(context.is_judged, sources)):
        sources = unpack()
        if all(failed.part for source in sources for failed in source.failures):
            context.cache.keep(sources, *key)
    return sources

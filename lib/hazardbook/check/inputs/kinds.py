"""Which reader a file needs."""

from collections.abc import Callable
from pathlib import Path

from hazardbook.check.cache import checker, digest
from hazardbook.check.inputs import binary, cuda, ptx, wheel
from hazardbook.check.inputs.finding import File
from hazardbook.check.inputs.reading import Reading
from hazardbook.check.inputs.source import LARGEST_BINARY, Source, refuse_over
from hazardbook.errors import BadInput


def read(file: File, reading: Reading) -> list[Source]:
    path, name, scratch = file.path, str(file.path), reading.scratch
    refuse_over(size := path.stat().st_size, LARGEST_BINARY, name)
    if not path.is_file():
        raise BadInput(f"{name} is not a regular file")
    if file.is_named and not size:
        raise BadInput(f"{name} is empty")
    if file.entry or path.suffix.lower() in (".cu", ".cuh"):
        return [cuda.read(path, name, file.entry, reading)]
    if path.suffix.lower() == ".ptx":
        return [ptx.read(path, name, scratch)]
    with path.open("rb") as opened:
        magic = opened.read(8)
    if magic.startswith(wheel.MAGIC):
        return _unless_judged(path, reading, lambda: wheel.read(path, reading))
    if magic.startswith(binary.MAGIC):
        return _unless_judged(path, reading, lambda: [binary.read(path, name, reading)])
    if magic.startswith(binary.LTO_MAGIC):
        raise BadInput(binary.ONLY_LTO.format(name))
    raise BadInput(f"{name} is not a .cu or .ptx file, a compile database, a library or a wheel")


def _unless_judged(
    path: Path, reading: Reading, unpack: Callable[[], list[Source]]
) -> list[Source]:
    """Only the list of a binary's modules is kept, so it serves while their verdicts do."""
    if not reading.cache.enabled:
        return unpack()
    builds = list(reading.settings.arch), reading.settings.machine_code
    key = "binary", checker(), str(path), digest(path), builds
    sources: list[Source] | None = reading.cache.recall(*key)
    if sources is None or not all(map(reading.is_judged, sources)):
        sources = unpack()
        if not any(source.failure for source in sources):
            reading.cache.keep(sources, *key)
    return sources

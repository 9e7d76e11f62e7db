"""Which files a path stands for, and how their build compiles them."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from hazardbook.check import paths
from hazardbook.check.inputs.database import NAME, Entry, read_database
from hazardbook.check.settings import Settings
from hazardbook.errors import BadInput


class File(NamedTuple):
    path: Path
    entry: Entry | None
    is_named: bool = False  # by the user, and not by a folder or a build


class Finder:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._entries = settings, cache(_by_file)
        self._build: dict[Path, list[Entry]] = {}
        if settings.build:
            build = Path(settings.build)
            self._build = self._entries(build / NAME if build.is_dir() else build)

    def files(self, path: Path) -> list[File]:
        if path.is_dir():
            own = next(filter(os.path.isfile, (path / NAME, path / "build" / NAME)), None)
            build = self._build or (self._entries(own) if own else {})
            return [file for below in self._below(path) for file in _as_built(below, build)]
        if path.suffix.lower() == ".json":
            listed = self._entries(path).items()
            return [File(Path(paths.shown(file)), each) for file, its in listed for each in its]
        return [file._replace(is_named=True) for file in _as_built(path, self._build)]

    def _below(self, top: Path) -> Iterator[Path]:
        def unless_excluded(error: OSError) -> None:
            if not self._settings.excludes_file(error.filename):
                raise error

        for folder, folders, files in os.walk(top, onerror=unless_excluded):
            folders[:] = sorted(name for name in folders if not _is_a_tools(Path(folder, name)))
            for name in sorted(files):
                if name.lower().endswith(".cu") and not name.startswith("."):
                    yield Path(folder, name)


def _as_built(path: Path, build: dict[Path, list[Entry]]) -> list[File]:
    return [File(path, each) for each in build.get(paths.resolved(path), [])] or [File(path, None)]


def _is_a_tools(folder: Path) -> bool:
    """Hidden folders, environments and CMake's own have no code of the user's."""
    if folder.name.startswith(".") or folder.name == "CMakeFiles":
        return True
    return any(os.path.exists(folder / mark) for mark in ("pyvenv.cfg", "conda-meta"))


def _by_file(database: Path) -> dict[Path, list[Entry]]:
    """A build can compile a file for several of its targets, often with the same flags."""
    entries: dict[Path, list[Entry]] = {}
    for entry in read_database(database):
        alike = entries.setdefault(entry.file, [])
        with suppress(BadInput, OSError):  # it is reported when the file is read
            if any(other.flags() == entry.flags() for other in alike):
                continue
        alike.append(entry)
    return entries

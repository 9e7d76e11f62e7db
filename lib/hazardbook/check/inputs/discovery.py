"""Which files a path stands for, and how their build compiles them."""

import os
import re
from collections.abc import Collection, Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from hazardbook.check import paths
from hazardbook.check.inputs import ptx
from hazardbook.check.inputs.database import NAME, Commands, CompileCommand, read_database
from hazardbook.check.inputs.definitions import kernels_as_written
from hazardbook.check.inputs.source import text_of
from hazardbook.check.settings import CheckSettings

HEADERS = (".cuh", ".h", ".hh", ".hpp", ".hxx", ".inl", ".inc", ".ipp", ".tpp", ".tcc")
SOURCES = (".cu", ".cpp", ".cc", ".cxx")
# Where a project keeps its database. CMake's presets and PyTorch build in a folder of build/.
USUAL_PLACES = NAME, f"build/{NAME}", f"*build*/{NAME}", f"build/*/{NAME}"


class InputFile(NamedTuple):
    """A file to read, and the command that gives it its flags, if there is one."""

    path: Path
    command: CompileCommand | None = None
    is_named: bool = False  # by the user, and not by a folder or a build
    is_stray: bool = False  # it defines a kernel, is not a .cu file, and nothing includes it
    is_in_a_named_database: bool = False  # and not in one that was only found
    listed_as: Path | None = None  # the build may mean this file by a path that does not exist


class FileFinder:
    """Turns the paths that the user gave into the files to read."""

    def __init__(self, settings: CheckSettings) -> None:
        self._settings, self._commands = settings, cache(read_database)
        self._below = cache(lambda folder: list(files_below(folder, settings)))
        if settings.build:
            self._build_of(Path())  # a bad database is reported once, and not for each path

    def files(self, path: Path) -> list[InputFile]:
        if path.is_dir():
            build = self._build_of(path)
            cuda = [each for file in self._cuda_files(path, build) for each in _built(file, build)]
            modules = (file for file in self._below(path) if file.suffix.lower() == ".ptx")
            left_out = ptx.left_out(self._below(path), path)
            return [*cuda, *(InputFile(file) for file in modules if file not in left_out)]
        if path.suffix.lower() == ".json":
            listed = self._commands(path).items()
            files = (InputFile(Path(paths.shown(f)), each) for f, its in listed for each in its)
            return [file._replace(is_in_a_named_database=True) for file in files]
        is_source = self._settings.build or path.suffix.lower() in (".cuh", *SOURCES)
        build = self._build_of(path) if is_source else {}
        return [file._replace(is_named=True) for file in _built(path, build)]

    def strays(self, folder: Path, read: Collection[Path]) -> list[InputFile]:
        """The user's other files below `folder` that define a kernel, and that nothing has read."""
        build, top = self._build_of(folder), folder.resolve()
        own = {file: paths.resolved(file) for file in self._below(folder) if is_code(file)}
        own = {f: whole for f, whole in own.items() if not paths.is_library_header(whole, top)}
        host_code = {file for file in build if file.suffix.lower() in SOURCES}
        unread = [str(f) for f, whole in own.items() if not (whole in read or whole in host_code)]
        texts = {str(file): text_of(file) for file in own} if unread else {}
        found = dict.fromkeys(Path(kernel.file) for kernel in kernels_as_written(unread, texts))
        return [InputFile(file, _nearest_command(file, build), is_stray=True) for file in found]

    def unread(self, folder: Path, read: Collection[Path]) -> list[Path]:
        """The .ptx and .py files below `folder` that are neither excluded nor among those read."""
        below = (file for file in self._below(folder) if file.suffix.lower() in (".ptx", ".py"))
        wanted = (file for file in below if not self._settings.excludes_file(file))
        return [file for file in wanted if paths.resolved(file) not in read]

    def _cuda_files(self, folder: Path, build: Commands) -> list[Path]:
        found = [file for file in self._below(folder) if file.suffix.lower() == ".cu"]
        top, walked = folder.resolve(), set(map(paths.resolved, found))
        for file, commands in build.items():
            is_new = commands and file.is_relative_to(top) and file not in walked
            # A database can be out of date, and list .cu files that have since been deleted.
            is_deleted = is_new and file.suffix == ".cu" and not file.exists()
            if is_new and not is_deleted and not self._settings.is_in_a_subproject(file):
                found.append(folder / file.relative_to(top))
        return found

    def _build_of(self, path: Path) -> Commands:
        """Each file's commands, from the first of the path's databases that lists the file."""
        if self._settings.build:
            named = Path(self._settings.build)
            return self._commands(named / NAME if named.is_dir() else named)
        above = _folders_of_the_project(path)
        found = [file for f in above for place in USUAL_PLACES for file in sorted(f.glob(place))]
        found += [file for file in self._below(path) if file.name == NAME] if path.is_dir() else []
        build: Commands = {}
        for database in dict.fromkeys(map(paths.resolved, found)):
            if database.is_file() and not self._settings.excludes_file(database):
                build = self._commands(Path(paths.shown(database))) | build
        return build


def files_below(top: Path, settings: CheckSettings) -> Iterator[Path]:
    """Without the folders of tools, and those of subprojects that are checked separately."""

    def unless_excluded(error: OSError) -> None:
        if not settings.excludes_file(error.filename):
            raise error

    def is_searched(folder: Path) -> bool:
        return not (_belongs_to_a_tool(folder) or settings.is_in_a_subproject(folder))

    for folder, folders, files in os.walk(top, onerror=unless_excluded):
        folders[:] = sorted(name for name in folders if is_searched(Path(folder, name)))
        yield from (Path(folder, name) for name in sorted(files) if not name.startswith("."))


def is_code(file: Path) -> bool:
    return file.suffix.lower() in (*HEADERS, *SOURCES)


def _folders_of_the_project(path: Path) -> list[Path]:
    """From the path's own folder up to the top of its repository, or else to the working folder."""
    start = path.resolve() if path.is_dir() else paths.resolved(path).parent
    folders = [start, *start.parents]
    otherwise = Path.cwd() if Path.cwd() in folders else start
    top = next((folder for folder in folders if os.path.exists(folder / ".git")), otherwise)
    return folders[: folders.index(top) + 1]


def _built(path: Path, build: Commands) -> list[InputFile]:
    if commands := build.get(paths.resolved(path)):
        return [InputFile(path, each) for each in commands]
    if path.suffix.lower() in HEADERS:
        return [InputFile(path, _nearest_command(path, build))]
    namesakes = (file for file in build if re.split(r"\\", file.name)[-1] == path.name)
    return [InputFile(path, listed_as=next((f for f in namesakes if not os.path.exists(f)), None))]


def _nearest_command(path: Path, build: Commands) -> CompileCommand | None:
    """A build has no command for a header, so the header borrows that of the nearest CUDA file."""
    whole = paths.resolved(path)
    firsts = (commands[0] for commands in build.values() if commands)
    return max(firsts, key=lambda each: len(os.path.commonpath([each.file, whole])), default=None)


def _belongs_to_a_tool(folder: Path) -> bool:
    """Hidden folders, environments and CMake's own have no code of the user's."""
    if folder.name.startswith(".") or folder.name == "CMakeFiles":
        return True
    return any(os.path.exists(folder / mark) for mark in ("pyvenv.cfg", "conda-meta"))

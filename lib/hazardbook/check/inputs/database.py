"""A compile database: which files a build compiles as CUDA, and with which flags."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any

from hazardbook.check import paths
from hazardbook.check.inputs.flags import Flags, read_flags, split
from hazardbook.check.inputs.source import LARGEST_PTX, read_text
from hazardbook.errors import BadInput

NAME = "compile_commands.json"
SAYS_CUDA = re.compile(r"(?:^|\s)(?:-x|--x|--language)[=\s]*(?:cu|cuda)(?:\s|$)")


@dataclass(frozen=True)
class Entry:
    file: Path
    folder: Path
    command: str | tuple[str, ...]

    def flags(self) -> Flags:
        words = split(self.command) if isinstance(self.command, str) else self.command
        return read_flags(words, self.folder, commas=not any(map(_is_clang, words[:3])))


def read_database(path: Path) -> list[Entry]:
    """Its CUDA entries."""
    try:
        listed = json.loads(read_text(path, str(path), LARGEST_PTX))
    except (ValueError, RecursionError) as error:
        raise BadInput(f"{path} is not JSON: {error}") from None
    if not isinstance(listed, list):
        raise BadInput(f"{path} is not a compile database, which is a list of commands")
    return [entry for entry in _entries(listed, path) if _is_cuda(entry)]


def _entries(listed: list[Any], path: Path) -> Iterator[Entry]:
    for number, entry in enumerate(listed, 1):
        match entry:
            case {"file": str(file), "directory": str(directory), "arguments": list(words)}:
                command: str | tuple[str, ...] = tuple(map(str, words))
            case {"file": str(file), "directory": str(directory), "command": str(line)}:
                command = line
            case _:
                raise BadInput(f"entry {number} of {path} lacks its file, directory or command")
        if "\0" in file + directory + "".join(command):
            raise BadInput(f"entry {number} of {path} has a null character")
        folder = path.absolute().parent / directory
        yield Entry(paths.resolved(folder / file), folder, command)


def _is_cuda(entry: Entry) -> bool:
    line = entry.command if isinstance(entry.command, str) else " ".join(entry.command)
    if SAYS_CUDA.search(line):
        return True
    return entry.file.suffix.lower() == ".cu" and not re.search(r"\s-x\s*(hip|c\+\+|c)\s", line)


def _is_clang(word: str) -> bool:
    return not word.startswith("-") and PurePath(word).name.startswith("clang")

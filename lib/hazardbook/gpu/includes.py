"""Finding the headers that CUDA C++ source includes, without running a compiler.

The search ignores `#if`, so it finds every header that the source might include.
"""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

# The group is empty where a macro stands for the header's name.
INCLUDE = re.compile(rb'#[ \t]*include[ \t]*(?:["<]([^">\n]+)[">])?')
DEFINED_AS_A_HEADER = re.compile(rb'#[ \t]*define[ \t]+\w+[ \t]+["<]([^">\n]+)[">]')

# Every source file and header that this process has given to the compiler. Records list them.
compiled_files: set[Path] = set()


class Header(NamedTuple):
    """A file that an `#include` can mean: the name as written, and the folder that has it."""

    name: str
    folder: Path
    path: Path


def option_values(options: Sequence[str], *spellings: str) -> list[str]:
    """The values given to a compiler option, written as `-Ia`, `-I=a`, `-I a` or two arguments."""
    option = rf"(?:^|\0)(?:{'|'.join(spellings)})[= \0]?([^\0]+)"
    return re.findall(option, "\0".join(options))


def include_folders(options: Sequence[str]) -> list[Path]:
    return [*map(Path, option_values(options, "-I", "--include-path"))]


def pre_included(options: Sequence[str]) -> str:
    """The `#include` lines that are equivalent to the compiler's `--pre-include` options."""
    names = option_values(options, "-include", "--pre-include")
    return "".join(f'#include "{name}"\n' for name in names)


def headers(
    sources: Iterable[tuple[Path, bytes]], folders: Sequence[Path], *, guess: bool = False
) -> Iterator[Header]:
    """The headers that the sources include, directly or through other headers.

    Each source is given with the folder that it lies in. Where a macro names a header, `guess`
    takes every header in `folders`. Otherwise only a macro defined as a plain name is followed.
    """
    unread = list(sources)
    tried: set[tuple[Path, str]] = set()
    read: set[Path] = set()
    while unread:
        beside, text = unread.pop()
        names = {*map(os.fsdecode, INCLUDE.findall(text) + DEFINED_AS_A_HEADER.findall(text))}
        candidates = {(folder, name) for folder in (beside, *folders) for name in names if name}
        if guess and "" in names:
            candidates |= {
                (folder, str(path.relative_to(folder)))
                for folder in folders
                for path in folder.rglob("*.*h*")
            }
        for folder, name in sorted(candidates - tried):
            if os.path.isfile(folder / name):
                yield Header(name, absolute(folder), path := absolute(folder / name))
                if (real := path.resolve()) not in read:
                    read.add(real)
                    unread.append((path.parent, path.read_bytes()))
        tried |= candidates


def absolute(path: Path | str) -> Path:
    """The path with no `..` in it. Symbolic links are kept, unless a `..` comes after one."""
    plain, real = os.path.abspath(path), os.path.realpath(path)
    return Path(plain if os.path.realpath(plain) == real else real)

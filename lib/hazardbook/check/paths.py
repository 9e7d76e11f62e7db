"""One spelling for each file, and which files the user has excluded."""

import os
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path


def resolved(path: str | Path) -> Path:
    """A file that is a link keeps its name and folder, as it does for the compiler."""
    folder, name = os.path.split(path)
    return Path(os.path.realpath(folder), name)


def shown(path: Path) -> str:
    """Relative, if it is below the working folder."""
    return os.path.relpath(path) if path.is_relative_to(Path.cwd()) else str(path)


def matches(path: str | Path, patterns: Iterable[str], root: Path) -> bool:
    """Whether a pattern is the file or one of its folders, at any depth below `root`."""
    whole = resolved(path)
    return any(
        fnmatchcase(f"{whole}/", f"{os.path.normpath(pattern)}/*")
        or fnmatchcase(f"/{os.path.relpath(whole, root)}/", f"*/{os.path.normpath(pattern)}/*")
        for pattern in patterns
    )

"""Paths: one spelling for each file, the excluded files, and the files of libraries."""

import os
import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from itertools import pairwise
from pathlib import Path

LIBRARY_FOLDER = re.compile(
    r"(third|3rd)[-_]?party|extern(als?)?|vendor(ed)?|_?deps|submodules|(site|dist)-packages"
    r"|cccl|cub|thrust|libcudacxx|cutlass|cute|aten|c10",
    re.IGNORECASE,
)
SUBMODULE = re.compile(rb'(?m)^\s*path\s*=\s*"?(.*?)"?\s*$')  # in .gitmodules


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


def is_library_header(header: Path, user: Path) -> bool:
    """Whether a header belongs to someone else's library, as seen from the user's file or folder.

    It does if the way from there to the header enters another repository, or a folder with one of
    the names that libraries are usually kept under.
    """
    entered = (folder for folder in header.parents if not user.is_relative_to(folder))
    return any(
        LIBRARY_FOLDER.fullmatch(folder.name) or os.path.exists(folder / ".git")
        for folder in entered
    )


def in_repository(file: str) -> str:
    """The file's path from the root of its git repository, by which GitHub knows it.

    The name of what is not a file in a repository, such as a member of a wheel, is left as it is.
    """
    if not os.path.isfile(file):
        return file
    whole = resolved(file)
    if not (roots := [folder for folder in whole.parents if os.path.exists(folder / ".git")]):
        return file
    root = next(
        (inner for inner, outer in pairwise(roots) if not _is_part(inner, outer)), roots[-1]
    )
    return str(whole.relative_to(root))


def _is_part(inner: Path, outer: Path) -> bool:
    """Whether one repository is a submodule of another, or a library that its build has fetched."""
    if any(map(LIBRARY_FOLDER.fullmatch, inner.parent.relative_to(outer).parts)):
        return True
    listed = (outer / ".gitmodules").read_bytes() if (outer / ".gitmodules").is_file() else b""
    return os.fsencode(inner.relative_to(outer)) in SUBMODULE.findall(listed)

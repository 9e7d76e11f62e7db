"""Whether the preprocessor would give the same output again, without running it.

Its output depends on the files that it read, and on the files that it looked for in vain: a new
header can hide another, or change the answer of `__has_include`. So the state that is compared
has the content of the first, and the listing of every folder in which it could have looked.
"""

import hashlib
import os
import re
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

DIRECTIVE = re.compile(rb"#[ \t]*(?:include|import|if\b|elif\b|define)(?:[^\\\n]+|\\\r?\n|\\)*")
# Turns all but letters, digits and _ into spaces, which is quicker than finding words by a pattern.
ONLY_WORDS = re.sub(rb"\W", b" ", bytes(range(256)))
# The folder of a header whose path does not lead down from the place where it is looked for. The
# path comes right after "include", or else it is in a macro, and ends as a header's name does.
OUTWARD = r"""(?:/|[^"<>()\n]*?\.\./)(?:[^"<>()\n]*/)?"""
OUTWARD_PATH = re.compile(
    rf"""(?:include\w*[\s(]*["<]|["<(](?=[^"<>()\n]*\.(?:[chit]\w*|def)[">)]))({OUTWARD})"""
)


class Dependencies(NamedTuple):
    """The files and folders that a preprocessor's output depends on, and a hash of their state."""

    files: tuple[str, ...]
    folders: tuple[str, ...]
    state: bytes


class FileSystemView:
    """Reads each file and folder once in a run, since most headers are shared by many files."""

    def __init__(self) -> None:
        self._content, self._listing = cache(_content), cache(_listing)
        self._names_in, self._real = cache(_names_in), cache(os.path.realpath)

    def are_unchanged(self, dependencies: Dependencies) -> bool:
        return dependencies.state == self._state(dependencies.files, dependencies.folders)

    def dependencies(
        self, files: Iterable[str], search_path: Iterable[str], macros: Iterable[str], since: float
    ) -> Dependencies | None:
        """For a preprocessor that started at `since`. None if anything has changed after that."""
        files = tuple(sorted(files))
        folders = tuple(sorted(self._searched(files, search_path, " ".join(macros))))
        state = self._state(files, folders)
        changed = any(_modified(path) >= since for path in (*files, *folders))
        return None if changed else Dependencies(files, folders, state)

    def _searched(
        self, files: tuple[str, ...], search_path: Iterable[str], macros: str
    ) -> set[str]:
        """A header's name can be made by a macro, so any word of any directive may be a folder."""
        words, outward = _words(os.fsencode(macros)), set(OUTWARD_PATH.findall(macros))
        search_path, beside = list(search_path), set[str]()
        for file in files:
            its_words, its_paths = self._names_in(file)
            words |= its_words
            outward |= its_paths
            beside |= {os.path.join(os.path.dirname(file), path) for path in its_paths}
        beside |= {os.path.join(start, path) for start in search_path for path in outward}
        folders = {*search_path, *map(os.path.dirname, files)}
        waiting, seen = list(folders), set()
        while waiting:
            if (real := self._real(folder := waiting.pop())) not in seen:
                seen.add(real)
                named = (n for n in self._listing(folder)[1] if _words(os.fsencode(n)) <= words)
                waiting += (below := [os.path.join(folder, name) for name in named])
                folders.update(below)
        return folders | beside

    def _state(self, files: Iterable[str], folders: Iterable[str]) -> bytes:
        parts = [*map(self._content, files), *(self._listing(folder)[0] for folder in folders)]
        return hashlib.sha256(b"\0".join(parts)).digest()


def _read(file: str) -> bytes:
    with open(file, "rb", buffering=0) as opened:
        return opened.read()


def _content(file: str) -> bytes:
    try:
        return hashlib.sha256(_read(file)).digest()
    except OSError:
        return b""


def _listing(folder: str) -> tuple[bytes, list[str]]:
    """A hash of where the folder really is and what it holds, and the names of its folders."""
    try:
        with os.scandir(folder) as entries:
            listed = sorted(
                (e.name, e.is_dir(), e.is_file(), (e.is_symlink() and os.path.realpath(e)) or "")
                for e in entries
            )
    except (OSError, ValueError):
        return b"", []
    state = hashlib.sha256(ascii((os.path.realpath(folder), listed)).encode()).digest()
    return state, [name for name, is_folder, *_ in listed if is_folder and name != ".git"]


def _names_in(file: str) -> tuple[set[bytes], set[str]]:
    """The words in a file's directives, and the folders of the outward paths there."""
    try:
        directives = b"\n".join(DIRECTIVE.findall(_read(file)))
    except OSError:
        return set(), set()
    may_lead_out = any(start in directives for start in (b"../", b'"/', b"</", b"(/"))
    return _words(directives), set(
        OUTWARD_PATH.findall(os.fsdecode(directives)) if may_lead_out else ()
    )


def _words(text: bytes) -> set[bytes]:
    return set(text.translate(ONLY_WORDS).split())


def _modified(path: str) -> float:
    try:
        return os.stat(path).st_mtime
    except (OSError, ValueError):
        return 0

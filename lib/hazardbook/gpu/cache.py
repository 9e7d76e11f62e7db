"""A cache on disk for slow results, each under a hash of all that went into it.

When the cache outgrows its limit, the entries that were used longest ago are deleted. Any process
may delete any entry at any time: a reader then simply finds none.
"""

import fcntl
import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from hazardbook.errors import BadInput

LIMIT_VARIABLE, DEFAULT_LIMIT_MB = "HAZARDBOOK_CACHE_MB", 2048
CHECKSUM_BYTES = 32
BLOCK_BYTES = 4096  # the least that a file takes on disk
# This file gains a byte for each block that is written, so that one `stat` says when to evict.
WRITTEN = "written"
HEADROOM = 0.1  # the share of the limit that an eviction leaves free


def recall(key: object) -> bytes | None:
    """The value that was kept under the key, or None."""
    with suppress(OSError):
        stored = (path := _path(key)).read_bytes()
        # An entry starts with its own checksum, so one that is half written counts as absent.
        if stored[:CHECKSUM_BYTES] == hashlib.sha256(stored[CHECKSUM_BYTES:]).digest():
            with suppress(OSError):
                os.utime(path)  # it is now the most recently used
            return stored[CHECKSUM_BYTES:]
    return None


def keep(key: object, value: bytes) -> None:
    """Store the value. If the disk is full or read-only, it is not stored, and nothing fails."""
    limit, blocks = _limit_in_blocks(), _blocks(CHECKSUM_BYTES + len(value))
    if blocks > limit * (1 - HEADROOM):
        return  # it would push out everything else, and then be evicted itself
    with suppress(OSError):
        (folder := _folder()).mkdir(parents=True, exist_ok=True)
        _path(key).write_bytes(hashlib.sha256(value).digest() + value)
        # A cache of unknown size, or one that was filled under another limit, has no such file.
        is_counted = (counter := folder / f"{WRITTEN}-{limit}").exists()
        with counter.open("ab", buffering=0) as written:
            written.write(b"." * blocks)
            if not is_counted or written.tell() > limit * HEADROOM:
                written.truncate(0)
                _evict(folder, limit * (1 - HEADROOM), counter)


def remembered(key: object, make: Callable[[], bytes]) -> bytes:
    """The cached value, or else what `make` gives. Others who want the same key wait for it."""
    try:
        _folder().mkdir(parents=True, exist_ok=True)
        entry = _path(key).open("ab")
    except OSError:
        return make()
    with entry:
        with suppress(OSError):  # some network file systems have no locks
            fcntl.flock(entry, fcntl.LOCK_EX)
        if (value := recall(key)) is None:
            keep(key, value := make())
        return value


def _evict(folder: Path, room: float, counter: Path) -> None:
    """Keep the most recently used files that fit in `room` blocks, and delete the others."""
    files = []
    for parent, _, names in os.walk(folder):
        for path in (os.path.join(parent, name) for name in names if name != counter.name):
            with suppress(OSError):  # another process has evicted it
                status = os.lstat(path)
                files.append((status.st_mtime_ns, _blocks(status.st_size), path))
    for _, blocks, path in sorted(files, reverse=True):
        room -= blocks
        if room < 0 or os.path.basename(path).startswith(WRITTEN):
            with suppress(OSError):
                os.unlink(path)


def _limit_in_blocks() -> int:
    megabytes = os.environ.get(LIMIT_VARIABLE, "").strip() or str(DEFAULT_LIMIT_MB)
    if not megabytes.isdecimal():
        raise BadInput(f"{LIMIT_VARIABLE} must be a whole number of MiB, not {megabytes!r}")
    return int(megabytes) * 2**20 // BLOCK_BYTES


def _blocks(size: int) -> int:
    return size // BLOCK_BYTES + 1


def _folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "hazardbook")


def _path(key: object) -> Path:
    return _folder() / hashlib.sha256(ascii(key).encode()).hexdigest()

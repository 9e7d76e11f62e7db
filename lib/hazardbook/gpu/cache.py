"""Slow results, kept on disk under a hash of all that went into them. This file stands alone."""

import fcntl
import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

SEAL_BYTES = 32


def _path(key: object) -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(home, "hazardbook", hashlib.sha256(ascii(key).encode()).hexdigest())


def recall(key: object) -> bytes | None:
    """An entry starts with its own checksum, so one that is half written counts as absent."""
    with suppress(OSError):
        stored = _path(key).read_bytes()
        if stored[:SEAL_BYTES] == hashlib.sha256(stored[SEAL_BYTES:]).digest():
            return stored[SEAL_BYTES:]
    return None


def keep(key: object, value: bytes) -> None:
    """A cache that is full or read-only costs time, and nothing else."""
    with suppress(OSError):
        _path(key).parent.mkdir(parents=True, exist_ok=True)
        _path(key).write_bytes(hashlib.sha256(value).digest() + value)


def remembered(key: object, make: Callable[[], bytes]) -> bytes:
    """What `make` gives. Threads and processes that want the same key wait for the first."""
    try:
        _path(key).parent.mkdir(parents=True, exist_ok=True)
        entry = _path(key).open("ab")
    except OSError:
        return make()
    with entry:
        with suppress(OSError):  # some network file systems have no locks
            fcntl.flock(entry, fcntl.LOCK_EX)
        if (value := recall(key)) is None:
            keep(key, value := make())
        return value

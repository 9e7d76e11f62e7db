"""What a check keeps between runs: preprocessed files, PTX and verdicts."""

import functools
import hashlib
import pickle
from pathlib import Path
from typing import Any

from hazardbook.gpu import cache, installed

PARTS = "check", "cpu", "emulator", "ir", "reproducers"  # the packages whose results are kept


class CheckCache:
    """Python objects in the package's cache on disk. When it is disabled, it holds nothing."""

    def __init__(self, enabled: bool) -> None:
        self.enabled = enabled

    def recall(self, *key: object) -> Any:
        stored = cache.recall(key) if self.enabled else None
        return stored and pickle.loads(stored)

    def keep(self, value: object, *key: object) -> None:
        if self.enabled:
            cache.keep(key, pickle.dumps(value))


def digest(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def checker() -> tuple[object, ...]:
    """Part of a verdict's key, so that it does not outlive the rules or the disassembler."""
    program = installed.utility("nvdisasm")
    return own_code(), program, program and Path(program).stat().st_mtime_ns


@functools.cache
def own_code() -> bytes:
    """A hash of the checker's source."""
    package = Path(__file__).parents[1]
    files = [file for part in PARTS for file in package.glob(f"{part}/**/*.py")]
    files = sorted([*files, package / "launches.py", package / "symbols.py"])
    return hashlib.sha256(b"".join(map(digest, files))).digest()

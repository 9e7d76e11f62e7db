"""What every reader gives, and the limits that they share."""

import hashlib
import math
import re
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import NamedTemporaryFile

from hazardbook.errors import BadInput

MIB = 2**20
LARGEST_SOURCE, LARGEST_PTX, LARGEST_BINARY = 16 * MIB, 256 * MIB, 4096 * MIB
MISSING = "{} is not installed (extra check, cu12 or cu13)"


@dataclass(frozen=True)
class DeviceCode:
    """A module of PTX, or some kernels of a cubin. It waits on disk, as a build has gigabytes."""

    path: Path
    digest: bytes
    size: int
    arch: str
    symbols: tuple[str, ...] = ()  # the kernels, if it is machine code

    @classmethod
    def stored(cls, text: bytes, scratch: Path) -> "DeviceCode":
        with NamedTemporaryFile(dir=scratch, delete=False) as file:
            file.write(text)
        target = re.search(rb"\.target\s+(\w+)", text)
        arch = target[1].decode() if target else ""
        return cls(Path(file.name), hashlib.sha256(text).digest(), len(text), arch)


@dataclass
class Source:
    """One file's worth of device code."""

    name: str
    modules: list[DeviceCode]
    has_lines: bool = False  # whether the user can open the PTX, so that its line numbers help
    unread: dict[str, str] = field(default_factory=dict)  # kernels with no usable code, and why
    only: str | None = None  # the one kernel that was asked for
    text: str | None = None  # the code, if it is in no file
    failure: Exception | None = None  # why some of it could not be read


def refuse_over(size: int, limit: int, name: str) -> None:
    if size > limit:
        rounded_up = math.ceil(10 * size / MIB) / 10  # so that it never reads as the limit itself
        raise BadInput(f"{name} has {rounded_up:,.12g} MiB, and the limit is {limit // MIB:,}")


def read_text(path: Path, name: str, limit: int) -> str:
    """Bytes that are not UTF-8 survive, as they do in the names of files."""
    refuse_over(path.stat().st_size, limit, name)
    if not path.is_file():
        raise BadInput(f"{name} is not a regular file")
    text = path.read_text(encoding="utf-8-sig", errors="surrogateescape").rstrip("\0")
    if "\0" in text:
        raise BadInput(f"{name} is not UTF-8 text")
    return text

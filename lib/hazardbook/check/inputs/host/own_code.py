"""The user's own part of a preprocessed file, without the code of any library."""

import os
import zlib
from bisect import bisect_right
from collections.abc import Iterable
from typing import NamedTuple


class OwnCode(NamedTuple):
    """The text in the order that the compiler reads it, and the place that each line came from."""

    compressed: bytes = zlib.compress(b"")
    # Where a run of lines starts in the text, counted from 0, and then its file and its line there.
    runs: tuple[tuple[int, str, int], ...] = ()

    @classmethod
    def of(cls, chunks: Iterable[tuple[str, int, bytes]]) -> "OwnCode":
        """Each chunk has a file, the number of its first line, and its text after a line break."""
        lines, runs = list[bytes](), []
        for file, first, chunk in chunks:
            if chunk.strip():
                runs.append((len(lines), file, first))
                lines += [line * (not line.startswith(b"#")) for line in chunk.split(b"\n")[1:]]
        return cls(zlib.compress(b"\n".join(lines), 1), tuple(runs))

    @property
    def text(self) -> bytes:
        return zlib.decompress(self.compressed)

    def place(self, row: int) -> str:
        """Such as "scan.cu:40", for a line of the text that is counted from 0."""
        start, file, first = self.runs[bisect_right(self.runs, row, key=lambda run: run[0]) - 1]
        return f"{os.path.basename(file)}:{first + row - start}"

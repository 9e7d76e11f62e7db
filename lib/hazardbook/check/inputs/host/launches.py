"""What reading a file's host code gives. This file needs no parser, so a cached run loads none."""

from collections.abc import Sequence
from typing import Any, NamedTuple


class ReadLaunch(NamedTuple):
    """A launch as the source has it. Whatever is None is not known."""

    place: str
    grid: tuple[int, ...] | None = None
    block: tuple[int, ...] | None = None
    shared: int | None = None
    arguments: tuple[float | None, ...] = ()  # not yet converted. A null pointer is 0
    # False in code that is never reached, and None where only the kernel's address is taken.
    is_made: bool | None = True


class HostLaunches(NamedTuple):
    """The launches in one file, with its headers."""

    # Of the kernels that the user's code defines. An empty list says that the file has none.
    of_symbols: dict[str, list[ReadLaunch]]
    of_other_files: dict[str, list[ReadLaunch]]  # of the kernels that it only declares, by name
    has_sites: bool


def in_common(launches: Sequence[ReadLaunch]) -> ReadLaunch:
    """What is true of every one of them."""

    def agreed(values: Sequence[Any]) -> Any:
        return values[0] if len(set(values)) == 1 else None

    _, grids, blocks, shared, arguments, _ = zip(*launches, strict=True)
    numbers = tuple(map(agreed, zip(*arguments, strict=False)))
    return launches[0]._replace(
        grid=agreed(grids), block=agreed(blocks), shared=agreed(shared), arguments=numbers
    )

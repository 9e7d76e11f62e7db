"""What is known of the launches that a program really makes.

`trace` records launches on a GPU, `check` reads them from `<<<...>>>` in the source, and a user can
state them. `check` and `run` then use them in place of launches that are made up.
"""

from typing import Literal, NamedTuple

Origin = Literal["read", "stated", "recorded"]


class KnownPointer(NamedTuple):
    """A pointer in an argument, to a buffer whose size is known."""

    at: int  # where its eight bytes start in the argument, which may be a structure
    buffer: int  # an index into the launch's `buffers`
    offset: int = 0  # how far into that buffer it points, in bytes


class KnownArgument(NamedTuple):
    """The value of one parameter of a kernel."""

    value: bytes  # as the kernel receives it, except that each of `pointers` is zero here
    pointers: tuple[KnownPointer, ...] = ()


class KnownLaunch(NamedTuple):
    """One launch of a kernel. Whatever is None, or is past the end of `arguments`, is not known."""

    origin: Origin
    place: str = ""  # of the launch in the program, such as "scan.cu:40", if that is known
    grid: tuple[int, ...] | None = None  # with all three axes
    block: tuple[int, ...] | None = None
    shared: int | None = None  # bytes of dynamic shared memory
    arguments: tuple[KnownArgument | None, ...] = ()
    buffers: tuple[int, ...] = ()  # their sizes, in bytes

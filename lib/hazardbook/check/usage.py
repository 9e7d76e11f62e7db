"""What a check knows of a kernel besides its code: how the program and the user say it is used."""

from typing import NamedTuple

from hazardbook.launches import KnownLaunch


class Usage(NamedTuple):
    """A kernel's launches, and the names by which a finding can speak of its arguments.

    If there are `launches`, the kernel is taken to be launched in no other way. A launch of which
    nothing could be worked out is therefore listed too, with nothing known.
    """

    launches: tuple[KnownLaunch, ...] = ()
    parameters: tuple[str, ...] = ()  # their names, in order. One that is not known is empty

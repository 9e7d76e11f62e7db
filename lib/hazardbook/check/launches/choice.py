"""Choosing a few of a kernel's launches, since a program can make thousands that differ."""

from collections.abc import Iterable

from hazardbook.emulator.threads import WARP
from hazardbook.launches import KnownLaunch

MOST_LAUNCHES = 8  # for one kernel, at an effort of 1


def distinct(launches: Iterable[KnownLaunch]) -> list[KnownLaunch]:
    """Of launches that differ only in where they are made, the first."""
    firsts: dict[KnownLaunch, KnownLaunch] = {}
    for launch in launches:
        firsts.setdefault(launch._replace(place=""), launch)
    return list(firsts.values())


def could_be(site: KnownLaunch, recorded: KnownLaunch) -> bool:
    """Whether the two agree on all that is known of both."""
    pairs = [(getattr(site, part), getattr(recorded, part)) for part in ("grid", "block", "shared")]
    pairs += zip(site.arguments, recorded.arguments, strict=False)
    return all(None in pair or pair[0] == pair[1] for pair in pairs)


def most_different(launches: list[KnownLaunch], count: int) -> list[KnownLaunch]:
    """At most `count` of them, in their own order. Each is the least like those chosen before."""
    if len(launches) <= count:
        return launches
    left, seen = dict(enumerate(map(_traits, launches))), set[object]()
    for _ in range(count):
        best = max(left, key=lambda n: [len(traits - seen) for traits in left[n]])
        seen.update(*left.pop(best))
    return [launch for n, launch in enumerate(launches) if n not in left]


def _traits(launch: KnownLaunch) -> list[set[object]]:
    """What can send a kernel down another path, with the likeliest first."""
    sizes = {"grid": max(launch.grid or [0]), "shared": launch.shared or 0}
    numbers: dict[object, int] = dict(sizes.items())
    for index, argument in enumerate(launch.arguments):
        if argument:
            numbers[index] = bool(argument.pointers) or int.from_bytes(argument.value[:8], "little")
    threads = launch.block[0] if launch.block else WARP
    return [
        {launch.block},
        {(part, n == 0, n < WARP, n < threads, n % threads == 0) for part, n in numbers.items()},
        {(part, n.bit_length()) for part, n in numbers.items()},
    ]

"""The accesses of small work whose arguments say what it writes, so that it need not be watched."""

from collections.abc import Iterable, Iterator

from hazardbook.streams.capture import driver
from hazardbook.streams.capture.cupti import CallbackData
from hazardbook.streams.capture.parameters import Pointer, Words
from hazardbook.streams.capture.pointers import LAUNCHES, LINEAR, MEMORY, Layout, Pointers
from hazardbook.streams.events import Access

SMALL, FEW = 2**20, 2**17  # bytes and elements. Work on no more cannot build up a long queue
HOMES_KEPT = 4096
Homes = dict[int, driver.Home | None]


class _Homes(Homes):
    """By a pointer into each, until the driver maps or unmaps some memory."""

    def __missing__(self, address: int) -> driver.Home | None:
        if len(self) >= HOMES_KEPT:
            self.clear()
        self[address] = home = driver.home(address)
        return home


class Known:
    def __init__(self, pointers: Pointers) -> None:
        self._pointers, self.homes = pointers, _Homes()

    def accesses(self, name: str, data: CallbackData) -> Iterable[Access]:
        """An empty tuple for other work."""
        given = data.arguments
        if name in LINEAR:
            to, of, size = given[:3]
            homes = {to: self.homes[to], of: self.homes[of]}
            return _of_a_copy(to, of, size, homes) if 0 < size <= SMALL else ()
        if not (slots := LAUNCHES.get(name)):
            pointers = self._pointers.of(name, data) or ()
            if all(each.bounds and each.bounds[1] - each.address <= SMALL for each in pointers):
                return tuple(_accesses(pointers, self.homes))
            return ()
        layout, listed = self._pointers.layouts[given[slots[0]], data.symbol], given[slots[1]]
        if not (layout and layout.is_known and listed):
            return ()
        places, arrays, homes = layout.places.unpack_from(MEMORY, listed), [], {}
        for parameter in layout.wide:
            arrays.append(words := parameter.words.unpack_from(MEMORY, places[parameter.number]))
            if words[1] > FEW:
                return ()
            homes[words[0]] = self.homes[words[0]]
        return _of_a_launch(layout, arrays, homes)


# These two run only if the accesses are asked for, which most never are.
def _of_a_copy(to: int, of: int, size: int, homes: Homes) -> Iterator[Access]:
    sides = ((to, True), (of, False))
    yield from _accesses((Pointer(at, writes, (at, at + size), 1) for at, writes in sides), homes)


def _of_a_launch(layout: Layout, arrays: list[Words], homes: Homes) -> Iterator[Access]:
    yield from _accesses(layout.pointers(arrays), homes)


def _accesses(pointers: Iterable[Pointer], homes: Homes) -> Iterator[Access]:
    for address, writes, bounds, step, _, _, picked in pointers:
        if bounds and (home := homes[address]):
            yield Access(address, home.start, *bounds, writes, step, True, home.on_the_host, picked)

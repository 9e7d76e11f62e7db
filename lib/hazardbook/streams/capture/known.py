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
        self._pointers, self._homes = pointers, _Homes()

    def forget_homes(self) -> None:
        self._homes.clear()

    def accesses(self, name: str, data: CallbackData) -> Iterable[Access]:
        """An empty tuple for other work."""
        given = data.arguments
        if name in LINEAR:
            return self._of_a_copy(*given[:3])
        if not (slots := LAUNCHES.get(name)):
            pointers = self._pointers.of(name, data) or ()
            if all(each.bounds and each.bounds[1] - each.address <= SMALL for each in pointers):
                return tuple(_accesses(pointers, self._homes))
            return ()
        layout, listed = self._pointers.layouts[given[slots[0]], data.symbol], given[slots[1]]
        if not (layout and layout.is_known and listed):
            return ()
        places, arrays, homes = layout.places.unpack_from(MEMORY, listed), [], {}
        for parameter in layout.wide:
            arrays.append(words := parameter.words.unpack_from(MEMORY, places[parameter.number]))
            if words[1] > FEW:
                return ()
            homes[words[0]] = self._homes[words[0]]
        return _of_a_launch(layout, arrays, homes)

    def _of_a_copy(self, to: int, of: int, size: int) -> tuple[Access, ...]:
        found = []
        for start, writes in ((to, True), (of, False)) if 0 < size <= SMALL else ():
            if home := self._homes[start]:
                end, host = start + size, home.on_the_host
                found.append(Access(start, home.start, start, end, writes, 1, True, host))
        return tuple(found)


def _of_a_launch(layout: Layout, arrays: list[Words], homes: Homes) -> Iterator[Access]:
    """Worked out only if they are asked for, which most never are."""
    yield from _accesses(layout.pointers(arrays), homes)


def _accesses(pointers: Iterable[Pointer], homes: Homes) -> Iterator[Access]:
    for address, writes, bounds, step, _, _, picked in pointers:
        if bounds and (home := homes[address]):
            yield Access(address, home.start, *bounds, writes, step, True, home.on_the_host, picked)

"""The accesses of small work whose arguments say what it writes, so that it need not be watched."""

from functools import partial

from hazardbook.streams.capture import driver
from hazardbook.streams.capture.cupti import CallbackData
from hazardbook.streams.capture.pointers import LAUNCHES, LINEAR, MEMORY, Layout, Pointers
from hazardbook.streams.events import Access

SMALL = 2**20  # bytes. Work on no more than this cannot build up a long queue
HOMES_KEPT = 4096
_access = partial(tuple.__new__, Access)  # twice as fast as its constructor


class _Homes(dict[int, driver.Home | None]):
    """By a pointer into each. Host memory is not kept, since it is pinned and freed unheard."""

    def __missing__(self, address: int) -> driver.Home | None:
        if (home := driver.home(address)) and home.device is not None:
            if len(self) >= HOMES_KEPT:
                self.clear()
            self[address] = home
        return home


class Known:
    def __init__(self, pointers: Pointers) -> None:
        self._pointers, self._homes = pointers, _Homes()

    def forget_segments(self) -> None:
        self._homes.clear()

    def accesses(self, name: str, data: CallbackData) -> tuple[Access, ...]:
        """None at all for other work."""
        if slots := LAUNCHES.get(name):
            given = data.arguments
            layout, listed = self._pointers.layouts[given[slots[0]], data.symbol], given[slots[1]]
            if not layout or not layout.wide or layout.wide[0].writes is None:
                return ()
            if layout.is_flat and listed and (found := self._of_flat_arrays(layout, listed)):
                return found
        elif name in LINEAR:
            return self._of_a_copy(*data.arguments[:3])
        return self._of_pointers(name, data)

    def _of_a_copy(self, to: int, of: int, size: int) -> tuple[Access, ...]:
        found = []
        for start, writes in ((to, True), (of, False)) if 0 < size <= SMALL else ():
            if home := self._homes[start]:
                end, host = start + size, home.on_the_host
                found.append(_access((start, home.start, start, end, writes, 1, True, host, False)))
        return tuple(found)

    def _of_pointers(self, name: str, data: CallbackData) -> tuple[Access, ...]:
        found = []
        for address, writes, bounds, step, _, _, picked in self._pointers.of(name, data) or ():
            if writes is None or not bounds or bounds[1] - bounds[0] > SMALL:
                return ()
            if home := self._homes[address]:
                how = writes, step, True, home.on_the_host, picked
                found.append(_access((address, home.start, *bounds, *how)))
        return tuple(found)

    def _of_flat_arrays(self, layout: Layout, listed: int) -> tuple[Access, ...]:
        """A short cut for most of CuPy's launches, which gives the same answer or none."""
        places, found, output = layout.places.unpack_from(MEMORY, listed), [], None
        for n, _, shape, writes, picked in reversed(layout.wide):
            words = shape.unpack_from(MEMORY, places[n])
            start, count = words[0], words[1]
            reach = words[-1] * (count - 1)
            step = words[-1] if reach else 1
            if count < 1 or not 0 <= reach < SMALL or not (home := self._homes[start]):
                return ()
            if writes or (start, reach, step) != output:
                output = output or (start, reach, step)
                end, host = start + reach + 1, home.on_the_host
                found.append(
                    _access((start, home.start, start, end, writes, step, True, host, picked))
                )
        return tuple(reversed(found))

"""The live blocks of the driver and of the pools, by address."""

from typing import NamedTuple

from hazardbook.streams.events import Block, Call, Work
from hazardbook.streams.spans import Spans


class Owner(NamedTuple):
    block: Block
    site: Work
    time: int

    def surely_holds(self, address: int) -> bool:
        return 0 <= address - self.block.address < max(self.block.size, 1)


class _Map:
    def __init__(self) -> None:
        self.owners = Spans[Owner]()
        # Not yet sorted in, oldest first: most blocks are freed before anyone asks.
        self.news: dict[int, tuple[Call, int]] = {}

    def _sort(self) -> None:
        for address, (call, time) in self.news.items():
            assert call.block and call.work
            if call.action == "allocate":
                self.owners.put(address, call.block.size, Owner(call.block, call.work, time))
            else:
                self.owners.clear(address, call.block.size)
        self.news.clear()

    def at(self, address: int, segment: int) -> Owner | None:
        self._sort()
        start, _ = self.owners.around(address)
        if start is None or start < segment:
            return None
        owner = self.owners.by_start[start]
        return owner if not owner.block.size or owner.surely_holds(address) else None


class Allocations:
    def __init__(self) -> None:
        self._driver, self._pools = _Map(), _Map()

    def follow(self, call: Call, block: Block, time: int) -> None:
        address, blocks = block.address, self._pools if block.pooled else self._driver
        was_new = blocks.news.pop(address, None)
        if call.action == "allocate" or not was_new or address in blocks.owners.by_start:
            blocks.news[address] = call, time
        if not block.pooled and call.action == "free":  # and with it, a pool's blocks inside it
            self._pools.news.pop(address, None)
            self._pools.news[address] = call, time

    def owner(self, address: int, segment: int) -> Owner | None:
        return self._pools.at(address, segment) or self._driver.at(address, segment)

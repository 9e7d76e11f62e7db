"""A model of the block scheduler.

Blocks start in a given order, each as soon as a slot is free, and keep their slot until they end.
A block ends, sooner or later, once the blocks that it waits for have ended. No one is preempted.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping
from typing import TypeVar

Block = TypeVar("Block", bound=Hashable)


def slots_needed(order: Iterable[Block], waits_for: Mapping[Block, Iterable[Block]]) -> float:
    """The smallest capacity with which every block ends. A GPU with less stalls, however timed.

    It is infinite if blocks wait in a circle, or for one that is not in `order`.
    """
    ended: set[Block] = set()
    resident: dict[Block, int] = {}  # each with the number of its waits that are not over
    waiters: defaultdict[Block, list[Block]] = defaultdict(list)
    needed = 0
    # Letting every block end before the next starts is the best case, and also the worst: while
    # any resident block can still end, a full GPU is only slow.
    for block in order:
        if block in resident or block in ended:
            raise ValueError(f"block {block!r} is in the order twice")
        if len(resident) == needed:
            needed += 1
        waits = 0
        for other in waits_for.get(block, ()):
            if other not in ended:
                waiters[other].append(block)
                waits += 1
        if waits:
            resident[block] = waits
            continue
        ready = [block]
        for done in ready:
            ended.add(done)
            for waiter in waiters.pop(done, ()):
                resident[waiter] -= 1
                if not resident[waiter]:
                    del resident[waiter]
                    ready.append(waiter)
    return math.inf if resident else needed

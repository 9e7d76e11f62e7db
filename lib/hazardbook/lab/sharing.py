"""Several processes on one card. They may start and compile together, but measure in turn."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from weakref import WeakSet

from hazardbook.files import locked
from hazardbook.gpu import machine

BYTES_EACH = 9 * 2**30  # a little more than a shipped notebook's parameters can ask for
CORES_EACH = 2  # a race or a time by the host's clock needs a core to spare
_cards: "WeakSet[Card]" = WeakSet()


def cores() -> int:
    return len(os.sched_getaffinity(0))


def side_by_side() -> int:
    """How many processes that use the card may be alive at once."""
    if not (gpu := machine.find_gpu()):
        return cores()
    fit = min(cores() // CORES_EACH, gpu.memory // BYTES_EACH)
    return fit if fit > 1 and machine.can_share() else 1


def leave() -> None:
    """End this notebook's workers, each in its turn: ending a context is work for the card."""
    for card in _cards:
        card.leave()


class Card:
    """The notebooks of one run lock the same folder for as long as they use the GPU."""

    def __init__(self, folder: str, stop: Callable[[], None]) -> None:
        self._folder, self._stop, self._used = folder, stop, False
        _cards.add(self)
        self.waited = 0.0  # seconds, over all turns

    @contextmanager
    def turn(self) -> Iterator[None]:
        asked = time.monotonic()
        with locked(Path(self._folder)) if self._folder else nullcontext():
            self.waited += time.monotonic() - asked
            self._used = True
            yield

    def leave(self) -> None:
        if self._used:
            with self.turn():
                self._stop()

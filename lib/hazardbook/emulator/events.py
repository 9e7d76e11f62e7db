"""What the emulator tells its observers as a launch runs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

from hazardbook.emulator.arithmetic import Bits
from hazardbook.emulator.executable import Segment
from hazardbook.emulator.memory import Buffer
from hazardbook.emulator.threads import Indices, Mask
from hazardbook.ir.effects import Fence
from hazardbook.ir.flow import Block
from hazardbook.ir.ssa import Node

if TYPE_CHECKING:
    from hazardbook.emulator.machine import Machine

Waiting = Mapping[Node, Mask]  # the threads that are at each instruction


@dataclass(slots=True)
class MemoryAccess:
    """One instruction's access to one buffer. Each thread in `threads` has an offset."""

    node: Node
    buffer: Buffer
    threads: Indices
    offsets: Indices
    width: int  # in bytes
    time: int
    stored: Bits | None = None  # what each is about to write, unless it is an atomic
    # Its cells and their threads, by the size of a cell, so that observers work them out once.
    cells: dict[int, tuple[Indices, Indices]] = field(default_factory=dict, init=False)

    def part(self, entries: Mask) -> "MemoryAccess":
        stored = None if self.stored is None else self.stored[entries]
        return replace(
            self, threads=self.threads[entries], offsets=self.offsets[entries], stored=stored
        )

    def by(self, threads: Indices) -> "MemoryAccess":
        """The part that these threads make. Both lists of threads are in order."""
        near = self.part(slice(*self.threads.searchsorted([threads[0], threads[-1] + 1])))
        return near.part(threads[threads.searchsorted(near.threads)] == near.threads)


class BadAccess(NamedTuple):
    """Threads whose address is misaligned, or in no buffer. Their access is not carried out."""

    node: Node
    buffer: Buffer | None  # the nearest, if any is near
    threads: Indices
    offsets: Indices  # from that buffer's start, or else the addresses
    width: int
    misaligned: bool


@dataclass(slots=True)
class WarpMeeting:
    """Lanes that have met at a shuffle, a vote or the like."""

    waiting: Waiting
    sources: Indices  # for a shuffle, the thread that each one reads from
    missing: Mask | None  # and those whose source takes no part in it, if there are any


class BarrierOpening(NamedTuple):
    """A barrier that lets its threads go on, in one block or in several at once."""

    id: int
    arrivals: Waiting
    waiting: Waiting  # those of the arrivals who stayed
    counts: Indices  # for each slot, the count of threads that the barrier was given, or 0


class Observer:
    """Hears of what a launch does, and reports violations to `self.machine`.

    Override the events that you need. An access is announced just before it takes effect.
    """

    machine: "Machine"

    def launch_started(self) -> None:
        """It starts a second time if it was undone, to be run with more blocks resident."""

    def launch_ended(self) -> None:
        """It has finished, or has been stopped."""

    def blocks_starting(self, slots: Indices) -> None:
        """These slots are about to be given to new blocks."""

    def executed(self, segment: Segment, active: Mask) -> None: ...

    def jumped(self, source: Block, target: Block, active: Mask) -> None:
        """They go to a block that has more than one way in."""

    def accessed(self, access: MemoryAccess) -> None: ...

    def access_refused(self, access: BadAccess) -> None: ...

    def copy_finished(self, access: MemoryAccess, awaited_by_issuer: bool) -> None:
        """An asynchronous copy is over, by its issuer's own wait or else by an mbarrier's."""

    def proxy_fenced(self, fence: Fence, active: Mask) -> None: ...

    def barrier_reached(self, node: Node, id: int, count: int, active: Mask) -> None: ...

    def barrier_opened(self, opening: BarrierOpening) -> None: ...

    def warp_met(self, meeting: WarpMeeting) -> None: ...


class Observers(Observer):
    """Passes each event on to those of several observers that listen to it."""

    def __init__(self, machine: "Machine", observers: Sequence[Observer]) -> None:
        for observer in observers:
            observer.machine = machine
        for event in _EVENTS:
            silence = getattr(Observer, event)
            listeners = [
                getattr(o, event) for o in observers if getattr(type(o), event) is not silence
            ]
            if listeners:
                setattr(self, event, _all_of(listeners) if listeners[1:] else listeners[0])


_EVENTS = [name for name in vars(Observer) if not name.startswith("_")]


def _all_of(listeners: list[Callable[..., None]]) -> Callable[..., None]:
    def tell(*event: Any) -> None:
        for listener in listeners:
            listener(*event)

    return tell

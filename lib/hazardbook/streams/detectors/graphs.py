"""Finds the `graph` hazard: a graph is launched, and its memory is not as it was captured.

Either the memory has been freed or unmapped, or the host has changed what the graph copies from.
Memory that is allocated during a capture holds the graph's temporaries. Freeing that is correct
for as long as the pool gives it to nothing else, which a private pool ensures.
"""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterator
from dataclasses import dataclass

from hazardbook.streams.allocations import AllocationTable
from hazardbook.streams.detectors.hazards import Hazard, HazardSet
from hazardbook.streams.events import NO_LINE, BufferAccess, Call, GraphNode, MemoryBlock, Work


@dataclass(eq=False)
class _CapturedPointer:
    """A pointer that a node uses, and what has become of its memory since."""

    work: Work
    access: BufferAccess
    is_temporary: bool
    freed: Work | None = None
    new_owner: Work | None = None  # the allocation that has the memory now
    unmapped: Work | None = None  # the program may map new memory there, and then launch again
    changed: Work | None = None


class GraphDetector:
    """Tracks the memory that each node points to, and checks it at each launch of a graph."""

    def __init__(self, allocations: AllocationTable, hazards: HazardSet) -> None:
        self._allocations, self._hazards = allocations, hazards
        self._capturing: set[int] = set()
        self._capture_times: list[int] = []  # when capturing began and ended, alternately
        self._by_node: dict[int, list[_CapturedPointer]] = {}
        self._by_pointer: dict[int, dict[_CapturedPointer, None]] = {}  # oldest first
        self._sources: list[_CapturedPointer] = []  # the pinned ones of the open captures' copies
        self.pointers: list[int] = []  # those of all nodes, sorted

    def follow(self, call: Call, time: int) -> None:
        """Take note of a node that is made or forgotten, or of a capture's beginning or end."""
        if call.action == "capture":
            return self._add_node(call)
        if call.action == "forget node":
            return self._forget_node(call.event)
        if call.action == "begin capture":
            self._capturing.add(call.event)
        else:
            self._capturing.discard(call.event)
        if bool(self._capturing) != len(self._capture_times) % 2:
            self._capture_times.append(time)
            self._sources.clear()

    def follow_allocation(self, call: Call, block: MemoryBlock) -> None:
        """Take note that a block was allocated, freed, mapped or unmapped."""
        for use in self._within(block):
            if call.action in ("map", "unmap"):
                use.unmapped = call.work if call.action == "unmap" else None
            elif call.action == "free":
                use.freed, use.new_owner = use.freed or call.work, None
                use.is_temporary &= block.pooled  # memory that the driver took back is gone
            elif use.freed and not self._capturing:
                use.new_owner = call.work

    def follow_host_access(self, call: Call) -> None:
        """A copy that was captured reads nothing yet, though the program may think that it has."""
        (host,) = call.accesses
        for use in self._sources if host.writes else ():
            has_a_line = use.changed and use.changed.file != NO_LINE
            if use.access.start <= host.pointer < use.access.end and not has_a_line:
                use.changed = call.work

    def launch(self, nodes: tuple[GraphNode, ...], work: Work) -> None:
        for node in nodes:
            for use in self._by_node.get(node.id, ()):
                if use.freed and (use.new_owner or not use.is_temporary):
                    self._hazards.add(Hazard("graph", use.work, work, use.new_owner, use.freed))
                elif use.unmapped:
                    self._hazards.add(Hazard("graph", use.work, work, None, use.unmapped))
                elif use.access.contents and (how := use.changed or self._refilled_for(use, node)):
                    self._hazards.add(Hazard("graph", use.work, work, None, changed=how))

    def _refilled_for(self, use: _CapturedPointer, node: GraphNode) -> Work | None:
        """A copy that was captured later from the same memory, if that still holds its data.

        The contents are known only at a graph's first launch. To refill a graph's source for each
        launch is correct, and then it holds neither what it did at this capture nor at another.
        """
        now = {access.contents for access in node.accesses} - {0, use.access.contents}
        uses = list(self._by_pointer[use.access.pointer]) if now else [use]
        later = uses[uses.index(use) + 1 :]
        return next((other.work for other in later if other.access.contents in now), None)

    def _add_node(self, call: Call) -> None:
        assert call.work
        uses = self._by_node.setdefault(call.event, [])
        for access in (access for access in call.accesses if access.touches_pointer):
            owner = self._allocations.owner(access.pointer, access.segment)
            is_temporary = bool(owner and bisect_right(self._capture_times, owner.time) % 2)
            uses.append(use := _CapturedPointer(call.work, access, is_temporary))
            if access.pointer not in self._by_pointer:
                insort(self.pointers, access.pointer)
            self._by_pointer.setdefault(access.pointer, {})[use] = None
            if access.contents and self._capturing:
                self._sources.append(use)

    def _forget_node(self, node: int) -> None:
        for use in self._by_node.pop(node, ()):
            del self._by_pointer[pointer := use.access.pointer][use]
            if not self._by_pointer[pointer]:
                del self._by_pointer[pointer], self.pointers[bisect_left(self.pointers, pointer)]

    def _within(self, block: MemoryBlock) -> Iterator[_CapturedPointer]:
        ends = block.address, block.address + max(block.size, 1)
        first, last = (bisect_left(self.pointers, end) for end in ends)
        return (use for each in self.pointers[first:last] for use in self._by_pointer[each])

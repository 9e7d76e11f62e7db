"""Finds races inside a graph: two nodes use the same memory, and neither depends on the other.

A set of nodes is an integer here, in which bit n stands for the n-th node.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

from hazardbook.streams.detectors.hazards import Hazard, HazardSet, PairDoubt
from hazardbook.streams.detectors.races import doubt_of_writes, only_read, overlap
from hazardbook.streams.events import BufferAccess, GraphNode, Work

GRAPHS_KEPT = 1024
_Users = dict[BufferAccess, int]  # the set of nodes that makes each access to one segment


class BranchDetector:
    """Checks each launch of a graph. If nothing has changed since the last, its answer stands."""

    def __init__(self, hazards: HazardSet) -> None:
        self._hazards = hazards
        self._answers: dict[int, tuple[tuple[GraphNode, ...], list[Hazard]]] = {}

    def launch(self, graph: int, nodes: tuple[GraphNode, ...], work: Work) -> None:
        answer = self._answers.get(graph)
        if not answer or answer[0] != nodes:
            if len(self._answers) >= GRAPHS_KEPT:
                self._answers.clear()
            answer = self._answers[graph] = nodes, _races(nodes)
        for hazard in answer[1]:
            self._hazards.add(replace(hazard, launch=work))


def _races(nodes: tuple[GraphNode, ...]) -> list[Hazard]:
    unordered, found = _unordered_earlier(nodes), {}
    segments: defaultdict[int, _Users] = defaultdict(lambda: defaultdict(int))
    for number, node in enumerate(nodes if any(unordered) else ()):
        for access in node.accesses:
            segments[access.segment][access] |= 1 << number
    for users in segments.values():
        for one, other in _meeting(users):
            for later in _members(users[other]):
                for earlier in _members(users[one] & unordered[later]):
                    doubt = _doubt(one, other, users, 1 << earlier | 1 << later)
                    pair, writers = (
                        (nodes[earlier].work, nodes[later].work),
                        (one.writes, other.writes),
                    )
                    found[pair, doubt] = Hazard(
                        "race",
                        *pair,
                        None,
                        writers=(bool(writers[0]), bool(writers[1])),
                        doubt=doubt,
                    )
    return list(found.values())


def _unordered_earlier(nodes: tuple[GraphNode, ...]) -> list[int]:
    """For each node, the set of those before it in the list that it does not wait for."""
    awaited: list[int] = []
    for node in nodes:
        awaited.append(0)
        for each in node.after:
            awaited[-1] |= awaited[each] | 1 << each
    return [~before & (1 << number) - 1 for number, before in enumerate(awaited)]


def _meeting(users: _Users) -> Iterator[tuple[BufferAccess, BufferAccess]]:
    """The pairs of accesses whose ranges meet and that may conflict, each in both orders."""
    reaching: list[BufferAccess] = []
    for access in sorted(users, key=lambda access: access.start):
        reaching = [*(each for each in reaching if access.start < each.end), access]
        for each in reaching:
            if not only_read(each, access):
                yield from {(each, access): None, (access, each): None}


def _doubt(
    one: BufferAccess, other: BufferAccess, users: _Users, pair: int
) -> PairDoubt | Literal[""]:
    if overlap(one, other) != "yes":
        return PairDoubt.EXTENT
    if one.writes or other.writes:
        return ""
    if one.changed and other.changed:  # then one of the two wrote, unless a third node may have
        others = (
            nodes for a, nodes in users.items() if a.writes is not False and overlap(a, one) != "no"
        )
        if not any(nodes & ~pair for nodes in others):
            return ""
    return doubt_of_writes(one, other)


def _members(nodes: int) -> Iterator[int]:
    while nodes:
        yield (number := nodes.bit_length() - 1)
        nodes ^= 1 << number

"""Working out which nodes of a graph write, from checksums around the launch of the whole graph.

A change that those show could be any node's. So we also use what each kernel did when it was
launched alone, as it usually is before a capture, and we rule out the nodes that cannot write.
"""

from collections import Counter, defaultdict

from hazardbook.streams.capture import records
from hazardbook.streams.capture.kernels import (
    PYTORCHS_OWN,
    PointerUse,
    TracedKernel,
    as_a_write,
    as_unchanged,
)
from hazardbook.streams.capture.records import RecordedPointer
from hazardbook.streams.events import BufferAccess

_PointerKey = tuple[int, int, int]


def accesses_of_nodes(
    nodes: list[tuple[TracedKernel | None, list[PointerUse]]], launched: list[RecordedPointer]
) -> list[tuple[BufferAccess, ...]]:
    """Each node is its kernel, if it has one, and its pointers. `launched` are the launch's."""
    seen = {_key(pointer): pointer for pointer in launched}
    sharing = Counter((kernel, _key(use.pointer)) for kernel, uses in nodes for use in uses)
    accesses: list[list[BufferAccess]] = []
    # For each pointer whose memory changed: its nodes, and its place and its write in each.
    changed: defaultdict[_PointerKey, list[tuple[int, int, BufferAccess]]] = defaultdict(list)
    for number, (kernel, uses) in enumerate(nodes):
        accesses.append(own := [])
        for access, pointer, offsets in uses:
            now = seen.get(key := _key(pointer))
            if not kernel or access.writes is not None:
                own.append(access._replace(contents=now.contents if now else 0))
                continue
            # Nodes with one kernel and one plain pointer may each be given an offset as well.
            may_be_a_chunk = sharing[kernel, key] > 1 and not (
                pointer.flags & records.BOUNDED or kernel.symbol.startswith(PYTORCHS_OWN)
            )
            if may_be_a_chunk:
                access = access._replace(touches_pointer=False)
            expected = kernel.is_expected_to_write(offsets)
            if not now or not now.flags & records.CHECKED:
                own.append(access._replace(writes=expected))
            elif not now.cells or now.changed_start >= access.end:
                own.append(as_unchanged(access, now, bool(expected)))
            else:
                write = access._replace(writes=True) if may_be_a_chunk else as_a_write(access, now)
                changed[key].append((number, len(own), write))
                suspect = access._replace(changed=True)
                own.append(
                    {True: write, False: access._replace(writes=False), None: suspect}[expected]
                )
    _blame_the_rest(accesses, changed, seen)
    return list(map(tuple, accesses))


def _blame_the_rest(
    accesses: list[list[BufferAccess]],
    changed: dict[_PointerKey, list[tuple[int, int, BufferAccess]]],
    seen: dict[_PointerKey, RecordedPointer],
) -> None:
    """Some node made each change. If only one can have made it, that one writes."""
    may_write: defaultdict[int, list[tuple[int, BufferAccess]]] = defaultdict(list)
    for number, own in enumerate(accesses):
        for access in (each for each in own if each.writes is not False):
            may_write[access.segment].append((number, access))
    for key, users in changed.items():
        now = seen[key]
        suspects = {
            number
            for number, access in may_write[now.segment]
            if access.start < now.changed_end and now.changed_start < access.end
        }
        if not suspects:  # a kernel that was not seen to write there alone has written after all
            suspects = {number for number, _, _ in users}
            for number, place, _ in users:
                accesses[number][place] = accesses[number][place]._replace(
                    writes=None, changed=True
                )
        for number, place, write in users:
            if suspects == {number}:
                accesses[number][place] = write


def _key(pointer: RecordedPointer) -> _PointerKey:
    """How far a plain pointer can reach may have changed since the node was made."""
    return pointer.address, pointer.start, pointer.end if pointer.flags & records.BOUNDED else 0

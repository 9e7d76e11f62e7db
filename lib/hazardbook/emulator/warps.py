"""Lanes meeting at a shuffle, a vote, a __syncwarp or a matrix instruction."""

from collections.abc import Iterator
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from hazardbook.emulator.arithmetic import SMALL, Bits, reader, source_lanes
from hazardbook.emulator.events import Waiting, WarpMeeting
from hazardbook.emulator.executable import Segment
from hazardbook.emulator.threads import ALL_LANES, WARP, Indices, Mask, ballot, for_each, has_any
from hazardbook.emulator.violations import Unsupported, Violation, ViolationKind
from hazardbook.ir.effects import WarpOperation
from hazardbook.ir.ssa import Node

if TYPE_CHECKING:
    from hazardbook.emulator.machine import Machine

LANES = np.arange(WARP)
FOLDS: dict[str, np.ufunc] = {"add": np.add, "min": np.minimum, "max": np.maximum}
FOLDS |= {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}


def is_a_syncwarp(node: Node) -> bool:
    return isinstance(node.effect, WarpOperation) and node.effect.kind == "sync"


class Warps:
    """The warp operations at which lanes are waiting for the others that their mask names."""

    def __init__(self, machine: "Machine") -> None:
        self._machine, self._threads = machine, machine.threads
        self.waiting: dict[Node, Mask] = {}
        self._incomplete: dict[Segment, Mask] = {}  # see `whole_warps`
        self._balloted: tuple[Mask, Bits] = None, None

    def arrive(self, node: Node, active: Mask) -> None:
        machine = self._machine
        masks = _scalar_if_uniform(machine.registers[node.operands[0]] & ALL_LANES)
        if not masks.ndim and masks == ALL_LANES and machine.is_everyone(active):
            # The usual case, in which nobody has to wait.
            is_full = machine.live_threads == len(active)
            self._perform({node: active}, active, masks if is_full else self._lanes(active))
        elif not self.waiting and not has_any(active & (masks != (here := self._lanes(active)))):
            self._perform({node: active}, active, here)  # each mask names just those who came
        else:
            self.waiting[node] = self.waiting[node] | active if node in self.waiting else active
            self._meet(node.effect)

    def _lanes(self, active: Mask) -> Bits:
        """Its ballot. A group most often comes to several shuffles in a row."""
        if active is not self._balloted[0]:
            self._balloted = active, ballot(active)
        return self._balloted[1]

    def whole_warps(self, segment: Segment, active: Mask) -> Mask:
        """Those who can run a segment with a matrix instruction. The rest wait for their lanes."""
        here = active | self._incomplete.pop(segment, False)
        whole = here.reshape(-1, WARP).all(axis=1).repeat(WARP)
        if (rest := here ^ whole).any():
            self._incomplete[segment] = rest
        return whole

    def meet_again(self) -> None:
        """Lanes do not wait for those that have exited since they arrived."""
        for operation in dict.fromkeys(node.effect for node in self.waiting):
            self._meet(operation)

    def _meet(self, operation: object) -> None:
        """Lanes can meet from different instructions, if those are of the same kind."""
        waiting = {node: at for node, at in self.waiting.items() if node.effect == operation}
        present, masks = np.logical_or.reduce(list(waiting.values())), self._masks(waiting)
        here, live = ballot(present), ballot(self._threads.live)
        if masks.ndim:
            here &= _lanes_with_the_same(masks)
        if not has_any(going := present & (masks & live & ~here == 0)):
            return
        for node, at in list(waiting.items()):
            if has_any(rest := at & ~going):
                self.waiting[node] = rest
                waiting[node] = at & going
            else:
                del self.waiting[node]
        waiting = {node: at for node, at in waiting.items() if has_any(at)}
        self._perform(waiting, going, masks & here)

    def _perform(self, waiting: Waiting, going: Mask, members: Bits) -> None:
        """`members` has, for each of the threads that go on, the lanes that it has met."""
        machine, operation = self._machine, next(iter(waiting)).effect
        assert isinstance(operation, WarpOperation)
        result = sources = missing = None
        is_used = any(map(machine.executable.computes, waiting))
        if operation.kind == "sync":
            self._synchronise(going, members)
        elif operation.kind == "shuffle":
            sources, missing = self._shuffle(waiting, operation.how, going, members)
            if is_used:
                data = self._operand(waiting, 1)
                result = data[sources] if data.ndim else data
        elif operation.kind == "elect":
            result = np.bitwise_count((members & -members) - 1).astype(np.int64)
        elif is_used:
            data = for_each(self._operand(waiting, 1), self._threads.all)
            result = _collective(next(iter(waiting)), operation, data, members)
        if operation.kind != "sync":
            machine.ordering.exchange(going, members)
        machine.observers.warp_met(WarpMeeting(waiting, sources, missing))
        for node, at in waiting.items():
            machine.resume(node, at, result)

    def _operand(self, waiting: Waiting, n: int) -> Bits:
        """For each lane, operand `n` of the instruction that it is at."""
        bits: Bits = None
        for node, active in waiting.items():
            theirs = self._machine.registers[node.operands[n]]
            if bits is None:
                bits = theirs
            elif theirs.ndim or bits.ndim or theirs != bits:
                bits = np.where(active, theirs, bits)
        return bits

    def _masks(self, waiting: Waiting) -> Bits:
        masks = _scalar_if_uniform(self._operand(waiting, 0) & ALL_LANES)
        if not masks.ndim and masks == ALL_LANES:
            return masks
        for node, active in waiting.items():
            if has_any(omitted := active & (masks >> self._threads.lane & 1 == 0)):
                mask = f"{np.broadcast_to(masks, len(active))[omitted.argmax()]:#x}"
                thread = self._threads.first(omitted)
                self._machine.report(
                    Violation(ViolationKind.LANE_NOT_IN_MASK, node, thread, detail=mask)
                )
                masks = np.where(active, ballot(active), masks)
        return masks

    def _synchronise(self, going: Mask, members: Bits) -> None:
        ordering, whole = self._machine.ordering, going & (members == ballot(self._threads.live))
        if has_any(whole):
            ordering.meet_as_warps(ballot(whole) != 0)
        if len(others := (going & ~whole).nonzero()[0]):
            ordering.meet_as_lanes(others, members[others])

    def _shuffle(
        self, waiting: Waiting, how: str, going: Mask, members: Bits
    ) -> tuple[Indices, Mask | None]:
        """The thread that each one reads from, and those whose source takes no part, if any."""
        lane = _scalar_if_uniform(self._operand(waiting, 2))
        clamp = _scalar_if_uniform(self._operand(waiting, 3))
        if lane.ndim or clamp.ndim:
            lanes, sources = _sources(how, self._threads.count, lane, clamp)
        else:
            lanes, sources = _fixed_sources(how, self._threads.count, lane, clamp)
        if members.ndim and has_any(missing := going & (members >> lanes & SMALL[1] == SMALL[0])):
            return sources, missing
        return sources, None

    def absentees(self, everyone: Waiting) -> Iterator[Violation]:
        """Once no thread can go on: the lanes that each warp operation waits for in vain."""
        for segment, active in self._incomplete.items():
            assert segment.matrix
            id, lanes = self._threads.first(active), ~int(ballot(active)[active.argmax()])
            kind = ViolationKind.MATRIX_WITHOUT_LANES
            yield Violation(kind, segment.matrix, id, None, _first_lane(id, lanes))
        for node, active in self.waiting.items():
            masks = np.broadcast_to(
                self._machine.registers[node.operands[0]] & ALL_LANES, len(active)
            )
            for other, there in everyone.items():
                awaited = masks & ballot(there) * active
                if other is node:  # they came, but with another mask
                    awaited &= ~_lanes_with_the_same(masks)
                if awaited.any():
                    thread = int((awaited != 0).argmax())
                    lanes, id = int(awaited[thread]), int(self._threads.ids[thread])
                    absent = _first_lane(id, lanes)
                    kind = (
                        ViolationKind.MASKS_DIFFER if other is node else ViolationKind.LANE_ABSENT
                    )
                    yield Violation(kind, node, id, other, absent, f"{masks[thread]:#x}")
                    break


def _first_lane(thread_id: int, lanes: int) -> int:
    """The id of the first of these lanes, in that thread's warp."""
    return thread_id - thread_id % WARP + (lanes & -lanes).bit_length() - 1


def _scalar_if_uniform(bits: Bits) -> Bits:
    return bits[0] if bits.ndim and bits[0] == bits[-1] and not has_any(bits != bits[0]) else bits


def _sources(how: str, count: int, lane: Bits, clamp: Bits) -> tuple[Indices, Indices]:
    """The lane and the thread that each thread takes a shuffle's value from."""
    own = (threads := np.arange(count)) & WARP - 1
    named, in_range = source_lanes(how, own, lane, clamp)
    lanes = np.where(in_range, named, own)
    return lanes, threads - own + lanes


_fixed_sources = lru_cache(maxsize=64)(_sources)  # for operands that all threads share


def _lanes_with_the_same(values: Bits) -> Bits:
    """For each thread, the lanes of its warp that have its value, as 32 bits."""
    alike = values.reshape(-1, 1, WARP) == values.reshape(-1, WARP, 1)
    return np.packbits(alike, axis=2, bitorder="little").view("<u4").ravel().astype(np.int64)


def _collective(node: Node, operation: WarpOperation, data: Bits, members: Bits) -> Bits:
    """The result of a vote, a match or a reduction."""
    if operation.kind == "vote":
        yes = ballot(data != 0) & members
        match operation.how:
            case "all":
                return yes == members
            case "any":
                return yes != 0
            case "uni":
                return (yes == members) | (yes == 0)
        return yes
    if node.form.type.kind not in "bsu" or not (
        operation.kind == "match" or operation.how in FOLDS
    ):
        raise Unsupported(f"it uses the instruction {node.form.opcode}")
    data = reader(node.form.type)(data)
    if operation.kind == "match":
        equal = _lanes_with_the_same(data) & members
        return equal if operation.how == "any" else members * (equal == members)
    theirs = data.reshape(-1, WARP).repeat(WARP, axis=0)
    included = np.broadcast_to(members, len(data))[:, None] >> LANES & 1 == 1
    neutral = 0 if operation.how in ("add", "xor") else data[:, None]
    return FOLDS[operation.how].reduce(np.where(included, theirs, neutral), axis=1)

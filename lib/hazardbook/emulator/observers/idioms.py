"""Ways of sharing a word without a barrier that are correct, and so are not reported as races."""

from collections import defaultdict, deque
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from hazardbook.emulator.events import MemoryAccess
from hazardbook.emulator.memory import Buffer
from hazardbook.emulator.observers.shadows import ACCESS_OVERHEAD, Cells, Shadows
from hazardbook.emulator.ordering import LATEST_TIME
from hazardbook.emulator.threads import Indices, Mask
from hazardbook.ir.addresses import Addresses
from hazardbook.ir.flow import reachable
from hazardbook.ir.ssa import Node, slice_of
from hazardbook.ir.waits import GLOBAL, SHARED, find_waits

if TYPE_CHECKING:
    from hazardbook.emulator.machine import Machine

REMEMBERED_TESTS = 2**20  # entries, for each buffer
THREAD_BITS = 20  # enough for the index of a resident thread


class _Uses(NamedTuple):
    """What the code does with the value that an instruction reads."""

    tests_a_flag: bool  # it only asks which state the word is in
    decides: bool  # it compares the value, or hands it to its block in shared memory
    seeds_a_swap: bool  # the value is what a compare-and-swap in a loop expects


class _Tests:
    """The latest strong reads of a buffer that threads have acted on."""

    def __init__(self) -> None:
        self.reads: deque[tuple[MemoryAccess, Indices]] = deque()  # each with its threads' ids
        self._entries = 0

    def add(self, read: MemoryAccess, ids: Indices) -> None:
        self.reads.append((read, ids))
        self._entries += len(ids) + ACCESS_OVERHEAD
        while self._entries > REMEMBERED_TESTS:
            self._entries -= len(self.reads.popleft()[1]) + ACCESS_OVERHEAD


class Idioms:
    """Recognises flags, tickets and compare-and-swap loops in one launch."""

    def __init__(self, machine: "Machine") -> None:
        self._machine, executable = machine, machine.executable
        waits = (
            w
            for spaces in (GLOBAL, SHARED)
            for w in find_waits(executable.code, executable.addresses, spaces)
        )
        self._polls = {poll for wait in waits for poll in wait.polls}
        self._tests: defaultdict[Buffer, _Tests] = defaultdict(_Tests)
        self._flags = Shadows()
        self._uses: dict[Node, _Uses] = {}

    def _uses_of(self, read: Node) -> _Uses:
        if read not in self._uses:
            self._uses[read] = _uses(read, read in self._polls, self._machine.executable.addresses)
        return self._uses[read]

    def note(self, read: MemoryAccess) -> None:
        """Hear of a volatile or atomic read."""
        uses = self._uses_of(read.node)
        if uses.tests_a_flag:
            shadow = self._flags[read.buffer]
            numbers = shadow.touched(read)
            shadow.layer("tested", bool)[numbers] = True
        if uses.decides:
            self._tests[read.buffer].add(read, self._machine.threads.ids[read.threads])

    def are_flags(self, access: MemoryAccess) -> bool:
        """Have all of its words been tested so far?"""
        if access.buffer not in self._flags:
            return False
        numbers = (shadow := self._flags[access.buffer]).touched(access)
        return bool(shadow.layer("tested", bool)[numbers].all())

    def is_flag(self, buffer: Buffer, offset: int) -> bool:
        """Has this word been tested, in any block's copy of the buffer?"""
        if buffer not in self._flags:
            return False
        shadow = self._flags[buffer]
        in_each_block = shadow.numbers(np.arange(offset, len(buffer.data), buffer.pitch))
        return bool(shadow.layer("tested", bool)[in_each_block].any())

    def is_volatile_data(self, one: Node, other: Node) -> bool:
        """Is one a volatile store of data, which needs ordering although it is strong?

        PTX gives such a pair a defined result, but which result is left to chance. That is meant
        only for a flag, or where the code says so with an atomic load or store.
        """
        nodes = one, other
        has_store = any(node.op == "store" and node.access.order == "volatile" for node in nodes)
        implicit = all(node.op == "atomic" or node.access.order == "volatile" for node in nodes)
        is_tested = any(node.access.reads and self._uses_of(node).tests_a_flag for node in nodes)
        return has_store and implicit and not is_tested

    def seeds_a_swap(self, one: Node, other: Node) -> bool:
        """Is one an atomic, and the other the first guess of a compare-and-swap loop?

        The swap fails if the guess was stale, and the loop then goes on with the true value.
        """
        load, atomic = (one, other) if other.op == "atomic" else (other, one)
        return (load.op, atomic.op) == ("load", "atomic") and self._uses_of(load).seeds_a_swap

    def unseen(self, cells: Cells, stamps: Indices, entries: Mask) -> Mask:
        """Those of these entries whose earlier, strong write their thread has not seen.

        A thread that has tested a word has seen the writes before that, and may then use the word
        in a plain access, as the last block does when it resets a ticket counter. After a barrier,
        so may the other threads of its block.
        """
        threads, unseen, written = self._machine.threads, entries.copy(), stamps & LATEST_TIME
        words = cells.each(cells.access.offsets) << THREAD_BITS
        block_met = self._machine.ordering.block_met[cells.threads]
        for test, ids in reversed(self._tests[cells.access.buffer].reads):
            if not unseen.any() or test.time < written[unseen].min():
                break
            is_resident = threads.ids[test.threads] == ids
            # Of the threads that ran the write's own instruction, only the last has seen all.
            is_last = np.zeros(len(ids), bool)
            is_last[-1 - np.unique(test.offsets[::-1], return_index=True)[1]] = True
            for testers, saw in (
                (is_resident, test.time > written),
                (is_resident & is_last, test.time == written),
            ):
                tested, by = test.offsets[testers] << THREAD_BITS, test.threads[testers]
                itself = np.isin(words | cells.threads, tested | by)
                its_block = np.isin(words | threads.slot[cells.threads], tested | threads.slot[by])
                unseen &= ~(saw & (itself | (its_block & (test.time < block_met))))
        return unseen


def _uses(read: Node, is_poll: bool, addresses: Addresses) -> _Uses:
    values = reachable([read], lambda node: (u for u in node.users if not _ends_a_value(u)))
    uses = {use for value in values for use in value.users if _ends_a_value(use)}
    stores = (use for use in uses if use.op == "store" and use.operands[-1] in values)
    swaps = (use for use in uses if use.op == "atomic" and use.access.update == "cas")
    return _Uses(
        is_poll or (bool(uses) and all(_tests_a_state(use, read) for use in uses)),
        any(use.op == "setp" for use in uses) or any(map(addresses.may_be_shared, stores)),
        any(swap.block.loops and swap.operands[1] in values for swap in swaps),
    )


def _tests_a_state(use: Node, read: Node) -> bool:
    """Is it a comparison, and not one that ranks the read against other data, as a maximum does?"""
    if use.op != "setp":
        return False
    operands = slice_of([use], lambda node: node is not read)
    return bool(use.form.mode & {"eq", "ne"}) or all(node.op != "load" for node in operands)


def _ends_a_value(node: Node) -> bool:
    return node.op == "setp" or (node.effect is not None and node.op != "warp")

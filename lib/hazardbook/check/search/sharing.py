"""Which accesses to global memory could race at all, going by the code alone."""

from collections import defaultdict
from collections.abc import Hashable
from functools import cache, cached_property

from hazardbook.check.analyses.paths import following, preceding
from hazardbook.check.search.arguments import BLOCK_INDICES, ingredients, is_carried
from hazardbook.emulator.executable import GRID_SYNC
from hazardbook.emulator.ordering import BLOCK_SCOPES
from hazardbook.emulator.threads import BLOCK_BITS
from hazardbook.ir.addresses import Addresses, Base, location
from hazardbook.ir.effects import Barrier
from hazardbook.ir.flow import reachable
from hazardbook.ir.ssa import Code, Node, slice_of
from hazardbook.ir.waits import GLOBAL, MEMORY, Wait

PEEKED_BEFORE = ("cas", "min", "max", "and", "or")  # a plain read before these saves an atomic


class GlobalSharing:
    """Sorts a kernel's accesses to global memory by array. Two pointers are two arrays."""

    def __init__(self, code: Code, addresses: Addresses, waits: list[Wait]) -> None:
        self._code, self._addresses, self._waits = code, addresses, waits
        self.arrays: dict[Node, list[Hashable]] = {}  # those that each access may reach
        self._accesses: dict[Hashable, list[Node]] = defaultdict(list)
        by_address: dict[object, list[Hashable]] = {}  # many accesses differ only in an offset
        array_of = cache(_array)
        for node in code.accesses:
            if (effect := node.access).space not in ("global", "generic") or node.op not in MEMORY:
                continue
            if (address := node.operands[0]) not in by_address:
                is_global = addresses.space(node) in GLOBAL and not addresses.may_be_shared(node)
                by_address[address] = [*map(array_of, addresses.bases([node]))] if is_global else []
            for array in by_address[address] if effect.width else ():
                self.arrays[node] = by_address[address]
                self._accesses[array].append(node)
        self._updates: dict[Hashable, set[Node]] = {}
        self._indexed_updates: dict[Node, bool] = {}
        self._plain_addresses: dict[Node, bool] = {}

    @cached_property
    def contested(self) -> set[Node]:
        """The accesses to those arrays that are written, and not only by atomics."""
        return {
            node
            for nodes in self._accesses.values()
            if any(n.access.writes for n in nodes)
            and any(self._is_plain(n) or _stays_in_block(n) for n in nodes)
            for node in nodes
            if node.access.cache != "non-coherent"
        }

    def _is_plain(self, access: Node) -> bool:
        """A volatile access counts as plain, unless its array holds flags that threads test."""
        if access.access.order == "volatile":
            return self._flags.isdisjoint(self.arrays[access])
        return not access.access.strong

    def can_race(self, one: Node, other: Node, distance: int) -> bool:
        """`distance` has the bits in which the ids of the two threads differ."""
        ends, between_blocks = (one, other), distance >> BLOCK_BITS != 0
        is_too_narrow = between_blocks and one.op == other.op and any(map(_stays_in_block, ends))
        if not (is_too_narrow or any(map(self._is_plain, ends))):
            return False
        first, second = sorted(ends, key=lambda node: node.rank)
        if first.op == "load" and second.access.update in PEEKED_BEFORE:
            return False
        # `stale-load` and `missing-fence` judge non-coherent loads, and data that is handed over.
        told = self._after_a_signal if between_blocks else self._after_a_wait
        is_handed_over = any(
            a in told and b in self._before_a_signal for a, b in (ends, ends[::-1])
        )
        return not (is_handed_over or any(end.access.cache == "non-coherent" for end in ends))

    @cached_property
    def _tests(self) -> list[Node]:
        """The reads of flags and tickets, from which a thread learns what others have done."""
        reads = (node for node in self.arrays if node.access.strong and node.access.reads)
        return [*filter(self._decides, reads)]

    @cached_property
    def _flags(self) -> set[Hashable]:
        return {array for read in self._tests for array in self.arrays[read]}

    @cached_property
    def _after_a_wait(self) -> set[Node]:
        polls = (poll for wait in self._waits for poll in wait.polls)
        in_block = (n for n in self._tests if n.block.loops and n.access.scope in BLOCK_SCOPES)
        return set(following([*polls, *in_block]))

    @cached_property
    def _after_a_signal(self) -> set[Node]:
        syncs = filter(_joins_blocks, self._code.effects)
        return set(following([*self._tests, *syncs])) | self._after_a_wait

    @cached_property
    def _before_a_signal(self) -> set[Node]:
        """The writes that can tell others of a thread's work, and all that comes before them."""
        # The word at which a cooperative grid meets is in no array that the code shows.
        writes = (
            n
            for n in self._code.accesses
            if n.access.writes
            and self._addresses.space(n) in GLOBAL
            and (n.access.strong or not self._flags.isdisjoint(self.arrays.get(n, ())))
        )
        signals = [*writes, *filter(_joins_blocks, self._code.effects)]
        # A volatile store may be a flag for what comes before it, but nothing hands it over itself.
        ordered = (n for n in signals if n not in self.arrays or not self._is_plain(n))
        return {*ordered, *preceding(signals)}

    def _decides(self, read: Node) -> bool:
        values = reachable([read], lambda node: (n for n in node.users if n.op not in MEMORY))
        stores = (n for value in values for n in value.users if n.op == "store")
        return any(n.op == "setp" for n in values) or any(
            map(self._addresses.may_be_shared, stores)
        )

    def is_an_indexed_update(self, node: Node) -> bool:
        """Is it the load or the store of something like `bins[key[i]] += 1`?

        Any other address that comes from the data is taken to be the thread's own. So is one that
        is counted up from a loaded offset, as a row of a sparse matrix is.
        """
        if node not in self._indexed_updates:
            is_an_update = any(node in self._updates_of(array) for array in self.arrays[node])
            made_of = ingredients(node.operands[:1]) if is_an_update else set()
            self._indexed_updates[node] = sum(n.op == "load" for n in made_of) == 1 and not any(
                n.op in ("atomic", "warp") or is_carried(n) for n in made_of
            )
        return self._indexed_updates[node]

    def _updates_of(self, array: Hashable) -> set[Node]:
        """The weak accesses to those of its places that are loaded first, and are stored to.

        To store back just what was loaded is no update. It keeps one member of a structure.
        """
        if array not in self._updates:
            weak = [node for node in self._accesses[array] if not node.access.strong]
            by_place = defaultdict(list)
            for node in weak if {"load", "store"} <= {node.op for node in weak} else ():
                by_place[location(node)].append(node)
            self._updates[array] = {
                node
                for alike in by_place.values()
                if alike[0].op == "load"
                and any(each.op == "store" and each.operands[-1] is not alike[0] for each in alike)
                for node in alike
            }
        return self._updates[array]

    def has_a_plain_address(self, node: Node) -> bool:
        """Is its address free of what each block reads for itself, such as an offset?"""
        if node not in self._plain_addresses:
            reads = (n for n in ingredients(node.operands[:1]) if n.op in ("load", "atomic"))
            self._plain_addresses[node] = not any(map(self.differs_by_block, reads))
        return self._plain_addresses[node]

    def differs_by_block(self, read: Node) -> bool:
        is_special = read.op == "atomic" or self._addresses.may_be_shared(read)
        return is_special or any(n.op in (*BLOCK_INDICES, "atomic") for n in slice_of([read]))


def _array(base: Base) -> Hashable:
    """A pointer that is loaded twice from one place is one array."""
    return location(base) if isinstance(base, Node) and base.op == "load" else base


def _joins_blocks(node: Node) -> bool:
    return node.effect == GRID_SYNC or (isinstance(node.effect, Barrier) and node.effect.cluster)


def _stays_in_block(node: Node) -> bool:
    return node.op == "atomic" and node.access.scope in BLOCK_SCOPES

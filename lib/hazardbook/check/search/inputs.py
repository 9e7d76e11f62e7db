"""The values that a trial launch gives a block: its arguments, and the data in global memory."""

from functools import cache, lru_cache
from math import isqrt

import numpy as np

from hazardbook.check.search.launches import TrialLaunch
from hazardbook.check.search.slicing import KernelSlice
from hazardbook.check.search.taint import ARGUMENTS, DATA, EXACT, GRID, UNKNOWN, Tainted
from hazardbook.emulator.arithmetic import Bits, float_bits, for_arrays
from hazardbook.emulator.threads import Indices, Mask, Threads, has_any
from hazardbook.ir.effects import Variable
from hazardbook.ir.flow import reachable
from hazardbook.ir.ssa import Node

# Each pointer starts a region of this many address bits. The regions are numbered from 1, from
# KNOWN_BUFFERS for the buffers whose sizes are known, and from LOADED for pointers in memory.
REGION_BITS, KNOWN_BUFFERS, LOADED = 40, 0x1000, 0x2000
DISTINCT = 32  # the number of values that integers have in a launch that keeps them apart
STRIDE = 4099  # times as large as the sizes are its strides, which may have to exceed a product
_SEED = np.int64(0x2545F491)
_FOR_SCALARS = 0x5851F42D4C957F2D, 29, 33, 0x7FFFFFFF
_FOR_ARRAYS = tuple(map(for_arrays, _FOR_SCALARS))


def noise(*numbers: Bits) -> Bits:
    """31 bits that seem unrelated to the numbers, but are the same for the same."""
    mixed = _SEED
    for number in numbers:
        mixed = mixed ^ number
        mixer, fold, shift, mask = _FOR_ARRAYS if mixed.ndim else _FOR_SCALARS
        mixed *= mixer
        mixed ^= mixed >> fold
    return (mixed * mixer >> shift) & mask


def made_up_float(random: Bits, bits: int, limit: int = 2) -> Bits:
    """Between -limit and limit."""
    return float_bits((random / 2**30 - 1) * limit, bits)


class TrialInputs:
    """Every value that comes from outside the block."""

    def __init__(self, kernel: KernelSlice, launch: TrialLaunch, threads: Threads) -> None:
        self._kernel, self._launch, self._threads = kernel, launch, threads
        self._changed = {each.input: np.int64(each.bits) for each in launch.changed}
        self._limits = dict(launch.limits)
        self._counters: dict[int, int] = {}
        self._swaps = 0
        self.has_made_up_a_size = False

    def given(self, node: Node) -> Tainted | None:
        """A special register, or the address of a variable that is not shared."""
        name, _, axis = node.op.partition(".")
        match name:
            case "undefined":
                return np.int64(0), EXACT
            case "ctaid" | "nctaid":
                numbers = self._launch.position if name == "ctaid" else self._launch.grid
                return np.int64(numbers["xyz".index(axis)]), GRID
            case "clusterid" | "cluster_ctaid" | "cluster_ctarank":
                return self._changed.get(node, np.int64(0)), ARGUMENTS
            case "nclusterid" | "cluster_nctaid" | "cluster_nctarank":
                return self._changed.get(node, np.int64(1)), ARGUMENTS
            case "address":
                assert isinstance(node.effect, Variable)
                return np.int64(self._kernel.ordinal(node.effect) << REGION_BITS), EXACT
        value = self._threads.special_register(node.op)
        return None if value is None else (value, EXACT)

    def parameter(self, node: Node) -> Tainted:
        return self._known(node) or self._made_up_parameter(node)

    def _known(self, node: Node) -> Tainted | None:
        arguments = self._launch.known.arguments
        field = self._kernel.field_of(node) if arguments else None
        if not (field and field.number < len(arguments) and (argument := arguments[field.number])):
            return None
        value, type = bytearray(argument.value), node.form.type
        for at, buffer, offset in argument.pointers:
            value[at : at + 8] = ((KNOWN_BUFFERS + buffer << REGION_BITS) + offset).to_bytes(
                8, "little"
            )
        if len(own := value[field.offset :][: (size := max(type.bits // 8, 1))]) < size:
            return None
        is_signed = type.kind == "s" or size == 8
        return np.int64(int.from_bytes(own, "little", signed=is_signed)), EXACT

    def _made_up_parameter(self, node: Node) -> Tainted:
        kernel, input = self._kernel, self._kernel.input_of(node)
        if kernel.is_pointer(node):
            return self._changed.get(input, np.int64(kernel.ordinal(input) << REGION_BITS)), GRID
        # Two stores of one value do not race, so values that are only stored must not be equal.
        times = kernel.ordinal(input, "data") if kernel.is_only_data(node) else 1
        return self._argument(node, times, kernel.ordinal(input, "integers")), ARGUMENTS

    def _argument(self, node: Node, times: int, ordinal: int) -> Bits:
        if self._changed and (own := self._changed.get(self._kernel.input_of(node))) is not None:
            return own
        usual = self._usual_argument(node, times, ordinal)
        if self._limits and (most := self._limits.get(self._kernel.input_of(node))):
            return np.minimum(usual, most)
        return usual

    def _usual_argument(self, node: Node, times: int, ordinal: int) -> Bits:
        launch, bits = self._launch, node.form.type.bits
        if is_float(node):
            return _half_of(times, bits)
        self.has_made_up_a_size = True
        if bits <= 8:
            return np.int64(launch.switches)
        if is_a_count_of_bits(node):
            return np.int64(launch.size % 8)
        lower, upper = times * launch.size, (times + 1) * launch.size
        if launch.apart:
            primes = _primes_from(launch.size, launch.threads)[:: launch.apart]
            lower, upper = primes[ordinal % DISTINCT], primes[(ordinal + DISTINCT // 2) % DISTINCT]
            if self._kernel.is_a_stride(node):
                lower, upper = lower * STRIDE, upper * STRIDE
        if _is_a_mask_for_an_index(node):
            return np.int64((1 << (lower - 1).bit_length()) - 1)
        return np.int64(lower + (upper << 32) * _is_two_words(node))

    def load(self, node: Node, address: Bits, threads: Indices) -> Tainted:
        """What all threads read alike is a size, such as a row's start. The rest is data."""
        kernel = self._kernel
        if kernel.addresses.space(node) == "local":
            return noise(address, node.rank) & 31, UNKNOWN
        if address.ndim and (first := address[threads[0]]) == address[threads[-1]]:
            address = address if has_any(address[threads] != first) else first
        taint = DATA if address.ndim else ARGUMENTS
        if kernel.is_pointer(node):
            pointer = (noise(address) & LOADED - 1 | LOADED) << REGION_BITS
            return self._changed.get(kernel.input_of(node), pointer), taint
        if address.ndim or kernel.is_only_data(node):
            return self._datum(node, noise(address, self._launch.size)), taint
        region, element = int(address) >> REGION_BITS, int(address) // max(node.access.width, 1)
        return self._argument(node, (element + region - 1) % 8 + 1, element + 5 * region + 8), taint

    def _datum(self, node: Node, random: Bits) -> Bits:
        data, bits = self._launch.data, node.form.type.bits
        if data == "zero":
            return random & 0
        if is_float(node):
            return made_up_float(random, bits, 2**20 if data == "wide" else 2)
        if any(user.form.source.kind == "x" for user in node.users):
            return random & 0x83FF83FF | 0x3C003C00  # halves, of either kind
        if data == "wide" and bits == 8 and node.form.type.kind == "s":
            return (random & 255) - 128
        mask = 2 ** min(bits, 32) - 1 if data == "wide" else 63
        lower = random & mask
        return lower | (random >> 8 & mask) << 32 if _is_two_words(node) else lower

    def atomic(self, node: Node, address: Bits, amount: Bits, active: Mask) -> Tainted:
        """A counter gives tickets from zero, and a swap succeeds every other time or so.

        What any other atomic finds is unknown. `amount` is its first operand after the address.
        """
        if node.access.update == "cas":
            self._swaps += 1
            return amount + (noise(self._threads.all, self._swaps) & 1), DATA
        if node.access.update not in ("add", "inc") or node.form.type.kind in "fx":
            return np.int64(0), UNKNOWN
        amounts = np.where(active, amount & 0xFFFF if node.access.update == "add" else 1, 0)
        counter = int(address[active.argmax()] if address.ndim else address)
        start = self._counters.get(counter, 0)
        self._counters[counter] = start + int(amounts.sum())
        return start + amounts.cumsum() - amounts, ARGUMENTS if active.sum() == 1 else DATA


@cache
def _half_of(number: int, bits: int) -> Bits:
    return float_bits(np.float64(number / 2), bits)


@cache
def _primes_from(start: int, gap: int) -> list[int]:
    """Primes that are at least `gap` apart. Strides with no common factor seldom meet by chance."""
    primes: list[int] = []
    number = start
    while len(primes) < DISTINCT:
        is_prime = all(number % factor for factor in range(2, isqrt(number) + 1))
        primes += [number] * is_prime
        number += gap + len(primes) if is_prime else 1
    return primes


@lru_cache(maxsize=1024)  # each run asks again, for each pass of a loop
def _is_two_words(node: Node) -> bool:
    """Is it two 32-bit integers? Only the use of its upper half tells that from one long one."""

    def users(value: Node) -> list[Node]:
        return [user for user in value.users if user.op in ("phi", "selp")]

    if node.form.type.bits != 64:
        return False
    uppers = reachable((n for n in node.users if n.op == "part" and n.operands[1] == 1), users)
    sums = {user for upper in uppers for user in upper.users if user.op in ("add", "sub", "not")}
    uses = {user for each in uppers | sums for user in each.users} | sums
    joined = any(user.op == "pack" and user.operands[1] in uppers for user in uses)
    carried = any(each.op == "carry" for user in uses for each in user.inputs)
    return bool(uppers) and not (joined or carried)


@lru_cache(maxsize=1024)
def is_a_count_of_bits(node: Node) -> bool:
    return all(user.op in ("shl", "shr") and user.operands[1] is node for user in node.users)


@lru_cache(maxsize=1024)
def _is_a_mask_for_an_index(node: Node) -> bool:
    return all(user.op == "and" and len(user.inputs) == 2 for user in node.users)


@lru_cache(maxsize=1024)
def is_float(node: Node) -> bool:
    """Newer compilers load a float as plain bits."""
    kinds = {node.form.type.kind, *(user.form.source.kind for user in node.users)}
    return "f" in kinds and node.form.type.bits >= 32

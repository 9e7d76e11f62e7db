"""Giving NumPy arrays addresses in the emulated GPU's memory, for kernels to use in place."""

import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from hazardbook.emulator.memory import AddressSpace, Buffer
from hazardbook.errors import BadInput

Bounds = tuple[int, int]  # the host's addresses of a first byte, and of the byte after the last


class ArrayPlacement:
    """The places of NumPy arrays in one GPU's global memory.

    An array that stands for a device array is given a lasting place, by `address`. A host array
    is `lent` to the GPU for one launch.
    """

    def __init__(self, memory: AddressSpace) -> None:
        self._memory = memory
        self._owners = weakref.WeakValueDictionary[int, Any]()  # by their ids
        self._shifts: dict[int, int] = {}  # from the host's addresses to the GPU's, by the same ids

    def address(self, array: Any) -> int:
        """The address of its first element, which is valid for as long as its memory lives.

        As on a GPU, a view lies in the allocation of the array that it was taken from.
        """
        owner = _owner(array)
        if id(owner) not in self._owners:
            bounds = byte_bounds(owner)
            buffer = self._memory.add(_bytes_at(bounds, None))
            weakref.finalize(owner, self._memory.free, buffer).atexit = False
            self._remember(owner, buffer.start - bounds[0])
        return _host_address(array) + self._shifts[id(owner)]

    def view(self, interface: Mapping[str, Any], keeper: object = None) -> Any:
        """The NumPy array that a `__cuda_array_interface__` describes. It keeps `keeper` alive."""
        address, is_read_only = interface["data"]
        if 0 in interface["shape"]:
            return np.empty(interface["shape"], interface["typestr"])
        if not (buffer := self._memory.nearest(address)):
            raise BadInput(f"the address {address:#x} is not in the emulated GPU's memory")
        buffer.prepare()
        shift = buffer.start - (first := _host_address(buffer.data))
        layout = {key: interface.get(key) for key in ("shape", "typestr", "strides")}
        layout |= {"descr": interface.get("descr") or [("", interface["typestr"])]}
        array = described_array(
            layout | {"data": (address - shift, is_read_only)}, (buffer, keeper)
        )
        low, high = byte_bounds(array)
        if low < first or high > first + buffer.size:
            raise BadInput(f"an array of shape {array.shape} does not fit in its allocation")
        self._remember(array, shift)
        return array

    @contextmanager
    def lent(self, arrays: Sequence[Any]) -> Iterator[list[int]]:
        """The address of each array's first element, until the block ends.

        An array is an allocation of its own, even if it is a slice of a larger one. Only views
        that overlap are left in the array that they were taken from, so that they alias.
        """
        addresses = [0] * len(arrays)
        with ExitStack() as stack:
            for bounds, members in _allocations(arrays):
                buffer = stack.enter_context(self._loan(bounds, [arrays[n] for n in members]))
                for n in members:
                    addresses[n] = buffer.start + _host_address(arrays[n]) - bounds[0]
            yield addresses

    @contextmanager
    def kept_alive(self) -> Iterator[list[Any]]:
        """Keeps the garbage collector from freeing memory that a running kernel can reach."""
        yield list(self._owners.values())

    @contextmanager
    def _loan(self, bounds: Bounds, arrays: Sequence[Any]) -> Iterator[Buffer]:
        data, is_writable = _bytes_at(bounds, arrays), any(a.flags.writeable for a in arrays)
        buffer = self._memory.add(data if is_writable else data.copy())
        try:
            yield buffer
        finally:
            self._memory.free(buffer)
        if not (is_writable or np.array_equal(data, buffer.data)):
            raise BadInput(f"the kernel writes to {buffer.name or 'an array'}, which is read-only")

    def _remember(self, owner: Any, shift: int) -> None:
        self._owners[id(owner)], self._shifts[id(owner)] = owner, shift
        weakref.finalize(owner, self._shifts.pop, id(owner)).atexit = False


def _allocations(arrays: Sequence[Any]) -> list[tuple[Bounds, list[int]]]:
    """The pieces of the host's memory that the arrays need, each with the arrays that lie in it."""
    bounds = [*map(byte_bounds, arrays)]
    for _, members in overlapping(bounds):
        if len({bounds[n] for n in members}) > 1:
            for n in members:
                bounds[n] = byte_bounds(_owner(arrays[n]))
    return overlapping(bounds)


def overlapping(bounds: Sequence[Bounds]) -> list[tuple[Bounds, list[int]]]:
    """The stretches of memory that they cover, each with the indices of those that lie in it."""
    groups: list[tuple[Bounds, list[int]]] = []
    for n in sorted(range(len(bounds)), key=lambda n: bounds[n]):
        if groups and bounds[n][0] < groups[-1][0][1]:
            (low, high), members = groups.pop()
            groups.append(((low, max(high, bounds[n][1])), [*members, n]))
        else:
            groups.append((bounds[n], [n]))
    return sorted(groups, key=lambda group: min(group[1]))  # so that a run's addresses repeat


def _owner(array: Any) -> Any:
    """The array that a view was taken from. NumPy's stride tricks put another object between."""
    while isinstance(base := array.base, np.ndarray) or isinstance(
        base := getattr(base, "base", None), np.ndarray
    ):
        array = base
    return array


def _host_address(array: Any) -> int:
    return int(array.__array_interface__["data"][0])


def _bytes_at(bounds: Bounds, keeper: object) -> Any:
    low, high = bounds
    return described_array({"data": (low, False), "shape": (high - low,), "typestr": "|u1"}, keeper)


def described_array(interface: dict[str, Any], keeper: object) -> Any:
    """The array that an `__array_interface__` describes. It keeps `keeper` alive."""
    described = SimpleNamespace(__array_interface__=interface | {"version": 3}, keeper=keeper)
    return np.asarray(described)

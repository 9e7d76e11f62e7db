"""The buffers that `--args` asks for: filling them, reading them from files, and saving them."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from hazardbook.check.launches.argument_syntax import BufferRequest, RandomFill
from hazardbook.check.launches.encoding import ArrayArgument
from hazardbook.check.launches.source_types import FLOATS, MANTISSA_BITS, SourceType, type_of_dtype
from hazardbook.emulator.memory import PAGE, AddressSpace, zeros
from hazardbook.emulator.runtime import DEVICE_MEMORY
from hazardbook.errors import BadInput
from hazardbook.files import replacing

GIB = 2**30
LARGEST_SAVED = 4 * GIB
LARGEST_FILLED_AT_ONCE = 2**24  # bytes. A larger buffer is filled a page at a time, as it is used
Elements = Callable[[int, int], Any]  # gives the stored values from one index up to another


class RequestedBuffer:
    """One buffer in the GPU's memory. `seed` tells its random numbers from those of any other."""

    def __init__(self, request: BufferRequest, memory: AddressSpace, seed: tuple[int, int]) -> None:
        fill, type, shape = request.fill, request.type, request.shape or ()
        if isinstance(fill, Path):
            self._array = _loaded(fill, request)
            type = type or type_of_dtype(self._array.dtype)
        assert type
        size = self._array.nbytes if isinstance(fill, Path) else math.prod(shape) * type.size
        if size + sum(each.size for each in memory.buffers.values()) > DEVICE_MEMORY:
            limit = f"the emulated GPU's {DEVICE_MEMORY // GIB} GiB"
            raise BadInput(f"with a buffer of {size:,} bytes, the arguments take more than {limit}")
        if not isinstance(fill, Path):
            self._array = zeros(math.prod(shape), type.dtype).reshape(shape if size else 0)
        self._type, self._buffer = type, memory.add(self._array.reshape(-1).view(np.uint8))
        self._memory, self.request, self.seed = memory, request, seed
        is_zeros = isinstance(fill, int) and fill == 0
        if not (is_zeros or isinstance(fill, Path)):
            self._fill(_elements(fill, type, seed), type)
        is_untyped = is_zeros and type.kind not in FLOATS
        self.argument = ArrayArgument(
            self._buffer.start, size, type, is_untyped, not isinstance(fill, Path)
        )

    def _fill(self, elements: Elements, type: SourceType) -> None:
        def fill_page(page: int, data: Any) -> None:
            first = page * PAGE // type.size
            data[:] = elements(first, first + len(data) // type.size).view(np.uint8)

        if self._buffer.size > LARGEST_FILLED_AT_ONCE:
            self._buffer.fill_lazily(fill_page)
        else:
            fill_page(0, self._buffer.data)

    def free(self) -> None:
        self._memory.free(self._buffer)

    def contents(self) -> Any:
        self._buffer.prepare()
        return self._array

    def save(self, path: Path) -> None:
        """NumPy has no bfloat16, so that is saved as float32, which holds every value of it."""
        array, is_bits = self.contents(), self._type.kind == "bfloat"
        with replacing(path) as file:
            np.save(file, self._type.values(array) if is_bits else array)


def _elements(fill: Any, type: SourceType, seed: tuple[int, int]) -> Elements:
    if isinstance(fill, RandomFill):
        return _random_elements(fill, type, seed)
    if fill == "iota":
        return lambda start, stop: type.stored(np.arange(start, stop))
    numbers = fill if isinstance(fill, list) else [fill]
    pattern = np.frombuffer(b"".join(map(type.encode, numbers)), type.dtype)
    return lambda start, stop: pattern[np.arange(start, stop) % len(pattern)]


def _random_elements(fill: RandomFill, type: SourceType, seed: tuple[int, int]) -> Elements:
    """Each element comes from one word of a stream, whose every position is quick to reach."""
    stream, (low, high) = np.random.PCG64(seed), fill
    first_state = stream.state

    def elements(start: int, stop: int) -> Any:
        stream.state = first_state
        words = stream.advance(start).random_raw(stop - start)
        if type.kind not in FLOATS:
            within = words % np.uint64(high - low) if high - low < 2**64 else words
            return type.stored(within + np.uint64(low % 2**64))
        bits = MANTISSA_BITS[type.kind, type.size]  # with any more, some would round up to 1
        fractions = (words >> np.uint64(64 - bits)) * 2.0**-bits
        return type.stored(low * (1 - fractions) + high * fractions)

    return elements


def _loaded(path: Path, request: BufferRequest) -> Any:
    """The file's array in C's order. It is mapped so that the kernel's writes never reach it."""
    if not path.is_file():
        raise BadInput(f"there is no file {path}")
    try:
        array = np.asarray(np.lib.format.open_memmap(path, "c"))
    except Exception as error:  # a damaged header can raise anything that parsing Python does
        raise BadInput(f"{path} is not a .npy file of numbers: {error}") from None
    if array.dtype.kind not in "biufcV" or not array.dtype.itemsize:
        raise BadInput(f"{path} holds {array.dtype.name}, and not numbers")
    array = array.astype(array.dtype.newbyteorder("="), order="C", copy=False)
    if request.shape is not None and array.size != math.prod(request.shape):
        raise BadInput(f"{path} has {array.size:,} elements, not {math.prod(request.shape):,}")
    return _converted(array, request.type, path) if request.type else array


def _converted(array: Any, type: SourceType, path: Path) -> Any:
    """Floats may be rounded, but no other value may change."""
    if array.dtype.kind in "biuf":
        values = type.values(stored := type.stored(array))
        kept = np.isinf(values) == np.isinf(array) if type.kind in FLOATS else values == array
        if np.all(kept):
            return stored
    raise BadInput(f"{path} has values that {type.name} cannot hold")

"""When each kernel really ran, from CUPTI's activity records."""

import ctypes
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from hazardbook.errors import CouldNotCheck
from hazardbook.streams.capture.cupti import driver, library

CONCURRENT_KERNEL = 10
BUFFER_BYTES = 8 << 20
# The start, end, stream and name of a CUpti_ActivityKernel, unmoved since its fourth version.
RECORD = struct.Struct("16xQQ16xI52xP")

_Pointer = ctypes.POINTER(ctypes.c_size_t)
_Request = ctypes.CFUNCTYPE(None, _Pointer, _Pointer, _Pointer)
_Complete = ctypes.CFUNCTYPE(None, *[ctypes.c_size_t] * 5)
NO_DRIVER_YET, NO_CONTEXT = 3, 201  # statuses of a program that has not used the GPU
_callbacks: list[object] = []  # CUPTI keeps pointers to these
_lent: dict[int, object] = {}  # and has these buffers, by address


class Kernel(NamedTuple):
    start_ns: int
    end_ns: int
    stream: int
    name: str


@contextmanager
def timeline() -> Iterator[list[Kernel]]:
    """The list is complete, and in order of starting, once the block has ended."""
    cupti = library()
    kernels: list[Kernel] = []

    def request(address: Any, size: Any, most_records: Any) -> None:
        buffer = ctypes.create_string_buffer(BUFFER_BYTES)
        address[0], size[0], most_records[0] = ctypes.addressof(buffer), BUFFER_BYTES, 0
        _lent[address[0]] = buffer

    def complete(_context: int, _stream: int, address: int, _size: int, filled: int) -> None:
        record = ctypes.c_void_p()
        buffer = ctypes.c_void_p(address), ctypes.c_size_t(filled)
        while cupti.cuptiActivityGetNextRecord(*buffer, ctypes.byref(record)) == 0:
            start, end, stream, name = RECORD.unpack(ctypes.string_at(record, RECORD.size))
            kernels.append(Kernel(start, end, stream, ctypes.string_at(name).decode()))
        del _lent[address]

    _callbacks.extend(callbacks := (_Request(request), _Complete(complete)))
    if cupti.cuptiActivityRegisterCallbacks(*callbacks) or cupti.cuptiActivityEnable(
        CONCURRENT_KERNEL
    ):
        raise CouldNotCheck("CUPTI would not record kernels (is a profiler attached?)")
    try:
        yield kernels
    finally:
        status = driver().cuCtxSynchronize()
        cupti.cuptiActivityFlushAll(1)
        cupti.cuptiActivityDisable(CONCURRENT_KERNEL)
        kernels.sort()
    if status not in (0, NO_DRIVER_YET, NO_CONTEXT):
        raise CouldNotCheck(f"the GPU gave status {status}, so kernels may be missing")

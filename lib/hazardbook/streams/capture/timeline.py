"""`timeline()`, which says when each kernel ran on the GPU, from CUPTI's activity records."""

import ctypes
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from hazardbook.errors import CouldNotCheck
from hazardbook.streams.capture import libraries, native

CONCURRENT_KERNEL = 10
# The start, end, stream and name of a CUpti_ActivityKernel, which lie there since version 4.
RECORD = struct.Struct("16xQQ16xI52xP")
NO_DRIVER_YET, NO_CONTEXT = 3, 201  # statuses of a program that has not used the GPU


class KernelInterval(NamedTuple):
    """When one kernel started and ended on the GPU, and on which stream."""

    start_ns: int
    end_ns: int
    stream: int
    name: str


@contextmanager
def timeline() -> Iterator[list[KernelInterval]]:
    """Gives a list that, once the block has ended, has the block's kernels in order of starting."""
    cuda, cupti, recorder = libraries.libcuda(), libraries.cupti(), native.recorder()
    kernels: list[KernelInterval] = []
    callbacks = recorder.request_buffer, recorder.complete_buffer
    if cupti.cuptiActivityRegisterCallbacks(*callbacks) or cupti.cuptiActivityEnable(
        CONCURRENT_KERNEL
    ):
        raise CouldNotCheck("CUPTI refused to record kernels. A profiler may be using it")
    try:
        yield kernels
    finally:
        status = cuda.cuCtxSynchronize()
        cupti.cuptiActivityFlushAll(1)
        cupti.cuptiActivityDisable(CONCURRENT_KERNEL)
        kernels += sorted(_recorded_kernels())
    if status not in (0, NO_DRIVER_YET, NO_CONTEXT):
        raise CouldNotCheck(f"the GPU gave status {status}, so kernels may be missing")


def _recorded_kernels() -> Iterator[KernelInterval]:
    """Read and free the buffers that CUPTI has filled."""
    recorder, ends = native.recorder(), (ctypes.c_size_t * 2)()
    while recorder.take_buffer(ends):
        buffer, filled = ctypes.c_void_p(ends[0]), ctypes.c_size_t(ends[1] - ends[0])
        record = ctypes.c_void_p()
        while not libraries.cupti().cuptiActivityGetNextRecord(
            buffer, filled, ctypes.byref(record)
        ):
            start, end, stream, name = RECORD.unpack(ctypes.string_at(record, RECORD.size))
            yield KernelInterval(start, end, stream, ctypes.string_at(name).decode())
        recorder.free_buffer(buffer)

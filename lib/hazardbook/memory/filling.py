"""Calling a function while filling shared memory before each launch, and each new block."""

import ctypes
import os
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from hazardbook.comparing import copy_to_host
from hazardbook.errors import CouldNotCheck
from hazardbook.streams.capture import native, pools
from hazardbook.streams.events import NO_LINE

ALL_FILLS, LONGEST_TEXT = 2**63, 4096


class MemoryFill(NamedTuple):
    """A fill of shared memory before a launch, or of a block that has just been allocated."""

    memory: Literal["shared", "fresh"]
    kernel: str  # the symbol of the first kernel that was given that memory, or nothing
    file: str  # of the launch or of the allocation
    line: int


class _PoisonState(ctypes.Structure):
    """What the recorder needs for one call of the function, and what it counts. See poison.c."""

    _fields_ = (
        ("fill_kernel", ctypes.c_uint64),
        ("blocks", ctypes.c_uint64),
        ("threads", ctypes.c_uint64),
        ("shared_bytes", ctypes.c_uint64),
        ("fill_stream", ctypes.c_uint64),
        ("pattern", ctypes.c_uint64),
        ("poisoned", ctypes.c_uint64),
        ("fills", ctypes.c_int),
        ("launches", ctypes.c_int),
        ("unfilled", ctypes.c_int),
        ("has_failed", ctypes.c_int),
        ("is_fresh", ctypes.c_int),  # this and the rest describe the last fill with the pattern
        ("line", ctypes.c_int),
        ("file", ctypes.c_wchar * LONGEST_TEXT),
        ("kernel", ctypes.c_char * LONGEST_TEXT),
    )


class FilledCall:
    """One call of a function, in which the first `poisoned` fills get the pattern.

    The later fills get zeros.
    """

    def __init__(self, pattern: int, poisoned: int) -> None:
        self._state = _PoisonState(pattern=pattern, poisoned=poisoned)
        self.fills = self.launches = 0
        self.unfilled = 0  # how many blocks and launches could not be filled

    @property
    def last_poisoned(self) -> MemoryFill:
        state = self._state
        memory: Literal["shared", "fresh"] = "fresh" if state.is_fresh else "shared"
        return MemoryFill(memory, os.fsdecode(state.kernel), state.file or NO_LINE, state.line)

    def __call__(self, function: Callable[[], Any]) -> Any:
        import cupy

        from hazardbook.gpu import rig

        state, shared = self._state, rig.shared_memory()
        filling, unknown_pools = cupy.cuda.Stream(non_blocking=True), list[str]()
        state.fill_kernel, state.fill_stream = shared.fill.ptr, filling.ptr
        state.blocks, state.threads, state.shared_bytes = shared.blocks, shared.THREADS, shared.size
        cupy.cuda.Device().synchronize()
        with (
            native.recording(native.RecorderMode.POISON, state=state),
            pools.hearing_pools(unknown_pools.append, filling=True),
        ):
            result = function()
        cupy.cuda.Device().synchronize()
        if unknown_pools:
            raise CouldNotCheck(f"the memory pool of {unknown_pools[0]} is not understood")
        if state.has_failed:
            raise CouldNotCheck("the fill was not launched; only the current GPU can be poisoned")
        self.fills, self.launches, self.unfilled = state.fills, state.launches, state.unfilled
        return copy_to_host(result)

"""PyTorch's pool. It gives only addresses, so a size is the growth of its own count of bytes."""

import ctypes
import threading
from collections.abc import Callable
from functools import cache, partial
from types import FrameType
from typing import Literal

POOL = "_ZN3c104cuda20CUDACachingAllocator9allocatorE"
# The one kind of pool whose methods are exported. It shows where each lies in any kind's table.
PLUGGABLE = "N5torch4cuda22CUDAPluggableAllocator22CUDAPluggableAllocator"
TABLE_HEAD, MOST_METHODS = 16, 128
BLOCKS, BYTES = 2, 50  # words of a DeviceStats: how many have ever been handed out
_Words = ctypes.POINTER(ctypes.c_void_p)


class _Statistics(ctypes.Structure):
    _fields_ = (("words", ctypes.c_int64 * 1024),)  # with room to grow


class Hook:
    """It cannot be taken off again."""

    def __init__(
        self,
        is_heard: Callable[[], bool],
        tell: Callable[[Literal["allocate", "free"], int, int, Callable[[], int]], None],
    ) -> None:
        import torch
        from torch.cuda import _gpu_trace

        self._cuda, self._is_heard, self._tell = torch.cuda, is_heard, tell
        self._library, self._lock, self._counts = torch._C.__file__, threading.RLock(), (0, 0)
        self._in_doubt: int | None = None  # the thread whose count had others' blocks in it
        self._sizes: dict[int, int] = {}
        _gpu_trace.register_callback_for_memory_allocation(self._allocated)
        _gpu_trace.register_callback_for_memory_deallocation(self._freed)
        torch._C._activate_gpu_trace()

    def begin(self) -> None:
        self._count()
        self._in_doubt = None

    def _count(self) -> int:
        """The size of the newest block, if no other has been handed out since the last count."""
        if not self._cuda.is_initialized() or self._cuda.get_allocator_backend() != "native":
            return 0
        if not (ask := _statistics(self._library)):
            return 0
        with self._lock:
            words, (blocks, size) = ask(self._cuda.current_device()).words, self._counts
            self._counts, thread = (words[BLOCKS], words[BYTES]), threading.get_ident()
            is_sure = words[BLOCKS] == blocks + 1 and self._in_doubt in (None, thread)
            self._in_doubt = None if is_sure else thread
        return int(words[BYTES] - size) * is_sure

    def _allocated(self, address: int) -> None:
        if self._is_heard():
            size = self._sizes[address] = self._count()
            self._tell("allocate", address, size, self._stream)

    def _freed(self, address: int) -> None:
        self._tell("free", address, self._sizes.pop(address, 0), self._stream)

    def _stream(self) -> int:
        return int(self._cuda.current_stream().cuda_stream)


def is_compiling(frame: FrameType | None) -> bool:
    """torch.compile frees what its graphs use, and itself sees to it that nothing else gets it."""
    while frame and frame.f_globals.get("__name__") != "torch._inductor.cudagraph_trees":
        frame = frame.f_back
    return bool(frame)


@cache
def _statistics(path: str) -> Callable[[int], _Statistics] | None:
    """The pool's getDeviceStats, called without the GIL.

    torch.cuda.memory_stats keeps the GIL as it waits for the pool's lock. That is a deadlock if
    another thread has the lock and is calling the driver, since our callback needs the GIL.
    """
    library, word = ctypes.CDLL(path), ctypes.c_void_p
    try:
        pool = word.in_dll(library, POOL)
        table = ctypes.addressof(word.in_dll(library, f"_ZTV{PLUGGABLE}E")) + TABLE_HEAD
        method = ctypes.addressof(word.in_dll(library, f"_Z{PLUGGABLE}14getDeviceStatsEa"))
        slot = next(n for n in range(MOST_METHODS) if ctypes.cast(table, _Words)[n] == method)
    except (ValueError, StopIteration):
        return None
    own_table = ctypes.cast(pool, ctypes.POINTER(_Words))[0]
    return partial(ctypes.CFUNCTYPE(_Statistics, word, ctypes.c_int8)(own_table[slot]), pool)

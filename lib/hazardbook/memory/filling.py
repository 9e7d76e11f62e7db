"""One call of a function, with shared memory filled before each launch, and each new block."""

import ctypes
from collections.abc import Callable
from functools import partial
from types import FrameType
from typing import Any, Literal, NamedTuple

from hazardbook.comparing import on_host
from hazardbook.errors import CouldNotCheck
from hazardbook.streams.capture import api, cupti, driver, pools
from hazardbook.streams.capture.decode import LEGACY, stream_handle
from hazardbook.streams.capture.lines import work_at
from hazardbook.streams.capture.pointers import LAUNCHES, Pointers
from hazardbook.streams.events import Block, Work

PATIENCE = 1.0  # seconds, for a block's fill


class Fill(NamedTuple):
    """For shared memory, `work` is the launch. For a block, it is the allocation."""

    memory: Literal["shared", "fresh"]
    work: Work
    first_user: Work | None = None  # of a block


class Filling:
    """The first `poisoned` fills get the pattern, and the rest get zeros."""

    def __init__(self, pattern: int, poisoned: float) -> None:
        from hazardbook.gpu import rig

        self.fills: list[Fill] = []
        self.unfilled = 0  # blocks, and launches that went into a graph
        self._pattern, self._poisoned, self._shared = pattern, poisoned, rig.shared_memory()
        self._unused: dict[Block, int] = {}  # new blocks that no launch has had, with their fills
        self._pointers = Pointers()

    def __call__(self, function: Callable[[], Any]) -> Any:
        import cupy

        cupy.cuda.Device().synchronize()
        with cupti.subscribed(self._select), pools.heard_by(self._hear_of):
            result = function()
        cupy.cuda.Device().synchronize()
        return on_host(result)

    def _word(self, fill: Fill) -> int:
        self.fills.append(fill)
        return self._pattern if len(self.fills) <= self._poisoned else 0

    def _select(self, name: str) -> cupti.Handler | None:
        if (function := api.describe(name)) and function.name in (*LAUNCHES, "cuGraphLaunch"):
            return partial(self._launching, function)
        return None

    def _launching(self, function: api.Function, data: cupti.CallbackData) -> cupti.Around:
        pools.attach()
        stream, is_a_kernel = stream_handle(function, data), function.name in LAUNCHES
        if stream != LEGACY and driver.capture_of(stream):
            self.unfilled += 1  # a fill would stay in the program's graph
            return
        work = work_at(data.caller, data.symbol if is_a_kernel else function.name)
        if self._unused and is_a_kernel:
            self._note_users(
                work, [p.address for p in self._pointers.of(function.name, data) or ()]
            )
        with cupti.unheard():
            self._fill_shared(self._word(Fill("shared", work)), stream)
        yield

    def _note_users(self, work: Work, addresses: list[int]) -> None:
        for block, n in list(self._unused.items()):
            if any(0 <= address - block.address < block.size for address in addresses):
                self.fills[n] = self.fills[n]._replace(first_user=work)
                del self._unused[block]

    def _fill_shared(self, word: int, stream: int) -> None:
        """On the launch's own stream, so that it comes just before."""
        shared = self._shared
        given = ctypes.c_uint(word), ctypes.c_int(shared.size // 4)
        arguments = (ctypes.c_void_p * 2)(*map(ctypes.addressof, given))
        shape = shared.blocks, 1, 1, shared.THREADS, 1, 1, shared.size
        kernel, handle = ctypes.c_void_p(shared.fill.ptr), ctypes.c_void_p(stream)
        if cupti.driver().cuLaunchKernel(kernel, *shape, handle, arguments, None):
            raise CouldNotCheck("the fill was not launched; only the current GPU can be poisoned")

    def _hear_of(
        self,
        action: Literal["allocate", "free"],
        address: int,
        size: int,
        caller: FrameType | None,
        current_stream: Callable[[], int],
    ) -> None:
        block = Block(address, size, pooled=True)
        if action == "free":
            self._unused.pop(block, None)
            return
        stream = current_stream() or LEGACY
        if not block.size or (stream != LEGACY and driver.capture_of(stream)):
            self.unfilled += 1
            return
        self._unused[block] = len(self.fills)
        word = ctypes.c_uint(self._word(Fill("fresh", work_at(caller))))
        where, words = ctypes.c_uint64(block.address), ctypes.c_size_t(block.size // 4)
        cupti.driver().cuMemsetD32Async(where, word, words, ctypes.c_void_p(stream))
        driver.is_idle(stream, PATIENCE)  # its first user may be on another stream

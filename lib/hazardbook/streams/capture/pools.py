"""Hearing of the blocks that CuPy's and PyTorch's pools hand out. Neither is imported for this."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from types import CodeType, FrameType
from typing import Any, Literal

from hazardbook.streams.capture import native, pytorch

# It is given the block's address and size, the caller, and a way to ask for the current stream.
Listener = Callable[
    [Literal["allocate", "free"], int, int, FrameType | None, Callable[[], int]], None
]
# A hook can be taken off only by its own thread, and PyTorch's never. So they all tell this.
listeners: list[Listener] = []


class _Hooked(threading.local):
    cupy: Any = None


_hooked = _Hooked()
_torch_hooks: list[pytorch.Hook] = []
POOL_LIBRARIES = ("libc10_cuda", "libtorch_cuda", "pinned_memory")


@contextmanager
def heard_by(listener: Listener) -> Iterator[None]:
    attach()
    for hook in _torch_hooks:
        hook.begin()
    listeners.append(listener)
    try:
        yield
    finally:
        listeners.remove(listener)
        if _hooked.cupy and not listeners:
            _hooked.cupy.__exit__()
            _hooked.cupy = None


def is_asking(caller: FrameType | None) -> bool:
    """Whether the driver call at hand comes from one of the pools, and not from the program."""
    return _is_asking_at(caller.f_code, caller.f_lasti) if caller else _is_in_a_pool()


@lru_cache(1024)  # walking the C stack is slow
def _is_asking_at(code: CodeType, _instruction: int) -> bool:
    return code.co_name != "query" and _is_in_a_pool()


def _is_in_a_pool() -> bool:
    return any(library.startswith(POOL_LIBRARIES) for library, _ in native.callers())


def attach() -> None:
    """To whichever has been imported by now. CuPy's hooks are for the calling thread alone."""
    if not _hooked.cupy and hasattr(sys.modules.get("cupy"), "get_default_memory_pool"):
        _hooked.cupy = _cupy_hook().__enter__()
    if not _torch_hooks and "torch" in sys.modules and hasattr(sys.modules["torch"], "compile"):
        _torch_hooks.append(pytorch.Hook(lambda: bool(listeners), _tell))


def _cupy_hook() -> Any:
    from cupy.cuda import MemoryHook, get_current_stream

    def stream() -> int:
        return int(get_current_stream().ptr)

    class Hook(MemoryHook):  # type: ignore[misc]
        name = "hazardbook.streams"

        def malloc_postprocess(self, mem_ptr: int, mem_size: int, **_: int) -> None:
            for listener in listeners if mem_ptr else ():
                listener("allocate", mem_ptr, mem_size, sys._getframe().f_back, stream)

        def free_preprocess(self, mem_ptr: int, mem_size: int, **_: int) -> None:
            for listener in listeners if mem_ptr else ():
                listener("free", mem_ptr, mem_size, sys._getframe().f_back, stream)

    return Hook()


def _tell(
    action: Literal["allocate", "free"], address: int, size: int, stream: Callable[[], int]
) -> None:
    for listener in listeners if address else ():
        listener(action, address, size, sys._getframe(), stream)

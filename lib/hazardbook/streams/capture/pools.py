"""Hooks that tell the recorder of each block that CuPy's or PyTorch's pools allocate or free.

A library is hooked only once the program itself has imported it.
"""

import ctypes
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from hazardbook.streams.capture import native, pytorch
from hazardbook.streams.capture.records import RecordKind

ALLOCATE, FREE = RecordKind.POOL_ALLOCATE.value, RecordKind.POOL_FREE.value


class _CupyHookOfThread(threading.local):
    hook: Any = None


_hooked = _CupyHookOfThread()


@contextmanager
def hearing_pools(not_understood: Callable[[str], None], filling: bool = False) -> Iterator[None]:
    """During the block, the recorder hears of the pools. With `filling`, it fills their blocks.

    `not_understood` is given the name of a pool that cannot be heard.
    """
    with ExitStack() as undo:

        def hook_cupy() -> None:
            undo.enter_context(_hearing_cupy(filling))

        def hook_pytorch() -> None:
            undo.enter_context(pytorch.hearing_pools(_reporter(filling), not_understood, filling))

        undo.enter_context(_once_imported("cupy", hook_cupy))
        undo.enter_context(_once_imported("torch", hook_pytorch))
        yield


def _reporter(filling: bool) -> pytorch.BlockReporter:
    """The recorder's `pool_block`. It keeps the GIL, which is faster, unless it waits for fills."""
    function = native.recorder().pool_block
    keeping_the_gil = ctypes.PYFUNCTYPE(None, *function.argtypes)
    return function if filling else ctypes.cast(function, keeping_the_gil)


@contextmanager
def _once_imported(name: str, action: Callable[[], None]) -> Iterator[None]:
    """Do something now if a module has been imported, or else as soon as it has been."""
    if sys.modules.get(name):
        action()
        yield
        return

    class Finder:
        def find_spec(self, wanted: str, path: Sequence[str] | None, target: Any = None) -> Any:
            if wanted != name:
                return None
            others = (each for each in sys.meta_path if not isinstance(each, Finder))
            specs = (each.find_spec(wanted, path, target) for each in others)
            spec: ModuleSpec | None = next(filter(None, specs), None)
            if spec and spec.origin and (loader := spec.loader):
                execute = loader.exec_module

                def execute_and_act(module: ModuleType) -> None:
                    execute(module)
                    if module.__name__ == name and self in sys.meta_path:
                        action()

                loader.exec_module = execute_and_act  # type: ignore[method-assign]
            return spec

    sys.meta_path.insert(0, finder := Finder())
    try:
        yield
    finally:
        sys.meta_path.remove(finder)


@contextmanager
def _hearing_cupy(filling: bool) -> Iterator[None]:
    """CuPy's hook is for one thread, so each new thread sets its own as it starts.

    Only that thread could remove it again. Once the recorder has stopped, it ignores the hook.
    """
    hook, earlier = _cupy_hook(filling), threading.getprofile()

    def on_a_new_thread(*_: object) -> None:
        sys.setprofile(earlier)
        _set_hook(hook)

    _set_hook(hook)
    threading.setprofile(on_a_new_thread)
    try:
        with ExitStack() as undo:
            if not filling:
                _hear_cupys_pinned_pool(undo)
            yield
    finally:
        threading.setprofile(earlier)
        _set_hook(None)


def _set_hook(hook: Any) -> None:
    if _hooked.hook:
        _hooked.hook.__exit__()
    _hooked.hook = hook and hook.__enter__()
    native.recorder().set_has_cupys_hook(bool(hook))


def _method(kind: int) -> Any:
    """A method for CuPy's hook, which gives the recorder each block as a record of this kind."""
    signature = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object)
    return ctypes.cast(native.recorder().cupy_method, signature)(kind)


def _cupy_hook(filling: bool) -> Any:
    from cupy.cuda import MemoryHook, get_current_stream

    recorder = native.recorder()

    def fill(mem_ptr: int, mem_size: int, **_: int) -> None:
        if mem_ptr:
            recorder.pool_block(ALLOCATE, mem_ptr, mem_size, get_current_stream().ptr)

    class CupyPoolHook(MemoryHook):  # type: ignore[misc]
        name = "hazardbook.streams"
        malloc_postprocess = staticmethod(fill if filling else _method(ALLOCATE))
        free_preprocess = staticmethod(_method(FREE))

        def alloc_preprocess(self, **_: int) -> None:
            recorder.set_in_cupys_pool(True)

        def alloc_postprocess(self, **_: int) -> None:
            recorder.set_in_cupys_pool(False)

    return CupyPoolHook()


def _hear_cupys_pinned_pool(undo: ExitStack) -> None:
    """That pool has no hook. But it makes an object of this class for each block that it lends."""
    from cupy.cuda.pinned_memory import PooledPinnedMemory

    report, make, free = _reporter(False), PooledPinnedMemory.__init__, PooledPinnedMemory.free

    def make_and_report(block: Any, *given: Any) -> None:
        make(block, *given)
        report(ALLOCATE, block.ptr, block.size, 0)

    def report_and_free(block: Any) -> None:
        if block.ptr:
            report(FREE, block.ptr, block.size, 0)
        free(block)

    methods = {"__init__": make_and_report, "free": report_and_free, "__del__": report_and_free}
    for name, method in methods.items():
        undo.callback(setattr, PooledPinnedMemory, name, getattr(PooledPinnedMemory, name))
        setattr(PooledPinnedMemory, name, method)

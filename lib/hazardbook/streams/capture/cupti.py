"""CUPTI's callbacks on the driver API, through ctypes.

Every library ends up in the driver, however it was linked, so nothing gets past these.
"""

import _thread
import ctypes
import sys
import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from functools import cache
from types import FrameType

from hazardbook.errors import CouldNotCheck
from hazardbook.gpu.machine import NO_CUDA, has_cuda_packages

DRIVER_API = 1
ALREADY_SUBSCRIBED = 39
LARGEST_ID = 2048


class CallbackData(ctypes.Structure):
    """The head of CUpti_CallbackData."""

    __slots__ = ("caller",)
    caller: FrameType | None  # ours: the Python that is making the call
    _fields_ = (
        ("returning", ctypes.c_int),
        ("function", ctypes.c_char_p),
        ("arguments", ctypes.POINTER(ctypes.c_uint64)),  # read as 8-byte slots
        ("result", ctypes.POINTER(ctypes.c_int)),
        ("symbol", ctypes.c_char_p),
        ("context_pointer", ctypes.c_void_p),
        ("context", ctypes.c_uint32),
    )


# A handler runs up to its one `yield` as a call begins, and is sent the data of the call's return.
Around = Generator[None, CallbackData, None]
Handler = Callable[[CallbackData], Around]

_Callback = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int, ctypes.c_uint32, ctypes.c_void_p)
# Another thread can still be inside a callback after it is unsubscribed, so none is ever freed.
_callbacks: list[object] = []


class _Thread(threading.local):
    is_held = is_unheard = False


class _Begun(threading.local):
    def __init__(self) -> None:
        self.calls: list[Around] = []  # the garbage collector can make one in the middle of another


_this_thread = _Thread()


@cache
def driver() -> ctypes.CDLL:
    """The driver, not yet initialised: the program may still want to choose its devices."""
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError:
        raise CouldNotCheck("there is no GPU here") from None


@cache
def library() -> ctypes.CDLL:
    if not has_cuda_packages():
        raise CouldNotCheck(NO_CUDA)
    from cuda import pathfinder

    try:
        return ctypes.CDLL(pathfinder.load_nvidia_dynamic_lib("cupti").abs_path)
    except pathfinder.DynamicLibNotFoundError:
        raise CouldNotCheck("CUPTI is not installed (extra cu12 or cu13)") from None


@cache
def function_names() -> dict[int, str]:
    """Callback ids are looked up by name, since each release adds more."""
    name, names = ctypes.c_char_p(), {}
    for number in range(1, LARGEST_ID):
        if library().cuptiGetCallbackName(DRIVER_API, number, ctypes.byref(name)) == 0:
            names[number] = (name.value or b"").decode()
    return names


@contextmanager
def subscribed(select: Callable[[str], Handler | None]) -> Iterator[None]:
    """`select` is given the name of each driver function."""
    driver()
    selected = {n: chosen for n, name in function_names().items() if (chosen := select(name))}
    failures: list[Exception] = []
    begun, data_at = _Begun(), CallbackData.from_address

    def callback(_user: int, _domain: int, number: int, address: int) -> None:
        # ctypes would swallow whatever is raised here.
        try:
            if not (caller := sys._getframe().f_back):
                _keep_this_thread()
            if _this_thread.is_unheard or not (handler := selected.get(number)):
                return
            data, calls = data_at(address), begun.calls
            data.caller = caller
            if not data.returning:
                calls.append(call := handler(data))
                next(call, None)
            elif calls:
                calls.pop().send(data)
        except StopIteration:
            pass
        except KeyboardInterrupt:
            threading.Timer(0.01, _thread.interrupt_main).start()
        except Exception as failure:
            failures[:] = failures or [failure]

    cupti, subscriber = library(), ctypes.c_void_p()
    _callbacks.append(_Callback(callback))
    _check(cupti.cuptiSubscribe(ctypes.byref(subscriber), _callbacks[-1], None))
    try:
        for number in selected:
            _check(cupti.cuptiEnableCallback(1, subscriber, DRIVER_API, number))
        yield
    finally:
        cupti.cuptiUnsubscribe(subscriber)
        selected.clear()
    if failures:
        raise CouldNotCheck(f"the tracer itself failed: {failures[0]!r}") from failures[0]


@contextmanager
def unheard() -> Iterator[None]:
    """For calls of our own, which are not the program's."""
    before, _this_thread.is_unheard = _this_thread.is_unheard, True
    try:
        yield
    finally:
        _this_thread.is_unheard = before


def _keep_this_thread() -> None:
    """Python forgets a thread of C's after each callback, with its locals, unless it is held."""
    if not _this_thread.is_held:
        ctypes.pythonapi.PyGILState_Ensure()
        _this_thread.is_held = True


def _check(status: int) -> None:
    if status == ALREADY_SUBSCRIBED:
        raise CouldNotCheck("CUPTI is taken by a profiler, a sanitizer or another trace")
    if status:
        message = ctypes.c_char_p()
        library().cuptiGetResultString(status, ctypes.byref(message))
        raise CouldNotCheck(f"CUPTI cannot start: {(message.value or b'').decode()} ({status})")

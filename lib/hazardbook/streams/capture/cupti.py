"""Having CUPTI call the recorder around each call to the CUDA driver.

Every library ends up calling the driver, however it was linked, so the recorder hears them all.
"""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from hazardbook.errors import CouldNotCheck
from hazardbook.streams.capture import api, libraries

DRIVER_API = 1
ALREADY_SUBSCRIBED = 39
LARGEST_ID = 2048


@cache
def function_names() -> dict[int, str]:
    """The driver function of each callback id. CUPTI is asked, since each release adds more."""
    name, names = ctypes.c_char_p(), {}
    for number in range(1, LARGEST_ID):
        if libraries.cupti().cuptiGetCallbackName(DRIVER_API, number, ctypes.byref(name)) == 0:
            names[number] = (name.value or b"").decode()
    return names


@cache
def followed_functions() -> dict[int, api.DriverFunction]:
    """By callback id. A function takes a stream if it has a twin for the per-thread stream."""
    names = set(function_names().values())
    return {
        number: function
        for number, name in function_names().items()
        if (function := api.describe(name, name.removesuffix("_ptsz") + "_ptsz" in names))
    }


@contextmanager
def subscribed(callback: object) -> Iterator[None]:
    """For the length of the block, a C function is called around the followed driver calls."""
    cupti, subscriber = libraries.cupti(), ctypes.c_void_p()
    _check(cupti.cuptiSubscribe(ctypes.byref(subscriber), callback, None))
    try:
        for number in followed_functions():
            _check(cupti.cuptiEnableCallback(1, subscriber, DRIVER_API, number))
        yield
    finally:
        cupti.cuptiUnsubscribe(subscriber)


def _check(status: int) -> None:
    if status == ALREADY_SUBSCRIBED:
        raise CouldNotCheck(
            "CUPTI is taken by a profiler, a sanitizer or another trace, and allows only one user"
        )
    if status:
        message = ctypes.c_char_p()
        libraries.cupti().cuptiGetResultString(status, ctypes.byref(message))
        raise CouldNotCheck(f"CUPTI cannot start: {(message.value or b'').decode()} ({status})")

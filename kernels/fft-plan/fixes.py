"""CuPy's FFT as it comes, and the three fixes that its issue 8079 weighs, built outside CuPy."""

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any

import cupy
from cuda import pathfinder
from cupyx.scipy.fft import get_fft_plan

Transform = Callable[[Any], Any]


def stock() -> Transform:
    transform: Transform = cupy.fft.fft
    return transform


def plan_per_stream() -> Transform:
    plans = {}

    def transform(x: Any) -> Any:
        stream = cupy.cuda.get_current_stream()
        if stream.ptr not in plans:
            plans[stream.ptr] = get_fft_plan(x)  # with a work area of its own
        with plans[stream.ptr]:
            return cupy.fft.fft(x)

    return transform


def area_per_stream() -> Transform:
    plan: Any = None
    areas = {}

    def transform(x: Any) -> Any:
        nonlocal plan
        stream = cupy.cuda.get_current_stream()
        if plan is None:
            plan = get_fft_plan(x)
            areas[stream.ptr] = plan.work_area
        elif stream.ptr not in areas:
            areas[stream.ptr] = cupy.cuda.alloc(plan.work_area.mem.size)
        set_work_area(plan, areas[stream.ptr])
        with plan:
            return cupy.fft.fft(x)

    return transform


def wait_on_change() -> Transform:
    plan: Any = None
    last: Any = None

    def transform(x: Any) -> Any:
        nonlocal plan, last
        stream = cupy.cuda.get_current_stream()
        if plan is None:
            plan = get_fft_plan(x)
        elif last.ptr != stream.ptr:
            stream.wait_event(last.record())  # on the device: the host does not wait
        last = stream
        with plan:
            return cupy.fft.fft(x)

    return transform


def set_work_area(plan: Any, area: Any) -> None:
    """CuPy has no call for it."""
    if status := _cufft().cufftSetWorkArea(int(plan.handle), ctypes.c_void_p(area.ptr)):
        raise RuntimeError(f"cufftSetWorkArea gave status {status}")


@cache
def _cufft() -> ctypes.CDLL:
    return ctypes.CDLL(pathfinder.load_nvidia_dynamic_lib("cufft").abs_path)


FIXES = {
    "none": stock,
    "plan per stream": plan_per_stream,
    "area per stream": area_per_stream,
    "wait on change": wait_on_change,
}

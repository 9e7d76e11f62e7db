"""Loading the CUDA libraries on first use, so that the package imports on a machine without them.

Each function raises CouldNotCheck if what it loads is missing.
"""

import ctypes
from functools import cache

from hazardbook.errors import CouldNotCheck
from hazardbook.gpu import driver, installed
from hazardbook.gpu.machine import NO_GPU

HOW_TO_INSTALL = "install hazardbook[trace-cu12] or hazardbook[trace-cu13]"


@cache
def libcuda() -> ctypes.CDLL:
    """The driver's library. It is not initialised, since the program may yet choose its devices."""
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError:
        raise CouldNotCheck(NO_GPU) from None


@cache
def cupti() -> ctypes.CDLL:
    """CUPTI, through ctypes, since cupti-python 13 conflicts with the CUDA 12 packages."""
    missing = CouldNotCheck(f"CUPTI is not installed ({HOW_TO_INSTALL})")
    try:
        from cuda import pathfinder
    except ImportError:
        raise missing from None
    try:
        return ctypes.CDLL(pathfinder.load_nvidia_dynamic_lib("cupti").abs_path)
    except pathfinder.DynamicLibNotFoundError:
        raise missing from None


def has_a_gpu() -> bool:
    """Whether there is one, even if its driver does not start. This initialises the driver."""
    return bool(driver.ask().gpu or driver.ask().error)


def require_gpu_and_cupy() -> None:
    """For `stress` and `poison`, which launch their own kernels through CuPy."""
    libcuda()
    if not installed.has_module("cupy"):
        raise CouldNotCheck(
            "CuPy is not installed (install hazardbook with the extra cu12 or cu13)"
        )

"""A launch that may overlap the kernel before it, which CuPy has no call for."""

import ctypes
from typing import Any

import cupy
from cuda.bindings import driver

from hazardbook.gpu import rig

OVERLAP = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
PTX_VERSION = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_PTX_VERSION


def built_for(kernel: Any) -> int:
    """The kernel's virtual architecture: 80 for compute_80, whichever card now runs it."""
    return int(driver.cuFuncGetAttribute(PTX_VERSION, kernel.ptr)[1])


def may_overlap(kernel: Any, policy: str) -> bool:
    if policy == "ask the card":
        return int(cupy.cuda.Device().compute_capability) >= 90
    if policy == "ask the kernel":
        return built_for(kernel) >= 90
    return False


def launch(kernel: Any, overlap: bool, *arguments: Any) -> None:
    """One warp, on the current stream. The arguments are arrays and ints."""
    allowed, config = driver.CUlaunchAttribute(), driver.CUlaunchConfig()
    allowed.id, allowed.value.programmaticStreamSerializationAllowed = OVERLAP, int(overlap)
    config.gridDimX = config.gridDimY = config.gridDimZ = config.blockDimY = config.blockDimZ = 1
    config.blockDimX, config.hStream = 32, driver.CUstream(cupy.cuda.get_current_stream().ptr)
    config.attrs, config.numAttrs = [allowed], 1
    values = [
        ctypes.c_int(a) if isinstance(a, int) else ctypes.c_uint64(a.data.ptr) for a in arguments
    ]
    places = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
    (status,) = driver.cuLaunchKernelEx(config, kernel.ptr, ctypes.addressof(places), 0)
    if status:
        raise RuntimeError(f"the launch failed: {status!r}")


def compiled_by_the_driver(ptx: str, name: str) -> Any:
    """As happens to a library that has no machine code for this card."""
    module = cupy.cuda.Module()
    try:
        module.load(ptx.encode() + b"\0")
    except cupy.cuda.driver.CUDADriverError as refusal:
        raise rig.CouldNotCheck(f"the driver will not compile this PTX ({refusal})") from None
    return module.get_function(name)

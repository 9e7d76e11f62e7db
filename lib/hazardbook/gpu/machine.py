"""What this machine can run. Nothing here creates a CUDA context."""

import itertools
import os
import platform
import re
import shutil
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from importlib.util import find_spec

from hazardbook.errors import BadInput

NO_CUDA = "the CUDA packages are not installed (extra cu12 or cu13)"
NOTED_PACKAGES = re.compile(r"cupy.*|numba.*|numpy|cuda-bindings|nvidia-cutlass|hazardbook")


@dataclass(frozen=True)
class Gpu:
    name: str
    sm: int  # compute capability, as in sm_90
    sm_count: int
    memory: int  # bytes

    @property
    def folder(self) -> str:
        return "-".join(re.findall(r"[a-z0-9]+", self.name.lower().removeprefix("nvidia")))


def has_cuda_packages() -> bool:
    return find_spec("cupy") is not None and find_spec("numba_cuda") is not None


@cache
def find_gpu() -> Gpu | None:
    """The first visible GPU."""
    if not has_cuda_packages():
        return None
    from cuda.bindings import driver

    try:
        (error,) = driver.cuInit(0)
    except RuntimeError:  # there is no driver library
        return None
    if error:
        return None
    device = driver.cuDeviceGet(0)[1]

    def attribute(name: str) -> int:
        key = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(driver.cuDeviceGetAttribute(key, device)[1])

    return Gpu(
        name=driver.cuDeviceGetName(256, device)[1].partition(b"\0")[0].decode(),
        sm=10 * attribute("COMPUTE_CAPABILITY_MAJOR") + attribute("COMPUTE_CAPABILITY_MINOR"),
        sm_count=attribute("MULTIPROCESSOR_COUNT"),
        memory=driver.cuDeviceTotalMem(device)[1],
    )


def choose_gpu(index: int) -> None:
    """Hide the other cards from this process and its children. Call it before `find_gpu`."""
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        os.environ.update(CUDA_DEVICE_ORDER="PCI_BUS_ID", CUDA_VISIBLE_DEVICES=str(index))
    else:  # a scheduler's allocation, which we must not reach beyond
        os.environ["CUDA_VISIBLE_DEVICES"] = "".join(visible.split(",")[index : index + 1])
    if not find_gpu():
        among = "here" if visible is None else f"among CUDA_VISIBLE_DEVICES={visible}"
        raise BadInput(lack("nvrtc") or f"there is no GPU {index} {among}; the first is 0")


@cache
def software() -> dict[str, str]:
    """Versions of the driver, the toolkit and the packages."""
    if not has_cuda_packages():
        return {"driver": "none", "toolkit": "none"}
    import pynvml
    from cuda.bindings import nvrtc

    if gpu := find_gpu():
        pynvml.nvmlInit()
    installed = {package.name: package.version for package in metadata.distributions()}
    return {
        "driver": pynvml.nvmlSystemGetDriverVersion() if gpu else "none",
        "toolkit": "{1}.{2}".format(*nvrtc.nvrtcVersion()),
        "python": platform.python_version(),
        **{name: installed[name] for name in sorted(filter(NOTED_PACKAGES.fullmatch, installed))},
    }


def lack(need: str) -> str | None:
    """Why this machine does not meet a trial's need, or None if it does."""
    match need.split(":"):
        case ["nvrtc"]:
            return None if has_cuda_packages() else NO_CUDA
        case ["gpu"]:
            return lack("nvrtc") or (None if find_gpu() else "there is no GPU here")
        case [arch] if re.fullmatch(r"sm_\d+", arch):
            gpu = find_gpu()
            return f"it needs {arch} or later" if gpu and gpu.sm < int(arch[3:]) else lack("gpu")
        case ["module", name]:
            parents_first = itertools.accumulate(name.split("."), "{}.{}".format)
            return None if all(map(find_spec, parents_first)) else f"{name} is not installed"
        case ["library", name]:
            return lack("nvrtc") or (None if _can_load(name) else f"{name} is not installed")
        case ["program", name]:
            return None if shutil.which(name) else f"{name} is not on PATH"
    raise BadInput(
        f"a trial needs {need!r}; the needs are gpu, nvrtc, faults, sm_NN, "
        "module:NAME, library:NAME and program:NAME"
    )


def _can_load(library: str) -> bool:
    from cuda import pathfinder

    try:
        pathfinder.load_nvidia_dynamic_lib(library)
    except pathfinder.DynamicLibNotFoundError:
        return False
    return True

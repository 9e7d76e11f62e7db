"""Reading a kernel object: a Numba kernel or a CuPy RawKernel."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from hazardbook.check.inputs import architectures
from hazardbook.check.inputs.context import ReadContext
from hazardbook.check.inputs.nvrtc import NvrtcFile
from hazardbook.check.inputs.source import DeviceCode, Source
from hazardbook.errors import BadInput
from hazardbook.gpu import targets


def read(kernel: Any, signature: Any, context: ReadContext) -> list[Source]:
    if hasattr(kernel, "py_func"):
        return _from_numba(kernel, signature, context)
    if isinstance(getattr(kernel, "code", None), str):
        return [_from_cupy(kernel, context)]
    kind = type(kernel).__name__
    raise BadInput(f"expected a path, a Numba kernel or a CuPy RawKernel with source, not {kind}")


def _from_numba(kernel: Any, signature: Any, context: ReadContext) -> list[Source]:
    from numba import cuda

    from hazardbook.gpu import rig  # noqa: F401 (it lets Numba compile under NumPy 2.5)

    if not (signatures := [signature] if signature else kernel.signatures):
        raise BadInput("this Numba kernel has not been compiled: give its signature")

    def compiled(types: Any, arch: str) -> DeviceCode:
        capability = divmod(targets.number(arch), 10)
        code = cuda.compile_ptx(kernel.py_func, types, cc=capability, lineinfo=True)[0]
        return DeviceCode.stored(code.encode(), context.scratch)

    # Python has no code for some architectures only, so one of them is enough.
    archs = context.settings.stated_archs or [f"sm_{architectures.BLACKWELL}"]
    name = kernel.py_func.__name__
    return [Source(name, [compiled(types, arch) for arch in archs]) for types in signatures]


def _from_cupy(kernel: Any, context: ReadContext) -> Source:
    import cupy

    options = *kernel.options, f"-I{Path(cupy.__file__).parent / '_core/include'}"
    file = NvrtcFile(kernel.code, f"<{kernel.name}>", context.flags, options)
    source = architectures.compiled(kernel.name, file, (), context)
    return replace(source, only=kernel.name, texts={kernel.name: kernel.code}, defined=[])

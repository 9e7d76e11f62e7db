"""Compiling CUDA C++ to PTX and PTX to machine code, with no GPU and no CuPy.

Results are cached on disk. An export uses the template `plain_compiler.txt` in its place.
"""

import functools
import hashlib
import re
import subprocess
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from cuda import pathfinder
from cuda.bindings import nvjitlink, nvrtc

from hazardbook.gpu import includes
from hazardbook.gpu.cache import remembered

HERE = Path(__file__).parent  # rig.cuh is here
INCLUDE_FOLDERS = [HERE]  # searched after the caller's
_busy = threading.Lock()


class BuildFailed(RuntimeError):
    """The code did not compile or assemble. The message is the compiler's or the assembler's."""


@functools.cache
def ptx(source: Path | str, target: str, *options: str) -> str:
    """Compile a file, or CUDA C++ text, for a target such as "sm_90". No GPU is needed."""
    name, flags = "kernel.cu", list(options)
    if isinstance(source, Path):
        flags.append(f"-I{source.parent}")
        includes.compiled_files.add(includes.absolute(source))
        name, source = source.name, source.read_text(encoding="utf-8-sig", errors="replace")
    text = (includes.pre_included(flags) + source).encode()
    folders = [*includes.include_folders(flags), *INCLUDE_FOLDERS]
    paths = {header.path for header in includes.headers([(Path(), text)], folders, guess=True)}
    includes.compiled_files.update(paths)
    headers = sorted((path, hashlib.sha256(path.read_bytes()).digest()) for path in paths)
    toolkit = [(folder, Path(folder).stat().st_mtime_ns) for folder in _toolkit_headers()]
    key = source, name, target, flags, headers, toolkit, nvrtc.nvrtcVersion()
    build = functools.partial(compile_afresh, source, target, *flags, name=name)
    return remembered(key, lambda: _in_parallel(build).encode()).decode()


def compile_afresh(source: str, target: str, *options: str, name: str = "kernel.cu") -> str:
    """Compile source text to PTX with NVRTC, without the cache."""
    flags = [f"-arch={target.replace('sm_', 'compute_')}", "-std=c++17", "-w", *options]
    flags += [f"-I{folder}" for folder in (*_toolkit_headers(), *INCLUDE_FOLDERS)]
    program = nvrtc.nvrtcCreateProgram(source.encode(), name.encode(), 0, [], [])[1]

    def fetch(size: Callable[..., Any], get: Callable[..., Any]) -> str:
        buffer = bytearray(size(program)[1])
        get(program, buffer)
        return buffer.rstrip(b"\0").decode(errors="replace")

    try:
        if nvrtc.nvrtcCompileProgram(program, len(flags), [flag.encode() for flag in flags])[0]:
            raise BuildFailed(fetch(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog))
        return fetch(nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _in_parallel(build: Callable[[], Any]) -> Any:
    """NVRTC compiles one program at a time in a process, so a second thread gets its own."""
    if not _busy.acquire(blocking=False):
        from loky import ProcessPoolExecutor  # unlike Python's, it does not run __main__ again

        with ProcessPoolExecutor(1) as pool:
            return pool.submit(build).result()
    try:
        return build()
    finally:
        _busy.release()


def _toolkit_headers() -> list[str]:
    return [*filter(None, map(pathfinder.find_nvidia_header_directory, ("cccl", "cudart")))]


def assemble(code: str, target: str) -> bytes:
    """Machine code for `target`, whichever target the PTX was compiled for.

    The driver could do this, but it refuses PTX from a toolkit newer than itself.
    """
    text = re.sub(r"(?m)^\.target \w+", f".target {target}", code).encode() + b"\0"
    link = functools.partial(_link, text, target)
    return remembered((text, target, nvjitlink.version()), lambda: _in_parallel(link))


def _link(text: bytes, target: str) -> bytes:
    linker = nvjitlink.create(1, [f"-arch={target}"])
    try:
        nvjitlink.add_data(linker, nvjitlink.InputType.PTX, text, len(text), "kernel")
        nvjitlink.complete(linker)
        cubin = bytearray(nvjitlink.get_linked_cubin_size(linker))
        nvjitlink.get_linked_cubin(linker, cubin)
        return bytes(cubin)
    except nvjitlink.nvJitLinkError as error:
        log = bytearray(nvjitlink.get_error_log_size(linker))
        nvjitlink.get_error_log(linker, log)
        raise BuildFailed(log.rstrip(b"\0").decode(errors="replace") or str(error)) from None
    finally:
        nvjitlink.destroy(linker)


@functools.cache
def sass(code: str, target: str) -> dict[str, list[str]]:
    """Each kernel's machine instructions and labels. No GPU is needed."""
    nvdisasm = pathfinder.find_nvidia_binary_utility("nvdisasm") or "nvdisasm"
    cubin = assemble(code, target)
    listing = remembered((cubin, nvdisasm), lambda: _disassemble(nvdisasm, cubin)).decode()
    line = re.compile(r"(?m)^\s*/\*[0-9a-f]+\*/\s+(.*?)\s*;|^(\.L_\w+:)")
    _, *parts = re.split(r"(?m)^\.text\.(\S+):", listing)
    return {
        name: [instruction or label for instruction, label in line.findall(text)]
        for name, text in zip(parts[::2], parts[1::2], strict=True)
    }


def _disassemble(nvdisasm: str, cubin: bytes) -> bytes:
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(cubin)
        return subprocess.check_output([nvdisasm, "--print-code", file.name])

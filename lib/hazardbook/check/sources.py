"""Getting PTX out of what people have: source, PTX, libraries, wheels and live kernels."""

import math
import re
import shutil
import subprocess
import tempfile
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hazardbook.errors import BadInput, CompileError, CouldNotCheck
from hazardbook.gpu import installed

MIB = 2**20
LARGEST_SOURCE, LARGEST_PTX, LARGEST_BINARY = 16 * MIB, 256 * MIB, 4096 * MIB
BINARY_MAGIC = (b"\x7fELF", b"!<arch>", b"\x50\xed\x55\xba")
IN_A_WHEEL = re.compile(r".*\.(so(\.\d+)*|a|cubin|fatbin|ptx)")
MISSING = "{} is not installed (extra check, cu12 or cu13)"


@dataclass
class Source:
    """One file's worth of device code."""

    name: str
    ptx: list[str]
    has_lines: bool = True  # whether the reader can open the PTX, so that its line numbers help
    compiled_kernels: set[str] = field(default_factory=set)  # those that exist as machine code
    only: str | None = None


@dataclass(frozen=True)
class Compiler:
    arch: str
    include: Sequence[str | Path]
    define: Sequence[str]

    def ptx(self, text: str, name: str, *options: str) -> str:
        if not installed.nvrtc():
            raise CouldNotCheck(MISSING.format("NVRTC"))
        from cuda import pathfinder

        from hazardbook.gpu.compiler import BuildFailed, compile_afresh

        # nvcc's folder is last, since it can be that of a system toolkit of another version.
        toolkit = map(pathfinder.find_nvidia_header_directory, ("cccl", "cudart", "nvcc"))
        folders = [*self.include, *toolkit]
        flags = [f"-I{folder}" for folder in folders if folder] + [f"-D{d}" for d in self.define]
        quoted = re.sub(r'["\\\n]', "_", name)
        source = f'#line 1 "{quoted}"\n{text}'
        usual = "-lineinfo", "-default-device"
        try:
            return compile_afresh(source, self.arch, *usual, *options, *flags)
        except BuildFailed as error:
            raise CompileError(f"{name} does not compile:\n{str(error).strip()}") from None


def from_file(path: Path, compiler: Compiler) -> Iterator[Source]:
    with path.open("rb") as file:
        magic = file.read(8)
    if not magic:
        raise BadInput(f"{path} is empty")
    if path.suffix.lower() in (".cu", ".cuh"):
        text = _text(path, str(path), LARGEST_SOURCE)
        yield Source(
            str(path), [compiler.ptx(text, str(path), f"-I{path.parent}")], has_lines=False
        )
    elif path.suffix.lower() == ".ptx":
        yield Source(str(path), [_text(path, str(path), LARGEST_PTX)])
    elif magic.startswith(b"PK"):
        yield from _from_wheel(path)
    elif magic.startswith(BINARY_MAGIC):
        yield _from_binary(path, str(path))
    else:
        raise BadInput(f"{path} is not a .cu or .ptx file, a library or a wheel")


def from_kernel(kernel: Any, compiler: Compiler, signature: Any) -> Iterator[Source]:
    if hasattr(kernel, "py_func"):
        from numba import cuda

        from hazardbook.gpu import rig  # noqa: F401 (it lets Numba compile under NumPy 2.5)

        if not (signatures := [signature] if signature else kernel.signatures):
            raise BadInput("this Numba kernel has not been compiled: give its signature")
        capability = divmod(int(compiler.arch[3:].rstrip("af")), 10)
        for each in signatures:
            code = cuda.compile_ptx(kernel.py_func, each, cc=capability, lineinfo=True)[0]
            yield Source(kernel.py_func.__name__, [code], has_lines=False)
    elif isinstance(getattr(kernel, "code", None), str):
        import cupy

        headers = f"-I{Path(cupy.__file__).parent / '_core/include'}"
        code = compiler.ptx(kernel.code, f"<{kernel.name}>", *kernel.options, headers)
        yield Source(kernel.name, [code], has_lines=False, only=kernel.name)
    else:
        kind = type(kernel).__name__
        raise BadInput(
            f"expected a path, a Numba kernel or a CuPy RawKernel with source, not {kind}"
        )


def _refuse_over(size: int, limit: int, name: str) -> None:
    if size > limit:
        rounded_up = math.ceil(10 * size / MIB) / 10  # so that it never reads as the limit itself
        raise BadInput(f"{name} has {rounded_up:,.12g} MiB, and the limit is {limit // MIB:,}")


def _text(path: Path, name: str, limit: int) -> str:
    _refuse_over(path.stat().st_size, limit, name)
    text = path.read_text(encoding="utf-8-sig", errors="replace").rstrip("\0")
    if "\0" in text:
        raise BadInput(f"{name} is not UTF-8 text")
    return text


def _from_wheel(path: Path) -> Iterator[Source]:
    """Each library is copied out under a name of ours, and is never loaded."""
    try:
        with zipfile.ZipFile(path) as wheel, tempfile.TemporaryDirectory() as folder:
            members = [m for m in wheel.infolist() if IN_A_WHEEL.fullmatch(m.filename)]
            _refuse_over(sum(m.file_size for m in members), LARGEST_BINARY, f"{path}, unpacked,")
            copy = Path(folder) / "member"
            for member in members:
                name = f"{path.name}/{member.filename}"
                with wheel.open(member) as packed, copy.open("w+b") as file:
                    shutil.copyfileobj(packed, file)
                    file.seek(0)
                    magic = file.read(8)
                if member.filename.endswith(".ptx"):
                    yield Source(name, [_text(copy, name, LARGEST_PTX)])
                elif magic.startswith(BINARY_MAGIC):
                    yield _from_binary(copy, name)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise BadInput(f"{path} cannot be unpacked: {error}") from None


def _from_binary(path: Path, name: str) -> Source:
    _refuse_over(path.stat().st_size, LARGEST_BINARY, name)
    modules = re.split(r"(?m)^Fatbin ptx code:", _cuobjdump("-ptx", path, name))[1:]
    ptx = [re.split(r"(?m)^Fatbin elf code:", module)[0] for module in modules]
    entries = re.findall(r"(?m)^.*FUNC .*ENTRY\s+(\S+)$", _cuobjdump("-symbols", path, name))
    return Source(name, ptx, has_lines=False, compiled_kernels=set(entries))


def _cuobjdump(option: str, path: Path, name: str) -> str:
    if not (program := installed.utility("cuobjdump")):
        raise CouldNotCheck(MISSING.format("cuobjdump"))
    with tempfile.TemporaryFile() as output:
        done = subprocess.run(
            [program, option, path.resolve()], stdout=output, stderr=subprocess.PIPE, check=False
        )
        if done.returncode and b"does not contain device code" not in done.stderr:
            raise BadInput(f"{name} is damaged or cut short: cuobjdump cannot read it")
        _refuse_over(output.tell(), LARGEST_PTX, f"the PTX in {name}")
        output.seek(0)
        return output.read().decode(errors="replace")

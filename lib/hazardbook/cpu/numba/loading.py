"""Code that Numba has compiled, loaded as PTX for the emulator and not as machine code.

What is loaded keeps nothing of an emulation, and so it serves each in turn.
"""

import linecache
import re
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from cuda.bindings.driver import CUdeviceptr
from numba.cuda.cudadrv import driver as numba_driver
from numba.cuda.cudadrv import nvrtc

from hazardbook.check import paths
from hazardbook.check.inputs.python.numba import SPELLINGS
from hazardbook.check.inputs.source import Source
from hazardbook.cpu.emulation import CompiledKernel
from hazardbook.cpu.numba.compiling import declared_arrays
from hazardbook.cpu.numba.context import CAPABILITY, DEVICE
from hazardbook.cpu.numba.driver import current_emulation, refusal
from hazardbook.cpu.numba.lines import library_with_lines
from hazardbook.emulator.kernels import LoadedKernel
from hazardbook.emulator.runtime import SMS
from hazardbook.emulator.threads import MOST_THREADS, Launch
from hazardbook.ir import ptx

TARGET = (*CAPABILITY, "a")  # as Numba names the architecture of an H100
# What Numba puts before the name of a function for which it writes the kernel.
WRAPPER = re.compile(r"^__(vectorized|gufunc)_")


class EmulatedModule:
    """Stands for a loaded module: some files of CUDA C++ or PTX, and the code of a kernel.

    `library` is the kernel's code library. Numba's own allocator has a module without one.
    """

    def __init__(self, files: Iterable[Any], library: Any = None) -> None:
        self.context, self.library, self.initialized = DEVICE.primary_context, library, False
        self.declared = [*declared_arrays(library)] if library else []
        # Later kernels change the LLVM modules that they share with this one, and files may go.
        self._with_lines = library_with_lines(library) if library else None
        self._linked = _PtxCollector(cc=TARGET).texts(files)
        self._functions: dict[str, EmulatedFunction] = {}

    @cached_property
    def code(self) -> ptx.Module:
        own = self._with_lines.get_asm_strs(TARGET) if self._with_lines else []
        return ptx.link([*own, *self._linked])

    def setup(self) -> None:
        for callback in self.library._setup_functions:
            callback(_NoMachineCode())
        self.initialized = True

    def get_function(self, name: str) -> "EmulatedFunction":
        if name not in self._functions:
            self._functions[name] = EmulatedFunction(self, name)
        return self._functions[name]

    def get_global_symbol(self, name: str) -> tuple[Any, int]:
        """A variable, such as the one through which a kernel raises an exception, and its size."""
        buffer = current_emulation().device.variable(self.code, self.code.variables[name])
        pointer = numba_driver.MemoryPointer(self.context, CUdeviceptr(buffer.start), buffer.size)
        return pointer, buffer.size

    def size_of(self, space: str) -> int:
        """The bytes of the variables that it declares in a state space."""
        return sum(each.size for each in self.code.variables.values() if each.space == space)


class EmulatedFunction(numba_driver.Function):  # type: ignore[misc]
    """Stands for a loaded kernel, and for its handle."""

    def __init__(self, module: EmulatedModule, name: str) -> None:
        self.module, self.name, self.kernel, self.handle = module, name, self, self
        self.python_function: Any = None  # known from the first launch on
        self.argument_types: tuple[Any, ...] = ()
        self.most_dynamic_shared: int | None = None  # if the program has set it

    @cached_property
    def compiled(self) -> CompiledKernel:
        code, name, source = self.module.code, "", Source("numba.cuda", [])
        if function := self.python_function:
            name, file = WRAPPER.sub("", function.__name__), function.__code__.co_filename
            if Path(file).is_file():
                source = Source(paths.shown(paths.resolved(file)), [])
            else:  # such as a notebook's cell
                source = Source(file, [], texts={file: "".join(linecache.getlines(file))})
            source.spellings[name] = SPELLINGS
        return CompiledKernel(code, code.functions[self.name], source, name)

    @property
    def most_threads(self) -> int:
        bound = self.module.code.functions[self.name].bound("maxntid")
        return bound[0] if bound else MOST_THREADS

    def blocks_per_multiprocessor(self, threads: int, shared_bytes: int) -> int:
        kernel = LoadedKernel(self.module.code, self.module.code.functions[self.name])
        return kernel.resident_blocks(Launch((1, 1, 1), (threads, 1, 1), shared_bytes)) // SMS

    @cached_property
    def attrs(self) -> Any:
        """Only the machine code settles a kernel's registers and stack, so this assembles it."""
        library = self.module.library
        linker = _VerboseLinker(max_registers=library._max_registers, cc=TARGET, lto=library._lto)
        library._link_all(linker, TARGET)
        linker.complete()
        own = linker.info_log.rpartition(self.name)[2]
        registers, stack = (
            int(re.findall(rf"(\d+) (?:bytes )?{what}", own)[0]) for what in ("registers", "stack")
        )
        shared, const = map(self.module.size_of, ("shared", "const"))
        return numba_driver.FuncAttr(registers, shared, stack, const, self.most_threads)


class _NoMachineCode:
    """What a linked file's setup callback is given, in place of the module on a real GPU."""

    def __getattr__(self, name: str) -> None:
        raise refusal("a linked file's setup callback uses the kernel's machine code")


class _PtxCollector(numba_driver._Linker):  # type: ignore[misc]
    """Reads the files that a kernel links, and compiles those in CUDA C++ to PTX."""

    def texts(self, files: Iterable[Any]) -> list[str]:
        for file in files:
            self.add_file_guess_ext(file)
        for each in self._object_codes:
            if each.code_type != "ptx":
                raise refusal(f"a kernel links {each.name}, which is neither CUDA C++ nor PTX")
        codes = (each.code for each in self._object_codes)
        return [code if isinstance(code, str) else code.decode() for code in codes]

    def add_cu_file(self, path: str) -> None:
        self._object_codes.append(_compiled(Path(path).read_bytes(), path, with_lines=True))

    def add_cu(self, cu: str | bytes, name: str = "") -> None:
        self._object_codes.append(_compiled(cu, name, with_lines=False))


class _VerboseLinker(numba_driver._Linker):  # type: ignore[misc]
    """Says in its log what each kernel uses."""

    def _get_linker_options(self, ptx: bool) -> Any:
        return replace(super()._get_linker_options(ptx), verbose=True)


@lru_cache(maxsize=64)  # Numba's operations on float16 are C++, which many kernels link
def _compiled(code: str | bytes, name: str, with_lines: bool) -> Any:
    return nvrtc.compile(code, name, TARGET, lineinfo=with_lines)[0]

"""`cupy.RawKernel` and `cupy.RawModule`: which are compiled and launched as CuPy does it."""

import os
import re
import shlex
import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np

from hazardbook.check.inputs.flags import Flags
from hazardbook.check.inputs.nvrtc import NvrtcFile
from hazardbook.check.inputs.python.literals import KernelText, callers
from hazardbook.check.inputs.python.recipes import ModuleRecipe, naming
from hazardbook.check.inputs.source import Source
from hazardbook.check.settings import CheckSettings
from hazardbook.cpu import programs
from hazardbook.cpu.cupy import arrays, current
from hazardbook.cpu.cupy.arguments import encoded
from hazardbook.cpu.cupy.runtime import (
    CompileException,
    CUDADriverError,
    PartlyEmulated,
)
from hazardbook.cpu.emulation import CompiledKernel
from hazardbook.cpu.parameters import KernelCall
from hazardbook.cpu.programs import CompiledProgram
from hazardbook.emulator.kernels import LoadedKernel
from hazardbook.emulator.runtime import DEFAULT_SHARED
from hazardbook.emulator.threads import MOST_THREADS, Launch, as_shape
from hazardbook.errors import BadInput, CompileError
from hazardbook.ir.instructions import Place


@cache
def compiled_recipe(recipe: ModuleRecipe) -> CompiledProgram:
    if recipe.code is None:
        path = Path(recipe.file_path or "")
        if path.suffix.lower() != ".ptx":
            raise current.refusal(f"{path} cannot be run on the CPU, since it is not PTX")
        return programs.compiled_ptx(path)
    code, options = recipe.translated_code(), recipe.compiler_options()
    text, arch = KernelText(code, recipe.label, recipe.near), _arch(recipe.options)

    def with_nvrtc(*more: str) -> tuple[Source, str]:
        whole = code + naming(recipe.name_expressions)
        file = NvrtcFile(whole, text.name, Flags(nvcc=more), options)
        try:
            return text.source, text.relocated(file.ptx(arch).decode())
        except CompileError as error:
            raise CompileError(text.relocated_errors(str(error))) from None

    try:
        if recipe.backend == "nvcc":
            settings = CheckSettings([arch], flags=shlex.join(options))
            return programs.compiled_text(text, settings)
        return programs.with_declarations(with_nvrtc)
    except CompileError as error:
        if header := re.search(r'cannot open source file "(cupy/[^"]*)"', str(error)):
            raise current.refusal(f"the header {header[1]} is CuPy's: install CuPy") from None
        raise CompileException(str(error)) from None


def _arch(options: Sequence[str]) -> str:
    has_features = any(re.search(r"arch\S*[= ](sm|compute)_90a", each) for each in options)
    return programs.ARCH + "a" * has_features


class _HasRecipe(PartlyEmulated):
    """What a kernel and a module have in common."""

    def __init__(self, recipe: ModuleRecipe, enable_cooperative_groups: bool) -> None:
        if recipe.backend not in ("nvrtc", "nvcc"):
            raise ValueError(f"the backend must be nvrtc or nvcc, not {recipe.backend!r}")
        self._recipe, self.enable_cooperative_groups = recipe, enable_cooperative_groups
        self.code, self.file_path = recipe.code, recipe.file_path
        self.options, self.backend = recipe.options, recipe.backend

    def compile(self, log_stream: object = None) -> None:
        compiled_recipe(self._recipe)


class RawKernel(_HasRecipe):
    """`cupy.RawKernel`. It is compiled at its first use."""

    cupy_name, preferred_shared_memory_carveout = "cupy.RawKernel", -1

    def __init__(
        self,
        code: str,
        name: str,
        options: Sequence[str] = (),
        backend: str = "nvrtc",
        *,
        translate_cucomplex: bool = False,
        enable_cooperative_groups: bool = False,
        jitify: bool | None = None,
    ) -> None:
        how = tuple(options), backend, translate_cucomplex, ()
        label = re.sub(r"\W", "_", name)
        super().__init__(
            ModuleRecipe(code, None, *how, label, callers()), enable_cooperative_groups
        )
        self.name = self.__name__ = name

    @cached_property
    def _kernel(self) -> CompiledKernel:
        program = compiled_recipe(self._recipe)
        if not (function := program.module.functions.get(self.name)) or not function.is_kernel:
            hint = ': declare it extern "C"' * bool(program.matching(self.name))
            raise CUDADriverError(f"CUDA_ERROR_NOT_FOUND: there is no kernel {self.name}{hint}")
        return program.kernel(self.name)

    def _loaded(self) -> LoadedKernel:
        return current.emulation().loaded(self._kernel)

    def __call__(
        self, grid: Any, block: Any, args: Sequence[Any], shared_mem: int = 0, stream: object = None
    ) -> None:
        emulation, kernel = current.emulation(), self._kernel
        if os.getpid() != emulation.process:
            raise current.refusal(f"{kernel.name} was launched in a child process")
        # CuPy takes a side of 0 for 1.
        sides = (as_shape([max(int(n), 1) for n in tuple(shape)[:3]]) for shape in (grid, block))
        launch = Launch(next(sides), next(sides), int(shared_mem))
        call = KernelCall(emulation, kernel, compiled_recipe(self._recipe).declarations)
        parameters = encoded(call, args)
        try:
            if launch.shared_bytes > (most := self.max_dynamic_shared_size_bytes):
                raise BadInput(f"shared_mem is over max_dynamic_shared_size_bytes, {most:,}")
            if "%envreg" in kernel.function.text and not self.enable_cooperative_groups:
                call.note("it uses the grid's group, and enable_cooperative_groups is not set")
            call.launch(self._resident(launch), parameters)
        except BadInput as reason:
            if launch.is_too_large_to_emulate:
                raise current.refusal(str(reason)) from None
            raise CUDADriverError(f"CUDA_ERROR_INVALID_VALUE: {reason}") from None

    def _resident(self, launch: Launch) -> Launch:
        """CuPy shortens a cooperative launch's grid to the blocks that can all run at once."""
        if not self.enable_cooperative_groups:
            return launch
        launch.validate()
        if launch.blocks <= (most := self._loaded().resident_blocks(launch)):
            return launch
        if launch.blocks > launch.grid[0]:
            raise ValueError(f"a cooperative launch of this kernel can have only {most} blocks")
        warnings.warn(f"the grid is reduced to the {most} blocks that fit", stacklevel=3)
        return launch._replace(grid=(most, 1, 1))

    @property
    def kernel(self) -> "RawKernel":
        return self

    @cached_property
    def max_dynamic_shared_size_bytes(self) -> int:
        """A program may raise this."""
        return DEFAULT_SHARED - self.shared_size_bytes

    @property
    def max_threads_per_block(self) -> int:
        return int(np.prod(self._kernel.function.bound("maxntid") or MOST_THREADS))

    @cached_property
    def shared_size_bytes(self) -> int:
        return self._loaded().size_of("shared")

    @property
    def local_size_bytes(self) -> int:
        return self._loaded().size_of("local")

    @property
    def const_size_bytes(self) -> int:
        return sum(v.size for v in self._kernel.module.variables.values() if v.space == "const")

    @property
    def attributes(self) -> dict[str, int]:
        """Those that do not depend on the machine code."""
        sizes = [
            f"{space}_size_bytes" for space in ("shared", "local", "const", "max_dynamic_shared")
        ]
        names = *sizes, "max_threads_per_block", "preferred_shared_memory_carveout"
        return {name: getattr(self, name) for name in names}


class RawModule(_HasRecipe):
    """`cupy.RawModule`, from CUDA C++ or from a .ptx file."""

    cupy_name = "cupy.RawModule"

    def __init__(
        self,
        *,
        code: str | None = None,
        path: str | None = None,
        options: Sequence[str] = (),
        backend: str = "nvrtc",
        translate_cucomplex: bool = False,
        enable_cooperative_groups: bool = False,
        name_expressions: Sequence[str] | None = None,
        jitify: bool | None = None,
    ) -> None:
        if (code is None) == (path is None):
            raise TypeError("a RawModule takes either code or a path")
        self.name_expressions = tuple(name_expressions or ())
        how = tuple(options), backend, translate_cucomplex, self.name_expressions
        recipe = ModuleRecipe(code, path and os.fspath(path), *how, "RawModule", callers())
        super().__init__(recipe, enable_cooperative_groups)

    def get_function(self, name: str) -> RawKernel:
        cooperates = self.enable_cooperative_groups
        kernel = RawKernel("", self._symbol(name), enable_cooperative_groups=cooperates)
        _HasRecipe.__init__(kernel, self._recipe, cooperates)
        kernel._kernel  # noqa: B018 (a missing kernel is an error now, as it is in CuPy)
        return kernel

    def get_global(self, name: str) -> arrays.MemoryPointer:
        emulation, module = current.emulation(), compiled_recipe(self._recipe).module
        variable = module.variables.get(self._symbol(name))
        if not variable or variable.space not in ("global", "const"):
            raise CUDADriverError(f"CUDA_ERROR_NOT_FOUND: there is no variable {name}")
        buffer = emulation.device.variable(module, variable)
        # The host reaches constant memory by an address in global memory.
        address = (
            buffer.start if variable.space == "global" else emulation.arrays.address(buffer.data)
        )
        return arrays.MemoryPointer(arrays.DeviceMemory(address, buffer.size, buffer), 0)

    def _symbol(self, name: str) -> str:
        if name not in self.name_expressions:
            return name
        return compiled_recipe(self._recipe).symbol_of_expression(self.name_expressions.index(name))


def like(real: Any, file: str) -> RawKernel | RawModule:
    """The stand-in for a kernel or a module of the real CuPy, which that Python file holds."""
    shared = {
        name: getattr(real, name) for name in ("options", "backend", "enable_cooperative_groups")
    }
    made: RawKernel | RawModule
    if hasattr(real, "get_function"):
        named = real.name_expressions
        made = RawModule(code=real.code, path=real.file_path, name_expressions=named, **shared)
    else:
        made = RawKernel(real.code, real.name, **shared)
    made._recipe = replace(made._recipe, file_path=real.file_path, near=[Place(file, 0)])
    return made

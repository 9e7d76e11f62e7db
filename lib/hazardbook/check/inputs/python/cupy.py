"""Finding and compiling the source of CuPy's raw kernels, whether or not CuPy is installed."""

import os
import shlex
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from tempfile import NamedTemporaryFile
from types import ModuleType
from typing import Any

import numpy as np

from hazardbook.check import names
from hazardbook.check.inputs import architectures, cuda
from hazardbook.check.inputs.context import ReadContext
from hazardbook.check.inputs.discovery import InputFile
from hazardbook.check.inputs.flags import read_flags
from hazardbook.check.inputs.nvrtc import NvrtcFile
from hazardbook.check.inputs.python.importing import NO_GPU
from hazardbook.check.inputs.python.literals import callers
from hazardbook.check.inputs.python.recipes import OF_CUPY, ModuleRecipe, naming
from hazardbook.check.inputs.source import Source
from hazardbook.imports import StandInFinder, asked_first

GENERATORS = "cupy.ElementwiseKernel", "cupy.ReductionKernel"


def compiled(recipe: ModuleRecipe, name: str, label: str, context: ReadContext) -> Source:
    """The source is called `name`, and its line information has the file name `label`."""
    code = recipe.translated_code() + naming(recipe.name_expressions)
    if recipe.backend != "nvcc" or not context.nvcc:
        file = NvrtcFile(code, label, context.flags, recipe.compiler_options())
        return architectures.compiled(name, file, (), context)
    words = [word for option in recipe.compiler_options() for word in shlex.split(option)]
    own = ReadContext(context.settings, context.scratch)
    own.flags = read_flags(words, Path.cwd().joinpath) + context.flags
    with NamedTemporaryFile("w", suffix=".cu", dir=context.scratch, errors="replace") as copy:
        print(f'#line 1 "{label}"', code, sep="\n", file=copy, flush=True)
        source = cuda.read(InputFile(Path(copy.name), is_named=True), own)
    failures = [replace(f, reason=f.reason.replace(copy.name, name)) for f in source.failures]
    return replace(source, name=name, failures=failures)


def uninstantiated(source: Source) -> dict[str, str]:
    """Its kernel templates that have no code, each with the reason for skipping it."""
    made = {names.template(names.readable(symbol)) for symbol in source.compiled}
    why = "it is a template, and neither its source nor a name expression instantiates it"
    return {f"{k.name}<...>": why for k in source.defined if k.is_template and k.name not in made}


def record_recipes(stack: ExitStack) -> list[tuple[ModuleRecipe, str]]:
    """From now on `cupy` is a stand-in, which adds each RawKernel and RawModule to this list.

    Each recipe comes with the file of the module whose import made it.
    """
    made: list[tuple[ModuleRecipe, str]] = []
    contents = {
        "__version__": "14.0.0",
        "RawKernel": type("RawKernel", (_RecordedKernel,), {"made": made}),
        "RawModule": type("RawModule", (_RecordedModule,), {"made": made}),
        "ndarray": type("ndarray", (), {}),
        "memoize": lambda for_each_device=False: cache,
    }
    stand_in = partial(_StandIn, contents=contents)
    stack.enter_context(asked_first(StandInFinder(OF_CUPY, stand_in)))
    return made


class _StandIn(ModuleType):
    """A module of CuPy's, or anything in one. It has NumPy's types, and fails if it is called."""

    def __init__(self, name: str, contents: dict[str, Any]) -> None:
        super().__init__(name)
        vars(self).update(contents, _contents=contents)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        if self.__name__ == "cupy" and isinstance(value := vars(np).get(name), type | float):
            return value
        return _StandIn(f"{self.__name__}.{name}", self._contents)

    def __call__(self, *_: object, **__: object) -> Any:
        if self.__name__ in GENERATORS:
            return _StandIn(f"a kernel from {self.__name__}", {})
        raise RuntimeError(NO_GPU)


class _RecordedModule:
    """Stands for a `cupy.RawModule`."""

    made: list[tuple[ModuleRecipe, str]]

    def __init__(
        self,
        *,
        code: str | None = None,
        path: str | None = None,
        options: Sequence[str] = (),
        backend: str = "nvrtc",
        translate_cucomplex: bool = False,
        name_expressions: Sequence[str] | None = None,
        label: str = "RawModule",
        **_: object,
    ) -> None:
        if not isinstance(code, str) and path is None:
            raise TypeError("the code of a raw kernel must be a string")
        how = tuple(options), backend, translate_cucomplex, tuple(name_expressions or ())
        recipe = ModuleRecipe(code, path and os.fspath(path), *how, label, callers())
        frame = sys._getframe()
        while frame.f_code.co_name != "<module>" and frame.f_back:
            frame = frame.f_back
        self.made.append((recipe, frame.f_code.co_filename))
        self.code, self.options = code, recipe.options

    def compile(self, log_stream: object = None) -> None:
        pass

    def get_function(self, name: str) -> "_RecordedModule":
        return self

    def __call__(self, *_: object, **__: object) -> None:
        raise RuntimeError(NO_GPU)


class _RecordedKernel(_RecordedModule):
    """Stands for a `cupy.RawKernel`."""

    def __init__(
        self, code: str, name: str, options: Sequence[str] = (), backend: str = "nvrtc", **more: Any
    ) -> None:
        label = "".join(each if each.isalnum() else "_" for each in name)
        super().__init__(code=code, options=options, backend=backend, label=label, **more)
        self.name = name

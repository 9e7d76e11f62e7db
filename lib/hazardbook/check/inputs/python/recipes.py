"""How CuPy compiles the source of a `RawKernel` or a `RawModule`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib.machinery import PathFinder
from pathlib import Path

from hazardbook.ir.instructions import Place

OF_CUPY = re.compile(r"cupyx?(\..*)?")  # the names of its modules
OWN_HEADERS = Path(__file__).with_name("include")  # for where CuPy is not installed
CUCOMPLEX = re.compile(r"(?m)^[ \t]*#[ \t]*include[ \t]*<cuComplex\.h>")
DEBUG_OR_ARCHITECTURE = re.compile(r"--?(G$|device-debug|(gpu-)?arch)")
POINTER_TO_NAMED = "hazardbook_named_{}"


@dataclass(frozen=True)
class ModuleRecipe:
    """All that goes into a module. As in CuPy, equal recipes share one module and its variables."""

    code: str | None
    file_path: str | None = None
    options: tuple[str, ...] = ()
    backend: str = "nvrtc"
    translate_cucomplex: bool = False
    name_expressions: tuple[str, ...] = ()
    label: str = field(default="source", compare=False)  # for the lines that are in no Python file
    near: Sequence[Place] = field(default=(), compare=False)

    def translated_code(self) -> str:
        bridge = "#include <cupy/cuComplex_bridge.h>"
        code = self.code or ""
        return CUCOMPLEX.sub(bridge, code) if self.translate_cucomplex else code

    def compiler_options(self) -> list[str]:
        """With those that CuPy adds, but for no architecture in particular and never for debugging.

        A debug build would not be optimised.
        """
        own = [word for word in self.options if not DEBUG_OR_ARCHITECTURE.match(word)]
        complex_header = ["-include=cupy/complex.cuh"] * self.translate_cucomplex
        return [*own, "-ftz=true", f"-I{_headers()}", *complex_header]


def naming(expressions: Sequence[str]) -> str:
    """Code to put after a source, which instantiates each of these kernels or variables."""
    return "".join(
        f'\nextern "C" {{ __device__ auto {POINTER_TO_NAMED.format(n)} = &{e.lstrip("& ")}; }}\n'
        for n, e in enumerate(expressions)
    )


def _headers() -> Path:
    spec = PathFinder.find_spec("cupy")
    folders = (spec and spec.submodule_search_locations) or []
    return next(filter(Path.is_dir, (Path(f, "_core/include") for f in folders)), OWN_HEADERS)

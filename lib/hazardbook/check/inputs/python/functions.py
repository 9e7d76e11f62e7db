"""The kernels that a Python file has as functions, for Numba or for Triton."""

import ast
import re
from dataclasses import dataclass
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from hazardbook.check.inputs.context import ReadContext
from hazardbook.check.inputs.python import numba, syntax, triton
from hazardbook.check.inputs.python.importing import TolerantImport, one_line
from hazardbook.check.inputs.python.launch_sites import LaunchReader
from hazardbook.check.inputs.python.signatures import KernelBuild, KernelBuilds, stated_for
from hazardbook.check.inputs.python.values import UnknownValue, ValueFinder
from hazardbook.check.inputs.source import DeviceCode, Source
from hazardbook.check.names import readable

LIBRARIES: dict[str, Any] = {"numba": numba, "triton": triton}
PACKAGES = {"numba": "numba-cuda", "triton": "triton"}
UNSET = re.compile(r"NameError|is not defined")


@dataclass(frozen=True)
class JitFunction:
    """What a library's `jit` made of a function, with Triton's other decorators if it has any."""

    library: str
    kernel: Any
    function: FunctionType
    signatures: list[Any]  # those in Numba's decorator


class JitRecord(NamedTuple):
    """Where Numba and Triton note all that their decorators make."""

    numba: dict[Any, list[Any]]
    triton: list[Any]

    def functions(self) -> list[JitFunction]:
        """Without those that Numba has been told are device functions."""
        made = [
            JitFunction("numba", kernel, kernel.py_func, signatures)
            for kernel, signatures in self.numba.items()
            if not kernel.targetoptions.get("device")
        ]
        inner = {id(layer) for each in self.triton for layer in triton.layers(each)[1:]}
        outermost = (each for each in self.triton if id(each) not in inner)
        return made + [JitFunction("triton", k, triton.layers(k)[-1].fn, []) for k in outermost]

    def has(self, node: ast.FunctionDef, file: syntax.PythonFile) -> bool:
        """Whether anything has been made of this definition."""
        functions = [each.py_func for each in self.numba]
        functions += [triton.layers(each)[-1].fn for each in self.triton]
        first = min([node.lineno, *(each.lineno for each in node.decorator_list)])
        own = (f.__code__ for f in functions if f.__code__.co_filename == str(file.path))
        return any(first <= code.co_firstlineno <= node.lineno for code in own)


class FunctionKernels:
    """Adds the Numba and Triton kernels of a file to its `Source`."""

    def __init__(
        self,
        source: Source,
        importer: TolerantImport,
        values: ValueFinder,
        launches: LaunchReader,
        context: ReadContext,
    ) -> None:
        self._source, self._importer, self._values = source, importer, values
        self._file, self._launches, self._context = importer.file, launches, context
        self._called = set[str]().union(*map(syntax.free_names, self._file.gpu_functions))

    def add_all(self, record: JitRecord, module: ModuleType) -> None:
        for node, library in self._file.gpu_functions.items():
            if self._is_a_kernel(node) and not record.has(node, self._file):
                self._define(node, library, record)
        held = set(map(id, vars(module).values()))
        for each in record.functions():
            is_here = each.function.__code__.co_filename == str(self._file.path)
            is_from_a_factory = id(each.kernel) in held and "<locals>" in each.function.__qualname__
            if is_here or is_from_a_factory:
                self._add(each)

    def _is_a_kernel(self, node: ast.FunctionDef) -> bool:
        """Both libraries let GPU code call a function that could also be launched."""
        if syntax.is_device_function(node):
            return False
        launches = self._launches.of_function(node.name)
        return node.name not in self._called or any(each.brackets for each in launches)

    def _define(self, node: ast.FunctionDef, library: str, record: JitRecord) -> None:
        """For a kernel that the import did not reach. Decorators that fail are left out."""
        if library not in LIBRARIES:
            self._skip(node.name, "a kernel for cupyx.jit cannot be compiled without a GPU")
            return
        only_jit = [each for each in node.decorator_list if self._file.is_jit(each, library)]
        why = "its decorator made no kernel of it"
        for decorators in (node.decorator_list, only_jit, []):
            try:
                defined = self._values.define(node, decorators)
                if not decorators:
                    LIBRARIES[library].jit(defined)
            except UnknownValue as value:
                why = value.reason
            except Exception as error:
                why = f"its definition raised {one_line(error)}"
            if record.has(node, self._file):
                return
        self._skip(node.name, self._cause(node, library) or why)

    def _cause(self, node: ast.FunctionDef, library: str) -> str:
        """Why the import left out something that the kernel needs, if it did."""
        if not (failure := self._importer.cause_of(node)):
            return ""
        if failure.missing_package == library:
            return f"{PACKAGES[library]} is not installed. Install it beside hazardbook"
        return str(failure)

    def _add(self, jitted: JitFunction) -> None:
        name, settings, source = jitted.function.__name__, self._context.settings, self._source
        if not self._is_a_kernel(node := syntax.definition_of(jitted.function)):
            return
        if settings.excludes_kernel(name):
            self._skip(name, "it is excluded")  # the report then counts it as that
            return
        library, launches = LIBRARIES[jitted.library], self._launches.of_function(name)
        stated = stated_for(name, settings.signature)
        archs = settings.stated_archs or [library.ARCH]
        if library is numba:
            made = numba.compiled(jitted.kernel, jitted.signatures, stated, archs)
            made.builds = [_renamed(each, name) for each in made.builds]
            known = [each.of_numba() for each in launches]
        else:
            made = triton.compiled(jitted.kernel, launches, stated, archs)
            known = [each.of_triton() for each in launches]
        if UNSET.search(made.failure):
            made.failure = self._cause(node, jitted.library) or made.failure
        add_builds(source, name, made, library.SPELLINGS, self._context)
        source.launches |= {each.symbol: known for each in made.builds}

    def _skip(self, name: str, why: str) -> None:
        self._source.unread.setdefault(name, why)


def add_builds(
    source: Source, name: str, made: KernelBuilds, spellings: dict[str, str], context: ReadContext
) -> None:
    for build in made.builds:
        source.modules.append(DeviceCode.stored(build.ptx.encode(), context.scratch))
        source.parameters.setdefault(build.symbol, []).append(build.parameters)
        source.spellings[readable(build.symbol)] = spellings
    if made.failure:
        source.unread.setdefault(name, made.failure)
    if made.guesses:
        source.notices.append(f"{source.name}: {made.guesses_in_words(name)}")


def _renamed(build: KernelBuild, name: str) -> KernelBuild:
    """Numba's symbol has the module's name too, which a user would have to put in each pattern."""
    if re.fullmatch(r"[A-Za-z]\w*|_\w+", name, re.ASCII):
        return build._replace(ptx=build.ptx.replace(build.symbol, name))
    return build

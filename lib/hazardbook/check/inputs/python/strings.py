"""The kernels that a Python file has as strings of CUDA C++, with the lines that they are on."""

import ast
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from hazardbook.check import paths
from hazardbook.check.inputs.context import ReadContext
from hazardbook.check.inputs.definitions import compiled_kernels, kernels_as_written
from hazardbook.check.inputs.python import cupy
from hazardbook.check.inputs.python.importing import TolerantImport
from hazardbook.check.inputs.python.literals import KernelText
from hazardbook.check.inputs.python.recipes import ModuleRecipe
from hazardbook.check.inputs.python.syntax import KERNEL_IN_CPP, as_written
from hazardbook.check.inputs.python.values import MAKE_IT, UnknownValue, ValueFinder
from hazardbook.check.inputs.source import DeviceCode, Source
from hazardbook.errors import CompileError
from hazardbook.ir.instructions import Place

COMPILERS_ERROR = re.compile(r"(?m)^.*?\(\d+\): (?:\w+ )?error.*|.*error.*")


class StringKernels:
    """Adds to a file's `Source` the kernels of its raw modules, and those of its other strings."""

    def __init__(
        self,
        source: Source,
        importer: TolerantImport,
        values: ValueFinder,
        context: ReadContext,
    ) -> None:
        self._source, self._importer, self._values = source, importer, values
        self._file, self._context = importer.file, context
        self._texts = list[KernelText]()

    def add_all(self, made: list[tuple[ModuleRecipe, str]]) -> None:
        """`made` is the list to which CuPy's stand-in adds."""
        file, source, unknown = self._file, self._source, dict[ast.Call, str]()
        for call in file.raw_calls:
            lines = range(call.lineno, (call.end_lineno or 0) + 1)
            places = (place for recipe, _ in made for place in recipe.near[:1])
            if not any(each.file == str(file.path) and each.line in lines for each in places):
                try:
                    self._values.value(call)
                except UnknownValue as value:
                    unknown[call] = str(self._importer.cause_of(call) or value.reason)
        own = (r for r, by in made if str(file.path) in (by, *(each.file for each in r.near[:1])))
        for recipe in dict.fromkeys(own):
            self._add(recipe)
        others = [string for string in file.kernel_strings if not self._is_compiled(string)]
        for string in others:
            self._add_as_written(string)
        for call, why in unknown.items():
            what = f"the {file.full_name(call).rpartition('.')[2]}"
            name = _name_given(call)
            is_missing = name and name not in {*source.compiled, *source.unread}
            if others and not is_missing:  # they are probably what it is given
                where = f"{file.name}:{call.lineno}"
                source.notices.append(f"{where}: {what} was not made, because {why}")
            else:
                # A pattern or a baseline needs a name that lasts, which a line's number is not.
                functions = (f.name for f in file.ancestors(call) if isinstance(f, ast.FunctionDef))
                source.unread.setdefault(name or next(functions, what), why)
        source.unread |= cupy.uninstantiated(source)
        source.defined.clear()  # their lines are those of the strings, and not of the file

    def _is_compiled(self, string: ast.expr) -> bool:
        """Whether some text that has been compiled has the heads of this string's kernels."""
        if any(as_written(string).strip() in each.text for each in self._texts):
            return True
        lines = range(string.lineno, (string.end_lineno or 0) + 1)
        heads = {
            place.line
            for each in self._texts
            for number, line in enumerate(each.text.split("\n"), 1)
            if "__global__" in line and (place := each.places.get(number))
            if place.file == str(self._file.path)
        }
        return not heads.isdisjoint(lines)

    def _add_as_written(self, string: ast.expr) -> None:
        """For a string of which no RawKernel was made. Its own statement may add to it."""
        statement = next(a for a in self._file.ancestors(string) if isinstance(a, ast.stmt))
        code = as_written(string)
        for node in (string, *([statement.value] if isinstance(statement, ast.Assign) else ())):
            with suppress(UnknownValue):
                value = self._values.value(node)
                code = value if isinstance(value, str) and KERNEL_IN_CPP.search(value) else code
        near = [Place(str(self._file.path), string.end_lineno or 0)]
        advice = f"If it only lacks macros, pass -D. Otherwise, {MAKE_IT}"
        if self._add(ModuleRecipe(code, near=near), advice):
            self._source.notices.append(
                f"{self._file.name}:{string.lineno}: this string was compiled as it is written, "
                "without any options or changes that the program gives it later"
            )

    def _add(self, recipe: ModuleRecipe, advice: str = "") -> bool:
        source = self._source
        if recipe.code is None:
            file = paths.shown(Path(recipe.file_path or "").absolute())
            source.notices.append(
                f"{source.name} loads {file}, which is checked only if you name it"
            )
            return False
        code = recipe.translated_code()
        text = KernelText(code, recipe.label, recipe.near, [*self._importer.opened])
        self._texts.append(text)
        source.texts |= text.source.texts
        try:
            part = cupy.compiled(recipe, source.name, text.name, self._context)
        except CompileError as error:
            part = Source.failed(source.name, error)
        if not part.modules:
            said = text.relocated_errors(part.failures[0].reason)
            first = COMPILERS_ERROR.search(said.partition(":")[2]) or [said.partition("\n")[0]]
            why = f"it does not compile ({first[0].strip()})" + f". {advice}" * bool(advice)
            for name in _kernel_names(code) or [text.name]:
                source.unread[name] = why
            return False
        for module in part.modules:
            ptx = text.relocated(module.path.read_bytes().decode(errors="replace")).encode()
            source.modules.append(DeviceCode.stored(ptx, self._context.scratch))
            for symbol, place in compiled_kernels(ptx).items():
                source.compiled.setdefault(symbol, set()).add(place)
        for failed in part.failures:
            source.fail(CompileError(text.relocated_errors(failed.reason)), failed.part)
        source.notices += part.notices
        source.included |= {file for file in part.included if Path(file).is_file()}
        source.defined += part.defined
        return True


def _name_given(call: ast.Call) -> str:
    """The name that a call of RawKernel gives, if it is written there."""
    given = *call.args[1:2], *(each.value for each in call.keywords if each.arg == "name")
    return next((str(node.value) for node in given if isinstance(node, ast.Constant)), "")


def _kernel_names(code: str) -> Sequence[str]:
    return [kernel.name for kernel in kernels_as_written([""], {"": code})]

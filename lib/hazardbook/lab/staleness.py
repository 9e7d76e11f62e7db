"""What a trial's rows depend on, and whether stored rows are still what it would give today."""

import ast
import hashlib
import inspect
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path, PurePath
from types import CodeType, FunctionType, ModuleType
from typing import Any

from hazardbook.lab import dependencies, references, versions
from hazardbook.lab.cases import Case
from hazardbook.lab.trials import Trial
from hazardbook.records.store import Experiment, ExperimentInputs


class TrialCode:
    """The code behind one sweep: its trial, the case's files, and what those use in turn.

    Files are read again at each question, so that an edit shows without running the sweep again.
    """

    def __init__(self, case: Case, trial: Trial) -> None:
        self._case, self._trial, self._cell_source = case, trial, trial.cell_source
        self._cell_functions = [] if isinstance(trial.function, str) else _called(trial.function)

    def source_hash(self) -> str:
        return self._case.source_hash(self._cell_source)

    def inputs(self, used: Mapping[Path, str]) -> ExperimentInputs:
        """What to record, given the files that the worker has used, each with its hash."""
        case = self._case
        found = references.outside_files(case).files | set(self._modules_read_in_the_notebook())
        hashes = {path: dependencies.digest(path) for path in found} | dict(used)
        own = {(case.kernels / name).resolve() for name in case.sources()}
        files = {
            dependencies.name_of(path, case.root): digest
            for path, digest in sorted(hashes.items())
            if digest and path.resolve() not in own
        }
        parts = {part: versions.VERSIONS[part] for part in sorted(self.parts)}
        return ExperimentInputs(files, self._function_hashes, parts)

    def why_stale(self, experiment: Experiment) -> str:
        """What has changed since the experiment was recorded, or "" if nothing has."""
        if experiment.source_hash != self.source_hash():
            return "the kernels or trials have changed"
        then = experiment.inputs
        if files := dependencies.changed(then.files, self._case.root):
            name = PurePath(files[0]).name if dependencies.EXTERNAL in files[0] else files[0]
            return f"{name} has changed or gone missing"
        for name, digest in then.functions.items():
            if self._function_hashes.get(name) != digest:
                return f"the function {name} has changed"
        for part, now in versions.VERSIONS.items():
            # Without versions, a record does not say which parts it used. Its trial does.
            used = part in then.versions if then.versions else now > 1 and part in self.parts
            if used and then.versions.get(part, versions.FIRST_VERSION) != now:
                return f"the way in which hazardbook's {part} measures has changed"
        return ""

    def columns(self) -> set[str]:
        """The names that the code writes as keys of a dictionary, and so may return as columns."""
        nodes = [node for _, node in references.reached(self._trees(), self._names)]
        keys = [key for node in nodes if isinstance(node, ast.Dict) for key in node.keys]
        constants = [key.value for key in keys if isinstance(key, ast.Constant)]
        for function in self._cell_functions:
            for constant in (c for code in _code_in(function.__code__) for c in code.co_consts):
                constants += constant if isinstance(constant, tuple) else [constant]
        return {constant for constant in constants if isinstance(constant, str)}

    @cached_property
    def _function_hashes(self) -> dict[str, str]:
        """A hash of each of the notebook's functions that a trial in a cell calls."""
        hashes = {}
        for function in self._cell_functions[1:]:
            with suppress(OSError):  # one that `exec` made has no source
                source = inspect.getsource(function).encode()
                hashes[function.__name__] = hashlib.sha256(source).hexdigest()[:16]
        return hashes

    @cached_property
    def _names(self) -> set[str]:
        """The trial's name, or for a trial in a cell, each name that its code mentions."""
        if isinstance(self._trial.function, str):
            return {self._trial.function, self._trial.prepare}
        names = {self._trial.prepare}
        for function in self._cell_functions:
            names |= _names_in(function)
            for value in _variables(function).values():
                if isinstance(value, ModuleType):
                    names.add(value.__name__)
                elif isinstance(value, FunctionType | type):
                    names |= {value.__module__, value.__name__}
        return names

    @cached_property
    def parts(self) -> set[str]:
        """The parts of hazardbook that the trial measures with, by their names in versions.py."""
        nodes = [node for _, node in references.reached(self._trees(), self._names)]
        modules = self._names | {module for node in nodes for module in references.imports(node)}
        packages = {name.split(".")[1] for name in modules if name.startswith("hazardbook.")}
        if "hazardbook" in self._names:  # as in `from hazardbook import streams`, in a cell's trial
            packages |= self._names
        ours = (n for n in nodes if not (isinstance(n, ast.Attribute) and _is_a_librarys(n)))
        names = self._names | {*map(references.name_mentioned, ours)}
        return versions.parts_used(self._trial, packages, names)

    def _trees(self) -> dict[str, ast.Module]:
        files = {*self._case.files().values(), *references.outside_files(self._case).files}
        return {str(path): references.parse(path) for path in files if path.suffix == ".py"}

    def _modules_read_in_the_notebook(self) -> Iterator[Path]:
        """The helpers whose constants a cell's trial reads. The worker gets only the values."""
        if variables := [item for f in self._cell_functions for item in _variables(f).items()]:
            written_in = sys.modules.get(self._cell_functions[0].__module__)
            for module, path in dependencies.own_modules(self._case.root).items():
                defined = {} if module is written_in else vars(module)
                if any(
                    name in defined and defined[name] is value and not inspect.ismodule(value)
                    for name, value in variables
                    if not callable(value)
                ):
                    yield path


def _is_a_librarys(attribute: ast.Attribute) -> bool:
    """`torch.cuda.default_stream` and `np.trace` have the same names as instruments of ours."""
    return ast.unparse(attribute).partition(".")[0] in ("cuda", "cupy", "np", "numpy", "torch")


def _called(trial: Any) -> list[FunctionType]:
    """The trial's function, and then the notebook's other functions that it can call."""
    found = [first] if isinstance(first := inspect.unwrap(trial), FunctionType) else []
    for function in found:
        for value in _variables(function).values():
            called = value.function if isinstance(value, Trial) else value
            if isinstance(called, FunctionType) and called.__globals__ is first.__globals__:
                found += [called] * (called not in found)
    return found


def _variables(function: FunctionType) -> dict[str, Any]:
    """The values from outside the function that its code reads, by name."""
    outer = function.__globals__
    read = {name: outer[name] for name in sorted(_names_in(function)) if name in outer}
    return read | dict(inspect.getclosurevars(function).nonlocals)


def _names_in(function: FunctionType) -> set[str]:
    return {name for code in _code_in(function.__code__) for name in code.co_names}


def _code_in(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _code_in(constant)

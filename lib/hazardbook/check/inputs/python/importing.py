"""Importing a user's file on a machine that has no GPU, and perhaps lacks some of its packages.

The user's own modules are run one statement at a time, so that one which fails does not take the
kernels with it. A failed import only leaves some names unset, and all else is still run. After any
other failure the rest of the program may do harm, as when it deletes a file that it has failed to
copy. So from then on only the statements that define kernels, or things that they need, are run.
"""

import ast
import os
import re
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from copy import copy
from importlib import import_module
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from hazardbook.check import paths
from hazardbook.check.inputs.discovery import is_code
from hazardbook.check.inputs.python.syntax import RAW, SCOPES, PythonFile, bound_names, free_names
from hazardbook.errors import BadInput
from hazardbook.symbols import shorten

# These hide the GPU, and keep Numba and Triton from giving simulators in place of kernels.
ENVIRONMENT = {"CUDA_VISIBLE_DEVICES": "", "NUMBA_ENABLE_CUDASIM": "0", "TRITON_INTERPRET": "0"}
MARKS_OF_A_PROJECT = ".git", "pyproject.toml", "setup.py"
NOT_THE_USERS = Path(__file__).parents[3], Path(sysconfig.get_path("stdlib"))
INSTALLED = re.compile(r"(^|/)(site|dist)-packages/")
MAKE_KERNELS = {*RAW, "jit", "autotune", "heuristics", "constexpr"}
ADD_ITEMS = {"append", "extend", "insert", "update"}
IMPORTS = ast.Import, ast.ImportFrom
LONGEST_ERROR = 200
NO_GPU = "there is no GPU"  # the message of an error that a stand-in raises


class FailedStatement(NamedTuple):
    """A statement at the top level of a module, which raised an exception."""

    file: Path
    statement: ast.stmt
    error: BaseException

    @property
    def is_an_import(self) -> bool:
        return isinstance(self.statement, IMPORTS)

    @property
    def missing_package(self) -> str:
        is_missing = isinstance(self.error, ModuleNotFoundError)
        return (getattr(self.error, "name", None) or "").partition(".")[0] * is_missing

    def __str__(self) -> str:
        # Numba's error for that has only advice on installing a driver.
        needs_a_gpu = type(self.error).__name__ == "CudaSupportError" or self.error.args == (
            NO_GPU,
        )
        what = "needs a GPU" if needs_a_gpu else f"raised {one_line(self.error)}"
        return f"{paths.shown(self.file)}:{self.statement.lineno} {what}"


class TolerantImport(MetaPathFinder):
    """Imports one file. As a finder, it also loads the other modules of the same project."""

    def __init__(self, file: PythonFile) -> None:
        self.file, self.failures = file, list[FailedStatement]()
        self.opened = list[str]()  # the files of CUDA C++ that the program has read
        self._package = _outermost_package(file)
        above = file.path.parents
        self._project = next((folder for folder in above if _is_a_project(folder)), above[0])

    def run(self) -> ModuleType:
        path = self.file.path
        root = (self._package or path).parent
        sys.argv = [str(path)]
        sys.addaudithook(self._note_opened)
        sys.path[:] = map(str, [root, *sys.path, path.parent, self._project, Path.cwd()])
        name = ".".join([*path.parent.relative_to(root).parts, path.stem.replace(".", "_")])
        package = name.rpartition(".")[0]
        if package:
            import_module(package)
        module = sys.modules.get(name.removesuffix(".__init__"))
        if module and getattr(module, "__file__", None) == str(path):
            return module
        name += "_" * bool(module)  # a file such as random.py must not replace that module
        spec = spec_from_file_location(name, path, loader=_Loader(name, str(path), self))
        assert spec
        sys.modules[name] = module = module_from_spec(spec)
        self.execute(module)
        return module

    def cause_of(self, code: ast.AST) -> FailedStatement | None:
        """The first failure that left something unset which this code needs, or is the code."""
        needed = _with_what_they_need(free_names(code), self.file.tree.body)
        holds = {code, *self.file.ancestors(code)}
        failed_here = (f for f in self.failures if f.file == self.file.path)
        for failure in failed_here:
            unset = needed & bound_names(failure.statement)
            if unset or failure.statement in holds:
                # If it imports the name from another of the user's modules, the cause is there.
                deeper = (f for f in self.failures if unset & bound_names(f.statement))
                return next(deeper, failure)
        return None

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = None if name in sys.builtin_module_names else PathFinder.find_spec(name, path)
        if spec and isinstance(spec.loader, SourceFileLoader) and self._is_own(spec.loader.path):
            spec.loader = _Loader(name, spec.loader.path, self)
            return spec
        return None

    def execute(self, module: ModuleType) -> None:
        path = Path(module.__file__ or "")
        try:
            file = self.file if path == self.file.path else PythonFile(path, paths.shown(path))
        except BadInput as error:
            raise ImportError(str(error)) from None
        flags, wanted = 0, None
        for statement in file.tree.body:
            for part in _one_name_each(statement) if wanted is None or statement in wanted else ():
                try:
                    code = compile(ast.Module([part], []), str(path), "exec", flags, True)
                    flags |= code.co_flags if _is_from_future(part) else 0
                    exec(code, vars(module))
                except (Exception, SystemExit) as error:
                    self.failures.append(failure := FailedStatement(path, part, error))
                    if wanted is None and not failure.is_an_import:
                        wanted = _definitions(file)
                os.environ.update(ENVIRONMENT)

    def _note_opened(self, event: str, arguments: tuple[object, ...]) -> None:
        if event == "open" and isinstance(name := arguments[0], str | Path):
            file = os.path.abspath(name)
            self.opened += [file] * (is_code(Path(file)) and file not in self.opened)

    def _is_own(self, file: str) -> bool:
        path = Path(file)
        if self._package and path.is_relative_to(self._package):
            return True
        if INSTALLED.search(file) or any(map(path.is_relative_to, NOT_THE_USERS)):
            return False
        return path.is_relative_to(self._project)


class _Loader(SourceFileLoader):
    """Python's own loader in all else, so that a module can still read its package's files."""

    def __init__(self, name: str, path: str, importer: TolerantImport) -> None:
        super().__init__(name, path)
        self._importer = importer

    def exec_module(self, module: ModuleType) -> None:
        self._importer.execute(module)


def one_line(error: BaseException, message: str = "") -> str:
    """The error's type, and the first line of its message or of this one."""
    said = next(filter(str.strip, (message or str(error)).splitlines()), "").strip().rstrip(".:")
    return shorten(type(error).__name__ + f": {said}" * bool(said), LONGEST_ERROR)


def _is_a_project(folder: Path) -> bool:
    return any(os.path.exists(folder / mark) for mark in MARKS_OF_A_PROJECT)


def _outermost_package(file: PythonFile) -> Path | None:
    """A package need not have an __init__.py, so the file's relative imports count too."""
    dots = max((node.level for node in file.nodes if isinstance(node, ast.ImportFrom)), default=0)
    outermost = None
    for level, folder in enumerate(file.path.parents, 1):
        is_marked = os.path.isfile(folder / "__init__.py")
        if folder.name and "." not in folder.name and (is_marked or level <= dots):
            outermost = folder
        elif not folder.name.isidentifier() or _is_a_project(folder):
            break
    return outermost


def _is_from_future(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.ImportFrom) and statement.module == "__future__"


def _one_name_each(statement: ast.stmt) -> Iterator[ast.stmt]:
    """`import torch, numba` as two statements, so that the second is run if the first fails."""
    if not isinstance(statement, IMPORTS):
        yield statement
        return
    for name in statement.names:
        (part := copy(statement)).names = [name]
        yield part


def _definitions(file: PythonFile) -> set[ast.stmt]:
    """The statements that make kernels, those that they need, and those that can do no harm."""
    body = file.tree.body
    holders = {
        n for code in (*file.gpu_functions, *file.raw_calls) for n in (code, *file.ancestors(code))
    }
    factories = MAKE_KERNELS.union(*(bound_names(s) for s in body if _is_a_factory(s, file)))
    chosen = set[ast.stmt]()
    for statement in body:
        calls = [node for node in ast.walk(statement) if isinstance(node, ast.Call)]
        called = {file.full_name(call).rpartition(".")[2] for call in calls}
        is_plain = not calls and isinstance(statement, ast.Assign | ast.AnnAssign)
        makes_kernels = statement in holders or (called & factories and _changed(statement))
        if makes_kernels or is_plain or isinstance(statement, (*SCOPES, *IMPORTS)):
            chosen.add(statement)
    makers = (s for s in chosen if not isinstance(s, SCOPES))
    code = *makers, *file.gpu_functions, *file.raw_calls, *file.kernel_strings
    needed = _with_what_they_need({"sys.path"}.union(*map(free_names, code)), body)
    return chosen | {statement for statement in body if _changed(statement) & needed}


def _is_a_factory(statement: ast.stmt, file: PythonFile) -> bool:
    inner = *file.gpu_functions, *file.raw_calls
    return isinstance(statement, SCOPES) and any(statement in file.ancestors(n) for n in inner)


def _with_what_they_need(names: set[str], body: Sequence[ast.stmt]) -> set[str]:
    uses, before = [(_changed(statement), free_names(statement)) for statement in body], None
    while names != before:
        before, names = names, names.union(*(read for changed, read in uses if changed & names))
    return names


def _changed(statement: ast.stmt) -> set[str]:
    """The variables that it sets, and the lists and dictionaries that it adds to."""
    names = bound_names(statement)
    for node in () if isinstance(statement, SCOPES) else ast.walk(statement):
        match node:
            case ast.Call(func=ast.Attribute(value=owner, attr=method)) if method in ADD_ITEMS:
                names.add(ast.unparse(owner))
            case ast.Subscript(value=ast.Name(id=name), ctx=ast.Store()):
                names.add(name)
    return names

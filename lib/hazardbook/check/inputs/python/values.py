"""Working out the values in code that the import did not run, such as the block of a launch.

A variable is known only if its function or module sets it exactly once, from known values.
"""

import ast
from collections.abc import Callable, Sequence
from copy import copy
from functools import partial
from types import ModuleType
from typing import Any

from hazardbook.check.inputs.python import syntax
from hazardbook.check.inputs.python.syntax import PythonFile

# The functions and methods that may be called. None of them does more than give a value.
CALLABLE = {
    *("abs", "bool", "cdiv", "ceil", "constexpr", "int", "len", "list", "max", "min", "tuple"),
    *("Template", "dedent", "format", "join", "replace", "str", "strip", "substitute"),
    *("next_power_of_2", *syntax.RAW),
}
MAKE_IT = "make the kernel at the top level of a file, or pass it to check() in Python"


class UnknownValue(Exception):
    """Only the running program has this value. The message is the code that stands for it."""

    @property
    def reason(self) -> str:
        """For skipping a kernel that needs it."""
        return f"{self} is known only when the program runs. To have it checked, {MAKE_IT}"


class ValueFinder:
    """Gives the values of a file's expressions.

    With `as_imported`, a global variable has the value that the import left in it. Without, only
    its definition counts, so that the default of a command's option is not taken for a constant.
    """

    def __init__(self, file: PythonFile, module: ModuleType, *, as_imported: bool = False) -> None:
        self._file, self._globals, self._as_imported = file, vars(module), as_imported
        shared = (node for node in file.nodes if isinstance(node, ast.Global | ast.Nonlocal))
        self._set_elsewhere = {name for node in shared for name in node.names}
        self._known: dict[ast.AST, Any] = {}
        self._underway = set[ast.AST]()

    def value(self, node: ast.expr) -> Any:
        for call in (each for each in ast.walk(node) if isinstance(each, ast.Call)):
            if self._file.full_name(call).rpartition(".")[2] not in CALLABLE:
                raise UnknownValue(ast.unparse(call.func) + "(...)")
        variables = self._variables(node)
        try:
            return eval(compile(ast.Expression(node), self._file.path, "eval"), variables)
        except Exception:
            raise UnknownValue(ast.unparse(node)) from None

    def define(self, function: ast.FunctionDef, decorators: Sequence[ast.expr]) -> Any:
        """Runs one `def` by itself, with these decorators. It raises whatever they raise."""
        alone = copy(function)
        alone.decorator_list = list(decorators)
        return self._run(alone, function.name, self._variables(alone, function))

    def _variables(self, code: ast.AST, place: ast.AST | None = None) -> dict[str, Any]:
        used = {name: self._variable(name, place or code) for name in syntax.free_names(code)}
        return self._globals | used

    def _variable(self, name: str, user: ast.AST) -> Any:
        functions = ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.Module
        for scope in (each for each in self._file.ancestors(user) if isinstance(each, functions)):
            setters = [n for n in syntax.in_scope(scope) if syntax.name_bound_by(n) == name]
            if scope is self._file.tree and name in self._globals:
                is_assigned = any(isinstance(setter, ast.Name) for setter in setters)
                is_a_module = isinstance(self._globals[name], ModuleType)
                if self._as_imported or is_a_module or not is_assigned:
                    return self._globals[name]
            if len(setters) == 1 and name not in self._set_elsewhere:
                return self._once(setters[0], name, partial(self._set_by, setters[0], name))
            if setters:
                break
        raise UnknownValue(name)

    def _once(self, setter: ast.AST, name: str, work_out: Callable[[], Any]) -> Any:
        if setter in self._underway:  # it is defined by means of itself
            raise UnknownValue(name)
        if setter not in self._known:
            self._underway.add(setter)
            try:
                self._known[setter] = work_out()
            except UnknownValue:
                raise
            except Exception:
                raise UnknownValue(name) from None
            finally:
                self._underway.remove(setter)
        return self._known[setter]

    def _set_by(self, setter: ast.AST, name: str) -> Any:
        if isinstance(setter, ast.FunctionDef):
            return self.define(setter, setter.decorator_list)
        match parent := self._file.parents[setter]:
            case ast.Import() | ast.ImportFrom():
                return self._run(parent, name, dict(self._globals))
            case ast.Assign(value=value) | ast.AnnAssign(value=ast.expr() as value):
                return self.value(value)
            case ast.Tuple(elts=targets) if isinstance(setter, ast.Name):
                if isinstance(assignment := self._file.parents[parent], ast.Assign):
                    return dict(zip(targets, self.value(assignment.value), strict=True))[setter]
        raise UnknownValue(name)

    def _run(self, statement: ast.stmt, name: str, variables: dict[str, Any]) -> Any:
        exec(compile(ast.Module([statement], []), self._file.path, "exec"), variables)
        return variables[name]

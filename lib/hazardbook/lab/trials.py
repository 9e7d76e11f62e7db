"""Reading a case's trials without importing them, so that a replay needs no GPU library."""

import ast
import importlib
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from inspect import Parameter
from pathlib import Path
from typing import Any

from hazardbook.errors import BadInput


@dataclass(frozen=True)
class Trial:
    """A function that a sweep runs at each point, with the options of its `@rig.trial(...)`.

    A function of the case's trials.py is given by its name, and one in a cell by itself.
    """

    function: str | Callable[..., Any]
    needs: Sequence[str] = ("gpu",)
    fresh: bool = False
    timeout: float = 120
    arm: str = ""
    prepare: str = ""
    alone: bool = True
    job: Callable[..., Any] | None = None  # what the worker calls, if that is not `function` itself
    warm_up: Callable[[], object] | None = None  # the worker calls it before the card is locked

    def __post_init__(self) -> None:
        if isinstance(self.needs, str):
            raise BadInput(f"a trial's needs must be a list: needs=[{self.needs!r}]")

    @classmethod
    def of(cls, trial: "Trial | Callable[..., Any]") -> "Trial":
        trial = getattr(trial, "stands_for", trial)
        return trial if isinstance(trial, Trial) else cls(trial, **getattr(trial, "declared", {}))

    @property
    def name(self) -> str:
        if isinstance(self.function, str):
            return self.function
        return getattr(self.function, "__name__", "")

    @property
    def uses_gpu(self) -> bool:
        return any(need == "gpu" or need.startswith("sm_") for need in self.needs)

    @property
    def cell_source(self) -> str:
        return "" if isinstance(self.function, str) else inspect.getsource(self.function)


class TrialsModule:
    """`lab.trials`: it reads a trials.py again at each use. In a worker it is the real module."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def __dir__(self) -> list[str]:
        return [node.name for _, node in _definitions(self._path) if not node.name.startswith("_")]

    def __repr__(self) -> str:
        return f"<kernels/{self._path.parent.name}/trials.py, with {', '.join(dir(self))}>"

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_"):
            raise AttributeError(name)
        for trial, definition in _definitions(self._path):
            if trial.function == name:
                return _stand_in(trial, definition, self._path)
        file = f"{self._path.parent.name}/trials.py"
        raise BadInput(f"{file} has no function {name!r}, or its @trial arguments are not literals")

    def __reduce__(self) -> tuple[Callable[[str], Any], tuple[str]]:
        return importlib.import_module, ("trials",)


class _SourceText(str):
    """An annotation or a default value, which a signature shows as it was written."""

    def __repr__(self) -> str:
        return str(self)


def _stand_in(trial: Trial, definition: ast.FunctionDef, path: Path) -> Callable[..., Any]:
    """A function with the trial's docstring, arguments and source, for `help` and Shift-Tab.

    It also has the trial's options as attributes, as in `trials.scan.needs`.
    """
    name, line = definition.name, first_line(definition)

    def stand_in(*_: object, **__: object) -> None:
        raise BadInput(f'{name} runs only in a worker: call lab.sweep("name", trials.{name}, ...)')

    stand_in.__code__ = stand_in.__code__.replace(co_filename=str(path), co_firstlineno=line)
    stand_in.__name__ = stand_in.__qualname__ = name
    stand_in.__module__, stand_in.__doc__ = "trials", ast.get_docstring(definition)
    stand_in.__annotations__ = {}
    vars(stand_in).update(vars(trial), stands_for=trial, __signature__=_signature(definition))
    return stand_in


def first_line(definition: ast.FunctionDef) -> int:
    """The line of its first decorator, if it has one. That is where Python says it starts."""
    return min([definition.lineno, *(decorator.lineno for decorator in definition.decorator_list)])


def _signature(definition: ast.FunctionDef) -> inspect.Signature:
    def text(node: ast.expr | None) -> object:
        return _SourceText(ast.unparse(node)) if node else Parameter.empty

    given = definition.args
    positional = [*given.posonlyargs, *given.args]
    defaults = dict(zip(positional[::-1], given.defaults[::-1], strict=False))
    defaults |= {a: d for a, d in zip(given.kwonlyargs, given.kw_defaults, strict=True) if d}
    kinds = {
        Parameter.POSITIONAL_ONLY: given.posonlyargs,
        Parameter.POSITIONAL_OR_KEYWORD: given.args,
        Parameter.VAR_POSITIONAL: [given.vararg] if given.vararg else [],
        Parameter.KEYWORD_ONLY: given.kwonlyargs,
        Parameter.VAR_KEYWORD: [given.kwarg] if given.kwarg else [],
    }
    parameters = [
        Parameter(a.arg, kind, default=text(defaults.get(a)), annotation=text(a.annotation))
        for kind, arguments in kinds.items()
        for a in arguments
    ]
    return inspect.Signature(parameters, return_annotation=text(definition.returns))


def arms(path: Path) -> list[tuple[Trial, str]]:
    """The trials that an export runs, each with its docstring."""
    return [(trial, about) for trial, about in declared(path) if trial.arm]


def declared(path: Path) -> list[tuple[Trial, str]]:
    """Each function as its `@rig.trial(...)` declares it, with its docstring."""
    return [(trial, ast.get_docstring(node) or node.name) for trial, node in _definitions(path)]


def _definitions(path: Path) -> list[tuple[Trial, ast.FunctionDef]]:
    where = f"{path.parent.name}/{path.name}"
    try:
        body = ast.parse(path.read_bytes()).body
    except SyntaxError as error:
        raise BadInput(f"{where}:{error.lineno}: {error.msg}") from None
    constants = {ast.unparse(n.targets[0]): n.value for n in body if isinstance(n, ast.Assign)}
    found = []
    for function in (node for node in body if isinstance(node, ast.FunctionDef)):
        options = {
            str(keyword.arg): constants.get(ast.unparse(keyword.value), keyword.value)
            for decorator in function.decorator_list
            if isinstance(decorator, ast.Call) and ast.unparse(decorator.func).endswith("trial")
            for keyword in decorator.keywords
        }
        try:
            trial = Trial(function.name, **{k: ast.literal_eval(v) for k, v in options.items()})
        except (ValueError, TypeError):
            continue  # it can still be a helper
        found.append((trial, function))
    return found

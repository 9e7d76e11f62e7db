"""Naming a trial without importing it, so that a replay needs no GPU library."""

import ast
import importlib
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hazardbook.errors import BadInput


@dataclass(frozen=True)
class Trial:
    """A function of a case's trials.py (by name), or one written in a notebook's cell."""

    function: str | Callable[..., Any]
    needs: Sequence[str] = ("gpu",)
    fresh: bool = False
    timeout: float = 120
    arm: str = ""
    prepare: str = ""

    def __post_init__(self) -> None:
        if isinstance(self.needs, str):
            raise BadInput(f"a trial's needs must be a list: needs=[{self.needs!r}]")

    @classmethod
    def of(cls, trial: "Trial | Callable[..., Any]") -> "Trial":
        return trial if isinstance(trial, Trial) else cls(trial, **getattr(trial, "declared", {}))

    @property
    def uses_gpu(self) -> bool:
        return any(need == "gpu" or need.startswith("sm_") for need in self.needs)

    @property
    def cell_source(self) -> str:
        return "" if isinstance(self.function, str) else inspect.getsource(self.function)


class Trials:
    """Stands for a trials.py, read afresh at each use. In a worker it becomes the real module."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def __getattr__(self, name: str) -> Trial:
        if name.startswith("_"):
            raise AttributeError(name)
        for function in functions(self._path):
            if function.name == name:
                return Trial(name, **_declared(function))
        raise BadInput(f"{self._path.parent.name}/trials.py has no function {name!r}")

    def __reduce__(self) -> tuple[Callable[[str], Any], tuple[str]]:
        return importlib.import_module, ("trials",)


def arms(path: Path) -> list[tuple[Trial, str]]:
    """The trials that are declared as arms, each with its docstring."""
    return [
        (Trial(function.name, **declared), ast.get_docstring(function) or function.name)
        for function in functions(path)
        if (declared := _declared(function)).get("arm")
    ]


def functions(path: Path) -> list[ast.FunctionDef]:
    try:
        module = ast.parse(path.read_bytes())
    except SyntaxError as error:
        raise BadInput(f"{path.parent.name}/{path.name}:{error.lineno}: {error.msg}") from None
    return [node for node in module.body if isinstance(node, ast.FunctionDef)]


def _declared(function: ast.FunctionDef) -> dict[str, Any]:
    """The arguments of the function's `@rig.trial(...)`."""
    return {
        str(keyword.arg): ast.literal_eval(keyword.value)
        for decorator in function.decorator_list
        if isinstance(decorator, ast.Call) and ast.unparse(decorator.func).endswith("trial")
        for keyword in decorator.keywords
    }

"""Reading the launches that a Python file makes, such as `scan[blocks, 256](x)`."""

import ast
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import takewhile
from numbers import Integral
from typing import Any, NamedTuple

from hazardbook.check.inputs.python.syntax import PythonFile, name_bound_by
from hazardbook.check.inputs.python.values import UnknownValue, ValueFinder
from hazardbook.check.settings import is_possible
from hazardbook.launches import KnownLaunch

UNKNOWN = object()  # stands for a value that only the running program has
SHAPES = "grid", "block"
Values = dict[int | str, Any]  # by position, or by keyword


class PythonLaunch(NamedTuple):
    """One use of a kernel in the file. Nothing is known of a use that is not a plain launch."""

    place: str
    brackets: tuple[Any, ...]  # what is in the square brackets, if there are any
    arguments: Values
    is_whole: bool = False  # whether an argument that is not listed is known to be left out

    def of_numba(self) -> KnownLaunch:
        if len(self.brackets) < 2:
            return self._known(UNKNOWN, UNKNOWN, UNKNOWN)
        grid, block, *stream_and_shared = self.brackets
        return self._known(grid, block, stream_and_shared[1] if stream_and_shared[1:] else 0)

    def of_triton(self) -> KnownLaunch:
        """Its block is in its PTX."""
        return self._known(self.brackets, UNKNOWN, UNKNOWN)

    def of_cupy(self) -> KnownLaunch:
        given = [self.arguments.get(n, self.arguments.get(name)) for n, name in enumerate(SHAPES)]
        grid, block = (each if isinstance(each, tuple) else UNKNOWN for each in given)
        is_plain = self.is_whole and block is not UNKNOWN
        return self._known(grid, block, self.arguments.get("shared_mem", 0 if is_plain else None))

    def _known(self, grid: Any, block: Any, shared: Any) -> KnownLaunch:
        size = int(shared) if isinstance(shared, Integral) and int(shared) >= 0 else None
        return KnownLaunch("read", self.place, _shape(grid, "grid"), _shape(block, "block"), size)


class LaunchReader:
    """Finds the launches of a file's kernels by the names of the variables that hold them."""

    def __init__(self, file: PythonFile, values: ValueFinder) -> None:
        self._file, self._values = file, values
        self._times_set = Counter(map(name_bound_by, file.nodes))

    def of_function(self, name: str) -> list[PythonLaunch]:
        """Those of a Numba or a Triton kernel."""
        launches = []
        for use in self._uses(name):
            launch, indexed = self._at(use), self._file.parents[use]
            if isinstance(indexed, ast.Subscript) and indexed.value is use:
                launch = launch._replace(brackets=(UNKNOWN,))
                # Otherwise it may be the launch of another kernel.
                if self._times_set[name] == 1 and isinstance(use, ast.Name):
                    launch = launch._replace(brackets=self._items(indexed.slice))
                    launch = self._with_arguments(launch, indexed)
            launches.append(launch)
        return launches

    def of_raw_kernel(self, name: str) -> list[PythonLaunch]:
        """Those of the CuPy kernel that `RawKernel(code, name)` or `get_function(name)` gives."""
        uses = list[ast.expr]()
        named = (n for n in self._file.nodes if isinstance(n, ast.Constant) and n.value == name)
        for string in named:
            calls = (each for each in self._file.ancestors(string) if isinstance(each, ast.Call))
            match self._file.parents[maker := next(calls, string)]:
                case ast.Assign(targets=[ast.Name(id=variable)]) if self._times_set[variable] == 1:
                    uses += self._uses(variable)
                case _:
                    uses.append(maker)
        return [self._with_arguments(self._at(use), use) for use in uses]

    def _at(self, use: ast.expr) -> PythonLaunch:
        return PythonLaunch(f"{self._file.path.name}:{use.lineno}", (), {})

    def _uses(self, name: str) -> Iterator[ast.expr]:
        """A kernel that is defined in a class is used as an attribute."""
        for node in self._file.nodes:
            if isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Load):
                yield from [node] * (name == (node.id if isinstance(node, ast.Name) else node.attr))

    def _with_arguments(self, launch: PythonLaunch, called: ast.expr) -> PythonLaunch:
        call = self._file.parents[called]
        if not (isinstance(call, ast.Call) and call.func is called):
            return launch
        plain = takewhile(lambda each: not isinstance(each, ast.Starred), call.args)
        arguments: Values = dict(enumerate(map(self._value, plain)))
        arguments |= {each.arg: self._value(each.value) for each in call.keywords if each.arg}
        is_whole = len(arguments) == len(call.args) + len(call.keywords)
        return launch._replace(arguments=arguments, is_whole=is_whole)

    def _items(self, index: ast.expr) -> tuple[Any, ...]:
        """Of a tuple that is written out, one item can be known though another is not."""
        if isinstance(index, ast.Tuple) and not any(isinstance(e, ast.Starred) for e in index.elts):
            return tuple(map(self._value, index.elts))
        return whole if isinstance(whole := self._value(index), tuple) else (UNKNOWN,)

    def _value(self, node: ast.expr) -> Any:
        with suppress(UnknownValue):
            return self._values.value(node)
        return UNKNOWN


def _shape(value: Any, part: str) -> tuple[int, ...] | None:
    sides = list(value) if isinstance(value, tuple | list) else [value]
    if not (1 <= len(sides) <= 3 and all(isinstance(side, Integral) for side in sides)):
        return None
    shape = (*map(int, sides), 1, 1)[:3]
    return shape if is_possible(part, shape) else None

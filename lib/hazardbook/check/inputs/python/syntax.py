"""The GPU code that a Python file's text shows, without running any of it.

An import does not reach a kernel that is inside a function, or after a line that failed. The text
is then the only sign of that kernel, and so it is what keeps the kernel from being passed over.
"""

import ast
import builtins
import inspect
import re
import warnings
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from types import FunctionType

from hazardbook.check.inputs.source import LARGEST_SOURCE, refuse_over
from hazardbook.errors import BadInput

# For each library: the decorator of its kernels, and something that only its GPU code uses.
SIGNS = {
    "numba": (r"cuda\.jit", r"numba\.cuda\.(threadIdx|blockIdx|grid|syncthreads)"),
    "triton": (r"(triton|triton\.runtime|gluon)\.jit", r"triton\.language\.program_id"),
    "cupyx": (r"jit\.rawkernel", r"cupyx\.jit\.threadIdx"),
}
RAW = "RawKernel", "RawModule"
# These write a kernel around the user's code. Numba's do so only with target="cuda".
GENERATOR = re.compile(r".*\.(ElementwiseKernel|ReductionKernel|cuda\.[rR]educe)|cupy\.fuse")
VECTORIZER = re.compile(r"numba\.(gu)?vectorize")
KERNEL_IN_CPP = re.compile(r"(\b__global__\s[^;.]*?\bvoid\b|\bvoid\s+__global__\b)[^;(]*\(")
SCOPES = ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.ClassDef


class PythonFile:
    """A file's syntax tree, and the places in it that define kernels."""

    def __init__(self, path: Path, name: str) -> None:
        refuse_over(path.stat().st_size, LARGEST_SOURCE, name)
        self.path, self.name = path, name
        try:
            with warnings.catch_warnings(action="ignore"):
                self.tree = ast.parse(path.read_bytes(), str(path))
        except (SyntaxError, ValueError, RecursionError) as error:
            raise BadInput(f"{name} is not valid Python: {error}") from None
        self.nodes = sorted(ast.walk(self.tree), key=lambda node: getattr(node, "lineno", 0))
        self.parents = {child: node for node in self.nodes for child in ast.iter_child_nodes(node)}

    def ancestors(self, node: ast.AST) -> Iterator[ast.AST]:
        while node in self.parents:
            yield (node := self.parents[node])

    def full_name(self, node: ast.AST) -> str:
        """Such as numba.cuda.jit for `cuda.jit(device=True)`, whatever names the imports gave."""
        match node:
            case ast.Call(func=called):
                return self.full_name(called)
            case ast.Attribute(value=owner, attr=name):
                return f"{self.full_name(owner)}.{name}"
            case ast.Name(id=name):
                return self._imported.get(name, name)
        return ""

    def is_jit(self, decorator: ast.expr, library: str) -> bool:
        return bool(re.search(rf"(^|\.){SIGNS[library][0]}$", self.full_name(decorator)))

    @cached_property
    def gpu_functions(self) -> dict[ast.FunctionDef, str]:
        """Kernels and device functions, each with its library."""
        functions = [node for node in self.nodes if isinstance(node, ast.FunctionDef)]
        found = {}
        for function in functions:
            own = (n for n in in_scope(function) if isinstance(n, ast.Attribute | ast.Name))
            used = set(map(self.full_name, own))
            for library, (_, sign) in SIGNS.items():
                is_decorated = any(self.is_jit(d, library) for d in function.decorator_list)
                if is_decorated or any(re.fullmatch(sign, name) for name in used):
                    found[function] = library
        return found

    @cached_property
    def raw_calls(self) -> list[ast.Call]:
        """The calls of `cupy.RawKernel` and `cupy.RawModule`."""
        calls = (node for node in self.nodes if isinstance(node, ast.Call))
        direct = (call for call in calls if not isinstance(call.func, ast.Call))
        return [call for call in direct if self.full_name(call).rpartition(".")[2] in RAW]

    @cached_property
    def kernel_strings(self) -> list[ast.expr]:
        """The strings that define a kernel in CUDA C++. A docstring is not one of them."""
        strings = (node for node in self.nodes if isinstance(node, ast.Constant | ast.JoinedStr))
        return [
            node
            for node in strings
            if not isinstance(self.parents[node], ast.Expr | ast.JoinedStr)
            and KERNEL_IN_CPP.search(text := as_written(node))
            and "{" in text
        ]

    @cached_property
    def generated_kernels(self) -> list[ast.expr]:
        """The uses of `cupy.ElementwiseKernel`, `numba.vectorize` and the like."""
        names = (node for node in self.nodes if isinstance(node, ast.Attribute | ast.Name))
        return [
            node
            for node in names
            if GENERATOR.fullmatch(name := self.full_name(node))
            or (VECTORIZER.fullmatch(name) and "target='cuda'" in ast.unparse(self.parents[node]))
        ]

    @property
    def has_kernels(self) -> bool:
        may_be_kernels = (f for f in self.gpu_functions if not is_device_function(f))
        return bool(self.raw_calls or self.kernel_strings or any(may_be_kernels))

    @cached_property
    def _imported(self) -> dict[str, str]:
        names = dict[str, str]()
        for node in self.nodes:
            if isinstance(node, ast.ImportFrom):
                names |= {a.asname or a.name: f"{node.module or ''}.{a.name}" for a in node.names}
            elif isinstance(node, ast.Import):
                names |= {each.asname: each.name for each in node.names if each.asname}
        return names


def as_written(string: ast.expr) -> str:
    """The text of a string literal. A field of an f-string is shown as the word FIELD."""
    if isinstance(string, ast.JoinedStr):
        return "".join(
            as_written(p) if isinstance(p, ast.Constant) else "FIELD" for p in string.values
        )
    return (
        string.value if isinstance(string, ast.Constant) and isinstance(string.value, str) else ""
    )


def is_device_function(function: ast.FunctionDef) -> bool:
    """Whether its own text shows that it cannot be launched."""
    results = (node.value for node in in_scope(function) if isinstance(node, ast.Return))
    return any("device=True" in ast.unparse(each) for each in function.decorator_list) or any(
        each and ast.unparse(each) != "None" for each in results
    )


def in_scope(scope: ast.AST) -> Iterator[ast.AST]:
    """The nodes of a function, class or module, without the insides of those that it holds."""
    waiting = list(ast.iter_child_nodes(scope))
    for node in waiting:  # which grows
        yield node
        if not isinstance(node, SCOPES):
            waiting += ast.iter_child_nodes(node)


def name_bound_by(node: ast.AST) -> str | None:
    match node:
        case ast.Name(id=name, ctx=ast.Store()) | ast.arg(arg=name):
            return name
        case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name) | ast.ClassDef(name=name):
            return name
        case ast.alias():
            return node.asname or node.name.partition(".")[0]
    return None


def bound_names(statement: ast.stmt) -> set[str]:
    """The variables that a statement sets, in the scope that it is in."""
    nodes = [statement] if isinstance(statement, SCOPES) else in_scope(statement)
    return set(filter(None, map(name_bound_by, nodes)))


def free_names(node: ast.AST) -> set[str]:
    """The variables that some code reads and does not set itself, apart from the built-in ones."""
    nodes = list(ast.walk(node))
    read = {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Load)}
    return read.difference(map(name_bound_by, nodes), dir(builtins))


def definition_of(function: FunctionType) -> ast.FunctionDef:
    """Raises OSError if the function's source cannot be had."""
    text = inspect.getsource(function.__code__)
    tree = ast.parse(f"if True:\n{text}" if text[0].isspace() else text)
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef):
            return node
    raise OSError(f"{function.__name__} is not defined by def")

"""A top-level statement of a Python file, as its author wrote it, with the names that it uses."""

import ast
import copy
import re
import symtable
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

DEFINITIONS = ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef
PLAIN_DECORATOR = re.compile(r"(\w+\.)?(cache|lru_cache|contextmanager)\b")


@dataclass(frozen=True, eq=False)
class PyStatement:
    """Its text includes the comments just above it. An import imports one name."""

    module: str
    text: str

    @cached_property
    def node(self) -> ast.stmt:
        (node,) = ast.parse(self.text).body
        return node

    @property
    def is_import(self) -> bool:
        return isinstance(self.node, ast.Import | ast.ImportFrom)

    @property
    def is_the_rigs(self) -> bool:
        return self.module.startswith("hazardbook.")

    @cached_property
    def defines(self) -> list[str]:
        """The global names that it defines. There are none if it is run for its effect."""
        match self.node:
            case ast.Import(names=[alias]) | ast.ImportFrom(names=[alias]):
                return [_bound_by(alias)]
            case ast.Assign() | ast.AnnAssign():
                targets = getattr(self.node, "targets", None) or [vars(self.node)["target"]]
                parts = [part for target in targets for part in ast.walk(target)]
                if not any(isinstance(part, ast.Attribute | ast.Subscript) for part in parts):
                    return [part.id for part in parts if isinstance(part, ast.Name)]
        return [self.node.name] if isinstance(self.node, DEFINITIONS) else []

    @cached_property
    def bindings(self) -> Counter[str]:
        """How many times each name is given a value, in any of the statement's scopes."""
        return Counter(filter(None, map(_bound_by, ast.walk(self.node))))

    @cached_property
    def uses(self) -> set[str]:
        """The global and built-in names that it reads."""
        return {
            symbol.get_name()
            for scope in _scopes(symtable.symtable(self.text, self.module, "exec"))
            for symbol in scope.get_symbols()
            if symbol.is_referenced() and (symbol.is_global() or scope.get_type() != "function")
        }

    @property
    def is_plain_definition(self) -> bool:
        """Is it a function or a class, with no decorator that could call it or alter its calls?"""
        return isinstance(self.node, DEFINITIONS) and all(
            PLAIN_DECORATOR.match(ast.unparse(each)) for each in self.node.decorator_list
        )

    @property
    def uses_at_once(self) -> set[str]:
        """The names that must be defined above it. A function's body is run later."""
        if not self.is_plain_definition:
            return self.uses
        outline = copy.deepcopy(self.node)
        for function in ast.walk(outline):
            if isinstance(function, ast.FunctionDef):
                function.body = [ast.Pass()]
        return PyStatement(self.module, ast.unparse(outline)).uses


def needed_for(names: Iterable[str], statements: Sequence[PyStatement]) -> list[PyStatement]:
    """The statements that define these names, and all that those use, in their order."""
    wanted = set(names)
    while True:
        found = [each for each in statements if wanted.intersection(each.defines)]
        if (more := wanted.union(*(each.uses for each in found))) == wanted:
            return found
        wanted = more


def start_of(node: ast.stmt, lines: Sequence[str]) -> int:
    """The index of the statement's first line, counting its decorators and the comments above."""
    start = min(each.lineno for each in (node, *getattr(node, "decorator_list", ()))) - 1
    while start and _is_comment(lines[start - 1]):
        start -= 1
    return start


def _is_comment(line: str) -> bool:
    """The last line of a kernel's text can start with # too, as in an #endif."""
    return line.lstrip().startswith("#") and '"""' not in line and "'''" not in line


def _scopes(scope: symtable.SymbolTable) -> Iterator[symtable.SymbolTable]:
    yield scope
    for child in scope.get_children():
        yield from _scopes(child)


def _bound_by(node: ast.AST) -> str:
    match node:
        case ast.Name(id=name, ctx=ast.Store() | ast.Del()) | ast.arg(arg=name):
            return name
        case ast.alias():
            return node.asname or node.name.partition(".")[0]
    name = getattr(node, "name", "")  # of a definition, an `except ... as` or a pattern
    return name if isinstance(name, str) else ""

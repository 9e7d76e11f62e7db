"""Cutting a case's files down to what a script reaches. What stays is copied as it stands."""

import ast
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import PurePath

from hazardbook.check.flow import reachable

INCLUDE = re.compile(r'#\s*include\s*["<](?:.*/)?(.+?)[">]')
Import = ast.Import | ast.ImportFrom


@dataclass(frozen=True)
class Statement:
    """A top-level statement, with the blank lines and comments above it."""

    file: str
    node: ast.stmt
    text: str


def trim(files: dict[str, str], script: str, roots: Iterable[str], notebook: str) -> dict[str, str]:
    """Keep the script, the functions of trials.py named in `roots`, and all that these mention.

    Names are matched across files without regard to scope, which errs towards keeping. A kernel's
    file goes only if the notebook or the code that was cut names it, and what stays does not.
    """
    kernels = {name: text for name, text in files.items() if "/" in name or name[-3:] != ".py"}
    python = [s for name, text in files.items() if name not in kernels for s in _split(name, text)]
    wanted, modules = set(roots), {script, "trials.py"}
    kept: list[Statement] = []
    while True:
        candidates = (statement for statement in python if statement.file in modules)
        reached = [s for s in candidates if s.file == script or _is_needed(s, wanted, kept)]
        if reached == kept:
            break
        kept = reached
        wanted |= {name for statement in kept for name in _mentions(statement.node)}
        modules |= {f"{name}.py" for statement in kept for name in imports(statement.node)}

    cut = _named(kernels, [notebook, *_strings(s for s in python if s not in kept)])
    staying = _named(kernels, [*_strings(kept), *(kernels.keys() - cut)])
    return {
        name: text if name in kernels else _joined([s for s in python if s.file == name], kept)
        for name, text in files.items()
        if name in modules | staying
    }


def imports(code: ast.AST) -> Iterator[str]:
    for node in ast.walk(code):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module or ""


def _split(file: str, text: str) -> Iterator[Statement]:
    lines, start = text.split("\n"), 0
    for node in ast.parse(text, file).body:
        end = node.end_lineno or start
        yield Statement(file, node, "".join(f"{line}\n" for line in lines[start:end]))
        start = end


def _is_needed(statement: Statement, wanted: set[str], kept: list[Statement]) -> bool:
    match node := statement.node:
        case ast.Import() | ast.ImportFrom():
            return bool(_used_aliases(node, statement.file, kept))
        case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
            return name in wanted
        case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
            return name in wanted
        case ast.If(test=ast.Compare(left=ast.Name(id="__name__"))):
            return False
    return True


def _used_aliases(node: Import, file: str, kept: list[Statement]) -> list[ast.alias]:
    nodes = (node for s in kept if s.file == file for node in ast.walk(s.node))
    used = {"*", "annotations", *(node.id for node in nodes if isinstance(node, ast.Name))}
    return [alias for alias in node.names if (alias.asname or alias.name).split(".")[0] in used]


def _joined(statements: list[Statement], kept: list[Statement]) -> str:
    parts, gap = [], False
    for statement in statements:
        node, text = statement.node, statement.text
        gap |= text.startswith("\n")  # a group keeps the blank line above it, whoever goes
        if statement in kept:
            if isinstance(node, ast.ImportFrom):
                names = _used_aliases(node, statement.file, kept)
                text = ast.unparse(ast.ImportFrom(node.module, names, node.level)) + "\n"
            parts.append("\n" * (gap and not text.startswith("\n")) + text)
            gap = False
    return "".join(parts).lstrip()


def _mentions(code: ast.AST) -> Iterator[str]:
    for node in ast.walk(code):
        match node:
            case ast.Name(id=name) | ast.Attribute(attr=name) | ast.alias(name=name):
                yield name


def _strings(statements: Iterable[Statement]) -> list[str]:
    nodes = (node for statement in statements for node in ast.walk(statement.node))
    return [str(node.value) for node in nodes if isinstance(node, ast.Constant)]


def _named(kernels: dict[str, str], texts: list[str]) -> set[str]:
    """The files that these texts name, in full or by their stems, and all that those include."""
    named = {
        name for name in kernels for text in texts if name in text or text == PurePath(name).stem
    }

    def included_by(file: str) -> list[str]:
        headers = INCLUDE.findall(kernels[file])
        return [name for name in kernels if PurePath(name).name in headers]

    return reachable(named, included_by)

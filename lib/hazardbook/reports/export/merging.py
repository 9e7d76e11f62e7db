"""Merging a script and the modules that it imports into one file, with only what the script uses.

The statements keep their text. `gemm.launcher` becomes `launcher`, or `gemm_launcher` if that name
is taken. Code whose meaning this could change is refused.
"""

import ast
import builtins
import copy
import re
from collections.abc import Iterator, Mapping, Set
from contextlib import suppress
from typing import NamedTuple

from hazardbook.lab.references import imports, name_mentioned
from hazardbook.reports.export.statements import DEFINITIONS, PyStatement, start_of

# With these, code finds a definition or a file by a name that it works out as it runs.
REFLECTION = {"__import__", "__name__", "eval", "exec", "globals"}
REFLECTIVE_CALLS = {"glob", "import_module", "iterdir", "listdir", "rglob", "sanitize", "scandir"}


class CannotMerge(Exception):
    """The code might not do the same as part of one file."""


class Global(NamedTuple):
    """A top-level name of a module. With an empty name, it is the module itself."""

    module: str
    name: str


def merge(script: str, sources: Mapping[str, str], own: Set[str]) -> list[PyStatement]:
    """The statements of the module `script`, after those that it needs from the other `sources`.

    `own` has the modules and packages that are not installed, and so cannot be left as imports.
    """
    return _Program(script, sources, own).merged()


class _Program:
    def __init__(self, script: str, sources: Mapping[str, str], own: Set[str]) -> None:
        self._script, self._sources, self._own = script, sources, own
        self._is_read: dict[str, bool] = {}  # false while the module's own imports are read
        self._statements: list[PyStatement] = []  # a module's come after those of its imports
        self._definitions: dict[Global, list[PyStatement]] = {}
        self._aliases: dict[Global, Global] = {}
        self._roots: list[PyStatement] = []
        self._read(script)
        for alias in (alias for alias in self._aliases if alias.module == script):
            self._roots += self._definitions.get(self._resolve(alias), ())

    def merged(self) -> list[PyStatement]:
        references: dict[PyStatement, dict[ast.expr, Global]] = {}
        unread = list(self._roots)
        while unread:
            if (statement := unread.pop()) not in references:
                references[statement] = self._references(statement)
                for target in references[statement].values():
                    unread += self._definitions[target]
        kept = {each: references[each] for each in self._statements if each in references}
        names = self._names(kept)
        return [_renamed(each, kept[each], names) for each in kept]

    def _is_ours(self, module: str) -> bool:
        """Our own code is known to merge, so it is spared the refusals."""
        return module == self._script or module.startswith("hazardbook.")

    def _read(self, module: str) -> None:
        if module in self._is_read:
            if not self._is_read[module]:
                raise CannotMerge(f"{module} is part of a circular import")
            return
        self._is_read[module] = False
        statements = [each for each in _split(module, self._sources[module]) if self._stays(each)]
        self._is_read[module] = True
        used = set[str]().union(*(each.uses for each in statements))
        for each in statements:
            for name in each.defines:
                if Global(module, name) in self._aliases:
                    raise CannotMerge(f"{module} both imports and defines {name}")
                self._definitions.setdefault(Global(module, name), []).append(each)
        self._statements += statements
        for each in statements:
            if not each.defines and not self._is_ours(module):
                raise CannotMerge(f"{module} does more than define names as it is imported")
            # An import that nothing uses is there for its effect.
            for_effect = not each.defines or (each.is_import and each.defines[0] not in used)
            if module == self._script or for_effect or self._may_register(each):
                self._roots.append(each)

    def _stays(self, statement: PyStatement) -> bool:
        """Note the statement as an alias, if it only gives a name to something in `sources`."""
        match statement.node:
            case ast.Import(names=[alias]) if alias.asname or "." not in alias.name:
                target = Global(alias.name, "")
            case ast.ImportFrom(module=str(module), names=[alias], level=0) if alias.name != "*":
                is_module = (dotted := f"{module}.{alias.name}") in self._sources
                target = Global(dotted, "") if is_module else Global(module, alias.name)
            case ast.ImportFrom():
                raise CannotMerge(f"{statement.module} has `{statement.text}`")
            case ast.Assign([ast.Name(name)], ast.Attribute(ast.Name(owner), same)) if name == same:
                home = self._aliases.get(Global(statement.module, owner))
                if not home or home.name:
                    return True
                target = Global(home.module, name)
            case _:
                target = Global("", "")
        if target.module not in self._sources:
            if statement.is_import:
                self._require_installed(statement)
            return True
        self._read(target.module)
        self._aliases[Global(statement.module, statement.defines[0])] = target
        return False

    def _require_installed(self, statement: PyStatement) -> None:
        for node in ast.walk(statement.node):
            for name in imports(node):
                is_relative = isinstance(node, ast.ImportFrom) and node.level > 0
                if is_relative or name.partition(".")[0] in self._own:
                    raise CannotMerge(f"{statement.module} imports {name} as a file of its own")

    def _may_register(self, statement: PyStatement) -> bool:
        """A decorator of the case's own may put a function where other code finds it."""
        targets = (
            self._resolve(Global(statement.module, node.id))
            for decorator in getattr(statement.node, "decorator_list", ())
            for node in ast.walk(decorator)
            if isinstance(node, ast.Name)
        )
        return any(
            not self._is_ours(target.module)
            and (not target.name or any(not s.is_import for s in self._definitions.get(target, ())))
            for target in targets
        )

    def _resolve(self, name: Global) -> Global:
        while name in self._aliases:
            name = self._aliases[name]
        return name

    def _references(self, statement: PyStatement) -> dict[ast.expr, Global]:
        """Each `name` or `module.name` in the statement that means a top-level definition."""
        self._require_installed(statement)
        nodes = list(ast.walk(statement.node))
        if not self._is_ours(statement.module) and (
            statement.uses & REFLECTION
            or any(name_mentioned(node) in REFLECTIVE_CALLS for node in nodes)
            or any(isinstance(node, ast.Global) for node in nodes)
        ):
            raise CannotMerge(f"{statement.module} looks things up by name, or sets a global")
        attributes = {node.value: node for node in nodes if isinstance(node, ast.Attribute)}
        found: dict[ast.expr, Global] = {}
        for node in nodes:
            if not isinstance(node, ast.Name) or node.id not in statement.uses:
                continue
            target = self._resolve(written := Global(statement.module, node.id))
            whole: ast.expr = node
            if not target.name and (outer := attributes.get(node)):
                whole, target = outer, self._resolve(Global(target.module, outer.attr))
            if target in self._definitions and isinstance(vars(whole)["ctx"], ast.Load):
                found[whole] = target
            elif target != written:
                raise CannotMerge(f"{statement.module} does more with {node.id} than read from it")
        return found

    def _names(self, kept: Mapping[PyStatement, Mapping[ast.expr, Global]]) -> dict[Global, str]:
        """A name for each definition in the one file. trials.py chooses first, and the rig last."""
        names: dict[Global, str] = {}
        meanings: dict[str, str] = {}
        for each in (each for each in kept if each.is_import):
            (name,), (meaning,) = each.defines, imports(each.node)
            if isinstance(each.node, ast.Import) and not each.node.names[0].asname:
                meaning = name
            if meanings.setdefault(name, meaning) != meaning:
                raise CannotMerge(f"two modules import different things as {name}")
            names[Global(each.module, name)] = name
        taken = {*meanings, *dir(builtins)}
        in_use = set[str]().union(*(each.bindings for each in kept))
        last_first = [*kept][::-1]
        for each in sorted(last_first, key=lambda each: self._is_ours(each.module)):
            for target in (Global(each.module, name) for name in each.defines):
                if target in names:
                    continue
                is_hidden = any(
                    meant == target and getattr(node, "id", "") != target.name
                    for user, references in kept.items()
                    if target.name in _locals(user)
                    for node, meant in references.items()
                )
                name = target.name
                while name in taken or (is_hidden if name == target.name else name in in_use):
                    name = f"{target.module.rpartition('.')[2]}_{name}"
                taken.add(names.setdefault(target, name))
        return names


def _split(module: str, text: str) -> Iterator[PyStatement]:
    """The module's statements, without its docstring and what it does only as a program."""
    lines, body = text.split("\n"), ast.parse(text).body
    if any(node.col_offset for node in body):
        raise CannotMerge(f"{module} has two statements on one line")
    for node in body:
        match node:
            case ast.Expr(ast.Constant()):
                pass
            case ast.If(test, _, []) if ast.unparse(test) == "__name__ == '__main__'":
                pass
            case ast.Import() | ast.ImportFrom():
                for alias in node.names:
                    (single := copy.copy(node)).names = [alias]
                    yield PyStatement(module, ast.unparse(single))
            case _:
                yield PyStatement(module, "\n".join(lines[start_of(node, lines) : node.end_lineno]))


def _locals(statement: PyStatement) -> set[str]:
    return {name for name, n in statement.bindings.items() if n > statement.defines.count(name)}


def _renamed(
    statement: PyStatement, references: Mapping[ast.expr, Global], names: Mapping[Global, str]
) -> PyStatement:
    """The statement, with the names that it has and uses in the one file."""
    edits = {node: names[target] for node, target in references.items()}
    own = {name: names[Global(statement.module, name)] for name in statement.defines}
    if not isinstance(statement.node, DEFINITIONS):
        for node in ast.walk(statement.node):
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store) and node.id in own:
                edits[node] = own[node.id]
    edits = {node: new for node, new in edits.items() if ast.unparse(node) != new}
    if _locals(statement) & {getattr(getattr(node, "value", node), "id", "") for node in edits}:
        raise CannotMerge(
            f"a name in {statement.module} is global in one place and local in another"
        )
    return with_edits(statement, edits, own)


def with_edits(
    statement: PyStatement, edits: Mapping[ast.expr, str], defined_as: Mapping[str, str]
) -> PyStatement:
    """The statement, with new text for some expressions, and perhaps a new name after its `def`."""
    # A copy takes each node that is in its memo from there.
    memo = {id(node): ast.parse(new, mode="eval").body for node, new in edits.items()}
    tree = copy.deepcopy(statement.node, memo)
    lines = statement.text.encode().split(b"\n")
    for node in sorted(edits, key=lambda node: (node.lineno, node.col_offset), reverse=True):
        line = lines[node.lineno - 1]
        lines[node.lineno - 1] = (
            line[: node.col_offset] + edits[node].encode() + line[node.end_col_offset :]
        )
    text = b"\n".join(lines).decode(errors="replace")
    if isinstance(tree, DEFINITIONS):
        old, tree.name = tree.name, defined_as.get(tree.name, tree.name)
        text = re.sub(rf"(?m)^(def|class) {old}\b", rf"\1 {tree.name}", text)
    # Python 3.11 can misplace the parts of an f-string. Only the comments are lost then.
    with suppress(SyntaxError):
        if ast.unparse(ast.parse(text)) == ast.unparse(tree):
            return PyStatement(statement.module, text)
    return PyStatement(statement.module, ast.unparse(tree))

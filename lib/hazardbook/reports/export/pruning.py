"""Removing the branches that a merged script never takes, and the definitions that only they use.

A branch goes if its test reads only parameters, and every call passes literals that decide it
the same way. So `if variant == "tuned"` goes when the arms pass only "broken" and "fixed".
"""

import ast
import itertools
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from hazardbook.reports.export.statements import PyStatement, needed_for, start_of

# An expression that is made of these alone is safe to evaluate.
PLAIN_SYNTAX = (
    *(ast.BoolOp, ast.Compare, ast.Constant, ast.FormattedValue, ast.JoinedStr),
    *(ast.Name, ast.Tuple, ast.UnaryOp, ast.Load, ast.boolop, ast.cmpop, ast.unaryop),
)


def pruned(statements: Sequence[PyStatement]) -> list[PyStatement]:
    """The statements of one file, without their dead branches."""
    used = set[str]().union(*(each.uses - {*each.defines} for each in statements))
    roots = {name for each in statements for name in each.defines if name not in used}
    roots = roots.union(*(each.uses for each in statements if not each.defines))
    while True:
        shorter = [next(_without_a_branch(each, statements), each) for each in statements]
        if shorter == list(statements):
            return shorter
        needed = needed_for(roots, shorter)
        statements = [each for each in shorter if each in needed or not each.defines]


def possible_values(
    expression: ast.expr, inside: PyStatement, statements: Sequence[PyStatement]
) -> list[object] | None:
    """Every value that the expression can have, or None if only running the script would tell."""
    parts = list(ast.walk(expression))
    if not all(isinstance(part, PLAIN_SYNTAX) for part in parts):
        return None
    names = sorted({part.id for part in parts if isinstance(part, ast.Name)})
    choices = [_arguments(name, inside, statements) for name in names]
    if not all(choices):
        return None
    code = compile(ast.Expression(expression), "", "eval")
    combinations = itertools.product(*filter(None, choices))
    with suppress(TypeError, ValueError):  # the script will raise it too
        values = [eval(code, dict(zip(names, each, strict=True))) for each in combinations]
        return [*{ascii(each): each for each in values}.values()]
    return None


def _arguments(
    parameter: str, callee: PyStatement, statements: Sequence[PyStatement]
) -> list[object] | None:
    """What the calls of a function pass for a parameter that it never assigns to."""
    function = callee.node
    if not isinstance(function, ast.FunctionDef) or not callee.is_plain_definition:
        return None
    is_recursive = any(function.name in each.uses for each in needed_for(callee.uses, statements))
    if is_recursive or callee.bindings[parameter] != 1:
        return None
    values: list[object] = []
    for caller in (each for each in statements if function.name in each.uses):
        nodes = list(ast.walk(caller.node))
        calls = {node.func: node for node in nodes if isinstance(node, ast.Call)}
        for node in nodes:
            if isinstance(node, ast.Name) and node.id == function.name:
                given = _passed(calls[node], function.args, parameter) if node in calls else None
                if not given or not (found := possible_values(given, caller, statements)):
                    return None
                values += found
    return values


def _passed(call: ast.Call, signature: ast.arguments, parameter: str) -> ast.expr | None:
    """The argument for a positional parameter, or its default if that is a constant."""
    names = [each.arg for each in (*signature.posonlyargs, *signature.args)]
    if parameter not in names:
        return None
    place, keywords = names.index(parameter), {each.arg: each.value for each in call.keywords}
    if any(isinstance(each, ast.Starred) for each in call.args[: place + 1]) or None in keywords:
        return None
    if place < len(call.args):
        return call.args[place]
    default = dict(zip(names[::-1], signature.defaults[::-1], strict=False)).get(parameter)
    return keywords.get(parameter, default if isinstance(default, ast.Constant) else None)


def _without_a_branch(
    statement: PyStatement, statements: Sequence[PyStatement]
) -> Iterator[PyStatement]:
    """For each `if` that always goes one way, the function with only that way in its place."""
    lines = statement.text.split("\n")
    for parent in ast.walk(statement.node):
        block = getattr(parent, "body", None)
        for node in block if isinstance(block, list) else ():
            if not isinstance(node, ast.If) or not _can_be_cut(node, lines):
                continue
            ways = {*map(bool, possible_values(node.test, statement, statements) or ())}
            taken = node.body if True in ways else node.orelse
            if len(ways) != 1 or (not taken and block == [node]):
                continue
            last = vars(parent)["body"][-1] if taken and isinstance(taken[-1], ast.Return) else node
            start = node.lineno - 1 if taken else start_of(node, lines)
            text = "\n".join(
                [*lines[:start], *_moved(taken, node, lines), *lines[last.end_lineno :]]
            )
            shorter = PyStatement(statement.module, text)
            # A variable must not lose its only assignment, nor a generator its `yield`.
            if shorter.uses <= statement.uses and ("yield" in text) == ("yield" in statement.text):
                yield shorter


def _can_be_cut(node: ast.If, lines: Sequence[str]) -> bool:
    """A check that raises stays, for a reader who changes the arguments."""
    firsts = [block[0] for block in (node.body, node.orelse) if block]
    if any(lines[each.lineno - 1][: each.col_offset].strip() for each in firsts):
        return False  # it is written on one line
    return not any(
        isinstance(part, ast.Raise | ast.Nonlocal)
        or (isinstance(part, ast.Constant | ast.JoinedStr) and part.lineno != part.end_lineno)
        for part in ast.walk(node)
    )


def _moved(block: Sequence[ast.stmt], to: ast.If, lines: Sequence[str]) -> list[str]:
    """The lines of one of an `if`'s blocks, indented as the `if` itself is."""
    if not block:
        return []
    indent = re.compile(rf"^\s{{{block[0].col_offset - to.col_offset}}}")
    first, start = block[0].lineno - 1, start_of(block[0], lines)
    moved = [indent.sub("", line) for line in lines[start : block[-1].end_lineno]]
    moved[first - start] = re.sub(r"^(\s*)elif\b", r"\1if", moved[first - start])
    return moved

"""The kernels, headers and data files that a merged script needs, by the names in its strings."""

import ast
import re
from collections.abc import Collection, Iterator, Sequence
from itertools import chain
from pathlib import Path

from hazardbook.lab.cases import SOURCE_SUFFIXES
from hazardbook.reports.export.pruning import possible_values
from hazardbook.reports.export.statements import PyStatement

C_COMMENT = re.compile(r"(?<!\S)(//.*|(?s:/\*.*?\*/))")


def mentioned_files(statements: Sequence[PyStatement], files: Collection[Path]) -> set[Path]:
    """The files that the script names, and those that such files name in turn.

    A name in a comment is enough for a data file, but not for a source file.
    """
    strings = {each: [*_strings(each, statements)] for each in statements}
    # A string such as ".cu" or "_v%d.cu" is the end of a name that is worked out as the arm runs.
    theirs = (text for each in statements if not each.is_the_rigs for text in strings[each])
    ends = {end for text in theirs for end in re.findall(r"[^/]*\.\w+$", text)}
    unknown = {"." + end.rpartition(".")[2] for end in ends - {path.name for path in files}}
    found = {path for path in files if path.name.endswith((*ends, *unknown))}
    while True:
        texts = [p.read_text(errors="replace") for p in found if p.suffix in SOURCE_SUFFIXES]
        uncommented = (C_COMMENT.sub("", text) for text in texts)
        code = "\n".join(chain(*strings.values(), uncommented))
        prose = "\n".join([code, *texts, *(each.text for each in statements)])
        more = {p for p in files if p.name in (code if p.suffix in SOURCE_SUFFIXES else prose)}
        if more <= found:
            return found
        found |= more


def _strings(statement: PyStatement, statements: Sequence[PyStatement]) -> Iterator[str]:
    """The strings in a statement, except docstrings. An f-string gives its values, if it can."""
    unread: list[ast.AST] = [statement.node]
    while unread:
        match node := unread.pop():
            case ast.Expr(ast.Constant()):
                pass
            case ast.Constant(str(text)):
                yield text
            case ast.JoinedStr() if values := possible_values(node, statement, statements):
                yield from map(str, values)
            case _:
                unread += ast.iter_child_nodes(node)

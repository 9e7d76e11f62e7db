"""Reading `-p NAME VALUE`, and checking it against a notebook's limits before anything runs."""

import ast
import difflib
import reprlib
from typing import Any

from nbformat import NotebookNode

from hazardbook.errors import BadInput
from hazardbook.reports.chapter import Chapter


class _WordsAsText(ast.NodeTransformer):
    """Lets `[sm_80, sm_90]` mean what it looks like."""

    def visit_Name(self, node: ast.Name) -> ast.Constant:
        return ast.Constant({"true": True, "false": False}.get(node.id, node.id))


def parse(name: str, text: str) -> Any:
    """A number, a list in brackets, or else the text itself."""
    text = text.strip()
    try:
        tree = ast.parse(text, mode="eval")
        value = ast.literal_eval(_WordsAsText().visit(tree))
    except (SyntaxError, ValueError, TypeError, MemoryError, RecursionError):
        if not text.startswith("["):
            return text
        if not text.endswith("]"):
            raise BadInput(f"{name}: {reprlib.repr(text)} lacks its closing bracket") from None
        return [parse(name, item) for item in text[1:-1].split(",")]
    if isinstance(value, tuple) and not text.startswith("("):
        # 32,836 could be one number or two, so it stays text, which the limits refuse.
        return text
    return value


def defaults(notebook: NotebookNode) -> dict[str, Any]:
    values = _run(notebook, "parameters", {})
    return {name: value for name, value in values.items() if not name.startswith("_")}


def changes(notebook: NotebookNode, given: dict[str, Any]) -> dict[str, Any]:
    """The given parameters that this notebook has and that differ from its defaults, checked."""
    usual = defaults(notebook)
    mine = {name: value for name, value in given.items() if name in usual}
    checked = _run(notebook, "limits", usual | mine)
    return {name: checked[name] for name in mine if checked[name] != usual[name]}


def refuse_unknown(given: dict[str, Any], notebooks: list[NotebookNode]) -> None:
    known = sorted({name for notebook in notebooks for name in defaults(notebook)})
    for name in given:
        if name not in known:
            close = difflib.get_close_matches(name, known, n=1)
            listed = f"there are {', '.join(known)}" if known else "no cell is tagged parameters"
            hint = f"did you mean {close[0]}?" if close else listed
            raise BadInput(f"there is no parameter {name!r}; {hint}")


def _run(notebook: NotebookNode, tag: str, namespace: dict[str, Any]) -> dict[str, Any]:
    for cell in notebook.cells:
        if tag in cell.metadata.get("tags", []):
            try:
                exec(cell.source, namespace)
            except BadInput:
                raise
            except Exception as error:
                title, why = Chapter("", notebook).title, f"{type(error).__name__}: {error}"
                raise BadInput(
                    f"the {tag} cell of the notebook {title!r} fails as plain Python: {why}"
                ) from error
    return namespace

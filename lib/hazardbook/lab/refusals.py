"""Keeping a refused parameter refused.

JupyterLab drops the cells behind a failed one only if they are already queued, and a limit fails
sooner than that. So the refusal is remembered until a cell passes its limits.
"""

import functools
import sys
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from hazardbook.errors import BadInput

P = ParamSpec("P")
R = TypeVar("R")
_standing: list[str] = []


def binding(limit: Callable[P, R]) -> Callable[P, R]:
    @functools.wraps(limit)
    def watched(*args: P.args, **kwargs: P.kwargs) -> R:
        shell = "IPython" in sys.modules and sys.modules["IPython"].get_ipython()
        if shell and _cell_ended not in shell.events.callbacks["post_run_cell"]:
            _standing.clear()
            shell.events.register("post_run_cell", _cell_ended)
        return limit(*args, **kwargs)

    return watched


def _cell_ended(result: Any) -> None:
    sys.modules["IPython"].get_ipython().events.unregister("post_run_cell", _cell_ended)
    if isinstance(result.error_in_exec, BadInput):
        _standing.append(str(result.error_in_exec))


def insist() -> None:
    if _standing:
        raise BadInput(f"{_standing[0]}. Change that, and run the cell of limits again")

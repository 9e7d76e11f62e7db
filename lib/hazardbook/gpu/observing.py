"""Calling a trial at one point, and telling a GPU fault from a mistake in the trial."""

import importlib
import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

Row = dict[str, Any]

# CUDA's defaults. People who chase hangs change these, and both can serialise streams.
CONCURRENT_STREAMS = {"CUDA_LAUNCH_BLOCKING": "0", "CUDA_DEVICE_MAX_CONNECTIONS": "8"}
BUILD_ERRORS = ("BuildFailed", "CompileException", "TypingError")  # the rig's, CuPy's and Numba's


@dataclass
class Reply:
    """What came of calling a trial at one point: its rows, or the reason why there are none."""

    rows: list[Row] = field(default_factory=list)
    printed: str = ""
    context_lost: bool = False
    unable: bool = False  # this machine cannot run the trial, at any point
    refusal: str = ""  # why the trial will not take these parameters
    traceback: str = ""  # or, for a kernel that does not build, the compiler's message


def context_error() -> str | None:
    """Wait for the GPU, and name the error that destroyed this process's context, if one did."""
    if "cuda.bindings" not in sys.modules and "cupy" not in sys.modules:
        return None
    from cuda.bindings import driver

    try:
        error, context = driver.cuCtxGetCurrent()
    except RuntimeError:  # there is no driver library
        return None
    if error or not int(context):
        return None
    (error,) = driver.cuCtxSynchronize()
    return f"{error.name} ({int(error)})" if error else None


def as_rows(result: Any) -> list[Row]:
    """A trial's result as rows of plain values, so that no device array is sent to the notebook."""
    rows = result if isinstance(result, list) else [result]
    if not rows or not all(isinstance(row, dict) for row in rows):
        raise TypeError(f"a trial must return a dict or a list of them, not {result!r}")
    rows = [{name: plain(value) for name, value in row.items()} for row in rows]
    for name, value in (item for row in rows for item in row.items()):
        if not isinstance(value, int | float | str | None):
            raise TypeError(f"a row holds numbers or text, but {name} is {type(value).__name__}")
    return rows


def plain(value: Any) -> Any:
    """A NumPy or CuPy scalar as a Python one."""
    return value.item() if getattr(value, "ndim", None) == 0 else value


def observe(function: Callable[..., Any] | str, point: Row) -> Reply:
    """Call the trial, which may be the name of a function in trials.py, with these arguments."""
    reply = Reply()
    try:
        if isinstance(function, str):
            function = getattr(importlib.import_module("trials"), function)
        assert callable(function)
        reply.rows = as_rows(function(**point))
    except Exception as error:
        # By name, so that a trial which needs no GPU imports no GPU library.
        kind = type(error).__name__
        if kind == "Stalled":
            return Reply([{"outcome": "stalled", "detail": str(error)}], context_lost=True)
        refusals = {"Refused": str(error), "OutOfMemoryError": f"too large for this GPU: {error}"}
        built = kind not in BUILD_ERRORS
        trace = traceback.format_exc() if built else f"A kernel does not build:\n{error}".strip()
        reply = Reply(traceback=trace, refusal=refusals.get(kind, ""))
        if kind == "CouldNotCheck":
            reply = Reply([{"outcome": "skipped", "detail": str(error)}], unable=True)
    # Only a dead context is a fault. Any other exception is a mistake in the trial.
    if fault := context_error():
        return Reply([{"outcome": "fault", "detail": fault}], context_lost=True)
    return reply

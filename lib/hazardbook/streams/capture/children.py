"""Making each Python process that the traced program starts join the trace.

Python imports a module called `sitecustomize` as it starts. Ours is in the folder `startup`, which
is put on PYTHONPATH.
"""

import atexit
import json
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from hazardbook.streams.capture.native import CHILD_VARIABLE
from hazardbook.streams.capture.session import CaptureOptions, capturing

STARTUP = str(Path(__file__).with_name("startup"))


@contextmanager
def capturing_children(options: CaptureOptions) -> Iterator[None]:
    """Processes that are started during the block inherit the two variables that are set here."""
    os.environ[CHILD_VARIABLE] = json.dumps(options)
    os.environ["PYTHONPATH"] = os.pathsep.join([STARTUP, *_python_path()])
    try:
        yield
    finally:
        os.environ.pop(CHILD_VARIABLE, None)
        # The program may have changed PYTHONPATH too, so only our own folder is taken out.
        rest = [folder for folder in _python_path() if folder != STARTUP]
        os.environ.pop("PYTHONPATH", None)
        os.environ.update({"PYTHONPATH": os.pathsep.join(rest)} if rest else {})


def join(options: list[object]) -> None:
    """Record this process, which is a child, until it exits."""
    until_exit = ExitStack()
    until_exit.enter_context(capturing(CaptureOptions._make(options)))
    atexit.register(until_exit.close)


def _python_path() -> list[str]:
    return path.split(os.pathsep) if (path := os.environ.get("PYTHONPATH")) else []

"""Running a script under the tracer, for `hazardbook trace`."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from hazardbook.scripts import PythonScript
from hazardbook.streams.tracer import Trace, trace


def trace_script(
    file: str, arguments: Sequence[str], data: bool, launches: bool, accept: Sequence[str]
) -> tuple[Trace, str | None]:
    """Return the trace, and the problem if the script failed or used no GPU."""
    if not Path(file).exists():
        file = shutil.which(file) or file  # a command such as torchrun is a Python script too
    script, parent = PythonScript(file, arguments), os.getpid()
    with trace(data=data, launches=launches) as seen:
        seen.accept(*accept)
        problem = script.run()
    if os.getpid() != parent:  # the script forked, and only its first process reports
        raise SystemExit(bool(problem))
    if not problem and not seen.work:
        problem = "the script put no work on a GPU"
    return seen, problem

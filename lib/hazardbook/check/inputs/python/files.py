"""Reading a Python file that the user named, and noticing those that only lie in a folder.

A named file is imported in a process of its own. So what it prints does not spoil the report, and
neither a crash nor what it does to `sys.modules` reaches the program that asked for the check.
"""

import os
import pickle
import re
import subprocess
import sys
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from hazardbook.check import paths
from hazardbook.check.inputs.context import ReadContext
from hazardbook.check.inputs.python.importing import ENVIRONMENT
from hazardbook.check.inputs.python.syntax import PythonFile
from hazardbook.check.inputs.source import Source, text_of
from hazardbook.errors import BadInput, CouldNotCheck

MAY_HAVE_KERNELS = re.compile(r"numba|triton|cupy|\.jit\b|__global__")
FOR_A_BUILD = (
    "{} builds a package, and was not run. To check a PyTorch extension, follow the recipe in "
    "hazardbook's docs/python.md"
)


def read(path: Path, context: ReadContext) -> Source:
    name, settings = str(path), context.settings
    if path.name == "setup.py":
        raise BadInput(FOR_A_BUILD.format(name))
    PythonFile(whole := paths.resolved(path), name)  # a syntax error needs no process
    with TemporaryDirectory(dir=context.scratch) as folder:
        exchange, log = Path(folder, "exchange"), Path(folder, "log")
        exchange.write_bytes(
            pickle.dumps((whole, name, replace(settings, jobs=1), context.scratch))
        )
        command = [sys.executable, "-B", "-P", "-m", f"{__package__}.child", exchange]
        search = os.pathsep.join(map(os.path.abspath, sys.path))
        environment = os.environ | ENVIRONMENT | {"PYTHONPATH": search}
        environment |= {} if settings.cache else {"TRITON_CACHE_DIR": folder}

        def run(_: object) -> int:
            with log.open("wb") as output:
                streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
                return subprocess.call(command, env=environment, **streams)  # type: ignore[arg-type]

        [status] = context.each(run, [path])
        if status or not (answer := exchange.read_bytes()):
            last = log.read_text(errors="replace").strip().rpartition("\n")[2]
            how = f"signal {-status}" if status < 0 else f"status {status}"
            raise CouldNotCheck(f"the import of {name} ended with {how}" + f": {last}" * bool(last))
    source: Source = pickle.loads(answer)
    return source


def with_kernels(files: Iterable[Path]) -> list[Path]:
    """Those that are Python, and whose text shows a kernel. None of them is run."""
    found = []
    for file in files:
        if file.suffix.lower() == ".py" and MAY_HAVE_KERNELS.search(text_of(file)):
            with suppress(BadInput, OSError):
                found += [file] * PythonFile(file, str(file)).has_kernels
    return found

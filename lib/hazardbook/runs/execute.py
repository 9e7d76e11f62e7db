"""Running notebooks with papermill."""

import logging
import os
import re
import sys
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any
from uuid import uuid4

import nbformat
import papermill
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient.exceptions import DeadKernelError
from nbformat import NotebookNode
from nbformat.v4 import new_notebook
from papermill.exceptions import PapermillExecutionError

from hazardbook.errors import BadInput, RunFailed
from hazardbook.lab.cases import Case
from hazardbook.reports.chapter import Chapter
from hazardbook.runs.settings import Settings

COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*m")
KERNEL = {"display_name": "Python 3", "language": "python", "name": "python3"}


def read(path: os.PathLike[str]) -> NotebookNode:
    try:
        with open(path, encoding="utf-8-sig") as file:
            notebook: NotebookNode = nbformat.read(file, as_version=4)
    except (ValueError, AttributeError, nbformat.ValidationError) as error:
        raise BadInput(f"{path} is not a notebook ({str(error).splitlines()[0]})") from None
    return notebook


def execute(case: Case, parameters: dict[str, Any], settings: Settings) -> Chapter:
    executed = _run(read(case.notebook), parameters, replace(settings, case=case.name))
    return Chapter(case.notebook.stem, executed)


def judge(cases: list[Case], results: Path) -> list[Chapter]:
    """Replay notebooks for their claims alone, in one kernel, because each is slow to start."""
    notebooks = [read(case.notebook) for case in cases]
    cells = [cell for notebook in notebooks for cell in notebook.cells]
    for number, cell in enumerate(cells):
        cell.id = str(number)
    settings = Settings(str(results.resolve()), replay=True, draw=False)
    executed = iter(_run(new_notebook(cells=cells), {}, settings).cells)
    return [
        Chapter(case.notebook.stem, new_notebook(cells=[*islice(executed, len(notebook.cells))]))
        for case, notebook in zip(cases, notebooks, strict=True)
    ]


def _run(notebook: NotebookNode, parameters: dict[str, Any], settings: Settings) -> NotebookNode:
    class ThisPython(AsyncKernelManager):
        """Ignores installed kernel specs, whose "python3" may be another environment."""

        def __init__(self, **options: Any) -> None:
            super().__init__(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]), **options)
            # Jupyter frees its TCP ports before the kernel binds them, so two runs can pick the
            # same. An abstract Unix socket has a name of its own, and leaves no file behind.
            self.transport, self.ip = "ipc", f"@hazardbook-{uuid4().hex}"

        async def start_kernel(self, **options: Any) -> None:  # type: ignore[override]
            options["env"] = os.environ | settings.environment()
            if not sys.stderr.isatty():  # progress bars would litter a log
                options["env"]["TQDM_DISABLE"] = "1"
            options["extra_arguments"] += ["--IPKernelApp.log_level=ERROR"]
            await super().start_kernel(**options)

    logging.getLogger("papermill").setLevel(logging.CRITICAL)  # failures are raised as well
    try:
        executed = papermill.execute_notebook(
            notebook,
            None,
            parameters,
            kernel_name="python3",
            language="python",
            kernel_manager_class=ThisPython,
            shutdown_kernel="immediate",
            progress_bar=False,
            stderr_file=sys.stderr,  # the sweeps' progress bars
        )
    except PapermillExecutionError as error:
        if error.ename == BadInput.__name__:
            raise BadInput(error.evalue) from None
        trace = COLOUR_CODE.sub("", "\n".join(error.traceback))
        raise RunFailed(f"{error.ename} in cell {error.exec_count}\n{trace}") from None
    except DeadKernelError:
        raise RunFailed("the notebook's kernel died") from None
    return _without_noise(executed)


def _without_noise(notebook: NotebookNode) -> NotebookNode:
    """Drop timestamps, paths and progress bars, so that equal runs give equal files."""
    notebook.metadata = {"kernelspec": KERNEL}
    for cell in notebook.cells:
        tags = cell.metadata.get("tags")
        cell.metadata = {"tags": tags} if tags else {}
        if tags == ["injected-parameters"]:
            cell.id = "injected-parameters"
        if cell.cell_type == "code":
            cell.outputs = [output for output in cell.outputs if output.get("name") != "stderr"]
    return notebook

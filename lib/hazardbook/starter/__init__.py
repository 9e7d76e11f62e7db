"""Putting cases in the user's folder: a new one, or a copy of the book's."""

import os
import re
from pathlib import Path

from hazardbook.errors import BadInput
from hazardbook.files import write_new
from hazardbook.lab.cases import SHIPPED, Case, all_cases, cases_in, workspace

STARTER = Case(Path(__file__).parent / "notebooks/00_starter.ipynb")


def new_case(given: str) -> Case:
    name, cases = given.replace("_", "-"), all_cases()
    if len(name) > 40 or not re.fullmatch(r"[a-z][a-z0-9]*(-[a-z0-9]+)*", name):
        like = "up to 40 small letters, digits and dashes, like lost-update"
        raise BadInput(f"a case's name must be {like}; not {given[:60]!r}")
    if name in (case.name for case in cases):
        raise BadInput(f"there is a case called {name} already; nothing was written")
    number = 1 + max(int(re.split(r"\D", case.notebook.name)[0]) for case in cases)
    here = Path(os.path.relpath(workspace()))
    case = Case(here / "notebooks" / f"{number:02}_{name.replace('-', '_')}.ipynb")
    if case.kernels.exists():
        raise BadInput(f"{case.kernels} exists already; nothing was written")
    files = _copied(STARTER, case)
    write_new({path: text.replace(b"CASE-NAME", name.encode()) for path, text in files.items()})
    return case


def copy_book(folder: Path) -> None:
    files: dict[Path, bytes] = {}
    for case in cases_in(SHIPPED):
        files |= _copied(case, Case(folder / "notebooks" / case.notebook.name))
    write_new(files)


def _copied(case: Case, to: Case) -> dict[Path, bytes]:
    kernels = {to.kernels / name: path.read_bytes() for name, path in case.files().items()}
    figures = {to.figures: case.figures.read_bytes()} if case.figures.exists() else {}
    return {to.notebook: case.notebook.read_bytes(), **kernels, **figures}

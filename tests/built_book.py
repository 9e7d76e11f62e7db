"""The book as `make report` builds it, built once for all the tests that read it."""

import shutil
import subprocess
import sys
from functools import cache

import pytest
from conftest import ROOT

# With --dist loadgroup, these tests all go to one process. So they share one build, and one replay
# of each chapter by `conftest.run_cells`.
GROUP = pytest.mark.xdist_group("book")
MARKS = [pytest.mark.slow, GROUP]


@cache
def built_book(base):
    """A folder in `base`, with reports that were written from the shipped records alone."""
    folder = base / "report"
    for name in ("docs", "results/speed"):
        shutil.copytree(ROOT / name, folder / name, dirs_exist_ok=True)
    shutil.copy(ROOT / "README.md", folder)
    subprocess.run([sys.executable, "-m", "hazardbook.reports.publish"], cwd=folder, check=True)
    return folder

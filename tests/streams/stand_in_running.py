"""Running Python on the stand-in driver. A process can load only one library of that name."""

import os
import shutil
import subprocess
import sys
import tempfile
import textwrap
from functools import cache
from pathlib import Path

import pytest
from conftest import ROOT

HERE = Path(__file__).parent
LINK = "void link(void (**chain)(void*, void*), void* heard) { (*chain)(chain + 1, heard); }"
PATHFINDER = """
from types import SimpleNamespace
def load_nvidia_dynamic_lib(name): return SimpleNamespace(abs_path="libcuda.so.1")
"""
_folders = []


@cache
def environment():
    if not shutil.which("cc"):
        pytest.skip("there is no C compiler")
    _folders.append(temporary := tempfile.TemporaryDirectory())
    folder, options = Path(temporary.name), ["cc", "-shared", "-fPIC", "-pthread", "-w"]
    name = "-Wl,-soname,libcuda.so.1,-Bsymbolic"
    subprocess.run(
        [*options, name, HERE / "stand_in_driver.c", "-ldl", "-o", folder / "libcuda.so.1"],
        check=True,
    )
    subprocess.run(
        [*options, "-xc", "-", "-o", folder / "link.so"], input=LINK.encode(), check=True
    )
    (folder / "cuda").mkdir()
    (folder / "cuda/__init__.py").touch()
    (folder / "cuda/pathfinder.py").write_text(PATHFINDER)
    path = os.pathsep.join(map(str, [folder, ROOT / "lib", HERE]))
    return os.environ | {
        "LD_LIBRARY_PATH": str(folder),
        "STAND_IN": str(folder),
        "PYTHONPATH": path,
    }


def python(*arguments, **options):
    command = [sys.executable, *map(str, arguments)]
    options = {"env": environment(), "capture_output": True, "text": True, "timeout": 300} | options
    return subprocess.run(command, **options)


def run_code(code):
    """It can use all of stand_in.py. Returns what it prints."""
    prelude = "from stand_in import *\nfrom hazardbook import streams\n"
    done = python("-Werror", "-c", prelude + textwrap.dedent(code))
    assert (done.returncode, done.stderr) == (0, ""), done.stderr
    return done.stdout

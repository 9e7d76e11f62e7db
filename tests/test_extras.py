"""What each command needs installed, and what it says when that is missing."""

import os
import subprocess
import sys

import pytest
from check_samples import SOURCE, fatbin
from conftest import ROOT

from hazardbook.gpu import rig

pytestmark = pytest.mark.slow
# Makes every installed package look missing, except for those that the first argument names.
ONLY = """
import sys
allowed = {"hazardbook", *sys.stdlib_module_names, *sys.argv.pop(1).split()}
class Missing:
    def find_spec(self, name, *_):
        if name.partition(".")[0] not in allowed and not name.startswith("_"):
            raise ModuleNotFoundError(name=name)
sys.meta_path.insert(0, Missing())
"""
COMMAND = "from hazardbook.cli import main; sys.exit(main())"
FOR_CHECK = "cloudpickle cuda elftools loky numpy nvidia tqdm tree_sitter tree_sitter_cuda"


def run(folder, packages, code, *arguments):
    env = os.environ | {"PYTHONPATH": str(ROOT / "lib")}
    command = [sys.executable, "-c", ONLY + code, packages, *arguments]
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("command", "extra"),
    [
        *((command, "book") for command in ("reproduce", "compare a b", "export barrier out")),
        ("check a.cu", "check"),
    ],
)
def test_a_command_names_the_extra_that_it_lacks(tmp_path, command, extra):
    done = run(tmp_path, "", COMMAND, *command.split())
    assert (done.returncode, done.stderr.count("\n")) == (2, 1), done.stderr
    assert f"hazardbook[{extra}]" in done.stderr


def test_open_case_names_it_too(tmp_path):
    done = run(tmp_path, "", "import hazardbook; hazardbook.open_case('barrier')")
    assert done.stderr.endswith("install hazardbook[book]\n")


def test_check_needs_nothing_of_the_book(tmp_path):
    ptx = rig.ptx(SOURCE, "sm_90")
    (tmp_path / "a.cu").write_text(SOURCE)
    (tmp_path / "a.cubin").write_bytes(rig.assemble(ptx, "sm_90"))
    (tmp_path / "large.so").write_bytes(fatbin((1, ptx.encode() + b" " * 2**18)))
    arguments = "a.cu", "a.cubin", "large.so", "--nvrtc=*", "--no-cache"
    done = run(tmp_path, FOR_CHECK, COMMAND, "check", *arguments)
    assert (done.returncode, done.stderr) == (1, "") and "3 errors" in done.stdout

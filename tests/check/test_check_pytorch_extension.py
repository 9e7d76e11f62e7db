"""The recipe for a PyTorch extension in docs/python.md."""

import json
import os
import re
import shutil
import subprocess
import sys
from importlib.util import find_spec

import pytest
from check_samples import entry, needs_nvcc, racy_if, write
from conftest import ROOT

pytestmark = [pytest.mark.slow, needs_nvcc]

SETUP = """
import torch
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension

options = {"cxx": [], "nvcc": ["-DFAST"]}
names = ["first", "second"] if torch.cuda.is_available() else []
modules = [CUDAExtension(name, [f"csrc/{name}.cu"], extra_compile_args=options) for name in names]
setup(name="two", py_modules=[], ext_modules=modules, cmdclass={"build_ext": BuildExtension})
"""
HEADER = "c10/cuda/CUDAMacros.h"
# What the recipe's script wrote for such a file with PyTorch 2.13, with shorter paths.
COMMAND = (
    "/usr/local/bin/nvcc  -I{top}/site-packages/torch/include -c -c {top}/csrc/first.cu "
    "-o {top}/build/temp/csrc/first.o -D__CUDA_NO_HALF_OPERATORS__ -D__CUDA_NO_HALF_CONVERSIONS__ "
    "-D__CUDA_NO_BFLOAT16_CONVERSIONS__ -D__CUDA_NO_HALF2_OPERATORS__ --expt-relaxed-constexpr "
    """-DC10_CUDA_NO_CMAKE_CONFIGURE_FILE --compiler-options ''"'"'-fPIC'"'"'' -DFAST """
    "-DTORCH_API_INCLUDE_EXTENSION_H -DTORCH_EXTENSION_NAME=first "
    "-gencode=arch=compute_90,code=sm_90 -std=c++20"
)


def source(name):
    return f"#include <{HEADER}>\n" + racy_if("defined(FAST)", name)


def test_the_commands_that_pytorch_writes_are_understood(cli, tmp_path):
    command = entry(
        tmp_path / "csrc/first.cu", COMMAND.format(top=tmp_path), tmp_path / "build/temp"
    )
    write(tmp_path, {"csrc/first.cu": source("first"), f"site-packages/torch/include/{HEADER}": ""})
    ran = cli("compile_commands.json", "--json", compile_commands_json=json.dumps([command]))
    assert (ran.status, ran.errors) == (1, [("csrc/first.cu", 8, "first")])


@pytest.mark.skipif(not (find_spec("torch") and shutil.which("ninja")), reason="needs PyTorch")
def test_the_script_lists_every_extension_and_compiles_none(cli, tmp_path):
    blocks = re.findall(r"(?s)```python\n(.*?)```", (ROOT / "docs/python.md").read_text())
    files = {f"csrc/{name}.cu": source(name) for name in ("first", "second")}
    write(tmp_path, files | {"setup.py": SETUP, "write_database.py": blocks[-1]})
    environment = os.environ | {"TORCH_CUDA_ARCH_LIST": "9.0"}
    subprocess.run([sys.executable, "write_database.py"], env=environment, check=True)
    assert not [*tmp_path.rglob("*.o"), *tmp_path.rglob("*.so")]
    ran = cli("compile_commands.json", "--json")
    assert ran.errors == [(f"csrc/{name}.cu", 8, name) for name in ("first", "second")]
    assert ran.status == 1

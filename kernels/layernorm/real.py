"""llm.c's own kernel, from the checkout that the variable LLMC names."""

import hashlib
import os
import subprocess
import tempfile
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from pathlib import Path
from typing import Any

import cupy
import numpy as np

from hazardbook.gpu import rig

BLOCK, BLOCKS_PER_SM, COLUMNS = 512, 2, 768  # as llm.c launches it, for GPT-2
HEADER = "llmc/layernorm.cuh"
WRAPPER = f"""#include <cuda_runtime.h>
#define cudaMemAdvise(...) cudaSuccess  // an unrelated host line, which CUDA 13 refuses
#include "{HEADER}"
"""


def checkout() -> Path:
    folder = Path(os.environ.get("LLMC", "")).expanduser()
    if not (folder / HEADER).is_file():
        raise rig.CouldNotCheck("the variable LLMC does not name a checkout of llm.c")
    return folder.resolve()


def digest() -> str:
    return hashlib.sha256((checkout() / HEADER).read_bytes()).hexdigest()[:12]


@cache
def kernel() -> Any:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "real.cu").write_text(WRAPPER)
        options = ["-ptx", f"-arch={rig.arch()}", "-std=c++17", "--use_fast_math", "-DENABLE_BF16"]
        command = ["nvcc", *options, "-I", str(checkout()), "real.cu"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"nvcc cannot build {HEADER}:\n{done.stderr}")
        found = rig.load(Path(folder, "real.ptx").read_text())
    return next(each for name, each in found.items() if "layernorm_backward_kernel10" in name)


def _bfloat16(values: Any) -> Any:
    return cupy.asarray((np.asarray(values, np.float32).view(np.uint32) >> 16).astype(np.uint16))


def backward(dout: Any, around: Callable[[], AbstractContextManager[None]] = nullcontext) -> Any:
    """The bias's gradient. Only the launch happens inside `around`."""
    rows, blocks = len(dout), BLOCKS_PER_SM * cupy.cuda.Device().attributes["MultiProcessorCount"]
    dinp, inp = (_bfloat16(np.zeros(dout.shape)) for _ in range(2))
    dweight, dbias, weight = (_bfloat16(np.zeros(COLUMNS)) for _ in range(3))
    mean, rstd = (cupy.zeros(rows, np.float32) for _ in range(2))
    scratch = cupy.zeros(32 + 2 * COLUMNS * blocks, np.float32)
    arrays = dinp, dweight, dbias, scratch, _bfloat16(dout), inp, weight, mean, rstd
    launch, shared_bytes = kernel(), 4 * (2 * COLUMNS + 8 * (BLOCK - 32))
    sizes = map(np.int32, (1, rows, COLUMNS))
    with around():
        launch((blocks,), (BLOCK,), (*arrays, *sizes), shared_mem=shared_bytes)
    return (dbias.get().astype(np.uint32) << 16).view(np.float32)

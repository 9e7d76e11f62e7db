"""Trials for CASE-NAME. Each builds a kernel, launches it, and returns what it saw."""

from pathlib import Path

import cupy
import numpy as np

from hazardbook.gpu import rig
from hazardbook.gpu.rig import Row

HERE = Path(__file__).parent
BLOCKS = 4096


@rig.trial(needs=["nvrtc"])
def barriers(variant: str) -> Row:
    """This needs only the compiler, so it runs without a GPU."""
    entries = rig.ptx(HERE / "kernel.cu", "sm_90").split(".entry ")
    (entry,) = (text for text in entries if text.startswith(f"{variant}("))
    return {"barriers": entry.count("bar.sync")}


def reverse(variant: str, block_size: int) -> Row:
    kernel = rig.load(rig.ptx(HERE / "kernel.cu", rig.arch()))[variant]
    # New data each time, or what the last launch left in shared memory would be right.
    data = np.random.default_rng().integers(1, 2**31, (BLOCKS, block_size), np.int32)
    source, target = cupy.asarray(data), cupy.zeros(data.shape, np.int32)

    def launch() -> None:
        kernel((BLOCKS,), (block_size,), (source, target))

    with rig.watcher():  # it ends a hang within a second
        launch()
    wrong = (target.get() != data[:, ::-1]).mean()
    return {"outcome": "wrong" if wrong else "ok", "share_wrong": wrong} | rig.time_ms(launch)


@rig.trial(arm="broken")
def without_the_barrier() -> Row:
    """The kernel with no barrier, in blocks of 256."""
    return reverse("broken", 256)


@rig.trial(arm="fixed")
def with_the_barrier() -> Row:
    """The kernel with its barrier, in blocks of 256."""
    return reverse("fixed", 256)

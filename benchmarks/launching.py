"""One launch of a kernel from tests/examples. A sanitizer's process imports it by name."""

import cupy
import numpy as np

from hazardbook.gpu import rig

WORDS, DYNAMIC_BYTES, N = 1 << 20, 16384, 256


def launch(source: str, block: list[int]) -> dict[str, object]:
    data = np.random.default_rng(0).integers(0, 1000, WORDS, np.int32)
    x, y, flag = (cupy.asarray(data) for _ in range(3))
    unused_map = np.zeros(1, [("opaque", np.int64, 16)])
    arguments = x, y, flag, np.int32(N), unused_map, unused_map
    kernel = rig.load(rig.ptx(source, rig.arch()))["kernel"]
    kernel((2,), tuple(block), arguments, shared_mem=DYNAMIC_BYTES)
    cupy.cuda.runtime.deviceSynchronize()
    return {}

"""The mistake in a few lines.

A "library" fills an array on the legacy stream, and its caller doubles it on a stream of its own.
Each function returns what the caller got, which should be 2 everywhere.
"""

import sys
from typing import Any

import cupy
import numpy as np

from hazardbook.gpu import rig

SIZE = 4096


def with_cupy(stream: Any, delay_ms: float = 0, fenced: bool = False) -> Any:
    data, legacy = cupy.zeros(SIZE), cupy.cuda.Stream.null
    cupy.cuda.Device().synchronize()
    with legacy:  # the library
        rig.delay(delay_ms)
        data += 1
    with stream:  # its caller
        if fenced:
            stream.wait_event(legacy.record())
        return (2 * data).get()


def with_numba(stream: Any, delay_ms: float = 0, fenced: bool = False) -> Any:
    from numba import cuda

    from numba_kernels import double, fill

    data, result = cuda.to_device(np.zeros(SIZE)), cuda.device_array(SIZE)
    callers = cuda.external_stream(stream.ptr)
    cuda.synchronize()
    rig.delay(delay_ms)
    fill[SIZE // 16, 16](data)  # the library names no stream, and so gets the legacy one
    if fenced:
        stream.wait_event(cupy.cuda.Stream.null.record())
    double[SIZE // 16, 16, callers](data, result)  # its caller
    on_host = result.copy_to_host(stream=callers)
    callers.synchronize()
    return on_host


def with_torch(_: Any, delay_ms: float = 0, fenced: bool = False) -> Any:
    import torch

    data = torch.zeros(SIZE, device="cuda")
    stream = torch.cuda.Stream()  # always non-blocking
    torch.cuda.synchronize()
    rig.delay(delay_ms)
    data += 1  # the library
    if fenced:
        stream.wait_stream(torch.cuda.default_stream())
    with torch.cuda.stream(stream):  # its caller
        return (2 * data).cpu().numpy()


EXAMPLES = {"cupy": with_cupy, "numba": with_numba, "torch": with_torch}

if __name__ == "__main__":  # python race.py cupy [--fenced]
    example = EXAMPLES[sys.argv[1]]
    print(example(cupy.cuda.Stream(non_blocking=True), fenced="--fenced" in sys.argv).mean())

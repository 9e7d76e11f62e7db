"""A Numba kernel that counts who would miss the broken loop's last barrier."""

from typing import Any

from numba import cuda, int32


@cuda.jit
def census(nall: int, answer: Any) -> None:
    thread, block_size = cuda.threadIdx.x, cuda.blockDim.x
    passes = 0
    for _ in range(thread, nall, block_size):  # the broken loop, with its barriers left out
        passes += 1

    # From here on, every thread reaches every barrier.
    most = cuda.shared.array(1, int32)
    if thread == 0:
        most[0] = passes
    cuda.syncthreads()
    absent = cuda.syncthreads_count(int32(passes < most[0]))
    if thread == 0:
        answer[0] = absent

"""Two ways to capture an address that the graph does not own, each with its fix."""

from typing import Any

import cupy
import numpy as np


def with_temporaries(x: Any, out: Any, stream: Any) -> Any:
    stream.begin_capture()
    cupy.add(x * 2, x * 3, out=out)  # x * 2 and x * 3 are freed as this line ends
    return stream.end_capture()


def with_a_private_pool(x: Any, out: Any, stream: Any, pool: Any) -> Any:
    with cupy.cuda.using_allocator(pool.malloc):  # keep `pool` for as long as the graph
        cupy.add(x * 2, x * 3, out=out)  # fills it, since a capture may not call cudaMalloc
        return with_temporaries(x, out, stream)


class Workspace:
    """A library's scratch memory, which grows when a call needs more."""

    def __init__(self, retires: bool) -> None:
        self.retires = retires
        self.buffer = cupy.empty(0, np.float32)
        self.retired: list[Any] = []

    def take(self, size: int) -> Any:
        if size > self.buffer.size:
            if self.retires:
                self.retired.append(self.buffer)  # a graph may still hold its address
            self.buffer = cupy.empty(size, np.float32)
        return self.buffer[:size]


def with_a_workspace(x: Any, out: Any, stream: Any, workspace: Workspace) -> Any:
    workspace.take(x.size)
    stream.begin_capture()
    cupy.multiply(x, 2, out=workspace.take(x.size))
    cupy.add(workspace.take(x.size), 3, out=out)
    return stream.end_capture()

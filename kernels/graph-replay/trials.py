"""Trials for a graph that outlives its memory. No block leaves its pool, so nothing can fault."""

import ctypes
import importlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import cupy
import numpy as np
from cuda.bindings import driver

import programs
from hazardbook.gpu import rig
from hazardbook.gpu.rig import Row

HERE = Path(__file__).parent
BYSTANDER, RESULT = 7, 5


class Scene(NamedTuple):
    graph: Any
    x: Any
    out: Any
    pools: tuple[Any, Any]  # the program's, and the graph's own
    workspace: programs.Workspace


@contextmanager
def captured(program: str, fixed: bool, array_bytes: int) -> Iterator[Scene]:
    """Inside, the graph's stream is current, and arrays come from a pool that began empty."""
    shared, private = cupy.cuda.MemoryPool(), cupy.cuda.MemoryPool()
    with cupy.cuda.Stream(non_blocking=True) as stream, cupy.cuda.using_allocator(shared.malloc):
        x, out = (cupy.ones(array_bytes // 4, np.float32) for _ in range(2))
        workspace = programs.Workspace(retires=fixed)
        if program == "workspace":
            cupy.add(cupy.multiply(x, 2, out=out), 3, out=out)  # loads the kernels
            graph = programs.with_a_workspace(x, out, stream, workspace)
            workspace.take(2 * x.size)  # a larger call, after the capture
        elif fixed:
            graph = programs.with_a_private_pool(x, out, stream, private)
        else:
            cupy.add(x * 2, x * 3, out=out)
            graph = programs.with_temporaries(x, out, stream)
        out.fill(0)
        try:
            yield Scene(graph, x, out, (shared, private), workspace)
        finally:
            cupy.cuda.runtime.deviceSynchronize()


def replay(program: str, fixed: bool, array_bytes: int, between_bytes: int, on: str) -> Row:
    """Allocate an unrelated array of sevens, launch the graph, and look at both."""
    with captured(program, fixed, array_bytes) as scene:
        with cupy.cuda.Stream() if on == "another stream" else cupy.cuda.get_current_stream():
            bystander = cupy.full(between_bytes // 4, BYSTANDER, np.float32)
        cupy.cuda.runtime.deviceSynchronize()
        scene.graph.launch()
        values = bystander.get()
        lost = values[values != BYSTANDER]
        return {
            "outcome": "wrong" if lost.size else "ok",
            "overwritten_bytes": lost.nbytes,
            "now_holds": float(lost[0]) if lost.size else BYSTANDER,
            "graph_is_right": bool((scene.out.get() == RESULT).all()),
        }


@rig.trial(needs=["driver:12.4", "gpu"])
def addresses(array_bytes: int) -> list[Row]:
    """Whose memory each pointer in the graph's kernel nodes leads to, once a bystander is made."""
    with captured("temporaries", False, array_bytes) as scene:
        bystander = cupy.full(array_bytes // 4, BYSTANDER, np.float32)
        live = {"x": scene.x, "out": scene.out, "the unrelated array": bystander}
        owners = {array.data.ptr: name for name, array in live.items()}
        return [
            {"node": n, "argument": argument, "owner": owners.get(address, "a free block")}
            for n, node in enumerate(_nodes(scene.graph), 1)
            for argument, address in enumerate(_arrays_of(node), 1)
        ]


def _nodes(graph: Any) -> Any:
    count = driver.cuGraphGetNodes(graph.graph, 0)[-1]
    return driver.cuGraphGetNodes(graph.graph, count)[1]


def _arrays_of(node: Any) -> Iterator[int]:
    """CuPy passes a flat array as its address, its size, its shape and its stride."""
    given, index = driver.cuGraphKernelNodeGetParams(node)[1], 0
    while not (found := driver.cuFuncGetParamInfo(given.func, index))[0]:
        place = ctypes.c_size_t.from_address(int(given.kernelParams) + 8 * index).value
        if found[2] == 32:
            yield ctypes.c_size_t.from_address(place).value
        index += 1


def price(program: str, fixed: bool, array_bytes: int) -> Row:
    """The time of a launch, and the memory that no other array can be given."""
    with captured(program, fixed, array_bytes) as scene:
        shared, private = scene.pools
        held = shared.used_bytes() + private.total_bytes()
        return rig.time_ms(scene.graph.launch) | {"held_bytes": held}


def import_torch() -> None:
    importlib.import_module("cousin")


@rig.trial(needs=["gpu", "module:torch"], prepare="import_torch")
def record_stream(recorded: bool, repeat: int) -> Row:
    import cousin

    if repeat == 0:
        cousin.read_on_the_side(recorded)  # a kernel's first launch waits for all the others
    mean = cousin.read_on_the_side(recorded)
    return {"outcome": "ok" if mean == 1 else "wrong", "mean": mean}


@rig.trial(needs=["gpu", "program:compute-sanitizer"])
def sanitize(array_bytes: int) -> list[Row]:
    def under_memcheck(program: str) -> Row:
        broken = program, False, array_bytes, array_bytes, "its stream"
        options = ["--track-stream-ordered-races", "all"]
        return {"program": program} | rig.sanitize("memcheck", replay, *broken, options=options)

    with ThreadPoolExecutor() as pool:
        return list(pool.map(under_memcheck, ["temporaries", "workspace"]))


@rig.trial(arm="broken")
def temporaries_arm() -> Row:
    """A graph of x * 2 + x * 3, launched after an unrelated array is allocated."""
    return replay("temporaries", False, 2**20, 2**20, "its stream")


@rig.trial(arm="broken")
def workspace_arm() -> Row:
    """A graph whose workspace has since been replaced by a larger one."""
    return replay("workspace", False, 2**20, 2**20, "its stream")


@rig.trial(arm="fixed")
def private_pool_arm() -> Row:
    """The first, captured with a private pool."""
    return replay("temporaries", True, 2**20, 2**20, "its stream")


@rig.trial(arm="fixed")
def retired_workspace_arm() -> Row:
    """The second, with the old workspace kept."""
    return replay("workspace", True, 2**20, 2**20, "its stream")

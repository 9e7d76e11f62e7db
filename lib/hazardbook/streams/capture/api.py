"""A table of the driver functions that the recorder follows: what each does, and its arguments."""

import re
from enum import IntEnum
from typing import NamedTuple


class DriverEffect(IntEnum):
    """What a driver function does. The first five put work on a stream."""

    LAUNCH = 0
    COPY = 1
    MEMSET = 2
    LAUNCH_GRAPH = 3
    HOST_FUNCTION = 4
    RECORD = 5
    WAIT = 6
    RECORD_CONTEXT = 7
    WAIT_CONTEXT = 8
    WRITE_VALUE = 9
    WAIT_VALUE = 10
    BATCH_OF_VALUES = 11
    SYNC_STREAM = 12
    SYNC_EVENT = 13
    QUERY_EVENT = 14
    SYNC_CONTEXT = 15
    DESTROY_EVENT = 16
    DESTROY_STREAM = 17
    ALLOCATE = 18
    FREE = 19
    MAP = 20
    UNMAP = 21
    BEGIN_CAPTURE = 22
    END_CAPTURE = 23
    ADD_NODE = 24
    SET_NODE = 25
    INSTANTIATE = 26
    UPDATE_GRAPH = 27
    UPDATE_NODE = 28
    DESTROY_GRAPH = 29
    LOAD = 30
    UNLOAD = 31
    NOT_FOLLOWED = 32


class ArgumentForm(IntEnum):
    """How the arguments differ among the functions that have one effect."""

    PLAIN = 0
    COOPERATIVE = 1
    CONFIGURED = 2  # the stream is in the CUlaunchConfig that the first argument points to
    PEER = 3
    PITCHED = 4
    VOLUME = 5
    TO_ARRAY = 6
    FROM_ARRAY = 7
    UNREAD = 8
    PINNED = 9
    REGISTERED = 10
    NAMED_CONTEXT = 11
    GREEN = 12
    KERNEL_NODE = 13
    COPY_NODE = 14
    MEMSET_NODE = 15
    RECORD_NODE = 16
    WAIT_NODE = 17
    ENABLED = 18


NO_SLOT = -1


class DriverFunction(NamedTuple):
    """A function of the CUDA driver, as the recorder sees it.

    CUPTI passes a call's arguments as a structure. `stream` and `event` say where in it those two
    arguments lie, counted in 8-byte slots.
    """

    effect: DriverEffect
    form: ArgumentForm = ArgumentForm.PLAIN
    stream: int = NO_SLOT  # a copy or a memset with none uses the default stream, and may wait
    event: int = NO_SLOT
    width: int = 0  # in bytes, of a memset's element or of a flag
    per_thread: bool = False  # whether a null stream means the calling thread's own
    name: str = ""


_E, _F = DriverEffect, ArgumentForm


def _copies(form: ArgumentForm, stream: int, *endings: str) -> dict[str, DriverFunction]:
    return {f"cuMemcpy{ending}": DriverFunction(_E.COPY, form, stream) for ending in endings}


def _memsets(width: int) -> dict[str, DriverFunction]:
    bits = 8 * width
    return {
        f"cuMemsetD{bits}_v2": DriverFunction(_E.MEMSET, width=width),
        f"cuMemsetD{bits}Async": DriverFunction(_E.MEMSET, stream=3, width=width),
        f"cuMemsetD2D{bits}_v2": DriverFunction(_E.MEMSET, _F.PITCHED, width=width),
        f"cuMemsetD2D{bits}Async": DriverFunction(_E.MEMSET, _F.PITCHED, 5, width=width),
    }


def _alike(function: DriverFunction, *names: str) -> dict[str, DriverFunction]:
    return dict.fromkeys(names, function)


def _flags(version: str) -> dict[str, DriverFunction]:
    return {
        f"cuStream{verb}Value{8 * width}{version}": DriverFunction(effect, stream=0, width=width)
        for verb, effect in (("Write", _E.WRITE_VALUE), ("Wait", _E.WAIT_VALUE))
        for width in (4, 8)
    } | {f"cuStreamBatchMemOp{version}": DriverFunction(_E.BATCH_OF_VALUES, stream=0)}


FUNCTIONS = {
    "cuLaunchKernel": DriverFunction(_E.LAUNCH, stream=5),
    "cuLaunchCooperativeKernel": DriverFunction(_E.LAUNCH, _F.COOPERATIVE, 5),
    "cuLaunchKernelEx": DriverFunction(_E.LAUNCH, _F.CONFIGURED, 4),
    "cuGraphLaunch": DriverFunction(_E.LAUNCH_GRAPH, stream=1),
    **_alike(
        DriverFunction(_E.HOST_FUNCTION, stream=0),
        *("cuLaunchHostFunc", "cuLaunchHostFunc_v2", "cuStreamAddCallback"),
    ),
    **_copies(_F.PLAIN, NO_SLOT, "", "_v2", "HtoD_v2", "DtoH_v2", "DtoD_v2"),
    **_copies(_F.PLAIN, 3, "Async", "HtoDAsync_v2", "DtoHAsync_v2", "DtoDAsync_v2"),
    **_copies(_F.PLAIN, 4, "WithAttributesAsync"),
    **_copies(_F.PEER, NO_SLOT, "Peer"),
    **_copies(_F.PEER, 5, "PeerAsync"),
    **_copies(_F.PITCHED, NO_SLOT, "2D_v2", "2DUnaligned_v2"),
    **_copies(_F.PITCHED, 1, "2DAsync_v2"),
    **_copies(_F.VOLUME, NO_SLOT, "3D_v2"),
    **_copies(_F.VOLUME, 1, "3DAsync_v2"),
    **_copies(_F.TO_ARRAY, NO_SLOT, "HtoA_v2"),
    **_copies(_F.FROM_ARRAY, NO_SLOT, "AtoH_v2"),
    **_copies(_F.UNREAD, NO_SLOT, "3DPeer", "DtoA_v2", "AtoD_v2", "AtoA_v2"),
    **_copies(_F.UNREAD, 1, "3DPeerAsync"),
    **_copies(_F.UNREAD, 2, "3DWithAttributesAsync"),
    **_copies(_F.UNREAD, 3, "3DBatchAsync_v2"),
    **_copies(_F.UNREAD, 4, "HtoAAsync_v2", "AtoHAsync_v2", "3DBatchAsync"),
    **_copies(_F.UNREAD, 7, "BatchAsync_v2"),
    **_copies(_F.UNREAD, 8, "BatchAsync"),
    **_memsets(1) | _memsets(2) | _memsets(4),
    **_flags("") | _flags("_v2"),
    **_alike(
        DriverFunction(_E.RECORD, stream=1, event=0), "cuEventRecord", "cuEventRecordWithFlags"
    ),
    "cuStreamWaitEvent": DriverFunction(_E.WAIT, stream=0, event=1),
    "cuCtxRecordEvent": DriverFunction(_E.RECORD_CONTEXT, _F.NAMED_CONTEXT, event=1),
    "cuCtxWaitEvent": DriverFunction(_E.WAIT_CONTEXT, _F.NAMED_CONTEXT, event=1),
    "cuGreenCtxRecordEvent": DriverFunction(_E.RECORD_CONTEXT, _F.GREEN, event=1),
    "cuGreenCtxWaitEvent": DriverFunction(_E.WAIT_CONTEXT, _F.GREEN, event=1),
    # A query counts only when it succeeds, and then it is as good as a wait.
    **_alike(DriverFunction(_E.SYNC_STREAM, stream=0), "cuStreamSynchronize", "cuStreamQuery"),
    "cuEventSynchronize": DriverFunction(_E.SYNC_EVENT, event=0),
    "cuEventQuery": DriverFunction(_E.QUERY_EVENT, event=0),
    "cuCtxSynchronize": DriverFunction(_E.SYNC_CONTEXT),
    "cuCtxSynchronize_v2": DriverFunction(_E.SYNC_CONTEXT, _F.NAMED_CONTEXT),
    "cuEventDestroy_v2": DriverFunction(_E.DESTROY_EVENT, event=0),
    "cuStreamDestroy_v2": DriverFunction(_E.DESTROY_STREAM, stream=0),
    **_alike(DriverFunction(_E.ALLOCATE), "cuMemAlloc_v2", "cuMemAllocManaged"),
    "cuMemAllocPitch_v2": DriverFunction(_E.ALLOCATE, _F.PITCHED),
    "cuMemAllocAsync": DriverFunction(_E.ALLOCATE, stream=2),
    "cuMemAllocFromPoolAsync": DriverFunction(_E.ALLOCATE, stream=3),
    **_alike(DriverFunction(_E.ALLOCATE, _F.PINNED), "cuMemAllocHost_v2", "cuMemHostAlloc"),
    "cuMemHostRegister_v2": DriverFunction(_E.ALLOCATE, _F.REGISTERED),
    "cuMemFree_v2": DriverFunction(_E.FREE),
    "cuMemFreeAsync": DriverFunction(_E.FREE, stream=1),
    **_alike(DriverFunction(_E.FREE, _F.PINNED), "cuMemFreeHost", "cuMemHostUnregister"),
    "cuMemMap": DriverFunction(_E.MAP),
    "cuMemUnmap": DriverFunction(_E.UNMAP),
    **_alike(
        DriverFunction(_E.BEGIN_CAPTURE, stream=0),
        *("cuStreamBeginCapture_v2", "cuStreamBeginCaptureToGraph"),
    ),
    "cuStreamEndCapture": DriverFunction(_E.END_CAPTURE, stream=0),
    "cuGraphExecDestroy": DriverFunction(_E.DESTROY_GRAPH),
    **_alike(DriverFunction(_E.LOAD), "cuModuleLoadData", "cuModuleLoadDataEx"),
    **_alike(DriverFunction(_E.LOAD), "cuModuleLoadFatBinary", "cuLibraryLoadData"),
    **_alike(DriverFunction(_E.UNLOAD), "cuModuleUnload", "cuLibraryUnload"),
}
# The functions for graphs, without the ending that gives their version. The first match counts.
GRAPH_FUNCTIONS = {
    r"cuGraphAdd(Kernel|Memcpy|Memset|MemAlloc|)Node": DriverFunction(_E.ADD_NODE),
    r"cuGraph(Kernel|Memcpy|Memset|)NodeSetParams": DriverFunction(_E.SET_NODE),
    r"cuGraphInstantiate(WithFlags|WithParams|)": DriverFunction(_E.INSTANTIATE),
    r"cuGraphExecUpdate": DriverFunction(_E.UPDATE_GRAPH),
    r"cuGraphExecKernelNodeSetParams": DriverFunction(_E.UPDATE_NODE, _F.KERNEL_NODE),
    r"cuGraphExecMemcpyNodeSetParams": DriverFunction(_E.UPDATE_NODE, _F.COPY_NODE),
    r"cuGraphExecMemsetNodeSetParams": DriverFunction(_E.UPDATE_NODE, _F.MEMSET_NODE),
    r"cuGraphExecEventRecordNodeSetEvent": DriverFunction(_E.UPDATE_NODE, _F.RECORD_NODE, event=2),
    r"cuGraphExecEventWaitNodeSetEvent": DriverFunction(_E.UPDATE_NODE, _F.WAIT_NODE, event=2),
    r"cuGraphNodeSetEnabled": DriverFunction(_E.UPDATE_NODE, _F.ENABLED),
    r"cuGraphExec(?!Host)\w*SetParams": DriverFunction(_E.UPDATE_NODE, _F.UNREAD),
}
# These take a stream, but neither order any work nor change any data.
HARMLESS = re.compile(
    r"cuStream(Get|SetAttribute|CopyAttributes|IsCapturing|UpdateCapture)|cuGraphUpload|cuMemPref"
)


def describe(callback_name: str, takes_a_stream: bool = False) -> DriverFunction | None:
    """The function that CUPTI has this name for, or None if the recorder can ignore it."""
    name = re.sub(r"_pt(sz|ds)$", "", callback_name)
    function, short = FUNCTIONS.get(name), name.removesuffix("_v2")
    if not function and name.startswith("cuGraph"):
        matches = (each for key, each in GRAPH_FUNCTIONS.items() if re.fullmatch(key, short))
        function = next(matches, None)
    # The deprecated launches, such as cuLaunchGrid, take no stream.
    if (
        not function
        and (takes_a_stream or name.startswith("cuLaunch"))
        and not HARMLESS.match(name)
    ):
        function = DriverFunction(_E.NOT_FOLLOWED)
    return function and function._replace(name=short, per_thread=name != callback_name)

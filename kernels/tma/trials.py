"""Trials for the TMA descriptor that was in the wrong place."""

import random
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import cupy
import numpy as np
from cuda.bindings import driver

import clang
from encoding import ELEMENT_BYTES, Arguments, encode, manual_objects_to, packed, random_arguments
from hazardbook.gpu import rig
from hazardbook.gpu.rig import Row

HERE = Path(__file__).parent
JOB = np.dtype([("out", "u8"), ("stalled", "u8"), ("bytes", "i4"), ("depth", "i4")])
SPACES = ("local", "parameter", "constant", "global")
ELEMENTS = ("u1", "u2", "u4", "i4", "u8", "i8", "f2", "f4", "f8", "u2", "f4", "f4", "f4")
COPY_BYTES = 2**29
HOPPERS_SHARED_BYTES = 228 * 1024
REPORTED_LOAD = 11, "4x4x1", "32x32x1", 3  # TF32, the tensor, the box, and the 128-byte swizzle


@rig.trial(needs=["sm_90"])
def moving_bits() -> list[Row]:
    """For each argument, the bits that change when it alone does."""
    base: Arguments = packed(6, 0, [1] * 5, [8, 1, 1, 1, 1], 0) | {
        "strides": [0] * 4,
        "l2_promotion": 0,
    }
    choices: dict[str, Any] = {
        "address": [2**n for n in range(4, 64)],
        "dtype": range(len(ELEMENT_BYTES)),
        "interleave": range(3),
        "swizzle": range(4),
        "l2_promotion": range(4),
        "oob_fill": range(2),
    }
    along_axes: dict[str, Any] = {
        "strides": [2**n for n in range(4, 40)],
        "shape": [2**n + 1 for n in range(32)],
        "element_strides": range(1, 9),
        "box": range(1, 257),
    }
    changes = {name: [{name: value} for value in values] for name, values in choices.items()}
    changes["rank"] = [
        {name: base[name][: n - (name == "strides")] for name in along_axes} for n in range(1, 5)
    ]
    for name, values in along_axes.items():
        for axis, _ in enumerate(base[name]):
            lists = ([*base[name][:axis], value, *base[name][axis + 1 :]] for value in values)
            changes[f"{name}[{axis}]"] = [{name: values} for values in lists]
    rows, before = [], np.frombuffer(encode(base) or b"", np.uint8)
    for argument, variants in changes.items():
        after = [
            np.frombuffer(data, np.uint8) for change in variants if (data := encode(base | change))
        ]
        moved = np.unpackbits(np.bitwise_or.reduce(before ^ after), bitorder="little")
        rows.append({"argument": argument, "bits": " ".join(map(str, np.flatnonzero(moved)))})
    return rows


@rig.trial(needs=["sm_90"], alone=False)
def box_limit() -> Row:
    """Every box near this SM's size, or Hopper's, that three axes and a stride can make."""
    per_sm = cupy.cuda.Device().attributes["MaxSharedMemoryPerMultiprocessor"]
    near = [range(limit - 9000, limit + 27000) for limit in (per_sm, HOPPERS_SHARED_BYTES)]
    sizes: dict[int, Arguments] = {}
    for step in (8, 5, 3, 1):
        for rows in range(1, 257):
            for depth in range(1, 257):
                for more in (1, 2, 3):
                    size = 16 // step * rows * depth * more
                    if size in near[0] or size in near[1]:
                        box = packed(0, 0, [1] * 4, [16, rows, depth, more], 0)
                        sizes.setdefault(size, box | {"element_strides": [step, 1, 1, 1]})
    taken = {size for size, arguments in sizes.items() if encode(arguments)}
    ends = {
        "largest_accepted": max(taken, default=None),
        "smallest_refused": min(sizes.keys() - taken, default=None),
    }
    return {"tried": len(sizes), **ends, "shared_per_sm": per_sm}


@rig.trial(needs=["sm_90"])
def pointer_alignment(interleave: int) -> Row:
    base = packed(7, 0, [8, 8, 8], [8, 8, 8], 0) | {"interleave": interleave}
    taken = [offset for offset in range(1, 257) if encode(base | {"address": 2**40 + offset})]
    return {"alignment": taken[0], "only_multiples": taken == [*range(taken[0], 257, taken[0])]}


def random_calls(count: int) -> Iterator[tuple[Arguments, str, str]]:
    """Each call's arguments, the hex that it gave if any, and the manual's first objection."""
    rng = random.Random(0)
    for _ in range(count):
        arguments = random_arguments(rng)
        yield arguments, (encode(arguments) or b"").hex(), "".join(manual_objects_to(arguments)[:1])


def journey(entry: str) -> Row:
    """The lines of a kernel's PTX that show where the descriptor goes."""
    wanted = re.compile(r"\.local|cvta\.param|cp\.async\.bulk\.tensor")
    lines = [" ".join(line.split()) for line in entry.splitlines() if wanted.search(line)]
    stores = [line for line in lines if line.startswith("st.local")]
    kept = [line for line in lines if line not in stores[1:]]
    if stores:
        kept[kept.index(stores[0])] += f"  // and {len(stores) - 1} more"
    return {"copied": bool(stores), "ptx": "\n".join(kept)}


@rig.trial(needs=["nvrtc"])
def from_nvrtc(kernel: str) -> Row:
    code = rig.ptx(HERE / "tma.cu", "sm_90", "-DCLUSTER")
    (entry,) = (text for text in code.split(".entry ") if text.startswith(f"{kernel}("))
    return journey(entry) | {"compiler": "NVRTC " + re.findall(r"release ([\d.]+\d)", code)[0]}


@rig.trial(needs=["nvrtc", "disassembler"])
def machine_code(arch: str, kernel: str) -> Row:
    """What the multicast load becomes, and how often the kernel stores to its stack."""
    sass = "\n".join(rig.sass(rig.ptx(HERE / "tma.cu", arch, "-DCLUSTER"), arch)[kernel])
    load = re.search(r"UTMALDG\S*|__cuda_syscall\w*", sass)
    return {"load": load and load[0], "stack_stores": len(re.findall(r"\bSTL\b", sass))}


@rig.trial(needs=["nvrtc", "module:cutlass_library", "program:clang-19", "module:nvidia.cuda_nvcc"])
def from_clang() -> Row:
    code = clang.ptx(HERE / "with_cutlass.cuh")
    return journey(code.partition(".entry ")[2]) | {"compiler": clang.PROGRAM}


def launcher(
    kernel: str, work: str, maps: list[Arguments], out: Any, blocks: int, box_bytes: int
) -> tuple[Callable[[], None], Any]:
    """The launch, and the flag that its waits set if they run out."""
    options = [f"-DWORK={work}", *["-DCLUSTER"] * (work == "multicast")]
    function = rig.load(rig.ptx(HERE / "tma.cu", rig.arch(), *options))[kernel]
    if None in (encoded := [encode(arguments) for arguments in maps]):
        raise rig.Refused("the driver refuses this descriptor")
    first: Any = np.frombuffer(b"".join(filter(None, encoded)).ljust(256, b"\0"), "V256")
    if kernel == "in_constant":
        module = driver.cuFuncGetModule(driver.CUfunction(function.ptr))[1]
        driver.cuMemcpyHtoD(
            driver.cuModuleGetGlobal(module, b"constant_maps")[1], first.ctypes.data, 256
        )
        first = np.int32(0)
    elif kernel == "in_global":
        first = cupy.asarray(first.view(np.uint8))
    stalled = cupy.zeros(1, np.int32)
    job = np.array([(out.data.ptr, stalled.data.ptr, box_bytes, maps[0]["box"][-1])], JOB)
    shared = box_bytes + 1024 + 8
    return lambda: function((blocks,), (1,), (first, job), shared_mem=shared), stalled


@rig.trial(needs=["sm_90"])
def locate(kernel: str) -> Row:
    out = cupy.zeros(5, np.uint64)
    launcher(kernel, "locate", [packed(7, 0, [4, 4, 1], [4, 4, 1], 0)], out, 1, 0)[0]()
    address, *flags = out.get().tolist()
    # The windows nest, so the narrowest one that holds the address names it.
    return {"space": SPACES[flags.index(1)], "address": f"{address:#x}"}


def _multicast(kernel: str, dtype: int, shape: str, box: str, swizzle: int) -> Row:
    extents, sizes = ([int(n) for n in text.split("x")] for text in (shape, box))
    arguments = packed(dtype, 0, extents, sizes, swizzle)
    element = np.dtype(ELEMENTS[dtype])
    padded = (*extents[:0:-1], arguments["strides"][0] // element.itemsize)
    tensor = np.random.default_rng(0).integers(1, 100, padded).astype(element)
    expected = np.zeros(sizes[::-1], element)  # what lies outside the tensor reads as zero
    inside = tuple(slice(min(pair)) for pair in zip(extents[::-1], sizes[::-1], strict=True))
    expected[inside] = tensor[inside]
    on_gpu, out = cupy.asarray(tensor), cupy.full((2, expected.nbytes), 0xFF, np.uint8)
    arguments["address"] = on_gpu.data.ptr
    launch, stalled = launcher(kernel, "multicast", [arguments], out, 2, expected.nbytes)
    launch()
    offsets = np.arange(expected.nbytes)
    swizzled = offsets ^ (offsets >> 7 & (1 << swizzle) - 1) << 4
    right = (out.get()[:, swizzled] == expected.view(np.uint8).ravel()).all()
    return {"outcome": "stalled" if stalled.item() else "ok" if right else "wrong"}


@rig.trial(needs=["sm_90"])
def multicast(kernel: str, dtype: int, shape: str, box: str, swizzle: int) -> Row:
    """Load a box into both blocks of a cluster, and compare each copy with NumPy's."""
    if kernel == "by_value":
        raise ValueError("that kernel faults: use multicast_from_local")
    return _multicast(kernel, dtype, shape, box, swizzle)


@rig.trial(arm="broken", needs=["sm_90", "faults"])
def multicast_from_local() -> Row:
    """The report's load, with its descriptor passed by value. The wait for it lasts 0.2 s."""
    return _multicast("by_value", *REPORTED_LOAD)


@rig.trial(arm="fixed", needs=["sm_90"])
def multicast_from_parameter() -> Row:
    """The same load with the parameter marked __grid_constant__, compared with NumPy."""
    return _multicast("grid_constant", *REPORTED_LOAD)


@rig.trial(needs=["sm_90"])
def bandwidth(kernel: str, swizzle: int, box_bytes: int) -> Row:
    """Bytes read and written, over a contiguous tensor whose rows are as wide as the swizzle."""
    if kernel == "by_value":
        raise ValueError("that kernel faults")
    source = cupy.arange(COPY_BYTES // 4, dtype=np.uint32)
    target, row = cupy.zeros_like(source), 16 << (swizzle or 3)
    shape, box = ([row // 4, 8, size // (8 * row)] for size in (COPY_BYTES, box_bytes))
    maps = [packed(2, array.data.ptr, shape, box, swizzle) for array in (source, target)]
    launch, stalled = launcher(kernel, "copy_box", maps, target, COPY_BYTES // box_bytes, box_bytes)
    timed = _timed(launch, source, target)
    return timed | {"outcome": "stalled"} if stalled.item() else timed


@rig.trial(needs=["sm_90"])
def yardstick(how: str) -> Row:
    source = cupy.arange(COPY_BYTES // 4, dtype=np.uint32)
    target = cupy.zeros_like(source)
    if how == "memcpy":
        return _timed(
            lambda: target.data.copy_from_device_async(source.data, COPY_BYTES), source, target
        )
    kernel = rig.load(rig.ptx(HERE / "tma.cu", rig.arch(), "-DWORK=copy_box"))["plain_copy"]
    return _timed(
        lambda: kernel((COPY_BYTES // 64 // 256,), (256,), (source, target)), source, target
    )


def _timed(launch: Callable[[], object], source: Any, target: Any) -> Row:
    times = rig.time_ms(launch)
    outcome = "ok" if rig.same(source, target) else "wrong"
    return {"outcome": outcome, "gb_per_s": round(2 * COPY_BYTES / times["ms"] / 1e6, 1)} | times

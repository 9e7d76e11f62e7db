"""Trials for DeepEP's non-coherent load."""

import re
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

import cupy
import numpy as np

from hazardbook.gpu import rig
from hazardbook.gpu.rig import Row

HERE = Path(__file__).parent
LOADS = {
    "aggressive": "ld.global.nc.L1::no_allocate.L2::256B",
    "nc": "ld.global.nc",
    "plain": "ld.global",
    "no_allocate": "ld.global.L1::no_allocate.L2::256B",
    "cg": "ld.global.cg",
    "volatile": "ld.volatile.global",
    "relaxed": "ld.relaxed.gpu.global",
}
SWITCHED = {"switch: aggressive": [], "switch: fallback": ["-DDISABLE_AGGRESSIVE_LOAD"]}
FLAGS = {"acquire": "ACQUIRE", "volatile": "VOLATILE", "volatile+fence": "VOLATILE_THEN_FENCE"}
SHAPE = np.dtype(
    [(name, "i4") for name in ("pairs", "slots", "quads", "ahead", "first", "messages", "workers")]
)
COPY_BYTES = 3 * 2**27


def options(load: str, flag: str) -> list[str]:
    choice = SWITCHED[load] if load in SWITCHED else [f'-DLOAD="{LOADS[load]}"']
    return [*choice, f"-DFLAG={FLAGS[flag]}"]


def build(name: str, arch: str, load: str, flag: str = "acquire") -> str:
    return rig.ptx(HERE / f"{name}.cu", arch, *options(load, flag))


def exists(load: str, arch: str) -> bool:
    """The 256-byte prefetch came with sm_80."""
    return int(arch[3:]) >= 80 or "L2::256B" not in LOADS.get(load.removeprefix("switch: "), "")


def entry(load: str, flag: str) -> str:
    return re.sub(r"\W", "_", f"{load}_{flag}")


@cache
def family(name: str, arch: str) -> str:
    """A kernel with every load and flag, as one module: the disassembler is slow to start."""
    waits = name in ("handoff", "ring")
    head, parts = "", []
    for load, flag in product(LOADS, FLAGS) if waits else product(LOADS | SWITCHED, ["acquire"]):
        if exists(load, arch):
            head, mark, body = build(name, arch, load, flag).partition(".visible .entry")
            parts.append(mark + re.sub(rf"\b{name}(?=\(|_param)", entry(load, flag), body))
    return head + "".join(parts)


def sass_of(name: str, arch: str, load: str, flag: str = "acquire") -> list[str]:
    return rig.sass(family(name, arch), arch)[entry(load, flag)]


def payload_loads(sass: list[str]) -> set[str]:
    return {found[0] for line in sass if (found := re.search(r"\bLDG?\.\S*128\S*", line))}


def build_copies(arch: str) -> None:
    rig.sass(family("copy", arch), arch)


def build_handoffs() -> None:
    checked_sass("handoff", rig.arch(), "plain", "acquire")


def build_rings() -> None:
    checked_sass("ring", rig.arch(), "plain", "acquire")


@rig.trial(needs=["nvrtc", "disassembler"], prepare="build_copies")
def opcode(load: str, arch: str) -> Row:
    if not exists(load, arch):
        return {"outcome": "skipped", "detail": "its L2::256B needs sm_80 or later"}
    (instruction,) = payload_loads(sass_of("copy", arch, load))
    return {"sass": instruction}


@rig.trial(needs=["nvrtc"])
def ptx_version(version: str) -> Row:
    """Does the assembler take DeepEP's load in a file that declares this version of PTX?"""
    code = re.sub(r"\.version \S+", f".version {version}", build("copy", "sm_80", "aggressive"))
    try:
        rig.assemble(code, "sm_80")
    except rig.BuildFailed:
        return {"accepted": False}
    return {"accepted": True}


@rig.trial(needs=["nvrtc", "disassembler"])
def polling_loop(load: str, arch: str) -> Row:
    if load.startswith("Numba"):
        from numba import cuda

        import polling

        kernel = polling.poll_atomically if "atomic" in load else polling.poll_plainly
        capability = divmod(int(arch[3:]), 10)
        code = cuda.compile_ptx(kernel, "void(int32[::1], int32[::1])", cc=capability)[0]
        (sass,) = rig.sass(code, arch).values()
    else:
        sass = sass_of("poll", arch, load)
    loops = [
        sass[sass.index(f"{target[0]}:") : n]
        for n, line in enumerate(sass)
        if "BRA" in line and (target := re.search(r"\.L_\w+", line)) and f"{target[0]}:" in sass
    ]
    reloads = any(re.search(r"\b(LDG?|ATOMG?)\.", line) for loop in loops for line in loop)
    last = max(n for n, line in enumerate(sass) if "EXIT" in line)
    return {"reloads": reloads, "sass": "\n".join(x for x in sass[: last + 1] if x[-1] != ":")}


def checked_sass(name: str, arch: str, load: str, flag: str) -> Row:
    """Facts about a kernel whose SASS has shown that it has the load that it claims to test."""
    sass, wanted = sass_of(name, arch, load, flag), opcode(load, arch)["sass"]
    if payload_loads(sass) != {wanted}:
        raise RuntimeError(f"{name} should load with {wanted}, but has {payload_loads(sass)}")
    return {"sass": wanted, "invalidates": any("CCTL.IVALL" in line for line in sass)}


@cache
def checked_kernel(name: str, load: str, flag: str = "acquire") -> tuple[Any, Row]:
    facts = checked_sass(name, rig.arch(), load, flag)
    return rig.load(family(name, rig.arch()))[entry(load, flag)], facts


def sm_count() -> int:
    return int(cupy.cuda.Device().attributes["MultiProcessorCount"])


def summary(stale: Any, each: int, stalled: bool) -> Row:
    """Hand-offs within a launch are not independent, so launches are counted too."""
    return {
        "outcome": "stalled" if stalled else "wrong" if stale.any() else "ok",
        "handoffs": each * len(stale),
        "stale": stale.sum(),
        "launches": len(stale),
        "stale_launches": np.count_nonzero(stale),
    }


@rig.trial(needs=["sm_80", "disassembler"], prepare="build_handoffs")
def handoff(load: str, flag: str, line: str, rounds: int, launches: int) -> Row:
    kernel, facts = checked_kernel("handoff", load, flag)
    pairs = sm_count() // 2
    channels, stalled = cupy.zeros((pairs, 3 * 512), np.uint8), cupy.zeros(1, np.int32)
    stale, sms = cupy.zeros(launches, np.int32), cupy.zeros((launches, 2 * pairs), np.int32)
    for n in range(launches):
        numbers = np.int32(1 + n * rounds), np.int32(rounds), np.bool_(line == "warm"), np.int32(0)
        kernel((2 * pairs,), (1,), (channels, *numbers, stale[n:], sms[n], stalled))
    alone = all(len(set(launch)) == 2 * pairs for launch in sms.get())
    return summary(stale.get(), pairs * rounds, stalled.item()) | facts | {"an_sm_each": alone}


class Ring:
    """A ring for each pair of SMs. `meddler` is "none", "warp" or "block"."""

    def __init__(self, kernel: Any, meddler: str, **shape: int) -> None:
        self.kernel, self.pairs = kernel, sm_count() // 2
        self.shape = np.zeros((), SHAPE)
        for name, value in {"pairs": self.pairs, "first": 1, **shape}.items():
            self.shape[name] = value
        self.blocks = 2 * self.pairs + sm_count() * (meddler == "block")
        self.threads = shape["workers"] + 32 * (meddler == "warp")
        size = (self.pairs, shape["slots"] * shape["quads"], 4)
        self.rings, self.out = cupy.zeros(size, np.int32), cupy.empty(size, np.int32)
        self.cursors = cupy.zeros((self.pairs, 2 * 512), np.uint8)
        self.sms, self.tally = cupy.full(self.blocks, -1, np.int32), cupy.zeros(5, np.int32)

    def launch(self) -> None:
        arguments = (
            self.rings,
            self.out,
            self.cursors,
            self.shape.copy().reshape(1),
            self.sms,
            self.tally,
        )
        self.kernel((self.blocks,), (self.threads,), arguments)
        self.shape["first"] += self.shape["messages"]

    def read_tally(self) -> tuple[int, bool, int]:
        stale, too_new, stalled, meddlers, _ = self.tally.get()
        if too_new:
            raise RuntimeError("a slot was overwritten before it was read")
        self.tally.fill(0)
        return stale, bool(stalled), meddlers


@rig.trial(needs=["sm_80", "disassembler"], prepare="build_rings")
def ring(
    load: str, flag: str, meddler: str, ring_bytes: int, message_bytes: int, block_size: int
) -> Row:
    """In lockstep, so that the slot after the one being read is always still unwritten."""
    kernel, facts = checked_kernel("ring", load, flag)
    slots = max(1, ring_bytes // message_bytes)
    messages = max(500, 2 * slots)
    shape = {"slots": slots, "quads": message_bytes // 16, "ahead": 1, "messages": messages}
    pipes, tallies = Ring(kernel, meddler, workers=block_size, **shape), []
    for _ in range(11):
        pipes.launch()
        tallies.append(pipes.read_tally())
    stale, stalled, meddlers = np.array(tallies[1:]).T  # the first lap has nothing old to find
    sms = pipes.sms.get()[: 2 * pipes.pairs].reshape(-1, 2)
    row = summary(stale, pipes.pairs * messages, stalled.any()) | facts
    return row | {"meddlers": meddlers.min(), "apart": (sms[:, 0] != sms[:, 1]).all()}


@rig.trial(needs=["sm_80", "disassembler"], prepare="build_rings")
def ring_speed(message_bytes: int, block_size: int, load: str) -> Row:
    kernel, facts = checked_kernel("ring", load)
    messages = min(400, 2**24 // message_bytes)
    shape = {"slots": 8, "quads": message_bytes // 16, "ahead": 8, "messages": messages}
    pipes = Ring(kernel, "none", workers=block_size, **shape)
    row = rig.time_ms(pipes.launch)
    stale, stalled, _ = pipes.read_tally()
    gb_per_s = round(pipes.pairs * messages * message_bytes / row["ms"] / 1e6, 1)
    outcome = "stalled" if stalled else "wrong" if stale else "ok"
    return {"outcome": outcome, "gb_per_s": gb_per_s, "sass": facts["sass"]} | row


@rig.trial(needs=["sm_80", "disassembler"])
def copy_speed(block_size: int, load: str) -> Row:
    """Bytes read and written. The load "memcpy" is the driver's own copy."""
    blocks = COPY_BYTES // (64 * block_size)
    source = cupy.arange(blocks * block_size * 16, dtype=np.int32)
    target = cupy.zeros_like(source)
    if load == "memcpy":
        row = rig.time_ms(lambda: target.data.copy_from_device_async(source.data, source.nbytes))
    else:
        kernel, facts = checked_kernel("copy", load)
        row = rig.time_ms(lambda: kernel((blocks,), (block_size,), (source, target)))
        row["sass"] = facts["sass"]
    outcome = "ok" if rig.same(source, target) else "wrong"
    return {"outcome": outcome, "gb_per_s": round(2 * source.nbytes / row["ms"] / 1e6, 1)} | row


@rig.trial(needs=["sm_80", "disassembler", "program:compute-sanitizer"])
def sanitize() -> list[Row]:
    """The hand-off that goes stale. Its waits have their own deadline, which no tool can defeat."""
    stale = handoff, "aggressive", "volatile", "warm", 100, 1
    with ThreadPoolExecutor() as pool:
        return list(pool.map(lambda tool: rig.sanitize(tool, *stale), ["memcheck", "racecheck"]))


@rig.trial(arm="broken", needs=["sm_80"])
def broken_arm() -> Row:
    """DeepEP's load of a warm line, after polling a volatile flag. A wait gives up after 0.5 s."""
    return handoff("aggressive", "volatile", "warm", rounds=800, launches=20)


@rig.trial(arm="fixed", needs=["sm_80"])
def fixed_arm() -> Row:
    """A plain load of the same line, after an acquire."""
    return handoff("plain", "acquire", "warm", rounds=800, launches=20)

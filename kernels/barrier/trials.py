"""Trials for DeePMD-kit's prefix scan."""

import math
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import cupy
import numpy as np

from hazardbook.gpu import rig
from hazardbook.gpu.rig import Row

HERE = Path(__file__).parent
UNTOUCHED = -7
BLOCK = 256  # DeePMD-kit's
USUAL_BLOCK_SIZES = (32, 64, 128, 256, 512, 1024)
DISTINCT_ROWS = 61

# Blackwell's code runs at these sizes and no others: see `finishes` and `hangs`.
FINISHES = {"broken": (200, 320, 650, 896, 1100, 1536), "fixed": (324, 900)}
HANGS = (324, 900)


class Problem:
    """A table on the GPU, the kernels' outputs, and NumPy's answer."""

    def __init__(self, found: Any, rows: int) -> None:
        """`found` marks the neighbours of a few distinct rows, which repeat to fill the table."""
        self.rows, self.nall = rows, found.shape[1]
        self.expected_rank = np.where(found, found.cumsum(1) - 1, UNTOUCHED).astype(np.int32)
        self.expected_count = np.resize(found.sum(1), rows)
        self.table = self.repeated(np.where(found, np.arange(self.nall), -1).astype(np.int32))
        self.rank = cupy.empty_like(self.table)
        self.count = cupy.empty(rows, np.int32)

    def repeated(self, distinct: Any) -> Any:
        on_gpu = cupy.asarray(distinct)
        if len(distinct) == self.rows:
            return on_gpu
        return on_gpu.take(cupy.asarray(np.arange(self.rows) % len(distinct)), axis=0)

    def poison(self) -> None:
        self.rank.fill(UNTOUCHED)
        self.count.fill(UNTOUCHED)

    def outcome(self) -> str:
        if len(self.expected_rank) == self.rows:
            ranks_right = np.array_equal(self.rank.get(), self.expected_rank)
        else:  # too large to bring back
            ranks_right = rig.same(self.rank, self.repeated(self.expected_rank))
        counts_right = np.array_equal(self.count.get(), self.expected_count)
        return "ok" if ranks_right and counts_right else "wrong"


@lru_cache(maxsize=1)
def small_problem(nall: int) -> Problem:
    """Rows that are empty, sparse, half full, dense and full."""
    density = np.array([[0], [0.05], [0.5], [0.95], [1]])
    return Problem(np.random.default_rng(nall).random((5, nall)) < density, rows=5)


@lru_cache(maxsize=1)
def large_problem(nall: int, rows: int, neighbours: int) -> Problem:
    chance = np.random.default_rng(nall).random((min(rows, DISTINCT_ROWS), nall))
    return Problem(chance < neighbours / nall, rows)


def scan_code(block_size: int, blackwell: bool, arch: str) -> str:
    if blackwell:
        return rig.ptx(HERE / "scan.cu", "sm_120")
    # CUB's headers take seconds, so one compilation serves all the usual block sizes.
    source = '#include "scan.cu"\n' + "".join(
        f"template __global__ void {name}<{size}>(const int*, int*, int*, int);\n"
        for size in sorted({*USUAL_BLOCK_SIZES, block_size} - {BLOCK})
        for name in ("broken", "fixed")
    )
    # Never unrolled, on any card, or a sweep of the broken kernel could hang.
    return rig.ptx(source, arch, f"-I{HERE}", "-DWHOLE_LOOP")


def build_scans(block_size: int) -> None:
    rig.assemble(scan_code(block_size, False, rig.arch()), rig.arch())


def build_for_blackwell() -> None:
    rig.assemble(scan_code(BLOCK, True, rig.arch()), rig.arch())


@cache
def scan_kernel(variant: str, block_size: int, blackwell: bool) -> Any:
    kernels = rig.load(scan_code(block_size, blackwell, rig.arch()))
    (kernel,) = (k for name, k in kernels.items() if f"{variant}ILi{block_size}E" in name)
    return kernel


def launcher(
    variant: str, problem: Problem, block_size: int, blackwell: bool = False
) -> Callable[[], None]:
    arguments = [problem.table, problem.rank, problem.count, np.int32(problem.nall)]
    if variant == "tuned":
        kernel = rig.load(rig.ptx(HERE / "tuned.cu", rig.arch()))["tuned"]
        blocks = math.ceil(problem.rows * 32 / block_size)  # a warp for each row
        arguments.append(np.int32(problem.rows))
    else:
        kernel, blocks = scan_kernel(variant, block_size, blackwell), problem.rows
    return lambda: kernel((blocks,), (block_size,), tuple(arguments))


def run_watched(launch: Callable[[], None], problem: Problem) -> Row:
    problem.poison()
    with rig.watcher():
        launch()
    return {"outcome": problem.outcome()}


@rig.trial(prepare="build_scans")
def scan(nall: int, block_size: int, variant: str) -> Row:
    problem = small_problem(nall)
    return run_watched(launcher(variant, problem, block_size), problem)


@rig.trial(prepare="build_for_blackwell")
def finishes() -> list[Row]:
    """Blackwell's code on this GPU, at the sizes where it should finish."""
    return [
        {"variant": variant, "nall": nall} | _run_blackwell(variant, nall)
        for variant, sizes in FINISHES.items()
        for nall in sizes
    ]


@rig.trial(needs=["gpu", "faults"])
def hangs(nall: int) -> Row:
    """Blackwell's code on this GPU, at a size where it should hang."""
    if nall not in HANGS:
        raise ValueError(f"the unrolled kernel is made to hang only at {HANGS}")
    return _run_blackwell("broken", nall)


def _run_blackwell(variant: str, nall: int) -> Row:
    problem = small_problem(nall)
    return run_watched(launcher(variant, problem, BLOCK, blackwell=True), problem)


@rig.trial(prepare="build_scans")
def timing(nall: int, block_size: int, variant: str, rows: int, neighbours: int) -> Row:
    """Time a variant that has just been checked, or a yardstick: a "copy", or the "bound"."""
    problem = large_problem(nall, rows, neighbours)
    moved = problem.table.nbytes
    if variant == "copy":
        source, target = problem.table.data, problem.rank.data
        row = rig.time_ms(lambda: target.copy_from_device_async(source, problem.table.nbytes))
        moved *= 2  # read and written
    elif variant == "bound":
        row = _read_and_scatter(problem, block_size)
    else:
        launch = launcher(variant, problem, block_size)
        row = run_watched(launch, problem) | rig.time_ms(launch)
    return row | {"gb_per_s": round(moved / row["ms"] / 1e6, 1)}


def _read_and_scatter(problem: Problem, block_size: int) -> Row:
    kernel = rig.load(rig.ptx(HERE / "tuned.cu", rig.arch()))["read_and_scatter"]
    quads, left_over = divmod(problem.table.size, 4)
    if left_over:
        raise rig.Refused("the bound needs a table of whole 16-byte pieces")
    grid, arguments = math.ceil(quads / (8 * block_size)), (problem.table, problem.rank)
    problem.rank.fill(-1)
    row = rig.time_ms(lambda: kernel((grid,), (block_size,), (*arguments, np.int64(quads))))
    return row | {"outcome": "ok" if rig.same(problem.rank, problem.table) else "wrong"}


def import_numba() -> None:
    import census  # noqa: F401


@rig.trial(prepare="import_numba")
def divergence(block_size: int, nall: int) -> Row:
    from census import census  # only this trial pays for importing Numba

    answer = cupy.empty(1, np.int32)
    census[1, block_size](nall, answer)
    return {"absent": answer.item()}


def build_sites(arch: str) -> None:
    rig.ptx(HERE / "scan.cu", arch)


@rig.trial(needs=["nvrtc"], prepare="build_sites")
def barrier_sites(arch: str) -> list[Row]:
    """Count each kernel's barrier instructions, and outline the code around them."""
    code = rig.ptx(HERE / "scan.cu", arch)
    (compiler,) = re.findall(r"release (\d+\.\d+)", code)
    rows = []
    for name, body in re.findall(r"(?ms)\.entry _Z\d+([a-z]+)\w+\((.*?)^}", code):
        barriers = len(re.findall(r"\b(?:bar|barrier)\.sync\b", body))
        rows.append(
            {"variant": name, "nvrtc": compiler, "barriers": barriers, "outline": _outline(body)}
        )
    return rows


def _outline(body: str) -> str:
    """The barriers, the branches that cross one, and those branches' labels."""
    lines = [" ".join(line.split()) for line in body.splitlines()]
    keep = barriers = {n for n, line in enumerate(lines) if re.match(r"bar(rier)?\.sync", line)}
    for n, line in enumerate(lines):
        if branch := re.search(r"bra(?:\.uni)? (\S+);", line):
            label = lines.index(f"{branch[1]}:")
            if any(min(n, label) < barrier < max(n, label) for barrier in barriers):
                keep = keep | {n, label}
    return "\n".join("    " * (not lines[n].endswith(":")) + lines[n] for n in sorted(keep))


RACE = """extern "C" __global__ void race(int* out) {
  __shared__ volatile int cell;
  cell = threadIdx.x;
  out[0] = cell;
}"""


@rig.trial(needs=["gpu", "program:compute-sanitizer"])
def sanitize(nall: int) -> list[Row]:
    """Three tools on the broken kernel, and one on a planted race to show that they can object."""
    runs = [(tool, "broken") for tool in ("synccheck", "racecheck", "memcheck")]
    with ThreadPoolExecutor() as pool:
        return list(pool.map(lambda run: _sanitize(nall, *run), [*runs, ("racecheck", "race")]))


def _sanitize(nall: int, tool: str, kernel: str) -> Row:
    return {"kernel": kernel} | rig.sanitize(tool, _unwatched, kernel, nall)


def _unwatched(kernel: str, nall: int) -> Row:
    """This build is not unrolled, so it ends."""
    if kernel == "race":
        out = cupy.empty(1, np.int32)
        rig.load(rig.ptx(RACE, rig.arch()))["race"]((1,), (64,), (out,))
        return {"outcome": "ok" if 0 <= out.item() < 64 else "wrong"}
    problem = small_problem(nall)
    problem.poison()
    launcher(kernel, problem, BLOCK)()
    return {"outcome": problem.outcome()}


@rig.trial(arm="broken", needs=["gpu", "faults"])
def broken_arm() -> Row:
    """The broken scan as compiled for sm_120, at nall 324. A watcher traps after 0.8 s."""
    return _run_blackwell("broken", 324)


@rig.trial(arm="fixed")
def fixed_arm() -> Row:
    """The fixed scan, compiled and watched likewise, and compared with NumPy."""
    return _run_blackwell("fixed", 324)

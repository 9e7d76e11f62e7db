"""`hazardbook check` on three suites of kernels that their authors have labelled. Needs no GPU.

    git clone https://github.com/JohnJacobsonIII/HiRace-Artifact-SC24
    git clone https://github.com/csl-iisc/ScoR
    git clone https://github.com/mc-imperial/GPUVerifyBenchmarks
    python benchmarks/check_suites.py --indigo HiRace-Artifact-SC24 --scor ScoR \\
        --gpuverify GPUVerifyBenchmarks

New figures replace those stored for the same suite. With no suite, only docs/evidence.md is filled.
"""

import argparse
import math
import re
import struct
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import labelled_suites as suites
import numpy as np
from recording import NOT_MEASURED, record, stored, table

from hazardbook.check import check
from hazardbook.check.findings import Finding
from hazardbook.check.inputs.targets import read_ptx
from hazardbook.check.settings import CheckSettings
from hazardbook.emulator.threads import MOST_THREADS, as_shape
from hazardbook.ir import ptx
from hazardbook.launches import (
    POINTER,
    KnownArgument,
    KnownLaunch,
    KnownPointer,
    write_launches,
)
from hazardbook.reports.publish import fill

BENCHMARK, PAGE, ARCH = "check_suites", Path("docs/evidence.md"), "sm_90"
INDIGO_GRAPH = "indigo/input/power_law_200n_1000e.egr"
# In place of GPUVerify's own cuda.h: its annotations, and arithmetic on vectors.
GPUVERIFY_PRELUDE = """
#define __requires(...) ((void)0)
#define __invariant(...) ((void)0)
#define __global_invariant(...) ((void)0)
__device__ float4 operator*(float4 a, float s) { return {a.x * s, a.y * s, a.z * s, a.w * s}; }
__device__ float4 operator-(float4 a, float4 b) {
  return {a.x - b.x, a.y - b.y, a.z - b.z, a.w - b.w};
}
__device__ void operator+=(float4& a, float4 b) { a = a - b * -1.f; }
__device__ void operator*=(float4& a, float s) { a = a * s; }
"""
PLANTED, COMPILED_AWAY = "planted bug", "planted bug that the compiler removes"
CLEAN: dict[str, set[str]] = {"clean": set()}
COLUMNS = {"Errors": "error", "Only warnings": "warning", "Partly checked": "partly checked"}


@dataclass
class LabelledKernel:
    """One kernel of a suite, what the suite says of it, and what `check` says."""

    name: str
    code: str
    launch: KnownLaunch
    labels: dict[str, set[str]]  # with the rules that must report each. If none, any rule counts
    findings: list[Finding] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)  # why `check` did not check all of it

    def outcome(self, label: str) -> str:
        rules = self.labels[label]
        severities = {each.severity for each in self.findings if each.rule in rules or not rules}
        return min(severities, default="partly checked" if self.gaps else "nothing")  # error first


class Suite(NamedTuple):
    """The kernels of a suite, and the code that must come before them."""

    kernels: list[LabelledKernel]
    prelude: str = ""


def integer(value: int) -> KnownArgument:
    return KnownArgument(struct.pack("<i", value))


def with_sizes(grid: Sequence[int], block: Sequence[int], values: Sequence[Any]) -> KnownLaunch:
    """The launch with these integers and arrays. Of an array, `check` can be told only the size."""
    arguments, sizes = [], list[int]()
    for value in values:
        pointer = KnownArgument(bytes(POINTER), (KnownPointer(0, len(sizes)),))
        arguments.append(pointer if value.ndim else integer(value))
        sizes += [value.nbytes] * bool(value.ndim)
    return KnownLaunch("stated", "", (*grid,), (*block,), 0, (*arguments,), (*sizes,))


def indigo(clone: Path) -> Suite:
    paths, kernels = suites.files(clone, suites.INDIGO_FILES), []
    values = suites.indigo_arguments(clone / INDIGO_GRAPH)
    launch = with_sizes(suites.INDIGO_LAUNCH.grid, suites.INDIGO_LAUNCH.block, values)
    for path in paths:
        labels = {
            group.removeprefix("Indigo, "): rules
            for group, (label, rules) in suites.BUGS.items()
            if label.search(path.name)
        }
        kernels.append(LabelledKernel(path.stem, suites.device_code(path), launch, labels or CLEAN))
    return Suite(kernels, suites.INDIGO_PRELUDE)


def scor(clone: Path) -> Suite:
    kernels = []
    for path in suites.files(clone, suites.SCOR_FILES):
        shapes = suites.scor_launch(path)
        launch = with_sizes(shapes.grid, shapes.block, [np.zeros(1, np.uint32)])
        # A race that lacks only a fence is the business of these two rules as well.
        rules = suites.RACES | {"missing-fence", "stale-load"}
        labels = {"races": rules} if path.name.startswith("race") else CLEAN
        kernels.append(LabelledKernel(path.stem, suites.device_code(path), launch, labels))
    return Suite(kernels)


def gpuverify_launch(source: str) -> KnownLaunch:
    """The shapes on line 2, and each argument that a `__requires` equates with a product."""
    stated = dict(re.findall(r"--(grid|block)Dim=(\S+)", source.splitlines()[1]))
    grid, block = (
        as_shape([*map(int, re.findall(r"\d+", stated[name]))]) for name in ("grid", "block")
    )
    code = re.sub(r"(?s)/\*.*?\*/|//[^\n]*", "", source).replace("blockDim.x", str(block[0]))
    required = {
        name: integer(math.prod(map(int, product.split("*"))))
        for name, product in re.findall(r"__requires\((\w+) == ([\d* ]+)\)", code)
    }
    (parameters,) = re.findall(r"__global__[^(]*\(([^)]*)\)", code)
    arguments = map(required.get, re.findall(r"(\w+)\s*(?:,|$)", parameters))
    possible = block if math.prod(block) <= MOST_THREADS else None
    return KnownLaunch("stated", "", grid, possible, None, (*arguments,))


def gpuverify(clone: Path) -> Suite:
    """Each CUDA kernel that has a MUTATION comes twice: as it is, and then with its bug."""
    kernels = []
    for path in suites.files(clone, "**/*.cu"):
        if "MUTATION" not in (source := path.read_text(errors="replace")):
            continue
        name, launch = str(path.parent.relative_to(clone)), gpuverify_launch(source)
        macros = "MUTATION", *re.findall(r"#\s*define\s+(\w+)", source)
        code = f'#line 1 "{name}/{path.name}"\n{source.replace("#include <cuda.h>", "")}\n'
        code += "".join(f"#undef {macro}\n" for macro in macros)
        kernels.append(LabelledKernel(name, code, launch, CLEAN))
        kernels.append(
            LabelledKernel(name, f"#define MUTATION 1\n{code}", launch, {PLANTED: set()})
        )
    return Suite(kernels, GPUVERIFY_PRELUDE)


SUITES: dict[str, Callable[[Path], Suite]] = {
    "Indigo": indigo,
    "ScoR": scor,
    "GPUVerify": gpuverify,
}


def instructions(function: ptx.Function) -> list[str]:
    """Its text, without the source lines and names that differ between two copies of a kernel."""
    return re.sub(r"\.loc\b.*|\d+file\d+_|BB\d+|depot\d+", "", function.text).split()


def judge(suite: Suite, path: Path) -> None:
    """Gives each kernel its findings. The whole suite is compiled at once, as the file `path`."""
    kernels = suite.kernels
    path.write_text(suites.together((kernel.code for kernel in kernels), suite.prelude))
    module = ptx.parse(read_ptx(path, CheckSettings(), ARCH)[1])
    functions = {suites.position(function.name): function for function in module.kernels}
    for n, kernel in enumerate(kernels):
        if PLANTED in kernel.labels and instructions(functions[n]) == instructions(
            functions[n - 1]
        ):
            kernel.labels = {COMPILED_AWAY: set()}
    launches = {function.name: [kernels[n].launch] for n, function in functions.items()}
    write_launches(launch_file := path.with_suffix(".json"), launches)
    result = check(path, arch=ARCH, launches=launch_file, keep_going=True)
    for failed in result.failed:
        print(failed.reason, file=sys.stderr)
    for found in result.findings:
        kernels[suites.position(found.kernel)].findings += [found] * (found.severity != "note")
    gaps = [(each.kernel, f"{each.rule}: {each.reason}") for each in result.unjudged]
    for name, reason in (*gaps, *((each.kernel, each.reason) for each in result.skipped)):
        kernels[suites.position(name)].gaps.append(reason)


def counted(kernels: Sequence[LabelledKernel]) -> dict[str, dict[str, int]]:
    """How many kernels of each label have each outcome."""
    counts = defaultdict[str, Counter[str]](Counter)
    for kernel in kernels:
        for label in kernel.labels:
            counts[label][kernel.outcome(label)] += 1
    return {label: dict(sorted(counts[label].items())) for label in sorted(counts)}


def summary(figures: dict[str, dict[str, dict[str, int]]]) -> str:
    rows = [
        [f"{suite}, {label}", sum(counts.values()), *(counts.get(c, 0) for c in COLUMNS.values())]
        for suite in SUITES
        for label, counts in figures.get(suite, {}).items()
    ]
    return table(["Suite and label", "Kernels", *COLUMNS], rows) if rows else NOT_MEASURED


def explained(kernels: Sequence[LabelledKernel]) -> Iterator[str]:
    """Each bug that gets no error, and each clean kernel that is reported."""
    for n, kernel in enumerate(kernels):
        for label in kernel.labels.keys() - {COMPILED_AWAY}:
            outcome = kernel.outcome(label)
            if kernel.findings if kernel.labels == CLEAN else outcome != "error":
                yield f"{kernel.name} (file{n}_), {label}: {outcome}"
                for each in kernel.findings:
                    yield f"  line {each.line}: {each.severity}: {each.rule}: {each.message}"
                yield from (f"  partly checked: {gap}" for gap in kernel.gaps)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    for name in SUITES:
        parser.add_argument(f"--{name.lower()}", dest=name, type=Path, metavar="CLONE")
    parser.add_argument(
        "--explain",
        type=Path,
        metavar="FOLDER",
        help="list the misses and false reports, and store no figures. What check was given stays "
        "in FOLDER, and a second run with that folder does not compile it again",
    )
    args, figures = parser.parse_args(), {}
    with TemporaryDirectory() as scratch:
        (folder := args.explain or Path(scratch)).mkdir(parents=True, exist_ok=True)
        for name, read in SUITES.items():
            if clone := getattr(args, name):
                judge(suite := read(clone), folder / f"{name}.cu")
                figures[name] = counted(suite.kernels)
                if args.explain:
                    sys.stdout.writelines(f"{line}\n" for line in explained(suite.kernels))
    if args.explain:
        print(f"\n{summary(figures)}")
        return
    if figures:
        record(BENCHMARK, stored(BENCHMARK) | figures)
    fill(PAGE, "make report: labelled suites", summary(stored(BENCHMARK)))


if __name__ == "__main__":
    main()

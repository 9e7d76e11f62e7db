"""The emulator on two suites of kernels that their authors have labelled. Needs no GPU.

    git clone https://github.com/JohnJacobsonIII/HiRace-Artifact-SC24
    git clone https://github.com/csl-iisc/ScoR
    python benchmarks/labelled_suites.py HiRace-Artifact-SC24 ScoR

Indigo is by Liu, Azami, Walters and Burtscher, and ScoR by Kamath, George and Basu. A file's name
is its label. With no paths, only docs/emulator.md is filled in.
"""

import argparse
import ctypes
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from recording import record, stored, table
from tqdm import tqdm

from hazardbook.check.inputs.source import Source
from hazardbook.cpu.emulation import CompiledKernel, Emulation, LaunchFailed
from hazardbook.emulator.threads import Launch, as_shape
from hazardbook.gpu import compiler
from hazardbook.ir import ptx
from hazardbook.reports.publish import fill

BENCHMARK, PAGE = "labelled_suites", Path("docs/emulator.md")
INDIGO_LAUNCH = Launch(as_shape(1024), as_shape(256))  # that of HiRace's experiments
INDIGO_FILES, INDIGO_PRELUDE = "indigo/indigo_sources/*/*.cu", "typedef int data_t;"
SCOR_FILES = "microbenchmarks/src/*.cu"
RACES = {"shared-race", "global-race"}
BUGS = {  # Indigo's labels, and the rules that must report them
    "Indigo, races": (re.compile("(atomic|guard|race|sync)Bug"), RACES),
    "Indigo, out of bounds": (re.compile("boundsBug"), {"out-of-bounds"}),
}
KERNEL = re.compile(
    r"(?ms)^__(?:device|global)__.*?(?=^ *(?:void serial_code|int compare|int main))"
)


def device_code(path: Path) -> str:
    """A file of Indigo or ScoR without its host code. Its lines keep their numbers."""
    if not (found := KERNEL.search(text := path.read_text())):
        sys.exit(f"{path} has no kernel")
    line = text.count("\n", 0, found.start()) + 1
    return f'#line {line} "{path.name}"\n{found[0]}'


def together(codes: Iterable[str], prelude: str = "") -> str:
    """Puts each code in a namespace of its own, so that one compilation does for all."""
    parts = (f"namespace file{n}_ {{\n{code}\n}}" for n, code in enumerate(codes))
    return "\n".join([prelude, *parts])


def position(kernel: str) -> int:
    """Which of the codes that were put together has the kernel of this plain or mangled name."""
    return int(re.findall(r"file(\d+)_", kernel)[0])


def compiled(paths: list[Path], prelude: str = "") -> dict[Path, CompiledKernel]:
    source = together(map(device_code, paths), prelude)
    module = ptx.parse(compiler.ptx(source, "sm_90", "-lineinfo"))
    kernels = {paths[position(kernel.name)]: kernel for kernel in module.kernels}
    return {path: CompiledKernel(module, kernels[path], Source(path.name, [])) for path in paths}


def errors(kernel: CompiledKernel, launch: Launch, *arguments: Any) -> set[str]:
    """The rules that a launch breaks as errors. Warnings and notes do not count."""
    emulation = Emulation()
    memory = emulation.device.memory
    values = [np.int64(memory.add(a.copy().view("u1")).start) if a.ndim else a for a in arguments]
    with suppress(LaunchFailed):
        emulation.launch(kernel, launch, [value.tobytes() for value in values])
    return {each.rule for each in emulation.result.findings if each.severity == "error"}


def indigo_arguments(graph: Path) -> list[Any]:
    """What Indigo's `main` passes: a graph in compressed rows, and two arrays from C's `rand`."""
    words, libc = np.fromfile(graph, np.int32), ctypes.CDLL(None)
    nodes, edges = words[:2].tolist()
    libc.srand(1)
    data = [
        np.array([0, *(libc.rand() % limit for _ in range(1, max(nodes, edges)))], np.int32)
        for limit in (nodes, edges)
    ]
    return [words[2 : nodes + 3], words[nodes + 3 :], *data, np.int32(nodes)]


def indigo(clone: Path) -> Iterator[tuple[str, str, bool]]:
    """Each kernel's group, its name, and whether it gets the answer of its label.

    A kernel can have a race and also a boundsBug, and is then in both groups. A bug must show on
    one of the graphs, and a clean kernel must have no error on any.
    """
    graphs = [indigo_arguments(path) for path in files(clone, "indigo/input/*.egr")]
    kernels = compiled(files(clone, INDIGO_FILES), INDIGO_PRELUDE)
    for path, kernel in tqdm(kernels.items(), unit="kernel", disable=None):
        labels = {group: rules for group, (label, rules) in BUGS.items() if label.search(path.name)}
        found = set[str]()
        for arguments in graphs:
            if not labels or not all(found & rules for rules in labels.values()):
                found |= errors(kernel, INDIGO_LAUNCH, *arguments)
        yield from ((group, path.stem, bool(found & rules)) for group, rules in labels.items())
        if not labels:
            yield "Indigo, clean", path.stem, not found


def scor_launch(path: Path) -> Launch:
    sizes = dict(re.findall(r"#define (NBLOCKS|TPERBLK) +(\d+)", path.read_text()))
    return Launch(as_shape(int(sizes["NBLOCKS"])), as_shape(int(sizes["TPERBLK"])))


def scor(clone: Path) -> Iterator[tuple[str, str, bool]]:
    """The same for ScoR. Each file gives its launch, and passes the kernel one word."""
    for path, kernel in compiled(files(clone, SCOR_FILES)).items():
        found = errors(kernel, scor_launch(path), np.zeros(1, np.uint32))
        if path.name.startswith("race"):
            yield "ScoR, races", path.stem, bool(found & RACES)
        else:
            yield "ScoR, clean", path.stem, not found


def files(clone: Path, pattern: str) -> list[Path]:
    return sorted(clone.glob(pattern)) or sys.exit(f"{clone} has no {pattern}")


def measured(indigo_clone: Path, scor_clone: Path) -> dict[str, dict[str, Any]]:
    groups: dict[str, dict[str, Any]] = {}
    for group, name, agrees in (*scor(scor_clone), *indigo(indigo_clone)):
        figures = groups.setdefault(group, {"kernels": 0, "disagree": []})
        figures["kernels"] += 1
        figures["disagree"] += [name] * (not agrees)
    return dict(sorted(groups.items()))


def summary(groups: dict[str, dict[str, Any]]) -> str:
    rows = []
    for group, figures in groups.items():
        total, agree = figures["kernels"], figures["kernels"] - len(figures["disagree"])
        rows.append([group, total, total - agree if group.endswith("clean") else agree])
    return table(["Suite and label", "Kernels", "Reported as an error"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("clones", nargs="*", type=Path, help="HiRace's artifact, and then ScoR")
    clones = parser.parse_args().clones
    if len(clones) not in (0, 2):
        parser.error("give both clones, or neither")
    if clones:
        record(BENCHMARK, measured(*clones))
    fill(PAGE, "make report: labelled suites", summary(stored(BENCHMARK)))

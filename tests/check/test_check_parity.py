"""Every example gets the same errors from its machine code as from its PTX, or is in the manual."""

import re
from bisect import bisect
from itertools import pairwise

import pytest
from check_examples import EXAMPLES, builds_of, findings_by_kernel, module
from conftest import ROOT

from hazardbook.check.inputs.nvcc import Nvcc
from hazardbook.gpu import rig

# An exception is a row of the manual's table: its architectures, and then its examples in italics.
EXCEPTIONS = re.findall(
    r"(?m)^\| (All|sm_[^|]*) \| ([^|]*\*) \|", (ROOT / "docs/machine-code.md").read_text()
)
COMPARED = [each for each in EXAMPLES if each.rule != "out-of-bounds"]  # it has no arrays
PARTS = 4  # so that several cores can share the work. nvdisasm takes most of a second to start
on_each_arch = pytest.mark.parametrize("arch", ["sm_80", "sm_90", "sm_120"])


def excused_titles(arch):
    rows = " ".join(titles for archs, titles in EXCEPTIONS if archs == "All" or arch in archs)
    return set(re.findall(r"\*(.*?)\*", rows))


def that_assemble(builds, arch):
    """The builds that use no instruction which `arch` lacks, with their PTX and machine code."""
    ptx = rig.ptx(module(builds), arch)
    try:
        return builds, ptx, rig.assemble(ptx, arch)
    except rig.BuildFailed as refusal:
        lines = {int(line) for line in re.findall(r"line (\d+); error", str(refusal))}
    starts = list(re.finditer(r"\.(?:entry|func) +(?:\(.*?\) *)?(\w+)", ptx))
    line_of = [ptx.count("\n", 0, start.start()) for start in starts]
    refused = {starts[bisect(line_of, line) - 1][1] for line in lines}
    bodies = {a[1]: ptx[a.start() : b and b.start()] for a, b in pairwise([*starts, None])}
    refused |= {n for n in builds for callee in refused - builds.keys() if callee in bodies[n]}
    kept = {name: build for name, build in builds.items() if name not in refused}
    assert len(kept) < len(builds)
    return that_assemble(kept, arch)


def errors(path, builds, **options):
    found = findings_by_kernel(path, builds, **options)
    return {
        name: {rule for level, rule in example.relevant(found[name]) if level == "error"}
        for name, (example, _) in builds.items()
    }


@pytest.mark.slow
@pytest.mark.parametrize("part", range(PARTS))
@on_each_arch
def test_machine_code_gets_the_errors_of_its_ptx(arch, part, tmp_path):
    wanted = builds_of(COMPARED[part::PARTS])
    builds, ptx, cubin = that_assemble(wanted, arch)
    assert len(builds) > len(wanted) * (0.7 if arch == "sm_80" else 0.95)
    (tmp_path / "a.ptx").write_text(ptx)
    (tmp_path / "a.cubin").write_bytes(cubin)
    expected = errors(tmp_path / "a.ptx", builds)
    compare(builds, arch, expected, errors(tmp_path / "a.cubin", builds))
    if arch == "sm_90" and Nvcc.find():  # nvcc's assembler may be of another release than ours
        compare(builds, arch, expected, errors(tmp_path / "a.ptx", builds, machine_code=True))


def compare(builds, arch, expected, found):
    gained = {str(e): rules for n, (e, _) in builds.items() if (rules := found[n] - expected[n])}
    lost = {example.title for n, (example, _) in builds.items() if expected[n] - found[n]}
    assert (gained, lost - excused_titles(arch)) == ({}, set())


@on_each_arch
def test_the_manual_excuses_under_a_tenth_of_the_errors(arch):
    titles = [example.title for example in EXAMPLES if example.answer == "error"]
    assert excused_titles(arch) <= set(titles)
    assert 0 < len(excused_titles(arch)) < len(titles) / 10

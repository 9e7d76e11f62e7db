"""Barriers that look divergent and are not, each beside a twin that is."""

import subprocess
from pathlib import Path

import pytest
from check_examples import HEADING, Example, builds_of, findings_by_kernel, module, wrong_answers
from check_samples import needs_nvcc

from hazardbook.check import check
from hazardbook.check.inputs.nvcc import Nvcc
from hazardbook.gpu import rig

pytestmark = pytest.mark.slow
HERE = Path(__file__).parent
RULES = ["divergent-barrier", "early-exit"]
GROUPS = "#include <cooperative_groups.h>\nnamespace cg = cooperative_groups;\n"
NAMES = "const u32 b = blockDim.x, g = blockIdx.x * b + t; auto block = cg::this_thread_block();\n"
PARTS = HEADING.split((HERE / "uniform_barriers.cu").read_text())[1:]
BUILDS = builds_of(
    Example("divergent-barrier", answer, title, NAMES + body)
    for answer, title, body in zip(PARTS[::3], PARTS[1::3], PARTS[2::3], strict=True)
)


def compiled(arch):
    return rig.ptx(GROUPS + module(BUILDS), arch, "-lineinfo")


@pytest.mark.parametrize("arch", ["sm_90", "sm_120"])
def test_each_kernel_gets_the_answer_in_its_heading(arch, tmp_path):
    (path := tmp_path / "a.ptx").write_text(compiled(arch))
    assert wrong_answers(BUILDS, findings_by_kernel(path, BUILDS, select=RULES)) == {}


def test_in_machine_code_a_division_that_is_not_followed_gives_only_a_warning(tmp_path):
    (path := tmp_path / "a.cubin").write_bytes(rig.assemble(compiled("sm_90"), "sm_90"))
    found = findings_by_kernel(path, BUILDS, select=RULES)
    wrong = wrong_answers(BUILDS, found)
    # Only source lines show that this one's barriers are copies of one, in a loop.
    wrong.pop("divergent-barrier: a reduction with its barrier in the guard", None)
    assert set(map(frozenset, wrong.values())) == {frozenset([("warning", "divergent-barrier")])}
    assert len(wrong) < len(BUILDS) / 6


@needs_nvcc
@pytest.mark.parametrize(
    "options", ["-G -arch=sm_90", "-G -arch=sm_120", "-rdc=true -dlink -arch=sm_90"]
)
def test_values_are_followed_through_the_stack_or_else_give_no_error(options, tmp_path):
    command = [Nvcc.find().program, *options.split(), "-cubin", HERE / "stack_frames.cu"]
    subprocess.run([*command, "-o", "a.cubin"], cwd=tmp_path, check=True)
    result = check(tmp_path / "a.cubin", select=RULES, cache=False, jobs=1)
    assert (result.kernels, result.skipped) == (5, [])
    assert {(found.kernel, found.severity) for found in result.findings} == {
        ("thread_passed", "error"),
        ("counter_in_memory", "warning"),
    }

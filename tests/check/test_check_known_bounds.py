"""A barrier's loop whose bound is an argument, for which the launches pass constants."""

import struct

import pytest

from hazardbook.check import check
from hazardbook.launches import KnownArgument, KnownLaunch, write_launches

pytestmark = pytest.mark.slow
KERNEL = """extern "C" __global__ void NAME(int* x, int n) {
  for (int i = threadIdx.x; i < n; i += blockDim.x) { x[i] += 1; __syncthreads(); }
  x[threadIdx.x] = 0;
  __syncthreads();
}
"""
# The blocks and bounds that a kernel is launched with, and the severity of its finding.
LAUNCHES = {
    "whole_passes": ([(128, 1 << 20)], "warning"),
    "two_of_whole_passes": ([(128, 512), (96, 192)], "warning"),
    "any_usual_block": ([("size", 1 << 20)], "warning"),
    "ragged": ([(128, 200)], "error"),
    "ragged_by_a_warp": ([(128, 1056)], "error"),
    "one_is_ragged": ([(128, 512), (96, 512)], "error"),
    "one_is_unknown": ([(128, 512), (128, "size")], "error"),
}


def severities(path, **options):
    result = check(path, arch="sm_90", select=["divergent-barrier"], jobs=1, **options)
    return {found.kernel: found.severity for found in result.findings}


def test_it_is_only_a_warning_if_every_launch_makes_whole_passes(tmp_path):
    kernels = "".join(KERNEL.replace("NAME", name) for name in LAUNCHES)
    sites = "".join(
        f"{name}<<<1, {block}>>>(x, {bound});\n"
        for name, (launches, _) in LAUNCHES.items()
        for block, bound in launches
    )
    (path := tmp_path / "k.cu").write_text(f"{kernels}void run(int* x, int size) {{\n{sites}}}\n")
    assert severities(path) == {name: severity for name, (_, severity) in LAUNCHES.items()}


def test_the_size_of_one_recorded_run_excuses_nothing(tmp_path):
    (path := tmp_path / "k.cu").write_text(KERNEL.replace("NAME", "k"))
    arguments = None, KnownArgument(struct.pack("<i", 512))
    launch = KnownLaunch("recorded", "", (1, 1, 1), (128, 1, 1), 0, arguments)
    write_launches(recording := tmp_path / "launches.json", {"k": [launch]})
    assert severities(path, launches=recording) == {"k": "error"}

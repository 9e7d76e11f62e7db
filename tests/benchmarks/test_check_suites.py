"""Scoring `check` on labelled suites, with kernels of our own in the suites' formats."""

import check_suites
import pytest

HEADER = "//pass\n//--blockDim={} --gridDim=[1,1]\n#include <cuda.h>\n#define N 64\n"
BARRIER = """\
__global__ void k(float* x, /* in, out */ int n) {
  __requires(n == blockDim.x*2 /* halves */);
  __shared__ float s[N];
  s[threadIdx.x] = x[threadIdx.x];
#ifndef MUTATION
  __syncthreads();
#endif
  x[threadIdx.x] = s[N - 1 - threadIdx.x] * n;
}
"""
NO_EFFECT = """\
__global__ void k(float* x) {
  x[threadIdx.x] = N;
#ifdef MUTATION
  x[threadIdx.x + 1] = x[threadIdx.x + 1];
#endif
}
"""


def test_a_gpuverify_launch_has_its_shapes_and_required_arguments():
    launch = check_suites.gpuverify_launch(HEADER.format("[64,2]") + BARRIER)
    assert (launch.grid, launch.block) == ((1, 1, 1), (64, 2, 1))
    assert launch.arguments == (None, check_suites.integer(128))
    assert check_suites.gpuverify_launch(HEADER.format("[64,64]") + BARRIER).block is None


@pytest.mark.slow
def test_a_planted_bug_is_scored_unless_the_compiler_removes_it(tmp_path):
    for name, code in {"barrier": BARRIER, "no_effect": NO_EFFECT}.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "kernel.cu").write_text(HEADER.format(64) + code)
    check_suites.judge(suite := check_suites.gpuverify(tmp_path), tmp_path / "all.cu")
    assert check_suites.counted(suite.kernels) == {
        "clean": {"nothing": 2},
        check_suites.PLANTED: {"error": 1},
        check_suites.COMPILED_AWAY: {"nothing": 1},
    }
    assert [*check_suites.explained(suite.kernels)] == []
    suite.kernels[1].labels = {"out of bounds": {"out-of-bounds"}}  # a race is no overrun
    assert next(check_suites.explained(suite.kernels)) == "barrier (file1_), out of bounds: nothing"

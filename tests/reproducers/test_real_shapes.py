"""The commands that `check` prints for kernels in the manner of real libraries."""

import json
from pathlib import Path

import pytest

from hazardbook.cli import main

# Each pass reads the last one's winner, and `m` passes over `n` numbers take too long at first.
WINNERS = """extern "C" __global__ void k(const float* x, float* y, int n, int m) {
  __shared__ float s[1024];
  float last = 0;
  for (int pass = 0; pass < m; pass++) {
    float own = 0;
    for (int i = threadIdx.x; i < n; i += 1024) own += y[i] += x[i] * __sinf(last);
    s[threadIdx.x] = own + 1;
    __syncthreads();
    for (int step = 512; step; step /= 2) {
      if (threadIdx.x < step) s[threadIdx.x] += s[threadIdx.x + step];
      __syncthreads();
    }
    last = s[0];
  }
}
"""
# Only blocks of one column exchange anything.
COLUMNS = """extern "C" __global__ void k(float* parts, unsigned* tickets, float* sums) {
  if (threadIdx.x) return;
  float* column = parts + blockIdx.x * gridDim.y;
  column[blockIdx.y] = blockIdx.y + 1;
  if (atomicAdd(tickets + blockIdx.x, 1) != gridDim.y - 1) return;
  float sum = 0;
  for (int i = 0; i < gridDim.y; i++) sum += column[i];
  sums[blockIdx.x] = sum;
}
"""


@pytest.fixture
def error_of(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def check(source, *options):
        Path("k.cu").write_text(source)
        assert main(["check", "k.cu", "--nvrtc", "*", "--json", *options]) == 1
        findings = json.loads(capsys.readouterr().out)["findings"]
        return next(each for each in findings if each["severity"] == "error")

    return check


@pytest.mark.slow
def test_a_launch_that_is_cut_short_still_has_work_for_several_warps(error_of):
    error = error_of(WINNERS, "--block", "1024", "--select", "shared-race")
    assert error["changes_result"], error["reproduction"]


def test_blocks_are_added_along_the_axes_that_the_kernel_uses(error_of):
    error = error_of(COLUMNS, "--block", "32", "--select", "missing-fence")
    assert "--grid 2x2 " in error["reproduction"], error["not_reproduced"]

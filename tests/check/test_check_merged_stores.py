"""nvcc merges the stores in the arms of a branch into one, which it marks as on line 0."""

import pytest
from check_examples import source

from hazardbook.check import check

pytestmark = pytest.mark.slow
TOTAL = """__device__ int total(const int* x, int n) {
  int sum = 0;
  for (int i = 0; i < n; ++i) sum += x[i];
  return sum * sum;
}
"""
# The branch, its arms, and which of those lines the finding is to be on.
BRANCHES = {
    "a call": (["if (t < n)", "s[t] = total(x + t + i, n);", "else s[t] = 0;"], 1),
    "constants": (["if (i % 3 == t)", "s[t] = 1;", "else s[t] = 0;"], 1),
    "a load": (["if (t + i >= n)", "s[t] = 0;", "else s[t] = x[t + i];"], 2),
}


@pytest.mark.parametrize(("lines", "blamed"), BRANCHES.values(), ids=BRANCHES)
def test_a_merged_store_is_shown_in_its_branch(lines, blamed, tmp_path):
    loop = ["#pragma unroll 1", "for (int i = 0; i < n; ++i) {", *lines, "SYNC;", "y[t] += s[0]; }"]
    (path := tmp_path / "k.cu").write_text(TOTAL + source("\n" + "\n".join(loop), 128))
    errors = check(path, arch="sm_90", select=["shared-race"], jobs=1).errors
    assert [found.code for found in errors] == [lines[blamed]]

"""Kernels that the usual launches do not cover, each in a sound form and a broken one."""

import pytest
from check_samples import needs_nvcc

from hazardbook.check import check

pytestmark = [pytest.mark.slow, needs_nvcc]

OPENING = """
#define KERNEL(name) extern "C" __global__ void __launch_bounds__(128) NAMED(name)
#define SYNC __syncthreads()
#define FOR(i, n) _Pragma("unroll 1") for (int i = 0; i < n; ++i)
#define ALL 0xffffffff
#define T int(threadIdx.x)
"""
# What is in IF_SOUND(...) is left out of the broken form.
PAIRS = """
KERNEL(two_rows)(const float* x, float* y, int rows) {
  __shared__ float s[2 * 128]; float sum = 0;
  for (int i = 0; i < rows; ++i) s[i * 128 + T] = x[i * 128 + T];
  IF_SOUND(SYNC);
  for (int i = 0; i < rows; ++i) sum += s[i * 128 + 127 - T];
  y[blockIdx.x * 128 + T] = sum;
}
KERNEL(count_from_a_table)(const float* x, float* y, const int* counts, int n) {
  __shared__ float s[4 * 128]; const int rows = counts[blockIdx.x] + 3;
  FOR(i, rows) s[i * 128 + T] = 0;
  for (int p = T; p < n; p += 128) FOR(i, rows) s[i * 128 + T] += x[p + i];
  IF_SOUND(SYNC);
  if (T < rows) y[blockIdx.x * 4 + T] = s[T * 128 + 127];
}
KERNEL(few_passes_for_each_thread)(const float* x, float* y, int n) {
  __shared__ float s[32]; float sum = 0;
  for (int p = 0; p < n; p += 32) {
    IF_SOUND(SYNC);
    if (p + T / 4 < n) for (int i = T % 4; i < 1; i += 4) s[T / 4 + i] = x[p + i];
    SYNC;
    if (p + T % 32 < n) sum += s[T % 32];
  }
  y[blockIdx.x * 128 + T] = sum;
}
KERNEL(narrow_range_of_sizes)(float* y, int n) {
  __shared__ float s[128];
  if (n >= 128) return;
  s[T] = T; SYNC;
  if (n > 96) { float v = s[127 - T]; IF_SOUND(SYNC); s[T] = v + 1; SYNC; }
  y[blockIdx.x * 128 + T] = s[T];
}
"""
SINGLES = """
KERNEL(outside_for_any_size)(float* y, int n) {
  __shared__ float s[128];
  FOR(i, n - 1) { s[T + 1] = i; SYNC; y[blockIdx.x * 128 + T] += s[T]; SYNC; }
}
KERNEL(rows_before_another_part)(const float* x, float* y, int rows) {  // for one row only
  __shared__ float s[2 * 128];
  FOR(i, rows) s[i * 128 + T] = x[i * 128 + T];
  s[255 - T] = 1; SYNC;
  y[blockIdx.x * 128 + T] = s[T] + s[128 + T];
}
KERNEL(until_a_vote)(const volatile int* x, int* y) {
  int i = T, sum = 0;
  do { sum += __shfl_xor_sync(ALL, x[i], 1); i += 128; } while (__any_sync(ALL, x[i] >= 0));
  y[blockIdx.x * 128 + T] = sum;
}
KERNEL(until_a_vote_or_one_lane)(const volatile int* x, int* y) {
  int i = T, sum = 0;
  do { sum += __shfl_xor_sync(ALL, x[i], 1); i += 128; }
  while (__any_sync(ALL, x[i] >= 0) && i != 128 * 5000 + 7);
  y[blockIdx.x * 128 + T] = sum + __shfl_xor_sync(0xffff << (T & 16), sum, 1);
}
"""
NAMES = ["two_rows", "count_from_a_table", "few_passes_for_each_thread", "narrow_range_of_sizes"]


def form(suffix, sound):
    return (
        f"#undef NAMED\n#undef IF_SOUND\n#define NAMED(name) name{suffix}\n"
        f"#define IF_SOUND(x) {'x' * sound}\n"
    )


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    path = tmp_path_factory.mktemp("coverage") / "kernels.cu"
    path.write_text(OPENING + form("##_broken", False) + PAIRS + form("", True) + PAIRS + SINGLES)
    return path


@pytest.fixture(scope="module")
def result(source):
    return check(source, arch="sm_90", block=128, cache=False, jobs=1)


def said(result, kernel):
    found = {(each.severity, each.rule) for each in result.findings if each.kernel == kernel}
    return found | {"partly" for each in result.unjudged if each.kernel == kernel}


@pytest.mark.parametrize("kernel", [*NAMES, "until_a_vote"])
def test_a_sound_kernel_is_fully_checked(result, kernel):
    assert not result.skipped and not said(result, kernel)


@pytest.mark.parametrize("kernel", NAMES)
def test_its_missing_barrier_is_an_error(result, kernel):
    assert ("error", "shared-race") in said(result, f"{kernel}_broken")


def test_a_limit_on_a_size_does_not_hide_an_overrun_by_skipping_it(result):
    assert ("error", "out-of-bounds") in said(result, "outside_for_any_size")


def test_a_race_that_a_smaller_size_avoids_is_only_a_warning(result):
    assert said(result, "rows_before_another_part") == {("warning", "shared-race")}


def test_a_loop_that_one_lane_may_leave_late_is_not_passed(result):
    assert said(result, "until_a_vote_or_one_lane")


def test_a_block_that_ends_inside_a_warp_has_its_own_dead_code(source):
    result = check(source, arch="sm_90", block=63, cache=False, jobs=1)
    assert not result.skipped

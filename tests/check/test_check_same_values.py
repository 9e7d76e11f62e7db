"""A store of the value that is already there is no race. Made-up values must not hide one so."""

import pytest
from check_samples import needs_nvcc

from hazardbook.check import check

pytestmark = [pytest.mark.slow, needs_nvcc]

OPENING = """
#define T int(threadIdx.x)
#define B blockIdx.x
#define SYNC __syncthreads()
#define EACH_PASS(first, then) for (int p = 0; p < n; ++p) { if (!T) first; SYNC; then; }
#define TWICE(first, second, then) if (!T) first; SYNC; then; if (!T) second; SYNC; then;
"""
RACY = {
    "a_float_from_each_tile": "EACH_PASS(f = x[p * 32], r += f * T)",
    "a_length_from_each_tile": "EACH_PASS(i = at[p * 32], if (T < i) r += x[p])",
    "two_floats": "TWICE(f = a, f = b, r += f * T)",
    "two_integers": "TWICE(i = n, i = m, r += i * T)",
    "two_sizes": "TWICE(i = n, i = m, if (T < i) r += x[T])",
    "a_difference_and_then_zero": "TWICE(i = n - m, i = 0, if (T < i) r += x[T])",
    "two_writers": "if (!T) f = a; y[B * 128 + T] = 1; if (T == 64) f = b; SYNC; r = f;",
    "one_store_of_two_values": "f = T < 64 ? a : b; SYNC; r = f;",
    "two_writers_in_global_memory": "if (!T) z[B] = a; y[B * 128 + T] = 1; if (T == 64) z[B] = b;",
    "a_float_from_each_block": "if (!T) z[0] = x[B * 32];",
}
SOUND = {
    "one_argument_in_each_pass": "EACH_PASS(i = m, r += i * T)",
    "one_size_in_each_pass": "EACH_PASS(i = at[3], if (T < i) y[B * 128 + T] += x[p])",
    "one_argument_twice": "TWICE(i = n, i = n, r += i * T)",
    "every_thread_stores_it": "for (int p = 0; p < n; ++p) { f = x[p]; r += f * T; SYNC; }",
    "an_element_that_is_fetched_twice": """
        s[T] = x[B * 128 + T]; if (T == 64) s[127] = x[B * 128 + 127]; SYNC; r = s[127 - T];""",
    "two_blocks_copy_one_element": "if (!T) z[B / 2] = x[B / 2];",
    "every_block_stores_one_sum": "if (!T) z[0] = a + x[3];",
}


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    (path := tmp_path_factory.mktemp("same") / "stores.cu").write_text(
        OPENING
        + "".join(
            f'extern "C" __global__ void {name}(const float* x, float* y, float* z, const int* at,'
            " int n, int m, float a, float b) {\n"
            "__shared__ float f, s[128]; __shared__ int i; float r = 0;\n"
            f"{body}\ny[B * 128 + T] = r; }}\n"
            for name, body in (RACY | SOUND).items()
        )
    )
    return check(path, arch="sm_90", block=128, cache=False, jobs=1)


def test_just_the_racy_kernels_are_reported(result):
    races = [each for each in result.findings if each.rule in ("shared-race", "global-race")]
    assert {each.kernel for each in races} == RACY.keys()
    errors = {each.kernel for each in races if each.severity == "error"}
    assert RACY.keys() - errors == {"a_float_from_each_block"}  # its grid may be one block


def test_the_sound_kernels_are_fully_checked(result):
    assert not result.skipped and SOUND.keys().isdisjoint(each.kernel for each in result.unjudged)

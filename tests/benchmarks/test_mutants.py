"""The mutation benchmark: its operators, its oracle, and how it scores `check`."""

import mutants
import pytest
from mutant_oracle import LAUNCH, Answer
from mutations import OPERATORS, mutated

SEEDS = sorted(mutants.SEEDS.glob("*.cu"))


def edits(body):
    source = f"__global__ void k(const int* in, int* out) {{\n{body}\n}}\nvoid host() {{ s[0]; }}\n"
    return [text.splitlines()[1] for _, text in mutated(source)]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("if (a) __syncthreads();", ["if (a) ;"]),
        ("copy_async_wait<N - 2>();", [";", "copy_async_wait<N - 2 + 1>();"]),
        ("mbarrier_wait(f(a, b), t & 1);", [";", "mbarrier_wait(f(a, b), (t & 1) ^ 1);"]),
        ("named_sync(1, 64);", [";", "named_sync(1, 64 + 32);", "named_sync(1, 64 - 32);"]),
        ("__ballot_sync(0xffffffff, p);", ["__ballot_sync(0x0000ffff, p);"]),
        ("__shfl_sync(some, v, 0);", ["__shfl_sync(0xffffffff, v, 0);"]),
        ("int s[4][4]; s[a][in[b] ^ 1];", ["int s[4][4]; s[a][(in[b] ^ 1) + 1];"]),
        ("out[t] = in[t] + in[0];", []),
        ("out[t] += 1;", ["out[t + 1] += 1;"]),
    ],
)
def test_each_site_in_device_code_gives_its_mutants(body, expected):
    assert edits(body) == expected


def test_every_operator_is_used_and_each_mutant_differs_in_one_line():
    used = set()
    for seed in SEEDS:
        source = seed.read_text()
        assert len(LAUNCH.findall(source)) == 1, seed
        for operator, text in mutated(source):
            pairs = zip(source.splitlines(), text.splitlines(), strict=True)
            assert sum(old != new for old, new in pairs) == 1
            used.add(operator)
    assert used == set(OPERATORS)


def test_the_score_counts_real_mutants_and_false_reports_apart():
    def version(operator, kind, *severities, gaps=()):
        findings = {(severity, "shared-race", 1): "" for severity in severities}
        return mutants.Mutant("k", operator, "", 0, Answer(kind, []), findings, list(gaps))

    family = [
        version(mutants.UNCHANGED, "harmless", "warning"),
        version("Delete a barrier", "real", "warning", "error"),
        version("Delete a barrier", "real", "warning"),
        version("Delete a barrier", "real", gaps=["too long"]),
        version("Shift an index", "harmless", "error"),
        version("Shift an index", "unclear", "error"),
    ]
    text = mutants.summary(mutants.counted([family]))
    assert "3 real mutants, `check` reports **2 (66%)**, and **1 (33%)** as errors" in text
    assert "Of the 1 that it misses, it calls 1 only partly checked" in text
    assert "| **All mutants** | 5 | 3 | 2 | 1 | 1 | 0 | 1 | 1 |" in text
    assert f"| {mutants.UNCHANGED} | 1 | 0 | 0 | 0 | 1 | 1 | 0 | 0 |" in text


@pytest.mark.slow
def test_the_oracle_tells_faults_from_wrong_values_and_check_never_sees_the_launch(tmp_path):
    (seed := tmp_path / "mirror.cu").write_text("""\
// Launch: --grid 1 --block 64 --args float[64]
__global__ void __launch_bounds__(64) mirror(float* x) {
  __shared__ float s[65];
  s[threadIdx.x] = x[threadIdx.x];
  __syncthreads();
  x[threadIdx.x] = s[0];
}
""")
    (family,) = mutants.judged([seed], tmp_path / "together")
    assert [(each.operator, each.oracle.kind) for each in family] == [
        (mutants.UNCHANGED, "harmless"),
        ("Delete a barrier", "real"),
        ("Shift an index", "real"),  # s[0] is never written
        ("Shift an index", "unclear"),  # x[64] is read
        ("Shift an index", "unclear"),  # x[64] is written
        ("Shift an index", "harmless"),  # s[1] is read
    ]
    assert not family[0].findings
    assert ("error", "shared-race", 6) in family[1].findings
    assert "Launch" not in (tmp_path / "together/mirror.cu").read_text()

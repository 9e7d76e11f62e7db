"""One divergent branch with several barriers is one finding, and a comment hides only its own."""

import json

import pytest
from check_examples import source

from hazardbook.check import check

pytestmark = pytest.mark.slow
IGNORE = "// hazardbook: ignore[divergent-barrier]"
FIRST, SECOND = "x[t] = 1; SYNC; // first", "y[t] = __syncthreads_or(x[0]); // second"
LAST = "x[t] += 2; SYNC;"
BODIES = {
    "branch": f"if (t < n) {{\n{FIRST}\n{SECOND}\n}}\n{LAST}",
    "loop": f"for (int i = t; i < n; i += 128) {{\n{FIRST}\n{SECOND}\n}}\n{LAST}",
    "two branches": f"if (t < n) {{\n{FIRST}\n}}\nif (x[t + 1]) {{\n{SECOND}\n}}\n{LAST}",
}


def checked(folder, body, **options):
    (path := folder / "k.cu").write_text(source(body, 128))
    return check(path, arch="sm_90", select=["divergent-barrier"], **options)


@pytest.mark.parametrize("body", BODIES.values(), ids=BODIES)
def test_the_next_barrier_shows_when_a_comment_hides_one(body, tmp_path):
    for hidden, shown in ("first", FIRST), ("second", SECOND):
        assert [found.code for found in checked(tmp_path, body).errors] == [shown]
        body = body.replace(f"// {hidden}", IGNORE)
    assert checked(tmp_path, body).findings == []


def test_a_baseline_that_lists_only_the_first_barrier_accepts_the_others(tmp_path):
    body = BODIES["two branches"]
    (found,) = checked(tmp_path, body.replace(SECOND, "y[t] = 0;")).findings
    fields = "rule", "severity", "kernel", "file", "line", "code", "fingerprints"
    entry = {field: getattr(found, field) for field in fields}
    (baseline := tmp_path / "baseline.json").write_text(json.dumps({"findings": [entry]}))
    result = checked(tmp_path, body, baseline=baseline)
    assert (result.findings, len(result.baselined)) == ([], 1)

"""What fails a check, and what a comment, a baseline, an exclude or max-skipped accepts."""

import json
import shlex
from dataclasses import asdict, replace

import pytest
from check_samples import PTX, SOUND, SOURCE, fatbin, with_lines, write
from conftest import ROOT
from hypothesis import given
from hypothesis import strategies as st

from hazardbook.check import check, workers
from hazardbook.check.baseline import Baseline
from hazardbook.check.findings import SEVERITIES, CodeSite, Finding, Unjudged
from hazardbook.check.judging import Verdict
from hazardbook.errors import CouldNotCheck
from hazardbook.gpu import rig

RULE = "divergent-barrier"
SKIPPED = PTX.replace("tail", "odd").replace("  ret;", "teleport.b32 i, i;")
FOUND = Finding(RULE, "error", "k", "a.cu", 4, "why", "first();", fingerprints=("f",))
QUICKLY = "--nvrtc=*", "--arch=sm_90"
IGNORE = "  // hazardbook: ignore[shared-race]"
HELPERS = """__device__ __forceinline__ int peek(int* s, int i) { return s[i]; }
__device__ __forceinline__ void poke(int* s, int i, int v) { s[i] = v; }
__device__ __noinline__ int swap(int* s, int v) { s[threadIdx.x] = v; return s[threadIdx.x ^ 64]; }
"""
SYNC = "__syncthreads();"


def kernel(*lines):
    opening = "__global__ void k(int* x) {\n__shared__ int a[256], b[256];\nint t = threadIdx.x;\n"
    return HELPERS + opening + "\n".join(lines) + "\n}\n"


@pytest.fixture
def verdicts(monkeypatch):
    """Makes the rules say these things of every kernel that is not called tail."""

    def say(*said):
        findings = [each for each in said if isinstance(each, Finding)]
        verdict = Verdict(findings, [replace(u, rule=RULE) for u in said if u not in findings])
        judge = workers.judge
        monkeypatch.setattr(
            workers,
            "judge",
            lambda code, *more: judge(code, *more) if code.name == "tail" else verdict,
        )

    return say


@pytest.fixture(params=["skipped", "too long"])
def unchecked(request, verdicts, tmp_path):
    """The arguments for a sound kernel, and for one called odd that is not checked."""
    verdicts(Unjudged("it goes on and on", out_of_budget=True))
    odd = SKIPPED if request.param == "skipped" else PTX.replace("tail", "odd")
    write(tmp_path, {"a.ptx": SOUND, "b.ptx": odd, "c.ptx": odd.replace("odd", "newer")})
    return "a.ptx", "b.ptx", "--no-cache"


def test_a_kernel_that_is_not_checked_fails_the_check(cli, unchecked):
    ran = cli(*unchecked)
    assert ran.status == 2 and "1 of 2 kernels in 2 files fully checked" in ran.out
    assert "b.ptx: " in ran.out and "To accept that" in ran.err
    for keep_going in (False, True):
        result = check("a.ptx", "b.ptx", cache=False, keep_going=keep_going)
        assert [(found.rule, found.kernel) for found in result.errors] == [("not-checked", "odd")]
    assert "::error::1 kernel was" in cli(*unchecked, "--format=github").out
    (run,) = cli(*unchecked, "--format=sarif").json["runs"]
    assert not run["invocations"][0]["executionSuccessful"]


@pytest.mark.parametrize(
    ("option", "status"),
    [
        ("--exclude-kernels=odd", 0),
        ("--exclude=b.ptx", 0),
        *((f"--max-skipped={limit}", 0) for limit in ("1", "50%")),
        *((f"--max-skipped={limit}", 2) for limit in ("0", "49%")),
    ],
)
def test_an_option_can_accept_it(cli, unchecked, option, status):
    assert cli(*unchecked, option).status == cli(*unchecked, option, "--strict").status == status


def test_a_baseline_accepts_what_it_lists_as_not_checked_and_nothing_newer(cli, unchecked):
    known = cli("bad.ptx", *unchecked, "--json", bad_ptx="oops", worse_ptx="oops").out
    command = "bad.ptx", *unchecked, "--baseline=known.json"
    ran = cli(*command, known_json=known)
    assert (ran.status, ran.err) == (0, "") and "1 of 2 kernels in 2 files fully" in ran.out
    assert not check("a.ptx", "b.ptx", "bad.ptx", cache=False, baseline="known.json").errors
    assert [cli(*command[:2], new, *command[2:]).status for new in ("c.ptx", "worse.ptx")] == [2, 2]


def test_an_accepted_kernel_can_move_but_does_not_accept_its_namesake(cli, tmp_path):
    write(tmp_path, {"old/a.ptx": SKIPPED, "new/a.ptx": SKIPPED})
    known = cli("old/a.ptx", "--json").out
    assert cli("new/a.ptx", "--baseline=known.json", known_json=known).status == 0
    assert cli("new/a.ptx", "old/a.ptx", "--baseline=known.json").status == 2


def test_a_baseline_can_be_made_when_nothing_could_be_read(cli):
    known = cli("a.ptx", "--json", a_ptx="oops").out
    assert cli("a.ptx", "--baseline=known.json", known_json=known).status == 0


def test_a_baseline_of_a_folder_with_no_kernel_accepts_no_file(cli):
    known = cli(".", "--json").out
    assert cli(".", *QUICKLY, "--baseline=b.json", b_json=known, a_cu="oops").status == 2


def test_a_baseline_can_be_written_over_itself(cli):
    """The shell has emptied the file by the time that it is read."""
    known = cli("a.ptx", "--json", "--baseline=b.json", a_ptx=PTX, b_json="")
    assert known.status == 1
    assert cli("a.ptx", "--baseline=b.json", b_json=known.out).status == 0


def test_the_pattern_that_the_message_offers_accepts_the_kernel(cli):
    for name in ("_Z3oddIA4_iEvi", f"_Z3oddI200{'A' * 200}Evi"):
        ran = cli("a.ptx", "b.ptx", a_ptx=SOUND, b_ptx=SKIPPED.replace("odd", name))
        offered = shlex.split(ran.err.partition("as in ")[2].removesuffix(".\n"))
        assert (ran.status, cli("a.ptx", "b.ptx", *offered).status) == (2, 0)


def test_max_skipped_never_accepts_that_every_kernel_is_skipped(cli):
    assert cli("a.ptx", "--max-skipped=100%", a_ptx=SKIPPED).status == 2
    with pytest.raises(CouldNotCheck, match="max-skipped is 0"):
        check("a.ptx", max_skipped=0)


def test_excluding_the_header_of_a_skipped_kernel_accepts_it(cli):
    recursive = "__device__ int f(int n) { return n < 2 ? n : f(n - 1) + f(n - 2); }\n"
    files = {
        "a_cu": '#include "k.h"',
        "k_h": recursive + "__global__ void k(int* x) { *x = f(*x); }",
    }
    assert [cli("a.cu", *QUICKLY, *more, **files).status for more in ([], ["--exclude=k.h"])] == [
        2,
        0,
    ]


WARNING = Finding(RULE, "warning", "", "", None, "hmm", sites=(CodeSite((), 10),))


@pytest.mark.parametrize(("said", "status"), [(Unjudged("too odd"), 2), (WARNING, 1)])
def test_strict_also_fails_on_partly_checked_kernels_and_warnings(cli, verdicts, said, status):
    verdicts(said)
    command = "a.ptx", "--no-cache"
    ran = cli(*command, "--json", a_ptx=PTX.replace("tail", "odd"))
    assert (ran.status, cli(*command, "--strict").status) == (0, status)
    assert [len(check("a.ptx", cache=False, strict=each).errors) for each in (False, True)] == [
        0,
        1,
    ]
    assert cli(*command, pyproject_toml="[tool.hazardbook.check]\nstrict = true").status == status
    assert cli(*command, "--baseline=b.json", b_json=ran.out).status == 0
    verdicts(Unjudged("it goes on and on", out_of_budget=True))
    assert cli(*command, "--baseline=b.json").status == 2


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (
            ["a[t] = x[t];", "x[t] = peek(a, 255 - t);"],
            [SYNC, "b[t] = t;", "x[t + 256] = peek(b, 255 - t);"],
        ),
        (["a[t] = x[t];", "x[t] = peek(a, 255 - t);"], ["x[t + 256] = peek(a, t ^ 64);"]),
        (
            ["poke(a, t, x[t]);", "x[t] = a[255 - t];"],
            [SYNC, "poke(b, t, t);", "x[t + 256] = b[255 - t];"],
        ),
        (["x[t] = swap(a, x[t]);"], [SYNC, "x[t + 256] = swap(b, t);"]),
    ],
)
def test_a_comment_hides_only_the_race_that_it_is_on(cli, first, second):
    excused = *first[:-1], first[-1] + IGNORE
    assert cli("a.cu", *QUICKLY, a_cu=kernel(*excused)).status == 0
    ran = cli("a.cu", *QUICKLY, a_cu=kernel(*excused, *second))
    assert ran.status == 1 and f"a.cu:{6 + len(first) + len(second)}" in ran.out
    assert (
        cli("a.cu", *QUICKLY, a_cu=kernel(*excused, *second[:-1], second[-1] + IGNORE)).status == 0
    )


WRITE, READ = "a[t] = x[t];", "x[t] = a[255 - t];"
LOOP = '_Pragma("unroll 1") for (int i = 0; i < 4; ++i) {'
EDITS = {
    "another array": ([WRITE, READ], [WRITE, SYNC, READ, "b[t] = t;", "x[t + 256] = b[t ^ 64];"]),
    "another write": ([WRITE, READ], [WRITE, SYNC, "a[t ^ 64] += 1;", READ]),
    "the same helper": (
        ["x[t] = swap(a, x[t]);"],
        ["x[t] = swap(b, x[t]);"],
    ),
    "the same text": (
        [WRITE, READ, SYNC, WRITE, SYNC, READ],
        [WRITE, SYNC, READ, SYNC, WRITE, READ],
    ),
    "the other order": ([LOOP, WRITE, READ, SYNC, "}"], [LOOP, WRITE, SYNC, READ, "}"]),
    "one more reader": ([WRITE, READ], [WRITE, READ, "x[t + 256] = a[t ^ 64];"]),
    "another branch": (
        ["if (t < 64) {", "x[t] = 1;", SYNC, "}", "x[t + 256] = 1;", SYNC],
        ["if (t % 2) {", "x[t] = 1;", SYNC, "}", "x[t + 256] = 1;", SYNC],
    ),
}


@pytest.mark.parametrize("edit", EDITS)
def test_the_entry_of_one_bug_does_not_hide_another(cli, edit):
    then, now = (kernel(*lines) for lines in EDITS[edit])
    known = cli("a.cu", *QUICKLY, "--json", a_cu=then)
    assert known.status == 1
    assert cli("a.cu", *QUICKLY, "--baseline=b.json", b_json=known.out).status == 0
    assert cli("a.cu", *QUICKLY, "--baseline=b.json", a_cu=now).status == 1


def test_an_entry_survives_moves_reindentation_and_edits_elsewhere(cli, tmp_path):
    lines = [WRITE, "x[t] = peek(a, 255 - t);", "x[t + 256] = a[t ^ 64];"]
    known = cli("a.cu", *QUICKLY, "--json", a_cu=kernel(*lines))
    assert len(known.errors) == 1
    edited = ["x[512] = 1;", SYNC, *(f"\t{line.replace(' = ', '=')}  // why" for line in lines)]
    earlier = f"__global__ void other(int* x, int* a, int t) {{\n{WRITE}\n}}\n"
    write(tmp_path, {"moved/a.cu": (earlier + kernel(*edited)).replace("\n", "\r\n")})
    ran = cli("moved", *QUICKLY, "--baseline=b.json", "--json", b_json=known.out.encode("utf-16"))
    assert (ran.status, len(ran.json["baselined"])) == (0, 1)
    assert cli("moved", *QUICKLY, "--baseline=b.json", b_json=ran.out).status == 0


@pytest.mark.parametrize("as_machine_code", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_baseline_of_a_binary_with_no_lines(cli, as_machine_code):
    def library(*lines):
        ptx = rig.ptx(kernel(*lines), "sm_90")
        return rig.assemble(ptx, "sm_90") if as_machine_code else fatbin((1, ptx.encode()))

    then, now = EDITS["another array"]
    known = cli("a.so", "--json", a_so=library(*then)).out
    moved = library("x[512] = 1;", SYNC, *then)
    assert cli("a.so", "--baseline=b.json", b_json=known, a_so=moved).status == 0
    assert cli("a.so", "--baseline=b.json", a_so=library(*now)).status == 1


def test_a_baseline_does_not_hide_the_same_bug_in_another_kernel(cli):
    known = cli("a.cu", *QUICKLY, "--json", a_cu=SOURCE).out
    both = SOURCE + SOURCE.replace("tail", "extra")
    ran = cli("a.cu", *QUICKLY, "--baseline=b.json", b_json=known, a_cu=both)
    assert ran.status == 1 and "in extra" in ran.out and "in tail" not in ran.out


def test_nor_in_another_file_of_the_same_name(cli, tmp_path):
    racy, fixed = kernel(WRITE, READ), kernel(WRITE, SYNC, READ)
    write(tmp_path, {"one/a.cu": racy, "two/a.cu": fixed})
    known = cli(".", *QUICKLY, "--json").out
    write(tmp_path, {"one/a.cu": fixed, "two/a.cu": racy})
    assert cli(".", *QUICKLY, "--baseline=b.json", b_json=known).status == 1


def test_a_baseline_that_release_f8745db_wrote(cli):
    released = ROOT / "tests/released/f8745db_baseline"
    source = (released / "races.cu").read_text()
    command = "races.cu", "bad.ptx", *QUICKLY, f"--baseline={released}/baseline.json"
    ran = cli(*command, "--json", races_cu="\n\n" + source.replace("  ", "    "), bad_ptx="oops")
    assert (ran.status, len(ran.json["baselined"]), len(ran.json["skipped"])) == (0, 3, 1)
    fixed_and_new = f"{SYNC}\nx[t] = a[255 - t];\na[t ^ 32] = 0;"
    assert cli(*command, races_cu=source.replace("x[t] = a[255 - t];", fixed_and_new)).status == 1


def test_an_entry_with_no_code_hides_the_finding_on_its_own_line(cli):
    entry = {"rule": RULE, "severity": "error", "kernel": "tail", "file": "a.cu", "line": 5}
    library = b"".join(fatbin((1, with_lines(PTX, "a.cu", line).encode())) for line in (4, 5))
    ran = cli(
        "a.so",
        "--json",
        "--baseline=b.json",
        a_so=library,
        b_json=json.dumps({"findings": [entry]}),
    )
    assert ran.errors == [("a.cu", 4, "tail")]


findings = st.lists(st.builds(replace, st.just(FOUND), severity=st.sampled_from(SEVERITIES)))


@given(findings, findings)
def test_an_entry_hides_one_finding_of_the_same_or_a_lower_severity(now, then):
    new, known = Baseline(then).split([[found] for found in now])
    errors = [sum(found == FOUND for found in each) for each in ([f for (f,) in new], now, then)]
    assert errors[0] == max(errors[1] - errors[2], 0) and len(new) + len(known) == len(now)
    assert len(known) >= min(len(now), errors[2])


@pytest.mark.parametrize(
    "stored",
    [
        *({"findings": [e]} for e in (1, {}, asdict(FOUND) | {"severity": "bad"}, {"kernel": []})),
        *({"findings": [], name: [1]} for name in ("skipped", "unjudged", "failed")),
        [],
    ],
)
def test_a_damaged_baseline_is_refused(cli, stored):
    ran = cli("a.ptx", "--baseline=b.json", a_ptx=PTX, b_json=json.dumps(stored))
    assert ran.status == 2 and "is not the output" in ran.err

"""`hazardbook check` as a gate: settings, comments, baselines, formats and statuses."""

import os
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from check_samples import PTX, SOUND, SOURCE, entry, fatbin, racy_if, with_lines, write
from conftest import ROOT

from hazardbook.check import check, merging, scheduling, workers
from hazardbook.check.findings import CodeSite, Finding, Unjudged
from hazardbook.check.judging import RULES, Verdict
from hazardbook.check.output import ReportOptions, github
from hazardbook.check.results import Result

RULE = "divergent-barrier"
OTHER_RULE = next(rule for rule in RULES if rule != RULE)
TEMPLATE = """template <int N> __global__ void tail(int* x, int n) {
  for (int i = threadIdx.x; i < n; i += N) { x[i] = 1; __syncthreads(); }
}
""" + "".join(f"template __global__ void tail<{n}>(int*, int);\n" for n in (32, 64, 96))
FOUND = Finding(RULE, "error", "k", "a.cu", 4, "why", "first();")


def table(*lines):
    return "\n".join(["[tool.hazardbook.check]", *lines])


def test_a_line_is_one_finding_with_its_instantiations_counted(cli):
    lines = cli("a.cu", "--nvrtc=*", a_cu=TEMPLATE).out.splitlines()
    assert lines[0] == f"a.cu:2: error: {RULE} in tail<32> and 2 more instantiations"
    assert lines[1] == "    | " + TEMPLATE.splitlines()[1].strip()
    assert lines[-1].startswith("3 of 3 kernels fully checked: 1 error,")
    assert len(cli("a.cu", "--nvrtc=*", "--json").errors) == 3


def test_with_no_lines_a_template_is_one_finding_and_its_name_is_short(cli):
    names = [f"_Z4tailI200{letter * 200}Evi" for letter in "AB"] + ["plain"]
    library = b"".join(fatbin((1, PTX.replace("tail", name).encode())) for name in names)
    out = cli("a.so", a_so=library).out
    assert f"a.so: error: {RULE} in tail<...> and 1 more instantiation\n" in out
    assert "3 of 3 kernels fully checked: 2 errors" in out


def test_notes_and_unjudged_kernels_are_counted_and_listed_on_request(cli, monkeypatch):
    note = Finding(RULE, "note", "", "", None, "by the way", sites=(CodeSite((), 10),))
    verdict = Verdict([note], [Unjudged("too odd", rule=RULE)])
    monkeypatch.setattr(workers, "judge", lambda *_: verdict)
    status, out, _ = cli("a.ptx", "--no-cache", a_ptx=PTX)
    assert status == 0 and "1 note" in out and f"1 kernel was only partly checked by {RULE}" in out
    assert "0 of 1 kernel fully checked" in out
    assert "by the way" not in out and "too odd" not in out
    out = cli("a.ptx", "--no-cache", "--notes", "--unjudged").out
    assert "by the way" in out and "only partly checked tail: too odd" in out
    result = check("a.ptx", cache=False)
    assert "by the way" in result.as_row()["report"]
    assert result.as_dict()["unjudged"] == [
        {
            "kernel": "tail",
            "file": "a.ptx",
            "rule": RULE,
            "reason": "too odd",
            "unreached": [],
            "out_of_budget": False,
            "accepted": False,
        }
    ]


@pytest.mark.parametrize(
    ("arguments", "settings", "status", "said"),
    [
        (f"--select {RULE}", "", 1, "1 error"),
        (f"--select {OTHER_RULE}", "", 0, "0 errors"),
        (f"--ignore {OTHER_RULE},{RULE}", "", 0, "0 errors"),
        (f"--ignore {OTHER_RULE}", f"ignore = ['{RULE}']", 0, "0 errors"),
        (f"--select {RULE}", f"ignore = ['{RULE}']", 1, "1 error"),
        ("--exclude a.*", "", 0, "1 file excluded"),
        ("--exclude .ptx", "", 1, "1 error"),
        ("", "exclude-kernels = ['ta*']", 0, "1 kernel excluded"),
        ("", "block = 1", 0, "0 errors"),
        ("", "block = {'tail' = '1x1'}", 0, "0 errors"),
        ("--block 64", "block = {'*' = 32, 'tail' = 1}", 1, "1 error"),
        ("--block scan*=1", "", 1, "the block pattern 'scan*' matches no kernel"),
        ("--select nope", "", 2, "there is no rule 'nope'"),
        (f"--select {RULE} --ignore {RULE}", "", 2, "every selected rule is ignored"),
        ("-j 0", "", 2, "jobs must be"),
        ("--max-skipped some", "", 2, "like 3 or 10%"),
        ("", "ignore = ['nope']", 2, "pyproject.toml: there is no rule 'nope'"),
        ("", "exlude = []", 2, "pyproject.toml: there is no setting 'exlude'"),
        ("", "exclude = [1]", 2, "exclude must be a list of strings"),
        ("", "jobs = true", 2, "jobs must be a whole number"),
        ("", "block = {k = 1.5}", 2, "expected 256"),
        ("", "select = [", 2, "pyproject.toml: "),
        ("", "[tool.hazardbook.chek]", 2, "can hold one thing"),
    ],
)
def test_settings(cli, arguments, settings, status, said):
    ran = cli("a.ptx", *arguments.split(), a_ptx=PTX, pyproject_toml="\ufeff" + table(settings))
    assert ran.status == status and said in ran.out + ran.err


def test_a_projects_paths_start_at_its_root(cli, tmp_path, monkeypatch):
    for folder in ("src/old", "headers"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "headers/k.cuh").write_text(SOURCE)
    (tmp_path / "src/a.cu").write_text('#include "k.cuh"')
    (tmp_path / "src/old/b.cu").write_text("oops")
    settings = table("include = ['headers']", "exclude = ['./src/old/']", "arch = 'sm_90'")
    settings += "\nnvrtc = 'src'"
    (tmp_path / "pyproject.toml").write_text(settings)
    monkeypatch.chdir("src")
    assert cli(".", "--json").errors == [(f"{tmp_path}/headers/k.cuh", 2, "tail")]
    (tmp_path / "pyproject.toml").write_text(
        settings.replace("include = ['headers']", "flags = '-Iheaders'")
    )
    assert [cli(".", *more).status for more in ([], ["--flags=-I../headers"])] == [1, 1]
    status, out, _ = cli(".", "--exclude", "headers")
    assert status == 0 and "1 suppressed; 1 file excluded" in out


def test_each_target_takes_the_settings_of_its_own_project(cli, tmp_path):
    for project, setting in [("one", f"ignore = ['{RULE}']"), ("two", "exclude = ['none']")]:
        (tmp_path / project / "src").mkdir(parents=True)
        (tmp_path / project / "pyproject.toml").write_text(table(setting))
        (tmp_path / project / "src/a.ptx").write_text(PTX)
    ran = cli(
        "one/src/a.ptx",
        "two/src/a.ptx",
        "a.ptx",
        "--json",
        a_ptx=PTX,
        pyproject_toml=table("block = 1"),
    )
    assert (ran.status, ran.json["kernels"], ran.errors) == (1, 3, [("two/src/a.ptx", 10, "tail")])


def test_a_folder_takes_the_settings_that_are_in_it(cli, tmp_path):
    (tmp_path / "proj").mkdir()
    (tmp_path / "proj/a.cu").write_text(f"#ifdef FAST\n{SOURCE}\n#endif\n__global__ void k() {{}}")
    (tmp_path / "proj/pyproject.toml").write_text(table("define = ['FAST']", "nvrtc = ['*.cu']"))
    assert cli("proj", "--json").errors == [("proj/a.cu", 3, "tail")]
    assert "1 file excluded" in cli("proj", "--exclude=proj/a.cu").out


def test_a_project_inside_a_folder_keeps_its_settings_and_the_outer_builds_flags(cli, tmp_path):
    files = {"sub/a.cu": racy_if("FAST && BUILT"), "sub/pyproject.toml": table("define = 'FAST'")}
    files |= {"sub/deep/a.cu": racy_if(1), "sub/deep/pyproject.toml": table(f"select = '{RULE}'")}
    files |= {"python/pyproject.toml": table("jobs = 1"), "plain/pyproject.toml": ""}
    write(tmp_path, files | {"build/compile_commands.json": [entry("../sub/a.cu", "nvcc -DBUILT")]})
    command = ".", "--nvrtc=*", "--arch=sm_90", "--json"
    ran = cli(*command)
    assert (ran.status, ran.json["kernels"], ran.errors) == (1, 2, [("sub/a.cu", 7, "rev")])
    write(tmp_path, {"plain/a.cu": racy_if("FAST")})
    ran = cli(*command, pyproject_toml=table("exclude = 'sub'"))
    assert (ran.status, ran.json["kernels"], ran.json["excluded_files"]) == (0, 1, 2)


@pytest.mark.parametrize(
    ("line", "comment", "status", "said"),
    [
        (2, f"// hazardbook: ignore[{RULE}] n is a multiple", 0, "1 suppressed"),
        (12, f"/* hazardbook:ignore[{OTHER_RULE}, {RULE}] */", 0, "1 suppressed"),
        (3, f"// hazardbook: ignore[{RULE}]", 1, "1 error"),
        (2, f"// hazardbook: ignore[{OTHER_RULE}]", 1, "1 error"),
        (2, "// hazardbook: ignore[nope]", 1, "a.cu:2: the comment does nothing: there is no rule"),
        (2, "// hazardbook: ignore", 1, "write ignore[RULE]"),
    ],
)
def test_a_comment_excuses_a_line_or_its_caller(cli, line, comment, status, said):
    code = "\f\r\n" * (line - 1) + f"sync();  {comment}\r\n"
    ran = cli("a.ptx", a_ptx=with_lines(PTX, "a.cu", 2), a_cu=code)
    assert ran.status == status and said in ran.out


def test_only_code_is_quoted(cli):
    assert "hunter2" not in cli("a.ptx", a_ptx=with_lines(PTX, "key", 1), key="hunter2").out


def test_github_annotations_keep_text_as_text():
    odd = replace(FOUND, file="a,b:\n.cu", message="100%\n::stop-commands::x")
    first, _ = github.render(Result(1, findings=[odd]), ReportOptions()).split("\n")
    assert first == (
        f"::error file=a%2Cb%3A%0A.cu,line=4,title={RULE}::In k: 100%25%0A::stop-commands::x"
    )


def test_sarif(cli, tmp_path):
    (tmp_path / "my é.cu").write_text(TEMPLATE)
    ran = cli(
        "my é.cu", "a.so", "gone.cu", "--format=sarif", "--nvrtc=*", a_so=fatbin((1, PTX.encode()))
    )
    (run,) = ran.json["runs"]
    library, source = run["results"]
    assert (source["ruleId"], source["level"], source["occurrenceCount"]) == (RULE, "error", 3)
    place = source["locations"][0]["physicalLocation"]
    assert (place["artifactLocation"], place["region"]["startLine"]) == (
        {"uri": "my%20%C3%A9.cu"},
        2,
    )
    assert library["locations"] == [{"physicalLocation": {"artifactLocation": {"uri": "a.so"}}}]
    assert [rule["id"] for rule in run["tool"]["driver"]["rules"]] == list(RULES)
    assert ran.status == 2 and not run["invocations"][0]["executionSuccessful"]


def test_a_failure_in_one_kernel_keeps_the_other_findings_and_is_not_remembered(cli, monkeypatch):
    files, judge = {"a_ptx": PTX, "b_ptx": PTX.replace("tail", "unlucky")}, workers.judge
    with monkeypatch.context() as patch:
        patch.setattr(
            workers, "judge", lambda code, *a: judge(code, *a) if code.name == "tail" else {}[0]
        )
        ran = cli("a.ptx", "b.ptx", "--json", **files)
    assert (ran.status, ran.errors) == (2, [("a.ptx", 10, "tail")])
    assert "unlucky in b.ptx: internal failure: KeyError" in ran.err
    assert cli("b.ptx").status == 1


def test_an_internal_failure_is_never_status_1(cli, monkeypatch):
    monkeypatch.setattr(merging.ResultBuilder, "build", lambda _: 1 / 0)
    status, _, err = cli("a.ptx", a_ptx=PTX)
    assert (status, err.count("\n")) == (2, 1) and "internal failure" in err


def test_a_verdict_is_kept_for_the_same_content_options_and_checker(cli, monkeypatch):
    judged, judge = [], workers.judge
    monkeypatch.setattr(workers, "judge", lambda *args: judged.append(1) or judge(*args))
    twice = 2 * fatbin((1, PTX.replace("tail", "kept").encode()))

    def run(*more, **files):
        judged.clear()
        return cli("a.so", *more, **files).status, len(judged)

    assert [run(a_so=twice), run(), run("--no-cache")] == [(1, 1), (1, 0), (1, 1)]
    assert [run("--block=1"), run(f"--ignore={RULE}")] == [(0, 1), (0, 1)]
    assert run(a_so=fatbin((1, SOUND.replace("tail", "kept").encode()))) == (0, 1)
    monkeypatch.setattr(scheduling, "checker", lambda: b"another")
    assert run() == (0, 1)


@pytest.mark.slow
def test_workers_agree_with_one_process_and_one_that_dies_costs_one_kernel(tmp_path, monkeypatch):
    head, mark, body = PTX.partition(".visible")
    path = tmp_path / "a.ptx"
    path.write_text(head + "".join(mark + body.replace("tail", f"k{n}") for n in range(20)))
    alone = check(path, cache=False)
    monkeypatch.setattr(workers, "WORTH_A_PROCESS", 0)
    assert len(alone.errors) == 20 and check(path, cache=False, jobs=2) == alone

    def dying(code, index, *more):
        if index == 7:
            os.kill(os.getpid(), signal.SIGKILL)
        return workers.judge_kernel(code, index, *more)  # in a worker, this is the real one

    monkeypatch.setattr(workers, "judge_kernel", dying)
    result = check(path, cache=False, jobs=1, keep_going=True)
    assert (len(result.findings), [each.kernel for each in result.skipped]) == (19, ["k7"])


@pytest.mark.slow
def test_a_script_with_no_main_guard_runs_once(tmp_path):
    (tmp_path / "a.ptx").write_text(PTX + "\n" * workers.WORTH_A_PROCESS)
    script = "from hazardbook.check import check; print('ran', len(check('a.ptx').errors))"
    Path(tmp_path, "script.py").write_text(script)
    env = os.environ | {"PYTHONPATH": str(ROOT / "lib")}
    assert (
        subprocess.check_output([sys.executable, "script.py"], cwd=tmp_path, env=env) == b"ran 1\n"
    )


def test_excluded_kernels_are_counted_beside_a_failure(cli):
    ran = cli("a.ptx", "gone.cu", "--exclude-kernels=*", a_ptx=PTX)
    assert ran.status == 2 and "1 file not fully read; 1 kernel excluded" in ran.out

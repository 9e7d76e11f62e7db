"""What `check` is told of launches: by options, by settings, and by a file of recorded ones."""

import io
import struct
import sys
import threading

import pytest
from check_samples import PTX, SOUND, with_lines, write

from hazardbook.check import check, progress, workers
from hazardbook.check.findings import CodeSite, Finding, Unjudged, grouped
from hazardbook.check.inputs.definitions import named_parameters
from hazardbook.check.judging import Verdict
from hazardbook.check.usage import Usage
from hazardbook.errors import BadInput
from hazardbook.ir.instructions import Place
from hazardbook.launches import KnownArgument, KnownLaunch, KnownPointer, write_launches

SCALE = """extern "C" __global__ void scale(float* x, const float* bias, int n, float by) {
  x[threadIdx.x] = n * by + *bias;
}"""
SYMBOL = "_Z4tailjPf"  # tail(unsigned n, float*)
TAIL = SOUND.replace("tail(.param .u32 n)", f"{SYMBOL}(.param .u32 n, .param .u64 x)")
NULL = KnownArgument(bytes(8))


def integer(number):
    return KnownArgument(struct.pack("<i", number))


def pointer(buffer):
    return KnownArgument(bytes(8), (KnownPointer(0, buffer),))


def recorded(n, block=256):
    return KnownLaunch(
        "recorded", "", (2, 1, 1), (block, 1, 1), 64, (integer(n), pointer(0)), (4096,)
    )


@pytest.fixture
def usages(monkeypatch):
    """The usage of each kernel that is judged. No rule runs."""
    seen = []
    monkeypatch.setattr(
        workers, "judge", lambda _, usage, *__: seen.append(usage) or Verdict([], [])
    )
    return seen


@pytest.fixture
def check_with(cli, tmp_path):
    """Runs the command on a.ptx, with a file that has these launches."""

    def run(launches, *more, **files):
        write_launches(tmp_path / "launches.json", launches)
        return cli("a.ptx", *more, "--launches=launches.json", "--no-cache", a_ptx=TAIL, **files)

    return run


@pytest.mark.slow
def test_arguments_are_stated_by_name_or_position_and_take_their_parameters_types(cli, usages):
    stated = "--arg=x=float[256]", "--arg=sc*:bias=null", "--arg=3=20", "--arg=by=2"
    shape = "--grid=2x3", "--block=scale=64", "--shared=128"
    ran = cli("a.cu", "--nvrtc=*", "--arch=sm_90", "--no-cache", *stated, *shape, a_cu=SCALE)
    arguments = pointer(0), NULL, integer(20), KnownArgument(struct.pack("<f", 2))
    parts = frozenset(["grid", "block", "shared", 0, 1, 2, 3])
    launch = KnownLaunch("stated", "", (2, 3, 1), (64, 1, 1), 128, arguments, (1024,), parts)
    assert ran.status == 0 and usages == [Usage((launch,), ("x", "bias", "n", "by"))]


def test_the_settings_and_python_say_what_the_options_say(cli, usages, tmp_path):
    options = "--arg=1=20", "--arg=2=null", "--grid=4", "--shared=tail=8"
    cli("a.ptx", "--no-cache", *options, a_ptx=TAIL)
    check("a.ptx", arg={1: 20, 2: None}, grid=4, shared={"tail": 8}, cache=False)
    check("a.ptx", arg=["1=20", "2=null"], grid=[4], shared=8, cache=False)
    table = '[tool.hazardbook.check]\narg = {1 = 7, 2 = "null"}\ngrid = 4\nshared = 8\neffort = 2'
    cli("a.ptx", "--no-cache", "--arg=1=20", pyproject_toml=table)
    assert len(usages) == 4 and len(set(usages)) == 1
    assert usages[0].launches[0].arguments == (integer(20), NULL)


def test_an_argument_or_a_pattern_that_matches_nothing_is_reported(cli):
    ran = cli("a.ptx", "--arg=count=1", "--arg=3=1", "--grid=scan=4", "--json", a_ptx=TAIL)
    assert [notice.partition(". ")[0] for notice in ran.json["notices"]] == [
        "the grid pattern 'scan' matches no kernel",
        "the argument count matches no parameter of any kernel",
        "the argument 3 matches no parameter of any kernel",
    ]


@pytest.mark.parametrize(
    ("option", "complaint"),
    [
        ("--arg=20", "for an argument, expected n=20"),
        ("--arg=0=1", "for an argument, expected n=20"),
        ("--arg=n=1,2", "in the argument n, expected one value"),
        ("--arg=x=flaot[4]", "in the argument x, flaot[4]: there is no such type"),
        ("--arg=x=float[4]=1", "give only the buffer's size"),
        ("--arg=x=data.npy", "give only the buffer's size"),
        ("--arg=x=float[1000000000*1000000000]", "no GPU has room"),
        ("--arg=1=0.5", "the argument 1 does not fit tail: 0.5 is not an integer"),
        ("--arg=1=-1", "-1 is out of the range of uint"),
        ("--arg=2=5", "the number 5 was given for a pointer"),
        ("--grid=1x70000", "no grid can have the shape 1x70000"),
        ("--shared=1k", "for shared, expected bytes"),
        ("--shared=99999999", "no block can have 99,999,999 bytes"),
        ("--effort=0", "effort must be a whole number from 1 to 1,000, not 0"),
        ("--effort=1.5", "invalid int value"),
        ("--launches=none.json", "there is no file of launches none.json"),
    ],
)
def test_a_bad_statement_is_refused_in_one_line(cli, option, complaint):
    ran = cli("a.ptx", option, a_ptx=TAIL)
    assert (ran.status, ran.out, ran.err.count("\n")) == (2, "", 1) and complaint in ran.err


def test_an_argument_that_fits_only_some_kernels_is_given_to_those(cli, usages):
    ran = cli(
        "a.ptx", "b.ptx", "--arg=1=-1", "--no-cache", a_ptx=TAIL, b_ptx=PTX.replace("tail", "b")
    )
    assert ran.status == 0 and "the argument 1 was not given to tail: -1 is out of" in ran.out
    assert sorted(len(usage.launches) for usage in usages) == [0, 1]


@pytest.mark.parametrize("name", [SYMBOL, "tail"])
def test_recorded_launches_reach_the_rules_once_each(check_with, usages, name):
    launches = [recorded(20), recorded(20)._replace(place="b.py:2"), recorded(7)]
    assert check_with({name: launches}).out.count("\n") == 1
    assert usages == [Usage((recorded(20), recorded(7)))]


def test_the_file_of_launches_is_a_setting_too(cli, usages, tmp_path):
    write(
        tmp_path, {"p/a.ptx": TAIL, "p/pyproject.toml": '[tool.hazardbook.check]\nlaunches = "l"'}
    )
    write_launches(tmp_path / "p/l", {SYMBOL: [recorded(20)]})
    cli("p/a.ptx", "--no-cache")
    check("p/a.ptx", launches="p/l", cache=False)
    assert usages == [Usage((recorded(20),))] * 2


def test_a_statement_that_changes_a_launch_takes_its_sizes_away(check_with, usages):
    check_with({SYMBOL: [recorded(20), recorded(7)]}, "--arg=1=20")
    kept = recorded(20)._replace(stated=frozenset([0]))
    changed = kept._replace(grid=None, shared=None, arguments=(integer(20),), buffers=())
    assert usages[0].launches == (kept, changed)


def test_entries_that_match_no_kernel_or_do_not_fit_are_reported(check_with, usages):
    one, long = (integer(1),), (NULL, NULL)
    misfits = [recorded(1)._replace(arguments=each) for each in (one, one, long)]
    ran = check_with({SYMBOL: [recorded(1), *misfits, recorded(1, 2048)], "_Z4tailf": []}, "--json")
    assert usages == [Usage((recorded(1),))]
    assert [notice.removeprefix("launches.json") for notice in ran.json["notices"]] == [
        ": launch 2 of tail and 1 more were not used, because the number of arguments is 1, and "
        "the kernel takes 2",
        ": launch 4 of tail was not used, because argument 1 has 8 bytes, and the kernel's "
        "parameter has 4",
        ": launch 5 of tail was not used, because no block can have the shape 2048x1x1",
        " has launches that match no kernel: tail",
    ]


def test_kernels_of_one_name_do_not_get_each_others_launches(check_with, usages):
    ran = check_with({SYMBOL: [recorded(20)]}, "b.ptx", b_ptx=TAIL.replace("256", "128"))
    assert "because several kernels have that name" in ran.out and usages == [Usage()] * 2
    # A copy is the same kernel, and one with other parameters cannot be meant.
    other = TAIL.replace(".param .u32 n,", ".param .u32 n, .param .u32 m,")
    ran = check_with({SYMBOL: [recorded(20)]}, "b.ptx", "c.ptx", b_ptx=TAIL, c_ptx=other)
    assert "not used" not in ran.out and set(usages[2:]) == {Usage(), Usage((recorded(20),))}


def test_of_many_launches_those_that_differ_most_are_tried(check_with, usages):
    rare = [recorded(0), recorded(20), recorded(1024, block=32)]
    launches = {SYMBOL: [recorded(1024 + 256 * n) for n in range(50)] + rare}
    assert "only the 8 launches that differ most" in (out := check_with(launches).out)
    assert "tail (of 53)" in out
    assert len(usages[0].launches) == 8 and set(rare) <= set(usages[0].launches)
    assert "only the" not in check_with(launches, "--effort=7").out
    assert len(usages[1].launches) == 53


def test_a_verdict_is_cached_for_its_launches(cli, usages):
    ptx = TAIL + "// in no other test's cache\n"
    for number in (1, 2, 1, 2):
        cli("a.ptx", f"--arg=1={number}", a_ptx=ptx)
    assert [usage.launches[0].arguments for usage in usages] == [(integer(1),), (integer(2),)]


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("const float *__restrict__ x, unsigned n = N < 3 > 2", "x n"),
        ("float*, unsigned int, const Params, ns::Params, float* const", "- - - - -"),
        ("Pair<int, 2> pair, float rows[][4], int (*apply)(int, int)", "pair rows apply"),
        ("const __attribute__((grid_constant)) Map map, typename T::U u", "map u"),
        ("int n, Rest... rest", "n - -"),
        ("int a, int b", "-"),
    ],
)
def test_the_names_of_parameters(text, names):
    assert " ".join(n or "-" for _, n in named_parameters(text, len(names.split()))) == names


def test_a_kernel_that_nothing_launches_does_not_hide_the_finding_of_another():
    dead = Finding("shared-race", "error", "old", "a.cu", 3, "", launched=False)
    warned = Finding("shared-race", "warning", "new", "a.cu", 3, "", launched=True)
    failed = Finding("shared-race", "error", "new", "a.cu", 3, "")
    assert grouped([dead, warned]) == [[warned], [dead]]
    assert grouped([dead, failed]) == [[failed, dead]]


def test_the_lines_that_no_launch_reached_are_listed_as_ranges(cli, monkeypatch, tmp_path):
    places = tuple(Place(str(tmp_path / "k.cu"), line) for line in (9, 4, 5, 6, 5))
    gap = Unjudged("some code was not reached", rule="shared-race", unreached=places)
    monkeypatch.setattr(workers, "judge", lambda *_: Verdict([], [gap]))
    ran = cli("a.ptx", "--no-cache", "--unjudged", a_ptx=TAIL)
    assert "was not reached\n    no launch reached k.cu:4-6, k.cu:9\n" in ran.out
    assert cli("a.ptx", "--no-cache", "--json").json["unjudged"][0]["unreached"] == [
        "k.cu:4-6",
        "k.cu:9",
    ]


def test_a_comment_on_one_finding_of_a_cause_shows_the_next(cli, monkeypatch):
    sites = [(CodeSite((Place("k.cu", line),), line),) for line in (1, 2)]
    both = [
        Finding("divergent-barrier", "error", "", "", None, "", sites=s, cause=0) for s in sites
    ]
    monkeypatch.setattr(workers, "judge", lambda *_: Verdict(both, []))
    arguments, ptx = ("a.ptx", "--no-cache", "--json"), with_lines(PTX, "k.cu", 1)
    assert cli(*arguments, a_ptx=ptx, k_cu="a();\nb();").errors == [("k.cu", 1, "tail")]
    ran = cli(*arguments, k_cu="a();  // hazardbook: ignore[divergent-barrier]\nb();")
    assert ran.errors == [("k.cu", 2, "tail")] and len(ran.json["suppressed"]) == 1


@pytest.mark.parametrize(
    ("is_a_terminal", "shown"), [(False, "checking: 0 of 1 kernel done after "), (True, "0/1")]
)
def test_a_long_check_shows_its_progress_on_standard_error(cli, monkeypatch, is_a_terminal, shown):
    class Log(io.StringIO):
        def write(self, text):
            if "checking" in text and shown in text:
                was_shown.set()
            return super().write(text)

        def isatty(self):
            return is_a_terminal

    was_shown = threading.Event()
    monkeypatch.setattr(progress, "ON_A_TERMINAL" if is_a_terminal else "IN_A_LOG", (0, 0.01))
    monkeypatch.setattr(sys, "stderr", Log())
    monkeypatch.setattr(workers, "judge", lambda *_: was_shown.wait(60) and Verdict([], []))
    ran = cli("a.ptx", "--no-cache", "--json", a_ptx=TAIL)
    assert was_shown.is_set() and ran.json["fully_checked"] == 1


def test_python_refuses_a_bad_effort():
    with pytest.raises(BadInput, match="effort must be a whole number"):
        check("a.ptx", effort=True)

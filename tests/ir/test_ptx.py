"""PTX as other compilers and people write it: reused registers, guards, damage and great length."""

import re

import pytest
from check_samples import PTX, SOUND
from hypothesis import given, settings
from hypothesis import strategies as st

from hazardbook.check.judging import RULES, NotUnderstood, judge
from hazardbook.check.usage import Usage
from hazardbook.errors import BadInput
from hazardbook.ir.ptx import calls, lower, parse

HEAD = ".version 8.0\n.target sm_90\n.address_size 64\n"
DIVERGENT, RACE = "error divergent-barrier", "error shared-race"
EXCHANGE = """
mov.u32 a, tile; mad.lo.u32 b, t, 4, a; st.shared.u32 [b], t;
{between}
xor.b32 c, t, 64; mad.lo.u32 b, c, 4, a; ld.shared.u32 c, [b]; st.global.u32 [out], c;
"""


def kernel(body, name="k", words=128):
    return f""".visible .entry {name}(.param .u32 {name}_param_0, .param .u64 {name}_param_1)
.reqntid 128
{{
.reg .pred p, q; .reg .u32 t, n, a, b, c; .reg .u64 out; .shared .align 4 .u32 tile[{words}];
ld.param.u32 n, [{name}_param_0]; ld.param.u64 out, [{name}_param_1]; mov.u32 t, %tid.x;
{body}
ret;
}}
"""


def said(text):
    module = parse(text)
    rules = [rule for rule in RULES if rule != "global-race"]  # all threads store to one word here
    found = [f for k in module.kernels for f in judge(lower(module, k), Usage(), rules).findings]
    return {f"{each.severity} {each.rule}" for each in found if each.severity != "note"}


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("setp.lt.u32 p, t, n; @p bar.sync 0; st.global.u32 [out], t; bar.sync 0;", {DIVERGENT}),
        ("setp.lt.u32 p, 9, n; @!p bar.sync 0; st.global.u32 [out], t; bar.sync 0;", set()),
        # One register holds the thread's index, and then a number that all share.
        ("mov.u32 a, t; mov.u32 a, n; setp.lt.u32 p, a, 9; @p bar.sync 0; bar.sync 0;", set()),
        (
            "mov.u32 a, n; setp.lt.u32 q, t, 5; @q mov.u32 a, 0; setp.lt.u32 p, a, 9;"
            "@p bar.sync 0; bar.sync 0;",
            {DIVERGENT},
        ),
        (EXCHANGE.format(between=""), {RACE}),
        (EXCHANGE.format(between="bar.warp.sync -1;"), {RACE}),
        (EXCHANGE.format(between="barrier.cta.sync.aligned 0;"), set()),
        (EXCHANGE.format(between="barrier.sync 3, 128;"), set()),
        (EXCHANGE.format(between="setp.eq.u32 q, t, 0; bar.red.or.pred p, 0, q;"), set()),
    ],
)
def test_hand_written_kernels(body, expected):
    assert said(HEAD + kernel(body)) == expected


def fingerprints(*kernels):
    module = parse(HEAD + "".join(kernels))
    return {module.fingerprint(each) for each in module.kernels}


def test_kernels_share_a_verdict_only_if_they_differ_in_name_alone():
    body = EXCHANGE.format(between="bar.sync 0;")
    first = kernel(body, "first")
    assert len(fingerprints(first, kernel(body, "second"))) == 1
    for other in (
        kernel(body.replace("64", "32")),
        kernel(body, words=64),
        kernel(body).replace(".reqntid 128", ".reqntid 64"),
    ):
        assert len(fingerprints(first, other)) == 2


@pytest.mark.parametrize("name", ["helper", "_Z6helperv"])
def test_a_fingerprint_covers_the_functions_that_are_called(name):
    caller = kernel(f"call.uni {name}, ();")
    bodies = ["bar.sync 0; ret;", "ret;"]
    assert len({fingerprints(f".func {name}() {{ {b} }}\n", caller).pop() for b in bodies}) == 2


@pytest.mark.parametrize(("by", "expected"), [("n", set()), ("t", {DIVERGENT})])
@pytest.mark.parametrize(
    "setting",
    [
        "or.b32 b, a, 2; selp.b32 a, b, a, p;",
        "@!p bra past; or.b32 a, a, 2; st.global.u32 [out], t; past:",
        "@!p bra past; or.b32 a, a, 2; and.b32 a, a, -5; st.global.u32 [out], t; past:",
    ],
)
def test_conditions_kept_in_one_register_stay_apart(setting, by, expected):
    body = f"""and.b32 a, a, -2; setp.lt.u32 q, t, 7; or.b32 b, a, 1; selp.b32 a, b, a, q;
    and.b32 a, a, -3; setp.lt.u32 p, {by}, 9; {setting}
    and.b32 c, a, 2; setp.ne.u32 p, c, 0; @p bar.sync 0; st.global.u32 [out], a; bar.sync 0;"""
    assert said(HEAD + kernel(body)) == expected


PIECES = re.findall(r"\w+|\s+|.", PTX + kernel(EXCHANGE.format(between="bar.sync 1, 128;")))


@settings(max_examples=400)
@given(st.dictionaries(st.integers(0, len(PIECES) - 1), st.sampled_from(["", *PIECES]), max_size=3))
def test_damaged_ptx_is_refused_or_judged_and_never_crashes(changes):
    text = "".join(changes.get(n, piece) for n, piece in enumerate(PIECES))
    try:
        found = said(text)
    except (BadInput, NotUnderstood):
        assert changes
    else:
        assert changes or found == {DIVERGENT}


def test_ten_thousand_conditional_barriers_are_judged():
    step = "setp.lt.u32 p, {by}, {n}; @p bra past{n}; bar.sync 0; past{n}:\n"
    uniform = "".join(step.format(by="n", n=n) for n in range(10_000))
    last = step.format(by="t", n=50).replace("past50", "end") + "bar.sync 0;"
    assert said(HEAD + kernel(uniform + last)) == {DIVERGENT}


def test_a_kernel_past_the_budget_is_skipped(monkeypatch):
    monkeypatch.setattr(calls, "MOST_INSTRUCTIONS", 5)
    with pytest.raises(NotUnderstood, match="over 5 instructions"):
        said(SOUND)

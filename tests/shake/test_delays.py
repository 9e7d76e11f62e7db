"""Sleeps that are written into PTX."""

import re

import pytest
from check_examples import EXAMPLES, builds_of, module

from hazardbook.gpu import compiler
from hazardbook.ir import ptx, ssa
from hazardbook.shake.delays import Delays, before_accesses, only_kernel, with_delays

EVERYWHERE = Delays(None, by_lane=False, chance=0.25)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("ld.shared.f32 %f1, [%r1];", "!ld.shared.f32 %f1, [%r1];"),
        ("\t@!%p1 st.global.u32 [%rd1], 1;", "!\t@!%p1 st.global.u32 [%rd1], 1;"),
        ("done: atom.add.u32 %r1, [%rd1], 1;", "done:! atom.add.u32 %r1, [%rd1], 1;"),
        ("{ .reg .b32 t; ld.u32 t, [%rd1]; }", "{ .reg .b32 t;! ld.u32 t, [%rd1]; }"),
        ("cp.async.cg.shared.global [a], [b], 16;", "!cp.async.cg.shared.global [a], [b], 16;"),
        ("ld.param.u64 %rd1, [k_param_0];", None),
        ("st.local.u32 [%rd1], 1;", None),
        ("ld.global.nc.f32 %f1, [%rd1];", None),
        ("cp.async.wait_group 0;", None),
        ("redux.sync.add.s32 %r1, %r2, -1;", None),
        ("add.s32 %r1, %r2, 1; // ld.shared.u32 %r1, [x];", "add.s32 %r1, %r2, 1;  "),
    ],
)
def test_code_goes_just_before_an_access_that_can_race(line, expected):
    assert before_accesses(line, None, "!") == (expected or line)


def test_only_the_lines_that_are_named_get_it():
    text = "ld.shared.u32 a, [x];\n/* two\nlines */\nst.shared.u32 [x], a;"
    assert before_accesses(text, [4], "!").split("\n")[::3] == [
        "ld.shared.u32 a, [x];",
        "!st.shared.u32 [x], a;",
    ]


@pytest.fixture(scope="module")
def examples():
    races = [each for each in EXAMPLES if each.rule == "shared-race" and each.answer == "error"]
    return compiler.ptx(module(builds_of(races[::3])), "sm_90a", "-lineinfo")


@pytest.mark.slow
@pytest.mark.parametrize("by_lane", [False, True])
def test_delayed_kernels_assemble_and_sleep_before_each_shared_access(examples, by_lane):
    delayed = with_delays(examples, EVERYWHERE._replace(by_lane=by_lane))
    lines, parsed = delayed.split("\n"), ptx.parse(examples)
    for kernel in parsed.kernels:
        accesses = ssa.build(ptx.lower(parsed, kernel)).accesses
        shared = [n for n in accesses if n.access.space == "shared" and n.op in ("load", "store")]
        assert all("nanosleep" in lines[node.line - 1] for node in shared)
    machine_code = compiler.sass(delayed, "sm_90a")
    assert all(any("NANOSLEEP" in each for each in code) for code in machine_code.values())


@pytest.mark.slow
def test_other_kernels_are_emptied_and_no_line_moves(examples):
    trimmed = only_kernel(examples, "k4")
    before, after = (ptx.parse(text).functions for text in (examples, trimmed))
    assert (after["k4"].text, after["k4"].first_line) == (
        before["k4"].text,
        before["k4"].first_line,
    )
    assert not any(f.text.strip() for name, f in after.items() if re.fullmatch(r"k[0-35-9]", name))
    assert compiler.assemble(trimmed, "sm_90a")

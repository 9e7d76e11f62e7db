"""What the PTX front end keeps for exact execution: opcodes, operands, calls and their values."""

import numpy as np
import pytest

from hazardbook.check.judging import RULES, judge
from hazardbook.check.usage import Usage
from hazardbook.emulator.arithmetic import operation
from hazardbook.ir import ssa
from hazardbook.ir.effects import ExternalCall
from hazardbook.ir.instructions import NotUnderstood
from hazardbook.ir.ptx import lower, parse

HEAD = ".version 8.0\n.target sm_90\n.address_size 64\n"
GIVEN = 0x8877665544332211


def program(body, functions=""):
    module = parse(f"""{HEAD}{functions} .entry k(.param .u64 argument) .reqntid 64 {{
        .reg .pred p, q; .reg .b32 a, b, c, r<8>; .reg .b64 x, y; .shared .b32 tile[64];
        ld.param.u64 x, [argument]; {body} ret; }}""")
    return lower(module, module.kernels[0])


def nodes(body, op=None):
    return [node for node in ssa.build(program(body)).nodes if op in (None, node.op)]


def value_of_y(body, functions=""):
    """Follows one thread through code that has no branches, with `GIVEN` in the register x."""
    values, local = {}, bytearray(64)
    for node in ssa.build(program(f"{body} st.global.b64 [0], y;", functions)).nodes:
        given = [np.int64(values.get(value, value)) for value in node.operands]
        if node.op in ("address", "parameter", "undefined"):
            values[node] = (GIVEN - 2**64) * (node.op == "parameter")
        elif node.op in ("load", "store"):
            start, width = int(given[0]) + node.offset, node.access.width
            if node.access.space == "global":
                return int(given[1]) % 2**64
            if node.op == "store":
                local[start : start + width] = given[1].tobytes()[:width]
            values[node] = int.from_bytes(local[start : start + width], "little", signed=width == 8)
        elif node.operands:
            with np.errstate(all="ignore"):
                values[node] = operation(node.form, len(given))(*given)


@pytest.mark.parametrize(
    ("callee", "expected"),
    [
        ("ld.param.u16 v, [in+6]; st.param.b64 [out], v;", 0x8877),
        ("ld.param.s8 v, [in+7]; st.param.b64 [out], v;", 2**64 - 0x78),
        ("ld.param.u32 v, [in]; st.param.b64 [out], v;", 0x44332211),
        ("ld.param.u16 v, [in+3]; st.param.b64 [out], v;", 0x5544),
        (
            "ld.param.v2.b32 {v, w}, [in]; st.param.b32 [out], w; st.param.v2.b16 [out+4], {v, 1};",
            0x0001221188776655,
        ),
        ("mov.u64 w, in; ld.local.u8 v, [w+2]; st.param.b64 [out], v;", 0x33),
        ("mov.u64 w, in; ld.param.u8 v, [w+2]; st.param.b64 [out], v;", 0x33),
        (
            "mov.u64 w, in; st.local.u8 [w], 0; ld.param.u16 v, [in]; st.param.b64 [out], v;",
            0x2200,
        ),
        ("mov.u64 w, out; st.local.u64 [w], 5; st.param.b8 [out+1], 1;", 0x105),
    ],
)
def test_a_call_passes_bytes_however_they_are_cut(callee, expected):
    functions = f""".func (.param .align 8 .b8 out[8]) f(.param .align 8 .b8 in[8])
        {{ .reg .b64 v, w; {callee} ret; }}"""
    call = "{ .param .b64 s, t; st.param.b64 [s], x; call (t), f, (s); ld.param.b64 y, [t]; }"
    assert value_of_y(call, functions) == expected


def test_a_callee_has_its_own_copy_of_a_register():
    functions = """.func (.reg .b64 y) f(.reg .b64 x, .param .b64 n)
        { ld.param.b64 y, [n]; add.s64 x, x, y; mov.b64 y, x; ret; }"""
    assert value_of_y("call (y), f, (x, 4); sub.s64 y, y, x;", functions) == 4


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("add.cc.u64 x, x, x; addc.u64 y, 0, 0;", 1),
        (
            "mov.b64 {a, b}, x; sub.cc.u32 a, a, b; subc.u32 b, b, 0; mov.b64 y, {0, b};",
            0x88776654 << 32,
        ),
        ("mov.pred q, 1; setp.lt.and.s64 p|q, x, 0, q; selp.b64 y, 1, 2, q;", 2),
        ("mov.pred p, 1; mov.pred q, 0; @p setp.eq.s64 p|q, x, 0; selp.b64 y, 1, 2, q;", 1),
        (
            "{ .reg .b128 w; mov.b128 w, {7, x}; mov.b128 {a, _, _, b}, w; } mov.b64 y, {a, b};",
            0x8877665500000007,
        ),
        ("mov.f64 y, 1.5;", 0x3FF8 << 48),
        ("mov.f32 a, 0d3FF8000000000000; cvt.u64.u32 y, a;", 0x3FC00000),
    ],
)
def test_values_that_take_several_instructions(body, expected):
    assert value_of_y(body) == expected


def test_an_instruction_keeps_its_kind_and_its_opcode():
    found = nodes("""mov.u32 a, %smid; mov.u64 y, %clock64; sad.u32 a, a, y, 1; nanosleep.u32 a;
        sust.b.1d.b32.trap [x, {a}], {a};""")
    assert {(node.op, node.form.opcode) for node in found} >= {
        ("opaque", "%smid"),
        ("timing", "%clock64"),
        ("opaque", "sad.u32"),
        ("other", "nanosleep.u32"),
        ("other", "sust.b.1d.b32.trap"),
    }


def test_each_element_of_a_vector_knows_its_place():
    stores = nodes("st.v4.b32 [x+16], {a, a, a, a}; { .reg .b128 w; st.b128 [x], w; }", "store")
    assert [(node.offset, node.access.width, node.access.vector) for node in stores] == [
        *((16 + 4 * n, 4, (n, 4)) for n in range(4)),
        *((8 * n, 8, (n, 2)) for n in range(2)),
    ]


@pytest.mark.parametrize(
    ("rest", "hint", "expected"),
    [
        ("", "", 16),
        (", 4", "", 4),
        (", y", ".L2::cache_hint", 16),
        (", 4, y", ".L2::cache_hint", 4),
        (", p", "", "selp"),
    ],
)
def test_cp_async_keeps_how_much_it_reads(rest, hint, expected):
    read, write = nodes(f"@q cp.async.cg.shared.global{hint} [tile], [x], 16{rest};", "copy")
    assert (read.access.reads, write.rank) == (True, read.rank + 1)
    assert read.operands[1:] == write.operands[1:]
    assert getattr(write.operands[3], "op", write.operands[3]) == expected


def test_a_copy_that_reduces_keeps_its_operation():
    copy = "cp.reduce.async.bulk.global.shared::cta.bulk_group.min.u32 [x], [tile], 16;"
    assert [node.access.update for node in nodes(copy, "copy")] == ["", "min"]


def test_a_guarded_matrix_load_leaves_other_threads_registers_alone():
    load = "mov.b32 b, 9; @p ldmatrix.sync.aligned.m8n8.x2.b16 {a, b}, [x]; st.b32 [x], b;"
    (store,) = nodes(load, "store")
    picked, kept, guard = store.operands[1].operands
    matrix, number = picked.operands
    assert (matrix.op, matrix.guard, number, kept) == ("matrix", guard, 1, 9)


def test_an_external_call_is_kept_with_its_arguments_though_its_result_is_unused():
    call = """{ .param .b64 s, t; .param .b32 u; st.param.b64 [s], x; st.param.b64 [t], 0;
        call.uni (u), vprintf, (s, t); }"""
    (node,) = [node for node in nodes(call) if node.effect == ExternalCall("vprintf")]
    assert (node.operands[0].op, node.operands[1]) == ("parameter", 0)


@pytest.mark.parametrize("guard", ["", "@p"])
def test_a_failed_assertion_is_a_trap_with_a_name(guard):
    call = f"{{ .param .b64 s; st.param.b64 [s], x; {guard} call.uni __assertfail, (s); }}"
    assert [node.form.opcode for node in nodes(call, "trap")] == ["__assertfail"]


@pytest.mark.parametrize("synchronises", [False, True])
def test_check_takes_a_sync_of_the_grid_for_a_barrier(synchronises):
    sync = """{ .param .b64 s; .param .b32 t, u; st.param.b64 [s], x; st.param.b32 [t], 0;
        call.uni (u), cudaCGSynchronize, (s, t); }"""
    body = f"""mov.u32 a, %tid.x; mov.u32 c, tile; mad.lo.u32 b, a, 4, c; st.shared.u32 [b], a;
        {sync * synchronises} ld.shared.u32 a, [tile]; st.global.u32 [x], a;"""
    found = judge(program(body), Usage(), RULES).findings
    assert ("shared-race" in {finding.rule for finding in found}) != synchronises


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("frobnicate.b32 a, b;", "the instruction frobnicate"),
        ("{ .reg .v2 .b32 v; st.v2.b32 [x], v; }", "a whole vector"),
    ],
)
def test_what_cannot_be_translated_is_refused_by_name(body, reason):
    with pytest.raises(NotUnderstood, match=reason):
        program(body)


def test_no_statement_is_lost_from_a_scope_that_seems_never_to_close():
    assert nodes("{ st.shared.b32 [tile], a; nanosleep.u32 a };", "store")

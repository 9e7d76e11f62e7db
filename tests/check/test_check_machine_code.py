"""Which machine code `hazardbook check` reads, how it reports it, and what it refuses."""

import operator
import re
import subprocess
import zipfile
from functools import reduce

import pytest
from check_samples import PTX, SOUND, SOURCE, fatbin, needs_nvcc
from hypothesis import given, settings
from hypothesis import strategies as st

from hazardbook.check import check
from hazardbook.check.inputs import machine_code
from hazardbook.check.inputs.nvcc import Nvcc
from hazardbook.check.judging import RULES, NotUnderstood, judge
from hazardbook.check.usage import Usage
from hazardbook.errors import BadInput
from hazardbook.gpu import rig
from hazardbook.ir.sass import Cubin, Disassembly, disassembly, lower
from hazardbook.ir.sass.builder import InstructionBuilder
from hazardbook.ir.sass.syntax import names, parse_opcode, parse_operands

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=200)


def cubin(source=SOURCE, arch="sm_90"):
    return rig.assemble(rig.ptx(source, arch), arch)


def built(tmp_path, source, *options):
    (tmp_path / "a.cu").write_text(source)
    subprocess.run([Nvcc.find().program, *options, "a.cu"], cwd=tmp_path, check=True)


def builds_named(ran):
    return {re.search(r"code for (\w+)", found["message"])[1] for found in ran.json["findings"]}


def test_a_finding_has_its_architecture_and_the_barriers_offset(cli, tmp_path):
    ran = cli("a.cubin", "--json", a_cubin=cubin(arch="sm_120"))
    assert (ran.status, ran.errors) == (1, [("a.cubin", None, "tail")])
    assert builds_named(ran) == {"sm_120"}
    offset = int(re.match(r"at offset (\w+),", ran.json["findings"][0]["message"])[1], 16)
    code = Disassembly(tmp_path / "a.cubin", "sm_120", ("tail",))
    assert code.statements(code.kernels[0])[offset // 16][1].name == "BAR"


@pytest.mark.slow
@needs_nvcc
def test_line_information_gives_the_source_line(cli, tmp_path):
    built(tmp_path, SOURCE, "-cubin", "-lineinfo", "-arch=sm_90")
    for arguments in (["a.cubin"], ["a.cu", "--machine-code", "--arch=sm_90"]):
        ran = cli(*arguments, "--json")
        assert (ran.errors, builds_named(ran)) == ([("a.cu", 2, "tail")], {"sm_90"})


@pytest.mark.slow
@needs_nvcc
def test_a_file_name_beyond_ascii_is_spelt_as_it_is(cli, tmp_path):
    (tmp_path / "é差.cu").write_text(SOURCE)
    assert cli("é差.cu", "--machine-code", "--arch=sm_90", "--json").errors == [
        ("é差.cu", 2, "tail")
    ]


@pytest.mark.slow
@needs_nvcc
def test_arch_picks_the_build_that_the_card_would_run(cli, tmp_path):
    others = SOURCE.replace("threadIdx.x", "0")
    only_ampere = f"#if __CUDA_ARCH__ == 800\n{SOURCE}\n#else\n{others}\n#endif"
    builds = [f"-gencode=arch=compute_{n},code=sm_{n}" for n in (75, 80, 89, 120)]
    built(tmp_path, only_ampere, "-fatbin", *builds)
    statuses = {arch: cli("a.fatbin", "--arch", arch).status for arch in ("sm_86", "sm_89")}
    assert statuses == {"sm_86": 1, "sm_89": 0}
    ran = cli("a.fatbin", "--json")
    assert (ran.status, builds_named(ran)) == (2, {"sm_80"})
    assert "machine code for sm_75, which was not read" in ran.err
    assert "as in --arch sm_80,sm_89,sm_120." in ran.err
    assert builds_named(cli("a.fatbin", "--arch=sm_86,sm_120", "--json")) == {"sm_80"}
    for arch in ("sm_75", "sm_90"):
        ran = cli("a.fatbin", "--arch", arch)
        assert ran.status == 2 and "only for sm_75, sm_80, sm_89, sm_120" in ran.out


def test_a_kernel_that_the_named_cards_cannot_run_is_listed_and_does_not_fail(cli):
    files = {"a_cubin": cubin(SOURCE.replace("threadIdx.x", "0")), "b_cubin": cubin(arch="sm_120")}
    ran = cli("a.cubin", "b.cubin", "--arch=sm_90", **files)
    assert ran.status == 0 and "b.cubin: skipped (accepted)" in ran.out
    assert cli("b.cubin", "--arch=sm_90").status == 2


@pytest.mark.slow
@needs_nvcc
def test_a_wheels_ptx_is_assembled_whatever_the_cache_holds(cli, tmp_path):
    with zipfile.ZipFile(tmp_path / "a.whl", "w") as archive:
        archive.writestr("a.ptx", PTX)
    assert [cli("a.whl", *["--machine-code"] * bool(run)).status for run in range(3)] == [1, 1, 1]


def test_ptx_is_preferred_unless_machine_code_is_asked_for(cli):
    both = fatbin((1, SOUND.encode()), (2, cubin()))
    assert [cli("a.so", a_so=both).status, cli("a.so", "--machine-code").status] == [0, 1]
    assert len(check("a.so", machine_code=True).errors) == 1
    assert cli("a.so", pyproject_toml="[tool.hazardbook.check]\nmachine-code = true").status == 1
    ran = cli("b.so", b_so=fatbin((1, PTX.encode())))
    assert ran.status == 2 and "there is no machine code" in ran.out


def test_machine_code_that_cannot_be_extracted_hides_no_other_finding(cli):
    nameless = bytearray(fatbin((2, cubin(SOURCE.replace("tail", "other")))))
    nameless[48] = 72  # cuobjdump lists its kernels, and then gives up
    ran = cli("a.so", "--json", a_so=fatbin((1, PTX.encode())) + bytes(nameless))
    assert ran.errors == [("a.so", None, "tail")] and ran.json["skipped"][0]["kernel"] == "other"


@pytest.mark.slow
@needs_nvcc
def test_code_that_is_not_linked_is_skipped(cli, tmp_path):
    calls = "extern __device__ void meet();\n" + SOURCE.replace("__syncthreads", "meet")
    built(tmp_path, calls, "-cubin", "-rdc=true", "-arch=sm_90")
    ran = cli("a.cubin", "--json")
    assert ran.status == 2 and re.search("not linked|not here", ran.json["skipped"][0]["reason"])


@pytest.mark.parametrize("arch", ["sm_80", "sm_90", "sm_120"])
def test_a_call_through_a_pointer_is_skipped_and_is_no_loop(cli, arch):
    source = """__device__ int a(int n) { return n + 1; } __device__ int b(int n) { return 3 * n; }
    __device__ int (*table[])(int) = {a, b};
    __global__ void k(int* x) { __syncthreads(); if (threadIdx.x & 1) *x = table[x[1]](*x); }"""
    ran = cli("a.cubin", "--json", a_cubin=cubin(source, arch))
    assert not ran.errors and "function pointer" in ran.json["skipped"][0]["reason"]


@pytest.mark.slow
@needs_nvcc
def test_so_is_one_in_a_whole_program(cli, tmp_path):
    source = """struct A { __device__ virtual void f(int* x) { *x = 1; } };
    struct B : A { __device__ void f(int* x) override { *x = 2; } };
    __global__ void make(A** p, int n) { *p = n ? new A : new B; }
    __global__ void k(A** p, int* x) { __syncthreads(); if (threadIdx.x & 1) (*p)->f(x); }"""
    built(tmp_path, source, "-cubin", "-arch=sm_90")
    ran = cli("a.cubin", "--json")
    assert not ran.json["findings"] and "function pointer" in ran.json["skipped"][0]["reason"]


def test_with_no_nvdisasm_kernels_are_skipped_and_that_is_not_remembered(cli, monkeypatch):
    files, find = {"a_cubin": cubin(SOURCE.replace("256", "96"))}, disassembly.installed.utility
    with monkeypatch.context() as patch:
        patch.setattr(
            disassembly.installed, "utility", lambda n: None if n == "nvdisasm" else find(n)
        )
        ran = cli("a.cubin", **files)
    assert ran.status == 2 and "nvdisasm is not installed" in ran.out + ran.err
    assert cli("a.cubin").status == 1


@pytest.mark.slow
def test_a_cubin_in_parts_gives_each_kernel_once(cli, monkeypatch):
    monkeypatch.setattr(machine_code, "LARGEST_PART", 1000)
    three = [f"tail{n}" for n in range(3)]
    ran = cli("a.cubin", "--json", a_cubin=cubin("".join(SOURCE.replace("tail", n) for n in three)))
    assert (ran.json["kernels"], sorted(name for _, _, name in ran.errors)) == (3, three)


@pytest.mark.parametrize("kept", [0.1, 0.5, 0.9])
def test_a_cubin_that_is_cut_short_gets_one_line(cli, kept):
    ran = cli("a.cubin", a_cubin=cubin()[: int(kept * len(cubin()))])
    assert (ran.status, ran.err.count("\n")) == (2, 1) and "internal" not in ran.err


@seeded
@given(st.data())
def test_a_damaged_cubin_is_read_or_refused(data):
    image = bytearray(cubin())
    for _ in range(4):
        image[data.draw(st.integers(0, len(image) - 1))] = data.draw(st.integers(0, 255))
    try:
        read = Cubin(bytes(image))
    except BadInput as refusal:
        assert "damaged" in str(refusal)
    else:
        assert all(len(read.fingerprint(kernel)) == 32 for kernel in read.kernels)


@pytest.fixture(scope="module")
def with_instruction(tmp_path_factory):
    """What is said once the instruction that reads the thread's index is another."""
    (path := tmp_path_factory.mktemp("sass") / "a.cubin").write_bytes(cubin())
    code = Disassembly(path, "sm_90", ("tail",))
    statements = code.statements(code.kernels[0])
    at = next(n for n, (_, _, operands) in enumerate(statements) if "SR_TID.X" in operands)
    register = statements[at][2].split(",")[0]

    def said(opcode, operands, steers=False):
        statements[at] = "", parse_opcode(opcode, steers), operands.replace("{}", register)
        verdict = judge(lower(code, code.kernels[0]), Usage(), RULES)
        return {found.rule for found in verdict.findings if found.severity == "error"}

    return said


def test_unknown_arithmetic_gives_an_unknown_value(with_instruction):
    assert with_instruction("S2R", "{},SR_TID.X") == {"divergent-barrier"}
    assert with_instruction("NOVEL", "{},c[0x0][0x218]") == set()


@pytest.mark.parametrize(
    ("operands", "steers"), [("{},[R4]", False), ("{},R4", True), ("", False), ("0x1", False)]
)
def test_an_unknown_instruction_that_may_do_more_skips_by_name(with_instruction, operands, steers):
    with pytest.raises(NotUnderstood, match="the instruction NOVEL"):
        with_instruction("NOVEL.E", operands, steers)


OPERANDS = sorted(names("{} R5 -R5 RZ UR4 P0 !PT 0x10 -1.5 c[0x0][0x210] [R4.64+0x8] SR_LANEID"))


@seeded
@given(
    st.sampled_from(["IMAD.WIDE", "LOP3.LUT", "LDG.E", "STS", "SHFL.IDX", "BAR.SYNC", "ISETP.LT"]),
    st.lists(st.sampled_from(OPERANDS), max_size=6),
)
def test_a_known_instruction_in_any_form_is_judged_or_skipped(with_instruction, opcode, operands):
    try:
        assert with_instruction(opcode, ",".join(operands)) <= RULES.keys()
    except NotUnderstood as skipped:
        assert opcode in str(skipped)


@seeded
@given(st.integers(0, 254), st.integers(-(2**23), 2**23), st.sampled_from(["", "desc[UR4]"]))
def test_an_address_keeps_its_register_and_offset(register, offset, descriptor):
    _, address = parse_operands(f"R0.reuse, {descriptor}[R{register}.64+{offset:#x}]")
    assert (address.kind, address.number) == ("address", offset)
    assert [(each.name, each.suffix) for each in address.registers] == [(f"R{register}", ".64")]


@pytest.mark.parametrize("known", [(), (0,), (1, 2)])
def test_every_table_of_truth_becomes_the_same_function(known):
    does = {"and": operator.and_, "or": operator.or_, "xor": operator.xor}
    for table in range(256):
        for row in range(8):
            bits = [-(row >> shift & 1) for shift in (2, 1, 0)]
            values, held = InstructionBuilder(), dict(zip("abc", bits, strict=True))
            result = values.logic(table, [bits[n] if n in known else "abc"[n] for n in range(3)])
            for step in values.instructions:
                given = [held.get(each, each) for each in step.operands]
                op = step.form.op
                held[step.target] = ~given[0] if op == "not" else reduce(does[op], given)
            assert held.get(result, result) == -(table >> row & 1)

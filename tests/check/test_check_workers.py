"""What the workers keep of a module between listing its kernels and judging them."""

from hazardbook.check import workers
from hazardbook.check.inputs.source import DeviceCode
from hazardbook.check.judging import RULES
from hazardbook.check.usage import Usage

RACY = b""".version 8.0
.target sm_90
.address_size 64
.entry k() .reqntid 64 {
    .reg .b32 t; .shared .b32 word;
    mov.u32 t, %tid.x; st.shared.b32 [word], t; ret;
}
"""


def test_a_large_module_is_parsed_only_once(tmp_path, monkeypatch):
    code = DeviceCode.stored(RACY + b"\n" * workers.WORTH_A_PROCESS, tmp_path)
    with workers.WorkerPool(1):
        expected = workers.judge_kernel(code, 0, Usage(), RULES, 1)
        assert expected.findings and len(workers.list_kernels(code, False)) == 1
    monkeypatch.delattr(workers.ptx, "parse")
    with workers.WorkerPool(1):
        assert workers.judge_kernel(code, 0, Usage(), RULES, 1) == expected

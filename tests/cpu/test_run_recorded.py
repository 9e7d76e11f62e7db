"""`hazardbook run --launches`, and the same from Python."""

import struct
from pathlib import Path

import pytest
from running import launch

from hazardbook import cpu
from hazardbook.errors import BadInput
from hazardbook.launches import KnownArgument, KnownLaunch, KnownPointer, write_launches

pytestmark = pytest.mark.slow
CODE = """struct Rows { int count; float* out; };
extern "C" __global__ void copy(const float* in, Rows rows) {
  if (threadIdx.x < rows.count && in[threadIdx.x] < 1) rows.out[threadIdx.x] = in[threadIdx.x];
}
extern "C" __global__ void other() {}
"""


def copying(count, floats=32, offset=0, out=1):
    source = KnownArgument(bytes(8), (KnownPointer(0, 0),))
    rows = KnownArgument(struct.pack("<iiq", count, 0, 0), (KnownPointer(8, out, offset),))
    return KnownLaunch(
        "recorded", "a.py:3", (1, 1, 1), (32, 1, 1), 0, (source, rows), (256, 4 * floats)
    )


@pytest.fixture
def replay(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(launches, options="--launches l.json"):
        write_launches("l.json", launches)
        return launch(capsys, CODE, options)

    return run


def test_each_recorded_launch_is_run_on_buffers_of_its_sizes(replay):
    ran = replay({"copy": [copying(32), copying(8, 8), copying(8, 8)], "gone": []})
    assert ran.status == 0 and "2 launches, with 64 threads: 0 errors" in ran.out
    assert "other was not run" in ran.out and "match no kernel: gone" in ran.out
    assert "does not say what the buffers held" in ran.out
    Path("pyproject.toml").write_text('[tool.hazardbook.check]\nlaunches = "l.json"')
    ran = replay({"copy": [copying(9, 10, offset=8)]}, "--kernel copy")
    assert ran.status == 1 and "rows.out[8] of 8 elements" in ran.said and "other" not in ran.out


def test_pointers_into_one_buffer_alias(replay):
    write_launches("l.json", {"copy": [copying(32, offset=4, out=0)]})
    result = cpu.run(CODE, launches="l.json", nvrtc=True)
    assert [found.rule for found in result.errors] == ["global-race"]
    write_launches("l.json", {"copy": [copying(count) for count in range(20)]})
    result = cpu.run(CODE, launches="l.json", nvrtc=True)
    assert result.launches == 8 and "only the 8 of 20 launches" in str(result)
    assert cpu.run(CODE, launches="l.json", nvrtc=True, effort=2).launches == 16
    with pytest.raises(BadInput, match="either launches, or a grid"):
        cpu.run(CODE, launches="l.json", block=32)


def test_a_launch_that_cannot_be_made_fails_the_run(replay):
    misfit, partial = copying(1)._replace(arguments=(None,)), copying(1)._replace(grid=None)
    ran = replay({"copy": [copying(1), misfit, partial]})
    assert ran.status == 2 and "1 launch of 32 threads" in ran.out
    assert "launch 2 of copy was not used, because the number of arguments is 1" in ran.err
    assert "the launch of copy at a.py:3 was not run: the file must give its grid" in ran.err
    assert "l.json has no launch of a kernel in k.cu" in replay({"gone": [copying(1)]}).err
    assert "--block is for one launch" in replay({}, "--launches l.json --block 4").err

"""Descriptors as debugger dumps, hex and JSON."""

import json
import random
import textwrap

import pytest
from tma_samples import BYTES, GOOD, OTHER, REPORTED, cutlass, gdb, read, reading

from hazardbook.errors import BadInput
from hazardbook.tma import collecting

HASHES = [random.Random(size).randbytes(size).hex() + "\n" for size in (20, 32, 48, 64, 128, 256)]


@pytest.mark.parametrize(
    "lines",
    [
        ["(cuda-gdb) p/x $UR8\n$1 = 0x500\n", "   0x7ffdc5b900e0:  R2UR UR9, R49\n", *gdb(4, 4)],
        gdb(8, 2),
        gdb(1, 8),
        [f"> {line[:-1]}\r\n" for line in gdb(4, 4)],
        [line.replace(":", " <ns::holder<int, 2>::map+16>:") for line in gdb(4, 4)],
        [json.dumps({"output": "".join(gdb(4, 4))})],
        [BYTES.hex()],
        [f"0x{BYTES.hex().upper()}\n" * 2],
        [BYTES.hex(" ")],
        [json.dumps(REPORTED._asdict() | {"note": [1]}) + "\n", '{"level": "info"}\n'],
    ],
)
def test_dumps_hex_and_json(lines):
    assert read(lines) == ([REPORTED], 0)


@pytest.mark.parametrize(
    "line",
    [
        "".join(gdb(4, 4)[:5]),
        BYTES.hex()[:-2],
        "00" * 128,
        pytest.param('{"element_strides":' * 2000, id="nested"),
        BYTES.hex().replace("1f1f", "1f0f"),
        textwrap.fill(BYTES.hex()[:-64], 64),
        json.dumps(GOOD._asdict())[:-9],
        json.dumps(GOOD._asdict() | {"box": [1]}),
        json.dumps(GOOD._asdict() | {"dtype": "half"}),
    ],
)
def test_a_damaged_one_is_counted_and_its_neighbour_read(line):
    assert read([line, "\n"], cutlass()) == ([GOOD], 1)


@pytest.mark.parametrize("width", [16, 32, 50, 60, 64, 79, 128, 255])
def test_hex_may_be_broken_over_lines(width):
    broken = textwrap.fill(BYTES.hex(), width) + "\n"
    found = reading(HASHES, broken, broken, HASHES)
    assert [(x.data, x.count) for x in found.sightings] == [(BYTES, 2)] and not found.damaged


@pytest.mark.parametrize(
    "chatter",
    [
        *HASHES,
        HASHES[1] * 4,
        ("0" * 40 + "\n") * 3,
        "1 " + "0 " * 140,
        "".join(f"{1000 * n}\n" for n in range(500)),
        "0x7ffc1000:\t0x00000001\t0x00000002\n",
        '{"dtype": "float16", "address": 4096, "shape": [4, 8], "strides": [8, 1]}',
        "INFO format 2, dim 4096, swizzle 128\nShape: 4 0\nStride: 3\n",
        "dim            4096\n",
        "The same globalDim/globalStrides/boxDim each time. See boxDim\n",
        '<< "\\nglobalDim      " << shape << "Failed to initialize the TMA descriptor " << code',
    ],
)
def test_chatter_is_neither_read_nor_damaged(chatter):
    assert read(chatter, "\n", BYTES.hex(), "\n", chatter) == ([REPORTED], 0)
    assert read(chatter, "\n", cutlass(), chatter) == ([GOOD], 0)


@pytest.mark.parametrize(
    "dump",
    [
        json.dumps,
        lambda objects: json.dumps(objects, indent=2, sort_keys=True),
        lambda objects: "INFO maps: " + json.dumps({"step": {}, "maps": objects}),
        lambda objects: json.dumps([{"tag": {"of": {}}} | each for each in objects]),
        lambda objects: json.dumps({"message": json.dumps(objects)}),
    ],
)
def test_every_object_of_an_array_is_read(dump):
    assert read(dump([GOOD._asdict(), OTHER._asdict()])) == ([GOOD, OTHER], 0)


def test_an_array_may_be_longer_than_a_block():
    many = [GOOD._replace(address=16 * n) for n in range(4000)]
    assert read(json.dumps([each._asdict() for each in many])) == (many, 0)


def test_too_many_descriptors_are_refused(monkeypatch):
    monkeypatch.setattr(collecting, "MAX_DISTINCT", 1)
    with pytest.raises(BadInput, match="split the file"):
        read(cutlass(), cutlass(OTHER))

"""The file of recorded launches."""

import json
import struct

import pytest
from conftest import ROOT
from hypothesis import given, settings
from hypothesis import strategies as st

from hazardbook.errors import BadInput
from hazardbook.launches import (
    KnownArgument,
    KnownLaunch,
    KnownPointer,
    read_launches,
    write_launches,
)

SCAN = KnownLaunch(
    "recorded",
    "train.py:40",
    (4, 1, 1),
    (32, 8, 1),
    0,
    (
        KnownArgument(bytes(8), (KnownPointer(0, 1, 16),)),
        KnownArgument(struct.pack("<i", -20)),
        KnownArgument(struct.pack("<f", 0.1)),
        None,
        KnownArgument(struct.pack("<iiq", 1, 2, 0), (KnownPointer(8, 0),)),
    ),
    (1024, 2**33),
)


def test_launches_come_back_as_they_were_written(tmp_path):
    launches = {"_Z4scanPfi": [SCAN, KnownLaunch("recorded")], 'odd "name"': []}
    write_launches(tmp_path / "launches.json", launches)
    assert read_launches(tmp_path / "launches.json") == launches
    write_launches(tmp_path / "launches.json", {})
    assert read_launches(tmp_path / "launches.json") == {}


def test_a_person_can_read_the_arguments(tmp_path):
    write_launches(path := tmp_path / "launches.json", {"scan": [SCAN]})
    assert json.loads(path.read_text())["kernels"]["scan"][0]["arguments"] == [
        {"buffer": 1, "offset": 16},
        {"int32": -20},
        {"float32": 0.1},
        None,
        {
            "bytes": "01000000 02000000 00000000 00000000",
            "pointers": [{"at": 8, "buffer": 0, "offset": 0}],
        },
    ]


FLOATS = st.floats(width=32).map(struct.Struct("<f").pack) | st.floats().map(
    struct.Struct("<d").pack
)


@settings(max_examples=20, deadline=None)
@given(st.lists(st.binary(max_size=9) | FLOATS, min_size=1))
def test_any_bytes_survive(tmp_path_factory, values):
    path = tmp_path_factory.mktemp("launches") / "launches.json"
    launches = {"k": [KnownLaunch("recorded", arguments=tuple(map(KnownArgument, values)))]}
    write_launches(path, launches)
    assert read_launches(path) == launches


def one(launch):
    return json.dumps({"format": 1, "kernels": {"scan": [launch]}})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_person_can_write_a_short_launch(tmp_path, encoding):
    text = one({"block": 64, "grid": None, "arguments": [None, {"uint8": 200}]})
    (path := tmp_path / "launches.json").write_text(text, encoding)
    launch = KnownLaunch("recorded", block=(64, 1, 1), arguments=(None, KnownArgument(b"\xc8")))
    assert read_launches(path) == {"scan": [launch]}


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "not JSON: Expecting value: line 1"),
        ("[" * 10**6, "not JSON"),
        ('{"findings": []}', 'starts with {"format": 1'),
        ('{"format": 2}', "its format is 2, and this version of hazardbook reads 1"),
        ('{"format": 1}', '"kernels" must be like'),
        ('{"format": 1, "kernels": {"k": [], "k": []}}', '"k" is given twice'),
        ('{"format": 1, "kernels": {"k": {}}}', "kernel k: expected a list"),
        (one({"blocks": 4}), 'kernel scan: launch 1: there is no key "blocks"'),
        (one({"block": "32x8"}), '"block" must be like 256'),
        (one({"grid": [1, 1, 1, 1]}), '"grid" must be like 256'),
        (one({"shared": -1}), '"shared" must be a whole number, not -1'),
        (one({"shared": True}), '"shared" must be a whole number, not true'),
        (one({"buffers": [4, 0.5]}), "buffer 1: its size must be a whole number"),
        (one({"arguments": [None, 20]}), 'argument 2: expected something like {"int32": 20}'),
        (one({"arguments": [{"int8": 200}]}), "200 is not a number that int8 can hold"),
        (one({"arguments": [{"int32": 0.5}]}), "0.5 is not a number that int32 can hold"),
        (one({"arguments": [{"float32": 1e300}]}), "that float32 can hold"),
        (one({"arguments": [{"buffer": 0}]}), 'there is no buffer 0: "buffers" lists 0'),
        (one({"arguments": [{"bytes": "0"}]}), "pairs of hexadecimal digits"),
        (
            one({"buffers": [4], "arguments": [{"bytes": "00", "pointers": [{"buffer": 0}]}]}),
            "pointer 1: a pointer at byte 0 does not fit in 1 bytes",
        ),
    ],
    ids=lambda value: value[:30],
)
def test_a_bad_file_is_refused_with_the_place_of_its_fault(tmp_path, text, complaint):
    (path := tmp_path / "launches.json").write_text(text)
    with pytest.raises(BadInput) as refusal:
        read_launches(path)
    assert str(refusal.value).startswith(str(path)) and complaint in str(refusal.value)


def test_the_manuals_example_can_be_read(tmp_path):
    example = (ROOT / "docs/launches.md").read_text().partition("```json")[2].partition("```")[0]
    (path := tmp_path / "launches.json").write_text(example)
    [[launch]] = read_launches(path).values()
    assert launch.block == (256, 1, 1) and [len(a.value) for a in launch.arguments] == [8, 8, 4, 4]


def test_a_missing_file_is_refused(tmp_path):
    with pytest.raises(BadInput, match="there is no file of launches"):
        read_launches(tmp_path / "none.json")

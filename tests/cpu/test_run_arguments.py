"""The syntax of `--args`, and the contents of the buffers that it asks for."""

from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hazardbook.check.launches.argument_syntax import BufferRequest, RandomFill, parse_arguments
from hazardbook.check.launches.source_types import TYPES
from hazardbook.cpu import buffers
from hazardbook.emulator.memory import AddressSpace
from hazardbook.errors import BadInput

SPACES = st.sampled_from(["", " ", "\t", "\n  "])
FILLS = {"iota": "iota", "1": 1, "random(2)": RandomFill(0, 2), "{0, 1}": [0, 1]}


@st.composite
def buffer_items(draw):
    name, length = draw(st.sampled_from(sorted(TYPES))), draw(st.integers(2, 2**40))
    fill, gap = draw(st.sampled_from(sorted(FILLS))), draw(SPACES)
    text = f"{name}{gap}[{gap}{length}]{gap}={gap}{fill}"
    return text, BufferRequest(FILLS[fill], TYPES[name], (length,))


def joined(items, gap):
    return f"{gap},{gap}".join(text for text, _ in items), tuple(value for _, value in items)


# Each is a text, and what it means.
ITEMS = st.recursive(
    st.one_of(
        st.integers(-(2**64), 2**64).flatmap(lambda n: st.sampled_from([(str(n), n), (hex(n), n)])),
        st.floats(allow_nan=False).map(lambda x: (repr(x), x)),
        st.sampled_from([("null", None), ("true", 1), ("0.5f", 0.5), ("16u", 16)]),
        st.just(('"a, [b].npy"', BufferRequest(Path("a, [b].npy")))),
        buffer_items(),
    ),
    lambda inner: st.builds(joined, st.lists(inner, max_size=4), SPACES).map(
        lambda pair: (f"{{{pair[0]}}}", pair[1])
    ),
    max_leaves=8,
)
PIECES = [*'[]{}(),=*"-.x 019\0', "int", "half", "float4", "random", "iota", "nan", "1e999", ".npy"]


def made(text, seed=0):
    memory = AddressSpace("global")
    buffer = buffers.RequestedBuffer(parse_arguments(text)[0], memory, (seed, 0))
    return buffer, memory.nearest(buffer.argument.address)


def contents(text, seed=0):
    buffer, placed = made(text, seed)
    placed.prepare()
    return buffer.argument.element.values(placed.data.view(buffer.argument.element.dtype))


@given(st.builds(joined, st.lists(ITEMS, max_size=5), SPACES))
def test_what_is_written_is_read_back(pair):
    assert repr(parse_arguments(pair[0])) == repr(pair[1])


@given(
    st.sampled_from(["", "int[", "half[3]=", "uchar[4]=random("]),
    st.lists(st.sampled_from(PIECES), max_size=8).map("".join) | st.text(),
)
def test_any_text_is_read_or_refused_in_words(start, rest):
    with suppress(BadInput):
        assert isinstance(parse_arguments(start + rest), tuple)


@pytest.mark.parametrize(
    "text",
    [
        *("float[-1]", "float[1.5]", "float[]", "real[4]", "float[4", "float[4]]", "1,,2", "n"),
        *("uchar[4]=256", "int[4]=0.5", "half[4]=1e9", "int[4]=random(3,3)", "int[1]={1,2}"),
        *("int[4]=", "1e999", "{" * 99 + "}" * 99, "int[4]=null", "(1]", "float[4]=random(x)"),
    ],
)
def test_a_mistake_is_refused(text):
    with pytest.raises(BadInput):
        parse_arguments(text)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("int[3]", [0, 0, 0]),
        ("unsigned long long[2]=0xFFFFFFFFFFFFFFFF", [2**64 - 1] * 2),
        ("short[2*2]=iota", [0, 1, 2, 3]),
        ("float2[2]={1,-2}", [1, -2, 1, -2]),
        ("char[]={-1,2,3}", [-1, 2, 3]),
        ("bfloat16[]={1.00390625,1.01171875}", [1, 1.015625]),  # ties go to the even neighbour
        ("double[0]", []),
    ],
)
def test_fills(text, expected):
    assert contents(text).tolist() == expected


@pytest.mark.parametrize("type", ["half", "bfloat16", "float", "double"])
def test_floats_start_random_below_one_and_repeat_from_the_seed(type):
    values = contents(f"{type}[20000]")
    assert 0 <= values.min() < 0.01 and 0.99 < values.max() < 1
    assert (values == contents(f"{type}[20000]")).all()
    assert (values != contents(f"{type}[20000]", seed=1)).mean() > 0.9


def test_random_integers_cover_their_range():
    assert set(contents("char[500]=random(-2,3)")) == {-2, -1, 0, 1, 2}
    assert len(set(contents("uchar[9000]=random"))) == 256
    assert contents("long[99]=random").min() < -(2**60)


@pytest.mark.parametrize(
    "text", ["half[{}]", "long[{}]=random", "int[{}]=iota", "int[{}]={{1,2,3}}"]
)
def test_a_huge_buffer_is_filled_only_where_it_is_used_and_with_the_same_values(text):
    small, (_, huge) = made(text.format(9000))[1], made(text.format(2**32))
    huge.prepare(np.array([4096 * 2, 4096 * 3 + 5]))
    assert (huge.data[8192:16384] == small.data[8192:16384]).all()
    assert small.data[:8192].any() and not huge.data[:8192].any()


def test_a_file_is_converted_only_if_its_values_survive(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("a.npy", np.array([1.0, 300.0]))
    assert contents("short[]=a.npy").tolist() == [1, 300]
    made("bfloat16[2]=a.npy")[0].save(Path("b.npy"))
    assert np.load("b.npy").tolist() == [1, 300]
    np.save("objects.npy", np.array([{}]))
    Path("short.npy").write_bytes(Path("a.npy").read_bytes()[:-1])
    for text in ("uchar[]=a.npy", "short[3]=a.npy", "objects.npy", "short.npy"):
        with pytest.raises(BadInput, match=r"\.npy"):
            made(text)

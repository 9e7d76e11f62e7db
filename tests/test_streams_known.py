"""Reading a launch's accesses from its arguments, with a stand-in for the driver."""

import ctypes
import itertools
from unittest.mock import patch

from hypothesis import given
from hypothesis import strategies as st

from hazardbook.streams.capture import driver
from hazardbook.streams.capture.cupti import CallbackData
from hazardbook.streams.capture.known import SMALL, Known
from hazardbook.streams.capture.pointers import Pointers

X = 2**40
addresses = st.sampled_from([X, X + 4, X + 512])
scalars = st.tuples(addresses, st.just(1))
vectors = st.builds(
    lambda address, count, stride: (address, count, count, stride),
    addresses,
    st.sampled_from([0, 1, 2, 100, SMALL // 4, SMALL // 4 + 1]),
    st.sampled_from([4, 4, 4, 8, 0, -4]),
)


def both_ways(kernel, arrays):
    words = [(ctypes.c_int64 * len(each))(*each) for each in arrays]
    listed = (ctypes.c_void_p * len(words))(*map(ctypes.addressof, words))
    arguments = (ctypes.c_uint64 * 8)(1, 0, 0, 0, 0, 0, ctypes.addressof(listed))
    data, sizes = CallbackData(0, b"", arguments, None, kernel), list(map(ctypes.sizeof, words))
    with patch.multiple(
        driver,
        parameters=lambda _: list(zip(itertools.accumulate([0, *sizes]), sizes, strict=False)),
        home=lambda _: driver.Home(X, 0, False),
    ):
        known = Known(Pointers())
        return known.accesses("cuLaunchKernel", data), known._of_pointers("cuLaunchKernel", data)


@given(
    st.sampled_from([b"cupy_add__f", b"cupy_divmod__i", b"cupy_take", b"cupy_sum"]),
    st.lists(scalars | vectors, min_size=1, max_size=3),
)
def test_the_short_cut_agrees_with_the_long_way(kernel, arrays):
    short, long = both_ways(kernel, arrays)
    assert short == long


def test_an_update_in_place_is_one_write():
    x, y = (X, 100, 100, 4), (X + 512, 1)
    read, write = both_ways(b"cupy_add__f", [x, y, x])[0]
    assert (read.start, read.end, read.writes) == (X + 512, X + 513, False)
    assert (write.start, write.end, write.writes) == (X, X + 397, True)

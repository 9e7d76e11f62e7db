"""The places of NumPy arrays in the emulated GPU's memory, and waiting for a library's import."""

import gc
import importlib
import sys

import numpy as np
import pytest

from hazardbook.cpu import Emulation
from hazardbook.errors import BadInput
from hazardbook.imports import when_imported


@pytest.fixture
def gpu():
    return Emulation()


def test_views_of_a_device_array_lie_in_its_allocation_until_it_is_freed(gpu):
    array = np.arange(12, dtype=np.int32)
    row = array.reshape(3, 4)[1]
    window = np.lib.stride_tricks.sliding_window_view(array, 2)[2:]
    start = gpu.arrays.address(array)
    assert [gpu.arrays.address(view) - start for view in (row, window)] == [16, 8]
    assert gpu.device.memory.nearest(start).size == 48
    del array, row, window
    gc.collect()
    assert not gpu.device.memory.buffers


def test_a_view_of_an_address_is_the_same_memory(gpu):
    buffer = gpu.device.memory.allocate(16)
    interface = {"data": (buffer.start + 4, False), "shape": (3,), "typestr": "<i4"}
    view = gpu.arrays.view(interface)
    view[:] = 1, 2, 3
    assert buffer.elements(4).tolist() == [0, 1, 2, 3]
    assert gpu.arrays.address(view[1:]) == buffer.start + 8
    with pytest.raises(BadInput, match="does not fit"):
        gpu.arrays.view(interface | {"shape": (4,)})


def test_lent_slices_are_allocations_of_their_own_unless_they_overlap(gpu):
    array, memory = np.zeros(100, np.float32), gpu.device.memory
    with gpu.arrays.lent([array[:10], array[10:30], array[:10]]) as (first, second, again):
        assert first == again
        assert [memory.nearest(each).size for each in (first, second)] == [40, 80]
    with gpu.arrays.lent([array[5:20], array[1:10]]) as (first, second):
        assert (first - second, second % 256) == (16, 4)
    assert not memory.buffers


def test_a_read_only_array_is_never_written(gpu):
    array = np.frombuffer(bytes(8), np.uint8)
    with pytest.raises(BadInput, match="read-only"), gpu.arrays.lent([array]) as (address,):
        gpu.device.memory.nearest(address).data[0] = 1
    assert not array.any()


def test_an_action_waits_for_the_import(tmp_path, monkeypatch):
    (tmp_path / "awaited_library.py").write_text("ready = True")
    monkeypatch.syspath_prepend(tmp_path)
    seen, finders = [], list(sys.meta_path)
    with when_imported(
        "awaited_library", lambda: seen.append(sys.modules["awaited_library"].ready)
    ):
        assert not seen
        importlib.import_module("awaited_library")
    del sys.modules["awaited_library"]
    assert (seen, sys.meta_path) == ([True], finders)

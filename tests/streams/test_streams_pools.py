"""The hooks into the memory pools, with stand-ins for PyTorch's pool and for CuPy's memory."""

import sys
import threading
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hazardbook.streams.capture import pools, pytorch
from hazardbook.streams.capture.records import RecordKind

ALLOCATE, FREE = RecordKind.POOL_ALLOCATE, RecordKind.POOL_FREE


class TorchPool:
    """As much of `torch.cuda` as the hook uses."""

    class CUDAGraph:
        def capture_end(self): ...

    def __init__(self):
        self.live, self.blocks, self.bytes, self.snapshots, self.backend = {}, 0, 0, 0, "native"

    def allocate(self, address, size):
        self.live[address], self.blocks, self.bytes = size, self.blocks + 1, self.bytes + size

    def memory_stats_as_nested_dict(self, _device):
        totals = {"allocation": self.blocks, "allocated_bytes": self.bytes}
        return {name: {"all": {"allocated": total}} for name, total in totals.items()}

    def memory_snapshot(self):
        self.snapshots += 1
        blocks = [
            {"address": a, "size": n, "state": "active_allocated"} for a, n in self.live.items()
        ]
        return [{"blocks": blocks}]

    def get_allocator_backend(self):
        return self.backend

    def is_initialized(self):
        return True

    def current_device(self):
        return 0


def hearing(patch, cuda, version="2.11.0+cu130"):
    torch = SimpleNamespace(cuda=cuda, __version__=version, version=SimpleNamespace(cuda="13.0"))
    patch.setitem(sys.modules, "torch", torch)
    patch.setattr(pytorch, "_register_callbacks", lambda: None)
    heard, unknown = [], []
    return (
        heard,
        unknown,
        pytorch.hearing_pools(lambda *b: heard.append(b[:3]), unknown.append, False),
    )


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(1, 99)), max_size=30))
def test_each_block_gets_its_own_size_however_the_threads_interleave(steps):
    """A thread allocates in one step, and its callback comes in the thread's next step."""
    cuda, waiting, expected = TorchPool(), {}, []
    with pytest.MonkeyPatch.context() as patch:
        heard, _, listening = hearing(patch, cuda)
        with listening:
            for address, (thread, size) in enumerate(steps, 1):
                if block := waiting.pop(thread, None):
                    pytorch._listening[0].allocated(block[0])
                    expected.append((ALLOCATE, *block))
                else:
                    cuda.allocate(*waiting.setdefault(thread, (address, size)))
    assert heard == expected


def test_one_thread_needs_no_snapshots_and_an_older_blocks_free_has_its_size(monkeypatch):
    (cuda := TorchPool()).allocate(1, 512)
    heard, _, listening = hearing(monkeypatch, cuda)
    with listening:
        for address in range(2, 50):
            cuda.allocate(address, 1024)
            pytorch._listening[0].allocated(address)
        pytorch._listening[0].freed(1)
    assert (heard[-1], cuda.snapshots, pytorch._listening) == ((FREE, 1, 512), 2, [])


@pytest.mark.parametrize(
    ("version", "change", "said"),
    [
        ("2.14.1", {}, []),
        ("2.3.1", {}, ["PyTorch 2.3.1"]),
        ("3.0.0a0", {}, ["PyTorch 3.0.0a0"]),
        ("2.99.0", {"memory_stats_as_nested_dict": lambda _: {}}, ["PyTorch 2.99.0"]),
        ("2.14.1", {"backend": "pluggable"}, ["PyTorch with a pluggable allocator"]),
    ],
)
def test_a_pool_that_is_not_understood_is_named_and_no_size_is_guessed(
    monkeypatch, version, change, said
):
    vars(cuda := TorchPool()).update(change)
    heard, unknown, listening = hearing(monkeypatch, cuda, version)
    with listening:
        cuda.allocate(1, 512)
        for pool in pytorch._listening:
            pool.allocated(1)
    assert (unknown, heard) == (said, [] if said else [(ALLOCATE, 1, 512)])


def test_a_library_is_hooked_once_it_has_been_imported(tmp_path, monkeypatch):
    (tmp_path / "imported_late.py").write_text("is_whole = True")
    monkeypatch.syspath_prepend(tmp_path)
    seen = []
    with pools._once_imported(
        "imported_late", lambda: seen.append(sys.modules["imported_late"].is_whole)
    ):
        assert not seen
        __import__("imported_late")
    del sys.modules["imported_late"]
    assert seen == [True]


@pytest.mark.slow
def test_cupys_hook_is_set_on_new_threads_and_its_pinned_pool_is_heard(monkeypatch):
    cuda, heard = pytest.importorskip("cupy").cuda, []
    monkeypatch.setattr(pools, "_reporter", lambda _: lambda *block: heard.append(block[:3]))
    monkeypatch.setattr(pools.native, "recorder", Mock())
    monkeypatch.setattr(
        pools, "_method", lambda kind: lambda **b: heard.append((kind, b["mem_ptr"], b["mem_size"]))
    )
    memory = Mock(ptr=4096, size=512)
    pinned = cuda.PinnedMemoryPool(lambda _: SimpleNamespace(mem=memory))

    def allocate():
        for hook in cuda.memory_hook.get_memory_hooks().values():
            hook.malloc_postprocess(mem_ptr=8192, mem_size=1024, size=1000)

    with pools._hearing_cupy(filling=False):
        pinned.malloc(8)
        (thread := threading.Thread(target=allocate)).start()
        thread.join()
    pinned.malloc(8)
    allocate()
    assert heard == [(ALLOCATE, 4096, 512), (FREE, 4096, 512), (ALLOCATE, 8192, 1024)]

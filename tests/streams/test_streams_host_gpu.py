"""The host's side of a race on a GPU: system calls on pinned memory, and what is not watched."""

import ctypes
import importlib
import os
import re
import socket
import subprocess
import sys
import termios
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from test_streams_data import kinds

from hazardbook import streams

pytestmark = pytest.mark.gpu
SIZE = 3 * 4096
STARTS_THE_DRIVER = "import ctypes; assert not ctypes.CDLL('libcuda.so.1').cuInit(0)"


def in_cupy():
    """Pinned bytes, and functions that queue a copy from or to their first four, and that wait."""
    cupy = pytest.importorskip("cupy")
    host = np.frombuffer(cupy.cuda.alloc_pinned_memory(SIZE), "B", SIZE)
    x, stream = cupy.zeros(4, "B"), cupy.cuda.Stream.null
    download = lambda: x.get(out=host[:4], blocking=False)  # noqa: E731
    return host, lambda: x.set(host[:4], stream), download, stream.synchronize


def in_pytorch():
    torch = pytest.importorskip("torch")
    host = torch.zeros(SIZE, dtype=torch.uint8).pin_memory()
    x, first = host[:4].cuda(), host[:4]
    return host.numpy(), lambda: x.copy_(first, True), lambda: first.copy_(x, True), x.cpu


def in_numba():
    cuda = pytest.importorskip("numba.cuda")
    host, x, stream = cuda.pinned_array(SIZE, "B"), cuda.device_array(4, "B"), cuda.stream()
    upload = lambda: x.copy_to_device(host[:4], stream)  # noqa: E731
    return host, upload, lambda: x.copy_to_host(host[:4], stream), stream.synchronize


def reasons(seen):
    return {each.reason.name for each in seen.unchecked}


@pytest.mark.parametrize("library", [in_cupy, in_pytorch, in_numba])
@pytest.mark.parametrize(("start", "races"), [(4, 0), (0, 4)], ids=["beside", "racing"])
def test_system_calls_on_the_page_of_a_queued_copy(library, start, races, tmp_path):
    host, upload, download, wait = library()
    view, (near, far) = host[start:], socket.socketpair()
    with open(tmp_path / "file", "w+b", buffering=0) as file, near, far, streams.trace() as seen:
        for queue, system_call in [
            (download, lambda: file.write(view)),
            (upload, lambda: file.seek(0) + file.readinto(view)),
            (download, lambda: near.send(view)),
            (upload, lambda: far.recv_into(view, 0, socket.MSG_WAITALL)),
        ]:
            queue()
            assert system_call() == len(view)
            wait()
    assert len({h.later.line for h in seen.hazards if h.later.file == __file__}) == races, seen
    assert seen.failed == bool(races), seen


@pytest.mark.parametrize("library", [in_cupy, in_pytorch, in_numba])
def test_four_bytes_are_still_watched_after_a_file_is_read_beside_them(library):
    host, upload, download, wait = library()
    with open("/dev/zero", "rb", buffering=0) as zeros, streams.trace() as seen:
        for queue, touch in [
            (upload, lambda: host[:4].fill(1)),
            (download, lambda: host[0]),
        ]:
            queue()
            assert zeros.readinto(host[4:]) == SIZE - 4
            touch()
            wait()
    assert len({h.later.line for h in seen.hazards if h.later.file == __file__}) == 2, seen


@pytest.mark.parametrize("library", ["cupy", "torch"])
def test_programs_with_pinned_memory_or_graphs_leave_nothing_unchecked(library):
    pytest.importorskip(library)
    programs, found = importlib.import_module(f"traces.{library}_programs").PROGRAMS, {}
    chosen = re.compile("the host re|pinned source|slots|file|sound: a graph('s|$)")
    for title in filter(chosen.search, programs):
        with streams.trace() as seen:
            programs[title]()
        found[title] = kinds(seen), seen.failed
    expected = {title: (title.partition(":")[0], not title.startswith("sound")) for title in found}
    assert found and found == expected


def test_a_copy_ahead_of_a_host_function_is_unchecked():
    host, _, download, wait = in_cupy()
    function = ctypes.cast(ctypes.CDLL(None).getpid, ctypes.c_void_p)  # it needs no GIL
    with streams.trace() as seen:
        download()
        assert not ctypes.CDLL("libcuda.so.1").cuLaunchHostFunc(None, function, None)
        wait()
        host.sum()
    assert (seen.found, reasons(seen)) == (False, {"HOST_FUNCTION"}), seen


def test_jaxs_own_host_functions_leave_nothing_unchecked():
    pytest.importorskip("jax")
    from traces.jax_programs import loop

    with streams.trace() as seen:
        loop()
    assert seen.work and not reasons(seen), seen


def test_cupy_is_unchecked_on_an_older_thread_only():
    cupy = pytest.importorskip("cupy")
    with ThreadPoolExecutor(1) as older, ThreadPoolExecutor(1) as newer:
        older.submit(cupy.ones, 4).result()
        with streams.trace() as seen:
            newer.submit(cupy.ones, 4).result()
            assert not seen.failed, seen
            older.submit(cupy.ones, 4).result()
    assert reasons(seen) == {"THREAD"}, seen


def test_only_the_child_that_cannot_be_entered_is_unchecked():
    _, upload, _, wait = in_cupy()
    own = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}  # as torch.compile gives it
    with streams.trace() as seen:
        upload(), wait()
        subprocess.run(["sh", "-c", "true"], env={}, check=True)
        subprocess.run([sys.executable, "-c", ""], env=own, check=True)
        subprocess.run([sys.executable, "-I", "-c", ""], check=True)
        subprocess.run([sys.executable, "-c", STARTS_THE_DRIVER], env=own, check=True)
        assert not seen.failed, seen
        subprocess.run(["timeout", "60", sys.executable, "-I", "-c", STARTS_THE_DRIVER], check=True)
        outliving = os.environ.copy()
    assert reasons(seen) == {"PROCESS"}, seen
    subprocess.run([sys.executable, "-I", "-c", STARTS_THE_DRIVER], env=outliving, check=True)


def test_the_edges_of_a_large_slice_are_watched():
    torch = pytest.importorskip("torch")
    host, x = torch.zeros(2, 10_000).pin_memory(), torch.ones(10_000, device="cuda")
    values = host.numpy()
    with streams.trace() as seen:
        host[1].copy_(x, non_blocking=True)
        values[0].sum()
        torch.cuda.synchronize()
        assert not seen.failed, seen
        host[1].copy_(x, non_blocking=True)
        values[0].sum()
        values[1, 0]
    assert kinds(seen) == "race", seen


def test_an_ioctl_can_write_beside_a_queued_copy():
    host, upload, _, wait = in_cupy()
    (near, far), count = socket.socketpair(), host[4:8].view("i")
    with near, far, streams.trace() as seen:
        far.send(b"abc")
        upload()
        address = ctypes.c_void_p(count.ctypes.data)
        assert ctypes.CDLL(None).ioctl(near.fileno(), termios.FIONREAD, address) == 0
        wait()
    assert (count[0], reasons(seen)) == (3, {"SHARED_PAGE"}), seen

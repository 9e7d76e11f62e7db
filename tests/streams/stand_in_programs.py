"""Programs for the stand-in driver. Run as a script, it traces each and prints the reports as JSON.

A program's name starts with its answer: a kind of hazard, `sound`, or `unknown` for status 2.
"""

import ctypes
import fcntl
import json
import os
import pickle
import shlex
import shutil
import socket
import struct
import subprocess
import sys
import tempfile
import termios
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from stand_in import *  # noqa: F403

from hazardbook import streams
from hazardbook.streams.capture import native
from hazardbook.streams.capture.records import RecordKind

# ruff: noqa: F405
EVENT = 0x901


def pool(kind, address, size=PAGE):
    native.recorder().pool_block(RecordKind[f"POOL_{kind}"], address, size, 0)


def call_through(libraries, name, *slots):
    """A successful call to the driver, which is made through libraries of these names."""
    with tempfile.TemporaryDirectory() as folder:
        copies = [
            shutil.copy(Path(os.environ["STAND_IN"], "link.so"), f"{folder}/{n}.so")
            for n in libraries
        ]
        functions = [ctypes.CDLL(each).link for each in copies] + [driver.through]
    first, *rest = (ctypes.cast(each, ctypes.c_void_p).value for each in functions)
    run = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(first)
    run(words(*rest, 0), prepared(name, *slots)[1])


def query_through(*libraries):
    call_through(libraries, "cuEventQuery", EVENT)


# ---- Streams


def race_two_kernels_write_one_array():
    writer(A, x := allocate())
    writer(B, x)


def sound_two_kernels_read_one_array():
    reader(A, x := allocate())
    reader(B, x)


def sound_kernels_write_neighbouring_blocks():
    x = allocate(2 * PAGE)
    pool("ALLOCATE", x), pool("ALLOCATE", x + PAGE)
    reader(A, x)
    writer(B, x + PAGE)


def sound_chunks_of_one_array():
    chunk, x = Kernel("chunk", lambda x, n: change(x + n * MIB, MIB)), allocate(2 * MIB)
    chunk(A, x, 0)
    chunk(B, x, 1)


def race_a_write_of_the_same_values():
    fill, x = Kernel("fill", lambda x: ctypes.memset(x, 7, PAGE)), allocate()
    fill(A, x)
    synchronize(A)
    fill(A, x)
    reader(B, x)


def _ufuncs(name, *launches):
    x = allocate(4 * PAGE)
    ufunc = Kernel(name, lambda *_: None, [32, 32, 32])  # so checksums would show nothing
    for stream, arrays in zip((A, B), launches, strict=True):
        ufunc(stream, *((x + n * PAGE, 512, 512, 8) for n in arrays))


def race_a_ufuncs_output_is_known_by_its_name():
    _ufuncs("cupy_add__float64", (0, 1, 2), (2, 1, 3))


def sound_ufuncs_share_their_inputs():
    _ufuncs("cupy_add__float64", (0, 1, 2), (0, 1, 3))


def race_a_ufunc_with_two_outputs():
    _ufuncs("cupy_divmod__int64", (0, 1, 2), (0, 1, 3))


def sound_another_kernel_of_cupys_needs_checksums():
    _ufuncs("cupy_copy_where__int8", (0, 1, 2), (2, 1, 3))


def unknown_columns_of_a_matrix():
    ufunc, x = Kernel("cupy_sqrt__f", lambda *_: None, [48]), allocate()
    ufunc(A, (x, 16, 4, 4, 64, 8))
    ufunc(B, (x + 32, 16, 4, 4, 64, 8))


def race_a_view_that_runs_backwards():
    ufunc, x = Kernel("cupy_sqrt__f", lambda *_: None, [32]), allocate()
    ufunc(A, (x + 80, 11, 11, -8))
    ufunc(B, (x, 11, 11, 8))


def race_four_pointers_are_not_a_cupy_array():
    x, y = allocate(), allocate()
    Kernel("four", lambda _: None, [32])(A, (allocate(), x, x, y))
    writer(B, y)


def _concatenate_beside_a_writer(slot):
    """Three arrays are joined. The rest of the kernel's table is left over from the stack."""
    name = "_ZN2at6native19CatArrayBatchedCopyIfEEvPT_NS0_25CatArrInputTensorMetadataIS2_EE"
    table = (*(allocate() for _ in range(5)), *[0] * 59)
    cat = Kernel(name, lambda out, _: change(out), [8, 512])
    cat(A, allocate(), table, grid=1 | 3 << 32)
    writer(B, table[slot])


def race_on_the_last_input_of_torch_cat():
    _concatenate_beside_a_writer(2)


def sound_an_old_pointer_in_the_table_of_torch_cat():
    _concatenate_beside_a_writer(3)


def unknown_a_driver_before_12_4():
    variable("has_no_parameters").value = 1
    race_two_kernels_write_one_array()
    variable("has_no_parameters").value = 0


def unknown_a_stream_that_never_finishes():
    writer(BUSY, x := allocate())
    writer(B, x)


def unknown_a_batched_copy():
    call("cuMemcpyBatchAsync", *[0] * 8, A)


def unknown_no_work_at_all():
    allocate()


def sound_a_call_that_failed():
    writer(A, x := allocate())
    call("cuMemsetD8Async", x, 0, PAGE, B, status=1)


def race_on_a_thread_while_another_keeps_the_gil():
    writer(A, x := allocate())
    _, heard = prepared("cuMemsetD8Async", x, 0, PAGE, B)
    ctypes.PyDLL("libcuda.so.1").hear_on_another_thread(heard)


def _between_two_writers(action, first=A):
    writer(first, x := allocate())
    action(x)
    writer(B, x)


def _polled(*libraries):
    _between_two_writers(lambda _: (call("cuEventRecord", EVENT, A), query_through(*libraries)))


def sound_a_polled_event():
    _polled("libmine")


def sound_polled_through_torch_event():
    _polled("libtorch_python", "libc10_cuda", "libcudart")


def race_polled_by_pytorchs_pool():
    _polled("libtorch_python", "libtorch_cpu", "libtorch_cuda", "libc10_cuda", "libcudart")


def race_an_asynchronous_copy_to_pageable_memory():
    _between_two_writers(lambda x: copy(A, reserve(PAGE), x))


def sound_a_synchronous_copy_to_pageable_memory():
    _between_two_writers(lambda x: call("cuMemcpy", reserve(PAGE), x, PAGE), LEGACY)


def sound_a_free_waits():
    _between_two_writers(lambda _: free(allocate()))


def _mapped_in_parts():
    start = reserve(8 * MIB)
    for part in range(3):
        make_known(start + part * MIB, MIB, reservation=(start, 8 * MIB))
    return start


def race_past_the_first_mapping():
    pool("ALLOCATE", x := _mapped_in_parts(), 3 * MIB)
    Kernel("whole", lambda x: change(x, 3 * MIB))(A, x)
    copy(B, allocate(), x + 2 * MIB)


def race_past_the_first_mapping_with_no_pool():
    Kernel("whole", lambda x: change(x, 3 * MIB))(A, x := _mapped_in_parts())
    copy(B, allocate(), x + 2 * MIB)


def _green(first):
    record = "cuGreenCtxRecordEvent", GREEN_CONTEXT, EVENT
    _between_two_writers(lambda _: (call(*record), call("cuStreamWaitEvent", B, EVENT)), first)


def sound_a_green_context_records_an_event():
    _green(GREEN)


def race_the_work_was_not_the_green_contexts():
    _green(A)


def sound_a_green_contexts_later_stream_waits():
    writer(A, x := allocate())
    call("cuEventRecord", EVENT, A)
    call("cuGreenCtxWaitEvent", GREEN_CONTEXT, EVENT)
    writer(OTHER_GREEN, x)


def _counted(awaited):
    x, flag = allocate(), allocate()
    call("cuStreamWriteValue32_v2", A, flag, 1)
    writer(A, x)
    call("cuStreamWriteValue32_v2", A, flag, 2)
    call("cuStreamWaitValue32_v2", B, flag, awaited)
    writer(B, x)


def sound_a_wait_for_a_value():
    _counted(2)


def race_a_wait_for_too_low_a_value():
    _counted(1)


def sound_a_flag_that_is_set_again():
    x, flag = allocate(), allocate()
    for _ in range(2):
        writer(A, x)
        call("cuStreamBatchMemOp_v2", A, 1, words(2, flag, 1, 0, 0, 0))
        call("cuStreamBatchMemOp_v2", B, 1, words(1, flag, 1, 1, 0, 0))
        writer(B, x)
        call("cuMemsetD8Async", flag, 0, 4, B)
        fence(B, A)


def unknown_a_kernel_sets_the_flag():
    flag = allocate()
    _between_two_writers(lambda _: (writer(A, flag), call("cuStreamWaitValue32_v2", B, flag, 1)))


def unknown_the_wait_is_queued_before_the_write():
    x, flag = allocate(), allocate()
    call("cuStreamWaitValue32_v2", B, flag, 1)
    reader(B, x)
    writer(A, x)
    call("cuStreamWriteValue32_v2", A, flag, 1)


def _loaded(code):
    module = words(0)
    call(
        "cuModuleLoadData",
        words(module),
        ctypes.addressof(image := ctypes.create_string_buffer(code)),
    )
    image.value = b""
    return Kernel("next", lambda x: None, module=module)


def _overlapping(code):
    writer(A, x := allocate())
    launch_that_may_overlap(_loaded(code), A, x)


def overlap_a_kernel_with_no_wait():
    _overlapping(b".entry next() { ret; }")


def sound_a_kernel_that_waits():
    _overlapping(b".entry next() { griddepcontrol.wait; }")


# ---- The host


def race_the_host_refills_a_buffer():
    copy(A, allocate(), host := pinned())
    change(host)


def race_the_host_reads_too_early():
    copy(A, host := pinned(), allocate())
    read(host + 8)


def sound_the_host_reads_a_source():
    copy(A, allocate(), host := pinned())
    read(host)


def _bytes_at(address, size):
    return (ctypes.c_char * size).from_address(address)


def _is_open(address, size=PAGE):
    """Any system call could use these bytes, even one that the tracer does not see."""
    for line in Path("/proc/self/maps").read_text().splitlines():
        (start, end), rights = line.split()[0].split("-"), line.split()[1]
        if int(start, 16) < address + size and address < int(end, 16):
            assert rights.startswith("rw"), line


def _system_call(name, *arguments):
    numbers = {"read": (0, 63), "write": (1, 64), "io_setup": (206, 0), "io_submit": (209, 2)}
    number = numbers[name][os.uname().machine == "aarch64"]
    return ctypes.CDLL(None).syscall(*map(ctypes.c_long, (number, *arguments)))


def sound_each_wait_ends_the_watch():
    host, x = pinned(), allocate()
    for stream, wait in [
        (A, lambda: synchronize(A)),
        (A, lambda: call("cuCtxSynchronize")),
        (A, lambda: (call("cuEventRecord", EVENT, A), call("cuEventSynchronize", EVENT))),
        (A, lambda: (fence(A, B), synchronize(B))),
        (BLOCKING, lambda: synchronize(LEGACY)),
        (LEGACY, lambda: synchronize(BLOCKING)),
    ]:
        copy(stream, host, x)
        wait()
        _is_open(host)


def race_the_host_waits_for_another_stream():
    copy(A, host := pinned(), allocate())
    copy(B, pinned(), allocate())
    synchronize(B)
    read(host)


def race_the_event_was_recorded_before_the_copy():
    copy(A, pinned(), allocate())
    call("cuEventRecord", EVENT, A)
    copy(A, allocate(), host := pinned())
    call("cuEventSynchronize", EVENT)
    change(host)


def _two_slots():
    copy(A, first := pinned(), allocate(), 8)
    change(first + 64, 8)
    read(first + 64)
    return first


def sound_the_host_uses_the_rest_of_the_page():
    _two_slots()


def race_after_the_host_has_used_the_rest_of_the_page():
    read(_two_slots())


HALF = 3 * PAGE + 100


def sound_a_file_is_read_into_the_other_half():
    host, x = pinned(2 * HALF), allocate(HALF)
    with open("/dev/zero", "rb", buffering=0) as zeros, ThreadPoolExecutor(1) as reader:
        for busy, idle in [(host, host + HALF), (host + HALF, host)]:
            copy(A, x, busy, HALF)
            assert reader.submit(zeros.readinto, _bytes_at(idle, HALF)).result() == HALF
            synchronize(A)


def _busy_beside_a_half(touches):
    """The second half is a result, and the host reads the bytes before it on its first page."""
    copy(A, second := pinned(2 * HALF) + HALF, allocate(HALF), HALF)
    for n in range(touches):
        read(second - 1 - n % 100)
    return second


def sound_the_host_works_on_the_other_half_of_the_results():
    _busy_beside_a_half(1000)


def race_it_then_reads_one_byte_too_many():
    read(_busy_beside_a_half(1000))


def unknown_it_does_so_after_more_touches_than_are_followed():
    read(_busy_beside_a_half(5000))


@contextmanager
def _another_thread_receives(address):
    """That thread is blocked in a system call on these bytes for the length of the block."""
    near, far = socket.socketpair()
    with near, far, ThreadPoolExecutor(1) as reader:
        reader.submit(int).result()  # on a busy machine, a thread can be slow to start
        got = reader.submit(near.recv_into, _bytes_at(address, 8))
        time.sleep(0.1)
        yield
        far.send(bytes(8))
        assert got.result() == 8


def sound_one_half_is_copied_often_while_the_other_is_received():
    host, x = pinned(2 * HALF), allocate(HALF)
    with _another_thread_receives(host + HALF):
        for _ in range(100):
            change(host, HALF)
            copy(A, x, host, HALF)
            synchronize(A)


def unknown_the_last_byte_of_a_source_changes_while_the_other_half_is_received():
    copy(A, allocate(HALF), host := pinned(2 * HALF), HALF)
    with _another_thread_receives(host + HALF):
        call("cuEventRecord", EVENT, B)  # a call to the driver cannot close this page
        change(host + HALF - 1, 1)


def unknown_so_it_does_if_the_receiving_began_first():
    host = pinned(2 * HALF)
    with _another_thread_receives(host + HALF):
        copy(A, allocate(HALF), host, HALF)
        change(host + HALF - 1, 1)
        synchronize(A)


def unknown_the_last_byte_of_a_result_is_read_while_the_other_half_is_received():
    copy(A, host := pinned(2 * HALF), allocate(HALF), HALF)
    with _another_thread_receives(host + HALF):
        read(host + HALF - 1)


def unknown_another_thread_changes_a_source_while_the_first_receives_beside_it():
    copy(A, allocate(), host := pinned(), 8)
    near, far = socket.socketpair()
    with near, far, ThreadPoolExecutor(1) as other:
        other.submit(lambda: (time.sleep(0.2), change(host, 8), far.send(bytes(8))))
        assert near.recv_into(_bytes_at(host + 8, 8)) == 8


def race_the_host_reads_only_the_first_byte_of_a_half():
    copy(A, second := pinned(2 * HALF) + HALF, allocate(HALF), HALF)
    read(second)


def race_the_host_writes_only_the_last_byte_of_a_half():
    copy(A, allocate(HALF), first := pinned(2 * HALF), HALF)
    change(first + HALF - 1, 1)


def unknown_linux_reads_into_the_other_half_asynchronously():
    queue = ctypes.c_uint64()
    assert _system_call("io_setup", 1, ctypes.addressof(queue)) == 0
    copy(A, allocate(HALF), host := pinned(2 * HALF), HALF)
    with open(sys.executable, "rb") as file:
        request = words(0, 0, file.fileno() << 32, host + HALF, 4, 0, 0, 0)
        assert _system_call("io_submit", queue.value, 1, words(request)) == 1
    assert _bytes_at(host + HALF, 4).raw == b"\x7fELF"


def unknown_io_uring_may_fill_the_next_allocation():
    first = make_known(reserve(2 * HALF), HALF, PINNED)
    second = make_known(first + HALF, HALF, PINNED)
    with open(os.memfd_create("[io_uring]")):  # containers often forbid a real one
        for busy, idle in [(first, second), (second, first)]:
            copy(A, allocate(HALF), busy, HALF)
            _is_open(idle, HALF)
            synchronize(A)


def unknown_an_ioctl_writes_to_the_other_half():
    copy(A, allocate(HALF), host := pinned(2 * HALF), HALF)
    near, far = socket.socketpair()
    with near, far:
        far.send(b"abc")
        count = ctypes.c_int.from_address(host + HALF)
        assert ctypes.CDLL(None).ioctl(near.fileno(), termios.FIONREAD, ctypes.byref(count)) == 0
    assert count.value == 3


def unknown_an_ioctl_is_given_a_pointer_to_the_other_half():
    copy(A, allocate(HALF), host := pinned(2 * HALF), HALF)
    list_interfaces = 0x8912  # SIOCGIFCONF, whose argument is a size and an address
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, list_interfaces, struct.pack("iP", PAGE, host + HALF))
    assert b"lo\0" in _bytes_at(host + HALF, PAGE).raw


def race_an_ioctl_on_other_memory_leaves_the_page_watched():
    copy(A, allocate(HALF), first := pinned(2 * HALF), HALF)
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, termios.FIONREAD, bytes(4))
    change(first + HALF - 1, 1)


def unknown_posix_aio_may_use_the_rest_of_the_page():
    copy(A, allocate(), host := pinned(), 8)
    ctypes.CDLL("librt.so.1").lio_listio(0, None, 0, None)
    _is_open(host)


def race_a_whole_block_is_still_watched_beside_unseen_reads():
    copy(A, host := pinned(512), allocate(), 8)
    assert ctypes.CDLL(None).recvmmsg(-1, None, 0, 0, None) == -1
    read(host)


def unknown_registered_memory_shares_its_pages():
    start = reserve(3 * PAGE)
    host = make_known(start + 64, 2 * PAGE, PINNED, is_registered=True)
    copy(A, host, allocate(2 * PAGE), 2 * PAGE)
    _is_open(start, 64)


def sound_registered_memory_fills_its_pages():
    copy(A, make_known(reserve(PAGE), PAGE, PINNED, is_registered=True), allocate())


def _reads(view):
    """Each of these fills the view from a file or a socket, and returns how many bytes came."""
    import numpy as np  # it is first loaded during a trace

    size, (near, far) = len(view), socket.socketpair(type=socket.SOCK_DGRAM)
    libc = ctypes.CDLL("libc.so.6")
    libc.fdopen.restype = ctypes.c_void_p
    with open("/dev/zero", "rb", buffering=0) as zeros, near, far:
        file, stream = zeros.fileno(), ctypes.c_void_p(libc.fdopen(os.dup(zeros.fileno()), b"r"))
        libc.setbuf(stream, None)
        for _ in range(3):
            far.send(np.ones(size, "B"))
        yield lambda: zeros.readinto(view)
        yield lambda: os.readv(file, [bytearray(3), view]) - 3
        yield lambda: os.preadv(file, [view], 0)
        yield lambda: near.recv_into(view)
        yield lambda: near.recvfrom_into(view)[0]
        yield lambda: near.recvmsg_into([view])[0]
        yield lambda: libc.pread64(file, view, size, 0)
        yield lambda: 4 * libc.fread(view, 4, size // 4, stream)
        yield lambda: _system_call("read", file, ctypes.addressof(view), size)
        libc.fclose(stream)


def _writes(view):
    import numpy as np

    near, far = socket.socketpair(type=socket.SOCK_DGRAM)
    with tempfile.TemporaryFile(buffering=0) as file, near, far:
        yield lambda: file.write(view)
        yield lambda: os.pwrite(file.fileno(), view, 0)
        yield lambda: os.writev(file.fileno(), [b"abc", view]) - 3
        yield lambda: os.pwritev(file.fileno(), [view], 0)
        yield lambda: _system_call("write", file.fileno(), ctypes.addressof(view), len(view))
        yield lambda: near.send(view)
        yield lambda: near.sendmsg([view])
        yield lambda: np.frombuffer(view, "B").tofile(file) or len(view)


def _each_system_call(offset, size):
    """A copy of 8 bytes is queued, and each call uses so many bytes at an offset from those."""
    view, x = _bytes_at((host := pinned(3 * PAGE)) + offset, size), allocate()
    for calls, sides in [(_reads, (x, host)), (_reads, (host, x)), (_writes, (host, x))]:
        for system_call in calls(view):
            copy(A, *sides, 8)
            assert system_call() == size
            synchronize(A)


def sound_system_calls_use_the_rest_of_the_page():
    _each_system_call(8, 2 * PAGE)


def race_system_calls_use_the_copys_memory():
    _each_system_call(0, 2 * PAGE)


def sound_a_source_is_written_to_a_file():
    copy(A, allocate(), host := pinned())
    assert all(write() == PAGE for write in _writes(_bytes_at(host, PAGE)))


def race_after_a_system_call_has_used_the_rest_of_the_page():
    copy(A, host := pinned(), allocate(), 4)
    assert all(fill() == 64 for fill in _reads(_bytes_at(host + 4, 64)))
    read(host)


def sound_a_short_read_stops_before_the_copys_memory():
    copy(A, allocate(), (host := pinned()) + 8, 8)
    near, far = socket.socketpair()
    with near, far:
        far.send(bytes(8))
        assert near.recv_into(_bytes_at(host, PAGE)) == 8


def unknown_a_read_is_blocked_when_the_copy_is_queued():
    host, (near, far), got = pinned(), socket.socketpair(), []
    view = _bytes_at(host + 8, 8)
    with near, far:
        (thread := threading.Thread(target=lambda: got.append(near.recv_into(view)))).start()
        time.sleep(0.02)
        copy(A, host, allocate(), 8)
        far.send(b"12345678")
        thread.join()
    assert (got, view.raw) == ([8], b"12345678")


def unknown_another_thread_reads_a_file_beside_a_small_result():
    copy(A, host := pinned(), allocate(), 8)
    with open("/dev/zero", "rb", buffering=0) as zeros, ThreadPoolExecutor(1) as reader:
        assert reader.submit(zeros.readinto, _bytes_at(host + 8, 8)).result() == 8


def _busy_beside(is_a_result):
    """The host uses the rest of the page too often to be followed step by step."""
    host, x = pinned(), allocate()
    copy(A, *((host, x) if is_a_result else (x, host)), 8)
    for _ in range(5000):
        change(host + 8, 1)
    return host


def sound_the_host_is_busy_beside_a_source():
    _busy_beside(is_a_result=False)
    synchronize(A)


def unknown_it_then_changes_the_source():
    change(_busy_beside(is_a_result=False), 4)
    synchronize(A)


def unknown_it_changes_the_source_and_never_calls_the_driver_again():
    change(_busy_beside(is_a_result=False), 4)


def unknown_the_host_is_busy_beside_a_small_result():
    _busy_beside(is_a_result=True)


def unknown_registered_memory_has_no_page_of_its_own():
    copy(A, make_known(reserve(PAGE) + 64, 64, PINNED, is_registered=True), allocate(), 64)


def unknown_more_copies_than_are_watched():
    host, x = pinned(4097 * PAGE), allocate()
    for n in range(4097):
        copy(A, host + n * PAGE, x)


def unknown_copies_on_more_streams_than_are_followed():
    x = allocate()
    for n in range(33):
        copy(0x120 + n, pinned(), x)


def race_openmps_thread_is_first():
    copy(A, allocate(4 * PAGE), host := pinned(4 * PAGE), 4 * PAGE)
    driver.write_on_another_thread(ctypes.c_void_p(host + 2 * PAGE))
    change(host)


def unknown_a_host_function_may_read_the_result():
    copy(A, host := pinned(), allocate())
    call("cuLaunchHostFunc", A)
    _is_open(host)


def unknown_a_host_function_may_fill_the_source():
    call("cuLaunchHostFunc", BUSY)
    copy(BUSY, allocate(), host := pinned())
    _is_open(host)


def sound_a_host_function_is_over_before_the_copy():
    call("cuLaunchHostFunc", A)
    copy(A, allocate(), pinned())


def sound_xla_queues_a_host_function_behind_its_copy():
    copy(A, host := pinned(), allocate())
    call_through(["xla_cuda_plugin"], "cuLaunchHostFunc", A)
    _is_open(host)


def _staged(is_polled, is_reused):
    pool("ALLOCATE", host := pinned())
    copy(A, allocate(), host)
    call("cuEventRecord", EVENT, A)
    if is_polled:
        query_through("pinned_memory.cpython")
    if is_reused:
        pool("FREE", host), pool("ALLOCATE", host)
    change(host)


def sound_cupys_pool_reuses_its_staging_block():
    _staged(is_polled=True, is_reused=True)


def race_cupys_poll_is_no_wait_for_the_program():
    _staged(is_polled=True, is_reused=False)


def race_a_pinned_block_is_reused_with_no_poll():
    _staged(is_polled=False, is_reused=True)


def sound_pytorchs_pinned_pool_has_polled():
    copy(A, allocate(), host := pinned())
    call("cuEventRecord", EVENT, A)
    query_through("libtorch_cpu", "libtorch_cuda", "libcudart")
    _is_open(host)


def unknown_the_gpu_shares_the_hosts_page_tables():
    variable("shares_page_tables").value = 1
    copy(A, host := pinned(), allocate())
    _is_open(host)
    variable("shares_page_tables").value = 0


# ---- Graphs


def _branches(one, other, joined=False, before=lambda x: None):
    x = allocate()
    with capture() as graph:
        before(x)
        fence(A, B)
        one(x)
        if joined:
            fence(B, A)
        other(x)
        fence(B, A)
    graph.instantiate().launch()
    graph.launch()


def _new_kernels():
    """Kernels that have never been launched alone."""
    return Kernel("reads", lambda x: None), Kernel("writes", lambda x: change(x))


def race_a_branch_copies_what_another_changes():
    _, writes = _new_kernels()
    _branches(lambda x: copy(B, allocate(), x), lambda x: writes(A, x))


def sound_the_branches_are_joined():
    _, writes = _new_kernels()
    _branches(lambda x: copy(B, allocate(), x), lambda x: writes(A, x), joined=True)


def race_one_of_two_branches_must_be_the_writer():
    reads, writes = _new_kernels()
    _branches(lambda x: reads(B, x), lambda x: writes(A, x))


def sound_two_branches_read():
    _branches(lambda x: reader(B, x), lambda x: reader(A, x))


def _fork_after_a_write(is_warm, second=reader):
    for kernel in (reader, writer) * is_warm:
        kernel(A, allocate())
    _branches(lambda x: reader(B, x), lambda x: second(A, x), before=lambda x: writer(A, x))


def sound_two_branches_read_what_was_written_before():
    _fork_after_a_write(is_warm=True)


def unknown_the_same_with_no_warm_up():
    _fork_after_a_write(is_warm=False)


def race_pytorchs_elementwise_kernels_need_no_warm_up():
    name = "_ZN2at6native29vectorized_elementwise_kernelILi4E"
    fill, add = (Kernel(name + n, lambda *a: change(a[2][0]), [4, 1, 16]) for n in ("fill", "add"))
    _branches(
        lambda x: copy(B, allocate(), x),
        lambda x: add(A, 0, 0, (x, x)),
        before=lambda x: fill(A, 0, 0, (x, 0)),
    )


def unknown_branches_may_write_chunks():
    chunk = Kernel("chunk", lambda x, n: change(x + n * PAGE // 2, PAGE // 2))
    chunk(A, allocate(), 0)
    _branches(lambda x: chunk(B, x, 0), lambda x: chunk(A, x, 1))


def _node_by_node(depends):
    graph, x = Graph(), allocate()
    first = graph.add_node(Node(OF_MEMSET, x, 0, 1 << 32, PAGE, 1))
    graph.add_node(reader.node(x), *[first] * depends)
    graph.instantiate().launch()


def race_nodes_with_no_edge():
    _node_by_node(depends=False)


def sound_nodes_with_an_edge():
    _node_by_node(depends=True)


def _programmatic_edge(code):
    graph, x = Graph(), allocate()
    graph.link(_loaded(code).node(x), graph.link(writer.node(x)))
    variable("edge_data").value = 1 << 16 | 1
    graph.instantiate().launch()
    variable("edge_data").value = 0


def unknown_a_node_starts_early_and_has_no_wait():
    _programmatic_edge(b".entry next() { ret; }")


def sound_a_node_starts_early_and_waits():
    _programmatic_edge(b".entry next() { griddepcontrol.wait; }")


def _child_graph(depends):
    graph, child, x = Graph(), Graph(), allocate()
    child.link(copy_node(x, allocate()), child.link(Node(OF_NOTHING)))
    holder = graph.link(Node(OF_CHILD, child.handle))
    graph.link(copy_node(allocate(), x), *[holder] * depends)
    graph.instantiate().launch()


def race_with_a_child_graph():
    _child_graph(depends=False)


def sound_after_a_child_graph():
    _child_graph(depends=True)


def race_in_the_graphs_own_memory():
    graph, x = Graph(), reserve(PAGE)
    made = graph.link(Node(10, *[0] * 13, PAGE, x))
    graph.link(Node(OF_MEMSET, x, 0, 1 << 32, PAGE, 1), made)
    graph.link(reader.node(x), made)
    graph.instantiate().launch()


def unknown_a_conditional_node():
    (graph := Graph()).link(Node(13))
    graph.instantiate().launch()


def unknown_a_graph_from_before_the_trace():
    call("cuGraphLaunch", 0x999, A)


def _one_kernel(x, kernel=writer):
    with capture() as graph:
        graph.node = kernel(A, x)
    return graph


def race_a_graph_with_another_stream():
    _one_kernel(x := allocate()).instantiate().launch()
    reader(B, x)


def _loses(address, lose):
    with capture() as graph:
        copy(A, allocate(), address)
    lose(address)
    graph.instantiate().launch()


def graph_its_source_is_freed():
    _loses(allocate(), free)


def graph_its_pinned_source_is_freed():
    _loses(pinned(), lambda address: free(address, "cuMemFreeHost"))


def graph_its_pinned_source_goes_back_to_a_pool():
    _loses(pinned(), lambda address: pool("FREE", address))


def graph_its_source_is_unmapped():
    _loses(allocate(), lambda address: free(address, "cuMemUnmap", PAGE))


def sound_its_source_is_mapped_again():
    def map_again(address):
        free(address, "cuMemUnmap", PAGE)
        call("cuMemMap", address, PAGE, effect=lambda: make_known(address, PAGE))

    _loses(allocate(), map_again)


def sound_a_node_is_given_another_pointer_before_instantiation():
    graph = _one_kernel(x := allocate())
    graph.node.set_from(writer.node(allocate()))
    free(x)
    graph.instantiate().launch()


def _updated(update, frees_the_new):
    graph, new = _one_kernel(old := allocate(), reader).instantiate(), allocate()
    update(graph, new)
    free(new if frees_the_new else old)
    graph.launch()


def _set_parameters(graph, new):
    given = reader.node(new).handle + 8
    call("cuGraphExecKernelNodeSetParams_v2", graph.executable, graph.node.handle, given)


def sound_a_node_is_given_another_pointer_afterwards():
    _updated(_set_parameters, frees_the_new=False)


def graph_that_other_pointer_is_freed():
    _updated(_set_parameters, frees_the_new=True)


def sound_a_graph_is_updated_from_another():
    def update(graph, new):
        call("cuGraphExecUpdate_v2", graph.executable, _one_kernel(new, reader).handle)

    _updated(update, frees_the_new=False)


def sound_the_node_is_disabled():
    def disable(graph, _):
        call("cuGraphNodeSetEnabled", graph.executable, graph.node.handle, 0)

    _updated(disable, frees_the_new=False)


def _external_event(is_after_the_write):
    graph, x = Graph(), allocate()
    nodes = [writer.node(x), Node(OF_RECORD, EVENT)][:: 1 if is_after_the_write else -1]
    graph.link(nodes[1], graph.link(nodes[0]))
    graph.instantiate().launch()
    call("cuStreamWaitEvent", B, EVENT)
    reader(B, x)


def sound_a_graph_records_an_external_event():
    _external_event(is_after_the_write=True)


def race_it_records_the_event_too_early():
    _external_event(is_after_the_write=False)


def sound_a_graph_waits_for_an_external_event():
    graph, x = Graph(), allocate()
    graph.link(reader.node(x), graph.link(Node(OF_WAIT, EVENT)))
    writer(B, x)
    call("cuEventRecord", EVENT, B)
    graph.instantiate().launch()


def _uploading(host):
    with capture() as graph:
        copy(A, allocate(), host)
    return graph.instantiate()


def _refilled_for_each_launch(waits):
    graph = _uploading(host := pinned())
    _is_open(host)
    for _ in range(2):
        change(host)
        graph.launch()
        if waits:
            synchronize(A)


def race_the_host_refills_a_running_graphs_source():
    _refilled_for_each_launch(waits=False)


def sound_the_host_refills_it_between_launches():
    _refilled_for_each_launch(waits=True)


def graph_one_staging_buffer_for_two_captured_copies():
    host = pinned()
    with capture() as graph:
        for _ in range(2):
            change(host)
            copy(A, allocate(), host)
    graph.instantiate().launch()


def _two_graphs(refills):
    first = _uploading(host := pinned())
    change(host)
    _uploading(host)
    if refills:
        change(host)
    first.launch()


def graph_one_staging_buffer_for_two_graphs():
    _two_graphs(refills=False)


def sound_it_is_refilled_for_the_launch():
    _two_graphs(refills=True)


# ---- Other processes


def race_in_a_forked_child():
    if not (child := os.fork()):
        race_two_kernels_write_one_array()
        os.kill(os.getpid(), 9)
    os.waitpid(child, 0)


def race_in_two_grandchildren():
    inner = "import stand_in_programs as p; p.race_two_kernels_write_one_array()"
    outer = f"import subprocess as s, sys\nfor _ in 'ab': s.run([sys.executable, '-c', {inner!r}])"
    subprocess.run([sys.executable, "-c", outer], check=True)


def unknown_a_child_that_cannot_be_traced():
    sound_two_kernels_read_one_array()
    subprocess.run([sys.executable, "-c", ""], env=os.environ | {"LD_LIBRARY_PATH": ""})


def race_in_a_child_with_an_environment_of_its_own():
    code = "from stand_in import *; writer(A, x := allocate()); writer(B, x)"
    own = {"LD_LIBRARY_PATH": os.environ["STAND_IN"], "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", code], env=own, check=True)


STARTS_THE_DRIVER = "import ctypes; ctypes.CDLL('libcuda.so.1').cuInit(0)"


def _beside_a_shell(*command):
    sound_two_kernels_read_one_array()
    subprocess.run(shlex.join(command), shell=True, check=True)


def unknown_an_isolated_grandchild_uses_the_gpu():
    _beside_a_shell("timeout", "60", sys.executable, "-IS", "-c", STARTS_THE_DRIVER)


def sound_an_isolated_grandchild_does_not():
    _beside_a_shell(sys.executable, "-IS", "-c", "")


def sound_traced_processes_start_the_driver():
    driver.cuInit(0)
    _beside_a_shell(sys.executable, "-c", STARTS_THE_DRIVER)


def unknown_a_command_with_an_empty_environment():
    _beside_a_shell("/usr/bin/env", "-i", "true")


def sound_children_that_are_not_python():
    sound_two_kernels_read_one_array()
    shown = subprocess.check_output(["sh", "-c", "echo $A python -I"], env={b"A": "b=c"})
    assert (shown, os.system("exit 3")) == (b"b=c python -I\n", 3 << 8)
    assert not os.waitpid(os.posix_spawnp("true", ["true"], {}), 0)[1]
    assert pickle.loads(pickle.dumps(os.system)) is os.system


def race_after_more_work_than_the_log_holds():
    writer(A, x := allocate())
    data, heard = prepared("cuMemsetD8Async", allocate(), 0, 8, A)
    for data.is_returning in [0, 1] * 40_000:
        driver.hear(heard)
    reader(B, x)


ANSWERS = ("race", "graph", "overlap", "sound", "unknown")
PROGRAMS = {name: it for name, it in vars().items() if name.partition("_")[0] in ANSWERS}

if __name__ == "__main__":
    reports = {}
    for name, program in PROGRAMS.items():
        with streams.trace() as seen:
            program()
        reports[name] = seen.as_dict() | {"text": str(seen), "failed": seen.failed}
    print(json.dumps(reports))

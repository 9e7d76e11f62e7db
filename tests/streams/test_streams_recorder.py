"""The whole tracer, from the C recorder to the report, on a stand-in for the driver and CUPTI."""

import ctypes
import json
import signal
import subprocess
from functools import cache

import pytest
from stand_in_running import HERE, environment, python, run_code

from hazardbook.launches import KnownArgument, KnownPointer, read_launches
from hazardbook.memory import filling
from hazardbook.streams import stressing
from hazardbook.streams.capture import api, native, records, ring
from hazardbook.streams.capture.python_layout import PythonLayout

pytestmark = pytest.mark.slow


@cache
def reports():
    done = python("-Werror", HERE / "stand_in_programs.py")
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)


def test_each_program_gets_its_answer():
    def answer(report):
        kinds = " ".join(sorted({hazard["kind"] for hazard in report["hazards"]}))
        return kinds or ("unknown" if report["failed"] else "sound")

    found = {name: answer(report) for name, report in reports().items()}
    assert len(found) > 80 and found == {name: name.partition("_")[0] for name in found}
    for name, said in {
        "race_the_host_refills_a_buffer": "the host writes it at",
        "race_a_branch_copies_what_another_changes": "two branches of a graph",
        "race_one_of_two_branches_must_be_the_writer": "one of the two changed it",
        "graph_one_staging_buffer_for_two_captured_copies": "before the capture had ended",
        "graph_one_staging_buffer_for_two_graphs": "it now holds what the host put there",
        "race_in_two_grandchildren": "(2 times)",
        "unknown_a_kernel_sets_the_flag": "a wait for a flag",
        "unknown_a_child_that_cannot_be_traced": "this child process could not be traced",
        "unknown_a_node_starts_early_and_has_no_wait": "the kernel has no wait",
        "unknown_an_isolated_grandchild_uses_the_gpu": ", which used a GPU at ",
        "unknown_a_command_with_an_empty_environment": "a command after env -i at ",
        "unknown_it_then_changes_the_source": "shares a page with other data",
        "unknown_more_copies_than_are_watched": "1 call could not be checked",
        "unknown_copies_on_more_streams_than_are_followed": "more than 32 streams",
        "unknown_a_host_function_may_fill_the_source": "a host function may rightly use",
    }.items():
        assert said in reports()[name]["text"]
    (hazard,) = reports()["race_openmps_thread_is_first"]["hazards"]
    assert hazard["later"]["line"]
    hazards = reports()["race_system_calls_use_the_copys_memory"]["hazards"]
    lines = {each["later"]["line"] for each in hazards}
    assert len(lines) == 8 + 7 + 1  # each read, each write, and `syscall` for both
    assert reports()["race_after_more_work_than_the_log_holds"]["work"] == 40_002


def test_the_c_and_the_python_side_have_the_same_names_and_layouts():
    facts = {"RING_BYTES": ring.RING_BYTES, "sizeof(Ring)": ring.FILE_BYTES, "NO_SLOT": api.NO_SLOT}
    for prefix, enum in {
        "MODE": native.RecorderMode,
        "EFFECT": api.DriverEffect,
        "FORM": api.ArgumentForm,
        "RECORD": records.RecordKind,
        "NODE": records.NodeKind,
    }.items():
        facts |= {f"{prefix}_{each.name}": each.value for each in enum}
    for name in ("READ", "WRITTEN", "ON_THE_HOST", "BOUNDED", "CHECKED", "SAMPLED", "DENSE"):
        facts[f"POINTER_{name}"] = getattr(records, name)
    for name, layout in {
        "Record": "HEAD",
        "Pointer": "POINTER",
        "Node": "NODE",
        "Shape": "SHAPE",
    }.items():
        facts[f"sizeof({name})"] = getattr(records, layout).size
    for n, field in enumerate(records.RecordedPointer._fields):
        facts[f"offsetof(Pointer, {field})"] = 8 * n - 4 * max(0, n - 10)
    for name, mirror in {
        "Function": native._Function,
        "Settings": native._Settings,
        "PythonLayout": PythonLayout,
        "Stress": stressing._StressState,
        "Poison": filling._PoisonState,
    }.items():
        facts[f"sizeof({name})"] = ctypes.sizeof(mirror)
        facts |= {f"offsetof({name}, {f})": getattr(mirror, f).offset for f, _ in mirror._fields_}
    source = '#include "recorder.c"\n' + "".join(
        f'_Static_assert({fact} == {value}, "{fact}");\n' for fact, value in facts.items()
    )
    environment()  # it skips the test if there is no C compiler
    command = ["cc", "-fsyntax-only", "-Wall", "-Werror", f"-I{native.SOURCE}", "-xc", "-"]
    done = subprocess.run(command, input=source, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_the_checksum_kernel_assembles_and_has_the_recorders_sizes():
    compiler = pytest.importorskip("hazardbook.gpu.compiler")
    code = (native.SOURCE / "checksums.ptx").read_text()
    assert compiler.assemble(code.replace(".version 6.3", ".version 7.8"), "sm_90").startswith(
        b"\x7fELF"
    )
    sizes = "REGIONS = 128, CELLS = 4096, WORDS_READ = 2048"
    assert sizes in (native.SOURCE / "checksums.c").read_text()
    assert all(each in code for each in (f"[{128 * 24}]", "row, 4096,", "count, 2048;"))


def test_the_command_names_the_users_line_and_writes_the_launches(tmp_path):
    (script := tmp_path / "größe 大.py").write_text("""if True:
        from stand_in import *
        kernel, x = Kernel("scale", lambda *_: None, [8, 4, 24]), allocate(2 * PAGE)
        for n in [5, 5, *range(300)]:
            kernel(A, x + 16, n, (1, x, 2), grid=3, block=64, shared=32)
        kernel(A, x, 0, (0, 0, 0))
        copy(A, host := pinned(), x)
        def malloc(): ctypes.memset(host, 0, 1)
        malloc()
    """)
    files = "--json", tmp_path / "report.json", "--launches", tmp_path / "launches.json"
    done = python("-m", "hazardbook", "trace", *files, script)
    assert (done.returncode, done.stderr) == (1, "")
    assert "Wrote 257 distinct launches of 1 kernel" in done.stdout
    assert "scale has too many, so 44 more were left out." in done.stdout
    (hazard,) = json.loads(files[1].read_text())["hazards"]
    assert hazard["later"] == {"name": "the host", "file": str(script), "line": 9}
    first, *_, last = read_launches(files[3])["scale"]
    assert first[2:5] == ((3, 1, 1), (64, 1, 1), 32) and last.grid == (1, 1, 1)
    assert first.buffers == (2 * ctypes.pythonapi.getpagesize(),)
    assert first.arguments == (
        KnownArgument(bytes(8), (KnownPointer(0, 0, 16),)),
        KnownArgument(b"\5\0\0\0"),
        KnownArgument(b"\1" + bytes(15) + b"\2" + bytes(7), (KnownPointer(8, 0, 0),)),
    )


def test_a_real_fault_still_ends_the_program_through_its_own_handler():
    code = """if True:
        import faulthandler, resource
        from stand_in import *
        from hazardbook import streams
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with streams.trace():
            copy(A, pinned(), allocate())
            faulthandler.enable()
            copy(A, host := pinned(), allocate())
            read(host)
            print("went on", flush=True)
            ctypes.pythonapi.mprotect(c_void_p(page := reserve(PAGE)), PAGE, 0)
            read(page)
    """
    done = python("-c", code)
    assert (done.returncode, done.stdout) == (-signal.SIGSEGV, "went on\n")
    assert done.stderr.count("Segmentation fault") == 1


def test_a_trace_leaves_the_process_as_it_was_and_says_when_it_cannot_go_on():
    run_code("""
        import os, subprocess, sys, tempfile, threading, unittest
        from hazardbook.streams import judge_client

        refuses = unittest.TestCase().assertRaisesRegex
        tempfile.tempdir = (temporary := tempfile.TemporaryDirectory()).name
        with open(f"{temporary.name}/sitecustomize.py", "w") as file:
            file.write("print('their own')")
        os.environ["PYTHONPATH"] += os.pathsep + temporary.name
        before = dict(os.environ), sys.meta_path[:], threading.getprofile()
        with streams.trace() as seen:
            copy(A, host := pinned(), allocate())
            assert seen.work == 1
            assert subprocess.check_output([sys.executable, "-c", ""]) == b"their own\\n"
            with refuses(streams.CouldNotCheck, "CUPTI is taken"), streams.trace():
                pass
            writer(A, allocate())
        assert (seen.work, seen.failed) == (2, False)
        assert before == (dict(os.environ), sys.meta_path, threading.getprofile())
        with open("/dev/zero", "rb", buffering=0) as zeros:
            assert zeros.readinto((ctypes.c_char * 8).from_address(host)) == 8

        with refuses(streams.CouldNotCheck, "has ended"), streams.trace():
            judge_client._busy[0]._process.kill()
            data, heard = prepared("cuMemsetD8Async", allocate(), 0, 8, A)
            for data.is_returning in [0, 1] * 40_000:  # more than the log holds
                driver.hear(heard)
        with streams.trace(data=False) as seen:
            writer(LEGACY, allocate())
            reader(A, allocate())
        assert len(seen.findings) == 1
        assert not [name for name in os.listdir(temporary.name) if "hazardbook" in name]
        temporary.cleanup()
    """)


def test_cupys_kernel_is_unchecked_only_on_a_thread_that_has_no_hook():
    run_code("""
        from concurrent.futures import ThreadPoolExecutor
        from unittest.mock import MagicMock
        from hazardbook.streams.capture import pools

        pools._cupy_hook = pools._hear_cupys_pinned_pool = MagicMock()
        kernel = Kernel("cupy_fill", lambda x: None)
        (older := ThreadPoolExecutor(1)).submit(int).result()
        with streams.trace() as seen, pools._hearing_cupy(filling=False):
            kernel(A, allocate())
            ThreadPoolExecutor(1).submit(kernel, A, allocate()).result()
            older.submit(reader, A, allocate()).result()
            assert not seen.failed
            older.submit(kernel, A, allocate()).result()
        assert [(each.reason.name, each.count) for each in seen.unchecked] == [("THREAD", 1)]
    """)


def test_the_methods_of_cupys_hook_log_each_block_with_its_line():
    run_code("""
        import unittest
        from hazardbook.streams.capture import pools
        from hazardbook.streams.judge_client import judged

        with judged(data=True, keeps_log=True) as results:
            for kind, address in (pools.ALLOCATE, 2**40), (pools.ALLOCATE, 0), (pools.FREE, 2**40):
                assert pools._method(kind)(device_id=0, mem_size=512, mem_ptr=address) is None
            with unittest.TestCase().assertRaises(SystemError):
                pools._method(pools.FREE)(mem_size=512)
        heard = [(call.action, *call.block, call.work.line) for call in results().log]
        assert heard == [(action, 2**40, 512, True, 10) for action in ("allocate", "free")], heard
    """)


def test_a_graphs_pinned_memory_is_unchecked_if_no_tensor_owns_it():
    run_code("""
        from unittest.mock import Mock
        from hazardbook.streams.capture import pytorch

        host, torch = pinned(), Mock()
        storage = Mock(data_ptr=lambda: host, nbytes=lambda: PAGE)
        for owners, reasons in [([storage], []), ([], ["OWNER"])]:
            pytorch._storages_holding = lambda *_: owners
            with streams.trace() as seen, pytorch._hearing_pinned_frees(torch, print):
                with capture():
                    copy(A, allocate(), host + 8, 8)
                torch.cuda.CUDAGraph.capture_end(None)
            assert [each.reason.name for each in seen.unchecked] == reasons
    """)


def test_stress_poison_and_timeline_in_the_recorder():
    run_code("""
        import unittest, unittest.mock
        from hazardbook.memory.filling import FilledCall
        from hazardbook.streams.capture import libraries, native
        from hazardbook.streams.capture.native import RecorderMode, recording
        from hazardbook.streams.stressing import _kind_and_number, _StressState

        launches = (c_uint64 * 4 * MOST).in_dll(driver, "launches")

        def ours():
            count, variable("launch_count").value = variable("launch_count").value, 0
            return [tuple(each) for each in launches[:count]]

        for event, held, late in [(BUSY, 2, 0), (0x900, 0, 0)]:
            state = _StressState(70, 10**9, event, 0, C, *_kind_and_number("non-blocking 2"))
            with recording(RecorderMode.STRESS, state=state):
                x = allocate()
                assert read(x + PAGE - 1) == b"\\xff"
                for stream in (LEGACY, A, B, B, A):
                    reader(stream, x)
            assert (state.work, state.held, state.late) == (2, held, late)
            assert state.kinds[: state.streams] == [0, 2, 2] and ours() == [(70, B, 10**9, 1)]

        filled = FilledCall(0x07070707, 2)
        filled._state.fill_kernel, filled._state.blocks = 71, 132
        with recording(RecorderMode.POISON, state=filled._state):
            reader(A, 0)
            x, y = allocate(7, at=reserve(PAGE)), allocate()
            reader(A, y)
            Kernel("first", lambda x: None)(B, x + 4)
            reader(A, x)
            with capture():
                reader(A, x)
        assert ctypes.string_at(x, 8) == b"\\7" * 7 + b"\\0" and read(y) == b"\\0"
        fills = [(A, 0x07070707), (A, 0), (B, 0), (A, 0)]
        assert ours() == [(71, stream, word, 132) for stream, word in fills]
        assert (filled._state.fills, filled._state.launches, filled._state.unfilled) == (6, 4, 1)
        assert filled.last_poisoned[:2] == ("fresh", "first")

        answers = {f"cuptiActivity{f}.return_value": 0 for f in ("RegisterCallbacks", "Enable")}
        libraries.cupti = lambda: unittest.mock.Mock(**answers)
        variable("context_status").value = 700
        with unittest.TestCase().assertRaisesRegex(streams.CouldNotCheck, "status 700,"):
            with streams.timeline():
                pass
    """)

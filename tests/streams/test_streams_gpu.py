"""The stream instruments on a real GPU."""

import json
import os
import subprocess
import sys
import threading
import time

import cupy
import numpy as np
import pytest
from conftest import ROOT, run
from cuda.bindings import driver

from hazardbook import streams
from hazardbook.gpu import rig

pytestmark = pytest.mark.gpu
RACE = ROOT / "kernels/streams/race.py"
LEGACY = cupy.cuda.Stream.null


@pytest.fixture
def free():
    return cupy.cuda.Stream(non_blocking=True)


@pytest.fixture
def data():
    array = cupy.zeros(64)
    array += 1
    array *= 2
    cupy.cuda.Device().synchronize()
    return array


def test_the_command_finds_the_race_and_passes_the_fence(tmp_path):
    broken = run("trace", "--json", tmp_path / "out.json", RACE, "cupy")
    assert broken.returncode == 1, broken.stderr
    found = json.loads((tmp_path / "out.json").read_text())["findings"][-1]
    assert found["names"][0].startswith("cupy_add")
    assert RACE.read_text().splitlines()[found["line"] - 1].strip() == "data += 1"
    assert run("trace", RACE, "cupy", "--fenced").returncode == 0


@pytest.mark.parametrize(
    ("between", "races"),
    [
        (lambda data: None, True),
        (lambda data: LEGACY.record(), True),
        (lambda data: cupy.cuda.runtime.free(0), True),
        (lambda data: LEGACY.synchronize(), False),
        (lambda data: LEGACY.record().synchronize(), False),
        (lambda data: cupy.cuda.Device().synchronize(), False),
        (lambda data: data.get(), False),
        (lambda data: driver.cuMemcpyDtoH(np.empty(64), data.data.ptr, 512), False),
        (lambda data: cupy.cuda.runtime.free(cupy.cuda.runtime.malloc(8)), False),
        (lambda data: all(iter(lambda: not LEGACY.done, False)), False),
    ],
)
def test_what_the_tracer_takes_for_a_wait(data, free, between, races):
    with streams.trace(data=False) as seen:
        data += 1
        between(data)
        with free:
            data *= 2
    assert bool(seen.findings) == races


def test_a_query_that_says_not_yet_is_no_wait(free):
    rig.delay(0)
    with streams.trace(data=False) as seen:
        rig.delay(500)
        assert not LEGACY.done
        with free:
            rig.delay(0)
    assert seen.findings


def test_memsets_and_copies_count_as_work(data, free):
    with streams.trace(data=False) as seen:
        data.data.memset(0, 8)
        data.data.copy_from_device(data.data + 64, 8)
        with free:
            data *= 2
    names = [finding.names[0] for finding in seen.findings]
    assert len(names) == 2 and "Memset" in names[0] and "Memcpy" in names[1]


def test_other_threads_and_the_per_thread_stream(data, free):
    def on(stream):
        with stream:
            data.__imul__(2)

    for stream, races in [(cupy.cuda.Stream.ptds, False), (free, True)]:
        with streams.trace(data=False) as seen:
            data += 1
            (thread := threading.Thread(target=on, args=[stream])).start()
            thread.join()
        assert (seen.work, bool(seen.findings)) == (2, races)


def test_a_graph_is_work_when_it_is_launched_not_when_it_is_captured(data, free):
    with streams.trace(data=False) as seen:
        data += 1
        with free:
            free.begin_capture()
            data *= 2
            graph = free.end_capture()
        assert (seen.work, seen.findings) == (1, [])
        graph.launch(free)
    assert seen.findings[0].may_be_overtaken_by.name == "cuGraphLaunch"


def test_cupti_has_room_for_one_subscriber():
    with (
        streams.trace(data=False),
        pytest.raises(streams.CouldNotCheck, match="taken by a profiler"),
    ):
        streams.trace(data=False).__enter__()


def test_the_fixture_fails_a_racing_test(pytester):
    pytester.makepyfile("""
        import cupy, pytest

        @pytest.mark.parametrize("non_blocking", [False, True])
        def test_it(stream_data_trace, non_blocking):
            data = cupy.zeros(8)
            with cupy.cuda.Stream(non_blocking=non_blocking):
                data += 1
    """)
    result = pytester.runpytest_subprocess("-p", "hazardbook.streams.pytest_plugin")
    result.assert_outcomes(passed=1, failed=1)


def test_default_stream_orders_both_ways_even_after_an_exception(data, free):
    with streams.trace(data=False) as seen, free:
        rig.delay(20)
        data += 1
        with pytest.raises(KeyError), streams.default_stream():
            assert cupy.cuda.get_current_stream().ptr == 0
            data *= 2
            rig.delay(20)
            data *= 2
            raise KeyError
        data += 1
        assert data.get().tolist() == [13] * 64
    assert not seen.findings


def test_only_a_non_blocking_stream_trips_the_guard(free):
    for stream in (LEGACY, cupy.cuda.Stream.ptds, cupy.cuda.Stream()):
        with stream:
            streams.guard()
    with free:
        with pytest.raises(streams.NonBlockingStreamError, match=r"^my library uses"):
            streams.guard("my library")
        with streams.default_stream():
            streams.guard()


@pytest.mark.parametrize("fenced", [False, True])
def test_stress_finds_a_race_after_a_wait_in_memory_that_was_never_zeroed(fenced):
    def function():
        cupy.ones(1).get()  # would use up a delay that was put only at the start
        filled = cupy.empty(64)
        filled.fill(3)
        with cupy.cuda.Stream(non_blocking=True) as stream:
            if fenced:
                stream.wait_event(LEGACY.record())
            return filled + 1

    stressed = streams.stress(function, delay_ms=50)
    assert ("legacy" in [run.stream for run in stressed.races]) != fenced
    assert [run.held > 0 for run in stressed.runs if run.work] == [True, True]


@pytest.mark.parametrize("shared", [True, False])
def test_stress_lets_streams_go_together_so_that_they_meet_in_scratch_memory(shared):
    source = """
    #include <rig.cuh>
    extern "C" __global__ void through(volatile int* scratch, int value, int* out) {
      *scratch = value;
      for (rig::Stopwatch busy; busy.ns() < 200'000;) {}
      *out = *scratch;
    }"""
    through = rig.load(rig.ptx(source, rig.arch()))["through"]
    scratch, out = cupy.zeros((2, 2), np.int32)
    pair = [cupy.cuda.Stream(non_blocking=True) for _ in range(2)]

    def function():
        for n, stream in enumerate(pair):
            through(
                (1,), (1,), (scratch[0 if shared else n :], np.int32(n), out[n:]), stream=stream
            )
            time.sleep(0.002)
        return out

    stressed = streams.stress(function, delay_ms=50)
    assert [run.stream for run in stressed.races] == ["every stream"] * shared


def test_stress_tries_again_or_refuses_when_the_host_outlasts_the_delay(free):
    def function(pause):
        filled = cupy.full(64, 3.0)
        time.sleep(pause)
        with free:
            return filled + 1

    assert streams.stress(lambda: function(0.02)).races
    with pytest.raises(streams.CouldNotCheck, match="the host outlasted a delay of 100 ms"):
        streams.stress(lambda: function(0.2))


def test_stress_finds_the_shared_fft_plan_by_default():
    rng, pair = cupy.random.default_rng(0), [cupy.cuda.Stream(non_blocking=True) for _ in "ab"]
    inputs = [rng.random(2**18, np.float32).astype(np.complex64) for _ in pair]
    plan = pytest.importorskip("cupyx.scipy.fft").get_fft_plan(inputs[0])

    def function():
        results = []
        for stream, signal in zip(pair * 2, inputs * 2, strict=True):
            with stream, plan:
                results.append(cupy.fft.fft(signal))
        return results

    assert streams.stress(function).races


@pytest.mark.parametrize("library", ["torch", "numba"])
def test_the_last_runs_answer_hides_no_race_from_stress(library, free):
    module = pytest.importorskip({"numba": "numba.cuda"}.get(library, library))

    def function():
        made = module.empty(64, device="cuda") if library == "torch" else module.device_array(64)
        (filled := cupy.asarray(made)).fill(3)
        with free:
            result = (filled + 1).get()
        LEGACY.synchronize()
        return result

    assert "legacy" in [run.stream for run in streams.stress(function, delay_ms=50).races]


def test_the_guards_look_at_pytorchs_stream_too():
    torch = pytest.importorskip("torch")
    x = torch.zeros(64, device="cuda")
    streams.guard()
    torch.cuda.synchronize()
    with streams.trace() as seen, torch.cuda.stream(torch.cuda.Stream()):
        with pytest.raises(streams.NonBlockingStreamError):
            streams.guard()
        x += 1
        with streams.default_stream():
            streams.guard()
            x *= 3
        assert (x + 1).tolist() == [4] * 64
    assert not seen.failed, seen


def test_stress_says_so_when_all_streams_share_one_queue():
    script = """if True:
        import cupy, hazardbook.streams as s
        def function():
            ones = cupy.ones(3)
            with cupy.cuda.Stream():
                return ones + 1
        s.stress(function)"""
    env = os.environ | {"CUDA_DEVICE_MAX_CONNECTIONS": "1"}
    done = subprocess.run([sys.executable, "-c", script], env=env, capture_output=True, text=True)
    assert "no stream can overtake a delayed one" in done.stderr


def test_a_timeline_has_each_kernel():
    rig.delay(0)
    with streams.timeline() as kernels:
        rig.delay(1)
        rig.delay(2)
    assert [each.end_ns - each.start_ns > 900_000 for each in kernels] == [True, True]


def test_stress_says_so_when_its_delay_holds_nothing():
    script = "import cupy, hazardbook.streams as s; s.stress(lambda: cupy.ones(3))"
    env = os.environ | {"CUDA_LAUNCH_BLOCKING": "1"}
    done = subprocess.run([sys.executable, "-c", script], env=env, capture_output=True, text=True)
    assert "no delay held the legacy stream" in done.stderr


@pytest.mark.filterwarnings("ignore:using cupy")
def test_the_guard_stops_gpu4pyscfs_set_up_before_it_does_damage(free):
    dft = pytest.importorskip("gpu4pyscf.dft")
    from pyscf import gto

    method = dft.RKS(gto.M(atom="H 0 0 0; H 0 0 0.74", verbose=0)).density_fit()
    with streams.guard_gpu4pyscf():
        for stage in (method.grids.build, method.with_df.build, method.kernel):
            with free, pytest.raises(streams.NonBlockingStreamError):
                stage()
        assert method.with_df._cderi is None
        with cupy.cuda.Stream():
            assert method.with_df.build()._cderi is not None

"""Programs for the tracer. Each says what a trace of it must report, and asserts its own result."""

import ctypes
import queue
import runpy
import shutil
import subprocess
import tempfile
import threading
from contextlib import contextmanager, nullcontext
from functools import cache, partial
from pathlib import Path

import cupy
import numpy as np
from cuda.bindings import driver
from packaging.version import Version

from hazardbook.gpu import rig
from hazardbook.streams import separate_fft_plans

ROOT, N = Path(__file__).parents[2], 2**18
LEGACY = cupy.cuda.Stream.null
KERNELS = r"""
#include <rig.cuh>
extern "C" __global__ void chunk(const float* in, float* out, int offset) {
  const int i = offset + blockIdx.x * blockDim.x + threadIdx.x;
  out[i] = in[i] + 1;
}
extern "C" __global__ void greet(volatile int* flags, int me, int* met) {
  flags[me] = 1;
  for (rig::Stopwatch wait; !flags[1 - me] && wait.ns() < 1'500'000'000;) __nanosleep(500);
  met[me] = flags[1 - me];
}
extern "C" __global__ void hold(volatile int* go, int* out) {
  for (rig::Stopwatch wait; !*go && wait.ns() < 150'000'000;) __nanosleep(500);
  *out = *go;
}
extern "C" __global__ void idle() {}
"""
kernels = cache(lambda: rig.load(rig.ptx(KERNELS, rig.arch())))
plus = cupy.ElementwiseKernel("T a, T b", "T c", "c = a + b", "plus")
finish = cupy.cuda.runtime.deviceSynchronize


def free_streams(count=2):
    return [cupy.cuda.Stream(non_blocking=True) for _ in range(count)]


def ready(*arrays):
    finish()
    return arrays


def noise(*shape, dtype=np.float32):
    return cupy.asarray(np.random.default_rng().random(shape, np.float32).astype(dtype))


def fft(size, cure=None):
    from cupyx.scipy.fft import get_fft_plan

    inputs, streams = ready(*(noise(size, dtype=np.complex64) for _ in "ab")), free_streams()
    plans = cupy.fft.config.get_plan_cache()
    plans.clear()
    # From 14.3 CuPy has a plan for each stream, so one has to be shared by hand.
    by_hand = cure != "helper" and Version(cupy.__version__) >= Version("14.3")
    shared = get_fft_plan(inputs[0]) if by_hand else nullcontext()
    with separate_fft_plans() if cure == "helper" else shared:
        for n in range(4):
            if cure == "event":
                streams[n % 2].wait_event(streams[1 - n % 2].record())
            with streams[n % 2]:
                cupy.fft.fft(inputs[n % 2])
        finish()
    plans.clear()


def graph_temporaries(private=False):
    (x, out), (stream,) = ready(cupy.ones(N), cupy.zeros(N)), free_streams(1)
    pool = cupy.cuda.MemoryPool() if private else cupy.get_default_memory_pool()
    with stream:
        with cupy.cuda.using_allocator(pool.malloc):
            cupy.add(x * 2, x * 3, out=out)
            stream.begin_capture()
            cupy.add(x * 2, x * 3, out=out)
            graph = stream.end_capture()
        unrelated = cupy.full(N, 7.0)
        graph.launch()
        assert out[0] == 5 and (unrelated[0] == 7) == private


def graph_workspace(kept=False):
    (x, workspace), (stream,) = ready(cupy.ones(N), cupy.zeros(N)), free_streams(1)
    cupy.multiply(x, 2, out=workspace)
    finish()
    with stream:
        stream.begin_capture()
        cupy.multiply(x, 2, out=workspace)
        graph, old = stream.end_capture(), [workspace] * kept
        workspace = cupy.zeros(2 * N)
        graph.launch()
    finish()
    return old


def freed_while_read(kept=False):
    main, side = free_streams()
    with main:
        x = cupy.ones(N)
    side.wait_event(main.record())
    with side:
        total = x.sum()
    if kept:
        main.wait_event(side.record())
    del x
    with main:
        cupy.ones(N)
    finish()
    return total


def writer_and_reader(first, second, fenced=False, delay_ms=0):
    (x,), (writer, reader) = ready(cupy.zeros(N)), (first(), second())
    with writer:
        rig.delay(delay_ms)
        x += 1
    if fenced:
        reader.wait_event(writer.record())
    with reader:
        x.sum()
    finish()


def slices(first, second, shape=(N,)):
    (x,) = ready(noise(*shape))
    for stream, part in zip(free_streams(), (first, second), strict=True):
        with stream:
            cupy.sqrt(x[part], out=x[part])
    finish()


def small_ufuncs(program):
    """The tracer takes no checksums for these, and does not wait for each."""
    x, y = ready(noise(256), noise(256))
    for stream, (given, made) in zip(free_streams(), program(x, y), strict=True):
        with stream:
            cupy.add(given, 1, out=made)
    finish()


def one_name_for_two_kernels():
    """The output of the sum of vectors lies where an input of the sum of cubes does."""
    x, cube = ready(noise(64), noise(4, 4, 4).transpose(1, 0, 2)[::-1, :, ::-1])
    plus(x, x[::-1])
    other = cube.copy()
    finish()
    for stream in free_streams():
        with stream:
            plus(other, cube)
    finish()


def neighbours_in_a_word():
    (x,) = ready(noise(7))
    for n in range(3):
        plus(x[:3], n + 1, x[3:6])
    finish()
    for stream in free_streams():
        with stream:
            plus(x, 1)
    finish()


def same_values_again():
    (x,), (one, two) = ready(cupy.zeros(256)), free_streams()
    with one:
        x *= 2
    with two:
        x.sum()
    finish()


def beside_small_work():
    """The writes of small work that is still running must not be blamed on another kernel."""
    (x, *outs), (one, *others) = ready(noise(512), noise(256), noise(256)), free_streams(3)
    chunk = kernels()["chunk"]
    chunk((1,), (256,), (x, outs[0], np.int32(0)))
    x += 1
    finish()
    with one:
        rig.delay(20)
        x[256:] += 1
    for stream, out in zip(others, outs, strict=True):
        chunk((1,), (256,), (x, out, np.int32(0)), stream=stream)
    finish()


def scattered():
    (x, order) = ready(noise(N), cupy.asarray(np.random.default_rng(0).permutation(N)))
    for stream, indices in zip(free_streams(), (order[:HALF], order[HALF:]), strict=True):
        with stream:
            x[indices] = 2
    finish()


def gathered(written):
    (x, indices), (one, two) = ready(noise(N), cupy.arange(8)), free_streams()
    with one:
        x[written] += 1
    with two:
        x[indices]
    finish()


def whole_beside_a_half():
    (x,), (one, two) = ready(noise(N)), free_streams()
    with one:
        x[N // 2 :] += 1
    with two:
        x * 2
    finish()


def shared_input():
    (x,), streams = ready(noise(N)), free_streams(3)
    x += 1  # the same kernel, with its input also its output
    finish()
    for stream in streams * 2:
        with stream:
            (x + 1).sum()
            cupy.sort(x)
    finish()


def chunks(in_place, step=N):
    """Every launch gets the whole array, and an offset."""
    host = np.frombuffer(cupy.cuda.alloc_pinned_memory(16 * N), np.float32, 4 * N)
    host[:] = np.arange(4 * N)
    given, made = ready(cupy.zeros(4 * N, np.float32), cupy.zeros(4 * N, np.float32))
    made, streams = given if in_place else made, free_streams(4)
    for n, stream in enumerate(streams):
        part = slice(n * N, (n + 1) * N)
        given[part].set(host[part], stream)
        kernels()["chunk"]((N // 256,), (256,), (given, made, np.int32(n * step)), stream=stream)
        made[part].get(stream, out=host[part], blocking=False)
    finish()
    assert step != N or host[-1] == 4 * N


def double_buffered(waits=True):
    hosts = [np.frombuffer(cupy.cuda.alloc_pinned_memory(4 * N), np.float32, N) for _ in range(6)]
    *buffers, total = ready(*(cupy.zeros(N, np.float32) for _ in range(3)))
    (copying, computing), consumed = free_streams(), {}
    for n, host in enumerate(hosts):
        host[:] = n
        if waits and n % 2 in consumed:
            copying.wait_event(consumed[n % 2])
        buffers[n % 2].set(host, copying)
        computing.wait_event(copying.record())
        with computing:
            total += buffers[n % 2]
        consumed[n % 2] = computing.record()
    finish()
    assert not waits or total[0] == 15


def fork_and_join():
    x, branches = noise(N), free_streams(3)
    started, parts = LEGACY.record(), []
    for n, branch in enumerate(branches):
        branch.wait_event(started)
        with branch:
            parts.append(x * n)
    for branch in branches:
        LEGACY.wait_event(branch.record())
    x += sum(parts)
    finish()


def polled():
    (x,), (stream,) = ready(noise(N)), free_streams(1)
    with stream:
        x += 1
    done = stream.record()
    while not done.done:
        pass
    x *= 2
    finish()


def uploaded_with_no_wait():
    """The pool of pinned memory sees that the upload is over, which orders nothing."""
    (stream,) = free_streams(1)
    with stream:
        x = noise(N)
    noise(N)
    x *= 2
    finish()


def legacy_beside_other_data():
    (x, y), (stream,) = ready(noise(N), noise(N)), free_streams(1)
    for _ in range(2):
        x += 1
        with stream:
            y += 1
    finish()


def handed_between_threads():
    batches = queue.Queue()

    def load():
        with cupy.cuda.Stream(non_blocking=True) as stream:
            batch = cupy.ones(N)
            stream.synchronize()
        batches.put(batch)

    (loader := threading.Thread(target=load)).start()
    with cupy.cuda.Stream(non_blocking=True):
        assert batches.get().sum() == N
    loader.join()


def kernels_that_wait_for_each_other():
    flags, met = ready(cupy.zeros(2, np.int32), cupy.zeros(2, np.int32))
    greet, streams = kernels()["greet"], free_streams()
    for me, stream in enumerate(streams):
        greet((1,), (1,), (flags, np.int32(me), met), stream=stream)
    finish()
    assert met.tolist() == [1, 1]


def a_kernel_that_waits_for_the_host():
    """It gives up after 0.15 s."""
    flag = np.frombuffer(cupy.cuda.alloc_pinned_memory(4), np.int32, 1)
    (x,), hold, flag[0] = ready(cupy.zeros(1, np.int32)), kernels()["hold"], 0
    x += 1
    hold((1,), (1,), (np.uint64(flag.ctypes.data), x))
    x += 1
    flag[0] = 1
    assert x.item() == 2


def stream_ordered_memory(waits=True):
    owner, other = free_streams()
    with owner:
        x = cupy.ndarray(N, memptr=cupy.cuda.malloc_async(8 * N))
        x.fill(1)
    other.wait_event(owner.record())
    with other:
        total = x.sum()
    if waits:
        owner.wait_event(other.record())
    with owner:
        del x
    finish()
    return total


def pitched_copy(to_the_host):
    """The host waits only for a copy that it is an end of."""
    (x, y), (stream,) = ready(noise(64, 64), noise(64, 64)), free_streams(1)
    host = np.empty((64, 64), np.float32)
    target = host.ctypes.data if to_the_host else y.data.ptr
    cupy.cuda.runtime.memcpy2D(target, 256, x.data.ptr, 256, 256, 64, 4)
    with stream:
        x += 1
    finish()


def free_as_a_wait(from_a_pool):
    (x,), (one, two) = ready(noise(N)), free_streams()
    runtime = cupy.cuda.runtime
    spare = runtime.mallocAsync(8, one.ptr) if from_a_pool else runtime.malloc(8)
    finish()
    with one:
        x += 1
    runtime.free(spare)
    with two:
        x *= 2
    finish()


def context_waits():
    (x,), (one, two) = ready(noise(N)), free_streams()
    with one:
        x += 1
    done = one.record()
    driver.cuCtxWaitEvent(driver.cuCtxGetCurrent()[1], done.ptr)
    with two:
        x *= 2
        kernels()["idle"]((1,), (1,), ())
    finish()


def with_numba(fenced):
    from numba import cuda

    @cuda.jit
    def add_one(given, made):
        made[cuda.grid(1)] = given[cuda.grid(1)] + 1

    x, y, z = (cuda.to_device(np.zeros(4096)) for _ in range(3))
    one, two, done = cuda.stream(), cuda.stream(), cuda.event()
    add_one[32, 128, one](x, y)
    if fenced:
        done.record(one)
        done.wait(two)
    add_one[32, 128, two](y, z)
    finish()


def checked(answer):
    """The result of a call to the driver, which must have succeeded."""
    status, *results = answer
    assert not status, status
    return results[0] if results else None


def ordered_by_a_value(waits=True):
    """The write is queued before the wait, so the wait is sure to end."""
    (x, flag), (first, second) = ready(noise(N), cupy.zeros(1, np.int32)), free_streams()
    with first:
        x += 1
    checked(driver.cuStreamWriteValue32(first.ptr, flag.data.ptr, 1, 0))
    if waits:
        checked(driver.cuStreamWaitValue32(second.ptr, flag.data.ptr, 1, 0))
    with second:
        x *= 2
    finish()


def flag_set_by_a_kernel():
    (x, flag), (first, second) = ready(noise(N), cupy.zeros(1, np.int32)), free_streams()
    x *= 2  # loading a kernel later would wait for the stream that waits
    flag += 0
    finish()
    with first:
        x *= 2
        flag += 1
    checked(driver.cuStreamWaitValue32(second.ptr, flag.data.ptr, 1, 0))
    with second:
        x *= 2
    finish()


@contextmanager
def a_green_context():
    whole = checked(driver.cuDeviceGetDevResource(0, driver.CUdevResourceType(1)))
    (part,) = checked(driver.cuDevSmResourceSplitByCount(1, whole, 0, 16))
    resources = checked(driver.cuDevResourceGenerateDesc([part], 1))
    yield (green := checked(driver.cuGreenCtxCreate(resources, 0, 1)))
    checked(driver.cuGreenCtxDestroy(green))


def green_event(waits=True):
    (x,), (other,), event = ready(noise(N)), free_streams(1), cupy.cuda.Event()
    with a_green_context() as green:
        stream = checked(driver.cuGreenCtxStreamCreate(green, 1, 0))
        checked(driver.cuMemsetD8Async(x.data.ptr, 0, x.nbytes, stream))
        checked(driver.cuGreenCtxRecordEvent(green, event.ptr))
        if waits:
            other.wait_event(event)
        with other:
            x += 1
        finish()
        checked(driver.cuStreamDestroy(stream))


def green_context_is_current():
    """While it is, the default stream is its own, and a wait for the context is a wait for it."""
    (x,), (other,) = ready(noise(N)), free_streams(1)
    with a_green_context() as green:
        checked(driver.cuCtxPushCurrent(checked(driver.cuCtxFromGreenCtx(green))))
        checked(driver.cuMemsetD8Async(x.data.ptr, 0, x.nbytes, 0))
        checked(driver.cuCtxSynchronize())
        checked(driver.cuCtxPopCurrent())
        with other:
            x += 1
        finish()
    x *= 2
    finish()


def copied_to_pageable_memory():
    """The driver usually waits for such a copy, but does not promise to."""
    (x,), (first, second), host = ready(noise(N)), free_streams(), np.empty(N, np.float32)
    with first:
        x += 1
    x.data.copy_to_host_async(host.ctypes.data, x.nbytes, first)
    with second:
        x *= 2
    finish()


def pinned(count=N):
    return np.frombuffer(cupy.cuda.alloc_pinned_memory(4 * count), np.float32, count)


def refilled_after_asarray(waits=False):
    host = pinned()
    for step in range(3):
        host[:] = step
        cupy.asarray(host)
        if waits:
            LEGACY.synchronize()
    finish()


def read_before_it_arrives(count, waits=False):
    (x,), host = ready(noise(count)), pinned(count)
    x.get(out=host, blocking=False)
    if waits:
        LEGACY.record().synchronize()
    host.sum()
    finish()


def two_small_slots():
    """Both lie on one page, and the host fills one while the other is being copied."""
    (x,), slots, copied = ready(noise(8)), pinned(16).reshape(2, 8), {}
    for step in range(6):
        if step % 2 in copied:
            copied[step % 2].synchronize()
        slots[step % 2] = step
        x.set(slots[step % 2], LEGACY)
        copied[step % 2] = LEGACY.record()
    assert x[0] == 5


def file_into_the_other_buffer():
    """A system call fails if it is given a page that the tracer has protected."""
    count = 50_000
    (x,), copied = ready(noise(count)), {}
    small, *buffers = (  # from no pool, so that the driver puts them side by side
        np.frombuffer(cupy.cuda.PinnedMemoryPointer(cupy.cuda.PinnedMemory(4 * n), 0), np.float32)
        for n in (8, count, count)
    )
    with open("/dev/zero", "rb", buffering=0) as file:
        for step in range(4):
            if step % 2 in copied:
                copied[step % 2].synchronize()
            x[:8].get(out=small, blocking=False)
            assert file.readinto(buffers[step % 2]) == 4 * count
            x.set(buffers[step % 2], LEGACY)
            copied[step % 2] = LEGACY.record()
    finish()


def pinned_source_of_a_graph(kept=False):
    """The pool keeps the block pinned, so the launch is safe for the GPU."""
    (x,), (stream,), host = ready(noise(N)), free_streams(1), pinned()
    stream.begin_capture()
    checked(driver.cuMemcpyHtoDAsync(x.data.ptr, host.ctypes.data, x.nbytes, stream.ptr))
    graph = stream.end_capture()
    if not kept:
        del host
    graph.launch(stream)
    finish()


def external_event(is_recorded_last=True):
    (x,), (first, second), event = ready(noise(N)), free_streams(), cupy.cuda.Event()
    x += 1
    finish()
    with first:
        first.begin_capture()
        for is_last in (False, True):
            if is_last:
                x += 1
            if is_last == is_recorded_last:
                checked(driver.cuEventRecordWithFlags(event.ptr, first.ptr, 1))
        first.end_capture().launch()
    second.wait_event(event)
    with second:
        x *= 2
    finish()


def chunk_node(given, made):
    """The parameters of a kernel node, and the arrays that they point to."""
    values = np.array([given.data.ptr, made.data.ptr, 0], np.uint64)
    listed = values.ctypes.data + 8 * np.arange(3, dtype=np.uint64)
    node = driver.CUDA_KERNEL_NODE_PARAMS()
    node.func, node.kernelParams = driver.CUfunction(kernels()["chunk"].ptr), listed.ctypes.data
    node.gridDimX, node.blockDimX = given.size // 256, 256
    node.gridDimY = node.gridDimZ = node.blockDimY = node.blockDimZ = 1
    return node, values, listed


def node_by_node(has_an_edge):
    x, y = ready(noise(N), noise(N))
    graph, fill = checked(driver.cuGraphCreate(0)), driver.CUDA_MEMSET_NODE_PARAMS()
    fill.dst, fill.elementSize, fill.width, fill.height = x.data.ptr, 4, N, 1
    context = checked(driver.cuCtxGetCurrent())
    before = [checked(driver.cuGraphAddMemsetNode(graph, None, 0, fill, context))] * has_an_edge
    parameters = chunk_node(x, y)
    checked(driver.cuGraphAddKernelNode(graph, before or None, len(before), parameters[0]))
    checked(driver.cuGraphLaunch(checked(driver.cuGraphInstantiate(graph, 0)), 0))
    finish()


def repointed_node(when):
    """The first input goes back to the pool, so even a launch that used it would be safe."""
    (old, new, out), (stream,) = ready(noise(N), noise(N), noise(N)), free_streams(1)
    chunk = kernels()["chunk"]
    stream.begin_capture()
    chunk((N // 256,), (256,), (old, out, np.int32(0)), stream=stream)
    graph = cupy.cuda.runtime.streamEndCapture(stream.ptr)
    (node,), parameters = checked(driver.cuGraphGetNodes(graph, 1)), chunk_node(new, out)
    if when == "before":
        checked(driver.cuGraphKernelNodeSetParams(node, parameters[0]))
    executable = checked(driver.cuGraphInstantiate(graph, 0))
    if when == "after":
        checked(driver.cuGraphExecKernelNodeSetParams(executable, node, parameters[0]))
    del old
    checked(driver.cuGraphLaunch(executable, stream.ptr))
    finish()


def graph_that_allocates():
    (out,), (stream,) = ready(noise(N)), free_streams(1)
    cupy.add(out, 1, out=out)
    finish()
    with stream:
        stream.begin_capture()
        own = cupy.ndarray(N, np.float32, cupy.cuda.malloc_async(4 * N))
        kernels()["chunk"]((N // 256,), (256,), (out, own, np.int32(0)))
        cupy.add(own, 1, out=out)
        del own
        stream.end_capture().launch()
    finish()


def dependent(build):
    """The consumer may overlap its producer, and has a wait only if it is built for sm_90."""
    if int(cupy.cuda.Device().compute_capability) < 90:
        raise rig.CouldNotCheck("this card has no dependent launch")
    source = ROOT / "kernels/dependent-launch/pair.cu"
    launching = runpy.run_path(str(source.with_name("launching.py")))
    produce = rig.load(rig.ptx(source, rig.arch()))["produce"]
    consume = launching["compiled_by_the_driver"](rig.ptx(source, build), "consume")
    data, wrong = ready(cupy.zeros(32, np.int32), cupy.zeros(1, np.int32))
    launching["launch"](produce, False, data, 7, 1, 0)
    launching["launch"](consume, True, data, 7, wrong, 1)
    finish()


OVERLAPPING = r"""
extern "C" __global__ void produce(int* data) { data[threadIdx.x] += 1; }
extern "C" __global__ void forgets(int* data) { data[threadIdx.x] += 1; }
extern "C" __global__ void waits(int* data) {
  asm volatile("griddepcontrol.wait;" ::: "memory");
  data[threadIdx.x] += 1;
}
#ifndef __CUDACC_RTC__
extern "C" int run(int* data, int does_wait) {
  cudaLaunchAttribute allowed{cudaLaunchAttributeProgrammaticStreamSerialization};
  allowed.val.programmaticStreamSerializationAllowed = 1;
  cudaLaunchConfig_t config{1, 32, 0, 0, &allowed, 1};
  produce<<<1, 32>>>(data);
  return cudaLaunchKernelEx(&config, does_wait ? waits : forgets, data);
}
#endif
"""


def built_for_this_card(consumer, by):
    if int(cupy.cuda.Device().compute_capability) < 90 or not shutil.which("nvcc"):
        raise rig.CouldNotCheck("this needs dependent launch, and nvcc")
    (data,) = ready(cupy.zeros(32, np.int32))
    if by == "nvcc":
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "k.cu").write_text(OVERLAPPING)
            options = f"-arch={rig.arch()} -shared -Xcompiler -fPIC k.cu -o k.so".split()
            subprocess.run(["nvcc", *options], cwd=folder, check=True)
            library = ctypes.CDLL(f"{folder}/k.so")
        assert library.run(ctypes.c_void_p(data.data.ptr), consumer == "waits") == 0
    else:
        launch = runpy.run_path(str(ROOT / "kernels/dependent-launch/launching.py"))["launch"]
        loaded = rig.load.__wrapped__(rig.ptx(OVERLAPPING, rig.arch()))  # anew, in the trace
        launch(loaded["produce"], False, data)
        launch(loaded[consumer], True, data)
    finish()


def free():
    return cupy.cuda.Stream(non_blocking=True)


def per_thread():
    return cupy.cuda.Stream.ptds


HALF = N // 2


def woken_by_a_host_function():
    (x,), (first, second), done = ready(cupy.zeros(N, "f")), free_streams(), threading.Event()
    with first:
        x += 1
    first.launch_host_func(threading.Event.set, done)
    assert done.wait(10)
    with second:
        x *= 2
    finish()
    assert (x == 2).all()


def two_results(part):
    whole, quotient, remainder = ready(*(cupy.arange(64) for _ in range(3)))
    first, second = free_streams()
    with first:
        cupy.divmod(whole, 3, quotient, remainder)
    with second:
        (whole, quotient)[part] + 1
    finish()


def pinned_after_a_first_copy():
    """The same address is pageable for one copy, and pinned for the next two."""
    (x,), host, (first, second) = ready(noise(256)), np.zeros(256, "f"), free_streams()
    x.get(out=host)
    cupy.cuda.runtime.hostRegister(host.ctypes.data, host.nbytes, 0)
    for stream in (first, second):
        x.data.copy_to_host_async(host.ctypes.data, host.nbytes, stream)
    finish()
    cupy.cuda.runtime.hostUnregister(host.ctypes.data)


PROGRAMS = {
    "race: a large FFT": partial(fft, 2**22),
    "race: a small FFT": partial(fft, 2**16),
    "sound: an FFT with the helper": partial(fft, 2**16, "helper"),
    "sound: an FFT behind an event": partial(fft, 2**22, "event"),
    "graph: temporaries": graph_temporaries,
    "sound: temporaries from a private pool": partial(graph_temporaries, private=True),
    "graph: a workspace that grows": graph_workspace,
    "sound: a workspace that is kept": partial(graph_workspace, kept=True),
    "reuse: freed while it is read": freed_while_read,
    "sound: freed after a wait": partial(freed_while_read, kept=True),
    "race: two non-blocking streams": partial(writer_and_reader, free, free),
    "race: behind a long delay": partial(writer_and_reader, free, free, delay_ms=400),
    "race: two blocking streams": partial(writer_and_reader, cupy.cuda.Stream, cupy.cuda.Stream),
    "race: the per-thread stream": partial(writer_and_reader, per_thread, free),
    "race: the legacy stream": partial(writer_and_reader, lambda: LEGACY, free),
    "sound: a blocking stream": partial(writer_and_reader, lambda: LEGACY, cupy.cuda.Stream),
    "sound: an event": partial(writer_and_reader, free, free, fenced=True),
    "sound: two halves": partial(slices, np.s_[: HALF + 1], np.s_[HALF + 1 :]),
    "race: halves that share an element": partial(slices, np.s_[: HALF + 1], np.s_[HALF:]),
    "sound: odd and even": partial(slices, np.s_[::2], np.s_[1::2]),
    "sound: columns": partial(slices, np.s_[:, :500], np.s_[:, 500:], (512, 512)),
    "race: the whole beside a half": whole_beside_a_half,
    "sound: a shared input": shared_input,
    "race: small ufuncs": partial(small_ufuncs, lambda x, y: [(x, y), (y, None)]),
    "race: small ufuncs in place": partial(small_ufuncs, lambda x, y: [(x, x), (x, y)]),
    "sound: small ufuncs": partial(small_ufuncs, lambda x, y: [(x, y), (x, None)]),
    "race: a write of the same values": same_values_again,
    "sound: a watched kernel beside small work": beside_small_work,
    "sound: one name for two kernels": one_name_for_two_kernels,
    "sound: neighbours in a word": neighbours_in_a_word,
    "sound: scattered to different places": scattered,
    "sound: gathered from the other half": partial(gathered, np.s_[HALF:]),
    "race: gathered from an array that is being written": partial(gathered, np.s_[:]),
    "sound: chunks in place": partial(chunks, in_place=True),
    "sound: chunks from one array to another": partial(chunks, in_place=False),
    "race: chunks that overlap": partial(chunks, in_place=True, step=HALF),
    "sound: a double-buffered pipeline": double_buffered,
    "race: a buffer refilled too soon": partial(double_buffered, waits=False),
    "sound: a poll": polled,
    "race: an upload with no wait": uploaded_with_no_wait,
    "sound: fork and join": fork_and_join,
    "sound: the legacy stream beside other data": legacy_beside_other_data,
    "sound: handed between threads": handed_between_threads,
    "sound: kernels that wait for each other": kernels_that_wait_for_each_other,
    "sound: a kernel that waits for the host": a_kernel_that_waits_for_the_host,
    "sound: stream-ordered memory": stream_ordered_memory,
    "race: a stream-ordered free": partial(stream_ordered_memory, waits=False),
    "sound: a pitched copy to the host": partial(pitched_copy, to_the_host=True),
    "race: a pitched copy on the device": partial(pitched_copy, to_the_host=False),
    "sound: a free that waits": partial(free_as_a_wait, from_a_pool=False),
    "race: a free that does not wait": partial(free_as_a_wait, from_a_pool=True),
    "overlap: a consumer with no wait": partial(dependent, "sm_80"),
    "sound: a consumer that waits": partial(dependent, "sm_90"),
    "overlap: a cubin that forgets the wait": partial(built_for_this_card, "forgets", "NVRTC"),
    "sound: a cubin that waits": partial(built_for_this_card, "waits", "NVRTC"),
    "overlap: a library that forgets the wait": partial(built_for_this_card, "forgets", "nvcc"),
    "sound: a library that waits": partial(built_for_this_card, "waits", "nvcc"),
    "race: Numba's kernels": partial(with_numba, fenced=False),
    "sound: Numba's kernels behind an event": partial(with_numba, fenced=True),
    "sound: woken by a host function": woken_by_a_host_function,
    "sound: the input of a ufunc with two results": partial(two_results, 0),
    "race: the first of a ufunc's two results": partial(two_results, 1),
    "race: two copies to memory that has been pinned since": pinned_after_a_first_copy,
    "sound: a context that waits": context_waits,
    "sound: a wait for a value": ordered_by_a_value,
    "race: a value that nothing waits for": partial(ordered_by_a_value, waits=False),
    "sound: a flag that a kernel sets": flag_set_by_a_kernel,
    "sound: a green context's event": green_event,
    "sound: a green context is current": green_context_is_current,
    "race: a green context's event that nothing waits for": partial(green_event, waits=False),
    "race: only a copy to pageable memory lies between": copied_to_pageable_memory,
    "race: the host refills what asarray copies": refilled_after_asarray,
    "sound: the host refills it after a wait": partial(refilled_after_asarray, waits=True),
    "race: the host reads a number too early": partial(read_before_it_arrives, 1),
    "race: the host reads an array too early": partial(read_before_it_arrives, N),
    "sound: the host reads it after a wait": partial(read_before_it_arrives, N, waits=True),
    "sound: two small slots": two_small_slots,
    "sound: a file is read into the other buffer": file_into_the_other_buffer,
    "graph: a pinned source goes back to CuPy's pool": pinned_source_of_a_graph,
    "sound: a pinned source is kept": partial(pinned_source_of_a_graph, kept=True),
    "sound: an external event in a graph": external_event,
    "race: an external event too early in a graph": partial(external_event, False),
    "race: nodes with no edge": partial(node_by_node, has_an_edge=False),
    "sound: nodes with an edge": partial(node_by_node, has_an_edge=True),
    "graph: a node keeps its pointer": partial(repointed_node, "never"),
    "sound: a node is repointed before instantiation": partial(repointed_node, "before"),
    "sound: a node is repointed afterwards": partial(repointed_node, "after"),
    "sound: a graph that allocates": graph_that_allocates,
}

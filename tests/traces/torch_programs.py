"""Programs for the tracer, in PyTorch."""

import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import torch

N = 2**18
finish = torch.cuda.synchronize


def noise(*shape):
    made = torch.rand(shape, device="cuda")
    finish()
    return made


def freed_while_read(recorded=False):
    x, side = noise(N), torch.cuda.Stream()
    with torch.cuda.stream(side):
        total = x.sum()
    if recorded:
        x.record_stream(side)
    del x
    torch.zeros(N, device="cuda")
    finish()
    return total


def training(waits=True, recorded=True):
    layers = torch.nn.Linear(64, 256), torch.nn.LayerNorm(256), torch.nn.ReLU()
    model = torch.nn.Sequential(*layers, torch.nn.Linear(256, 10)).cuda()
    optimiser, side = torch.optim.Adam(model.parameters()), torch.cuda.Stream()

    def fetch():
        given = torch.rand(128, 64).pin_memory(), torch.randint(10, (128,)).pin_memory()
        with torch.cuda.stream(side):
            images, labels = (each.cuda(non_blocking=True) for each in given)
            return (images - 0.5) * 2, labels

    finish()
    ahead = fetch()
    for _ in range(4):
        if waits:
            torch.cuda.current_stream().wait_stream(side)
        for each in ahead if recorded else ():
            each.record_stream(torch.cuda.current_stream())
        (images, labels), ahead = ahead, fetch()
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(model(images), labels).backward()
        optimiser.step()
    finish()


def products(one_output=False):
    """In cuBLAS's closed kernels."""
    shared, inputs = noise(512, 512).half(), [noise(512, 512).half() for _ in "ab"]
    outputs = [torch.empty_like(shared) for _ in "ab"]
    finish()
    for n, stream in enumerate([torch.cuda.Stream(), torch.cuda.Stream()] * 2):
        with torch.cuda.stream(stream):
            torch.mm(inputs[n % 2], shared, out=outputs[0 if one_output else n % 2])
    finish()


def slices(*parts):
    x = noise(512, 512)
    for part in parts:
        with torch.cuda.stream(torch.cuda.Stream()):
            part(x).add_(1)
    finish()


def polled(event=torch.cuda.Event):
    x, side = noise(N), torch.cuda.Stream()
    with torch.cuda.stream(side):
        x += 1
    (done := event()).record(side)
    while not done.query():
        pass
    x *= 2
    finish()


def strided_reader():
    x, y = noise(512, 512), noise(512, 512)
    with torch.cuda.stream(torch.cuda.Stream()):
        x += 1
    x.T + y
    finish()


def graphed(kept=True):
    x, scale, graph = noise(64, 64), noise(64), torch.cuda.CUDAGraph()
    ((x * scale).relu() + x.T).sum(0)
    with torch.cuda.graph(graph):
        y = ((x * scale).relu() + x.T).sum(0)
    if not kept:
        scale = noise(64)
    for _ in range(2):
        x.copy_(noise(64, 64))
        graph.replay()
        y.clone()
    finish()


def branches():
    """Many kinds of kernel, whose arguments have padding, on a shared input."""
    x, kept = noise(8, 16, 32, 32), []
    weights = noise(16, 16, 3, 3)
    for stream in [torch.cuda.Stream() for _ in range(3)] * 2:
        with torch.cuda.stream(stream):
            y = torch.nn.functional.conv2d(x, weights, padding=1).permute(0, 2, 3, 1).softmax(-1)
            z = torch.cat([y[::2].amax(1), y[1::2].mean(2)]).cumsum(1).sort()[0]
            kept.append(z[z.flatten(1).sum(1).argsort()].transpose(0, 1).contiguous())
    finish()


def network():
    layers = torch.nn.Linear(64, 64), torch.nn.GELU(), torch.nn.Linear(64, 8)
    return torch.nn.Sequential(*layers).cuda()


def steps(model):
    for _ in range(4):
        model.zero_grad()
        model(noise(32, 64)).square().mean().backward()
    finish()


def allocating_threads():
    """The pool records and polls events while it holds its lock."""

    def allocate(_):
        own, side = torch.cuda.Stream(), torch.cuda.Stream()
        for n in range(100):
            with torch.cuda.stream(own):
                x = torch.ones(256 + n, device="cuda")
            side.wait_stream(own)
            with torch.cuda.stream(side):
                x[128:].sum()
            x.record_stream(side)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(allocate, range(4)))
    finish()


def waited_too_early(waits_again=False):
    x, side = noise(N), torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    x.fill_(1)
    if waits_again:
        side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        x.sum()
    finish()


def refilled(count, waits=False):
    """A large buffer is filled by several of OpenMP's threads."""
    device, host = noise(3, count), torch.zeros(count).pin_memory()
    for step in range(3):
        host.fill_(step)
        device[step].copy_(host, non_blocking=True)
        if waits:
            torch.cuda.current_stream().synchronize()
    finish()


def read_back(count, waits=False):
    for _ in range(3):
        result = (noise(count) + 1).to("cpu", non_blocking=True)
        if waits:
            torch.cuda.current_stream().synchronize()
        float(result[0])
    finish()


def graph_with_branches(joined=False, is_warm=False):
    x, side, graph = noise(N), torch.cuda.Stream(), torch.cuda.CUDAGraph()

    def step():
        x.mul_(0.5)
        side.wait_stream(main := torch.cuda.current_stream())
        with torch.cuda.stream(side):
            out = x.sin() if is_warm else x.clone()
        if joined:
            main.wait_stream(side)
        x.add_(1)
        main.wait_stream(side)
        return out

    if is_warm:
        x.mul_(0.5).sin(), x.add_(1)
    with torch.cuda.graph(graph):
        out = step()
    graph.replay()
    graph.replay()
    finish()
    return out


def branches_that_only_read():
    x, side, graph = noise(256, 256), torch.cuda.Stream(), torch.cuda.CUDAGraph()

    def step():
        shared = x.exp()
        side.wait_stream(main := torch.cuda.current_stream())
        with torch.cuda.stream(side):
            left = shared.sum(0)
        right = (shared @ shared).relu()
        main.wait_stream(side)
        return left + right

    step()
    finish()
    with torch.cuda.graph(graph):
        out = step()
    for _ in range(2):
        x.copy_(noise(256, 256))
        graph.replay()
    finish()
    return out


def uploading_graph(host, device):
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        device.copy_(host, non_blocking=True)
    return graph


def graph_source_refilled(waits=False):
    graph = uploading_graph(host := torch.zeros(N).pin_memory(), device := noise(N))
    for step in range(3):
        host.fill_(step)
        graph.replay()
        if waits:
            assert device[0] == step
    finish()


def graph_source_shared(graphs):
    """Each copy is captured with other numbers in one buffer, and all will read the last."""
    host, device = torch.zeros(N).pin_memory(), noise(2, N)
    if graphs == 1:
        with torch.cuda.graph(first := torch.cuda.CUDAGraph()):
            for step in range(2):
                device[step].copy_(host.fill_(step), non_blocking=True)
    else:
        first, _ = (uploading_graph(host.fill_(step), device[step]) for step in range(2))
    first.replay()
    assert device[0, 0] == 1


def graph_source_freed():
    """The pool keeps the block pinned, so the launch is safe for the GPU."""
    graph = uploading_graph(host := torch.zeros(N).pin_memory(), device := noise(N))
    del host
    graph.replay()
    return device.sum().item()


def expandable(waits=False):
    """Such a tensor is mapped in parts of 20 MiB."""

    def set_expandable(is_on):
        torch.cuda.empty_cache()
        with warnings.catch_warnings(action="ignore"):
            torch.cuda.memory._set_allocator_settings(f"expandable_segments:{is_on}")

    set_expandable(True)
    try:
        x, side = noise(2, 2**23), torch.cuda.Stream()
        assert any(segment["is_expandable"] for segment in torch.cuda.memory_snapshot())
        x += 1
        if waits:
            side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            x[1].clone()
        finish()
        del x
    finally:
        set_expandable(False)


PROGRAMS = {
    "reuse: no record_stream": freed_while_read,
    "sound: record_stream": partial(freed_while_read, recorded=True),
    "sound: training with a prefetching stream": training,
    "race: training that does not wait for its batch": partial(training, waits=False),
    "reuse: training with no record_stream": partial(training, recorded=False),
    "sound: products of a shared matrix": products,
    "race: products into one matrix": partial(products, one_output=True),
    "sound: rows": partial(slices, lambda x: x[:100], lambda x: x[100:]),
    "sound: columns of a tensor": partial(slices, lambda x: x[:, :500], lambda x: x[:, 500:]),
    "race: rows that overlap": partial(slices, lambda x: x[:200], lambda x: x[100:]),
    "sound: an event that is polled": polled,
    "race: a strided reader": strided_reader,
    "sound: a graph": graphed,
    "graph: an input that is replaced": partial(graphed, kept=False),
    "sound: branches": branches,
    "sound: compiled to graphs": lambda: steps(torch.compile(network(), mode="reduce-overhead")),
    "sound: two graphs that share a pool": lambda: steps(
        torch.cuda.make_graphed_callables(network(), (noise(32, 64),))
    ),
    "sound: threads that allocate": allocating_threads,
    "sound: a torch.Event that is polled": partial(polled, torch.Event),
    "race: a wait that comes too early": waited_too_early,
    "sound: a wait that comes in time": partial(waited_too_early, waits_again=True),
    "race: the host refills a small buffer": partial(refilled, 4),
    "race: the host refills a large buffer": partial(refilled, 4 * N),
    "sound: the host refills a buffer after a wait": partial(refilled, 4 * N, waits=True),
    "race: the host reads a small result too early": partial(read_back, 1),
    "race: the host reads a large result too early": partial(read_back, N),
    "sound: the host reads a result after a wait": partial(read_back, N, waits=True),
    "race: a graph's branch copies what another changes": graph_with_branches,
    "race: a graph's branch reads what another changes": partial(graph_with_branches, is_warm=True),
    "sound: a graph's branches are joined": partial(graph_with_branches, joined=True),
    "sound: a graph's branches only read": branches_that_only_read,
    "race: the host refills a running graph's source": graph_source_refilled,
    "sound: the host refills it between launches": partial(graph_source_refilled, waits=True),
    "graph: one pinned source for two captured copies": partial(graph_source_shared, 1),
    "graph: one pinned source for two graphs": partial(graph_source_shared, 2),
    "graph: a pinned source goes back to PyTorch's pool": graph_source_freed,
    "race: far into an expandable segment": expandable,
    "sound: an expandable segment behind a wait": partial(expandable, waits=True),
}

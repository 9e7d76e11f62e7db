"""Programs for the tracer, in PyTorch."""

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


def polled():
    x, side = noise(N), torch.cuda.Stream()
    with torch.cuda.stream(side):
        x += 1
    done = side.record_event()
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
}

"""Programs that need a process of their own. The first argument names one."""

import multiprocessing
import sys
import threading
from contextlib import contextmanager

import torch


@contextmanager
def logging_memory():
    """The thread keeps the GIL while it waits for the lock of PyTorch's pool."""
    stop = threading.Event()

    def log():
        while not stop.wait(1e-4):
            torch.cuda.memory_allocated()

    (thread := threading.Thread(target=log)).start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def growing():
    """Each step makes the pool call the driver with its lock held."""
    with logging_memory():
        for step in range(1, 21):
            total = torch.ones(step << 20, device="cuda").sum()
            torch.cuda.empty_cache()
    return total


def training():
    layers = torch.nn.Conv2d(3, 8, 3), torch.nn.BatchNorm2d(8), torch.nn.ReLU(), torch.nn.Flatten()
    model = torch.nn.Sequential(*layers, torch.nn.Linear(8 * 30 * 30, 10)).cuda()
    optimiser = torch.optim.AdamW(model.parameters())
    data = torch.utils.data.TensorDataset(torch.rand(512, 3, 32, 32), torch.randint(10, (512,)))
    loader = torch.utils.data.DataLoader(data, 32, shuffle=True, num_workers=2, pin_memory=True)
    with logging_memory():
        for _ in range(2):
            for batch in loader:
                images, labels = (each.cuda(non_blocking=True) for each in batch)
                optimiser.zero_grad()
                loss = torch.nn.functional.cross_entropy(model(images), labels)
                loss.backward()
                optimiser.step()
            print(loss.item())


def racing():
    x = torch.ones(1024, device="cuda")
    with torch.cuda.stream(torch.cuda.Stream()):
        x += 1
    torch.cuda.synchronize()


def children(method):
    processes = [multiprocessing.get_context(method).Process(target=racing) for _ in range(2)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
        assert process.exitcode == 0


def under_the_other_tools():
    from hazardbook import memory, streams

    assert not streams.stress(growing).races
    assert memory.poison(growing).verdict == "unaffected"


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])

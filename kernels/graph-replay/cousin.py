"""The same mistake with no graph: PyTorch frees a tensor that another stream has yet to read."""

import torch

SIZE, SLEEP_CYCLES = 2**18, 20_000_000


def read_on_the_side(recorded: bool) -> float:
    """The mean of a tensor of ones."""
    ones, side = torch.ones(SIZE, device="cuda"), torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        torch.cuda._sleep(SLEEP_CYCLES)  # earlier work
        mean = ones.mean()
    if recorded:
        ones.record_stream(side)
    del ones
    torch.full((SIZE,), 7.0, device="cuda")
    torch.cuda.synchronize()
    return float(mean)

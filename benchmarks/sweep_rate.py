"""Trials a second in a sweep, against starting a process for each. Needs a GPU."""

import time
from dataclasses import replace

from hazardbook.gpu import machine
from hazardbook.lab import measuring
from hazardbook.lab.cases import find_case
from hazardbook.lab.trials import Trial
from hazardbook.lab.worker import Worker


def rate(trial: Trial, count: int, warm: bool) -> float:
    worker = Worker(find_case("barrier").kernels)
    points = measuring.grid(
        {"nall": [*range(1, count + 1)], "block_size": [256], "variant": ["tuned"]}
    )
    if warm:
        measuring.run(worker, trial, points[:1], "starting")
    started = time.perf_counter()
    rows = measuring.run(worker, trial, points, "trials")
    assert all(row["outcome"] == "ok" for row in rows)
    return count / (time.perf_counter() - started)


if __name__ == "__main__":
    # The tuned scan compiles in a moment, so the baseline is the process and not the compiler.
    scan = Trial("scan")
    swept, one_each = rate(scan, 1100, warm=True), rate(replace(scan, fresh=True), 3, warm=False)
    print(machine.find_gpu())
    print(f"one worker:       {swept:8.1f} trials/s")
    print(f"a process each:   {one_each:8.2f} trials/s")
    print(f"ratio:            {swept / one_each:8.0f}")

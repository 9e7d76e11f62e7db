"""Running a trial at every point of a grid, under the rules that keep the GPU safe."""

import itertools
import math
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, closing, nullcontext
from functools import partial
from typing import Any

from hazardbook.errors import BadInput, RunFailed
from hazardbook.gpu.observing import Reply, Row, plain
from hazardbook.lab.concurrency import GpuLock, max_processes
from hazardbook.lab.trials import Trial
from hazardbook.lab.worker import Worker, describe
from hazardbook.lab.worker_main import prepare

OUTCOMES = ("ok", "wrong", "stalled", "fault", "skipped")
MAX_POINTS = 500_000
MAX_FAULTS = 2
PREPARE_TIMEOUT_S = 600

HoldLock = Callable[[], AbstractContextManager[None]]
Replies = Generator[tuple[Worker, Reply], None, None]


def axis_values(axes: dict[str, Any]) -> dict[str, list[Any]]:
    """Each axis as a list of distinct plain values. A single value is an axis of length one."""
    lists = {}
    for axis, given in axes.items():
        several = isinstance(given, Iterable) and not isinstance(given, str)
        values = itertools.islice(given, MAX_POINTS + 1) if several else [given]
        values = [plain(value) for value in values]
        if not values or not all(isinstance(value, int | float | str) for value in values):
            raise BadInput(f"the axis {axis} must hold numbers or text, and at least one value")
        lists[axis] = list(dict.fromkeys(values))
    if math.prod(map(len, lists.values())) > MAX_POINTS:
        raise BadInput(f"a sweep can have at most {MAX_POINTS:,} points")
    return lists


def grid(axes: dict[str, list[Any]]) -> list[Row]:
    """Every combination of the axes' values. The last axis changes fastest."""
    return [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())]


def run(
    worker: Worker,
    trial: Trial,
    points: Sequence[Row],
    lock: GpuLock | None = None,
    progress: Callable[[int], None] = lambda _: None,
) -> list[Row]:
    """The rows from each point. After an unexpected fault or stall, the rest are skipped."""
    expects_faults = "faults" in trial.needs
    if expects_faults and len(points) > MAX_FAULTS:
        raise BadInput(f"a trial that faults can run at {MAX_FAULTS} points at most")
    alone = trial.uses_gpu and (trial.alone or expects_faults)
    hold = lock.held if lock and alone else nullcontext
    ask = _in_a_process_each if trial.fresh else _in_one_process
    rows: list[Row] = []
    with closing(ask(worker, trial, points, hold)) as replies:
        for done, (point, (runner, reply)) in enumerate(zip(points, replies, strict=True), 1):
            health = _check_health(runner) if reply.context_lost and trial.uses_gpu else {}
            rows += [
                _with_valid_outcome(point | {"outcome": "ok"} | row | health) for row in reply.rows
            ]
            if reply.unable or (reply.context_lost and not expects_faults):
                stopped = {"outcome": "skipped", "detail": f"stopped after {describe(point)}"}
                skipped = reply.rows[0] if reply.unable else stopped
                return rows + [later | skipped for later in points[done:]]
            progress(done)
    return rows


def _in_one_process(worker: Worker, trial: Trial, points: Sequence[Row], hold: HoldLock) -> Replies:
    _prepare(trial, trial.prepare, {worker: points})
    with hold(), closing(worker.replies(trial, points)) as replies:
        yield from ((worker, reply) for reply in replies)


def _in_a_process_each(
    worker: Worker, trial: Trial, points: Sequence[Row], hold: HoldLock
) -> Replies:
    """The processes start and prepare together. Then each runs its trial while the others idle."""
    if (together := max_processes()) == 1:
        worker.stop()
    for first in range(0, len(points), together):
        workers = {worker.another(): [point] for point in points[first : first + together]}
        with ExitStack() as stack:
            stack.callback(_stop, workers)
            _prepare(trial, "", workers)
            stack.enter_context(hold())
            stack.callback(_stop, workers)  # ending a context is GPU work too, so it needs the lock
            _prepare(trial, trial.prepare, workers)
            yield from ((member, member.run(trial, point)) for member, (point,) in workers.items())


def _stop(workers: Iterable[Worker]) -> None:
    with ThreadPoolExecutor() as pool:
        list(pool.map(Worker.stop, workers))


def _prepare(trial: Trial, name: str, workers: Mapping[Worker, Sequence[Row]]) -> None:
    """Have each worker import what it needs, and call the function `name` for its points."""
    uses_trials = bool(trial.prepare) or isinstance(trial.function, str)
    if not (uses_trials or trial.warm_up):
        return
    call = partial(prepare, trial.warm_up, uses_trials, name)
    timeout = max(trial.timeout, PREPARE_TIMEOUT_S)
    jobs = {worker: Trial(partial(call, at), timeout=timeout) for worker, at in workers.items()}
    for worker, job in jobs.items():
        worker.send(job, [{}])
    for worker, job in jobs.items():
        if (reply := worker.receive(job, workers[worker][0])).context_lost:
            raise RunFailed(f"preparing for a trial failed: {reply.rows[0]['detail']}")


def _with_valid_outcome(row: Row) -> Row:
    if row["outcome"] not in OUTCOMES:
        raise RunFailed(f"a trial's outcome must be one of {OUTCOMES}, not {row['outcome']!r}")
    return row


def _check_health(worker: Worker) -> Row:
    def health_check() -> Row:
        from hazardbook.gpu import rig

        return rig.health_check()

    (row,) = worker.run(Trial(health_check, timeout=30), {}).rows
    if not row.get("healthy"):
        raise RunFailed(f"the GPU failed its health check after a lost context: {row}")
    return row

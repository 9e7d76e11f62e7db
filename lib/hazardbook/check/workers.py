"""Parsing modules and judging kernels, in this process or in a pool of others.

The pool is loky's. Forking is unsafe once CUDA or a thread has started, and the other ways that
multiprocessing has of starting a process run the caller's script again.
"""

import gc
import os
import pickle
import signal
import traceback
import warnings
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import BrokenExecutor, Future, as_completed
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any, NamedTuple, Self, TypeVar

from hazardbook.check.inputs.source import DeviceCode
from hazardbook.check.judging import NotUnderstood, Verdict, judge
from hazardbook.check.launches.parameters import ListedKernel, types_of
from hazardbook.check.names import readable
from hazardbook.check.usage import Usage
from hazardbook.errors import BadInput, CouldNotCheck
from hazardbook.ir import ptx, sass

WORTH_A_PROCESS = 2**18  # bytes of code
PARSED = ".parsed"  # the suffix of the file that holds a large module of PTX, once it is parsed
# A worker's heap keeps some room, in huge pages, so that each kernel need not fault its memory in.
HEAP = ":".join(
    f"glibc.malloc.{setting}"
    for setting in ("hugetlb=1", "top_pad=0x2000000", "trim_threshold=0x4000000")
)
CALLS_BETWEEN_COLLECTIONS = 64  # of all garbage. That of each call is collected at once
LONGEST_IDLE = 600  # seconds; a worker whose parent was killed ends after this


class InternalFailure(NamedTuple):
    """A bug in the checker, or a worker process that was killed."""

    reason: str

    @classmethod
    def of(cls, error: Exception) -> "InternalFailure":
        last = traceback.extract_tb(error.__traceback__)[-1]
        return cls(f"{error!r:.200} at {Path(last.filename).name}:{last.lineno}")

    def error(self, what: str) -> CouldNotCheck:
        return CouldNotCheck(f"{what}: internal failure: {self.reason}")


Outcome = Verdict | NotUnderstood | BadInput | InternalFailure
Listing = list[ListedKernel] | BadInput | InternalFailure
Arguments = tuple[Any, ...]
Returned = TypeVar("Returned")


def list_kernels(code: DeviceCode, with_types: bool) -> Listing:
    """The module's kernels. Their parameters' types take time, and few libraries need them."""
    try:
        module, kernels = _parsed(code)
        listed = [
            ListedKernel(
                readable(k.name), k.name, module.fingerprint(k), types_of(k) if with_types else ()
            )
            for k in kernels
        ]
    except BadInput as refusal:
        return refusal
    if isinstance(module, ptx.Module) and code.size >= WORTH_A_PROCESS:
        _keep_parsed(code, module)
    return listed


def judge_kernel(
    code: DeviceCode, index: int, usage: Usage, rules: Collection[str], effort: int
) -> Outcome:
    # The exceptions are copied, because their tracebacks hold the kernel's whole graph.
    try:
        module, kernels = _parsed(code)
        if isinstance(module, sass.Disassembly):
            return judge(sass.lower(module, kernels[index]), usage, rules, effort, code.arch)
        return judge(ptx.lower(module, kernels[index]), usage, rules, effort)
    except NotUnderstood as refusal:
        return NotUnderstood(str(refusal))
    except BadInput as refusal:
        return BadInput(str(refusal))


@lru_cache(maxsize=1)
def _parsed(code: DeviceCode) -> tuple[ptx.Module | sass.Disassembly, list[Any]]:
    module: ptx.Module | sass.Disassembly
    if code.symbols:
        module = sass.Disassembly(code.path, code.arch, code.symbols)
    elif (kept := code.path.with_suffix(PARSED)).exists():
        module = pickle.loads(kept.read_bytes())
    else:
        module = ptx.parse(code.path.read_bytes().decode(errors="replace"))
    return module, module.kernels


def _keep_parsed(code: DeviceCode, module: ptx.Module) -> None:
    """For whichever process judges its kernels. Loading it takes a tenth as long as parsing."""
    with suppress(OSError):  # as when the disk is full. It is then parsed again
        with NamedTemporaryFile(dir=code.path.parent, delete=False) as file:
            pickle.dump(module, file)
        Path(file.name).replace(code.path.with_suffix(PARSED))


class WorkerPool:
    """Runs batches of calls in this process, or in workers once it expects enough work."""

    def __init__(self, cores: int) -> None:
        self._cores, self._workers = cores, 0
        self._executor: Any = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: object, *_: object) -> None:
        self._shut_down(kill=error is not None)
        _parsed.cache_clear()

    def expect(self, size: int) -> None:
        """Says how many bytes of code the next calls are about."""
        if size >= WORTH_A_PROCESS:
            self._workers = self._cores

    def run(
        self, function: Callable[..., Returned], batches: list[list[Arguments]]
    ) -> Iterator[tuple[Arguments, Returned | InternalFailure]]:
        """Each call's arguments and result. A call that kills its worker loses only itself."""
        if not self._workers:
            yield from ((call, _attempt(function, call)) for batch in batches for call in batch)
            return
        while batches:
            futures = {self._submit(function, batch): batch for batch in batches}
            for future in as_completed(list(futures)):
                if not isinstance(future.exception(), BrokenExecutor):
                    yield from zip(futures.pop(future), future.result(), strict=True)
            # If a worker died, it was running one of the first batches that are left.
            if batches := list(futures.values()):
                self._shut_down()
                for batch in batches[: self._workers]:
                    yield from ((call, self._run_alone(function, call)) for call in batch)
                del batches[: self._workers]

    def _run_alone(self, function: Callable[..., Any], call: Arguments) -> Any:
        try:
            return self._submit(function, [call]).result()[0]
        except BrokenExecutor:
            self._shut_down()
            return InternalFailure("its process was killed, perhaps for lack of memory")

    def _submit(self, function: Callable[..., Any], batch: list[Arguments]) -> Future[list[Any]]:
        from loky import ProcessPoolExecutor  # only now, since most small checks need no workers

        # loky replaces a worker whose memory has grown, which loses nothing.
        warnings.filterwarnings("ignore", "A worker (was restarted|stopped) while", module="loky")
        self._executor = self._executor or ProcessPoolExecutor(
            self._workers,
            timeout=LONGEST_IDLE,
            initializer=_start_worker,
            env={"OPENBLAS_NUM_THREADS": "1", "GLIBC_TUNABLES": os.getenv("GLIBC_TUNABLES", HEAP)},
        )
        future = Future[list[Any]]()
        try:
            future = self._executor.submit(_run_batch, function, batch)
        except BrokenExecutor as error:
            future.set_exception(error)
        return future

    def _shut_down(self, *, kill: bool = False) -> None:
        if self._executor:
            self._executor.shutdown(kill_workers=kill)
            self._executor = None


def _attempt(function: Callable[..., Returned], call: Arguments) -> Returned | InternalFailure:
    # A kernel's graph is all live until it is done with, and rescanning it doubles the time.
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        return function(*call)
    except Exception as error:
        return InternalFailure.of(error)
    finally:
        if was_enabled:
            gc.enable()


def _start_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # whoever started this process ends it
    gc.disable()
    gc.freeze()


def _run_batch(function: Callable[..., Any], batch: list[Arguments]) -> list[Any]:
    results = []
    for call in batch:
        results.append(_attempt(function, call))
        gc.collect(0)  # the youngest objects are those of the last call
    if gc.get_count()[1] >= CALLS_BETWEEN_COLLECTIONS:
        gc.collect()
    return results

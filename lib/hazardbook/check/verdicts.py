"""Getting a verdict on every kernel: once each, on all cores, and not again in the next run."""

import threading
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import NamedTuple

from tqdm import tqdm

from hazardbook.check.cache import Cache, checker
from hazardbook.check.inputs.source import DeviceCode, Source
from hazardbook.check.judging import NotUnderstood, Shape, Verdict
from hazardbook.check.names import readable
from hazardbook.check.settings import Settings
from hazardbook.check.workers import Bench, Fault, Worker
from hazardbook.errors import BadInput

WORTH_A_PROCESS = 2**18  # bytes of code
WORTH_PARSING_AGAIN = 3  # kernels still waiting, for each worker that has the module already
Outcome = Verdict | NotUnderstood | BadInput | Fault


class Case(NamedTuple):
    """Kernels with the same case share a verdict."""

    fingerprint: bytes
    block: Shape | None
    position: tuple[bytes, str] | None  # where the verdict's PTX lines must be the kernel's own


class Kernel(NamedTuple):
    name: str
    symbol: str
    case: Case


@dataclass
class Docket:
    """A module's kernels."""

    module: DeviceCode
    has_lines: bool
    kernels: list[Kernel] = field(default_factory=list)
    refusal: BadInput | Fault | None = None
    waiting: deque[int] = field(default_factory=deque)
    surveyed: threading.Event = field(default_factory=threading.Event)
    workers: int = 0


class Verdicts:
    def __init__(self, settings: Settings, cache: Cache) -> None:
        self._settings, self._cache = settings, cache
        options = settings.rules, list(settings.block.items()), list(settings.exclude_kernels)
        self._key = "verdicts", checker(), options
        self._dockets: dict[tuple[bytes, bool], Docket] = {}
        self.outcomes: dict[Case, Outcome | None] = {}  # None while it is being judged
        self._stopped = False

    def docket(self, source: Source, module: DeviceCode) -> Docket:
        return self._dockets[module.digest, source.has_lines]

    def recall(self, source: Source) -> bool:
        """Whether all of its modules have been judged before."""
        keys = {(module.digest, source.has_lines): module for module in source.modules}
        for key in keys.keys() - self._dockets.keys():
            if (kept := self._cache.recall(*self._key, *key)) is not None:
                kernels, outcomes = kept
                self.outcomes |= outcomes
                self._dockets[key] = Docket(keys[key], source.has_lines, kernels)
        return all(key in self._dockets for key in keys)

    def judge(self, sources: Iterable[Source]) -> None:
        new = {
            (module.digest, source.has_lines): Docket(module, source.has_lines)
            for source in sources
            if not self.recall(source)
            for module in source.modules
            if (module.digest, source.has_lines) not in self._dockets
        }
        if new:
            self._hear(sorted(new.values(), key=lambda docket: -docket.module.size))
        self._dockets |= new
        for key, docket in new.items():
            cases = {kernel.case for kernel in docket.kernels} & self.outcomes.keys()
            outcomes = {case: self.outcomes[case] for case in cases}
            if not (docket.refusal or any(isinstance(o, Fault) for o in outcomes.values())):
                self._cache.keep((docket.kernels, outcomes), *self._key, *key)

    def _hear(self, dockets: list[Docket]) -> None:
        turns = iter(list(zip([None, *dockets], dockets, strict=False)))
        with tqdm(
            desc="judging", total=0, unit="kernel", leave=False, delay=1, disable=None
        ) as bar:
            if sum(docket.module.size for docket in dockets) < WORTH_A_PROCESS:
                return self._work(Bench(), turns, dockets, bar)
            workers = [Worker() for _ in range(self._settings.cores)]
            with ThreadPoolExecutor(len(workers)) as pool:
                try:
                    list(pool.map(lambda each: self._work(each, turns, dockets, bar), workers))
                except BaseException:
                    self._stopped = True
                    for worker in workers:
                        worker.close()
                    raise

    def _work(
        self,
        worker: Bench | Worker,
        turns: Iterator[tuple[Docket | None, Docket]],
        dockets: list[Docket],
        bar: tqdm,
    ) -> None:
        """Take modules while there are any, and then help with those of the others."""
        try:
            for before, docket in turns:
                try:
                    if not self._stopped:
                        self._survey(worker, docket, before)
                        bar.total += len(docket.waiting)
                finally:
                    docket.surveyed.set()
                self._drain(worker, docket, bar)
            dockets[-1].surveyed.wait()
            while not self._stopped:
                docket = max(dockets, key=_backlog)
                if _backlog(docket) < WORTH_PARSING_AGAIN:
                    break
                self._drain(worker, docket, bar)
        finally:
            worker.close()

    def _survey(self, worker: Bench | Worker, docket: Docket, before: Docket | None) -> None:
        found = worker.ask(Bench.survey, docket.module)
        if before:  # so that the same copy of a kernel is judged in every run
            before.surveyed.wait()
        if isinstance(found, BadInput | Fault):
            docket.refusal = found
            return
        for index, (symbol, fingerprint) in enumerate(found):
            name = readable(symbol)
            position = (docket.module.digest, symbol) if docket.has_lines else None
            case = Case(fingerprint, self._settings.shape_of(name), position)
            docket.kernels.append(Kernel(name, symbol, case))
            if not (case in self.outcomes or self._settings.excludes_kernel(name)):
                self.outcomes[case] = None
                docket.waiting.append(index)

    def _drain(self, worker: Bench | Worker, docket: Docket, bar: tqdm) -> None:
        docket.workers += 1
        while not self._stopped:
            try:
                case = docket.kernels[index := docket.waiting.popleft()].case
            except IndexError:
                return
            asked = docket.module, index, case.block, self._settings.rules
            self.outcomes[case] = worker.ask(Bench.judge, *asked)
            bar.update()


def _backlog(docket: Docket) -> float:
    """Disassembling a part again takes as long as judging about a third of it."""
    spent = len(docket.module.symbols) / 3
    return len(docket.waiting) / max(docket.workers, 1) - spent

"""Getting a verdict on every kernel: once each, on all cores, and not again in the next run."""

from collections.abc import Iterable
from typing import NamedTuple

from tqdm import tqdm

from hazardbook.check import workers
from hazardbook.check.cache import CheckCache, checker
from hazardbook.check.inputs.source import DeviceCode, Source
from hazardbook.check.names import readable
from hazardbook.check.settings import CheckSettings
from hazardbook.check.usage import Usage
from hazardbook.check.workers import InternalFailure, Outcome, WorkerPool
from hazardbook.errors import BadInput
from hazardbook.launches import KnownLaunch

WORTH_A_PROCESS = 2**18  # bytes of code
BATCHES_PER_CORE = 8  # more would share the work more evenly, but each parses its module again
# A module's digest, and whether its findings are reported by their line in the PTX.
ModuleKey = tuple[bytes, bool]


class VerdictKey(NamedTuple):
    """Kernels with the same key share a verdict, whatever their names and files."""

    fingerprint: bytes
    usage: Usage
    position: tuple[bytes, str] | None  # where the verdict's PTX lines must be the kernel's own


class ModuleKernel(NamedTuple):
    """One of the kernels that a module holds."""

    name: str
    symbol: str
    key: VerdictKey


class VerdictStore:
    """The kernels of each module and their verdicts, from the cache or newly judged."""

    def __init__(self, settings: CheckSettings, cache: CheckCache) -> None:
        self._settings, self._cache = settings, cache
        options = settings.rules, list(settings.block.items()), list(settings.exclude_kernels)
        self._cache_key = "verdicts", checker(), options, settings.effort
        self._kernels: dict[ModuleKey, list[ModuleKernel] | BadInput | InternalFailure] = {}
        self._outcomes: dict[VerdictKey, Outcome] = {}

    def kernels(
        self, source: Source, module: DeviceCode
    ) -> list[ModuleKernel] | BadInput | InternalFailure:
        """The module's kernels, or why it could not be parsed."""
        return self._kernels[module.digest, source.has_lines]

    def outcome(self, kernel: ModuleKernel) -> Outcome:
        return self._outcomes[kernel.key]

    def recall(self, source: Source) -> bool:
        """Loads what the cache has for a source. Says whether that covers all of its modules."""
        keys = {(module.digest, source.has_lines) for module in source.modules}
        for key in keys - self._kernels.keys():
            if (kept := self._cache.recall(*self._cache_key, *key)) is not None:
                self._outcomes |= kept[1]
                self._kernels[key] = kept[0]
        return all(key in self._kernels for key in keys)

    def judge(self, sources: Iterable[Source]) -> None:
        new = {
            (module.digest, source.has_lines): module
            for source in sources
            if not self.recall(source)
            for module in source.modules
            if (module.digest, source.has_lines) not in self._kernels
        }
        new = dict(sorted(new.items(), key=lambda item: -item[1].size))
        is_large = sum(module.size for module in new.values()) >= WORTH_A_PROCESS
        with WorkerPool(self._settings.cores if is_large else 0) as pool:
            self._judge_kernels(pool, self._list_kernels(pool, new))
        for key in new:
            if isinstance(kernels := self._kernels[key], list):
                outcomes = {
                    k.key: self._outcomes[k.key] for k in kernels if k.key in self._outcomes
                }
                if not any(isinstance(each, InternalFailure) for each in outcomes.values()):
                    self._cache.keep((kernels, outcomes), *self._cache_key, *key)

    def _list_kernels(
        self, pool: WorkerPool, modules: dict[ModuleKey, DeviceCode]
    ) -> dict[VerdictKey, tuple[DeviceCode, int]]:
        """Gives the first copy of each kernel that has no verdict yet, as a module and an index."""
        pending: dict[VerdictKey, tuple[DeviceCode, int]] = {}
        listed = dict(pool.run(workers.list_kernels, [[(code,)] for code in modules.values()]))
        for (digest, has_lines), code in modules.items():
            if not isinstance(found := listed[code,], list):
                self._kernels[digest, has_lines] = found
                continue
            kernels = self._kernels[digest, has_lines] = []
            for index, (symbol, fingerprint) in enumerate(found):
                name, position = readable(symbol), (digest, symbol) if has_lines else None
                block = self._settings.shape_of(name)
                usage = Usage((KnownLaunch("stated", block=block),) if block else ())
                key = VerdictKey(fingerprint, usage, position)
                kernels.append(ModuleKernel(name, symbol, key))
                if not (key in self._outcomes or self._settings.excludes_kernel(name)):
                    pending.setdefault(key, (code, index))
        return pending

    def _judge_kernels(
        self, pool: WorkerPool, pending: dict[VerdictKey, tuple[DeviceCode, int]]
    ) -> None:
        options = tuple(self._settings.rules), self._settings.effort
        keys = {(code, index, key.usage, *options): key for key, (code, index) in pending.items()}
        largest = len(keys) / (BATCHES_PER_CORE * self._settings.cores)
        batches: list[list[workers.Arguments]] = []
        for call in keys:
            # Machine code is in small parts already, and disassembling one twice is slow.
            same_module = batches and batches[-1][0][0] == call[0]
            if not (same_module and (call[0].symbols or len(batches[-1]) < largest)):
                batches.append([])
            batches[-1].append(call)
        judged = pool.run(workers.judge_kernel, batches)
        for arguments, outcome in tqdm(
            judged, "judging", len(keys), False, unit="kernel", delay=1, disable=None
        ):
            self._outcomes[keys[arguments]] = outcome

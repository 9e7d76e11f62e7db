"""Getting a verdict on every kernel: once each, on all cores, and not again in the next run."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from hazardbook.check import workers
from hazardbook.check.cache import CheckCache, checker
from hazardbook.check.inputs.source import DeviceCode, Source
from hazardbook.check.launches.parameters import ListedKernel
from hazardbook.check.launches.usages import UsageFinder
from hazardbook.check.progress import StageProgress
from hazardbook.check.settings import CheckSettings
from hazardbook.check.usage import Usage
from hazardbook.check.workers import InternalFailure, Listing, Outcome, WorkerPool
from hazardbook.errors import BadInput

BATCHES_PER_CORE = 8  # more would share the work more evenly, but each loads its module again


class ModuleKey(NamedTuple):
    """Modules with the same key share a list of kernels, and an entry in the cache."""

    digest: bytes
    has_lines: bool  # whether its findings are reported by their line in the PTX
    with_types: bool  # whether the list has the types of the kernels' parameters


class VerdictKey(NamedTuple):
    """Kernels with the same key share a verdict, whatever their names and files."""

    fingerprint: bytes
    usage: Usage
    position: tuple[bytes, str] | None  # where the verdict's PTX lines must be the kernel's own


class ModuleKernel(NamedTuple):
    """One of the kernels that a module holds, as one source uses it."""

    name: str
    symbol: str
    key: VerdictKey
    launched: bool | None  # by the program, if that is known


class VerdictStore:
    """The kernels of each module and their verdicts, from the cache or newly judged."""

    def __init__(self, settings: CheckSettings, cache: CheckCache) -> None:
        self._settings, self._cache, self.usages = settings, cache, UsageFinder(settings)
        self._cache_key = "verdicts", checker(), settings.rules, settings.effort
        self._listings: dict[ModuleKey, Listing] = {}
        self._cached: dict[ModuleKey, set[VerdictKey]] = {}  # what each module's entry holds
        self._kernels: dict[tuple[int, bytes], list[ModuleKernel]] = {}  # by source and module
        self._outcomes: dict[VerdictKey, Outcome] = {}

    def kernels(
        self, source: Source, module: DeviceCode
    ) -> list[ModuleKernel] | BadInput | InternalFailure:
        """The module's kernels, or why it could not be parsed."""
        listing = self._listings[self._key(source, module)]
        return self._kernels[id(source), module.digest] if isinstance(listing, list) else listing

    def outcome(self, kernel: ModuleKernel) -> Outcome:
        return self._outcomes[kernel.key]

    def recall(self, source: Source) -> bool:
        """Loads what the cache has for a source. Says whether that covers all of its kernels."""
        if not self._load(source) or self.usages.depends_on_other_files(source):
            return False
        return not any(self._is_pending(k) for m in source.modules for k in self._used(source, m))

    def judge(self, sources: Sequence[Source]) -> None:
        for source in sources:
            self._load(source)
        modules = [(source, module) for source in sources for module in source.modules]
        modules.sort(key=lambda pair: -pair[1].size)
        new = {self._key(*pair): pair[1] for pair in modules}
        new = {key: code for key, code in new.items() if key not in self._listings}
        with WorkerPool(self._settings.cores) as pool:
            pool.expect(sum(code.size for code in new.values()))
            self._list_kernels(pool, new)
            self.usages.learn(sources, [*self._builds(sources)])
            pending: dict[VerdictKey, tuple[DeviceCode, int]] = {}
            for source, module in modules:
                kernels = self._kernels[id(source), module.digest] = self._used(source, module)
                for index, kernel in enumerate(kernels):
                    if self._is_pending(kernel):
                        pending.setdefault(kernel.key, (module, index))
            self.usages.stated.refuse_misfits()
            pool.expect(sum(code.size for code in {code for code, _ in pending.values()}))
            self._judge_kernels(pool, pending)
        for source, module in modules:
            self._keep(self._key(source, module), self._kernels[id(source), module.digest])

    def _key(self, source: Source, module: DeviceCode) -> ModuleKey:
        return ModuleKey(module.digest, source.has_lines, self.usages.needs_types(source))

    def _load(self, source: Source) -> bool:
        """Says whether the kernels of all of its modules are listed now."""
        keys = {self._key(source, module) for module in source.modules}
        for key in keys - self._listings.keys():
            if (kept := self._cache.recall(*self._cache_key, *key)) is not None:
                self._outcomes |= kept[1]
                self._cached[key], self._listings[key] = set(kept[1]), kept[0]
        return all(key in self._listings for key in keys)

    def _keep(self, key: ModuleKey, kernels: list[ModuleKernel]) -> None:
        """The verdicts for other launches are kept too, so that two commands can take turns."""
        judged = {kernel.key for kernel in kernels if kernel.key in self._outcomes}
        judged = {each for each in judged if not isinstance(self._outcomes[each], InternalFailure)}
        is_new = key not in self._cached or not judged <= self._cached[key]
        if is_new and isinstance(listing := self._listings[key], list):
            self._cached[key] = judged | self._cached.get(key, set())
            outcomes = {each: self._outcomes[each] for each in self._cached[key]}
            self._cache.keep((listing, outcomes), *self._cache_key, *key)

    def _listed(self, source: Source, module: DeviceCode) -> list[ListedKernel]:
        listing = self._listings[self._key(source, module)]
        return listing if isinstance(listing, list) else []

    def _builds(self, sources: Sequence[Source]) -> Iterator[tuple[Source, str, ListedKernel]]:
        for source in sources:
            for module in source.modules:
                for kernel in self._listed(source, module):
                    if source.wants(kernel.symbol, kernel.name):
                        yield source, module.arch, kernel

    def _used(self, source: Source, module: DeviceCode) -> list[ModuleKernel]:
        kernels = []
        for kernel in self._listed(source, module):
            is_excluded = self._settings.excludes_kernel(kernel.name)
            is_wanted = source.wants(kernel.symbol, kernel.name) and not is_excluded
            usage, launched = self.usages.of(source, kernel) if is_wanted else (Usage(), None)
            position = (module.digest, kernel.symbol) if source.has_lines else None
            key = VerdictKey(kernel.fingerprint, usage, position)
            kernels.append(ModuleKernel(kernel.name, kernel.symbol, key, launched))
        return kernels

    def _is_pending(self, kernel: ModuleKernel) -> bool:
        return not (kernel.key in self._outcomes or self._settings.excludes_kernel(kernel.name))

    def _list_kernels(self, pool: WorkerPool, modules: dict[ModuleKey, DeviceCode]) -> None:
        calls = {key: (code, key.with_types) for key, code in modules.items()}
        listed = {}
        with StageProgress("parsing", len(calls), "module") as progress:
            for call, listing in pool.run(
                workers.list_kernels, [[call] for call in calls.values()]
            ):
                listed[call] = listing
                progress.advance()
        self._listings |= {key: listed[call] for key, call in calls.items()}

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
        with StageProgress("checking", len(keys), "kernel") as progress:
            for arguments, outcome in pool.run(workers.judge_kernel, batches):
                self._outcomes[keys[arguments]] = outcome
                progress.advance()

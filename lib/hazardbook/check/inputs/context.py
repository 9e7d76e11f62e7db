"""What the readers of one run share."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from hazardbook.check.cache import CheckCache
from hazardbook.check.inputs.dependencies import FileSystemView
from hazardbook.check.inputs.flags import Flags, read_flags, split
from hazardbook.check.inputs.nvcc import Nvcc
from hazardbook.check.inputs.source import Source
from hazardbook.check.settings import CheckSettings

Item = TypeVar("Item")
Made = TypeVar("Made")


class ReadContext:
    """The settings, the compiler, the cache, a scratch folder and the cores of one run.

    `is_judged` says whether the cache has verdicts for a source, which then need not be unpacked.
    """

    def __init__(
        self,
        settings: CheckSettings,
        scratch: Path,
        is_judged: Callable[[Source], bool] = lambda source: False,
    ) -> None:
        self.settings, self.scratch, self.is_judged = settings, scratch, is_judged
        self.cache, self.files = CheckCache(settings.cache), FileSystemView()
        given = read_flags(split(settings.flags), settings.flags_folder.absolute().joinpath)
        self.flags = given + Flags(
            folders=tuple(("-I", str(Path(folder).absolute())) for folder in settings.include),
            macros=tuple(f"-D{macro}" for macro in settings.define),
        )
        self.notices = list[str]()  # for the report, of files that were passed over
        self.stopped, self.reads_launches = False, True
        self._cores = threading.Semaphore(settings.cores)

    @cached_property
    def nvcc(self) -> Nvcc | None:
        return Nvcc.find()

    def each(self, work: Callable[[Item], Made], items: Sequence[Item]) -> list[Made]:
        """Does slow work on the items in parallel. The whole run does one item to a core."""

        def on_a_core(item: Item) -> Made:
            with self._cores:
                if self.stopped:
                    raise InterruptedError
                return work(item)

        with ThreadPoolExecutor(self.settings.cores) as pool:
            return list(pool.map(on_a_core, items))

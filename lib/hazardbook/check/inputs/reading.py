"""What the readers of one run share."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from hazardbook.check.cache import Cache
from hazardbook.check.inputs.flags import Flags, read_flags, split
from hazardbook.check.inputs.nvcc import Nvcc
from hazardbook.check.inputs.source import Source
from hazardbook.check.settings import Settings

Item = TypeVar("Item")
Made = TypeVar("Made")


class Reading:
    def __init__(
        self, settings: Settings, cache: Cache, scratch: Path, is_judged: Callable[[Source], bool]
    ) -> None:
        self.settings, self.cache, self.scratch = settings, cache, scratch
        self.is_judged = is_judged
        self.flags = read_flags(split(settings.flags), settings.flags_folder) + Flags(
            folders=tuple(("-I", str(Path(folder).absolute())) for folder in settings.include),
            macros=tuple(f"-D{macro}" for macro in settings.define),
        )
        self.stopped = False
        self._cores = threading.Semaphore(settings.cores)

    @cached_property
    def nvcc(self) -> Nvcc | None:
        return Nvcc.find()

    def each(self, work: Callable[[Item], Made], items: Sequence[Item]) -> list[Made]:
        """The heavy parts of one input. However many inputs ask, there is one part to a core."""

        def on_a_core(item: Item) -> Made:
            with self._cores:
                if self.stopped:
                    raise InterruptedError
                return work(item)

        with ThreadPoolExecutor(self.settings.cores) as pool:
            return list(pool.map(on_a_core, items))

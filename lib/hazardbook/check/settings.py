"""What to check and how, whether it is said in Python, on the command line or in pyproject.toml."""

import math
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from hazardbook.check import paths
from hazardbook.check.judging import RULES, Shape
from hazardbook.errors import BadInput

LARGEST_BLOCK = (1024, 1024, 64)
MOST_THREADS = 1024
LISTS = (
    "arch",
    "include",
    "define",
    "ignore_flags",
    "nvrtc",
    "select",
    "ignore",
    "exclude",
    "exclude_kernels",
)
BlockShape = int | str | Sequence[int]


@dataclass(frozen=True)
class CheckSettings:
    """The settings of one check. docs/check.md says what each of them means."""

    arch: Sequence[str] = ()
    machine_code: bool = False  # even where there is PTX
    include: Sequence[str | Path] = ()
    define: Sequence[str] = ()
    flags: str = ""
    flags_folder: Path = field(default_factory=Path.cwd)  # where the paths in `flags` start
    ignore_flags: Sequence[str] = ()  # patterns of compiler options
    nvrtc: Sequence[str] = ()  # patterns of files
    build: str | Path | None = None
    block: Mapping[str, Shape] = field(default_factory=dict)  # by patterns of kernels' names
    select: Sequence[str] = ()
    ignore: Sequence[str] = ()
    exclude: Sequence[str] = ()
    exclude_kernels: Sequence[str] = ()
    baseline: str | Path | None = None
    max_skipped: int | str | None = None
    strict: bool = False
    effort: int = 1
    jobs: int | None = None
    cache: bool = True
    root: Path = field(default_factory=Path.cwd)  # where the patterns of `exclude` start
    subprojects: Sequence[Path] = ()  # folders that another run checks, with their own settings

    def __post_init__(self) -> None:
        for arch in self.arch:
            if not re.fullmatch(r"sm_[0-9]{2,3}[af]?|all", arch):
                raise BadInput(f"arch must be like sm_90, or all, not {arch!r}")
        for rule in (*self.select, *self.ignore):
            if rule not in RULES:
                raise BadInput(f"there is no rule {rule!r}; the rules are {', '.join(RULES)}")
        if not self.rules:
            raise BadInput("every selected rule is ignored")
        if not re.fullmatch(r"\d{1,9}|\d{1,3}(\.\d+)?%", str(self.max_skipped or 0)):
            raise BadInput(f"max-skipped must be like 3 or 10%, not {self.max_skipped!r}")
        if self.jobs is not None and self.jobs < 1:
            raise BadInput(f"jobs must be 1 or more, not {self.jobs}")

    @property
    def rules(self) -> list[str]:
        return [id for id in RULES if id in (self.select or RULES) and id not in self.ignore]

    @property
    def stated_archs(self) -> list[str]:
        return [] if "all" in self.arch else list(dict.fromkeys(self.arch))

    @property
    def cores(self) -> int:
        return self.jobs or len(os.sched_getaffinity(0))

    def shape_of(self, kernel: str) -> Shape | None:
        """The shape of its blocks, from the last pattern that matches."""
        stated = [shape for pattern, shape in self.block.items() if fnmatchcase(kernel, pattern)]
        return stated[-1] if stated else None

    def excludes_file(self, path: str | Path) -> bool:
        return bool(self.exclude) and paths.matches(path, self.exclude, self.root)

    def is_in_a_subproject(self, path: str | Path) -> bool:
        return any(paths.resolved(path).is_relative_to(folder) for folder in self.subprojects)

    def is_for_nvrtc(self, path: Path) -> bool:
        return paths.matches(path, self.nvrtc, self.root)

    def excludes_kernel(self, kernel: str) -> bool:
        return any(fnmatchcase(kernel, pattern) for pattern in self.exclude_kernels)

    def most_skipped(self, kernels: int) -> float:
        """How many of that many kernels may be skipped, or be too long to follow."""
        limit = str(self.max_skipped or 0)
        return float(limit[:-1]) * kernels / 100 if limit.endswith("%") else int(limit)


def shapes(block: BlockShape | Mapping[str, BlockShape] | None) -> dict[str, Shape]:
    stated = block if isinstance(block, Mapping) else {} if block is None else {"*": block}
    return {pattern: _shape(shape) for pattern, shape in stated.items()}


def _shape(block: BlockShape) -> Shape:
    text = "x".join(map(str, block)) if isinstance(block, list | tuple) else str(block)
    if not re.fullmatch(r"\d{1,9}([x,]\d{1,9})*", text):
        raise BadInput(f"for a block, expected 256, 32x8 or 'scan*=256', not {text!r}")
    sizes = [int(size) for size in re.split("[x,]", text)]
    fits = all(1 <= size <= most for size, most in zip(sizes, LARGEST_BLOCK, strict=False))
    if not (len(sizes) <= 3 and fits and math.prod(sizes) <= MOST_THREADS):
        raise BadInput(f"no block can have the shape {text}")
    x, y, z, *_ = *sizes, 1, 1
    return x, y, z

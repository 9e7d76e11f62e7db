"""What to check and how, whether it is said in Python, on the command line or in pyproject.toml."""

import math
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from hazardbook.check import paths
from hazardbook.check.inputs.python.signatures import StatedSignature
from hazardbook.check.judging import RULES, Shape
from hazardbook.check.launches.stated_arguments import StatedArgument, stated_arguments
from hazardbook.emulator.threads import LARGEST_BLOCK, LARGEST_GRID, MOST_THREADS
from hazardbook.errors import BadInput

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
    "signature",
)
BY_KERNEL = "grid", "block", "shared", "arg"  # the settings that state a part of a launch
MOST_EFFORT = 1000
MOST_SHARED = 2**20  # bytes, which is several times what any GPU has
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
    # The next three are by patterns of kernels' names, and the last pattern that matches counts.
    grid: Mapping[str, Shape] = field(default_factory=dict)
    block: Mapping[str, Shape] = field(default_factory=dict)
    shared: Mapping[str, int] = field(default_factory=dict)
    arg: Mapping[str, StatedArgument] = field(default_factory=dict)  # by "n" or "scan*:n"
    launches: str | Path | None = None  # a file of recorded ones
    select: Sequence[str] = ()
    ignore: Sequence[str] = ()
    exclude: Sequence[str] = ()
    exclude_kernels: Sequence[str] = ()
    signature: Sequence[str] = ()  # of kernels in Python files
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
        for signature in self.signature:
            StatedSignature.of(signature)
        if not self.rules:
            raise BadInput("every selected rule is ignored")
        if not re.fullmatch(r"\d{1,9}|\d{1,3}(\.\d+)?%", str(self.max_skipped or 0)):
            raise BadInput(f"max-skipped must be like 3 or 10%, not {self.max_skipped!r}")
        if self.jobs is not None and self.jobs < 1:
            raise BadInput(f"jobs must be 1 or more, not {self.jobs}")
        if type(self.effort) is not int or not 1 <= self.effort <= MOST_EFFORT:
            allowed = f"a whole number from 1 to {MOST_EFFORT:,}"
            raise BadInput(f"effort must be {allowed}, not {self.effort!r}")

    @property
    def rules(self) -> list[str]:
        return [id for id in RULES if id in (self.select or RULES) and id not in self.ignore]

    @property
    def stated_archs(self) -> list[str]:
        return [] if "all" in self.arch else list(dict.fromkeys(self.arch))

    @property
    def cores(self) -> int:
        return self.jobs or len(os.sched_getaffinity(0))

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


def with_launch_parsed(given: Mapping[str, Any]) -> dict[str, Any]:
    """The settings, with those of `BY_KERNEL` in the form that `CheckSettings` has them."""
    parsed = dict(given)
    for name in given.keys() & BY_KERNEL:
        if (value := given[name]) is None:
            del parsed[name]
        elif name == "arg":
            parsed[name] = stated_arguments(value)
        else:
            stated = value if isinstance(value, Mapping) else {"*": value}
            parsed[name] = {
                pattern: _bytes(each) if name == "shared" else _shape(name, each)
                for pattern, each in stated.items()
            }
    return parsed


def _shape(name: str, shape: BlockShape) -> Shape:
    text = "x".join(map(str, shape)) if isinstance(shape, list | tuple) else str(shape)
    if not re.fullmatch(r"[0-9]{1,12}([x,][0-9]{1,12})*", text):
        raise BadInput(f"for a {name}, expected 256, 32x8 or 'scan*=256', not {text!r}")
    sizes = [int(size) for size in re.split("[x,]", text)]
    x, y, z, *_ = *sizes, 1, 1
    if len(sizes) > 3 or not is_possible(name, (x, y, z)):
        raise BadInput(f"no {name} can have the shape {text}")
    return x, y, z


def is_possible(name: str, shape: Sequence[int]) -> bool:
    """Whether a GPU can launch a "grid" or a "block" of this shape."""
    largest = LARGEST_BLOCK if name == "block" else LARGEST_GRID
    fits = all(1 <= size <= most for size, most in zip(shape, largest, strict=True))
    return fits and (name == "grid" or math.prod(shape) <= MOST_THREADS)


def _bytes(shared: object) -> int:
    if not re.fullmatch(r"[0-9]{1,9}", str(shared)):
        raise BadInput(f"for shared, expected bytes, as in 1024 or 'scan*=1024', not {shared!r}")
    if (size := int(str(shared))) > MOST_SHARED:
        raise BadInput(f"no block can have {size:,} bytes of shared memory")
    return size

"""Matching the entries of a file of recorded launches with the kernels of a run."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from hazardbook.check.launches.parameters import ListedKernel
from hazardbook.check.launches.source_types import SourceType
from hazardbook.check.names import readable, short, some
from hazardbook.check.settings import MOST_SHARED, is_possible
from hazardbook.launches import KnownLaunch, read_launches
from hazardbook.symbols import parameter_types


class RecordedLaunches:
    """A file of launches. `match` must be told of all of the run's kernels before any is asked."""

    def __init__(self, file: str | Path) -> None:
        self._file, self._entries = file, read_launches(file)
        self._launches: dict[ListedKernel, list[KnownLaunch]] = defaultdict(list)
        self.unmatched: list[str] = []  # the names of the entries that are for no kernel
        self.misfits: list[str] = []  # a sentence for each entry that could not be used in full

    def match(self, builds: Iterable[tuple[ListedKernel, str]]) -> None:
        """`builds` has each kernel together with an architecture that it was built for."""
        by_name: dict[object, dict[tuple[ListedKernel, str], None]] = defaultdict(dict)
        for kernel, arch in builds:
            for name in (_signature(kernel.symbol), "".join(kernel.name.split())):
                by_name[name][kernel, arch] = None
        for entry, launches in self._entries.items():
            if named := by_name.get("".join(entry.split())) or by_name.get(_signature(entry)):
                self._match_entry(short(readable(entry)), launches, list(named))
            else:
                self.unmatched.append(readable(entry))

    def of(self, kernel: ListedKernel) -> list[KnownLaunch]:
        return self._launches.get(kernel, [])

    def notices(self) -> Iterator[str]:
        yield from self.misfits
        if self.unmatched:
            yield f"{self._file} has launches that match no kernel: {some(self.unmatched)}"
        if not any(self._entries.values()):
            yield f"{self._file} has no launches"

    def _match_entry(
        self, name: str, launches: list[KnownLaunch], builds: list[tuple[ListedKernel, str]]
    ) -> None:
        """A launch goes to the kernel that it fits, unless it fits several of that name."""
        unused = defaultdict(list)
        for number, launch in enumerate(launches, 1):
            reasons = [misfit(launch, kernel.types) for kernel, _ in builds]
            fitting = [build for build, why in zip(builds, reasons, strict=True) if not why]
            if not fitting:
                unused[reasons[0]].append(number)
            elif _are_several(fitting):
                advice = "the file does not say which was launched. Check them one at a time"
                unused[f"several kernels have that name, and {advice}"].append(number)
            else:
                for kernel in dict.fromkeys(kernel for kernel, _ in fitting):
                    self._launches[kernel].append(launch)
        for why, (first, *others) in unused.items():
            which = f"launch {first} of {name}" + f" and {len(others):,} more" * bool(others)
            was = "were" if others else "was"
            self.misfits.append(f"{self._file}: {which} {was} not used, because {why}")


def misfit(launch: KnownLaunch, types: Sequence[SourceType]) -> str:
    """Why a kernel with these parameters cannot have been launched so. It is empty if it can."""
    for name, shape in (("grid", launch.grid), ("block", launch.block)):
        if shape and not is_possible(name, shape):
            return f"no {name} can have the shape {'x'.join(map(str, shape))}"
    if (launch.shared or 0) > MOST_SHARED:
        return f"no block can have {launch.shared:,} bytes of shared memory"
    if launch.arguments and len(launch.arguments) != len(types):
        return (
            f"the number of arguments is {len(launch.arguments)}, and the kernel takes {len(types)}"
        )
    for number, (argument, type) in enumerate(zip(launch.arguments, types, strict=False), 1):
        if argument and len(argument.value) != type.size:
            given = f"argument {number} has {len(argument.value)} bytes"
            return f"{given}, and the kernel's parameter has {type.size}"
    return ""


def _signature(symbol: str) -> object:
    """Unlike the symbol of a kernel that is private to its file, it is the same in every build."""
    return readable(symbol), tuple(parameter_types(symbol))


def _are_several(builds: Sequence[tuple[ListedKernel, str]]) -> bool:
    """Whether these are different kernels, and not one kernel for several architectures."""
    kernels = [kernel for kernel, _ in builds]
    if len({_signature(kernel.symbol) for kernel in kernels}) > 1:
        return True
    if kernels[0].name.endswith(">"):
        return False  # an instantiation is one kernel, even if its code varies from file to file
    codes = {(arch, kernel.fingerprint) for kernel, arch in builds}
    return len(codes) > len({arch for arch, _ in codes})

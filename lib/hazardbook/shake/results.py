"""What came of a launch on the GPU, and its report as text."""

import textwrap
from dataclasses import dataclass, field

from hazardbook.check.output.text import INDENT, WIDTH, printable
from hazardbook.cpu.results import EmulationResult

HARMLESS = {"rounding": "only in rounding", "reordered": "only in the order of the elements"}


@dataclass(frozen=True)
class GpuRound:
    """Many launches of one build of the kernel."""

    delays: str  # "" for the kernel as it is, or else "warps" or "lanes"
    before: tuple[str, ...]  # the source lines of the delayed accesses; none stands for all of them
    launches: int
    changed: int  # those whose output was not the usual one, in a way that is not harmless
    rounding: int  # those that differed only as sums of atomics do
    reordered: int  # those that had the usual elements, in another order
    cost: float  # the median time of a launch, over that of the kernel as it is
    example: str  # of a change, such as "out[17] was 9.0, and is usually 3.5"

    @property
    def label(self) -> str:
        where = " and ".join(self.before) or "every access"
        return f"With {self.delays} delayed before {where}" if self.delays else "As it is"

    def __str__(self) -> str:
        said = f"{self.label}, the output changed in {self.changed:,} of {self.launches:,} launches"
        said += f": {self.example}." if self.example else "."
        for name, how in HARMLESS.items():
            if count := getattr(self, name):
                said += f" In {count:,} it differed {how}."
        return said + f" A launch took {self.cost:.1f} times as long." * bool(self.delays)


@dataclass
class ShakeResult(EmulationResult):
    """The emulator's result, and the rounds of launches on the GPU."""

    gpu: str = ""  # its name, if the launch was made on it
    rounds: list[GpuRound] = field(default_factory=list)

    @property
    def went_wrong(self) -> bool:
        """Whether the output changed on the GPU, with delays or without, or the launch faulted."""
        faulted = any(found.rule == "gpu-fault" for found in self.findings)
        return faulted or any(each.changed for each in self.rounds)

    def report(self, notes: bool = True) -> str:
        lines = [f"On {self.gpu}:"] * bool(self.rounds)
        for each in self.rounds:
            said = printable(str(each))
            lines += textwrap.wrap(said, WIDTH, initial_indent=INDENT, subsequent_indent=2 * INDENT)
        return "\n".join([super().report(notes), *lines])

    __repr__ = EmulationResult.__str__

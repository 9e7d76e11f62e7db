"""A judged claim, as a notebook displays it and as the reports read it back."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Self

from hazardbook.gpu.machine import Gpu
from hazardbook.verdicts import UNTESTED

MIME_TYPE = "application/vnd.hazardbook.claim+json"
EVIDENCE = {
    "library": "the original library",
    "kernel": "our kernel with the same mechanism",
    "compiler": "compiler output",
    "model": "a model",
}
# A fix's cost is judged like a claim, but has nothing to confirm.
COST, MEASURED = "cost", "measured"


def first_sentence(text: str) -> str:
    return re.split(r"(?<=[.?]) (?=[^a-z])", text, maxsplit=1)[0]


@dataclass(frozen=True)
class Judgement:
    verdict: str
    detail: str
    source: str  # whose rows were judged
    stale: bool = False
    card: str = ""

    def title(self, machine: str) -> str:
        """Such as "H100 (r575)" for h100-80gb-hbm3@r575. A renamed folder keeps its name."""
        folder, _, label = machine.partition("@")
        if folder != Gpu(self.card, 0, 0, 0).folder:
            return machine
        return re.sub(r"^NVIDIA | \d+GB HBM\w*$", "", self.card) + f" ({label})" * bool(label)


@dataclass(frozen=True)
class Claim:
    text: str
    reported: str
    evidence: str
    shown: Judgement  # on the rows that the notebook shows
    machines: dict[str, Judgement]  # on each machine's stored rows
    anchor: str = ""
    exhibits: list[str] = field(default_factory=list)  # such as "Figure 2"
    tags: list[str] = field(default_factory=list)  # of its cell

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        machines = {name: Judgement(**fields) for name, fields in data["machines"].items()}
        data = data | {"shown": Judgement(**data["shown"]), "machines": machines}
        return cls(**data)

    def on(self, machine: str) -> Judgement:
        return self.machines.get(machine, Judgement(UNTESTED, "", ""))

    @property
    def is_cost(self) -> bool:
        return self.anchor == COST

    @property
    def differs(self) -> bool:
        """Whether the machines that tested it came to different verdicts."""
        return len({each.verdict for each in self.machines.values()} - {UNTESTED}) > 1

    def findings(self, brief: bool = False) -> dict[Judgement, list[str]]:
        """Each distinct verdict and sentence, with the titles of the machines that gave it."""
        groups: dict[Judgement, list[str]] = {}
        for name, each in sorted(self.machines.items(), key=lambda item: _order(item[0])):
            detail = first_sentence(each.detail) if brief else each.detail
            said = replace(each, detail=detail, source="", card="")
            groups.setdefault(said, []).append(each.title(name))
        return groups


def _order(machine: str) -> tuple[bool, str]:
    return "@" in machine, machine


def machines(claims: Iterable[Claim]) -> dict[str, str]:
    """The title of each machine that judged any of them."""
    titles = {name: each.title(name) for claim in claims for name, each in claim.machines.items()}
    return {name: titles[name] for name in sorted(titles, key=_order)}

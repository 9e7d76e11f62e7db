"""A judged claim, as a notebook displays it and as the reports read it back."""

from collections.abc import Iterable
from dataclasses import dataclass

from hazardbook.verdicts import UNTESTED

MIME_TYPE = "application/vnd.hazardbook.claim+json"
EVIDENCE = {
    "library": "the original library",
    "kernel": "our kernel with the same mechanism",
    "compiler": "compiler output",
    "model": "a model",
}


@dataclass(frozen=True)
class Judgement:
    verdict: str
    detail: str
    source: str  # whose rows were judged
    stale: bool = False


@dataclass(frozen=True)
class Claim:
    text: str
    reported: str
    evidence: str
    shown: Judgement  # on the rows that the notebook shows
    machines: dict[str, Judgement]  # on each machine's stored rows

    def on(self, machine: str) -> Judgement:
        return self.machines.get(machine, Judgement(UNTESTED, "", ""))


def machines(claims: Iterable[Claim]) -> list[str]:
    return sorted({machine for claim in claims for machine in claim.machines})

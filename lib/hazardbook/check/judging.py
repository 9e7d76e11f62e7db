"""From one kernel to what the rules say of it."""

from collections.abc import Collection
from typing import NamedTuple

from hazardbook.check.frontends.ptx import Function, Module
from hazardbook.check.kernel import Kernel, Severity, where
from hazardbook.check.parser import NotUnderstood, Place
from hazardbook.check.rules import RULES as OLD
from hazardbook.check.spread import Shape

__all__ = ["RULES", "NotUnderstood", "Place", "Remark", "Rule", "Shape", "Verdict", "judge"]


class Rule(NamedTuple):
    id: str
    summary: str
    notebook: str  # empty if no chapter is about it


RULES = {
    "divergent-barrier": Rule("divergent-barrier", "A barrier that only some reach.", "01_barrier"),
    "early-exit": Rule("early-exit", "Threads that leave before a barrier.", "01_barrier"),
    "grid-wait": Rule("grid-wait", "A spin on global memory.", "02_splitk"),
    "local-tensor-map": Rule("local-tensor-map", "A descriptor in local memory.", "03_tma"),
    "stale-load": Rule("stale-load", "A read that can return an old value.", "04_stale_load"),
}


class Remark(NamedTuple):
    """What a rule says of one instruction."""

    rule: str
    severity: Severity
    message: str
    place: Place | None  # the innermost source line that is not in someone else's header
    places: tuple[Place, ...]  # the source line, and then those that it was inlined at
    line: int  # in the PTX


class Verdict(NamedTuple):
    remarks: list[Remark]
    unjudged: dict[str, str]  # the rules that could not judge all of the kernel, and why


def judge(
    module: Module, function: Function, block: Shape | None, rules: Collection[str]
) -> Verdict:
    """Raises NotUnderstood if the kernel must be skipped."""
    kernel, remarks = Kernel(module, function, block), {}
    for hit in (hit for rule in OLD for hit in rule(kernel) if hit.rule in rules):
        step = hit.node.instruction
        inlined = f"at {where(hit.node)}, " * bool(step.place and step.place != step.places[0])
        said = hit.rule, hit.severity, inlined + hit.message, step.place, step.places, step.ptx_line
        remarks.setdefault((hit.rule, hit.severity, step.place or hit.node), Remark(*said))
    del function.body
    return Verdict(list(remarks.values()), {})

"""Two threads that touch one shared word, one of them writing, with nothing to order them."""

from collections.abc import Iterator

from hazardbook.check.analyses.kernel import Kernel
from hazardbook.check.analyses.rehearsal import Witness
from hazardbook.check.ir.effects import Access
from hazardbook.check.ir.ssa import Node
from hazardbook.check.rule import Hit, Rule, Unjudged, told, unreached, witnessed

FIXES = {
    "race": "Put a barrier between them.",
    "lockstep": "A warp's lanes need not run in step: put __syncwarp() between them.",
    "converged": "A shuffle or vote between them orders no memory: add __syncwarp().",
    "in-flight": "Wait for the copy first.",
}
LAPPED = {
    "lapped": (
        "{thread} arrives at this mbarrier again before any thread has waited for its last phase, "
        "so what it guards may be refilled while it is read.",
        "Wait until the readers have released it.",
    )
}


def check(kernel: Kernel) -> Iterator[Hit | Unjudged]:
    # One missing barrier makes races of all the accesses on its two sides.
    covered: set[object] = set()
    for witness in witnessed(kernel, FIXES):
        seen = witness.seen
        assert seen.other
        ends = {
            (node.places or _surroundings(kernel, node), node.access.writes)
            for node in (seen.node, seen.other)
        }
        if not ends & covered:
            yield _hit(witness, seen.other)
        covered |= ends
    for witness in witnessed(kernel, LAPPED)[: not covered]:
        yield told(witness, *LAPPED["lapped"], sure=False)
    yield from unreached(kernel, lambda node: isinstance(node.effect, Access))
    if kernel.rehearsal.lost_track:
        yield Unjudged("some of its shared addresses or conditions are not worked out")


def _surroundings(kernel: Kernel, node: Node) -> object:
    return frozenset(kernel.addresses.bases([node]))


def _hit(witness: Witness, earlier: Node) -> Hit:
    seen = witness.seen
    later, fix = seen.node, FIXES[seen.kind]
    does = "writes" if later.access.writes else "reads"
    if seen.kind == "in-flight":
        verb = "writing" if earlier.access.writes else "reading"
        sentence = f"{{thread}} {does} {{detail}} at {{here}} while the copy that {{other}} "
        sentence += f"started at {{there}} may still be {verb} it."
    elif earlier is later and not later.block.loops:
        sentence, fix = (
            "{thread} and {other} write different values to {detail} at {here}.",
            "Let one thread write it.",
        )
    else:
        other_does = (
            "may still read it" if not earlier.access.writes else "may not yet have written it"
        )
        last_pass = earlier.rank >= later.rank and set(earlier.block.loops) & set(later.block.loops)
        sentence = (
            f"{{thread}} {does} {{detail}} at {{here}} while {{other}} {other_does} at {{there}}"
        )
        sentence += ", on the pass before." if last_pass and earlier is not later else "."
    return told(witness, sentence, fix, sure=seen.kind != "converged")


RULE = Rule("shared-race", "Unordered accesses to one shared word.", "", check)

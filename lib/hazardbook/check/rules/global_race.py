"""The rule `global-race`: two threads use one word of global memory, with nothing to order them.

At least one of them writes it, so the result depends on which runs first. Within a block, a barrier
between the accesses cures it. Between blocks it takes an atomic, or a second launch.
"""

from collections.abc import Iterator

from hazardbook.check.analyses.kernel import Kernel
from hazardbook.check.rule import Finding, Rule, Unjudged
from hazardbook.check.witnesses import races, unreached
from hazardbook.ir.addresses import location


def check(kernel: Kernel) -> Iterator[Finding | Unjudged]:
    yield from races(kernel, "global")
    search = kernel.search
    contested = search.targets & search.contested
    if missed := contested & search.unreached:
        # The compiler makes many copies of one access, as when it unrolls a loop.
        seen = {key for node in contested - missed for key in (node.places, location(node)) if key}
        yield from unreached(kernel, (n for n in missed if not {n.places, location(n)} & seen))


RULE = Rule("global-race", "Unordered accesses to one word of global memory.", "", check)

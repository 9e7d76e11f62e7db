"""The rule `uninitialised-shared`: a value is used from shared memory that no thread wrote.

Shared memory starts out holding whatever an earlier block left, so the result can change with what
ran before.
"""

from collections.abc import Iterator

from hazardbook.check.analyses.kernel import Kernel
from hazardbook.check.rule import Finding, Rule, Unjudged
from hazardbook.check.witnesses import finding_of, unsearched, witnesses
from hazardbook.emulator.violations import ViolationKind


def check(kernel: Kernel) -> Iterator[Finding | Unjudged]:
    variables = set()
    for witness in witnesses(kernel, ViolationKind.UNINITIALISED):
        if not witness.certain and any(
            s.certain and s.kind in ("loop", "arms") for s in kernel.barrier_divergences
        ):
            yield Unjudged("only some threads reach one of its barriers, which may be the cause")
        elif (
            variable := frozenset(kernel.addresses.bases([witness.violation.node]))
        ) not in variables:
            variables.add(variable)
            yield finding_of(witness)
    yield from unsearched(kernel, lambda node: node.op == "load" and kernel.may_be_shared(node))
    if kernel.search.unsure_what_is_written:
        yield Unjudged("it is not known which shared words some of its writes reach")


RULE = Rule("uninitialised-shared", "A shared word that is read but never written.", "", check)

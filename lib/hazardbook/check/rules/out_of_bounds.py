"""The rule `out-of-bounds`: a thread reads or writes outside an array.

The array is in shared or local memory, or is a buffer in global memory whose size the launch gives.
An offset that is computed in 32 bits, and that a large array wraps round, gets a warning.
"""

from collections.abc import Iterator
from dataclasses import replace

from hazardbook.check.analyses.kernel import Kernel
from hazardbook.check.analyses.narrow_offsets import find_narrow_offset
from hazardbook.check.rule import Finding, Rule, Unjudged, finding_at
from hazardbook.check.witnesses import finding_of, unsearched, witnesses
from hazardbook.emulator.violations import ViolationKind
from hazardbook.ir.effects import Access
from hazardbook.ir.ssa import Node


def check(kernel: Kernel) -> Iterator[Finding | Unjudged]:
    # The overruns of one array most often have one cause: its size.
    arrays: dict[object, int] = {}
    for witness in witnesses(kernel, ViolationKind.OUT_OF_BOUNDS):
        array = frozenset(kernel.addresses.bases([witness.violation.node]))
        yield replace(finding_of(witness), cause=arrays.setdefault(array, len(arrays)))
    if narrow := find_narrow_offset(kernel):
        found = finding_at("warning", narrow.node, narrow.explanation)
        yield replace(found, is_routine=True)
    knows_buffers = any(launch.buffers for launch in kernel.launches)

    def has_a_bound(node: Node) -> bool:
        is_global = node in kernel.search.contested
        return isinstance(node.effect, Access) and (knows_buffers or not is_global)

    yield from unsearched(kernel, has_a_bound)


RULE = Rule("out-of-bounds", "An access outside its array.", "", check)

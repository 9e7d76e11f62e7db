"""Ordinary accesses and the TMA unit's, to the same memory, with no proxy fence between."""

from collections.abc import Iterator, Set

from hazardbook.check.analyses.bypasses import Orders, find_bypass
from hazardbook.check.analyses.kernel import Kernel
from hazardbook.check.analyses.overlap import Overlap, Overlaps
from hazardbook.check.analyses.paths import following, preceding
from hazardbook.check.rule import Finding, Rule, Unjudged, finding_at
from hazardbook.check.witnesses import finding_of, unsearched, unseen_reads, witnesses
from hazardbook.emulator.violations import ViolationKind
from hazardbook.ir.addresses import Base
from hazardbook.ir.effects import Fence
from hazardbook.ir.ssa import Node

AFTER_WRITE = ViolationKind.NO_PROXY_FENCE_AFTER_WRITE
AFTER_READ = ViolationKind.NO_PROXY_FENCE_AFTER_READ
SKIPPABLE = "one of its proxy fences lies on only some paths, which may be all that are taken"


def check(kernel: Kernel) -> Iterator[Finding | Unjudged]:
    yield from _maps_in_global_memory(kernel)
    yield from _loads_of_written_data(kernel)
    reported = set()
    for witness in witnesses(kernel, AFTER_WRITE, AFTER_READ):
        violation = witness.violation
        if (copy := violation.node.places or violation.kind) not in reported:
            reported.add(copy)
            yield finding_of(witness, can_be_an_error=violation.kind is AFTER_WRITE)
    yield from unsearched(kernel, lambda node: node.op == "copy" and node.access.proxy == "async")
    yield from unseen_reads(kernel)


def _loads_of_written_data(kernel: Kernel) -> Iterator[Finding | Unjudged]:
    """Bulk loads from global memory that the kernel has written with ordinary stores."""
    copies = (node for node in kernel.code.accesses if node.op == "copy" and node.access.reads)
    loads = [n for n in copies if n.access.proxy == "async" and n.access.space == "global"]
    if not loads:
        return
    bases, overlaps = kernel.addresses.bases, Overlaps(kernel)
    writes = [n for n in kernel.in_global_memory(reads=False) if n.access.proxy == "generic"]
    awaited = set(following(poll for wait in kernel.waits for poll in wait.polls))
    has_no_fence = not any(map(_orders_global_memory, kernel.code.effects))
    for load in loads:
        own = [n for n in writes if bases([n]) & bases([load]) and overlaps.between(n, load)]
        before = set(preceding([load], _orders_global_memory, this_pass=True) if own else ())
        fenced = set(preceding(filter(_orders_global_memory, before), this_pass=True))
        for write in own:
            if write in before and write in fenced:
                if not (bypass := find_bypass(kernel, write, load, _orders_global_memory)):
                    continue
                if not bypass.is_plausible:
                    yield Unjudged(SKIPPABLE)
                    continue
            elif write not in before and not (has_no_fence and load in awaited):
                continue
            certain = write in before - fenced and overlaps.between(write, load) is Overlap.LIKELY
            yield finding_at(
                "error" if certain else "warning",
                load,
                f"this bulk copy {'reads' if certain else 'may read'} global memory that is "
                f"written at {write.where}, with no proxy fence for that space between them. Run "
                "fence.proxy.async.global after the writes. One for .shared does not cover them.",
                write,
            )
            return


def _orders_global_memory(node: Node) -> bool:
    fence = node.effect
    return isinstance(fence, Fence) and fence.proxy == "async" and fence.covers("global")


def _map_fence(node: Node, *, acquires: bool) -> bool:
    fence = node.effect
    return isinstance(fence, Fence) and fence.proxy == "tensormap" and fence.acquires == acquires


def _may_be_alike(these: Set[Base], those: Set[Base]) -> bool:
    """A pointer that was loaded may be any."""
    unknown = not (these and those) or any(isinstance(base, Node) for base in these | those)
    return unknown or bool(these & those)


def _maps_in_global_memory(kernel: Kernel) -> Iterator[Finding | Unjudged]:
    bases = kernel.addresses.bases
    uses = [
        node for node in kernel.code.accesses if node.op == "descriptor" and len(node.operands) > 1
    ]
    uses = [use for use in uses if kernel.addresses.space(use) == "global"]
    if not uses:
        return
    acquires = [node for node in kernel.code.effects if _map_fence(node, acquires=True)]
    writes, reported = kernel.in_global_memory(reads=False), set()
    for use in uses:
        if (own := frozenset(bases([use]))) in reported:
            continue
        edits = [n for n in writes if bases([n]) & own and n.access.update == ""]
        after = following(edits)
        released = following(n for n in after if _map_fence(n, acquires=False))
        if use in after and use not in following(
            n for n in released if _map_fence(n, acquires=True)
        ):
            reported.add(own)
            yield finding_at(
                "error"
                if any(edit.access.proxy == "tensormap" for edit in edits) or len(own) == 1
                else "warning",
                use,
                f"this tensor map is written at {edits[0].where}, and the TMA unit may use its old "
                "contents. Put fence.proxy.tensormap with .release after the write, and with "
                ".acquire before this use.",
            )
        elif use not in following(n for n in acquires if _may_be_alike(bases([n]), own)):
            reported.add(own)
            yield finding_at(
                "warning",
                use,
                "this tensor map is in global memory, and is used with no fence.proxy.tensormap "
                "before it. If the host or another kernel rewrites it, the TMA unit may use its "
                "old contents. Acquire it with that fence, or pass it as a __grid_constant__ "
                "parameter.",
            )
        else:
            own_acquires = {node for node in acquires if _may_be_alike(bases([node]), own)}
            starts = edits[-1:] if use in after else kernel.code.blocks[0].nodes[-1:]
            needed: list[Orders] = [own_acquires.__contains__]
            needed += [lambda node: _map_fence(node, acquires=False)] * (use in after)
            for said in _skipped_fences(kernel, starts[0], use, needed):
                reported.add(own)
                yield said


def _skipped_fences(
    kernel: Kernel, start: Node, use: Node, needed: list[Orders]
) -> Iterator[Finding | Unjudged]:
    """One thread may fence a tensor map for its whole block, but it must do so on every path."""
    for orders in needed:
        if (bypass := find_bypass(kernel, start, use, orders)) and not bypass.by_thread:
            what = f"the fence at {bypass.skipped.where} can be skipped, and the TMA unit may then"
            message = f"{what} use this tensor map's old contents. Run the fence on every path."
            yield (
                finding_at("warning", use, message) if bypass.is_plausible else Unjudged(SKIPPABLE)
            )
            return


RULE = Rule("proxy-fence", "Ordinary and TMA accesses with no proxy fence between.", "", check)

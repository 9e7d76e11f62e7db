"""The rule `divergent-barrier`: a block-wide barrier that the threads do not all reach together."""

import math
from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import replace

from hazardbook.check.analyses.barrier_divergence import (
    BarrierDivergence,
    find_barrier_divergences,
    source_identity,
)
from hazardbook.check.analyses.kernel import Kernel
from hazardbook.check.analyses.uniformity import ThreadLayout
from hazardbook.check.rule import Finding, Rule, Severity, finding_at
from hazardbook.check.search.arguments import THREAD_INDICES, ingredients, operations_in
from hazardbook.check.search.slicing import field_of
from hazardbook.emulator.threads import MOST_THREADS
from hazardbook.ir.addresses import fixed_bytes, location
from hazardbook.ir.flow import Loop
from hazardbook.ir.ssa import Node
from hazardbook.launches import KnownLaunch

FIX_THE_LOOP = "Give all threads the same loop bounds, and guard the loads and stores instead."
FIX_THE_BRANCH = "Move the barrier out of the branch."
NEVER_SEEN = (
    "With each size that was tried, all the threads did reach every barrier together, so the "
    "loop's bounds may rule this out."
)
SET_BY_THE_HOST = (
    "The loop's bound is in constant memory, so this is harmless if the host always rounds it up "
    "to a whole pass."
)
A_TRANSFORM = (
    "The loop works in stages that double or halve, as an FFT does, so this is harmless if its "
    "size is always a power of two that fills whole blocks."
)
FIXED_BY_THE_CALLERS = (
    "The arguments of each known launch keep the threads together, so this is harmless until the "
    "kernel is given others."
)
SHIFTS = frozenset(("shl", "shr"))


def check(kernel: Kernel) -> Iterator[Finding]:
    copies = Counter(map(source_identity, kernel.block_barriers))
    mistakes = (each for each in kernel.barrier_divergences if each.kind != "exit")
    for cause, found in enumerate(mistakes):
        doubt = _doubt(kernel, found) if found.certain else ""
        yield replace(first := _finding(found, copies, doubt), cause=cause)
        for each in found.further:
            yield replace(_finding(each, copies, doubt), cause=cause, known_by=first.sites)


def _doubt(kernel: Kernel, found: BarrierDivergence) -> str:
    """Why a branch that does depend on the thread may still never divide the block."""
    if all(_keeps_threads_together(kernel, launch) for launch in kernel.launches):
        return FIXED_BY_THE_CALLERS
    if found.kind == "loop" and _ends_at_a_setting(found.branch):
        return SET_BY_THE_HOST
    if found.kind == "loop" and _is_a_transform(kernel, found.branch):
        return A_TRANSFORM
    has_a_loop = any(barrier.block.loops for barrier in kernel.block_barriers)
    return NEVER_SEEN if has_a_loop and kernel.splits_no_trial_launch(found.branch) else ""


def _keeps_threads_together(kernel: Kernel, launch: KnownLaunch) -> bool:
    """Does the static analysis find no mistake, once it takes a launch's arguments as constants?

    A recorded launch does not count, since it has only the sizes that one run happened to use.
    """
    if launch.origin == "recorded" or not (arguments := dict(_sizes(kernel, launch))):
        return False
    code, addresses, shape = kernel.code, kernel.addresses, kernel.shape or launch.block
    most = math.prod(shape) if shape else kernel.max_threads or MOST_THREADS
    layout = ThreadLayout(code, addresses, shape, most, arguments)
    left = find_barrier_divergences(
        code, addresses, kernel.dominators, layout, kernel.block_barriers
    )
    return not any(each.certain and each.kind != "exit" for each in left)


def _sizes(kernel: Kernel, launch: KnownLaunch) -> Iterator[tuple[Node, int]]:
    """The reads of known arguments whose value is the same as a signed and an unsigned integer."""
    known = {n: each.value for n, each in enumerate(launch.arguments) if each and not each.pointers}
    for node in kernel.code.nodes if known else ():
        field = field_of(node, kernel.parameters) if node.op == "parameter" else None
        if field and field.number in known and node.form.type.kind in "bus":
            own = known[field.number][field.offset :][: (size := node.form.type.bits // 8)]
            if len(own) == size and (value := int.from_bytes(own, "little", signed=True)) >= 0:
                yield node, value


def _ends_at_a_setting(branch: Node) -> bool:
    """Is the loop's test only of the thread's place, against one word of constant memory?

    Unlike an argument, that word is prepared for the kernel where no launch shows its value.
    """
    tests = [node for node in branch.inputs if node.op == "setp"]
    compared = {node for test in tests for node in test.inputs}
    given = {n for n in ingredients([branch]) if n.op in ("parameter", "load", "atomic", "warp")}
    settings = {n for n in given if n.op == "load" and n.access.space == "const" and fixed_bytes(n)}
    return len({*map(location, settings)}) == 1 and given == settings and bool(settings & compared)


def _is_a_transform(kernel: Kernel, branch: Node) -> bool:
    """Does the loop end at a fraction of a size, such as `n / 2`, and hold a loop over stages?

    Neither is enough alone to show that the size is a power of two. Loads of vectors end at
    `n / 4` for any `n`, and a scan has stages for any `n`.
    """
    made_of = ingredients([branch])
    is_given = not any(node.op in ("load", "atomic", "warp") for node in made_of)
    if not (is_given and any(map(_is_a_fraction_of_a_size, made_of))):
        return False
    around = branch.block.loops
    loops = {loop for barrier in kernel.block_barriers for loop in barrier.block.loops}
    inner = (loop for loop in loops if loop not in around and loop.header in around[0].blocks)
    return any(map(_has_stages, inner))


def _is_a_fraction_of_a_size(value: Node) -> bool:
    """One that is rounded up, as in `(n + 1) / 2`, does not count: it shows that `n` can be odd."""
    if value.op != "shr" or not isinstance(value.operands[1], int):
        return False
    made_of = ingredients([value])
    is_rounded = any(n.op == "add" and isinstance(n.operands[1], int) for n in made_of)
    operations = {node.op for node in made_of}
    return "parameter" in operations and operations.isdisjoint(THREAD_INDICES) and not is_rounded


def _has_stages(loop: Loop) -> bool:
    """Do arguments decide its passes, in each of which a distance doubles or halves?"""
    tests = [block.nodes[-1] for block in loop.exits]
    if "parameter" not in operations_in(tests):
        return False  # a reduction over the block has stages too, whatever the size
    carried = (node for node in loop.header.nodes if node.op == "phi")
    counters = {phi for phi in carried if "load" not in operations_in([phi])}
    tested = counters & ingredients(tests)
    steps = ingredients(tested, lambda node: node.block in loop.blocks and not node.effect)
    amounts = (node.operands[1] for node in loop.nodes if node.op in SHIFTS)
    is_scaled = any(_scales(node) for node in steps if node.block in loop.blocks)
    return is_scaled or not counters.isdisjoint(ingredients(amounts))


def _scales(step: Node) -> bool:
    """Compilers write `2 * d` as a shift, as a product, or as `d + d`."""
    return step.op in (*SHIFTS, "mul") or (step.op == "add" and len({*step.operands}) == 1)


def _finding(found: BarrierDivergence, copies: Counter[Hashable], doubt: str) -> Finding:
    depends = "depends" if found.certain else "may depend"
    on = "thread" if found.within_a_warp else "warp"
    sentences = [f"{_what(found)}: the branch at {found.branch.where} {depends} on the {on}."]
    if found.kind == "loop" and not found.within_a_warp:
        sentences.append("The warps that leave early go on to another barrier.")
    if (count := copies[source_identity(found.barrier)]) > 1 and found.within_a_warp:
        sentences.append(
            f"The compiler has also duplicated the barrier ({count} copies), so the threads of "
            "one warp can wait at different copies, which can hang."
        )
    sentences.append(FIX_THE_LOOP if found.kind == "loop" else FIX_THE_BRANCH)
    if found.depends_on_row_width:
        sentences.append(
            "If blockDim.x is always a multiple of 32, only whole warps leave the loop: give "
            "the block's shape with --block."
        )
    if found.depends_on_odd_width:
        sentences.append(
            "If blockDim.x is always a power of two, all the threads go the same way: give the "
            "block's shape with --block."
        )
    if doubt:
        sentences.append(doubt)
    severity: Severity = "error" if found.certain and not doubt else "warning"
    return finding_at(severity, found.barrier, " ".join(sentences), found.branch)


def _what(found: BarrierDivergence) -> str:
    if found.kind == "loop":
        return "this barrier is in a loop that some threads run more often than others"
    if waiting := found.next_operation:
        others = f"wait for them in the warp operation at {waiting.where}"
    else:
        others = "go on to another barrier"
    return f"only some threads reach this barrier, while the others {others}"


RULE = Rule("divergent-barrier", "A barrier that only some threads reach.", "01_barrier", check)

"""A divergent `break` that is harmless, because threads take it only in the last iteration.

    for (base = 0; base < n; base += step) { ...barriers...; if (base + offset >= n) break; ... }

The threads that stay leave at the loop's own test, and meet no barrier before that. This holds if
each thread's `offset` is below `step`, as in any strided loop. That is checked where the offset is
a multiple of `threadIdx.x` and the step is a constant, and is assumed otherwise.
"""

from collections import Counter

from hazardbook.check.analyses.barrier_branches import BarrierBranch
from hazardbook.check.analyses.uniformity import Uniformity
from hazardbook.check.analyses.uniformity.rewriting import ORDERINGS
from hazardbook.ir.addresses import LinearSum, summed
from hazardbook.ir.flow import Loop
from hazardbook.ir.ssa import Node


def breaks_in_last_iteration(candidate: BarrierBranch, uniformity: Uniformity) -> bool:
    """Whether a later, uniform exit of the loop is taken whenever any thread takes this one."""
    branch, loops = candidate.branch, candidate.branch.block.loops
    if candidate.kind != "loop" or candidate.barriers[-1].rank > branch.rank:
        return False
    later = (block.nodes[-1] for block in loops[0].exits if block.order > branch.block.order)
    tests = [_exit_test(each, loops[0]) for each in later if not uniformity.may_be_divergent(each)]
    early = _exit_test(branch, loops[0])
    return any(_implies(early, late, uniformity.layout.width) for late in tests)


def _exit_test(branch: Node, loop: Loop) -> LinearSum:
    """The sum `s` such that the branch leaves the loop when `s >= 0`. Empty if there is none."""
    test, stays = branch.operands[0], branch.block.targets[0] in loop.blocks
    if branch.op != "branch" or not isinstance(test, Node) or test.op != "setp":
        return {}
    for name in test.form.mode & ORDERINGS.keys() if len(test.operands) == 2 else ():
        (sign, bias), (a, b) = ORDERINGS[name], test.operands
        sign, bias = (sign, bias) if stays else (-sign, -bias - 1)
        return _in_closed_form(summed((a, sign), (b, -sign), (bias, 1)), loop)
    return {}


def _in_closed_form(terms: LinearSum, loop: Loop) -> LinearSum:
    """Writes each induction variable as its start plus the term `step × iteration`.

    That term's key is a frozenset of the step's terms, so two variables with one step share it.
    """
    result = Counter(terms)
    for node in loop.header.nodes:
        if node in terms and node.op == "phi" and len(node.operands) == 2:
            (start, updated), factor = node.operands, result.pop(node)
            result.update(summed((start, factor)))
            result[frozenset(summed((updated, factor), (node, -factor)).items())] += 1
    return {term: factor for term, factor in result.items() if factor}


def _implies(early: LinearSum, late: LinearSum, width: int | None) -> bool:
    """Whether both tests count up to one bound, and differ only by `step - offset`."""
    common = {term for term in early.keys() - {1} if early[term] == late.get(term)}
    counts_iterations = any(isinstance(term, frozenset) for term in common)
    gap = {t: late.get(t, 0) - early.get(t, 0) for t in (early.keys() | late.keys()) - common}
    step = gap.pop(1, 0)
    if not counts_iterations or not any(factor < 0 for factor in gap.values()):
        return False
    match list(gap.items()):
        case [(Node(op="tid.x"), factor)]:
            return step > 0 and step + factor * ((width or 1) - 1) >= 0
    return len(common) > 1

"""What each divergent branch before a block-wide barrier leads to.

The rule `early-exit` reports the kind `exit`, and `divergent-barrier` reports the other kinds.
"""

from collections import Counter
from collections.abc import Hashable, Iterator
from functools import partial
from typing import Literal, NamedTuple

from hazardbook.check.analyses import paths
from hazardbook.check.analyses.barrier_branches import END, BarrierBranch, NextStops
from hazardbook.check.analyses.conditions import LOGIC, Conditions, Facts, Truth
from hazardbook.check.analyses.last_iteration import breaks_in_last_iteration
from hazardbook.check.analyses.uniformity import ThreadLayout, Uniformity
from hazardbook.check.analyses.unrolling import UnrolledLoops
from hazardbook.check.search.arguments import ingredients
from hazardbook.ir.addresses import Addresses, fixed_bytes
from hazardbook.ir.dominators import DominatorTree, is_branch_arm
from hazardbook.ir.effects import FULL_MASKS, Access, Barrier
from hazardbook.ir.flow import Block
from hazardbook.ir.ssa import Code, Node, slice_of

CHANGING = ("phi", "own", "timing")  # these can differ from pass to pass, as loads can
NEARBY = 2000  # instructions before a branch, within which its inputs are followed through loads


class BarrierDivergence(NamedTuple):
    """A divergent branch because of which only some of a block's threads reach a barrier.

    The kinds are:

        loop      threads run the barrier of a loop different numbers of times
        arms      the other threads go on to a different barrier
        deadlock  the other threads wait, at a warp operation, for lanes that are at the barrier
        exit      the other threads meet no further barrier, and exit
    """

    kind: Literal["loop", "arms", "deadlock", "exit"]
    branch: Node
    barrier: Node
    certain: bool  # False if the branch may be uniform, or if such barriers may be matched
    within_a_warp: bool  # False if whole warps go each way
    # For a deadlock, the warp operation. For an exit, the first access on the way out, if any.
    next_operation: Node | None = None
    depends_on_row_width: bool = False  # whole warps would go each way if blockDim.x % 32 were 0
    depends_on_odd_width: bool = False  # all would go one way if blockDim.x were a power of two
    # The further barriers that the same mistake probably keeps threads from, on other source lines.
    further: tuple["BarrierDivergence", ...] = ()


def find_barrier_divergences(
    code: Code,
    addresses: Addresses,
    dominators: DominatorTree,
    layout: ThreadLayout,
    barriers: list[Node],
) -> list[BarrierDivergence]:
    """One for each mistake that keeps some threads from one of `barriers`, the gravest first."""
    stops = NextStops(code, barriers)
    if not (candidates := stops.branches()):
        return []
    uniformity = Uniformity(code, addresses, dominators, layout, [c.branch for c in candidates])
    candidates = [each for each in candidates if uniformity.may_be_divergent(each.branch)]
    unrolled = UnrolledLoops(addresses, dominators, {each.branch for each in candidates})
    conditions, copies = Conditions(dominators, layout), Counter(map(source_identity, barriers))
    found, all_barriers = [], set(barriers)
    for candidate in _without_warp_specialisation(candidates, dominators):
        if not candidate.barriers or breaks_in_last_iteration(candidate, uniformity):
            continue
        divergence = _classify(candidate, uniformity)
        if divergence.kind != "exit":
            parts = conditions.open_parts(candidate.branch)
            if parts is not None and all(map(uniformity.is_uniform, parts)):
                continue
        # Copies of a barrier are a loop in the source, which is an error if it splits a warp.
        is_loop = divergence.within_a_warp and copies[source_identity(divergence.barrier)] > 1
        if divergence.kind in ("loop", "arms") and not is_loop:
            facts = conditions.where_it_diverges(candidate.branch, uniformity.is_uniform)
            possible = stops.on_possible_paths(candidate, facts, conditions)
            if not (possible and possible.barriers):
                continue
            candidate, divergence = possible, _classify(possible, uniformity)
        if divergence.kind == "arms":
            way = _idle_way(candidate.branch, uniformity, conditions, all_barriers)
            divergence = divergence if way is None else _on_the_way_out(divergence, way)
        found.append((divergence, candidate))
    found = list(_without_unrolling(found, unrolled, all_barriers))
    return _one_for_each_mistake(found, all_barriers)


def source_identity(node: Node) -> Hashable:
    """A key that the compiler's copies of one instruction share, if there is line information."""
    return (node.op, node.places) if node.places else node


def _without_warp_specialisation(
    candidates: list[BarrierBranch], dominators: DominatorTree
) -> Iterator[BarrierBranch]:
    """Leaves out the branches that give warps different roles, which meet at named barriers."""
    roles = {arm for c in candidates if _assigns_roles(c, dominators) for arm in c.next_stops}
    for each in candidates:
        arms = (arm for _, arm in dominators.conditions(each.branch.block))
        in_a_role = roles and any(arm in roles for arm in arms)
        is_excused = in_a_role and each.barriers and _can_match_other_barriers(each.barriers[0])
        if not is_excused and not roles >= each.next_stops.keys():
            yield each


def _assigns_roles(candidate: BarrierBranch, dominators: DominatorTree) -> bool:
    """Whether each arm has barriers of its own, which the other arms' barriers can match."""
    if candidate.kind != "arms" or not all(map(is_branch_arm, candidate.next_stops)):
        return False
    if _skips_an_iteration(candidate):
        return False
    return all(
        _can_match_other_barriers(stop) and dominators.dominates(arm, stop.block)
        for arm, stops in candidate.next_stops.items()
        for stop in stops
        if isinstance(stop, Node)
    )


def _skips_an_iteration(candidate: BarrierBranch) -> bool:
    """Whether some threads go round the loop again with no barrier to match the others' one."""
    onward = (stops - END for stops in candidate.next_stops.values())
    return any(stops and not any(isinstance(s, Node) for s in stops) for stops in onward)


def _can_match_other_barriers(barrier: Node) -> bool:
    """Whether threads may meet at this barrier from different instructions."""
    assert isinstance(barrier.effect, Barrier)
    return not barrier.effect.aligned or barrier.operands[1] != 0


def _classify(candidate: BarrierBranch, uniformity: Uniformity) -> BarrierDivergence:
    branch, exiting = candidate.branch, candidate.exiting_successors
    certain, by_lane = uniformity.is_divergent(branch), uniformity.splits_warps(branch)
    found = BarrierDivergence("exit", branch, candidate.barriers[0], certain, by_lane)
    found = found._replace(depends_on_odd_width=uniformity.depends_on_odd_width(branch))
    if candidate.kind == "arms":
        may_match = all(map(_can_match_other_barriers, candidate.barriers))
        may_match = may_match and not _skips_an_iteration(candidate)
        return found._replace(kind="arms", certain=certain and not may_match)
    if candidate.kind == "loop":
        staying = {stops for arm, stops in candidate.next_stops.items() if arm not in exiting}
        if not exiting or len(staying) > 1:
            return found._replace(kind="loop")
        if by_lane and not _runs_out_of_work(branch):
            by_width = uniformity.depends_on_row_width(branch)
            return found._replace(kind="loop", depends_on_row_width=by_width)
    return _on_the_way_out(found, [node for arm in exiting for node in paths.from_block(arm)])


def _on_the_way_out(found: BarrierDivergence, ahead: list[Node]) -> BarrierDivergence:
    """What becomes of threads that meet no further barrier, but may run what is `ahead`."""
    for node in ahead:
        if found.within_a_warp and node.op == "warp" and node.operands[0] in FULL_MASKS:
            return found._replace(kind="deadlock", next_operation=node)
    work = (node for node in ahead if isinstance(node.effect, Access) or node.op == "phase")
    return found._replace(kind="exit", next_operation=next(work, None))


def _idle_way(
    branch: Node, uniformity: Uniformity, conditions: Conditions, barriers: set[Node]
) -> list[Node] | None:
    """What the threads run that a guard keeps from every barrier, in all the passes of a loop.

    It is None if there are no such threads. A guard that no loop changes does that, as in
    `for (...) if (t < n) { ...; __syncthreads(); }`.
    """
    guard = branch.operands[0]
    # Unrolling joins the guard to a test of how many passes are left, which the block shares.
    while isinstance(guard, Node) and guard.op in LOGIC:
        if len(own := [part for part in guard.inputs if not uniformity.is_uniform(part)]) != 1:
            break
        guard = own[0]
    changes = any(n.block.loops and (n.effect or n.op in CHANGING) for n in ingredients([guard]))
    if changes or branch.op != "branch":
        return None

    def is_open(facts: Facts, block: Block, successor: Block) -> bool:
        return conditions.along(block, successor, facts) is not None

    for holds in (True, False):
        # Only this very guard counts. `t < 16` and then `t < 8` are a loop that splits a warp.
        facts = frozenset(f for f in conditions.of_predicate(guard, holds) if isinstance(f, Truth))
        way = paths.following([branch], barriers.__contains__, along=partial(is_open, facts))
        if barriers.isdisjoint(way):
            return way
    return None


def _runs_out_of_work(branch: Node) -> bool:
    """Is it the only way out of a loop in which the block fetches its next work by shared memory?

    No compiler can count such a loop's passes ahead, so the lanes that stay are never sent to
    different copies of its barrier.
    """
    # Each `continue` can make a loop of its own with the same header. The widest is the source's.
    loops = branch.block.loops
    loop = next((each for each in reversed(loops) if each.header is loops[0].header), None)
    if not loop or loop.exits != [branch.block]:
        return False
    reads = [n for n in ingredients([branch]) if n.op == "load" and n.block in loop.blocks]
    return bool(reads) and all(n.access.space == "shared" and fixed_bytes(n) for n in reads)


def _without_unrolling(
    found: list[tuple[BarrierDivergence, BarrierBranch]],
    unrolled: UnrolledLoops,
    barriers: set[Node],
) -> Iterator[tuple[BarrierDivergence, BarrierBranch]]:
    """Leaves out the branches that only lead whole warps from piece to piece of the last loop.

    The branch at which they leave its last piece remains, and has the kind `exit`.
    """
    of_last_loop: set[Node] = set()
    for divergence, candidate in found:
        block = divergence.branch.block
        in_the_body = block.loops and block.loops[-1].blocks >= set(block.successors)
        if divergence.kind in ("loop", "arms") and not (divergence.within_a_warp or in_the_body):
            ahead = [node for node in paths.following([divergence.branch]) if node in barriers]
            if of_last_loop.issuperset(ahead) or unrolled.are_one_loop(ahead):
                of_last_loop.update(ahead)
                continue
        yield divergence, candidate


def _one_for_each_mistake(
    found: list[tuple[BarrierDivergence, BarrierBranch]], barriers: set[Node]
) -> list[BarrierDivergence]:
    """Unrolling makes several branches of one mistake. The gravest of them stands for the rest."""
    mistakes: list[list[tuple[BarrierDivergence, BarrierBranch]]] = []
    covered: dict[Hashable, int] = {}  # each with the index of its mistake
    for divergence, candidate in sorted(found, key=lambda pair: _mildness(pair[0])):
        keys = {source_identity(divergence.barrier), source_identity(divergence.branch)}
        if not divergence.branch.places:  # then branches on the same arguments count as copies
            keys.add(_arguments_of(divergence.branch))
        index = min((covered[key] for key in keys if key in covered), default=len(mistakes))
        if index == len(mistakes):
            mistakes.append([])
        mistakes[index].append((divergence, candidate))
        for key in (*keys, *map(source_identity, candidate.barriers)):
            covered.setdefault(key, index)
    firsts = [mistake[0][0] for mistake in mistakes]
    shown = {source_identity(first.barrier) for first in firsts if first.kind != "exit"}
    return [
        first._replace(further=tuple(_on_other_lines(mistake, barriers, shown)))
        for first, mistake in zip(firsts, mistakes, strict=True)
    ]


def _on_other_lines(
    mistake: list[tuple[BarrierDivergence, BarrierBranch]],
    barriers: set[Node],
    shown: set[Hashable],
) -> Iterator[BarrierDivergence]:
    """One for each barrier that the branches keep threads from, and that is not yet in `shown`."""
    for divergence, candidate in mistake:
        if divergence.kind != "exit" and divergence.barrier.places:
            for barrier in _skipped(candidate, barriers):
                if barrier.places and source_identity(barrier) not in shown:
                    shown.add(source_identity(barrier))
                    yield divergence._replace(barrier=barrier)


def _skipped(candidate: BarrierBranch, barriers: set[Node]) -> list[Node]:
    """The barriers of the loop, or else those that only some of the successors lead to."""
    if candidate.kind == "loop":
        return candidate.barriers
    ahead = [
        barriers.intersection(paths.from_block(successor))
        if successor.order > candidate.branch.block.order
        else set()
        for successor in candidate.next_stops
    ]
    return sorted(set.union(*ahead) - set.intersection(*ahead), key=lambda node: node.rank)


def _mildness(divergence: BarrierDivergence) -> tuple[bool, bool, int, bool]:
    kind, order = divergence.kind, ("loop", "arms", "deadlock", "exit")
    return kind == "exit", not divergence.certain, order.index(kind), not divergence.next_operation


def _arguments_of(branch: Node) -> Hashable:
    nearby = slice_of([branch], lambda node: node.rank > branch.rank - NEARBY or not node.effect)
    return frozenset((node.operands[0], node.offset) for node in nearby if node.op == "parameter")

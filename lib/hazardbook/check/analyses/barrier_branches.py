"""The branches whose successors do not lead to the same next barrier.

A backward dataflow analysis gives each basic block its next stops, the places that a thread can
come to first from there. A stop is a barrier, the end of the kernel, or the back edge of a loop
that holds a barrier. A divergent branch is harmless if its successors have the same next stops.
`barrier_divergence` asks which of the other branches are divergent.
"""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from hazardbook.check.analyses.conditions import Conditions, Facts
from hazardbook.ir.effects import Barrier
from hazardbook.ir.flow import Block, Loop
from hazardbook.ir.ssa import Code, Node

Stop = Node | Block | None  # a barrier, the header that a back edge goes to, or the kernel's end
Stops = frozenset[Stop]
END: Stops = frozenset([None])
NOWHERE: Stops = frozenset()
MOST_STOPS = 8  # for each block. Keeping them all would take quadratic memory


class BarrierBranch(NamedTuple):
    """A branch that decides which block-wide barrier a thread comes to next, if any.

    Its kind is `loop` if it decides how often a thread runs the barriers of a loop that the branch
    is in, `arms` if its successors lead to different barriers, and `exit` if one leads to none.
    """

    kind: Literal["loop", "arms", "exit"]
    branch: Node
    barriers: list[Node]  # those that only some of the threads would reach
    next_stops: dict[Block, Stops]  # for each successor

    @property
    def exiting_successors(self) -> list[Block]:
        """The successors from which a thread reaches the kernel's end without meeting a barrier."""
        return [successor for successor, stops in self.next_stops.items() if stops == END]


def block_barriers(code: Code, max_threads: int) -> list[Node]:
    """The barriers at which all the threads of a block must wait."""
    barriers = [(n, n.effect) for n in code.having(Barrier) if isinstance(n.effect, Barrier)]
    in_block = [(node, effect.waits) for node, effect in barriers if not effect.cluster]
    # Some threads may arrive at a named barrier without waiting. These are the ids of such ones.
    arrive_only = {node.operands[0] for node, waits in in_block if not waits}
    may_be_any_id = any(isinstance(name, Node) for name in arrive_only)
    return [
        node
        for node, waits in in_block
        if waits
        and (
            (count := node.operands[1]) == 0
            or (count == max_threads and not may_be_any_id and node.operands[0] not in arrive_only)
        )
    ]


class NextStops:
    """The next stops of each basic block, where `barriers` are those that count."""

    def __init__(self, code: Code, barriers: list[Node]) -> None:
        self._code = code
        self._first_barrier = {barrier.block: barrier for barrier in reversed(barriers)}
        self._in_loop: dict[Loop, list[Node]] = {}
        for barrier in barriers:
            for loop in barrier.block.loops:
                self._in_loop.setdefault(loop, []).append(barrier)
        self._next: dict[Block, Stops] = dict.fromkeys(code.blocks, NOWHERE)
        self._deciding: set[Block] = set()  # all those whose successors may differ in their stops
        self._solve()

    def branches(self) -> list[BarrierBranch]:
        """All the branches that decide which barrier comes next, uniform ones included."""
        found: list[BarrierBranch] = []
        for block in self._code.blocks:
            if block in self._deciding:
                next_stops = {s: stops for s in block.successors if (stops := self._via(block, s))}
                found += self._classify(block.nodes[-1], next_stops)
        return found

    def on_possible_paths(
        self, candidate: BarrierBranch, facts: Facts, conditions: Conditions
    ) -> BarrierBranch | None:
        """What remains of a candidate without the paths on which two conditions contradict."""
        block = candidate.branch.block
        possible = {s: self._stops_given(block, s, facts, conditions) for s in candidate.next_stops}
        if all(possible[s] >= stops for s, stops in candidate.next_stops.items()):
            return candidate
        next_stops = {successor: stops for successor, stops in possible.items() if stops}
        return next(self._classify(candidate.branch, next_stops), None)

    def _stops_given(
        self, start: Block, first: Block, facts: Facts, conditions: Conditions
    ) -> Stops:
        """The next stops of a thread that knows these facts, and takes the edge to `first`."""
        stops, known = set[Stop](), {start: facts}
        for block in self._code.blocks[start.order :]:
            if block not in known:
                continue
            before = known.pop(block)
            if block is not start and (block in self._first_barrier or not block.successors):
                stops |= self._next[block]
                continue
            for successor in [first] if block is start else block.successors:
                if (after := conditions.along(block, successor, before)) is None:
                    continue
                if successor.order > block.order:
                    known[successor] = after & known.get(successor, after)
                elif successor.order <= start.order:  # the facts may not hold in the next iteration
                    stops |= self._via(block, successor)
                else:
                    stops |= self._via(block, successor) & {successor}
        return frozenset(stops)

    def _classify(self, branch: Node, next_stops: dict[Block, Stops]) -> Iterator[BarrierBranch]:
        # If some threads exit on the way, a later branch decides so and is judged itself.
        if len({stops - END for stops in next_stops.values()}) < 2:
            return
        block, onward = branch.block, [stops - END for stops in next_stops.values()]
        unshared = frozenset.union(*onward) - frozenset.intersection(*onward)
        barriers = sorted((stop for stop in unshared if isinstance(stop, Node)), key=_rank)
        loop = next((loop for loop in block.loops if loop in self._in_loop), None)
        if loop and (not all(onward) or not loop.blocks >= set(block.successors)):
            yield BarrierBranch("loop", branch, self._in_loop[loop], next_stops)
        elif len(set(onward) - {frozenset()}) > 1:
            # If no barrier tells the successors apart, they differ in the back edge that they take.
            barriers = barriers or (self._in_loop[loop] if loop else [])
            yield BarrierBranch("arms", branch, barriers, next_stops)
        elif barriers:
            yield BarrierBranch("exit", branch, barriers, next_stops)

    def _via(self, block: Block, successor: Block) -> Stops:
        """The next stops of a thread that takes this edge."""
        if successor.order <= block.order:
            loop = next(loop for loop in block.loops if loop.header is successor)
            if loop in self._in_loop:
                return frozenset([successor])
        return self._next[successor]

    def _solve(self) -> None:
        pending = list(self._code.blocks)
        queued = set(pending)
        while pending:
            queued.remove(block := pending.pop())
            # A trap ends the whole launch, so it leaves no thread waiting.
            stops = NOWHERE if block.successors or block.traps else END
            for successor in block.successors:
                if not stops:
                    stops = self._via(block, successor)
                elif (more := self._via(block, successor)) and more != stops:
                    self._deciding.add(block)
                    stops |= more
            if block in self._first_barrier:
                stops = frozenset([self._first_barrier[block]])
            elif len(stops) > MOST_STOPS:
                stops = frozenset(sorted(stops - END, key=_rank)[:MOST_STOPS]) | (stops & END)
            if stops != self._next[block]:
                self._next[block] = stops
                for predecessor in block.predecessors:
                    if predecessor not in queued:
                        queued.add(predecessor)
                        pending.append(predecessor)


def _rank(stop: Stop) -> int:
    """A key that sorts back edges first, so that they are always kept."""
    return stop.rank if isinstance(stop, Node) else -stop.order if stop else 0

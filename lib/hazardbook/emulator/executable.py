"""A kernel's code, cut into the segments that the emulator runs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import NamedTuple

from hazardbook.emulator.arithmetic import Compute, operation
from hazardbook.ir.addresses import Addresses
from hazardbook.ir.effects import ExternalCall, Phase
from hazardbook.ir.flow import ENDS_A_BLOCK, Block
from hazardbook.ir.ssa import Code, Node, Value, slice_of

GRID_SYNC = ExternalCall("cudaCGSynchronize")  # as Numba calls it. C++ has its own in PTX
# One instruction of a segment, with its arithmetic if it is only that, and whether threads in other
# segments may still need its earlier value. A named tuple is far slower to make and to unpack.
Step = tuple[Node, Compute | None, bool]
Phis = Sequence[tuple[Node, Value]]  # each with the value that it takes on one way into its block


@dataclass(eq=False, slots=True)
class Segment:
    """Instructions that a thread runs without a pause.

    A segment ends with its basic block, or with an instruction at which threads may have to wait.
    """

    block: Block
    nodes: list[Node]
    steps: list[Step]
    last: Node | None  # the jump or the wait that ends it
    position: tuple[int, ...]  # running the least first makes divergent threads reconverge
    following: "Segment | None"  # where threads go on after that wait
    matrix: Node | None  # its first instruction that only a whole warp can run


class LoopState(NamedTuple):
    """What shows whether one pass of a loop differs from the last."""

    variables: list[Node]  # the phis of its header that a branch or an access depends on
    polls: bool  # whether it reads something that another thread may change meanwhile
    reads_the_time: bool
    sleeps: bool


class Executable:
    """A kernel that is ready to be launched, any number of times."""

    def __init__(self, code: Code, addresses: Addresses) -> None:
        self.code, self.addresses = code, addresses
        self._segments: dict[Block, Segment] = {}
        self._phis: dict[tuple[Block, Block], list[tuple[Node, Value]]] = {}
        self._computed_phis: dict[tuple[Block, Block], list[tuple[Node, Value]]] = {}
        self._last_uses: dict[Segment, dict[Node, list[Node]]] = {}
        self._loop_states: dict[Block, LoopState] = {}
        self.passes_clocks: bool | None = None  # kept by `RaceDetector`, for all of its launches

    def computes(self, node: Node) -> bool:
        """Is this instruction's result worked out? A subclass can run just a slice of the code."""
        return True

    def those_run(self, nodes: list[Node]) -> Iterable[Node]:
        """Those of the instructions that are run, for their results or for their effects."""
        return nodes

    def arithmetic(self, node: Node) -> Compute | None:
        return operation(node.form, len(node.operands))

    def may_wait(self, node: Node) -> bool:
        if node.op == "phase":
            return isinstance(node.effect, Phase) and node.effect.action in ("test", "parity")
        is_a_call = isinstance(node.effect, ExternalCall)
        return node.effect == GRID_SYNC if is_a_call else node.op in ("barrier", "warp")

    def first_for_a_whole_warp(self, nodes: list[Node]) -> Node | None:
        opcodes = "mma", "wmma", "movmatrix"
        return next(
            (n for n in nodes if n.op == "matrix" or n.form.opcode.startswith(opcodes)), None
        )

    def can_signal(self, access: Node) -> bool:
        """Can this access pass a release on to another thread, or receive one?"""
        return access.access.strong

    def segment(self, block: Block) -> Segment:
        """The segment that the block starts with."""
        if not (first := self._segments.get(block)):
            nodes, end = block.nodes, len(block.nodes)
            for wait in filter(self.may_wait, reversed(block.effects)):
                start = wait.rank - nodes[0].rank + 1
                first, end = self._segment(block, nodes[start:end], start, first), start
            first = self._segments[block] = self._segment(block, nodes[:end], 0, first)
        return first

    def _segment(
        self, block: Block, nodes: list[Node], start: int, following: Segment | None
    ) -> Segment:
        """`start` is the place of its first node in the block."""
        last = nodes[-1] if following or (nodes and nodes[-1].op in ENDS_A_BLOCK) else None
        first, end = (nodes[0].rank, nodes[-1].rank) if nodes else (0, 0)
        steps = []
        for node in self.those_run(nodes):
            if node.op != "phi" and node is not last:
                compute = None if node.effect else self.arithmetic(node)
                steps.append((node, compute, _is_live_out(node, first, end)))
        position, matrix = (*block.position, -1, start), self.first_for_a_whole_warp(nodes)
        return Segment(block, nodes, steps, last, position, following, matrix)

    def phis(self, source: Block, target: Block) -> list[tuple[Node, Value]]:
        """The phis of `target`, each with the value that it takes on the way from `source`."""
        if (source, target) not in self._phis:
            phis = _phis_of(target)
            side = target.predecessors.index(source) if phis else 0
            self._phis[source, target] = [(phi, phi.operands[side]) for phi in phis]
        return self._phis[source, target]

    def computed_phis(self, source: Block, target: Block) -> Phis:
        """Those of `phis` whose values are worked out."""
        if not target.nodes or target.nodes[0].op != "phi":
            return ()
        if (found := self._computed_phis.get((source, target))) is None:
            found = [pair for pair in self.phis(source, target) if self.computes(pair[0])]
            self._computed_phis[source, target] = found
        return found

    def last_uses(self, segment: Segment) -> dict[Node, list[Node]]:
        """For each instruction of a segment, the values that nothing needs after it."""
        if segment not in self._last_uses:
            found = self._last_uses[segment] = {}
            for node, _, live_out in segment.steps:
                if node.users and not live_out:
                    found.setdefault(max(node.users, key=lambda user: user.rank), []).append(node)
        return self._last_uses[segment]

    def loop_state(self, header: Block) -> LoopState:
        if header not in self._loop_states:
            blocks = {b for loop in header.loops if loop.header is header for b in loop.blocks}
            nodes = [node for block in blocks for node in block.nodes]
            acting = (n for n in nodes if n.op in ENDS_A_BLOCK or (n.effect and n.op != "other"))
            deciding = slice_of(acting, lambda node: node.block in blocks)
            self._loop_states[header] = LoopState(
                [phi for phi in _phis_of(header) if phi in deciding],
                any(
                    n.op == "phase" or (n.op in ("load", "atomic") and n.access.strong)
                    for n in nodes
                ),
                any(node.op == "timing" for node in deciding),
                any(node.form.opcode.startswith("nanosleep") for node in nodes),
            )
        return self._loop_states[header]


def _is_live_out(node: Node, first: int, end: int) -> bool:
    """Is it used by a phi, or by anything whose rank is not between these two?"""
    for user in node.users:  # noqa: SIM110 (a generator takes three times as long)
        if not first < user.rank < end or user.op == "phi":
            return True
    return False


def _phis_of(block: Block) -> list[Node]:
    return list(takewhile(lambda node: node.op == "phi", block.nodes))

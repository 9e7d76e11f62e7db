"""Deciding from an emulated run whether the same code is safe to launch on a real GPU.

Wrong data is safe. Anything that could make a kernel hang or fault is not. So a race is safe only
while the value that it spoils is used as data, and never in an address or a branch. A branch
that only chooses between two pieces of arithmetic, as those in `logf` do, counts as arithmetic.
"""

import sys
from collections import defaultdict
from collections.abc import Sequence

from hazardbook.check.findings import Finding
from hazardbook.emulator.events import MemoryAccess, Observer
from hazardbook.emulator.memory import Buffer
from hazardbook.emulator.threads import Launch, shape_text
from hazardbook.emulator.violations import OverLimit, Violation
from hazardbook.ir.effects import Access, WarpOperation
from hazardbook.ir.ssa import Code, Node, slice_of

HARMLESS_RULES = {"early-exit"}
# The rules whose findings make some values unpredictable, with the memory that those are in.
SPOILED_SPACE = {
    "shared-race": "shared",
    "uninitialised-shared": "shared",
    "proxy-fence": "shared",
    "global-race": "global",
}


def shape_of(launch: Launch) -> str:
    """A launch's shape in words. It is how a launch on the GPU is matched with an emulated one."""
    shared = f" and {launch.shared_bytes:,} bytes of shared memory" * bool(launch.shared_bytes)
    return f"a grid of {shape_text(launch.grid)} with blocks of {shape_text(launch.block)}{shared}"


class LaunchVetter(Observer):
    """Watches all the emulated launches of one run, and then says what would be unsafe."""

    def __init__(self) -> None:
        self._launches: list[tuple[Launch, Code]] = []
        self._buffers: dict[Node, set[Buffer]] = defaultdict(set)  # that each instruction touched
        self._violations: list[Violation] = []
        self._ran_on = False

    def launch_started(self) -> None:
        self._launches.append((self.machine.launch, self.machine.executable.code))

    def accessed(self, access: MemoryAccess) -> None:
        self._buffers[access.node].add(access.buffer)

    def launch_ended(self) -> None:
        self._violations += self.machine.violations.values()
        self._ran_on |= isinstance(sys.exception(), OverLimit)

    def danger(self, findings: Sequence[Finding]) -> str:
        """Why the launches could hang or fault a GPU, or "" if the run shows no reason."""
        rules = {finding.rule for finding in findings} - HARMLESS_RULES
        if unsafe := sorted(rules - SPOILED_SPACE.keys()):
            return f"what the emulator found ({', '.join(unsafe)}) can hang or fault a GPU"
        if self._ran_on:
            return "a kernel may be in an endless loop"
        if any(violation.kind.name.startswith("MBARRIER") for violation in self._violations):
            return "an mbarrier is misused, and that can hang a GPU"
        deciding = self._read_by(self._deciding_values())
        for rule in sorted(rules):
            if deciding & self._spoiled(SPOILED_SPACE[rule]):
                return (
                    f"a value that is unpredictable ({rule}) may be used in an address or a "
                    "branch, so a GPU could fault or hang where the emulator did not"
                )
        return ""

    def launches(self) -> dict[str, bool]:
        """For the shape of each launch, whether one of its blocks may wait for another."""
        deciding, waits = self._deciding_values(), dict[str, bool]()
        for launch, code in self._launches:
            polls = any(
                node in deciding and node.block.loops and node.access.strong
                for node in code.accesses
                if node.access.reads and node.access.space != "shared"
            )
            waits[shape_of(launch)] = polls or waits.get(shape_of(launch), False)
        return waits

    def _spoiled(self, space: str) -> set[Buffer]:
        """The buffers that violations name. A finding from a second run names none, so then all."""
        named = {violation.buffer for violation in self._violations if violation.buffer}
        touched = {b for each in self._buffers.values() for b in each if b.space == space}
        return (named & touched) or touched

    def _deciding_values(self) -> set[Node]:
        """All that goes into an address or a branch, also through memory and across launches."""
        codes = {id(code): code for _, code in self._launches}.values()
        nodes = [node for code in codes for node in code.nodes]
        choices = {
            n: phis for n in nodes if n.op == "branch" and (phis := _chosen_by(n)) is not None
        }
        acting = (node for node in nodes if node not in choices)
        deciding = slice_of(value for node in acting for value in _deciding_inputs(node))
        while True:
            buffers = self._read_by(deciding)
            more = {n for n, own in self._buffers.items() if n.access.writes and own & buffers}
            if any(node.op == "copy" for node in more):  # no operand says what a copy has read
                more |= {node for node in nodes if node.op == "copy"}
            more |= {branch for branch, phis in choices.items() if phis & deciding}
            if more <= deciding:
                return deciding
            deciding |= slice_of(more)

    def _read_by(self, nodes: set[Node]) -> set[Buffer]:
        reads = (node for node in nodes & self._buffers.keys() if node.access.reads)
        return {buffer for node in reads for buffer in self._buffers[node]}


def _chosen_by(branch: Node) -> set[Node] | None:
    """The values that a branch chooses, if its sides meet again after nothing but arithmetic."""
    ahead, phis = set(branch.block.successors), set[Node]()
    while True:
        block = min(ahead, key=lambda each: each.order)
        if block.order <= branch.block.order or block.loops != branch.block.loops:
            return None
        phis |= {node for node in block.nodes if node.op == "phi"}
        if len(ahead) == 1:
            return phis
        if not block.successors or any(node.effect for node in block.nodes):
            return None
        ahead = ahead - {block} | set(block.successors)


def _deciding_inputs(node: Node) -> list[Node]:
    """The inputs that decide where an instruction goes, or whether it runs. The rest are data."""
    if isinstance(node.effect, Access):
        stores_data = node.op in ("store", "atomic", "matrix")
        values = [node.guard, *(node.operands[:1] if stores_data else node.operands)]
        return [value for value in values if isinstance(value, Node)]
    has_effect = node.effect and not isinstance(node.effect, WarpOperation)
    return node.inputs if has_effect or node.op in ("branch", "switch") else []

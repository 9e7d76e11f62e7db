"""The slice of a kernel that the search runs: what decides branches, shared addresses and masks."""

from collections import defaultdict
from collections.abc import Iterable

from hazardbook.check.search.floats import quick_operation
from hazardbook.emulator.arithmetic import Compute
from hazardbook.emulator.executable import Executable
from hazardbook.ir.addresses import Addresses, Base
from hazardbook.ir.dominators import DominatorTree
from hazardbook.ir.effects import Access, Barrier, ExternalCall, Variable, WarpOperation, is_relaxed
from hazardbook.ir.flow import Block, Loop, reachable
from hazardbook.ir.ssa import Code, Node, Value
from hazardbook.ir.waits import SHARED, Wait, find_waits

# The search makes their results up, and so does not need their operands.
MADE_UP = frozenset(("own", "timing", "unknown", "matrix", "parameter"))
USUAL_SHARED = 48 * 1024  # a block has no more, unless its launch asks for it
AccessesByVariable = dict[Base | None, list[Node]]  # under None are those that may reach any


class KernelSlice(Executable):
    """A kernel of which only the instructions in `needed` are computed."""

    def __init__(
        self, code: Code, addresses: Addresses, dominators: DominatorTree, global_waits: list[Wait]
    ) -> None:
        super().__init__(code, addresses)
        self.dominators, self.needed = dominators, set[Node]()
        self.shared = {node for node in code.accesses if addresses.may_be_shared(node)}
        self.stores = [node for node in self.shared if node.access.writes]
        # The instructions that the rules are about, which the search tries to reach.
        self.targets = self.shared | {n for n in code.effects if n.op in ("warp", "barrier")}
        variables = (node.effect for node in code.effects if isinstance(node.effect, Variable))
        self.variables = [variable for variable in variables if variable.space == "shared"]
        # Machine code has one shared variable for all, of which this many bytes are static.
        self.static_bytes = next(
            (v.declared for v in self.variables if v.declared is not None), None
        )
        self.is_machine_code = self.static_bytes is not None
        shared_waits = find_waits(code, addresses, SHARED)
        polls = {poll for wait in shared_waits for poll in wait.polls}
        self.flags = addresses.bases(polls)
        # Machine code does not say which shared accesses are volatile, but a poll must be.
        self.plain_polls = polls if self.is_machine_code else set()
        self.spin_headers = {wait.loop.header for wait in shared_waits}
        self.waits_for_other_blocks = {wait.loop for wait in global_waits}
        self.has_guards = any(node.guard is not None for node in self.shared)
        relaxes = any(is_relaxed(node.effect) for node in code.effects)
        self.has_signals = relaxes or any(map(self.can_signal, self.stores))
        self.has_hidden_writes = self._has_hidden_writes()
        self._pointers = addresses.bases(code.accesses)
        # The blocks whose branch is the last way out of a loop, with the loop and where that leads.
        self.last_exits = dict(filter(None, map(_last_exit, reversed(code.loops))))
        self._variables_of: dict[Loop, list[Node]] = {}
        self.later_passes: dict[object, set[Node]] = {}  # kept by `changed_by_later_passes`
        self.computes_stored_values = False
        # Few kernels need more dynamic shared memory than this, and shadowing more takes longer.
        self.dynamic_bytes = USUAL_SHARED

    def computes(self, node: Node) -> bool:
        return node in self.needed

    def runs(self, node: Node) -> bool:
        acts = node.effect and (node in self.shared or node.op in ("phase", "other"))
        return bool(acts) or node in self.needed

    def arithmetic(self, node: Node) -> Compute | None:
        return None if node.op in MADE_UP else quick_operation(node.form, len(node.operands))

    def may_wait(self, node: Node) -> bool:
        return not isinstance(node.effect, ExternalCall) and super().may_wait(node)

    def needs_whole_warp(self, node: Node) -> bool:
        return False  # the result of a matrix instruction is made up

    def can_signal(self, access: Node) -> bool:
        polled = access in self.plain_polls or (access.access.writes and bool(self.plain_polls))
        return access.access.strong or polled

    def _has_hidden_writes(self) -> bool:
        """Can another block write its shared memory, or a pointer that has been through memory?"""
        stored = (node.operands[-1] for node in self.code.accesses if node.op == "store")
        escapes = any(o.space == "shared" for v in stored for o in self.addresses.origins(v))
        return escapes or any(node.op == "mapa" for node in self.code.nodes)

    def is_pointer(self, node: Node) -> bool:
        """Is this parameter, or this loaded value, the base of any access?"""
        base = (node.operands[0], node.offset) if node.op == "parameter" else node
        return base in self._pointers

    def need_control_and_addresses(self) -> None:
        """Compute all that decides where threads go, what they touch and whom they meet."""
        wanted: list[Value | None] = [block.branch for block in self.code.blocks]
        for node in self.code.effects:
            effect = node.effect
            if isinstance(effect, Access):
                wanted.append(node.guard)
                if node in self.shared:
                    wanted += node.operands[: 3 if node.op == "copy" else 1]
            elif isinstance(effect, WarpOperation):
                wanted += node.operands[:1] + node.operands[2:]
            elif not isinstance(effect, Variable | ExternalCall):
                wanted += node.operands[:2] if isinstance(effect, Barrier) else node.operands
        self._need(wanted)

    def need_stored_values(self) -> None:
        """Also compute what is stored, and each choice between two values."""
        self.computes_stored_values = True
        self._need([*self.stores, *(n.operands[2] for n in self.code.nodes if n.op == "selp")])

    def _need(self, wanted: list[Value | None]) -> None:
        stores = self.by_variable(self.stores)
        for node in wanted:  # which grows
            if not isinstance(node, Node) or node in self.needed:
                continue
            self.needed.add(node)
            if node.op in MADE_UP:
                continue
            wanted += node.operands
            if node in self.shared and node.access.reads:
                wanted += self.take_overlapping(stores, node)
        for kept in (self._segments, self._computed_phis, self._variables_of, self.later_passes):
            kept.clear()

    def _bases(self, access: Node) -> set[Base | None]:
        """The shared variables that it may reach. None stands for any."""
        bases = self.addresses.bases([access])
        return {b if isinstance(b, Variable) and b.size else None for b in bases} or {None}

    def by_variable(self, accesses: Iterable[Node]) -> AccessesByVariable:
        found = defaultdict(list)
        for access in accesses:
            for base in self._bases(access):
                found[base].append(access)
        return found

    def take_overlapping(self, others: AccessesByVariable, access: Node) -> list[Node]:
        """Remove from `others`, and return, those that can reach the same variable as `access`."""
        bases = self._bases(access) if others else set()
        bases = {*others} if None in bases else bases | {None}
        return [other for base in bases for other in others.pop(base, ())]

    def variables_of(self, loop: Loop) -> list[Node]:
        """The computed values that one pass can hand to the next, in a register or in memory."""
        if loop not in self._variables_of:
            self._variables_of[loop] = [
                node
                for node in filter(self.computes, loop.nodes)
                if (node.op == "phi" and node.block is loop.header)
                or (node.op == "load" and node in self.shared)
                or node.op == "atomic"
            ]
        return self._variables_of[loop]

    def bounds_checks(self) -> set[Node]:
        """The comparisons in which an argument, or a value from global memory, has a part."""
        given = (n for n in self.needed - self.shared if n.op in ("parameter", "load", "atomic"))
        computed = reachable(given, lambda node: self.needed.intersection(node.users))
        return {node for node in computed if node.op == "setp"}

    def widths(self, variable: Variable) -> set[int]:
        """The widths in which single threads read or write a shared variable."""
        own = (node for node in self.shared if variable in self.addresses.bases([node]))
        return {node.access.width for node in own if node.op in ("load", "store", "atomic")} - {0}

    def element(self, variable: Variable, offset: int) -> str:
        """Such as "tile[32]", or "byte 130 of tile" where the size of its elements is unclear."""
        name, widths = variable.short_name, self.widths(variable)
        if len(widths) != 1:
            return f"byte {offset} of {name}"
        width = widths.pop()
        return name if variable.size == width else f"{name}[{offset // width}]"


def _last_exit(loop: Loop) -> tuple[Block, tuple[Loop, Block]] | None:
    for block in reversed(loop.exits):
        for beyond in reversed(block.successors):
            if beyond not in loop.blocks and not beyond.traps:
                return block, (loop, beyond)
    return None

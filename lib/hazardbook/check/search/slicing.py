"""The slice of a kernel that the search runs: what decides branches, addresses and masks."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from functools import cached_property
from typing import NamedTuple

from hazardbook.check.search.arguments import ingredients, is_carried, operations_in, placed_apart
from hazardbook.check.search.floats import quick_operation
from hazardbook.check.search.sharing import GlobalSharing
from hazardbook.emulator.arithmetic import Compute
from hazardbook.emulator.executable import Executable, Segment
from hazardbook.emulator.warps import is_a_syncwarp
from hazardbook.ir.addresses import Addresses, Base, fixed_bytes, location
from hazardbook.ir.dominators import DominatorTree
from hazardbook.ir.effects import (
    Access,
    Barrier,
    CopyGroup,
    ExternalCall,
    Variable,
    WarpOperation,
    is_relaxed,
)
from hazardbook.ir.flow import Block, Loop, reachable
from hazardbook.ir.instructions import ParameterPlace, Program
from hazardbook.ir.ssa import Code, Node, Value
from hazardbook.ir.waits import SHARED, Wait, find_waits

# The search makes their results up, and so does not need their operands.
MADE_UP = frozenset(("own", "timing", "unknown", "matrix", "parameter"))
# A library has thousands of kernels. A source file has few, and takes longer to compile than to
# search, so a kernel with line information gets this many times the budget for further runs.
FOR_SOURCE = 4
FOR_RESIZING = 400_000  # steps, which only such a kernel gets, and only if it needs them
WAITING = ("barrier", "warp", "phase")  # one block does not wait at the call that joins a grid
PI_TABLE = "__cudart_i2opi"
FEW_ACCESSES = 64  # of which every pair can be compared
RINGS = ("and", "rem", "xor")  # the operations that keep an index within a range
USUAL_SHARED = 48 * 1024  # a block has no more, unless its launch asks for it
AccessesByVariable = dict[Base | None, list[Node]]  # under None are those that may reach any


class Field(NamedTuple):
    """A kernel's parameter, or a part of one that is a structure."""

    number: int  # of the parameter, from 0
    offset: int  # in bytes


class KernelSlice(Executable):
    """A kernel of which only the instructions in `needed` are computed.

    Call `aim_at_faults` or `aim_at` before the first run. `names` are those of its parameters.
    """

    def __init__(
        self,
        program: Program,
        code: Code,
        addresses: Addresses,
        dominators: DominatorTree,
        global_waits: list[Wait],
        names: tuple[str, ...],
        effort: int,
    ) -> None:
        super().__init__(code, addresses)
        self._parameters, self._names, self.effort = program.parameters, names, effort
        self.required_shape, self.most_threads = program.shape, program.most_threads
        has_lines = any(node.places for node in code.effects)
        self.extra_effort = effort * (FOR_SOURCE if has_lines else 1)  # for runs after the first
        self.spare_steps = 0  # for launches whose sizes differ, with all shapes together
        self.special_registers = {node.op for node in code.blocks[0].nodes}
        self._global_waits = global_waits
        self.dominators, self.needed = dominators, set[Node]()
        self._deciding: set[Node] = set()  # those that were needed before any stored value was
        self._choices: list[Node] = []  # the needed `selp`s
        self.shared = {node for node in code.accesses if addresses.may_be_shared(node)}
        self.stores = [node for node in self.shared if node.access.writes]
        self.targets: set[Node] = set()  # the instructions that the search tries to reach
        self.watched: set[Node] = set()  # those of them that reach global memory
        self.only_for_global_races: set[Node] = set()  # those of which no bound is known
        self.local: dict[Node, Variable] = {}  # and those that index a local array
        self.synchronisation: list[Node] = []
        self.works_as_a_block = False  # whether it has shared memory, barriers or warp operations
        self.neighbours: list[int] = []  # the axes of the grid along which blocks may race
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
        self.has_copies = any(node.op == "copy" for node in code.accesses)
        self.has_guards = any(node.guard is not None for node in self.shared)
        relaxes = any(is_relaxed(node.effect) for node in code.effects)
        self.has_signals = relaxes or any(map(self.can_signal, self.stores))
        # The blocks whose branch is the last way out of a loop, with the loop and where that leads.
        self.last_exits = dict(filter(None, map(_last_exit, reversed(code.loops))))
        self._variables_of: dict[Loop, list[Node]] = {}
        self.later_passes: dict[object, set[Node]] = {}  # kept by `changed_by_later_passes`
        self._bounds_checks: set[Node] | None = None
        self.computes_stored_values = False
        # Few kernels need more dynamic shared memory than this, and shadowing more takes longer.
        self.dynamic_bytes = USUAL_SHARED
        self._ordinals: dict[str, dict[Hashable, int]] = defaultdict(dict)
        self._inputs: dict[Node, Hashable] = {}
        self._targets_in: dict[Segment, set[Node]] = {}
        self._in_block: dict[Node, bool] = {}
        self._branches_before: dict[Block, list[Node]] = {}

    @cached_property
    def _pointers(self) -> set[Base]:
        return self.addresses.bases(self.code.accesses)

    @cached_property
    def sharing(self) -> GlobalSharing:
        return GlobalSharing(self.code, self.addresses, self._global_waits)

    def aim_at_faults(self, *, knows_buffers: bool) -> None:
        """Make targets of the instructions that the rules are about."""
        code, sharing = self.code, self.sharing
        in_block = self.shared | {n for n in code.effects if n.op in ("warp", "barrier")}
        self.works_as_a_block = bool(in_block)
        self.spare_steps = FOR_RESIZING * self.effort * (self.extra_effort > self.effort)
        self.watched = set(sharing.arrays) if knows_buffers else sharing.contested
        self.only_for_global_races = set() if knows_buffers else self.watched
        self.local = local_indexing(code, self.addresses, self.dominators)
        self.synchronisation = [*filter(_synchronises, code.effects)]
        if sharing.contested:
            used = self.special_registers
            if used >= {"ctaid.z", "nctaid.x", "nctaid.y"}:
                used = {"ctaid.x"}  # cooperative groups number blocks by all three axes
            elif used & {"ctaid.y", "ctaid.z"}:  # which may only seed random numbers
                used = operations_in(node.operands[0] for node in sharing.arrays) | used & {
                    "ctaid.x"
                }
            self.neighbours = [n for n in range(3) if f"ctaid.{'xyz'[n]}" in used]
        if targets := in_block | self.watched | self.local.keys():  # without any, nothing is run
            self.aim_at(targets)

    @property
    def extent(self) -> object:
        """What is computed, and in how much memory. While that stays, a launch runs the same."""
        return len(self.needed), self.computes_stored_values, self.dynamic_bytes

    def field_of(self, node: Node) -> Field | None:
        return field_of(node, self._parameters)

    def name_of(self, field: Field) -> str:
        """Such as "n", "argument 2", or "params+16" for the field at byte 16 of a structure."""
        name = "".join(self._names[field.number :][:1]) or f"argument {field.number + 1}"
        is_a_part = field.offset or self._parameters[field.number].size > 8
        return f"{name}+{field.offset}" if is_a_part else name

    def input_of(self, node: Node) -> Hashable:
        """A key that is equal for all the instructions that read one value from outside."""
        if node not in self._inputs:
            is_a_load = node.op == "load"
            fixed = (node.operands[0], node.offset) if node.op == "parameter" else node
            self._inputs[node] = location(node) if is_a_load else fixed
        return self._inputs[node]

    def ordinal(self, input: Hashable, among: str = "pointers") -> int:
        """A number from 1 that the input has in every run, and no other input of its kind."""
        numbers = self._ordinals[among]
        return numbers.setdefault(input, len(numbers) + 1)

    @cached_property
    def predicates(self) -> list[Node]:
        """Those that choose between two computed values, or that guard a target."""
        choices = (node.operands[2] for node in self._choices)
        found = {*choices, *(node.guard for node in self.targets)}
        return sorted((n for n in found if isinstance(n, Node)), key=lambda node: node.rank)

    def branches_before(self, block: Block) -> list[Node]:
        """Those that must go a certain way for a thread to reach it."""
        if block not in self._branches_before:
            conditions = self.dominators.conditions(block)
            self._branches_before[block] = [branch for branch, _ in conditions]
        return self._branches_before[block]

    def is_decided_in_block(self, branch: Node) -> bool:
        """Does its condition come through shared memory, an atomic, a vote or another branch?"""
        if branch not in self._in_block:
            self._in_block[branch] = self._comes_through_block(branch)
        return self._in_block[branch]

    def _comes_through_block(self, branch: Node) -> bool:
        """Conditions share most of their ingredients, so those found not to are kept."""
        known, seen = self._in_block, set[Node]()
        pending: list[Value] = [branch]
        for node in pending:  # which grows
            if type(node) is not Node or node in seen or known.get(node) is False:
                continue
            if node in self.shared or node.op in ("atomic", "warp", "barrier"):
                return True
            if node.op == "phi" and not is_carried(node):
                return True
            seen.add(node)
            if not node.effect:
                pending += node.operands
        known |= dict.fromkeys(seen, False)
        return False

    def is_a_stride(self, input: Node) -> bool:
        """Is it only used to work out addresses in global memory, and not to bound an index?"""
        tests = (n for n in input.users if n.op == "setp" and len(n.inputs) == 1)  # as `ld == 0`
        starts = set(input.users).difference(tests)
        uses = reachable(starts, lambda node: () if node.effect else node.users)
        return not any(n.op == "setp" or n in self.shared or n in self.local for n in uses)

    def is_only_data(self, input: Node) -> bool:
        """Has this argument or loaded value no part in any branch or address?"""
        return input not in self._deciding and self.input_of(input) not in self._steering_inputs

    @cached_property
    def _steering_inputs(self) -> set[Hashable]:
        addresses = ingredients(node.operands[0] for node in self.code.accesses)
        reads = (node for node in self._deciding | addresses if node.op in ("parameter", "load"))
        return {*map(self.input_of, reads)}

    def wraps_an_argument(self, access: Node) -> bool:
        """Does an argument move its address round a ring, as in `s[(t + shift) % N]`?"""
        rings = (n for n in ingredients(access.operands[:1]) if n.op in RINGS)
        return any(n.op == "parameter" for n in ingredients(rings))

    @cached_property
    def has_unequal_offsets(self) -> bool:
        """Do different arguments move a shared store and another access round a ring?"""
        every = ingredients(node.operands[0] for node in self.shared)
        if sum(node.op == "parameter" for node in every) < 2 or len(self.shared) > FEW_ACCESSES:
            return False
        rings = [*filter(self.wraps_an_argument, self.shared)]
        return any(placed_apart(a, b) for a in rings if a.access.writes for b in rings)

    def targets_in(self, segment: Segment) -> set[Node]:
        if (found := self._targets_in.get(segment)) is None:
            found = self._targets_in[segment] = self.targets.intersection(segment.nodes)
        return found

    def computes(self, node: Node) -> bool:
        return node in self.needed

    def those_run(self, nodes: list[Node]) -> Iterable[Node]:
        needed = self.needed
        return [node for node in nodes if node in needed or (node.effect and self._acts(node))]

    def _acts(self, node: Node) -> bool:
        is_followed = node in self.shared or node in self.watched or node in self.local
        return is_followed or node.op in ("phase", "other")

    def arithmetic(self, node: Node) -> Compute | None:
        return None if node.op in MADE_UP else quick_operation(node.form, len(node.operands))

    def may_wait(self, node: Node) -> bool:
        return node.op in WAITING and super().may_wait(node)

    def first_for_a_whole_warp(self, nodes: list[Node]) -> None:
        return None  # the result of a matrix instruction is made up

    def can_signal(self, access: Node) -> bool:
        polled = access in self.plain_polls or (access.access.writes and bool(self.plain_polls))
        return access.access.strong or polled

    @cached_property
    def has_hidden_writes(self) -> bool:
        """Can another block write its shared memory, or a pointer that has been through memory?"""
        stored = (node.operands[-1] for node in self.code.accesses if node.op == "store")
        escapes = any(o.space == "shared" for v in stored for o in self.addresses.origins(v))
        return escapes or any(node.op == "mapa" for node in self.code.nodes)

    def is_pointer(self, node: Node) -> bool:
        """Is this parameter, or this loaded value, the base of any access?"""
        base = (node.operands[0], node.offset) if node.op == "parameter" else node
        return base in self._pointers

    def aim_at(self, targets: set[Node]) -> None:
        """Compute all that decides where threads go, what they touch and whom they meet."""
        self.targets = targets
        wanted: list[Value | None] = [block.branch for block in self.code.blocks]
        for node in self.code.effects:
            effect = node.effect
            if isinstance(effect, Access):
                wanted.append(node.guard)
                if node in self.shared:
                    wanted += node.operands[: 3 if node.op == "copy" else 1]
                    wanted += node.operands[1:][-1:] if node.form.opcode.startswith("wmma") else ()
                elif node in self.watched or node in self.local:
                    wanted.append(node.operands[0])
            elif isinstance(effect, WarpOperation):
                wanted += node.operands[:1] + node.operands[2:]
            elif not isinstance(effect, Variable | ExternalCall):
                wanted += node.operands[:2] if isinstance(effect, Barrier) else node.operands
        self.need(wanted)
        self._deciding = set(self.needed)

    def need_stored_values(self) -> None:
        """Also compute what is stored, and each choice between two values."""
        self.computes_stored_values = True
        self.need([*self.stores, *(n.operands[2] for n in self.code.nodes if n.op == "selp")])

    def need(self, wanted: list[Value | None]) -> None:
        stores = self.by_variable(self.stores)
        needed, shared = self.needed, self.shared
        for node in wanted:  # which grows
            if node in needed or type(node) is not Node:
                continue
            needed.add(node)
            if node.op in MADE_UP:
                continue
            wanted += node.operands
            if node.op == "selp":
                self._choices.append(node)
            elif node.effect and node in shared and node.access.reads:
                wanted += self.take_overlapping(stores, node)
        for kept in (self._segments, self._computed_phis, self._variables_of, self.later_passes):
            kept.clear()
        self._bounds_checks = None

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
        if self._bounds_checks is None:
            own = self.needed - self.shared
            pending = [node for node in own if node.op in ("parameter", "load", "atomic")]
            computed = set[Node]()
            for node in pending:  # which grows
                if node in self.needed and node not in computed:
                    computed.add(node)
                    pending += node.users
            self._bounds_checks = {node for node in computed if node.op == "setp"}
        return self._bounds_checks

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


def field_of(node: Node, parameters: tuple[ParameterPlace, ...]) -> Field | None:
    """What a `parameter` instruction reads, unless that depends on an index."""
    variable = node.operands[0].effect if isinstance(node.operands[0], Node) else None
    for number, (name, start, size) in enumerate(parameters):
        is_named = isinstance(variable, Variable) and name == variable.name
        if is_named and 0 <= node.offset - start < size:
            return Field(number, node.offset - start)
    return None


def local_indexing(
    code: Code, addresses: Addresses, dominators: DominatorTree
) -> dict[Node, Variable]:
    """The accesses to local memory that may be outside it, each with the variable that it is in."""
    by_address: dict[Value, list[Node]] = defaultdict(list)
    for node in code.accesses:
        if node.access.space in ("local", "generic") and node.access.width:
            by_address[node.operands[0]].append(node)
    found: dict[Node, Variable] = {}
    for nodes in by_address.values():
        last = max(nodes, key=lambda node: node.offset + node.access.width)
        match [*addresses.bases([last])]:
            case [Variable(space="local", size=size) as variable] if size:
                if not ((fixed := fixed_bytes(last)) and fixed.stop <= size):
                    found |= dict.fromkeys(nodes, variable)
    # The toolkit's sine and cosine index a local array of their own, for very large angles.
    tables = {
        n.effect
        for n in code.effects
        if isinstance(n.effect, Variable) and PI_TABLE in n.effect.name
    }
    theirs = {n.block for n in code.accesses if addresses.bases([n]) & tables} if tables else ()
    return {
        n: v for n, v in found.items() if not any(dominators.dominates(b, n.block) for b in theirs)
    }


def _synchronises(node: Node) -> bool:
    effect = node.effect
    waits = isinstance(effect, CopyGroup) and effect.waits
    return waits or is_a_syncwarp(node) or node.op in ("barrier", "phase")


def _last_exit(loop: Loop) -> tuple[Block, tuple[Loop, Block]] | None:
    for block in reversed(loop.exits):
        for beyond in reversed(block.successors):
            if beyond not in loop.blocks and not beyond.traps:
                return block, (loop, beyond)
    return None

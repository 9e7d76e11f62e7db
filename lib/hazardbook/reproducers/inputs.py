"""What a whole launch must give a kernel: each number, each buffer and each variable."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from hazardbook.check.launches.parameters import QUALIFIER
from hazardbook.check.launches.source_types import FLOATS, INTEGERS, TYPES, Declaration, SourceType
from hazardbook.check.search.arguments import operations_in
from hazardbook.check.search.inputs import is_float
from hazardbook.check.search.slicing import Field, field_of
from hazardbook.cpu.declarations import Declarations
from hazardbook.emulator.kernels import LoadedKernel
from hazardbook.ir.effects import Variable
from hazardbook.ir.ssa import Node

BY_KIND = {(type.kind, type.size): type for type in TYPES.values()}
OF_THE_THREAD = {"tid.x", "tid.y", "tid.z", "laneid"}


class Number(NamedTuple):
    """A number among the arguments."""

    field: Field
    type: SourceType
    is_used: bool


class Array(NamedTuple):
    """A buffer that an argument points to, or a __constant__ or __device__ variable."""

    where: Field | Variable
    element: SourceType
    accesses: Sequence[Node]

    @property
    def is_read(self) -> bool:
        return any(node.access.reads for node in self.accesses)

    @property
    def is_a_counter(self) -> bool:
        """Flags, locks, tickets and sums all start at zero."""
        return any(node.access.update or node.access.acquires for node in self.accesses) or (
            self.element.kind not in FLOATS and any(node.access.strong for node in self.accesses)
        )

    @property
    def holds_sizes(self) -> bool:
        """Do all the threads of a block read the same element, as they do the start of a row?"""
        addresses = (node.operands[0] for node in self.accesses if node.access.reads)
        return not operations_in(addresses) & OF_THE_THREAD


class Parameter(NamedTuple):
    """One parameter. A structure has several members, and anything else has one."""

    kind: str  # that of its `SourceType`
    members: list[Number | Array]


class KernelInputs:
    """A kernel's inputs, from their declarations or else from how its code uses them."""

    def __init__(
        self, kernel: LoadedKernel, declared: Sequence[Declaration], declarations: Declarations
    ) -> None:
        code, self._reads = kernel.code, dict[Field, Node]()
        for node in (node for node in code.nodes if node.op == "parameter"):
            if field := field_of(node, kernel.program.parameters):
                self._reads[field] = node
        self._accesses = defaultdict(list)
        for node in code.accesses:
            for base in kernel.addresses.bases([node]):
                self._accesses[base].append(node)
        self.parameters = [
            Parameter(type.kind, [*self._members(index, type)])
            for index, (_, type) in enumerate(declared)
        ]
        variables = (v for v in kernel.module.variables.values() if v.space in ("const", "global"))
        self.variables = [
            array
            for variable in filter(self._accesses.get, variables)
            if not any(kernel.module.initial_value(variable.name).relocated(lambda *_: 1))
            if (array := self._array(variable, declarations.variable(variable))).is_read
            if not array.is_a_counter and variable.size >= array.element.size
        ]
        used = {node.op for node in code.nodes}
        # Two blocks along each axis on which the kernel tells blocks apart.
        self.grid = tuple(1 + (f"ctaid.{axis}" in used) for axis in "xyz")
        # Such as a table of pointers, which --args has no way to give.
        self.follows_stored_pointers = any(
            isinstance(base, Node)
            and base.op == "load"
            and kernel.addresses.space(base) != "shared"
            for base in self._accesses
        )

    @property
    def buffers(self) -> list[Array]:
        members = (member for parameter in self.parameters for member in parameter.members)
        return [member for member in members if isinstance(member, Array)]

    def _members(self, index: int, type: SourceType) -> Iterator[Number | Array]:
        if type.kind != "opaque":
            yield from (self._member(Field(index, m.offset), m.type) for m in type.scalars())
            return
        offset = 0
        while offset < type.size:  # the pieces that the code reads, and padding between them
            if read := self._reads.get(Field(index, offset)):
                size = max(read.form.type.bits // 8, 1)
            else:
                ends = [at for n, at in self._reads if n == index and at > offset] or [type.size]
                size = next(n for n in (8, 4, 2, 1) if offset % n == 0 and offset + n <= min(ends))
            yield self._member(Field(index, offset), SourceType("", "bits", size))
            offset += size

    def _member(self, field: Field, type: SourceType) -> Number | Array:
        read = self._reads.get(field)
        is_a_base = read and (read.operands[0], read.offset) in self._accesses
        may_point = type.size == 8 and type.kind in ("integer", "bits")
        if type.kind == "pointer" or (is_a_base and may_point):
            return self._array(field, type.element or TYPES.get(QUALIFIER.sub("", type.name)[:-1]))
        kind = type.kind
        if kind not in FLOATS + INTEGERS:
            kind = "float" if kind == "bits" and read and is_float(read) else "signed"
        index, offset = field
        is_used = any(n == index and offset - 8 < at < offset + type.size for n, at in self._reads)
        return Number(field, BY_KIND.get((kind, type.size), TYPES["long"]), is_used)

    def _array(self, where: Field | Variable, declared: SourceType | None) -> Array:
        read = None if isinstance(where, Variable) else self._reads.get(where)
        accesses = self._accesses.get((read.operands[0], read.offset) if read else where, [])
        number = declared and declared.only_number()
        if not number or (number.size == 1 and any(n.access.width > 1 for n in accesses)):
            number = _element_used(accesses)
        return Array(where, BY_KIND.get((number.kind, number.size), TYPES["uchar"]), accesses)


def _element_used(accesses: Sequence[Node]) -> SourceType:
    """Floats only if all its values are used as floats, since integers may be indices."""
    plain = [node for node in accesses if node.op in ("load", "store", "atomic")]
    if not plain:
        return TYPES["float"]
    size = min(node.access.width for node in plain)
    reads = [node for node in plain if node.access.reads]
    values = [*(reads or (n.operands[-1] for n in plain))]
    are_floats = all(isinstance(value, Node) and is_float(value) for value in values)
    return BY_KIND.get(("float" if are_floats else "signed", size), TYPES["uchar"])

"""The whole launches that may show a finding, written as `hazardbook run` takes them."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple, get_args

import numpy as np

from hazardbook.check.findings import LaunchLead
from hazardbook.check.launches.source_types import FLOATS, SourceType
from hazardbook.check.names import readable
from hazardbook.check.search.launches import FEW
from hazardbook.check.search.slicing import Field
from hazardbook.cpu.requested import LaunchRequest
from hazardbook.emulator.threads import WARP, Launch
from hazardbook.ir.effects import Variable
from hazardbook.ir.instructions import Shape
from hazardbook.reproducers.inputs import Array, KernelInputs, Number, Parameter

# What the buffers hold. "sizes" is what the launch search assumes: small numbers, except that what
# a whole block reads alike is a size.
Data = Literal["sizes", "flags", "iota", "signed", "small", "zero", "wide"]
DATA: tuple[Data, ...] = get_args(Data)
MOST_THREADS = 2**15  # in a candidate
LARGEST_SIZE = 2**29
ROWS = 8  # in a table of where rows start
AMPLE = 2**30  # bytes, of a buffer whose needed size is not known yet


class Candidate(NamedTuple):
    """A launch, but for the sizes of its buffers and of its dynamic shared memory."""

    lead: LaunchLead
    grid: Shape
    data: Data

    def request(
        self, inputs: KernelInputs, shared: int, sizes: Mapping[Field | Variable, int] | None = None
    ) -> LaunchRequest:
        """`sizes` has the bytes that the kernel uses of each buffer. By default they are ample."""
        ample = AMPLE >> (len(inputs.buffers) // 64).bit_length()
        own = {each.where: ample for each in inputs.buffers} if sizes is None else dict(sizes)
        pointers = dict(self._pointers(inputs, own))
        arguments = ",".join(self._parameter(each, pointers) for each in inputs.parameters)
        symbols = [
            f"{_name(variable)}={self._array(array, variable.size)}"
            for array in inputs.variables
            if isinstance(variable := array.where, Variable) and self.data != "zero"
        ]
        return LaunchRequest(Launch(self.grid, self.lead.block, shared), arguments, tuple(symbols))

    def _pointers(
        self, inputs: KernelInputs, sizes: Mapping[Field | Variable, int]
    ) -> Iterator[tuple[Field | Variable, str]]:
        """A buffer whose size is known keeps that size, and the pointers into it still overlap."""
        known, count = self.lead.known, 0
        places = {
            Field(index, at): (buffer, offset)
            for index, argument in enumerate(known.arguments)
            for at, buffer, offset in (argument.pointers if argument else ())
        }
        made: dict[int, tuple[int, int, int]] = {}  # each one's number, offset and element's size
        for array in inputs.buffers:
            where = array.where
            assert not isinstance(where, Variable)
            buffer, offset = places.get(where, (-1, 0))
            if buffer in made and offset >= made[buffer][1]:
                number, start, unit = made[buffer]
                yield where, f"@{number}" + f"+{(offset - start) // unit}" * (offset > start)
            elif self._given(where, 8) == bytes(8):
                yield where, "null"
            else:
                count += 1
                made |= {buffer: (count, offset, array.element.size)} if where in places else {}
                size = known.buffers[buffer] - offset if where in places else sizes.get(where, 0)
                yield where, self._array(array, size)

    def _parameter(self, parameter: Parameter, pointers: Mapping[Field | Variable, str]) -> str:
        items = []
        for member in parameter.members:
            if isinstance(member, Number):
                typed = f"{member.type.name}=" * (parameter.kind == "opaque")
                items.append(typed + self._number(member))
            else:
                items.append(pointers[member.where])
        if parameter.kind not in ("struct", "union", "opaque"):
            return items[0]
        is_zeros = all(re.fullmatch(r"(\w+=)?0", item) for item in items)
        return "{}" if is_zeros else f"{{{','.join(items)}}}"

    def _given(self, field: Field, size: int) -> bytes | None:
        """The bytes that the lead has at a place among the arguments."""
        index, offset = field
        pieces = [(at, data) for (n, at), data in self.lead.arguments if n == index]
        for known in filter(None, self.lead.known.arguments[index : index + 1]):
            pieces += [(0, known.value)] * all(each.at != offset for each in known.pointers)
        fitting = (data[offset - at :][:size] for at, data in pieces if at <= offset)
        return next((data for data in fitting if len(data) == size), None)

    def _number(self, number: Number) -> str:
        type = number.type
        if (given := self._given(number.field, type.size)) is not None:
            return _text(given, type)
        if type.kind in FLOATS:
            return "0.5"
        usual = 1 if type.size == 1 else min(self.lead.size, type.limits()[1])
        return str(usual * number.is_used)

    def _array(self, array: Array, size: int) -> str:
        length = max(-(-size // array.element.size), 1)
        fill = self._fill(array, length)
        return f"{array.element.name}[{length}]" + f"={fill}" * bool(fill)

    def _fill(self, array: Array, length: int) -> str:
        """Empty for what `--args` gives by default: floats in [0, 1), and integers of zero."""
        type, where = array.element, array.where
        bits = dict(self.lead.fills).get(where.name if isinstance(where, Variable) else where)
        if bits is not None and self.data == "sizes":
            return _text((bits % 256**type.size).to_bytes(type.size, "little"), type)
        if not array.is_read:
            return ""
        if array.is_a_counter or self.data == "zero":
            return "0" if type.kind in FLOATS else ""
        if type.kind in FLOATS:
            return {"signed": "random(-2,2)", "wide": "random(-999,999)"}.get(self.data, "")
        if type.kind == "bool" or self.data == "wide":
            return "random"
        size = self.lead.size
        if self.data == "sizes" and array.holds_sizes and ROWS * size <= type.limits()[1]:
            starts = [str(size * (n + 1)) for n in range(min(ROWS, length))]
            return f"{{{','.join(starts)}}}" if length > 1 else starts[0]
        others = {"flags": "random(0,2)", "iota": "iota"}
        others |= {"signed": "random(-4,4)"} if type.kind == "signed" else {}
        return others.get(self.data, "random(0,64)")


def candidates(leads: Sequence[LaunchLead], inputs: KernelInputs) -> Iterator[Candidate]:
    """The likeliest first: each lead as it is, and only then with other data."""
    for data in DATA:
        for lead in leads:
            for grid in _grids(lead, inputs):
                yield Candidate(lead, grid, data)


def with_other_sizes(lead: LaunchLead) -> Iterator[LaunchLead]:
    """The lead with made-up sizes that end in the middle of a warp, between warps, or very soon."""
    threads, usual = math.prod(lead.block), lead.size
    given = {index for index, argument in enumerate(lead.known.arguments) if argument}
    # The third is for a loop that is unrolled by four, which some threads then just fail to enter.
    ragged = threads + WARP + 5, threads // 4 + 5, 3 * threads + WARP + 5
    for size in (*ragged, FEW, threads + WARP, 2 * threads, 1):
        arguments = [
            (field, size.to_bytes(len(data), "little") if is_a_size else data)
            for field, data in lead.arguments
            for is_a_size in [int.from_bytes(data, "little") == usual and field[0] not in given]
            if len(data) > 1 or not is_a_size
        ]
        yield lead._replace(size=size, arguments=tuple(arguments))


def shortened(lead: LaunchLead) -> LaunchLead | None:
    """The lead with its large integers cut down, for one whose launch takes too long."""
    given = [((n, 0), each.value) for n, each in enumerate(lead.known.arguments) if each]
    arguments = {field: data for field, data in given if len(data) in (4, 8) and any(data)}
    arguments |= dict(lead.arguments)
    numbers = {field: int.from_bytes(data, "little") for field, data in arguments.items()}
    sizes = {field: n for field, n in numbers.items() if n < LARGEST_SIZE}  # floats are larger
    largest, threads = max([lead.size, *sizes.values()]), math.prod(lead.block)
    # The third still gives work to several warps, without which few races change a result.
    steps = 4 * threads, threads, min(threads, 2 * WARP + 5), FEW
    if not (most := next((n for n in steps if 2 * n <= largest), None)):
        return None
    for field, n in sizes.items():
        arguments[field] = min(n, most).to_bytes(len(arguments[field]), "little")
    return lead._replace(size=min(lead.size, most), arguments=tuple(arguments.items()))


def _grids(lead: LaunchLead, inputs: KernelInputs) -> list[Shape]:
    """The lead's own grid, and a few blocks of it. Two blocks show what passes between blocks."""
    least = tuple(n + 1 for n in lead.position)
    few = tuple(max(n, min(most, 2)) for n, most in zip(least, lead.grid, strict=True))
    more = (max(few[0], 2), *few[1:]), tuple(map(max, few, inputs.grid))
    grids = [lead.grid, few] if lead.known.grid else [least, few, *more]
    small = [g for g in grids if math.prod(g) * math.prod(lead.block) <= MOST_THREADS]
    return [*dict.fromkeys(small or [few, (1, 1, 1)])]


def _text(data: bytes, type: SourceType) -> str:
    if type.kind == "bool":
        return "true" if any(data) else "false"
    return str(type.values(np.frombuffer(data, type.dtype))[0])


def _name(variable: Variable) -> str:
    name = readable(variable.name)
    return name if name.replace("::", "").isidentifier() else variable.name

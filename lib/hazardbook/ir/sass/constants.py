"""Reads of constant memory, which holds the launch's shape, the arguments and some addresses."""

from bisect import bisect_right

from hazardbook.ir.effects import Access, Variable
from hazardbook.ir.instructions import Form, Instruction, Operand, Type
from hazardbook.ir.sass.builder import B32, B64, U32, InstructionBuilder, form, to_signed
from hazardbook.ir.sass.cubin import CubinFunction

SHARED, STACK = "%shared", "%stack"
PARAMETERS = "parameters"  # the one variable that holds them all
# The driver's part of bank 0: the offsets of blockDim and gridDim, and the offsets of the generic
# addresses at which shared and local memory are mapped.
UP_TO_HOPPER = {"ntid": 0, "nctaid": 0xC}, {0x18: SHARED, 0x20: STACK}
SINCE_BLACKWELL = {"ntid": 0x360, "nctaid": 0x370}, {0x2F8: STACK}
LAUNCH, LITERALS, ADDRESSES = 0, 2, 4  # banks


class ConstantBanks:
    """Turns a read of a constant bank, such as `c[0x0][0x210]`, into the value that it gives."""

    def __init__(self, values: InstructionBuilder, kernel: CubinFunction, sm: int) -> None:
        self._values, self._kernel, self._parameters = values, kernel, kernel.parameters
        self._shapes, self._windows = UP_TO_HOPPER if sm < 100 else SINCE_BLACKWELL
        self._literals = kernel.section(".nv.constant2")
        self._arguments: dict[str, Instruction] = {}
        self._variables = {
            SHARED: Variable("shared memory", "shared", 0, declared=kernel.size(".nv.shared")),
            STACK: Variable("the stack", "local", 0),
        }

    @property
    def prologue(self) -> list[Instruction]:
        """Instructions that read each argument once, so that all its loads give one value."""
        return list(self._arguments.values())

    def preset(self, name: str) -> Form:
        """What a name stands for that no instruction defines."""
        if variable := self._variables.get(name):
            return Form("address", effect=variable)
        if name[0] != "%":
            return Form("undefined")
        return Form("opaque" if name[1].isdigit() else name[1:], U32)

    def variable(self, name: str, space: str = "global") -> str:
        """The name that stands for a variable's address."""
        self._variables.setdefault(key := f"&{name}", Variable(name, space, 0))
        return key

    def window(self, variable: str) -> Operand:
        """The upper 32 bits of a generic pointer into the variable's state space."""
        generic = form("cvta", B64, mode=self._variables[variable].space)
        return self._values.half(self._values.compute(generic, variable), 1)

    def read(self, bank: int, offset: int, index: Operand, type: Type) -> Operand:
        """The value at `offset + index` in the bank, where `index` comes from a register."""
        values, size = self._values, type.bits // 8
        if isinstance(index, int):
            offset, index = offset + index, 0
            if bank == LAUNCH:
                return self._launch_constant(offset, type)
            if bank == LITERALS and len(data := self._literals[offset:][:size]) == size:
                number = int.from_bytes(data, "little", signed=type.kind == "s")
                return to_signed(number, max(type.bits, 32))
            if bank == ADDRESSES and (name := self._kernel.cubin.addresses.get(offset & -8)):
                whole = self.variable(name)
                return whole if size == 8 else values.half(whole, offset // 4 % 2)
        address = values.binary("add", self.variable(f"constant bank {bank}", "const"), index)
        load = Form("load", type, type, effect=Access(True, False, "const", size))
        return values.emit(load, address, offset=offset)

    def _launch_constant(self, offset: int, type: Type) -> Operand:
        values, size = self._values, type.bits // 8
        start, unit = self._piece(offset)
        if size == 8 and unit != 8:
            return values.join_halves(*(self._launch_constant(offset + n, B32) for n in (0, 4)))
        if not unit:
            for name, first in self._shapes.items():
                if 0 <= (axis := (offset - first) // 4) < 3:
                    return f"%{name}.{'xyz'[axis]}"
            if variable := self._windows.get(offset & -8):
                return self.window(variable) if offset % 8 else 0
            return f"%{offset}"
        whole = self._argument(start, unit)
        if size < 4 or unit < 4:
            return self._narrow(whole, offset, start, unit, type)
        return whole if size == unit else values.half(whole, (offset - start) // 4)

    def _narrow(self, whole: str, offset: int, start: int, unit: int, type: Type) -> Operand:
        """A read of less than 32 bits, or of a word that holds several small arguments."""
        values = self._values
        if unit == 8:
            word = values.half(whole, (offset - start) // 4)
            word = values.binary("shr", word, offset % 4 * 8, U32)
        else:
            word = values.binary("shr", whole, (offset - start) * 8, U32)
        for at in range(start + unit, offset + type.bits // 8):  # a word of several small ones
            if (other := self._piece(at))[0] == at and other[1]:
                shifted = values.binary("shl", self._argument(*other), (at - offset) * 8)
                word = values.binary("or", word, shifted)
        is_exact = type.kind != "s" and unit * 8 <= type.bits
        return word if is_exact else values.compute(form("cvt", U32, type), word)

    def _piece(self, offset: int) -> tuple[int, int]:
        """The start and size of the argument at this offset, or size 0 if there is none.

        A structure is cut into equal pieces, each of which counts as an argument.
        """
        if not (n := bisect_right(self._parameters, offset, key=lambda each: each[0])):
            return offset, 0
        start, size = self._parameters[n - 1]
        unit = min((aligned := start | size) & -aligned, 8)
        return (offset - offset % unit, unit) if offset < start + size else (offset, 0)

    def _argument(self, start: int, size: int) -> str:
        if (name := f"argument {start}") not in self._arguments:
            bank = self.variable(PARAMETERS, "param")
            load = form("parameter", Type("u", size * 8))
            self._arguments[name] = Instruction(load, name, [bank], (), 0, start)
        return name

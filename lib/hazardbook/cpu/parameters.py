"""A kernel's parameters: their names and types, and the bytes that arguments give them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from hazardbook.check.launches.encoding import ADDRESS, ArrayArgument, TypedNumber, encode
from hazardbook.check.launches.parameters import types_of
from hazardbook.check.launches.source_types import (
    FLOATS,
    INTEGERS,
    VOID,
    Declaration,
    SourceType,
    type_of_dtype,
)
from hazardbook.check.names import readable, short, some
from hazardbook.cpu.declarations import Declarations
from hazardbook.cpu.elements import NamedArray
from hazardbook.cpu.emulation import CompiledKernel, Emulation
from hazardbook.emulator.memory import Buffer
from hazardbook.emulator.threads import Launch
from hazardbook.errors import BadInput
from hazardbook.ir.effects import Variable


class GivenPointer(NamedTuple):
    """Where the address of an array stands, in an argument or in a variable."""

    holder: int | Variable  # the index of the argument, or the variable
    at: int  # in bytes
    address: int


class KernelCall:
    """One launch's arguments, as they are given to a kernel's parameters. See `encode`."""

    def __init__(
        self, emulation: Emulation, kernel: CompiledKernel, declarations: Declarations
    ) -> None:
        self.emulation, self.kernel, self.declarations = emulation, kernel, declarations
        self.parameters = _parameters(kernel, declarations)
        self.addresses: dict[str, int] = {}  # of the arrays, by the names that findings give them
        self.pointers: list[GivenPointer] = []
        self.variables: dict[Variable, Any] = {}  # those that were set, with their values
        self._arrays: dict[Buffer, list[NamedArray]] = {}

    @property
    def signature(self) -> str:
        listed = ", ".join(f"{type.name} {name}".strip() for name, type in self.parameters)
        return f"{short(self.kernel.name)}({listed})"

    def misfit(self, reason: object, index: int | None = None) -> str:
        """A line that says why the arguments, or the one at `index`, do not fit the kernel."""
        if index is None:
            return f"{reason}. The kernel is {self.signature}"
        name = self.parameters[index].name
        return self.misfit(f"argument {index + 1}{f' ({name})' * bool(name)}: {reason}")

    def wrong_count(self, given: int) -> str:
        taken = len(self.parameters)
        were = f"{given} argument{' was' if given == 1 else 's were'}"
        return self.misfit(f"{were} given, for {taken} parameter{'s' * (taken != 1)}")

    def name_of(self, index: int) -> str:
        return self.parameters[index].name or f"argument {index + 1}"

    def encoded(self, arguments: Sequence[Any]) -> list[bytes]:
        """Converts each argument to its parameter's type, or raises BadInput."""
        if len(arguments) != len(self.parameters):
            raise BadInput(self.wrong_count(len(arguments)))
        encoded = []
        for index, (argument, (_, type)) in enumerate(zip(arguments, self.parameters, strict=True)):
            try:
                encoded.append(self._value(argument, type, self.name_of(index), index))
            except BadInput as reason:
                raise BadInput(self.misfit(reason, index)) from None
        return encoded

    def set_variable(self, name: str, value: Any) -> None:
        """Writes a __constant__ or __device__ variable. An array takes a buffer's contents."""
        variable, device = self._variable(name), self.emulation.device
        kind = "bits" if variable.size in (1, 2, 4, 8) else "opaque"
        type = self.declarations.variable(variable) or SourceType(name, kind, variable.size)
        try:
            if isinstance(value, ArrayArgument) and type.kind != "pointer":
                data = self._contents(value, type, name)
            else:
                data = self._value(value, type, name, variable)
        except BadInput as reason:
            raise BadInput(f"--symbol {name}: {reason}") from None
        device.variable(self.kernel.module, variable).data[: len(data)] = np.frombuffer(data, "u1")
        self.variables[variable] = value

    def _variable(self, name: str) -> Variable:
        every = [v for v in self.kernel.module.variables.values() if v.space in ("global", "const")]
        found = [each for each in every if name in (each.name, readable(each.name))]
        match found or [each for each in every if each.short_name == name]:
            case [variable]:
                return variable
            case []:
                has = f". It has {some([each.short_name for each in every])}" * bool(every)
                where = f"__constant__ or __device__ variable {name} in {self.kernel.source.name}"
                raise BadInput(f"there is no {where}{has}")
            case several:
                names = some([readable(each.name) for each in several])
                raise BadInput(f"there are several variables called {name}. Name one: {names}")

    def _contents(self, array: ArrayArgument, type: SourceType, name: str) -> bytes:
        if array.size > type.size:
            raise BadInput(f"{array.size:,} bytes were given, and it has {type.size:,}")
        self._check_elements(array, SourceType(type.name, "pointer", ADDRESS.size, type), name)
        buffer = self.emulation.device.memory.nearest(array.address)
        assert buffer
        buffer.prepare()
        return bytes(buffer.data[: array.size])

    def pointer(self, array: ArrayArgument, type: SourceType, name: str) -> bytes:
        """The array's address. From now on, findings call the array by this name."""
        target = type.element if type.element and type.element.size else array.element
        inner, element = target.dimensions() if target is type.element else ((), target)
        if buffer := self.emulation.device.memory.nearest(array.address):
            shape, start = (array.size // (target.size or 1), *inner), array.address - buffer.start
            named = NamedArray(name, shape, element.size or 1, start, type=element)
            self._arrays.setdefault(buffer, []).append(named)
            buffer.name = self._arrays[buffer][0].name
        self.addresses[name] = array.address
        return ADDRESS.encode(array.address)

    def note(self, reason: str) -> None:
        self.emulation.notice(f"{short(self.kernel.name)}: {reason}")

    def launch(self, launch: Launch, encoded: Sequence[bytes]) -> None:
        self.emulation.launch(self.kernel, launch, encoded, self.arrays_in)

    def _value(self, value: Any, type: SourceType, name: str, holder: int | Variable) -> bytes:
        data, pointers = encode(value, type, name)
        for at, array, its_type, its_name in pointers:
            self.pointers.append(GivenPointer(holder, at, array.address))
            self._check_elements(array, its_type, its_name)
            data = data[:at] + self.pointer(array, its_type, its_name) + data[at + ADDRESS.size :]
        return data

    def _check_elements(self, array: ArrayArgument, type: SourceType, name: str) -> None:
        if not (wanted := other_elements(array, type)):
            return
        given = array.element.only_number() or array.element
        if not (array.is_zeros or (array.is_made_up and given.size == wanted.size)):
            raise BadInput(f"a buffer of {array.element.name} was given for {type.name}")
        self.note(f"{name} is {type.name}, and was given a buffer of {array.element.name}")

    def arrays_in(self, buffer: Buffer) -> list[NamedArray]:
        if buffer in self._arrays or not (variable := buffer.variable):
            return self._arrays.get(buffer, [])
        if buffer.space == "local":
            declared = self.declarations.local_array(self.kernel.function.name, buffer.size)
        else:
            type = self.declarations.variable(variable)
            declared = Declaration(variable.short_name, type) if type else None
        if not declared:
            return []
        shape, element = declared.type.dimensions()
        if not variable.size and (row := declared.type.element):  # it is sized at launch
            shape = (buffer.size // (row.size or 1), *shape[1:])
        return [NamedArray(declared.name, shape, element.size or 1, type=element)]


def other_elements(array: ArrayArgument, pointer: SourceType) -> SourceType | None:
    """The numbers that a pointer is to, if the array holds others. Bytes may stand for anything."""
    wanted, given = (pointer.element or VOID).only_number(), array.element.only_number()
    if not (wanted and given) or 1 in (wanted.size, given.size):
        return None
    if wanted.kind == "bfloat" and given.kind in INTEGERS:  # NumPy can hold only its bits
        return wanted if wanted.size != given.size else None
    kinds = {each.kind if each.kind in FLOATS else "integer" for each in (wanted, given)}
    return wanted if wanted.size != given.size or len(kinds) > 1 else None


def from_python(value: Any) -> Any:
    """A Python or NumPy scalar, as an argument of a `KernelCall`."""
    if isinstance(value, np.void):
        return value.tobytes()
    if isinstance(value, complex | np.complexfloating):
        return from_python(value.real), from_python(value.imag)
    if isinstance(value, np.generic) and type_of_dtype(value.dtype).kind != "opaque":
        return TypedNumber(value.item(), type_of_dtype(value.dtype))
    if isinstance(value, int | float | bytes | None):
        return value
    raise BadInput(f"a {type(value).__name__} cannot be given to a kernel: use a NumPy array")


def _parameters(kernel: CompiledKernel, declarations: Declarations) -> list[Declaration]:
    """The source's declarations, and the PTX's where those are missing.

    nvcc's debug information leaves out a `__grid_constant__` parameter. The others are then used
    only if there is one way to match them with the PTX's.
    """
    function, types = kernel.function, types_of(kernel.function)
    of_python = (n for n in kernel.source.parameters.get(function.name, ()) if len(n) == len(types))
    plain = [*map(Declaration, next(of_python, [""] * len(types)), types)]
    declared = declarations.parameters(function.name) or []

    def matched(order: int) -> list[Declaration]:
        waiting, result = declared[::-order], []
        for each in plain[::order]:
            fits = bool(waiting) and waiting[-1].type.size == each.type.size
            if fits and len(declared) < len(plain):
                fits = each.type.kind != "opaque" or waiting[-1].type.kind != "pointer"
            result.append(waiting.pop() if fits else each)
        return plain if waiting else result[::order]

    pairs = zip(matched(1), matched(-1), plain, strict=True)
    return [first if first is last else fallback for first, last, fallback in pairs]

"""The part of an exported script that makes a launch's buffers, variables and arguments."""

import io
import keyword
import math
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from hazardbook.check.launches.argument_syntax import RandomFill
from hazardbook.check.launches.encoding import ADDRESS, ArrayArgument
from hazardbook.check.launches.source_types import FLOATS, SourceType
from hazardbook.cpu.buffers import RequestedBuffer
from hazardbook.cpu.requested import RequestedLaunch
from hazardbook.errors import CouldNotCheck
from hazardbook.ir.effects import Variable
from hazardbook.launches import NUMBERS
from hazardbook.reproducers.inputs import KernelInputs, Number, Parameter
from hazardbook.shake.jobs import variables_of

RANDOM = '''
def random(seed, length, low, high, dtype):
    """From low up to high. These are the very numbers that were tried in the emulator."""
    words = np.random.PCG64(seed).random_raw(length)
    if np.issubdtype(dtype, np.integer):
        return ((words % np.uint64(high - low)).astype(np.int64) + low).astype(dtype)
    bits = np.finfo(dtype).nmant + 1
    fractions = (words >> np.uint64(64 - bits)) * 2.0**-bits
    return (low * (1 - fractions) + high * fractions).astype(dtype)
'''
BY_VALUE = """
def by_value(layout, *members):
    data = struct.pack(layout, *members)
    return np.frombuffer(data, f"V{len(data)}")
"""
# The names that the script uses where it launches the kernel, which a buffer cannot have.
TAKEN = re.compile(
    "cupy|np|re|by_value|wait|ptx|name|module|kernel|launch|results|trap|beside|inputs|variables"
    "|host|symbol|memory|word|on_gpu|arguments|array|range|tuple|str|float|Counter|[A-Z_]+"
)


class ScriptArguments:
    """Python expressions for a launch that has not been made yet."""

    def __init__(self, requested: RequestedLaunch) -> None:
        self._requested, self._call = requested, requested.call
        self.files: dict[str, bytes] = {}  # for contents that no short expression gives
        if any(isinstance(pointer.holder, Variable) for pointer in self._call.pointers):
            raise CouldNotCheck("a launch that puts a pointer in a variable cannot be exported")
        self._names: dict[RequestedBuffer, str] = {}
        for name, address in self._call.addresses.items():
            own = re.sub(r"\W+", "_", name, flags=re.ASCII).strip("_") or "buffer"
            while TAKEN.fullmatch(own) or keyword.iskeyword(own) or own in self._names.values():
                own = f"{own.lower()}_"
            self._names.setdefault(requested.buffer_at(address), own)
        self.buffers = {name: self._contents(each) for each, name in self._names.items()}
        self.variables = {each.name: self._variable(each) for each in variables_of(self._call)}
        self.arguments = [*self._arguments()]

    @property
    def functions(self) -> list[str]:
        """Those that the expressions call."""
        used = "".join([*self.buffers.values(), *self.variables.values(), *self.arguments])
        return [RANDOM] * ("random(" in used) + [BY_VALUE] * ("by_value(" in used)

    def _variable(self, variable: Variable) -> str:
        if isinstance(value := self._call.variables.get(variable), ArrayArgument):
            return self._contents(self._requested.buffer_at(value.address))
        held = self._call.emulation.device.variable(self._call.kernel.module, variable).data
        if held.any():
            return f"np.array({held[: variable.size].tolist()}, np.uint8)"
        return f"np.zeros({variable.size}, np.uint8)"

    def _contents(self, buffer: RequestedBuffer) -> str:
        fill, type = buffer.request.fill, buffer.argument.element
        if type.kind in ("float", "signed", "unsigned") and not isinstance(fill, Path):
            length, dtype = buffer.argument.size // type.size, f"np.{type.dtype.name}"
            if isinstance(fill, RandomFill):
                if fill.high - fill.low < 2**63:
                    return f"random({buffer.seed}, {length}, {fill.low}, {fill.high}, {dtype})"
            elif fill == "iota":
                return f"np.arange({length}).astype({dtype})"
            elif isinstance(fill, list):
                if all(map(math.isfinite, fill)):
                    return f"np.resize(np.array({fill}, {dtype}), {length})"
            elif math.isfinite(fill):
                return f"np.full({length}, {fill}, {dtype})"
        np.save(stored := io.BytesIO(), buffer.contents().reshape(-1))
        self.files[file := f"input_{len(self.files) + 1}.npy"] = stored.getvalue()
        return f"np.load(Path(__file__).with_name({file!r}))"

    def _arguments(self) -> Iterator[str]:
        call = self._call
        inputs = KernelInputs(call.kernel.loaded(), call.parameters, call.declarations)
        for index, parameter in enumerate(inputs.parameters):
            data = self._requested.encoded[index]
            pointers = {p.at: self._pointer(p.address) for p in call.pointers if p.holder == index}
            if parameter.kind in ("struct", "union", "opaque"):
                yield _structure(data, pointers, parameter)
            elif pointers:
                yield pointers[0]
            elif isinstance(number := parameter.members[0], Number):
                yield f"np.{number.type.dtype.type.__name__}({_literal(data, number.type)})"
            else:
                yield "None"

    def _pointer(self, address: int) -> str:
        buffer = self._requested.buffer_at(address)
        index = (address - buffer.argument.address) // buffer.argument.element.size
        return self._names[buffer] + f"[{index}:]" * bool(index)


def _structure(data: bytes, pointers: dict[int, str], parameter: Parameter) -> str:
    numbers = {
        each.field.offset: each.type for each in parameter.members if isinstance(each, Number)
    }
    layout, values, at = "<", [], 0
    while at < len(data):
        type = numbers.get(at, ADDRESS._replace(size=1))
        own = data[at : at + type.size]
        if at in pointers:
            layout, at = layout + "Q", at + ADDRESS.size
            values.append(f"{pointers[at - ADDRESS.size]}.data.ptr")
        elif any(own):
            layout, at = layout + NUMBERS.get(type.dtype.name, "?"), at + type.size
            values.append(_literal(own, type))
        else:
            layout, at = layout + "x", at + 1
    layout = re.sub("xx+", lambda padding: f"{len(padding[0])}x", layout)
    return f"by_value({', '.join([repr(layout), *values])})"


def _literal(data: bytes, type: SourceType) -> str:
    """A bfloat16 is written as its bits, since NumPy has no such type."""
    value = np.frombuffer(data, type.dtype)[0]
    return f'float("{value}")' if type.kind in FLOATS and not np.isfinite(value) else str(value)

"""A launch as the options of `hazardbook run` describe it, with its buffers made and filled."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from hazardbook.check.launches.argument_syntax import (
    BufferAlias,
    BufferRequest,
    parse_arguments,
    split_items,
)
from hazardbook.check.launches.encoding import ArrayArgument
from hazardbook.cpu.buffers import RequestedBuffer
from hazardbook.cpu.emulation import Emulation
from hazardbook.cpu.parameters import KernelCall
from hazardbook.cpu.programs import ChosenProgram
from hazardbook.emulator.threads import Launch, shape_text
from hazardbook.errors import BadInput


class LaunchRequest(NamedTuple):
    """What the command line says about the launch of a file's kernel."""

    launch: Launch
    arguments: str = ""
    symbols: Sequence[str] = ()  # each like "scale=0.5", for a __constant__ or __device__ variable

    def items(self) -> list[str]:
        """The text of each argument."""
        return split_items(self.arguments)

    def options(self) -> list[str]:
        """The words of that command line."""
        grid, block, shared = self.launch
        words = ["--grid", shape_text(grid), "--block", shape_text(block)]
        words += ["--shared", str(shared)] * bool(shared)
        words += ["--args", self.arguments] * bool(self.arguments)
        return words + [word for symbol in self.symbols for word in ("--symbol", symbol)]


class RequestedLaunch:
    """A launch that is ready to be made. `compile` is called once the request is found in order."""

    def __init__(
        self, emulation: Emulation, request: LaunchRequest, compile: Callable[[], ChosenProgram]
    ) -> None:
        self._emulation, self.launch = emulation, request.launch
        self.request = request
        self._buffers: list[RequestedBuffer] = []
        self.launch.validate()
        arguments = self._values("--args", request.arguments)
        symbols = [*map(self._symbol, request.symbols)]
        program, name = compile()
        self.call = KernelCall(emulation, program.kernel(name), program.declarations)
        self.encoded = self.call.encoded(arguments)
        for symbol in symbols:
            self.call.set_variable(*symbol)

    def buffer_at(self, address: int) -> RequestedBuffer:
        """The buffer that a pointer is into."""
        starts = (each for each in self._buffers if each.argument.address <= address)
        return max(starts, key=lambda each: each.argument.address)

    def run(self) -> None:
        self.call.launch(self.launch, self.encoded)

    def _symbol(self, text: str) -> tuple[str, Any]:
        name, _, value = text.partition("=")
        if not name.strip() or len(values := self._values("--symbol", value)) != 1:
            examples = "scale=0.5 or 'weights=float[]={1,2,1}'"
            raise BadInput(f"for --symbol, expected something like {examples}, not {text!r}")
        return name.strip(), values[0]

    def _values(self, option: str, text: str) -> list[Any]:
        try:
            requests = parse_arguments(text)
        except BadInput as reason:
            raise BadInput(f"in {option}, {reason}") from None
        return [*map(self._value, requests)]

    def _value(self, request: Any) -> Any:
        if isinstance(request, tuple):
            return tuple(map(self._value, request))
        if isinstance(request, BufferAlias):
            return self._pointer(request)
        if not isinstance(request, BufferRequest):
            return request
        seed = self._emulation.seed or 0, len(self._buffers)
        made = RequestedBuffer(request, self._emulation.device.memory, seed)
        self._buffers.append(made)
        return made.argument

    def _pointer(self, alias: BufferAlias) -> ArrayArgument:
        if not 1 <= alias.buffer <= len(self._buffers):
            count = f"{len(self._buffers)} buffer{'s' * (len(self._buffers) != 1)}"
            raise BadInput(f"@{alias.buffer} names no buffer, since it comes after only {count}")
        whole = self._buffers[alias.buffer - 1].argument
        if (offset := alias.index * whole.element.size) > whole.size:
            raise BadInput(f"@{alias.buffer}+{alias.index} is past the end of that buffer")
        return replace(whole, address=whole.address + offset, size=whole.size - offset)

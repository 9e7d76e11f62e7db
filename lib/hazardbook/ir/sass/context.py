"""The state that is passed to the handler of each machine instruction."""

from collections.abc import Callable
from functools import cached_property

from hazardbook.ir.effects import Effect
from hazardbook.ir.instructions import Form, Operand
from hazardbook.ir.sass.cubin import CubinFunction
from hazardbook.ir.sass.disassembly import Disassembly
from hazardbook.ir.sass.registers import RegisterTracker
from hazardbook.ir.sass.syntax import SassOpcode, SassOperand

SassOperands = tuple[SassOperand, ...]


class LoweringContext(RegisterTracker):
    """What a handler works with: the registers, the IR so far, and facts about the kernel."""

    def __init__(self, disassembly: Disassembly, kernel: CubinFunction) -> None:
        super().__init__(kernel, disassembly.sm)
        self.disassembly, self._kernel = disassembly, kernel
        self.function, self.offset = kernel, 0  # of the instruction being lowered
        self.compared: dict[Operand, tuple[Operand, Operand]] = {}  # each comparison's operands
        self.mask: Operand | None = None  # of the last WARPSYNC or convergence test
        self.spills: set[int] = set()  # the offsets of this function's spill instructions
        # Words by their offset from the stack pointer: those that this basic block has stored, and
        # those that the caller passed to this function.
        self.stacked: dict[int, Operand] = {}
        self.stack_arguments: dict[int, Operand] = {}
        self.last_effect: Effect | None = None

    def start_block(self) -> None:
        super().start_block()
        self.mask = self.last_effect = None
        self.stacked = {}

    def uses(self, name: str) -> bool:
        """Whether the kernel, or a function that it calls, uses this mnemonic."""
        return name in self._names

    @cached_property
    def _names(self) -> set[str]:
        functions = self.disassembly.cubin.with_callees([self._kernel])
        return {opcode.name for f in functions for _, opcode, _ in self.disassembly.statements(f)}

    def emit_effect(self, effect: Effect, *operands: Operand) -> None:
        """Emits an instruction that has an effect and no result, such as a fence."""
        self.last_effect = effect
        self.emit_void(Form("other", effect=effect), *operands)


SassHandler = Callable[[LoweringContext, SassOpcode, SassOperands], None]


def by_mnemonic(handlers: dict[str, SassHandler]) -> dict[str, SassHandler]:
    """Expands a table whose keys each list several mnemonics, separated by spaces."""
    return {name: handler for names, handler in handlers.items() for name in names.split()}

"""Lowering a whole kernel from machine code to the IR, with every call inlined."""

import math
import re

from hazardbook.ir.instructions import (
    DEEPEST_CALL,
    MOST_INSTRUCTIONS,
    Form,
    NotUnderstood,
    Offset,
    Operand,
    ParameterPlace,
    Program,
)
from hazardbook.ir.sass import (
    async_copies,
    floating_point,
    integers,
    memory,
    synchronisation,
    warp_operations,
)
from hazardbook.ir.sass.builder import B64, PREDICATE, U32, form
from hazardbook.ir.sass.constants import PARAMETERS
from hazardbook.ir.sass.context import LoweringContext
from hazardbook.ir.sass.control_flow import ControlFlow, ControlTransfer
from hazardbook.ir.sass.cubin import Attribute, CubinFunction
from hazardbook.ir.sass.disassembly import Disassembly
from hazardbook.ir.sass.fallback import lower_unknown
from hazardbook.ir.sass.stack import StackFrame
from hazardbook.ir.sass.syntax import (
    INSTRUCTION_BYTES,
    SassOpcode,
    names,
    parse_operand,
    parse_operands,
    register_range,
)
from hazardbook.symbols import demangle

SYNCHRONISING = synchronisation.HANDLERS | warp_operations.HANDLERS
HANDLERS = (
    integers.HANDLERS
    | floating_point.HANDLERS
    | memory.HANDLERS
    | async_copies.HANDLERS
    | SYNCHRONISING
)
# These reconverge, schedule or prefetch, and change no value that the source can see.
IGNORED = names(
    "BMOV BREAK BSSY BSYNC CGAERRBAR ENDCOLLECTIVE ERRBAR LEPC NANOSLEEP PMTRIG UBLKPF "
    "USETMAXREG USETSHMSZ WARPGROUPSET YIELD"
)
# It matters which threads run these, so a predicate on one becomes a branch around it.
NEEDS_A_BRANCH = SYNCHRONISING.keys() - {"B2R"} | {"UTMACCTL"}
LABEL, JUMP, BRANCH, SWITCH = map(Form, ("label", "jump", "branch", "switch"))


def lower(disassembly: Disassembly, kernel: CubinFunction) -> Program:
    """The kernel as IR. Raises NotUnderstood if any part of it cannot be lowered."""
    context = _KernelLowering(disassembly, kernel)
    context.lower(kernel, 0, "")
    most = kernel.words(Attribute.MAX_THREADS)
    return Program(
        [*context.constants.prologue, *context.instructions],
        context.constants.preset,
        kernel.words(Attribute.REQNTID) or None,
        math.prod(most) if most else None,
        demangle(kernel.name),
        tuple(ParameterPlace(PARAMETERS, *each) for each in kernel.parameters),
    )


class _KernelLowering(LoweringContext):
    def __init__(self, disassembly: Disassembly, kernel: CubinFunction) -> None:
        super().__init__(disassembly, kernel)
        self._callers: list[tuple[CubinFunction, int]] = []
        self._flows: dict[tuple[CubinFunction, int], tuple[ControlFlow, StackFrame]] = {}
        self._count = 0

    def lower(self, function: CubinFunction, start: int, copy: str) -> None:
        """Lowers the function at `start`. `copy` is a suffix for the labels of an inlined one."""
        statements, lines = self.disassembly.statements(function), self.disassembly.lines(function)
        if (key := (function, start)) not in self._flows:
            frame = StackFrame(function, statements)
            self._flows[key] = ControlFlow(function, statements, start), frame
        (flow, frame), called_from = self._flows[key], self.places
        # A function that shares its caller's section does not follow the usual convention.
        passed = {} if start or frame.changes_its_arguments else self.stacked
        self.stack_arguments = {frame.size + offset: value for offset, value in passed.items()}
        self.stacked = {}
        self._count += len(flow.order)
        if self._count > MOST_INSTRUCTIONS:
            raise NotUnderstood(f"with its calls it has over {MOST_INSTRUCTIONS:,} instructions")
        if flow.order[0] != start:
            flow.labels.add(start)
            self._emit_control(JUMP, f"{start}{copy}")
        for n in flow.order:
            guard, opcode, operand_text = statements[n]
            if n in flow.labels:
                self._label(f"{n}{copy}")
            self.function, self.offset, self.spills = function, n * INSTRUCTION_BYTES, frame.spills
            if lines:
                self.places = lines[n] + called_from
            if not copy:
                self.line = Offset(self.offset)
            if opcode.name in IGNORED:
                continue
            try:
                self.guard = 1
                condition = self.read(parse_operand(guard)) if guard else 1
                if n in flow.transfers:
                    self._transfer(flow.transfers[n], opcode, operand_text, condition, copy)
                elif condition != 0:
                    self._statement(opcode, operand_text, condition)
            except (IndexError, KeyError, OverflowError, StopIteration, ValueError):
                raise NotUnderstood(f"it uses {opcode.text} in a way that is not known") from None

    def _statement(self, opcode: SassOpcode, operand_text: str, condition: Operand) -> None:
        handler = HANDLERS.get(opcode.name, lower_unknown)
        if condition == 1 or opcode.name not in NEEDS_A_BRANCH:
            self.guard = condition
            handler(self, opcode, parse_operands(operand_text))
        elif opcode.name != "ELECT" or "URZ" not in operand_text:  # else it serialises a bulk copy
            after = self._skip_unless(condition)
            handler(self, opcode, parse_operands(operand_text))
            self._label(after)

    def _emit_control(self, how: Form, *operands: Operand) -> None:
        self.flush()
        self.emit_void(how, *operands)

    def _label(self, name: str) -> None:
        self._emit_control(LABEL, name)
        self.start_block()

    def _branch(self, condition: Operand, target: str) -> None:
        if isinstance(condition, str):
            condition, plain = self.without_not(condition)
            # After a predicated write, each successor gets only the value that it can see. The
            # other may be a dead value of an unrelated variable.
            for name, sides in (chosen := self.predicated_writes(condition)).items():
                self.put(name, sides[not plain])
            self._emit_control(BRANCH, condition, *((target, "") if plain else ("", target)))
            for name, sides in chosen.items():
                self.put(name, sides[plain])
            self.known_conditions[condition] = not plain
        elif condition:
            self._emit_control(JUMP, target)

    def _skip_unless(self, condition: Operand) -> str:
        self._branch(self.inverted(condition), after := f"after {len(self.instructions)}")
        return after

    def _transfer(
        self,
        transfer: ControlTransfer,
        opcode: SassOpcode,
        operand_text: str,
        condition: Operand,
        copy: str,
    ) -> None:
        given = parse_operands(operand_text)
        if "DIV" in opcode or "CONV" in opcode:
            self.mask = self.read(given[0]) if given[0].kind == "register" else -1
        for each in (each for each in given if each.kind == "predicate"):
            condition = self.binary("and", condition, self.read(each), PREDICATE)
        condition = 1 if transfer.always else condition
        targets = [f"{target}{copy}" for target in transfer.targets]
        if transfer.kind == "return" and not copy:
            raise NotUnderstood("it returns from a function that the cubin does not list")
        if transfer.kind in ("jump", "return"):
            self._branch(condition, targets[0] if targets else f"end{copy}")
        elif transfer.kind != "next" and condition != 0:
            after = self._skip_unless(condition) if condition != 1 else ""
            if transfer.kind == "call":
                self._call(given[0].name)
            elif transfer.kind == "switch":
                self._emit_control(SWITCH, self._case(self.read(given[0])), *targets)
            else:
                self.emit_void(Form(transfer.kind))
            if after and transfer.kind == "call":
                self._label(after)
            elif after:
                self.emit_void(LABEL, after)  # only the branch leads here, so nothing is forgotten

    def _case(self, target: Operand) -> Operand:
        """The case number of a switch, which loads its target from a table of 4-byte entries."""
        load = self.definition(target)
        if (
            load
            and load.form.op == "load"
            and (sum := self.operands_if(load.operands[0], form("add")))
        ):
            return self.binary("shr", sum[1], 2, U32)
        return self.emit(form("opaque"), target)

    def _call(self, name: str) -> None:
        if parse_operand(name).kind == "register":
            name = str(self.read(parse_operand(name), B64))
            if name[0] != "&":
                raise NotUnderstood("it calls through a function pointer")
            name = name[1:]
        if name in self.function.starts:
            self._inline(name, self.function, self.function.starts[name] // INSTRUCTION_BYTES)
        elif callee := self.function.callee(self.offset):
            self._inline(name, callee, 0)
        elif name == "__assertfail":
            self.emit_void(Form("trap"))
        elif name.startswith("__cuda_syscall_cp_async_bulk"):
            self.emit_effect(memory.INTO_OTHER_BLOCKS)
        elif re.fullmatch("vprintf|malloc|free", name):
            for register in register_range("R4", 2):
                self.put(register, self.emit(form("own" if name == "malloc" else "opaque")))
        else:
            raise NotUnderstood(f"it calls {name}, whose code is not here")

    def _inline(self, name: str, function: CubinFunction, start: int) -> None:
        if len(self._callers) > DEEPEST_CALL or (function, start) in self._callers:
            raise NotUnderstood(f"it calls {name} recursively")
        self._callers.append((function, start))
        places, copy = self.places, f" in {len(self.instructions)} at {self._count}"
        own_arguments = self.stack_arguments
        self.lower(function, start, copy)
        self._label(f"end{copy}")
        self._callers.pop()
        self.places, self.stack_arguments = places, own_arguments

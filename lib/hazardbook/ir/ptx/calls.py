"""Lowering a whole kernel, with each call replaced by its callee's body."""

import math
import re
from typing import NamedTuple

from hazardbook.ir.effects import Access, ExternalCall, Variable
from hazardbook.ir.instructions import (
    DEEPEST_CALL,
    MOST_INSTRUCTIONS,
    Fields,
    Form,
    NotUnderstood,
    Operand,
    ParameterPlace,
    Program,
    Type,
)
from hazardbook.ir.ptx.declarations import FormalParameter
from hazardbook.ir.ptx.lowering import (
    JUMP,
    LABEL,
    SELECT,
    Lowering,
    address,
    elements,
    float_width,
    vector_elements,
)
from hazardbook.ir.ptx.opcodes import FAILED_ASSERTION, MOVE, element_forms, form_of
from hazardbook.ir.ptx.parameters import ParameterMove, piece, with_matching_pieces
from hazardbook.ir.ptx.syntax import NAME, Body, Function, Module
from hazardbook.symbols import demangle

SPECIAL = re.compile(
    r"%((?:n?tid|n?ctaid|n?clusterid|cluster_n?ctaid)\.[xyz]|cluster_n?ctarank|laneid|lanemask_\w\w"
    r"|warpid)$|%(clock\w*|globaltimer\w*|pm\d\w*)$"
    r"|%(n?smid|nwarpid|gridid|envreg\d+|\w+_smem_\w+|is_explicit_cluster|current_graph_exec)$"
)
WIDE_SPECIAL = re.compile(r"%(pm\d_64|gridid|current_graph_exec)")
GRID_SYNC = "cudaCGSynchronize"
# The external call that is made if a pointer is to none of the functions that were inlined for it.
OTHER_POINTER = "a function through a pointer that is invalid or that leads to recursion"
# Functions that are linked in later, and of which only the grid's sync has a barrier.
EXTERNAL = re.compile(
    rf"__nv_\w+|__cuda_sm\d+_\w+|vprintf|malloc|free|cudaCGGetIntrinsicHandle|{GRID_SYNC}"
    r"|(a?(sin|cos|tan)h?|atan2|exp(2|10|m1)?|log(2|10|1p)?"
    r"|pow|r?sqrt|r?cbrt|erfc?|[lt]gamma|r?hypot|r?norm[34]d|fmod|fabs|floor|ceil)f?"
)
# Any other instruction that names a parameter takes its address.
USES_BY_VALUE = ("ld.param", "st.param", "call")
# In a callee's operands, one mark follows each name of its own, and two enclose each parameter's.
SUFFIX, FORMAL = "\0", "\1"
_FORMAL = re.compile(f"{FORMAL}(.*?){FORMAL}")


def lower(module: Module, kernel: Function, follow_pointers: bool = False) -> Program:
    """Raises NotUnderstood if the kernel has an instruction or a call that cannot be translated.

    With `follow_pointers`, a call through a pointer becomes a choice among the functions that it
    might call. That suits a run, which knows the pointer, and not a static analysis.
    """
    inliner = _Inliner(module, kernel, follow_pointers)
    most = kernel.bound("maxntid")
    shape, threads = kernel.bound("reqntid"), math.prod(most) if most else None
    parameters = tuple(ParameterPlace(each.name, 0, each.size) for each in kernel.signature)
    instructions, name = inliner.lower_kernel(), demangle(kernel.name)
    return Program(instructions, inliner.preset, shape, threads, name, parameters)


class _Activation(NamedTuple):
    """The kernel, or one inlined copy of a device function."""

    function: Function
    body: Body
    suffix: str  # makes the names in this copy its own


class _Inliner(Lowering):
    """Adds calls, returns and the `.param` space to what `Lowering` translates."""

    def __init__(self, module: Module, kernel: Function, follow_pointers: bool) -> None:
        super().__init__()
        self._module, self._follows_pointers = module, follow_pointers
        self._variables = {p.name: _in_memory(p, p.name, "param") for p in kernel.signature}
        self._variables |= kernel.variables
        self._bodies: dict[str, Body] = {}
        self._templates: dict[Function, list[str]] = {}
        self._addressed: dict[Function, list[FormalParameter]] = {}
        self._stack = [_Activation(kernel, Body(kernel), "")]
        self._moves: list[ParameterMove] = []
        self._handlers |= {"call": self._call, "ret": self._return}

    def lower_kernel(self) -> list[Fields]:
        self.lower(self._stack[0].body.read())
        self._keep_to_budget()
        instructions = with_matching_pieces(self.instructions, self._moves)
        # The inliner is in a cycle, and would keep all this until the garbage collector came.
        self.instructions, self._stack, self._bodies, self._templates = [], [], {}, {}
        return instructions

    def preset(self, name: str) -> Form:
        """What a name stands for, if no instruction writes it."""
        if variable := self._variable(name):
            return Form("address", effect=variable, opcode=name)
        if special := SPECIAL.match(name):
            op = special[1] or ("own" if special[2] else "opaque")
            return Form(op, Type("u", 64 if WIDE_SPECIAL.fullmatch(name) else 32), opcode=name)
        is_register = NAME.fullmatch(name) and name not in self._module.functions
        return Form("undefined" if is_register else "opaque", opcode=name)

    def declaration(self, name: str) -> tuple[str, Type] | None:
        function, body, suffix = self._stack[-1]
        name = name.removesuffix(suffix)
        formals = (p for p in function.signature + function.results if p.name == name)
        return body.declaration(name) or next(((p.space, p.type) for p in formals), None)

    def _keep_to_budget(self) -> None:
        if len(self.instructions) > MOST_INSTRUCTIONS:
            raise NotUnderstood(f"with its calls it has over {MOST_INSTRUCTIONS:,} instructions")

    def _variable(self, name: str) -> Variable | None:
        return self._variables.get(name) or self._module.variables.get(name)

    def _is_parameter(self, name: Operand) -> bool:
        """Is it a call's `.param` variable, and not a register, a number or a kernel's argument?"""
        if not isinstance(name, str) or self._variable(name) or not NAME.fullmatch(name):
            return False
        declared = self.declaration(name)
        return declared[0] == "param" if declared else name[0] != "%"

    def _return(self, form: Form, _: list[str]) -> None:
        if suffix := self._stack[-1].suffix:
            self.emit(JUMP, "", f"$return{suffix}")
        else:
            self.emit(Form("exit", opcode=form.opcode))

    def _access(self, form: Form, operands: list[str]) -> None:
        access = form.effect
        if not (isinstance(access, Access) and access.space == "param"):
            super()._access(form, operands)
            return
        data, where = operands[:2] if access.reads else operands[1::-1]
        (base, start), names = address(where), vector_elements(form, data)
        type = element_forms(form)[0].type
        if not (width := type.bits // 8):
            raise ValueError(form.opcode)
        is_argument = access.reads and not self._is_parameter(base)
        base = self.computed(MOVE, base) if base in names else base
        for n, name in enumerate(names):
            offset = start + n * width
            if is_argument:
                self.emit(Form("parameter", type, opcode=form.opcode), name, base, offset=offset)
            elif access.writes:
                self._store(str(base), offset, width, self.value(name, float_width(form)))
            else:
                self.emit(self._extension(type, name), name, self._load(str(base), offset, width))

    def _extension(self, loaded: Type, register: str) -> Form:
        """A load into a register that is wider than its type fills the register's upper bits."""
        declared = self.declaration(register)
        if not declared or declared[1].bits <= loaded.bits:
            return MOVE
        kind = "s" if loaded.kind == "s" else "u"
        return form_of(f"cvt.{kind}64.{kind}{loaded.bits}")

    def _load(self, variable: str, offset: int, width: int) -> str:
        self._moves.append(ParameterMove(len(self.instructions), variable, offset, width, False))
        return self.computed(MOVE, piece(variable, offset))

    def _store(self, variable: str, offset: int, width: int, value: Operand) -> None:
        if self._guard:
            value = self.computed(SELECT, value, self._load(variable, offset, width), self._guard)
        self._moves.append(ParameterMove(len(self.instructions), variable, offset, width, True))
        target = piece(variable, offset)
        self.instructions.append((MOVE, target, [value], self._places, self._line, 0, ""))

    def _width(self, parameter: str) -> int:
        declared = self.declaration(parameter)
        return max(declared[1].bits // 8, 1) if declared else 8

    def _argument(self, name: str, width: int = 0) -> Operand:
        """The value that a call passes, whether in a register or in a `.param` variable."""
        if self._is_parameter(name):
            return self._load(name, 0, self._width(name))
        return self.value(name, width)

    def _set_result(self, name: str, value: Operand) -> None:
        if self._is_parameter(name):
            self._store(name, 0, self._width(name), value)
        else:
            self.emit(MOVE, name, value)

    def _call(self, _: Form, operands: list[str]) -> None:
        results = elements(operands.pop(0)) if operands[0][0] == "(" else []
        name, arguments = operands[0], elements("".join(operands[1:2]))
        if callee := self._module.functions.get(name):
            self._inline(callee, results, arguments)
            return
        if self._follows_pointers and len(operands) > 2:  # the third is the callee's prototype
            self._call_through(name, results, arguments)
            return
        name = name.removesuffix(self._stack[-1].suffix)
        if name == "__assertfail":
            self.emit(form_of(FAILED_ASSERTION))
        elif EXTERNAL.fullmatch(name):
            self._call_external(name, results, arguments)
        elif name.startswith("%") or len(operands) > 2:
            raise NotUnderstood("it calls through a function pointer")
        else:
            raise NotUnderstood(f"it calls {demangle(name)}, whose code is not here")

    def _call_through(self, pointer: str, results: list[str], arguments: list[str]) -> None:
        done, places, line = f"{self.fresh()}done", self._places, self._line
        for callee in self._module.pointed_to:
            fits = (len(callee.signature), len(callee.results)) == (len(arguments), len(results))
            if fits and not any(each.function is callee for each in self._stack):
                is_callee = self.computed(form_of("setp.eq.u64"), pointer, callee.name)
                self._jump(is_callee, "", otherwise := f"{is_callee}else", places, line)
                self._inline(callee, results, arguments)
                self.emit(JUMP, "", done)
                self.emit(LABEL, "", otherwise)
        self._call_external(OTHER_POINTER, results, [])
        self.emit(LABEL, "", done)

    def _call_external(self, name: str, results: list[str], arguments: list[str]) -> None:
        if name == GRID_SYNC:  # what an analysis of one block needs to know of it
            self.emit(form_of("barrier.sync"), "", 0, 0)
            self.emit(form_of("fence.acq_rel.gpu"))
        op = "own" if name == "malloc" else "opaque" if results else "other"
        form = Form(op, effect=ExternalCall(name), opcode=name)
        value = self.computed(form, *map(self._argument, arguments))
        for result in results:
            self._set_result(result, value)

    def _inline(self, callee: Function, results: list[str], arguments: list[str]) -> None:
        if len(self._stack) > DEEPEST_CALL or any(a.function is callee for a in self._stack):
            raise NotUnderstood(f"it calls {demangle(callee.name)} recursively")
        self._keep_to_budget()
        self.emit(LABEL, "", suffix := f"{self.fresh()}c")
        if callee.name not in self._bodies:
            self._bodies[callee.name] = Body(callee)
            self._variables |= callee.variables
            self._addressed[callee] = _whose_address_is_taken(callee, self._bodies[callee.name])
            self._templates[callee] = self._with_marked_names(callee, self._bodies[callee.name])
        activation = _Activation(callee, self._bodies[callee.name], suffix)
        inputs = list(zip(callee.signature, arguments, strict=False))
        outputs = list(zip(callee.results, results, strict=False))

        # Where both sides have a `.param` variable, the callee simply uses the caller's.
        storage = {
            formal.name: actual
            if formal.space == "param" and self._is_parameter(actual)
            else formal.name + suffix
            for formal, actual in inputs + outputs
        }
        addressed = self._addressed[callee]
        copies = {p.name: _in_memory(p, f"{p.name}{suffix}$copy", "local") for p in addressed}
        self._variables |= {copy.name: copy for copy in copies.values()}

        for formal, actual in inputs:
            if (own := storage[formal.name]) != actual:
                value = self._argument(actual, formal.type.bits * (formal.type.kind == "f"))
                if formal.space == "param":
                    self._store(own, 0, _scalar_width(formal), value)
                else:
                    self.emit(MOVE, own, value)
            if copy := copies.get(formal.name):
                for offset, width in _words(copy):
                    store, value = form_of(f"st.local.b{8 * width}"), self._load(own, offset, width)
                    self.emit(store, "", copy.name, value, offset=offset)
        self._lower_body(activation, storage, copies)
        for formal, actual in outputs:
            own = storage[formal.name]
            if copy := copies.get(formal.name):
                for offset, width in _words(copy):
                    load = form_of(f"ld.local.b{8 * width}")
                    self.emit(load, value := self.fresh(), copy.name, offset=offset)
                    self._store(own, offset, width, value)
            if own != actual:
                in_register = formal.space == "reg"
                value = own if in_register else self._load(own, 0, _scalar_width(formal))
                self._set_result(actual, value)

    def _with_marked_names(self, callee: Function, body: Body) -> list[str]:
        """Each statement's operands, with a mark on every name that an inlined copy must change."""
        names = {p.name: f"{FORMAL}{p.name}{FORMAL}" for p in callee.signature + callee.results}

        def marked(found: re.Match[str]) -> str:
            if (name := found[0]) not in names:
                common = self._variable(name) or name in self._module.functions
                kept = SPECIAL.match(name) or (common and not body.declaration(name))
                names[name] = name if kept else name + SUFFIX
            return names[name]

        return [NAME.sub(marked, operands) for _, operands, *_ in body.statements]

    def _lower_body(
        self, activation: _Activation, storage: dict[str, str], copies: dict[str, Variable]
    ) -> None:
        """`storage` has a name for each parameter, and `copies` a variable for some of them."""
        function, body, suffix = activation
        called_from, call_line = self._places, self._line
        names = storage | {name: copy.name for name, copy in copies.items()}

        def in_registers(name: str) -> bool:
            """Is it a `.param` variable that has no copy in local memory?"""
            declared = body.declaration(name)
            return declared[0] == "param" if declared else name in storage and name not in copies

        statements = []
        for statement, template in zip(body.statements, self._templates[function], strict=True):
            opcode, operands, guard, places, line = statement
            if copies and ".param" in opcode and not any(map(in_registers, NAME.findall(operands))):
                opcode = re.sub(r"\.param(::\w+)?", ".local", opcode)
            operands, guard = template.replace(SUFFIX, suffix), guard and guard + suffix
            if FORMAL in operands:
                operands = _FORMAL.sub(
                    lambda found: names.get(found[1], found[1] + suffix), operands
                )
            statements.append((opcode, operands, guard, places + called_from, line))
        self._stack.append(activation)
        self.lower(statements)
        self._stack.pop()
        self._places, self._line, self._guard = called_from, call_line, ""
        self.emit(LABEL, "", f"$return{suffix}")


def _in_memory(parameter: FormalParameter, name: str, space: str) -> Variable:
    return Variable(name, space, parameter.size, align=parameter.align)


def _scalar_width(parameter: FormalParameter) -> int:
    """The bytes of it that a register can stand for."""
    return max(n for n in (1, 2, 4, 8) if n <= max(parameter.size, 1))


def _whose_address_is_taken(function: Function, body: Body) -> list[FormalParameter]:
    """PTX keeps such a parameter of a device function in local memory."""
    uses = " ".join(s[1] for s in body.statements if not s[0].startswith(USES_BY_VALUE))
    formals = function.signature + function.results
    named = [p for p in formals if p.space == "param" and p.name in uses]
    return [p for p in named if p.name in NAME.findall(uses)]


def _words(variable: Variable) -> list[tuple[int, int]]:
    """The offset and the width of each aligned access that it takes to copy all of it."""
    if variable.size > MOST_INSTRUCTIONS:
        raise NotUnderstood(f"it passes {variable.size:,} bytes in one argument")
    width = math.gcd(8, variable.align, variable.size)
    return [(offset, width) for offset in range(0, variable.size, width)]

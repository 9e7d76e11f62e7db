"""Translating each PTX statement into instructions of the form that `instructions.py` defines."""

import re
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any, ClassVar

from hazardbook.ir.effects import Access, Barrier, CopyGroup, Fence, Phase, WarpOperation
from hazardbook.ir.instructions import (
    CLOCKS,
    PICK,
    SECOND,
    Fields,
    Form,
    NotUnderstood,
    Operand,
    Place,
    Type,
)
from hazardbook.ir.ptx.literals import PREDICATE, constant
from hazardbook.ir.ptx.opcodes import (
    DESCRIPTOR,
    MOVE,
    element_forms,
    form_of,
    pack_form,
    part_form,
    parts_of_copy,
)
from hazardbook.ir.ptx.syntax import Statement

_OPERAND = re.compile(r"\[[^\]]*\]|\{[^}]*\}(?:\|[^,]+)?|\([^)]*\)|[^,]+")
_ADDRESS = re.compile(
    r"\[?([\w$%]+)(?:\+?(-?(?:0x[0-9a-fA-F]{1,16}|[1-9]\d{0,19}|0)))?(?:\]|,|$)", re.ASCII
)
_ELEMENT = re.compile(r"[^\[\]{}(),|]+")
_PLAIN_ADDRESS = r"\[((?!WARP_SZ)[%A-Za-z_][\w$]*)(?:\+(-?[1-9]\d{0,19}))?\]"
_PLAIN_LOAD = re.compile(rf"(%[\w$]+),{_PLAIN_ADDRESS}", re.ASCII)
_PLAIN_STORE = re.compile(rf"{_PLAIN_ADDRESS},(%[\w$]+)", re.ASCII)
_UNUSUAL = re.compile(r"[{|!+\t-\r]").search
_NAMES_A_CLOCK = re.compile("|".join(CLOCKS)).search
_SINK = re.compile(r"_(\$\w+)?")  # with the suffix of an inlined copy
ADD, SELECT = Form("add", opcode="add.s64"), Form("selp", opcode="selp.b64")
NOT = Form("not", PREDICATE, PREDICATE, opcode="not.pred")
LABEL = Form("label")
JUMP, BRANCH = Form("jump", opcode="bra"), Form("branch", opcode="bra")
SWITCH = Form("switch", opcode="brx.idx")
VECTORS = ("v2", "v4", "v8", "b128")  # an access with one of these has several elements
CARRY = "$carry"  # the register for the carry flag
# It matters which threads run these, so a guard on one becomes a branch around it.
UNGUARDED = (
    "activemask",
    "barrier",
    "brx",
    "call",
    "exit",
    "other",
    "phase",
    "ret",
    "trap",
    "warp",
)


def split(operands: str) -> list[str]:
    """A statement's operands. A list in brackets or braces counts as one."""
    return _OPERAND.findall("".join(operands.split()))


def elements(operand: str) -> list[str]:
    """The names and numbers in an operand such as `{a, b}` or `p|q`."""
    return [operand] if operand[1:].isalnum() and operand[0] == "%" else _ELEMENT.findall(operand)


def address(operand: str) -> tuple[Operand, int]:
    """The base and the offset of an operand such as `[%rd1+8]`."""
    if not (found := _ADDRESS.match(operand)):
        raise ValueError(operand)
    return constant(found[1]), int(found[2] or "0", 0)


def vector_elements(form: Form, operand: str) -> list[str]:
    """The data of an access, with an entry for each of its `element_forms`."""
    names = elements(operand)
    if "b128" in form.mode:
        names = [half for name in names for half in _halves(name)]
    if len(names) != len(element_forms(form)):
        raise NotUnderstood(f"it uses {form.opcode} with a register that is a whole vector")
    return names


def _halves(register: str) -> list[str]:
    """The two registers that stand for one of 128 bits."""
    return [register, f"{register}$high"]


def float_width(form: Form) -> int:
    """That of the floats which the instruction expects as operands, or else 0."""
    mixes_types = form.opcode.startswith("slct")
    return form.source.bits if form.source.kind == "f" and not mixes_types else 0


@cache
def _second_result(form: Form) -> Form:
    return form._replace(op="opaque", mode=form.mode | {SECOND})


@cache
def _pick(form: Form) -> Form:
    """Takes one result of an instruction that has several, and varies as that instruction does."""
    op = {"matrix": "own", "atomic": "own"}.get(form.op, form.op)
    return Form(op, form.type, opcode=PICK)


class Lowering:
    """Collects the instructions for statements. Calls and parameters are left to a subclass."""

    _kinds: ClassVar[dict[str, tuple[Form, str, int]]] = {}  # kept by `_kind_of`

    def __init__(self) -> None:
        self.instructions: list[Fields] = []
        self._places: tuple[Place, ...] = ()
        self._line, self._guard = 0, ""
        self._tables: dict[str, list[str]] = {}
        self._handlers: dict[str, Callable[[Form, list[str]], None]] = {
            **dict.fromkeys(("load", "store", "atomic", "matrix"), self._access),
            **dict.fromkeys(("own", "timing", "opaque", "other", "activemask"), self._several),
            **dict.fromkeys(("exit", "trap"), lambda form, _: self.emit(form)),
            "mov128": self._move_128_bits,
            "targets": self._branch_targets,
            "brx": self._switch,
            "barrier": self._barrier,
            "warp": self._warp,
            "phase": self._phase,
            "copy": self._copy,
            "descriptor": lambda form, operands: self._descriptor(form, operands[0]),
        }

    def declaration(self, name: str) -> tuple[str, Type] | None:
        """The space and the type of a register or a call's parameter, in the current function."""
        raise NotImplementedError

    def lower(self, statements: Iterable[Statement]) -> None:
        """Most statements are one instruction with plain operands, and take a short cut here."""
        append, kinds = self.instructions.append, self._kinds
        for opcode, text, guard, places, line in statements:
            if opcode == "label":
                append((LABEL, "", [text], places, line, 0, ""))
                continue
            form, kind, width = kinds.get(opcode) or self._kind_of(opcode)
            if kind == "bra":
                self._jump(guard.replace(" ", ""), text.strip(), "", places, line)
                continue
            bare = "" if guard else text.replace(" ", "")
            is_arithmetic = kind == "arithmetic" or (kind == "move" and not _NAMES_A_CLOCK(bare))
            if is_arithmetic and bare and not _UNUSUAL(bare):
                operands: list[Any] = bare.split(",")
                target = operands.pop(0)
                if bare.count(",%") < len(operands):
                    for n, operand in enumerate(operands):
                        if operand[:1] != "%":
                            operands[n] = constant(operand, width)
                append((form, target, operands, places, line, 0, ""))
                continue
            if kind == "trap" and not guard:
                append((form, "", [], places, line, 0, ""))
                continue
            if kind == "load" and (found := _PLAIN_LOAD.fullmatch(bare)):
                target, base, offset = found.groups("0")
                append((form, target, [base], places, line, int(offset), ""))
                continue
            if kind == "store" and (found := _PLAIN_STORE.fullmatch(bare)):
                base, offset, value = found.groups("0")
                if not value.startswith(CLOCKS):
                    append((form, "", [base, value], places, line, int(offset), ""))
                    continue
            self._places, self._line = places, line
            try:
                self._statement(form, split(text), "".join(guard.split()))
            except (IndexError, ValueError, KeyError):
                raise NotUnderstood(f"line {line} of its PTX has a bad operand") from None

    def _kind_of(self, opcode: str) -> tuple[Form, str, int]:
        """The opcode's form, the short cut that it may take if any, and its floats' width."""
        form, kind = form_of(opcode), ""
        if isinstance(access := form.effect, Access):
            is_plain = access.width and access.space != "param" and form.mode.isdisjoint(VECTORS)
            kind = form.op if is_plain else ""
        elif form.op == "trap":
            kind = "trap"
        elif form.op not in self._handlers and "cc" not in form.mode:
            kind = {"bra": "bra", "mov": "move", "cvt": "move"}.get(form.op, "arithmetic")
        self._kinds[opcode] = form, kind, float_width(form)
        return self._kinds[opcode]

    def emit(self, form: Form, target: str = "", *operands: Operand, offset: int = 0) -> None:
        """Adds an instruction. Where the statement's guard is false, the target keeps its value."""
        guard = self._guard if form.effect else ""
        made = self.fresh() if target and self._guard else target
        self.instructions.append((form, made, [*operands], self._places, self._line, offset, guard))
        if made != target:
            choice: list[Operand] = [made, target, self._guard]
            self.instructions.append((SELECT, target, choice, self._places, self._line, 0, ""))

    def fresh(self) -> str:
        """A new name, for the result of the next instruction."""
        return f"${len(self.instructions)}"

    def computed(self, form: Form, *operands: Operand) -> str:
        """Adds an instruction with no guard, and returns the new register that has its result."""
        target = self.fresh()
        self.instructions.append((form, target, [*operands], self._places, self._line, 0, ""))
        return target

    def value(self, text: str, width: int = 0) -> Operand:
        """The operand for some text. `width` is that of the float which is expected, if one is."""
        if text.startswith(CLOCKS):  # each read is an instruction, unlike one of `%tid`
            bits = 64 if text in ("%clock64", "%globaltimer") else 32
            return self.computed(Form("timing", Type("u", bits), opcode=text))
        if text[0] == "%" and "+" not in text:
            return text
        if text[0] == "!":
            return self.computed(NOT, constant(text[1:]))
        number = constant(text, width)
        if isinstance(number, str) and (text[0] == "[" or "+" in text):
            base, offset = address(text)
            return self.computed(ADD, base, offset) if offset else base
        return number

    def _values(self, operands: list[str], width: int = 0) -> list[Operand]:
        return [self.value(each, width) for operand in operands for each in elements(operand)]

    def _statement(self, form: Form, operands: list[str], guard: str) -> None:
        self._guard = ""
        handler = self._handlers.get(form.op, self._arithmetic)
        if guard and form.op in UNGUARDED:
            self._jump(guard, "", after := self.fresh(), self._places, self._line)
            handler(form, operands)
            self.emit(LABEL, "", after)
        else:
            self._guard = str(self.value(guard)) if guard else ""
            if guard and operands and guard in elements(operands[0]):
                self._guard = self.computed(MOVE, guard)  # one result must not guard the next
            handler(form, operands)

    def _jump(
        self, guard: str, if_true: str, if_false: str, places: tuple[Place, ...], line: int
    ) -> None:
        operands: list[Operand]
        if not guard:
            form, operands = JUMP, [if_true]
        elif guard[0] == "!":
            form, operands = BRANCH, [guard[1:].strip(), if_false, if_true]
        else:
            form, operands = BRANCH, [guard, if_true, if_false]
        self.instructions.append((form, "", operands, places, line, 0, ""))

    def _branch_targets(self, form: Form, labels: list[str]) -> None:
        _, _, (name, *_), *_ = self.instructions[-1]
        self._tables[str(name)] = labels

    def _switch(self, _: Form, operands: list[str]) -> None:
        self.emit(SWITCH, "", self.value(operands[0]), *self._tables[operands[1]])

    def _arithmetic(self, form: Form, operands: list[str]) -> None:
        targets, sources = elements(operands[0]), self._values(operands[1:], float_width(form))
        if form.op == "mov" and not form.mode.isdisjoint(("v2", "v4")):
            raise NotUnderstood(f"it uses the instruction {form.opcode}")
        if form.op == "mov" and len(targets) > 1:
            self._unpack(form.type.bits, targets, self.computed(MOVE, sources[0]))
        elif form.op == "mov" and len(sources) > 1:
            self.emit(pack_form(form.type.bits, len(sources)), targets[0], *sources)
        elif form.op == "setp" and len(targets) == len(sources) == 2 and form.source.kind != "x":
            truth = self.computed(form, *sources)
            self.emit(MOVE, targets[0], truth)
            self.emit(NOT, targets[1], truth)
        else:
            self._with_second_result(form, targets + [CARRY] * ("cc" in form.mode), sources)

    def _with_second_result(self, form: Form, targets: list[str], sources: list[Operand]) -> None:
        """The second is computed first, since the first target may also be a source."""
        second = self.computed(_second_result(form), *sources) if targets[1:] else ""
        self.emit(form, targets[0], *sources)
        if second:
            self.emit(MOVE, targets[1], second)

    def _unpack(self, bits: int, targets: list[str], whole: Operand) -> None:
        for n, target in enumerate(targets):
            self.emit(part_form(bits, len(targets)), target, whole, n)

    def _move_128_bits(self, _: Form, operands: list[str]) -> None:
        targets, sources = (
            names if len(names) > 1 else _halves(names[0]) for names in map(elements, operands)
        )
        values = [self.computed(MOVE, self.value(source)) for source in sources]
        if len(values) == 4:
            values = [self.computed(pack_form(64, 2), *values[n : n + 2]) for n in (0, 2)]
        for n, half in enumerate(values):
            if len(targets) == 4:
                self._unpack(64, targets[2 * n : 2 * n + 2], half)
            else:
                self.emit(MOVE, targets[n], half)

    def _several(self, form: Form, operands: list[str]) -> None:
        """An instruction that the analyses know only by its kind, with any number of results."""
        if isinstance(form.effect, CopyGroup) and "wait_all" in form.mode:
            self.emit(form._replace(effect=CopyGroup("group", waits=False)))
            operands = ["0"]
        gives = form.op != "other" and operands and operands[0][0] != "["
        targets = [t for t in elements(operands[0]) if not t[0].isdigit()] if gives else []
        if not targets:
            self.emit(form._replace(op="other"), "", *self._values(operands))
            return
        if form.opcode[0] == "v" and any("." in operand for operand in operands):
            # A video instruction that selects bytes, as in `a.b0`, becomes another instruction.
            form = form._replace(mode=form.mode | {"selectors"})
            operands = [operand.lstrip("-").partition(".")[0] for operand in operands]
            targets = elements(operands[0])
        sources = self._values(operands[1:], float_width(form))
        if form.opcode.startswith(("addc", "subc", "madc")):
            self._with_second_result(
                form, targets + [CARRY] * ("cc" in form.mode), [*sources, CARRY]
            )
        elif form.opcode.startswith("movmatrix"):  # it gives each lane its own half of a register
            self.emit(form, targets[0], *sources, "%laneid")
        elif operands[0][0] == "{" or len(targets) > 1:
            self._pick_each(form, targets, self.computed(form, *sources))
        else:
            self.emit(form, targets[0], *sources)

    def _pick_each(self, form: Form, targets: list[str], results: str) -> None:
        for n, target in enumerate(targets):
            self.emit(_pick(form), target, results, n)

    def _access(self, form: Form, operands: list[str]) -> None:
        access = form.effect
        assert isinstance(access, Access)
        gives = operands[0][0] != "["
        (base, offset), rest = address(operands[gives]), operands[gives + 1 :]
        if form.op in ("load", "store") and access.width and form.mode.isdisjoint(VECTORS):
            target, stored = (operands[0], []) if gives else ("", [rest[0]])
            if "{" not in "".join([target, *stored]):  # the usual case: one plain register
                values = [self.value(each, float_width(form)) for each in stored]
                return self.emit(form, target, base, *values, offset=offset)
        is_wide_swap = access.update == "cas" and "b128" in form.mode  # which cannot be split
        if form.op == "matrix" or not access.width or is_wide_swap:
            targets = elements(operands[0]) if gives else []
            if is_wide_swap:
                targets, rest = _halves(operands[0]), [*_halves(rest[0]), *_halves(rest[1])]
            values = self._values(rest, float_width(form))
            self.emit(form, results := self.fresh(), base, *values, offset=offset)
            self._pick_each(form, targets, results)
            if "cp_fenceproxy" in form.mode:
                fence = Fence(False, True, "gpu", "tensormap")
                self.emit(Form("other", effect=fence, opcode=form.opcode))
            return
        forms, width = element_forms(form), float_width(form)
        # A cache policy may follow the data.
        data = [rest[n] for n in range(access.writes + (access.update == "cas"))]
        targets = vector_elements(form, operands[0]) if gives else [""] * len(forms)
        vectors = [[self.value(e, width) for e in vector_elements(form, each)] for each in data]
        if gives and len(forms) > 1:  # an element's result must not reach the elements after it
            base = self.computed(MOVE, base) if base in targets else base
            vectors = [[self.computed(MOVE, value) for value in vector] for vector in vectors]
        for n, (element, target, *values) in enumerate(zip(forms, targets, *vectors, strict=True)):
            self.emit(element, target, base, *values, offset=offset + n * element.type.bits // 8)

    def _barrier(self, form: Form, operands: list[str]) -> None:
        assert isinstance(form.effect, Barrier)
        target, vote = "", []
        if form.effect.reduction:
            target, vote, operands = operands[0], [self.value(operands[-1])], operands[1:-1]
        self.emit(form, target, *[*self._values(operands), 0, 0][:2], *vote)

    def _warp(self, form: Form, operands: list[str]) -> None:
        assert isinstance(form.effect, WarpOperation)
        kind = form.effect.kind
        targets = [] if kind == "sync" else elements(operands[0])
        sources = self._values(operands[kind != "sync" :])
        mask = sources.pop() if "sync" in form.mode else self.computed(form_of("activemask.b32"))
        if len(sources) != {"sync": 0, "elect": 0, "shuffle": 3}.get(kind, 1):
            raise ValueError(operands)
        result = self.computed(form, mask, *sources)
        if len(targets) > 1:
            lane = "%laneid"
            if kind == "elect":
                self.emit(form_of("setp.eq.u32"), targets[1], result, lane)
            elif kind == "shuffle":
                in_range = Form("in_range", PREDICATE, mode=form.mode, opcode=form.opcode)
                self.emit(in_range, targets[1], lane, *sources[1:])
            else:
                self.emit(form_of("setp.ne.u32"), targets[1], result, 0)
        if targets:
            self.emit(MOVE, targets[0], result)

    def _phase(self, form: Form, operands: list[str]) -> None:
        assert isinstance(form.effect, Phase)
        target = operands.pop(0) if operands[0][0] != "[" else ""
        where, number = self.value(operands[0]), self.value((*operands, "1")[1])
        counts = (1, number) if "expect_tx" in form.mode else (number, 0)
        self.emit(form, "" if _SINK.fullmatch(target) else target, where, *counts)

    def _copy(self, form: Form, operands: list[str]) -> None:
        write, read, foreign = parts_of_copy(form.opcode)
        assert isinstance(form.effect, Access)
        tensor, completion = "tensor" in form.mode, form.effect.completion
        size = read_size = 0 if tensor else self.value(operands[2])
        barrier = self.value(operands[3 - tensor]) if completion == "phase" else 0
        if completion == "group" and len(operands) > 3 + ("cache_hint" in form.opcode):
            read_size = self.value(operands[3])
            if self.declaration(operands[3].lstrip("!")) == ("reg", PREDICATE):
                read_size = self.computed(SELECT, 0, size, read_size)  # true ignores the source
        if foreign:
            self.emit(Form("other", effect=foreign, opcode=form.opcode))
        for part, operand in ((read, operands[1]), (write, operands[0])):
            if "," in operand:  # a descriptor stands with its coordinates
                self._descriptor(form, operand)
            else:
                base, offset = address(operand)
                self.emit(part, "", base, size, barrier, read_size, offset=offset)

    def _descriptor(self, form: Form, operand: str) -> None:
        base, offset = address(operand)
        coordinates = self._values([operand.partition(",")[2]])
        read = Form("descriptor", effect=DESCRIPTOR, opcode=form.opcode)
        self.emit(read, "", base, *coordinates, offset=offset)

"""Handlers for loads, stores and atomics."""

from dataclasses import replace
from functools import cache

from hazardbook.ir.effects import Access, Fence, Foreign
from hazardbook.ir.instructions import Form, NotUnderstood, Operand, Type
from hazardbook.ir.sass.builder import B32, B64, F32, F64, PREDICATE, form
from hazardbook.ir.sass.constants import SHARED
from hazardbook.ir.sass.context import LoweringContext, SassOperands, by_mnemonic
from hazardbook.ir.sass.stack import slot_of
from hazardbook.ir.sass.syntax import SassOpcode, SassOperand, register_range

SPACES = {"G": "global", "S": "shared", "L": "local"}
SCOPES = {"SM": "cta", "CTA": "cta", "GPU": "gpu", "SYS": "sys"}
HIDDEN_WAIT = Foreign("sm_80's machine code does not show when an mbarrier is waited for")
INTO_OTHER_BLOCKS = Foreign("it writes into other blocks' shared memory")


def address(context: LoweringContext, operand: SassOperand, space: str) -> Operand:
    """The address in an operand such as `[R2.64+0x10]`, without its constant offset."""
    if space == "shared":
        return context.binary("add", narrow_address(context, operand), SHARED)
    if space == "local":
        return narrow_address(context, operand)
    has_a_pair = any(each.suffix == ".64" for each in operand.registers)
    parts = [
        context.join_halves(context.read(each), 0)
        if each.suffix == ".U32" or (has_a_pair and each.name[0] == "U" and not each.suffix)
        else context.read(each, B64)
        for each in operand.registers
    ]
    return context.total(*parts, type=B64)


def narrow_address(context: LoweringContext, operand: SassOperand) -> Operand:
    scaled = (
        context.binary("mul", context.read(each), int(each.suffix[2:] or 1))
        for each in operand.registers
    )
    return context.total(*scaled)


@cache
def _elements(opcode: SassOpcode) -> tuple[Type, int]:
    """The type and the number of the elements accessed. For a vector the type is a guess."""
    word = opcode.modifier("U8 S8 U16 S16 S32 64 S64 U64 F32 F64 128 256", "32")
    if word in ("128", "256"):
        by_words = opcode.name[-1] == "S"
        return B32 if by_words else B64, int(word) // (32 if by_words else 64)
    if word[0].isdigit():
        return Type("u" if opcode.name[:3] in ("ATO", "RED") else "b", int(word)), 1
    return {"F32": F32, "F64": F64}.get(word, Type(word[0].lower(), int(word[1:]))), 1


@cache
def _form(opcode: SassOpcode, released: bool = False) -> Form:
    name, type = opcode.name, _elements(opcode)[0]
    space = SPACES.get(name[-1], "generic")
    op = "load" if name[0] == "L" else "store" if name[0] == "S" else "atomic"
    update = opcode.modifier("AND CAS DEC EXCH INC MAX MIN OR XOR", "ADD").lower() * (
        op == "atomic"
    )
    scope = SCOPES[opcode.modifier("SM CTA GPU SYS", "CTA" if space == "shared" else "GPU")]
    order = "relaxed" if update or "STRONG" in opcode else "weak"
    cache = "l1" if order == "weak" or (scope == "cta" and op == "load") else "l2"
    access = Access(
        reads=op != "store",
        writes=op != "load",
        space=space,
        width=type.bits // 8,
        order="release" if released else order,
        scope=scope,
        cache="non-coherent" if "CONSTANT" in opcode else cache,
        update="add" if "POPC" in opcode else update,
    )
    return Form(op, type, type, effect=access)


def _form_of_write(context: LoweringContext, opcode: SassOpcode) -> Form:
    """Recognises a release, which in machine code is a fence followed by a strong write.

    In shared memory no write is marked as strong, so none is recognised there.
    """
    plain, fence = _form(opcode), context.last_effect
    assert isinstance(plain.effect, Access)
    fenced = isinstance(fence, Fence) and fence.releases and fence.proxy == "generic"
    context.last_effect = plain.effect
    if not (fenced and isinstance(fence, Fence)):
        return plain
    wide_enough = fence.scope != "cta" or plain.effect.scope == "cta"
    return _form(opcode, released=wide_enough and plain.effect.strong and not fence.acquires)


def guard_of(context: LoweringContext, *conditions: SassOperand) -> str:
    """The predicate under which an access happens, or "" if it always does."""
    guard = context.guard
    for condition in conditions:
        guard = context.binary("and", guard, context.read(condition), PREDICATE)
    return "" if guard == 1 else context.emit(form("mov"), guard) if guard == 0 else str(guard)


def _data_registers(opcode: SassOpcode, first: SassOperands) -> list[SassOperand]:
    """The first register of each element. A 256-bit access names two ranges of registers."""
    type, count = _elements(opcode)
    step = max(type.bits // 32, 1)
    names = [
        name for t in first for name in register_range(t.name, count * step // len(first))[::step]
    ]
    return [SassOperand("register", name) for name in names]


def _split_at_address(operands: SassOperands) -> tuple[SassOperands, SassOperand, SassOperands]:
    at = next(n for n, operand in enumerate(operands) if operand.kind == "address")
    return operands[:at], operands[at], operands[at + 1 :]


def _frame_words(opcode: SassOpcode, where: SassOperand, data: SassOperand) -> dict[int, str]:
    """For an access to local memory: the offset of each whole word, and its register."""
    type, count = _elements(opcode)
    if opcode.name[-1] != "L" or type.bits < 32:
        return {}
    names = register_range(data.name, type.bits * count // 32)
    return {where.number + 4 * n: register for n, register in enumerate(names)}


def _spill_register(context: LoweringContext, offset: int) -> str:
    """The register that stands for a word of the frame."""
    return f"{context.function.index} at {offset}"


def load(context: LoweringContext, opcode: SassOpcode, operands: SassOperands) -> None:
    before, where, after = _split_at_address(operands)
    if words := _frame_words(opcode, where, before[0]):
        if slot_of(where) is not None and words.keys() <= context.stack_arguments.keys():
            for offset, register in words.items():
                context.put(register, context.stack_arguments[offset])
            return
        if context.offset in context.spills:
            for offset, register in words.items():
                context.put(register, context.get(_spill_register(context, offset)))
            return
    how = _form(opcode)
    assert isinstance(how.effect, Access)
    base = address(context, where, how.effect.space)
    guard = guard_of(context, *(operand for operand in after if operand.kind == "predicate"))
    for n, result in enumerate(
        _data_registers(opcode, tuple(t for t in before if t.kind == "register"))
    ):
        value = context.emit(how, base, offset=where.number + n * how.effect.width, guard=guard)
        context.write(result, value, how.type)


def store(context: LoweringContext, opcode: SassOpcode, operands: SassOperands) -> None:
    _, where, data = _split_at_address(operands)
    words = _frame_words(opcode, where, data[0])
    if words and slot_of(where) is not None and context.guard == 1:
        context.stacked |= {offset: context.get(register) for offset, register in words.items()}
    elif opcode.name == "STL":
        context.stacked = {}  # it may overwrite any of them
    if words and context.offset in context.spills:
        for offset, register in words.items():
            context.put(_spill_register(context, offset), context.get(register))
        return
    how = _form_of_write(context, opcode)
    assert isinstance(how.effect, Access)
    base, guard = address(context, where, how.effect.space), guard_of(context)
    for n, source in enumerate(
        _data_registers(opcode, tuple(t for t in data if t.kind == "register"))
    ):
        offset = where.number + n * how.effect.width
        context.emit_void(how, base, context.read(source, how.type), offset=offset, guard=guard)


def atomic(context: LoweringContext, opcode: SassOpcode, operands: SassOperands) -> None:
    if "ARRIVE" in opcode:
        return context.emit_effect(HIDDEN_WAIT)
    results, where, data = _split_at_address(operands)
    how = _form_of_write(context, opcode)
    assert isinstance(how.effect, Access)
    given = [context.read(operand, how.type) for operand in data] or [1]
    value: Operand
    if "CAST" in opcode:
        value = _emulated_atomic(context, opcode, how, given[0])
    else:
        base = address(context, where, how.effect.space)
        value = context.emit(how, base, *given, offset=where.number, guard=guard_of(context))
    for result in results:  # a predicate says that it succeeded
        context.write(result, *((1, B32) if result.kind == "predicate" else (value, how.type)))


def _emulated_atomic(context: LoweringContext, opcode: SassOpcode, how: Form, old: Operand) -> int:
    """An atomic that the hardware lacks is compiled as a loop: load, compute, compare and swap.

    The load is rewritten as the atomic, and the swap is taken to succeed the first time.
    """
    step = context.definition(old)
    if not (step and isinstance(how.effect, Access) and step.form.op == "load"):
        raise NotUnderstood(f"it uses {opcode.text} in a way that is not known")
    update = Form("atomic", Type("x", how.type.bits), effect=replace(how.effect, update="add"))
    context.redefine(step.target, update, step.operands[0], "%0")
    return 1


def which_space(context: LoweringContext, opcode: SassOpcode, operands: SassOperands) -> None:
    where = context.total(address(context, operands[-1], "generic"), operands[-1].number, type=B64)
    space = SPACES.get(opcode.modifiers[-1], "shared")
    context.write(operands[0], context.compute(form("isspacep", PREDICATE, B64, space), where))


def matrix(context: LoweringContext, opcode: SassOpcode, operands: SassOperands) -> None:
    results, where, data = _split_at_address(operands)
    count, loads = int(opcode.modifier("2 4", "1")), opcode.name == "LDSM"
    how = Form("matrix", effect=Access(loads, not loads, "shared", 16, rows=8 * count))
    given = [context.get(name) for operand in data for name in register_range(operand.name, count)]
    base = address(context, where, "shared")
    whole = context.emit(how, base, *given, offset=where.number, guard=guard_of(context))
    for name in (name for operand in results for name in register_range(operand.name, count)):
        context.put(name, context.emit(form("own"), whole))


def texture(context: LoweringContext, _: SassOpcode, operands: SassOperands) -> None:
    """The second result operand gets the first two channels, and the first gets the rest."""
    second, first, *sources = (operand for operand in operands if operand.kind == "register")
    channels = operands[-1].number.bit_count() if operands[-1].kind == "number" else 4
    value = context.emit(form("opaque"), *map(context.read, sources))
    for name in register_range(first.name, min(channels, 2)) + register_range(
        second.name, max(channels - 2, 0)
    ):
        context.put(name, value)


HANDLERS = by_mnemonic(
    {
        "LD LDG LDS LDL": load,
        "ST STG STS STL": store,
        "ATOM ATOMG ATOMS RED REDG": atomic,
        "QSPC": which_space,
        "LDSM STSM": matrix,
        "TEX TLD TLD4 TXD": texture,
    }
)

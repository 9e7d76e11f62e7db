"""Handlers for moves, integer arithmetic, bit operations, comparisons and selects."""

import re
from functools import cache, partial, reduce
from itertools import dropwhile, permutations

from hazardbook.ir.instructions import Operand, Type
from hazardbook.ir.sass.builder import B32, B64, F32, F64, PREDICATE, S32, S64, U32, U64, form
from hazardbook.ir.sass.constants import SHARED
from hazardbook.ir.sass.context import LoweringContext, SassOperands, by_mnemonic
from hazardbook.ir.sass.fallback import lower_unknown
from hazardbook.ir.sass.syntax import SassOpcode, SassOperand, register_range

SPECIAL = {
    **{
        f"SR_{name.upper()}.{a.upper()}": f"%{name}.{a}" for name in ("tid", "ctaid") for a in "xyz"
    },
    **{f"SR_{how.upper()}MASK": f"%lanemask_{how}" for how in ("eq", "lt", "le", "gt", "ge")},
    "SR_LANEID": "%laneid",
}
SIGNED_BYTES = {0x8880: Type("s", 8), 0x9910: Type("s", 16)}  # PRMT's ways to extend a sign
MAP_TO_BLOCK = 0x654  # PRMT's way to put a block's rank on top of a shared address


def split_operands(operands: SassOperands) -> tuple[SassOperands, SassOperands, SassOperands]:
    """The operands after the result: predicates written, numbers read, and predicates read."""
    numbers = [n for n, operand in enumerate(operands) if n and operand.kind != "predicate"]
    return (
        operands[1 : numbers[0]],
        operands[numbers[0] : numbers[-1] + 1],
        operands[numbers[-1] + 1 :],
    )


@cache
def integer_type(opcode: SassOpcode) -> Type:
    word = opcode.modifier("U32 S32 U64 S64 64", "S32")
    return B64 if word == "64" else Type(word[0].lower(), int(word[1:]))


def move(context: LoweringContext, opcode: SassOpcode, operands: SassOperands) -> None:
    type = B64 if "64" in opcode else B32
    context.write(operands[0], context.read(operands[1], type), type)


def to_uniform(context: LoweringContext, _: SassOpcode, operands: SassOperands) -> None:
    """R2UR. Its predicate says whether the lanes' values differ, and is taken to be false."""
    *differs, result, source = operands
    context.write(result, context.read(source))
    for predicate in differs:
        context.write(predicate, 0)


def load_constant(context: LoweringContext, opcode: SassOpcode, operands: SassOperands) -> None:
    word = opcode.modifier("U8 S8 U16 S16 64 128", "32")
    if word[0] in "US":
        context.write(
            operands[0], context.constant(operands[1], Type(word[0].lower(), int(word[1:])))
        )
    elif word == "32":
        context.write(operands[0], context.constant(operands[1], B32))
    else:
        pairs = register_range(operands[0].name, int(word) // 32)[::2]
        values = [context.constant(operands[1], B64, 8 * n) for n in range(len(pairs))]
        for name, value in zip(pairs, values, strict=True):
            context.write(SassOperand("register", name), value, B64)


def special_register(context: LoweringContext, opcode: SassOpcode, operands: SassOperands) -> None:
    name = operands[1].name
    value: Operand
    if name in SPECIAL:
        value = SPECIAL[name]
    elif name == "SR_CgaCtaId":
        value = "%cluster_ctarank" if context.uses("UCGABAR_WAIT") else 0
    elif name == "SR_SWINHI":
        value = context.constants.window(SHARED)
    elif name == "SR_VIRTID":
        value = context.binary("shl", "%warpid", 8)
    elif name in ("SRZ", "SR_SWINLO"):
        value = 0
    else:
        op = "timing" if re.search("CLOCK|TIMER", name) else "own" if "_PM" in name else "opaque"
        value = context.emit(form(op))
    context.write(operands[0], value, B64 if opcode.name == "CS2R" and "32" not in opcode else B32)


def _sum(
    context: LoweringContext,
    operands: SassOperands,
    addends: list[tuple[Operand, str]],
    type: Type = B32,
) -> None:
    """Writes the sum of signed addends and carries. The first predicate gets the carry out."""
    carries_out, _, carries_in = split_operands(operands)
    carried = [context.read(operand) for operand in carries_in]
    signed = [
        context.negated(a, type) if sign == "-" else context.inverted(a, type) if sign else a
        for a, sign in addends
    ]
    total = context.total(*signed, *carried, type=type)
    for n, predicate in enumerate(operand for operand in carries_out if operand.name[-1] != "T"):
        parts = [context.inverted(a, type) if sign else a for a, sign in addends] + carried
        parts += [1 for _, sign in addends if sign == "-"]
        carry = form("carry" if type.bits == 32 else "opaque", U32)
        context.write(predicate, 0 if n else context.compute(carry, *(p for p in parts if p != 0)))
    context.write(operands[0], total, type)


def add(context: LoweringContext, opcode: SassOpcode, operands: SassOperands) -> None:
    if "S16x2" in opcode or "16x2" in opcode:
        return lower_unknown(context, opcode, operands)
    type = B64 if "64" in opcode else B32
    addends = [
        (context.read_plain(operand, type), operand.sign) for operand in split_operands(operands)[1]
    ]
    for (own, sign), (other, same) in permutations(addends, 2):
        step = context.definition(other)
        if step and step.form.op == "warp" and own in step.operands[1:2] and sign == same != "~":
            # A sum of three may hide the last step of a reduction across the warp.
            addends.remove((other, sign))
            addends[addends.index((own, sign))] = context.binary("add", own, other, type), sign
            break
    _sum(context, operands, addends, type)


def multiply(context: LoweringContext, opcode: SassOpcode, operands: SassOperands) -> None:
    carries, (a, b, c), carried = split_operands(operands)
    if "WIDE" not in opcode and "HI" not in opcode:
        product = context.binary("mul", context.read(a), context.read(b))
        return _sum(context, operands, [(product, ""), (context.read_plain(c), c.sign)])
    narrow, wide = (U32, U64) if "U32" in opcode else (S32, S64)
    factors, addend = (context.read(a), context.read(b)), context.read(c, B64)
    product = 0 if 0 in factors else context.compute(form("mul", wide, narrow, "wide"), *factors)
    total = context.total(product, addend, *map(context.read, carried), type=B64)
    for predicate in carries:
        context.write(predicate, context.compare("lt", total, addend, U64))
    if "WIDE" in opcode:
        context.write(operands[0], total, B64)
    elif addend == 0 and not carried:
        context.write(operands[0], context.compute(form("mul", narrow, mode="hi"), *factors))
    else:
        context.write(operands[0], context.half(total, 1))


def _upper_of_shifted(
    context: LoweringContext, low: Operand, high: Operand, by: Operand
) -> Operand:
    if low == 0:
        return context.binary("shl", high, by)
    if high == 0 and isinstance(by, int) and 0 < by <= 32:
        return context.binary("shr", low, 32 - by, U32)
    return context.half(context.binary("shl", context.join_halves(low, high), by, B64), 1)


def shift_and_add(context: LoweringContext, opcode: SassOpcode, operands: SassOperands) -> None:
    a, b, *high, by = split_operands(operands)[1]
    low = context.read_plain(a)
    if "SX32" in opcode:
        shifted = context.binary("shr", low, min(32 - by.number, 31), S32)
    elif "HI" in opcode:
        shifted = _upper_of_shifted(context, low, context.read_plain(high[0]), by.number)
    elif low == "%cluster_ctarank" and by.number == 24:
        shifted = 0  # this forms the address of the block's own shared memory
    else:
        shifted = context.binary("shl", low, by.number)
    _sum(context, operands, [(shifted, a.sign), (context.read_plain(b), b.sign)])


def shift(context: LoweringContext, opcode: SassOpcode, operands: SassOperands) -> None:
    (low, by, high), type = map(context.read, operands[1:]), integer_type(opcode)
    if "W" in opcode:
        by = context.binary("and", by, type.bits - 1)
    if "L" in opcode:
        upper = "HI" in opcode
        value = (
            _upper_of_shifted(context, low, high, by) if upper else context.binary("shl", low, by)
        )
    elif "HI" in opcode:
        value = context.binary("shr", high, by, type._replace(bits=32))
    elif high == 0:
        value = context.binary("shr", low, by, U32)
    else:
        value = context.half(
            context.binary("shr", context.join_halves(low, high), by, type._replace(bits=64)), 0
        )
    context.write(operands[0], value)


def bitwise(context: LoweringContext, _: SassOpcode, operands: SassOperands) -> None:
    *nonzero, result, a, b, c, table, anyway = operands
    value = context.logic(table.number, [context.read(a), context.read(b), context.read(c)])
    for predicate in nonzero:
        truth = context.binary(
            "or", context.compare("ne", value, 0), context.read(anyway), PREDICATE
        )
        context.write(predicate, truth)
    context.write(result, value)


def predicate_logic(context: LoweringContext, _: SassOpcode, operands: SassOperands) -> None:
    """PLOP3. An input may also be a register, which stands for its sign bit."""
    inputs = [
        context.read(operand)
        if operand.kind == "predicate"
        else context.compare("lt", context.read(operand), 0, S32)
        for operand in operands[2:5]
    ]
    for result, table in zip(operands[:2], operands[5:], strict=True):
        if result.name[-1] != "T":
            context.write(result, context.logic(table.number, inputs, PREDICATE))


def compare(context: LoweringContext, opcode: SassOpcode, operands: SassOperands) -> None:
    how, type = opcode.modifiers[0].lower(), {"F": F32, "D": F64}.get(opcode.name[0])
    if how in ("min", "max", "f", "t"):
        return lower_unknown(context, opcode, operands)
    type = type or integer_type(opcode)
    a, b, other = (
        context.read(operands[2], type),
        context.read(operands[3], type),
        context.read(operands[4]),
    )
    if "EX" in opcode:
        truth = _compare_upper_halves(context, how, a, b, context.read(operands[5]), type)
    else:
        context.compared[truth := context.compare(how, a, b, type)] = a, b
    join = opcode.modifier("AND OR XOR").lower()
    context.write(operands[0], context.binary(join, truth, other, PREDICATE))
    if operands[1].name[-1] != "T":
        context.write(operands[1], context.binary(join, context.inverted(truth), other, PREDICATE))


def _compare_upper_halves(
    context: LoweringContext, how: str, a: Operand, b: Operand, of_the_lower: Operand, type: Type
) -> Operand:
    if isinstance(of_the_lower, str) and (lower := context.compared.get(of_the_lower)):
        wholes = context.join_halves(lower[0], a), context.join_halves(lower[1], b)
        return context.compare(how, *wholes, type._replace(bits=64))
    return context.select(
        of_the_lower, context.compare(how, a, b, type), context.compare("eq", a, b)
    )


def select(context: LoweringContext, opcode: SassOpcode, operands: SassOperands) -> None:
    type = B64 if "64" in opcode else F32 if opcode.name == "FSEL" else B32
    a, b = context.read(operands[1], type), context.read(operands[2], type)
    context.write(operands[0], context.select(a, b, context.read(operands[3])), type)


def min_or_max(context: LoweringContext, opcode: SassOpcode, operands: SassOperands) -> None:
    operands = tuple(dropwhile(lambda operand: operand.name in ("PT", "UPT"), operands))
    if operands[0].kind == "predicate":
        raise ValueError(operands)
    written, numbers, read = split_operands(operands)
    if any(operand.name[-1] != "T" for operand in written) or opcode.modifier("RELU S16x2 U16x2"):
        return lower_unknown(context, opcode, operands)
    type = F32 if opcode.name[0] == "F" else integer_type(opcode)
    values = [context.read(operand, type) for operand in numbers]
    if opcode.name == "VIADDMNMX":
        values[:2] = [context.total(*values[:2])]
    least, most = (
        reduce(lambda a, b, op=op: context.compute(form(op, type), a, b), values)  # type: ignore[misc]
        for op in ("min", "max")
    )
    context.write(operands[0], context.select(least, most, context.read(read[0])), type)


def permute(context: LoweringContext, opcode: SassOpcode, operands: SassOperands) -> None:
    a, how, b = map(context.read, operands[1:])
    if opcode.modifiers or (isinstance(how, int) and how & 0x8888 and how not in SIGNED_BYTES):
        return lower_unknown(context, opcode, operands)
    if how == MAP_TO_BLOCK and context.uses("UCGABAR_WAIT"):
        value = context.compute(form("mapa"), b, a)
    elif isinstance(how, int) and how in SIGNED_BYTES:
        value = context.compute(form("cvt", S32, SIGNED_BYTES[how]), a)
    else:
        value = context.compute(form("prmt", mode="b32"), a, b, how)
    context.write(operands[0], value)


def bit_operation(context: LoweringContext, opcode: SassOpcode, operands: SassOperands) -> None:
    values, type = (
        [context.read(operand) for operand in split_operands(operands)[1]],
        integer_type(opcode),
    )
    value: Operand
    match opcode.name:
        case "SGXT":
            value = context.compute(form("bfe", type), values[0], 0, values[1])
        case "BMSK":
            ones = context.binary("sub", context.binary("shl", 1, values[1]), 1)
            value = context.binary("shl", ones, values[0])
        case "FLO":
            value = context.compute(
                form("bfind", type, mode="shiftamt" * ("SH" in opcode)), *values
            )
        case name:
            value = context.compute(form(name.removeprefix("I").lower(), type), *values)
    context.write(operands[0], value)


def _predicates(opcode: SassOpcode, operands: SassOperands) -> list[tuple[int, str]]:
    """The predicates that the mask selects, each with its bit in the register."""
    byte = opcode.modifier("B1 B2 B3") or next((t.suffix for t in operands if t.suffix), "0")
    bank = "UP" if opcode.name[0] == "U" else "P"
    return [(n + 8 * int(byte[-1]), f"{bank}{n}") for n in range(7) if operands[-1].number >> n & 1]


def pack_predicates(context: LoweringContext, opcode: SassOpcode, operands: SassOperands) -> None:
    named = _predicates(opcode, operands)
    rest = context.binary("and", context.read(operands[-2]), ~sum(1 << bit for bit, _ in named))
    bits = (context.select(1 << bit, 0, context.get(name)) for bit, name in named)
    context.write(operands[0], reduce(partial(context.binary, "or"), bits, rest))


def unpack_predicates(context: LoweringContext, opcode: SassOpcode, operands: SassOperands) -> None:
    packed = context.read(operands[-2])
    for bit, name in _predicates(opcode, operands):
        context.put(name, context.compare("ne", context.binary("and", packed, 1 << bit), 0))


HANDLERS = by_mnemonic(
    {
        "MOV": move,
        "R2UR": to_uniform,
        "LDC": load_constant,
        "S2R CS2R": special_register,
        "IADD IADD3 VIADD": add,
        "IMAD": multiply,
        "LEA": shift_and_add,
        "SHF": shift,
        "LOP3": bitwise,
        "PLOP3": predicate_logic,
        "ISETP FSETP DSETP": compare,
        "SEL FSEL": select,
        "IMNMX VIMNMX VIMNMX3 VIADDMNMX FMNMX FMNMX3": min_or_max,
        "PRMT": permute,
        "IABS POPC BREV FLO SGXT BMSK": bit_operation,
        "P2R UP2UR": pack_predicates,
        "R2P UR2UP": unpack_predicates,
    }
)

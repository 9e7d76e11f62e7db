"""Handlers for barriers, fences, mbarriers and the waits for asynchronous copies."""

from itertools import islice

from hazardbook.ir.effects import (
    AwaitPredecessor,
    Barrier,
    CopyGroup,
    Fence,
    Foreign,
    LaunchDependents,
    Phase,
    TensorRead,
)
from hazardbook.ir.instructions import Form, NotUnderstood, Operand
from hazardbook.ir.sass.builder import B32, B64, U32
from hazardbook.ir.sass.context import LoweringContext, SassOperands, by_mnemonic
from hazardbook.ir.sass.memory import HIDDEN_WAIT, INTO_OTHER_BLOCKS, SCOPES, narrow_address
from hazardbook.ir.sass.syntax import INSTRUCTION_BYTES, SassOpcode, SassOperand

MOST_ARRIVALS = 2**20  # an mbarrier counts up to it
REDUCED = "the last barrier's result"


def barrier(context: LoweringContext, opcode: SassOpcode, operands: SassOperands) -> None:
    numbers = [operand for operand in operands if operand.kind != "predicate"]
    name, count = [*map(context.read, numbers), 0][:2]
    if len(numbers) == 2 and numbers[0].kind == "register" and numbers[0] == numbers[1]:
        count = context.binary("shr", count, 16, U32)  # one register holds both
        name = context.binary("and", name, 15)
    reduction = opcode.modifier("AND OR POPC").lower()
    aligned = context.offset not in context.function.explicit_syncs
    how = Form("barrier", B32, effect=Barrier(True, "ARV" not in opcode, aligned, False, reduction))
    context.last_effect = how.effect
    if reduction:
        context.put(REDUCED, context.emit(how, name, count, context.read(operands[-1])))
    else:
        context.emit_void(how, name, count)


def barrier_result(context: LoweringContext, _: SassOpcode, operands: SassOperands) -> None:
    for result in operands:
        context.write(result, context.get(REDUCED))


def cluster_barrier(context: LoweringContext, opcode: SassOpcode, _: SassOperands) -> None:
    """An arrival releases only if a MEMBAR comes before it."""
    waits, last = opcode.name.endswith("WAIT"), context.last_effect
    relaxed = not (waits or (isinstance(last, Fence) and last.releases and last.proxy == "generic"))
    if relaxed:  # fence.mbarrier_init leaves no instruction, so it is taken to have been here
        context.emit_effect(Fence(False, True, "cluster", limited_to="init"))
    context.last_effect = effect = Barrier(not waits, waits, False, cluster=True, relaxed=relaxed)
    context.emit_void(Form("barrier", effect=effect), 0, 0)


def fence(context: LoweringContext, opcode: SassOpcode, _: SassOperands) -> None:
    """MEMBAR. Beyond the block it only releases, since CCTL.IVALL does the acquiring."""
    scope = SCOPES[opcode.modifier("CTA SM GPU SYS", "GPU")]
    if scope != "cta" and context.uses("UTMACCTL"):
        context.emit_effect(Fence(False, True, scope, "tensormap"))
    context.emit_effect(Fence(scope == "cta", True, scope))


def cache_control(context: LoweringContext, opcode: SassOpcode, _: SassOperands) -> None:
    if "IVALL" in opcode:
        context.emit_effect(Fence(True, False, "gpu"))


def proxy_fence(context: LoweringContext, opcode: SassOpcode, _: SassOperands) -> None:
    """FENCE. A proxy fence for all spaces looks the same as one for the cluster's shared memory."""
    if "ASYNC" in opcode and "T" not in opcode:
        last = context.last_effect
        follows_a_block_fence = isinstance(last, Fence) and last.scope == "cta"
        limit = "global" if "G" in opcode else "shared" if follows_a_block_fence else ""
        context.emit_effect(Fence(True, True, "gpu", "async", limit))


def commit(context: LoweringContext, opcode: SassOpcode, _: SassOperands) -> None:
    context.emit_effect(CopyGroup("group" if opcode.name == "LDGDEPBAR" else "bulk", waits=False))


def await_copies(context: LoweringContext, opcode: SassOpcode, operands: SassOperands) -> None:
    """DEPBAR does not say which kind of copy it waits for, so it waits for each that is used."""
    for completion, commits in (("group", "LDGDEPBAR"), ("bulk", "UTMACMDFLUSH")):
        if "LE" in opcode and context.uses(commits):
            sources_only = completion == "bulk" and not _is_followed_by_an_acquire(context)
            context.emit_effect(CopyGroup(completion, True, sources_only), operands[1].number)


def _is_followed_by_an_acquire(context: LoweringContext) -> bool:
    """A wait for a bulk store's writes has a CCTL.IVALL of its own, and a `.read` wait has none."""
    statements = context.disassembly.statements(context.function)
    for _, opcode, _ in islice(statements, context.offset // INSTRUCTION_BYTES + 1, None):
        if opcode.name in ("CCTL", "MEMBAR", "BAR", "BRA", "EXIT", "RET"):
            return "IVALL" in opcode
    return False


def _phase(
    context: LoweringContext, action: str, where: SassOperand, count: Operand, size: Operand = 0
) -> str:
    address = context.total(narrow_address(context, where), where.number)
    return context.emit(Form("phase", effect=Phase(action)), address, count, size)


def mbarrier(context: LoweringContext, opcode: SassOpcode, operands: SassOperands) -> None:
    """SYNCS. The top bit of the token that an arrival returns is the parity of its phase."""
    if "CCTL" in opcode or "A0T1" in opcode:
        return
    result, where, given = operands
    number = context.read(given)
    if "EXCH" in opcode:
        count = context.binary("sub", MOST_ARRIVALS, context.binary("shr", number, 1, U32))
        _phase(context, "init", where, context.binary("and", count, MOST_ARRIVALS - 1))
    elif "PHASECHK" in opcode:
        context.write(
            result, _phase(context, "parity", where, context.binary("shr", number, 31, U32))
        )
    elif "A0TX" in opcode:
        context.emit_effect(Foreign("it counts an mbarrier's bytes by hand"))
    elif "A0TR" in opcode:
        _phase(context, "expect", where, 1, number)
    elif "ARRIVE" in opcode:
        counts = (number, 0) if "ART0" in opcode else (1, 0 if "A1T0" in opcode else number)
        token = _phase(context, "drop" if "OPTOUT" in opcode else "arrive", where, *counts)
        context.write(result, context.binary("shl", token, 63, B64), B64)
    else:
        raise NotUnderstood(f"it uses the instruction {opcode.text}")


def arrive_after_copies(
    context: LoweringContext, opcode: SassOpcode, operands: SassOperands
) -> None:
    if context.disassembly.sm < 90:
        return context.emit_effect(HIDDEN_WAIT)
    _phase(context, "count" if "ARVCNT" in opcode else "attach", operands[0], 1)


def warp_group(context: LoweringContext, opcode: SassOpcode, _: SassOperands) -> None:
    if "ARRIVE" in opcode:
        context.emit_effect(TensorRead())


HANDLERS = by_mnemonic(
    {
        "BAR": barrier,
        "B2R": barrier_result,
        "UCGABAR_ARV UCGABAR_WAIT": cluster_barrier,
        "MEMBAR": fence,
        "CCTL": cache_control,
        "FENCE": proxy_fence,
        "LDGDEPBAR UTMACMDFLUSH": commit,
        "DEPBAR": await_copies,
        "SYNCS": mbarrier,
        "ARRIVES": arrive_after_copies,
        "WARPGROUP": warp_group,
        "ACQBULK": lambda context, *_: context.emit_effect(AwaitPredecessor()),
        "PREEXIT": lambda context, *_: context.emit_effect(LaunchDependents()),
        "STAS REDAS": lambda context, *_: context.emit_effect(INTO_OTHER_BLOCKS),
    }
)

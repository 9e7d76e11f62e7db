"""The arguments and results of inlined calls, kept in registers.

PTX passes them through `.param` variables. Here each piece of such a variable is a register, so
that an analysis sees straight through a call. One side may store a word of which the other side
loads two halves, so the pieces are settled only when the whole kernel has been lowered.
"""

from collections import defaultdict
from collections.abc import Iterator
from itertools import chain, count
from typing import NamedTuple

from hazardbook.ir.instructions import Fields, Instruction, Operand
from hazardbook.ir.ptx.opcodes import MOVE, pack_form, part_form


class ParameterMove(NamedTuple):
    """A `mov` that stands for a load or a store of some bytes of a `.param` variable."""

    position: int  # among the kernel's instructions
    variable: str
    offset: int
    width: int
    stores: bool


def piece(variable: str, offset: int) -> str:
    """The name of the register that holds a variable's bytes from this offset on."""
    return f"{variable}$at{offset}"


def with_matching_pieces(instructions: list[Fields], moves: list[ParameterMove]) -> list[Fields]:
    """Splits each move that covers several pieces of its variable."""
    cuts: defaultdict[str, set[int]] = defaultdict(set)
    for _, variable, offset, width, _ in moves:
        # Halving a misaligned move does not give the same pieces as halving its neighbours does.
        bounds = range(offset, offset + width + 1, 1 if offset % width else width)
        cuts[variable].update(bounds)
    names = (f"$piece{n}" for n in count())

    replaced = {}
    for move in moves:
        if not cuts[move.variable].isdisjoint(range(move.offset + 1, move.offset + move.width)):
            step = Instruction(*instructions[move.position])
            value = step.operands[0] if move.stores else step.target
            replaced[move.position] = list(_split(move, value, step, cuts[move.variable], names))
    if not replaced:
        return instructions
    return list(chain.from_iterable(replaced.get(n, [s]) for n, s in enumerate(instructions)))


def _split(
    move: ParameterMove, value: Operand, like: Instruction, cuts: set[int], names: Iterator[str]
) -> Iterator[Instruction]:
    """Halves a move until each part covers one piece. `value` is what it stores or loads into."""
    _, variable, offset, width, stores = move
    if cuts.isdisjoint(range(offset + 1, offset + width)):
        register = piece(variable, offset)
        target, source = (register, value) if stores else (str(value), register)
        yield like._replace(form=MOVE, target=target, operands=[source])
        return
    halves: list[Operand] = [next(names), next(names)]
    for n, half in enumerate(halves):
        if stores:
            yield like._replace(form=part_form(8 * width, 2), target=str(half), operands=[value, n])
        part = move._replace(offset=offset + n * width // 2, width=width // 2)
        yield from _split(part, half, like, cuts, names)
    if not stores:
        yield like._replace(form=pack_form(8 * width, 2), target=str(value), operands=halves)

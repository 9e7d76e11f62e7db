"""The value of each PTX instruction, computed with NumPy for many threads at once.

`operation` gives the function for an instruction, and `bits.py` says how a register is held. To add
an instruction, list its opcode in `ir/ptx/opcodes.py` and its operand count in `dispatch.py`, write
it in the file for its kind, and give it a case in `tests/emulator/oracle`.
"""

from hazardbook.emulator.arithmetic.atomics import atomic_operation
from hazardbook.emulator.arithmetic.bits import (
    SMALL,
    Bits,
    Compute,
    choose,
    float_bits,
    for_arrays,
    reader,
)
from hazardbook.emulator.arithmetic.dispatch import WINDOWS, operation, source_lanes

__all__ = [
    "SMALL",
    "WINDOWS",
    "Bits",
    "Compute",
    "atomic_operation",
    "choose",
    "float_bits",
    "for_arrays",
    "operation",
    "reader",
    "source_lanes",
]

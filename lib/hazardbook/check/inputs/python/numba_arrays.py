"""The names that a Numba kernel's Python gives its arrays, which Numba leaves out of the PTX."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any
from unittest.mock import patch

from numba.cuda import cudaimpl, lowering
from numba.cuda.core import ir
from numba.cuda.cudadrv.nvvm import ADDRSPACE_SHARED

_lower_assign, _generic_array = lowering.Lower.lower_assign, cudaimpl._generic_array
# Those that are being lowered, each with its function. Numba compiles in one thread at a time.
_assignments: list[tuple[Any, Any]] = []


def noting_assignments() -> AbstractContextManager[Any]:
    """`assigned_name` works inside this block."""
    return patch.object(lowering.Lower, "lower_assign", _lower_noted_assignment)


def assigned_name(otherwise: str) -> str:
    """The user's name for the value that is being lowered."""
    if not _assignments:
        return otherwise
    assignment, function = _assignments[-1]
    if isinstance(assignment.value, ir.global_types + ir.freevar_types):
        return str(assignment.value.name)
    names = [assignment.target.name]  # which may be a temporary, such as $12call.3
    for block in function.blocks.values():
        copies = (a for a in block.find_insts(ir.assign_types) if isinstance(a.value, ir.var_types))
        names += (copy.target.name for copy in copies if copy.value.name in names)
    # Numba numbers a variable that is assigned twice, as in tile.1.
    return next((str(name.partition(".")[0]) for name in names if name[0] != "$"), otherwise)


@contextmanager
def naming_shared_arrays() -> Iterator[None]:
    """Inside this block a shared array's symbol has its name, mangled as if in a C++ namespace."""

    def declare_with_name(context: Any, builder: Any, **array: Any) -> Any:
        symbol, name = array["symbol_name"], assigned_name("")
        if array["addrspace"] == ADDRSPACE_SHARED and name and name.isascii():
            array["symbol_name"] = f"_ZN{len(symbol)}{symbol}{len(name)}{name}E"
        return _generic_array(context, builder, **array)

    with noting_assignments(), patch.object(cudaimpl, "_generic_array", declare_with_name):
        yield


def _lower_noted_assignment(lower: Any, type: Any, assignment: Any) -> Any:
    _assignments.append((assignment, lower.func_ir))
    try:
        return _lower_assign(lower, type, assignment)
    finally:
        _assignments.pop()

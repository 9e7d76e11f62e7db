"""The front end for PTX: `parse` reads a module, and `lower` translates one of its kernels."""

from hazardbook.ir.ptx.calls import lower
from hazardbook.ir.ptx.declarations import FormalParameter, InitialValue, Relocation
from hazardbook.ir.ptx.linking import link
from hazardbook.ir.ptx.syntax import NAME, Function, Module, parse, without_comments

__all__ = [
    "NAME",
    "FormalParameter",
    "Function",
    "InitialValue",
    "Module",
    "Relocation",
    "link",
    "lower",
    "parse",
    "without_comments",
]

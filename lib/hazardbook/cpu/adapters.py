"""`emulate`, which makes a Python program's GPU libraries run their kernels on the CPU."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from typing import Any

from hazardbook.cpu import cupy
from hazardbook.cpu.emulation import Emulation
from hazardbook.imports import when_imported


@contextmanager
def emulate(**options: Any) -> Iterator[Emulation]:
    """Inside this block, Numba CUDA and CuPy launch their kernels on the CPU.

    The options are those of `Emulation`. The one that is yielded has the findings in `result`.
    """
    with adapted(emulation := Emulation(**options)):
        yield emulation


@contextmanager
def adapted(emulation: Emulation) -> Iterator[None]:
    """The same for an emulation that exists already."""
    with ExitStack() as stack:
        stack.enter_context(cupy.installed(emulation))

        def adapt_numba() -> None:
            stack.enter_context(import_module("hazardbook.cpu.numba").installed(emulation))

        stack.enter_context(when_imported("numba.cuda", adapt_numba))
        yield

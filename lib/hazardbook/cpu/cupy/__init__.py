"""Running unchanged CuPy programs on the emulator, whether or not CuPy is installed.

`import cupy` gives a stand-in. Its `RawKernel` and `RawModule` launch on the emulator, and NumPy
does all other work on its arrays.
"""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from typing import Any

from hazardbook.check.inputs.python.recipes import OF_CUPY
from hazardbook.cpu.cupy import current
from hazardbook.cpu.emulation import Emulation
from hazardbook.imports import StandInFinder, asked_first


@contextmanager
def installed(emulation: Emulation) -> Iterator[None]:
    """Inside this block `cupy` is the stand-in, and launches on this emulation."""
    with ExitStack() as stack:
        if not current.emulations:
            stack.enter_context(_in_place_of_cupy())
        current.emulations.append(emulation)
        stack.callback(current.emulations.pop)
        yield


def _stand_in(name: str) -> Any:
    return import_module("hazardbook.cpu.cupy.namespaces").module_named(name)


@contextmanager
def _in_place_of_cupy() -> Iterator[None]:
    real = _removed_from_sys_modules()
    try:
        with ExitStack() as stack:
            stack.enter_context(asked_first(StandInFinder(OF_CUPY, _stand_in)))
            for namespace, name, stand_in in [*_references(real)] if "cupy" in real else ():
                stack.callback(_put_back, namespace, name, namespace[name], stand_in)
                namespace[name] = stand_in
            yield
    finally:
        _removed_from_sys_modules()
        sys.modules.update(real)


def _put_back(namespace: dict[str, Any], name: str, real: object, stand_in: object) -> None:
    if namespace.get(name) is stand_in:
        namespace[name] = real


def _removed_from_sys_modules() -> dict[str, Any]:
    return {name: sys.modules.pop(name) for name in list(sys.modules) if OF_CUPY.fullmatch(name)}


def _references(real: dict[str, Any]) -> Iterator[tuple[dict[str, Any], str, object]]:
    """The variables by which a program that has imported the real CuPy reaches it.

    They are the attributes of `cupy` itself, and the global variables that hold one of those or a
    kernel. Each is given with its stand-in.
    """
    from hazardbook.cpu.cupy import kernels

    if not (cupy := real["cupy"]):  # the program has blocked its import
        return
    own = {id(module): _stand_in(name) for name, module in real.items() if module}
    for name, value in vars(cupy).items():
        if not name.startswith("_") and hasattr(_stand_in("cupy"), name):
            yield vars(cupy), name, (stand_in := getattr(_stand_in("cupy"), name))
            if callable(value) and value is not stand_in:
                own[id(value)] = stand_in
    raw = cupy.RawKernel, cupy.RawModule
    for module in list(sys.modules.values()):
        variables = getattr(module, "__dict__", {})
        for name, value in list(variables.items()):
            if id(value) in own:
                yield variables, name, own[id(value)]
            elif issubclass(type(value), raw):
                yield variables, name, kernels.like(value, variables.get("__file__") or "")

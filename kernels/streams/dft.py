"""The report's calculation, and a hook on the calls that GPU4PySCF makes into C."""

import ctypes
import ctypes.util
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from pathlib import Path
from typing import Any
from unittest import mock

import cupy
from cuda import pathfinder

MAX_CYCLES = 50
CYCLES_BY_HAND = 4


@cache
def library() -> Any:
    """GPU4PySCF, with CuPy's cuSOLVER. By itself it takes the system's, of whatever version."""
    ours, find = pathfinder.load_nvidia_dynamic_lib("cusolver").abs_path, ctypes.util.find_library
    with mock.patch("ctypes.util.find_library", lambda n: ours if n == "cusolver" else find(n)):
        import gpu4pyscf.dft

    return gpu4pyscf


def describe(rks: Callable[..., Any], molecule: str, basis: str, functional: str) -> Any:
    """A density-fitted Kohn-Sham calculation with the report's settings, not yet set up."""
    from pyscf import gto

    method = rks(gto.M(atom=molecule, basis=basis, verbose=0), xc=functional).density_fit()
    method.grids.level, method.grids.prune = 3, None
    method.conv_tol, method.max_cycle, method.chkfile = 1e-10, MAX_CYCLES, None
    return method


def set_up(**system: str) -> Any:
    """Everything that the report's headline case does under its stream."""
    method = describe(library().dft.RKS, **system)
    method.grids.build()
    method.with_df.build()
    return method


def converge(method: Any) -> tuple[list[float], bool]:
    """The energy after each SCF cycle, and whether the library says that it converged."""
    energies: list[float] = []
    method.callback = lambda state: energies.append(float(state["e_tot"]))
    method.kernel()
    return energies, bool(method.converged)


def cycle_by_hand(method: Any, streams: list[Any]) -> list[list[float]]:
    """Plain Roothaan steps, one sequence on each stream, from inputs made on the default one."""
    overlap, core, guess = method.get_ovlp(), method.get_hcore(), method.get_init_guess()
    overlap, core, guess = map(cupy.asarray, (overlap, core, guess))
    inputs_ready = cupy.cuda.Stream.null.record()
    densities = [guess] * len(streams)
    energies: list[list[float]] = [[] for _ in streams]
    for _ in range(CYCLES_BY_HAND):
        for n, stream in enumerate(streams):
            with stream:
                stream.wait_event(inputs_ready)
                potential = method.get_veff(method.mol, densities[n])
                energies[n].append(float(method.energy_tot(densities[n], core, potential)))
                levels, orbitals = method.eig(core + potential, overlap)
                densities[n] = method.make_rdm1(orbitals, method.get_occ(levels, orbitals))
    cupy.cuda.Device().synchronize()
    return energies


def site(file: str, line: int) -> str:
    """Such as "df/df.py:595", for a line of GPU4PySCF."""
    _, found, inside = Path(file).as_posix().rpartition("/gpu4pyscf/")
    return f"{inside if found else Path(file).name}:{line}"


@contextmanager
def around_c_calls(wrap: Callable[[str, str], AbstractContextManager[Any]]) -> Iterator[None]:
    """Run each of GPU4PySCF's ctypes calls inside `wrap(function_name, site)`."""
    library()

    def call(function: Any, *args: Any) -> Any:
        caller = sys._getframe(1)
        name = getattr(function, "__name__", "")
        with wrap(name, site(caller.f_code.co_filename, caller.f_lineno)):
            return ctypes._CFuncPtr.__call__(function, *args)  # type: ignore[attr-defined]

    # Each loaded library has a class of its own for its functions, so this reaches them all.
    modules = [module for name, module in list(sys.modules.items()) if name.startswith("gpu4pyscf")]
    values = [value for module in modules for value in vars(module).values()]
    classes: set[Any] = {value._FuncPtr for value in values if isinstance(value, ctypes.CDLL)}
    for functions in classes:
        functions.__call__ = call
    try:
        yield
    finally:
        for functions in classes:
            del functions.__call__


@contextmanager
def fence() -> Iterator[None]:
    """Put this block's work on the legacy stream in order with the current stream."""
    current, legacy = cupy.cuda.get_current_stream(), cupy.cuda.Stream.null
    legacy.wait_event(current.record())
    yield
    current.wait_event(legacy.record())

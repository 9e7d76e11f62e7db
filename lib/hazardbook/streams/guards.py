"""Guards for programs that call a library which supports only the default stream."""

import ctypes
import functools
import pkgutil
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from hazardbook.streams.capture import libraries

NON_BLOCKING = 1  # a flag of a stream, from cuda.h
# The damage can be done in set-up, long before the SCF starts, so set-up is guarded too.
GPU4PYSCF_ENTRIES = {
    "gpu4pyscf.scf.hf:_kernel": "GPU4PySCF's SCF",
    "gpu4pyscf.scf.hf:SCF.eig": "GPU4PySCF's eigensolver",
    "gpu4pyscf.df.df:DF.build": "GPU4PySCF's density-fitting set-up",
    "gpu4pyscf.dft.gen_grid:Grids.build": "GPU4PySCF's grid set-up",
}


class NonBlockingStreamError(RuntimeError):
    """Guarded code was called while CuPy's or PyTorch's current stream was a non-blocking one."""


class NonBlockingStreamWarning(RuntimeWarning):
    """What a guard gives in place of NonBlockingStreamError, if it was made with `warn=True`."""


def guard(what: str = "this code", *, warn: bool = False) -> None:
    """Raise, or warn, if CuPy's or PyTorch's current stream is non-blocking. Any other is safe."""
    _guard(what, warn)


def _guard(what: str, warn: bool) -> None:
    cupy, torch = sys.modules.get("cupy"), _pytorch_in_use()
    if (cupy and cupy.cuda.get_current_stream().is_non_blocking) or (
        torch and _is_non_blocking(torch.cuda.current_stream().cuda_stream)
    ):
        message = (
            f"{what} uses the default stream, and can be silently wrong under a non-blocking one: "
            "use a blocking stream, or `with hazardbook.streams.default_stream():`"
        )
        if not warn:
            raise NonBlockingStreamError(message)
        warnings.warn(message, NonBlockingStreamWarning, stacklevel=3)


def _pytorch_in_use() -> Any:
    """PyTorch, if the program has used a GPU through it. Until then it has no other stream."""
    torch = sys.modules.get("torch")
    return torch if torch and torch.cuda.is_initialized() else None


def _is_non_blocking(stream: int) -> bool:
    flags = ctypes.c_uint()
    if stream:
        libraries.libcuda().cuStreamGetFlags(ctypes.c_void_p(stream), ctypes.byref(flags))
    return bool(flags.value & NON_BLOCKING)


def guard_gpu4pyscf(*, warn: bool = False) -> ExitStack:
    """Guard GPU4PySCF's set-up and SCF from now on, or for the length of a `with` block."""
    with ExitStack() as undo:
        for entry, what in GPU4PYSCF_ENTRIES.items():
            module, _, attribute = entry.partition(":")
            holder, _, name = attribute.rpartition(".")
            owner = pkgutil.resolve_name(f"{module}:{holder}")
            original = getattr(owner, name)
            setattr(owner, name, _guarded(original, what, warn))
            undo.callback(setattr, owner, name, original)
        return undo.pop_all()


def _guarded(function: Callable[..., Any], what: str, warn: bool) -> Callable[..., Any]:
    @functools.wraps(function)
    def guarded(*args: Any, **kwargs: Any) -> Any:
        _guard(what, warn)
        return function(*args, **kwargs)

    return guarded


@contextmanager
def default_stream() -> Iterator[None]:
    """Run a block on the legacy stream, in order with CuPy's and PyTorch's current streams.

    The host never waits.
    """
    with ExitStack() as undo:
        if cupy := sys.modules.get("cupy"):
            caller, legacy = cupy.cuda.get_current_stream(), cupy.cuda.Stream.null
            legacy.wait_event(caller.record())
            undo.callback(lambda: caller.wait_event(legacy.record()))
            undo.enter_context(legacy)
        if torch := _pytorch_in_use():
            current, default = torch.cuda.current_stream(), torch.cuda.default_stream()
            if current != default:
                default.wait_stream(current)
                undo.callback(current.wait_stream, default)
                undo.enter_context(torch.cuda.stream(default))
        yield

"""Compiling Numba's kernels to PTX, with no GPU."""

import inspect
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from importlib import import_module
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import numpy as np

from hazardbook.check.inputs import architectures
from hazardbook.check.inputs.python.importing import one_line
from hazardbook.check.inputs.python.signatures import (
    KernelBuild,
    KernelBuilds,
    StatedSignature,
    cannot_guess,
)
from hazardbook.check.inputs.python.uses import ParameterUses
from hazardbook.errors import BadInput
from hazardbook.gpu import targets

# Python has no code for some architectures only, so one of them is enough. For those after this
# one, Numba writes atomic operations on floats in a form that CUDA 12's NVVM refuses.
ARCH = f"sm_{architectures.HOPPER}"
SPELLINGS = {f"__{name}(": f"cuda.{name}(" for name in ("syncthreads", "syncwarp", "threadfence")}
RANDOM_STATES = "xoroshiro128p_type[::1]"
UNDEFINED_FUNCTION = re.compile(r"\.extern\s+\.func\b(?![^;]*\bvprintf\b)")
LINE_INFORMATION = re.compile(r"(?m)^\s*\.(loc|file)\s.*")
NOT_THE_REASON = re.compile(r"Failed in .* pipeline|\s*$")


@contextmanager
def _compiler_for(arch: str) -> Iterator[None]:
    """Numba's compiler would ask the GPU for its architecture, when it meets a device function."""
    vars(np).setdefault("row_stack", np.vstack)  # numba-cuda 0.30 wants what NumPy 2.5 removed
    from hazardbook.check.inputs.python.numba_arrays import naming_shared_arrays

    device = SimpleNamespace(compute_capability=divmod(targets.number(arch), 10))
    with patch("numba.cuda.dispatcher.get_current_device", lambda: device), naming_shared_arrays():
        yield


def record_kernels(stack: ExitStack, arch: str, made: dict[Any, list[Any]]) -> None:
    """From now on, `cuda.jit` adds a kernel and its signatures to `made`, and loads no code."""
    stack.enter_context(_compiler_for(arch))
    dispatcher = import_module("numba.cuda.dispatcher").CUDADispatcher
    initialise, disable_compile = dispatcher.__init__, dispatcher.disable_compile

    def recorded(kernel: Any, function: Any, targetoptions: Any, *more: Any, **named: Any) -> None:
        optimised = targetoptions | {"debug": False, "opt": True, "lineinfo": True}
        initialise(kernel, function, optimised, *more, **named)
        made[kernel] = list[Any]()

    replacements: dict[str, Any] = {
        "__init__": recorded,
        "compile": lambda kernel, signature: made[kernel].append(signature),
        "disable_compile": lambda kernel, *to: kernel.signatures and disable_compile(kernel, *to),
    }
    stack.enter_context(patch.multiple(dispatcher, **replacements))


def jit(function: Any) -> Any:
    return import_module("numba.cuda").jit(function)


def compiled(
    kernel: Any, own: Sequence[Any], stated: Sequence[StatedSignature], archs: Sequence[str]
) -> KernelBuilds:
    """For the signatures that the user states, or else for its `own`, or else for a guess."""
    made, function = KernelBuilds(), kernel.py_func
    names = list(inspect.signature(function).parameters)
    try:
        for signature in () if stated else own:
            made.builds += (build(kernel, signature, arch) for arch in archs)
    except Exception as error:
        made.failure = f"it does not compile ({_reason(error)})"
    given = [each.by_name(function.__name__, names) for each in stated]
    for texts in given or ([] if own else [{}]):
        _add_builds(made, kernel, {name: texts.get(name) for name in names}, archs)
    return made


def build(kernel: Any, signature: Any, arch: str) -> KernelBuild:
    from numba import cuda

    options = {
        key: value
        for key in ("fastmath", "launch_bounds")
        if (value := kernel.targetoptions.get(key))
    }
    options |= {"cc": divmod(targets.number(arch), 10), "lineinfo": True}
    with _compiler_for(arch):
        ptx = cuda.compile_ptx(kernel.py_func, signature, **options)[0]
        if UNDEFINED_FUNCTION.search(ptx):
            ptx = _linked(kernel, signature, options)
    types = _normalised(signature)
    named = zip(inspect.signature(kernel.py_func).parameters, types, strict=False)
    return KernelBuild(ptx, tuple(each for pair in named for each in _parameters(*pair)))


def _linked(kernel: Any, signature: Any, options: dict[str, Any]) -> str:
    """With the CUDA C++ and PTX that it calls, such as Numba's own operations on float16."""
    from numba import cuda
    from numba.cuda.cudadrv import nvrtc, runtime

    # NVRTC's wrapper asks the driver whether it is new enough to load the PTX.
    with patch("cuda.core._program.driver_version", lambda: (*runtime.get_version(), 0)):
        how = options | {"device": False, "abi": "numba", "output": "ptx"}
        own, *others = cuda.compile_all(kernel.py_func, signature, **how)[0]
        for file in map(cuda.LinkableCode.from_path_or_obj, kernel.targetoptions.get("link") or ()):
            is_cpp = file.kind == "cu"
            others.append(nvrtc.compile(file.data, file.name, options["cc"])[0] if is_cpp else file)
    codes = (getattr(each, "code", None) or getattr(each, "data", each) for each in others)
    texts = (code if isinstance(code, str) else code.decode(errors="replace") for code in codes)
    # Each module numbers its files from 1, so only one of them can keep its lines.
    ptx = (LINE_INFORMATION.sub("", text) for text in texts if re.search(r"(?m)^\.version", text))
    return "\n".join([own, *ptx]).replace("\0", "")


def _parameters(name: str, type: Any) -> list[str]:
    """Numba passes an array as several parameters, and a tuple or a complex number in parts."""
    from numba.cuda.descriptor import cuda_target

    if hasattr(type, "ndim"):
        axes = [f"{name}.{part}[{n}]" for part in ("shape", "strides") for n in range(type.ndim)]
        return ["", "", f"{name}.size", f"{name}.itemsize", name, *axes]
    count = len(cuda_target.target_context.get_arg_packer([type]).argument_types)
    return [name] if count == 1 else [f"{name}[{n}]" for n in range(count)]


def _add_builds(
    made: KernelBuilds, kernel: Any, stated: dict[str, str | None], archs: Sequence[str]
) -> None:
    known = {name: _type(text) for name, text in stated.items() if text}
    missing = [name for name in stated if name not in known]
    errors = []
    for guess in (guesses := _guesses(kernel.py_func, missing) if missing else [{}]):
        types = known | {name: _type(text) for name, text in guess.items()}
        try:
            made.builds += [build(kernel, tuple(map(types.get, stated)), arch) for arch in archs]
        except Exception as error:
            errors.append(_reason(error))
        else:
            made.guesses += [guess] * bool(guess)
            return
    made.failure = f"it does not compile with the types that were stated ({errors[0]})"
    if missing:
        made.failure = cannot_guess(kernel.py_func.__name__, guesses[0], errors[0])


def _guesses(function: Any, names: Sequence[str]) -> list[dict[str, str]]:
    """The likeliest first. They differ in the types of which the code shows nothing."""
    uses = ParameterUses(function)

    def guess(name: str, element: str, scalar: str) -> str:
        if name in uses.random_states:
            return RANDOM_STATES
        if not (dimensions := uses.dimensions[name]):
            is_integer = name in uses.integers or name in uses.conditions
            return "complex64" if name in uses.complex else "int64" if is_integer else scalar
        own = "complex64" if name in uses.complex else "int32" if name in uses.integers else element
        return f"{own}[{':, ' * (dimensions - 1)}::1]"

    tries = ("float32", "float64"), ("int32", "int64")
    return [{name: guess(name, *types) for name in names} for types in tries]


def _type(text: str) -> Any:
    """The type that this text means in one of Numba's own signatures."""
    if text == RANDOM_STATES:
        return import_module("numba.cuda.random").xoroshiro128p_type[::1]
    try:
        (type,) = _normalised(f"({text},)")
    except Exception:
        raise BadInput(f"{text!r} is not a type of Numba's, such as float32[:, ::1]") from None
    return type


def _normalised(signature: Any) -> Any:
    return import_module("numba.cuda.core.sigutils").normalize_signature(signature)[0]


def _reason(error: Exception) -> str:
    lines = (line for line in str(error).splitlines() if not NOT_THE_REASON.match(line))
    return one_line(error, "\n".join(lines))

"""Compiling Triton's kernels to PTX, with no GPU."""

import ast
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from importlib import import_module
from itertools import product
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

from hazardbook.check.inputs import architectures
from hazardbook.check.inputs.python.importing import NO_GPU, one_line
from hazardbook.check.inputs.python.launch_sites import UNKNOWN, PythonLaunch
from hazardbook.check.inputs.python.signatures import (
    KernelBuild,
    KernelBuilds,
    StatedSignature,
    cannot_guess,
)
from hazardbook.check.inputs.python.uses import ParameterUses
from hazardbook.emulator.threads import WARP
from hazardbook.errors import BadInput
from hazardbook.gpu import targets

ARCH = f"sm_{architectures.HOPPER}"
SPELLINGS = {"__syncthreads(": "tl.debug_barrier("}
OPTIONS = "num_warps", "num_stages", "num_ctas", "maxnreg"
# A tile of this side is large enough for tl.dot, and small enough to compile quickly.
SIDE = 32
FEW = 2  # stages of a pipeline, or passes of a loop that is unrolled
USUAL_WARPS = 4
NAME_OF_A_FLOAT = re.compile(r"(?i)(^|_)(eps(ilon)?|\w*scale|alpha|beta\d?|lr|p|temperature)(_|$)")
NAME_OF_INDICES = re.compile(r"(?i)(^|_)(idx|index|indices|ids|offsets|seqlens)(_|$)")
ALIGNED = [["tt.divisibility", 16]]  # as Triton marks the pointer to a tensor that is no slice
Settings = dict[str, Any]  # for each parameter a type or a value, and for each option a value


def is_of_triton(thing: object) -> bool:
    return any(kind.__module__.startswith("triton.") for kind in type(thing).__mro__)


def record_kernels(stack: ExitStack, arch: str, made: list[Any]) -> None:
    """From now on, each of Triton's decorators adds what it makes to `made`."""
    runtime = import_module("triton.runtime")

    def record(kind: Any) -> None:
        initialise = kind.__init__

        def recorded(kernel: Any, *arguments: Any, **named: Any) -> None:
            initialise(kernel, *arguments, **named)
            made.append(kernel)

        stack.enter_context(patch.object(kind, "__init__", recorded))

    for kind in (runtime.JITFunction, runtime.Autotuner, runtime.Heuristics):
        record(kind)
    # Many modules ask for the target, to choose their configurations. Any other use of it fails.
    runtime.driver.set_active(_DriverWithNoGpu(get_current_target=lambda: _target(arch)))


class _DriverWithNoGpu(SimpleNamespace):
    def __getattr__(self, name: str) -> Any:
        raise AttributeError(NO_GPU)


def jit(function: Any) -> Any:
    return import_module("triton").jit(function)


def layers(kernel: Any) -> list[Any]:
    """What `autotune` and `heuristics` made of a kernel, and last what `jit` made."""
    return [kernel] if hasattr(kernel, "params") else [kernel, *layers(kernel.fn)]


def already_compiled(kernel: Any) -> list[KernelBuild]:
    """A compiled kernel itself, or the builds that this process has made to launch a kernel."""
    if hasattr(kernel, "asm"):
        builds = [kernel]
    else:
        caches = layers(kernel)[-1].device_caches.values()
        builds = [each for cache, *_ in caches for each in cache.values()]
    if not all("ptx" in each.asm for each in builds):
        raise BadInput("this Triton kernel has no PTX, since it was not compiled for NVIDIA's GPUs")
    return [KernelBuild(each.asm["ptx"]) for each in builds]


def compiled(
    kernel: Any,
    launches: Sequence[PythonLaunch],
    stated: Sequence[StatedSignature],
    archs: Sequence[str],
) -> KernelBuilds:
    """For each stated signature, each launch in the file, and each configuration of autotune."""
    function, made, refusal = layers(kernel)[-1], KernelBuilds(), ""
    guesser, is_tuned = _Guesser(function), any(hasattr(each, "configs") for each in layers(kernel))
    for known in _known_settings(kernel, launches, stated):
        first, *others = guesser.guesses(known)
        # The further values of a constexpr are each compiled once, and not in every configuration.
        new = [each for each in others if not any(_as_text(g) in made.guesses for g in each)]
        errors = [_add_builds(made, function, known, each, archs) for each in (first, *new)]
        if all(errors):
            refusal = _failure(function.__name__, first[0], errors[0])
            # The autotuner, too, passes over a configuration that fails a static assertion.
            if not (is_tuned and _is_a_static_assertion(errors[0])):
                made.failure = refusal
                break
    made.failure = made.failure if made.builds else refusal
    return made


def _known_settings(
    kernel: Any, launches: Sequence[PythonLaunch], stated: Sequence[StatedSignature]
) -> list[Settings]:
    *decorated, function = layers(kernel)
    annotated = {p.name: p.annotation_type for p in function.params if p.annotation_type}
    launched = [_launched(function, each) for each in launches if each.arguments]
    computed = {name: UNKNOWN for each in decorated for name in getattr(each, "values", ())}
    configs = [c.all_kwargs() for each in decorated for c in getattr(each, "configs", ())]
    given = [_stated(function, each) for each in stated]
    choices = product(launched or [{}], configs or [{}], given or [{}])
    merged = (annotated | launch | computed | config | types for launch, config, types in choices)
    return list({repr(each): each for each in merged}.values())


def _add_builds(
    made: KernelBuilds,
    function: Any,
    known: Settings,
    alternatives: Sequence[Settings],
    archs: Sequence[str],
) -> Exception | None:
    """Adds the first of these guesses that compiles. If none does, gives the first error."""
    errors = []
    for guess in alternatives:
        try:
            made.builds += [_build(function, known | guess, arch) for arch in archs]
        except Exception as error:
            errors.append(error)
        else:
            if guess and _as_text(guess) not in made.guesses:
                made.guesses.append(_as_text(guess))
            return None
    made.rejected.append(_as_text(alternatives[0]))
    return errors[0]


def _build(function: Any, settings: Settings, arch: str) -> KernelBuild:
    import triton

    types, constants, hints = {}, {}, {}
    for index, parameter in enumerate(function.params):
        setting = settings[name := parameter.name]
        if parameter.is_constexpr or not isinstance(setting, str):
            types[name], constants[name] = "constexpr", setting
        else:
            types[name], _, divisor = setting.partition(":")
            if divisor == "16" or (setting.startswith("*") and not divisor):
                hints[index,] = ALIGNED
    kind = triton.compiler.ASTSource
    if type(function).__name__ == "GluonJITFunction":
        kind = import_module("triton.experimental.gluon._runtime").GluonASTSource
    options = {
        name: settings[name] for name in OPTIONS if settings.get(name, UNKNOWN) is not UNKNOWN
    }
    with warnings.catch_warnings(action="ignore"):
        code = triton.compile(kind(function, types, constants, hints), _target(arch), options)
    ptx, names = code.asm["ptx"], [name for name in types if name not in constants]
    if any(types[name].startswith("tensordesc") for name in names):  # it is several parameters
        return KernelBuild(ptx)
    count = ptx.partition(".entry")[2].partition(")")[0].count(".param")  # Triton adds some
    return KernelBuild(ptx, (*names, *[""] * (count - len(names))))


def _target(arch: str) -> Any:
    return import_module("triton.backends.compiler").GPUTarget("cuda", targets.number(arch), WARP)


def _stated(function: Any, signature: StatedSignature) -> Settings:
    stated = signature.by_name(function.__name__, function.arg_names, *OPTIONS)
    return {name: _value(item) for name, item in stated.items() if item != "constexpr"}


def _value(item: Any) -> Any:
    """What a signature's item stands for: a constant, a dtype such as tl.float16, or a type."""
    if isinstance(item, str):
        with suppress(ValueError, SyntaxError, AttributeError):
            if item.startswith("tl."):
                return getattr(import_module("triton.language"), item.removeprefix("tl."))
            return ast.literal_eval(item)
    return item


def _launched(function: Any, launch: PythonLaunch) -> Settings:
    """What a launch in the file shows: values for constexprs, and types for some other numbers."""
    settings = {name: launch.arguments[name] for name in OPTIONS if name in launch.arguments}
    for index, parameter in enumerate(function.params):
        default = parameter.default if parameter.has_default and launch.is_whole else UNKNOWN
        value = launch.arguments.get(index, launch.arguments.get(parameter.name, default))
        if parameter.is_constexpr or value is None:
            settings[parameter.name] = value
        elif type(value) in (bool, int, float) and not parameter.annotation_type:
            settings[parameter.name] = import_module("triton.runtime.jit").mangle_type(value)
    return settings


class _Guesser:
    """Guesses the types and constexprs of one kernel, from how its code uses them."""

    def __init__(self, function: Any) -> None:
        self._parameters, self._uses = function.params, ParameterUses(function.fn)

    def guesses(self, known: Settings) -> Iterator[list[Settings]]:
        """Enough to give each constexpr each of its values. Each is a list of alternatives."""
        missing = [p for p in self._parameters if known.get(p.name, UNKNOWN) is UNKNOWN]
        warps = known["num_warps"] if isinstance(known.get("num_warps"), int) else USUAL_WARPS
        # Threads would share the elements of a shorter vector, as they seldom do in a real launch.
        size = SIDE if self._uses.has_tiles else WARP * warps
        values = {p.name: self._values(p, size) for p in missing if p.is_constexpr}
        elements = ("fp16", "fp32") if self._uses.multiplies_matrices else ("fp32", "i32")
        for turn in range(max(map(len, values.values()), default=1)):
            chosen = {name: each[turn % len(each)] for name, each in values.items()}
            yield [
                {p.name: chosen.get(p.name, self._type(p.name, element)) for p in missing}
                for element in elements
            ]

    def _type(self, name: str, element: str) -> str:
        is_integer = name in self._uses.integers
        if self._uses.dimensions[name] or re.search(r"(?i)(^|_)ptr$", name):
            if name in self._uses.addresses:
                return "*i64"
            return "*i32" if is_integer or NAME_OF_INDICES.search(name) else f"*{element}"
        return "fp32" if NAME_OF_A_FLOAT.search(name) and not is_integer else "i32"

    def _values(self, parameter: Any, size: int) -> list[Any]:
        name, uses = parameter.name, self._uses
        default = [parameter.default] * parameter.has_default
        if name in uses.dtypes:
            return default or [import_module("triton.language").float32]
        if name in uses.unrolled or "stage" in name.lower():
            return default or [FEW]
        if name in uses.conditions and name not in uses.sizes:
            return [True, False]
        if name in uses.integers:
            return default or [size]
        if choices := [*uses.compared_with[name]]:
            other = "other" if isinstance(choices[0], str) else size  # for the last `else`
            return list(dict.fromkeys([*default, *choices, other]))
        return default or [0.5 if NAME_OF_A_FLOAT.search(name) else size]


def _as_text(guess: Settings) -> dict[str, str]:
    """As a signature would state it."""
    return {
        name: f"tl.{value.codegen_name()}" if hasattr(value, "codegen_name") else str(value)
        for name, value in guess.items()
    }


def _innermost(error: Any) -> Any:
    return _innermost(error.__cause__) if error.__cause__ else error


def _is_a_static_assertion(error: Any) -> bool:
    return type(_innermost(error)).__name__ == "CompileTimeAssertionFailure"


def _failure(kernel: str, guess: Settings, error: Any) -> str:
    said = one_line(inner := _innermost(error), getattr(inner, "error_message", None) or "")
    return cannot_guess(kernel, _as_text(guess), said) if guess else f"it does not compile ({said})"

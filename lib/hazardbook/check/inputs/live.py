"""Reading what a Python program passes to `check`, if it is no path: a kernel, or its text."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from hazardbook.check.inputs import kinds
from hazardbook.check.inputs.context import ReadContext
from hazardbook.check.inputs.discovery import InputFile
from hazardbook.check.inputs.ptx import VERSION
from hazardbook.check.inputs.python import cupy, numba, triton
from hazardbook.check.inputs.python.functions import add_builds
from hazardbook.check.inputs.python.recipes import ModuleRecipe
from hazardbook.check.inputs.python.signatures import KernelBuilds, StatedSignature
from hazardbook.check.inputs.source import LARGEST_PTX, DeviceCode, Source, refuse_over
from hazardbook.errors import BadInput

KINDS = "a path, the text of PTX or CUDA C++, or a kernel of Numba, CuPy or Triton"


def read(target: Any, signature: Any, label: str, context: ReadContext) -> list[Source]:
    """`label` tells a text from the others of the same check."""
    if isinstance(target, str | bytes):
        return [_from_text(target, label, context)]
    if triton.is_of_triton(target) and (hasattr(target, "asm") or hasattr(target, "arg_names")):
        return [_from_triton(target, signature, context)]
    if hasattr(target, "py_func"):
        return _from_numba(target, signature, context)
    if isinstance(getattr(target, "code", None), str):
        return [_from_cupy(target, context)]
    if isinstance(path := getattr(target, "file_path", None), str):  # a RawModule
        return kinds.read(InputFile(Path(path), is_named=True), context)
    raise BadInput(f"expected {KINDS}, not {type(target).__name__}")


def _from_text(code: str | bytes, label: str, context: ReadContext) -> Source:
    text = (code if isinstance(code, str) else code.decode(errors="replace")).rstrip("\0")
    is_ptx = bool(VERSION.search(text))
    name = f"<{'PTX' if is_ptx else 'source'}{label}>"
    refuse_over(len(text), LARGEST_PTX, name)
    if is_ptx and ".entry" in text:
        module = DeviceCode.stored(text.encode(errors="replace"), context.scratch)
        return Source(name, [module], has_lines=True, texts={name: text})
    if is_ptx or "__global__" not in text:
        raise BadInput("the text has no kernel: it has neither PTX's .entry nor C++'s __global__")
    source = cupy.compiled(ModuleRecipe(text), name, name, context)
    return replace(source, texts={name: text}, defined=[], unread=cupy.uninstantiated(source))


def _from_numba(kernel: Any, signature: Any, context: ReadContext) -> list[Source]:
    if not (signatures := [signature] if signature else kernel.signatures):
        raise BadInput("this Numba kernel has not been compiled: give its signature")
    archs, sources = context.settings.stated_archs or [numba.ARCH], []
    for types in signatures:
        builds = [numba.build(kernel, types, arch) for arch in archs]
        sources.append(source := Source(kernel.py_func.__name__, []))
        add_builds(source, source.name, KernelBuilds(builds), numba.SPELLINGS, context)
    return sources


def _from_triton(kernel: Any, signature: Any, context: ReadContext) -> Source:
    is_compiled = hasattr(kernel, "asm")
    source = Source(kernel.name if is_compiled else triton.layers(kernel)[-1].__name__, [])
    made = KernelBuilds(triton.already_compiled(kernel) if is_compiled or not signature else [])
    if not made.builds:
        stated = StatedSignature("*", dict(signature) if isinstance(signature, Mapping) else {})
        if signature and not stated.items:
            stated = StatedSignature.of(signature if "(" in str(signature) else f"({signature})")
        made = triton.compiled(kernel, [], [stated], context.settings.stated_archs or [triton.ARCH])
    add_builds(source, source.name, made, triton.SPELLINGS, context)
    return source


def _from_cupy(kernel: Any, context: ReadContext) -> Source:
    only = getattr(kernel, "name", None)  # a RawModule has none
    name, named = only or "RawModule", tuple(getattr(kernel, "name_expressions", None) or ())
    recipe = ModuleRecipe(kernel.code, None, tuple(kernel.options), name_expressions=named)
    source = cupy.compiled(recipe, name, f"<{name}>", context)
    unread = {} if only else cupy.uninstantiated(source)
    return replace(source, only=only, texts={name: kernel.code}, defined=[], unread=unread)

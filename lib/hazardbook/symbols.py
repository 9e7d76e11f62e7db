"""Readable names for C++ kernels."""

import ctypes
import re
from functools import cache, lru_cache

# nvcc's prefix for a static kernel in relocatable code.
STATIC = re.compile(r"__nv_static_\w+?_(?=_Z)")
# Numba spells its compiler flags out in these.
ABI_TAG = re.compile(r"\[abi:\w+\]")


@cache
def _runtime() -> ctypes.CDLL:
    return ctypes.CDLL("libstdc++.so.6")


@lru_cache(maxsize=256)  # a shared variable is named again in each emulated launch
def demangle(symbol: str) -> str:
    """The qualified name with its template arguments, but no return type or parameters."""
    return _name_and_parameters(symbol)[0]


def parameter_types(symbol: str) -> list[str]:
    """Such as ["float const*", "int"]. A name that is not mangled has none."""
    return list_items(_name_and_parameters(symbol)[1])


def list_items(text: str) -> list[str]:
    """The items of a list of C++, which is split at the commas that are in no brackets."""
    items, depth, start = [], 0, 0
    for mark in re.finditer(r"->|[(<\[{}\]>),]", text):
        depth += (mark[0] in "(<[{") - (mark[0] in ")>]}")
        if mark[0] == "," and not depth:
            items.append(text[start : mark.start()].strip())
            start = mark.end()
    return [*items, text[start:].strip()] if text.strip() else []


def shorten(name: str, width: int) -> str:
    return name if len(name) <= width else name[: width - 3] + "..."


def _name_and_parameters(symbol: str) -> tuple[str, str]:
    mangled = STATIC.sub("", symbol)
    if not mangled.startswith("_Z"):
        return symbol, ""
    function = _runtime()["__cxa_demangle"]
    function.restype = ctypes.c_void_p
    if not (text := function(mangled.encode(), None, None, None)):
        return symbol, ""
    full = ABI_TAG.sub("", ctypes.string_at(text).decode()).removeprefix("void ")
    _runtime().free(ctypes.c_void_p(text))
    depth = 0
    for bracket in reversed([*re.finditer(r"[()]", full)]) if full.endswith(")") else ():
        depth += 1 if bracket[0] == ")" else -1
        if depth == 0:
            return full[: bracket.start()], full[bracket.end() : -1]
    return full, ""

"""The names of kernels, in the form that patterns match and in the form that reports show."""

import glob
import re
import shlex
from collections.abc import Sequence

from hazardbook.symbols import demangle, shorten

WIDTH = 100
NAMED = 3  # how many of a list of names a report shows
# nvcc's namespace for what is private to a file. Its hash changes from one compilation to the next.
PRIVATE = re.compile(r"\b_INTERNAL_\w+::")


def is_private(symbol: str) -> bool:
    """Is it private to its file? Then it has a hash that differs between compilations."""
    return "_GLOBAL__N_" in symbol or "_INTERNAL_" in symbol


def readable(symbol: str) -> str:
    return PRIVATE.sub("", demangle(symbol))


def template(name: str) -> str:
    """The name without its template arguments."""
    count = 1
    while count:
        name, count = re.subn(r"<[^<>]*>", "", name)
    return name


def unqualified(symbol: str) -> str:
    """The name of a symbol's function, without its namespaces or its template arguments."""
    return template(readable(symbol)).rpartition("::")[2]


def short(name: str) -> str:
    if len(name) <= WIDTH or "<" not in name:
        return shorten(name, WIDTH)
    return shorten(template(name), WIDTH) + "<...>"


def some(names: Sequence[str]) -> str:
    more = f" and {len(names) - NAMED:,} more" * (len(names) > NAMED)
    return ", ".join(map(short, names[:NAMED])) + more


def as_pattern(name: str) -> str:
    """What to type in a shell, for a pattern that matches this kernel, file or option."""
    return shlex.quote("".join(each if each.isprintable() else "?" for each in glob.escape(name)))

"""Giving each kernel of a run the launches that were read for it, from any of the run's files."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

from hazardbook.check.findings import any_launched
from hazardbook.check.inputs.host.host_view import LAUNCHES
from hazardbook.check.inputs.host.launches import ReadLaunch
from hazardbook.check.inputs.source import Source, text_of
from hazardbook.check.launches.parameters import ListedKernel
from hazardbook.check.launches.source_types import FLOATS, Declaration, SourceType
from hazardbook.check.names import template, unqualified
from hazardbook.errors import BadInput
from hazardbook.launches import KnownArgument, KnownLaunch


class ReadLaunches:
    """The launches in the host code of all sources.

    A kernel in a header can be compiled by several files. It has the launches of all in which its
    code is the same, since one with other macros may launch it in ways that do not suit this code.
    """

    def __init__(
        self, sources: Sequence[Source], kernels: Sequence[tuple[Source, ListedKernel]]
    ) -> None:
        hosts = [source.host for source in sources if source.host]
        self._has_sites = any(host.has_sites for host in hosts)
        # By unqualified name, the launches in the files that have only a kernel's prototype.
        self._from_afar: dict[str, list[tuple[str, ReadLaunch]]] = defaultdict(list)
        for name, launches in (each for host in hosts for each in host.of_other_files.items()):
            self._from_afar[name.rpartition("::")[2]] += [(name, launch) for launch in launches]
        self._by_code: dict[object, dict[ReadLaunch, None]] = defaultdict(dict)
        self._is_made: dict[object, set[bool | None]] = defaultdict(set)  # by definition
        self._definitions: dict[str, set[object]] = defaultdict(set)  # by name
        for source, kernel in (pair for pair in kernels if pair[0].compiled):
            own = source.host.of_symbols.get(kernel.symbol) if source.host else None
            self._definitions[kernel.name].add(definition := _definition(source, kernel))
            self._by_code[kernel.name, kernel.fingerprint] |= dict.fromkeys(own or ())
            self._is_made[definition] |= {None} if own is None else {each.is_made for each in own}
        failed = {file for source in sources if not source.modules for file in source.included}
        texts = filter(LAUNCHES.search, map(text_of, failed)) if hosts else ()
        self._in_failed_files = {word for text in texts for word in re.findall(r"\w+", text)}

    def of(
        self, source: Source, kernel: ListedKernel, parameters: Sequence[Declaration]
    ) -> tuple[list[KnownLaunch], bool | None]:
        """The kernel's launches, and whether the program makes any, if that is known."""
        if not source.host or kernel.symbol not in source.host.of_symbols:
            return [], None
        from_afar = self._launches_from_afar(kernel)
        launches = [*self._by_code[kernel.name, kernel.fingerprint], *from_afar]
        # What dead code would launch still shows how the kernel is meant to be launched.
        used = [each for each in launches if each.is_made is not False] or launches
        made = {*self._is_made[_definition(source, kernel)], *(each.is_made for each in from_afar)}
        # An `extern "C"` kernel can be loaded by its name, and code with no site is a library.
        is_for_others = not made and (kernel.symbol == kernel.name or not self._has_sites)
        if None in made or is_for_others or unqualified(kernel.symbol) in self._in_failed_files:
            made.add(None)
        return [_known(each, parameters) for each in used], any_launched(made)

    def _launches_from_afar(self, kernel: ListedKernel) -> list[ReadLaunch]:
        name, is_extern_c = template(kernel.name), kernel.symbol == kernel.name
        namesakes = self._from_afar.get(name.rpartition("::")[2], [])
        launches = [launch for whole, launch in namesakes if is_extern_c or whole == name]
        if len(self._definitions[kernel.name]) > 1 or name != kernel.name:  # another may be meant
            return [ReadLaunch(each.place, is_made=None) for each in launches]
        return launches


def _definition(source: Source, kernel: ListedKernel) -> object:
    return kernel.name, min(source.compiled.get(kernel.symbol, ()), default=None)


def _known(launch: ReadLaunch, parameters: Sequence[Declaration]) -> KnownLaunch:
    arguments = [*map(_argument, launch.arguments, (each.type for each in parameters))]
    while arguments and arguments[-1] is None:
        arguments.pop()
    return KnownLaunch(
        "read", launch.place, launch.grid, launch.block, launch.shared, tuple(arguments)
    )


def _argument(number: float | None, type: SourceType) -> KnownArgument | None:
    """The number as C++ converts it to the parameter's type, if enough is known of that type."""
    if number is None or type.kind in ("opaque", "bits") or (type.kind == "pointer" and number):
        return None
    if type.kind == "integer" and type.size == 1 and number not in (0, 1):
        return None  # it may be a bool
    if type.kind == "bool":
        number = int(bool(number))
    elif type.kind not in FLOATS:
        number = number % (1 << 8 * type.size) if isinstance(number, int) else math.trunc(number)
        type = type if number < 0 else type._replace(kind="unsigned")
    with suppress(BadInput):
        return KnownArgument(type.encode(number))
    return None

"""A kernel's parameters, as far as its code, its mangled name and the text of its source tell."""

import re
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from hazardbook.check.inputs import definitions
from hazardbook.check.inputs.source import Source, text_of
from hazardbook.check.launches.source_types import TYPES, Declaration, SourceType
from hazardbook.check.names import unqualified
from hazardbook.check.source_lines import as_given
from hazardbook.ir import ptx, sass
from hazardbook.symbols import parameter_types

KIND_IN_PTX = {"f": "float", "b": "bits", "x": "bits"}  # the others are integers
QUALIFIER = re.compile(r"\b(const|volatile|restrict|__restrict(__)?)\b|\bstd::|\s")
LONGEST_DECLARATION = 200  # lines


class ListedKernel(NamedTuple):
    """One of the kernels that a module holds."""

    name: str
    symbol: str
    fingerprint: bytes  # equal for kernels that have the same code
    types: tuple[SourceType, ...]  # of its parameters, if they were asked for


def types_of(kernel: ptx.Function | sass.CubinFunction) -> tuple[SourceType, ...]:
    """The types of its parameters. Machine code has only their sizes."""
    if isinstance(kernel, ptx.Function):
        types = [type_in_ptx(each, kernel) for each in kernel.signature]
    else:
        types = [
            SourceType(f"{size} bytes", "bits" if size in (1, 2, 4, 8) else "opaque", size)
            for _, size in kernel.parameters
        ]
    spelled = parameter_types(kernel.name)
    return tuple(map(_refined, types, spelled) if len(spelled) == len(types) else types)


class ParameterNames:
    """Finds the declarations of kernels in their source, and reads each file once."""

    def __init__(self) -> None:
        self._lines = cache(lambda file: text_of(file).split("\n"))

    def declared(
        self, source: Source, symbol: str, types: Sequence[SourceType]
    ) -> list[Declaration]:
        """The kernel's parameters. A name that cannot be found is empty."""
        for names in source.parameters.get(symbol, ()):
            if len(names) == len(types):
                return list(map(Declaration, names, types))
        listed = definitions.named_parameters(self._parameter_list(source, symbol), len(types))
        pairs = zip(types, listed, strict=True)
        return [Declaration(name, _refined(type, spelled)) for type, (spelled, name) in pairs]

    def _parameter_list(self, source: Source, symbol: str) -> str:
        if not (places := source.compiled.get(symbol)):
            return ""
        name, place = unqualified(symbol), min(places)
        if defined := definitions.definition_at(place, name, source.defined):
            return defined.parameters
        # A library's header, or a file for NVRTC, is read as it is written.
        in_no_file = source.texts.get(as_given((place,), source)[0].file)
        lines = in_no_file.split("\n") if in_no_file else self._lines(place.file)
        text = "\n".join(lines[place.line - 1 : place.line + LONGEST_DECLARATION])
        found, parameters, _ = definitions.signature_at(definitions.without_comments(text), 0)
        return parameters if found == name else ""


def _refined(type: SourceType, spelled: str) -> SourceType:
    """The code's type, made more exact by how C++ spells it."""
    bare = QUALIFIER.sub("", spelled)
    exact = SourceType(spelled, "pointer", 8) if bare.endswith("*") else TYPES.get(bare)
    return exact if exact and exact.size == type.size else type


def type_in_ptx(parameter: ptx.FormalParameter, function: ptx.Function) -> SourceType:
    kind, bits, name = *parameter.type, re.escape(parameter.name)
    if re.search(rf"{name}\s*\[", function.parameter_list):
        return SourceType(f".b8[{parameter.size}]", "opaque", parameter.size)
    if bits == 64 and _is_an_address(name, function):
        return SourceType("pointer", "pointer", 8)
    return SourceType(f".{kind}{bits}", KIND_IN_PTX.get(kind, "integer"), parameter.size)


def _is_an_address(name: str, function: ptx.Function) -> bool:
    """Is the parameter marked as a pointer, or converted to an address in global memory?"""
    if re.search(rf"\.ptr[^,]*\s{name}(?![\w$])", function.parameter_list):
        return True
    load = re.search(rf"ld\.param\.\w+\s+([%\w$]+),\s*\[{name}\];", function.text)
    if not load or len(re.findall(rf"\.\w+\s+{re.escape(load[1])},", function.text)) > 1:
        return False  # hand-written PTX may use the register again
    converted = rf"cvta\.to\.global\.u64\s+[%\w$]+,\s*{re.escape(load[1])};"
    return bool(re.search(converted, function.text))

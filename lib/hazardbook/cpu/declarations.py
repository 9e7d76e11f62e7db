"""The names and types of a program's parameters and variables, which plain PTX does not have.

They are read from the DWARF debug information in the PTX of a second compilation, with `-G`.
"""

import inspect
import io
import re
from collections.abc import Iterator
from typing import Any

from hazardbook.check.launches.source_types import VOID, Declaration, SourceType, StructMember
from hazardbook.check.names import readable
from hazardbook.ir.effects import Variable

DebugEntry = Any  # one of pyelftools' DIEs
# What the compiler defines as structures, and a user thinks of as numbers.
NUMBER_CLASSES = {"__half": "float", "__nv_bfloat16": "bfloat"}
KIND_OF_ENCODING = {2: "bool", 4: "float", 5: "signed", 6: "signed"}  # the others are unsigned
LOCAL_MEMORY = 6  # as a DW_AT_address_class


class Declarations:
    """What one compilation declares. PTX with no debug information declares nothing."""

    def __init__(self, ptx: str = "") -> None:
        self._kernels = set(re.findall(r"\.entry\s+([\w$]+)", ptx))
        self._symbols: dict[str, DebugEntry] = {}
        self._locals: list[tuple[str, DebugEntry]] = []  # each with its function's symbol
        for unit in _dwarf(ptx).iter_CUs() if ptx else ():
            self._collect(unit.get_top_DIE(), "")

    def parameters(self, kernel: str) -> list[Declaration] | None:
        if not (function := self._named(kernel)):
            return None
        children = function.iter_children()
        return [_declared(each) for each in children if each.tag == "DW_TAG_formal_parameter"]

    def variable(self, variable: Variable) -> SourceType | None:
        """The type of a variable in shared, constant or global memory."""
        if entry := self._named(variable.name):
            types = {_declared(entry).type}
        else:  # for NVRTC, a function's shared variables were compiled as local ones
            name = variable.short_name
            named = [(f, entry) for f, entry in self._locals if _attribute(entry, "name") == name]
            own = [(f, entry) for f, entry in named if f.removeprefix("_Z") in variable.name]
            types = {_declared(entry).type for _, entry in own or named}
        fitting = [type for type in types if type.size == variable.size]
        return fitting[0] if len(fitting) == 1 else None

    def local_array(self, kernel: str, size: int) -> Declaration | None:
        """The array that is all of a kernel's local memory, if nothing else could be.

        The optimiser packs local variables together, and does not say where it put each one.
        """
        others = self._kernels - {_attribute(self._named(kernel), "MIPS_linkage_name")}
        declared = (_declared(entry) for function, entry in self._locals if function not in others)
        fitting = [each for each in declared if _has_array(each.type) and each.type.size <= size]
        whole = [each for each in fitting if each.type.size == size]
        return whole[0] if whole and sum(each.type.size for each in fitting) < 2 * size else None

    def _named(self, symbol: str) -> DebugEntry:
        """A symbol that is private to its file has a hash that differs between compilations."""
        if symbol in self._symbols or not re.search("_GLOBAL__N_|_INTERNAL_|__nv_static_", symbol):
            return self._symbols.get(symbol)
        alike = [each for name, each in self._symbols.items() if readable(name) == readable(symbol)]
        return alike[0] if len(alike) == 1 else None

    def _collect(self, parent: DebugEntry, function: str) -> None:
        for entry in parent.iter_children():
            if symbol := _attribute(entry, "MIPS_linkage_name"):
                if entry.tag == "DW_TAG_variable" or "DW_AT_low_pc" in entry.attributes:
                    self._symbols[symbol] = entry
            elif _attribute(entry, "address_class") == LOCAL_MEMORY and function:
                self._locals.append((function, entry))
            if entry.has_children:
                self._collect(entry, function or symbol or "")


def _dwarf(ptx: str) -> Any:
    # Imported late, since a .ptx file can be run with no extra installed.
    from elftools.dwarf.dwarfinfo import DebugSectionDescriptor, DwarfConfig, DWARFInfo

    _, *names = inspect.signature(DWARFInfo).parameters
    sections: dict[str, Any] = dict.fromkeys(names)
    for name in ("debug_info", "debug_abbrev"):
        data = _assembled(ptx, name)
        sections[f"{name}_sec"] = DebugSectionDescriptor(io.BytesIO(data), name, 0, len(data), 0)
    return DWARFInfo(DwarfConfig(True, "CUDA", 8), **sections)


def _assembled(ptx: str, section: str) -> bytes:
    """The bytes of a section. Labels count as zero, since nothing here needs an address."""
    found, data = re.search(rf"\.section\s+\.{section}\s*\{{([^}}]*)", ptx), bytearray()
    for bits, items in re.findall(r"\.b(\d+)\s+([^\n/]+)", found[1] if found else ""):
        for item in items.split(","):
            number = int(item) if item.strip(" -").isdecimal() else 0
            data += (number % (1 << int(bits))).to_bytes(int(bits) // 8, "little")
    return bytes(data)


def _lineage(entry: DebugEntry) -> Iterator[DebugEntry]:
    """The entry, and those that it takes its other attributes from, as an inlined copy does."""
    if entry:
        yield entry
        for link in {"DW_AT_abstract_origin", "DW_AT_specification"} & entry.attributes.keys():
            yield from _lineage(entry.get_DIE_from_attribute(link))


def _attribute(entry: DebugEntry, name: str) -> Any:
    for each in _lineage(entry):
        if attribute := each.attributes.get(f"DW_AT_{name}"):
            value = attribute.value
            return value.decode(errors="replace") if isinstance(value, bytes) else value
    return None


def _declared(entry: DebugEntry) -> Declaration:
    return Declaration(_attribute(entry, "name") or "", _type_of(entry, 0))


def _type_of(entry: DebugEntry, pointers: int) -> SourceType:
    """The type that an entry refers to. `pointers` is how many were followed to get here."""
    if not (typed := next((e for e in _lineage(entry) if "DW_AT_type" in e.attributes), None)):
        return VOID
    type = typed.get_DIE_from_attribute("DW_AT_type")
    name, size = _attribute(type, "name") or "", _attribute(type, "byte_size") or 0
    match type.tag.removeprefix("DW_TAG_"):
        case "base_type":
            kind = KIND_OF_ENCODING.get(_attribute(type, "encoding"), "unsigned")
            return SourceType(name, kind, size)
        case "enumeration_type":
            return SourceType(name, "integer", size)
        case "typedef":
            return _type_of(type, pointers)._replace(name=name)
        case "const_type":
            inner = _type_of(type, pointers)
            return inner if inner.kind == "pointer" else inner._replace(name=f"const {inner.name}")
        case "volatile_type" | "restrict_type":
            return _type_of(type, pointers)
        case "pointer_type" | "reference_type":
            target = _type_of(type, pointers + 1)
            return SourceType(f"{target.name}*", "pointer", 8, target)
        case "array_type":
            array = element = _type_of(type, pointers)
            lengths = [_attribute(each, "count") or 0 for each in type.iter_children()]
            for length in reversed(lengths):
                array = SourceType("", "array", length * array.size, array)
            return array._replace(name=element.name + "".join(f"[{n}]" for n in lengths))
        case "structure_type" | "class_type" | "union_type":
            return _structure(type, name, size, pointers)
    return SourceType(name or "void", "opaque", size)


def _structure(type: DebugEntry, name: str, size: int, pointers: int) -> SourceType:
    from elftools.dwarf.dwarf_expr import DWARFExprParser

    if name in NUMBER_CLASSES:
        return SourceType(name, NUMBER_CLASSES[name], size)
    if pointers > 1:  # a linked list would have no end
        return SourceType(name, "opaque", size)
    members = []
    for each in type.iter_children():
        if "DW_AT_bit_size" in each.attributes:
            return SourceType(name, "opaque", size)
        if (location := _attribute(each, "data_member_location")) is not None:
            offset = DWARFExprParser(each.cu.structs).parse_expr(location)[0].args[0]
            own = _attribute(each, "name") or ""
            own *= not own.startswith("__b_")  # the compiler's name for a base class
            members.append(StructMember(own, offset, _type_of(each, pointers)))
    kind = "union" if type.tag == "DW_TAG_union_type" else "struct"
    return SourceType(name or kind, kind, size, None, tuple(members))


def _has_array(type: SourceType) -> bool:
    return type.kind == "array" or any(_has_array(member.type) for member in type.members)

"""Deciding which compiled kernels the sites of a file launch, and with which numbers."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from tree_sitter import Node

from hazardbook.check.inputs.host import syntax
from hazardbook.check.inputs.host.expressions import TypeParameter
from hazardbook.check.inputs.host.global_names import GlobalName, GlobalNames, NameScope
from hazardbook.check.inputs.host.launches import HostLaunches, ReadLaunch, in_common
from hazardbook.check.inputs.host.other_uses import is_instantiated_explicitly, other_uses
from hazardbook.check.inputs.host.own_code import OwnCode
from hazardbook.check.inputs.host.paths import PathKnowledge
from hazardbook.check.inputs.host.statements import FunctionReader, LaunchSite
from hazardbook.check.inputs.host.syntax import part, parts, text
from hazardbook.check.inputs.host.values import (
    POINTER,
    Constant,
    HostValue,
    Term,
    is_arithmetic,
    plain_type,
)
from hazardbook.check.launches.source_types import SourceType
from hazardbook.check.names import readable, unqualified
from hazardbook.check.settings import MOST_SHARED, is_possible
from hazardbook.symbols import list_items, parameter_types

BoundTerms = dict[Term, Constant]  # what one instantiation says of the template that a site is in


class _Kernel(NamedTuple):
    symbol: str
    scope: NameScope | None  # None for `extern "C"`, whose symbol does not say
    template_arguments: list[str] | None
    parameters: int | None

    @classmethod
    def of(cls, symbol: str) -> "_Kernel":
        name = readable(symbol).replace("(anonymous namespace)::", "")
        if name == symbol:
            return cls(symbol, None, None, None)
        arguments = list_items(name[name.index("<") + 1 : -1]) if name.endswith(">") else None
        scope = tuple(name.partition("<")[0].split("::")[:-1])
        return cls(symbol, scope, arguments, len(parameter_types(symbol)))


class _Match(NamedTuple):
    """A site that may launch a kernel."""

    launches: list[ReadLaunch]
    # Sites of one group are instantiated together. It is None if this one surely means the kernel.
    group: object
    is_doubtful: bool  # whether the compiler may find that the site is never reached


def read(code: OwnCode, symbols: Iterable[str]) -> HostLaunches:
    """`symbols` are those of the kernels that were compiled from the same file."""
    return _FileReader(code, symbols).launches()


class _FileReader:
    def __init__(self, code: OwnCode, symbols: Iterable[str]) -> None:
        self._code, self._root = code, syntax.parse(code.text)
        self._names = GlobalNames(self._root)
        self._compiled, self._sites = defaultdict(list), defaultdict(list)
        for symbol in symbols:
            self._compiled[unqualified(symbol)].append(_Kernel.of(symbol))
        for function in self._names.functions:
            if b"<<<" in (function.node.text or b"") and not function.node.has_error:
                # A site in a function that is not read counts as some other use of its kernel.
                with suppress(RecursionError):
                    for site in FunctionReader(self._names, function).sites:
                        self._sites[syntax.qualified_name(site.callee)[0]].append(site)
        self._result = HostLaunches({}, {}, b"<<<" in (self._root.text or b""))

    def launches(self) -> HostLaunches:
        declared = {
            name: kernels
            for name, those in self._names.by_name.items()
            if (kernels := [*filter(_is_a_kernel, those)])
        }
        read = {site.callee.start_byte for sites in self._sites.values() for site in sites}
        symbols = {kernel.symbol for kernels in self._compiled.values() for kernel in kernels}
        others, explicit = defaultdict(list), set()
        for name, node in other_uses(self._root, declared, read, symbols):
            if is_instantiated_explicitly(node):
                explicit.add(name)
            else:
                is_made = True if node.parent and syntax.launch_configuration(node.parent) else None
                others[name].append(ReadLaunch(self._place(node), is_made=is_made))
        for name, declarations in declared.items():
            self._add(name, declarations, others[name], is_explicit=name in explicit)
        return self._result

    def _add(
        self, name: str, declared: list[GlobalName], others: list[ReadLaunch], *, is_explicit: bool
    ) -> None:
        """Finds the launches of all kernels of one name. Any of them may be meant by `others`."""
        defined = [each for each in declared if part(each.node, "body")]
        own = [k for k in self._compiled[name] if any(k.scope in (None, d.scope) for d in defined)]
        elsewhere = {*map(_signature, declared)} - {*map(_signature, defined)}
        matches: dict[str, list[_Match]] = defaultdict(list)
        for site in self._sites[name]:
            meant = [each for each in site.declarations if each in declared]
            may_omit = any("=" in text(_parameters(each)) for each in meant)
            overloads = {_signature(each) for each in meant if _could_mean(site, each, may_omit)}
            fitting = (k for k in own if meant and _fits(site, k, meant[0].scope, may_omit))
            bound = [(k, terms) for k in fitting if (terms := _bound(site, k)) is not None]
            if len(overloads) == 1 and overloads <= elsewhere:
                self._add_elsewhere(meant[0].scope, name, self._launches(site, {}))
            elif len(overloads) == 1 and (bound or site.template):
                for kernel, terms in bound:
                    matches[kernel.symbol].append(self._match(site, kernel, terms, len(bound) == 1))
            else:
                others = [*others, self._unknown(site)]
        for scope in sorted({scope for scope, _ in elsewhere}) if others else ():
            self._add_elsewhere(scope, name, others)
        for kernel in own:
            read = _certain(matches[kernel.symbol], has_other_origins=is_explicit or bool(others))
            if read or others or kernel.template_arguments is None:
                self._result.of_symbols[kernel.symbol] = [*read, *others]

    def _add_elsewhere(self, scope: NameScope, name: str, launches: list[ReadLaunch]) -> None:
        self._result.of_other_files.setdefault("::".join([*scope, name]), []).extend(launches)

    def _match(self, site: LaunchSite, kernel: _Kernel, bound: BoundTerms, is_only: bool) -> _Match:
        written = site.template_arguments
        is_complete = len(written) == len(kernel.template_arguments or ())
        is_fixed = is_complete and all(isinstance(each, Constant | SourceType) for each in written)
        group: object = site.callee
        if is_only and (is_fixed or not site.template):
            group = None
        elif is_complete and all(not isinstance(each, Term) or each in bound for each in written):
            group = site.template, tuple(written)
        knowledge = PathKnowledge(site.facts, bound)
        return _Match(self._launches(site, bound), group, knowledge.rests_on_the_compiler())

    def _launches(self, site: LaunchSite, bound: BoundTerms) -> list[ReadLaunch]:
        """One for each way to the site that gives it other numbers."""
        is_made = site.is_reached and not PathKnowledge(frozenset(), bound).rules_out(site.facts)
        values, launches = [*site.block, site.shared, *site.arguments], []
        for case in PathKnowledge(site.facts, bound).cases(values):
            grid, block = _numbers(case, site.grid), _numbers(case, site.block)
            [shared], arguments = _numbers(case, [site.shared]), _numbers(case, site.arguments)
            if _may_fit("grid", grid) and _may_fit("block", block) and (shared or 0) <= MOST_SHARED:
                place = self._place(site.callee)
                launches.append(
                    ReadLaunch(place, _whole(grid), _whole(block), shared, arguments, is_made)
                )
        return launches or [self._unknown(site)._replace(is_made=is_made)]

    def _unknown(self, site: LaunchSite) -> ReadLaunch:
        return ReadLaunch(self._place(site.callee), is_made=site.is_reached)

    def _place(self, node: Node) -> str:
        return self._code.place(node.start_point.row)


def _certain(matches: Sequence[_Match], *, has_other_origins: bool) -> list[ReadLaunch]:
    """A kernel's launches. Of the sites that only may launch it, what all of them agree on.

    A template is instantiated only where it is used. So if just one group of sites can mean an
    instantiation, then that group does.
    """
    is_alone = len({match.group for match in matches}) == 1 and not has_other_origins
    sure = [m for m in matches if (is_alone or m.group is None) and not m.is_doubtful]
    launches = [launch for match in sure for launch in match.launches]
    unsure = [launch for match in matches if match not in sure for launch in match.launches]
    is_ambiguous = any(match.group is not None for match in matches)
    if unsure and has_other_origins and is_ambiguous:
        return [*launches, ReadLaunch(unsure[0].place, is_made=None)]
    every = [*unsure, *launches]
    made = [each for each in every if each.is_made]
    is_needed = any(each.is_made for each in unsure) or (unsure and not made)
    return [*launches, in_common(made or every)] if is_needed else launches


def _numbers(knowledge: PathKnowledge, values: Iterable[HostValue]) -> tuple[Any, ...]:
    simplified = map(knowledge.simplified, values)
    return tuple(each.number if isinstance(each, Constant) else None for each in simplified)


def _whole(shape: tuple[Any, ...]) -> tuple[int, ...] | None:
    return None if None in shape else shape


def _may_fit(name: str, shape: tuple[Any, ...]) -> bool:
    """If it does not, the driver refuses the launch, so the kernel never runs with it."""
    return is_possible(name, [1 if size is None else size for size in shape])


def _is_a_kernel(declared: GlobalName) -> bool:
    return "__global__" in syntax.specifiers(declared.node)


def _parameters(function: GlobalName) -> Node | None:
    return part(syntax.function_declarator(function.declarator), "parameters")


def _signature(function: GlobalName) -> tuple[NameScope, tuple[object, ...]]:
    """It is the same for a prototype and its definition, and differs between overloads."""
    if "<" in text(syntax.declarator_layers(function.declarator)[-1]):
        return function.scope, ()  # it is a specialisation
    types = []
    for parameter in (each for each in parts(_parameters(function)) if text(each) != "void"):
        base, declarator = text(part(parameter, "type")), text(part(parameter, "declarator"))
        pointers = declarator.count("*") + declarator.count("[")
        types.append((plain_type(base) or "".join(base.split()), pointers))
    return function.scope, (len(function.templates), *types)


def _could_mean(site: LaunchSite, function: GlobalName, may_omit: bool) -> bool:
    """By its number of arguments, and by whether it has template arguments."""
    if not (signature := _signature(function)[1]):
        return False  # a specialisation is no overload
    if site.callee.type != "identifier" and not function.templates:
        return False
    count, is_variadic = len(signature) - 1, "..." in text(_parameters(function))
    return is_variadic or _is_count_right(site, count, may_omit)


def _fits(site: LaunchSite, kernel: _Kernel, scope: NameScope, may_omit: bool) -> bool:
    if site.callee.type != "identifier" and kernel.template_arguments is None:
        return False
    if kernel.parameters is None:
        return True
    return kernel.scope == scope and _is_count_right(site, kernel.parameters, may_omit)


def _is_count_right(site: LaunchSite, count: int, may_omit: bool) -> bool:
    given = len(site.arguments)
    return given == count or (given < count and (may_omit or site.has_a_pack))


def _bound(site: LaunchSite, kernel: _Kernel) -> BoundTerms | None:
    """What must hold for the site to mean this instantiation. None if it cannot mean it."""
    bound, actual = BoundTerms(), kernel.template_arguments or []
    if len(site.template_arguments) > len(actual):
        return None
    for written, spelled in zip(site.template_arguments, actual, strict=False):
        type, number = POINTER if spelled.endswith("*") else plain_type(spelled), _number(spelled)
        if isinstance(written, SourceType) and not _is_type(written, spelled, type):
            return None
        if isinstance(written, TypeParameter) and type:
            written, number = written.size, type.size
        if isinstance(written, Constant | Term) and number is not None:
            value = PathKnowledge(frozenset(), bound).simplified(written)
            if isinstance(value, Constant) and value.number != number:
                return None
            if isinstance(written, Term) and written.type and is_arithmetic(written.type):
                bound[written] = Constant(number, written.type)
    return bound


def _is_type(written: SourceType, spelled: str, plain: SourceType | None) -> bool:
    if plain:
        return written == plain
    return written.name == re.sub(r" (const|volatile)", "", spelled).rpartition("::")[2]


def _number(spelled: str) -> int | None:
    """From a template argument as the demangler spells it: 32, 32u, true or (Mode)1."""
    found = re.fullmatch(r"(?:\(.*\))?(-?[0-9]+)[ul]*", spelled)
    return int(found[1]) if found else {"true": 1, "false": 0}.get(spelled)

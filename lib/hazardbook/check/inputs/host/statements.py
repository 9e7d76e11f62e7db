"""Following a function's statements, to learn what its variables hold at each of its launches."""

import re
from collections import ChainMap
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

from tree_sitter import Node

from hazardbook.check.inputs.host import syntax
from hazardbook.check.inputs.host.expressions import (
    AXES,
    Dim3,
    ExpressionReader,
    HostMeaning,
    joined,
    unknown_shape,
)
from hazardbook.check.inputs.host.global_names import GlobalName, GlobalNames
from hazardbook.check.inputs.host.paths import (
    ANYTHING,
    PathFact,
    PathFacts,
    PathJoin,
    PathKnowledge,
    fact_about,
)
from hazardbook.check.inputs.host.syntax import part, parts, text
from hazardbook.check.inputs.host.values import (
    COMPILE_TIME,
    DIM3,
    INT,
    OPERATIONS,
    POINTER,
    SIZE,
    UNSIGNED,
    Constant,
    HostValue,
    Term,
    converted,
    inputs_of,
    is_arithmetic,
    operation,
    unknown,
)
from hazardbook.check.inputs.host.variables import FunctionVariables, assigned_variable
from hazardbook.check.launches.source_types import SourceType

NEVER_RETURNS = re.compile(r"(std::|::)?(exit|abort|terminate)|__assert_fail|__builtin_unreachable")
LOOPS = "for_statement", "for_range_loop", "while_statement", "do_statement"


class LaunchSite(NamedTuple):
    """One `kernel<...><<<grid, block, shared>>>(arguments)`, with what is known there."""

    callee: Node  # the kernel's name
    declarations: list[GlobalName]  # those that the name means, or none if that is in doubt
    template_arguments: list[HostMeaning]  # those that are written, up to any pack
    grid: Dim3
    block: Dim3
    shared: HostValue
    arguments: list[HostValue]  # up to any pack
    has_a_pack: bool
    facts: PathFacts
    is_reached: bool  # it is not if a condition on the way is always false
    template: Node | None  # the innermost template or generic lambda that it is in


@dataclass(eq=False)
class _Variable:
    name: str
    type: SourceType | None
    is_followed: bool

    def any_value(self, *more: str) -> HostMeaning:
        inputs = frozenset([self.name, *more])
        return unknown_shape(inputs) if self.type == DIM3 else unknown(inputs, self.type)


class _State(NamedTuple):
    """What is known at one point. None stands for the point after a jump."""

    values: dict[_Variable, HostMeaning]
    facts: PathFacts
    is_reached: bool


class FunctionReader(ExpressionReader):
    """Reads one function from its start to its end, once. `sites` then has its launches."""

    def __init__(self, names: GlobalNames, function: GlobalName) -> None:
        self._scopes = ChainMap[str, _Variable | HostMeaning]()
        self._body = function.node.named_children[-1]
        self._variables = FunctionVariables(self._body, names)
        super().__init__(names, function)
        self.sites: list[LaunchSite] = []
        self._values, self._is_reached, self._has_jumped = (
            dict[_Variable, HostMeaning](),
            True,
            False,
        )
        self._template = function.node if function.templates else None
        self._breaks: list[_State | None] = []  # from the innermost switch or loop
        self._exits: list[PathFacts] = []  # what held wherever the function was left
        self._declare_parameters(syntax.function_declarator(function.declarator), function.node)
        self._execute(self._body)

    def local(self, name: str) -> HostMeaning | None:
        if name in self._variables.hidden:
            return unknown([name, COMPILE_TIME])
        if isinstance(found := self._scopes.get(name), _Variable):
            return (found.is_followed and self._values.get(found)) or found.any_value()
        return found or super().local(name)

    def _execute(self, node: Node | None) -> None:
        if not node:
            return
        match node.type:
            case "compound_statement":
                with self._scope():
                    self._execute_all(parts(node))
            case (
                "expression_statement"
                | "init_statement"
                | "else_clause"
                | "comma_expression"
                | "attributed_statement"
            ):
                self._execute_all(parts(node))
            case "declaration":
                self._declare(node)
            case "alias_declaration":
                self._scopes[text(part(node, "name"))] = self.meaning(part(node, "type"))
            case "type_definition":
                for each in node.children_by_field_name("declarator"):
                    self._scopes[text(syntax.declarator_layers(each)[-1])] = self.alias(node, each)
            case "using_declaration" | "namespace_alias_definition":
                self.has_using = True
                if name := part(node, "name"):
                    self._scopes[text(name)] = unknown()
            case "assignment_expression" | "update_expression":
                self._find_sites(node)
                self._assign(node)
            case "if_statement" | "conditional_expression":
                with self._scope():
                    self._branch(node)
            case "parenthesized_expression" if (
                node.named_children[0].type == "conditional_expression"
            ):
                self._execute(node.named_children[0])  # as assert() expands to
            case "switch_statement":
                with self._scope():
                    self._switch(node)
            case kind if kind in (*LOOPS, "try_statement"):
                with self._scope():
                    self._repeat(node)
            case "labeled_statement" | "case_statement":  # a jump can come from anywhere
                self._resume(_State({}, frozenset(), True))
                self._execute_all(parts(node))
            case "break_statement" | "continue_statement":
                self._breaks += [self._state()] * (node.type == "break_statement")
                self._resume(None)
            case _:
                self._find_sites(node, is_statement=True)
                is_a_jump = node.type in ("return_statement", "throw_statement", "goto_statement")
                if is_a_jump or NEVER_RETURNS.fullmatch(text(part(node, "function"))):
                    self._exits.append(self.facts)
                    self._resume(None)

    def _execute_all(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            self._execute(node)

    @contextmanager
    def _scope(self) -> Iterator[None]:
        self._scopes = self._scopes.new_child()
        yield
        self._scopes = self._scopes.parents

    def _state(self) -> _State | None:
        return (
            None if self._has_jumped else _State(dict(self._values), self.facts, self._is_reached)
        )

    def _resume(self, state: _State | None) -> None:
        values, self.facts, self._is_reached = state or _State({}, frozenset(), False)
        self._values, self._has_jumped = dict(values), state is None

    def _assume(self, condition: HostValue, holds: bool) -> None:
        decided = PathKnowledge(self.facts).simplified(condition)
        if isinstance(decided, Constant):
            self._is_reached &= bool(decided.number) == holds
        elif isinstance(condition, Term):
            self.facts |= {PathFact(condition, holds)}

    def _declare_parameters(self, declarator: Node | None, function: Node) -> None:
        for parameter in parts(part(declarator, "parameters")):
            if text(part(parameter, "type")) == "auto":
                self._template = function
            if inner := part(parameter, "declarator"):
                variable = self._new_variable(parameter, inner, self.type_of(parameter, inner))
                # The value of a `std::bool_constant<B>` is the template's, and not the caller's.
                may_be_fixed = self._template and not variable.type
                self._values[variable] = variable.any_value(*[COMPILE_TIME] * bool(may_be_fixed))

    def _declare(self, node: Node) -> None:
        words = syntax.specifiers(node)
        for declarator in node.children_by_field_name("declarator"):
            self._find_sites(declarator)
            value = self.initial_value(node, declarator)
            sizes = (
                value
                if isinstance(value, Dim3)
                else [value]
                if isinstance(value, Constant | Term)
                else []
            )
            type = DIM3 if isinstance(value, Dim3) else sizes[0].type if sizes else None
            variable = self._new_variable(node, declarator, type or self.type_of(node, declarator))
            if words & {"static", "thread_local"}:  # it keeps what an earlier call left in it
                is_assigned = variable.name in self._variables.assigned_in(self._body)
                variable.is_followed &= not (is_assigned or any(isinstance(s, Term) for s in sizes))
            if not (type or words & {"const", "constexpr"}):
                value = variable.any_value(*inputs_of(sizes) - {COMPILE_TIME})
            self._values[variable] = value

    def _new_variable(
        self, declaration: Node, declarator: Node, type: SourceType | None
    ) -> _Variable:
        name = "".join(syntax.declared_name(declarator)[-1:])
        words = syntax.specifiers(declaration)
        is_constant = "constexpr" in words or ("const" in words and type != POINTER)
        is_understood = is_arithmetic(type) or type in (DIM3, POINTER)
        is_followed = is_constant or not is_understood or name not in self._variables.escaped
        variable = self._scopes[name] = _Variable(
            name, type if is_understood else None, is_followed
        )
        return variable

    def _assign(self, node: Node) -> None:
        name, axis = assigned_variable(node) or ("", "")
        if not isinstance(variable := self._scopes.get(name), _Variable) or not variable.type:
            return
        op, right, old = text(part(node, "operator")), part(node, "right"), self.local(name)
        if isinstance(old, Dim3) and not axis:
            self._values[variable] = (
                self.shape(right) if right and op == "=" else variable.any_value()
            )
            return
        target = old[AXES.index(axis)] if isinstance(old, Dim3) else old
        if not isinstance(target, Constant | Term):
            return
        new = self.value(right) if right else Constant(1, INT)
        if op != "=":
            is_known = op[:-1] in OPERATIONS
            new = operation(op[:-1], target, new) if is_known else unknown([name])
        new = converted(new, UNSIGNED if axis else variable.type)
        self._values[variable] = old._replace(**{axis: new}) if isinstance(old, Dim3) else new

    def _condition(self, clause: Node | None) -> Node | None:
        """Executes what comes before a condition's expression, and gives that expression."""
        if clause and clause.type == "condition_clause":
            self._execute(part(clause, "initializer"))
            clause = part(clause, "value")
        if clause and clause.type == "declaration":
            self._declare(clause)
            return part(clause, "value")
        if clause:
            self._find_sites(clause)
        return clause

    def _branch(self, node: Node) -> None:
        condition = self.condition(self._condition(part(node, "condition")))
        before, ends = self._state(), []
        for holds, field in ((True, "consequence"), (False, "alternative")):
            self._resume(before)
            self._assume(condition, holds)
            with self._scope():
                self._execute(part(node, field))
            ends.append(self._state())
        self._resume(_join(*ends))

    def _switch(self, node: Node) -> None:
        chosen = self.value(self._condition(part(node, "condition")))
        cases, entries = parts(part(node, "body")), {}
        for case in cases:
            if case.type == "case_statement" and (label := part(case, "value")):
                before, matches = self._state(), operation("==", chosen, self.value(label))
                self._assume(matches, True)
                entries[case] = self._state()
                self._resume(before)
                self._assume(matches, False)
        unmatched, outer, self._breaks = self._state(), self._breaks, []
        self._resume(None)
        for case in cases:
            if case.type != "case_statement":
                self._execute(case)
                continue
            entry = entries.get(case, unmatched)
            unmatched = unmatched if case in entries else None
            self._resume(_join(self._state(), entry))
            self._execute_all(parts(case)[case in entries :])
        ends, self._breaks = [*self._breaks, self._state(), unmatched], outer
        self._resume(reduce(lambda later, end: _join(end, later), reversed(ends)))

    def _repeat(self, node: Node) -> None:
        """A loop, or a try with its handlers. What it assigns is unknown at its start and end."""
        if node.type in LOOPS:
            self._execute(part(node, "initializer"))
        self._forget(self._variables.assigned_in(node))
        before, exits, breaks = self._state(), len(self._exits), self._breaks
        if node.type in LOOPS:
            self._breaks = []
            if node.type != "do_statement" and (test := self._condition(part(node, "condition"))):
                self._assume(self.condition(test), True)
        handlers = [each for each in parts(node) if each.type == "catch_clause"]
        for each in (node, *handlers):
            self._execute(part(each, "body"))
            self._resume(before)
        self._breaks = breaks
        if left := frozenset[PathFact]().union(*self._exits[exits:]) - self.facts:
            self.facts |= {fact_about(inputs_of(fact.condition for fact in left))}

    def _forget(self, names: set[str]) -> None:
        for name in names:
            if isinstance(variable := self._scopes.get(name), _Variable) and variable.type:
                old = self.local(name)
                sizes = old if isinstance(old, Dim3) else [old] if isinstance(old, Term) else []
                self._values[variable] = variable.any_value(*inputs_of(sizes))

    def _find_sites(self, node: Node, *, is_statement: bool = False) -> None:
        """In an expression. One that is not a whole statement may be under any condition."""
        if b"<<<" not in (node.text or b""):
            return
        if node.type == "lambda_expression":
            self._lambda(node)
        elif configuration := syntax.launch_configuration(node):
            outer, self.facts = (
                self.facts,
                self.facts | {fact_about([] if is_statement else [ANYTHING])},
            )
            self._add_site(node, parts(configuration))
            self.facts = outer
        elif node.type != "compound_statement":  # whose variables would not be known
            is_statement &= node.type in ("parenthesized_expression", "return_statement")
            for child in parts(node):
                self._find_sites(child, is_statement=is_statement)

    def _lambda(self, node: Node) -> None:
        """It may be called at any later time, and under any condition."""
        outer = self._state(), self._template, self._breaks, self._exits
        self._breaks, self._exits = [], []
        self._forget(self._variables.assigned_in(self._body))
        self.facts |= {fact_about([ANYTHING])}
        with self._scope():
            for parameter in parts(part(node, "template_parameters")):
                name, meaning = self.template_parameter(parameter)
                self._scopes[name], self._template = meaning, node
            self._declare_parameters(part(node, "declarator"), node)
            self._execute(part(node, "body"))
        state, self._template, self._breaks, self._exits = outer
        self._resume(state)

    def _add_site(self, call: Node, configuration: list[Node]) -> None:
        callee = syntax.without_parentheses(call.named_children[0])
        name = syntax.qualified_name(callee)
        if not name or self.local(name[0]) is not None or len(configuration) < 2:
            return
        written = parts(part(syntax.last_name(callee), "arguments"))
        given = parts(part(call, "arguments"))
        arguments = [*map(self.value, _before_any_pack(given))]
        shared = self.value(configuration[2]) if configuration[2:] else Constant(0, SIZE)
        site = LaunchSite(
            syntax.last_name(callee),
            self.names.lookup(name, self.where, is_open=self.has_using),
            [*map(self.meaning, _before_any_pack(written))],
            self.shape(configuration[0]),
            self.shape(configuration[1]),
            converted(shared, SIZE),
            arguments,
            len(arguments) < len(given),
            self.facts,
            self._is_reached,
            self._template,
        )
        self.sites.append(site)


def _join(first: _State | None, second: _State | None) -> _State | None:
    if not (first and second):
        return first or second
    if first.is_reached != second.is_reached:
        return first if first.is_reached else second
    join = PathJoin.of(first.facts, second.facts)
    values = {
        variable: value if value is other else joined(join, value, other)
        for variable, value in first.values.items()
        if (other := second.values.get(variable))
    }
    return _State(values, join.common | join.summary, first.is_reached)


def _before_any_pack(nodes: list[Node]) -> Iterator[Node]:
    for node in nodes:
        if text(node).endswith("..."):
            return
        yield node

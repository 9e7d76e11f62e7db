"""Working out what an expression or a type of host code stands for."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from tree_sitter import Node

from hazardbook.check.inputs.host import syntax
from hazardbook.check.inputs.host.global_names import CLASSES, GlobalName, GlobalNames
from hazardbook.check.inputs.host.paths import PathFact, PathFacts, PathJoin, PathKnowledge
from hazardbook.check.inputs.host.syntax import part, parts, qualified_name, text
from hazardbook.check.inputs.host.values import (
    BOOL,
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
    common_type,
    converted,
    inputs_of,
    is_arithmetic,
    literal,
    operation,
    plain_type,
    unknown,
)
from hazardbook.check.launches.source_types import SourceType

AUTO = SourceType("auto", "opaque", 0)
AXES = "x", "y", "z"
CASTS = "static_cast", "reinterpret_cast", "const_cast"
CUDA_API = re.compile(r"(cu|cuda|cublas|cublasLt|cudnn|cufft|curand|cusolver|cusparse)[A-Z]\w+")
CHANGES_A_VARIABLE = re.compile(r"\+\+|--|[^=!<>]=[^=]|<<=|>>=")
ONE = Constant(1, UNSIGNED)
ANY_MEMBER = "this"  # the input of a term that depends on a member of the class


class Dim3(NamedTuple):
    """A value of CUDA's type for the shapes of grids and blocks."""

    x: HostValue
    y: HostValue
    z: HostValue


class TypeParameter(NamedTuple):
    """The `T` of a template. A kernel's instantiation may show which type it is."""

    size: Term


# What a name or an expression stands for. A type that is not understood is an unknown value.
HostMeaning = HostValue | Dim3 | SourceType | TypeParameter


class ExpressionReader:
    """Reads the expressions of one declaration."""

    def __init__(self, names: GlobalNames, where: GlobalName) -> None:
        self.names, self.where, self.has_using = names, where, False
        self.facts: PathFacts = frozenset()
        self._parameters: dict[str, HostMeaning] = {}
        for parameter in where.templates:
            name, meaning = self.template_parameter(parameter)
            self._parameters[name] = names.meanings.setdefault(parameter, meaning)

    def local(self, name: str) -> HostMeaning | None:
        return self._parameters.get(name)

    def template_parameter(self, node: Node) -> tuple[str, HostMeaning]:
        if declarator := part(node, "declarator"):
            name, type = syntax.declared_name(declarator), self.type_of(node, declarator)
            return "".join(name), unknown(type=type if is_arithmetic(type) else None)
        name_node = part(node, "name") or next(iter(parts(node)), None)
        return text(name_node), TypeParameter(unknown(type=SIZE))

    def value(self, node: Node | None) -> HostValue:
        meaning = self.meaning(node)
        return meaning if isinstance(meaning, Constant | Term) else unknown(_inputs(meaning))

    def condition(self, node: Node | None) -> HostValue:
        """It is a constant wherever the facts of the path decide it."""
        condition = converted(self.value(node), BOOL)
        decided = PathKnowledge(self.facts).simplified(condition)
        return decided if isinstance(decided, Constant) else condition

    def meaning(self, node: Node | None) -> HostMeaning:
        if not node:
            return unknown()
        match (node := syntax.without_parentheses(node)).type:
            case "number_literal":
                return literal(text(node))
            case "true" | "false":
                return Constant(int(node.type == "true"), BOOL)
            case "null":
                return Constant(0, POINTER)
            case "primitive_type" | "sized_type_specifier":
                return plain_type(text(node)) or unknown()
            case "placeholder_type_specifier" if text(node) == "auto":
                return AUTO
            case "identifier" | "type_identifier" | "qualified_identifier":
                return self._named(node)
            case "type_descriptor":
                return self.alias(node, part(node, "declarator"))
            case "unary_expression" | "binary_expression":
                return self._operation(node)
            case "conditional_expression":
                return self._conditional(node)
            case "sizeof_expression":
                return self._size(node)
            case "cast_expression" | "compound_literal_expression":
                type = self.meaning(part(node, "type"))
                return self.initialised(type, _initialisers(part(node, "value")))
            case "call_expression":
                return self._call(node)
            case "field_expression" if (axis := text(part(node, "field"))) in AXES:
                whole = self.meaning(part(node, "argument"))
                return (
                    whole[AXES.index(axis)] if isinstance(whole, Dim3) else unknown(_inputs(whole))
                )
        return unknown(self.inputs_in([node]))

    def alias(self, declaration: Node, declarator: Node | None) -> HostMeaning:
        """The type that a declarator makes of the declaration's own."""
        layers = {
            each.type.removeprefix("abstract_") for each in syntax.declarator_layers(declarator)
        }
        layers -= {*syntax.NAMES, "primitive_type", "init_declarator"}
        if "volatile" in syntax.specifiers(declaration) or layers - {"pointer_declarator"}:
            return unknown()
        return POINTER if layers else self.meaning(part(declaration, "type"))

    def type_of(self, declaration: Node, declarator: Node | None) -> SourceType | None:
        type = self.alias(declaration, declarator)
        return type if isinstance(type, SourceType) else None

    def initial_value(self, declaration: Node, declarator: Node) -> HostMeaning:
        """What a variable holds once it is declared."""
        type, given = self.alias(declaration, declarator), part(declarator, "value")
        if declarator.next_named_sibling in declaration.children_by_field_name("default_value"):
            given = declarator.next_named_sibling  # as a member of a class has it
        if given:
            return self.initialised(type, _initialisers(given))
        name, listed = part(declarator, "declarator"), part(declarator, "parameters")
        if listed and text(name).isidentifier() and (arguments := syntax.as_arguments(listed)):
            return self.initialised(self.alias(declaration, name), arguments)
        is_defined = "extern" not in syntax.specifiers(declaration) and not part(
            declaration, "value"
        )
        return Dim3(ONE, ONE, ONE) if type == DIM3 and is_defined else unknown()

    def initialised(self, type: HostMeaning, arguments: Sequence[Node]) -> HostMeaning:
        """A value of the type, which is constructed from these arguments."""
        if type == AUTO and len(arguments) == 1:
            meaning = self.meaning(arguments[0])
            return meaning if isinstance(meaning, Constant | Term | Dim3) else unknown()
        if type == DIM3 and len(arguments) == 1:
            return self.shape(arguments[0])
        if type == DIM3 and len(arguments) <= len(AXES):
            sizes = [converted(self.value(each), UNSIGNED) for each in arguments]
            return Dim3(*[*sizes, ONE, ONE, ONE][:3])
        is_a_number = isinstance(type, SourceType) and (is_arithmetic(type) or type == POINTER)
        if isinstance(type, SourceType) and is_a_number and len(arguments) <= 1:
            return converted(self.value(arguments[0]) if arguments else Constant(0, INT), type)
        return unknown(self.inputs_in(arguments))

    def shape(self, node: Node) -> Dim3:
        """An expression, converted to a dim3."""
        is_a_list = node.type == "initializer_list"
        meaning = self.initialised(DIM3, parts(node)) if is_a_list else self.meaning(node)
        if isinstance(meaning, Constant | Term) and is_arithmetic(meaning.type):
            return Dim3(converted(meaning, UNSIGNED), ONE, ONE)
        return meaning if isinstance(meaning, Dim3) else unknown_shape(_inputs(meaning))

    def inputs_in(self, nodes: Sequence[Node]) -> frozenset[str]:
        """The variables that some expressions may depend on."""
        inputs, waiting = set[str](), list(nodes)
        for node in waiting:  # which grows
            if node.type in ("identifier", "type_identifier", "qualified_identifier"):
                inputs |= _inputs(self._named(node))
            elif node.type == "this":
                inputs.add(ANY_MEMBER)
            elif node.type == "call_expression" and parts(node)[0].type == "identifier":
                waiting += parts(part(node, "arguments"))
            elif node.type != "lambda_expression":
                waiting += parts(node)
        return frozenset(inputs or [COMPILE_TIME])

    def _named(self, node: Node) -> HostMeaning:
        if "<" in (spelled := text(node)) or not (name := qualified_name(node)):
            return unknown()
        if (local := self.local(name[0])) is not None:
            return local if len(name) == 1 else unknown()
        if name == ("__null",):
            return Constant(0, POINTER)
        found = self.names.lookup(name, self.where, is_open=self.has_using)
        if len(meanings := {self._global(name[-1], each) for each in found}) == 1:
            return meanings.pop()
        is_a_librarys = name[-1] not in self.names.by_name or name[0] == "std"
        return (is_a_librarys and plain_type("".join(spelled.split()))) or unknown()

    def _global(self, name: str, declared: GlobalName) -> HostMeaning:
        node, declarator = declared.node, declared.declarator
        if node.type in ("declaration", "field_declaration"):
            words = syntax.specifiers(node)
            is_a_pointer = "*" in text(declarator).partition("=")[0]
            if not ("constexpr" in words or ("const" in words and not is_a_pointer)):
                return unknown([ANY_MEMBER if node.type == "field_declaration" else name])
            if node.type == "field_declaration" and "static" not in words:
                return unknown([ANY_MEMBER])  # a constructor can give it another value
        if declarator not in self.names.meanings:
            self.names.meanings[declarator] = unknown()  # in case it is defined through itself
            self.names.meanings[declarator] = ExpressionReader(self.names, declared)._own_meaning()
        meaning: HostMeaning = self.names.meanings[declarator]
        return meaning

    def _own_meaning(self) -> HostMeaning:
        """Of the declaration that this reader is for."""
        _, templates, node, declarator = self.where
        name = text(part(node, "name"))
        if node.type in ("declaration", "field_declaration"):
            return self.initial_value(node, declarator)
        if node.type == "type_definition":
            return self.alias(node, declarator)
        if node.type == "alias_declaration":
            return self.meaning(part(node, "type"))
        if node.type in CLASSES and not templates:
            return SourceType(name, "struct", 0)
        if node.type == "enum_specifier":
            base = self.meaning(part(node, "base")) if part(node, "base") else INT
            if isinstance(base, SourceType):
                return base._replace(name=name) if declarator == node else self._enumerator(base)
        return unknown()

    def _enumerator(self, type: SourceType) -> HostValue:
        """One with no value of its own is one more than the one before it."""
        listed = parts(part(self.where.node, "body"))
        backwards = [
            part(each, "value") for each in listed[listed.index(self.where.declarator) :: -1]
        ]
        steps = next((n for n, given in enumerate(backwards) if given), len(backwards) - 1)
        start = self.value(backwards[steps]) if backwards[steps] else Constant(0, INT)
        least, most = type.limits()
        if isinstance(start, Constant) and least <= start.number + steps <= most:
            return Constant(start.number + steps, type)
        return unknown()

    def _operation(self, node: Node) -> HostValue:
        op, operands = text(part(node, "operator")), [*map(self.value, parts(node))]
        if len(operands) == 1 and op in ("+", "-"):
            return (
                operation("negative", *operands)
                if op == "-"
                else operation("+", operands[0], Constant(0, INT))
            )
        op = {"not": "!", "and": "&&", "or": "||"}.get(op, op)
        return operation(op, *operands) if op in OPERATIONS else unknown(inputs_of(operands))

    def _conditional(self, node: Node) -> HostMeaning:
        condition, arms = self.condition(part(node, "condition")), []
        facts = [
            PathFact(condition, holds) for holds in (True, False) if isinstance(condition, Term)
        ]
        for index, field in enumerate(("consequence", "alternative")):
            outer, self.facts = self.facts, self.facts | set(facts[index : index + 1])
            arms.append(self.meaning(part(node, field)))
            self.facts = outer
        first, second = arms
        if isinstance(first, Constant | Term) and isinstance(second, Constant | Term):
            is_a_pointer = POINTER in (first.type, second.type)
            if not (type := POINTER if is_a_pointer else common_type(first, second)):
                return unknown(inputs_of([condition, first, second]))
            first, second = converted(first, type), converted(second, type)
        elif not (isinstance(first, Dim3) and isinstance(second, Dim3)):
            return unknown(self.inputs_in([node]))
        if isinstance(condition, Constant):
            return first if condition.number else second
        return joined(PathJoin.of(*(self.facts | {fact} for fact in facts)), first, second)

    def _size(self, node: Node) -> HostValue:
        match self.meaning(part(node, "type") or part(node, "value")):
            case TypeParameter(size) if "..." not in text(node):
                return size
            case SourceType(size=size) if size:
                return Constant(size, SIZE)
        return unknown(type=SIZE)

    def _call(self, node: Node) -> HostMeaning:
        function, arguments = node.named_children[0], parts(part(node, "arguments"))
        name, types = qualified_name(function), parts(part(syntax.last_name(function), "arguments"))
        if types and name[-1:] and name[-1] in CASTS:
            return self.initialised(self.meaning(types[0]), arguments)
        if isinstance(type := self.meaning(function), SourceType):
            return self.initialised(type, arguments)
        if name and self.local(name[0]) is None and not types:
            if CUDA_API.fullmatch(name[-1]):
                return unknown([f"the call at {node.start_byte}"])
            is_standard = name[:-1] == ("std",) or (
                not any(name[:-1]) and name[-1] not in self.names.by_name
            )
            if name[-1] in ("min", "max") and len(arguments) == 2 and is_standard:
                return operation(name[-1], *map(self.value, arguments))
            found = self.names.lookup(name, self.where, is_open=self.has_using)
            if (
                len(found) == 1
                and "<" not in text(function)
                and (result := self._inlined(found[0], arguments))
            ):
                return result
        return unknown(self.inputs_in([node]))

    def _inlined(self, function: GlobalName, arguments: Sequence[Node]) -> HostMeaning | None:
        """The result of a helper that only returns an expression, such as `ceil_div(a, b)`."""
        node, body = function.node, part(function.node, "body")
        parameters = parts(part(function.declarator, "parameters"))
        is_simple = [each.type for each in parts(body)] == ["return_statement"]
        if not is_simple or node.has_error or CHANGES_A_VARIABLE.search(text(body)):
            return None
        may_be_virtual = node.parent and node.parent.type == "field_declaration_list"
        is_recursive = function in self.names.meanings
        if (
            may_be_virtual
            or is_recursive
            or function.templates
            or len(parameters) != len(arguments)
        ):
            return None
        callee = ExpressionReader(self.names, function)
        for parameter, argument in zip(parameters, arguments, strict=True):
            declarator = part(parameter, "declarator")
            meaning = self.initialised(callee.alias(parameter, declarator), [argument])
            callee._parameters["".join(syntax.declared_name(declarator))] = meaning
        callee.facts, self.names.meanings[function] = self.facts, None
        result = callee.initialised(callee.meaning(part(node, "type")), parts(parts(body)[0]))
        del self.names.meanings[function]
        return result


def unknown_shape(inputs: frozenset[str]) -> Dim3:
    return Dim3(*(unknown(inputs, UNSIGNED) for _ in AXES))


def joined(join: PathJoin, first: HostMeaning, second: HostMeaning) -> HostMeaning:
    """What a variable holds after a join, before which it held one of these."""
    if isinstance(first, Dim3) and isinstance(second, Dim3):
        return Dim3(*map(join.value, first, second))
    if isinstance(first, Constant | Term) and isinstance(second, Constant | Term):
        return join.value(first, second)
    return unknown(_inputs(first) | _inputs(second))


def _inputs(meaning: HostMeaning) -> frozenset[str]:
    if isinstance(meaning, SourceType):
        return frozenset()
    return inputs_of([meaning] if isinstance(meaning, Constant | Term) else meaning)


def _initialisers(node: Node | None) -> list[Node]:
    is_a_list = node and node.type in ("argument_list", "initializer_list")
    return parts(node) if is_a_list or not node else [node]

"""Finding out which of a function's variables can be followed, and where they are assigned.

A variable can be followed if it is only read, or assigned by a statement of its own. One that has
its address taken, or is passed to a function that may take a reference, can change at any time.
"""

import re

from tree_sitter import Node

from hazardbook.check.inputs.host import syntax
from hazardbook.check.inputs.host.expressions import AXES, CASTS, CUDA_API
from hazardbook.check.inputs.host.global_names import GlobalNames
from hazardbook.check.inputs.host.syntax import part, parts, text
from hazardbook.check.inputs.host.values import plain_type

TAKES_VALUES = re.compile(
    r"f?printf|sn?printf|min|max|(ceil|floor|sqrt|pow|log2?|f?abs|round)f?|[mc]alloc|mem(set|cpy)"
)
# The nodes that only read the variables that are their children.
READERS = (
    *("unary_expression", "sizeof_expression", "subscript_expression", "subscript_argument_list"),
    *("condition_clause", "kernel_call_syntax", "template_argument_list", "type_descriptor"),
    *("lambda_capture_specifier", "qualified_identifier", "new_declarator", "return_statement"),
    *("for_statement", "do_statement", "case_statement", "static_assert_declaration"),
)
# The nodes that are statements or hold them, in the places where `FunctionReader` looks for those.
HOLDS_STATEMENTS = re.compile(r"\w+_statement|for_range_loop|(else|catch|condition)_clause")


class FunctionVariables:
    """How one function uses each name. Two variables of one name are not told apart."""

    def __init__(self, body: Node, names: GlobalNames) -> None:
        self.escaped = set[str]()  # the names that can change at any time, unless they are const
        self.hidden = set[str]()  # those that are declared in a way that is not followed
        self._assignments: list[tuple[int, str]] = []
        self._names = names
        self._visit(body, is_read=False, is_statement=True)

    def assigned_in(self, node: Node) -> set[str]:
        return {name for at, name in self._assignments if node.start_byte <= at < node.end_byte}

    def _visit(self, node: Node | None, *, is_read: bool, is_statement: bool = False) -> None:
        """`is_read` says that the node's value is only read, so no reference to it is made."""
        if not node:
            return
        kind, children = node.type, node.named_children
        reads = [kind in READERS] * len(children)
        match kind:
            case "identifier" | "type_identifier" if not is_read:
                self.escaped.add(text(node))
            case "assignment_expression" | "update_expression":
                if is_statement and (target := assigned_variable(node)):
                    self._assignments.append((node.start_byte, target[0]))
                    reads[0] = True
                reads[1:] = [True] * len(children[1:])
            case "declaration":
                return self._visit_declaration(node)
            case (
                "parenthesized_expression"
                | "comma_expression"
                | "argument_list"
                | "initializer_list"
            ):
                reads = [is_read] * len(children)
            case "conditional_expression":
                reads = [True, is_read, is_read]
            case "binary_expression":  # streams and archives overload these two operators
                reads = [True, text(part(node, "operator")) not in (">>", "&")]
            case "pointer_expression":
                reads = [text(part(node, "operator")) == "*"]
            case "field_expression":
                reads = [is_read and text(part(node, "field")) in AXES, True]
            case "cast_expression":
                reads = [True, "&" not in text(children[0])]
            case "compound_literal_expression":
                reads = [True, bool(plain_type(text(children[0])))]
            case "call_expression":
                reads = [False] + [self._takes_values(node)] * len(children[1:])
            case "for_range_loop" | "field_declaration" | "structured_binding_declarator":
                self._hide(node.children_by_field_name("declarator") or children)
            case "catch_clause" | "lambda_capture_initializer" | "enumerator":
                self._hide(children[:1])
            case "using_declaration" if node.children[1].type != "namespace":
                self.hidden.add(text(syntax.last_name(children[-1])))
            case "struct_specifier" | "class_specifier" | "enum_specifier" if part(node, "body"):
                self.hidden.add(text(part(node, "name")))
        is_statement &= bool(HOLDS_STATEMENTS.fullmatch(kind)) or kind == "comma_expression"
        for child, is_read in zip(children, [*reads, *[False] * len(children)], strict=False):
            self._visit(
                child, is_read=is_read, is_statement=is_statement and _is_executed(node, child)
            )

    def _visit_declaration(self, node: Node) -> None:
        type = part(node, "type")
        copies = text(type) == "auto" or bool(plain_type(text(type)))
        self._visit(type, is_read=True)
        self._visit(part(node, "value"), is_read=False)
        for declarator in node.children_by_field_name("declarator"):
            layers = syntax.declarator_layers(declarator)
            is_read = copies and all(each.type != "reference_declarator" for each in layers)
            self._visit(part(declarator, "value"), is_read=is_read)
            for layer in layers:
                if layer.type == "structured_binding_declarator":
                    self._hide([layer])
                elif listed := part(layer, "parameters"):
                    for argument in syntax.as_arguments(listed) or ():
                        self._visit(argument, is_read=is_read)
                self._visit(part(layer, "size"), is_read=True)

    def _hide(self, nodes: list[Node]) -> None:
        below = (each for node in nodes for each in syntax.descendants(node))
        self.hidden |= {text(each) for each in below if each.type == "identifier"}

    def _takes_values(self, call: Node) -> bool:
        function = call.named_children[0]
        if syntax.launch_configuration(call) or plain_type(text(function)):
            return True
        if not (name := syntax.qualified_name(function)):
            return False
        if name[-1] in CASTS:
            return "&" not in text(function)
        if not (declared := self._names.by_name.get(name[-1])) or name[0] == "std":
            return bool(TAKES_VALUES.fullmatch(name[-1]) or CUDA_API.fullmatch(name[-1]))
        lists = [
            part(syntax.function_declarator(each.declarator), "parameters") for each in declared
        ]
        parameters = (each for listed in lists for each in parts(listed))
        return all(lists) and not any(
            "&" in text(p) and "const" not in syntax.specifiers(p) for p in parameters
        )


def assigned_variable(assignment: Node) -> tuple[str, str] | None:
    """The name in `n = 1` or `++n`, or the name and the axis in `block.x = 1`."""
    target, axis = assignment.named_children[0], ""
    if target.type == "field_expression" and text(part(target, "operator")) == ".":
        target, axis = target.named_children[0], text(part(target, "field"))
    return (text(target), axis) if target.type == "identifier" and axis in ("", *AXES) else None


def _is_executed(parent: Node, child: Node) -> bool:
    """`FunctionReader` only evaluates a condition, and what is returned or thrown."""
    if parent.type.endswith(("return_statement", "throw_statement")):
        return False
    return child not in (part(parent, field) for field in ("condition", "value", "right")) or (
        child.type == "condition_clause" or parent.type == "comma_expression"
    )

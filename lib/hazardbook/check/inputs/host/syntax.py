"""Parsing preprocessed CUDA C++, and taking its names and declarations apart."""

import re
from collections.abc import Iterator

import tree_sitter_cuda
from tree_sitter import Language, Node, Parser

CUDA = Language(tree_sitter_cuda.language())
PARENTHESES = rb"\((?:[^()]|" * 6 + rb"\([^()]*\)" + rb")*\)" * 6
ATTRIBUTE = re.compile(rb"\b(?:__attribute__\s*" + PARENTHESES + rb"|__extension__\b)")
SPACED_CHEVRONS = re.compile(rb"<<[ \t]*<([^;]*?)>[ \t]*>[ \t]*>(?=\s*\()")
# A parser that does not know which names are types could take `(N) - 1` for a cast.
NAME_IN_PARENTHESES = re.compile(
    rb"([-+*/%(,=<?:]\s*)\(\s*(?!(?:int|long|unsigned|float|double)\b)([A-Za-z_]\w*)\s*\)"
    rb"(?=\s*[-+*](?![-+]))"
)
NAMES = "identifier", "type_identifier", "field_identifier", "namespace_identifier"
TEMPLATE_NAMES = "template_function", "template_type", "template_method"


def parse(code: bytes) -> Node:
    """Each line keeps its number."""

    def plain(attribute: re.Match[bytes]) -> bytes:
        is_global = attribute[0] == b"__attribute__((global))"
        return b"__global__" if is_global else b" " + b"\n" * attribute[0].count(b"\n")

    code = SPACED_CHEVRONS.sub(rb"<<<\1>>>", ATTRIBUTE.sub(plain, code))
    code = NAME_IN_PARENTHESES.sub(_without_parentheses, code)
    return Parser(CUDA).parse(code).root_node


def _without_parentheses(found: re.Match[bytes]) -> bytes:
    return found[1] + found[2] + b"\n" * found[0][len(found[1]) :].count(b"\n")


def as_arguments(parameters: Node) -> list[Node] | None:
    """The parser takes `dim3 block(W, H);` for a function. This gives W and H as expressions."""
    root = Parser(CUDA).parse(b"int x = f%s;" % (parameters.text or b"")).root_node
    lists = (node for node in descendants(root) if node.type == "argument_list")
    return None if root.has_error else next(lists).named_children


def text(node: Node | None) -> str:
    return (node.text or b"").decode(errors="replace") if node else ""


def part(node: Node | None, field: str) -> Node | None:
    return node and node.child_by_field_name(field)


def parts(node: Node | None) -> list[Node]:
    return node.named_children if node else []


def descendants(node: Node) -> Iterator[Node]:
    """The node and all that are below it, in the order of the text."""
    waiting = [node]
    while waiting:
        yield (node := waiting.pop())
        waiting += reversed(node.named_children)


def without_parentheses(node: Node) -> Node:
    while node.type == "parenthesized_expression" and node.named_child_count == 1:
        node = node.named_children[0]
    return node


def launch_configuration(node: Node) -> Node | None:
    """The `<<<...>>>` of a call, if it has one."""
    return next((each for each in node.named_children if each.type == "kernel_call_syntax"), None)


def qualified_name(node: Node | None) -> tuple[str, ...]:
    """Such as ("a", "k") for a::k<3>, and ("", "k") for ::k. What is not a name gives ()."""
    if node and node.type == "qualified_identifier":
        scope = qualified_name(part(node, "scope")) if part(node, "scope") else ("",)
        name = qualified_name(part(node, "name"))
        return (*scope, *name) if scope and name else ()
    if node and node.type in TEMPLATE_NAMES:
        return qualified_name(part(node, "name"))
    return (text(node),) if node and node.type in NAMES else ()


def last_name(node: Node) -> Node:
    """A name without its qualifiers, which still has its template arguments."""
    while node.type == "qualified_identifier" and (name := part(node, "name")):
        node = name
    return node


def declarator_layers(declarator: Node | None) -> list[Node]:
    """From the outside in: `*p = 0` has an initialiser, then a pointer, and then the name."""
    layers = []
    while declarator:
        layers.append(declarator)
        if not declarator.type.endswith("_declarator"):
            break
        declarator = part(declarator, "declarator") or next(reversed(parts(declarator)), None)
    return layers


def declared_name(declarator: Node | None) -> tuple[str, ...]:
    return qualified_name(next(reversed(declarator_layers(declarator)), None))


def function_declarator(declarator: Node | None) -> Node | None:
    return next((d for d in declarator_layers(declarator) if d.type == "function_declarator"), None)


def specifiers(declaration: Node) -> set[str]:
    """Its words such as const, static and __global__."""
    kinds = "type_qualifier", "storage_class_specifier", "__global__"
    return {text(each) for each in declaration.children if each.type in kinds}

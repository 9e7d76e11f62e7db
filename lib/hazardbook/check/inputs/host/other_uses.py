"""Finding where a kernel is named, other than at a site that was read.

The search is for the name in the text, so it also finds what the parser did not understand.
"""

import re
from collections.abc import Collection, Iterator

from tree_sitter import Node

from hazardbook.check.inputs.host.syntax import launch_configuration, part, text

NOT_A_FUNCTION = "field_identifier", "namespace_identifier", "statement_identifier"
AROUND_A_NAME = "qualified_identifier", "template_function"
AROUND_AN_ADDRESS = "parenthesized_expression", "cast_expression", "pointer_expression"
ONLY_ASKS = re.compile(r"cudaFunc[GS]et\w+|cudaOccupancy\w+")  # and so launches nothing


def other_uses(
    root: Node, kernels: Collection[str], read: Collection[int], symbols: Collection[str]
) -> Iterator[tuple[str, Node]]:
    """Each such use, with the kernel's name. `read` has the bytes at which the sites start.

    A string counts if it is one of `symbols`, since the driver can find a kernel by its symbol.
    """
    names = "|".join(map(re.escape, kernels)).encode()
    for found in re.finditer(rb"\b(?:%s)\b" % names, root.text or b"") if kernels else ():
        start, name = root.start_byte + found.start(), found[0].decode()
        node = root.descendant_for_byte_range(start, start + len(found[0]))
        if not node or start in read or node.type in NOT_A_FUNCTION:
            continue
        if node.type.endswith("string_content") and not (text(node) == name and name in symbols):
            continue
        while node.parent and node.parent.type in AROUND_A_NAME:
            node = node.parent
        if is_instantiated_explicitly(node) or _may_launch(node):
            yield name, node


def is_instantiated_explicitly(name: Node) -> bool:
    """Whether the name is that of an explicit instantiation or specialisation."""
    declaration = _is_declared(name) and name.parent and name.parent.parent
    return bool(declaration and (declaration.type == "template_instantiation" or "<" in text(name)))


def _is_declared(name: Node) -> bool:
    return bool(name.parent and name.parent.type == "function_declarator")


def _may_launch(name: Node) -> bool:
    if _is_declared(name):
        return False
    if (call := name.parent) and call.type == "call_expression" and name == part(call, "function"):
        return bool(launch_configuration(call) or call.has_error)  # or else a namesake is called
    while name.parent and name.parent.type in AROUND_AN_ADDRESS:
        name = name.parent
    call = name.parent.parent if name.parent and name.parent.type == "argument_list" else None
    return not ONLY_ASKS.fullmatch(text(part(call, "function")))

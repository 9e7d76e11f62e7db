"""What the user's code declares outside of its functions, and which of those a name means."""

from collections import defaultdict
from typing import Any, NamedTuple

from tree_sitter import Node

from hazardbook.check.inputs.host.syntax import (
    declared_name,
    descendants,
    part,
    parts,
    qualified_name,
    text,
)

CLASSES = "struct_specifier", "class_specifier", "union_specifier"
DECLARATIONS = "declaration", "field_declaration", "type_definition", "function_definition"
HOLDERS = "declaration_list", "linkage_specification", "friend_declaration", "ERROR"
NameScope = tuple[str, ...]  # the namespaces and classes around a declaration, outermost first


class GlobalName(NamedTuple):
    """One declaration of a name, in a namespace or a class."""

    scope: NameScope
    templates: tuple[Node, ...]  # the parameters of the templates that it is in
    node: Node
    declarator: Node  # the part of the node that declares this name


class GlobalNames:
    """An index of the declarations of one file. Those of libraries are not in it."""

    def __init__(self, root: Node) -> None:
        self.by_name: dict[str, list[GlobalName]] = defaultdict(list)
        self.functions: list[GlobalName] = []  # those with a body
        self.meanings: dict[object, Any] = {}  # the values and types that have been worked out
        self._scopes = set[NameScope]([()])
        # The scopes that take in names from others, through `using` or from a base class.
        self._open = set[NameScope]()
        for node in root.named_children:
            self._add(node, (), ())

    def lookup(
        self, name: NameScope, user: GlobalName, *, is_open: bool = False
    ) -> list[GlobalName]:
        """The declarations, all of one scope, that a name means in `user`. None if in doubt.

        `is_open` says that the name is in a function that has a `using` of its own.
        """
        qualifier, scope = name[:-1], user.scope
        if not name[0]:
            qualifier, scope, is_open = qualifier[1:], (), False
        aliases = (d for q in qualifier for d in self.by_name.get(q, ()) if _is_an_alias(d.node))
        declared = self.by_name.get(name[-1], [])
        found = [d for d in declared if d.scope[len(d.scope) - len(qualifier) :] == qualifier]
        if any(aliases) or not found:
            return []
        is_only = len({each.scope for each in found}) == 1
        for depth in range(len(scope), -1, -1):
            if here := [each for each in found if each.scope == scope[:depth] + qualifier]:
                is_later = here[0].node.start_byte > user.node.start_byte
                return here if is_only or not (is_open or is_later) else []
            is_open |= scope[:depth] in self._open
        return found if is_only and is_open else []

    def _add(self, node: Node, scope: NameScope, templates: tuple[Node, ...]) -> None:
        def declare(name: NameScope, declarator: Node, owner: Node = node) -> GlobalName:
            declared = GlobalName(
                scope + tuple(filter(None, name[:-1])), templates, owner, declarator
            )
            if name:
                self.by_name[name[-1]].append(declared)
            if declared.scope not in self._scopes:  # which was then found through a `using`
                self._open.add(declared.scope)
            return declared

        inner, children, name = scope, list[Node](), qualified_name(part(node, "name"))
        if node.type == "namespace_definition":
            named = descendants(path) if (path := part(node, "name")) else ()
            inner += tuple(text(each) for each in named if each.type == "namespace_identifier")
            children = parts(part(node, "body"))
            if node.children[0].type == "inline":
                self._open.add(scope)
        elif node.type == "template_declaration":
            templates, children = (*templates, *parts(part(node, "parameters"))), parts(node)
        elif node.type in CLASSES and part(node, "body"):
            declare(name, node)
            inner, children = scope + (name or ("",)), parts(part(node, "body"))
            if any(each.type == "base_class_clause" for each in parts(node)):
                self._open.add(inner)
        elif node.type == "enum_specifier" and part(node, "body"):
            declare(name, node)
            self._scopes.add(scope + name)
            is_scoped = node.children[1].type in ("class", "struct")
            for each in parts(part(node, "body")):
                own = qualified_name(part(each, "name"))
                for spelling in {name + own} if is_scoped else {name + own, own}:
                    declare(spelling, each)
        elif node.type in DECLARATIONS:
            children = [type] if (type := part(node, "type")) else []
            for declarator in node.children_by_field_name("declarator"):
                declared = declare(declared_name(declarator), declarator)
                self.functions += [declared] * (node.type == "function_definition")
        elif _is_an_alias(node):
            declare(name, node)
        elif node.type == "using_declaration":
            self._open.add(scope)
            if "namespace" not in (each.type for each in node.children):
                declare(qualified_name(parts(node)[-1])[-1:], node)
        elif node.type in HOLDERS:
            children = parts(node)
        self._scopes.add(inner)
        for child in children:
            self._add(child, inner, templates)


def _is_an_alias(node: Node) -> bool:
    return node.type in ("alias_declaration", "namespace_alias_definition")

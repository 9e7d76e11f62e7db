"""What a kernel's own code shows of its parameters' types, for when nobody has stated them.

`a[i, j]` shows that `a` has two dimensions, and that `i` and `j` are integers. Such demands are
passed back through assignments and calls until they reach the parameters.
"""

import ast
import inspect
import re
from collections import Counter, defaultdict
from types import FunctionType

from hazardbook.check.inputs.python.syntax import definition_of

MOST_DIMENSIONS, DEEPEST_ASSIGNMENT = 8, 8  # since a variable can be set from itself
BITWISE = ast.BitAnd, ast.BitOr, ast.BitXor, ast.LShift, ast.RShift
POSITION = re.compile(
    r"\b((thread|block)Idx|(block|grid)Dim|grid|gridsize|laneid|shape|size|len)\b"
)
# By the last part of their names: the functions that take integers, those whose result has the
# type of their arguments, and those of Triton whose first argument is a pointer.
TAKE_INTEGERS = {"range", "arange", "static_range", "cdiv", "zeros", "advance", "popc", "ffs"}
KEEP_THE_TYPE = {"min", "max", "abs", "minimum", "maximum", "multiple_of", "max_contiguous"}
TAKE_A_POINTER = re.compile(r"load|store|atomic_\w+|make_block_ptr|make_tensor_descriptor")
MAKE_TILES = {"dot", "expand_dims", "make_block_ptr", "make_tensor_descriptor", "reshape"}
ON_INTEGERS = re.compile(r"(atomic_)?(cas|compare_and_swap|and_?|or_?|xor|inc|dec)")
# The sets of `ParameterUses` in which an argument takes the place of the parameter.
PASSED_ON = "addresses", "complex", "conditions", "dtypes", "random_states", "sizes", "unrolled"
NAME_OF_A_POINTER = re.compile(r"ptrs?(\b|_)", re.IGNORECASE)


class ParameterUses:
    """How a Numba or Triton function, and those that it calls, use each of its variables."""

    def __init__(self, function: FunctionType, callers: tuple[FunctionType, ...] = ()) -> None:
        self.dimensions = Counter[str]()  # a pointer has one
        self.integers = set[str]()  # of an array, this speaks of its elements
        self.addresses = set[str]()  # the pointers to integers that are cast to pointers
        self.complex = set[str]()
        self.random_states = set[str]()
        self.conditions = set[str]()
        self.dtypes = set[str]()
        self.sizes = set[str]()  # of Triton's vectors
        self.unrolled = set[str]()  # the bounds of such loops
        self.compared_with = defaultdict[str, dict[object, None]](dict)
        self.multiplies_matrices = self.has_tiles = False
        self._callers = *callers, function
        self._outer_variables = {
            **function.__globals__,
            **inspect.getclosurevars(function).nonlocals,
        }
        self._callees: dict[FunctionType, ParameterUses] = {}
        self._nodes = [n for line in definition_of(function).body for n in ast.walk(line)]
        self._assigned = {
            target.id: node.value
            for node in self._nodes
            if isinstance(node, ast.Assign)
            for target in node.targets
            if isinstance(target, ast.Name)
        }
        before = None
        while before != (before := (self.dimensions.total(), len(self.integers))):
            for node in self._nodes:
                self._visit(node)

    def _visit(self, node: ast.AST) -> None:
        match node:
            case ast.Assign(targets=targets, value=value):
                for target in targets:
                    self._assign(target, value)
            case ast.AugAssign(target=ast.Name(id=name), value=value):
                is_an_offset = bool(self.dimensions[name])
                self._demand(value, 0, is_an_offset or name in self.integers)
            case ast.For(target=ast.Name(id=name), iter=items):
                self._demand(items, self.dimensions[name] + 1, name in self.integers)
            case ast.Subscript():
                self._demand(node)
            case ast.Attribute(
                ast.Name(id=name) | ast.Subscript(ast.Name(id=name)), "real" | "imag"
            ):
                self.complex.add(name)
            # Triton's computed values have these attributes too, and are not pointers.
            case ast.Attribute(value=array, attr="shape" | "size" | "ndim" | "dtype" | "strides"):
                if not isinstance(self._value_of(array), ast.BinOp | ast.Call):
                    self._demand(array, 1)
            case ast.BinOp(left=left, op=op, right=right) if isinstance(op, BITWISE):
                self._demand(left, 0, True)
                self._demand(right, 0, True)
            case ast.Compare():
                self._compare(node)
            case ast.If(test=test) | ast.IfExp(test=test) | ast.UnaryOp(ast.Not(), test):
                self.conditions |= _names(test)
            case ast.BoolOp(values=values):
                self.conditions |= _names(*values)
            case ast.Call():
                self._call(node)

    def _assign(self, target: ast.expr, value: ast.expr) -> None:
        match target, value:
            case ast.Name(id=name), _:
                self._demand(value, self.dimensions[name], name in self.integers)
                if name in self.complex:
                    self.complex |= _names(
                        value.value if isinstance(value, ast.Subscript) else value
                    )
            case ast.Tuple(elts=sizes), ast.Attribute(value=array, attr="shape"):
                self._demand(array, len(sizes))
            case ast.Tuple(elts=targets), ast.Tuple(elts=values):
                for pair in zip(targets, values, strict=False):
                    self._assign(*pair)

    def _demand(self, node: ast.expr, dimensions: int = 0, is_integer: bool = False) -> None:
        """Notes that an expression has at least so many dimensions, and perhaps holds integers."""
        match node:
            case ast.Name(id=name):
                self.dimensions[name] = min(max(self.dimensions[name], dimensions), MOST_DIMENSIONS)
                self.integers |= {name} if is_integer else set()
            case ast.Subscript(ast.Attribute(array, "shape" | "strides"), ast.Constant(int(axis))):
                self._demand(array, axis + 1)
            case ast.Subscript(value=array, slice=index):
                items = index.elts if isinstance(index, ast.Tuple) else [index]
                if "None" in map(ast.unparse, items):  # that only adds an axis
                    self.has_tiles = True
                else:
                    taken = sum(self._length(i) for i in items if not isinstance(i, ast.Slice))
                    dimensions = max(dimensions + taken, len(items))
                self._demand(array, dimensions, is_integer)
                self._demand(index, 0, True)
            case ast.BinOp(op=ast.Add() | ast.Sub()) if dimensions:
                terms = _terms(node)
                base = max(terms, key=self._likeness_to_a_pointer)
                for term in terms:
                    self._demand(term, *((dimensions, is_integer) if term is base else (0, True)))
            case ast.BinOp(op=ast.Div() | ast.Pow()):
                pass
            case ast.BinOp() | ast.UnaryOp() | ast.Tuple() | ast.List() | ast.Slice():
                for part in ast.iter_child_nodes(node):
                    if isinstance(part, ast.expr):
                        self._demand(part, 0, is_integer)
            case ast.IfExp(body=one, orelse=other):
                self._demand(one, dimensions, is_integer)
                self._demand(other, dimensions, is_integer)
            case ast.Call(args=[first, *others]):
                if (name := _last_name(node)) == "load":
                    self._demand(first, 1, is_integer and not dimensions)
                elif name in (*KEEP_THE_TYPE, "where"):
                    for each in others if name == "where" else node.args:
                        self._demand(each, dimensions, is_integer)
                elif name == "to" and isinstance(node.func, ast.Attribute):
                    self._demand(node.func.value, 0, is_integer and not dimensions)

    def _likeness_to_a_pointer(self, term: ast.expr) -> tuple[bool, bool]:
        """Of terms that are equally alike, the first is taken for the pointer."""
        while isinstance(term, ast.Subscript):
            term = term.value
        name = term.id if isinstance(term, ast.Name) else ""
        return bool(NAME_OF_A_POINTER.search(name)), bool(name) or isinstance(term, ast.Call)

    def _value_of(self, node: ast.expr) -> ast.expr:
        """For a variable, what was last assigned to it."""
        return self._assigned.get(node.id, node) if isinstance(node, ast.Name) else node

    def _length(self, index: ast.expr) -> int:
        """How many indices this is. `cuda.grid(2)` gives two."""
        match self._value_of(index):
            case ast.Tuple(elts=items):
                return len(items)
            case ast.Call(args=[ast.Constant(int(axes))]) as call if _last_name(call) == "grid":
                return axes
        return 1

    def _compare(self, node: ast.Compare) -> None:
        sides = [node.left, *node.comparators]
        if any(map(self._is_a_position, sides)):
            for side in sides:
                self._demand(side, 0, True)
        if isinstance(node.ops[0], ast.Eq | ast.NotEq | ast.In | ast.NotIn):
            constants = (n.value for n in ast.walk(sides[1]) if isinstance(n, ast.Constant))
            values: dict[object, None] = dict.fromkeys(constants)
            for name in _names(node.left):
                self.compared_with[name] |= values

    def _is_a_position(self, node: ast.expr, depth: int = 0) -> bool:
        """Whether it is surely an integer, as an index or a thread's number is."""
        match node:
            case ast.Name(id=name):
                is_set = name in self._assigned and depth < DEEPEST_ASSIGNMENT
                is_computed = is_set and self._is_a_position(self._assigned[name], depth + 1)
                return is_computed or name in self.integers
            case ast.BinOp(left=left, op=op, right=right) if not isinstance(op, ast.Div):
                sides = [side for side in (left, right) if not _is_a_whole_number(side)]
                return all(self._is_a_position(side, depth) for side in sides)
            case ast.Attribute() | ast.Call():
                return bool(POSITION.search(ast.unparse(getattr(node, "func", node))))
        return False

    def _call(self, call: ast.Call) -> None:
        name, called = _last_name(call), ast.unparse(call.func)
        named = {each.arg: each.value for each in call.keywords if each.arg}
        first = next(iter(call.args), named.get("pointer") or named.get("base"))
        self.multiplies_matrices |= name == "dot"
        match call.func, first:
            case ast.Attribute(value=address, attr="to"), ast.Call() as type:
                if _last_name(type) == "pointer_type":
                    self.addresses |= _names(*ast.walk(address))
                    self._demand(address, 0, True)
        self.has_tiles |= name in MAKE_TILES
        self.sizes |= _names(*call.args) if name == "arange" else set()
        self.unrolled |= _names(*call.args[:2]) if name == "static_range" else set()
        self.dtypes |= _names(named.get("dtype"), first if name == "to" else None)
        if callee := self._function_called(call):
            self._pass_on(callee, call.args, named)
        elif name in TAKE_INTEGERS:
            self._demand(ast.Tuple(call.args), 0, True)
        if not first:
            return
        if name.startswith("xoroshiro128p_"):
            self.random_states |= _names(first)
        elif "atomic." in called and call.args[1:]:
            index = ast.Constant(0) if name == "compare_and_swap" else call.args[1]
            self._demand(ast.Subscript(first, index), 0, bool(ON_INTEGERS.fullmatch(name)))
        elif name == "len" or TAKE_A_POINTER.fullmatch(name):
            self._demand(first, 1, bool(ON_INTEGERS.fullmatch(name)))

    def _function_called(self, call: ast.Call) -> FunctionType | None:
        """The device function that is called, if it is the user's."""
        start, *path = ast.unparse(call.func).split(".")
        found = self._outer_variables.get(start)
        for name in path:
            found = getattr(found, name, None) if inspect.ismodule(found) else None
        inner = getattr(found, "py_func", None) or getattr(found, "fn", None)
        if not isinstance(inner, FunctionType) or inner in self._callers:
            return None
        return None if inner.__module__.startswith(("numba.", "triton.")) else inner

    def _pass_on(
        self, callee: FunctionType, arguments: list[ast.expr], named: dict[str, ast.expr]
    ) -> None:
        if callee not in self._callees:
            self._callees[callee] = ParameterUses(callee, self._callers)
        its = self._callees[callee]
        self.multiplies_matrices |= its.multiplies_matrices
        self.has_tiles |= its.has_tiles
        given = dict(zip(callee.__code__.co_varnames, arguments, strict=False)) | named
        for parameter, argument in given.items():
            self._demand(argument, its.dimensions[parameter], parameter in its.integers)
            for name in _names(argument):
                self.compared_with[name] |= its.compared_with[parameter]
                for kind in PASSED_ON:
                    vars(self)[kind] |= {name} if parameter in vars(its)[kind] else set()


def _names(*nodes: object) -> set[str]:
    return {node.id for node in nodes if isinstance(node, ast.Name)}


def _last_name(call: ast.Call) -> str:
    return ast.unparse(call.func).rpartition(".")[2]


def _terms(node: ast.expr) -> list[ast.expr]:
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub):
        return [*_terms(node.left), *_terms(node.right)]
    return [node]


def _is_a_whole_number(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and isinstance(node.value, int)

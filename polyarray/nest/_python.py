"""The engine in plain Python. It is the definition, and is what torch.compile traces."""

import types
from collections.abc import Callable, Sequence
from typing import Any

from polyarray._errors import NestError, Path, format_path
from polyarray.nest import _kinds, _nodes
from polyarray.nest._align import align
from polyarray.nest._kinds import (
    ARRAY,
    ATOM,
    DICT,
    FLOAT,
    METHOD,
    MODULE,
    OBJECT,
    OPAQUE,
    PROXY,
    STATIC,
    TIE,
    VARIABLE,
    kind_of,
)
from polyarray.nest._nodes import FILLED, MAX_DEPTH, Node

IsLeaf = Callable[[Any], object] | None

_HEAP_TYPE = 1 << 9  # The flag of a class that was made at run time.


class _Scope:
    """The nearest Module around a place, which decides what is a leaf there."""

    def __init__(self, module: Any, kind: int, depth: int, filled: dict[Path, Any]) -> None:
        self.module = module
        self.leaf_kinds = (ARRAY, FLOAT) if kind == OBJECT else (ARRAY,)
        self.depth = depth
        self.filled = filled

    def was_filled(self, path: Path, value: Any) -> bool:
        place = path[self.depth :]
        if place not in self.filled:
            return False
        given = self.filled[place]
        # Pickling keeps the identity of everything but numbers.
        is_number = type(given) in (int, float, complex) and type(value) is type(given)
        return value is given or (is_number and repr(value) == repr(given))


class _Flattener:
    def __init__(self, is_leaf: IsLeaf) -> None:
        self.is_leaf = is_leaf
        self.leaves: list[Any] = []
        self.variables: dict[Any, int] = {}
        self.objects: list[Any] | None = None

    def visit(self, tree: Any, path: Path, scope: _Scope | None) -> Node:
        kind = kind_of(type(tree))
        if (
            self.objects is not None
            and kind in (ATOM, OPAQUE)
            and type(tree).__flags__ & _HEAP_TYPE
        ):
            self.objects.append(tree)
        if (
            (self.is_leaf is not None and self.is_leaf(tree))
            or (kind < DICT if scope is None else kind in scope.leaf_kinds)
            or (scope is not None and scope.was_filled(path, tree))
        ):
            self.leaves.append(tree)
            return None
        if kind < DICT:
            assert scope is not None
            return _nodes.static_node(tree, scope.module)
        if kind == VARIABLE:
            if tree in self.variables:
                return TIE, type(tree), (), self.variables[tree], ()
            self.variables[tree] = len(self.leaves)
            self.leaves.append(tree._value)
            return VARIABLE, type(tree), (), tree._facts, (None,)
        if kind == PROXY:
            return self.visit(_kinds.unwrap(tree), path, scope)
        if len(path) == MAX_DEPTH:
            raise NestError(
                f"the nest contains itself, or is more than {MAX_DEPTH} levels deep, "
                f"along {format_path(path[:8])}..."
            )
        if kind in (MODULE, OBJECT):
            scope = _Scope(tree, kind, len(path), vars(tree).get(FILLED, {}))
        keys, aux, children = _nodes.split(kind, tree)
        nodes = []
        for key, child in zip(_nodes.keys_of((kind, type(tree), keys, aux, children)), children):
            nodes.append(self.visit(child, (*path, key), scope))
        return kind, type(tree), keys, aux, tuple(nodes)


def flatten(tree: Any, is_leaf: IsLeaf) -> tuple[list[Any], Node]:
    flattener = _Flattener(is_leaf)
    node = flattener.visit(tree, (), None)
    return flattener.leaves, node


def survey(tree: Any) -> tuple[list[Any], Node, dict[Any, int], list[Any]]:
    """Flatten, map each Variable to its leaf's index, and list the objects of custom classes."""
    flattener = _Flattener(None)
    objects = flattener.objects = []
    node = flattener.visit(tree, (), None)
    return flattener.leaves, node, flattener.variables, objects


class _Builder:
    def __init__(self, leaves: Sequence[Any]) -> None:
        self.leaves = leaves
        self.used = 0
        self.variables: dict[int, Any] = {}

    def build(self, node: Node, path: Path, scope: _Scope | None) -> Any:
        if node is None:
            leaf = self.leaves[self.used]
            self.used += 1
            if scope is not None and kind_of(type(leaf)) not in (*scope.leaf_kinds, VARIABLE):
                scope.filled[path[scope.depth :]] = leaf
            return leaf
        kind, cls, keys, aux, nodes = node
        if kind == STATIC:
            return _nodes.rebuilt_static(node)
        if kind == METHOD:
            assert scope is not None
            return types.MethodType(aux, scope.module)
        if kind == TIE:
            return self.variables[aux]
        if kind == VARIABLE:
            variable = self.variables[self.used] = object.__new__(cls)
            variable._value = self.build(None, path, None)
            variable._facts = aux
            return variable
        if kind in (MODULE, OBJECT):
            scope = _Scope(object.__new__(cls), kind, len(path), {})
        children = []
        for key, child in zip(_nodes.keys_of(node), nodes):
            children.append(self.build(child, (*path, key), scope))
        if scope is None or kind not in (MODULE, OBJECT):
            return _nodes.join(node, children)
        attributes = dict(zip(keys, children))
        if scope.filled:
            attributes[FILLED] = scope.filled
        scope.module.__dict__.update(attributes)
        return scope.module


def count_leaves(node: Node) -> int:
    if node is None:
        return 1
    count = 0
    for child in node[4]:
        count += count_leaves(child)
    return count


def unflatten(node: Node, leaves: Sequence[Any]) -> Any:
    expected = count_leaves(node)
    if len(leaves) != expected:
        raise NestError(f"the structure has {expected} leaves, but {len(leaves)} were given")
    return _Builder(leaves).build(node, (), None)


def match(node: Node, tree: Any, is_leaf: IsLeaf) -> list[Any] | None:
    """Give the leaves of `tree` in the order of `node`'s, or `None` if the two differ."""
    leaves, other = flatten(tree, is_leaf)
    aligned, differences = align(node, other, leaves)
    return None if differences else aligned


def apply(fn: Callable[..., Any], node: Node, rows: list[list[Any]]) -> Any:
    """Call `fn` on each place's leaves, one from each row, and rebuild the results."""
    return unflatten(node, [fn(*arguments) for arguments in zip(*rows)])


def gather(node: Node, nests: list[Any]) -> list[list[Any]] | None:
    """Give the list of every item's leaf at each place, or `None` if an item differs."""
    rows = []
    for tree in nests:
        row = match(node, tree, None)
        if row is None:
            return None
        rows.append(row)
    return [list(column) for column in zip(*rows)]


def scatter(node: Node, columns: list[Any], size: int) -> list[Any]:
    """Build one nest for each index into the columns."""
    return [unflatten(node, [column[index] for column in columns]) for index in range(size)]


def are_alike(arrays: list[Any]) -> bool:
    """Tell whether the items have one type and one dtype. The first is an array."""
    cls, dtype = type(arrays[0]), arrays[0].dtype
    return all(type(array) is cls and array.dtype == dtype for array in arrays)

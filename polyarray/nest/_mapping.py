"""Calls a function on the leaves of one or more nests."""

from collections.abc import Callable
from typing import Any, Protocol, TypeVar, overload

from polyarray._tree import IsLeaf, Node, engine, layer_classes, match, paths
from polyarray.nest._sharing import checked, has_variables, opened, unshared

_Tree = TypeVar("_Tree")
_Key = TypeVar("_Key")
_Fn = Callable[..., Any]


class _Array(Protocol):
    @property
    def ndim(self) -> Any: ...


def _rows(node: Node, rest: tuple[Any, ...], is_leaf: IsLeaf) -> list[list[Any]]:
    rows: list[list[Any]] = []
    for tree in rest:
        row = engine().match(node, tree, is_leaf)
        if row is None:
            row = match(node, tree, "nest 0", f"nest {len(rows) + 1}", is_leaf)
        rows.append(row)
    return rows


# To a type checker, a tree keeps its class, but `fn` may give its leaves another.
@overload
def map(fn: _Fn, tree: _Array, *rest: Any, is_leaf: IsLeaf = None) -> Any: ...
@overload
def map(fn: _Fn, tree: dict[_Key, Any], *rest: Any, is_leaf: IsLeaf = None) -> dict[_Key, Any]: ...
@overload
def map(fn: _Fn, tree: list[Any], *rest: Any, is_leaf: IsLeaf = None) -> list[Any]: ...
@overload
def map(fn: _Fn, tree: _Tree, *rest: Any, is_leaf: IsLeaf = None) -> _Tree: ...
def map(fn: _Fn, tree: Any, *rest: Any, is_leaf: IsLeaf = None) -> Any:
    """Call `fn` on the leaves at each place, in leaf order, and give a nest like `tree`.

    Every structure is checked before the first call.

    >>> nest.map(lambda x, y: x + y, {"p": 1, "q": 2}, {"q": 200, "p": 100})
    {'p': 101, 'q': 202}
    """
    chosen = engine()
    if is_leaf is None:  # A call of `opened` would show in the time of a small map.
        leaves, node, _, objects = chosen.flatten_with_state(tree)
        if objects or layer_classes:
            leaves, node = checked(tree, leaves, node, objects)
    else:
        leaves, node = opened(tree, is_leaf)
    rows = [leaves, *_rows(node, rest, is_leaf)] if rest else [leaves]
    return _apart(fn, node, rows) if has_variables(rows) else chosen.apply(fn, node, rows)


def map_with_path(fn: _Fn, tree: Any, *rest: Any, is_leaf: IsLeaf = None) -> Any:
    """Like `map`, with each leaf's path as the first argument of `fn`.

    >>> nest.map_with_path(lambda path, x: path, {"a": [0]})
    {'a': [('a', 0)]}
    """
    leaves, node = opened(tree, is_leaf)
    return _apart(fn, node, [paths(node), leaves, *_rows(node, rest, is_leaf)])


def _apart(fn: _Fn, node: Node, rows: list[list[Any]]) -> Any:
    results = [fn(*arguments) for arguments in zip(*rows)]
    return engine().unflatten(node, unshared(node, results, rows))

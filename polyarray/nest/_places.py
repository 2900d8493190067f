"""Finds the part of a nest that is at a path."""

from typing import Any

import numpy as np

from polyarray._errors import Path
from polyarray._tree import (
    VARIABLES,
    IsLeaf,
    Node,
    children_of,
    engine,
    match,
    paths,
    role_of,
)

_NUMBERS = (int, float, complex, np.number, np.bool_)


class Parts:
    """Opens each container of a tree once, however many paths go through it."""

    def __init__(self, tree: Any) -> None:
        self._tree = tree
        self._opened: dict[Path, dict[Any, Any]] = {}

    def inside(self, path: Path) -> dict[Any, Any]:
        """Give the children of the part at a path, by key."""
        if path not in self._opened:
            self._opened[path] = children_of(self.at(path))
        return self._opened[path]

    def at(self, path: Path) -> Any:
        """Give the part at a path, or `None` if there is none."""
        return self.inside(path[:-1]).get(path[-1]) if path else self._tree


def top_of(container: Any) -> Node:
    """Give the structure that a container would have if its children were leaves."""
    return engine().flatten(container, lambda part: part is not container)[1]


def is_variable(part: Any) -> bool:
    return role_of(part) in VARIABLES


def lists_at_leaves(node: Node, tree: Any) -> IsLeaf:
    """Give the `is_leaf` that keeps a list whole where `node` has a leaf, to stand for an array."""
    parts = Parts(tree)
    lists = {id(part) for part in map(parts.at, paths(node)) if is_array_like(part)}
    return lambda part: id(part) in lists


def is_list_of_numbers(part: Any) -> bool:
    return _is_made_of(part, (list,), _NUMBERS)


def is_array_like(part: Any) -> bool:
    """Tell whether a list or a tuple can stand for an array, where no container is expected."""
    return _is_made_of(part, (list, tuple), (*_NUMBERS, np.ndarray))


def _is_made_of(part: Any, sequences: tuple[type, ...], items: tuple[type, ...]) -> bool:
    return type(part) in sequences and all(
        isinstance(x, items) or _is_made_of(x, sequences, items) for x in part
    )


def leaves_like(node: Node, tree: Any, first: str, second: str) -> list[Any]:
    """Do `match`, and take a list for an array."""
    leaves = engine().match(node, tree, None)
    if leaves is None:
        leaves = match(node, tree, first, second, lists_at_leaves(node, tree))
    return leaves

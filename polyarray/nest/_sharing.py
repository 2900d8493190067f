"""Keeps the Variables of a new nest from following those that it was made from."""

from itertools import chain
from typing import Any

from polyarray._tree import (
    IsLeaf,
    Node,
    engine,
    is_model,
    layer_classes,
    refuse_hidden,
    variable_places,
)
from polyarray.backend import move, owner, variable_classes


def opened(tree: Any, is_leaf: IsLeaf = None) -> tuple[list[Any], Node]:
    """Flatten a tree from which a new one will be made, unless that would share or untie."""
    if is_leaf is not None:
        leaves, node = engine().flatten(tree, is_leaf)
        refuse_hidden(tree, leaves, node, True)
        return leaves, node
    leaves, node, _, objects = engine().flatten_with_state(tree)
    return checked(tree, leaves, node, objects) if objects or layer_classes else (leaves, node)


def checked(tree: Any, leaves: list[Any], node: Node, objects: list[Any]) -> tuple[list[Any], Node]:
    """Do the rest of `opened`, given what `flatten_with_state` gave."""
    if any(map(is_model, objects)):  # They were left whole.
        leaves, node = engine().flatten(tree, None)
    refuse_hidden(tree, leaves, node, bool(objects))
    return leaves, node


def has_variables(rows: list[list[Any]]) -> bool:
    """Tell whether any leaf is a framework's variable, which is written in place."""
    return not variable_classes.isdisjoint(map(type, chain(*rows))) if variable_classes else False


def unshared(node: Node, leaves: list[Any], rows: list[list[Any]]) -> list[Any]:
    """Copy each leaf that a Variable will hold, if it is in the memory of a variable in `rows`."""
    given = [x for row in rows for x in row if type(x) in variable_classes]
    backend = owner(type(given[0])) if given else None
    if backend is None:
        return leaves
    taken = set(map(backend.memory, given))
    found = [
        index
        for index, leaf in enumerate(leaves)
        if owner(type(leaf)) is backend and backend.memory(leaf) in taken
    ]
    for index in variable_places(node).intersection(found) if found else ():
        leaves[index] = move(leaves[index], backend, copy=True)
    return leaves

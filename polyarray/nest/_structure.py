"""Takes a nest apart into its leaves and its structure, and puts it together again."""

from collections.abc import Iterable
from typing import Any, final

from polyarray._errors import NestError, Path
from polyarray._tree import IsLeaf, Node, count_leaves, engine, match, paths, render, unordered


@final
class Structure:
    """The shape of a nest without its leaves. It is immutable, hashable and picklable.

    Equality ignores the order of a mapping's keys.

    >>> nest.structure({"a": 1, "b": (2, 3)})
    Structure({'a': *, 'b': (*, *)})
    """

    __slots__ = ("_node",)
    _node: Node

    @property
    def num_leaves(self) -> int:
        """The number of leaves."""
        return count_leaves(self._node)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Structure):
            return NotImplemented
        return bool(self._node == other._node or unordered(self._node) == unordered(other._node))

    def __hash__(self) -> int:
        return hash(unordered(self._node))

    def __repr__(self) -> str:
        return f"Structure({render(self._node)})"


def _wrap(node: Node) -> Structure:
    result = Structure()
    result._node = node
    return result


def flatten(tree: Any, *, is_leaf: IsLeaf = None) -> tuple[list[Any], Structure]:
    """Give the leaves of a nest, in leaf order, and its structure.

    Args:
        tree: Any nest.
        is_leaf: Called with each part of the nest; a true result keeps that part whole.

    >>> nest.flatten({"b": 1, "a": [2, None]})
    ([2, None, 1], Structure({'b': *, 'a': [*, *]}))
    """
    result = Structure()
    found, result._node = engine().flatten(tree, is_leaf)
    return found, result


def unflatten(structure: Structure, leaves: Iterable[Any]) -> Any:
    """Build the nest that has this structure and these leaves.

    >>> nest.unflatten(nest.structure({"b": 0, "a": 0}), [1, 2])
    {'b': 2, 'a': 1}
    """
    if type(structure) is not Structure:
        raise NestError(
            f"expected a Structure, found {type(structure).__name__}; "
            "to fill in an example nest, use pack_sequence_as"
        )
    return engine().unflatten(structure._node, leaves if type(leaves) is list else list(leaves))


def leaves(tree: Any, *, is_leaf: IsLeaf = None) -> list[Any]:
    """Give the leaves of a nest, in leaf order.

    >>> nest.leaves({"b": 1, "a": (2, 3)})
    [2, 3, 1]
    """
    return engine().flatten(tree, is_leaf)[0]


def structure(tree: Any, *, is_leaf: IsLeaf = None) -> Structure:
    """Give the structure of a nest.

    >>> nest.structure({"a": 1, "b": 2}) == nest.structure({"b": 3, "a": 4})
    True
    """
    return _wrap(engine().flatten(tree, is_leaf)[1])


def flatten_with_paths(tree: Any, *, is_leaf: IsLeaf = None) -> list[tuple[Path, Any]]:
    """Give each leaf with the keys, indices and field names that lead to it.

    >>> nest.flatten_with_paths({"obs": {"pos": 1}, "act": [2]})
    [(('act', 0), 2), (('obs', 'pos'), 1)]
    """
    found, node = engine().flatten(tree, is_leaf)
    return list(zip(paths(node), found))


def pack_sequence_as(template: Any, leaves: Iterable[Any]) -> Any:
    """Build a nest like `template` that has these leaves.

    >>> nest.pack_sequence_as({"a": 0, "b": [0, 0]}, [1, 2, 3])
    {'a': 1, 'b': [2, 3]}
    """
    return unflatten(structure(template), leaves)


def assert_same_structure(a: Any, b: Any) -> None:
    """Raise a `NestError` that names the first place where two nests differ.

    >>> nest.assert_same_structure({"s": {"u": 1}}, {"s": {"w": 2}})
    Traceback (most recent call last):
    polyarray.NestError: at s: the second nest lacks 'u' and has 'w', unlike the first
    """
    match(engine().flatten(a, None)[1], b, "the first", "the second nest")

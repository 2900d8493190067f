"""Cuts a nest down to the keys of a template."""

import copy
from collections.abc import MutableMapping
from typing import Any

from polyarray.nest import _kinds, _nodes
from polyarray.nest._align import align, mismatch
from polyarray.nest._engine import engine
from polyarray.nest._kinds import DICT, FOREIGN, MODULE, PROXY
from polyarray.nest._nodes import Node


def prune(template: Any, tree: Any) -> Any:
    """Drop the mapping keys that `template` lacks. Where it has a leaf, keep all that is there.

    >>> nest.prune({"obs": 0}, {"obs": [1, 2], "info": {"lives": 3}})
    {'obs': [1, 2]}
    """
    node = engine().flatten(template, None)[1]
    leaves, other = engine().flatten(tree, None)
    for difference in align(node, other, leaves)[1]:
        is_surplus = difference.reason == "keys" and _nodes.is_mapping(difference.found)
        if difference.expected is not None and not (is_surplus and not difference.lacks):
            shown = difference._replace(has=()) if is_surplus else difference
            raise mismatch(shown, "the template", "the nest")
    return _prune(node, tree)


def _prune(template: Node, tree: Any) -> Any:
    kind = _kinds.kind_of(type(tree))
    if kind == PROXY:
        return _prune(template, _kinds.unwrap(tree))
    if template is None or template[0] >= MODULE:
        return tree
    if not _nodes.is_mapping(template):
        keys, aux, children = _nodes.split(kind, tree)
        kept = list(map(_prune, template[4], children))
        return _nodes.join((kind, type(tree), keys, aux, ()), kept)
    wanted = dict(zip(template[2], template[4]))
    items = {}
    for key in tree.keys():  # noqa: SIM118 (A TensorDict iterates over its batch.)
        if key in wanted:
            items[key] = _prune(wanted[key], tree[key])
    if kind == DICT:
        return items
    if kind == FOREIGN and isinstance(tree, MutableMapping):
        result = copy.copy(tree)  # Its constructor would lose such things as a batch size.
        result.clear()
        result.update(items)
        return result
    return _nodes.construct(type(tree), items, getattr(tree, "default_factory", None))

"""Cuts a nest down to the keys of a template."""

from typing import Any

from polyarray._tree import Leaf, align, container_of, cut_down, engine, mismatch, part_of


def prune(template: Any, tree: Any) -> Any:
    """Drop the mapping keys that `template` lacks. Where it has a leaf, keep all that is there.

    >>> nest.prune({"obs": 0}, {"obs": [1, 2], "info": {"lives": 3}})
    {'obs': [1, 2]}
    """
    node = engine().flatten(template, None)[1]
    leaves, other = engine().flatten(tree, None)
    for difference in align(node, other, leaves)[1]:
        is_surplus = (
            difference.reason == "keys" and container_of(difference.found).order is not None
        )
        if part_of(difference.expected) != Leaf() and not (is_surplus and not difference.lacks):
            shown = difference._replace(has=()) if is_surplus else difference
            raise mismatch(shown, "the template", "the nest")
    return cut_down(node, tree)

"""Reads whole structures: their paths, their text and their order-free form."""

import sys
from collections.abc import Hashable, Iterator
from typing import Any

from polyarray._errors import Path
from polyarray._tree import _nodes
from polyarray._tree._kinds import (
    DICT,
    LIST,
    METHOD,
    NAMEDTUPLE,
    SEQUENCE,
    STATIC,
    TIE,
    TUPLE,
    VARIABLE,
)
from polyarray._tree._nodes import Node, Raw
from polyarray.backend import Keyed, active_backends, traced_as


def places(node: Raw, path: Path = ()) -> Iterator[tuple[Path, Node]]:
    """Give every place that has no paths below it: leaves, Variables, ties and static values."""
    if node is None or node[0] >= VARIABLE:
        yield path, node
    else:
        for key, child in zip(_nodes.keys_of(node), node[4]):
            yield from places(child, (*path, key))


def _is_leaf(node: Raw) -> bool:
    return node is None or node[0] == VARIABLE


def paths(node: Node) -> list[Path]:
    """Give the path of each leaf."""
    return [path for path, place in places(node) if _is_leaf(place)]


def variable_places(node: Node) -> set[int]:
    """Give the index of each leaf that a Variable holds."""
    found = [place for _, place in places(node) if _is_leaf(place)]
    return {index for index, place in enumerate(found) if place is not None}


def ties(node: Node) -> dict[Path, Path]:
    """Map each later path of a Variable to its first."""
    found: list[tuple[Path, Raw]] = list(places(node))
    firsts = [path for path, place in found if _is_leaf(place)]
    return {path: firsts[place[3]] for path, place in found if place and place[0] == TIE}


def unordered(node: Raw) -> Hashable:
    """Give a value that is equal for structures that differ at most in key order."""
    if node is None:
        return None
    kind, cls, keys, aux, nodes = node
    children = []
    for child in nodes:
        children.append(unordered(child))
    is_plain = _nodes.is_mapping(node) or kind in (NAMEDTUPLE, SEQUENCE)
    return kind, cls, tuple(keys), None if is_plain else aux, tuple(children)


def render(node: Raw) -> str:
    if node is None:
        return "*"
    kind, cls, keys, aux, children = node
    if kind in (STATIC, METHOD):
        return repr(_nodes.static_value(node))
    if kind == TIE:
        return f"<leaf {aux}>"
    parts = list(map(render, children))
    if _nodes.is_mapping(node):
        body = "{" + ", ".join(f"{keys[i]!r}: {parts[i]}" for i in _nodes.key_order(node)) + "}"
        return body if kind == DICT else f"{cls.__name__}({body})"
    labels = [f"{key}=" if isinstance(key, str) else "" for key in _nodes.keys_of(node)]
    body = ", ".join(label + part for label, part in zip(labels, parts))
    if kind == TUPLE:
        return f"({body}{',' * (len(parts) == 1)})"
    return f"[{body}]" if kind == LIST else f"{cls.__name__}({body})"


def _expressions(node: Raw, way: str) -> Iterator[str]:
    """Write the way to each leaf as Python would."""
    if _is_leaf(node):
        yield way.removeprefix(".")
    elif node[0] < VARIABLE:
        is_mapping = _nodes.is_mapping(node)
        for key, child in zip(_nodes.keys_of(node), node[4]):
            step = f"[{key!r}]" if is_mapping or not isinstance(key, str) else f".{key}"
            yield from _expressions(child, way + step)


class _Shared(tuple[Any, ...], Keyed):
    """A node as a framework holds it, which compares it both to map and to reuse a trace.

    A map may ignore key order. A trace may not, since the function may depend on that order.
    """

    __slots__ = ()
    __hash__ = tuple.__hash__

    def __eq__(self, other: object) -> bool:
        if tuple.__eq__(self, other) is True:
            return True
        return isinstance(other, _Shared) and _is_mapping() and unordered(self) == unordered(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __repr__(self) -> str:
        return render(self)

    def ways(self) -> list[str]:
        return list(_expressions(self, ""))


def _is_mapping() -> bool:
    frame: Any = sys._getframe()
    while frame.f_back is not None and frame.f_globals is globals():
        frame = frame.f_back
    asking = f"{frame.f_globals.get('__name__')}.{frame.f_code.co_qualname}"
    mappers = [x.nest.mapper for _, x in active_backends() if x.nest is not None and x.nest.mapper]
    return asking.startswith(tuple(mappers))


@traced_as(lambda node: node)
def for_frameworks(node: Raw) -> Any:
    return _Shared(node)

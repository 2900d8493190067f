"""Finds what a new tree would share with the old one, and the ties that it would lose."""

import collections
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from polyarray._errors import NestError, Path, format_path
from polyarray._tree._folds import model_paths, paths
from polyarray._tree._kinds import (
    ATOM,
    MODEL,
    MODULE,
    OBJECT,
    STATIC,
    VARIABLE,
    kind_of,
    layer_classes,
)
from polyarray._tree._nodes import Node, Raw, children_of, keys_of, parts_in, static_value
from polyarray._tree._objects import ATOMS
from polyarray._tree._roles import roles
from polyarray._tree._slots import VARIABLES, Slot, dict_of
from polyarray._tree._table import Table
from polyarray.backend import Cell, ModelState, active_backends, owner, variable_classes

Values = Iterable[tuple[Path, Any]]

HELD_OUTSIDE = "held outside"
"""In the node of a call, the name of each weight of a model that is also a leaf beside it."""


def _slots_in(tree: Any, values: Values, is_wanted: Callable[[Slot], bool]) -> list[Slot]:
    """Search some of a tree's values, but for any that owns the tree."""
    found: list[Slot] = []
    owned = None
    for path, value in values:
        if _is_flat(value) or not any(map(is_wanted, Table(value, reach="held").slots)):
            continue
        if owned is None:
            parts = parts_in(tree).items()
            owned = {key for key, x in parts if kind_of(type(x)) in (MODULE, OBJECT)}
        slots = Table(value, reach="held", paths=[path], ends=owned).slots
        if not any(id(slot.value) in owned for slot in slots):
            found += filter(is_wanted, slots)
    return found


def _is_flat(value: Any) -> bool:
    """Tell a record of numbers and strings, as most settings are, without a walk."""
    is_plain = kind_of(type(value)) == ATOM and not hasattr(type(value), "__slots__")
    own = dict_of(value) if is_plain else None
    return own is not None and ATOMS.issuperset(map(type, own.values()))


def hidden_in(tree: Any, values: Values) -> dict[Path, Any]:
    """Map paths to the Variables in some of a tree's values."""
    return {x.path: x.value for x in _slots_in(tree, values, lambda x: x.role in VARIABLES)}


def _state_of(value: Any) -> ModelState | Cell | None:
    found = (backend.models.state_of(value, False) for _, backend in active_backends())
    return next((state for state in found if state is not None), None)


def _holds_weights(slot: Slot) -> bool:
    if slot.role not in ("static", "holder") or type(slot.value) in ATOMS:
        return slot.role in VARIABLES
    return _state_of(slot.value) is not None


def _trains(slot: Slot) -> bool:
    if isinstance(state := _state_of(slot.value), ModelState):
        return bool(state.trainable)
    return getattr(slot.value, "trainable", False) is True


def has_hidden(tree: Any, values: Values) -> bool:
    """Tell whether `refuse_trainable` may refuse these values, now or once something thaws."""
    return bool(_slots_in(tree, values, _holds_weights))


def refuse_trainable(tree: Any, values: Values) -> None:
    """Refuse the weights in some of a tree's values, which a new tree would have as they are."""
    for slot in filter(_trains, _slots_in(tree, values, _holds_weights)):
        name = "Variable" if slot.role in VARIABLES else type(slot.value).__name__
        if slot.parent is not None:
            problem, fix = "is in a plain object, where", "make that object a pa.Module"
        elif isinstance(_state_of(slot.value), Cell):
            problem, fix = "is in no layer, so", "hold its layer or a pa.variable"
        else:
            problem, fix = "can't be rebuilt, so", "hold a plain torch or Keras model"
        raise NestError(
            f"at {format_path(slot.path)}: this {name} {problem} no map or gradient reaches it, "
            f"and a new tree would share it; {fix}, or freeze the {name}"
        )


def refuse_hidden(tree: Any, leaves: list[Any], node: Node, has_objects: bool) -> None:
    """Refuse a tree whose rebuilt copy would share a trainable weight with it, or untie one."""
    if has_objects:
        refuse_trainable(tree, static_objects(node))
    refuse_untying(tree, leaves, node)


def refuse_untying(tree: Any, leaves: list[Any], node: Node) -> None:
    """Refuse a tree with a tie that no node can hold."""
    for inside, outside in held_outside(leaves, node):
        raise NestError(
            f"{format_path(inside)} and {format_path(outside)} are one variable, which would "
            "become two; hold it only in its model"
        )
    refuse_shared_layers(tree, leaves, node)


def _repeats(leaves: list[Any]) -> list[list[int]]:
    """Give the indices of each array that is among the leaves several times."""
    if len(set(map(id, leaves))) == len(leaves):
        return []
    places = collections.defaultdict(list)
    for index, leaf in enumerate(leaves):
        if type(leaf) not in ATOMS:
            places[id(leaf)].append(index)
    return [group for group in places.values() if len(group) > 1]


def layer_repeats(leaves: list[Any]) -> list[list[int]]:
    """Do `_repeats`, if this process has any model that is a tree."""
    return _repeats(leaves) if layer_classes else []


def unwrapped(leaves: list[Any]) -> list[Any]:
    """Put its variable in the place of each wrapper that passes for an array, as Keras's may."""
    if not (classes := set(filter(_is_wrapper, set(map(type, leaves))))):
        return leaves
    cells = [_state_of(x) if type(x) in classes else None for x in leaves]
    return [cell.read() if isinstance(cell, Cell) else x for cell, x in zip(cells, leaves)]


def _is_wrapper(cls: type) -> bool:
    return (backend := owner(cls)) is not None and backend.models.role_of(cls) is not None


def held_outside(leaves: list[Any], node: Node) -> list[tuple[Path, Path]]:
    """Give both paths of each trainable weight of a model that is also a leaf beside the model."""
    leaves = unwrapped(leaves)
    groups = [x for x in _repeats(leaves) if type(leaves[x[0]]) in variable_classes]
    if not groups or not (inside := set(model_paths(node))):
        return []
    every, around = paths(node), roles(node)
    return [
        (every[a], every[b])
        for group in groups
        for a in group
        for b in group
        if every[a] in inside and every[b] not in inside and around[a] == "trainable"
    ]


def marked(leaves: list[Any], node: Raw) -> Node:
    """Give a call's node in which those weights are named, since a trace can't see them repeat."""

    def named(part: Raw, path: Path) -> Raw:
        if not path:
            return (*part[:3], (HELD_OUTSIDE, True), part[4])
        children, index = list(part[4]), keys_of(part).index(path[0])
        children[index] = named(children[index], path[1:])
        return (*part[:4], tuple(children))

    for path, _ in held_outside(leaves, node):
        node = named(node, path)
    return node  # type: ignore[no-any-return]


def refuse_shared_layers(
    tree: Any, leaves: list[Any], node: Node, where: Callable[[Path, str], object] | None = None
) -> None:
    """Refuse a weight of two models that are trees. `where` takes a leaf's path and its role."""
    groups = layer_repeats(leaves)
    every, around = (paths(node), roles(node)) if groups else ([], [])
    firsts: dict[tuple[int, Path], Path] = {}
    opened: dict[Path, dict[Any, Any]] = {}
    for index in [i for group in groups for i in group if around[i] not in ("frozen", "module")]:
        path, part, place = every[index], tree, None
        for depth, step in enumerate(path if not where or where(path, around[index]) else ()):
            if layer_classes.get(id(type(part))) == "trainable":
                place = (id(part), path[depth:]), path if isinstance(part, dict) else path[:depth]
            if path[:depth] not in opened:
                opened[path[:depth]] = children_of(part)
            part = opened[path[:depth]].get(step)
        if place is not None and (first := firsts.setdefault(*place)) != place[1]:
            raise NestError(
                f"{format_path(first)} and {format_path(place[1])} are one variable in two models, "
                "which would become two; hold both in one model of their own library"
            )


def static_objects(node: Raw, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if node is None or node[0] == MODEL:
        return
    if node[0] == STATIC and node[1] not in ATOMS:
        yield path, static_value(node)
    elif node[0] < VARIABLE:
        for key, child in zip(keys_of(node), node[4]):
            if child is not None and child[0] != VARIABLE:
                yield from static_objects(child, (*path, key))

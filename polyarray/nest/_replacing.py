"""Gives a nest with some of its parts exchanged."""

import operator
from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np

from polyarray._errors import ConversionError, NestError, Path, format_path, located
from polyarray._tree import (
    children_of,
    container_kind,
    engine,
    is_model,
    layer_classes,
    paths,
    refuse_trainable,
    refuse_untying,
    static_objects,
)
from polyarray.backend import (
    cast,
    dtype_of,
    framework,
    move,
    numeric_owner,
    owner,
    place_with,
)
from polyarray.nest._places import Parts, is_array_like, is_variable, top_of
from polyarray.nest._sharing import unshared

_Tree = TypeVar("_Tree")


def replace(tree: _Tree, changes: Mapping[Any, Any]) -> _Tree:
    """Give a new nest or Module with other parts in some places.

    Args:
        tree: Any nest. It is not changed.
        changes: Maps a path, or one top-level key or attribute, to its new part. A Variable that
            is given an array stays a Variable, and has the array wherever it is tied.

    >>> nest.replace({"n": 0, "obs": {"pos": 1, "vel": 2}}, {"n": 5, ("obs", "vel"): 3})
    {'n': 5, 'obs': {'pos': 1, 'vel': 3}}
    """
    if not isinstance(changes, Mapping):
        raise NestError(f"expected a dict from paths to parts, found {type(changes).__name__}")
    leaves, node, variables, objects = engine().flatten_with_state(tree)
    old = Parts(tree)
    values: dict[Any, tuple[Path, Any]] = {}
    edits = [(_path(key, old), part) for key, part in changes.items()]
    _check_apart([path for path, _ in edits])
    edits = [(path, _in_variables(path, part, old, values)) for path, part in edits]
    for variable, (path, value) in values.items():
        try:
            leaves[variables[variable]] = _held(value, leaves[variables[variable]])
        except ConversionError as error:
            raise located(error, path) from error.__cause__
    result = engine().unflatten(node, unshared(node, leaves, [leaves]))
    renewed = dict(zip(map(id, variables), engine().flatten_with_state(result)[2]))
    if models := list(filter(is_model, objects)):  # They were left whole.
        renewed |= _copies(models, [part for _, part in edits])
        result = _renewed(result, renewed)
    edited: _Tree = _edited(result, [(path, _renewed(part, renewed)) for path, part in edits], 0)
    if objects or layer_classes:
        _refuse_sharing(tree, edited, objects)
    return edited


def _copies(models: list[Any], parts: list[Any]) -> dict[int, Any]:
    """Copy a tree's models by their `id`, with any in the new parts that has a layer of theirs."""
    if given := list(filter(is_model, engine().flatten(parts, is_model)[0])):
        own = set(map(id, engine().flatten(models, None)[0]))
        models = models + [x for x in given if own & set(map(id, engine().flatten(x, None)[0]))]
    leaves, node = engine().flatten(models, None)
    return dict(zip(map(id, models), engine().unflatten(node, unshared(node, leaves, [leaves]))))


def _refuse_sharing(tree: Any, edited: Any, objects: list[Any]) -> None:
    leaves, node = engine().flatten(tree, None)
    refuse_untying(tree, leaves, node)
    old = set(map(id, objects))
    leaves, node, _, objects = engine().flatten_with_state(edited)
    if not old.isdisjoint(map(id, objects)):
        values = [*static_objects(node), *zip(paths(node), leaves)]
        refuse_trainable(edited, [(path, x) for path, x in values if id(x) in old])


def _path(key: Any, old: Parts) -> Path:
    """Read a key of `changes` as a path that the tree has."""
    path: Path = ()
    for step in key if isinstance(key, tuple) else (key,):
        known = old.inside(path)
        is_position = isinstance(step, (int, np.integer)) and isinstance(
            old.at(path), (list, tuple)
        )
        if is_position and step not in known and -len(known) <= step < len(known):
            step = list(known)[step]
        if step not in known:
            if key in old.inside(()):
                return (key,)
            raise NestError(f"at {format_path(path)}: {_lacking(step, known)}")
        path = (*path, step)
    return path


def _lacking(step: Any, known: dict[Any, Any]) -> str:
    if not known:
        return f"there is no {step!r} to replace, since this has no parts"
    shown = ", ".join(map(repr, list(known)[:8])) + ", ..." * (len(known) > 8)
    fix = "; a path is a tuple of steps" * (isinstance(step, str) and "." in step)
    return f"there is no {step!r} to replace, only {shown}{fix}"


def _check_apart(changed: list[Path]) -> None:
    seen: set[Path] = set()
    for path in sorted(changed, key=len):
        for length in range(len(path) + 1):
            if path[:length] in seen:
                outer = format_path(path[:length])
                raise NestError(f"at {format_path(path)}: another change replaces all of {outer}")
        seen.add(path)


def _in_variables(path: Path, part: Any, old: Parts, values: dict[Any, tuple[Path, Any]]) -> Any:
    """Note the arrays of a new part that are for Variables, and put those in their places."""
    is_whole = is_variable(old.at(path)) and is_array_like(part)
    leaves, node = engine().flatten(part, lambda x: is_whole or is_model(x) or is_variable(x))
    is_changed = False
    for index, below in enumerate(paths(node)):
        place, value = (*path, *below), leaves[index]
        variable = old.at(place)
        is_data = numeric_owner(value) or is_whole or isinstance(value, (int, float, complex))
        if is_data and is_variable(variable):
            first, earlier = values.setdefault(variable, (place, value))
            if earlier is not value:
                raise NestError(
                    f"at {format_path(place)}: this Variable is tied to {format_path(first)}, "
                    "but was given another value"
                )
            leaves[index], is_changed = variable, True
    return engine().unflatten(node, leaves) if is_changed else part


def _held(value: Any, before: Any) -> Any:
    """NumPy arrays take a Variable's backend and device, and Python numbers its dtype too."""
    source, backend = owner(type(value)), owner(type(before))
    if backend is None or source is backend or framework(source):
        return value
    array = move(value, backend) if source else cast(value, dtype_of(before, backend), backend)
    return place_with(array, backend, before)


def _renewed(part: Any, renewed: dict[int, Any]) -> Any:
    """Put the new tree's Variables and models in a part that has the old one's, to keep ties."""
    leaves, node = engine().flatten(part, lambda x: is_model(x) or is_variable(x))
    fresh = [renewed.get(id(leaf), leaf) for leaf in leaves]
    return part if all(map(operator.is_, fresh, leaves)) else engine().unflatten(node, fresh)


def _edited(tree: Any, edits: list[tuple[Path, Any]], depth: int) -> Any:
    """Make the changes in a tree that nothing else holds."""
    below: dict[Any, list[tuple[Path, Any]]] = {}
    for path, part in edits:
        if len(path) == depth:
            return part
        below.setdefault(path[depth], []).append((path, part))
    if not below:
        return tree
    children = children_of(tree)
    changed = {key: _edited(children[key], inner, depth + 1) for key, inner in below.items()}
    if container_kind(type(tree)) in ("module", "object"):
        tree.__dict__.update(changed)  # In place, since its attributes may be its own methods.
        return tree
    return engine().unflatten(top_of(tree), list({**children, **changed}.values()))

"""Picks items out of a batched nest."""

from collections.abc import Callable
from typing import Any

import numpy as np

from polyarray._arguments import as_integer
from polyarray._errors import ConversionError, NestError, format_path, located
from polyarray._tree import Node, engine, layer_classes, paths, without_free_variables
from polyarray.backend import (
    Array,
    Backend,
    common_backend,
    framework,
    kernel,
    move,
    native_owner,
    numeric_owner,
    owner,
)
from polyarray.nest._indices import (
    checked_if_known,
    common_size,
    indices_for,
    paths_in,
)
from polyarray.nest._sharing import checked, has_variables, opened, unshared


def unstack(tree: Any, axis: int = 0) -> list[Any]:
    """Split a batched nest into its items, which are views where the framework has them.

    >>> nest.unstack({"x": np.array([[1, 2], [3, 4]]), "h": None})
    [{'x': array([1, 2]), 'h': None}, {'x': array([3, 4]), 'h': None}]
    """
    leaves, node = opened(tree)
    axis = as_integer(axis, "axis")
    if has_variables([leaves]):
        leaves = unshared(node, leaves, [leaves])
    size = common_size(paths_in(node), leaves, axis)
    if size is None:
        raise NestError(f"can't unstack a nest in which no array has a known size on axis {axis}")
    columns = each(node, leaves, lambda leaf: _items(leaf, axis, size))
    return engine().scatter(node, columns, size)


def nest_unstack(tree: Any, batch_size: int) -> list[Any]:
    """Give copies of the first `batch_size` items of a batched nest.

    >>> nest.nest_unstack({"x": np.array([[1], [2], [3]])}, 2)
    [{'x': array([1])}, {'x': array([2])}]
    """
    leaves, node = opened(tree)
    count = as_integer(batch_size, "batch_size")
    size = common_size(paths_in(node), leaves, 0)
    if count < 0 or (size is not None and size < count):
        raise NestError(f"asked for {count} items, but the nest has {size or 0}")
    columns = each(node, leaves, lambda leaf: _copies(leaf, count))
    return engine().scatter(node, columns, count)


def take(tree: Any, indices: Any, axis: int = 0) -> Any:
    """Pick items of a batched nest along an axis.

    Args:
        tree: The batched nest. A Variable gives an array, unless it is in a Module.
        indices: An integer, which drops the axis; a slice; a boolean mask; or integers in a list
            or in any framework's array. One that is out of range is an error, unless it is traced.
        axis: The axis to pick along.

    >>> nest.take({"x": np.array([10, 20, 30])}, [2, 0])
    {'x': array([30, 10])}
    """
    leaves, node, variables, objects = engine().flatten_with_state(tree)
    if objects or layer_classes:
        leaves, node = checked(tree, leaves, node, objects)
    if variables or objects:
        leaves, node = without_free_variables(node, leaves)
    axis = as_integer(axis, "axis")
    path_of = paths_in(node)
    size = common_size(path_of, leaves, axis)
    if chooser := native_owner(indices):
        common_backend([*leaves, indices], lambda i: [*paths(node), ("indices",)][i])
    if isinstance(indices, slice) and size is None:
        return engine().unflatten(node, [_slice(leaf, indices, axis) for leaf in leaves])
    picked = None
    if (known := checked_if_known(indices, size, path_of)) is not None:
        indices = known
        picked = None if size is None else _at_once(leaves, indices, axis)
    if picked is None:
        picked = each(node, leaves, lambda leaf: _take(leaf, indices, axis, chooser))
    return engine().unflatten(node, picked)


def _at_once(leaves: list[Any], indices: Any, axis: int) -> list[Any] | None:
    arrays = [leaf for leaf in leaves if leaf is not None]
    backend, *others = {owner(cls) for cls in set(map(type, arrays))}
    picked = None if others or backend is None else kernel(backend, "take")(arrays, indices, axis)
    if picked is None or len(arrays) == len(leaves):
        return picked
    remaining = iter(picked)
    return [None if leaf is None else next(remaining) for leaf in leaves]


def each(node: Node, leaves: list[Any], index: Callable[..., Any], *rest: list[Any]) -> list[Any]:
    """Index each leaf, and give a path to the error for one that is refused."""
    results: list[Any] = []
    try:
        for arguments in zip(leaves, *rest):
            results.append(index(*arguments))
    except (ConversionError, NestError) as error:
        raise located(error, paths(node)[len(results)]) from error.__cause__
    except Exception as error:
        leaf = leaves[len(results)]
        backend = owner(type(leaf))
        device = backend and backend.device(leaf)
        if backend is None or device is None or backend.device_name(device) is not None:
            raise
        raise NestError(
            f"at {format_path(paths(node)[len(results)])}: {backend.name} can't index this sharded "
            f"array ({error}); gather it first with pa.to_device"
        ) from error
    return results


def _items(leaf: Any, axis: int, size: int) -> Any:
    """Give something whose `[i]` is the leaf of item `i`."""
    backend = owner(type(leaf))
    if backend is None or size == 0:
        return [None] * size
    if not framework(backend):
        return np.moveaxis(leaf, axis, 0) if axis else leaf
    shape = backend.shape(leaf)
    if shape is None or not isinstance(shape[axis], int):
        front = backend.xp.moveaxis(leaf, axis, 0) if axis else leaf
        return [front[index, ...] for index in range(size)]
    return backend.xp.unstack(leaf, axis=axis)


def _copies(leaf: Any, count: int) -> list[Any]:
    backend = owner(type(leaf))
    if backend is None:
        return [None] * count
    if not framework(backend):
        return [leaf[index].copy() if leaf.ndim > 1 else leaf[index] for index in range(count)]
    return [move(leaf[index, ...], backend, copy=True) for index in range(count)]


def _slice(leaf: Any, indices: slice, axis: int) -> Any:
    if leaf is None:
        return None
    whole = (slice(None),) * (axis if axis >= 0 else -axis - 1)
    return leaf[(*whole, indices, ...) if axis >= 0 else (..., indices, *whole)]


def _take(leaf: Array, indices: Array, axis: int, chooser: Backend | None) -> Array:
    backend = owner(type(leaf))
    if backend is None:
        return None
    if not framework(backend):
        if isinstance(indices, np.ndarray):
            picked = np.take(leaf, indices, axis)
            return move(picked, chooser) if chooser and numeric_owner(leaf) else picked
        assert chooser is not None
        leaf, backend = move(leaf, chooser), chooser
    xp, chosen = backend.xp, indices_for(indices, leaf, backend)
    shape, chosen_shape = backend.shape(leaf), backend.shape(chosen)
    if shape is None or chosen_shape is None or len(chosen_shape) == 1:
        return xp.take(leaf, chosen, axis=axis)
    axis %= len(shape)
    picked = xp.take(leaf, xp.reshape(chosen, (-1,)), axis=axis)
    if not chosen_shape:
        return xp.squeeze(picked, axis=axis)
    wanted = (*shape[:axis], *chosen_shape, *shape[axis + 1 :])
    return xp.reshape(picked, tuple([-1 if size is None else size for size in wanted]))

"""Picks items out of a batched nest."""

from collections.abc import Callable
from typing import Any

import numpy as np

from polyarray._arguments import as_integer, check_axis
from polyarray._errors import ConversionError, NestError, format_path, located
from polyarray._tree import Node, engine, paths
from polyarray.backend import (
    Array,
    Backend,
    category,
    common_backend,
    dtype_of,
    host_values,
    move,
    numeric_owner,
    owner,
    place_with,
    traced_as,
)


def unstack(tree: Any, axis: int = 0) -> list[Any]:
    """Split a batched nest into its items, which are views where the framework has them.

    >>> nest.unstack({"x": np.array([[1, 2], [3, 4]]), "h": None})
    [{'x': array([1, 2]), 'h': None}, {'x': array([3, 4]), 'h': None}]
    """
    leaves, node = engine().flatten(tree, None)
    axis = as_integer(axis, "axis")
    size = _common_size(node, leaves, axis)
    if size is None:
        raise NestError(f"can't unstack a nest in which no array has a known size on axis {axis}")
    columns = _each(node, leaves, lambda leaf: _items(leaf, axis, size))
    return engine().scatter(node, columns, size)


def nest_unstack(tree: Any, batch_size: int) -> list[Any]:
    """Give copies of the first `batch_size` items of a batched nest.

    >>> nest.nest_unstack({"x": np.array([[1], [2], [3]])}, 2)
    [{'x': array([1])}, {'x': array([2])}]
    """
    leaves, node = engine().flatten(tree, None)
    count = as_integer(batch_size, "batch_size")
    size = _common_size(node, leaves, 0)
    if count < 0 or (size is not None and size < count):
        raise NestError(f"asked for {count} items, but the nest has {size or 0}")
    columns = _each(node, leaves, lambda leaf: _copies(leaf, count))
    return engine().scatter(node, columns, count)


def take(tree: Any, indices: Any, axis: int = 0) -> Any:
    """Pick items of a batched nest along an axis.

    Args:
        tree: The batched nest.
        indices: An integer, which drops the axis; a slice; a boolean mask; or integers in a list
            or in any framework's array. One that is out of range is an error, unless it is traced.
        axis: The axis to pick along.

    >>> nest.take({"x": np.array([10, 20, 30])}, [2, 0])
    {'x': array([30, 10])}
    """
    leaves, node = engine().flatten(tree, None)
    axis = as_integer(axis, "axis")
    size = _common_size(node, leaves, axis)
    chooser = owner(type(indices))
    if chooser is not None and not chooser.is_host:
        common_backend([*leaves, indices], lambda i: [*paths(node), ("indices",)][i])
    if isinstance(indices, slice) and size is None:
        return engine().unflatten(node, [_slice(leaf, indices, axis) for leaf in leaves])
    if chooser is None or not chooser.is_traced(indices):
        indices = _checked(indices, size)
    else:
        _check_traced(indices, chooser)
    return engine().unflatten(node, _each(node, leaves, lambda x: _take(x, indices, axis, chooser)))


def _each(node: Node, leaves: list[Any], index: Callable[[Any], Any]) -> list[Any]:
    """Index each leaf, and give a path to the error for one that its framework refuses."""
    results: list[Any] = []
    try:
        for leaf in leaves:
            results.append(index(leaf))
    except ConversionError as error:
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


def _common_size(node: Node, leaves: list[Any], axis: int) -> int | None:
    """Give the size that all arrays have on `axis`, or `None` if none is known."""
    size, first = None, 0
    for index, leaf in enumerate(leaves):
        if leaf is None:
            continue
        backend = owner(type(leaf))
        if backend is None:
            raise NestError(
                f"at {format_path(paths(node)[index])}: expected an array or None, "
                f"found {type(leaf).__name__}"
            )
        shape = backend.shape(leaf)
        if shape is None:
            continue
        if not -len(shape) <= axis < len(shape):
            check_axis(axis, len(shape), paths(node)[index])
        if not isinstance(shape[axis], int):
            continue
        if size is None:
            size, first = shape[axis], index
        elif shape[axis] != size:
            here, there = [format_path(paths(node)[i]) for i in (index, first)]
            raise NestError(f"axis {axis} has size {shape[axis]} at {here}, but {size} at {there}")
    return size


def _items(leaf: Any, axis: int, size: int) -> Any:
    """Give something whose `[i]` is the leaf of item `i`."""
    backend = owner(type(leaf))
    if backend is None or size == 0:
        return [None] * size
    if backend.is_host:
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
    if backend.is_host:
        return [leaf[index].copy() if leaf.ndim > 1 else leaf[index] for index in range(count)]
    return [move(leaf[index, ...], backend, copy=True) for index in range(count)]


def _slice(leaf: Any, indices: slice, axis: int) -> Any:
    if leaf is None:
        return None
    whole = (slice(None),) * (axis if axis >= 0 else -axis - 1)
    return leaf[(*whole, indices, ...) if axis >= 0 else (..., indices, *whole)]


def _unchecked(indices: Any, size: int | None) -> Any:
    if isinstance(indices, slice):
        indices = list(range(size or 0))[indices]
    if not isinstance(indices, (list, tuple)):
        return np.asarray(indices)
    if indices and all(type(entry) is bool for entry in indices):
        _check_mask(len(indices), size)
        indices = [index for index, is_chosen in enumerate(indices) if is_chosen]
    return np.asarray(indices) if indices else np.zeros(0, np.int64)


def _check_mask(length: int, size: int | None) -> None:
    if size is not None and length != size:
        raise NestError(f"the mask has {length} entries, but the axis has size {size}")


@traced_as(_unchecked)
def _checked(indices: Any, size: int | None) -> Any:
    """Give concrete indices as integers in host memory. JAX would fill in for one out of range."""
    if isinstance(indices, slice):
        return np.arange(*indices.indices(size or 0))
    host = host_values(indices)
    if host.dtype == bool and host.ndim == 1:
        _check_mask(len(host), size)
        return np.flatnonzero(host)
    if host.size and host.dtype.kind not in "iu":
        raise NestError(f"indices must be integers or a 1-D mask, found {host.dtype}")
    if size is not None and host.size:
        for extreme in (int(host.min()), int(host.max())):
            if not -size <= extreme < size:
                raise NestError(f"index {extreme} is out of range for an axis of size {size}")
    return host.astype(np.int64)


def _check_traced(indices: Array, backend: Backend) -> None:
    if category(dtype_of(indices, backend)) != "int":
        raise NestError(f"traced indices must be integers, found {indices.dtype}")


def _take(leaf: Array, indices: Array, axis: int, chooser: Backend | None) -> Array:
    backend = owner(type(leaf))
    if backend is None:
        return None
    if backend.is_host:
        defers = chooser is not None and not chooser.is_host and numeric_owner(leaf) is not None
        if isinstance(indices, np.ndarray):
            picked = np.take(leaf, indices, axis)
            return move(picked, chooser) if defers and chooser is not None else picked
        assert chooser is not None
        leaf, backend = move(leaf, chooser), chooser
    xp = backend.xp
    chosen = move(indices, backend)
    _check_traced(chosen, backend)  # torch.compile traces NumPy arrays too.
    if backend.device_name(backend.device(leaf)) is not None:  # Not to be sharded like the leaf.
        chosen = place_with(chosen, backend, leaf)
    if dtype_of(chosen, backend).itemsize < 4:
        chosen = xp.astype(chosen, xp.int32)
    shape, chosen_shape = backend.shape(leaf), backend.shape(chosen)
    if shape is None or chosen_shape is None or len(chosen_shape) == 1:
        return xp.take(leaf, chosen, axis=axis)
    axis %= len(shape)
    picked = xp.take(leaf, xp.reshape(chosen, (-1,)), axis=axis)
    if not chosen_shape:
        return xp.squeeze(picked, axis=axis)
    wanted = (*shape[:axis], *chosen_shape, *shape[axis + 1 :])
    return xp.reshape(picked, tuple([-1 if size is None else size for size in wanted]))

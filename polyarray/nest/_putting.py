"""Gives a batched nest with some of its items changed."""

from collections.abc import Callable
from typing import Any

import numpy as np

from polyarray._arguments import as_integer
from polyarray._errors import ConversionError, NestError
from polyarray._tree import engine, paths
from polyarray.backend import (
    Array,
    Backend,
    cast,
    common_backend,
    dtype_of,
    framework,
    host_backend,
    host_values,
    is_inexact,
    move,
    numeric_owner,
    owner,
    place_with,
)
from polyarray.nest._indexing import each
from polyarray.nest._indices import (
    checked_if_known,
    common_size,
    has_repeats,
    indices_for,
    last_of,
    paths_in,
)
from polyarray.nest._places import leaves_like
from polyarray.nest._scatter import scatter
from polyarray.nest._sharing import opened

_Way = Callable[[Backend, Array, Array, Array], Array]


def put(tree: Any, indices: Any, values: Any, axis: int = 0, *, add: bool = False) -> Any:
    """Give a new nest in which `take(new, indices, axis)` is `values`.

    Args:
        tree: The batched nest.
        indices: As for `take`. Of two that name one item, the last wins.
        values: A nest like the one that `take` gives. Its arrays are cast to the tree's dtypes.
        axis: The axis to put along.
        add: Add the values to what is there. Those for a repeated index are summed.

    >>> nest.put({"x": np.array([10, 20, 30])}, [2, 0], {"x": np.array([7, 8])})
    {'x': array([ 8, 20,  7])}
    >>> nest.put(np.zeros(3), [1, 1], [0.5, 2.0], add=True)
    array([0. , 2.5, 0. ])
    """
    leaves, node = opened(tree)
    axis = as_integer(axis, "axis")
    size = common_size(paths_in(node), leaves, axis)
    given = leaves_like(node, values, "the tree", "values")
    found = common_backend(
        [*leaves, *given, indices],
        lambda i: [*paths(node), *[("values", *path) for path in paths(node)], ("indices",)][i],
    )
    if isinstance(indices, slice) and size is None:
        raise NestError(f"a slice needs axis {axis} to have a known size; pass the indices instead")
    if (known := checked_if_known(indices, size, paths_in(node))) is not None:
        indices = known
    way = _add if add else _set if known is not None and not has_repeats(known) else _set_last

    def one(leaf: Any, value: Any) -> Any:
        if leaf is None or value is None:
            check_both_none(leaf, value)
            return None
        if numeric_owner(leaf) is None:
            return _put_text(leaf, host_values(indices), value, axis, way)
        assert found is not None
        return _put(move(leaf, found), indices, value, axis, way, found)

    return engine().unflatten(node, each(node, leaves, one, given))


def check_both_none(first: Any, second: Any) -> None:
    if first is not second:
        raise NestError("only one of the two nests has None here")


def shapes_agree(first: tuple[Any, ...], second: tuple[Any, ...]) -> bool:
    """Compare shapes, in which a size that isn't known agrees with any."""
    return len(first) == len(second) and all(
        not (isinstance(a, int) and isinstance(b, int)) or a == b for a, b in zip(first, second)
    )


def _add(backend: Backend, leaf: Array, indices: Array, value: Array) -> Array:
    return scatter(backend, leaf, indices, value, True)


def _set(backend: Backend, leaf: Array, indices: Array, value: Array) -> Array:
    return scatter(backend, leaf, indices, value, False)


def _set_last(backend: Backend, leaf: Array, indices: Array, value: Array) -> Array:
    """Have the last of repeated indices win, in whatever order the framework writes."""
    xp, rank = backend.xp, len(indices.shape)
    if not rank or (backend.shape(indices) or ())[-rank:] in ((1,), (0,)):
        return _set(backend, leaf, indices, value)
    if rank > 1:
        indices, value = xp.reshape(indices, (-1,)), xp.reshape(value, (-1, *leaf.shape[1:]))
    last, is_last = last_of(indices, leaf.shape[0], xp)
    if not backend._offers("vjp") or not is_inexact(backend.numpy_dtype(leaf.dtype)):
        return _set(backend, leaf, indices, xp.take(value, last, axis=0))
    # Adding to nothing sends the whole gradient to the winner, and only once.
    nothing = xp.full_like(value, -0.0)
    winners = xp.where(is_last[(..., *[None] * (len(leaf.shape) - 1))], value, nothing)
    return _add(backend, _set(backend, leaf, indices, nothing), indices, winners)


def _put(leaf: Array, indices: Array, value: Any, axis: int, way: _Way, backend: Backend) -> Array:
    xp = backend.xp
    if way is _add and leaf.dtype == xp.bool:
        raise ConversionError("bools can't be added up; cast the array to an integer dtype")
    if owner(type(value)) is not backend or value.dtype != leaf.dtype:
        value = cast(value, dtype_of(leaf, backend), backend)
    if not framework(backend) and not np.ma.isMaskedArray(leaf):
        value = host_values(value)
    elif backend.device_name(backend.device(leaf)) is not None:
        value = place_with(value, backend, leaf)
    return _along(leaf, indices_for(indices, leaf, backend), value, axis, way, backend)


def _put_text(leaf: Array, indices: Array, value: Any, axis: int, way: _Way) -> Array:
    """Put into NumPy's strings or objects. A string gets the room that it needs."""
    add = way is _add
    value = np.asarray(value, object) if leaf.dtype.hasobject else host_values(value)
    if add or value.dtype.kind != leaf.dtype.kind:
        raise ConversionError(f"can't {'add' if add else 'put'} {value.dtype} into {leaf.dtype}")
    wide = leaf.astype(np.promote_types(leaf.dtype, value.dtype), copy=False)
    return _along(wide, indices, value, axis, way, host_backend())


def _along(
    leaf: Array, indices: Array, value: Array, axis: int, way: _Way, backend: Backend
) -> Any:
    xp = backend.xp
    shape, outer, found = [backend.shape(array) for array in (leaf, indices, value)]
    if shape is None or outer is None or found is None:
        raise NestError("can't put into, or from, an array of unknown rank")
    axis %= len(shape)
    wanted = (*shape[:axis], *outer, *shape[axis + 1 :])
    if not shapes_agree(wanted, found):
        raise ConversionError(f"expected values of shape {wanted}, as take gives, found {found}")
    if axis == 0:
        return way(backend, leaf, indices, value)
    leaf, value = _rotated(xp, leaf, axis, 1), _rotated(xp, value, axis, len(outer))
    return _rotated(xp, way(backend, leaf, indices, value), 1, axis)


def _rotated(xp: Any, array: Array, start: int, count: int) -> Array:
    """Bring some axes to the front. torch's `moveaxis` doesn't work under `vmap`."""
    end = start + count
    return xp.permute_dims(
        array, (*range(start, end), *range(start), *range(end, len(array.shape)))
    )

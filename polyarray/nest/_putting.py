"""Gives a batched nest with some of its items changed."""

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
    host_backend,
    host_values,
    move,
    numeric_owner,
    owner,
    place_with,
)
from polyarray.nest._indexing import each
from polyarray.nest._indices import (
    beside,
    check_distinct,
    checked_if_known,
    common_size,
    paths_in,
)
from polyarray.nest._places import leaves_like


def put(tree: Any, indices: Any, values: Any, axis: int = 0, *, add: bool = False) -> Any:
    """Give a new nest in which `take(new, indices, axis)` is `values`.

    Args:
        tree: The batched nest.
        indices: As for `take`. Two that name one item are an error, unless they are traced.
        values: A nest like the one that `take` gives. Its arrays are cast to the tree's dtypes.
        axis: The axis to put along.
        add: Add the values to what is there. Those for a repeated index are summed.

    >>> nest.put({"x": np.array([10, 20, 30])}, [2, 0], {"x": np.array([7, 8])})
    {'x': array([ 8, 20,  7])}
    >>> nest.put(np.zeros(3), [1, 1], [0.5, 2.0], add=True)
    array([0. , 2.5, 0. ])
    """
    leaves, node = engine().flatten(tree, None)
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
        if not add:
            check_distinct(indices, "pass add=True to sum them")

    def one(leaf: Any, value: Any) -> Any:
        if leaf is None or value is None:
            check_both_none(leaf, value)
            return None
        if numeric_owner(leaf) is None:
            return _put_text(leaf, host_values(indices), value, axis, add)
        assert found is not None
        return _put(leaf if found.is_host else move(leaf, found), indices, value, axis, add, found)

    return engine().unflatten(node, each(node, leaves, one, given))


def check_both_none(first: Any, second: Any) -> None:
    if first is not second:
        raise NestError("only one of the two nests has None here")


def shapes_agree(first: tuple[Any, ...], second: tuple[Any, ...]) -> bool:
    """Compare shapes, in which a size that isn't known agrees with any."""
    return len(first) == len(second) and all(
        not (isinstance(a, int) and isinstance(b, int)) or a == b for a, b in zip(first, second)
    )


def _put(leaf: Array, indices: Array, value: Any, axis: int, add: bool, backend: Backend) -> Array:
    xp = backend.xp
    if add and leaf.dtype == xp.bool:
        raise ConversionError("bools can't be added up; cast the array to an integer dtype")
    if owner(type(value)) is not backend or value.dtype != leaf.dtype:
        value = cast(value, dtype_of(leaf, backend), backend)
    if backend.is_host and not np.ma.isMaskedArray(leaf):
        value = host_values(value)
    elif backend.device_name(backend.device(leaf)) is not None:
        value = place_with(value, backend, leaf)
    return _along(leaf, beside(indices, leaf, backend), value, axis, add, backend)


def _put_text(leaf: Array, indices: Array, value: Any, axis: int, add: bool) -> Array:
    """Put into NumPy's strings or objects. A string gets the room that it needs."""
    value = np.asarray(value, object) if leaf.dtype.hasobject else host_values(value)
    if add or value.dtype.kind != leaf.dtype.kind:
        raise ConversionError(f"can't {'add' if add else 'put'} {value.dtype} into {leaf.dtype}")
    wide = leaf.astype(np.promote_types(leaf.dtype, value.dtype), copy=False)
    return _along(wide, indices, value, axis, False, host_backend())


def _along(
    leaf: Array, indices: Array, value: Array, axis: int, add: bool, backend: Backend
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
        return backend.rows.put(xp, leaf, indices, value, add)
    leaf, value = _rotated(xp, leaf, axis, 1), _rotated(xp, value, axis, len(outer))
    return _rotated(xp, backend.rows.put(xp, leaf, indices, value, add), 1, axis)


def _rotated(xp: Any, array: Array, start: int, count: int) -> Array:
    """Bring some axes to the front. torch's `moveaxis` doesn't work under `vmap`."""
    end = start + count
    return xp.permute_dims(
        array, (*range(start, end), *range(start), *range(end, len(array.shape)))
    )

"""Reads and writes by index. MLX checks no index, and would use memory outside the array."""

from collections.abc import Iterator
from typing import Any

import mlx.core as mx
import numpy as np

from polyarray.backend import Array
from polyarray_mlx._arrays import is_half, is_inexact
from polyarray_mlx._tracing import is_traced, is_transforming, read

_ARRAYS = (list, np.ndarray, mx.array)


def out_of_range(size: int) -> IndexError:
    return IndexError(f"an index is out of range for an axis of size {size}")


def _bounded(indices: Any, size: int, must_know: bool = False) -> tuple[Array, Array | None]:
    """Give indices that are safe to use and, if they are traced, which were in range."""
    indices = mx.stop_gradient(mx.array(indices))
    if indices.size and not mx.issubdtype(indices.dtype, mx.integer):
        raise TypeError(f"indices must be integers, found {indices.dtype}")
    if indices.size and not size:
        raise out_of_range(size)
    wide = mx.astype(indices, mx.int64)
    is_inside = (wide >= (0 if indices.dtype == mx.uint64 else -size)) & (wide < size)
    is_known = must_know or not is_traced(is_inside)
    if is_known and not read(mx.all(is_inside).item, "an index"):
        raise out_of_range(size)
    return mx.stop_gradient(wide % max(size, 1)), None if is_known else is_inside


def _items(x: Array, index: Any, must_know: bool) -> Iterator[tuple[Any, int, Array | None]]:
    """Give each item of an index in a safe form, with its axis and which entries were in range."""
    items, axis = index if type(index) is tuple else (index,), 0
    for item in items:
        is_inside = None
        if item is Ellipsis:
            axis += x.ndim - sum(other is not None for other in items)
        elif isinstance(item, (int, np.integer)) and axis < x.ndim:
            if not -x.shape[axis] <= (item := int(item)) < x.shape[axis]:
                raise out_of_range(x.shape[axis])
        elif isinstance(item, _ARRAYS) and axis < x.ndim and mx.array(item).dtype != mx.bool_:
            item, is_inside = _bounded(item, x.shape[axis], must_know)
        yield item, axis, is_inside
        axis += item is not None


def _filled(picked: Array, is_inside: Array) -> Array:
    """A traced index that is out of range gives NaN, or the integer furthest from zero."""
    fill: Any = float("nan") if is_inexact(picked) else True
    if mx.issubdtype(picked.dtype, mx.integer):
        fill = mx.iinfo(picked.dtype).min or ~mx.array(0, picked.dtype)
    return mx.where(is_inside, picked, mx.array(fill, picked.dtype))


def _wide(x: Array) -> Array:
    """So that the gradients of a repeated 16-bit entry are summed in float32."""
    return mx.astype(x, mx.float32 if is_half(x) and is_transforming() else x.dtype)


def getitem(x: Array, index: Any) -> Array:
    found = list(_items(x, index, False))
    safe = tuple(item for item, _, _ in found)
    if not any(isinstance(item, mx.array) for item in safe):
        return mx.array.__getitem__(x, safe)
    picked = _wide(x)[safe].astype(x.dtype)
    for place, (_, axis, is_inside) in enumerate(found):
        if is_inside is not None:
            # The same index, into `[False, True]` on that axis, lays the flags out as the result.
            flags = mx.array([False, True]).reshape(2, *[1] * (x.ndim - axis - 1))
            flags = mx.broadcast_to(flags, (*x.shape[:axis], 2, *x.shape[axis + 1 :]))
            own = mx.stop_gradient(is_inside.astype(mx.int64) % 2)
            picked = _filled(picked, flags[(*safe[:place], own, *safe[place + 1 :])])
    return picked


def setitem(x: Array, index: Any, value: Any) -> None:
    safe = tuple(item for item, _, _ in _items(x, index, True))
    mx.array.__setitem__(x, safe if type(index) is tuple else safe[0], value)


def take(x: Array, indices: Any, /, *, axis: int | None = None) -> Array:
    """The elements of `x` at `indices` along an axis."""
    x, axis = (x.reshape(-1), 0) if axis is None else (x, range(x.ndim)[axis])
    safe, is_inside = _bounded(indices, x.shape[axis])
    picked = mx.take(_wide(x), safe, axis).astype(x.dtype)
    trailing = [1] * (x.ndim - axis - 1)
    return (
        picked if is_inside is None else _filled(picked, is_inside.reshape(*safe.shape, *trailing))
    )


def take_along_axis(x: Array, indices: Array, /, *, axis: int = -1) -> Array:
    """The elements of `x` at `indices` along an axis; the other axes are broadcast and paired."""
    safe, is_inside = _bounded(indices, x.shape[axis])
    picked = mx.take_along_axis(_wide(x), safe, axis).astype(x.dtype)
    return picked if is_inside is None else _filled(picked, is_inside)


def put(array: Array, indices: Array, values: Array, add: bool) -> Array:
    if not (array.size and indices.size):
        return mx.astype(array, array.dtype)
    safe, is_inside = _bounded(indices, size := len(array))
    if is_inside is not None:  # One more row takes what is out of range.
        safe = mx.stop_gradient(mx.where(is_inside, safe, size) % (size + 1))
    padded = mx.concatenate([array, mx.zeros_like(array[:1])])
    if add:
        padded = (padded.astype(mx.float32) if is_half(array) else padded).at[safe].add(values)
    else:
        padded[safe] = values
    return padded[:-1].astype(array.dtype)

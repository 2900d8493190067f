"""The standard's indexing functions."""

from __future__ import annotations

import tensorflow as tf

from ._dtypes import Array
from ._manipulation import moveaxis
from ._operands import cast, tensor
from ._shapes import axis_of, broadcast_stacks, gather, sizes, sole_axis


def _positions(indices: Array, x: Array, axis: int) -> Array:
    """`indices` as a gather needs them: 32 or 64 bits wide, and counted from the front."""
    dtype = indices.dtype
    if dtype is not tf.int64 and dtype is not tf.int32:
        if not dtype.is_integer:
            raise TypeError(f"indices must be integers, found {dtype.name}")
        indices = cast(indices, tf.int64)
    # Looking at indices that are already on the host is far cheaper than three more operations.
    on_host = not tf.is_symbolic_tensor(indices) and "CPU" in indices.device
    if on_host and indices.numpy().min(initial=0) >= 0:
        return indices
    return tf.where(indices < 0, indices + tf.cast(sizes(x)[axis], indices.dtype), indices)


def take(x: Array, indices: Array, /, *, axis: int | None = None) -> Array:
    """The elements of `x` at `indices` along an axis. Negative indices count from the end."""
    x = tensor(x)
    axis = sole_axis(x, axis)
    return gather(x, _positions(tensor(indices), x, axis), axis)


def take_along_axis(x: Array, indices: Array, /, *, axis: int = -1) -> Array:
    """The elements of `x` at `indices` along an axis; the other axes are broadcast and paired."""
    x, indices = tensor(x), tensor(indices)
    axis = axis_of(x, axis)
    if len(x.shape) != len(indices.shape):
        raise ValueError(f"x {x.shape} and indices {indices.shape} must have as many dimensions")
    x, indices = moveaxis(x, axis, -1), moveaxis(_positions(indices, x, axis), axis, -1)
    return moveaxis(gather_rows(*broadcast_stacks(x, indices, 1)), -1, axis)


def gather_rows(x: Array, positions: Array) -> Array:
    """Pick from the last axis of `x`, each row by its own row of `positions`."""
    last = len(x.shape) - 1
    return gather(x, positions, last, batch_dims=last)

"""The standard's indexing functions."""

from __future__ import annotations

import functools
import math
from typing import Any

import tensorflow as tf

from ._dtypes import ALL, Array
from ._manipulation import broadcast_arrays, moveaxis
from ._operands import cast, scalar, tensor
from ._shapes import axis_of, broadcast_stacks, gather, repeating, sizes, sole_axis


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
    positions = _positions(tensor(indices), x, axis)
    return _if_inside(gather(x, positions, axis), [positions], x, [axis], len(x.shape) - 1 - axis)


def _if_inside(picked: Array, positions: list[Array], x: Array, axes: Any, rest: int) -> Array:
    """Where TensorFlow's own kernel raises, XLA's reads the nearest row."""
    dtype = picked.dtype
    if tf.executing_eagerly() or dtype not in ALL:
        return picked
    tests = [(i >= 0) & (i < tf.cast(sizes(x)[axis], i.dtype)) for i, axis in zip(positions, axes)]
    is_inside = functools.reduce(tf.logical_and, tests)
    blank = scalar(math.nan if dtype.is_floating or dtype.is_complex else 0, dtype)
    return tf.where(is_inside[(..., *[None] * rest)] if rest else is_inside, picked, blank)


def pick(x: Array, indices: list[Array]) -> Array:
    """Index the first axes of `x`, each by one of some arrays that broadcast together."""
    if len(indices) == 1:
        return take(x, indices[0], axis=0)
    wide = [cast(_positions(own, x, axis), tf.int64) for axis, own in enumerate(indices)]
    places = tf.stack(broadcast_arrays(*wide), -1)
    picked = repeating(lambda x: tf.gather_nd(x, places), x)
    return _if_inside(picked, wide, x, range(len(wide)), len(x.shape) - len(wide))


def take_along_axis(x: Array, indices: Array, /, *, axis: int = -1) -> Array:
    """The elements of `x` at `indices` along an axis; the other axes are broadcast and paired."""
    x, indices = tensor(x), tensor(indices)
    axis = axis_of(x, axis)
    if len(x.shape) != len(indices.shape):
        raise ValueError(f"x {x.shape} and indices {indices.shape} must have as many dimensions")
    x, indices = moveaxis(x, axis, -1), moveaxis(_positions(indices, x, axis), axis, -1)
    picked = gather_rows(*broadcast_stacks(x, indices, 1))
    return moveaxis(_if_inside(picked, [indices], x, [-1], 0), -1, axis)


def gather_rows(x: Array, positions: Array) -> Array:
    """Pick from the last axis of `x`, each row by its own row of `positions`."""
    last = len(x.shape) - 1
    return gather(x, positions, last, batch_dims=last)

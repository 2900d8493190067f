"""Axes and shapes, whether or not their sizes are known while tracing."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ._dtypes import HALF, Array
from ._recording import is_tracked, running

Axes: TypeAlias = int | tuple[int, ...] | None
Shape: TypeAlias = int | tuple[int, ...]


def axis_of(x: Array, axis: int) -> int:
    """`axis` counted from the front. Out of range, it is both an IndexError and a ValueError."""
    return normalize_axis_index(axis, len(x.shape))


def axes_of(x: Array, axis: int | Sequence[int] | None) -> tuple[int, ...]:
    """The distinct axes that `axis` names, counted from the front; `None` names them all."""
    if axis is None:
        return tuple(range(len(x.shape)))
    if isinstance(axis, int) or not isinstance(axis, Iterable):
        return (axis_of(x, axis),)
    return normalize_axis_tuple(tuple(axis), len(x.shape))


def sole_axis(x: Array, axis: int | None) -> int:
    """`axis`, which may be left out for a vector."""
    if axis is None and len(x.shape) != 1:
        raise ValueError(f"axis is required for an array of {len(x.shape)} dimensions")
    return axis_of(x, axis or 0)


def sizes(x: Array) -> list[Any]:
    """The shape of `x`: integers where they are known, 0-d tensors elsewhere."""
    static = x.shape.as_list()
    if None not in static:
        return list(static)
    dynamic = tf.shape(x)
    return [dynamic[i] if size is None else size for i, size in enumerate(static)]


def check_matrices(x: Array, square: bool = False) -> Array:
    """`x`, which must be a matrix or a stack of them."""
    if len(x.shape) < 2 or (square and not x.shape[-1:].is_compatible_with(x.shape[-2:-1])):
        what = "a square matrix" if square else "a matrix"
        raise ValueError(f"expected {what} or a stack of them, found shape {x.shape}")
    return x


def broadcast_stacks(x1: Array, x2: Array, rank: int) -> tuple[Array, Array]:
    """Both arrays, with all but their last `rank` axes broadcast together."""
    first, second = x1.shape[:-rank], x2.shape[:-rank]
    if first == second and first.is_fully_defined():
        return x1, x2
    static = tf.broadcast_static_shape(first, second)
    dynamic = tf.broadcast_dynamic_shape(tf.shape(x1)[:-rank], tf.shape(x2)[:-rank])
    outer = [dynamic[i] if size is None else size for i, size in enumerate(static)]
    x1, x2 = (tf.broadcast_to(x, [*outer, *sizes(x)[-rank:]]) for x in (x1, x2))
    return x1, x2


def vector(values: int | Iterable[Any]) -> Any:
    """A shape or a list of axes in a form that TensorFlow reads as an integer vector."""
    if isinstance(values, tf.Tensor):
        return [values] if values.shape.rank == 0 else values
    items = list(values) if isinstance(values, Iterable) else [values]
    if all(type(item) is int and item < 2**31 for item in items):
        # A list sends an eager operation down its slow path, and an empty one is read as float32.
        return np.array(items, np.int32)
    return items


def flatten(x: Array) -> Array:
    """`x` as a vector."""
    return x if len(x.shape) == 1 else tf.raw_ops.Reshape(tensor=x, shape=vector(-1))


def gather(x: Array, positions: Array, axis: int, batch_dims: int = 0) -> Array:
    """Pick `positions` along an axis, both counted from the front."""
    shape = x.shape.as_list()
    if 0 in shape:
        x = tf.stop_gradient(x)  # TensorFlow's gradient can raise here, and would have no elements.
    # Given axis 0, the gradient is an IndexedSlices. Given the same axis as a negative, a tensor.
    axis = axis or -len(shape)
    return repeating(
        lambda x: tf.raw_ops.GatherV2(
            params=x, indices=positions, axis=axis, batch_dims=batch_dims
        ),
        x,
    )


def repeating(kernel: Callable[[Array], Array], x: Array) -> Array:
    """Run a kernel that repeats entries, so that 16-bit gradients are summed in float32."""
    if x.dtype not in HALF or not is_tracked(x):
        return kernel(x)
    if tf.executing_eagerly() or "vmap" in running.get():  # A map loses a custom gradient.
        return tf.cast(kernel(tf.cast(x, tf.float32)), x.dtype)

    # A graph that is never differentiated shouldn't cast a whole table to read some rows.
    def forward(own: Array) -> Any:
        def backward(cotangent: Array) -> Array:
            wide = tf.cast(own, tf.float32)
            seed = tf.cast(tf.convert_to_tensor(cotangent), tf.float32)
            [gradient] = tf.gradients(kernel(wide), wide, seed)
            return tf.cast(tf.convert_to_tensor(gradient), own.dtype)

        return kernel(own), backward

    return tf.custom_gradient(tf.autograph.experimental.do_not_convert(forward))(x)

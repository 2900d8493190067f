"""The standard's manipulation functions."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf
from numpy.lib.array_utils import normalize_axis_index

from ._dtypes import Array
from ._operands import cast, promote, tensor
from ._shapes import Axes, axes_of, axis_of, flatten, gather, repeating, sizes, vector


def broadcast_arrays(*arrays: Array) -> list[Array]:
    """The arrays, each broadcast to their common shape."""
    tensors = [tensor(x) for x in arrays]
    if all(x.shape.is_fully_defined() for x in tensors):
        common = np.broadcast_shapes(*(tuple(x.shape) for x in tensors))
        return [broadcast_to(x, common) for x in tensors]
    static = functools.reduce(tf.broadcast_static_shape, [x.shape for x in tensors])
    dynamic = functools.reduce(tf.broadcast_dynamic_shape, map(tf.shape, tensors))
    return [tf.ensure_shape(tf.broadcast_to(x, dynamic), static) for x in tensors]


def broadcast_to(x: Array, /, shape: tuple[int, ...]) -> Array:
    """`x` broadcast to `shape`."""
    return repeating(lambda x: tf.raw_ops.BroadcastTo(input=x, shape=vector(shape)), tensor(x))


def _join(kernel: Callable[[Sequence[Array]], Array], arrays: Sequence[Array]) -> Array:
    if len(arrays) == 0:
        raise ValueError("there are no arrays to join")
    if tf.executing_eagerly() and all(issubclass(t, tf.Tensor) for t in set(map(type, arrays))):
        # Reading every dtype takes half as long as the kernel, which checks them anyway.
        try:
            return kernel(arrays)
        except tf.errors.InvalidArgumentError:
            if len({x.dtype for x in arrays}) == 1:
                raise
    return kernel(promote(map(tensor, arrays)))


def concat(arrays: tuple[Array, ...] | list[Array], /, *, axis: int | None = 0) -> Array:
    """Join arrays along an existing axis, or flattened if `axis` is `None`."""
    if axis is None:
        return concat([flatten(tensor(x)) for x in arrays])

    def kernel(values: Sequence[Array]) -> Array:
        along = axis_of(values[0], axis)
        return values[0] if len(values) == 1 else tf.raw_ops.ConcatV2(values=values, axis=along)

    return _join(kernel, arrays)


def stack(arrays: tuple[Array, ...] | list[Array], /, *, axis: int = 0) -> Array:
    """Join arrays of one shape along a new axis."""
    return _join(lambda values: tf.raw_ops.Pack(values=values, axis=axis), arrays)


def unstack(x: Array, /, *, axis: int = 0) -> tuple[Array, ...]:
    """Split `x` along an axis, whose size must be known while tracing."""
    x = tensor(x)
    axis = axis_of(x, axis)
    count = x.shape[axis]
    if count is None:
        raise ValueError(f"can't unstack axis {axis} of shape {x.shape}: its size is not yet known")
    return tuple(tf.raw_ops.Unpack(value=x, num=count, axis=axis)) if count else ()


def expand_dims(x: Array, /, axis: int = 0) -> Array:
    """`x` with a new axis of size 1."""
    x = tensor(x)
    return tf.raw_ops.ExpandDims(input=x, axis=normalize_axis_index(axis, len(x.shape) + 1))


def squeeze(x: Array, /, axis: int | tuple[int, ...]) -> Array:
    """`x` without the given axes, which must have size 1."""
    x = tensor(x)
    axes = axes_of(x, axis)
    if any(x.shape[i] not in (1, None) for i in axes):
        raise ValueError(f"can't squeeze axis {axis} of shape {x.shape}: its size is not 1")
    # To TensorFlow, no axes means every axis of size 1.
    return tf.raw_ops.Squeeze(input=x, axis=axes) if axes else x


def flip(x: Array, /, *, axis: Axes = None) -> Array:
    """`x` reversed along the given axes, or along all."""
    x = tensor(x)
    axes = axes_of(x, axis)
    return tf.raw_ops.ReverseV2(tensor=x, axis=vector(axes)) if axes else x


def permute_dims(x: Array, /, axes: tuple[int, ...]) -> Array:
    """`x` with its axes in the given order."""
    x = tensor(x)
    return tf.raw_ops.Transpose(x=x, perm=vector(axes_of(x, axes)))


def moveaxis(
    x: Array, source: int | tuple[int, ...], destination: int | tuple[int, ...], /
) -> Array:
    """`x` with some axes moved, and the others in their old order."""
    x = tensor(x)
    sources, destinations = axes_of(x, source), axes_of(x, destination)
    if len(sources) != len(destinations):
        raise ValueError(f"source {source} and destination {destination} differ in length")
    if sources == destinations:
        return x
    order = [i for i in range(len(x.shape)) if i not in sources]
    for place, axis in sorted(zip(destinations, sources)):
        order.insert(place, axis)
    return tf.raw_ops.Transpose(x=x, perm=vector(order))


def repeat(x: Array, repeats: int | Array, /, *, axis: int | None = None) -> Array:
    """Repeat each element along an axis, or of the flattened array if `axis` is `None`."""
    x = flatten(tensor(x)) if axis is None else tensor(x)
    axis = axis_of(x, axis or 0)
    counts = repeats if isinstance(repeats, int) else cast(tensor(repeats), tf.int32)
    # Repeating positions, not values, serves every dtype.
    return gather(x, tf.repeat(tf.range(sizes(x)[axis]), counts, axis=0), axis)


def reshape(x: Array, /, shape: tuple[int, ...], *, copy: bool | None = None) -> Array:
    """`x` in a new shape. Tensors are contiguous and immutable, so `copy` makes no difference."""
    return tf.raw_ops.Reshape(tensor=tensor(x), shape=vector(shape))


def roll(x: Array, /, shift: int | tuple[int, ...], *, axis: Axes = None) -> Array:
    """Shift elements along the given axes, or through the flattened array, wrapping at the end."""
    x = tensor(x)
    if axis is None:
        return tf.reshape(roll(flatten(x), shift, axis=0), vector(sizes(x)))
    if isinstance(axis, int) and isinstance(shift, int):
        return tf.raw_ops.Roll(input=x, shift=shift, axis=axis_of(x, axis))
    axes = [axis_of(x, i) for i in (axis if isinstance(axis, Sequence) else [axis])]
    shifts = shift if isinstance(shift, Sequence) else [shift] * len(axes)
    return tf.raw_ops.Roll(input=x, shift=vector(shifts), axis=vector(axes)) if axes else x


def tile(x: Array, repetitions: tuple[int, ...], /) -> Array:
    """Repeat the whole of `x` along each axis."""
    x = tensor(x)
    if x.dtype == tf.uint16:  # The one dtype with no kernel.
        return cast(tile(cast(x, tf.int32), repetitions), tf.uint16)
    extra = len(repetitions) - len(x.shape)
    if extra > 0:
        x = tf.reshape(x, [1] * extra + sizes(x))
    return repeating(lambda x: tf.tile(x, vector([1] * -extra + list(repetitions))), x)

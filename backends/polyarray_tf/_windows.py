"""Convolution and pooling, in the cases for which TensorFlow has a kernel and its gradients."""

import functools
import math
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from polyarray.backend import Array
from polyarray_tf._private import is_in_xla
from polyarray_tf.xp._recording import running

Sizes = tuple[int, ...]
Pairs = tuple[tuple[int, int], ...]

raw = tf.raw_ops


def is_precise(x: Array) -> bool:
    """Tell whether a kernel's sums have 32 bits or more. On the CPU they have those of `x`."""
    return bool(x.dtype.size >= 4 or (x.dtype.is_floating and "GPU" in x.device))


def _never_empty(kernel: Callable[..., Array | None]) -> Callable[..., Array | None]:
    """Keep an empty batch from a kernel. oneDNN's give a wrong shape, or end the process."""

    def run(x: Array, *others: Array, **settings: Any) -> Array | None:
        shape = x.shape.as_list()
        if shape[0] is not None:
            result = None if 0 in shape else kernel(x, *others, **settings)
            if result is None or "vmap" not in running.get():
                return result
            # A map's own axis is out of sight here, and may be empty. This mends the shape.
            return tf.reshape(result, result.shape) if result.shape.is_fully_defined() else result
        # Unless the batch turns out to be empty, neither the padding nor the slice makes a copy.
        size, rest = tf.shape(x)[0], len(shape) - 1
        filled = tf.pad(x, [[0, tf.maximum(1 - size, 0)], *[[0, 0]] * rest])
        result = kernel(tf.ensure_shape(filled, shape), *others, **settings)
        return None if result is None else result[:size]

    return run


@_never_empty
def conv(
    x: Array, kernel: Array, stride: Sizes, padding: Pairs, dilation: Sizes, groups: int
) -> Array | None:
    # Only some builds have CPU gradients for dilations and groups.
    if not is_precise(x) or len(stride) == 1 or max(dilation) > 1:
        return None
    options = _options(x, kernel.shape, stride, padding)
    if len(stride) == 3:
        return raw.Conv3D(input=x, filter=kernel, **options) if options and groups == 1 else None
    if groups == 1:
        return raw.Conv2D(input=x, filter=kernel, **(options or _explicit(stride, padding)))
    if options and kernel.shape[2] == 1 and stride[0] == stride[1]:
        filters = tf.reshape(kernel, [*kernel.shape[:2], groups, -1])
        return raw.DepthwiseConv2dNative(input=x, filter=filters, **options)
    return None


@_never_empty
def max_pool(x: Array, window: Sizes, stride: Sizes, padding: Pairs) -> Array | None:
    # For volumes, the kernel gives the whole gradient to each entry of a tie.
    if len(window) != 2 or not x.dtype.is_floating:
        return None
    options = _options(x, window, stride, padding)
    if not options:
        return None
    pool = functools.partial(raw.MaxPool, ksize=[1, *window, 1], **options)
    # The kernel passes over NaN, and starts from the lowest finite number.
    if tf.executing_eagerly():
        return pool(input=x) if tf.math.is_finite(tf.reduce_sum(x)) else None
    result, values = pool(input=x), tf.stop_gradient(x)

    def missed() -> Array:
        marks = tf.where(tf.math.is_nan(values), 2.0, tf.cast(values > -math.inf, tf.float32))
        worst = pool(input=marks)
        return tf.cast(tf.where(worst == 1, 0.0, tf.where(worst == 0, math.inf, math.nan)), x.dtype)

    if "vmap" in running.get() or is_in_xla():
        return result - missed()
    shape, is_finite = tf.shape(result), tf.math.is_finite(tf.reduce_sum(values))
    lost = tf.cond(is_finite, lambda: tf.zeros(shape, x.dtype), missed)
    return result - tf.stop_gradient(tf.ensure_shape(lost, result.shape))


@_never_empty
def avg_pool(x: Array, window: Sizes, stride: Sizes, padding: Pairs) -> Array | None:
    options = _options(x, window, stride, padding)
    if options and len(window) == 2 and is_precise(x):
        return raw.AvgPool(value=x, ksize=[1, *window, 1], **options)
    if options and len(window) == 3 and x.dtype is tf.float32:
        return raw.AvgPool3D(input=x, ksize=[1, *window, 1], **options)
    return None


def _options(x: Array, window: Sizes, stride: Sizes, padding: Pairs) -> dict[str, Any] | None:
    """Give the strides and the name of the padding, if it has one."""
    if not any(map(any, padding)):
        return {"strides": [1, *stride, 1], "padding": "VALID"}
    for length, size, step, (before, after) in zip(x.shape.as_list()[1:], window, stride, padding):
        if length is None and step > 1:
            return None
        total = max(size - 1 - ((length or 1) - 1) % step, 0)
        # Padding at the end that no window reaches makes no difference.
        if before != total // 2 or not 0 <= before + after - total < (step if total else 1):
            return None
    return {"strides": [1, *stride, 1], "padding": "SAME"}


def _explicit(stride: Sizes, padding: Pairs) -> dict[str, Any]:
    ends = [0, 0, *padding[0], *padding[1], 0, 0]
    return {"strides": [1, *stride, 1], "padding": "EXPLICIT", "explicit_paddings": ends}

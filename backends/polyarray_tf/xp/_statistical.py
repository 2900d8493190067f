"""The standard's statistical functions."""

from __future__ import annotations

import math
from collections.abc import Callable

import tensorflow as tf

from ._dtypes import BOOL, HALF, SIGNED, UNSIGNED, Array, DType
from ._operands import by_parts, cast, floating, scalar, tensor
from ._shapes import Axes, axes_of, sizes, sole_axis, vector

_TOTALS = dict.fromkeys(BOOL + SIGNED, tf.int64) | dict.fromkeys(UNSIGNED, tf.uint64)

# TensorFlow accumulates in the input's dtype, where a float16 sum of ones stops at 2048.
_ACCUMULATORS = dict.fromkeys(HALF, tf.float32)


def reduce(kernel: Callable[..., Array], x: Array, axis: Axes, keepdims: bool) -> Array:
    """Run one of TensorFlow's raw reductions."""
    # An integer is passed as it is, because TensorFlow has its tensor cached.
    axes = axes_of(x, axis)
    return kernel(input=x, axis=axes[0] if len(axes) == 1 else vector(axes), keep_dims=keepdims)


def _widen(x: Array) -> Array:
    return cast(x, _ACCUMULATORS.get(x.dtype, x.dtype))


def _terms(x: Array, dtype: DType | None) -> Array:
    """`x` in the dtype of its sum or product."""
    x = tensor(x)
    return cast(x, _TOTALS.get(x.dtype, x.dtype) if dtype is None else tf.as_dtype(dtype))


def _total(kernel: Callable[..., Array], x: Array, axis: Axes, keepdims: bool) -> Array:
    if x.dtype in _ACCUMULATORS:
        return cast(reduce(kernel, _widen(x), axis, keepdims), x.dtype)
    return reduce(kernel, x, axis, keepdims)


def sum(
    x: Array, /, *, axis: Axes = None, dtype: DType | None = None, keepdims: bool = False
) -> Array:
    """The sum. By default, integers are added in 64 bits."""
    return _total(tf.raw_ops.Sum, _terms(x, dtype), axis, keepdims)


def prod(
    x: Array, /, *, axis: Axes = None, dtype: DType | None = None, keepdims: bool = False
) -> Array:
    """The product. By default, integers are multiplied in 64 bits."""
    return _total(tf.raw_ops.Prod, _terms(x, dtype), axis, keepdims)


def _running(kernel: Callable[..., Array], x: Array, axis: int | None, start: int | None) -> Array:
    axis = sole_axis(x, axis)
    result = cast(kernel(x=_widen(x), axis=axis), x.dtype)
    if start is None:
        return result
    shape = sizes(x)
    shape[axis] = 1
    return tf.concat([tf.fill(shape, scalar(start, x.dtype)), result], axis)


def cumulative_sum(
    x: Array,
    /,
    *,
    axis: int | None = None,
    dtype: DType | None = None,
    include_initial: bool = False,
) -> Array:
    """The running sum along an axis, after a zero if `include_initial` is set."""
    return _running(tf.raw_ops.Cumsum, _terms(x, dtype), axis, 0 if include_initial else None)


def _conjugate_gradient(x: Array) -> Array:
    return tf.custom_gradient(lambda x: (tf.identity(x), tf.math.conj))(x)


def _cumprod(x: Array, axis: int) -> Array:
    if not x.dtype.is_complex:
        return tf.raw_ops.Cumprod(x=x, axis=axis)
    # TensorFlow's gradient for Cumprod fails to conjugate the derivative.
    return _conjugate_gradient(tf.raw_ops.Cumprod(x=_conjugate_gradient(x), axis=axis))


def cumulative_prod(
    x: Array,
    /,
    *,
    axis: int | None = None,
    dtype: DType | None = None,
    include_initial: bool = False,
) -> Array:
    """The running product along an axis, after a one if `include_initial` is set."""
    return _running(_cumprod, _terms(x, dtype), axis, 1 if include_initial else None)


def _extreme(kernel: Callable[..., Array], x: Array, axis: Axes, keepdims: bool) -> Array:
    x = tensor(x)
    shape = x.shape.as_list()
    if 0 in shape and 0 in [shape[i] for i in axes_of(x, axis)]:
        # TensorFlow would answer with the dtype's limit.
        raise ValueError(f"there are no elements to compare along axis {axis} of shape {x.shape}")
    if x.dtype is tf.bool:
        kernel = tf.raw_ops.Any if kernel is tf.raw_ops.Max else tf.raw_ops.All
    return reduce(kernel, x, axis, keepdims)


def max(x: Array, /, *, axis: Axes = None, keepdims: bool = False) -> Array:
    """The largest element, or NaN if there is one."""
    return _extreme(tf.raw_ops.Max, x, axis, keepdims)


def min(x: Array, /, *, axis: Axes = None, keepdims: bool = False) -> Array:
    """The smallest element, or NaN if there is one."""
    return _extreme(tf.raw_ops.Min, x, axis, keepdims)


def mean(x: Array, /, *, axis: Axes = None, keepdims: bool = False) -> Array:
    """The arithmetic mean, which is NaN for no elements."""
    x = floating(tensor(x))
    if x.dtype.is_complex:  # The complex kernel gives 0 for no elements.
        return by_parts(lambda x: mean(x, axis=axis, keepdims=keepdims))(x)
    return _total(tf.raw_ops.Mean, x, axis, keepdims)


def _variance(x: Array, axis: Axes, correction: float, keepdims: bool) -> Array:
    if x.dtype.is_complex:
        raise TypeError(f"var and std take real numbers, found {x.dtype.name}")
    deviations = tf.raw_ops.Sub(x=x, y=reduce(tf.raw_ops.Mean, x, axis, keepdims=True))
    shape = sizes(x)
    count = math.prod(shape[i] for i in axes_of(x, axis))
    if isinstance(count, tf.Tensor):
        freedom = cast(count, x.dtype) - correction
        divisor = tf.where(freedom > 0, freedom, scalar(math.nan, x.dtype))
    else:
        divisor = scalar(count - correction if count > correction else math.nan, x.dtype)
    total = reduce(tf.raw_ops.Sum, tf.raw_ops.Square(x=deviations), axis, keepdims)
    return tf.raw_ops.RealDiv(x=total, y=divisor)


def var(
    x: Array, /, *, axis: Axes = None, correction: int | float = 0.0, keepdims: bool = False
) -> Array:
    """The variance, with `N - correction` as the divisor; NaN unless that is positive."""
    x = floating(tensor(x))
    return cast(_variance(_widen(x), axis, correction, keepdims), x.dtype)


def std(
    x: Array, /, *, axis: Axes = None, correction: int | float = 0.0, keepdims: bool = False
) -> Array:
    """The standard deviation: the square root of `var`."""
    x = floating(tensor(x))
    variance = _variance(_widen(x), axis, correction, keepdims)
    # The root's slope is infinite at zero, which would give constant data a gradient of NaN.
    is_zero = tf.raw_ops.Equal(x=variance, y=scalar(0, variance.dtype))
    root = tf.raw_ops.Sqrt(x=tf.where(is_zero, scalar(1, variance.dtype), variance))
    return cast(tf.where(is_zero, scalar(0, variance.dtype), root), x.dtype)

"""Turns arguments into tensors of one dtype."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import tensorflow as tf

from ._dtypes import ALL, DEFAULTS, Array, DType, Scalar, level, promote_dtypes

_NUMBERS = (int, float, complex, np.number, np.bool_)
_NATIVE = (tf.Tensor, tf.Variable, tf.IndexedSlices)

# The pairs of a dtype and a type of Python number that leaves it as it is.
_ABSORBS = frozenset(
    (dtype, kind) for dtype in ALL for kind, own in DEFAULTS.items() if level(own) <= level(dtype)
)


def is_native(x: object) -> bool:
    """Whether TensorFlow can read `x` without leaving the graph or the gradient tape."""
    return isinstance(x, _NATIVE) or hasattr(x, "__tf_tensor__")


def tensor(x: Any) -> Array:
    """Read a tensor, a variable or a NumPy array as a tensor."""
    if isinstance(x, tf.Tensor):
        return x
    if is_native(x):
        return tf.convert_to_tensor(x)
    if isinstance(x, np.ndarray | np.generic):
        return from_numpy(x)
    raise TypeError(f"expected an array, found {type(x).__name__}; convert it with asarray")


def from_numpy(array: Any) -> Array:
    """Copy a NumPy array into a tensor."""
    if type(array) is not np.ndarray and np.ma.is_masked(array):
        raise TypeError("a tensor has no mask; fill the masked entries with array.filled(value)")
    if array.dtype.kind in "OSUTMm":
        raise TypeError(f"expected booleans or numbers, found NumPy dtype {array.dtype}")
    # tf.constant copies an ndarray, but shares memory with other objects that have `__array__`.
    return tf.constant(np.asarray(array, array.dtype.newbyteorder("=")))


def scalar(value: Scalar, dtype: DType) -> Array:
    """A 0-d tensor to use as an operand. An integer that doesn't fit is an OverflowError."""
    if type(value) is complex or not tf.executing_eagerly():
        return _new_scalar(value, dtype)
    return _kept_scalar(value, dtype, value == 0 and math.copysign(1, value.real) < 0)


@functools.lru_cache(maxsize=256)
def _kept_scalar(value: Scalar, dtype: DType, is_negative_zero: bool) -> Array:
    return _new_scalar(value, dtype)


def _new_scalar(value: Scalar, dtype: DType) -> Array:
    if dtype.is_floating:
        value = float(value)  # type: ignore[arg-type]
    # TensorFlow caches Python scalars by equality, so -0.0 and 0.0 come back as whichever it saw
    # first. It also wraps an integer that doesn't fit. A 0-d ndarray avoids both.
    return tf.constant(np.array(value, dtype.as_numpy_dtype))


def cast(x: Array, dtype: DType) -> Array:
    """Convert a tensor's dtype, at no cost if it has it already."""
    source = x.dtype
    if source is dtype:
        return x
    if source.is_complex and not dtype.is_complex:
        if dtype.is_bool:
            return tf.not_equal(x, 0)  # A cast would look at the real part only.
        raise TypeError(f"{source.name} to {dtype.name} drops the imaginary part; use real or abs")
    if dtype.is_complex and not source.is_complex:
        # Otherwise the gradient is cast from complex to real, which logs a warning each time.
        real = cast(x, dtype.real_dtype)
        return tf.complex(real, tf.zeros_like(real))
    return tf.raw_ops.Cast(x=x, DstT=dtype)


def floating(x: Array) -> Array:
    """Give a boolean or integer tensor the default floating dtype."""
    return x if level(x.dtype) > level(tf.int64) else cast(x, tf.float32)


def number(x: Any) -> Scalar | None:
    """`x` as a Python number, if it is a scalar. Thus `np.sqrt(2)` widens nothing to float64."""
    if not isinstance(x, _NUMBERS):
        return None
    return x.item() if isinstance(x, np.generic) else x


def promote(operands: Iterable[Any]) -> list[Array]:
    """Convert arrays and Python numbers to tensors of their common dtype."""
    items = [tensor(x) if (value := number(x)) is None else value for x in operands]
    dtype = promote_dtypes(
        [x.dtype for x in items if not isinstance(x, _NUMBERS)],
        [x for x in items if isinstance(x, int | float | complex)],
    )
    return [cast(x, dtype) if isinstance(x, tf.Tensor) else scalar(x, dtype) for x in items]


def pair(x1: Any, x2: Any) -> tuple[Array, Array]:
    """`promote` for two operands, with short cuts for the usual cases."""
    if isinstance(x1, tf.Tensor):
        dtype = x1.dtype
        if isinstance(x2, tf.Tensor) and x2.dtype is dtype:
            return x1, x2
        if (dtype, type(x2)) in _ABSORBS:
            return x1, scalar(x2, dtype)
    elif isinstance(x2, tf.Tensor) and (x2.dtype, type(x1)) in _ABSORBS:
        return scalar(x1, x2.dtype), x2
    x1, x2 = promote((x1, x2))
    return x1, x2


def through(dtype: DType, kernel: Callable[..., Array]) -> Callable[..., Array]:
    """Make a kernel run in `dtype`, for operands whose own dtype TensorFlow has no kernel for.

    int64 serves for uint64 under `+`, `-` and `*`, which wrap the same way in both.
    """

    def run(**operands: Array) -> Array:
        result = kernel(**{name: cast(x, dtype) for name, x in operands.items()})
        return cast(result, operands["x"].dtype)

    return run


def by_parts(kernel: Callable[..., Array]) -> Callable[..., Array]:
    """Make a real kernel act on each part of a complex tensor."""
    return lambda x: tf.complex(kernel(x=tf.math.real(x)), kernel(x=tf.math.imag(x)))

"""The standard's creation functions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal

import numpy as np
import tensorflow as tf

from ._conversion import asarray
from ._devices import beside, on
from ._dtypes import DEFAULTS, Array, DType, Scalar
from ._manipulation import broadcast_arrays
from ._operands import cast, is_native, scalar, tensor
from ._shapes import Shape, check_matrices, sizes, vector


def _or(dtype: DType | None, default: DType) -> DType:
    return default if dtype is None else tf.as_dtype(dtype)


def arange(
    start: int | float,
    /,
    stop: int | float | None = None,
    step: int | float = 1,
    *,
    dtype: DType | None = None,
    device: str | None = None,
) -> Array:
    """Evenly spaced values in `[start, stop)`. A bound may be a 0-d tensor, such as a size."""
    bounds: tuple[Any, ...] = (0, start, step) if stop is None else (start, stop, step)
    if any(x is None for x in bounds):
        raise TypeError("a bound is None, as an unknown size is in x.shape; use tf.shape(x)")
    whole = all(
        x.dtype.is_integer if is_native(x) else isinstance(x, int | np.integer) for x in bounds
    )
    dtype = _or(dtype, DEFAULTS[int if whole else float])
    if any(map(is_native, bounds)):
        wide = tf.int64 if whole else tf.float64
        with on(device):
            first, last, delta = (asarray(x, dtype=wide) for x in bounds)
            # tf.range raises where the standard gives an empty array.
            last = tf.where(delta > 0, tf.maximum(first, last), tf.minimum(first, last))
            return cast(tf.range(first, last, delta), dtype)
    exact = dtype.as_numpy_dtype if whole and dtype.is_integer else np.float64
    values = np.arange(bounds[0], bounds[1], bounds[2], dtype=exact)
    return asarray(values.astype(dtype.as_numpy_dtype, copy=False), device=device)


def linspace(
    start: int | float | complex,
    stop: int | float | complex,
    /,
    num: int,
    *,
    dtype: DType | None = None,
    device: str | None = None,
    endpoint: bool = True,
) -> Array:
    """`num` evenly spaced values from `start` to `stop`."""
    values = np.linspace(start + 0.0, stop + 0.0, num, endpoint=endpoint)
    dtype = _or(dtype, DEFAULTS[complex if np.iscomplexobj(values) else float])
    return asarray(values, dtype=dtype, device=device)


def full(
    shape: Shape, fill_value: Scalar, *, dtype: DType | None = None, device: str | None = None
) -> Array:
    """An array filled with `fill_value`."""
    with on(device):
        return tf.raw_ops.Fill(dims=vector(shape), value=asarray(fill_value, dtype=dtype))


def zeros(shape: Shape, *, dtype: DType | None = None, device: str | None = None) -> Array:
    """An array of zeros."""
    return full(shape, 0, dtype=_or(dtype, DEFAULTS[float]), device=device)


def ones(shape: Shape, *, dtype: DType | None = None, device: str | None = None) -> Array:
    """An array of ones."""
    return full(shape, 1, dtype=_or(dtype, DEFAULTS[float]), device=device)


def empty(shape: Shape, *, dtype: DType | None = None, device: str | None = None) -> Array:
    """An array of zeros, since a tensor can't be filled in later."""
    return zeros(shape, dtype=dtype, device=device)


def full_like(
    x: Array, /, fill_value: Scalar, *, dtype: DType | None = None, device: str | None = None
) -> Array:
    """`fill_value` in the shape of `x`, and by default with its dtype and device."""
    x = tensor(x)
    result = full(tuple(sizes(x)), fill_value, dtype=_or(dtype, x.dtype), device=device)
    return beside(result, x) if device is None else result


def _like(
    kernel: Callable[..., Array], value: int, x: Array, dtype: DType | None, device: str | None
) -> Array:
    if dtype is None and device is None:
        x = tensor(x)
        return beside(kernel(x=x), x)
    return full_like(x, value, dtype=dtype, device=device)


def zeros_like(x: Array, /, *, dtype: DType | None = None, device: str | None = None) -> Array:
    """Zeros in the shape of `x`, and by default with its dtype and device."""
    return _like(tf.raw_ops.ZerosLike, 0, x, dtype, device)


def ones_like(x: Array, /, *, dtype: DType | None = None, device: str | None = None) -> Array:
    """Ones in the shape of `x`, and by default with its dtype and device."""
    return _like(tf.raw_ops.OnesLike, 1, x, dtype, device)


def empty_like(x: Array, /, *, dtype: DType | None = None, device: str | None = None) -> Array:
    """The same as `zeros_like`, since a tensor can't be filled in later."""
    return zeros_like(x, dtype=dtype, device=device)


def _diagonals(n_rows: int, n_cols: int) -> Array:
    """For each place in a matrix, the number of the diagonal that it lies on."""
    return tf.range(n_cols) - tf.range(n_rows)[:, None]


def eye(
    n_rows: int,
    n_cols: int | None = None,
    /,
    *,
    k: int = 0,
    dtype: DType | None = None,
    device: str | None = None,
) -> Array:
    """A matrix with ones on diagonal `k` and zeros elsewhere."""
    dtype = _or(dtype, DEFAULTS[float])
    with on(device):
        if k == 0:
            return tf.eye(n_rows, n_cols, dtype=dtype)
        return cast(tf.equal(_diagonals(n_rows, n_rows if n_cols is None else n_cols), k), dtype)


def _triangle(x: Array, k: int, lower: bool) -> Array:
    x = check_matrices(tensor(x))
    if k == 0:  # A band is quicker, but can't leave out the main diagonal or exceed the matrix.
        return tf.linalg.band_part(x, -1, 0) if lower else tf.linalg.band_part(x, 0, -1)
    keep = tf.less_equal if lower else tf.greater_equal
    return tf.where(keep(_diagonals(*sizes(x)[-2:]), k), x, scalar(0, x.dtype))


def tril(x: Array, /, *, k: int = 0) -> Array:
    """`x` with zeros above diagonal `k`."""
    return _triangle(x, k, lower=True)


def triu(x: Array, /, *, k: int = 0) -> Array:
    """`x` with zeros below diagonal `k`."""
    return _triangle(x, k, lower=False)


def meshgrid(*arrays: Array, indexing: Literal["xy", "ij"] = "xy") -> list[Array]:
    """Coordinate arrays from coordinate vectors."""
    if indexing not in ("xy", "ij"):
        raise ValueError(f"indexing must be 'xy' or 'ij', found {indexing!r}")
    axes = list(range(len(arrays)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    shapes = [[-1 if i == axis else 1 for i in range(len(axes))] for axis in axes]
    return broadcast_arrays(*(tf.reshape(tensor(x), shape) for x, shape in zip(arrays, shapes)))

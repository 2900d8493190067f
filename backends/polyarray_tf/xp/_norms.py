"""The functions of `linalg` that measure a vector or a matrix, or cut off small singular values."""

from __future__ import annotations

import math
from typing import Literal

import tensorflow as tf

from ._data_types import finfo
from ._decompositions import svd, svdvals, widened
from ._dtypes import Array
from ._elementwise import abs, greater, multiply, reciprocal
from ._linear_algebra import matmul
from ._mended import mends
from ._operands import cast, number, tensor
from ._searching import count_nonzero, where
from ._shapes import Axes, check_matrices, sizes
from ._statistical import reduce, sum


def _largest(x: Array, axis: Axes, keepdims: bool = False) -> Array:
    """The largest of some magnitudes, or 0 if there are none."""
    peak = reduce(tf.raw_ops.Max, x, axis, keepdims)
    return where(tf.less(peak, 0), 0, peak)


def vector_norm(
    x: Array, /, *, axis: Axes = None, keepdims: bool = False, ord: int | float = 2
) -> Array:
    """The norm of order `ord`, over some axes or all."""
    if number(ord) is None:
        raise ValueError(f"ord must be a number, found {ord!r}; for 'fro' or 'nuc' use matrix_norm")
    x, back = widened(x)
    if ord == math.inf:
        return back(_largest(abs(x), axis, keepdims))
    return back(mends.vector_norm(x, axis=axis, keepdims=keepdims, ord=ord))


def matrix_norm(
    x: Array,
    /,
    *,
    keepdims: bool = False,
    ord: int | float | Literal["fro", "nuc"] | None = "fro",
) -> Array:
    """The norm of order `ord` of each matrix."""
    x, back = widened(check_matrices(tensor(x)))
    if ord in ("fro", None):
        return back(vector_norm(x, axis=(-2, -1), keepdims=keepdims))
    if ord in ("nuc", 2, -2):
        parts = svdvals(x)
    elif ord in (1, -1, math.inf, -math.inf):
        parts = sum(abs(x), axis=-2 if ord in (1, -1) else -1)
    else:
        raise ValueError(f"ord must be 'fro', 'nuc', ±1, ±2 or ±inf, found {ord!r}")
    order = 1 if isinstance(ord, str) else math.copysign(math.inf, ord)
    result = back(vector_norm(parts, axis=-1, ord=order))
    return result[..., None, None] if keepdims else result


def _are_significant(values: Array, x: Array, rtol: float | Array | None) -> Array:
    """Which singular values of `x` exceed `rtol` times the largest."""
    if rtol is None:
        rtol = cast(tf.maximum(*sizes(x)[-2:]), values.dtype) * finfo(values.dtype).eps
    if number(rtol) is None:
        rtol = tf.expand_dims(cast(tensor(rtol), values.dtype), -1)
    return greater(values, multiply(_largest(values, -1, keepdims=True), rtol))


def matrix_rank(x: Array, /, *, rtol: float | Array | None = None) -> Array:
    """How many singular values exceed `rtol` times the largest."""
    x, _ = widened(x)
    return count_nonzero(_are_significant(svdvals(x), x, rtol), axis=-1)


def pinv(x: Array, /, *, rtol: float | Array | None = None) -> Array:
    """The pseudo-inverse, without the singular values up to `rtol` times the largest."""
    x, back = widened(x)
    left, values, right = svd(x, full_matrices=False)
    kept = _are_significant(values, x, rtol)
    inverses = where(kept, reciprocal(where(kept, values, 1)), 0)
    return back(tf.linalg.adjoint(matmul(multiply(left, tf.expand_dims(inverses, -2)), right)))

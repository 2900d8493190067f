"""The standard's sorting functions."""

from __future__ import annotations

import tensorflow as tf

from ._dtypes import Array
from ._indexing import gather_rows
from ._kernels import bits
from ._manipulation import moveaxis
from ._operands import cast, scalar, tensor
from ._shapes import sizes


def sort_key(x: Array) -> Array:
    """Integers in the order of `x`, with both zeros equal and NaN last.

    TensorFlow's kernels compare with `<`, so one NaN would disorder the numbers around it.
    """
    if x.dtype.is_complex:
        raise TypeError("complex numbers have no order; sort by real or abs")
    if not x.dtype.is_floating:
        return cast(x, tf.int8) if x.dtype.is_bool else x
    pattern = bits(x)
    key = tf.where(pattern < 0, pattern.dtype.min - pattern, pattern)
    return tf.where(tf.math.is_nan(x), scalar(pattern.dtype.max, key.dtype), key)


def _order(rows: Array, descending: bool) -> Array:
    key = sort_key(rows)
    # top_k is a stable descending sort. Inverting reverses an order and, unlike negating, can't
    # overflow.
    return tf.math.top_k(key if descending else tf.bitwise.invert(key), sizes(rows)[-1]).indices


def argsort(x: Array, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Array:
    """The indices that sort `x` along an axis. NaN counts as the largest value."""
    return moveaxis(cast(_order(moveaxis(tensor(x), axis, -1), descending), tf.int64), -1, axis)


def sort(x: Array, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Array:
    """`x` sorted along an axis. NaN counts as the largest value."""
    rows = moveaxis(tensor(x), axis, -1)
    return moveaxis(gather_rows(rows, _order(rows, descending)), -1, axis)

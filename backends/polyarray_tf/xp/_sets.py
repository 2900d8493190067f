"""The standard's set functions. Values come out sorted, and every NaN is distinct."""

from __future__ import annotations

from typing import NamedTuple

import tensorflow as tf

from ._dtypes import Array
from ._indexing import take
from ._operands import tensor
from ._shapes import flatten, sizes, vector
from ._sorting import argsort
from ._statistical import cumulative_sum


class UniqueAllResult(NamedTuple):
    values: Array
    indices: Array
    inverse_indices: Array
    counts: Array


class UniqueCountsResult(NamedTuple):
    values: Array
    counts: Array


class UniqueInverseResult(NamedTuple):
    values: Array
    inverse_indices: Array


def _runs(x: Array) -> tuple[Array, Array, Array]:
    """Sort the flattened `x`: the order, the sorted values, and which differ from the last."""
    flat = flatten(x)
    if flat.dtype.is_complex:
        order = argsort(tf.math.imag(flat))
        order = take(order, argsort(take(tf.math.real(flat), order)))
    else:
        order = argsort(flat)
    ordered = take(flat, order)
    first = tf.ones_like(order[:1], tf.bool)
    return order, ordered, tf.concat([first, tf.not_equal(ordered[1:], ordered[:-1])], 0)


def unique_all(x: Array, /) -> UniqueAllResult:
    """The distinct values, where each first occurs, the indices that rebuild `x`, and counts."""
    x = tensor(x)
    order, ordered, is_new = _runs(x)
    starts = tf.where(is_new)[:, 0]
    ends = tf.concat([starts, tf.shape(order, tf.int64)], 0)[1:]
    groups = cumulative_sum(is_new) - 1
    inverse = take(groups, tf.math.invert_permutation(order))
    inverse = tf.reshape(inverse, vector(sizes(x)))
    return UniqueAllResult(take(ordered, starts), take(order, starts), inverse, ends - starts)


def unique_counts(x: Array, /) -> UniqueCountsResult:
    """The distinct values and how often each occurs."""
    result = unique_all(x)
    return UniqueCountsResult(result.values, result.counts)


def unique_inverse(x: Array, /) -> UniqueInverseResult:
    """The distinct values and the indices into them that rebuild `x`."""
    result = unique_all(x)
    return UniqueInverseResult(result.values, result.inverse_indices)


def unique_values(x: Array, /) -> Array:
    """The distinct values."""
    _, ordered, is_new = _runs(tensor(x))
    return take(ordered, tf.where(is_new)[:, 0])

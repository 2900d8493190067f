"""The standard's utility functions: `all`, `any` and `diff`."""

from __future__ import annotations

import tensorflow as tf

from ._dtypes import Array
from ._elementwise import subtract
from ._manipulation import concat
from ._operands import cast, tensor
from ._shapes import Axes, axis_of
from ._statistical import reduce


def all(x: Array, /, *, axis: Axes = None, keepdims: bool = False) -> Array:
    """Whether every element is non-zero."""
    return reduce(tf.raw_ops.All, cast(tensor(x), tf.bool), axis, keepdims)


def any(x: Array, /, *, axis: Axes = None, keepdims: bool = False) -> Array:
    """Whether some element is non-zero."""
    return reduce(tf.raw_ops.Any, cast(tensor(x), tf.bool), axis, keepdims)


def diff(
    x: Array,
    /,
    *,
    axis: int = -1,
    n: int = 1,
    prepend: Array | None = None,
    append: Array | None = None,
) -> Array:
    """The `n`-th forward difference along an axis, after joining on `prepend` and `append`."""
    if n < 0:
        raise ValueError(f"n can't be negative, found {n}")
    x = concat([part for part in (prepend, x, append) if part is not None], axis=axis)
    before = (slice(None),) * axis_of(x, axis)
    for _ in range(n):
        x = subtract(x[(*before, slice(1, None))], x[(*before, slice(None, -1))])
    return x

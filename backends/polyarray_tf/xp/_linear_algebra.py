"""The standard's linear algebra functions that are in the main namespace too."""

from __future__ import annotations

from collections.abc import Sequence

import tensorflow as tf

from ._dtypes import UNSIGNED, Array
from ._elementwise import conj, multiply
from ._manipulation import moveaxis
from ._operands import cast, pair, tensor
from ._shapes import axes_of
from ._statistical import sum

# These have no matrix product kernel. In int64 the result wraps to the same bits.
_NO_KERNEL = frozenset((tf.int8, tf.int16, *UNSIGNED))


def matmul(x1: Array, x2: Array, /) -> Array:
    """The matrix product. A vector counts as a row on the left and a column on the right."""
    x1, x2 = pair(x1, x2)
    if x1.dtype in _NO_KERNEL:
        return cast(matmul(cast(x1, tf.int64), cast(x2, tf.int64)), x1.dtype)
    ranks = len(x1.shape), len(x2.shape)
    if ranks == (2, 2):
        return tf.raw_ops.MatMul(a=x1, b=x2)
    if 0 in ranks:
        raise ValueError("matmul doesn't take 0-d arrays; use multiply")
    if ranks[1] == 1:
        return tf.squeeze(matmul(x1, tf.expand_dims(x2, 1)), -1)
    if ranks[0] == 1:
        return tf.squeeze(matmul(tf.expand_dims(x1, 0), x2), -2)
    return tf.raw_ops.BatchMatMulV2(x=x1, y=x2)


def matrix_transpose(x: Array, /) -> Array:
    """`x` with its last two axes swapped."""
    return moveaxis(x, -1, -2)


def _check_contraction(x1: Array, axes1: Sequence[int], x2: Array, axes2: Sequence[int]) -> None:
    left, right = [x1.shape[i] for i in axes1], [x2.shape[i] for i in axes2]
    if not tf.TensorShape(left).is_compatible_with(right):
        raise ValueError(f"the contracted axes must match, but have sizes {left} and {right}")


def tensordot(
    x1: Array, x2: Array, /, *, axes: int | tuple[Sequence[int], Sequence[int]] = 2
) -> Array:
    """Contract the last `axes` axes of `x1` with the first of `x2`, or two lists of axes."""
    x1, x2 = pair(x1, x2)
    if x1.dtype in _NO_KERNEL:
        return cast(tensordot(cast(x1, tf.int64), cast(x2, tf.int64), axes=axes), x1.dtype)
    if isinstance(axes, int):
        axes = range(-axes, 0), range(axes)
    axes1, axes2 = axes_of(x1, axes[0]), axes_of(x2, axes[1])
    _check_contraction(x1, axes1, x2, axes2)  # TensorFlow compares only the sizes' products.
    return tf.tensordot(x1, x2, [axes1, axes2] if axes1 else 0)


def vecdot(x1: Array, x2: Array, /, *, axis: int = -1) -> Array:
    """The dot product of vectors along an axis, with `x1` conjugated."""
    x1, x2 = moveaxis(tensor(x1), axis, -1), moveaxis(tensor(x2), axis, -1)
    _check_contraction(x1, [-1], x2, [-1])
    products = multiply(conj(x1), x2)
    return sum(products, axis=-1, dtype=products.dtype)

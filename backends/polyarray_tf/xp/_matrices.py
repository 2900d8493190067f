"""The functions of `linalg` that only pick, multiply and add."""

from __future__ import annotations

import operator

import tensorflow as tf

from ._creation import eye
from ._decompositions import inv
from ._dtypes import Array, DType
from ._elementwise import multiply, subtract
from ._linear_algebra import matmul
from ._manipulation import moveaxis, roll
from ._operands import tensor
from ._shapes import check_matrices, sizes
from ._statistical import sum


def cross(x1: Array, x2: Array, /, *, axis: int = -1) -> Array:
    """The cross product of vectors of size 3 along an axis."""
    x1, x2 = moveaxis(tensor(x1), axis, -1), moveaxis(tensor(x2), axis, -1)
    if {x1.shape[-1], x2.shape[-1]} - {3, None}:
        raise ValueError(f"axis {axis} must have size 3, found {x1.shape[-1]} and {x2.shape[-1]}")
    turned = subtract(multiply(x1, roll(x2, -1, axis=-1)), multiply(roll(x1, -1, axis=-1), x2))
    return moveaxis(roll(turned, -1, axis=-1), -1, axis)


def diagonal(x: Array, /, *, offset: int = 0) -> Array:
    """The diagonal that lies `offset` above the main one."""
    x = check_matrices(tensor(x))
    if offset:  # TensorFlow's own offset must lie within the matrix.
        x = x[..., offset:] if offset > 0 else x[..., -offset:, :]
    return tf.raw_ops.MatrixDiagPart(input=x)


def trace(x: Array, /, *, offset: int = 0, dtype: DType | None = None) -> Array:
    """The sum of a diagonal. By default, integers are added in 64 bits."""
    return sum(diagonal(x, offset=offset), axis=-1, dtype=dtype)


def outer(x1: Array, x2: Array, /) -> Array:
    """The product of each element of one vector with each of another."""
    x1, x2 = tensor(x1), tensor(x2)
    if (len(x1.shape), len(x2.shape)) != (1, 1):
        raise ValueError(f"expected two vectors, found shapes {x1.shape} and {x2.shape}")
    return multiply(tf.expand_dims(x1, 1), x2)


def matrix_power(x: Array, n: int, /) -> Array:
    """The product of `n` copies of a square matrix, or of `-n` copies of its inverse."""
    x, n = check_matrices(tensor(x), square=True), operator.index(n)
    if n < 0:
        return matrix_power(inv(x), -n)
    if n == 0:
        shape = sizes(x)
        return tf.broadcast_to(eye(shape[-1], dtype=x.dtype), shape)
    if n == 1:
        return x
    even = matrix_power(matmul(x, x), n // 2)
    return matmul(even, x) if n % 2 else even

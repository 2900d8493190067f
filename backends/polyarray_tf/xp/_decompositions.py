"""The functions of `linalg` that factor a matrix."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal, NamedTuple

import tensorflow as tf

from ._dtypes import HALF, Array
from ._operands import cast, floating, pair, tensor
from ._shapes import broadcast_stacks, check_matrices


class EighResult(NamedTuple):
    eigenvalues: Array
    eigenvectors: Array


class QRResult(NamedTuple):
    Q: Array
    R: Array


class SlogdetResult(NamedTuple):
    sign: Array
    logabsdet: Array


class SVDResult(NamedTuple):
    U: Array
    S: Array
    Vh: Array


def widened(x: Array) -> tuple[Array, Callable[[Array], Array]]:
    """`x` in a dtype that the solvers take, and what brings a result back to 16 bits if need be."""
    x = floating(tensor(x))
    dtype = x.dtype
    if dtype in HALF:
        return cast(x, tf.float32), lambda result: cast(result, dtype)
    return x, lambda result: result


def _matrices(x: Array, square: bool = True) -> tuple[Array, Callable[[Array], Array]]:
    return widened(check_matrices(tensor(x), square))


def cholesky(x: Array, /, *, upper: bool = False) -> Array:
    """The triangular `L` with `x = L Lᴴ`, or `Lᴴ`. It is NaN unless `x` is positive definite."""
    x, back = _matrices(x)
    if upper:
        return back(tf.linalg.adjoint(tf.linalg.cholesky(tf.linalg.adjoint(x))))
    return back(tf.linalg.cholesky(x))


def det(x: Array, /) -> Array:
    """The determinant."""
    x, back = _matrices(x)
    return back(tf.linalg.det(x))


def slogdet(x: Array, /) -> SlogdetResult:
    """The sign of the determinant, and the logarithm of its magnitude."""
    x, back = _matrices(x)
    sign, logarithm = tf.linalg.slogdet(x)
    logarithm = tf.math.real(logarithm)
    if x.dtype.is_complex:
        # TensorFlow gives the sign no gradient. It is the determinant of a multiple of `x`.
        finite = tf.where(tf.math.is_finite(logarithm), logarithm, 0.0)
        scale = tf.exp(-finite / tf.cast(tf.maximum(tf.shape(x)[-1], 1), finite.dtype))
        sign = tf.linalg.det(x * cast(scale, x.dtype)[..., None, None])
    return SlogdetResult(back(sign), back(logarithm))


def eigh(x: Array, /) -> EighResult:
    """The rising eigenvalues of a Hermitian matrix, and its eigenvectors as columns."""
    x, back = _matrices(x)
    values, vectors = tf.linalg.eigh(x)
    return EighResult(back(tf.math.real(values)), back(vectors))


def eigvalsh(x: Array, /) -> Array:
    """The rising eigenvalues of a Hermitian matrix."""
    x, back = _matrices(x)
    return back(tf.math.real(tf.linalg.eigvalsh(x)))


def inv(x: Array, /) -> Array:
    """The inverse."""
    x, back = _matrices(x)
    return back(tf.linalg.inv(x))


def qr(x: Array, /, *, mode: Literal["reduced", "complete"] = "reduced") -> QRResult:
    """Orthonormal columns and an upper triangle whose product is `x`."""
    if mode not in ("reduced", "complete"):
        raise ValueError(f"mode must be 'reduced' or 'complete', found {mode!r}")
    x, back = _matrices(x, square=False)
    return QRResult(*map(back, tf.linalg.qr(x, full_matrices=mode == "complete")))


def solve(x1: Array, x2: Array, /) -> Array:
    """The `y` with `x1 @ y = x2`. `x2` is one vector, or matrices whose stack broadcasts."""
    x1, x2 = pair(tensor(x1), tensor(x2))
    if len(x2.shape) == 1:
        return tf.squeeze(solve(x1, tf.expand_dims(x2, 1)), -1)
    (x1, back), (x2, _) = _matrices(x1), _matrices(x2, square=False)
    if not x1.shape[-1:].is_compatible_with(x2.shape[-2:-1]):
        raise ValueError(f"x2 {x2.shape} must have as many rows as x1 {x1.shape}")
    return back(tf.linalg.solve(*broadcast_stacks(x1, x2, 2)))


def svd(x: Array, /, *, full_matrices: bool = True) -> SVDResult:
    """`U`, the falling singular values `S`, and `Vh`, with `x = U diag(S) Vh`."""
    x, back = _matrices(x, square=False)
    values, left, right = tf.linalg.svd(x, full_matrices=full_matrices)
    return SVDResult(back(left), back(values), back(tf.linalg.adjoint(right)))


def svdvals(x: Array, /) -> Array:
    """The falling singular values."""
    x, back = _matrices(x, square=False)
    return back(tf.linalg.svd(x, compute_uv=False))

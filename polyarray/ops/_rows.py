"""Functions along an axis."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from polyarray._errors import NestError
from polyarray.backend import Array, Backend
from polyarray.ops._dispatch import Operation, exact, is_half, rounding
from polyarray.ops._operands import FLOATS, REALS, device_beside, operand, operands, unshared
from polyarray.ops._settings import (
    Sizes,
    axis_in,
    differ,
    flag,
    integer,
    is_empty,
    is_sequence,
    shape_of,
    shown,
)


def softmax(x: Array, axis: int = -1) -> Array:
    """Turn logits into probabilities. An entry of `-inf` is a mask, and a row of them gives zeros.

    >>> pa.ops.softmax(np.array([[1.0, 1.0, -np.inf], [-np.inf, -np.inf, -np.inf]]))
    array([[0.5, 0.5, 0. ],
           [0. , 0. , 0. ]])
    """
    return _normalized("softmax", _softmax, x, axis)


def _normalized(name: str, operation: Operation, x: Array, axis: int) -> Array:
    backend, x = operand(name, FLOATS, x)
    shape = shape_of(name, backend, x)
    axis = axis_in(name, axis, shape)
    return unshared(backend, x) if is_empty(shape) else operation(backend, x, axis=axis)


@rounding
def _softmax(backend: Backend, x: Array, axis: int) -> Array:
    _, powers, total, _ = _exponentials(backend.xp, x, axis)
    return powers / total


def log_softmax(x: Array, axis: int = -1) -> Array:
    """Turn logits into log-probabilities. An entry of `-inf` is a mask, and stays `-inf`.

    >>> pa.ops.log_softmax(np.array([1000.0, 0.0, -np.inf]))
    array([    0., -1000.,   -inf])
    """
    return _normalized("log_softmax", _log_softmax, x, axis)


@rounding
def _log_softmax(backend: Backend, x: Array, axis: int) -> Array:
    xp = backend.xp
    shifted, _, total, peak = _exponentials(xp, x, axis)
    return xp.where(peak == -math.inf, -math.inf, shifted - xp.log(total))


def logsumexp(x: Array, axis: int | Sequence[int] | None = None, keepdims: bool = False) -> Array:
    """Compute `log(sum(exp(x)))` without overflow. An entry of `-inf` is a mask.

    Args:
        x: The numbers.
        axis: One axis, several, or `None` for all.
        keepdims: Whether those axes stay, with size 1.

    >>> pa.ops.logsumexp(np.array([[1000.0, -np.inf], [-np.inf, -np.inf]]), axis=1)
    array([1000.,  -inf])
    """
    backend, x = operand("logsumexp", FLOATS, x)
    shape, keepdims = shape_of("logsumexp", backend, x), flag("logsumexp", "keepdims", keepdims)
    named: Any = range(len(shape)) if axis is None else axis if is_sequence(axis) else [axis]
    axes = tuple([axis_in("logsumexp", each, shape) for each in named])
    if len(set(axes)) < len(axes):
        raise NestError(f"logsumexp: axis {axis} names an axis of shape {shown(shape)} twice")
    if not axes:
        return unshared(backend, x)
    if is_empty(shape):
        zeros = backend.xp.sum(x, axis=axes, keepdims=keepdims)
        return zeros + backend.xp.full_like(zeros, -math.inf)
    return _logsumexp(backend, x, axes=axes, keepdims=keepdims)


@rounding
def _logsumexp(backend: Backend, x: Array, axes: Sizes, keepdims: bool) -> Array:
    xp = backend.xp
    _, _, total, peak = _exponentials(xp, x, axes)
    result = xp.where(xp.equal(peak, math.inf), math.inf, xp.add(xp.log(total), peak))
    result = xp.where(xp.equal(peak, -math.inf), -math.inf, result)
    return result if keepdims else xp.squeeze(result, axis=axes)


def _exponentials(xp: Any, x: Array, axis: int | Sizes) -> tuple[Array, Array, Array, Array]:
    """Give `x` less its peak, the exponentials of that, their sum, and the peak.

    In a row of `-inf`, nothing is subtracted and the sum is 1, so that no NaN arises.
    """
    peak = xp.max(x, axis=axis, keepdims=True)
    is_masked = xp.equal(peak, -math.inf)
    shifted = xp.subtract(x, xp.where(is_masked, 0.0, peak))
    powers = xp.exp(shifted)
    return shifted, powers, xp.where(is_masked, 1.0, xp.sum(powers, axis=axis, keepdims=True)), peak


def layer_norm(
    x: Array, weight: Array | None = None, bias: Array | None = None, eps: float = 1e-5
) -> Array:
    """Bring the last axis to mean 0 and variance 1, then scale and shift it.

    Args:
        x: The numbers.
        weight: A factor for each entry of the last axis.
        bias: A term for each entry of the last axis.
        eps: What is added to the variance.

    >>> pa.ops.layer_norm(np.array([[1.0, 3.0]]), bias=np.array([10.0, 10.0])).round(3)
    array([[ 9., 11.]])
    """
    given = {"x": x}
    if weight is not None:
        given["weight"] = weight
    if bias is not None:
        given["bias"] = bias
    backend, arrays = operands("layer_norm", FLOATS, given)
    given = dict(zip(given, arrays))
    x = given.pop("x")
    shape = shape_of("layer_norm", backend, x)
    size = shape[axis_in("layer_norm", -1, shape)]
    for label, array in given.items():
        found = shape_of("layer_norm", backend, array)
        if len(found) != 1 or differ(found[0], size):
            raise NestError(
                f"layer_norm: {label} must have shape {shown([size])}, as the last axis of "
                f"x {shown(shape)}, found {shown(found)}"
            )
    if not isinstance(eps, (float, int, np.floating, np.integer)) or not eps >= 0:
        raise NestError(f"layer_norm: eps must be a number, and not negative, found {eps!r}")
    if is_empty([size]):
        return unshared(backend, x)
    return _layer_norm(backend, x, given.get("weight"), given.get("bias"), eps=float(eps))


@rounding
def _layer_norm(
    backend: Backend, x: Array, weight: Array | None, bias: Array | None, eps: float
) -> Array:
    xp = backend.xp
    centered = xp.subtract(x, xp.mean(x, axis=-1, keepdims=True))
    variance = xp.mean(xp.square(centered), axis=-1, keepdims=True)
    result = xp.multiply(centered, (variance + eps) ** -0.5)
    result = result if weight is None else xp.multiply(result, weight)
    return result if bias is None else xp.add(result, bias)


def top_k(x: Array, k: int) -> tuple[Array, Array]:
    """Give the `k` largest entries of the last axis, in falling order, and their indices.

    A tie goes to the lower index, and NaN counts as the largest value.

    >>> pa.ops.top_k(np.array([1.0, 3.0, 2.0, 3.0]), 3)
    (array([3., 3., 2.]), array([1, 3, 2]))
    """
    backend, x = operand("top_k", REALS, x)
    shape, k = shape_of("top_k", backend, x), integer("top_k", "k", k, 0)
    size = shape[axis_in("top_k", -1, shape)]
    if isinstance(size, int) and k > size:
        raise NestError(
            f"top_k: k must be at most {size}, the last size in {shown(shape)}, found {k}"
        )
    values, indices = _top_k(backend, x, k=k)
    return values, indices


@exact
def _top_k(backend: Backend, x: Array, k: int) -> tuple[Array, Array]:
    xp = backend.xp
    # NumPy misplaces NaN when it sorts bfloat16.
    keys = xp.astype(x, xp.float32) if is_half(backend, x.dtype) else x
    order = xp.argsort(keys, axis=-1, descending=True, stable=True)
    # A slice would give fewer than `k` if an open size turned out to be smaller.
    indices = xp.take(order, xp.arange(k, device=device_beside(backend, x)), axis=-1)
    return xp.take_along_axis(x, indices, axis=-1), indices

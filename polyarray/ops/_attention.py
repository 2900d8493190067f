"""Scaled dot-product attention."""

import math
from typing import Any

import numpy as np

from polyarray._errors import ConversionError, NestError
from polyarray.backend import Array, Backend, category, owner
from polyarray.ops._dispatch import rounding
from polyarray.ops._operands import FLOATS, converted, device_beside, dtype_in_numpy, operands, read
from polyarray.ops._rows import softmax
from polyarray.ops._settings import Shape, differ, equals, flag, shape_of, shown

_BOOL = np.dtype(bool)


def attention(
    q: Array, k: Array, v: Array, mask: Array | None = None, causal: bool = False
) -> Array:
    """Average the values, weighted by the softmax of `q . k / sqrt(depth)`, in each head.

    Args:
        q: The queries, `[batch, queries, heads, depth]`.
        k: The keys, `[batch, keys, heads, depth]`.
        v: The values, `[batch, keys, heads, any depth]`.
        mask: True where a query attends to a key, broadcast to `[batch, heads, queries, keys]`.
            A query that attends to none gives zeros.
        causal: Whether query `i` attends only to the keys up to `i`.

    >>> q, v = np.zeros((1, 3, 1, 1)), np.array([2.0, 4.0, 6.0]).reshape(1, 3, 1, 1)
    >>> pa.ops.attention(q, q, v, causal=True).ravel()
    array([2., 3., 4.])
    """
    backend, (q, k, v) = operands("attention", FLOATS, {"q": q, "k": k, "v": v}, mask)
    shapes = [shape_of("attention", backend, x) for x in (q, k, v)]
    if problem := _problem(*shapes):
        raise NestError(
            f"attention: q {shown(shapes[0])}, k {shown(shapes[1])} and v {shown(shapes[2])} "
            f"don't fit: {problem}; each is [batch, length, heads, depth]"
        )
    if mask is not None:
        batch, queries, heads, _ = shapes[0]
        mask = _read_mask(backend, mask, (batch, heads, queries, shapes[1][1]), q)
    return _attention(backend, q, k, v, mask=mask, causal=flag("attention", "causal", causal))


def _problem(q: Shape, k: Shape, v: Shape) -> str | None:
    if not len(q) == len(k) == len(v) == 4:
        return "expected 4 axes in each"
    for axis, what in ((0, "batch"), (2, "heads")):
        if differ(q[axis], k[axis]) or differ(k[axis], v[axis]) or differ(q[axis], v[axis]):
            return f"expected the same {what} in each"
    if differ(k[1], v[1]):
        return "expected the same length in k and v"
    if not isinstance(q[3], int) or q[3] == 0 or differ(q[3], k[3]):
        return "expected the same depth in q and k, known and positive"
    return None


def _read_mask(backend: Backend, mask: Any, wanted: Shape, q: Array) -> Array:
    mask = read("attention", "mask", mask)
    dtype = dtype_in_numpy(mask)
    if category(dtype) not in ("bool", "int"):
        raise ConversionError(
            f"attention: mask must be true where a query attends, found {dtype}; for one that is "
            "added to the scores, pass mask == 0"
        )
    if dtype != _BOOL:
        mask = mask != 0
    if owner(type(mask)) is not backend:
        mask = converted(mask, _BOOL, backend, q)
    shape = shape_of("attention", backend, mask)
    sizes = zip(reversed(shape), reversed(wanted))
    if len(shape) > 4 or any(differ(a, b) and not equals(a, 1) for a, b in sizes):
        raise NestError(
            f"attention: mask {shown(shape)} doesn't broadcast to [batch, heads, queries, keys], "
            f"which is {shown(wanted)}"
        )
    return mask if len(shape) == 4 else mask[(None,) * (4 - len(shape)) + (...,)]


@rounding
def _attention(
    backend: Backend, q: Array, k: Array, v: Array, mask: Array | None, causal: bool
) -> Array:
    xp, swap = backend.xp, (0, 2, 1, 3)
    scaled = xp.permute_dims(q * q.shape[3] ** -0.5, swap)
    scores = xp.matmul(scaled, xp.permute_dims(k, (0, 2, 3, 1)))
    if causal:
        lengths = (q.shape[1], k.shape[1])
        if all(isinstance(length, int) for length in lengths):
            ones = xp.ones(lengths, dtype=xp.bool, device=device_beside(backend, q))
        else:
            ones = xp.ones_like(scores, dtype=xp.bool)
        mask = xp.tril(ones) if mask is None else xp.logical_and(mask, xp.tril(ones))
    if mask is not None:
        scores = xp.where(mask, scores, -math.inf)
    return xp.permute_dims(xp.matmul(softmax(scores), xp.permute_dims(v, swap)), swap)

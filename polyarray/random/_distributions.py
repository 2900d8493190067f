"""Draws floats, integers and choices."""

import functools
import math
from typing import Any

import numpy as np

from polyarray._arguments import as_integer, check_axis
from polyarray._errors import NestError
from polyarray.backend import (
    Array,
    Backend,
    DType,
    HostArray,
    dtype_info,
    framework,
    promote,
)
from polyarray.random._binding import (
    FLOAT32,
    FLOAT64,
    INT32,
    UINT32,
    Shape,
    as_float_dtype,
    as_shape,
    as_size,
    bind,
    on_keys_device,
)
from polyarray.random._draws import NORMAL, OFFSET, UNIFORM, WORDS
from polyarray.random._operands import Operand, read_range, scalar, values_to_check
from polyarray.random._quantiles import normal32, normal64

_BOOL = np.dtype(bool)


def uniform(
    key: Array, shape: Any = (), dtype: Any = "float32", minval: Any = 0.0, maxval: Any = 1.0
) -> Array:
    """Draw floats evenly from `minval` up to, but not including, `maxval`.

    Args:
        key: A key.
        shape: The shape of the result, or its length.
        dtype: float16, bfloat16, float32 or float64.
        minval: A number, or an array that broadcasts to `shape`. Gradients reach it.
        maxval: Likewise. Where the bounds are equal, the result is that value.

    >>> pa.random.uniform(pa.random.key(0), 3)
    array([0.947667  , 0.9785799 , 0.33229148], dtype=float32)
    """
    is_unit = type(minval) is type(maxval) is float and minval == 0 and maxval == 1
    backend, key = bind(key) if is_unit else bind(key, minval=minval, maxval=maxval)
    shape, asked = as_shape(shape, backend), as_float_dtype(dtype)
    if is_unit and asked == FLOAT32:
        return UNIFORM(backend, key, shape)
    xp, stored = backend.xp, backend.narrow(asked)
    largest, expected = _limits(stored)
    low, high = read_range(minval, maxval, shape, -largest, largest, expected)
    unit = _wide_unit(backend, key, shape) if asked == FLOAT64 else UNIFORM(backend, key, shape)
    if low.is_number and high.is_number:
        width, start, last = _scale_of_numbers(minval, maxval, stored)
        last = scalar(last, promote(stored, FLOAT32), backend, key)
        return _result(xp.minimum((unit * width + start) * 2.0, last), stored, backend, key)
    ends = [xp.astype(x.array(stored, backend, key), unit.dtype, copy=False) for x in (low, high)]
    width, start, last = _scale(xp, ends[0], ends[1], *_steps(stored))
    values = (unit * width + start) * 2.0
    return _result(xp.where(values > last, last, values), stored, backend, key)


def _limits(dtype: DType) -> tuple[float, str]:
    return _kept_limits(dtype)


@functools.cache
def _kept_limits(dtype: DType) -> tuple[float, str]:
    return float(dtype_info(dtype).max), f"a finite {dtype}"


def _steps(dtype: DType) -> tuple[float, float]:
    """Give the relative step between floats, and the least one that no framework reads as zero."""
    info = dtype_info(dtype)
    return float(info.eps), float(info.smallest_subnormal if dtype == np.float16 else info.tiny)


def _scale(xp: Any, low: Array, high: Array, eps: float, least: float) -> tuple[Array, ...]:
    """Give half of a range's width, which may overflow, half of its start, and its last float."""
    high = xp.where(high < low, low, high)  # An empty range that is traced can't raise.
    step = xp.abs(high) * (0.6 * eps)  # Unlike nextafter, it has a gradient.
    last = high - xp.where(step < least, least, step)
    return high * 0.5 - low * 0.5, low * 0.5, xp.where(last < low, low, last)


def _scale_of_numbers(low: float, high: float, dtype: DType) -> tuple[float, ...]:
    ends = np.array([low, high], FLOAT64).astype(dtype).astype(promote(dtype, FLOAT32))
    with np.errstate(over="ignore"):
        return tuple(map(float, _scale(np, ends[0], ends[1], *_steps(dtype))))


def _wide_unit(backend: Backend, key: Array, shape: Shape) -> Array:
    """Draw 52 bits for each float64. A backend that narrows it keeps the first 23 of them."""
    xp, words = backend.xp, WORDS(backend, key, shape)
    if backend.narrow(FLOAT64) != FLOAT64:
        return xp.astype(xp.bitwise_right_shift(words[..., 0], 9), xp.float32) * 2.0**-23
    words = xp.astype(words, xp.float64)
    return words[..., 0] * 2.0**-32 + xp.floor(words[..., 1] * 2.0**-12) * 2.0**-52


def _result(values: Array, dtype: DType, backend: Backend, key: Array) -> Array:
    if not framework(backend):
        return np.asarray(values, dtype)  # Its arithmetic turns a 0-d array into a scalar.
    # Not every framework computes where the operands are.
    return on_keys_device(
        backend.xp.astype(values, backend.native_dtype(dtype), copy=False), backend, key
    )


def normal(key: Array, shape: Any = (), dtype: Any = "float32") -> Array:
    """Draw floats with a mean of 0 and a variance of 1.

    Args:
        key: A key.
        shape: The shape of the result, or its length.
        dtype: float16, bfloat16, float32 or float64.

    >>> pa.random.normal(pa.random.key(0), 3).round(3)
    array([ 1.623,  2.025, -0.434], dtype=float32)
    """
    backend, key = bind(key)
    shape, asked = as_shape(shape, backend), as_float_dtype(dtype)
    if asked == FLOAT64:
        stored = backend.narrow(asked)
        quantile = normal64 if stored == FLOAT64 else normal32
        return _result(quantile(backend.xp, _wide_unit(backend, key, shape)), stored, backend, key)
    values = NORMAL(backend, key, shape)
    return values if asked == FLOAT32 else _result(values, asked, backend, key)


def randint(key: Array, shape: Any, minval: Any, maxval: Any) -> Array:
    """Draw int32 values evenly from `minval` up to, but not including, `maxval`.

    Args:
        key: A key.
        shape: The shape of the result, or its length.
        minval: An integer, or an array that broadcasts to `shape`. It may be traced.
        maxval: Likewise. It can be as high as `2**31`.

    >>> pa.random.randint(pa.random.key(0), 5, 1, 7)
    array([3, 2, 6, 4, 4], dtype=int32)
    """
    backend, key = bind(key, minval=minval, maxval=maxval)
    xp, shape = backend.xp, as_shape(shape, backend)
    low, high = read_range(minval, maxval, shape, -(2**31), 2**31, "a bound from -2**31 to 2**31")
    start = low.array(INT32, backend, key)
    if low.is_number and high.is_number:
        span = scalar(maxval - minval, UINT32, backend, key)
    else:
        # A traced range that is empty gives `minval`. The subtraction wraps 2**31 back.
        last = xp.maximum(xp.subtract(high.array(INT32, backend, key), 1), start)
        span = xp.astype(xp.add(xp.subtract(last, start), 1), xp.uint32)
    offsets = OFFSET(backend, key, shape, xp.broadcast_to(span, shape) if span.ndim else span)
    return _result(xp.add(xp.astype(offsets, xp.int32), start), INT32, backend, key)


def bernoulli(key: Array, p: Any = 0.5, shape: Any = None) -> Array:
    """Draw bools that are true with probability `p`.

    Args:
        key: A key.
        p: A number from 0 to 1, or an array of them that broadcasts to `shape`.
        shape: The shape of the result, if not that of `p`.

    >>> pa.random.bernoulli(pa.random.key(0), 0.5, 4)
    array([False, False,  True,  True])
    """
    backend, key = bind(key, p=p)
    given = Operand(p, "p")
    shape = as_shape(given.shape if shape is None else shape, backend)
    given.require_fit(shape)
    given.require(0, 1, "a probability from 0 to 1")
    drawn = backend.xp.less(UNIFORM(backend, key, shape), given.array(FLOAT32, backend, key))
    return _result(drawn, _BOOL, backend, key)


def categorical(key: Array, logits: Any, axis: int = -1) -> Array:
    """Draw an int32 index along an axis, with the probabilities `softmax(logits)`.

    Args:
        key: A key.
        logits: Log-probabilities, which needn't be normalized. One of `-inf` is never drawn.
        axis: The axis of the choices. The result has the other axes.

    >>> pa.random.categorical(pa.random.key(0), [[0, -np.inf], [-np.inf, 0]])
    array([0, 1], dtype=int32)
    """
    backend, key = bind(key, logits=logits)
    xp, given = backend.xp, Operand(logits, "logits", reads=False)
    axis = check_axis(as_integer(axis, "axis"), len(given.shape), ("logits",))
    if type(given.shape[axis]) is int and given.shape[axis] == 0:
        raise NestError(f"at logits: expected at least one choice, found none along axis {axis}")
    scores = given.array(
        backend.narrow(FLOAT64) if given.dtype == FLOAT64 else FLOAT32, backend, key
    )
    top = xp.max(scores, axis=axis, keepdims=True)
    known = values_to_check(top) if given.known is None else given.known
    if known is not None:
        _require_a_choice(known, axis)
    # Beside large logits, the noise would be rounded away.
    scores = scores - xp.where(xp.isfinite(top), top, xp.zeros_like(top))
    unit = UNIFORM(backend, key, as_shape(given.shape, backend, "logits")) + 2.0**-126
    noise = xp.astype(xp.log(-xp.log(unit)), scores.dtype, copy=False)
    return _result(xp.argmax(scores - noise, axis=axis), INT32, backend, key)


def _require_a_choice(logits: HostArray, axis: int) -> None:
    with np.errstate(invalid="ignore"):
        top = logits.max(axis)
        is_bad = ~(top > -math.inf)
    if is_bad.any():
        index = list(map(str, np.unravel_index(is_bad.argmax(), is_bad.shape)))
        row = f"[{', '.join([*index[:axis], ':', *index[axis:]])}]" if index else ""
        found = "only -inf" if top.flat[is_bad.argmax()] == -math.inf else "NaN"
        raise NestError(f"at logits{row}: expected a choice that can be drawn, found {found}")


def permutation(key: Array, n: Any) -> Array:
    """Draw an order of the integers from 0 to `n - 1`, as int32.

    To shuffle data, pass the result to `nest.take`.

    >>> pa.random.permutation(pa.random.key(1), 5)
    array([2, 3, 0, 4, 1], dtype=int32)
    """
    backend, key = bind(key)
    xp, shape = backend.xp, as_shape((as_size(n, backend, "n"),), backend, "n")
    # It sorts by both words, since among 77,000 values one word has even odds of a tie.
    words = xp.astype(WORDS(backend, key, shape), xp.int32)
    order = xp.argsort(words[:, 1], stable=True)
    order = xp.take(order, xp.argsort(xp.take(words[:, 0], order), stable=True))
    return _result(order, INT32, backend, key)

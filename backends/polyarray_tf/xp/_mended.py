"""The functions whose corners every backend treats alike."""

from __future__ import annotations

import types
from typing import Any

import tensorflow as tf

from polyarray.backend import Mends

from . import _creation, _data_types, _elementwise, _manipulation, _searching, _statistical
from ._devices import beside, move
from ._dtypes import Array, DType, Scalar
from ._operands import is_native, number, tensor
from ._recording import is_tracked

_PARTS = (_creation, _data_types, _manipulation, _searching, _statistical, _elementwise)
mends = Mends(
    types.SimpleNamespace(
        **{name: x for part in _PARTS for name, x in vars(part).items()},
        int32=tf.int32,
        float32=tf.float32,
    ),
    tf.stop_gradient,
    is_tracked,
)


def _operands(x1: Any, x2: Any) -> tuple[Any, Any]:
    first, second = [tensor(x) if (value := number(x)) is None else value for x in (x1, x2)]
    return first, second


def atan2(x1: Array | Scalar, x2: Array | Scalar, /) -> Array:
    """The angle of the vector `(x2, x1)`. At the origin the gradient is zero."""
    return mends.atan2(*_operands(x1, x2))


def copysign(x1: Array | Scalar, x2: Array | Scalar, /) -> Array:
    """`x1` with the sign of `x2`. Where `x1` is zero, so is the gradient."""
    return mends.copysign(*_operands(x1, x2))


def pow(x1: Array | Scalar, x2: Array | Scalar, /) -> Array:
    """`x1` to the power `x2`. Only a positive base passes a gradient to `x2`."""
    return mends.pow(*_operands(x1, x2))


def astype(x: Array, dtype: DType, /, *, copy: bool = True, device: str | None = None) -> Array:
    """Convert `x` to `dtype`. Complex to real is refused; a float stops at an integer's ends."""
    dtype = tf.as_dtype(dtype)
    if dtype.is_integer and (whole := mends.saturated(source := tensor(x), dtype)) is not None:
        return beside(whole, source) if device is None else move(whole, device)
    return _data_types.astype(x, dtype, copy=copy, device=device)


def linspace(
    start: int | float | complex,
    stop: int | float | complex,
    /,
    num: int,
    *,
    dtype: DType | None = None,
    device: str | None = None,
    endpoint: bool = True,
) -> Array:
    """`num` evenly spaced values. An end may be a tensor, and then has a gradient."""
    if not (is_native(start) or is_native(stop)):
        return _creation.linspace(start, stop, num, dtype=dtype, device=device, endpoint=endpoint)
    values = mends.linspace(*_operands(start, stop), num, dtype, endpoint)
    return values if device is None else move(values, device)

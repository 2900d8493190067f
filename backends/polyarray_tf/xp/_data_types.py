"""The standard's data type functions."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from ._devices import beside, move
from ._dtypes import KINDS, Array, DType, Scalar, level, promote_dtypes, promote_pair
from ._operands import cast, number, tensor


@dataclass(frozen=True)
class FloatInfo:
    """The limits of a floating dtype."""

    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: DType


@dataclass(frozen=True)
class IntegerInfo:
    """The limits of an integer dtype."""

    bits: int
    max: int
    min: int
    dtype: DType


def _dtype_of(x: DType | Array) -> DType:
    return x if isinstance(x, tf.DType) else tensor(x).dtype


def astype(x: Array, dtype: DType, /, *, copy: bool = True, device: str | None = None) -> Array:
    """Convert `x` to `dtype`. Complex to real is refused."""
    source = tensor(x)
    result = cast(source, tf.as_dtype(dtype))
    if copy and result is x:
        result = tf.raw_ops.Identity(input=x)  # Tensors are immutable, so they can share a buffer.
    return beside(result, source) if device is None else move(result, device)


def can_cast(from_: DType | Array, to: DType, /) -> bool:
    """Whether the standard's promotion table leads from one dtype to the other."""
    source = _dtype_of(from_)
    if level(source) != level(to) and not (source.is_floating and to.is_complex):
        return False
    try:
        return bool(promote_pair(source, to) == to)
    except TypeError:
        return False


def finfo(type: DType | Array, /) -> FloatInfo:
    """The limits of a floating dtype, or of each part of a complex one."""
    dtype = _dtype_of(type).real_dtype
    if not dtype.is_floating:
        raise TypeError(f"finfo needs a floating dtype, found {dtype.name}; use iinfo for integers")
    if dtype == tf.bfloat16:  # NumPy doesn't know it: float32's exponent, and 7 bits of fraction.
        largest = (2 - 2.0**-7) * 2.0**127
        return FloatInfo(16, 2.0**-7, largest, -largest, 2.0**-126, dtype)
    info = np.finfo(dtype.as_numpy_dtype)
    largest = float(info.max)
    return FloatInfo(info.bits, float(info.eps), largest, -largest, float(info.tiny), dtype)


def iinfo(type: DType | Array, /) -> IntegerInfo:
    """The limits of an integer dtype."""
    dtype = _dtype_of(type)
    if not dtype.is_integer:
        raise TypeError(f"iinfo needs an integer dtype, found {dtype.name}; use finfo for floats")
    return IntegerInfo(8 * dtype.size, int(dtype.max), int(dtype.min), dtype)


def isdtype(dtype: DType, kind: DType | str | tuple[DType | str, ...]) -> bool:
    """Whether `dtype` is the given dtype, of the named kind, or any of a tuple of these."""
    if isinstance(kind, tuple):
        return any(isdtype(dtype, each) for each in kind)
    if not isinstance(kind, str):
        return bool(dtype == kind)
    if kind not in KINDS:
        raise ValueError(f"unknown kind {kind!r}; choose from {', '.join(map(repr, KINDS))}")
    return dtype in KINDS[kind]


def result_type(*arrays_and_dtypes: Array | DType | Scalar) -> DType:
    """The dtype that the arguments promote to."""
    return promote_dtypes(
        [_dtype_of(x) for x in arrays_and_dtypes if number(x) is None],
        [value for x in arrays_and_dtypes if (value := number(x)) is not None],
    )

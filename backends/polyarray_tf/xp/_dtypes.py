"""The dtypes, their kinds and the promotion rules."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Any, TypeAlias

import tensorflow as tf

Array: TypeAlias = Any
DType: TypeAlias = Any
Scalar: TypeAlias = bool | int | float | complex

# Within a kind, dtypes are listed narrowest first.
BOOL = (tf.bool,)
SIGNED = (tf.int8, tf.int16, tf.int32, tf.int64)
UNSIGNED = (tf.uint8, tf.uint16, tf.uint32, tf.uint64)
HALF = (tf.float16, tf.bfloat16)
FLOAT16 = (tf.float16,)
FULL = (tf.float32, tf.float64)
COMPLEX = (tf.complex64, tf.complex128)

INTEGRAL = SIGNED + UNSIGNED
REAL_FLOATING = HALF + FULL
FLOATING = REAL_FLOATING + COMPLEX
REAL = INTEGRAL + REAL_FLOATING
NUMERIC = REAL + COMPLEX
ALL = BOOL + NUMERIC

KINDS = {
    "bool": BOOL,
    "signed integer": SIGNED,
    "unsigned integer": UNSIGNED,
    "integral": INTEGRAL,
    "real floating": REAL_FLOATING,
    "complex floating": COMPLEX,
    "numeric": NUMERIC,
}

DEFAULTS = {bool: tf.bool, int: tf.int64, float: tf.float32, complex: tf.complex64}

_LEVELS = {
    dtype: level
    for level, kind in enumerate((BOOL, INTEGRAL, REAL_FLOATING, COMPLEX))
    for dtype in kind
}


def level(dtype: DType) -> int:
    """Place a dtype in the order bool, integer, real floating, complex."""
    try:
        return _LEVELS[dtype]
    except KeyError:
        raise TypeError(f"expected a boolean or numeric dtype, found {dtype!r}") from None


def default_dtype(value: Scalar) -> DType:
    """The dtype that a Python number has on its own."""
    for python_type, dtype in DEFAULTS.items():
        if isinstance(value, python_type):
            return dtype
    raise TypeError(f"expected a Python number, found {type(value).__name__}")


@functools.cache
def promote_pair(a: DType, b: DType) -> DType:
    """Follow the standard's table, and between kinds, where it is silent, take the higher."""
    if a == b:
        return a
    low, high = sorted((a, b), key=lambda dtype: (level(dtype), dtype.size))
    if low == tf.float64 and high.is_complex:
        return tf.complex128
    if low in HALF and high in HALF:
        return tf.float32
    if low.is_integer and high.is_integer and low.is_unsigned != high.is_unsigned:
        for dtype in SIGNED:
            if dtype.min <= min(a.min, b.min) and max(a.max, b.max) <= dtype.max:
                return dtype
        raise TypeError(f"no dtype holds both {a.name} and {b.name}; convert one with astype")
    return high


def promote_dtypes(dtypes: Iterable[DType], scalars: Iterable[Scalar] = ()) -> DType:
    """The common dtype; a Python number counts only if it is of a higher kind."""
    result = None
    for dtype in dtypes:
        result = dtype if result is None else promote_pair(result, dtype)
    if result is None:
        raise TypeError("at least one argument must be an array; convert one with asarray")
    for value in scalars:
        own = default_dtype(value)
        if level(own) > level(result):
            result = promote_pair(result, own)
    return result

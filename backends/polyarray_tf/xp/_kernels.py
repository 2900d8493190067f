"""Elementwise operations that TensorFlow lacks, or computes otherwise than the standard asks.

Like TensorFlow's raw operations, each takes tensors of one dtype, named `x` and `y`. A lone `x`
may also be a variable.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TypeAlias

import tensorflow as tf

from ._dtypes import SIGNED, Array
from ._operands import by_parts, cast, scalar, tensor, through
from ._recording import is_tracked

Kernel: TypeAlias = Callable[..., Array]

_SIGNED_BY_SIZE = {dtype.size: dtype for dtype in SIGNED}


def unchanged(x: Array) -> Array:
    return tensor(x)


def always(answer: bool) -> Kernel:
    return lambda x: tf.fill(tf.shape(x), answer)


def sharing(extreme: Kernel) -> Kernel:
    """Share the gradient out at a tie. A custom gradient would be lost in a vectorized map."""

    def kernel(x: Array, y: Array) -> Array:
        if not (is_tracked(x) or is_tracked(y)):
            return extreme(x, y)
        gap, zero = tf.subtract(x, y), scalar(0, x.dtype)
        half = tf.where(tf.equal(gap, zero), tf.multiply(gap, scalar(0.5, x.dtype)), zero)
        return tf.subtract(extreme(x, y), half)

    return kernel


def spreading(kernel: Kernel) -> Kernel:
    """The gradient of a broadcast is a sum, which in float16 would stop at 2048."""
    wide = through(tf.float32, kernel)

    def run(x: Array, y: Array) -> Array:
        is_spread = x.shape != y.shape or not x.shape.is_fully_defined()
        return (wide if is_spread and (is_tracked(x) or is_tracked(y)) else kernel)(x=x, y=y)

    return run


def floor_divide(x: Array, y: Array) -> Array:
    """Floor the exact quotient, as NumPy does. TensorFlow floors the rounded one."""
    x, y = tf.stop_gradient(x), tf.stop_gradient(y)
    rest = tf.raw_ops.FloorMod(x=tf.abs(x), y=tf.abs(y)) * tf.sign(x)
    quotient = tf.raw_ops.RealDiv(x=x, y=y)
    is_over = tf.not_equal(rest, 0) & tf.not_equal(rest < 0, y < 0)
    whole = tf.round(tf.raw_ops.RealDiv(x=x - rest, y=y)) - cast(is_over, x.dtype)
    whole = tf.where(tf.equal(whole, 0), quotient * 0, whole)  # The sign of zero.
    return tf.where(tf.equal(y, 0), quotient, whole)


def either_part(test: Kernel) -> Kernel:
    return lambda x: test(x=tf.math.real(x)) | test(x=tf.math.imag(x))


def complex_isfinite(x: Array) -> Array:
    return tf.math.is_finite(tf.math.real(x)) & tf.math.is_finite(tf.math.imag(x))


def bits(x: Array) -> Array:
    """The bit pattern of a float, as a signed integer."""
    return tf.bitcast(tf.stop_gradient(x), _SIGNED_BY_SIZE[x.dtype.size])


def signbit(x: Array) -> Array:
    pattern = bits(x)
    return tf.less(pattern, scalar(0, pattern.dtype))


def copysign(x: Array, y: Array) -> Array:
    return tf.where(tf.equal(signbit(x), signbit(y)), x, -x)


def unsigned_sign(x: Array) -> Array:
    return tf.minimum(x, 1)


def trunc(x: Array) -> Array:
    return tf.where(x < 0, tf.math.ceil(x), tf.floor(x))


def atan2(x: Array, y: Array) -> Array:
    return tf.raw_ops.Atan2(y=x, x=y)


def hypot(x: Array, y: Array) -> Array:
    # The complex modulus neither overflows nor underflows on the way.
    return tf.abs(tf.complex(x, y))


def logaddexp(x: Array, y: Array) -> Array:
    # With maximum and abs in place of these selections, the gradient at a tie would be (1, 0).
    larger = x > y
    high, low = tf.where(larger, x, y), tf.where(larger, y, x)
    same_infinity = tf.math.is_inf(high) & tf.equal(high, low)
    gap = tf.where(same_infinity, scalar(0, x.dtype), low - high)
    return high + tf.math.log1p(tf.exp(gap))


def logarithm(base: int) -> Kernel:
    """The logarithm to a base. Dividing in float64 keeps exact powers exact in narrower dtypes."""

    def rescale(x: Array) -> Array:
        return x / scalar(math.log(base), x.dtype)

    def kernel(x: Array) -> Array:
        if x.dtype.is_complex:  # Complex division would turn an infinite part into NaN.
            return by_parts(rescale)(tf.math.log(x))
        return cast(rescale(tf.math.log(cast(x, tf.float64))), x.dtype)

    return kernel


def _mirrored(kernel: Kernel, x: Array) -> Array:
    """Compute in the upper half plane and reflect, for kernels that read -0j as +0j."""
    below = signbit(tf.math.imag(x))
    result = kernel(tf.where(below, tf.math.conj(x), x))
    return tf.where(below, tf.math.conj(result), result)


def complex_sqrt(x: Array) -> Array:
    return _mirrored(tf.sqrt, x)


def complex_log1p(x: Array) -> Array:
    # TensorFlow's log1p is needed only near zero, and gives NaN at -1 and at infinities.
    return _mirrored(lambda x: tf.where(tf.abs(x) < 0.5, tf.math.log1p(x), tf.math.log(x + 1)), x)


def complex_expm1(x: Array) -> Array:
    # TensorFlow's expm1 is needed only near zero, and gives NaN at infinities.
    return tf.where(tf.abs(x) < 0.5, tf.math.expm1(x), tf.exp(x) - 1)


def remainder(x: Array, y: Array) -> Array:
    """The floating remainder. A zero takes the sign of `y`; in TensorFlow, that of `x`."""
    result = tf.raw_ops.FloorMod(x=x, y=y)
    zero = scalar(0.0, x.dtype)
    signed = tf.where(tf.less(y, zero), scalar(-0.0, x.dtype), zero)
    # Subtracting +0 changes neither zero, and brings the gradient along.
    signed = tf.raw_ops.Sub(x=signed, y=tf.raw_ops.Sub(x=tf.stop_gradient(result), y=result))
    return tf.where(tf.raw_ops.Equal(x=result, y=zero), signed, result)


def uint64_pow(x: Array, y: Array) -> Array:
    # Modulo 2**64, powers repeat every 2**62, so an exponent too large for int64 can be reduced.
    y = tf.where(y < 2**62, y, y % 2**62 + 2**62)
    return cast(tf.pow(cast(x, tf.int64), cast(y, tf.int64)), tf.uint64)


def shifting_out(kernel: Kernel) -> Kernel:
    """Make a shift by the whole width or more give 0; TensorFlow stops one bit short."""

    def shift(x: Array, y: Array) -> Array:
        within = tf.less(y, scalar(8 * x.dtype.size, x.dtype))
        return tf.where(within, kernel(x=x, y=y), scalar(0, x.dtype))

    return shift


def half_nextafter(x: Array, y: Array) -> Array:
    """Step the bit pattern: the next float32 would round back to `x`."""
    one = scalar(1, tf.int16)
    stepped = bits(x) + tf.where(tf.equal(x < y, x > 0), one, -one)
    smallest = copysign(tf.bitcast(one, x.dtype), y)
    result = tf.where(tf.equal(x, 0), smallest, tf.bitcast(stepped, x.dtype))
    result = tf.where(tf.equal(x, y), y, result)
    return tf.where(tf.math.is_nan(x) | tf.math.is_nan(y), x + y, result)


def nextafter(x: Array, y: Array) -> Array:
    return tf.raw_ops.NextAfter(x1=x, x2=y)

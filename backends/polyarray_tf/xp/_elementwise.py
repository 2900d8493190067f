"""The standard's elementwise functions, each a table from dtypes to a kernel.

A kernel is TensorFlow's raw operation wherever the public function adds a layer of Python to it.
Skipping that layer pays for the promotion done here.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Protocol

import tensorflow as tf

from . import _kernels as kernels
from ._dtypes import (
    ALL,
    BOOL,
    COMPLEX,
    FLOAT16,
    FLOATING,
    FULL,
    HALF,
    INTEGRAL,
    NUMERIC,
    REAL,
    REAL_FLOATING,
    SIGNED,
    UNSIGNED,
    Array,
    DType,
    Scalar,
)
from ._kernels import Kernel, always, either_part, sharing, shifting_out, spreading, unchanged
from ._operands import by_parts, cast, number, pair, scalar, tensor, through

raw = tf.raw_ops

# An operation reads a variable faster than `tensor` does.
_READABLE = (tf.Tensor, tf.Variable)


class _Unary(Protocol):
    def __call__(self, x: Array, /) -> Array: ...


class _Binary(Protocol):
    def __call__(self, x1: Array | Scalar, x2: Array | Scalar, /) -> Array: ...


class _Table(dict[DType, Kernel]):
    """One function's kernel for each dtype. A later row overrides an earlier one."""

    def __init__(self, name: str, rows: Mapping[tuple[DType, ...], Kernel]) -> None:
        super().__init__((dtype, kernel) for kind, kernel in rows.items() for dtype in kind)
        self.name = name
        self.is_floating = tf.float32 in self and tf.int32 not in self
        if self.is_floating:
            self.update(dict.fromkeys(BOOL + INTEGRAL, self._in_float32))

    def _in_float32(self, **operands: Array) -> Array:
        return self[tf.float32](**{name: cast(x, tf.float32) for name, x in operands.items()})

    def __missing__(self, dtype: DType) -> Kernel:
        raise TypeError(f"{self.name} doesn't take {dtype.name}; convert the array with astype")


def _named(function: Any, name: str) -> None:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"The Array API standard's `{name}`, applied to each element."


def _unary(name: str, rows: Mapping[tuple[DType, ...], Kernel]) -> _Unary:
    table = _Table(name, rows)

    def function(x: Array, /) -> Array:
        if not isinstance(x, _READABLE):
            x = tensor(x)
        return table[x.dtype](x=x)

    _named(function, name)
    return function


def _binary(name: str, rows: Mapping[tuple[DType, ...], Kernel]) -> _Binary:
    table = _Table(name, rows)

    def function(x1: Array | Scalar, x2: Array | Scalar, /) -> Array:
        if table.is_floating and (type(x1) is int or type(x2) is int):  # As in `pixels / 256`.
            x1, x2 = [float(x) if type(x) is int else x for x in (x1, x2)]
        x, y = pair(x1, x2)
        return table[x.dtype](x=x, y=y)

    _named(function, name)
    return function


# Arithmetic
abs = _unary("abs", {REAL: raw.Abs, UNSIGNED: unchanged, COMPLEX: tf.abs})
add = _binary("add", {NUMERIC: raw.AddV2, FLOAT16: spreading(raw.AddV2)})
divide = _binary("divide", {FLOATING: raw.RealDiv, FLOAT16: spreading(raw.RealDiv)})
floor_divide = _binary(
    "floor_divide",
    {
        INTEGRAL: raw.FloorDiv,
        FULL: kernels.floor_divide,
        HALF: through(tf.float32, kernels.floor_divide),
    },
)
hypot = _binary("hypot", {FULL: kernels.hypot, HALF: through(tf.float32, kernels.hypot)})
multiply = _binary("multiply", {NUMERIC: raw.Mul, FLOAT16: spreading(raw.Mul)})
negative = _unary("negative", {NUMERIC: raw.Neg, UNSIGNED: through(tf.int64, raw.Neg)})
positive = _unary("positive", {NUMERIC: unchanged})
pow = _binary(
    "pow",
    {NUMERIC: raw.Pow, UNSIGNED: through(tf.int64, raw.Pow), (tf.uint64,): kernels.uint64_pow},
)
reciprocal = _unary("reciprocal", {FLOATING: raw.Reciprocal})
remainder = _binary("remainder", {INTEGRAL: raw.FloorMod, REAL_FLOATING: kernels.remainder})
sqrt = _unary("sqrt", {REAL_FLOATING: raw.Sqrt, COMPLEX: kernels.complex_sqrt})
square = _unary("square", {NUMERIC: raw.Square})
subtract = _binary("subtract", {NUMERIC: raw.Sub, FLOAT16: spreading(raw.Sub)})

# Exponentials and logarithms
exp = _unary("exp", {FLOATING: raw.Exp})
expm1 = _unary("expm1", {REAL_FLOATING: raw.Expm1, COMPLEX: kernels.complex_expm1})
log = _unary("log", {FLOATING: raw.Log})
log1p = _unary("log1p", {REAL_FLOATING: raw.Log1p, COMPLEX: kernels.complex_log1p})
log2 = _unary("log2", {FLOATING: kernels.logarithm(2)})
log10 = _unary("log10", {FLOATING: kernels.logarithm(10)})
logaddexp = _binary(
    "logaddexp", {FULL: kernels.logaddexp, HALF: through(tf.float32, kernels.logaddexp)}
)

# Trigonometric and hyperbolic functions
acos = _unary("acos", {FLOATING: raw.Acos})
acosh = _unary("acosh", {FLOATING: raw.Acosh})
asin = _unary("asin", {FLOATING: raw.Asin})
asinh = _unary("asinh", {FLOATING: raw.Asinh})
atan = _unary("atan", {FLOATING: raw.Atan})
atan2 = _binary("atan2", {REAL_FLOATING: kernels.atan2})
atanh = _unary("atanh", {FLOATING: raw.Atanh})
cos = _unary("cos", {FLOATING: raw.Cos})
cosh = _unary("cosh", {FLOATING: raw.Cosh})
sin = _unary("sin", {FLOATING: raw.Sin})
sinh = _unary("sinh", {FLOATING: raw.Sinh})
tan = _unary("tan", {FLOATING: raw.Tan})
tanh = _unary("tanh", {FLOATING: raw.Tanh})

# Rounding
ceil = _unary("ceil", {INTEGRAL: unchanged, REAL_FLOATING: raw.Ceil})
floor = _unary("floor", {INTEGRAL: unchanged, REAL_FLOATING: raw.Floor})
round = _unary(
    "round", {INTEGRAL: unchanged, REAL_FLOATING: raw.Round, COMPLEX: by_parts(raw.Round)}
)
trunc = _unary("trunc", {INTEGRAL: unchanged, REAL_FLOATING: kernels.trunc})

# Signs and the floating-point format
copysign = _binary("copysign", {REAL_FLOATING: kernels.copysign})
isfinite = _unary(
    "isfinite", {ALL: always(True), REAL_FLOATING: raw.IsFinite, COMPLEX: kernels.complex_isfinite}
)
isinf = _unary(
    "isinf", {ALL: always(False), REAL_FLOATING: raw.IsInf, COMPLEX: either_part(raw.IsInf)}
)
isnan = _unary(
    "isnan", {ALL: always(False), REAL_FLOATING: raw.IsNan, COMPLEX: either_part(raw.IsNan)}
)
nextafter = _binary("nextafter", {FULL: kernels.nextafter, HALF: kernels.half_nextafter})
sign = _unary("sign", {NUMERIC: raw.Sign, UNSIGNED: kernels.unsigned_sign})
signbit = _unary("signbit", {REAL_FLOATING: kernels.signbit})

# Complex parts
conj = _unary("conj", {REAL: unchanged, COMPLEX: lambda x: tf.math.conj(x)})
imag = _unary("imag", {NUMERIC: lambda x: tf.math.imag(x)})
real = _unary("real", {REAL: unchanged, COMPLEX: lambda x: tf.math.real(x)})

# Comparisons
equal = _binary("equal", {ALL: raw.Equal})
greater = _binary("greater", {REAL: tf.greater})
greater_equal = _binary("greater_equal", {REAL: tf.greater_equal})
less = _binary("less", {REAL: tf.less})
less_equal = _binary("less_equal", {REAL: tf.less_equal})
maximum = _binary("maximum", {INTEGRAL: tf.maximum, REAL_FLOATING: sharing(tf.maximum)})
minimum = _binary("minimum", {INTEGRAL: tf.minimum, REAL_FLOATING: sharing(tf.minimum)})
not_equal = _binary("not_equal", {ALL: raw.NotEqual})

# Logic and bits
bitwise_and = _binary("bitwise_and", {BOOL: tf.logical_and, INTEGRAL: raw.BitwiseAnd})
bitwise_invert = _unary("bitwise_invert", {BOOL: tf.logical_not, INTEGRAL: raw.Invert})
bitwise_left_shift = _binary("bitwise_left_shift", {INTEGRAL: shifting_out(raw.LeftShift)})
bitwise_or = _binary("bitwise_or", {BOOL: tf.logical_or, INTEGRAL: raw.BitwiseOr})
bitwise_right_shift = _binary(
    "bitwise_right_shift", {SIGNED: raw.RightShift, UNSIGNED: shifting_out(raw.RightShift)}
)
bitwise_xor = _binary("bitwise_xor", {BOOL: raw.NotEqual, INTEGRAL: raw.BitwiseXor})
logical_and = _binary("logical_and", {BOOL: tf.logical_and})
logical_not = _unary("logical_not", {BOOL: tf.logical_not})
logical_or = _binary("logical_or", {BOOL: tf.logical_or})
logical_xor = _binary("logical_xor", {BOOL: raw.NotEqual})


def _bound(bound: Any, dtype: DType) -> Array:
    value: Any = number(bound)
    if value is None:
        return bound
    if dtype.is_integer:  # A bound beyond the dtype's range doesn't bind.
        value = sorted((dtype.min, value, dtype.max))[1]
    return scalar(value, dtype)


def clip(
    x: Array, /, min: int | float | Array | None = None, max: int | float | Array | None = None
) -> Array:
    """`x` limited to the range from `min` to `max`, in its own dtype. A tie goes to `x`."""
    x = tensor(x)
    dtype = x.dtype
    if min is not None:
        x = tf.maximum(*pair(x, _bound(min, dtype)))
    if max is not None:
        x = tf.minimum(*pair(x, _bound(max, dtype)))
    return cast(x, dtype)

"""The elementwise functions that MLX lacks, or for which it has another value or gradient."""

from collections.abc import Callable
from typing import Any

import mlx.core as mx
import numpy as np

from polyarray.backend import Array
from polyarray_mlx._arrays import NUMPYS, from_host, is_inexact, to_host
from polyarray_mlx._tracing import is_transforming

BINARY = """add bitwise_and bitwise_left_shift bitwise_or bitwise_right_shift bitwise_xor equal
floor_divide greater greater_equal less less_equal maximum minimum multiply not_equal pow remainder
subtract where""".split()  # noqa: SIM905


def _pair(x1: Any, x2: Any) -> tuple[Array, Array]:
    """Give two arrays of one dtype. A Python number takes that of the other, if it can."""
    dtype = mx.add(x1, x2).dtype
    return mx.array(x1, dtype), mx.array(x2, dtype)


def _extreme(pick: Callable[..., Array]) -> Callable[..., Array]:
    def function(x1: Any, x2: Any, /) -> Array:
        """The larger or the smaller of two. Equal ones share the gradient."""
        x1, x2 = _pair(x1, x2)
        if not is_inexact(x1):
            return pick(x1, x2)
        # Each order gives a tie's gradient to its second operand.
        first, second = pick(x1, x2), pick(x2, x1)
        half = mx.where(mx.isfinite(first), second - first, 0) * 0.5
        return first + half

    return function


def clip(x: Array, /, min: Any = None, max: Any = None) -> Array:
    """`x` limited to a range, in its own dtype. On a bound, the gradient goes to `x`."""
    result = x
    for bound, is_beyond in ((min, mx.less), (max, mx.greater)):
        if type(bound) is int and NUMPYS[x.dtype].kind in "iu":
            limits = np.iinfo(NUMPYS[x.dtype])
            bound = sorted([limits.min, bound, limits.max])[1]
        if bound is not None:
            result = mx.where(is_beyond(result, bound) | (bound != bound), bound, result)
    return result.astype(x.dtype)


def sign(x: Array, /) -> Array:
    """The sign of each element. NaN stays NaN."""
    return mx.where(mx.isnan(x), mx.stop_gradient(x), mx.sign(x))


def signbit(x: Array, /) -> Array:
    """Whether the sign bit is set, as it is for -0."""
    bits = {2: mx.int16, 4: mx.int32, 8: mx.int64}
    return (mx.stop_gradient(x).view(bits[x.itemsize]) if is_inexact(x) else x) < 0


def copysign(x1: Any, x2: Any, /) -> Array:
    """`x1` with the sign of `x2`."""
    x1, x2 = _pair(x1 * 1.0, x2)
    return mx.where(signbit(x1) == signbit(x2), x1, -x1)


def hypot(x1: Any, x2: Any, /) -> Array:
    """The length of the vector `(x1, x2)`, without an overflow on the way."""
    x1, x2 = _pair(x1 * 1.0, x2)
    peak = mx.stop_gradient(mx.maximum(mx.abs(x1), mx.abs(x2)))
    scale = mx.where((peak > 0) & mx.isfinite(peak), peak, 1)
    length = scale * mx.sqrt(mx.square(x1 / scale) + mx.square(x2 / scale))
    return mx.where(mx.isinf(x1) | mx.isinf(x2), mx.inf, length)


def nextafter(x1: Any, x2: Any, /) -> Array:
    """The next float after `x1` in the direction of `x2`."""
    return from_host(np.nextafter(*[to_host(x, "xp.nextafter") for x in _pair(x1, x2)]))


def floor_divide(x1: Any, x2: Any, /) -> Array:
    """The quotient, rounded down as if it had been computed exactly."""
    x1, x2 = map(mx.stop_gradient, _pair(x1, x2))
    rough = mx.floor_divide(x1, x2)
    if not is_inexact(x1):
        return rough
    exact = mx.round((x1 - mx.remainder(x1, x2)) / x2)
    return mx.where(mx.isfinite(exact) | mx.isinf(x1) & (x2 != 0), exact, rough)


def divide(x1: Any, x2: Any, /) -> Array:
    """The quotient. A Python integer need not fit in the other operand's dtype."""
    return mx.divide(*[float(x) if type(x) is int else x for x in (x1, x2)])


def _bitwise(fn: Callable[..., Array]) -> Callable[..., Array]:
    def function(x1: Any, x2: Any, /) -> Array:
        """Combine the bits of two arrays."""
        if not is_transforming():
            return fn(x1, x2)
        # Each is made to depend on both, so that `vmap` need not go row by row.
        x1, x2 = _pair(x1, x2)
        return fn(mx.where(True, x1, x2), mx.where(True, x2, x1))

    return function


_OWN = (clip, copysign, divide, floor_divide, hypot, nextafter, sign, signbit)
MEMBERS: dict[str, Any] = {fn.__name__: fn for fn in _OWN}
MEMBERS |= {name: _bitwise(getattr(mx, name)) for name in BINARY if name.startswith("bitwise")}
MEMBERS |= {"maximum": _extreme(mx.maximum), "minimum": _extreme(mx.minimum)}

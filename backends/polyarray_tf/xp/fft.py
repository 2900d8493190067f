"""The standard's `fft` extension.

>>> from polyarray_tf import xp
>>> xp.fft.rfft(xp.ones(4)).numpy().tolist()
[(4+0j), 0j, 0j]
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import numpy as np
import tensorflow as tf

from ._conversion import asarray
from ._decompositions import widened
from ._dtypes import DEFAULTS, Array, DType, promote_pair
from ._elementwise import conj, multiply
from ._manipulation import moveaxis
from ._operands import cast, tensor
from ._shapes import axes_of, axis_of, sizes

__all__ = [
    "fft",
    "fftfreq",
    "fftn",
    "fftshift",
    "hfft",
    "ifft",
    "ifftn",
    "ifftshift",
    "ihfft",
    "irfft",
    "irfftn",
    "rfft",
    "rfftfreq",
    "rfftn",
]

_Norm: TypeAlias = Literal["backward", "ortho", "forward"]
_Several: TypeAlias = Sequence[int] | None

# The power of the length by which each norm scales TensorFlow's forward transform.
_POWERS = {"backward": 0.0, "ortho": -0.5, "forward": -1.0}


def _power(norm: _Norm) -> float:
    if norm not in _POWERS:
        raise ValueError(f"norm must be 'backward', 'ortho' or 'forward', found {norm!r}")
    return _POWERS[norm]


def _resized(x: Array, length: Any) -> Array:
    """`x` cut off, or filled up with zeros, along its last axis."""
    size = sizes(x)[-1]
    if isinstance(size, int) and isinstance(length, int) and size >= length:
        return x if size == length else x[..., :length]
    padding = [*[[0, 0]] * (len(x.shape) - 1), [0, tf.maximum(length - size, 0)]]
    known = length if isinstance(length, int) else None
    return tf.ensure_shape(tf.pad(x, padding)[..., :length], [*x.shape[:-1], known])


def _transform(kind: str, x: Array, n: int | None, axis: int, power: float) -> Array:
    """Run the function of `tf.signal` that is named `kind`, and scale by a power of the length."""
    x = moveaxis(widened(x)[0], axis, -1)
    if kind != "rfft":
        x = cast(x, promote_pair(x.dtype, tf.complex64))
    elif x.dtype.is_complex:
        raise TypeError(f"expected real numbers, found {x.dtype.name}; use fft for complex ones")
    size = sizes(x)[-1]
    length = operator.index(n) if n is not None else 2 * (size - 1) if kind == "irfft" else size
    if isinstance(length, int) and length < 1:
        raise ValueError(f"a transform needs at least 1 point, found {length} along axis {axis}")
    if n is not None:
        x = _resized(x, length // 2 + 1 if kind == "irfft" else length)
    result = getattr(tf.signal, kind)(x, *[[length]] * ("r" in kind))
    if power:
        is_known = isinstance(length, int)
        scale = (length if is_known else cast(length, result.dtype.real_dtype)) ** power
        result = multiply(result, scale)
    return moveaxis(result, -1, axis)


def fft(x: Array, /, *, n: int | None = None, axis: int = -1, norm: _Norm = "backward") -> Array:
    """The discrete Fourier transform of `n` points along an axis."""
    return _transform("fft", x, n, axis, _power(norm))


def ifft(x: Array, /, *, n: int | None = None, axis: int = -1, norm: _Norm = "backward") -> Array:
    """The inverse of `fft`."""
    return _transform("ifft", x, n, axis, -_power(norm))


def rfft(x: Array, /, *, n: int | None = None, axis: int = -1, norm: _Norm = "backward") -> Array:
    """The transform of real numbers, at the frequencies that are not negative."""
    return _transform("rfft", x, n, axis, _power(norm))


def irfft(x: Array, /, *, n: int | None = None, axis: int = -1, norm: _Norm = "backward") -> Array:
    """The inverse of `rfft`, with `n` points in the result."""
    return _transform("irfft", x, n, axis, -_power(norm))


def hfft(x: Array, /, *, n: int | None = None, axis: int = -1, norm: _Norm = "backward") -> Array:
    """The real transform of a signal with Hermitian symmetry, given its first half."""
    return _transform("irfft", conj(x), n, axis, 1 + _power(norm))


def ihfft(x: Array, /, *, n: int | None = None, axis: int = -1, norm: _Norm = "backward") -> Array:
    """The inverse of `hfft`."""
    return conj(_transform("rfft", x, n, axis, -1 - _power(norm)))


def _over_axes(kind: str, x: Array, s: _Several, axes: _Several, power: float) -> Array:
    """Transform one axis after another. Only the last has a real side."""
    x = tensor(x)
    if axes is None:
        axes = range(-len(x.shape if s is None else s), 0)
    lengths: Sequence[int | None] = [None] * len(axes) if s is None else s
    if len(lengths) != len(axes):
        raise ValueError(f"s {s} and axes {axes} differ in length")
    kinds = [kind.replace("r", "")] * (len(axes) - 1) + [kind]
    steps = list(zip(kinds, lengths, [axis_of(x, axis) for axis in axes]))
    for each, n, axis in steps if kind == "irfft" else reversed(steps):
        x = _transform(each, x, x.shape[axis] if n == -1 else n, axis, power)
    return x


def fftn(
    x: Array, /, *, s: _Several = None, axes: _Several = None, norm: _Norm = "backward"
) -> Array:
    """`fft` along several axes, or all, with `s` points along each."""
    return _over_axes("fft", x, s, axes, _power(norm))


def ifftn(
    x: Array, /, *, s: _Several = None, axes: _Several = None, norm: _Norm = "backward"
) -> Array:
    """The inverse of `fftn`."""
    return _over_axes("ifft", x, s, axes, -_power(norm))


def rfftn(
    x: Array, /, *, s: _Several = None, axes: _Several = None, norm: _Norm = "backward"
) -> Array:
    """`rfft` along the last of several axes, and `fft` along the others."""
    return _over_axes("rfft", x, s, axes, _power(norm))


def irfftn(
    x: Array, /, *, s: _Several = None, axes: _Several = None, norm: _Norm = "backward"
) -> Array:
    """The inverse of `rfftn`."""
    return _over_axes("irfft", x, s, axes, -_power(norm))


def fftfreq(
    n: int, /, *, d: float = 1.0, dtype: DType | None = None, device: str | None = None
) -> Array:
    """The frequency of each element of an `fft` of `n` points that are `d` apart."""
    return _frequencies(np.fft.fftfreq(n, d), dtype, device)


def rfftfreq(
    n: int, /, *, d: float = 1.0, dtype: DType | None = None, device: str | None = None
) -> Array:
    """The frequency of each element of an `rfft` of `n` points that are `d` apart."""
    return _frequencies(np.fft.rfftfreq(n, d), dtype, device)


def _frequencies(values: Array, dtype: DType | None, device: str | None) -> Array:
    dtype = DEFAULTS[float] if dtype is None else tf.as_dtype(dtype)
    if not dtype.is_floating:
        raise TypeError(f"frequencies need a real floating dtype, found {dtype.name}")
    return asarray(values, dtype=dtype, device=device)


def _shifted(x: Array, axes: int | _Several, sign: int) -> Array:
    x = tensor(x)
    along, shape = axes_of(x, axes), sizes(x)
    return tf.roll(x, [sign * (shape[axis] // 2) for axis in along], along) if along else x


def fftshift(x: Array, /, *, axes: int | _Several = None) -> Array:
    """`x` with frequency zero moved to the middle of some axes, or of all."""
    return _shifted(x, axes, 1)


def ifftshift(x: Array, /, *, axes: int | _Several = None) -> Array:
    """The inverse of `fftshift`."""
    return _shifted(x, axes, -1)

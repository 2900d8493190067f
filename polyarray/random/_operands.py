"""Checks the arguments of a draw that are numbers or arrays, such as its bounds."""

from typing import Any

import numpy as np

from polyarray._errors import ConversionError, NestError, located
from polyarray.backend import (
    Array,
    Backend,
    DType,
    HostArray,
    category,
    constant,
    host_values,
    known_values,
    native_owner,
    owner,
    usable_shape,
)
from polyarray.random._binding import FLOAT64, INT32, Shape, on_keys_device, running_backend
from polyarray.state import Variable


class Operand:
    """A Python number, a list of them, or an array of any backend."""

    dtype: DType
    shape: Shape = ()
    known: Any = None
    """Its values, as a Python number or in NumPy, unless they can't be read."""

    def __init__(self, value: Any, name: str, integers: bool = False, reads: bool = True) -> None:
        self.name = name
        self.is_number = type(value) is int or (type(value) is float and not integers)
        source = None if self.is_number else native_owner(value)
        self._native = None if source is None else value
        if self.is_number:
            self.known, self.dtype = value, INT32 if integers else FLOAT64
            return
        if source is None:
            try:
                self.known = host_values(value)
            except ConversionError as error:
                raise located(error, (name,)) from None
            dtype, self.shape = self.known.dtype, self.known.shape
        else:
            dtype, self.shape = source.numpy_dtype(value.dtype), usable_shape(value, source)
            self.known = values_to_check(value) if reads else None
        if dtype is None or category(dtype) not in ("int", "int" if integers else "float"):
            found = (dtype or value.dtype) if owner(type(value)) else type(value).__name__
            fix = "; pass its .value" if isinstance(value, Variable) else ""
            expected = "integers" if integers else "real numbers"
            raise NestError(f"at {name}: expected {expected}, found {found}{fix}")
        self.dtype = dtype

    def require(self, least: float, most: float, expected: str) -> None:
        """Refuse known values outside these limits, and NaN."""
        known = self.known
        if known is None or 0 in self.shape:
            return
        extremes = [known]
        if not self.is_number:
            with np.errstate(invalid="ignore"):
                extremes = [known.min().item(), known.max().item()]
        for extreme in extremes:
            if not least <= extreme <= most:
                raise NestError(f"at {self.name}: expected {expected}, found {extreme}")

    def require_fit(self, shape: Shape) -> None:
        """Refuse a shape that would stretch the draw, and so repeat its values."""
        if self.shape and (
            len(self.shape) > len(shape)
            or any(
                type(own) is int and type(size) is int and own not in (1, size)
                for own, size in zip(self.shape[::-1], shape[::-1])
            )
        ):
            raise NestError(
                f"at {self.name}: expected a shape that broadcasts to {list(shape)}, found "
                f"{list(self.shape)}; pass the shape of the whole result"
            )

    def array(self, dtype: DType, backend: Backend, key: Array) -> Array:
        """Give it in a dtype, beside the key. It keeps its gradient, and its integers wrap."""
        if self.is_number:
            return scalar(self.known, dtype, backend, key)
        if self._native is None:
            with np.errstate(over="ignore"):
                return constant(self.known.astype(dtype), backend, key)
        array = backend.xp.astype(self._native, backend.native_dtype(dtype), copy=False)
        return on_keys_device(array, backend, key)


def values_to_check(array: Array) -> HostArray | None:
    """Inside a transform, only some frameworks could read an array that isn't traced."""
    return known_values(array) if running_backend() is None else None


def _traced_scalar(number: float, dtype: DType, backend: Backend, key: Array) -> Array:
    xp, native = backend.xp, backend.native_dtype(dtype)
    wide = xp.int64 if category(dtype) == "int" else native  # An integer may have to wrap.
    return xp.astype(xp.asarray(number, dtype=wide, device=key.device), native)


def scalar(number: float, dtype: DType, backend: Backend, key: Array) -> Array:
    return constant(
        np.asarray(number if dtype.kind in "iu" else float(number)).astype(dtype), backend, key
    )


def read_range(
    minval: Any, maxval: Any, shape: Shape, least: float, most: float, expected: str
) -> tuple[Operand, Operand]:
    """Read two bounds. They are integers if `least` is, and only floats may be equal."""
    integers = type(least) is int
    low, high = Operand(minval, "minval", integers), Operand(maxval, "maxval", integers)
    for bound in (low, high):
        bound.require_fit(shape)
        bound.require(least, most, expected)
    if low.known is None or high.known is None:
        return low, high
    is_empty = high.known <= low.known if integers else high.known < low.known
    if is_empty if type(is_empty) is bool else is_empty.any():
        index = np.unravel_index(np.argmax(is_empty), np.shape(is_empty))
        start, end = (x[index] for x in np.broadcast_arrays(low.known, high.known))
        raise NestError(
            f"at maxval{list(map(int, index)) or ''}: the range is empty; expected "
            f"{'more than' if integers else 'at least'} minval, {start}, found {end}"
        )
    return low, high

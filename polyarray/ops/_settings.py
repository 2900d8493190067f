"""Checks shapes, and the arguments that are not arrays."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from polyarray._arguments import as_integer
from polyarray._errors import NestError
from polyarray.backend import Array, Backend

Shape = tuple[Any, ...]
"""Under `trace`, a size that is left open is symbolic or `None`."""
Sizes = tuple[int, ...]
Pairs = tuple[tuple[int, int], ...]


def shape_of(name: str, backend: Backend, x: Array) -> Shape:
    shape = backend.shape(x)
    if shape is None:
        raise NestError(f"{name}: the number of axes must be known; give the traced array a shape")
    return shape


def shown(shape: Sequence[Any]) -> str:
    """Write a shape in the same way on every backend."""
    return f"[{', '.join(str(size) if isinstance(size, int) else '?' for size in shape)}]"


def differ(a: Any, b: Any) -> bool:
    """Tell whether two sizes are known to differ. Comparing an open one would fix it."""
    return isinstance(a, int) and isinstance(b, int) and a != b


def equals(size: Any, number: int) -> bool:
    return isinstance(size, int) and size == number


def is_empty(shape: Sequence[Any]) -> bool:
    return 0 in [size for size in shape if isinstance(size, int)]


def reshaped(backend: Backend, x: Array, shape: Sequence[Any]) -> Array:
    """Reshape to sizes of which one may be `None`."""
    return backend.xp.reshape(x, tuple([-1 if size is None else size for size in shape]))


def is_sequence(value: Any) -> bool:
    return isinstance(value, (tuple, list, range)) or (
        isinstance(value, np.ndarray) and value.ndim > 0
    )


def integer(name: str, label: str, value: Any, least: int | None = None) -> int:
    if type(value) is not int:
        try:
            value = as_integer(value, label)
        except (TypeError, NestError):  # An array has `__index__`, whatever it holds.
            found = type(value).__name__
            raise NestError(f"{name}: {label} must be an integer, found {found}") from None
    if least is not None and value < least:
        raise NestError(f"{name}: {label} must be at least {least}, found {value}")
    return int(value)


def flag(name: str, label: str, value: Any) -> bool:
    """Refuse what is merely true to Python, such as `approximate="none"`."""
    if isinstance(value, (int, np.bool_, np.integer)) and value in (0, 1):
        return bool(value)
    raise NestError(f"{name}: {label} must be True or False, found {value!r}")


def axis_in(name: str, axis: Any, shape: Shape) -> int:
    index = integer(name, "axis", axis)
    if not -len(shape) <= index < len(shape):
        raise NestError(f"{name}: there is no axis {index} in shape {shown(shape)}")
    return index % len(shape)


def pair(name: str, label: str, value: Any) -> tuple[int, int]:
    """Read how much goes before and after one axis."""
    if not is_sequence(value):
        value = value, value
    if len(value) != 2:
        raise NestError(f"{name}: {label} takes pairs (before, after), found {value!r}")
    return integer(name, label, value[0], 0), integer(name, label, value[1], 0)

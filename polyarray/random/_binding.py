"""Checks the arguments of a draw, and brings them to one backend and device."""

import math
from typing import Any

import numpy as np

from polyarray._errors import BackendError, ConversionError, NestError, located
from polyarray.backend import (
    Array,
    Backend,
    DType,
    HostArray,
    as_dtype,
    cast,
    category,
    common_backend,
    host_values,
    move,
    owner,
    place_of,
    place_with,
    runs_at_trace_time,
    traced_as,
)
from polyarray.state import Variable, in_transform

Shape = tuple[Any, ...]

UINT32, INT32 = np.dtype(np.uint32), np.dtype(np.int32)
FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)

_FLOATS = ("float16", "bfloat16", "float32", "float64")
_MOST_ELEMENTS = 2**31 - 1


@traced_as(lambda: None)
def running_backend() -> Backend | None:
    return in_transform.get()


def bind(key: Any, **operands: Any) -> tuple[Backend, Array]:
    """Give the backend of a draw, and its plain key there."""
    backend = owner(type(key))
    if backend is None:
        is_variable = isinstance(key, Variable)
        raise _not_a_key(type(key).__name__, "pass its .value" if is_variable else None)
    key = backend.generator.key_data(key)
    dtype, shape = backend.numpy_dtype(key.dtype), backend.shape(key)
    if shape != (2,) or dtype is None or dtype != UINT32:
        is_batch = shape is not None and shape[-1:] == (2,) and dtype == UINT32
        found = f"{key.dtype if dtype is None else dtype}{_format(shape)}"
        raise _not_a_key(found, "take one of these keys, or use pa.vmap" if is_batch else None)
    chosen: Backend | None = backend
    for operand in operands.values():
        if owner(type(operand)) not in (None, backend):
            names = ["key", *operands]
            chosen = common_backend([key, *operands.values()], lambda i: (names[i],))  # noqa: B023
    if chosen is None or chosen.is_host:
        chosen = running_backend() or backend
    if chosen is backend or not backend.is_host:
        return backend, key
    beside = next((x for x in operands.values() if owner(type(x)) is chosen), None)
    return chosen, move(key, chosen) if beside is None else constant(key, chosen, beside)


def _not_a_key(found: str, fix: str | None) -> NestError:
    fix = fix or "make one with pa.random.key(seed)"
    return NestError(f"at key: expected a uint32[2] array, found {found}; {fix}")


def _format(shape: Shape | None) -> str:
    sizes = ["..."] if shape is None else [str(n) if type(n) is int else "?" for n in shape]
    return f"[{', '.join(sizes)}]"


def as_shape(shape: Any, backend: Backend, name: str = "shape") -> Shape:
    """Read a size or a sequence of them, some of which a trace may have left open."""
    if type(shape) is not tuple:
        is_sequence = hasattr(shape, "__iter__") and not isinstance(shape, (str, bytes))
        if (source := owner(type(shape))) is not None:
            lengths = source.shape(shape) or ()
            shape = [shape[i] for i in range(lengths[0])] if len(lengths) == 1 else [shape]
        elif not is_sequence or backend.generator.is_size(shape):
            shape = [shape]
    sizes, count = [], 1
    for size in shape:
        if type(size) is not int or size < 0:
            size = as_size(size, backend, name)
        sizes.append(size)
        count *= size if type(size) is int and size else 1
    if count > _MOST_ELEMENTS:
        raise NestError(
            f"at {name}: one key gives fewer than 2**31 values, found {count}; split the key"
        )
    return tuple(sizes)


def as_size(size: Any, backend: Backend, name: str) -> Any:
    if backend.generator.is_size(size):
        return size
    source, found = owner(type(size)), type(size).__name__
    if size is None:
        found = "None; for a size that TensorFlow doesn't know yet, pass tf.shape(x)[axis]"
    elif source is not None and source.is_traced(size):
        found = "a traced array; pass a Python integer"
    elif source is not None or isinstance(size, int):
        values = host_values(size)
        if values.shape or category(values.dtype) != "int":
            found = f"{values.dtype}{_format(values.shape) if values.shape else ''}"
        elif (found := int(values)) >= 0:  # type: ignore[assignment]
            return found
    raise NestError(f"at {name}: expected a size of 0 or more, found {found}")


@runs_at_trace_time
def as_float_dtype(dtype: Any) -> DType:
    if type(dtype) is str and dtype == "float32":  # Reading it takes as long as a small draw.
        return FLOAT32
    try:
        found = as_dtype(dtype)
    except ConversionError as error:
        raise located(error, ("dtype",)) from None
    if found.name not in _FLOATS:
        raise NestError(f"at dtype: expected one of {', '.join(_FLOATS)}, found {found}")
    return found


def constant(host: HostArray, backend: Backend, key: Array) -> Array:
    """Give host values as an array that can meet the key."""
    if backend.is_host:
        return host
    array = backend.generator.constant(host, key)
    return place_with(move(host, backend), backend, key) if array is None else array


class Operand:
    """An argument that is a number or an array, such as a bound."""

    def __init__(self, value: Any, name: str, integers: bool = False) -> None:
        self.name, source = name, owner(type(value))
        self._native = None if source is None or source.is_host else value
        self.known: HostArray | None = None
        """Its values, unless they are traced."""
        try:
            if source is None or _has_values(value, source):
                self.known = host_values(value)
        except ConversionError as error:
            raise located(error, (name,)) from None
        if self.known is not None:
            dtype: DType | None = self.known.dtype
            self.shape: Shape = self.known.shape
        else:
            assert source is not None
            dtype, self.shape = source.numpy_dtype(value.dtype), source.generator.sizes(value)
        kind = None if dtype is None else category(dtype)
        if dtype is None or kind not in (("int",) if integers else ("int", "float")):
            found = type(value).__name__ if source is None else dtype or value.dtype
            found = "an integer beyond 64 bits" if type(value) is int else found
            expected = "integers" if integers else "real numbers"
            fix = "; pass its .value" if isinstance(value, Variable) else ""
            raise NestError(f"at {name}: expected {expected}, found {found}{fix}")
        self.dtype = dtype

    def require(self, least: float, most: float, expected: str) -> None:
        """Refuse known values outside these limits, and NaN."""
        if self.known is not None and self.known.size:
            known = self.known
            for extreme in (
                (known.min().item(), known.max().item()) if known.ndim else [known.item()]
            ):
                if not least <= extreme <= most:
                    raise NestError(f"at {self.name}: expected {expected}, found {extreme}")

    def require_fit(self, shape: Shape) -> None:
        """Refuse a shape that would stretch the draw, and so repeat its values."""
        if len(self.shape) > len(shape) or any(
            type(own) is int and type(size) is int and own not in (1, size)
            for own, size in zip(self.shape[::-1], shape[::-1])
        ):
            raise NestError(
                f"at {self.name}: expected a shape that broadcasts to {_format(shape)}, found "
                f"{_format(self.shape)}; pass the shape of the whole result"
            )

    def array(self, dtype: DType, backend: Backend, key: Array) -> Array:
        """Give it in a dtype, beside the key. It keeps its gradient, and its integers wrap."""
        if self._native is None:
            assert self.known is not None
            with np.errstate(over="ignore"):
                return constant(self.known.astype(dtype), backend, key)
        array = backend.xp.astype(self._native, backend.native_dtype(dtype), copy=False)
        return place_with(array, backend, key) if backend.is_committed(key) else array


def _has_values(array: Array, backend: Backend) -> bool:
    if backend.is_host:
        return True
    # Inside a transform, a framework may record the reading of an array that isn't traced.
    return running_backend() is None and str(place_of(array, backend)).startswith(("cpu", "gpu"))

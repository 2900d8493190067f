"""Chooses between two nests, item by item."""

from typing import Any

import numpy as np

from polyarray._errors import ConversionError, NestError
from polyarray._tree import Static, container_kind, engine, paths
from polyarray.backend import (
    Array,
    Backend,
    DType,
    cast,
    common_backend,
    dtype_of,
    framework,
    get_backend,
    host_backend,
    host_values,
    move,
    numeric_owner,
    owner,
    place_with,
    promote,
)
from polyarray.nest._filling import fill_value
from polyarray.nest._indexing import each
from polyarray.nest._places import leaves_like
from polyarray.nest._putting import check_both_none, shapes_agree
from polyarray.nest._sharing import opened

_NUMBERS = {bool: "bool", int: "int32", float: "float32", complex: "complex64"}
"""What two Python numbers become, narrowest first."""


def where(condition: Any, a: Any, b: Any) -> Any:
    """Give a nest with the items of `a` where `condition` is true, and those of `b` elsewhere.

    Args:
        condition: Bools, whose shape is that of the leading axes of every leaf.
        a: A nest. A Python number, for a leaf or for the whole nest, takes the other's dtype.
        b: A nest like `a`, or a number.

    >>> nest.where([True, False], 0, {"h": np.ones((2, 3), np.int8)})
    {'h': array([[0, 0, 0],
           [1, 1, 1]], dtype=int8)}
    """
    a, b = _as_number(a, b), _as_number(b, a)
    firsts, node = opened(b if _is_number(a) else a)
    if _is_number(a):
        firsts, seconds = _spread(a, firsts), firsts
    else:
        seconds = _spread(b, firsts) if _is_number(b) else leaves_like(node, b, "a", "b")
    backend = common_backend(
        [condition, *firsts, *seconds],
        lambda i: [("condition",), *[(x, *path) for x in "ab" for path in paths(node)]][i],
    )
    backend = backend or get_backend()
    mask = move(condition if owner(type(condition)) else _as_host_array(condition), backend)
    if mask.dtype != backend.xp.bool:
        raise NestError(
            f"the condition must be bools, found {mask.dtype}; compare it, as in done != 0"
        )
    if _is_number(a) and _is_number(b):
        x, y = _as_arrays(a, b, backend)
        return backend.xp.where(mask, place_with(x, backend, mask), place_with(y, backend, mask))
    return engine().unflatten(
        node, each(node, firsts, lambda x, y: _choose(mask, x, y, backend), seconds)
    )


def _is_number(value: Any) -> bool:
    return type(value) in _NUMBERS


def _as_number(value: Any, other: Any) -> Any:
    """Beside a container, a NumPy scalar can only mean what a Python number does."""
    is_scalar = isinstance(value, (np.generic, np.ndarray)) and not value.ndim
    return value.item() if is_scalar and container_kind(type(other)) else value


def _spread(number: Any, leaves: list[Any]) -> list[Any]:
    """Give the number for each leaf that is data, and any other leaf as it is."""
    return [number if owner(type(leaf)) or _is_number(leaf) else leaf for leaf in leaves]


def _as_host_array(value: Any) -> Array:
    return host_values(value)


def _choose(mask: Array, x: Any, y: Any, backend: Backend) -> Any:
    if x is None or y is None:
        check_both_none(x, y)
        return None
    if not any(owner(type(leaf)) or _is_number(leaf) for leaf in (x, y)):
        if x is not y and Static(x) != Static(y):
            raise NestError(f"can't choose between two values of {type(x).__name__} that differ")
        return x
    if any(owner(type(leaf)) and not numeric_owner(leaf) for leaf in (x, y)):
        mask, backend = host_values(mask), host_backend()
        x, y = _as_text(x, y)
    else:
        x, y = _as_arrays(x, y, backend)
    lead, *shapes = [backend.shape(array) for array in (mask, x, y)]
    if lead is None or None in shapes:
        raise NestError("can't choose with an array of unknown rank")
    shape = shapes[0] or shapes[1] or ()
    if shapes[0] and shapes[1] and not shapes_agree(shapes[0], shapes[1]):
        raise NestError(f"a has shape {shapes[0]}, but b has shape {shapes[1]}")
    if not shapes_agree(lead, shape[: len(lead)]):
        raise NestError(f"the condition has shape {lead}, which {shape} doesn't start with")
    anchor = x if shapes[0] else y
    if backend.device_name(backend.device(anchor)) is not None:
        mask, x, y = [place_with(array, backend, anchor) for array in (mask, x, y)]
    return backend.xp.where(mask[(..., *[None] * (len(shape) - len(lead)))], x, y)


def _as_text(x: Any, y: Any) -> tuple[Array, Array]:
    x, y = host_values(x), host_values(y)
    if x.dtype.kind != y.dtype.kind and not (x.dtype.hasobject or y.dtype.hasobject):
        raise ConversionError(f"a is {x.dtype} and b is {y.dtype}")
    return x, y


def _as_arrays(x: Any, y: Any, backend: Backend) -> list[Array]:
    """Give both one dtype, in the backend. One that came from the host goes where the other is."""
    sources = [owner(type(leaf)) for leaf in (x, y)]
    if sources[0] is backend and sources[1] is backend and x.dtype == y.dtype:
        return [_unmasked(x, backend), _unmasked(y, backend)]
    dtypes = [dtype_of(leaf, source) for leaf, source in zip((x, y), sources) if source]
    if not dtypes:
        dtypes = [np.dtype([v for k, v in _NUMBERS.items() if k in (type(x), type(y))][-1])]
    dtype: DType = backend.narrow(promote(dtypes[0], dtypes[-1]))
    arrays = [
        backend.xp.asarray(fill_value(leaf, dtype), dtype=backend.native_dtype(dtype))
        if _is_number(leaf)
        else _unmasked(cast(leaf, dtype, backend), backend)
        for leaf in (x, y)
    ]
    if sources[0] is not backend and backend.device_name(backend.device(arrays[1])) is not None:
        arrays[0] = place_with(arrays[0], backend, arrays[1])
    return arrays


def _unmasked(array: Array, backend: Backend) -> Array:
    """NumPy's `where` would drop a masked array's mask."""
    return array if framework(backend) else _as_host_array(array)

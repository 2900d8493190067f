"""Lays the values of a space out as vectors, and reads them back."""

import math
from typing import Any

import numpy as np

from polyarray._errors import ConversionError, Path, format_path
from polyarray.backend import (
    Array,
    Backend,
    DType,
    HostArray,
    adopt,
    cast,
    category,
    common_backend,
    constant,
    dtype_limits,
    get_backend,
    is_inexact,
    known_values,
    move,
    owner,
    usable_shape,
)
from polyarray.schema import Field, format_array, read_arrays_space, shape_fits
from polyarray.spaces._values import (
    as_array,
    check_choices,
    misfit,
    parts_of,
    wrong_shape,
)
from polyarray.state import Variable, in_transform

_FLOAT32, _INT64 = np.dtype(np.float32), np.dtype(np.int64)


def flatten(space: Any, value: Any) -> Array:
    """Lay a value out as one float32 vector, in Gymnasium's order and with its one-hots.

    Args:
        space: The space of one value. Keys of the value that it lacks are left out.
        value: Arrays of any backend, or Python numbers. Leading batch axes are kept.

    >>> space = {"cell": gymnasium.spaces.Discrete(3), "fuel": gymnasium.spaces.Box(0, 1, (1,))}
    >>> pa.spaces.flatten(space, {"cell": np.array([2, 0]), "fuel": np.array([[0.5], [1.0]])})
    array([[0. , 0. , 1. , 0.5],
           [1. , 0. , 0. , 1. ]], dtype=float32)
    """
    found = _leaves(space, value, ())
    leaves = [leaf for _, _, leaf in found]
    backend = _backend(leaves, [path for path, _, _ in found])
    if not found:
        return adopt(np.zeros(0, _FLOAT32), backend)
    pieces, batches = zip(*[_piece(*entry) for entry in found])
    wanted = [size if type(size) is int else None for size in batches[0]]
    for (path, _, _), batch in zip(found[1:], batches[1:]):
        if not shape_fits(batch, wanted, {}):
            first = f"{list(batches[0])} at {format_path(found[0][0])}"
            raise misfit(path, f"the batch axes are {list(batch)} here, but {first}")
    beside = next((piece for piece in pieces if owner(type(piece)) is backend), None)
    if beside is None:
        return adopt(np.concatenate(pieces, axis=-1), backend)
    moved = [x if owner(type(x)) is backend else constant(x, backend, beside) for x in pieces]
    return backend.xp.concat(moved, axis=-1)


def _backend(leaves: list[Any], paths: list[Path]) -> Backend:
    return common_backend(leaves, paths.__getitem__) or in_transform.get() or get_backend()


def _leaves(space: Any, value: Any, path: Path) -> list[tuple[Path, Field, Any]]:
    found = read_arrays_space(space, path)
    if isinstance(found, Field):
        return [(path, found, value.value if isinstance(value, Variable) else value)]
    pairs = zip(found.parts.items(), parts_of(found, value, path))
    return [leaf for (step, own), part in pairs for leaf in _leaves(own, part, (*path, step))]


def _piece(path: Path, field: Field, leaf: Any) -> tuple[Array, tuple[Any, ...]]:
    """Flatten one leaf in its own backend, and give its batch axes."""
    array, backend, dtype = as_array(leaf, path)
    shape = backend.shape(array)
    rank = -1 if shape is None else len(shape) - len(field.shape)
    if shape is None or rank < 0 or not shape_fits(shape[rank:], field.shape, {}):
        raise wrong_shape(field, path, dtype, shape, batched=True)
    if field.kind == "choice":
        check_choices(field, known_values(array), dtype, path)
        if type(array) is np.ndarray and not field.shape:
            return _host_one_hots(field, array), shape
    rows = backend.xp.reshape(array, (*usable_shape(array, backend)[:rank], math.prod(field.shape)))
    if field.kind == "choice":
        return _one_hots(field, rows, backend), shape[:rank]
    try:
        return cast(rows, _FLOAT32, backend), shape[:rank]
    except ConversionError as error:
        raise misfit(path, str(error)) from None


def _choices(field: Field) -> tuple[HostArray, HostArray]:
    """Give the first choice of each element, and how many it has."""
    first = np.asarray(field.low, _INT64).ravel()
    return first, np.asarray(field.high, _INT64).ravel() - first + 1


def _one_hots(field: Field, rows: Array, backend: Backend) -> Array:
    """Compare each column's element with that column's choice. One out of range gives zeros."""
    xp, rows = backend.xp, _astype(rows, _INT64, backend)
    if field.shape:
        first, counts = _choices(field)
        elements = np.arange(len(counts)).repeat(counts)
        choices = np.arange(len(elements)) + (first + counts - counts.cumsum())[elements]
        rows = xp.take(rows, constant(elements, backend, rows), axis=rows.ndim - 1)
    else:
        choices = np.arange(int(field.low), int(field.high) + 1)
    return _astype(xp.equal(rows, constant(choices, backend, rows)), _FLOAT32, backend)


def _host_one_hots(field: Field, values: HostArray) -> HostArray:
    """Write just the ones of a Discrete, whose values have been checked."""
    low, width = int(field.low), int(field.high) - int(field.low) + 1
    hots = np.zeros(values.size * width, _FLOAT32)
    hots[np.arange(-low, hots.size - low, width) + values.ravel().astype(_INT64, copy=False)] = 1
    return hots.reshape(*values.shape, width)


def _astype(array: Array, dtype: DType, backend: Backend) -> Array:
    return backend.xp.astype(array, backend.native_dtype(backend.narrow(dtype)))


def unflatten(space: Any, vector: Any) -> Any:
    """Rebuild a value from the last axis of an array, as the inverse of `flatten`.

    Args:
        space: The space of one value. The result has its containers and dtypes.
        vector: An array of any backend. Of each one-hot the largest entry counts, and for a Box
            of integers the nearest one.

    >>> pa.spaces.unflatten(gymnasium.spaces.Discrete(3), np.array([[0, 0, 1], [0.9, 0.1, 0]]))
    array([2, 0])
    """
    array, backend, dtype = as_array(vector, ("vector",))
    if isinstance(vector, (list, tuple)):
        backend = _backend([], [])
        array = move(array, backend)
    shape, width = backend.shape(array), _width(space, ())
    if not shape or not shape_fits(shape[-1:], [width], {}):
        text = f"expected a last axis of {width}, found {format_array(dtype, shape, {})}"
        raise misfit(("vector",), text)
    if category(dtype) == "bool":
        array = _astype(array, _FLOAT32, backend)
    return _rebuild(space, (), array, 0, backend)[0]


def _width(space: Any, path: Path) -> int:
    found = read_arrays_space(space, path)
    if isinstance(found, Field):
        return _field_width(found)
    return sum(_width(part, (*path, step)) for step, part in found.parts.items())


def _field_width(field: Field) -> int:
    return int(_choices(field)[1].sum()) if field.kind == "choice" else math.prod(field.shape)


def _rebuild(
    space: Any, path: Path, vector: Array, start: int, backend: Backend
) -> tuple[Any, int]:
    """Give the value whose columns begin at `start`, and where they end."""
    found = read_arrays_space(space, path)
    if isinstance(found, Field):
        end = start + _field_width(found)
        read = _read_choices if found.kind == "choice" else _read_numbers
        return read(found, path, vector[..., start:end], backend), end
    parts = []
    for step, own in found.parts.items():
        part, start = _rebuild(own, (*path, step), vector, start, backend)
        parts.append(part)
    return found.rebuild(parts), start


def _read_numbers(field: Field, path: Path, columns: Array, backend: Backend) -> Array:
    xp, stored = backend.xp, backend.narrow(field.dtype)
    if not is_inexact(stored):
        if is_inexact(backend.numpy_dtype(columns.dtype)):
            columns = xp.round(columns)
        if (values := known_values(columns)) is not None:
            least, most = dtype_limits(stored)
            # Unlike `most`, the integer after it is exact as a float.
            is_lost = ~((values >= np.float64(least)) & (values < np.float64(most + 1)))
            if is_lost.any():
                index = np.unravel_index(is_lost.argmax(), values.shape)
                raise misfit(path, f"the value {values[index]} doesn't fit in {stored}", index[:-1])
    shaped = xp.reshape(columns, (*usable_shape(columns, backend)[:-1], *field.shape))
    return _astype(shaped, stored, backend)


def _read_choices(field: Field, path: Path, columns: Array, backend: Backend) -> Array:
    xp, (first, counts) = backend.xp, _choices(field)
    widest = int(counts.max(initial=1))
    if (counts != widest).any():
        # Short one-hots repeat their last entry, and of equal entries the first counts.
        places = np.minimum(np.arange(widest), counts[:, None] - 1)
        places = (places + (counts.cumsum() - counts)[:, None]).ravel()
        columns = xp.take(columns, constant(places, backend, columns), axis=columns.ndim - 1)
    batch = usable_shape(columns, backend)[:-1]
    hots = xp.reshape(columns, (*batch, *field.shape, widest))
    if (values := known_values(hots)) is not None:
        is_blank = ~values.any(-1) | (values != values).any(-1)
        if is_blank.any():
            index = np.unravel_index(is_blank.argmax(), is_blank.shape)
            found = "NaN" if values[index].any() else "only zeros"
            inner = map(int, index[len(batch) :])
            raise misfit((*path, *inner), f"expected a one-hot, found {found}", index[: len(batch)])
    chosen = _astype(xp.argmax(hots, axis=-1), _INT64, backend)
    if first.any():
        chosen = chosen + constant(first.reshape(field.shape), backend, chosen)
    return _astype(chosen, field.dtype, backend)

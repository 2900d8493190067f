"""Gives a value the form that an environment takes."""

from typing import Any

import numpy as np

from polyarray._errors import ConversionError, Path
from polyarray.backend import HostArray, cast as cast_array, host_backend, host_values, is_inexact
from polyarray.schema import Branch, Field, is_gymnasium_space, read_arrays_space, read_space
from polyarray.spaces._values import as_array, check_choices, misfit, parts_of, wrong_shape
from polyarray.state import convert


def cast(space: Any, value: Any) -> Any:
    """Give a value of any backend as `env.step` takes it: in NumPy, with the space's dtypes.

    Args:
        space: The space of the whole value. For a vector environment, that is its `action_space`.
        value: It must be within a discrete space, but a Box's bounds are left to the environment.

    >>> pa.spaces.cast(gymnasium.spaces.Discrete(4), torch.tensor(2, dtype=torch.int32))
    np.int64(2)
    """
    return _cast(space, value, ())


def _cast(space: Any, value: Any, path: Path) -> Any:
    found = read_space(space)
    if isinstance(found, Branch):
        parts = parts_of(found, value, path)
        for key in value if found.is_mapping else ():
            if key not in found.parts:
                raise misfit((*path, key), f"not in the space, which has {list(found.parts)}")
        pairs = zip(found.parts.items(), parts)
        return found.rebuild([_cast(own, part, (*path, step)) for (step, own), part in pairs])
    try:
        return _cast_other(space, value, path) if found is None else _cast_array(found, value, path)
    except ConversionError as error:
        raise misfit(path, str(error)) from None


def _cast_array(field: Field, leaf: Any, path: Path) -> Any:
    array, _, dtype = as_array(leaf, path)
    values = host_values(array)
    if values.shape != field.shape:
        raise wrong_shape(field, path, dtype, values.shape, batched=False)
    if field.kind != "box":
        check_choices(field, values, dtype, path)
    result = cast_array(values, field.dtype, host_backend(), copy=True)
    if field.low is not None and is_inexact(dtype) and dtype.itemsize < field.dtype.itemsize:
        _restore_bounds(field, values, result)
    return result[()] if field.kind == "choice" and not field.shape else result


def _restore_bounds(field: Field, values: HostArray, result: HostArray) -> None:
    """Keep a narrow float that is on a bound within it: float32's 0.1 is above float64's."""
    for bound, is_beyond in [(field.low, np.less), (field.high, np.greater)]:
        with np.errstate(over="ignore"):
            is_on_it = np.isfinite(values) & (values == bound.astype(values.dtype))
        np.copyto(result, bound, where=is_on_it & is_beyond(result, bound))


def _cast_other(space: Any, value: Any, path: Path) -> Any:
    """Leave text, graphs and the like as they are, apart from moving their arrays."""
    if not is_gymnasium_space(space):
        read_arrays_space(space, path)  # Raises.
    moved = convert(value, host_backend(), copy=True)
    if not space.contains(moved):
        raise misfit(path, f"expected a value of this {type(space).__name__} space, found another")
    return moved

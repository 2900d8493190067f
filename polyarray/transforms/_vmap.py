"""Maps a function over an axis of its arguments."""

from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import numpy as np

from polyarray._arguments import as_integer, check_axis
from polyarray._errors import BackendError, NestError, Path, format_path
from polyarray._tree import paths, roles, ties
from polyarray.backend import Array, cast, framework
from polyarray.nest import flatten_with_paths
from polyarray.transforms._binding import Binder, Call, float_sizes
from polyarray.transforms._flat import FlatCall
from polyarray.transforms._traces import once_for_all
from polyarray.transforms._transients import KEY
from polyarray.transforms._wrapping import options_of, standing_for

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def vmap(
    fn: Callable[_Arguments, _Result], in_axes: Any = 0, *, history: bool | None = None
) -> Callable[_Arguments, _Result]:
    """Make a function that applies `fn` along an axis, which comes first in every result.

    Args:
        fn: A pure function of one item.
        in_axes: The axis of every array, or a tuple with an entry for each positional argument.
            An entry is an axis, `None` for an argument that isn't mapped, or a nest of those.
            With a tuple, keyword arguments are mapped along axis 0.
        history: On torch, whether `backward()` flows through a call, as for `jit`.

    >>> pa.vmap(lambda w, x: w @ x, in_axes=(None, 0))(np.ones(2), np.eye(2) * 3)
    array([3., 3.])
    """
    bind, options = Binder(fn), options_of(history=history)
    is_uniform = not isinstance(in_axes, (tuple, list))
    entries = [((), in_axes)] if is_uniform else flatten_with_paths({"args": in_axes, "kwargs": 0})
    by_prefix = {
        path: None if axis is None else as_integer(axis, "an entry of in_axes")
        for path, axis in [*entries, ((KEY,), None)]
    }

    @standing_for(fn)
    def mapped(*args: Any, **kwargs: Any) -> Any:
        if not is_uniform and len(in_axes) != len(args):
            raise NestError(
                f"in_axes has {len(in_axes)} entries for {len(args)} positional arguments"
            )
        call = bind(args, kwargs)
        axes = _axes(call, by_prefix)
        flat = FlatCall(fn, call.frame(), call.backend)
        seen = set()

        def row(arrays: list[Array]) -> list[Array]:
            outputs = flat(arrays)
            seen.add(flat.output.key())  # A backend that loops calls this for each row.
            if len(seen) > 1:
                raise BackendError("the rows' results differ in more than their arrays' values")
            return outputs

        body = once_for_all(row, call.table, call.backend) if framework(call.backend) else row
        outputs = call.backend.vmap(
            body, _as_for_one_object(call, axes), axes, flat.options(options)
        )
        return flat.output.fill(outputs)

    return mapped


def _axis_at(path: Path, by_prefix: dict[Path, int | None]) -> int | None:
    for length in range(len(path), -1, -1):
        if path[:length] in by_prefix:
            return by_prefix[path[:length]]
    raise NestError(f"at {format_path(path)}: in_axes gives no axis for this array")


def _as_for_one_object(call: Call, axes: list[int | None]) -> list[Array]:
    """Give the floats of stacked Objects the width that those of one Object would get."""
    backend, arrays = call.backend, list(call.arrays)
    stacked = [
        index
        for index, (array, axis) in enumerate(zip(arrays, axes))
        if axis is not None and backend.numpy_dtype(array.dtype) == np.dtype(np.float64)
        if len(backend.shape(array) or ()) == 1
    ]
    around = roles(call.node) if stacked else []
    stacked = [index for index in stacked if around[call.layout.places[index]] == "object"]
    if stacked and float_sizes([x for i, x in enumerate(arrays) if i not in stacked]) - {8}:
        for index in stacked:
            arrays[index] = cast(arrays[index], np.dtype(np.float32), backend)
    return arrays


def _axes(call: Call, by_prefix: dict[Path, int | None]) -> list[int | None]:
    """Give each array's axis, once the mapped axes are known to agree in size."""
    leaf_paths = paths(call.node)
    for path, first in ties(call.node).items():
        if _axis_at(path, by_prefix) != _axis_at(first, by_prefix):
            raise NestError(
                f"at {format_path(path)}: in_axes differs for the same Variable at "
                f"{format_path(first)}"
            )
    axes: list[int | None] = []
    sizes: dict[int, Path] = {}
    for place, array in zip(call.layout.places, call.arrays):
        path = leaf_paths[place]
        axis, shape = _axis_at(path, by_prefix), call.backend.shape(array)
        if axis is not None and shape is not None:
            axis = check_axis(axis, len(shape), path)
            if isinstance(shape[axis], int):
                sizes.setdefault(shape[axis], path)
        axes.append(axis)
    if len(sizes) > 1:
        found = " and ".join(f"{size} at {format_path(path)}" for size, path in sizes.items())
        raise NestError(f"the mapped axes differ in size: {found}")
    if all(axis is None for axis in axes):
        raise NestError("vmap needs at least one array with an axis to map over")
    return axes

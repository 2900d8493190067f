"""Stacks episodes of unequal length."""

import contextlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from polyarray._arguments import as_integer
from polyarray._errors import ConversionError, NestError, format_path, located
from polyarray._tree import Node, engine, paths
from polyarray.backend import (
    Array,
    Backend,
    BackendLike,
    adopt,
    aligned_empty,
    category,
    framework,
    get_backend,
    host_values,
    kernel,
    native_order,
    owner,
    place_with,
)
from polyarray.nest._batching import as_list, backend_for, columns_of
from polyarray.nest._filling import fill_value, full_on_host
from polyarray.nest._joiner import Joiner
from polyarray.nest._places import is_list_of_numbers
from polyarray.nest._sharing import opened

_STACK_FIRST = "join an episode's steps with nest.stack first"


def stack_padded(
    nests: Iterable[Any], *, length: int | None = None, fill: Any = 0, backend: BackendLike = None
) -> tuple[Any, Any]:
    """Stack episodes whose first axis differs, and give the batch and a mask of its real steps.

    Args:
        nests: The episodes. All the arrays of one have the same length.
        length: The length to pad to, if not that of the longest. A longer episode is an error.
        fill: The value of the padding.
        backend: The backend of the result, if not that of the leaves.

    >>> nest.stack_padded([{"reward": np.array([1, 2])}, {"reward": np.array([3])}])
    ({'reward': array([[1, 2],
           [3, 0]])}, array([[ True,  True],
           [ True, False]]))
    """
    items = as_list(nests)
    first, node = opened(items[0])
    if not all(leaf is None or owner(type(leaf)) for leaf in first):
        items = list(map(_with_arrays, items))
        first, node = opened(items[0])
    if all(type(item) is list for item in items) and len(set(map(len, items))) > 1:
        raise NestError(f"the episodes are lists that differ in length; {_STACK_FIRST}")
    node, columns = columns_of(node, items)
    parts = [Joiner(column, node, place, 0, False) for place, column in enumerate(columns)]
    lengths = _lengths(node, parts)
    longest = max(lengths)
    length = longest if length is None else as_integer(length, "length")
    if longest > length:
        raise NestError(
            f"item {lengths.index(longest)} has {longest} steps, but length is {length}; "
            "raise length, or cut the episode with nest.take"
        )
    target = backend_for(node, parts, first, items) if backend is None else get_backend(backend)
    gaps, results = [length - size for size in lengths], []
    for part in parts:
        try:
            results.append(_padded(part, gaps, length, fill, target))
        except ConversionError as error:
            raise located(error, paths(node)[part.place]) from error.__cause__
    mask = adopt(np.arange(length) < np.asarray(lengths)[:, None], target)
    for result in results:
        if owner(type(result)) is target and target.device_name(target.device(result)):
            mask = place_with(mask, target, result)
            break
    return engine().unflatten(node, results), mask


def _with_arrays(episode: Any) -> Any:
    leaves, node = engine().flatten(episode, is_list_of_numbers)
    return engine().unflatten(node, [host_values(x) if type(x) is list else x for x in leaves])


def _lengths(node: Node, parts: list[Joiner]) -> list[int]:
    """Give the length of each episode, on which all its leaves must agree."""
    lengths, first = None, 0
    for part in parts:
        if part.column[0] is None and all(leaf is None for leaf in part.column):
            continue
        found = _first_sizes(node, part)
        if lengths is None:
            lengths, first = found, part.place
        elif found != lengths:
            item = next(i for i, size in enumerate(found) if size != lengths[i])
            here, there = [format_path(paths(node)[place]) for place in (part.place, first)]
            raise NestError(
                f"item {item} has {found[item]} steps at {here}, but {lengths[item]} at {there}"
            )
    if lengths is None:
        raise NestError("the episodes have no arrays to take a length from")
    return lengths


def _host_lengths(column: list[Any]) -> list[int] | None:
    with contextlib.suppress(TypeError):
        return list(map(len, column)) if set(map(type, column)) == {np.ndarray} else None
    return None


def _host_column(part: Joiner, source: Backend) -> Any:
    """Give numbers of one dtype in host memory, if NumPy pads them sooner."""
    column = part.column
    if not (engine().are_alike(column) and category(part.dtype(column[:1]))):
        return None
    return column if type(column[0]) is np.ndarray else kernel(source, "on_host")(column, False)


def _first_sizes(node: Node, part: Joiner) -> list[int]:
    if (lengths := _host_lengths(part.column)) is not None:
        return lengths
    part.refuse_gaps("")
    sizes = []
    for item, leaf in enumerate(part.column):
        source = owner(type(leaf))
        shape = source and source.shape(leaf)
        if not shape or not isinstance(shape[0], int):
            found = type(leaf).__name__ if source is None else f"shape {shape}"
            raise NestError(
                f"at {format_path(paths(node)[part.place])}: expected item {item} to have an array "
                f"of a known length, found {found}; {_STACK_FIRST}"
            )
        sizes.append(shape[0])
    return sizes


def _padded(part: Joiner, gaps: list[int], length: int, fill: Any, target: Backend) -> Any:
    """Join each episode and its padding end to end, then fold that into a row for each episode."""
    column = part.column
    source = owner(type(column[0]))
    if source is None:
        return None
    if (hosts := _host_column(part, source)) is not None:
        result = adopt(_on_host(part, list(hosts), gaps, length, fill), target)
        return place_with(result, target, column[0]) if source is target else result
    part.check_shapes()
    dtype, row = part.dtype(column), (source.shape(column[0]) or ())[1:]
    if None in row:
        raise ConversionError(f"can't pad rows of the unknown shape {row}")
    if not framework(source):
        is_blank = category(dtype) is None and type(fill) is int and fill == 0
        value = np.zeros((), dtype)[()] if is_blank else fill_value(fill, dtype)
        filler = full_on_host((max(gaps), *row), dtype, value)
    else:
        dtype = source.narrow(dtype)
        filler = source.xp.full(
            (max(gaps), *row), fill_value(fill, dtype), dtype=source.native_dtype(dtype)
        )
        filler = place_with(filler, source, column[0])
    joined = Joiner(_pieces(column, filler, gaps), part.node, part.place, 0, False).join(
        target, False
    )
    shape = (len(column), length, *row)
    return (
        joined.reshape(shape)
        if isinstance(joined, np.ndarray)
        else target.xp.reshape(joined, shape)
    )


def _pieces(column: list[Array], filler: Array, gaps: list[int]) -> list[Array]:
    pieces = column * 2
    pieces[::2], pieces[1::2] = column, [filler[:gap, ...] for gap in gaps]
    return pieces


def _on_host(part: Joiner, hosts: list[Array], gaps: list[int], length: int, fill: Any) -> Array:
    dtype, row = native_order(hosts[0].dtype), hosts[0].shape[1:]
    filler = full_on_host((max(gaps), *row), dtype, fill_value(fill, dtype))
    result = aligned_empty((len(hosts) * length, *row), dtype)
    try:
        np.concatenate(_pieces(hosts, filler, gaps), out=result)
    except ValueError:
        part.check_shapes()
        raise
    return result.reshape(len(hosts), length, *row)

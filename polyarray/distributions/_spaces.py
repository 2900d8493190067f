"""Turns a network's output into a distribution over an environment's actions."""

import math
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

import polyarray as pa
from polyarray import nest, ops
from polyarray._inputs import arrays, cast, differ, format_path, is_float, shown, sizes
from polyarray.backend import Array
from polyarray.distributions._base import Distribution, Elementwise, check_fit, floats, kl
from polyarray.distributions._continuous import Normal, PartlyBounded, TanhNormal
from polyarray.distributions._discrete import Bernoulli, Categorical
from polyarray.distributions._joint import Joint

_Path = tuple[Any, ...]

_LEAST_SCALE = 1e-4
_MOST_CHOICES = 2**24


class InSpace(Elementwise):
    """Makes one value of several elements, counted from `start` and in a space's dtype."""

    elements: Distribution
    dtype: str

    def __init__(self, elements: Distribution, start: Any, dtype: str, event_dims: int) -> None:
        self.start = np.asarray(start).tolist()  # As a leaf, it would gain an axis in a stack.

    def _outward(self, value: Array) -> Array:
        xp, value, start = arrays(value=value, start=self.start)
        is_kept = self.dtype == "int64"  # Not every backend has it, and int32 lies in its spaces.
        value = value + cast(xp, start, value.dtype)
        if is_kept:
            return value
        backend = pa.backend_of(value)
        return xp.astype(value, backend.native_dtype(backend.narrow(np.dtype(self.dtype))))

    def sample(self, key: Array, shape: Any = ()) -> Array:
        return self._outward(self.elements.sample(key, shape))

    def sample_and_log_prob(self, key: Array, shape: Any = ()) -> tuple[Array, Array]:
        value, log_prob = self.elements.sample_and_log_prob(key, shape)
        return self._outward(value), self._total(pa.array_namespace(log_prob), log_prob)

    def log_prob(self, value: Any) -> Array:
        xp, value, start = arrays(value=value, start=self.start)
        check_fit("value", value.shape, start.shape, self.event_dims)
        if value.dtype != xp.int64:
            value = floats(value)[1] if is_float(xp, value) else cast(xp, value, xp.int32)
        found = self.elements.log_prob(value - cast(xp, start, value.dtype))
        return self._total(pa.array_namespace(found), found)

    def mode(self) -> Array:
        return self._outward(self.elements.mode())

    def entropy(self) -> Array:
        return self._total(pa.array_namespace(self), self.elements.entropy())

    def _kl(self, other: Self) -> Array:
        if other.start != self.start:
            raise pa.NestError("at q: expected a distribution over the space of p, found another")
        return self._total(pa.array_namespace(self, other), kl(self.elements, other.elements))


def size(space: Any) -> int:
    """Give the width of the output that `for_space` takes.

    >>> distributions.size([gymnasium.spaces.Discrete(3), gymnasium.spaces.Box(0, 1)])
    5
    """
    return sum(_width(path, field) for path, field in nest.flatten_with_paths(_fields(space)))


def for_space(space: Any, vector: Array, *, mask: Any = None) -> Any:
    """Read the last axis of a network's output as a distribution whose samples lie in a space.

    Args:
        space: Anything that `pa.from_space` takes, or the schema of one value.
        vector: `[*batch, size(space)]`.
        mask: A nest like the space, true for each choice that is allowed. It leaves out, or has
            `None` for, the parts that have no mask.

    >>> space = {"gear": gymnasium.spaces.Discrete(3), "pedal": gymnasium.spaces.Box(0, 1)}
    >>> policy = distributions.for_space(space, np.zeros(5, np.float32), mask={"gear": [0, 0, 1]})
    >>> policy.mode()
    {'gear': np.int32(2), 'pedal': array([0.5], dtype=float32)}
    """
    fields, vector = _fields(space), floats(vector=vector)[1]
    found = nest.flatten_with_paths(fields)
    widths = [_width(path, field) for path, field in found]
    if differ(vector.shape[-1:], [sum(widths)]):
        raise pa.NestError(
            f"at vector: expected a last axis of size(space), which is {sum(widths)}, "
            f"found shape {shown(vector.shape)}"
        )
    masks, parts, start = _masks(fields, mask, ()), [], 0
    for (path, field), width in zip(found, widths):
        try:
            parts.append(_part(field, vector[..., start : start + width], masks.get(path)))
        except pa.NestError as error:
            raise pa.NestError(f"in part {format_path(path)}: " * bool(path) + str(error)) from None
        start += width
    whole = nest.pack_sequence_as(fields, parts)
    return whole if isinstance(whole, Distribution) else Joint(whole)


def _fields(space: Any) -> Any:
    """Give a nest with the schema of each array."""
    is_schema = all(isinstance(leaf, pa.Schema) for leaf in nest.leaves(space))
    return pa.NestSchema([space if is_schema else pa.from_space(space)]).tree[0]


def _masks(fields: Any, mask: Any, path: _Path) -> dict[_Path, Any]:
    if mask is None or isinstance(fields, pa.Schema):
        return {path: mask}
    is_mapping = isinstance(fields, Mapping)
    steps = list(fields if is_mapping else range(len(fields)))
    if isinstance(mask, Mapping):
        given = dict(mask) if is_mapping else None
    else:
        is_row = isinstance(mask, (tuple, list)) and not is_mapping and len(mask) == len(steps)
        given = dict(enumerate(mask)) if is_row else None
    if given is None or not given.keys() <= set(steps):
        raise pa.NestError(
            f"at {format_path(('mask', *path))}: expected a nest like the space, with the parts "
            f"{steps}, found {type(mask).__name__ if given is None else list(given)}"
        )
    names = dict(zip(steps, getattr(fields, "_fields", steps)))
    below = [_masks(fields[step], part, (*path, names[step])) for step, part in given.items()]
    return {place: part for found in below for place, part in found.items()}


def _bounds(field: Any) -> list[Any]:
    ends = (field.minimum, -math.inf), (field.maximum, math.inf)
    if field.dtype == bool:
        ends = (None, 0), (None, 1)
    return [
        np.broadcast_to(np.asarray(open if end is None else end, np.float64), field.shape)
        for end, open in ends
    ]


def _is_binary(field: Any) -> bool:
    low, high = _bounds(field)
    is_small = field.dtype == bool or (field.dtype == np.int8 and field.shape)
    return bool(is_small and (low == 0).all() and (high == 1).all())


def _width(path: _Path, field: Any) -> int:
    if not all(type(size) is int for size in field.shape):
        raise pa.SchemaError(f"at {format_path(path)}: expected known sizes, found {field}")
    low, high = _bounds(field)
    if "float" in field.dtype.name:
        if not (low < high).all():
            raise pa.SchemaError(
                f"at {format_path(path)}: expected each low to be below its high, found {field}; "
                "leave what is constant out of the space"
            )
        return 2 * math.prod(field.shape)
    total = (high - low + 1).sum()
    if not total <= _MOST_CHOICES or max(-low.min(initial=0), high.max(initial=0)) >= 2**31:
        raise pa.SchemaError(
            f"at {format_path(path)}: expected at most {_MOST_CHOICES} choices, each within 32 "
            f"bits, found {field}; give the space tighter bounds, or a floating dtype"
        )
    return math.prod(field.shape) if _is_binary(field) else int(total)


def _part(field: Any, columns: Array, mask: Any) -> Distribution:
    is_choice = "float" not in field.dtype.name and not _is_binary(field)
    if is_choice:
        return _choices(field, columns, mask)
    if mask is not None:
        raise pa.NestError(f"at mask: expected None, since only choices have a mask, for {field}")
    xp, rank, shape = (
        pa.array_namespace(columns),
        len(field.shape),
        (*sizes(columns)[:-1], *field.shape),
    )
    if _is_binary(field):
        elements = Bernoulli(xp.reshape(columns, shape))
        return InSpace(elements, np.zeros(field.shape, int), field.dtype.name, rank)
    half = columns.shape[-1] // 2
    loc, spread = [xp.reshape(x, shape) for x in (columns[..., :half], columns[..., half:])]
    scale = ops.softplus(spread) + _LEAST_SCALE
    low, high = _inward(field, np.float64 if columns.dtype == xp.float64 else np.float32)
    if np.isinf([low, high]).all():
        found: Distribution = Normal(loc, scale, event_dims=rank)
    else:
        kind = TanhNormal if np.isfinite([low, high]).all() else PartlyBounded
        found = kind(loc, scale, low=low, high=high, event_dims=rank)
    is_narrower = field.dtype.itemsize < (8 if columns.dtype == xp.float64 else 4)
    return InSpace(found, 0, field.dtype.name, 0) if is_narrower else found


def _inward(field: Any, dtype: type) -> tuple[Any, Any]:
    """Round bounds so that they stay in the space. The largest float is a way to write none."""
    low, high = [
        np.where(abs(x) >= np.finfo("f").max, np.copysign(np.inf, x), x) for x in _bounds(field)
    ]
    a, b = low.astype(dtype), high.astype(dtype)
    return np.where(a < low, np.nextafter(a, b), a), np.where(b > high, np.nextafter(b, a), b)


def _choices(field: Any, columns: Array, mask: Any) -> Distribution:
    low, high = [x.astype(int) for x in _bounds(field)]
    if not field.shape:
        found = Categorical(columns, mask=mask)
        is_plain = low == 0 and field.dtype in (np.int32, np.int64)
        return found if is_plain else InSpace(found, low, field.dtype.name, 0)
    # Each element gets a row as long as the longest, whose end is masked.
    counts = (high - low + 1).reshape(-1, 1)
    steps = np.arange(counts.max(initial=1))
    places = (np.minimum(steps, counts - 1) + counts.cumsum().reshape(-1, 1) - counts).ravel()
    allowed = (steps < counts).reshape(*field.shape, -1)

    def rows(x: Array) -> Array:
        xp, x, index, _ = arrays(x=x, places=places, vector=columns)
        taken = xp.take(x, index, axis=len(x.shape) - 1)
        return xp.reshape(taken, (*sizes(x)[:-1], *allowed.shape))

    if mask is not None:
        if isinstance(mask, tuple):  # Gymnasium's form: a mask for each element.
            xp, *pieces = arrays(
                **{
                    f"mask[{i}]": x
                    for i, x in enumerate(nest.leaves(mask, is_leaf=lambda x: isinstance(x, list)))
                }
            )
            for piece, count in zip(pieces, counts):
                check_fit("mask", piece.shape[-1:], count.tolist(), 1)
            mask = xp.concat(pieces, axis=-1)
        xp, mask, allowed, _ = arrays(mask=mask, allowed=allowed, vector=columns)
        check_fit("mask", mask.shape, columns.shape, 1)
        allowed = xp.where(allowed, rows(mask), xp.zeros_like(rows(mask)))
    return InSpace(
        Categorical(rows(columns), mask=allowed), low, field.dtype.name, len(field.shape)
    )

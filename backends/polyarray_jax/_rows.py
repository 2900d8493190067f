"""How rows of an array are read and written."""

import collections
import contextlib
import functools
import weakref
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from polyarray.backend import Array, HostArray
from polyarray_jax._private import type_of
from polyarray_jax._transfers import sendable

_CHUNK = 32
"""Compiling takes more than linear time in the number of arrays, so a new length is cut up."""
_LARGE_ROW = 2**14
_LONGEST, _OFTEN = 512, 100

_lengths: collections.Counter[int] = collections.Counter()
_aliases: weakref.WeakValueDictionary[int, Array] = weakref.WeakValueDictionary()


class JaxRows:
    def put(self, array: Array, indices: Array, values: Array, add: bool) -> Array:
        return _put(array, indices, values, add)

    def full(self, value: Array, shape: tuple[int, ...]) -> Array:
        # XLA writes only to memory that it allocated itself.
        with jax.default_device(value.device):
            return jnp.broadcast_to(value, shape)

    def take(self, arrays: list[Array], indices: HostArray, axis: int) -> list[Array] | None:
        return list(_take(arrays, sendable(indices), axis)) if _are_together(arrays) else None

    def on_host(self, arrays: list[Array], stacking: bool) -> Any:
        # Any operation on the device is compiled again for each new length.
        if (stacking and _is_usual(arrays)) or not _are_on_host(arrays):
            return None
        first, types = arrays[0], list(map(type_of, arrays))
        if first.nbytes < _LARGE_ROW and types.count(types[0]) == len(types):
            # This reads them in a third of the time, unless the dtype has no buffer format.
            with contextlib.suppress(BufferError, TypeError):
                return np.ndarray((len(arrays), *first.shape), first.dtype, b"".join(arrays))
        return list(map(np.asarray, arrays))


def put_on(array: Array, device: Any) -> Array:
    """Do `device_put`, whose result may be a second name for the memory. Donation kills both."""
    moved = jax.device_put(array, device)
    has_memory = isinstance(array, jax.Array) and not isinstance(moved, jax.core.Tracer)
    if has_memory and array.sharding.device_set & moved.sharding.device_set:
        _aliases[id(array)], _aliases[id(moved)] = array, moved
    return moved


def _is_usual(arrays: list[Array]) -> bool:
    """Tell whether a length has come up so often that to compile for it saves time."""
    count = len(arrays)
    if count > _LONGEST:
        return False
    _lengths[count] += 1
    return _lengths[count] > _OFTEN and not getattr(arrays[0], "weak_type", False)


def _is_plain(array: Any) -> bool:
    return (
        isinstance(array, jax.Array)
        and not isinstance(array, jax.core.Tracer)
        and not getattr(array, "weak_type", False)
        and jax.dtypes.canonicalize_dtype(array.dtype, allow_extended_dtype=True) == array.dtype
    )


def take(x: Array, /, indices: Array, axis: Any = None, *more: Any, **options: Any) -> Array:
    """The elements of `x` at `indices` along an axis."""
    if _is_wide(indices) and -x.ndim <= (axis or 0) < x.ndim and not (more or options):
        indices = _bounded(indices, x.size if axis is None else x.shape[axis])
    return jnp.take(x, indices, axis, *more, **options)


def _is_wide(indices: Any) -> bool:
    return isinstance(indices, jax.Array) and indices.dtype == jnp.int64


def concat(arrays: Any, /, *, axis: int | None = 0) -> Array:
    """Join arrays along an existing axis, or flattened if `axis` is `None`."""
    return _join(arrays) if axis is None else jnp.concat(arrays, axis=axis)


def stack(arrays: Any, axis: int = 0, *more: Any, **options: Any) -> Array:
    """Join arrays of one shape along a new axis."""
    if more or options or type(arrays) not in (list, tuple) or type(axis) is not int:
        return jnp.stack(arrays, axis, *more, **options)
    if len(arrays) <= _CHUNK or _lengths[len(arrays)] > _OFTEN:
        return _stack(arrays, axis)
    chunks = [_stack(arrays[i : i + _CHUNK], axis) for i in range(0, len(arrays), _CHUNK)]
    if len({chunk.dtype for chunk in chunks}) > 1:  # One has been promoted to too narrow a dtype.
        return _stack(arrays, axis)
    return jnp.concatenate(chunks, axis)


def _are_together(arrays: list[Array]) -> bool:
    """Tell whether arrays have values, and all lie whole on one device."""
    if any(issubclass(cls, jax.core.Tracer) for cls in set(map(type, arrays))):
        return False
    shardings = [array.sharding for array in arrays]
    is_whole = isinstance(arrays[0].device, jax.Device)
    return is_whole and shardings.count(shardings[0]) == len(shardings)


def _are_on_host(arrays: list[Array]) -> bool:
    has_numbers = isinstance(arrays[0].dtype, np.dtype)
    return has_numbers and _are_together(arrays) and arrays[0].device.platform == "cpu"


def _writable_into(array: Array, value: Any) -> Any:
    """A value that is committed to another device would draw the whole array there."""
    if type(value) is np.ndarray or isinstance(value, jax.core.Tracer) or not value.committed:
        return value
    is_there = not isinstance(array, jax.core.Tracer) and value.sharding == array.sharding
    return value if is_there else np.asarray(value)


def _bounded(indices: Array, size: Any) -> Array:
    """JAX cuts an index down to 32 bits before it looks at the range."""
    if indices.dtype.itemsize <= 4:
        return indices
    return jnp.where((-size <= indices) & (indices < size), indices, size)


@functools.partial(jax.jit, static_argnums=3)
def _put(array: Array, indices: Array, values: Array, add: bool) -> Array:
    if add and array.dtype in (jnp.float16, jnp.bfloat16):  # Or each term would be rounded.
        wide = [x.astype(jnp.float32) for x in (array, values)]
        return _put(wide[0], indices, wide[1], add).astype(array.dtype)
    rows, sharding = array.at[_bounded(indices, array.shape[0])], jax.typeof(array).sharding
    explicit = {"out_sharding": sharding} if any(sharding.spec) else {}
    return (rows.add if add else rows.set)(values, mode="drop", **explicit)


@functools.partial(jax.jit, donate_argnums=0)
def _write(arrays: list[Array], indices: Array, values: list[Array]) -> list[Array]:
    return [_put(array, indices, value, False) for array, value in zip(arrays, values)]


@functools.partial(jax.jit, static_argnums=2)
def _take(arrays: list[Array], indices: Array, axis: int) -> list[Array]:
    return [jnp.take(array, indices, axis, mode="clip") for array in arrays]


_stack = jax.jit(jnp.stack, static_argnums=1)
_unstack = jax.jit(jnp.unstack)


def write(arrays: list[Array], values: list[Any], indices: HostArray) -> list[Array]:
    if _aliases:
        arrays = [jnp.copy(x) if id(x) in _aliases else x for x in arrays]
    indices, values = sendable((indices, list(map(_writable_into, arrays, values))))
    if _are_together(arrays):
        return list(_write(arrays, indices, values))
    return [_write([array], indices, [value])[0] for array, value in zip(arrays, values)]


def unstack(array: Array, /, *, axis: int = 0) -> tuple[Array, ...]:
    """Split an array along an axis. On the host, a new length is not compiled."""
    if not (_is_plain(array) and array.ndim and array.size and _are_on_host([array])):
        return tuple(jnp.unstack(array, axis=axis))
    rows = np.moveaxis(np.asarray(array), axis, 0)
    device = array.device if array.committed else None
    with jax.default_device(array.device):
        if rows[0].nbytes >= _LARGE_ROW:
            return tuple(jax.device_put([row.copy() for row in rows], device))
        starts = range(0, len(rows), _CHUNK)
        chunks = [rows.take(range(x, x + _CHUNK), axis=0, mode="clip") for x in starts]
        items = [x for chunk in jax.device_put(chunks, device) for x in _unstack(chunk)]
    return tuple(items[: len(rows)])


_join = jax.jit(functools.partial(jnp.concat, axis=None))

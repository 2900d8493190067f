"""Arithmetic on whole nests of parameters or gradients."""

import functools
import math
from typing import Any, TypeVar

import numpy as np

import polyarray as pa
from polyarray import nest
from polyarray._inputs import (
    cast,
    format_path,
    is_array,
    is_complex,
    is_float,
    number,
    paired,
    shown,
    wide,
)
from polyarray.backend import Array

_Tree = TypeVar("_Tree")

# An eager call then checks each kind of nest once, and leaves no history to grow at every step.
compiled = functools.partial(pa.jit, fuse=False, history=False)


def _scalar(name: str, value: Any, most: float = math.inf) -> Array:
    """Give a number as an array, so that another value traces nothing again."""
    if not is_array(value) or isinstance(value, (np.ndarray, np.generic)):
        return np.float64(number(name, value, most=most))
    if len(value.shape):
        raise pa.NestError(f"at {name}: expected a scalar, found shape {shown(value.shape)}")
    return value


def clip_by_global_norm(grads: _Tree, max_norm: Any) -> tuple[_Tree, Array]:
    """Scale all gradients alike so that their joint norm is at most `max_norm`.

    It also gives the norm before that. If the norm is not finite, every gradient becomes NaN.

    >>> optim.clip_by_global_norm([np.float32([3]), np.float32([4])], 1.0)
    ([array([0.6], dtype=float32), array([0.8], dtype=float32)], np.float32(5.0))
    """
    clipped: tuple[_Tree, Array] = _clip(grads, _scalar("max_norm", max_norm))
    return clipped


@compiled
def _clip(grads: Any, limit: Array) -> tuple[Any, Array]:
    xp = pa.array_namespace(grads, limit)

    def counts(x: Any) -> bool:
        return isinstance(x, float) or (is_array(x) and (is_float(xp, x) or is_complex(x)))

    def widened(x: Any) -> Array:
        x = xp.asarray(x, dtype=xp.float32) if type(x) is float else x
        return x if is_complex(x) else wide(xp, x)

    found = [widened(x) for x in nest.leaves(grads) if counts(x)]
    sums = [xp.sum(xp.square(xp.abs(x) if is_complex(x) else x)) for x in found]
    dtype = xp.float64 if any(x.dtype == xp.float64 for x in sums) else xp.float32
    with np.errstate(all="ignore"):
        total = xp.sum(xp.stack([cast(xp, x, dtype) for x in sums or [xp.zeros(())]]))
        norm, limit = xp.sqrt(total), cast(xp, limit, dtype)
        is_over = norm > limit
        # The root is taken again so that zeros, where it has no slope, have a gradient.
        scale = xp.where(is_over, limit, 1.0) / xp.sqrt(xp.where(is_over, total, 1.0))
    scale = xp.where(xp.isfinite(norm), scale, math.nan)

    def scaled(x: Any) -> Any:
        if not counts(x) or (type(x) is float and not x):
            return x
        value = widened(x)
        return cast(xp, value * cast(xp, scale, value.dtype), getattr(x, "dtype", value.dtype))

    return nest.map(scaled, grads), norm


def polyak(target: _Tree, source: Any, tau: Any) -> _Tree:
    """Give a new target, `tau` of the way to `source`.

    Frozen leaves and statistics move too, and integers are taken from `source`. A 16-bit leaf
    becomes float32, since its own rounding would swallow a small `tau`.

    >>> optim.polyak({"w": np.float32([0, 4])}, {"w": np.float32([4, 0])}, 0.25)
    {'w': array([1., 3.], dtype=float32)}
    """
    moved: _Tree = _polyak(target, source, _scalar("tau", tau, 1))
    return moved


@compiled
def _polyak(target: Any, source: Any, tau: Array) -> Any:
    for tree in (target, source):
        pa.is_trainable(tree)  # Refuses the weights that are no leaves, which would be shared.
    xp, moved = pa.array_namespace(target, source, tau), []
    share = functools.cache(lambda dtype: (cast(xp, 1 - tau, dtype), cast(xp, tau, dtype)))
    news = paired(target, source, "target", "source")
    for (path, old), new in zip(nest.flatten_with_paths(target), news):
        old, new = [xp.asarray(x, dtype=xp.float32) if type(x) is float else x for x in (old, new)]
        if is_array(old) and not (is_array(new) and tuple(new.shape) == tuple(old.shape)):
            found = shown(new.shape) if is_array(new) else type(new).__name__
            raise pa.NestError(
                f"at {format_path(path)}: expected a source of shape {shown(old.shape)}, "
                f"found {found}"
            )
        if is_array(old) and (is_float(xp, old) or is_complex(old)):
            old = old if is_complex(old) else wide(xp, old)
            kept, taken = share(old.dtype)
            new = kept * old + taken * cast(xp, new, old.dtype)
        moved.append(new)
    return nest.pack_sequence_as(target, moved)

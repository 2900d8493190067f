"""The Array API namespace: array-api-compat's, but for those that differ from the others'."""

import types
from typing import Any

import array_api_compat.torch
import torch

from polyarray.backend import Array

_NARROW = (torch.int8, torch.int16, torch.int32, torch.uint8, torch.uint16, torch.uint32)


def take_along_axis(x: Array, indices: Array, /, *, axis: int = -1) -> Array:
    """The elements of `x` at `indices` along an axis; the other axes are broadcast and paired."""
    # torch's own takes only int64, and wraps an index that is out of range around.
    if x.ndim != indices.ndim:
        raise ValueError(f"x {x.shape} and indices {indices.shape} must have as many dimensions")
    size, axis = x.shape[axis], axis % x.ndim
    indices = indices.long() if indices.dtype in _NARROW else indices
    outer = torch.broadcast_shapes(
        *[(*y.shape[:axis], 1, *y.shape[axis + 1 :]) for y in (x, indices)]
    )
    x, indices = [y.expand(*outer[:axis], -1, *outer[axis + 1 :]) for y in (x, indices)]
    return torch.gather(x, axis, torch.where(indices < 0, indices + size, indices))


def sign(x: Array, /) -> Array:
    """The sign of each element, or for a complex one its direction. NaN stays NaN."""
    # array-api-compat's writes through a mask, which can't be mapped or traced.
    return torch.where(torch.isnan(x), x.detach(), torch.sgn(x))


def moveaxis(x: Array, /, source: Any, destination: Any) -> Array:
    """Move axes to new positions."""
    return torch.movedim(x, source, destination)  # Its alias `moveaxis` has no rule for vmap.


def unstack(x: Array, /, *, axis: int = 0) -> tuple[Array, ...]:
    """Split an array along an axis."""
    if x.ndim == 0:
        raise ValueError("unstack needs an array with at least one axis")
    return tuple(torch.unbind(x, axis))


def arange(start: Any, /, stop: Any = None, step: Any = 1, **options: Any) -> Array:
    """Evenly spaced values in `[start, stop)`. A bound may be a size that is left open."""
    if not any(isinstance(x, torch.SymInt) for x in (start, stop)):
        return array_api_compat.torch.arange(start, stop, step, **options)
    # array-api-compat's asks whether the range is empty, which an open size can't tell.
    start, stop = (0, start) if stop is None else (start, stop)
    stop = (torch.sym_max if step > 0 else torch.sym_min)(start, stop)
    return torch.arange(start, stop, step, **options)


# A copy, since other libraries use the original. It keeps the name by which they know it.
namespace = types.ModuleType(array_api_compat.torch.__name__)
vars(namespace).update(vars(array_api_compat.torch))
vars(namespace).update({x.__name__: x for x in (arange, moveaxis, sign, take_along_axis, unstack)})

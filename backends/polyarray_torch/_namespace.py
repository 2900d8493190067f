"""The Array API namespace: array-api-compat's, but for a function that differs from the others'."""

import types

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


# A copy, since other libraries use the original. It keeps the name by which they know it.
namespace = types.ModuleType(array_api_compat.torch.__name__)
vars(namespace).update(vars(array_api_compat.torch), take_along_axis=take_along_axis)

"""How rows of an array are read and written."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from polyarray.backend import Array, HostArray
from polyarray_torch import _blocks, _modes
from polyarray_torch._dtypes import SIGNED, from_host
from polyarray_torch._private import copy_each

_PLAIN = frozenset(_modes.PLAIN)
_HOST = _PLAIN | {np.ndarray}


class TorchRows:
    assign = staticmethod(_blocks.assign)
    stack = staticmethod(_blocks.stack)

    def put(self, array: Array, indices: Array, values: Array, add: bool) -> Array:
        if add and array.dtype in (torch.float16, torch.bfloat16):  # Each term would be rounded.
            return array.float().index_put((indices,), values.float(), add).to(array.dtype)
        return _signed(array).index_put((indices,), _signed(values), add).to(array.dtype)

    @staticmethod
    def lend(variables: list[Array], values: list[Any]) -> list[Any] | None:
        if not _is_eager() or {*map(type, variables)} != {torch.nn.Parameter}:
            return None
        try:  # NumPy writes a row in a tenth of the time.
            views = [x.numpy() if type(x) in _PLAIN else x for x in variables + values]
        except (TypeError, RuntimeError):  # One is on a device, has a gradient, or is a bfloat16.
            return None
        torch.autograd.graph.increment_version(variables)  # So a stale backward pass still fails.
        return views

    def split(self, vector: Array, shapes: Sequence[tuple[int, ...]]) -> list[Array]:
        pieces = vector.split_with_sizes([math.prod(shape) for shape in shapes])
        return [x if len(shape) == 1 else x.view(shape) for x, shape in zip(pieces, shapes)]

    def take(self, arrays: list[Array], indices: HostArray, axis: int) -> list[Array] | None:
        if indices.ndim != 1 or not _are_plain(arrays):
            return None
        if any(x.requires_grad and x.element_size() == 2 for x in arrays):  # `take` sums finely.
            return None
        chosen = torch.from_numpy(indices)
        try:
            return [torch.index_select(array, axis, chosen) for array in arrays]
        except RuntimeError:  # One is on a device, or lacks the kernel.
            return None


def _is_eager() -> bool:
    return not (torch.compiler.is_dynamo_compiling() or _modes.is_nested())


def _are_plain(arrays: list[Array]) -> bool:
    return _is_eager() and _PLAIN.issuperset(map(type, arrays))


def _signed(array: Array) -> Array:
    return array.to(SIGNED[array.dtype]) if array.dtype in SIGNED else array


def write(arrays: list[Array], values: list[Any], indices: Array) -> list[Array] | None:
    if type(indices) is not np.ndarray or not _are_plain(arrays):
        return None
    views = TorchRows.lend(arrays, values) if _HOST.issuperset(map(type, values)) else None
    if views is None:
        _write(arrays, torch.from_numpy(indices), values)
    else:
        for view, copy in zip(views, [value.copy() for value in views[len(arrays) :]]):
            view[indices] = copy
    return arrays


def _write(arrays: list[Array], indices: Array, values: list[Any]) -> None:
    with _blocks.writing(arrays):
        tensors = [from_host(x) if type(x) is np.ndarray else x for x in values]
        copies = [x.to(array.device, copy=True) for array, x in zip(arrays, tensors)]
        for array, copy in zip(arrays, copies):
            bits = SIGNED.get(array.dtype, array.dtype)
            array.view(bits).index_put_((indices.to(array.device),), copy.view(bits))


def assign(variables: list[Array], values: list[Array]) -> None:
    with _blocks.writing(variables):
        if _PLAIN.issuperset(map(type, variables)):
            copy_each(variables, values)
            return
        for variable, value in zip(variables, values):
            variable.copy_(_distributed_like(variable, value))


def _distributed_like(variable: Array, value: Array) -> Array:
    if not hasattr(variable, "device_mesh") or hasattr(value, "device_mesh"):
        return value
    from torch.distributed.tensor import distribute_tensor

    return distribute_tensor(value, variable.device_mesh, variable.placements)

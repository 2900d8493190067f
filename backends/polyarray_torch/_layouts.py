"""Tells quickly whether tensors can be copied straight into Parameters."""

from typing import Any

import torch

from polyarray.backend import Array
from polyarray_torch._modes import PLAIN

_MOST_KEPT = 8
_known: list[tuple[Any, list[int]]] = []
"""A guard for each recent list of tensors that passed. It compares them all in one call."""


def sizes_if_alike(variables: list[Array], values: list[Any]) -> list[int] | None:
    """Give each one's size in bytes, if each pair is two like blocks of host memory."""
    both = variables + values
    for guard, sizes in _known:
        if len(sizes) == len(both) and guard.check(*both):
            return sizes
    if not all(map(_are_alike, variables, values)):
        return None
    sizes = [tensor.nbytes for tensor in both]
    guard = torch._C._dynamo.guards.TensorGuards(
        *both,
        dynamic_dims_sizes=[list(tensor.shape) for tensor in both],
        dynamic_dims_strides=[list(tensor.stride()) for tensor in both],
    )
    _known[:] = [(guard, sizes), *_known][:_MOST_KEPT]
    return sizes


def _are_alike(variable: Array, value: Any) -> bool:
    return (
        type(variable) is torch.nn.Parameter
        and type(value) in PLAIN
        and not variable.is_inference()
        and all(map(_is_block, (variable, value)))
        and (variable.dtype, variable.shape) == (value.dtype, value.shape)
    )


def _is_block(tensor: Array) -> bool:
    is_dense = tensor.layout is torch.strided and not tensor.is_nested
    is_real = not torch._C._functorch.is_functorch_wrapped_tensor(tensor)
    return bool(is_dense and is_real and tensor.is_cpu and tensor.is_contiguous())


def overlap(blocks: list[Array], sizes: list[int]) -> bool:
    """Tell whether any two share a byte. Tensors with different storages may."""
    size_at, end = dict(zip(map(torch.Tensor.data_ptr, blocks), sizes)), 0
    for start in sorted(size_at):
        if start < end:
            return True
        end = start + size_at[start]
    return len(size_at) < len(blocks)

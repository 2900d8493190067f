"""Stacks and assigns small tensors by copying their bytes, which is quicker than calling torch."""

import functools
from typing import Any

import torch

from polyarray.backend import Array, copy_blocks
from polyarray_torch._modes import PLAIN, is_nested, is_readable
from polyarray_torch._private import copy_each, matcher

_PLAIN, _VARIABLE = frozenset(PLAIN), {torch.nn.Parameter}
_AT_ONCE = 32
_MOST_BYTES = 2**20


def stack(arrays: list[Array]) -> Array | None:
    first, count = arrays[0], len(arrays)
    if count < _AT_ONCE or not _is_unwatched(first) or first.layout is not torch.strided:
        return None
    if first.is_nested or first.nbytes * count >= _MOST_BYTES:
        return None
    are_bare = _test_for(first.dtype, first.shape, torch.is_inference_mode_enabled())
    for start in (*range(0, count - _AT_ONCE, _AT_ONCE), count - _AT_ONCE):
        if not are_bare(*arrays[start : start + _AT_ONCE]):
            return None
    result = first.new_empty((count, *first.shape))
    return result if copy_blocks(result, arrays) else None


@functools.lru_cache(256)
def _test_for(dtype: Any, shape: Any, is_inference: bool) -> Any:
    """Give a test that distinct tensors are like a new one, with no gradient or lazy negation."""
    return matcher([torch.empty(shape, dtype=dtype, device="cpu")] * _AT_ONCE)


def assign(variables: list[Array], values: list[Any]) -> bool:
    both = variables + values
    if {*map(type, variables)} != _VARIABLE or not _PLAIN.issuperset(map(type, values)):
        return False
    if not _is_unwatched(variables[0]):
        return False
    is_done = not any(map(torch.Tensor.is_neg, both)) and copy_blocks(variables, values)
    if is_done is None:
        with writing(variables):
            copy_each(variables, values)
    elif is_done:
        torch.autograd.graph.increment_version(variables)  # So a stale backward pass still fails.
    return is_done is not False


def writing(variables: list[Array]) -> Any:
    # A model that was made in inference mode can be written only in that mode.
    is_inference = any(map(torch.Tensor.is_inference, variables))
    return torch.inference_mode() if is_inference else torch.no_grad()


def _is_unwatched(array: Array) -> bool:
    return is_readable(array) and not is_nested()

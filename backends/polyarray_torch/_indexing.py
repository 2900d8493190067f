"""Lets a traced integer scalar be an index. torch's own indexing asks for its value."""

from typing import Any

import torch
from torch.overrides import TorchFunctionMode


class ScalarIndices(TorchFunctionMode):  # type: ignore[misc]
    def __torch_function__(self, fn: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if fn is torch.Tensor.__getitem__:
            array, index = args
            items = list(index) if isinstance(index, tuple) else [index]
            if any(map(_is_scalar, items)) and all(_is_scalar(x) or _is_basic(x) for x in items):
                # Each scalar leaves its axis whole at first, and then picks from it.
                array = array[tuple([slice(None) if _is_scalar(x) else x for x in items])]
                return _picked(array, items)
        return fn(*args, **(kwargs or {}))


def _is_scalar(item: Any) -> bool:
    return (
        isinstance(item, torch.Tensor)
        and not item.ndim
        and item.dtype in (torch.int32, torch.int64)
    )


def _is_basic(item: Any) -> bool:
    return item is None or item is Ellipsis or type(item) in (int, slice)


def _picked(array: Any, items: list[Any]) -> Any:
    kept = [item for item in items if type(item) is not int]
    axis, spanned = 0, array.ndim - len(kept) + 1
    for item in kept:
        if _is_scalar(item):
            array = array[(*[slice(None)] * axis, item[None])].squeeze(axis)
        else:
            axis += spanned if item is Ellipsis else 1
    return array

"""Has a tensor's operators give what `xp` gives, while one of our transforms runs."""

from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from polyarray.backend import Array, FlatFunction
from polyarray_torch._namespace import check_pair, mends, namespace


class Operators(TorchFunctionMode):  # type: ignore[misc]
    def __torch_function__(self, fn: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if fn in _RULES and not kwargs and len(args) == 2:
            return _RULES[fn](fn, *args)
        if fn in _UNCOUNTED:
            return _UNCOUNTED[fn](fn, *args, **(kwargs or {}))
        return fn(*args, **(kwargs or {}))


def mended(fn: FlatFunction) -> FlatFunction:
    def run(arrays: list[Array]) -> list[Array]:
        with Operators():
            return fn(arrays)

    return run


def _index(getitem: Any, array: Array, index: Any) -> Array:
    items = list(index) if isinstance(index, tuple) else [index]
    if any(map(_is_backwards, items)):
        array, items = _flipped(array, items)
        index = tuple(items)
    if not any(isinstance(item, (torch.Tensor, list)) for item in items):
        return getitem(array, index)
    # torch's own indexing asks a scalar for its value, which a traced one lacks.
    if any(map(_is_scalar, items)) and all(_is_scalar(x) or _is_basic(x) for x in items):
        # Each scalar leaves its axis whole at first, and then picks from it.
        array = array[tuple([slice(None) if _is_scalar(x) else x for x in items])]
        return _picked(array, items)
    return _gathered(array, index)


_gathered = mends.gathering(torch.Tensor.__getitem__)


def _is_backwards(item: Any) -> bool:
    return isinstance(item, slice) and isinstance(item.step, int) and item.step < 0


def _flipped(array: Array, items: list[Any]) -> tuple[Array, list[Any]]:
    """torch has no negative steps. Entry `i` of an axis is entry `~i` of the flipped one."""
    spans, forwards = list(map(_span, items)), list(items)
    for place, item in enumerate(items):
        if _is_backwards(item):
            is_late = any(x is Ellipsis for x in items[:place])
            array = array.flip(-sum(spans[place:]) if is_late else sum(spans[:place]))
            start, stop = [end if end is None else -1 - end for end in (item.start, item.stop)]
            forwards[place] = slice(start, stop, -item.step)
    return array, forwards


def _span(item: Any) -> int:
    """Count the axes that an item of an index uses up."""
    if item is None or item is Ellipsis or isinstance(item, bool):
        return 0
    return item.ndim if getattr(item, "dtype", None) in (torch.bool, bool) else 1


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


def _checked(fn: Any, x1: Any, x2: Any) -> Any:
    if isinstance(x2, int) or isinstance(x1, int):
        check_pair(x1, x2)
    return fn(x1, x2)


def _as(name: str, is_reflected: bool = False) -> Callable[..., Any]:
    def rule(fn: Any, x1: Any, x2: Any) -> Any:
        if not isinstance(x2, (torch.Tensor, int, float)):
            return fn(x1, x2)
        if isinstance(x2, torch.Tensor):  # The dtype stays that of the plain call.
            x1, x2 = [x.to(torch.result_type(x1, x2)) for x in (x1, x2)]
        return getattr(namespace, name)(*((x2, x1) if is_reflected else (x1, x2)))

    return rule


def _data(fn: Any, array: Array, *new: Array) -> Any:
    if array.requires_grad or (new and new[0].dtype != array.dtype):
        return fn(array, *new)
    if not new:
        return array.detach()
    array.set_(new[0].detach())
    return None


def _normalized(fn: Any, array: Array, *args: Any, **kwargs: Any) -> Array:
    named = [kwargs.pop(name, None) for name in ("running_mean", "running_var")[len(args) :]]
    statistics = [*args[:2], *named]
    is_training = kwargs.get("training") or kwargs.get("use_input_stats")
    # The kernels take no statistics with a gradient, which every tensor has in a loop's body.
    is_tracked = any(x is not None and x.requires_grad for x in statistics)
    if is_tracked and not is_training:
        return _by_statistics(array, *statistics, *args[2:], **kwargs)
    if not is_training or any(x is None for x in statistics):
        return fn(array, *statistics, *args[2:], **kwargs)
    statistics = [x.detach() for x in statistics] if is_tracked else statistics
    # Autograd keeps what the kernel is given, and would fail if a second call wrote to that.
    updated = [x.clone() for x in statistics]
    result = fn(array, *updated, *args[2:], **kwargs)
    for old, new in zip(statistics, updated):
        old.copy_(new)
    return result


def _by_statistics(
    array: Array, mean: Array, variance: Array, weight: Any, bias: Any, eps: float, **_: Any
) -> Array:
    spread = (slice(None), *[None] * (array.ndim - 2))
    result = (array - mean[spread]) * torch.rsqrt(variance + eps)[spread]
    result = result if weight is None else result * weight[spread]
    return (result if bias is None else result + bias[spread]).to(array.dtype)


_UNCOUNTED: dict[Any, Callable[..., Any]] = {
    **dict.fromkeys([torch.Tensor.data.__get__, torch.Tensor.data.__set__], _data),
    **dict.fromkeys(
        [torch.nn.functional.batch_norm, torch.nn.functional.instance_norm], _normalized
    ),
}
"""Ways to write to a model's statistics that torch's count of a tensor's writes would miss."""
_CHECKED = """add sub mul remainder lt le gt ge eq ne __eq__ __rsub__ __rmod__ __and__ __or__
__xor__""".split()  # noqa: SIM905
_RULES: dict[Any, Callable[..., Any]] = {
    **{getattr(torch.Tensor, name): _checked for name in _CHECKED},
    torch.Tensor.__getitem__: _index,
    torch.Tensor.__floordiv__: _as("floor_divide"),
    torch.Tensor.__rfloordiv__: _as("floor_divide", is_reflected=True),
    torch.Tensor.__pow__: _as("pow"),
}

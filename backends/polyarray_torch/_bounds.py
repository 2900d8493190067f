"""Moves the checks of indices and divisors out of compiled kernels.

A check that fails inside one of Inductor's parallel loops ends the process. So the graph gives
each kernel only safe values, and returns flags that say whether it had to change any.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.fx.experimental.proxy_tensor import make_fx

from polyarray import NestError
from polyarray.backend import Array
from polyarray_torch._dtypes import is_inexact
from polyarray_torch._private import inductor_decompositions, schema_of

_aten = torch.ops.aten
_BY_AXES = (_aten.index, _aten.index_put, _aten.index_put_)
_ALONG_AN_AXIS = (
    *(_aten.gather, _aten.index_select, _aten.scatter, _aten.scatter_),
    *(_aten.scatter_add, _aten.scatter_add_, _aten.scatter_reduce, _aten.scatter_reduce_),
    *(_aten.index_add, _aten.index_add_, _aten.index_copy, _aten.index_copy_),
    *(_aten.index_fill, _aten.index_fill_, _aten.index_reduce, _aten.index_reduce_),
)
_DIVISIONS = (_aten.div, _aten.floor_divide, _aten.remainder, _aten.fmod)

Check = tuple[type[Exception], str]


def _is_integral(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and not (is_inexact(value) or value.dtype is torch.bool)


class _Guard(torch.fx.Interpreter):  # type: ignore[misc]
    def __init__(self, module: Any) -> None:
        super().__init__(module)
        self.checks: list[Check] = []
        self.flags: list[Array] = []

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        op, args = getattr(target, "overloadpacket", None), list(args)
        if op in _BY_AXES:
            args[1] = list(self._by_axes(args[0], args[1]))
        elif op in _ALONG_AN_AXIS:
            size = args[0].shape[args[1]] if args[0].ndim else 1
            args[2] = self._index(args[2], size, op in (_aten.index_fill, _aten.index_fill_))
        elif op is _aten.embedding:
            args[1] = self._index(args[1], len(args[0]), False)
        elif op in _DIVISIONS and _is_integral(args[1]) and self._gives_integers(op, args, kwargs):
            self._require(args[1] != 0, _ZeroDivision, "an integer was divided by zero")
            args[1] = torch.where(args[1] != 0, args[1], 1)
        return super().call_function(target, tuple(args), kwargs)

    def _gives_integers(self, op: Any, args: list[Any], kwargs: Any) -> bool:
        is_rounded = op is not _aten.div or kwargs.get("rounding_mode") is not None
        return is_rounded and (_is_integral(args[0]) or isinstance(args[0], int))

    def _by_axes(self, array: Array, indices: list[Any]) -> Iterator[Any]:
        axis = 0
        for index in indices:
            is_mask = index is not None and index.dtype in (torch.bool, torch.uint8)
            yield index if index is None or is_mask else self._index(index, array.shape[axis], True)
            axis += index.ndim if is_mask else 1

    def _index(self, index: Array, size: int, wraps: bool) -> Array:
        safe = index.clamp(-size if wraps else 0, size - 1)
        self._require(
            safe == index, _OutOfRange, f"an index is out of range for an axis of size {size}"
        )
        return safe

    def _require(self, truths: Array, error: type[Exception], text: str) -> None:
        self.checks.append((error, f"{text}, in a compiled function"))
        self.flags.append(truths.all())


class _OutOfRange(NestError, IndexError, RuntimeError):
    """It is each of the errors that the plain call could raise."""


class _ZeroDivision(ZeroDivisionError, RuntimeError):
    pass


def guarded(module: Any, inputs: list[Array]) -> tuple[Any, list[Check]]:
    """Give a graph whose last output has a flag for each check, if there are any."""
    if not any(_is_integral(node.meta.get("val")) for node in module.graph.nodes):
        return module, []
    record = functools.partial(make_fx, tracing_mode="fake", _allow_non_fake_inputs=True)
    # Operations such as `take` and `nll_loss` come down to those that the guard knows.
    known = (*_BY_AXES, *_ALONG_AN_AXIS, _aten.embedding, *_DIVISIONS)
    table = {
        op: rule
        for op, rule in inductor_decompositions().items()
        if getattr(op, "overloadpacket", op) not in known and _takes_indices(op)
    }
    guard = _Guard(record(module, decomposition_table=table)(*inputs))

    def run(*arrays: Array) -> Any:
        outputs = list(guard.run(*arrays))
        return [*outputs, torch.stack([x.cpu() for x in guard.flags])] if guard.flags else outputs

    return record(run)(*inputs), guard.checks


def _takes_indices(op: Any) -> bool:
    arguments = schema_of(op).arguments if hasattr(op, "overloadpacket") else ()
    return any(argument.name in ("index", "indices", "target") for argument in arguments)


def _call(compiled: Callable[..., Any], checks: list[Check], *arguments: Any) -> list[Array]:
    *outputs, flags = compiled(*arguments)
    for passed, (error, text) in zip(flags.tolist(), checks):
        if not passed:
            raise error(text)
    return list(outputs)


def checking(compiled: Callable[..., Any], checks: list[Check]) -> Callable[..., Any]:
    """Give a function that raises for the flags of a guarded graph, and gives its other outputs."""
    return functools.partial(_call, compiled, checks) if checks else compiled

"""Makes a function one operation of autograd, with a gradient that the core computes."""

from collections.abc import Callable
from typing import Any

import torch

from polyarray import Backend, BackendError
from polyarray.backend import Array, FlatFunction
from polyarray_torch._autodiff import KeepsGradients, nested_vjp
from polyarray_torch._memory import without_writes
from polyarray_torch._modes import casting, casts, is_mapping, is_recording
from polyarray_torch._operands import draws
from polyarray_torch._private import DispatchMode
from polyarray_torch._syntax import Operators


class _Rule:
    """A class of its own, since torch.func takes a tuple apart."""

    def __init__(self, fn: FlatFunction, pull: Callable[..., list[Array]]) -> None:
        self.fn, self.pull = fn, pull
        self.casts = casts()


class _WithoutDraws(DispatchMode):  # type: ignore[misc]
    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if draws(op, args):
            raise BackendError(
                "the function draws from torch's own generator, so its second run, for the "
                "gradient, would differ; pass in a key and draw with polyarray.random"
            )
        return op(*args, **(kwargs or {}))


class _Custom(torch.autograd.Function):  # type: ignore[misc]
    generate_vmap_rule = True

    @staticmethod
    def forward(rule: _Rule, *arrays: Array) -> tuple[Array, ...]:
        # In a graph, a `detach` would say that no gradient is due.
        inputs = [x.view_as(x) if is_recording() else x.detach() for x in arrays]
        with _WithoutDraws(), Operators():  # torch.func sets the modes around this call aside.
            return tuple(without_writes(rule.fn, inputs))

    @staticmethod
    def setup_context(context: Any, inputs: tuple[Any, ...], output: Any) -> None:
        context.rule = inputs[0]
        context.save_for_backward(*inputs[1:])
        context.set_materialize_grads(False)

    @staticmethod
    def backward(context: Any, *cotangents: Array | None) -> tuple[Array | None, ...]:
        arrays, rule = list(context.saved_tensors), context.rule
        wanted = [index for index, is_due in enumerate(context.needs_input_grad[1:]) if is_due]
        if all(cotangent is None for cotangent in cotangents):
            return (None,) * (len(arrays) + 1)
        with casting(rule.casts):  # As in the forward pass, wherever `backward()` is called.
            found = dict(zip(wanted, rule.pull(arrays, list(cotangents), wanted, nested_vjp)))
        return None, *map(found.get, range(len(arrays)))


class TorchDerivatives(Backend):
    def custom_gradient(
        self, fn: FlatFunction, pull: Callable[..., list[Array]] | None, arrays: list[Array]
    ) -> list[Array]:
        if pull is None:
            return self._remat(fn, arrays)
        # A view shows a tensor to the body of an enclosing loop, which may have closed over it.
        return list(_Custom.apply(_Rule(fn, pull), *[x.view_as(x) for x in arrays]))

    def _remat(self, fn: FlatFunction, arrays: list[Array]) -> list[Array]:
        if not torch.is_grad_enabled() or _is_in_a_loop():
            return fn(arrays)

        def again(own: list[Array]) -> list[Array]:
            with KeepsGradients():
                return fn(own)

        def pull(own: list[Array], cotangents: Any, wanted: list[int], vjp: Any) -> list[Array]:
            return list(vjp(again, _after(own, cotangents), wanted)[1](cotangents))

        return self.custom_gradient(fn, pull, arrays)


def _after(arrays: list[Array], cotangents: list[Array | None]) -> list[Array]:
    """Make the arrays depend on a cotangent, or Inductor would fuse the two runs into the first."""
    first = next(cotangent for cotangent in cotangents if cotangent is not None)
    if (
        not is_recording()
        or is_mapping()
        or not isinstance(first.numel(), int)
        or not first.numel()
    ):
        return arrays
    never = first.detach()[(0,) * first.ndim].abs() < 0
    return [x.masked_fill(never, 0) if x.is_floating_point() else x for x in arrays]


def _is_in_a_loop() -> bool:
    """A recorded loop runs its body again anyway, and would be unrolled for a Function in it."""
    if not is_recording():
        return False
    from polyarray_torch._bodies import _innermost  # Imports SymPy, which is slow.

    return _innermost.get() is not None

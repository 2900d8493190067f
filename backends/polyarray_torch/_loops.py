"""Chooses between Python's loop and a recorded one."""

from typing import Any

import torch

from polyarray.backend import Array, FlatFunction, Loops
from polyarray_torch._memory import call_pure
from polyarray_torch._modes import is_mapping, is_recording


class TorchLoops(Loops):
    def scan(
        self, fn: FlatFunction, carry: list[Array], xs: list[Array], length: Any, reverse: bool
    ) -> list[Array] | None:
        if not is_recording():
            return None
        from polyarray_torch import _recorded  # Imports SymPy, which is slow.

        if xs:
            return _recorded.scan(fn, carry, xs, reverse)
        return _recorded.scan(lambda own: fn(own[:-1]), carry, [torch.empty((length, 0))], reverse)

    def cond(
        self, pred: Array, if_true: FlatFunction, if_false: FlatFunction, arrays: list[Array]
    ) -> list[Array] | None:
        if not (is_recording() or is_mapping()):
            return None
        from polyarray_torch import _recorded

        return _recorded.cond(pred, if_true, if_false, arrays)

    def while_loop(
        self, go_on: FlatFunction, step: FlatFunction, carry: list[Array]
    ) -> list[Array] | None:
        if not (is_recording() or is_mapping()):
            return None
        from polyarray_torch import _recorded

        return _recorded.while_loop(go_on, step, carry)

    def call(self, fn: FlatFunction, arrays: list[Array]) -> list[Array]:
        # Copies, so that a function that writes in place fails before it harms the caller's data.
        return [output.clone() for output in call_pure(fn, [array.clone() for array in arrays])]

    def seal(self, arrays: list[Array]) -> list[Array]:
        if is_recording() or not torch.is_grad_enabled():  # A recorded loop refuses by itself.
            return arrays
        return [_Sealed.apply(x, self.refusal) for x in arrays]

    def needed_a_value(self, error: Exception) -> bool:
        # Under vmap, the error has no type of its own.
        is_mapped = type(error) is RuntimeError and "data-dependent control flow" in str(error)
        return is_mapped or type(error).__name__ == "GuardOnDataDependentSymNode"


class _Sealed(torch.autograd.Function):  # type: ignore[misc]
    generate_vmap_rule = True

    @staticmethod
    def forward(array: Array, refusal: Any) -> Array:
        return array.clone()

    @staticmethod
    def setup_context(context: Any, inputs: Any, output: Array) -> None:
        context.refusal = inputs[1]
        context.set_materialize_grads(False)

    @staticmethod
    def backward(context: Any, cotangent: Array | None) -> tuple[None, None]:
        if cotangent is not None:
            raise context.refusal()
        return None, None

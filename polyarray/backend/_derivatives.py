"""What a backend may add to its `vjp`."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from polyarray.backend._interface import Array, Backend, FlatFunction


class Derivatives:
    """The core builds every derivative from `Backend.vjp` and these."""

    def stop(self, backend: Backend, array: Array) -> Array:
        """Give the values of a floating array, with no gradient and in no memory that can change.

        A backend that has a `vjp` must override it.
        """
        from polyarray.backend._interface import Backend

        if type(backend).vjp is not Backend.vjp:
            raise backend._lacks("stop_gradient")
        return backend.to_device(array, None, True) if backend.mutable else array

    def gradient(
        self, backend: Backend, fn: FlatFunction, arrays: list[Array], wanted: list[int]
    ) -> tuple[list[Array], list[Array]]:
        """Give the outputs of `fn`, and the gradients of the first, which is a real scalar."""
        outputs, pullback = backend.vjp(fn, arrays, wanted)
        return outputs, pullback([backend.xp.ones_like(outputs[0]), *[None] * (len(outputs) - 1)])

"""What a backend may add to its `vjp`."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from polyarray.backend._interface import Array, Backend, FlatFunction


class Derivatives:
    """The core builds every derivative from `Backend.vjp` and these."""

    reruns: bool = False
    """Whether a pullback calls the function again. The core then puts back all that it read."""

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

    def custom(
        self,
        backend: Backend,
        fn: FlatFunction,
        pull: Callable[..., list[Array]],
        arrays: list[Array],
    ) -> list[Array]:
        """Give `fn(arrays)`, whose gradient is what `pull` gives. Keep nothing but `arrays`.

        `pull(arrays, cotangents, wanted, vjp)` takes a cotangent or `None` for each output, and
        gives a gradient for each index in `wanted`. `vjp` is a `Backend.vjp` that works at that
        point. A backend that has a `vjp` must override this, or `custom_gradient` is refused.
        """
        from polyarray.backend._interface import Backend

        if type(backend).vjp is not Backend.vjp:
            raise backend._lacks("custom_gradient")
        return fn(arrays)

    def remat(self, backend: Backend, fn: FlatFunction, arrays: list[Array]) -> list[Array]:
        """Give `fn(arrays)`, and call it again for the gradient. By default, `custom` does that."""
        if type(self).custom is Derivatives.custom:
            return fn(arrays)

        def pull(
            own: list[Array], cotangents: list[Array], wanted: list[int], vjp: Callable[..., Array]
        ) -> list[Array]:
            return list(vjp(fn, own, wanted)[1](cotangents))

        return self.custom(backend, fn, pull, arrays)

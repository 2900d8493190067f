"""scan, cond and while_loop in JAX."""

from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero

from polyarray.backend import Array, FlatFunction, Loops


class JaxLoops(Loops):
    def scan(
        self, fn: FlatFunction, carry: list[Array], xs: list[Array], length: Any, reverse: bool
    ) -> list[Array] | None:
        if jax.config.jax_disable_jit:  # Then lax.scan refuses a length of 0.
            return None

        def step(own: list[Array], row: Any) -> tuple[list[Array], list[Array]]:
            outputs = fn(own + row[0])
            return outputs[: len(own)], outputs[len(own) :]

        # As an axis, and not as an argument, a named size can be the length.
        last, ys = jax.lax.scan(step, carry, (xs, jnp.empty((length, 0))), reverse=reverse)
        return [*last, *ys]

    def cond(
        self, pred: Array, if_true: FlatFunction, if_false: FlatFunction, arrays: list[Array]
    ) -> list[Array] | None:
        if not isinstance(pred, jax.core.Tracer):  # lax.cond would compile both at every call.
            return None
        return list(jax.lax.cond(pred, if_true, if_false, arrays))

    def while_loop(
        self, go_on: FlatFunction, step: FlatFunction, carry: list[Array]
    ) -> list[Array]:
        return list(jax.lax.while_loop(lambda own: go_on(own)[0], step, carry))

    def is_recording(self) -> bool:
        return isinstance(jnp.logical_not(False), jax.core.Tracer)

    def seal(self, arrays: list[Array]) -> list[Array]:
        def backward(_: None, cotangents: list[Array]) -> tuple[None]:
            if not all(isinstance(cotangent, SymbolicZero) for cotangent in cotangents):
                raise self.refusal()
            return (None,)

        sealed = jax.custom_vjp(lambda own: own)
        sealed.defvjp(lambda own: ([x.value for x in own], None), backward, symbolic_zeros=True)
        return list(sealed(arrays))

    def needed_a_value(self, error: Exception) -> bool:
        return isinstance(error, jax.errors.TracerBoolConversionError)

"""Makes a call of another framework one differentiable JAX operation."""

from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

import jax
import jax.numpy as jnp

from polyarray import BackendError
from polyarray.backend import Array, FlatFunction, ForeignCall

exporting: ContextVar[bool] = ContextVar("polyarray_jax_exporting", default=False)


def call_foreign(call: ForeignCall, arrays: list[Array]) -> list[Array]:
    def run(inputs: list[Array]) -> list[Array]:
        if not _any_traced(inputs):
            return call.run(_arrays(inputs))
        return _callback(call, call.run_on_host, call.specs(), inputs)

    def forward(inputs: list[Array]) -> tuple[list[Array], Any]:
        inputs = _arrays(inputs)
        if _any_traced(inputs):
            outputs = run(inputs)
            return outputs, (inputs, outputs, None)
        outputs, pullback = call.vjp(inputs)
        # Residuals must be a pytree, and a Partial carries a function as static data.
        return outputs, (inputs, outputs, jax.tree_util.Partial(pullback))

    def backward(residuals: Any, cotangents: list[Array]) -> tuple[list[Array | None]]:
        inputs, outputs, pullback = residuals
        cotangents = [
            c if _is_inexact(y) else jnp.zeros_like(y) for y, c in zip(outputs, cotangents)
        ]
        if pullback is not None and not _any_traced(cotangents):
            gradients = conjugate(pullback(conjugate(cotangents)))
        else:
            operands = [*inputs, *outputs, *conjugate(cotangents)]
            gradients = conjugate(_callback(call, call.host_pullback(), inputs, operands))
        return ([g if _is_inexact(x) else None for x, g in zip(inputs, gradients)],)

    if not _any_traced(arrays):
        return call.run(arrays)
    operation = jax.custom_vjp(run)
    operation.defvjp(forward, backward)
    return list(operation(arrays))


def _callback(
    call: ForeignCall, fn: FlatFunction, results: Sequence[Any], arrays: list[Array]
) -> list[Array]:
    if exporting.get():
        raise BackendError(
            "JAX can't export a call of another framework; use pa.jit in place of pa.trace"
        )
    shapes = [jax.ShapeDtypeStruct(result.shape, result.dtype) for result in results]

    def refuse(*_: Any) -> Any:
        raise call.refuse()

    operation = jax.custom_jvp(
        lambda operands: jax.pure_callback(fn, shapes, operands, vmap_method="sequential")
    )
    operation.defjvp(refuse)
    return list(operation(arrays))


def conjugate(arrays: Sequence[Array]) -> list[Array]:
    """Switch between JAX's complex gradients and the others', which are their conjugates."""
    return [jnp.conj(array) if array.dtype.kind == "c" else array for array in arrays]


def _arrays(values: list[Any]) -> list[Array]:
    """Undo JAX's passing on of the Python numbers that a transform was given."""
    return [value if isinstance(value, jax.Array) else jnp.asarray(value) for value in values]


def _any_traced(arrays: list[Array]) -> bool:
    return any(isinstance(array, jax.core.Tracer) for array in arrays)


def _is_inexact(array: Array) -> bool:
    return bool(jnp.issubdtype(array.dtype, jnp.inexact))

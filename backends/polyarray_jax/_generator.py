"""Draws through JAX's Threefry primitive, which none of its flags affect."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import export
from jax.extend.random import threefry2x32_p

from polyarray.backend import Array, Draw, Generator, HostArray


class JaxGenerator(Generator):
    def draw(self, draw: Draw, key: Array, shape: tuple[Any, ...], operand: Array) -> Array:
        if isinstance(key, jax.core.Tracer) or key.committed:
            return _compiled(draw, key, shape, operand)
        with jax.default_device(key.device):  # Or a key on the CPU would draw on a GPU.
            return _compiled(draw, key, shape, operand)

    def key_data(self, key: Array) -> Array:
        is_typed = jnp.issubdtype(key.dtype, jax.dtypes.prng_key) and str(key.dtype) == "key<fry>"
        return jax.random.key_data(key) if is_typed else key

    def constant(self, host: HostArray, key: Array) -> Array:
        return jnp.asarray(host.copy())  # JAX reads it later, by when its owner may have written.

    def is_size(self, value: Any) -> bool:
        return bool(export.is_symbolic_dim(value))


@functools.partial(jax.jit, static_argnums=(0, 2))
def _compiled(draw: Draw, key: Array, shape: tuple[Any, ...], operand: Array) -> Array:
    return draw.define(jnp, key, shape, operand, threefry=_threefry)


def _threefry(*words: Array) -> Any:
    return threefry2x32_p.bind(*jnp.broadcast_arrays(*words))

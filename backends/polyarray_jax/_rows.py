"""How rows of an array are read and written."""

import jax
import jax.numpy as jnp

from polyarray.backend import Array, Rows


class JaxRows(Rows):
    pass


_stack = jax.jit(jnp.stack, static_argnums=1)


def stack(arrays: list[Array], axis: int) -> Array:
    # Compiled, the stack of a long list takes one dispatch in place of dozens.
    return _stack(arrays, axis)

"""The JAX backend."""

from polyarray_jax._backend import JaxBackend

__all__ = ["JaxBackend"]

"""Finds the state of models that run on JAX."""

from polyarray.backend import Array


def model_variables(model: object) -> list[tuple[str, Array, bool]] | None:
    return None

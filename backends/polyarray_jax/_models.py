"""Finds the state of models that run on JAX: those of Keras, Equinox and Flax NNX."""

import sys
from typing import Any, Literal

import jax

from polyarray.backend import Array, Cell
from polyarray_jax._sharing import Repeat, nnx_class
from polyarray_keras import (
    KerasModels,
    cell_of,
    is_keras,
    keras_backend,
    layer_weights,
    set_trainable,
)


def model_variables(model: object) -> list[tuple[str, Array, bool]] | None:
    return layer_weights(model) if is_keras(model, "Layer") and keras_backend() == "jax" else None


class JaxModels(KerasModels):
    framework = "jax"

    def set_trainable(self, variables: list[Any], trainable: bool, model: object = None) -> None:
        set_trainable(model, [cell.holder for cell in variables], trainable)

    def role_of(self, cls: type) -> Literal["trainable", "frozen", "tie"] | None:
        if cls is Repeat:
            return "tie"
        if issubclass(cls, nnx_class("Variable")):
            if issubclass(cls, nnx_class("RngState")):  # A copy of the weights keeps its stream.
                return None
            return "trainable" if issubclass(cls, nnx_class("Param")) else "frozen"
        if (equinox := sys.modules.get("equinox")) is None:
            return None
        if issubclass(cls, (equinox.nn.State, equinox.nn.StateIndex)):
            return "frozen"
        return "trainable" if issubclass(cls, equinox.Module) else None

    def cell_of(self, container: Any) -> Cell | None:
        if is_keras(container, "Variable") and keras_backend() == "jax":
            return cell_of(container)
        if not isinstance(container, nnx_class("Variable")):
            return None
        variable: Any = container
        return Cell(variable, variable.get_raw_value, variable.set_raw_value)

    def pack(self, array: Array) -> tuple[Array, str] | None:
        if not jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key):
            return None
        return jax.random.key_data(array), str(jax.random.key_impl(array))

    def unpack(self, array: Any, label: str) -> Array:
        try:
            return jax.random.wrap_key_data(jax.numpy.asarray(array), impl=label)
        except TypeError as error:
            raise ValueError(str(error)) from error

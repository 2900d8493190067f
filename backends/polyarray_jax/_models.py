"""Finds the state of models that run on JAX: those of Keras, Equinox and Flax NNX."""

import sys
from typing import Any, Literal

import jax
from jax import random

from polyarray.backend import Array, Cell
from polyarray_jax._sharing import Repeat, nnx_class
from polyarray_keras import (
    KerasModels,
    is_keras,
    keras_backend,
    layer_weights,
    set_trainable,
)


def _variables_of(model: object) -> list[tuple[str, Array, bool]] | None:
    if is_keras(model, "Layer") and keras_backend() == "jax":
        return layer_weights(model)
    # A nest opens an NNX model by itself, unless that was made with `pytree=False`.
    if not isinstance(model, nnx_class("Module")):
        return None
    return [
        (".".join(map(str, path)), _nnx_cell(part), isinstance(part, nnx_class("Param")))
        for path, part in sys.modules["flax.nnx"].iter_graph(model)
        if isinstance(part, nnx_class("Variable")) and isinstance(part.get_raw_value(), jax.Array)
    ]


def _nnx_cell(variable: Any) -> Cell:
    """A typed key shows as its data, since only that can be copied and saved as an array."""
    if not _is_key(key := variable.get_raw_value()):
        return Cell(variable, variable.get_raw_value, variable.set_raw_value)
    return Cell(
        variable,
        lambda: random.key_data(variable.get_raw_value()),
        lambda data: variable.set_raw_value(random.wrap_key_data(data, impl=random.key_impl(key))),
    )


def _is_key(value: Any) -> bool:
    return isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)


class JaxModels(KerasModels):
    framework = "jax"
    variables_of = staticmethod(_variables_of)

    def set_trainable(self, variables: list[Any], trainable: bool, model: object = None) -> None:
        if not is_keras(model, "Layer"):
            return super().set_trainable(variables, trainable, model)
        set_trainable(model, [cell.holder for cell in variables], trainable)

    def role_of(self, cls: type) -> Literal["trainable", "frozen", "tie"] | None:
        if cls is Repeat:
            return "tie"
        if issubclass(cls, nnx_class("Variable")):
            return "trainable" if issubclass(cls, nnx_class("Param")) else "frozen"
        if (equinox := sys.modules.get("equinox")) is None:
            return None
        if issubclass(cls, (equinox.nn.State, equinox.nn.StateIndex)):
            return "frozen"
        return "trainable" if issubclass(cls, equinox.Module) else None

    def cell_of(self, container: Any) -> Cell | None:
        if is_keras(container, "Variable") or not isinstance(container, nnx_class("Variable")):
            return super().cell_of(container)
        return Cell(container, container.get_raw_value, container.set_raw_value)

    def pack(self, array: Array) -> tuple[Array, str] | None:
        return (random.key_data(array), str(random.key_impl(array))) if _is_key(array) else None

    def unpack(self, array: Any, label: str) -> Array:
        try:
            return random.wrap_key_data(jax.numpy.asarray(array), impl=label)
        except TypeError as error:
            raise ValueError(str(error)) from error

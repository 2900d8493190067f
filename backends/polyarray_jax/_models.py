"""Finds the state of models that run on JAX: those of Keras, Equinox and Flax NNX."""

import sys
from typing import Any

import jax
from jax import random

from polyarray.backend import Array, Cell, ModelState
from polyarray_jax._sharing import Repeat, nnx_class
from polyarray_keras import KerasModels, is_keras, set_trainable


def _nnx_state(model: object) -> ModelState:
    """A nest opens an NNX model by itself, unless that was made with `pytree=False`."""
    found = {
        ".".join(map(str, path)): part
        for path, part in sys.modules["flax.nnx"].iter_graph(model)
        if isinstance(part, nnx_class("Variable")) and isinstance(part.get_raw_value(), jax.Array)
    }
    trainable = {name for name, x in found.items() if isinstance(x, nnx_class("Param"))}
    return ModelState({name: _nnx_cell(x) for name, x in found.items()}, trainable=trainable)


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

    def state_of(self, value: Any, for_file: bool) -> ModelState | Cell | None:
        if (state := super().state_of(value, for_file)) is not None:
            return state
        if isinstance(value, nnx_class("Variable")):
            return Cell(value, value.get_raw_value, value.set_raw_value)
        if for_file and _is_key(value):
            return ModelState({str(random.key_impl(value)): random.key_data(value)})
        return _nnx_state(value) if isinstance(value, nnx_class("Module")) else None

    def set_trainable(self, variables: list[Any], trainable: bool, model: object = None) -> None:
        if not is_keras(model, "Layer"):
            return super().set_trainable(variables, trainable, model)
        set_trainable(model, [cell.holder for cell in variables], trainable)

    def role_of(self, cls: type, aux: Any = None, key: Any = None) -> Any:
        if cls is Repeat:
            return "tie"
        if issubclass(cls, nnx_class("Variable")):
            return "trainable" if issubclass(cls, nnx_class("Param")) else "frozen"
        if issubclass(cls, nnx_class("Module")):
            return "layer"
        equinox = sys.modules.get("equinox")
        if equinox and issubclass(cls, (equinox.nn.State, equinox.nn.StateIndex)):
            return "frozen"
        return "trainable" if equinox and issubclass(cls, equinox.Module) else super().role_of(cls)

    def unpack(self, array: Any, label: str) -> Array:
        try:
            return random.wrap_key_data(jax.numpy.asarray(array), impl=label)
        except TypeError as error:
            raise ValueError(str(error)) from error

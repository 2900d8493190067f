"""Finds the variables of a `tf.Module` or a Keras layer."""

import sys
from typing import Any

import tensorflow as tf

from polyarray import BackendError
from polyarray.backend import Array


def model_variables(model: object) -> list[tuple[str, Array, bool]] | None:
    """Name variables by position or attribute, since Keras numbers its own names per process."""
    if _is_keras(model, "Layer"):
        return _layer_variables(model)
    if not isinstance(model, tf.Module):
        return None
    module: Any = model
    found = []
    # `module.variables` misses Keras layers, which are not tf.Modules.
    for path, member in module._flatten(predicate=_holds_state, with_path=True):
        name = ".".join(map(str, path))
        if isinstance(member, tf.Variable):
            found.append((name, member, member.trainable))
        elif _is_keras(member, "Variable"):
            found.append((name, member.value, member.trainable))
        else:
            found += [(f"{name}.{x[0]}", x[1], x[2]) for x in _layer_variables(member) or ()]
    return found


def _is_keras(value: object, name: str) -> bool:
    keras = sys.modules.get("keras")
    return keras is not None and isinstance(value, getattr(keras, name))


def _holds_state(value: object) -> bool:
    return (
        isinstance(value, tf.Variable) or _is_keras(value, "Layer") or _is_keras(value, "Variable")
    )


def _layer_variables(layer: Any) -> list[tuple[str, Array, bool]] | None:
    backend = sys.modules["keras"].backend.backend()
    if backend == "torch":
        return None  # There the layer is a torch.nn.Module.
    if backend != "tensorflow":
        raise BackendError(f"a Keras layer on {backend} has no variables that can be shared")
    trainable = {id(weight) for weight in layer.trainable_weights}
    return [
        (f"{index}.{weight.name}", weight.value, id(weight) in trainable)
        for index, weight in enumerate(layer.weights)
    ]

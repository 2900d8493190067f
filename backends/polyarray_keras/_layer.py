"""A Keras layer that calls a Module."""

import inspect
from typing import Any

import keras

import polyarray as pa
from polyarray import nest
from polyarray.backend import Guest
from polyarray_keras._models import keras_backend


class _Plan:
    """Keeps the Module from Keras, which rewrites the containers that it is given."""

    def __init__(self, guest: Guest) -> None:
        self.leaves, self.structure = nest.flatten(guest.module)
        self.takes_training = "training" in inspect.signature(guest.module.__call__).parameters
        self.weights: dict[int, Any] = {}
        """The weight that stands for each leaf that is a variable, by the leaf's index."""


class ModuleLayer(keras.Layer):  # type: ignore[misc]
    """Has a weight for each variable of a Module, and rebuilds it around them for each call."""

    def __init__(self, guest: Guest) -> None:
        variables = guest.variables()
        floats = [x.dtype.name for _, _, x in variables if "float" in x.dtype.name]
        # Keras casts the inputs to this dtype, which must be the one that the weights have.
        super().__init__(dtype=floats[0] if floats else None)
        self._plan = plan = _Plan(guest)
        for name, index, variable in variables:
            values = pa.convert(variable.value, "numpy", copy=True)
            plan.weights[index] = self.add_weight(
                shape=variable.shape,
                initializer=lambda shape, dtype, values=values: keras.ops.convert_to_tensor(values),
                dtype=variable.dtype.name,
                trainable=variable.trainable,
                autocast=False,
                name=_usable(name),
            )
            plan.leaves[index] = None
        self.held = [_tracked(model) for model in guest.models().values()]
        self.built = True

    def _rebuilt(self, values: dict[int, Any]) -> Any:
        leaves = [values.get(index, leaf) for index, leaf in enumerate(self._plan.leaves)]
        return nest.unflatten(self._plan.structure, leaves)

    def _values(self) -> dict[int, Any]:
        return {index: weight.value for index, weight in self._plan.weights.items()}

    @property
    def module(self) -> Any:
        """The Module, with the layer's present weights."""
        values, backend = self._values(), pa.get_backend(keras_backend())
        if not backend.variable_types:  # On JAX, `fit` frees the arrays that it starts from.
            values = pa.convert(values, backend, copy=True)
        return self._rebuilt(values)

    def call(self, inputs: Any, *args: Any, training: Any = None, **kwargs: Any) -> Any:
        before = self._values()
        module = self._rebuilt(before)
        if self._plan.takes_training and training is not None:
            kwargs["training"] = training
        result = module(inputs, *args, **kwargs)
        if keras_backend() == "jax":  # There an assignment, as to a statistic, replaces the array.
            after = nest.leaves(module)
            for index, weight in self._plan.weights.items():
                if after[index] is not before[index]:
                    weight.assign(after[index])
        return result


def _usable(name: str) -> str:
    """Keras refuses a slash in a weight's name, and on torch a dot."""
    return name.replace("/", "_").replace(".", "_")


def _tracked(model: Any) -> Any:
    """Give a layer through which Keras trains a framework's own model, in place."""
    if isinstance(model, keras.Layer):
        return model
    if keras_backend() == "torch":
        return keras.layers.TorchModuleWrapper(model)
    layer = keras.Layer()
    hosting = pa.get_backend(keras_backend()).hosting
    found = (hosting and hosting.models.variables_of(model)) or ()
    layer.shared = [
        keras.Variable(x, dtype=x.dtype.name, trainable=trainable, name=_usable(key))
        for key, x, trainable in {id(entry[1]): entry for entry in found}.values()
    ]
    layer.built = True
    return layer

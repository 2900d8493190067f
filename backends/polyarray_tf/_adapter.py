"""A `tf.Module` that calls a Module, and whose variables are that Module's."""

from typing import Any

import tensorflow as tf

from polyarray.backend import Array, Guest
from polyarray_tf._models import TensorFlowModels


class Adapter(tf.Module):  # type: ignore[misc]
    """Calls `.module`. It follows that Module's attributes whenever its own are listed."""

    _TF_MODULE_IGNORED_PROPERTIES = tf.Module._TF_MODULE_IGNORED_PROPERTIES | {"_guest", "_mounted"}

    def __init__(self, guest: Guest) -> None:
        super().__init__(name="adapter")
        self.__dict__.update(_guest=guest, _mounted={})
        self._refresh()

    @property
    def module(self) -> Any:
        return self._guest.module

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._guest.module(*args, **kwargs)

    def _refresh(self) -> None:
        with tf.init_scope():
            found = _variables(self._guest)
        if _ids(found) == _ids(self._mounted):
            return
        for step in {_attribute(self, name.partition(".")[0]) for name in self._mounted}:
            delattr(self, step)
        self.__dict__["_mounted"] = found
        for name, variable in found.items():
            *steps, last = name.split(".")
            branch = self
            for step in steps:
                if _attribute(branch, step) not in vars(branch):
                    setattr(branch, _attribute(branch, step), tf.Module(name="branch"))
                branch = vars(branch)[_attribute(branch, step)]
            setattr(branch, _attribute(branch, last), variable)

    # `.variables` and a checkpoint go through these.

    def _flatten(self, *args: Any, **kwargs: Any) -> Any:
        self._refresh()
        return super()._flatten(*args, **kwargs)

    def _trackable_children(self, *args: Any, **kwargs: Any) -> Any:
        self._refresh()
        return super()._trackable_children(*args, **kwargs)


def _variables(guest: Guest) -> dict[str, Array]:
    found = {}
    for name, cell, variable in guest.members():
        if variable and not isinstance(variable.value, tf.Variable):
            variable.assign(variable.value)  # A map or a transform left a bare tensor in it.
        if isinstance(cell.read(), tf.Variable):
            found[name] = cell.read()
    for name, model in guest.models().items():
        state = TensorFlowModels().state_of(model)
        for key, native in state.variables.items() if state else ():
            found[f"{name}.{key}"] = native if isinstance(native, tf.Variable) else native.read()
    return found


def _ids(variables: dict[str, Array]) -> dict[str, int]:
    return {name: id(variable) for name, variable in variables.items()}


def _attribute(branch: Any, step: str) -> str:
    """Avoid a name that `tf.Module` has a use for. No saved attribute of a Module ends in `_`."""
    is_taken = hasattr(type(branch), step) or step in ("_name", "_name_scope", "_guest", "_mounted")
    return f"{step}_" if is_taken else step

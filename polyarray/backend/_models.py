"""What a backend may say about its framework's own models."""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from polyarray._errors import BackendError


class Cell(NamedTuple):
    """A variable that is not itself an array. It may stand wherever a model lists a variable."""

    holder: object
    """The framework's object. Cells with the same one are tied."""
    read: Callable[[], Any]
    write: Callable[[Any], object]


class Extra(NamedTuple):
    """State whose shape a fresh model doesn't have yet, such as an optimizer's moments."""

    value: Any
    """A nest of arrays and plain values."""
    restore: Callable[[Any, list[Any]], object]
    """Takes a saved `value` and `trains`, which has `None` for a variable that wasn't loaded.

    It is called once the variables are written.
    """
    trains: Sequence[Any] = ()
    """The variables that it updates. Loading writes them in place, so that it keeps its hold."""
    check: Callable[[Any, list[Any]], object] = lambda value, trains: None
    """Takes the same before anything is written, and raises `ValueError` if they don't fit."""


class ModelState(NamedTuple):
    """What a checkpoint holds of a model or an optimizer, by name."""

    variables: Mapping[str, Any] = {}
    """A tied one is under each of its names."""
    optional: Collection[str] = ()
    """The variables that a file may lack."""
    unsaved: Mapping[str, Any] = {}
    """Variables that are not written, but are loaded from a file that has them."""
    extras: Mapping[str, Extra] = {}
    lost: Collection[str] = ()
    """The parts whose state can't be written. Saving refuses them."""
    after: Sequence[Callable[[], object]] = ()
    """What to call once the variables are loaded."""


class Models:
    """Knows a framework's models. Every method has a default."""

    def variables_of(self, model: object) -> list[tuple[str, Any, bool]] | None:
        """List a model's variables as (name, variable, trainable), or give `None` for no model.

        A variable that is replaced rather than written is given as a `Cell`.
        """
        return None

    def state_of(self, value: object) -> ModelState | None:
        """Describe a model or an optimizer for a checkpoint. By default, by `variables_of`."""
        listed = self.variables_of(value)
        return None if listed is None else ModelState({name: x for name, x, _ in listed})

    def plain_name(self, name: str) -> str:
        """Take out of a variable's dotted name what a wrapper, such as a compiler's, has added."""
        return name

    def set_trainable(self, variables: list[Any], trainable: bool, model: object = None) -> None:
        """Freeze or unfreeze the framework's variables, passing over any that can never train.

        `model` is the model that listed them, or `None` for those of polyarray's Variables.
        """
        if model is not None:
            raise BackendError(f"its backend can't freeze a {type(model).__name__}")

    def role_of(self, cls: type) -> Literal["trainable", "frozen", "tie"] | None:
        """Say what the arrays in a container are, if it is part of a model that is a tree.

        A `"tie"` is an empty container that stands for a variable which came earlier.
        """
        return None

    def frozen_keys(self, cls: type, aux: Any) -> Collection[Hashable]:
        """Name the children that a `"trainable"` container itself keeps out of training.

        `aux` is what `Nest.flatten` gave for it.
        """
        return ()

    def cell_of(self, container: object) -> Cell | None:
        """Give the cell of an object that holds one array, and is changed in place to assign it."""
        return None

    def pack(self, array: Any) -> tuple[Any, str] | None:
        """Give the plain array inside one whose dtype only this framework has, and a label."""
        return None

    def unpack(self, array: Any, label: str) -> Any:
        """Undo `pack`, given a NumPy array. A label or an array that is wrong is a `ValueError`."""
        raise ValueError(f"there is no array type {label!r}")

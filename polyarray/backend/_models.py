"""What a backend may say about its framework's own models."""

from collections.abc import Callable, Collection, Mapping, Sequence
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
    """What a model or an optimizer holds, by name."""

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
    trainable: Collection[str] = ()
    """The variables that the framework trains."""


class Part(NamedTuple):
    """How to copy an object of which models are made, when a nest rebuilds one."""

    is_model: bool
    """Whether a nest opens one. If not, it is a piece such as the wrapper of a variable."""
    attributes: Callable[[Any], dict[str, Any] | None] = vars
    """Gives the attributes that a copy starts with, or `None` if its model can't be copied."""
    finish: Callable[[Any], object] | None = None
    """Takes a copy once the whole model is in place, and renews what `attributes` left out."""
    count_writes: Callable[[Any], int] = lambda array: 0
    """Takes one of a model's arrays. If it can be written in place, each write changes this."""
    disguise: Callable[[Any, bool, bool], object] = lambda array, is_variable, trains: None
    """Takes a new array that a transform lends to a model, to make it look like the model's own."""
    array_attributes: Callable[[Any], dict[str, Any]] = lambda array: {}
    """Gives the attributes that have been set on one of a model's arrays, which a copy keeps."""
    losses: Callable[[Any], list[Any]] = lambda layer: []
    """Gives the very list in which a layer keeps the terms that a call adds to the loss."""
    constraint: Callable[[Any], Callable[[Any], Any] | None] = lambda wrapper: None
    """Gives the function that a variable's new values go through after an optimizer's step."""


class Models:
    """Knows a framework's models. Every method has a default."""

    def state_of(self, value: object, for_file: bool) -> ModelState | Cell | None:
        """Say what one of the framework's objects holds, or give `None` for any other.

        - A model gives its `variables`, buffers included, and which are `trainable`. Each is an
          array that is written in place, or a `Cell`. Their order is that of the flat vector, and
          like models have like dotted names.
        - With `for_file`, it gives what a checkpoint holds instead, and so does an optimizer.
        - With `for_file`, an array of a dtype that only this framework has gives one variable: the
          plain array inside it, under the label that `unpack` takes. `polyarray.random` takes
          one whose label is `"threefry2x32"` for a key.
        - An object that wraps one array, and is changed in place to assign it, gives its `Cell`.
        """
        return None

    def role_of(
        self, cls: type, aux: Any = None, key: Any = None
    ) -> Literal["trainable", "frozen", "tie", "layer"] | Part | None:
        """Say what the instances of a class are to a model, or give `None` if they are nothing.

        - For a container of `Nest`'s, say whether the arrays in it train. A `"tie"` is an empty
          one that stands for a variable which came earlier. A `"trainable"` one is asked again
          with the `aux` that `Nest.flatten` gave and each child's `key`, and may freeze that child.
          A `"layer"` says nothing of its arrays, but is a model that its own code may change.
        - A `Part` is for any other class. A nest takes such a model's variables for its leaves, and
          rebuilds it by copying the objects that lead to them. A model without one has no gradient.
        """
        return None

    def set_trainable(self, variables: list[Any], trainable: bool, model: object = None) -> None:
        """Freeze or unfreeze the framework's variables, passing over any that can never train.

        `model` is the model that listed them, or `None` for those of polyarray's Variables.
        """
        if model is not None:
            raise BackendError(f"its backend can't freeze a {type(model).__name__}")

    def unpack(self, array: Any, label: str) -> Any:
        """Make an array of the framework's own dtype again from a NumPy array and its label.

        Both come from a file, and one that is wrong is a `ValueError`.
        """
        raise ValueError(f"there is no array type {label!r}")

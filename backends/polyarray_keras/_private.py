"""Every private name of Keras's that polyarray uses. Look here when a release breaks it."""

import functools
import sys
from typing import Any

from polyarray import BackendError
from polyarray.backend import Part

_LEFT_OUT = {
    *["optimizer", "_compiled_trainable_state", "history", "_eval_epoch_iterator", "_jax_state"],
    *["stop_training", "stop_evaluating", "stop_predicting", "_nodes"],
}
_RESET: dict[str, Any] = {
    **dict.fromkeys(["train_function", "test_function", "predict_function"], type(None)),
    **dict.fromkeys(["_compile_loss", "_compile_metrics", "_loss_tracker"], type(None)),
    **{"compiled": bool, "_losses": list, "_loss_ids": set, "_losses_override": list},
}
_UNTRACKED = _LEFT_OUT | {name for name, make in _RESET.items() if make() is None}
_DEPENDENCIES = "_self_unconditional_checkpoint_dependencies"
_NAMES = "_self_unconditional_dependency_names"


def layers_in(layer: Any) -> list[Any]:
    return list(layer._flatten_layers())


def trained_by(optimizer: Any) -> list[Any]:
    return list(optimizer._trainable_variables) if optimizer.built else []


def in_safe_mode() -> bool | None:
    from keras.src.saving.serialization_lib import in_safe_mode

    mode: bool | None = in_safe_mode()
    return mode


def is_stateless() -> bool:
    from keras.src.backend.common.stateless_scope import in_stateless_scope

    return bool(in_stateless_scope())


def set_trainable(layer: Any, weights: list[Any], trainable: bool) -> list[Any]:
    """Set the flag of those weights that were made to be trained, and list them."""
    chosen, changed = set(map(id, weights)), []
    for part in layer._flatten_layers():
        own = [weight for weight in part._trainable_variables if id(weight) in chosen]
        for weight in own:
            weight.trainable = trainable
        changed += own
    for part in layer._flatten_layers() if trainable else ():
        # A frozen layer hides all its weights, and its own setter would unfreeze them all.
        if not part.trainable and set(map(id, changed)) & set(map(id, part.weights)):
            part._trainable = True
    return changed


class KeepsFittingMasks:
    """A mask goes on only with a result that still has its axes, unlike a pooled one."""

    def _set_mask_metadata(self, inputs: Any, outputs: Any, mask: Any) -> None:
        shape = getattr(mask, "shape", None)
        leading = tuple(getattr(outputs, "shape", ()))[:-1]
        if shape is not None and tuple(shape) == leading[: len(shape)]:
            sys.modules["keras"].Layer._set_mask_metadata(self, inputs, outputs, mask)


def part_for(cls: type) -> Part | None:
    """Say how to copy a layer around other weights. A copy is not compiled, as a clone isn't."""
    keras = sys.modules["keras"]
    if issubclass(cls, keras.Layer):
        finish = _number_nodes if issubclass(cls, keras.Function) else None
        return Part(True, _of_layer, finish, losses=lambda layer: layer._losses)
    if issubclass(cls, keras.Variable):
        return Part(False, _of_variable, _let_assign, constraint=_constraint)
    if issubclass(cls, (keras.random.SeedGenerator, keras.Metric)):
        return Part(False)
    is_tracker = cls.__name__ == "Tracker" and cls.__module__.startswith("keras.")
    return Part(False, _of_tracker, _note_tracked) if is_tracker else None


def _of_layer(layer: Any) -> dict[str, Any]:
    own: dict[str, Any] = vars(layer).copy()
    for name in _LEFT_OUT.intersection(own):
        del own[name]
    for name in _RESET.keys() & own.keys():
        own[name] = _RESET[name]()
    if not _UNTRACKED.isdisjoint(own.get(_NAMES, ())):  # TensorFlow's checkpoints have lists too.
        own[_NAMES] = {name: x for name, x in own[_NAMES].items() if name not in _UNTRACKED}
        own[_DEPENDENCIES] = [x for x in own[_DEPENDENCIES] if x.name not in _UNTRACKED]
    return own


def _number_nodes(model: Any) -> None:
    """A functional model knows its nodes by the `id` of their layers."""
    from keras.src.ops.function import make_node_key

    vars(model)["_nodes"] = {
        make_node_key(node.operation, node.operation._inbound_nodes.index(node))
        for nodes in model._nodes_by_depth.values()
        for node in nodes
    }


def _of_tracker(tracker: Any) -> dict[str, Any]:
    return {**vars(tracker), "stored_ids": None}


def _note_tracked(tracker: Any) -> None:
    tracker.stored_ids = {name: set(map(id, store)) for name, (_, store) in tracker.config.items()}


def _of_variable(variable: Any) -> dict[str, Any] | None:
    own = vars(variable).copy()
    own.pop("_direct_assign", None)
    return None if own["_value"] is None or hasattr(own["_value"], "distribute_strategy") else own


def _constraint(variable: Any) -> Any:
    def refuse(_: Any) -> None:
        raise BackendError(
            f"at {variable.path}: expected a weight that is stepped, found one that Keras "
            "overwrites with its gradient, as for float8; train it with a Keras optimizer"
        )

    return refuse if variable.overwrite_with_gradient else variable.constraint


def _let_assign(variable: Any) -> None:
    """Inside a transform it holds a tensor, which TensorFlow can't write to."""
    own = vars(variable)
    if hasattr(type(variable), "handle") and not hasattr(own["_value"], "assign"):
        own["_direct_assign"] = functools.partial(own.__setitem__, "_value")

"""Finds the state of torch's own models, optimizers and schedulers."""

import functools
import re
from typing import Any

import torch

from polyarray.backend import Array, Cell, Extra, ModelState, Part
from polyarray_keras import KerasModels, is_keras, layer_weights, set_trainable
from polyarray_torch._dtypes import is_inexact
from polyarray_torch._modes import is_traced
from polyarray_torch._private import (
    COMPILED,
    EXTRA_STATE,
    IS_PARAMETER,
    PARAMETERS,
    count_writes,
    hooks_of,
)

_COMPILED = re.compile(rf"(?<![^.]){COMPILED}\.")
_PLAIN = (torch.nn.Parameter, torch.Tensor, type(None))
_MADE_WITH = "polyarray_made_with"
"""Names the attributes of a lent tensor that are no part of its model, as a fake tensor has."""


def _variables_of(model: Any) -> ModelState:
    live, state = _live(model), ModelState()
    if is_keras(model, "Layer"):
        state = layer_weights(model)
        names = {id(cell.read()): name for name, cell in state.variables.items()}
        seeds = {id(variable.value) for variable in model.variables} - names.keys()
        live = {names.get(id(x), name): x for name, x in live.items() if id(x) not in seeds}
    buffers = set(map(id, model.buffers()))
    trainable = {name for name, x in live.items() if x.requires_grad and id(x) not in buffers}
    return state._replace(variables=live, trainable=trainable)


def _attributes(model: Any) -> dict[str, Any] | None:
    own: dict[str, Any] = vars(model)
    for x in own[PARAMETERS].values():
        if type(x) not in _PLAIN and not is_traced(x):
            return None  # A lazy, sharded or quantized parameter is more than its values.
        if x is not None and hooks_of(x):
            return None  # A copy's gradient would pass them by.
    return own


class TorchModels(KerasModels):
    framework = "torch"

    def state_of(self, value: object, for_file: bool) -> ModelState | Cell | None:
        if isinstance(value, torch.nn.Module) and not for_file:
            return _variables_of(value)
        state = super().state_of(value, for_file)
        if not for_file:
            return state
        if isinstance(value, torch.nn.Module):
            live = _live(value)
            if not isinstance(state, ModelState):
                return _module_state(value, live)
            # Keras doesn't count the buffers of the torch models that a layer wraps.
            buffers = {k: x for k, x in live.items() if not isinstance(x, torch.nn.Parameter)}
            return state._replace(variables={**state.variables, **buffers}, unsaved=live)
        if isinstance(value, torch.optim.Optimizer):
            return ModelState(extras={"state": _moments(value)})
        if isinstance(value, (torch.optim.lr_scheduler.LRScheduler, torch.amp.GradScaler)):
            return ModelState(extras={"state": _schedule(value)})
        if isinstance(value, torch.Generator):
            return ModelState(extras={"state": _stream(value)})
        return state

    def role_of(self, cls: type, aux: Any = None, key: Any = None) -> Any:
        # These keep their parameters in C++ too.
        sealed = (torch.jit.ScriptModule, torch.nn.parallel.DistributedDataParallel)
        is_model = issubclass(cls, torch.nn.Module) and not issubclass(cls, sealed)
        part = super().role_of(cls) or (Part(True, _attributes) if is_model else None)
        return part and part._replace(
            count_writes=count_writes, disguise=_disguise, array_attributes=_array_attributes
        )

    def set_trainable(self, variables: list[Any], trainable: bool, model: Any = None) -> None:
        if is_keras(model, "Layer"):
            chosen = set(map(id, variables))
            weights = [weight for weight in model.weights if id(weight.value) in chosen]
            variables = [weight.value for weight in set_trainable(model, weights, trainable)]
        for x in variables:
            if isinstance(x, torch.nn.Parameter) and is_inexact(x):
                x.requires_grad_(trainable)
                if not trainable:
                    x.grad = None  # An optimizer steps any parameter that has one.


def _live(model: Any) -> dict[str, Array]:
    found = [
        *model.named_parameters(remove_duplicate=False),
        *model.named_buffers(remove_duplicate=False),
    ]
    return {_COMPILED.sub("", name): tensor for name, tensor in found}


def _module_state(model: Any, live: dict[str, Array]) -> ModelState:
    """An entry that isn't one of the model's own tensors has to go through its loading code."""
    known, variables, extras = set(map(id, live.values())), {}, {}
    for key, value in model.state_dict(keep_vars=True).items():
        name = _COMPILED.sub("", key)
        if id(value) in known or name in live:  # A hook may rename a tensor, or give a copy.
            variables[name] = value if id(value) in known else live[name]
        else:
            extras[name] = Extra(value, functools.partial(_load, model, key))
    return ModelState(variables, unsaved=live, extras=extras)


def _load(model: Any, key: str, value: Any, _: list[Any]) -> None:
    way, _dot, name = key.rpartition(".")
    if name == EXTRA_STATE:
        model.get_submodule(way).set_extra_state(value)
        return
    entries = model.state_dict()
    entries[key] = value
    try:
        model.load_state_dict(entries)
    except RuntimeError as error:
        raise ValueError(str(error)) from error


def _moments(optimizer: Any) -> Extra:
    trains = [x for group in optimizer.param_groups for x in group["params"]]
    own = optimizer.state_dict()
    value = {
        "kind": type(optimizer).__name__,
        "shapes": str([list(x.shape) for x in trains]),
        "slots": own.pop("state"),
        **own,
    }

    def check(saved: dict[str, Any], trained: list[Any]) -> None:
        _check_kind(optimizer, saved)
        if saved["shapes"] != value["shapes"]:
            raise ValueError("the one in the file trains parameters of other shapes")
        if any(x is not None and x is not y for x, y in zip(trained, trains)):
            raise ValueError("the one in the file trains other parameters, or in another order")
        sizes = [[len(group["params"]) for group in x["param_groups"]] for x in (saved, own)]
        if sizes[0] != sizes[1]:
            raise ValueError(f"the one in the file has groups of sizes {sizes[0]}, not {sizes[1]}")

    def restore(saved: dict[str, Any], _: list[Any]) -> None:
        rest = {key: x for key, x in saved.items() if key not in ("kind", "shapes", "slots")}
        optimizer.load_state_dict({"state": saved["slots"], **rest})

    return Extra(value, restore, trains, check)


def _check_kind(holder: Any, saved: dict[str, Any], *_: Any) -> None:
    if saved["kind"] != type(holder).__name__:
        raise ValueError(f"the one in the file is of the class {saved['kind']}")


def _schedule(holder: Any) -> Extra:
    def restore(saved: dict[str, Any], _: list[Any]) -> None:
        if saved["values"]:  # A scaler that is turned off has none, and refuses none.
            holder.load_state_dict(saved["values"])

    value = {"kind": type(holder).__name__, "values": holder.state_dict()}
    return Extra(value, restore, check=functools.partial(_check_kind, holder))


def _stream(generator: torch.Generator) -> Extra:
    def put(target: torch.Generator, saved: Any, _: list[Any]) -> None:
        try:
            target.set_state(saved.cpu())
        except RuntimeError as error:
            raise ValueError(str(error)) from error

    check = functools.partial(put, torch.Generator(generator.device))
    return Extra(generator.get_state(), functools.partial(put, generator), check=check)


def _disguise(array: Any, is_variable: bool, trains: bool) -> None:
    """A model's code may pick its parameters by their class or their flag."""
    if trains and not array.requires_grad and is_inexact(array):
        array.requires_grad = True
    own = vars(array)
    if is_variable:
        own[IS_PARAMETER] = True
    own[_MADE_WITH] = {*own, _MADE_WITH}


def _array_attributes(array: Any) -> dict[str, Any]:
    if not (own := vars(array)):
        return {}
    hidden = own.get(_MADE_WITH, () if type(array) in _PLAIN else own)
    # One that stands in for a method, as an action's `numpy` does, serves just this tensor.
    return {k: x for k, x in own.items() if k not in hidden and not hasattr(torch.Tensor, k)}

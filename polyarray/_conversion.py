"""Moves the arrays of a nest to another backend or device."""

from typing import Any

from polyarray._errors import BackendError, ConversionError, format_path, located
from polyarray.backend import Backend
from polyarray.backend._default import BackendLike, get_backend
from polyarray.backend._devices import place_of, resolve_device
from polyarray.backend._move import as_native, move, numeric_owner
from polyarray.nest._arrays import backend_of
from polyarray.nest._engine import engine
from polyarray.nest._models import Model, find_models
from polyarray.nest._structure import paths


def convert(
    tree: Any, backend: BackendLike = None, *, device: Any = None, copy: bool | None = None
) -> Any:
    """Give a nest whose arrays are in `backend`, with the same shapes, dtypes and bits.

    Args:
        tree: Any nest. Leaves that are not arrays of numbers pass through.
        backend: The target, if not the default backend.
        device: The target device. By default an array stays on its kind of device.
        copy: `True` never shares memory. `False` shares, or raises `ConversionError`.
            `None` shares between frameworks only what neither can write.

    >>> pa.convert({"x": torch.ones(2), "id": "a"}, "numpy")
    {'x': array([1., 1.], dtype=float32), 'id': 'a'}
    """
    target = get_backend(backend)
    place = resolve_device(device, target)
    if copy not in (None, True, False):
        raise ConversionError(f"copy is True, False or None, found {copy!r}")
    copy = None if copy is None else bool(copy)
    leaves, node, variables, objects = engine().survey(tree)
    for model in find_models(leaves, node, objects):
        _check_stays(model, target, place, copy)
    holders = {index: variable for variable, index in variables.items()}
    for index, leaf in enumerate(leaves):
        source = numeric_owner(leaf)
        if source is None:
            continue
        holder = holders.get(index)
        # A Variable owns its memory, so it isn't left as a read-only view of another framework's.
        own = holder is not None and copy is None and source is not target
        try:
            moved = move(leaf, target, place, True if own else copy)
        except (ConversionError, BackendError) as error:
            raise located(error, paths(node)[index]) from error.__cause__
        if holder is not None and moved is not leaf:
            moved = as_native(moved, target, holder.name, holder.trainable)
        leaves[index] = moved
    return engine().unflatten(node, leaves)


def _check_stays(model: Model, target: Backend, device: Any, copy: bool | None) -> None:
    if model.backend is not target:
        change = f"converted to {target.name}"
    elif copy:
        change = "copied by convert"
    elif device is not None and any(
        place_of(native, target) != target.device_name(device) for _, native, _ in model.variables
    ):
        change = "moved to another device"
    else:
        return
    raise ConversionError(
        f"at {format_path(model.path)}: a {model.backend.name} model can't be {change}; "
        "use the framework's own means, or carry its values over with get_param_values"
    )


def to_device(tree: Any, device: Any) -> Any:
    """Give a nest whose arrays are on `device`, in the backend that they share.

    >>> pa.to_device({"x": torch.ones(2)}, "meta")
    {'x': tensor(..., device='meta', size=(2,))}
    """
    return convert(tree, backend_of(tree), device=device)

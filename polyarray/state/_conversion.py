"""Moves the arrays of a nest to another backend or device."""

from typing import Any

from polyarray._arguments import as_switch
from polyarray._errors import BackendError, ConversionError, format_path, located
from polyarray.backend import (
    Backend,
    BackendLike,
    as_native,
    get_backend,
    move,
    numeric_owner,
    place_of,
    resolve_device,
)
from polyarray.state._inventory import Inventory, Model, backend_of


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
    copy = as_switch(copy, "copy", ConversionError)
    inventory = Inventory(tree)
    for model in inventory.models:
        _check_stays(model, target, place, copy)
    leaves, holders = inventory.leaves, inventory.holders()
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
            raise located(error, inventory.paths()[index]) from error.__cause__
        if holder is not None and moved is not leaf:
            moved = as_native(moved, target, holder.name, holder.trainable)
        leaves[index] = moved
    return inventory.rebuild(leaves)


def _check_stays(model: Model, target: Backend, device: Any, copy: bool | None) -> None:
    if model.backend is not target:
        change = f"converted to {target.name}"
    elif copy:
        change = "copied by convert"
    elif device is not None and any(
        place_of(x.value, target) != target.device_name(device) for x in model.variables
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

"""Moves the arrays of a nest to another backend or device."""

import functools
from collections.abc import Iterable
from copy import deepcopy
from typing import Any, Protocol, TypeVar, overload

from polyarray._arguments import as_switch
from polyarray._errors import BackendError, ConversionError, format_path, located
from polyarray._tree import Node, Objects, engine
from polyarray.backend import (
    Array,
    Backend,
    BackendLike,
    DType,
    active_backends,
    as_dtype,
    cast,
    category,
    framework,
    get_backend,
    move,
    native_variable,
    numeric_owner,
    owner,
    place_of,
    resolve_device,
    viewers,
)
from polyarray.state._inventory import Inventory, Model, backend_of
from polyarray.state._links import cell_of, identity, saved_state
from polyarray.state._variable import is_native

_Tree = TypeVar("_Tree")


class _Array(Protocol):
    """To a type checker, a tree keeps its type, but a single array becomes another framework's."""

    @property
    def ndim(self) -> Any: ...


@overload
def convert(
    tree: _Array,
    backend: BackendLike = None,
    *,
    device: Any = None,
    copy: bool | None = None,
    dtype: Any = None,
) -> Any: ...
@overload
def convert(
    tree: _Tree,
    backend: BackendLike = None,
    *,
    device: Any = None,
    copy: bool | None = None,
    dtype: Any = None,
) -> _Tree: ...
def convert(
    tree: Any,
    backend: BackendLike = None,
    *,
    device: Any = None,
    copy: bool | None = None,
    dtype: Any = None,
) -> Any:
    """Give a nest whose arrays are in `backend`, with the same shapes, dtypes and bits.

    Args:
        tree: Any nest. Leaves that are not arrays of numbers pass through.
        backend: The target, if not the default backend.
        device: The target device. By default an array stays on its kind of device.
        copy: `True` never shares memory. `False` shares, or raises `ConversionError`.
            `None` shares no Variable, and between frameworks only what neither can write.
        dtype: A floating dtype to cast the floating leaves to.

    >>> pa.convert({"x": torch.ones(2), "id": "a"}, "numpy")
    {'x': array([1., 1.], dtype=float32), 'id': 'a'}
    """
    # An agent does this at every step.
    is_view = type(tree) in viewers and device is copy is dtype is None and type(backend) is str
    if is_view and backend == "numpy" and (host := viewers[type(tree)](tree)) is not None:
        return host
    target = get_backend(backend)
    if device is None and copy is None and dtype is None and owner(type(tree)) is not None:
        return move(tree, target) if not framework(target) or numeric_owner(tree) else tree
    place = resolve_device(device, target)
    dtype = None if dtype is None else _floating(dtype)
    copy = as_switch(copy, "copy", ConversionError)
    inventory = Inventory(tree)
    for model in inventory.models:
        _check_stays(model, target, place, dtype)
    if inventory.objects:
        _settle_objects(inventory, target)
    leaves, holders = inventory.leaves, inventory.holders()
    renewed: dict[int, Array] = {}
    for index, leaf in enumerate(leaves):
        source = numeric_owner(leaf)
        if source is None:
            continue
        holder = holders.get(index)
        # A Variable owns its memory, so it is neither a view nor another Variable's own variable.
        own = holder is not None and copy is None and (source is not target or is_native(leaf))
        try:
            if not _changes(leaf, source, dtype):
                moved = move(leaf, target, place, True if own else copy)
            elif copy is False:
                raise ConversionError(f"can't share memory and cast it to {dtype}; use copy=None")
            else:
                moved = cast(leaf, dtype, target, place, True)
        except (ConversionError, BackendError) as error:
            raise located(error, inventory.paths()[index]) from error.__cause__
        if holder is not None and moved is not leaf:
            like = leaf if place is None else None
            moved = native_variable(moved, target, *holder._settings, like)
            renewed[id(leaf)] = moved
        leaves[index] = moved
    if not inventory.objects or copy is False:
        return inventory.rebuild(leaves)
    return engine().unflatten(*_with_own_models(inventory, renewed, target))


def _with_own_models(
    inventory: Inventory, renewed: dict[int, Array], target: Backend
) -> tuple[Node, list[Any]]:
    """Copy the framework's own models and optimizers, around any new variables that they share."""
    state_of = functools.partial(saved_state, target)
    bare = {id(x) for x in inventory.leaves if owner(type(x)) is None and cell_of(x)}  # As arrays.
    held = [x for x in inventory.objects if id(x) not in bare and state_of(x) is not None]
    for path, variable in inventory.in_objects().items():
        if owner(type(variable.value)) is not target:
            raise ConversionError(
                f"at {format_path(path)}: convert can't reach a Variable in a plain object; make "
                "that object a pa.Module"
            )
        held += [x for x in inventory.objects if path[: len(way := inventory.path_to(x))] == way]
    old, new = set(renewed), set(map(id, renewed.values()))

    def count_in(objects: Iterable[Any], variables: set[int]) -> int:
        extras = [
            x for state in filter(None, map(state_of, objects)) for x in state.extras.values()
        ]
        return sum(identity(x) in variables for extra in extras for x in extra.trains)

    try:
        copies = dict(zip(map(id, held), deepcopy(held, renewed)))
        for x in [x.value for model in inventory.models for x in model.variables]:
            if target.mutable and id(x) in renewed:  # torch's own copy drops their attributes.
                renewed[id(x)].__dict__.update(deepcopy(vars(x), renewed))
        if count_in(copies.values(), new) < count_in({id(x): x for x in held}.values(), old):
            raise ValueError("an optimizer would not train the new variables")
    except Exception as error:
        raise ConversionError(
            f"at {format_path(inventory.path_to(held[0]))}: can't copy the {target.name} models "
            f"({error}); make an optimizer afterwards, or pass copy=False to share"
        ) from error
    return Objects(inventory.node, inventory.leaves).replaced(
        inventory.node, inventory.leaves, copies
    )


def _settle_objects(inventory: Inventory, target: Backend) -> None:
    """Leave no data of another framework behind: read it if it is one array, or else refuse it."""
    leaves = inventory.leaves
    for value in {id(x): x for x in inventory.objects}.values():
        for name, backend in active_backends():
            if backend is not target and (fix := backend.explain(type(value))):
                raise _left_behind(inventory, value, name, target, fix)
        cell = cell_of(value)
        if cell is not None and (home := owner(type(cell.read()))) and home is not target:
            if sum(x is value for x in leaves) < sum(x is value for x in inventory.objects):
                raise _left_behind(inventory, value, home.name, target, "hold a pa.variable")
            leaves[:] = [cell.read() if x is value else x for x in leaves]


def _left_behind(
    inventory: Inventory, value: Any, home: str, target: Backend, fix: str
) -> ConversionError:
    text = f"a {home} {type(value).__name__} is not a plain array, so it can't go to {target.name}"
    return located(ConversionError(f"{text}; {fix}"), inventory.path_to(value))


def _floating(dtype: Any) -> DType:
    found = as_dtype(dtype)
    if category(found) != "float":
        raise ConversionError(f"dtype= casts the floating leaves, so it can't be {found}")
    return found


def _changes(array: Array, backend: Backend, dtype: DType | None) -> bool:
    found = None if dtype is None else backend.numpy_dtype(array.dtype)
    return found is not None and found != dtype and category(found) == "float"


def _check_stays(model: Model, target: Backend, device: Any, dtype: Any) -> None:
    if model.backend is not target:
        change = f"converted to {target.name}"
    elif any(_changes(x.value, target, dtype) for x in model.variables):
        change = f"cast to {dtype} by convert"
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


def to_device(tree: _Tree, device: Any) -> _Tree:
    """Give a nest whose arrays are on `device`, in the backend that they share.

    >>> pa.to_device({"x": torch.ones(2)}, "meta")
    {'x': tensor(..., device='meta', size=(2,))}
    """
    return convert(tree, backend_of(tree), device=device)

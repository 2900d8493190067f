"""Tells which leaves of a nest have a gradient."""

from typing import Any

from polyarray._errors import BackendError, format_path
from polyarray._tree import roles
from polyarray.backend import is_inexact, numeric_owner
from polyarray.state import Inventory


def is_trainable(tree: Any) -> Any:
    """Give a nest like `tree` with a bool for each leaf: whether `grad` differentiates it.

    >>> pa.is_trainable({"w": np.ones(2), "steps": np.int32(0), "rate": 0.5})
    {'w': True, 'steps': False, 'rate': False}
    """
    inventory = Inventory(tree)
    for model in inventory.models:
        if any(x.trainable for x in model.variables):
            raise BackendError(
                f"at {format_path(model.path)}: the variables of a {model.backend.name} model are "
                "not leaves; freeze them, or train them with the framework's own optimizer"
            )
    return inventory.rebuild(list(map(_has_gradient, inventory.leaves, roles(inventory.node))))


def _has_gradient(leaf: Any, role: str) -> bool:
    backend = numeric_owner(leaf)
    if backend is None:
        return role == "object" and isinstance(leaf, float)
    return role not in ("module", "frozen") and is_inexact(backend.numpy_dtype(leaf.dtype))

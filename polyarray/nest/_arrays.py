"""Finds the backend that the arrays of a nest share."""

from collections.abc import Callable, Iterable
from typing import Any

from polyarray._errors import BackendError, NestError, Path, format_path
from polyarray.backend import Backend
from polyarray.backend._default import get_backend
from polyarray.backend._registry import HOST, owner
from polyarray.nest._engine import engine
from polyarray.nest._models import Model, find_models
from polyarray.nest._nodes import Node
from polyarray.nest._structure import paths


def common_backend(leaves: Iterable[Any], path_of: Callable[[int], Path]) -> Backend | None:
    """Give the backend of these leaves, to which NumPy defers, or `None` if none is an array."""
    chosen, chosen_at, last = None, 0, None
    for index, leaf in enumerate(leaves):
        if type(leaf) is last:
            continue
        last = type(leaf)
        backend = owner(last)
        if backend is None or backend is chosen:
            continue
        if chosen is None or chosen.name == HOST:
            chosen, chosen_at = backend, index
        elif backend.name != HOST:
            first, second = format_path(path_of(chosen_at)), format_path(path_of(index))
            raise BackendError(
                f"arrays of two frameworks meet: {chosen.name} at {first} and {backend.name} at "
                f"{second}; use pa.convert to pick one"
            )
    return chosen


def backend_of(tree: Any) -> Backend:
    """Give the backend of the arrays in a nest, or the default if it has none.

    NumPy defers to another framework. Two other frameworks are a `BackendError`.

    >>> pa.backend_of({"obs": np.zeros(3), "reward": 1.0}).name
    'numpy'
    """
    leaves, node, _, objects = engine().survey(tree)
    return backend_among(leaves, node, find_models(leaves, node, objects))


def backend_among(leaves: list[Any], node: Node, models: list[Model]) -> Backend:
    """Give the backend of a flattened nest's arrays and of the native models in it."""
    held = [(model.path, model.variables[0][1]) for model in models if model.variables]
    arrays = [*leaves, *[array for _, array in held]] if held else leaves
    found = common_backend(arrays, lambda i: [*paths(node), *[path for path, _ in held]][i])
    return found or get_backend()


def as_integer(value: Any, name: str) -> int:
    if type(value) is int:
        return value
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise NestError(f"{name} must be an integer, found {type(value).__name__}")
    return int(value.__index__())


def check_axis(axis: int, rank: int, path: Path) -> int:
    """Give an axis of an array with this rank as a non-negative number."""
    if not -rank <= axis < rank:
        raise NestError(
            f"at {format_path(path)}: there is no axis {axis} in an array of rank {rank}"
        )
    return axis % rank

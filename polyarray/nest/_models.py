"""Finds the frameworks' own models in a nest, where they are opaque."""

from typing import Any, NamedTuple

from polyarray._errors import Path
from polyarray.backend import Array, Backend, _registry
from polyarray.backend._tracing import traced_as
from polyarray.nest._kinds import STATIC, VARIABLE
from polyarray.nest._nodes import Node, static_value
from polyarray.nest._structure import places


class Model(NamedTuple):
    path: Path
    position: int
    """The number of leaves that come before it."""
    value: Any
    backend: Backend
    variables: list[tuple[str, Array, bool]]
    """Each one's name, the framework's variable, and whether it is trainable."""


@traced_as(lambda leaves, node, objects: [])
def find_models(leaves: list[Any], node: Node, objects: list[Any]) -> list[Model]:
    """List the native models in leaf order, given the results of the engine's `survey`."""
    if not objects:
        return []
    backends = [backend for _, backend in _registry.active()]
    claimed = {
        key: (backend, variables)
        for key, value in {id(value): value for value in objects}.items()
        for backend in backends
        if (variables := backend.model_variables(value)) is not None
    }
    models, position = [], 0
    for path, place in places(node) if claimed else ():
        is_leaf = place is None or place[0] == VARIABLE
        if place is None or place[0] == STATIC:
            value = leaves[position] if is_leaf else static_value(place)
            if id(value) in claimed:
                models.append(Model(path, position, value, *claimed[id(value)]))
        position += is_leaf
    return models

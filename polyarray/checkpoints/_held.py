"""Finds a framework's own models and optimizers in a tree, and what a checkpoint keeps of each."""

from typing import Any, NamedTuple

from polyarray._errors import Path
from polyarray._tree import Constant, Leaf, part_of, places
from polyarray.backend import Array, Backend, Cell, ModelState, active_backends, hosting_of, owner
from polyarray.state import Inventory


class Held(NamedTuple):
    path: Path
    value: Any
    backend: Backend
    state: ModelState


def held_in(inventory: Inventory) -> list[Held]:
    found, leaves, backends = [], iter(inventory.leaves), [x for _, x in active_backends()]
    for path, place in places(inventory.node):
        part = part_of(place)
        if isinstance(part, (Leaf, Constant)):
            value = next(leaves) if isinstance(part, Leaf) else part.value
            if type(value).__module__ != "builtins" and owner(type(value)) is None:
                for backend in backends:
                    if (state := hosting_of(backend).models.state_of(value)) is not None:
                        found.append(Held(path, value, backend, state))
                        break
    return found


def value_of(native: Array | Cell) -> Array:
    return native.read() if isinstance(native, Cell) else native

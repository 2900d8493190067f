"""Keeps a variable that a Flax NNX model holds twice as one, though JAX's trees have no ties."""

import dataclasses
import sys
from typing import Any

import jax


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Repeat:
    """Takes the place of a variable that came earlier in the model."""

    position: int


def nnx_class(name: str) -> Any:
    """Give a class of NNX's, or, if that isn't imported, what nothing is an instance of."""
    return getattr(sys.modules.get("flax.nnx"), name, ())


def _parts(model: Any) -> tuple[list[Any], Any]:
    ends = (nnx_class("Variable"), Repeat)
    parts, treedef = jax.tree_util.tree_flatten(model, lambda part: isinstance(part, ends))
    return parts, treedef


def without_repeats(model: Any) -> Any:
    """Give a model that holds each of the same variables once, or `None` if this one does."""
    if not isinstance(model, nnx_class("Module")):
        return None
    (parts, treedef), variable = _parts(model), nnx_class("Variable")
    firsts: dict[int, int] = {}
    has_repeats = False
    for position, part in enumerate(parts):
        if isinstance(part, variable) and firsts.setdefault(id(part), position) != position:
            parts[position], has_repeats = Repeat(firsts[id(part)]), True
    return treedef.unflatten(parts) if has_repeats else None


def with_repeats(model: Any) -> Any:
    parts, treedef = _parts(model)
    return treedef.unflatten([parts[x.position] if isinstance(x, Repeat) else x for x in parts])

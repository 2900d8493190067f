"""Reads Gymnasium's spaces and dm_env's specs. Whoever has one has imported its library."""

import sys
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from polyarray._errors import Path, SchemaError, located
from polyarray._tree import Container, engine, part_of, paths
from polyarray.backend import DType

_GYMNASIUM, _DM_ENV = "gymnasium.spaces", "dm_env.specs"


class Branch(NamedTuple):
    """A Dict or Tuple space, or one level of a nest of spaces."""

    parts: dict[Any, Any]
    """The space under each key, index or field, in the order of the flat vector."""
    rebuild: Callable[[list[Any]], Any]
    """Makes the container of a value from a list in that order."""
    is_mapping: bool


class Field(NamedTuple):
    """A space of one array."""

    kind: Literal["box", "binary", "choice"]
    """Each element of a choice is one of the integers from `low` to `high`."""
    shape: tuple[int, ...]
    dtype: DType
    low: Any = None
    high: Any = None


def _is(space: Any, library: str, name: str) -> bool:
    return isinstance(space, getattr(sys.modules.get(library), name, ()))


def is_gymnasium_space(space: Any) -> bool:
    return _is(space, _GYMNASIUM, "Space")


def read_space(space: Any) -> Branch | Field | None:
    """Read the top of a space, or give `None` if its values are not arrays of fixed shapes."""
    if _is(space, _GYMNASIUM, "Box"):
        return Field("box", space.shape, space.dtype, space.low, space.high)
    if _is(space, _GYMNASIUM, "Discrete"):
        return Field("choice", (), space.dtype, space.start, space.start + (space.n - 1))
    if _is(space, _GYMNASIUM, "Dict"):
        return Branch(space.spaces, lambda parts: dict(zip(space.spaces, parts)), True)
    if _is(space, _GYMNASIUM, "Tuple"):
        return Branch(dict(enumerate(space.spaces)), tuple, False)
    if _is(space, _GYMNASIUM, "MultiDiscrete"):
        last = space.start + (space.nvec - 1)
        return Field("choice", space.shape, space.dtype, space.start, last)
    if _is(space, _GYMNASIUM, "MultiBinary"):
        return Field("binary", space.shape, space.dtype, 0, 1)
    if _is(space, _DM_ENV, "DiscreteArray"):
        return Field("choice", (), space.dtype, space.minimum, space.maximum)
    if _is(space, _DM_ENV, "BoundedArray"):
        return Field("box", space.shape, space.dtype, space.minimum, space.maximum)
    if _is(space, _DM_ENV, "Array"):
        return None if space.dtype.kind in "OSU" else Field("box", space.shape, space.dtype)
    return None if is_gymnasium_space(space) else _read_nest(space)


def _read_nest(tree: Any) -> Branch | None:
    children, node = engine().flatten(tree, lambda part: part is not tree)
    top = part_of(node)
    if not isinstance(top, Container):
        return None
    parts = {path[0]: child for path, child in zip(paths(node), children)}
    return Branch(parts, lambda parts: engine().unflatten(node, parts), top.order is not None)


def read_arrays_space(space: Any, path: Path) -> Branch | Field:
    """Do `read_space`, but refuse what it can't read."""
    found = read_space(space)
    if found is not None:
        return found
    text = (
        "expected a Gymnasium Box, Discrete, MultiDiscrete, MultiBinary, Dict or Tuple, a dm_env "
        f"spec of numbers, or a nest of those, found {type(space).__name__}"
    )
    if path and isinstance(path[-1], str):
        text += f"; leave it out, as in {{k: s for k, s in space.items() if k != {path[-1]!r}}}"
    elif path:
        text += "; leave it out, by passing a plain tuple or dict of the other spaces"
    raise located(SchemaError(text), path)

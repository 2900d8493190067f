"""Makes a schema from an example or from a Gymnasium space."""

from collections.abc import Iterator
from typing import Any

from polyarray._errors import Path, SchemaError, format_path, located
from polyarray._tree import Container, Leaf, Node, Tie, engine, node_of, part_of, paths
from polyarray.schema._base import Schema
from polyarray.schema._check import inspect
from polyarray.schema._dimensions import as_shape
from polyarray.schema._schemas import VariableSchema, as_schema


def schema_of(value: Any, outer: Any = ()) -> Schema:
    """Give the schema of an example. A Python float counts as float64, and an int as int64.

    Args:
        value: A nest of arrays, Python numbers and `None`.
        outer: The dimensions that stand for its leading axes.

    >>> pa.schema_of(np.zeros((32, 4), np.float32), outer=(pa.BATCH,))
    VariableSchema(float32[batch, 4])
    """
    leading = as_shape(outer)

    def describe(path: Path, leaf: Any) -> VariableSchema | None:
        if leaf is None:
            return None
        found = inspect(leaf)
        if found is None or found.shape is None:
            what = type(leaf).__name__ if found is None else "an unknown rank"
            raise SchemaError(
                f"at {format_path(path)}: expected an array or a number, found {what}"
            )
        shape = [size if isinstance(size, int) else None for size in found.shape[len(leading) :]]
        try:
            return VariableSchema([*leading, *shape], found.dtype)
        except SchemaError as error:
            raise located(error, path) from None

    leaves, node = engine().flatten(value, None)
    described = iter([describe(path, leaf) for path, leaf in zip(paths(node), leaves)])
    placed: list[Any] = []
    schema = as_schema(engine().unflatten(_for_schemas(node, described, [], placed), placed))
    if leading:
        schema.validate(value)
    return schema


def _for_schemas(node: Node, leaves: Iterator[Any], seen: list[Any], placed: list[Any]) -> Node:
    """Put a plain leaf for each Variable, and a dict for a mapping that may hold only tensors."""
    part = part_of(node)
    if isinstance(part, Leaf):
        seen.append(next(leaves))
    if isinstance(part, (Leaf, Tie)):
        placed.append(seen[part.leaf if isinstance(part, Tie) else -1])
        return node_of(Leaf())
    if not isinstance(part, Container):
        return node
    children = []
    for child in part.children:
        children.append(_for_schemas(child, leaves, seen, placed))
    if part.kind == "foreign" and part.order is not None:
        part = part._replace(kind="dict", cls=dict)
    return node_of(part._replace(children=tuple(children)))


def from_space(space: Any) -> Schema:
    """Give the schema of a Gymnasium Box, Discrete, MultiDiscrete, MultiBinary, Dict or Tuple.

    >>> pa.from_space(gymnasium.spaces.Discrete(3, start=1))
    VariableSchema(int64[], minimum=1, maximum=3)
    """
    return as_schema(_from_space(space, ()))


def _from_space(space: Any, path: Path) -> Any:
    try:
        from gymnasium import spaces
    except ImportError as error:
        raise SchemaError("from_space needs Gymnasium; run `pip install gymnasium`") from error

    if isinstance(space, spaces.Dict):
        return {key: _from_space(part, (*path, key)) for key, part in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(_from_space(part, (*path, index)) for index, part in enumerate(space.spaces))
    if isinstance(space, spaces.Box):
        low, high = space.low, space.high
    elif isinstance(space, spaces.Discrete):
        low, high = space.start, space.start + (space.n - 1)
    elif isinstance(space, spaces.MultiDiscrete):
        low, high = space.start, space.start + (space.nvec - 1)
    elif isinstance(space, spaces.MultiBinary):
        low, high = 0, 1
    else:
        text = (
            "expected a Gymnasium Box, Discrete, MultiDiscrete, MultiBinary, Dict or Tuple, "
            f"found {type(space).__name__}"
        )
        raise located(SchemaError(text), path)
    return VariableSchema(space.shape, space.dtype, minimum=low, maximum=high)

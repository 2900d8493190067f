"""Makes a schema from an example or from an environment's space."""

from collections.abc import Iterator
from typing import Any

from polyarray._errors import Path, SchemaError, format_path, located
from polyarray._tree import Container, Leaf, Node, Tie, engine, node_of, part_of, paths
from polyarray.schema._base import Schema
from polyarray.schema._check import inspect
from polyarray.schema._dimensions import as_shape
from polyarray.schema._schemas import VariableSchema, as_schema
from polyarray.schema._spaces import Branch, read_arrays_space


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
    """Give the schema of a Gymnasium space, a dm_env spec, or a nest of those.

    Args:
        space: Of Gymnasium's, a Box, Discrete, MultiDiscrete, MultiBinary, Dict or Tuple.

    >>> pa.from_space(gymnasium.spaces.Discrete(3, start=1))
    VariableSchema(int64[], minimum=1, maximum=3)
    """
    return as_schema(_from_space(space, ()))


def _from_space(space: Any, path: Path) -> Any:
    if space is None and path:
        return None
    found = read_arrays_space(space, path)
    if isinstance(found, Branch):
        return found.rebuild([_from_space(x, (*path, step)) for step, x in found.parts.items()])
    try:
        return VariableSchema(found.shape, found.dtype, minimum=found.low, maximum=found.high)
    except SchemaError as error:
        raise located(error, path) from None

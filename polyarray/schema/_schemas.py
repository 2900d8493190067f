"""The schema of one array, and the schema of a nest."""

import functools
import textwrap
from collections.abc import Iterator
from typing import Any, final

import numpy as np

from polyarray._errors import ConversionError, SchemaError, format_path
from polyarray._tree import (
    Container,
    Leaf,
    Node,
    Tie,
    engine,
    node_of,
    part_of,
    paths,
    render,
    unordered,
)
from polyarray.backend import DType, HostArray, as_dtype
from polyarray.schema import _bounds
from polyarray.schema._base import Schema, Shape
from polyarray.schema._check import Described, shape_fits
from polyarray.schema._dimensions import as_shape, format_array, read_sizes

_LEAF = node_of(Leaf())


@final
class VariableSchema(Schema, Described):
    """Describes one array.

    Args:
        shape: Sizes, names, or `None` for any size.
        dtype: A name, a Python type or any framework's dtype.
        minimum: The least value, or an array of them that broadcasts to the shape.
        maximum: Likewise the greatest value.

    >>> pa.VariableSchema([pa.BATCH, 3], "float32", minimum=0)
    VariableSchema(float32[batch, 3], minimum=0.)
    """

    def __init__(self, shape: Any, dtype: Any, *, minimum: Any = None, maximum: Any = None) -> None:
        shape = as_shape(shape)
        try:
            dtype = as_dtype(dtype)
        except ConversionError as error:
            raise SchemaError(str(error)) from None
        low = _bounds.read_bound(minimum, "minimum", shape, dtype)
        high = _bounds.read_bound(maximum, "maximum", shape, dtype)
        if low is not None and high is not None and np.any(low > high):
            least, most = _bounds.format_bound(low), _bounds.format_bound(high)
            raise SchemaError(f"the minimum {least} is above the maximum {most}")
        self._fill(_LEAF, [(dtype, shape)], [(low, high)])

    @property
    def shape(self) -> Shape:
        """The dimensions."""
        return self._rules[0][1]  # type: ignore[index]

    @property
    def dtype(self) -> DType:
        """The NumPy dtype."""
        return self._rules[0][0]  # type: ignore[index]

    @property
    def minimum(self) -> HostArray | None:
        """The lower bound as a read-only array, or `None`."""
        return self._bounds[0][0]

    @property
    def maximum(self) -> HostArray | None:
        """The upper bound as a read-only array, or `None`."""
        return self._bounds[0][1]

    def match_shape(self, shape: Any, **dims: Any) -> bool:
        """Tell whether an array of this shape would fit.

        Args:
            shape: Sizes. One that is unknown, such as `None`, fits any.
            **dims: The sizes that names must have.

        >>> square = pa.VariableSchema(["n", "n"], "float32")
        >>> square.match_shape((3, 3)), square.match_shape((3, 4))
        (True, False)
        """
        sizes = [int(size) if isinstance(size, np.integer) else size for size in shape]
        return shape_fits(sizes, self.shape, read_sizes(dims, self._names))

    def _leaves(self) -> list[Any]:
        return [self]

    def _key(self) -> tuple[Any, ...]:
        return self._rules, _bounds.bound_key(self.minimum), _bounds.bound_key(self.maximum)

    def __eq__(self, other: object) -> bool:
        return self._key() == other._key() if type(other) is VariableSchema else NotImplemented

    def __hash__(self) -> int:
        return hash(self._key())

    def __reduce__(self) -> tuple[Any, ...]:
        bounded = functools.partial(VariableSchema, minimum=self.minimum, maximum=self.maximum)
        return bounded, (self.shape, self.dtype.name)

    def _summary(self) -> str:
        bounds = [("minimum", self.minimum), ("maximum", self.maximum)]
        parts = [f"{name}={_bounds.format_bound(x)}" for name, x in bounds if x is not None]
        return ", ".join([format_array(self.dtype, self.shape, {}), *parts])

    def __repr__(self) -> str:
        return f"VariableSchema({self._summary()})"


@final
class NestSchema(Schema):
    """Describes a nest of arrays. A place that is `None` here must be `None` in the value.

    Args:
        tree: Dicts, tuples, dataclasses and the like, with a schema or `None` at each leaf.

    >>> pa.NestSchema({"obs": {"pos": pa.VariableSchema([3], "float32")}, "h": None})
    NestSchema(
      obs:
        pos: float32[3]
      h: None
    )
    """

    def __init__(self, tree: Any) -> None:
        leaves, node = engine().flatten(tree, None)
        if any(isinstance(leaf, NestSchema) for leaf in leaves):
            opened = [leaf.tree if isinstance(leaf, NestSchema) else leaf for leaf in leaves]
            leaves, node = engine().flatten(engine().unflatten(node, opened), None)
        for index, leaf in enumerate(leaves):
            if leaf is not None and not isinstance(leaf, VariableSchema):
                raise SchemaError(
                    f"at {format_path(paths(node)[index])}: expected a schema or None, found "
                    f"{type(leaf).__name__}; pa.schema_of describes an example"
                )
        self._fill(
            node,
            [None if leaf is None else leaf._rules[0] for leaf in leaves],
            [(None, None) if leaf is None else leaf._bounds[0] for leaf in leaves],
        )

    def _leaves(self) -> list[Any]:
        return [
            rule and object.__new__(VariableSchema)._fill(_LEAF, [rule], [bounds])
            for rule, bounds in zip(self._rules, self._bounds)
        ]

    @property
    def tree(self) -> Any:
        """A new nest with a `VariableSchema` at each leaf.

        >>> step = pa.NestSchema({"obs": pa.VariableSchema([3], "float32"), "state": None})
        >>> step.tree
        {'obs': VariableSchema(float32[3]), 'state': None}
        """
        return engine().unflatten(self._node, self._leaves())

    def __getitem__(self, key: Any) -> Any:
        """Give the schema under a key, an index or a field name.

        >>> step = pa.NestSchema({"obs": pa.VariableSchema([3], "float32"), "state": None})
        >>> step["obs"]
        VariableSchema(float32[3])
        """
        tree = self.tree
        outer = self._outermost()
        is_mapping, keys = outer.order is not None, list(outer.steps)
        by_name = isinstance(key, str) and not is_mapping
        if (by_name or is_mapping or not keys) and key not in keys:
            raise KeyError(f"the schema has no {key!r}; it has {keys}")
        part = getattr(tree, key) if by_name else tree[key]
        return part if part is None else as_schema(part)

    def __iter__(self) -> Iterator[Any]:
        """Iterate as the outermost container does: over keys, or over the schemas of its items.

        >>> step = pa.NestSchema({"obs": pa.VariableSchema([3], "float32"), "state": None})
        >>> list(step)
        ['obs', 'state']
        """
        outer = self._outermost()
        if outer.order is not None:
            return (outer.steps[position] for position in outer.order)
        return (self[key] for key in outer.steps)

    def _outermost(self) -> Container:
        part = part_of(self._node)
        return part if isinstance(part, Container) else Container("tuple", tuple, ())

    def _key(self) -> tuple[Any, ...]:
        return unordered(self._node), tuple(self._leaves())

    def __eq__(self, other: object) -> bool:
        return self._key() == other._key() if type(other) is NestSchema else NotImplemented

    def __hash__(self) -> int:
        return hash(self._key())

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (self._node, self._leaves())

    def __repr__(self) -> str:
        label, lines = _outline(self._node, iter(self._leaves()))
        body = textwrap.indent("\n".join(lines), "  ")
        return f"NestSchema({label}\n{body}\n)" if lines else f"NestSchema({label})"


def _unpickle(node: Node, leaves: list[Any]) -> NestSchema:
    return NestSchema(engine().unflatten(node, leaves))


def _outline(node: Node, leaves: Iterator[Any]) -> tuple[str, list[str]]:
    """Give what to write beside a part's key, and the lines to write under it."""
    part = part_of(node)
    if isinstance(part, Leaf):
        leaf = next(leaves)
        return "None" if leaf is None else leaf._summary(), []
    if not isinstance(part, Container):
        return "(tied)" if isinstance(part, Tie) else render(node), []
    parts, lines = [_outline(child, leaves) for child in part.children], []
    for position in part.order or range(len(parts)):
        label, below = parts[position]
        lines.append(f"{format_path([part.steps[position]])}: {label}".rstrip())
        lines += [f"  {line}" for line in below]
    return "" if part.cls is dict and lines else part.cls.__name__, lines


def as_schema(tree: Any) -> Schema:
    """Give a schema as it is, and wrap a plain nest of schemas."""
    return tree if isinstance(tree, Schema) else NestSchema(tree)

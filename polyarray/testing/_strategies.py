"""Hypothesis strategies for dtypes, nests, schemas and values."""

import collections
import dataclasses
from typing import Any

import numpy as np
from hypothesis import strategies as st

from polyarray import nest
from polyarray.backend import (
    BackendLike,
    DType,
    HostArray,
    as_dtype,
    dtype_info,
    dtype_limits,
    get_backend,
    is_inexact,
)
from polyarray.schema import BATCH, TIMESTEPS, NestSchema, Schema, VariableSchema, as_schema
from polyarray.state import convert

_NAMES = (
    "float32 int32 bool uint8 int8 int16 int64 uint16 uint32 uint64 "
    "float16 bfloat16 float64 complex64 complex128"
)

Pair = collections.namedtuple("Pair", ["first", "second"])


@dataclasses.dataclass(frozen=True)
class Record:
    z: Any
    a: Any


def dtypes(backend: BackendLike = "numpy") -> st.SearchStrategy[DType]:
    """Draw one of the usual dtypes that a backend stores without narrowing.

    >>> hypothesis.find(testing.dtypes(), lambda dtype: dtype.kind == "c")
    dtype('complex64')
    """
    target = get_backend(backend)
    known = [as_dtype(name) for name in _NAMES.split()]
    return st.sampled_from(
        [x for x in known if target.narrow(x) == x and target.native_dtype(x) is not None]
    )


def nests(leaves: st.SearchStrategy[Any], max_leaves: int = 8) -> st.SearchStrategy[Any]:
    """Draw dicts, OrderedDicts, lists, tuples, namedtuples and dataclasses around these leaves.

    >>> hypothesis.find(testing.nests(testing.dtypes()), lambda tree: type(tree) is list)
    []
    """
    keys = st.sampled_from(["obs", "act", "a", "z", "7", "a.b", 0, 7])

    def containers(parts: st.SearchStrategy[Any]) -> st.SearchStrategy[Any]:
        mappings, lists = st.dictionaries(keys, parts, max_size=4), st.lists(parts, max_size=3)
        return st.one_of(
            mappings,
            lists,
            lists.map(tuple),
            mappings.map(collections.OrderedDict),
            st.builds(Pair, parts, parts),
            st.builds(Record, parts, parts),
        )

    return st.recursive(leaves, containers, max_leaves=max_leaves)


def schemas(
    dtypes: st.SearchStrategy[Any] | None = None, *, named: bool = True
) -> st.SearchStrategy[Schema]:
    """Draw a `VariableSchema` or a `NestSchema` of small arrays.

    Args:
        dtypes: The dtypes to use, if not all of NumPy's usual ones.
        named: Whether `batch` and `timesteps` may be among the dimensions.

    >>> hypothesis.find(testing.schemas(), lambda schema: type(schema) is pa.VariableSchema)
    VariableSchema(float32[])
    """
    dimensions = st.sampled_from([2, 1, 3, 0, *([BATCH, TIMESTEPS] if named else [])])
    chosen = st.sampled_from(_NAMES.split()) if dtypes is None else dtypes
    return nests(st.builds(VariableSchema, st.lists(dimensions, max_size=3), chosen), 5).map(
        as_schema
    )


def values(schema: Any, *, backend: BackendLike = "numpy", **dims: Any) -> st.SearchStrategy[Any]:
    """Draw a nest that fits a schema. Unbounded floats include NaN, infinities and -0.0.

    Args:
        schema: A schema, or a plain nest of schemas.
        backend: The backend of the arrays.
        **dims: Sizes of names. Any other open dimension gets a size from 0 to 3.

    >>> schema = pa.VariableSchema([pa.BATCH], "int8", minimum=5, maximum=5)
    >>> hypothesis.find(testing.values(schema, batch=2), lambda value: True)
    array([5, 5], dtype=int8)
    """
    filled, target = as_schema(schema).substitute(**dims), get_backend(backend)

    @st.composite
    def fitting(draw: st.DrawFn) -> Any:
        sizes = st.integers(0, 3)
        sized = filled.substitute(**{name: draw(sizes) for name in filled._names})
        rng = np.random.default_rng(draw(st.integers(0, 2**32 - 1)))

        def make(leaf: VariableSchema | None) -> HostArray | None:
            if leaf is None:
                return None
            shape = [draw(sizes) if size is None else size for size in leaf.shape]
            closed = VariableSchema(shape, leaf.dtype, minimum=leaf.minimum, maximum=leaf.maximum)
            array: HostArray = closed.sample(rng, backend="numpy")
            if array.size and leaf.minimum is None and leaf.maximum is None:
                for extreme in draw(st.lists(_extremes(target.narrow(leaf.dtype)), max_size=2)):
                    array.flat[rng.integers(array.size)] = extreme
            return array

        return convert(
            nest.map(make, sized.tree if isinstance(sized, NestSchema) else sized), target
        )

    return fitting()


def _extremes(dtype: DType) -> st.SearchStrategy[Any]:
    if not is_inexact(dtype):
        return st.sampled_from(dtype_limits(dtype))
    info = dtype_info(dtype)
    return st.sampled_from([-0.0, np.inf, -np.inf, np.nan, info.max, info.tiny])

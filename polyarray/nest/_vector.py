"""Joins the arrays of a nest into one vector, and cuts such a vector up again."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from polyarray._errors import ConversionError, NestError, format_path, located
from polyarray._tree import Node, accelerator, engine, paths
from polyarray.backend import (
    Array,
    Backend,
    DType,
    adopt,
    category,
    check_range,
    common_backend,
    dtype_of,
    framework,
    get_backend,
    holds_exactly,
    host_backend,
    host_values,
    is_traced,
    kernel,
    move,
    numeric_owner,
    owner,
    promote,
)
from polyarray.nest._sharing import opened

Shape = tuple[int, ...]


def ravel(tree: Any) -> tuple[Array, Callable[[Array], Any]]:
    """Join the arrays of a nest into a new vector, and give the function that undoes it.

    That function restores shapes, dtypes and the other leaves. It takes a vector of any framework,
    with any leading axes. Dtypes that no one vector can hold exactly are refused.

    >>> vector, unravel = nest.ravel({"w": np.ones((1, 2)), "b": np.zeros(1), "name": "a"})
    >>> vector
    array([0., 1., 1.])
    >>> unravel(vector + 1)
    {'w': array([[2., 2.]]), 'b': array([1.]), 'name': 'a'}
    """
    fast = accelerator()
    if fast is not None:
        done: tuple[Array, Callable[[Array], Any]] | None = fast.ravel(tree, _PackedUnravel)
        if done is not None:
            return done
    leaves, node = opened(tree)
    places = [index for index, leaf in enumerate(leaves) if numeric_owner(leaf) is not None]
    backend = common_backend(leaves, lambda index: paths(node)[index]) or get_backend()
    arrays, shapes, dtypes = [], [], []
    for index in places:
        try:
            array = _plain(leaves[index], backend)
            dtypes.append(dtype_of(array, backend))
        except ConversionError as error:
            raise located(error, paths(node)[index]) from error.__cause__
        shape = backend.shape(array)
        if shape is None or any(size is None for size in shape):
            raise NestError(f"at {format_path(paths(node)[index])}: can't ravel an unknown shape")
        arrays.append(array)
        shapes.append(shape)
        leaves[index] = None
    unravel = _Unravel(node, leaves, places, shapes, dtypes)
    if not arrays:
        return adopt(np.zeros(0, np.float32), backend), unravel
    wide = _vector_dtype(node, places, dtypes, backend)
    xp, native = backend.xp, backend.native_dtype(wide)
    if not framework(backend):
        return np.concatenate(arrays, axis=None, dtype=wide, casting="unsafe"), unravel
    pieces = [x if dtype == wide else xp.astype(x, native) for x, dtype in zip(arrays, dtypes)]
    return xp.concat(pieces, axis=None), unravel


def _plain(leaf: Array, backend: Backend) -> Array:
    return move(leaf, backend) if framework(backend) else backend.to_host(leaf)[0]


def _vector_dtype(node: Node, places: list[int], dtypes: list[DType], backend: Backend) -> DType:
    wide = dtypes[0]
    for index, dtype in zip(places, dtypes):
        if category(dtype) is None:
            raise NestError(f"at {format_path(paths(node)[index])}: {dtype} is not a number")
        if dtype != wide:
            wide = backend.narrow(promote(wide, dtype))
    for index, dtype in zip(places, dtypes):
        if dtype != wide and not holds_exactly(wide, dtype):
            raise NestError(
                f"at {format_path(paths(node)[index])}: a {wide} vector can't hold every {dtype} "
                "exactly; cast this array, or leave it out of the nest"
            )
    return wide


class _Unravel:
    """Turns a vector back into a nest."""

    def __init__(
        self,
        node: Node,
        others: list[Any],
        places: list[int],
        shapes: list[Shape],
        dtypes: list[DType],
    ) -> None:
        self._node, self._others, self._places = node, others, places
        self._shapes, self._dtypes = shapes, dtypes

    def __call__(self, vector: Array) -> Any:
        backend = owner(type(vector))
        if backend is None:
            vector = np.asarray(vector)
            backend = host_backend()
        shape = backend.shape(vector)
        sizes = [math.prod(leaf_shape) for leaf_shape in self._shapes]
        if not shape or (isinstance(shape[-1], int) and shape[-1] != sum(sizes)):
            raise NestError(f"expected a last axis of size {sum(sizes)}, found shape {shape}")
        if backend.mutable:
            vector = move(vector, backend, copy=True)  # A search may reuse its vector.
        found = dtype_of(vector, backend)
        leaves = list(self._others)
        pieces = split(backend, vector, self._shapes, shape[:-1]) if sizes else []
        for index, piece, dtype in zip(self._places, pieces, self._dtypes):
            try:
                leaves[index] = piece if dtype == found else _restore(piece, found, dtype, backend)
            except ConversionError as error:
                raise located(error, paths(self._node)[index]) from None
        return engine().unflatten(self._node, leaves)


def split(backend: Backend, vector: Array, shapes: list[Shape], outer: Shape = ()) -> list[Array]:
    """Cut the last axis into arrays of these shapes. `outer` has the sizes of the other axes."""
    pieces: list[Array] | None = None if outer else kernel(backend, "split")(vector, shapes)
    if pieces is not None:
        return pieces
    outer = tuple([-1 if size is None else size for size in outer])
    pieces, start = [], 0
    for shape in shapes:
        end = start + math.prod(shape)
        pieces.append(backend.xp.reshape(vector[..., start:end], (*outer, *shape)))
        start = end
    return pieces


def _restore(piece: Array, found: DType, dtype: DType, backend: Backend) -> Array:
    if category(found) == "complex" and category(dtype) != "complex":
        piece = backend.xp.real(piece)
    dtype = backend.narrow(dtype)
    if category(dtype) in ("int", "bool"):
        _check_range(piece, dtype, backend)
    return backend.xp.astype(piece, backend.native_dtype(dtype))


def _check_range(piece: Array, dtype: DType, backend: Backend) -> None:
    """Refuse values that a cast would cut or wrap around. A traced array has none to check."""
    if is_traced(piece) or not (host := host_values(piece)).size:
        return
    if category(dtype) == "int":
        check_range(host.min().item(), host.max().item(), dtype)
    if (lost := host[host.astype(dtype) != host]).size:
        raise ConversionError(f"{dtype} can't hold {lost[0]!s}; round the vector first")


class _PackedUnravel(tuple[Node, DType, bytes]):
    """The accelerator's unravel. Its bytes hold each array's rank, followed by its sizes."""

    __slots__ = ()

    def __call__(self, vector: Array) -> Any:
        node, dtype, layout = self
        numbers = iter(np.frombuffer(layout, np.intp).tolist())
        shapes = [tuple([next(numbers) for _ in range(rank)]) for rank in numbers]
        count = len(shapes)
        return _Unravel(node, [None] * count, list(range(count)), shapes, [dtype] * count)(vector)

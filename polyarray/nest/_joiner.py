"""Stacks or concatenates the leaves that a list of nests have at one place."""

from typing import Any

import numpy as np

from polyarray._arguments import check_axis
from polyarray._errors import NestError, Path, format_path
from polyarray._tree import Node, engine, paths
from polyarray.backend import (
    Array,
    Backend,
    DType,
    adopt,
    aligned_empty,
    cast,
    category,
    dtype_of,
    host_backend,
    kernel,
    move,
    native_order,
    native_owner,
    numeric_owner,
    owner,
    place_with,
    promote,
)
from polyarray.nest._filling import fill_value, filled_like


def _first_of_each_type(column: list[Any]) -> list[int]:
    types = list(map(type, column))
    if types.count(types[0]) == len(types):
        return [0]
    return sorted(map(types.index, set(types)))


class Joiner:
    """Stacks or concatenates the leaves at one place."""

    def __init__(
        self, column: list[Any], node: Node, place: int, axis: int, stacking: bool
    ) -> None:
        self.column, self.node, self.place = column, node, place
        self.axis, self.stacking = axis, stacking
        source = native_owner(column[0])
        self._stacked = None
        if source is not None and stacking and axis == 0:
            self._stacked = kernel(source, "stack")(column)
        is_sole = source is not None and (self._stacked is not None or engine().are_alike(column))
        self._sole_source = source if is_sole else None

    def examples(self) -> list[int]:
        """Give the index of one item for each type of leaf."""
        return [0] if self._sole_source is not None else _first_of_each_type(self.column)

    def join(self, target: Backend, skip_none: bool, fill: Any = None) -> Any:
        column = self.column
        if self._stacked is not None:
            return move(self._stacked, target)
        if self._sole_source is not None:
            return move(self._native(column, self._sole_source), target)
        present = [leaf for leaf in column if leaf is not None]
        if not present:
            return None
        if len(present) < len(column) and fill is not None:
            present = self._filled(present, fill)
        elif len(present) < len(column) and not skip_none:
            fix = "; pass skip_none=True to leave such items out, or fill= to fill them in"
            self.refuse_gaps(fix if self.stacking else "")
        sources = [native_owner(present[index]) for index in _first_of_each_type(present)]
        frameworks = [found for found in sources if found is not None]
        if not frameworks:
            host = self._host(present)
            return adopt(host, target) if numeric_owner(host) else host
        source = frameworks[0] if all(found is frameworks[0] for found in frameworks) else target
        return move(self._native(self._promoted(present, source), source), target)

    def refuse_gaps(self, fix: str) -> None:
        gaps = [leaf is None for leaf in self.column]
        if any(gaps):
            raise self._error(
                f"item {gaps.index(True)} is None, but item {gaps.index(False)} is not{fix}"
            )

    def _filled(self, present: list[Any], fill: Any) -> list[Any]:
        arrays = [leaf if owner(type(leaf)) else _as_host_array(leaf) for leaf in present]
        dtype = self.dtype(arrays)
        filler = filled_like(arrays[0], dtype, fill_value(fill, dtype))
        return [filler if leaf is None else leaf for leaf in self.column]

    def dtype(self, arrays: list[Array]) -> DType:
        """Give the dtype that some arrays promote to."""
        dtypes = [dtype_of(array, owner(type(array)) or host_backend()) for array in arrays]
        common: DType = self._common_dtype(dtypes)
        return common

    def _native(self, arrays: list[Array], source: Backend) -> Array:
        if (hosts := kernel(source, "on_host")(arrays, self.stacking)) is not None:
            return place_with(adopt(self._alike(hosts), source), source, arrays[0])
        if not self.stacking or _hides_errors():
            self.check_shapes()  # `concat` skips some empty arrays whatever their shape.
        try:
            if self.stacking:
                return source.xp.stack(arrays, axis=self.axis)
            return source.xp.concat(arrays, axis=self.axis)
        except Exception as error:
            # Every framework checks shapes, so the slow search for the culprit can wait until now.
            self.check_shapes()
            if isinstance(error, MemoryError):
                raise
            raise self._error(f"{source.name} can't join the items: {error}") from error

    def _alike(self, hosts: Any) -> Any:
        """Join what `Kernels.on_host` gave."""
        try:
            if self.stacking and self.axis == 0 and hosts[0].nbytes < 1024:
                return np.asarray(hosts)  # It takes a third of the time that `np.stack` does.
            return _join_on_host(list(map(np.asarray, hosts)), self.axis, self.stacking)
        except (ValueError, IndexError):
            self.check_shapes()
            raise

    def _promoted(self, leaves: list[Any], backend: Backend) -> list[Array]:
        arrays = [_as_array(leaf, backend) for leaf in leaves]
        sources, dtype = [owner(type(array)) or backend for array in arrays], self.dtype(arrays)
        results = [cast(array, dtype, backend) for array in arrays]
        own = [result for result, source in zip(results, sources) if source is backend]
        return [
            result if source is backend or not own else place_with(result, backend, own[0])
            for result, source in zip(results, sources)
        ]

    def _common_dtype(self, dtypes: list[Any]) -> Any:
        common = dtypes[0]
        for dtype in dtypes:
            if dtype != common:
                # NumPy would write numbers as text, or wrap them as objects.
                kinds = [category(x) is None and x.kind for x in (common, dtype)]
                if kinds[0] != kinds[1]:
                    raise self._error(f"some items are {common} and others {dtype}")
                common = promote(common, dtype)
        return common

    def _host(self, leaves: list[Any]) -> Any:
        self.check_shapes()
        return _join_promoted(self, [_as_host_array(leaf) for leaf in leaves])

    def check_shapes(self) -> None:
        seen: list[tuple[int, tuple[Any, ...]]] = []
        for index, leaf in enumerate(self.column):
            source = owner(type(leaf))
            shape = () if source is None else source.shape(leaf)
            if leaf is None or shape is None or (seen and shape == seen[0][1]):
                continue
            if not seen:
                seen.append((index, shape))
                if not -len(shape) - self.stacking <= self.axis < len(shape) + self.stacking:
                    check_axis(self.axis, len(shape) + self.stacking, self._path())
            elif not self._agree(seen[0][1], shape):
                raise self._error(
                    f"item {index} has shape {shape}, but item {seen[0][0]} has shape {seen[0][1]}"
                )

    def _agree(self, first: tuple[Any, ...], shape: tuple[Any, ...]) -> bool:
        free = None if self.stacking else self.axis % len(first)
        return len(first) == len(shape) and all(
            axis == free or not (isinstance(a, int) and isinstance(b, int)) or a == b
            for axis, (a, b) in enumerate(zip(first, shape))
        )

    def _path(self) -> Path:
        return paths(self.node)[self.place]

    def _error(self, text: str) -> NestError:
        return NestError(f"at {format_path(self._path())}: {text}")


def _hides_errors() -> bool:
    """Tell whether a framework's error would pass the handler that finds the culprit."""
    return False


def _join_promoted(joiner: Joiner, arrays: list[Any]) -> Any:
    dtype = joiner._common_dtype([array.dtype for array in arrays])
    arrays = [array if array.dtype == dtype else array.astype(dtype) for array in arrays]
    return _join_on_host(arrays, joiner.axis, joiner.stacking)


def _as_array(leaf: Any, backend: Backend) -> Array:
    return leaf if owner(type(leaf)) else np.asarray(leaf)


def _traced_as_array(leaf: Any, backend: Backend) -> Array:
    return move(leaf if owner(type(leaf)) else np.asarray(leaf), backend)


def _as_host_array(leaf: Any) -> Any:
    if isinstance(leaf, (np.ndarray, np.generic, int, float, complex, str, bytes)):
        return leaf if np.ma.isMaskedArray(leaf) else np.asarray(leaf)
    boxed = np.empty((), object)  # NumPy would unpack anything that looks like a sequence.
    boxed[()] = leaf
    return boxed


def _join_on_host(arrays: list[Any], axis: int, stacking: bool) -> Any:
    if any(type(array) is not np.ndarray for array in arrays):
        return np.ma.stack(arrays, axis) if stacking else np.ma.concatenate(arrays, axis)
    if not stacking or category(arrays[0].dtype) is None:
        return np.stack(arrays, axis) if stacking else np.concatenate(arrays, axis)
    shape = list(arrays[0].shape)
    shape.insert(axis % (len(shape) + 1), len(arrays))
    result = aligned_empty(tuple(shape), native_order(arrays[0].dtype))
    return np.stack(arrays, axis, out=result)

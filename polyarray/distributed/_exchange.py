"""Carries out one collective on a vector for each dtype, at once or as a step of a trace."""

import math
from collections.abc import Callable

import numpy as np

from polyarray._errors import ConversionError, NestError, Path, PolyarrayError, located
from polyarray.backend import (
    Array,
    DType,
    HostArray,
    dtype_limits,
    framework,
    host_values,
    is_inexact,
    move,
    place_with,
)
from polyarray.distributed._leaves import Operand
from polyarray.distributed._peers import Peers, Terms
from polyarray.nest import split
from polyarray.transforms import Chain


class Exchange:
    """A trace keeps it, so it holds no array."""

    def __init__(
        self,
        peers: Peers,
        name: str,
        root: int | None,
        terms: Terms,
        paths: Callable[[], list[Path]],
    ) -> None:
        self._peers, self._name, self._root, self._terms = peers, name, root, terms
        self._paths = paths
        self._front = (peers.group.size,) * (name == "gather")
        self._shapes: dict[DType, dict[int, tuple[int, ...]]] = {}
        """For each vector, the shapes of the leaves in it, by their indices."""

    def of(self, operands: dict[int, Operand], chain: Chain | None) -> dict[int, Array]:
        """Give the result for each operand."""
        for index, operand in operands.items():
            self._shapes.setdefault(operand.dtype, {})[index] = operand.shape
        homes, parts = [], []
        results: dict[int, Array] = {}
        for dtype, shapes in self._shapes.items():
            own = [operands[index] for index in shapes]
            first = next((x for x in own if framework(x.home)), own[0])
            homes.append(home := first.home)
            arrays = [
                x.array if x.home is home else place_with(move(x.array, home), home, first.array)
                for x in own
            ]
            if self._is_added(dtype):  # The spare zero, on the device of the others.
                arrays.append(home.xp.sum(home.xp.reshape(arrays[0], (-1,))[:0]))
            parts.append(arrays)
        if chain is None:
            totals = self._run([home.xp.concat(x, axis=None) for home, x in zip(homes, parts)])
        else:
            totals = self._stage(chain, parts)
        for (dtype, shapes), home, arrays, total in zip(self._shapes.items(), homes, parts, totals):
            total = place_with(move(total, home), home, arrays[0])
            if self._name == "mean" and is_inexact(dtype):
                total = total if framework(home) else np.array(total)  # It may be read-only.
                total /= self._peers.group.size
            pieces = [self._front + x for x in shapes.values()] + [()] * self._is_added(dtype)
            results.update(zip(shapes, split(home, total, pieces)))
        return results

    def _is_added(self, dtype: DType) -> bool:
        return self._name in ("sum", "mean") and dtype == np.float32

    def _run(self, vectors: list[Array]) -> list[Array]:
        given = dict(zip(self._shapes, vectors))
        floats = next((x for dtype, x in given.items() if self._is_added(dtype)), None)
        with self._peers.lock:
            total = self._peers.begin(self._terms, floats)
            return [total if x is floats else self._on_host(x, dtype) for dtype, x in given.items()]

    def _stage(self, chain: Chain, parts: list[list[Array]]) -> list[Array]:
        backend, copies = self._peers.backend, math.prod(self._front)

        def step(given: list[Array]) -> list[Array]:
            chain.has_run, results = True, None
            try:
                results = None if chain.error else self._run(given[1:])
            except Exception as error:
                chain.error = error
            if results is None:  # The rest of the function needs values that it can finish with.
                results = [np.tile(host_values(x), copies) for x in given[1:]]
            return [np.zeros(1, np.int32), *results]

        chain.steps.append(step)
        token = backend.xp.zeros(1, dtype=backend.xp.int32) if chain.token is None else chain.token
        lengths = [1, *[copies * sum(math.prod(x.shape) for x in arrays) for arrays in parts]]
        chain.token, *results = self._peers.group.stage(step, [[token], *parts], lengths)
        return results

    def _on_host(self, vector: Array, dtype: DType) -> Array:
        rows = self._peers.rows(host_values(vector), self._root)
        ends = np.cumsum([math.prod(shape) for shape in self._shapes[dtype].values()])
        if self._name in ("gather", "broadcast"):
            return np.concatenate([x.ravel() for x in np.split(rows, ends[:-1], axis=1)])
        if is_inexact(dtype):
            with np.errstate(all="ignore"):
                return rows.sum(axis=0)
        total, is_wrong, error = (_common if self._name == "mean" else _total)(rows)
        if is_wrong.any():
            index = list(self._shapes[dtype])[np.searchsorted(ends, is_wrong.argmax(), "right")]
            raise located(error, self._paths()[index])
        return total


def _common(rows: HostArray) -> tuple[HostArray, HostArray, PolyarrayError]:
    text = f"the processes hold different {rows.dtype} values, whose mean is no {rows.dtype}"
    fix = "cast them to a float, or use sum, gather or broadcast"
    return rows[0], (rows != rows[0]).any(axis=0), NestError(f"{text}; {fix}")


def _total(rows: HostArray) -> tuple[HostArray, HostArray, PolyarrayError]:
    total = rows.sum(axis=0, dtype=rows.dtype)
    has_wrapped = (
        np.abs(rows.sum(axis=0, dtype=np.float64) - total) > dtype_limits(rows.dtype)[1] / 2
    )
    return (
        total,
        has_wrapped,
        ConversionError(f"the sum doesn't fit in {rows.dtype}; cast it first"),
    )

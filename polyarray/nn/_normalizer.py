"""Running statistics of a nest of observations."""

from typing import Any, Self

import numpy as np

import polyarray as pa
from polyarray import nest
from polyarray._inputs import (
    arrays,
    cast,
    differ,
    format_path,
    is_variable,
    number,
    paired,
    shown,
    wide,
)
from polyarray.backend import Array


class Normalizer(pa.Module):
    """Keeps the `mean` and `variance` of all values seen, as nests like one value.

    Args:
        schema: That of one value, with no batch axes, such as `pa.from_space` gives.
        eps: What is added to the variance.

    >>> normalizer = nn.Normalizer(pa.VariableSchema([], "float32")).update(np.array([1.0, 5.0]))
    >>> normalizer(np.array([3.0, 7.0]))
    array([0., 2.], dtype=float32)
    """

    def __init__(self, schema: Any, *, eps: float = 1e-8, backend: Any = None) -> None:
        def statistic(shape: Any, value: float, dtype: Any = np.float32) -> pa.Variable:
            return pa.variable(np.full(shape, value, dtype), trainable=False, backend=backend)

        def filled(value: float) -> Any:
            def make(path: tuple[Any, ...], leaf: Any) -> pa.Variable:
                if leaf is None or not all(type(size) is int for size in leaf.shape):
                    raise pa.SchemaError(
                        f"at {format_path(path)}: expected the schema of one value, with every "
                        f"size known, found {leaf}"
                    )
                is_double = leaf.dtype == np.float64
                return statistic(leaf.shape, value, np.float64 if is_double else np.float32)

            return nest.map_with_path(make, pa.NestSchema([schema]).tree[0])

        self.mean, self.variance, self.count = filled(0), filled(1), statistic((), 0)
        # What rounding has left out of each. Without it, float32 stops moving at 2**24 samples.
        self.remainders = {"mean": filled(0), "variance": filled(0), "count": statistic((), 0)}
        self.eps = number("eps", eps)

    def __call__(self, x: Any) -> Any:
        xp, found = self._read(x)
        scaled = [
            (x - mean - rest) / xp.sqrt(xp.maximum(variance, 0.0) + self.eps)
            for x, mean, variance, rest, _ in found
        ]
        return nest.pack_sequence_as(nest.map(lambda _: 0, self.mean, is_leaf=is_variable), scaled)

    def update(self, batch: Any) -> Self:
        """Give the normalizer that has also seen one value, or a batch with any leading axes."""
        xp, found = self._read(pa.stop_gradient(batch))
        first, rank = found[0][0], len(found[0][0].shape) - len(found[0][1].shape)
        ones = xp.ones_like(first[(..., *[0] * len(found[0][1].shape))], dtype=xp.int32)
        _, count, rest, added = arrays(a=self.count, b=self.remainders["count"], c=xp.sum(ones))
        count, rest, added = [cast(xp, y, xp.float32) for y in (count, rest, added)]
        total, rest = _add(count, rest, added)
        moved = []
        for x, mean, variance, mean_rest, variance_rest in found:
            offsets, axes = x - mean - mean_rest, tuple(range(rank))
            rows, whole = [xp.maximum(cast(xp, y, x.dtype), 1.0) for y in (added, total)]
            share = cast(xp, added, x.dtype) / whole
            offset = xp.sum(offsets, axis=axes) / rows if rank else offsets
            spread = xp.sum(xp.square(offsets - offset), axis=axes) / rows if rank else 0.0
            # The first variance is only a stand-in, beside which a small one would be lost.
            variance = xp.where(xp.logical_and(count == 0, added > 0), 0.0, variance)
            change = spread - variance - variance_rest + (1 - share) * offset * offset
            moved.append(
                (
                    *_add(mean, mean_rest, share * offset),
                    *_add(variance, variance_rest, share * change),
                )
            )
        mean, mean_rest, variance, variance_rest = [
            nest.pack_sequence_as(self.mean, column) for column in zip(*moved)
        ]
        remainders = {"mean": mean_rest, "variance": variance_rest, "count": rest}
        changes = {"mean": mean, "variance": variance, "count": total, "remainders": remainders}
        return nest.replace(self, changes)

    def _read(self, value: Any) -> tuple[Any, list[list[Array]]]:
        """Give each leaf with its mean, its variance and their remainders, in one dtype."""
        own = [self.variance, self.remainders["mean"], self.remainders["variance"]]
        is_list = isinstance(value, list) and is_variable(self.mean)
        leaves = [value] if is_list else paired(self.mean, value, "the schema", "the value")
        xp, found, batch = pa.array_namespace(value, self), [], None
        columns = zip(nest.flatten_with_paths(self.mean), leaves, *map(nest.leaves, own))
        for (path, mean), x, *rest in columns:
            name = format_path(path)
            _, x, mean, *rest = arrays(**{name: x}, _=mean, **dict(zip("012", rest)))
            rank = len(x.shape) - len(mean.shape)
            batch = tuple(x.shape[: max(rank, 0)]) if batch is None else batch
            if differ(x.shape, (*batch, *mean.shape)):
                raise pa.NestError(
                    f"at {name}: expected shape {shown(mean.shape)} after the batch axes "
                    f"{shown(batch)}, found {shown(x.shape)}"
                )
            dtype = wide(xp, mean).dtype
            found.append([cast(xp, y, dtype) for y in (x, mean, *rest)])
        return xp, found


def _add(value: Array, rest: Array, change: Array) -> tuple[Array, Array]:
    """Add to a number that is kept as a float and what its rounding left out."""
    change = change + rest
    total = value + change
    arrived = total - value
    return total, (value - (total - arrived)) + (change - arrived)

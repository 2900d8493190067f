"""How rows of an array are read and written."""

import math
from typing import Any

Array = Any
HostArray = Any


class Rows:
    """Reads and writes rows. Each method has a default, on the Array API namespace `xp`.

    Indices are int32 or int64, and count from the end if negative. The core has checked them,
    unless they are traced. One that is then out of range raises an exception or picks no row: it
    never picks another.
    """

    def take(self, xp: Any, array: Array, indices: Array, axis: int) -> Array:
        """Pick along an axis by a vector of indices."""
        return xp.take(array, indices, axis=axis)

    def put(self, xp: Any, array: Array, indices: Array, values: Array, add: bool) -> Array:
        """Give a new array with `values` in, or added to, these rows of axis 0.

        `values` has the array's dtype, and the shape of `indices` followed by that of a row.
        """
        size, count = array.shape[0], math.prod(indices.shape)
        if not (size and count):
            return xp.asarray(array, copy=True)
        spread = (..., *[None] * (array.ndim - 1))
        values = xp.reshape(values, (count, *array.shape[1:]))
        indices = xp.reshape(xp.where(indices < 0, indices + size, indices), (count,))
        if add:
            is_same = (indices[:, None] == indices[None, :])[spread]
            terms = xp.where(is_same, values[None, ...], xp.zeros_like(values))
            values = xp.sum(terms, axis=1, dtype=values.dtype)
        # The standard has no scatter, so each row looks its value up among the sorted indices.
        order = xp.argsort(indices)
        rows = xp.arange(size, dtype=indices.dtype, device=getattr(indices, "device", None))
        found = xp.take(order, xp.searchsorted(xp.take(indices, order), rows) % count)
        new = xp.take(values, found, axis=0)
        is_named = (xp.take(indices, found) == rows)[spread]
        return xp.where(is_named, array + new if add else new, array)

    def write(self, arrays: list[Array], indices: Array, values: list[Any]) -> list[Array] | None:
        """Do `put` on each array in its own memory, and give the arrays that now hold it.

        Args:
            arrays: The framework's variables, or else arrays to which nothing else refers.
            indices: In host memory, distinct and not negative. For variables, they may be traced.
            values: NumPy arrays that nothing else holds, or the framework's own. Those may be on
                any device and may be views of `arrays`, so all are read before any is written.

        With `None`, nothing was written, and the core calls `put`, which copies each array.
        """
        return None

    def repeat(self, value: Array, shape: tuple[int, ...]) -> Array | None:
        """Fill memory that `write` can use with a 0-d array, if that from `from_host` won't do."""
        return None

    # The rest are for speed alone. A result of `None` or `False` leaves the work to the core.

    def take_each(self, arrays: list[Array], indices: HostArray, axis: int) -> list[Array] | None:
        """Pick from several arrays by indices of any rank, in host memory and not negative."""
        return None

    def assign_at_once(self, variables: list[Array], values: list[Any]) -> bool:
        """Copy into variables values that the core has not checked, if they plainly fit."""
        return False

    def lend(self, variables: list[Array], values: list[Any]) -> list[Any] | None:
        """Give NumPy views of distinct variables, which the core will write, and then of values.

        A value that is not one of the framework's arrays is given as it is.
        """
        return None

    def on_host(self, arrays: list[Array], stacking: bool) -> Any:
        """Give the values of arrays of one dtype, listed or stacked, if NumPy joins them sooner."""
        return None

    def unstack(self, xp: Any, array: Array, axis: int) -> Any:
        """Give the sequence of an array's slices along an axis."""
        return xp.unstack(array, axis=axis)

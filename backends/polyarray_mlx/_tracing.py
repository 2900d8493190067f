"""What MLX's transforms are following, and how to read values without cutting a gradient off.

MLX marks traced arrays, but shows the mark only by the error with which `async_eval` refuses one.
A gradient clears the marks of all that it reads, those of an outer transform too, and computing an
array without a mark discards its history.
"""

import functools
from collections.abc import Callable
from typing import TypeVar

import mlx.core as mx

from polyarray import BackendError
from polyarray.backend import Array

_Result = TypeVar("_Result")


class NeedsValues(BackendError):
    """Asks the `jit` or `vmap` around a call to run its function plainly."""

    def __init__(self, what: str) -> None:
        super().__init__(
            f"{what} needs values, which mx.compile and mx.vmap don't have; "
            "use pa.jit and pa.vmap in their place"
        )


@functools.cache
def _blanks() -> list[Array]:
    """Give two arrays that can never be computed: one with a mark, and one without."""
    blanks: list[Array] = []

    def keep(row: Array) -> Array:
        blanks.extend([-row, row])  # `mx.vmap` ends by clearing the marks of what is returned.
        return row

    mx.vmap(keep)(mx.zeros(1))
    return blanks


def _meets_a_mark(*arrays: Array) -> bool:
    """Tell whether a mark comes before the first blank without one. Nothing is computed."""
    try:
        mx.async_eval(*arrays)
    except (ValueError, RuntimeError) as error:
        return isinstance(error, ValueError)
    raise BackendError(f"polyarray can't tell which arrays mlx {mx.__version__} is tracing")


def is_transforming() -> bool:
    """Tell whether any transform is running. Outside one, no mark counts."""
    return _meets_a_mark(_blanks()[0])


def is_traced(array: Array) -> bool:
    if not is_transforming():
        return False
    own, (marked, unmarked) = mx.stop_gradient(array), _blanks()
    return _meets_a_mark(own, unmarked) or not _meets_a_mark(own, marked)


def keeping_history(fn: Callable[[], _Result]) -> _Result:
    """Call `fn` from a backward pass, which is where MLX takes every array for a marked one."""
    results = []

    def backward(_: Array, cotangent: Array, __: Array) -> Array:
        results.append(fn())
        return cotangent

    operation = mx.custom_function(lambda x: x)
    operation.vjp(backward)
    mx.vjp(operation, [mx.zeros(())], [mx.zeros(())])
    return results[0]


def lacks_values(error: Exception) -> bool:
    return "Attempting to eval an array" in str(error)


def read(fn: Callable[[], _Result], what: str) -> _Result:
    """Call a function that looks at values on behalf of `what`."""
    try:
        return keeping_history(fn) if is_transforming() else fn()
    except (ValueError, RuntimeError) as error:
        if lacks_values(error):
            raise NeedsValues(what) from None
        raise

"""A backend's quicker ways to what the core can do with its Array API namespace."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

from polyarray.backend._draws import Draw
from polyarray.backend._interface import Backend
from polyarray.backend._types import Array, HostArray


class Kernels(Protocol):
    """What `Backend.kernels` may have. No kernel is needed, and none may change a result.

    One that gives `None` leaves that call to the core. Besides those below, there may be one with
    the name of any function of `polyarray.ops` but `silu` and `conv_transpose`, and with its rules.
    Arrays come by position, checked and of one dtype, and settings by name. An axis is not
    negative. `stride`, `dilation` and `window` have an entry for each spatial axis, and `padding`
    and `widths` a pair. `logsumexp` gets `axes`, `one_hot` the framework's dtype, `einsum` a
    `pattern` with `->` and no `...`, and `attention` a boolean mask of four axes, `causal` and no
    other setting. After a `None`, the core asks again with a simpler case: in float32 for 16-bit
    floats, on two spatial axes for one, with the padding applied, or one group at a time.

    >>> class MyKernels:
    ...     def relu(self, x):
    ...         return np.maximum(x, 0) if x.ndim else None
    """

    def draw(self, draw: Draw, key: Array, shape: tuple[Any, ...], operand: Array) -> Array:
        """Give what `draw.define` would, on the key's device."""

    def take(self, arrays: list[Array], indices: HostArray, axis: int) -> list[Array] | None:
        """Pick from each array by indices of any rank, which are in range and not negative."""

    def put(self, array: Array, indices: Array, values: Array, add: bool) -> Array:
        """Give a new array with `values` in, or added to, these rows of axis 0.

        `values` has the array's dtype, and the shape of `indices` followed by that of a row. An
        index is int32 or int64, and counts from the end if negative. A traced one may be out of
        range, and then raises or writes nothing. 16-bit floats are summed in float32.
        """

    def split(self, vector: Array, shapes: Sequence[tuple[int, ...]]) -> list[Array] | None:
        """Cut a 1-D array into arrays of these shapes."""

    def full(self, value: Array, shape: tuple[int, ...]) -> Array:
        """Fill memory in which `Backend.assign` can write rows with a 0-d array."""

    def assign(self, variables: list[Array], values: list[Any]) -> bool | None:
        """Copy in values that the core has not checked, if they plainly fit, and give `True`."""

    def peek(self, array: Array) -> HostArray | None:
        """Give what `Backend.to_host` would for a plain array of numbers that isn't traced.

        The core checks nothing first. If the backend is not `mutable`, the result is read-only.
        """

    def lend(self, variables: list[Array], values: list[Any]) -> list[Any] | None:
        """Give NumPy views of distinct variables, which the core will write, and then of values.

        A value that is not one of the framework's arrays is given as it is.
        """

    def stack(self, arrays: list[Any]) -> Array | None:
        """Stack leaves on a new first axis, if all are arrays that are plainly like the first."""

    def on_host(self, arrays: list[Array], stacking: bool) -> Any:
        """Give the values of arrays of one dtype, listed or stacked, if NumPy joins them sooner."""

    def on_one_device(self, arrays: list[Array]) -> bool | None:
        """Tell whether arrays of one type lie whole on one device."""


def _declines(*_: Any, **__: Any) -> None:
    return None


def kernel(backend: Backend, name: str) -> Callable[..., Any]:
    """Give one of a backend's kernels, or a function that gives `None`."""
    return getattr(backend.kernels, name, _declines)

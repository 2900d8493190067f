"""The values that pass between the core and a backend."""

from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from polyarray._errors import BackendError

Array = Any
DType = np.dtype[Any]
HostArray = np.ndarray[Any, DType]
FlatFunction = Callable[[list[Array]], list[Array]]
Pullback = Callable[[list[Array | None]], list[Array]]
Flatten = Callable[[Any], tuple[Sequence[Any], Any]]
Unflatten = Callable[[Any, Sequence[Any]], Any]

NEEDS_A_VALUE = (
    "Python needs the value of something that is traced, as an `if` or a `while` does; "
    "choose with pa.cond or xp.where, and loop with pa.scan or pa.while_loop"
)
"""What `Backend.explain` says of the framework's error for a branch on a traced array."""

CUTS_A_GRADIENT = (
    "an array that is being differentiated or traced can't become a Python number or a NumPy "
    "array, through which no gradient flows; compute with xp, return it with has_aux=True or, "
    "outside jit and vmap, put pa.stop_gradient around it"
)
"""What a backend says when `float(x)` or NumPy asks for the values of such an array."""


def impure(deed: str) -> BackendError:
    """Give the error for a transformed function that has changed something.

    >>> print(pa.backend.impure("wrote to an argument in place"))
    a transformed function must be pure, but this one wrote to an argument in place; ...
    """
    return BackendError(
        f"a transformed function must be pure, but this one {deed}; return the new value instead"
    )


class Spec(NamedTuple):
    """An array without its data. A size is an integer, a name, or `None` for any size."""

    shape: tuple[Any, ...]
    dtype: DType
    name: str | None = None


class Options(NamedTuple):
    """What is known of one transformed function. A backend may ignore any of it."""

    fuse: bool | None = None
    """Whether to use the framework's compiler. `None` leaves it to the backend."""
    history: bool | None = None
    """Whether the framework's own gradient history passes through a call."""
    held: Callable[[], Collection[int]] = list
    """Gives the index of each result that a new Variable will hold, once the function has run."""
    is_loss: bool = False
    """For `vjp`: the pullback is called once, with 1 for the first output, a real scalar, alone."""
    drops_loss: bool = False
    """With `is_loss`: only the shape and dtype of that output are used, so it needs no copy."""
    repeatable: Callable[[FlatFunction], FlatFunction] = lambda fn: fn
    """For `vjp`: wraps a function that the pullback calls again, so it reads what it read first."""


class ForeignCall(Protocol):
    """One call of another framework's function, as `Backend.call_foreign` is handed it."""

    def run(self, arrays: list[Array]) -> list[Array]:
        """Compute the outputs from concrete arrays."""

    def vjp(self, arrays: list[Array]) -> tuple[list[Array], FlatFunction]:
        """Compute the outputs and a pullback, which gives a gradient for every input."""

    def specs(self) -> list[Spec]:
        """Describe the outputs, for a call whose inputs are traced."""

    def run_on_host(self, arrays: list[HostArray]) -> list[HostArray]:
        """Compute the outputs in a host callback."""

    def host_pullback(self) -> FlatFunction:
        """Give a host callback from inputs + outputs + cotangents to the gradients."""

    def refuse(self) -> Exception:
        """Give the error to raise for a forward-mode or second-order derivative."""

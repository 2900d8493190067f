"""The loops and branches that a backend keeps whole while it traces."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from polyarray.backend._interface import Array, FlatFunction


class Loops:
    """A backend's own loops, over flat lists. Where a method gives `None`, Python runs the loop.

    The functions may close over traced arrays. The core has them check their own results.
    """

    def scan(
        self, fn: FlatFunction, carry: list[Array], xs: list[Array], length: Any, reverse: bool
    ) -> list[Array] | None:
        """Give the last carry and then the stacked `ys`. `fn` maps carry + row to carry + `y`.

        `length` is an integer, or a size as `Backend.shape` gives it.
        """
        return None

    def cond(
        self, pred: Array, if_true: FlatFunction, if_false: FlatFunction, arrays: list[Array]
    ) -> list[Array] | None:
        """Give the result of one function. Trace `if_true` first."""
        return None

    def while_loop(
        self, go_on: FlatFunction, step: FlatFunction, carry: list[Array]
    ) -> list[Array] | None:
        """Give the last carry. `go_on` gives a list of one bool scalar."""
        return None

    def call(self, fn: FlatFunction, arrays: list[Array]) -> list[Array]:
        """Run one step for Python's loop, so that nothing writes to `arrays` or shares them."""
        return fn(arrays)

    def seal(self, arrays: list[Array], refusal: Callable[[], Exception]) -> list[Array]:
        """Give floating arrays back, so that a gradient that reaches one raises `refusal()`."""
        return arrays

    def needed_a_value(self, error: Exception) -> bool:
        """Tell whether an error is the framework's for a Python `if` on a traced array."""
        return False

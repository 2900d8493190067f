"""The loops and branches that a backend keeps whole while it traces."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

import numpy as np

from polyarray._errors import BackendError

if TYPE_CHECKING:
    from polyarray.backend._interface import Array, FlatFunction

_made_up: ContextVar[bool] = ContextVar("polyarray_made_up", default=False)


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

    @contextlib.contextmanager
    def made_up(self) -> Iterator[None]:
        """Mark a call on a made-up row, which stands in for none and gives only shapes."""
        token = _made_up.set(True)
        try:
            with np.errstate(all="ignore"):
                yield
        finally:
            _made_up.reset(token)

    def is_made_up(self) -> bool:
        """Tell whether a `while_loop` must take no step, since on such a row it might not end."""
        return _made_up.get()

    def seal(self, arrays: list[Array]) -> list[Array]:
        """Give floating results of `while_loop` back, so that a gradient raises `refusal()`."""
        return arrays

    def refusal(self) -> Exception:
        """Give the error for a gradient through `while_loop`."""
        return BackendError(
            "no gradient passes through pa.while_loop; use pa.scan with a fixed length, or put "
            "pa.stop_gradient around the result"
        )

    def needed_a_value(self, error: Exception) -> bool:
        """Tell whether an error is the framework's for a Python `if` on a traced array."""
        return False
